"""Figures that compare two images under one model, or two models on one image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from vitcore import Answer, Model
from vitcore.analysis.attention import AttentionSummary
from vitcore.arrays import Array
from vitcore.images.preprocess import to_uint8
from vitviz.figures.attention import compute_outlier_mask
from vitviz.figures.predictions import build_prediction_bars, build_score_bar
from vitviz.panels import BarChart, Figure, ImagePanel, MatchPanel, Paragraph, Stack
from vitviz.panels.panel import make_dynamic_text
from vitviz.panels.quantization import quantize_rows, quantize_values
from vitviz.prepared_image import PreparedImage
from vitviz.serialization import Bitmap

_MATCH_GUIDE_TEXT = (  # takes the space of the predictions, if the model has no classes
    "**The yellow square is one patch.** The other photo is brightest where its tokens are most "
    "like that patch's token. Move the square to another part, and the bright region follows."
)


@dataclass(frozen=True)
class ComparisonItem:
    name: str
    model: Model
    image: PreparedImage
    answer: Answer
    pca_colors: Array  # (rows, cols, 3)


def build_image_pair_figure(
    comparison_items: Sequence[ComparisonItem],
    tokens: Sequence[Array],
    patch_index: int,
    is_masked: bool,
) -> Figure:
    """Return a figure of the patch matches between two images.

    `patch_index` indexes the patches of the first image followed by the patches of the second.
    """
    all_tokens = np.concatenate(tokens)
    max_magnitudes = np.abs(all_tokens).max(axis=1, keepdims=True)
    quantized_tokens = np.rint(127 * all_tokens / max_magnitudes).astype(np.int8)
    cosines = tokens[0] @ tokens[1].T
    match_captions = [
        f"The rings mark its best matches. The cosine of the best is {cosine:.2f}."
        for cosine in (*cosines.max(axis=1), *cosines.max(axis=0))
    ]
    image_panels = []
    for comparison_item, first_index in zip(comparison_items, (0, len(tokens[0]))):
        patch_count = comparison_item.image.grid.patch_count
        captions = match_captions.copy()
        captions[first_index : first_index + patch_count] = [
            f"Patch {local_patch_index}." for local_patch_index in range(patch_count)
        ]
        image_panels.append(
            MatchPanel(
                comparison_item.name,
                image=comparison_item.image.display_bitmap,
                grid=comparison_item.image.grid_shape,
                tokens=quantized_tokens,
                first_index=first_index,
                heatmap=replace(quantize_values(np.zeros(1), "cosine"), opacity=0.55),
                caption=make_dynamic_text("patch", captions),
                hint="" if first_index else "Point at another patch, in either photo.",
                alt="the photo, and matches in it",
            )
        )
    pca_caption = "One PCA colours both, so like colours mean like tokens."
    return _build_comparison_figure(
        comparison_items,
        image_panels,
        patch_index,
        pca_caption,
        is_masked,
        comparison_items[0].model.name,
        guide_text="" if comparison_items[0].model.labels else _MATCH_GUIDE_TEXT,
    )


def build_model_pair_figure(
    comparison_items: Sequence[ComparisonItem],
    summaries: Sequence[AttentionSummary],
    layer_numbers: Sequence[int],
    patch_mappings: Sequence[Array],
    patch_index: int,
    is_masked: bool,
) -> Figure:
    """Return a figure of two models' mean attention from the same image position.

    `patch_mappings[i]` maps each patch of both grids to the patch index at the same position in
    grid `i`, or to -1 if that position is outside its crop.
    """
    image_panels = []
    first_indices = (0, comparison_items[0].image.grid.patch_count)
    for comparison_item, summary, layer_number, patch_mapping, first_index in zip(
        comparison_items, summaries, layer_numbers, patch_mappings, first_indices
    ):
        grid, head_count = summary.grid, comparison_item.model.head_count
        weight_sum = sum(
            summary.compute_matrix(layer_number, head_index + 1) for head_index in range(head_count)
        )
        mean_weights = np.asarray(weight_sum) / head_count
        outlier_mask = compute_outlier_mask(grid, summary.high_norm_patches[layer_number - 1])
        heatmap = quantize_rows(
            mean_weights[grid.first_patch_index :], "weight", ("patch",), outlier_mask, 99
        )
        crop_mask = patch_mapping >= 0
        mapped_levels = heatmap.levels[patch_mapping] * crop_mask[:, None]
        mapped_upper_bounds = heatmap.high[patch_mapping] * crop_mask
        mean_text = f", as the mean of {head_count} heads" if head_count > 1 else ""
        inside_caption = f"Where this place looks in layer {layer_number}{mean_text}."
        outside_caption = "This place is outside this model's crop."
        captions = [inside_caption if is_inside else outside_caption for is_inside in crop_mask]
        image_panels.append(
            ImagePanel(
                comparison_item.name,
                image=comparison_item.image.display_bitmap,
                grid=comparison_item.image.grid_shape,
                first_index=first_index,
                marked_cells=patch_mapping.astype(np.int32),
                heatmap=replace(heatmap, levels=mapped_levels, high=mapped_upper_bounds),
                caption=make_dynamic_text("patch", captions),
                alt="attention on the photo",
            )
        )
    pca_caption = "Each model has its own PCA: compare the regions, not the hues."
    model_name = " and ".join(comparison_item.name for comparison_item in comparison_items)
    return _build_comparison_figure(
        comparison_items, image_panels, patch_index, pca_caption, is_masked, model_name
    )


def _build_comparison_figure(
    comparison_items: Sequence[ComparisonItem],
    image_panels: Sequence[ImagePanel],
    patch_index: int,
    pca_caption: str,
    is_masked: bool,
    model_name: str,
    guide_text: str = "",
) -> Figure:
    mask_caption = "Black is the background." if is_masked else ""
    pca_panels = [
        ImagePanel(
            f"Its patch tokens: {comparison_item.name}",
            image=Bitmap(to_uint8(comparison_item.pca_colors), is_lossless=True),
            grid=comparison_item.image.grid_shape,
            first_index=image_panel.first_index,
            marked_cells=image_panel.marked_cells,
            caption=pca_caption if comparison_item is comparison_items[0] else mask_caption,
            alt="principal components as colours",
        )
        for comparison_item, image_panel in zip(comparison_items, image_panels)
    ]
    prediction_stack = Stack(
        tuple(
            panel
            for comparison_item in comparison_items
            for panel in _build_prediction_panels(comparison_item, comparison_items[0])
        ),
        column_span=4,
    )
    if guide_text:
        guide_panel = Paragraph(caption=guide_text)
        prediction_stack = replace(prediction_stack, panels=(guide_panel, *prediction_stack.panels))
    panels = [
        replace(panel, column_span=4, mobile_span=6) for panel in (*image_panels, *pca_panels)
    ]
    return Figure(
        [*panels[:2], prediction_stack, *panels[2:]],
        selections={"patch": patch_index},
        model=model_name,
    )


def _build_prediction_panels(
    comparison_item: ComparisonItem, first_item: ComparisonItem
) -> list[BarChart]:
    if comparison_item.model.labels:
        bars = build_prediction_bars(
            comparison_item.model, comparison_item.answer, comparison_item.answer
        )
        return [BarChart(comparison_item.name, rows=bars)]
    if comparison_item is first_item:
        return []
    caption = "This model has no classes."
    if comparison_item.model is first_item.model:
        cosine = comparison_item.answer.support_for(first_item.answer)
        similarity_bar = build_score_bar("cosine of their embeddings", cosine)
        return [BarChart("The two photos", rows=[similarity_bar], caption=caption)]
    return [BarChart(comparison_item.name, rows=[], caption=caption)]
