"""Encoder block figures: sublayer ablation, token mixing, logit lens and gradient magnitudes."""

from dataclasses import replace

import numpy as np

from vitcore import Answer, Grid, Model
from vitcore.analysis.ablation import SUBLAYERS
from vitcore.analysis.descriptions import describe_activation
from vitcore.analysis.logit_lens import LogitLens
from vitcore.arrays import Array
from vitviz import formatting
from vitviz.figures.predictions import build_prediction_bars
from vitviz.panels import (
    BarChart,
    Figure,
    FlowDiagram,
    ImagePanel,
    MatrixPanel,
    SmallMultiples,
    Stack,
)
from vitviz.panels.axes import Axis
from vitviz.panels.charts import BLUE, Chart, Line
from vitviz.panels.quantization import QuantizedHeatmap, quantize_signed, quantize_values
from vitviz.prepared_image import PreparedImage

SUBLAYER_LABELS = {"attention": "attention", "mlp": "MLP"}
_LOG_TICKS = (1, 3, 10, 30, 100, 300, 1000)


def format_stage_name(stage_index: int) -> str:
    return f"layer {stage_index}" if stage_index else "input"


def build_block_figure(
    model: Model, grid: Grid, layer_number: int, disabled_sublayers: tuple[str, ...]
) -> Figure:
    has_attention, has_mlp = (sublayer not in disabled_sublayers for sublayer in SUBLAYERS)
    block = model.weights.blocks[layer_number - 1]
    hidden_width = block.mlp.hidden.weight.shape[1]
    attention_name = "Rotary attention" if block.attention.rotary else "Attention"
    output_name = "LayerNorm, then narrow" if block.mlp.out.input_norm else "narrow again"
    token_shape = formatting.format_shape((grid.token_count, model.width))
    hidden_shape = formatting.format_shape((grid.token_count, hidden_width))
    head_count_text = formatting.format_quantity(model.head_count, "head")
    nodes = [
        ("z", token_shape, True),
        ("LayerNorm", token_shape, has_attention),
        (f"{attention_name}, {head_count_text}", token_shape, has_attention),
        ("Eq. 2: z′ = MSA(LN(z)) + z" if has_attention else "Eq. 2: z′ = z", "", True),
        ("LayerNorm", token_shape, has_mlp),
        (f"MLP: widen, then {describe_activation(block.mlp)}", hidden_shape, has_mlp),
        (f"MLP: {output_name}", token_shape, has_mlp),
        ("Eq. 3: z = MLP(LN(z′)) + z′" if has_mlp else "Eq. 3: z = z′", "", True),
    ]
    diagram = FlowDiagram(
        f"Layer {layer_number}",
        nodes=nodes,
        skip_connections=[(0, 3), (3, 7)],
        column_span=12,
        alt="a pre-norm block",
        caption="z stands for the tokens, and the equations are numbered as in the paper. Blue "
        "arrows are the residual paths.",
    )
    conditions = ", ".join(f"{SUBLAYER_LABELS[sublayer]} off" for sublayer in disabled_sublayers)
    return Figure([diagram], conditions=conditions)


def build_ablation_figure(
    model: Model,
    ablated_answer: Answer,
    reference_answer: Answer,
    layer_number: int,
    disabled_sublayers: tuple[str, ...],
) -> Figure:
    sublayer_text = " and ".join(SUBLAYER_LABELS[sublayer] for sublayer in disabled_sublayers)
    title = (
        f"Without layer {layer_number}'s {sublayer_text}"
        if disabled_sublayers
        else "With every part"
    )
    bars = build_prediction_bars(model, ablated_answer, reference_answer)
    return Figure([BarChart(title, rows=bars, column_span=12)])


def build_ablation_matrix_figure(
    model: Model,
    reference_answer: Answer,
    ablated_answers: list[Answer],
    layer_number: int,
    disabled_sublayers: tuple[str, ...],
) -> Figure:
    """Return a (sublayers, layers) matrix figure of the score after each ablation.

    `ablated_answers` lists the attention ablation of every layer, then the MLP ablations.
    """
    scores = np.reshape(
        [answer.support_for(reference_answer) for answer in ablated_answers], (len(SUBLAYERS), -1)
    )
    min_sublayer_index, min_layer_index = np.unravel_index(scores.argmin(), scores.shape)
    row_labels = list(SUBLAYER_LABELS.values())
    matrix_panel = MatrixPanel(
        "What is left when one part is removed",
        heatmap=quantize_values(scores, formatting.describe_score(model, reference_answer), 0, 1),
        ticks=(row_labels, [str(layer_index + 1) for layer_index in range(model.depth)]),
        cell_labels=[f"{score:z.2f}".removeprefix("0") for score in scores.flat],
        selection="part",
        secondary_selection="layer",
        row_height_px=34,
        column_span=12,
        caption=f"With every part it is {reference_answer.support_for(reference_answer):.2f}. "
        f"The lowest is {scores.min():.2f}, without layer {min_layer_index + 1}'s "
        f"{row_labels[min_sublayer_index]}.",
        hint="Click a cell to switch it off.",
    )
    selections = {}
    if disabled_sublayers:
        selections = {"layer": layer_number - 1, "part": SUBLAYERS.index(disabled_sublayers[0])}
    return Figure([matrix_panel], selections=selections)


