"""What all uploads share: the exchange with the tab, the uploader, and references in settings."""

import re
from collections.abc import Iterable
from pathlib import Path

import streamlit as st

from vitcore.datasets.dataset import SkippedFile
from vitui.app.rendering.components import build_noop_callbacks, register_component
from vitui.app.state import settings
from vitui.app.state.session_state import get_session_state, get_settings_store
from vitui.app.state.setting_types import ChoiceSetting
from vitui.server import image_sets, sample_set
from vitui.server.image_sets import DatasetImage
from vitui.server.upload_manifest import Entry
from vitui.server.upload_receiver import MAX_MB_BY_CATEGORY
from vitui.server.upload_store import ARRIVAL, UploadStore
from vitviz.html_export import read_sources
from vitviz.serialization import serialize_payload

GALLERY_IMAGE_NAME = "gallery photo"
UPLOADS_CSS = read_sources()["figure.css"] + read_sources(Path(__file__).parents[1])["uploads.css"]
_LATEST_IMAGE_ALIAS = "your photo"  # in shared links
_CATEGORIES_BY_OPTION = {
    settings.UPLOADED_IMAGE_SET: "photos",
    settings.UPLOADED_EXAMPLES: "examples",
    settings.UPLOADED_HEAD: "head",
}


def get_upload_store() -> UploadStore:
    return get_session_state().upload_store


def sync_with_tab() -> None:
    """Select new uploads, and tell the tab the manifest's version. See `js/upload_client.js`.

    Stop the run while a setting refers to an upload and the tab has yet to send its manifest.
    """
    session, manifest = get_session_state(), get_upload_store().manifest
    # Read first, since the route may change them at any time.
    edit_count, is_loaded = get_upload_store().edit_count, manifest.is_loaded
    _select_new_uploads()
    dangling_settings = _find_dangling_settings()
    is_manifest_required = bool(dangling_settings) and not is_loaded
    payload = {
        "session_id": session.session_id,
        "version": manifest.version,
        "edit_count": edit_count,
        "is_manifest_required": is_manifest_required,
    }
    register_component("upload_sync")(
        key="invisible upload sync",
        data=serialize_payload(payload),
        **build_noop_callbacks("rerun"),
    )
    session.file_request_placeholder = st.empty()
    session.requested_file_keys = []
    if is_manifest_required:
        st.caption("This link names uploaded files. Asking this tab for them…")
        st.stop()
    if dangling_settings:
        _reset_dangling_settings()
        session.missing_upload_cause = _get_notice_cause()


def _select_new_uploads() -> None:
    store = get_upload_store()
    if settings.IMAGE.value == _LATEST_IMAGE_ALIAS and store.get_files("uploads"):
        settings.IMAGE.set_value([*store.get_files("uploads")][-1])
    for category in ("uploads", "photos", "head"):
        if not (arrival := store.get_choice(category, ARRIVAL)):
            continue
        if category == "uploads":
            settings.IMAGE.set_value(arrival)
        elif category == "photos":
            settings.IMAGE_SET.set_value(settings.UPLOADED_IMAGE_SET)
        else:
            settings.MODEL.set_value(arrival)
            settings.LABEL_SOURCE.set_value(settings.UPLOADED_HEAD)
        store.remove_choice(category, ARRIVAL)  # last, since a rerun may stop this run


def find_gallery_image() -> DatasetImage | None:
    """Return the image that was last clicked in a set's gallery, if its set still has it."""
    if not (image_id := get_upload_store().get_choice("uploads", GALLERY_IMAGE_NAME)):
        return None

    def iter_images() -> Iterable[DatasetImage]:
        yield from get_upload_store().build_image_set("photos").images
        if host_set := image_sets.load_host_images():
            yield from host_set.images
        yield from sample_set.load_sample_set().images
        yield from image_sets.load_texture_crops(1).images

    return next((image for image in iter_images() if _format_image_id(image) == image_id), None)


