from dataclasses import replace

import numpy as np
import streamlit as st

from vitcore import survey_attention
from vitcore.analysis import attribution, evidence, linearization
from vitcore.analysis.hidden_states import read_answer
from vitcore.arrays import Array
from vitui.app.compute.explanations import defer_hidden_states
from vitui.app.layout import page
from vitui.app.rendering.charts import render_chart
from vitui.app.rendering.conditions import describe_run
from vitui.app.rendering.figure_component import render_figure
from vitui.app.rendering.glossary import render_markdown
from vitui.app.state import settings
from vitviz.figures import evidence as figures

context = page.begin_page()
model, grid, pixels = context.model, context.grid, context.pixels
get_states = defer_hidden_states(context)
answer = context.run_job(read_answer, model, get_states) if model.labels else context.answer
NO_CONTRAST_OPTION = settings.CONTRAST_CLASS.default


def render_class_selectors() -> tuple[int, int | None]:
    """Render the class selectors, and return the target index and the contrast index or None.

    Options are sorted by descending probability, so the list also serves as a ranking.
    """
    class_indices_by_option = {
        f"{model.labels[class_index]} #{class_index}": class_index
        for class_index, _ in answer.top(len(model.labels))
    }
    target_option = settings.TARGET_CLASS.bind_coordinates(context.coordinates).render_selectbox(
        [*class_indices_by_option], width=250
    )
    contrast_options = [
        NO_CONTRAST_OPTION,
        *(option for option in class_indices_by_option if option != target_option),
    ]
    contrast_setting = settings.CONTRAST_CLASS.bind_coordinates(context.coordinates)
    contrast_option = contrast_setting.render_selectbox(contrast_options, width=250)
    return class_indices_by_option[target_option], class_indices_by_option.get(contrast_option)


def render_mask_editor(class_index: int | None) -> None:
    figure_container = st.container()
    with st.container(horizontal=True, vertical_alignment="bottom"):
        parsed_patches = settings.MASKED_PATCHES.bind_coordinates(context.coordinates).render_input(
            grid.patch_count
        )
        st.button("Clear", on_click=settings.MASKED_PATCHES.reset_value)
    settings.MASKED_PATCHES.render_errors(parsed_patches.errors)
    masked_patch_indices = tuple(parsed_patches.values)
    masked_answer = (
        context.run_job(evidence.predict_masked, model, pixels, masked_patch_indices)
        if masked_patch_indices
        else answer
    )
    with figure_container:
        figure = figures.build_mask_figure(
            model, context.prepared_image, masked_patch_indices, masked_answer, answer, class_index
        )
        render_figure("paint", figure, context, paint=settings.MASKED_PATCHES)


def render_deletion_test(class_index: int, heatmaps: dict[str, Array]) -> None:
    heatmaps = heatmaps | {"Random": evidence.make_random_map(grid.row_count, grid.column_count)}
    with st.empty():
        job_arguments = [
            (model, pixels, masked_patch_indices)
            for heatmap in heatmaps.values()
            for masked_patch_indices in evidence.list_deletion_steps(
                heatmap, evidence.CURVE_FRACTIONS
            )
        ]
        masked_answers = context.run_jobs(
            evidence.predict_masked, job_arguments, "Running the deletion test"
        )
        probabilities = np.reshape(
            [masked_answer.probabilities[class_index] for masked_answer in masked_answers],
            (len(heatmaps), -1),
        )
        deletion_curves = {
            heatmap_name: [answer.probabilities[class_index], *masked_probabilities]
            for heatmap_name, masked_probabilities in zip(heatmaps, probabilities)
        }
        render_chart(
            figures.build_deletion_chart(deletion_curves, model.labels[class_index]),
            describe_run(context),
        )
    render_markdown(figures.describe_deletion_test(deletion_curves))


def render_class_evidence() -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        class_index, contrast_index = render_class_selectors()
        opacity = settings.OPACITY_PERCENT.render_input(step=10) / 100
        is_smoothed = settings.SMOOTH_HEATMAP.render_toggle()
    evidence_map = context.run_job(
        evidence.explain_class, model, get_states, class_index, contrast_index
    )
    heatmaps = {"Evidence": evidence_map}
    attention_summary = context.run_job(survey_attention, model, pixels)
    heatmaps |= context.run_job(evidence.compute_attention_maps, model, attention_summary)
    class_name = model.labels[class_index]
    contrast_name = "" if contrast_index is None else model.labels[contrast_index]
    figure = figures.build_evidence_figure(
        context.prepared_image,
        heatmaps,
        class_name,
        answer.probabilities[class_index],
        contrast_name,
        opacity,
        is_smoothed,
    )
    if (pinned_index := settings.PATCH_INDEX.get_patch_index(context.coordinates, -1)) >= 0:
        figure = replace(figure, selections={"patch": pinned_index})
    render_figure("maps", figure, context, patch=settings.PATCH_INDEX)

    st.header("Do the maps tell the truth?", anchor=False)
    render_markdown(
        "Any map looks convincing. If one is right, greying its best patches should hurt the "
        "class the most."
    )
    chart_column, mask_column = st.columns(2, gap="medium")
    with mask_column:
        render_mask_editor(class_index)
    with chart_column:
        render_deletion_test(class_index, heatmaps)
    source_objects = [
        evidence.compute_evidence,
        attribution.compute_full_gradient,
        linearization.apply_linearized_readout,
        attribution.compute_weighted_rollout,
        evidence.select_top_patches,
        evidence.predict_masked,
    ]
    page.end_page(context, source_objects)


def render_patch_similarity() -> None:
    render_markdown(
        "This model has no classes to explain. Instead, point at a patch to see which patches it "
        "takes to be alike."
    )
    similarity_column, mask_column = st.columns([2, 3], gap="medium")
    cosines = context.run_job(evidence.compute_patch_similarity, model, pixels)
    with similarity_column:
        figure = figures.build_patch_similarity_figure(
            context.prepared_image,
            cosines,
            settings.PATCH_INDEX.get_patch_index(context.coordinates),
        )
        render_figure("alike", figure, context, patch=settings.PATCH_INDEX)
    with mask_column:
        render_mask_editor(None)
    page.end_page(context, [evidence.compute_patch_similarity])


if model.labels:
    render_class_evidence()
else:
    render_patch_similarity()
