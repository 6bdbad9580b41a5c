"""The crop windows of common pipelines, and how a window differs from a config's."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from vitcore.checks.diagnosis import Finding
from vitcore.images.preprocess import CropWindow, PreprocessConfig, Size

_MAX_CROP_OFFSET_FRACTION = 0.025  # of a side, so crop fractions 0.875 and 0.9 are equivalent
_MAX_CENTER_OFFSET_PIXELS = 1.6  # libraries round the resize and the margin differently

_LETTERBOX_CAUSE = "The photo is shrunk to fit and padded with bars."
_FRAMING_CAUSES = {
    "squashed": "The photo is squashed instead of cropped.",
    "cropped": "The photo is cropped instead of squashed.",
}


def describe_crop_window(
    crop_window: CropWindow, image_size: Size, preprocess_config: PreprocessConfig
) -> list[Finding]:
    """Return how `crop_window` differs from that of `preprocess_config`, beyond rounding."""
    resized_config = preprocess_config.with_input_size(*crop_window.size)
    expected_box, box = (
        np.reshape(window.compute_box(1, 1), (2, 2))  # rows: (left, top), (right, bottom)
        for window in (resized_config.compute_crop_window(*image_size), crop_window)
    )
    expected_extent, extent = expected_box[1] - expected_box[0], box[1] - box[0]
    fix = _format_resize_fix(resized_config)
    padding_fraction = (
        np.abs(box - box.clip(0, 1)) - np.abs(expected_box - expected_box.clip(0, 1))
    ).sum(axis=0) / extent
    if (padding_fraction * crop_window.size[::-1]).max() > 2 * _MAX_CENTER_OFFSET_PIXELS:
        return [Finding("letterboxed", _LETTERBOX_CAUSE, fix)]
    findings, zoom = [], np.log(extent / expected_extent)
    if abs(zoom[0] - zoom[1]) > 2 * _MAX_CROP_OFFSET_FRACTION:
        scale_y, scale_x = np.divide(crop_window.resize_size, image_size)
        is_squashed = abs(np.log(scale_y / scale_x)) > _MAX_CROP_OFFSET_FRACTION
        fault = "squashed" if is_squashed else "cropped"
        findings.append(Finding(fault, _FRAMING_CAUSES[fault], fix))
    elif np.abs(zoom).max() > 2.2 * _MAX_CROP_OFFSET_FRACTION:
        cause = (
            f"The crop keeps {extent[1]:.0%} of the height and {extent[0]:.0%} of the width, not "
            f"{expected_extent[1]:.0%} and {expected_extent[0]:.0%}."
        )
        findings.append(Finding("crop", cause, fix))
    center_offset = (box - expected_box).mean(axis=0) * crop_window.resize_size[::-1]
    # A crop before an upscale is rounded to source pixels.
    upscale_factor = max(1, *np.divide(crop_window.resize_size, image_size))
    if np.abs(center_offset).max() > _MAX_CENTER_OFFSET_PIXELS + upscale_factor / 2:
        cause = (
            f"The crop is off center by {center_offset[0]:+.0f} pixels in x and "
            f"{center_offset[1]:+.0f} in y, as with a random crop or a crop from a corner."
        )
        findings.append(Finding("crop", cause, fix))
    return findings


def iter_crop_windows(
    preprocess_config: PreprocessConfig,
    tensor_size: Size,
    image_size: Size,
    original_image_size: Size,
) -> Iterator[tuple[list[Finding], CropWindow]]:
    """Yield (findings, crop window) for `preprocess_config`, then for common alternatives."""
    resized_config = preprocess_config.with_input_size(*tensor_size)
    expected_box = resized_config.compute_box(*image_size)
    box_sizes = np.tile([expected_box[2] - expected_box[0], expected_box[3] - expected_box[1]], 2)
    yield [], resized_config.compute_crop_window(*image_size)
    for findings, crop_window in _iter_alternative_crop_windows(
        resized_config, image_size, original_image_size
    ):
        is_equivalent = (
            np.abs(np.subtract(crop_window.compute_box(*image_size), expected_box)) / box_sizes
        ).max() <= _MAX_CROP_OFFSET_FRACTION
        if min(crop_window.remove_padding().size) >= 2:
            yield [] if is_equivalent else findings, crop_window


def _iter_alternative_crop_windows(
    preprocess_config: PreprocessConfig, image_size: Size, original_image_size: Size
) -> Iterator[tuple[list[Finding], CropWindow]]:
    input_size = preprocess_config.input_size
    fix = _format_resize_fix(preprocess_config)
    unresized_window = replace(
        preprocess_config, resize_size=original_image_size, is_squashed=True
    ).compute_crop_window(*image_size)
    yield (
        [Finding("crop", "The centre is cropped with no resize before it.", fix)],
        unresized_window,
    )

    for is_squashed, crop_fraction in product(
        (preprocess_config.is_squashed, not preprocess_config.is_squashed), np.linspace(1, 0.5, 41)
    ):
        resize_size = (round(input_size[0] / crop_fraction), round(input_size[1] / crop_fraction))
        if is_squashed == preprocess_config.is_squashed:
            expected_fraction = input_size[0] / preprocess_config.resize_size[0]
            cause = f"The crop keeps {crop_fraction:.0%} of the side, not {expected_fraction:.0%}."
            findings = [Finding("crop", cause, fix)]
        else:
            fault = "squashed" if is_squashed else "cropped"
            findings = [Finding(fault, _FRAMING_CAUSES[fault], fix)]
        yield (
            findings,
            replace(
                preprocess_config, resize_size=resize_size, is_squashed=is_squashed
            ).compute_crop_window(*image_size),
        )

    padding_findings = [Finding("letterboxed", _LETTERBOX_CAUSE, fix)]
    for canvas_size in dict.fromkeys([input_size, preprocess_config.resize_size]):
        downscale_factor = max(image_size[0] / canvas_size[0], image_size[1] / canvas_size[1])
        fitted_size = (
            max(1, round(image_size[0] / downscale_factor)),
            max(1, round(image_size[1] / downscale_factor)),
        )
        yield (
            padding_findings,
            replace(
                preprocess_config, resize_size=fitted_size, is_squashed=True
            ).compute_crop_window(*image_size),
        )
        yield padding_findings, CropWindow(fitted_size, (0, 0), input_size)


def _format_resize_fix(preprocess_config: PreprocessConfig) -> str:
    resize_size, is_squashed = preprocess_config.resize_size, preprocess_config.is_squashed
    is_cropped = resize_size != preprocess_config.input_size or not is_squashed
    crop_step_text = ", then crop the centre" if is_cropped else ""
    if is_squashed:
        return "Resize it to {}×{}{}.".format(*resize_size, crop_step_text)
    return f"Resize the short side to {min(resize_size)}{crop_step_text}."
