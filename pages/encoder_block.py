import streamlit as st

from vitcore import (
    answer_forming,
    gradient_sizes,
    residual_stream,
    rows_moved,
    without,
)
from vitcore.analysis.ablation import SUBLAYERS, list_ablations
from vitcore.analysis.wirings import WIRINGS
from vitcore.model import activations, forward
from vitui.app.layout import page
from vitui.app.layout.page import DisplayedRun
from vitui.app.rendering.charts import render_chart
from vitui.app.rendering.conditions import describe_run
from vitui.app.rendering.figure_component import OptionBinding, render_figure
from vitui.app.rendering.glossary import render_markdown
from vitui.app.state import settings
from vitui.app.state.settings import LAYER, PATCH_INDEX, USE_ATTENTION, USE_MLP
from vitviz import formatting
from vitviz.figures import encoder as figures
from vitviz.figures.gradients import build_gradient_figure

context = page.begin_page()
model, grid = context.model, context.grid
selected_tab = settings.BLOCK_TAB.render_tabs()
stream = context.run_job(residual_stream, model, context.pixels)
answer = stream.answer
source_objects = [forward.encode, forward.block, forward.mlp, activations.activate]


def render_ablation_tab() -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        layer_number = LAYER.render_input(max_value=model.depth)
        disabled_sublayers = tuple(
            sublayer
            for sublayer, setting in zip(SUBLAYERS, (USE_ATTENTION, USE_MLP))
            if not setting.render_toggle()
        )
    diagram_column, result_column = st.columns([5, 7], gap="medium")
    with diagram_column:
        render_figure(
            "block",
            figures.build_block_figure(model, grid, layer_number, disabled_sublayers),
            context,
        )
    with result_column:
        ablated_answer = (
            context.run_job(without, model, stream, layer_number, disabled_sublayers)
            if disabled_sublayers
            else answer
        )
        render_figure(
            "switched",
            figures.build_ablation_figure(
                model, ablated_answer, answer, layer_number, disabled_sublayers
            ),
            context,
        )
        with st.empty():
            job_arguments = [(model, stream, *ablation) for ablation in list_ablations(model)]
            ablation_answers = context.run_jobs(without, job_arguments, "Removing each part")
            sublayer_bindings = (
                OptionBinding(USE_ATTENTION, [False, True]),
                OptionBinding(USE_MLP, [True, False]),
            )
            figure = figures.build_ablation_matrix_figure(
                model, answer, ablation_answers, layer_number, disabled_sublayers
            )
            render_figure("removals", figure, context, layer=LAYER, part=sublayer_bindings)
    render_markdown(
        "Switching a part off is not the same as training a model without it, which could learn "
        "to make up for the loss."
    )
    displayed_run = DisplayedRun(
        context, tuple(f"{layer_number}.{sublayer}.out" for sublayer in disabled_sublayers)
    )
    page.end_page(context, [*source_objects, without], displayed_run)


def render_mixing_tab() -> None:
    render_markdown(
        "Here one patch is turned into its negative. Each map shows which tokens have changed by "
        "that step."
    )
    patch_index = PATCH_INDEX.bind_coordinates(context.coordinates).render_input(
        max_value=grid.patch_count - 1, default=grid.center_patch_index
    )
    changes_with_attention = context.run_job(rows_moved, model, context.pixels, patch_index, True)
    changes_without_attention = context.run_job(
        rows_moved, model, context.pixels, patch_index, False
    )
    render_figure(
        "mixing",
        figures.build_mixing_figure(
            context.prepared_image, patch_index, changes_with_attention, changes_without_attention
        ),
        context,
        patch=PATCH_INDEX,
    )
    page.end_page(context, [*source_objects, rows_moved])


def render_logit_lens_tab() -> None:
    if not model.labels:
        explanation = (
            "This model has no classes, so its answer is the embedding after the last block. "
            "Reading it out earlier shows it forming. With logits, this is called the logit lens."
        )
    else:
        explanation = (
            "The head normally reads the last block. Applied earlier, it shows the answer "
            "forming. This is called the logit lens."
        )
    if not formatting.is_trained(model):
        explanation += " This model is untrained, so its answer is noise."
    render_markdown(explanation)
    lens_result = context.run_job(answer_forming, model, stream)
    chart_column, figure_column = st.columns([2, 3], gap="medium")
    with chart_column:
        render_chart(
            figures.build_logit_lens_chart(model, answer, lens_result), describe_run(context)
        )
        if lens_result.ranks is not None:
            convergence_stage = figures.format_stage_name(lens_result.convergence_layer)
            render_markdown(f"The final label is first from **{convergence_stage}** on.")
        if model.weights.pooling == "cls":
            render_markdown(
                "At layer 0 the CLS token is the same for every photo: all it learns of this one "
                "comes through attention."
            )
    with figure_column:
        figure = figures.build_logit_lens_figure(
            model, grid, answer, lens_result, PATCH_INDEX.get_patch_index(context.coordinates)
        )
        render_figure("lens", figure, context, patch=PATCH_INDEX)
    page.end_page(context, [*source_objects, answer_forming], DisplayedRun(context))


def render_gradient_tab() -> None:
    gradient_norms = {wiring: context.run_job(gradient_sizes, wiring) for wiring in WIRINGS}
    render_figure("gradients", build_gradient_figure(gradient_norms))
    page.end_page(context, [*source_objects, gradient_sizes])


tab_renderers = render_ablation_tab, render_mixing_tab, render_logit_lens_tab, render_gradient_tab
tab_renderers[settings.BLOCK_TAB.options.index(selected_tab)]()
