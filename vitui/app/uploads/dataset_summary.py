"""The summary of how an image set was read, which pages show before any result."""

import html
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import streamlit as st

from vitcore.datasets.reading.reading import Reading, format_names
from vitui.app.state.error_box import render_error
from vitui.app.uploads import file_uploads
from vitui.server.image_sets import DatasetImage, ImageSet
from vitui.server.upload_batches import Batch, list_class_names, list_splits
from vitui.server.uploaded_sets import UploadedImageSet

_MAX_CLASS_COLUMN_COUNT = 5


def render_dataset_summary(image_set: ImageSet) -> bool:
    """Render the layout of `image_set` and its image counts by class and split.

    Return False if the page must show no result for it: the user has yet to choose between two
    readings, or no file of a class could be read. The menu or the error is rendered here.
    """
    uploaded_set = image_set if isinstance(image_set, UploadedImageSet) else None
    is_unchosen = bool(uploaded_set and uploaded_set.has_unchosen_reading)
    with st.container(gap="xsmall", key="dataset-summary"):
        if not is_unchosen and image_set.description:
            st.text(image_set.description)
        if not is_unchosen and image_set.images:
            st.html(build_count_table(image_set.images, image_set.training_split))
        if uploaded_set is None:
            return True
        for batch_id, batch in uploaded_set.ambiguous_batches.items():
            _render_reading_menu(uploaded_set.category, batch_id, batch)
        if uploaded_set.failed_classes:
            _render_failed_classes(uploaded_set)
    return not is_unchosen and not uploaded_set.failed_classes


def _render_reading_menu(category: str, batch_id: str, batch: Batch) -> None:
    subject = f"“{batch.root_name}”" if batch.root_name else "your files"
    if batch.reading is None:
        lines = [
            f"{number}. {reading.description}" for number, reading in enumerate(batch.readings, 1)
        ]
        st.text("\n".join([f"There are {len(lines)} ways to read {subject}:", *lines]))
    else:
        st.text(f"The classes of {subject}:")
    options = [
        f"{number}. {_summarize_reading(reading)}"
        for number, reading in enumerate(batch.readings, 1)
    ]
    widget_key = f"reading {batch_id}"
    # Not a radio group, whose options are rendered as Markdown.
    st.selectbox(
        "Reading",
        range(len(options)),
        index=batch.reading_index,
        format_func=options.__getitem__,
        key=widget_key,
        on_change=_store_reading_choice,
        args=[category, batch_id, batch, widget_key],
        placeholder="Choose one to see results",
        label_visibility="collapsed",
        filter_mode=None,
    )


def _store_reading_choice(category: str, batch_id: str, batch: Batch, widget_key: str) -> None:
    chosen_batch = replace(batch, reading_index=st.session_state[widget_key])
    file_uploads.get_upload_store().put_batch(category, batch_id, chosen_batch)


def _summarize_reading(reading: Reading) -> str:
    class_text = format_names(list_class_names(reading)) or "no classes"
    splits = list_splits(reading)
    return f"{class_text} (splits: {format_names(splits)})" if splits else class_text


def _render_failed_classes(uploaded_set: UploadedImageSet) -> None:
    failed_file = next(iter(uploaded_set.failed_classes.values()))
    class_text = format_names([f"“{class_name}”" for class_name in uploaded_set.failed_classes])
    render_error(
        "A class has no readable photo, so there is no result yet. Add photos of it.",
        f"Every file of {class_text} failed, such as {failed_file.name}: {failed_file.reason}",
    )
    st.button(
        "Continue without it" if len(uploaded_set.failed_classes) == 1 else "Continue without them",
        on_click=file_uploads.get_upload_store().dismiss_failures,
        args=[uploaded_set.category],
    )


def build_count_table(images: Sequence[DatasetImage], training_split: str | None = None) -> str:
    """Return an HTML table of image counts. A few classes are its columns, and many its rows."""
    counts = Counter((image.sample_label.class_name, image.sample_label.split) for image in images)
    class_names, splits = (
        sorted(set(names), key=lambda name: (name is None, (name or "").casefold()))
        for names in zip(*counts)
    )
    splits.sort(key=lambda split: split is None or split != training_split)
    unnamed_split = "no split" if any(splits) else "photos"
    rows = [["", *(class_name or "no class" for class_name in class_names)]] + [
        [split or unnamed_split, *(f"{counts[class_name, split]:,}" for class_name in class_names)]
        for split in splits
    ]
    if len(class_names) > _MAX_CLASS_COLUMN_COUNT:
        rows = [list(column) for column in zip(*rows)]
    header, *body = ([html.escape(cell) for cell in row] for row in rows)
    header_html = "".join(f'<th scope="col">{cell}</th>' for cell in header[1:])
    body_html = "".join(
        f'<tr><th scope="row">{name}</th>{"".join(f"<td>{cell}</td>" for cell in cells)}</tr>'
        for name, *cells in body
    )
    return (
        '<div class="count-table" tabindex="0" role="group" aria-label="Photos by class and split">'
        f"<table><thead><tr><td></td>{header_html}</tr></thead><tbody>{body_html}</tbody></table>"
        "</div>"
    )
