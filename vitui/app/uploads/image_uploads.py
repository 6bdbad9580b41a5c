"""The menus of images: the tab's uploads, the gallery's clicked image, and the samples."""

from collections import Counter
from dataclasses import replace
from typing import Any

import streamlit as st

from vitui.app.state import settings
from vitui.app.state.setting_types import ChoiceSetting
from vitui.app.uploads.file_uploads import GALLERY_IMAGE_NAME, find_gallery_image, get_upload_store
from vitui.server import file_requests, image_sets, sessions, source_images
from vitui.server.memory import DECODING_BYTES, get_memory_budget
from vitui.server.source_images import SAMPLE_CREDITS, SourceImage


def list_image_labels() -> dict[str, str]:
    """Return a distinct label for each option, from the latest upload to the samples."""
    names = {
        option: entry.path for option, entry in get_upload_store().get_files("uploads").items()
    }
    if gallery_image := find_gallery_image():
        names[GALLERY_IMAGE_NAME] = gallery_image.name
    name_counts, labels = Counter(list(SAMPLE_CREDITS)), {}
    for option, name in names.items():
        name_counts[name] += 1
        labels[option] = name if name_counts[name] == 1 else f"{name} ({option})"
    return dict(reversed(labels.items())) | {name: name for name in SAMPLE_CREDITS}


def render_image_menu(
    setting: ChoiceSetting, labels: dict[str, str], default: str = "", **widget_options: Any
) -> str:
    return setting.render_selectbox(
        list(labels), default, format_func=labels.get, filter_mode=None, **widget_options
    )


def load_image(option: str) -> SourceImage:
    """Return the image of a menu's `option`. If it was evicted, wait for the tab to send it."""
    if option in SAMPLE_CREDITS:
        return source_images.load_sample(option)
    if entry := get_upload_store().get_files("uploads").get(option):
        name, file_key = entry.path, entry.value
    elif (image := find_gallery_image()) is None:
        st.rerun()  # the tab has lost the image since the menu was rendered
    elif image.is_private:
        name, file_key = image.name, image.content_key
    else:
        cache, cache_key = get_memory_budget().shared_cache, (image.content_key, image.name)
        return cache.get(cache_key) or sessions.submit_and_wait(
            lambda: cache.put(cache_key, image_sets.load_source_image(image)), DECODING_BYTES
        )
    unnamed_image = file_requests.load_file(
        file_key, source_images.load_stored_copy, DECODING_BYTES
    )
    return replace(unnamed_image, name=name)


def _list_second_images() -> tuple[dict[str, str], str]:
    """Return the labels of all images but the sidebar's, and the default: the latest upload."""
    labels = list_image_labels()
    labels.pop(settings.IMAGE.value, None)
    upload_options = [option for option in labels if option not in SAMPLE_CREDITS]
    default = next(name for name in (*upload_options, "cat and coffee", "cat") if name in labels)
    return labels, default


def select_second_image() -> SourceImage:
    """Render the menu of the second image, and return that image."""
    return load_image(render_image_menu(settings.SECOND_IMAGE, *_list_second_images(), width=190))


def get_second_image() -> SourceImage:
    """Return the selected second image. Render no widget."""
    labels, default = _list_second_images()
    return load_image(settings.SECOND_IMAGE.get_valid_option([*labels], default))