def build_mixing_figure(
    image: PreparedImage,
    patch_index: int,
    distances_with_attention: Array,
    distances_without_attention: Array,
) -> Figure:
    def build_distance_panel(title: str, distances: Array) -> SmallMultiples:
        distance_maps = image.grid.to_map(distances)
        step_names = ["input", "attention 1", "MLP 1", "attention 2", "MLP 2"]
        labels = [
            f"{step_name}: {np.count_nonzero(step_distances)}"
            for step_name, step_distances in zip(step_names, distances)
        ]
        unit = "how far the token moved (log scale)"
        return SmallMultiples(
            title,
            maps=quantize_values(
                distance_maps, unit, 1e-4, 100, selection_names=("map",), is_log=True
            ),
            map_count=len(distance_maps),
            grid=image.grid_shape,
            column_count=5,
            mobile_column_count=3,
            top_labels=labels,
            max_size_px=130,
            alt=", ".join(labels),
            server_selections=("patch",),
        )

    caption = (
        "Each map lights the tokens that moved, and counts them. Attention mixes tokens; the "
        "MLP sees each one alone."
    )
    if prefix_names := ", ".join(image.grid.prefix_token_names):
        caption += f" The counts include {prefix_names}, which the maps do not show."
    image_panel = ImagePanel(
        "The patch to invert",
        image=image.display_bitmap,
        grid=image.grid_shape,
        alt="the photo",
        caption=caption,
        hint="Click another patch.",
    )
    distance_panels = (
        build_distance_panel("With attention", distances_with_attention),
        build_distance_panel(
            "With attention off, so only the MLPs act", distances_without_attention
        ),
    )
    return Figure(
        [image_panel, Stack(distance_panels, column_span=8)],
        selections={"patch": patch_index},
        subject=f"patch {patch_index}",
    )


def build_logit_lens_chart(model: Model, answer: Answer, logit_lens: LogitLens) -> Chart:
    stage_indices = range(model.depth + 1)
    if logit_lens.ranks is None:
        line = Line("support", stage_indices, logit_lens.final_prediction_scores, BLUE)
        y_axis = Axis(formatting.describe_score(model, answer)[:60])
        return Chart("The read-out, after each layer", [line], Axis("Layer"), y_axis)
    return Chart(
        "The head, after each layer",
        [Line("rank", stage_indices, logit_lens.ranks, BLUE)],
        Axis("Layer"),
        Axis("Rank of the final label", _LOG_TICKS, is_log=True, is_reversed=True),
        subtitle=model.labels[answer.label],
    )


def _build_stage_panel(
    title: str, heatmap: QuantizedHeatmap, stage_count: int, grid: Grid
) -> SmallMultiples:
    return SmallMultiples(
        title,
        maps=heatmap,
        map_count=stage_count,
        grid=(grid.row_count, grid.column_count),
        column_count=5,
        mobile_column_count=4,
        top_labels=[format_stage_name(stage_index) for stage_index in range(stage_count)],
        selection="patch",
    )


def build_logit_lens_figure(
    model: Model, grid: Grid, answer: Answer, logit_lens: LogitLens, patch_index: int
) -> Figure:
    class_name = model.labels[answer.label] if model.labels else ""
    unit = f"logit of “{class_name}”" if model.labels else "cosine to the final embedding"
    heatmap = quantize_signed(grid.to_map(logit_lens.token_scores), unit, selection_names=("map",))
    title = f"The {'head' if model.labels else 'read-out'}, applied to each patch's token"
    panel = _build_stage_panel(title, heatmap, len(logit_lens.token_scores), grid)
    return Figure(
        [replace(panel, column_span=12, max_size_px=160)],
        selections={"patch": patch_index},
        subject=class_name,
    )
