"""Public figure API for notebooks. `size` and `whole` have the meanings of `Model.prepare`."""

from dataclasses import replace
from functools import partial

import numpy as np

import vitcore
from vitcore import Grid, InputError, Model
from vitcore.analysis import jigsaw as jigsaw_analysis
from vitcore.analysis.evidence import compute_attention_maps
from vitcore.analysis.matching import compute_joint_pca_colors, compute_patch_tokens
from vitcore.analysis.overview import compute_overview
from vitcore.analysis.rotation import compute_mean_features, rotate_over_grid
from vitcore.checks.bugs import RESHAPE_BUGS, list_applicable_bugs, predict_with_bug
from vitcore.images import ImageLike
from vitcore.model.patches import get_grid_size
from vitcore.validation import validate_arguments, validate_choice, validate_int
from vitviz import formatting
from vitviz.figures import attention as attention_figures
from vitviz.figures import compare as compare_figures
from vitviz.figures import cost as cost_figures
from vitviz.figures import evidence as evidence_figures
from vitviz.figures import patches as patch_figures
from vitviz.figures.bugs import build_wrong_reshape_figure
from vitviz.figures.jigsaw import build_jigsaw_figure
from vitviz.figures.overview import build_overview_figure
from vitviz.figures.positions import build_position_similarity_figure
from vitviz.figures.rotation import build_rotation_figure
from vitviz.panels import BarChart, Figure
from vitviz.prepared_image import PreparedImage, prepare_image

MAX_COST_SIZE_PX = 4096
MAX_POSITIONS_PER_SIDE = 48  # the positions figure holds a value for every pair of patches
_JIGSAW_TOKEN_INDEX = 6


@validate_arguments
def attention(
    model: Model,
    image: ImageLike,
    layer: int | None = None,
    head: int = 1,
    query: int = 0,
    *,
    size: int | None = None,
    whole: bool = False,
) -> Figure:
    """Return a figure of the attention weights of every token in every head.

    `layer` and `head` (1-based) and the token index `query` set the initial selection.
    """
    prepared_image = prepare_image(model, image, size, whole)
    layer = attention_figures.get_default_layer_number(model.depth) if layer is None else layer
    validate_int("layer", layer, 1, model.depth)
    validate_int("head", head, 1, model.head_count)
    validate_int("query", query, 0, prepared_image.grid.token_count - 1)
    summary = vitcore.survey_attention(model, prepared_image.pixels)
    figure = attention_figures.build_all_heads_figure(prepared_image, summary, layer, head, query)
    return replace(figure, model=model.name)


@validate_arguments
def patches(
    model: Model,
    image: ImageLike,
    patch: int | None = None,
    *,
    size: int | None = None,
    whole: bool = False,
) -> Figure:
    """Return a figure of the reshape from `image` to a matrix with one row per patch.

    `patch` is the patch size in pixels, and defaults to `model.patch_size`.
    """
    prepared_image = prepare_image(model, image, size, whole)
    patch_size = model.patch_size if patch is None else validate_int("patch", patch, minimum=1)
    grid = Grid(*get_grid_size(prepared_image.pixels.shape, patch_size), patch_size)
    figure = patch_figures.build_reshape_figure(prepared_image, grid, grid.center_patch_index)
    return replace(figure, model=model.name)


@validate_arguments
def evidence(
    model: Model,
    image: ImageLike,
    label: int | str | None = None,
    *,
    size: int | None = None,
    whole: bool = False,
) -> Figure:
    """Return a figure of the per-patch evidence for a class, with two attention maps.

    `label` is a class name or index, and defaults to the predicted class.
    """
    if not model.labels:
        raise InputError(f"Model {model.name!r} has no classes; evidence requires a classifier.")
    prepared_image = prepare_image(model, image, size, whole)
    answer = model.answer(prepared_image.pixels)
    class_index = model.get_class_index(answer.label if label is None else label)
    maps_by_name = {"Evidence": vitcore.explain(model, prepared_image.pixels, class_index)}
    maps_by_name |= compute_attention_maps(
        model, vitcore.survey_attention(model, prepared_image.pixels)
    )
    figure = evidence_figures.build_evidence_figure(
        prepared_image, maps_by_name, model.labels[class_index], answer.probabilities[class_index]
    )
    return replace(figure, model=model.name)


