"""Captioned images for a notebook: a result beside the expected one, and predictions."""

import base64
import html
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from PIL import Image, ImageDraw

from vitcore.arrays import Array
from vitcore.exercises.cases import Case
from vitcore.exercises.execution import find_errors
from vitcore.images.preprocess import to_uint8
from vitcore.model import Model
from vitcore.model.answer import Answer
from vitcore.validation import validate_array, validate_shape

_SIDE_PIXELS = 240
_MAX_ERROR_AREA_FRACTION = 0.95  # a difference map with more red locates nothing
_BLUE, _ORANGE, _RED, _GRAY = (33, 102, 172), (230, 120, 20), (200, 30, 45), (225, 225, 225)


@dataclass(frozen=True)
class CaptionedImage:
    caption: str
    image: Image.Image = field(repr=False)


def format_figures(figures: Sequence[CaptionedImage]) -> str:
    """Return HTML that shows `figures` side by side, with the images embedded."""
    figures_html = ""
    for figure in figures:
        figure.image.save(buffer := io.BytesIO(), "PNG")
        caption, width = html.escape(figure.caption), figure.image.width
        figures_html += (
            f'<div style="display:inline-block;vertical-align:top;width:{width}px;'
            f'margin:0 12px 8px 0"><img alt="{caption}" width="{width}" style="display:block" '
            f'src="data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}">'
            f'<div style="white-space:pre-line;margin-top:4px">{caption}</div></div>'
        )
    return f"<div>{figures_html}</div>" if figures else ""


def draw_comparison(
    case: Case, actual: Array, has_separate_heads: bool = False
) -> tuple[CaptionedImage, ...]:
    """Return figures of `actual` and the expected result, or none if they would locate nothing."""
    exercise, expected = case.exercise, case.expected
    if exercise.name == "patchify":
        return (
            CaptionedImage("Yours: each row, drawn as a patch", _draw_patches(actual, case)),
            CaptionedImage("Expected", _draw_patches(expected, case)),
        )
    if exercise.name == "gelu":
        curves = _draw_curves(case.arguments["x"], actual, expected)
        return (CaptionedImage("Yours in orange and GELU in blue. A square is 1 × 1.", curves),)
    if expected.ndim != 2 or not np.isfinite(actual).any():
        return ()
    limit = np.quantile(np.abs(expected), 0.98) or 1
    errors = find_errors(actual, expected, case.tolerance)
    error_sizes = np.nan_to_num(np.abs(actual - expected), nan=np.inf)
    finite_sizes = error_sizes[errors & np.isfinite(error_sizes)]
    error_limit = np.quantile(finite_sizes, 0.98) if finite_sizes.size else 1
    error_strength = errors * (0.25 + 0.75 * np.minimum(error_sizes / error_limit, 1))
    # Widen a single wrong row or column of a large matrix to a few pixels.
    for axis, length in enumerate(errors.shape):
        offsets = range(-(length // 90), length // 90 + 1)
        indices = [(np.arange(length) + offset).clip(0, length - 1) for offset in offsets]
        error_strength = np.max([error_strength.take(index, axis) for index in indices], axis=0)
    layout = "" if exercise.row_name == "row" else ": a row per token, a column per feature"
    if has_separate_heads:
        head_count = case.arguments["head_count"]
        layout = f", before the output projection: a row per token, {head_count} heads side by side"
    layout += ". Black is NaN." if np.isnan(actual).any() else ""
    heatmaps = (
        CaptionedImage(f"Yours{layout}", _draw_heatmap(actual / limit)),
        CaptionedImage(
            "Expected. Orange is positive and blue is negative.", _draw_heatmap(expected / limit)
        ),
    )
    if (error_strength > 0).mean() > _MAX_ERROR_AREA_FRACTION:
        return heatmaps if exercise.name == "softmax" else ()  # only weights have a legible pattern
    error_map = _draw_heatmap(error_strength, _RED)
    return *heatmaps, CaptionedImage("Red where they differ, and darker for more", error_map)


def _draw_heatmap(values: Array, positive_color: tuple[int, int, int] = _ORANGE) -> Image.Image:
    """Draw `values` from −1 to 1, with NaN in black."""
    colors = np.where(values[..., None] > 0, positive_color, _BLUE)
    pixels = np.nan_to_num(245 + np.minimum(np.abs(values), 1)[..., None] * (colors - 245))
    image = Image.fromarray(pixels.astype(np.uint8))
    return image.resize((_SIDE_PIXELS, 197), Image.Resampling.BOX)


def _draw_patches(rows: Array, case: Case) -> Image.Image:
    patch_size = case.arguments["patch_size"]
    height, width, channel_count = case.arguments["image"].shape
    grid_shape = height // patch_size, width // patch_size
    patches = np.nan_to_num(rows).clip(-1, 1).reshape(*grid_shape, patch_size, patch_size, -1)
    zoom = max(1, _SIDE_PIXELS // max(height, width))
    patches = to_uint8(patches / 2 + 0.5).repeat(zoom, 2).repeat(zoom, 3)
    patches = np.pad(patches, [(0, 0), (0, 0), (0, 2), (0, 2), (0, 0)], constant_values=255)
    pixels = patches.swapaxes(1, 2).reshape(grid_shape[0] * patches.shape[2], -1, channel_count)
    return Image.fromarray(pixels.repeat(3 // channel_count, axis=-1))


def _draw_curves(x: Array, actual: Array, expected: Array) -> Image.Image:
    scale = 90  # pixels per unit, at twice the final size
    image = Image.new("RGB", (8 * scale, 5 * scale), "white")
    draw = ImageDraw.Draw(image)
    for unit in range(9):
        for line in [(unit, 0, unit, 5), (0, unit, 8, unit)]:
            draw.line([value * scale for value in line], "gray" if unit == 4 else _GRAY, 2)
    _, indices = np.unique(x.round(2), return_index=True)
    for y, color, line_width in [(expected, _BLUE, 9), (actual, _ORANGE, 4)]:
        points = np.stack([4 + x.ravel()[indices], 4 - y.ravel()[indices]], axis=1)
        draw.line((np.nan_to_num(points).clip(-9, 19) * scale).ravel().tolist(), color, line_width)
    return image.reduce(2)


@dataclass(frozen=True, repr=False)
class Predictions:
    figures: tuple[CaptionedImage, ...]

    def __repr__(self) -> str:
        return "\n\n".join(figure.caption for figure in self.figures)

    def _repr_html_(self) -> str:
        return format_figures(self.figures)


def show_predictions(model: Model, results: Mapping[str, tuple[Array, Array]]) -> Predictions:
    """Return a notebook display of the top three classes for each title's (pixels, logits)."""
    figures = []
    for title, (pixels, logits) in results.items():
        logits = validate_array("logits", logits)
        validate_shape("logits", logits, len(model.labels))
        answer = Answer(logits, logits, "softmax")
        lines = [
            f"{answer.probabilities[class_index]:.1%} {model.labels[class_index]}"
            for class_index in np.argsort(-logits)[:3]
        ]
        image = Image.fromarray(model.preprocess_config.denormalize(pixels))
        figures.append(CaptionedImage("\n".join([f"{title}:", *lines]), image))
    return Predictions(tuple(figures))