def select_gallery_image(image: DatasetImage) -> None:
    get_upload_store().set_choice("uploads", GALLERY_IMAGE_NAME, _format_image_id(image))
    settings.IMAGE.set_value(GALLERY_IMAGE_NAME)


def _format_image_id(image: DatasetImage) -> str:
    return f"{image.content_key} {image.name}"


def _is_dangling_option(option: str) -> bool:
    if option in _CATEGORIES_BY_OPTION:
        return not get_upload_store().get_files(_CATEGORIES_BY_OPTION[option])
    if option == GALLERY_IMAGE_NAME:
        return find_gallery_image() is None
    is_upload_name = re.fullmatch(rf"upload \d+|{_LATEST_IMAGE_ALIAS}", option) is not None
    return is_upload_name and option not in get_upload_store().get_files("uploads")


def _find_dangling_settings() -> list[ChoiceSetting]:
    """Return the settings whose value refers to an upload that is not in the manifest."""
    upload_settings = settings.UPLOAD_REFERENCE_SETTINGS
    return [setting for setting in upload_settings if _is_dangling_option(setting.value)]


def _reset_dangling_settings() -> None:
    dangling_settings = _find_dangling_settings()
    for setting in dangling_settings:
        setting.reset_value()
    if settings.IMAGE in dangling_settings:
        for page_settings in settings.SETTINGS_BY_PAGE.values():
            for page_setting in page_settings:
                if page_setting.is_image_specific:
                    page_setting.reset_value()


def _get_notice_cause() -> object:
    """Return a value that changes with the page, the uploads, and the settings that name them."""
    setting_values = get_settings_store().serialized_values
    return (
        get_settings_store().url_keys,
        get_upload_store().list_file_keys(),
        [setting_values.get(setting.key) for setting in settings.UPLOAD_REFERENCE_SETTINGS],
    )


def render_missing_upload_notice() -> None:
    session = get_session_state()
    if session.missing_upload_cause and session.missing_upload_cause == _get_notice_cause():
        with st.container(horizontal=True, vertical_alignment="center"):
            st.warning(
                "This link names an upload that this tab does not have, so you are seeing a sample "
                "instead. An upload stays with the tab that it was made in."
            )
            st.button("OK", on_click=_dismiss_notice)
    else:
        _dismiss_notice()


def _dismiss_notice() -> None:
    get_session_state().missing_upload_cause = None


def remove_category(category: str) -> None:
    get_upload_store().remove_category(category)
    _reset_dangling_settings()
    get_session_state().clear_results()


def remove_entries(entries: Iterable[Entry]) -> None:
    get_upload_store().remove_entries(entries)
    _reset_dangling_settings()


def render_remove_button(label: str, category: str) -> None:
    # The key is parsed in `js/`, so that the tab deletes its copies even if it then unloads.
    st.button(label, key=f"remove-uploads-{category}", on_click=remove_category, args=[category])


def render_uploader(category: str, label: str, class_input_key: str = "") -> None:
    """Render a drop zone. See `js/uploader.js`.

    The text in the input `class_input_key`, if any, is the class of all images that are chosen.
    """
    payload = {
        "category": category,
        "label": label,
        "max_mb": MAX_MB_BY_CATEGORY[category],
        "class_widget_key": class_input_key,
    }
    mount_component = register_component("uploader", html="<div></div>", css=UPLOADS_CSS)
    mount_component(key=f"uploader {category}", data=serialize_payload(payload))


def render_set_uploader(category: str, class_input_key: str = "") -> None:
    render_uploader(category, "Drop photos, folders or a zip file here", class_input_key)
    st.caption(
        f"Up to {image_sets.MAX_UPLOADED_IMAGE_COUNT} photos. They stay in this tab and in the "
        "server's memory."
    )


def render_skipped_files(skipped_files: list[SkippedFile]) -> None:
    if file_count := len(skipped_files):
        count_text = "1 file was" if file_count == 1 else f"{file_count:,} files were"
        with st.expander(f"{count_text} skipped"):
            st.text("\n".join(f"{file.name}: {file.reason}" for file in skipped_files[:1000]))