@validate_arguments
def compare(
    model: Model,
    image: ImageLike,
    other: ImageLike,
    mask: bool = True,
    *,
    size: int | None = None,
    whole: bool = False,
) -> Figure:
    """Return a figure of the best patch matches between `image` and `other`, and their joint PCA.

    `mask` excludes background patches from the PCA.
    """
    prepared_images = [
        prepare_image(model, image_source, size, whole) for image_source in (image, other)
    ]
    patch_tokens = [
        compute_patch_tokens(model, prepared_image.pixels) for prepared_image in prepared_images
    ]
    grids = [prepared_image.grid for prepared_image in prepared_images]
    pca_colors = compute_joint_pca_colors(grids, mask, *patch_tokens)
    image_titles = ("The first photo", "The second")
    comparison_items = [
        compare_figures.ComparisonItem(
            image_title, model, prepared_image, model.answer(prepared_image.pixels), colors
        )
        for image_title, prepared_image, colors in zip(image_titles, prepared_images, pca_colors)
    ]
    return compare_figures.build_image_pair_figure(
        comparison_items, patch_tokens, grids[0].center_patch_index, mask
    )


@validate_arguments
def overview(
    model: Model,
    image: ImageLike,
    positions: bool = True,
    *,
    size: int | None = None,
    whole: bool = False,
) -> Figure:
    """Return a figure of every stage of the forward pass, from `image` to the predictions.

    `positions=False` disables the position embeddings.
    """
    prepared_image = prepare_image(model, image, size, whole)
    model_overview = compute_overview(model, prepared_image.pixels, positions)
    output_panel = None
    if not model.labels:
        caption = formatting.format_values(model_overview.answer.outputs)
        output_panel = BarChart(rows=[], caption=caption)
    token_index = prepared_image.grid.first_patch_index + prepared_image.grid.center_patch_index
    layer_number = attention_figures.get_default_layer_number(model.depth)
    figure = build_overview_figure(
        model, prepared_image, model_overview, token_index, layer_number, output_panel
    )
    return replace(figure, model=model.name)


