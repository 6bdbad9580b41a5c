"""Attention figures: image overlays, weight matrices and per-head thumbnails."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vitcore import Grid, InputError, uniform_distance
from vitcore.analysis.attention import AttentionSummary
from vitcore.analysis.descriptions import join_phrases
from vitcore.arrays import Array
from vitviz import formatting
from vitviz.panels import DynamicText, Figure, ImagePanel, MatrixPanel, SmallMultiples, Table, Text
from vitviz.panels.axes import Axis
from vitviz.panels.charts import BLUE, GREEN, ORANGE, Chart, Line
from vitviz.panels.quantization import QuantizedHeatmap, quantize_rows
from vitviz.prepared_image import PreparedImage

MAX_WEIGHT_COUNT = 16_000_000  # per self-contained figure; layers are omitted to stay within it
_PREFIX_LABELS = {"CLS": "CLS", "distillation": "the distillation token"}
_HEAD_SELECTIONS = ("layer", "head")


def get_default_layer_number(depth: int) -> int:
    """Return the 1-based number of a late layer, where heads tend to attend to the object."""
    return max(1, round(depth * 5 / 6))


def build_head_figure(
    image: PreparedImage,
    summary: AttentionSummary,
    layer_number: int,
    head_number: int,
    query_index: int,
    key_index: int,
) -> Figure:
    """Return a figure of one head's weight matrix, and of row `query_index` in every head.

    `layer_number` and `head_number` are 1-based. Any other selection requires a server response.
    """
    grid = summary.grid
    depth, head_count = summary.distances.shape
    layer_numbers = range(1, depth + 1)
    title = f"Layer {layer_number}, head {head_number}"
    query_name = grid.get_token_name(query_index)
    image_panel, matrix_panel = _build_panels_from_weights(
        image,
        title,
        summary.compute_matrix(layer_number, head_number),
        summary.high_norm_patches[layer_number - 1],
    )
    outlier_masks = np.stack(
        [compute_outlier_mask(grid, patch_indices) for patch_indices in summary.high_norm_patches]
    )
    query_weights = summary.compute_row(query_index)
    heatmap = quantize_rows(query_weights, "weight", _HEAD_SELECTIONS, outlier_masks[:, None])
    thumbnail_panel = _build_thumbnail_panel(
        grid, replace(heatmap, unit=""), layer_numbers, query_name
    )
    # The thumbnail data includes this query's map in every head, so the placeholder reuses it.
    placeholder_panel, _ = _build_panels_from_heatmap(
        image,
        ("Layer ", *_make_layer_head_text(layer_numbers, head_count)),
        heatmap,
        _compute_prefix_percentages(query_weights, grid),
        tuple(map(tuple, summary.high_norm_patches)),
        query_name,
    )
    return Figure(
        [
            replace(
                image_panel,
                server_selections=_HEAD_SELECTIONS,
                placeholder=replace(placeholder_panel, server_selections=("query",)),
            ),
            replace(
                matrix_panel,
                title=f"{matrix_panel.title}: {title.lower()}",
                server_selections=_HEAD_SELECTIONS,
            ),
            replace(thumbnail_panel, server_selections=("query",)),
        ],
        selections={
            "query": query_index,
            "key": key_index,
            "layer": layer_number - 1,
            "head": head_number - 1,
        },
        subject=("from ", _make_query_text(grid), f", {title.lower()}"),
    )


def build_all_heads_figure(
    image: PreparedImage,
    summary: AttentionSummary,
    selected_layer_number: int,
    head_number: int,
    query_index: int,
) -> Figure:
    """Return a version of `build_head_figure` that embeds all weights and requires no server."""
    grid = summary.grid
    depth, head_count = summary.distances.shape
    layer_numbers = _select_layer_numbers(
        depth, head_count * grid.token_count**2, selected_layer_number
    )
    selection_names = (*_HEAD_SELECTIONS, "query")
    layer_heatmaps, prefix_percentages = [], []
    for layer_number in layer_numbers:
        weights = np.stack(
            [
                summary.compute_matrix(layer_number, head_index + 1)
                for head_index in range(head_count)
            ]
        )
        outlier_mask = compute_outlier_mask(grid, summary.high_norm_patches[layer_number - 1])
        layer_heatmaps.append(quantize_rows(weights, "weight", selection_names, outlier_mask))
        prefix_percentages.append(_compute_prefix_percentages(weights, grid))
    heatmap = replace(
        layer_heatmaps[0],
        levels=np.stack([layer_heatmap.levels for layer_heatmap in layer_heatmaps]),
        high=np.concatenate([layer_heatmap.high for layer_heatmap in layer_heatmaps]),
    )
    layer_head_text = _make_layer_head_text(layer_numbers, head_count)
    query_text = _make_query_text(grid)
    circled_cells = tuple(
        tuple(summary.high_norm_patches[layer_number - 1]) for layer_number in layer_numbers
    )
    image_panel, matrix_panel = _build_panels_from_heatmap(
        image, ("Layer ", *layer_head_text), heatmap, np.stack(prefix_percentages), circled_cells
    )
    thumbnail_panel = _build_thumbnail_panel(
        grid, replace(heatmap, unit=""), layer_numbers, query_text
    )
    if len(layer_numbers) < depth:
        omission_text = f" To stay small, this holds {len(layer_numbers)} of the {depth} layers."
        thumbnail_panel = replace(
            thumbnail_panel, caption=(*thumbnail_panel.caption, omission_text)
        )
    return Figure(
        [image_panel, matrix_panel, thumbnail_panel],
        selections={
            "query": query_index,
            "key": grid.first_patch_index + grid.center_patch_index,
            "head": head_number - 1,
            "layer": layer_numbers.index(selected_layer_number),
        },
        subject=("attention from ", query_text, ", layer ", *layer_head_text),
    )


def build_rollout_figure(
    image: PreparedImage, summary: AttentionSummary, query_index: int, key_index: int
) -> Figure:
    panels = _build_panels_from_weights(
        image, "Rollout", summary.rollout, summary.high_norm_patches[-1], percentile=98
    )
    return Figure(
        [*panels],
        selections={"query": query_index, "key": key_index},
        subject=("from ", _make_query_text(summary.grid), ", rollout"),
    )


def build_weight_figure(
    image: PreparedImage,
    summary: AttentionSummary,
    layer_number: int,
    head_number: int,
    query_index: int,
    key_index: int,
) -> Figure:
    grid = summary.grid
    breakdown = summary.compute_breakdown(layer_number, head_number, query_index, key_index)
    head_width = len(breakdown.query)
    query_name, key_name = grid.get_token_name(query_index), grid.get_token_name(key_index)
    rows = [
        [f"q, from {query_name}", formatting.format_values(breakdown.query, 3)],
        [f"k, from {key_name}", formatting.format_values(breakdown.key, 3)],
        [f"q·k, over {head_width} features", f"{breakdown.dot_product:.3f}"],
        [f"score = q·k ÷ √{head_width}", f"{breakdown.score:.3f}"],
        ["this query's best score", f"{breakdown.max_score:.3f}"],
        ["exp(score − best)", f"{breakdown.exponential:.4g}"],
        [f"sum of that over {grid.token_count} keys", f"{breakdown.row_sum:.4g}"],
        ["weight = exp ÷ sum", f"{breakdown.weight:.4g}"],
        ["an even share would be", f"{1 / grid.token_count:.4g}"],
    ]
    selection_names = ("query", "key")
    selector_panels = [
        ImagePanel(
            f"The {selection_name}",
            image=image.display_bitmap,
            grid=image.grid_shape,
            selection=selection_name,
            button_labels=grid.prefix_token_names,
            hint="Click a patch.",
            column_span=3,
            mobile_span=6,
            alt="the photo",
        )
        for selection_name in selection_names
    ]
    table = Table(
        "The arithmetic of one weight",
        header=["Step", "Value"],
        rows=rows,
        numeric_columns=(1,),
        column_span=6,
        server_selections=selection_names,
    )
    return Figure(
        [*selector_panels, table],
        selections={"query": query_index, "key": key_index},
        subject=f"layer {layer_number}, head {head_number}",
    )


def build_distance_chart(summary: AttentionSummary) -> Chart:
    depth, head_count = summary.distances.shape
    layer_numbers = range(1, depth + 1)
    head_layer_numbers = np.repeat(layer_numbers, head_count)
    baseline_distances = [uniform_distance(summary.grid)] * 2
    lines = [
        Line("a head", head_layer_numbers, summary.distances.ravel(), BLUE, mode="markers"),
        Line(
            "uniform attention",
            [0.7, depth + 0.3],
            baseline_distances,
            ORANGE,
            dash="dash",
            mode="lines",
        ),
        Line("the furthest that 3×3 convolutions see", layer_numbers, layer_numbers, GREEN),
    ]
    y_axis = Axis("Pixels", starts_at_zero=True)
    return Chart(
        "Mean attention distance", lines, Axis("Layer", layer_numbers), y_axis, plot_height_px=280
    )


def _make_layer_head_text(
    layer_numbers: Sequence[int], head_count: int
) -> tuple[str | DynamicText, ...]:
    layer_text = DynamicText(("layer",), [str(layer_number) for layer_number in layer_numbers])
    head_text = DynamicText(("head",), [str(head_index + 1) for head_index in range(head_count)])
    return layer_text, ", head ", head_text


def _select_layer_numbers(
    depth: int, layer_weight_count: int, required_layer_number: int
) -> list[int]:
    """Return evenly spaced layer numbers that fit `MAX_WEIGHT_COUNT`.

    They include `required_layer_number`.
    """
    layer_count = min(depth, MAX_WEIGHT_COUNT // layer_weight_count)
    if not layer_count:
        raise InputError(
            f"size gives {layer_weight_count:,} attention weights per layer; expected at most "
            f"{MAX_WEIGHT_COUNT:,} in a figure. Pass a smaller size=."
        )
    layer_numbers: list[int] = np.linspace(1, depth, layer_count).round().astype(int).tolist()
    nearest_index = int(np.abs(np.subtract(layer_numbers, required_layer_number)).argmin())
    layer_numbers[nearest_index] = required_layer_number
    return layer_numbers


def compute_outlier_mask(grid: Grid, high_norm_patches: list[int]) -> Array:
    """Return a (token_count,) mask of keys to exclude from a color scale.

    It is True for prefix tokens and for the patch indices in `high_norm_patches`.
    """
    return ~np.isin(
        np.arange(grid.token_count) - grid.first_patch_index,
        np.delete(range(grid.patch_count), high_norm_patches),
    )


def _compute_prefix_percentages(weights: Array, grid: Grid) -> Array:
    """Return the percentage of each row of `weights` that is on prefix tokens, as uint8."""
    return np.rint(100 * weights[..., : grid.first_patch_index].sum(axis=-1)).astype(np.uint8)


def _make_query_text(grid: Grid) -> DynamicText:
    return DynamicText(
        ("query",), [grid.get_token_name(token_index) for token_index in range(grid.token_count)]
    )


def _build_panels_from_weights(
    image: PreparedImage,
    title: str,
    weights: Array,
    high_norm_patches: list[int],
    percentile: float = 100,
) -> tuple[ImagePanel, MatrixPanel]:
    outlier_mask = compute_outlier_mask(image.grid, high_norm_patches)
    heatmap = quantize_rows(weights, "weight", ("query",), outlier_mask, percentile)
    prefix_percentages = _compute_prefix_percentages(weights, image.grid)
    return _build_panels_from_heatmap(
        image, title, heatmap, prefix_percentages, (tuple(high_norm_patches),)
    )


def _build_panels_from_heatmap(
    image: PreparedImage,
    title: Text,
    heatmap: QuantizedHeatmap,
    prefix_percentages: Array,
    circled_cells: tuple[tuple[int, ...], ...],
    fixed_query_name: str = "",
) -> tuple[ImagePanel, MatrixPanel]:
    """Return an overlay of the selected query's row and the (n, n) matrix, on one color scale."""
    grid = image.grid
    query_text = fixed_query_name or _make_query_text(grid)
    prefix_names = list(
        dict.fromkeys(_PREFIX_LABELS.get(name, "registers") for name in grid.prefix_token_names)
    )
    caption_parts: list[str | DynamicText] = ["Where ", query_text, " looks."]
    if prefix_names:
        caption_parts += [
            " ",
            DynamicText(heatmap.selection_names, prefix_percentages),
            f"% goes to {join_phrases(prefix_names)}, off the picture.",
        ]
    high_norm_text = " A ring marks a high-norm token, which the colour scale ignores."
    caption_parts.append(high_norm_text if any(circled_cells) else "")
    image_panel = ImagePanel(
        title,
        image=image.display_bitmap,
        grid=image.grid_shape,
        heatmap=heatmap,
        selection="query",
        secondary_selection="key",
        button_labels=grid.prefix_token_names,
        circled_cells=circled_cells,
        caption=tuple(caption_parts),
        hint="Point at a patch; click to pin it.",
        column_span=5,
        scroll_trigger="head",
        alt="attention on the photo",
    )
    matrix_panel = MatrixPanel(
        f"All {grid.token_count}×{grid.token_count} weights",
        heatmap=heatmap,
        selection="query",
        secondary_selection="key",
        axis_labels=("query", "key"),
        caption=(
            "Each row is one query's weights. The yellow one is token ",
            DynamicText(("query",), [str(token_index) for token_index in range(grid.token_count)]),
            ", which is ",
            query_text,
            ". It holds the same numbers as the map. The blue column is the blue patch.",
        ),
    )
    return image_panel, matrix_panel


def _build_thumbnail_panel(
    grid: Grid,
    heatmap: QuantizedHeatmap,
    layer_numbers: Sequence[int],
    query_text: str | DynamicText,
) -> SmallMultiples:
    head_count = heatmap.levels.shape[1]
    return SmallMultiples(
        "Every head",
        maps=heatmap,
        map_count=len(layer_numbers) * head_count,
        grid=(grid.row_count, grid.column_count),
        column_count=head_count,
        map_selections=_HEAD_SELECTIONS,
        is_map_selectable=True,
        ticks=(
            [str(layer_number) for layer_number in layer_numbers],
            [str(head_index + 1) for head_index in range(head_count)],
        ),
        caption=("Where ", query_text, " looks. Layers run down, and heads run across."),
        hint="Click one.",
        max_size_px=max(24, min(90, 400 // len(layer_numbers))),
        column_span=3,
        alt="a thumbnail for each head",
    )
