"""Differences of shape, orientation, crop and padding between two pipelines' tensors."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from vitcore.arrays import Array
from vitcore.checks.diagnosis import Finding
from vitcore.checks.geometry_search import FULL_BOX, Orientation, orient_pixels
from vitcore.checks.registration import Registration

_MAX_ASPECT_DIFFERENCE = 0.025  # of the logarithm
_MAX_EDGE_OFFSET_FRACTION = 0.009  # two pixels in 224
_MIN_PADDING_FRACTION = 0.02
_BLEND_PIXEL_COUNT = 2  # a resize after padding blends the bar into this many rows
_ORIENTATION_FINDINGS: dict[Orientation, Finding] = {
    (0, True): Finding("flipped", "{} is mirrored left to right."),
    (2, True): Finding("flipped", "{} is flipped top to bottom."),
    (1, True): Finding("rotated", "{} is turned by 90°, and mirrored."),
    (3, True): Finding("transposed", "{} has its height and width swapped."),
    **{
        (quarter_turn_count, False): Finding(
            "rotated",
            f"{{}} is turned by {90 * quarter_turn_count}°: only one of them applies the EXIF "
            "rotation.",
        )
        for quarter_turn_count in (1, 2, 3)
    },
}
_RESHAPE_CAUSES = {
    "HWC to CHW": "{} reshapes (H, W, C) to (C, H, W), where it should transpose.",
    "CHW to HWC": "{} reshapes (C, H, W) to (H, W, C), where it should transpose.",
}


@dataclass(frozen=True)
class PaddedImage:
    pixels: Array
    content: Array  # (H, W, C), without the bars
    content_mask: Array  # (H, W) of the padded image
    padding_value: Array | None  # (C,), or None without bars


def split_padding(pixels: Array) -> PaddedImage:
    """Return (H, W, C) `pixels` without constant bars that end in a straight edge."""
    slices, padding_value, tolerance = [], None, 1e-4 * np.ptp(pixels)
    for lines in (pixels, pixels.swapaxes(0, 1)):
        bar_lengths = []
        for ordered_lines in (lines, lines[::-1]):
            differences = np.abs(ordered_lines - ordered_lines[0, 0]).max(axis=-1)
            is_content = differences > tolerance
            length = int(is_content.any(axis=1).argmax())
            inner_index = length + _BLEND_PIXEL_COUNT
            is_bar = (
                length >= max(2, _MIN_PADDING_FRACTION * len(lines))
                and inner_index < 0.8 * len(lines)
                and is_content[inner_index].mean() > 0.7
            )
            bar_lengths.append(inner_index if is_bar else 0)
            padding_value = ordered_lines[0, 0] if is_bar else padding_value
        has_content = len(lines) - sum(bar_lengths) >= 8
        slices.append(
            slice(bar_lengths[0], len(lines) - bar_lengths[1]) if has_content else slice(None)
        )
    content_mask = np.zeros(pixels.shape[:2], bool)
    content_mask[*slices] = True
    return PaddedImage(pixels, pixels[*slices], content_mask, padding_value)


def compare_padding(
    reference: PaddedImage, actual: PaddedImage, orientation: Orientation, names: tuple[str, ...]
) -> list[Finding]:
    """Return a finding if the bars differ. `names` are those of `reference` and `actual`."""
    masks = (reference.content_mask, orient_pixels(actual.content_mask, orientation))
    # The position and size of the content on each axis, as fractions.
    extents = [
        [
            (is_content.argmax() / len(is_content), is_content.mean())
            for is_content in (mask.any(axis=0), mask.any(axis=1))
        ]
        for mask in masks
    ]
    if np.abs(np.subtract(*extents)).max() < _MIN_PADDING_FRACTION:
        return []
    reference_text, actual_text = (
        "has no bars"
        if mask.all()
        else f"is padded with bars over {1 - mask.mean():.0%} of its area"
        for mask in masks
    )
    position_text = "" if masks[0].all() or masks[1].all() else ", in another position"
    cause = f"{names[0]} {reference_text}. {names[1]} {actual_text}{position_text}."
    return [Finding("letterboxed", cause)]


def describe_correction(registration: Registration, subject: str) -> Iterator[Finding]:
    """Yield the findings for the axis order and orientation of `registration`."""
    if registration.reshape_bug:
        yield Finding("scrambled axes", _RESHAPE_CAUSES[registration.reshape_bug].format(subject))
    if finding := _ORIENTATION_FINDINGS.get(registration.orientation):
        yield Finding(finding.fault, finding.cause.format(subject))


def describe_framing(
    registration: Registration, reference_shape: tuple[int, ...], names: tuple[str, ...]
) -> list[Finding]:
    """Return "squash" if the content's aspect ratio differs, or "crop" if only its extent does."""
    left, top, right, bottom = registration.box
    extent = np.array([bottom - top, right - left])
    reference_name = names[0].lower()
    description = (
        f"{names[1]} shows {extent[0]:.0%} of {reference_name}'s height and {extent[1]:.0%} of its "
        "width"
    )
    scale_y, scale_x = registration.pixels.shape[:2] / (extent * reference_shape[:2])
    pixel_fraction = 1 / min(*reference_shape[:2], *registration.pixels.shape[:2])
    if abs(np.log(scale_x / scale_y)) > max(_MAX_ASPECT_DIFFERENCE, pixel_fraction):
        cause = (
            f"{description}, with objects {scale_x / scale_y:.2f} times as wide for their height: "
            "they resize the photo to different aspect ratios."
        )
        return [Finding("squash", cause)]
    if np.abs(np.subtract(registration.box, FULL_BOX)).max() <= _MAX_EDGE_OFFSET_FRACTION:
        return []
    offset_y, offset_x = compute_center_offset(registration, reference_shape)
    if max(abs(offset_y), abs(offset_x)) > 1.5:
        description += f", off center by {offset_x:+.0f} pixels in x and {offset_y:+.0f} in y"
    return [Finding("crop", f"{description}: they crop differently.")]


def compute_center_offset(registration: Registration, reference_shape: tuple[int, ...]) -> Array:
    """Return the (y, x) offset between the centers of the two images, in reference pixels."""
    left, top, right, bottom = registration.box
    return np.array([top + bottom - 1, left + right - 1]) / 2 * reference_shape[:2]


def compare_shapes(
    training_tensor: Array, serving_tensor: Array, reference_pixels: Array, actual_pixels: Array
) -> Iterator[Finding]:
    if reference_pixels.shape[:2] != actual_pixels.shape[:2]:
        yield Finding(
            "size",
            "Training is {}×{} and serving is {}×{}.".format(
                *reference_pixels.shape[:2], *actual_pixels.shape[:2]
            ),
        )
    if reference_pixels.shape[2] != actual_pixels.shape[2]:
        yield Finding(
            "channels",
            f"Training has {reference_pixels.shape[2]} channels and serving has "
            f"{actual_pixels.shape[2]}.",
        )
    is_channels_last = [
        tensor.shape[-3:] == pixels.shape
        for tensor, pixels in [(training_tensor, reference_pixels), (serving_tensor, actual_pixels)]
    ]
    if (
        is_channels_last[0] != is_channels_last[1]
        and min(training_tensor.ndim, serving_tensor.ndim) > 2
    ):
        channels_first_name, channels_last_name = (
            ("serving", "training") if is_channels_last[0] else ("training", "serving")
        )
        yield Finding(
            "layout",
            f"Channels come first in {channels_first_name} and last in {channels_last_name}.",
        )
