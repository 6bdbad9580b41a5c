from collections.abc import Sequence
from dataclasses import replace

import streamlit as st

from vitcore.analysis.descriptions import describe_embedding, describe_head_layers
from vitcore.analysis.trace import (
    StepSummary,
    compute_flat_tensor,
    compute_trace,
    sample_activations,
    summarize_steps,
)
from vitcore.model import forward, readout
from vitui.app.features.design_controls import render_design_controls
from vitui.app.layout import page
from vitui.app.layout.page import DisplayedRun
from vitui.app.rendering.figure_component import OptionBinding, render_figure
from vitui.app.rendering.glossary import render_markdown
from vitui.app.rendering.messages import catch_input_errors
from vitui.app.state import settings
from vitviz import formatting
from vitviz.figures import trace as figures
from vitviz.figures.cost import describe_design
from vitviz.panels import Panel

context = page.begin_page()
model = context.model


def describe_totals(step_summaries: Sequence[StepSummary], parameter_count: int, depth: int) -> str:
    largest_step = max((summary.step for summary in step_summaries), key=lambda step: step.size)
    return (
        f"The model has **{parameter_count:,} parameters** in "
        f"{formatting.format_quantity(depth, 'layer')}. The largest tensor is "
        f"`{largest_step.name}`, with {formatting.format_count(largest_step.size)} numbers."
    )


def render_run_tab() -> None:
    step_summaries = summarize_steps(
        context.run_job(compute_trace, model, context.pixels), model.weights
    )
    with st.container(horizontal=True, vertical_alignment="bottom"):
        layer_number = settings.LAYER.render_input(max_value=model.depth)
        visible_summaries = [
            summary for summary in step_summaries if summary.layer in (None, layer_number)
        ]
        step_names = [
            summary.step.name.removeprefix(f"{layer_number}.") for summary in visible_summaries
        ]
        step_index = step_names.index(settings.TRACE_STEP.render_selectbox(step_names, width=190))
        should_show_table = settings.SHOW_TRACE_TABLE.render_toggle()
    step = visible_summaries[step_index].step
    activations = context.run_job(sample_activations, model, context.pixels, layer_number)
    activations_by_step = {
        summary.step: activations[summary.step.name] for summary in visible_summaries
    }
    tensor_panel: Panel
    if step.name == "image":
        tensor_panel = figures.build_input_panel(context.prepared_image)
    else:
        flat_tensor = context.run_job(compute_flat_tensor, model, context.pixels, step)
        tensor_panel = figures.build_tensor_panel(step, flat_tensor, activations_by_step)
    render_figure(
        "trace",
        figures.build_trace_figure(
            visible_summaries, model.depth, should_show_table, step_index, tensor_panel
        ),
        context,
        step=OptionBinding(settings.TRACE_STEP, step_names),
    )
    render_markdown(describe_totals(step_summaries, model.parameter_count, model.depth))


def render_design_tab() -> None:
    make_design = render_design_controls(context, default="B")
    with catch_input_errors():
        design = make_design()
        step_summaries = summarize_steps(design.trace(), design.build_weights())
        render_markdown(
            f"There are {design.token_count:,} tokens. "
            f"{describe_totals(step_summaries, design.parameters, design.depth)} Every "
            "layer has the shapes of the first."
        )
        visible_summaries = [summary for summary in step_summaries if summary.layer in (None, 1)]
        step_names = [summary.step.name.removeprefix("1.") for summary in visible_summaries]
        step_index = step_names.index(settings.DESIGN_STEP.get_valid_option(step_names))
        figure = figures.build_trace_figure(
            visible_summaries, design.depth, settings.SHOW_TRACE_TABLE.render_toggle(), step_index
        )
        render_figure(
            "what if",
            replace(figure, conditions=describe_design(design)),
            None,
            context.coordinates,
            step=OptionBinding(settings.DESIGN_STEP, step_names),
        )


selected_tab = settings.TRACE_TAB.render_tabs()
if selected_tab == "This run":
    render_run_tab()
else:
    render_design_tab()

st.header("The paper's four equations", anchor=False)
FORMULAS = (
    r"z_0 = [x_\text{class};\ x_p E] + E_\text{pos}",
    r"z'_\ell = \text{MSA}(\text{LN}(z_{\ell-1})) + z_{\ell-1}",
    r"z_\ell = \text{MLP}(\text{LN}(z'_\ell)) + z'_\ell",
    r"y = \text{LN}(z_L^0)",
)
weights = model.weights
readout_explanation = (
    "After all $L$ blocks, token 0 becomes the embedding $y$ that the head turns into logits."
)
if weights.pooling != "cls" or weights.pooled_norm or weights.neck:
    readout_explanation += f" In this model, $y$ is instead {describe_embedding(weights)}."
if weights.head_layers:
    readout_explanation += f" Its head is {describe_head_layers(weights)}."
if weights.final_norm is None:
    readout_explanation += " The model has no LayerNorm straight after the last block."
if "CLS" not in context.grid.prefix_token_names:
    readout_explanation += " It has no CLS token."
if model.weights.head is None:
    readout_explanation += " It has no head, so it stops at $y$."
position_note = "" if weights.positions.has_table else r" This model has no $E_\text{pos}$."
rotation_note = ""
if weights.positions.is_rotary:
    rotation_note = " This model has rotary positions: its MSA rotates the queries and keys."
explanations = (
    r"The patches $x_p$ are multiplied by the patch embedding $E$ to make tokens. The CLS token "
    r"$x_\text{class}$ goes in front, and the position embeddings $E_\text{pos}$ are added."
    + position_note,
    r"In block $\ell$ the tokens $z$ go through LayerNorm (LN) and MSA, and the result is added "
    "to them." + rotation_note,
    "The same is then done with the MLP.",
    readout_explanation,
)
render_markdown(
    "\n\n".join(
        f"**{equation_number}.** ${formula}$  \n{explanation}"
        for equation_number, (formula, explanation) in enumerate(zip(FORMULAS, explanations), 1)
    )
)
page.end_page(
    context,
    [
        forward.embed,
        forward.encode,
        forward.block,
        forward.read_out,
        forward.classify,
        readout.pool,
        readout.apply_head,
    ],
    DisplayedRun(context) if selected_tab == "This run" else None,
)
