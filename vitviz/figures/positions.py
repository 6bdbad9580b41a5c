"""Figures of the position embeddings and the patch embedding filters."""

from dataclasses import dataclass, replace

import numpy as np

from vitcore import Answer, Grid, Model
from vitcore.arrays import Array
from vitcore.images.preprocess import to_rgb, to_uint8
from vitviz.figures.predictions import build_prediction_bars
from vitviz.panels import BarChart, Figure, ImagePanel, SmallMultiples, Stack
from vitviz.panels.panel import make_dynamic_text
from vitviz.panels.quantization import quantize_values
from vitviz.serialization import Bitmap

_MAX_COLUMN_OFFSET = 3
_MAX_THUMBNAIL_GRID_HEIGHT_PX = 420


@dataclass(frozen=True)
class InterpolationResult:
    """Position embedding similarities and model output for one interpolation method."""

    grid: Grid
    similarities: Array
    answer: Answer


def _build_similarity_panel(title: str, grid: Grid, cosines: Array) -> ImagePanel:
    return ImagePanel(
        title,
        grid=(grid.row_count, grid.column_count),
        heatmap=quantize_values(cosines, "cosine", high=1, selection_names=("patch",)),
        alt="one place's cosine to the others",
    )


def find_compared_patches(grid: Grid, patch_index: int) -> dict[int, str]:
    """Return the relative location, by index, of a patch right of `patch_index` and one below.

    A patch that would be outside `grid` is omitted.
    """
    row_index, column_index = divmod(patch_index, grid.column_count)
    locations = {}
    if offset := min(_MAX_COLUMN_OFFSET, grid.column_count - 1 - column_index):
        locations[patch_index + offset] = f"{offset} to the right"
    if row_index + 1 < grid.row_count:
        locations[patch_index + grid.column_count] = "just below"
    return locations


def _describe_position(grid: Grid, cosines: Array, patch_index: int) -> str:
    row_index, column_index = divmod(patch_index, grid.column_count)
    caption = f"The place of patch {patch_index}: row {row_index}, column {column_index}."
    cosine_text = " and ".join(
        f"{cosines[patch_index, index]:z.2f} to patch {index} ({location})"
        for index, location in find_compared_patches(grid, patch_index).items()
    )
    return f"{caption} Circled: its cosine is {cosine_text}." if cosine_text else caption


def build_position_similarity_figure(grid: Grid, cosines: Array, patch_index: int) -> Figure:
    patch_indices = range(grid.patch_count)
    captions = [_describe_position(grid, cosines, index) for index in patch_indices]
    similarity_panel = replace(
        _build_similarity_panel("One place against all others", grid, cosines),
        caption=make_dynamic_text("patch", captions),
        circled_cells=tuple(tuple(find_compared_patches(grid, index)) for index in patch_indices),
        circle_selection="patch",
        column_span=5,
    )
    assert similarity_panel.heatmap
    thumbnail_panel = SmallMultiples(
        "The same for every place",
        maps=replace(similarity_panel.heatmap, unit=""),
        map_count=grid.patch_count,
        grid=(grid.row_count, grid.column_count),
        column_count=grid.column_count,
        map_selections=("patch",),
        is_map_selectable=True,
        column_span=6,
        alt="a grid of similarity maps",
    )
    if grid.row_count > grid.column_count:
        # With square thumbnails, the panel has the grid's aspect ratio, and not its square.
        thumbnail_panel = replace(
            thumbnail_panel,
            height_ratio=grid.column_count / grid.row_count,
            max_size_px=_MAX_THUMBNAIL_GRID_HEIGHT_PX // grid.column_count,
        )
    return Figure(
        [similarity_panel, thumbnail_panel],
        selections={"patch": patch_index},
        subject=f"position embeddings, {grid.row_count}×{grid.column_count} patches",
    )


def build_interpolation_figure(
    model: Model,
    native_result: InterpolationResult,
    result_2d: InterpolationResult,
    result_1d: InterpolationResult,
    native_indices: Array,
    resized_indices: Array,
    patch_index: int,
) -> Figure:
    """Return a figure of position similarities at the native size and after each interpolation.

    The "patch" selection indexes the native grid's patches, followed by the resized grid's.
    `native_indices` and `resized_indices` map each selection index to that grid's patch index at
    the same position. `patch_index` is the selected patch of the resized grid.
    """

    def build_column(
        title: str,
        interpolation_result: InterpolationResult,
        patch_indices: Array,
        first_index: int,
        mobile_span: int,
    ) -> Stack:
        captions = [
            f"Row {row_index}, column {column_index}."
            for row_index, column_index in interpolation_result.grid.coordinates[patch_indices]
        ]
        similarity_panel = replace(
            _build_similarity_panel(
                title, interpolation_result.grid, interpolation_result.similarities[patch_indices]
            ),
            first_index=first_index,
            marked_cells=patch_indices.astype(np.int32),
            caption=make_dynamic_text("patch", captions),
        )
        bar_chart = BarChart(
            rows=build_prediction_bars(model, interpolation_result.answer, native_result.answer)
        )
        return Stack((similarity_panel, bar_chart), mobile_span=mobile_span)

    native_size_text, target_size_text = (
        f"{grid.row_count * model.patch_size}×{grid.column_count * model.patch_size}"
        for grid in (native_result.grid, result_2d.grid)
    )
    resized_first_index = native_result.grid.patch_count
    return Figure(
        [
            build_column(f"At {native_size_text}", native_result, native_indices, 0, 12),
            build_column(
                "Resized as a 2-D grid", result_2d, resized_indices, resized_first_index, 6
            ),
            build_column(
                "Stretched as a 1-D list", result_1d, resized_indices, resized_first_index, 6
            ),
        ],
        selections={"patch": resized_first_index + patch_index},
        subject=f"position embeddings, from {native_size_text} to {target_size_text}",
    )


def build_filter_figure(components: Array, variance_fractions: Array) -> Figure:
    """Return a figure of `components`, (count, P, P, C), at full contrast with zero as gray."""
    component_count, patch_size = components.shape[:2]
    max_magnitudes = np.maximum(np.abs(components).max(axis=(1, 2, 3), keepdims=True), 1e-30)
    filter_images = to_rgb(to_uint8(0.5 + 0.5 * components / max_magnitudes))
    panel = SmallMultiples(
        "What E looks for in a patch",
        maps=Bitmap(filter_images.reshape(-1, patch_size, 3), is_lossless=True),
        map_count=component_count,
        grid=(patch_size, patch_size),
        column_count=7,
        mobile_column_count=4,
        top_labels=[f"{fraction:.1%}" for fraction in variance_fractions],
        column_span=10,
        alt="filters as patches",
    )
    return Figure([panel])
