"""Shape trace figures: the steps of a forward pass as a diagram or table, and their tensors."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vitcore.analysis.trace import ACTIVATION_SAMPLE_SHAPE, FlatTensor, StepSummary
from vitcore.arrays import Array
from vitcore.model.steps import Step
from vitviz import formatting
from vitviz.panels import Figure, ImagePanel, MatrixPanel, Panel, Table, TensorBox, TensorDiagram
from vitviz.panels.panel import make_dynamic_text
from vitviz.panels.quantization import (
    DIVERGING_PALETTE,
    QuantizedHeatmap,
    quantize_signed,
    quantize_values,
)
from vitviz.prepared_image import PreparedImage


def build_trace_figure(
    summaries: Sequence[StepSummary],
    depth: int,
    is_table: bool,
    selected_index: int = 0,
    detail_panel: Panel | None = None,
) -> Figure:
    panel = _build_step_table(summaries) if is_table else _build_tensor_diagram(summaries, depth)
    captions = [_describe_step(summary) for summary in summaries]
    column_span = 9 if detail_panel else 12
    panels: list[Panel] = [
        replace(panel, caption=make_dynamic_text("step", captions), column_span=column_span)
    ]
    if detail_panel:
        panels.append(replace(detail_panel, column_span=3, scroll_trigger="step"))
    return Figure([*panels], selections={"step": selected_index})


def _describe_step(summary: StepSummary) -> str:
    step = summary.step
    description = f"{step.name}: {summary.description} Its axes: {', '.join(step.axes)}."
    if summary.parameter_count:
        count_text = formatting.format_count(summary.parameter_count)
        description += f" It holds {count_text} parameters."
    return description


def _compute_box_dimensions(step: Step) -> tuple[int, int, int]:
    """Return `step.shape` as (slices, rows, columns), with one slice per attention head."""
    shape = step.shape
    if step.axes[0] == "head":
        return shape[0], shape[1], shape[2]
    split_index = len(shape) // 2
    return 1, math.prod(shape[:split_index]), math.prod(shape[split_index:])


def _build_tensor_diagram(summaries: Sequence[StepSummary], depth: int) -> TensorDiagram:
    boxes = [
        TensorBox(
            summary.step.name.rpartition(".")[2],
            "×".join(map(str, summary.step.shape)),
            _compute_box_dimensions(summary.step),
            summary.equation - 1,
        )
        for summary in summaries
    ]
    group_titles = [
        "Eq. 1: from pixels to tokens",
        f"Eq. 2: attention, the first half of a block (× {depth})",
        f"Eq. 3: the MLP, its second half (× {depth})",
        "Eq. 4: from tokens to scores",
    ]
    return TensorDiagram(
        tensors=boxes,
        group_titles=group_titles,
        repeated_groups=(1, 2),
        alt="Every tensor, to scale",
    )


def _build_step_table(summaries: Sequence[StepSummary]) -> Table:
    rows = [
        [
            str(summary.equation),
            summary.step.name,
            formatting.format_shape(summary.step.shape),
            " ".join(summary.step.axes),
            formatting.format_count(summary.input_value_count) if summary.input_value_count else "",
            formatting.format_count(summary.step.size),
            formatting.format_count(summary.parameter_count) if summary.parameter_count else "",
        ]
        for summary in summaries
    ]
    return Table(
        header=["Eq.", "Step", "Shape", "Axes", "In", "Out", "Parameters"],
        rows=rows,
        numeric_columns=(4, 5, 6),
        desktop_columns=(3,),  # the caption names the selected step's axes
        selection="step",
    )


def build_tensor_panel(
    step: Step, tensor: FlatTensor, activation_samples: dict[Step, FlatTensor]
) -> MatrixPanel:
    """Return a heatmap panel of `tensor`, the output of `step`.

    `activation_samples` has a subsample of every step, shown while its full tensor is loading.
    """
    activations = tensor.values
    caption = f"Its values run from {activations.min():.3g} to {activations.max():.3g}."
    if tensor.is_single_head:
        caption += " Head 1 only."
    return MatrixPanel(
        _format_step_title(step),
        heatmap=_quantize_activations(step, activations),
        axis_labels=(tensor.row_label, tensor.column_label),
        height_ratio=1 if tensor.row_label else 0.25,
        caption=caption,
        server_selections=("step",),
        placeholder=_build_placeholder_panel(activation_samples),
    )


def build_input_panel(image: PreparedImage) -> ImagePanel:
    return ImagePanel(
        f"image {image.crop.shape}", image=image.lossless_bitmap, server_selections=("step",)
    )


def _build_placeholder_panel(activation_samples: dict[Step, FlatTensor]) -> MatrixPanel:
    activations = np.stack([sample.values for sample in activation_samples.values()])
    rms = np.sqrt(np.square(activations).mean(axis=(1, 2)))
    color_limits = np.maximum(3 * rms, 1e-30)
    row_count, column_count = ACTIVATION_SAMPLE_SHAPE
    return MatrixPanel(
        make_dynamic_text("step", [_format_step_title(step) for step in activation_samples]),
        heatmap=quantize_values(
            activations,
            "value",
            -color_limits,
            color_limits,
            selection_names=("step",),
            palette=DIVERGING_PALETTE,
        ),
        caption=f"A sample of {row_count} rows and {column_count} columns.",
        hint="Click the step to see it whole.",
    )


def _format_step_title(step: Step) -> str:
    return f"{step.name} {formatting.format_shape(step.shape)}"


def _quantize_activations(step: Step, activations: Array) -> QuantizedHeatmap:
    if step.name.endswith("weights"):
        return quantize_values(activations, "weight", 0, min(1, 8 / step.shape[-1]))
    return quantize_signed(activations, "value", percentile=99.5)
