"""The Mistakes tab: the gallery, the explanation of one photo, and the confusion matrix."""

from dataclasses import replace

import streamlit as st

from vitcore import Grid
from vitcore.datasets.report import SampleResult
from vitui.app.compute.explanations import explain_mistake, get_gallery_rank
from vitui.app.compute.page_context import PageContext
from vitui.app.compute.scoring import EmbeddedSet, ScoredSet
from vitui.app.features.photos.controls import select_page
from vitui.app.rendering import components
from vitui.app.rendering.figure_component import SelectionTarget, render_figure
from vitui.app.rendering.glossary import render_markdown
from vitui.app.rendering.messages import catch_input_errors
from vitui.app.state import callbacks
from vitui.app.state.coordinates import PatchCoordinates
from vitui.app.state.session_state import get_session_state
from vitui.app.state.settings import GALLERY_PAGE, PREDICTED_CLASS, SELECTED_IMAGE, TRUE_CLASS
from vitui.app.uploads import file_uploads
from vitui.server import image_sets
from vitui.server.internals import DeltaGenerator
from vitviz import Figure
from vitviz.figures import evaluation as figures
from vitviz.formatting import make_file_stem

_IMAGES_PER_PAGE = 48


def render_mistakes(scored_set: ScoredSet) -> None:
    embedded_set, results = scored_set.embedded_set, scored_set.results_by_index
    context, is_finished = embedded_set.context, embedded_set.series.is_finished
    # Until the audit has run, it is unknown which images the matrix must leave out.
    matrix_results = {
        index: results[index]
        for index in scored_set.evaluated_indices
        if is_finished and results[index].truth is not None
    }
    axes = figures.ConfusionAxes.from_results([*matrix_results.values()])
    for setting in (TRUE_CLASS, PREDICTED_CLASS):  # the axes depend on the predictions
        setting.bind_scope(predictions=scored_set.key.parts)
    GALLERY_PAGE.bind_scope(cell=(TRUE_CLASS.value, PREDICTED_CLASS.value))
    row_index, column_index = TRUE_CLASS.value - 1, PREDICTED_CLASS.value - 1
    if 0 <= row_index < len(axes.row_labels) and 0 <= column_index < len(axes.column_labels):
        cell = row_index, column_index
        title = f"{axes.row_labels[row_index]}, called {axes.column_labels[column_index]}"
        indices = [index for index in matrix_results if axes.find_cell(results[index]) == cell]
    else:
        cell, indices = None, list(results)
        title = "Most confident mistakes first" if scored_set.mistake_count else "The photos"
    indices.sort(key=lambda index: get_gallery_rank(results[index]))
    clicked_index = SELECTED_IMAGE.value - 1 if SELECTED_IMAGE.value - 1 in results else None
    selected_index = clicked_index
    if clicked_index is None and is_finished and indices:
        selected_index = indices[0]

    gallery_column, details_column = st.columns(2, gap="medium")
    with gallery_column:
        gallery_container = st.container(gap=None)
        if cell and clicked_index not in indices:
            _reveal_container(gallery_container, f"cell-{row_index}-{column_index}")
        else:
            gallery_container.empty()
        with st.container(horizontal=True, vertical_alignment="bottom"):
            page_indices = select_page(indices, _IMAGES_PER_PAGE, GALLERY_PAGE)
            if cell:
                st.button("Show all photos", on_click=callbacks.clear_gallery_filter)
            click_id = components.render_save_button("Save as CSV", "csv", disabled=not is_finished)
            if click_id and is_finished:
                _send_csv(scored_set, click_id)
        with gallery_container:
            page_results = {index: results[index] for index in page_indices}
            thumbnails = embedded_set.create_thumbnails(page_indices)
            figure = figures.build_prediction_gallery(
                title, page_results, thumbnails, selected_index
            )
            render_set_figure("gallery", figure, context, image=SELECTED_IMAGE)
    if matrix_results:
        figure = figures.build_summary_figure(
            scored_set.report, [*matrix_results.values()], axes, cell
        )
        render_set_figure(
            "confusion", figure, context, true_class=TRUE_CLASS, predicted_class=PREDICTED_CLASS
        )
    if selected_index is not None:
        details_container = details_column.container(gap=None)
        if clicked_index is None:
            details_container.empty()
        else:
            _reveal_container(details_container, str(clicked_index))
        with details_container, catch_input_errors():
            result = results[selected_index]
            render_figure("picked", *_explain_image(embedded_set, selected_index, result))


def render_unscored_images(embedded_set: EmbeddedSet) -> None:
    render_markdown(
        "This model has no classes, so it makes no predictions. The Duplicates, Label errors and "
        "Shortcuts tabs work without them."
    )
    st.page_link("pages/your_labels.py", label="Give it some classes on **Your labels** →")
    indices = embedded_set.readable_indices[:_IMAGES_PER_PAGE]
    names = [embedded_set.image_set.images[index].name for index in indices]
    figure = figures.build_unscored_figure(names, embedded_set.create_thumbnails(indices))
    render_set_figure("unscored", figure, embedded_set.context)


def render_set_figure(
    figure_name: str, figure: Figure, context: PageContext, **bindings: SelectionTarget
) -> None:
    """Render a figure of the selected set, which does not depend on the sidebar's image."""
    set_name = str(get_session_state().image_set_name)
    # Keyed by the set, so that a change of the sidebar's image does not discard clicks.
    coordinates = PatchCoordinates(set_name, (0, 0, 1, 1), Grid(1, 1, 1))
    figure = replace(figure, conditions=f"the set “{set_name}”")
    render_figure(
        figure_name,
        figure,
        context,
        coordinates,
        uses_input=False,
        client_selections=(),
        **bindings,
    )


def _reveal_container(container: DeltaGenerator, selection_id: str) -> None:
    """Scroll to the top of `container`, if it is off screen, when `selection_id` changes."""
    container.container(key=f"reveal-top-{selection_id}", height=1, border=False)


def _send_csv(scored_set: ScoredSet, click_id: str) -> None:
    embedded_set = scored_set.embedded_set
    report = replace(scored_set.report, skipped=tuple(embedded_set.skipped_files))
    filename = f"{make_file_stem(embedded_set.context.model.name)}-results.csv"
    csv_bytes = report.csv().encode("utf-8-sig")  # Excel needs the BOM
    components.send_download(filename, csv_bytes, click_id)


def _explain_image(
    embedded_set: EmbeddedSet, image_index: int, result: SampleResult
) -> tuple[Figure, PageContext]:
    """Return the figure and the context of one image. A clicked image becomes the sidebar's."""
    context = embedded_set.context
    if SELECTED_IMAGE.consume_click():
        file_uploads.select_gallery_image(embedded_set.get_image(image_index))
        st.rerun()
    image = context.run_job(image_sets.load_source_image, embedded_set.get_image(image_index))
    image_context = replace(context, image=image)
    figure = figures.build_sample_figure(
        context.model,
        image_context.prepared_image,
        result,
        image_context.answer,
        explain_mistake(image_context, result),
        is_current_image=context.image.content_key == image.content_key,
    )
    return figure, image_context
