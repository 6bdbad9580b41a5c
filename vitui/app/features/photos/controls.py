"""The set selector, the tab bar and paging."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import streamlit as st

from vitcore import Model
from vitui.app.compute.scoring import EmbeddedSet
from vitui.app.state import settings
from vitui.app.state.session_state import get_session_state
from vitui.app.state.setting_types import IntSetting
from vitui.app.uploads import file_uploads
from vitui.server import image_sets, sample_set
from vitui.server.image_sets import ImageSet

_SET_SPECIFIC_SETTINGS = (
    settings.SELECTED_IMAGE,
    settings.TRUE_CLASS,
    settings.PREDICTED_CLASS,
    settings.GALLERY_PAGE,
    settings.EVALUATE_VARIANTS,
    settings.FIND_SHORTCUTS,
    settings.AUDIT_PAGE,
)
NOTES_BY_SET_NAME = {
    "sample crops": sample_set.PLANTED_FAULTS_NOTE,
    "textures": "Other crops than the sample head was fitted to. From CC0 Textures.",
}


def _list_image_sets(model: Model, uploaded_set: ImageSet) -> tuple[dict[str, ImageSet], str]:
    """Return the selectable sets by name, and the default's name."""
    sets_by_name = {
        "sample crops": sample_set.load_sample_set(),
        "textures": image_sets.load_texture_crops(1),
    }
    default_set_name = "textures" if "gravel" in model.labels else "sample crops"
    if host_set := image_sets.load_host_images():
        default_set_name = "the host's folder"
        sets_by_name[default_set_name] = host_set
    if uploaded_set.images:
        default_set_name = settings.UPLOADED_IMAGE_SET
        sets_by_name[default_set_name] = uploaded_set
    return sets_by_name, default_set_name


def get_selected_set(model: Model) -> ImageSet:
    """Return the selected set. Render no widget."""
    uploaded_set = file_uploads.get_upload_store().build_image_set("photos")
    sets_by_name, default_set_name = _list_image_sets(model, uploaded_set)
    return sets_by_name[settings.IMAGE_SET.get_valid_option([*sets_by_name], default_set_name)]


def select_image_set(model: Model) -> tuple[str, ImageSet]:
    """Render the set selector, and return the selected set's name and images."""
    uploaded_set = file_uploads.get_upload_store().build_image_set("photos")
    sets_by_name, default_set_name = _list_image_sets(model, uploaded_set)
    set_name = settings.IMAGE_SET.render_buttons(
        list(sets_by_name), default_set_name, label_visibility="collapsed"
    )
    get_session_state().image_set_name = set_name
    image_set = sets_by_name[set_name]
    images_hash = hash(tuple(image.content_key for image in image_set.images))
    for setting in _SET_SPECIFIC_SETTINGS:
        setting.bind_scope(images=images_hash)
    if image_set is uploaded_set:
        file_uploads.render_remove_button("Remove this set", "photos")
    if uploaded_set.images:
        return set_name, image_set
    # If every uploaded file was skipped, there is no uploaded set to list them under.
    skipped_files = [*image_set.skipped_files, *uploaded_set.skipped_files]
    return set_name, replace(image_set, skipped_files=skipped_files)


def render_embedding_progress(embedded_set: EmbeddedSet) -> bool:
    """Render the progress of an unfinished `embedded_set`, and return True unless it is paused."""
    with st.container(horizontal=True, vertical_alignment="center"):
        render_progress(len(embedded_set.series.results), embedded_set.series.job_count, "photos")
        return not st.toggle("Pause", key=f"pause {hash(embedded_set.key)}")


def render_progress(finished_count: int, total_count: int, unit: str) -> None:
    st.progress(finished_count / total_count, f"{finished_count:,} of {total_count:,} {unit}")


def select_tab() -> str:
    if settings.EVALUATE_VARIANTS.value and not settings.PHOTOS_TAB.value:
        settings.PHOTOS_TAB.set_value("Bugs")
    with st.container(key="photo-tabs"):
        return settings.PHOTOS_TAB.render_tabs()


def render_tab_counts(counts_by_tab: Mapping[str, int]) -> None:
    """Show a count after each tab's name, by CSS: a changed name would replace the tab bar."""
    rules = (
        f'.st-key-photo-tabs [role="tab"]:nth-child({tab_number} of [role="tab"]) p::after '
        f'{{ content: "{counts_by_tab[tab_name]:,}" / " {counts_by_tab[tab_name]}"; }}'
        for tab_number, tab_name in enumerate(settings.PHOTOS_TAB.options, 1)
        if tab_name in counts_by_tab
    )
    st.html(f"<style>/* tab counts */{''.join(rules)}</style>")


def select_page[T](items: Sequence[T], page_size: int, setting: IntSetting) -> Sequence[T]:
    """Return the selected page of `items`, and render the page input if there are several."""
    page_count = math.ceil(len(items) / page_size)
    page_number = setting.render_input(max_value=page_count) if page_count > 1 else 1
    return items[(page_number - 1) * page_size : page_number * page_size]
