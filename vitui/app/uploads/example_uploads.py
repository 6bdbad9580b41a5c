"""Upload controls for training examples on the Your labels page."""

import streamlit as st

from vitui.app.uploads import file_uploads
from vitui.app.uploads.dataset_summary import render_dataset_summary
from vitui.server.uploaded_sets import (
    ALL_SPLITS,
    TRAINING_SPLIT_CHOICE,
    UploadedImageSet,
    list_labeled_splits,
)

_CLASS_INPUT_KEY = "class-name"


def render_example_controls() -> UploadedImageSet:
    """Render the controls, and return the uploaded examples."""
    st.markdown("**Teach it your own.** Give five or more photos of each class, or a folder each.")
    input_container = st.container()
    file_uploads.render_set_uploader("examples", _CLASS_INPUT_KEY)
    uploaded_set = file_uploads.get_upload_store().build_image_set("examples")
    input_container.text_input(
        "Class of the next photos",
        key=_CLASS_INPUT_KEY,
        placeholder=f"the folder's name, or {uploaded_set.suggest_class_name()}",
        max_chars=60,
    )
    if uploaded_set.images:
        file_uploads.render_remove_button("Remove all", "examples")
    return uploaded_set


def render_example_summary(uploaded_set: UploadedImageSet) -> bool:
    """Render how `uploaded_set` was read. Return False if a head must wait for the user."""
    is_ready = render_dataset_summary(uploaded_set)
    if is_ready and uploaded_set.can_choose_split:
        _render_split_menu(uploaded_set)
    return is_ready and not uploaded_set.has_unchosen_split


def _render_split_menu(uploaded_set: UploadedImageSet) -> None:
    splits = [*list_labeled_splits(uploaded_set.images), ALL_SPLITS]
    widget_key = f"training split {splits}"
    chosen_split = uploaded_set.chosen_split
    st.selectbox(
        "No split is named for training. Fit the head to",
        splits,
        index=None if chosen_split is None else splits.index(chosen_split),
        format_func=lambda split: "all splits together" if split == ALL_SPLITS else split,
        key=widget_key,
        on_change=_store_split_choice,
        args=[widget_key],
        placeholder="Choose a split",
        filter_mode=None,
    )


def _store_split_choice(widget_key: str) -> None:
    split = st.session_state[widget_key] or ""
    file_uploads.get_upload_store().set_choice("examples", TRAINING_SPLIT_CHOICE, split)