@validate_arguments
def jigsaw(
    model: Model,
    image: ImageLike,
    positions: bool = True,
    seed: int = 1,
    piece: int = 1,
    *,
    size: int | None = None,
    whole: bool = False,
) -> Figure:
    """Return a figure of `image`, a shuffle of its patches, and the model's output for each.

    `positions=False` disables the position embeddings. `seed`, from 1, selects the permutation of
    square pieces with `piece` patches per side.
    """
    prepared_image = prepare_image(model, image, size, whole)
    grid = prepared_image.grid
    validate_int("seed", seed, minimum=1)
    validate_int("piece", piece, minimum=1)
    piece_count = (grid.row_count // piece) * (grid.column_count // piece)
    if piece_count < 2:
        raise InputError(
            f"piece={piece} gives {formatting.format_quantity(piece_count, 'piece')} on a "
            f"{grid.row_count}×{grid.column_count} grid; expected at least 2. Pass a smaller "
            "piece= or a larger size=."
        )
    piece_order = jigsaw_analysis.make_piece_order(piece_count, seed)
    shuffle_spec = jigsaw_analysis.ShuffleSpec(grid, piece, tuple(piece_order))
    encode = partial(jigsaw_analysis.encode_shuffled, model, prepared_image.pixels)
    reference_tokens = encode(range(grid.patch_count), True)
    comparison = jigsaw_analysis.compare_shuffled(
        model,
        grid,
        reference_tokens,
        reference_tokens if positions else encode(range(grid.patch_count), False),
        encode(shuffle_spec.patch_order, positions),
        positions,
        {"cls": "CLS", "mean": "mean"}.get(model.weights.pooling, "pooled"),
        min(max(_JIGSAW_TOKEN_INDEX, grid.first_patch_index), grid.token_count - 1),
    )
    figure = build_jigsaw_figure(model, prepared_image, shuffle_spec, comparison)
    return replace(
        figure,
        model=model.name,
        subject=f"jigsaw, {figure.subject}",
        conditions=f"seed {seed}, pieces of {piece}×{piece} patches",
    )


@validate_arguments
def wrong_reshape(
    model: Model,
    image: ImageLike,
    bug: str = "flat reshape",
    index: int | None = None,
    *,
    size: int | None = None,
    whole: bool = False,
) -> Figure:
    """Return a figure of the pixels in one token under a reshape bug, and of the model's output.

    `bug` is "flat reshape", "wrong axes" or "channels first". `index` is the selected patch index,
    and defaults to the center patch.
    """
    prepared_image = prepare_image(model, image, size, whole)
    bug_names = list_applicable_bugs(model.preprocess_config, model.patch_size)
    validate_choice("bug", bug, [bug_name for bug_name in bug_names if bug_name in RESHAPE_BUGS])
    patch_index = _resolve_patch_index(index, prepared_image.grid)
    pixels = prepared_image.pixels
    answers = model.answer(pixels), predict_with_bug(model, pixels, bug)
    figure = build_wrong_reshape_figure(model, prepared_image, bug, *answers, patch_index)
    return replace(figure, model=model.name)


@validate_arguments
def cost(
    model: Model,
    image: ImageLike | None = None,
    patch: int | None = None,
    *,
    size: int | None = None,
    whole: bool = False,
) -> Figure:
    """Return a figure of the token pairs and multiply-adds of `model` at every patch size.

    `patch` is the selected patch size in pixels, and defaults to `model.patch_size`. No forward
    pass runs, so `image` is optional.
    """
    prepared_image = _prepare_optional_image(model, image, size, whole, MAX_COST_SIZE_PX)
    height, width = prepared_image.crop.shape[:2]
    max_patch_size = min(cost_figures.MAX_PATCH_SIZE, height, width)
    patch_size = min(model.patch_size, max_patch_size) if patch is None else patch
    figure = cost_figures.build_patch_size_figure(
        model,
        prepared_image.display_bitmap,
        (height, width),
        validate_int("patch", patch_size, 1, max_patch_size),
    )
    return replace(figure, model=model.name)


@validate_arguments
def positions(
    model: Model,
    image: ImageLike | None = None,
    index: int | None = None,
    *,
    size: int | None = None,
    whole: bool = False,
) -> Figure:
    """Return a figure of the cosine similarities between the position embeddings.

    `index` is the selected patch index, and defaults to the center patch. For a model with only
    rotary positions, the figure shows the rotation in the first head, and requires `image`.
    """
    position_encoding = model.weights.positions
    if not position_encoding.has_table and not position_encoding.is_rotary:
        raise InputError(
            f"Model {model.name!r} has neither position embeddings nor rotary positions to draw."
        )
    if not position_encoding.has_table and image is None:
        raise InputError(
            f"image is None, but model {model.name!r} has rotary positions, whose figure shows "
            "a query and a key computed from an image. Pass image=."
        )
    max_size = MAX_POSITIONS_PER_SIDE * model.patch_size
    prepared_image = _prepare_optional_image(model, image, size, whole, max_size)
    grid = prepared_image.grid
    if grid.patch_count > MAX_POSITIONS_PER_SIDE**2:
        raise InputError(
            f"size gives {grid.patch_count:,} patches; expected at most "
            f"{MAX_POSITIONS_PER_SIDE**2:,} in this figure. Pass a smaller size=."
        )
    patch_index = _resolve_patch_index(index, grid)
    if not position_encoding.has_table:
        mean_features = compute_mean_features(model, prepared_image.pixels)
        rotation = rotate_over_grid(model, grid, mean_features, 1, 1)
        key_index = (patch_index - 2) % grid.patch_count
        figure = build_rotation_figure(prepared_image, rotation, 1, 1, patch_index, key_index)
        return replace(figure, model=model.name)
    cosines = vitcore.position_similarity(model, grid.row_count, grid.column_count)
    figure = build_position_similarity_figure(grid, cosines, patch_index)
    conditions = ""
    if position_encoding.grid_size != prepared_image.grid_shape:
        row_count, column_count = position_encoding.grid_size
        conditions = f"resized from the model's own {row_count}×{column_count} grid"
    return replace(figure, model=model.name, conditions=conditions)


def _resolve_patch_index(index: int | None, grid: Grid) -> int:
    if index is None:
        return grid.center_patch_index
    return validate_int("index", index, 0, grid.patch_count - 1)


def _prepare_optional_image(
    model: Model, image: ImageLike | None, size: int | None, whole: bool, max_size: int
) -> PreparedImage:
    """Like `prepare_image`, with a gray image of the model's input size if `image` is None."""
    if size is not None:
        validate_int("size", size, model.patch_size, max_size)
    if image is None:
        image = np.full((*model.preprocess_config.input_size, 3), 150, np.uint8)
    return prepare_image(model, image, size, whole)
