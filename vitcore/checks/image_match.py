"""Joint search for the geometry and the value mapping that relate two images."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from vitcore.arrays import Array
from vitcore.checks.bugs import MEAN_STD_PRESETS
from vitcore.checks.diagnosis import Finding
from vitcore.checks.geometry_search import FULL_BOX, MeanStd, orient_pixels
from vitcore.checks.registration import (
    Registration,
    compute_edge_correlation,
    iter_corrections,
    register_images,
)
from vitcore.checks.value_faults import find_value_faults
from vitcore.images.preprocess import Box

_MAX_CLOSE_ERROR = 0.01  # this and the following are in units of 1 − |correlation|
_MAX_LINEAR_ERROR = 0.03
_MAX_MATCH_ERROR = 0.15
_MIN_EDGE_CORRELATION = 0.6


@dataclass(frozen=True)
class ImageMatch:
    registration: Registration
    value_findings: list[Finding]  # empty if the values differ at most by mean, std and BGR


def match_images(
    reference_pixels: Array,
    actual_pixels: Array,
    subject: str,
    mean_std: MeanStd,
    expected_box: Box = FULL_BOX,
) -> ImageMatch | None:
    """Return how `actual_pixels` derive from `reference_pixels`, or None for unrelated images.

    `reference_pixels` are in [0, 1], and `mean_std` is their expected normalization. `subject`
    names `actual_pixels` in findings.
    """

    def match_values(registration: Registration) -> ImageMatch:
        if reference_pixels.shape[2] != actual_pixels.shape[2]:
            return ImageMatch(registration, [])
        # Interpolation would blend values across a wrap-around or a clipping limit.
        overlap = registration.extract_overlap(reference_pixels, Image.Resampling.NEAREST)
        return ImageMatch(registration, find_value_faults(*overlap, subject))

    def has_same_edges(registration: Registration) -> bool:
        overlap = registration.extract_overlap(reference_pixels)
        return compute_edge_correlation(*overlap) > _MIN_EDGE_CORRELATION

    fitted = register_images(reference_pixels, iter_corrections(actual_pixels, mean_std))
    if fitted.error < _MAX_CLOSE_ERROR and has_same_edges(fitted):
        return match_values(fitted)
    # A nonlinear value mapping lowers the correlation, so the fitted geometry can be wrong.
    expected = Registration(actual_pixels, expected_box)
    for registration in (expected, fitted):
        if (match := match_values(registration)).value_findings:
            return match
    is_match = fitted.error < _MAX_MATCH_ERROR and has_same_edges(fitted)
    if is_match and fitted.error < _MAX_LINEAR_ERROR:
        return ImageMatch(fitted, [])
    for registration in _iter_nonlinear_registrations(reference_pixels, actual_pixels):
        if (match := match_values(registration)).value_findings:
            return match
    if is_match:
        return ImageMatch(fitted, [])
    if has_same_edges(expected):
        cause = (
            f"{subject} shows the same image, but no known mapping gives its values. Look for "
            "another color space, such as HSV, or a strong augmentation."
        )
        return ImageMatch(expected, [Finding("values", cause)])
    return None


def _iter_nonlinear_registrations(
    reference_pixels: Array, actual_pixels: Array
) -> Iterator[Registration]:
    """Yield registrations that remain valid if `actual_pixels` were clipped or wrapped around."""
    registration = register_images(
        _compute_edge_map(reference_pixels), iter_corrections(_compute_edge_map(actual_pixels))
    )
    oriented_pixels = orient_pixels(actual_pixels, registration.orientation)
    yield replace(registration, pixels=oriented_pixels)
    candidates = [
        Registration(orient_pixels(actual_pixels, orientation), orientation=orientation)
        for orientation in dict.fromkeys([(0, False), registration.orientation])
    ]
    for preset_name in ("0.5", "ImageNet"):
        mean, std = np.array(MEAN_STD_PRESETS[preset_name], np.float32)[
            :, : reference_pixels.shape[2]
        ]
        normalized_pixels = (reference_pixels[..., :3] - mean) / std
        yield register_images(normalized_pixels % (256 / 255), candidates)
        yield register_images(normalized_pixels.clip(0, 1), candidates)


def _compute_edge_map(pixels: Array) -> Array:
    """Return (H, W, 1): the gradient magnitude, with differences taken modulo the value range."""
    value_range = np.ptp(pixels, axis=(0, 1)) + 1e-30
    magnitudes = []
    for axis in (0, 1):
        differences = (
            np.abs(np.diff(pixels, axis=axis, append=pixels.take([-1], axis))) / value_range
        )
        magnitudes.append(np.minimum(differences, 1 - differences).clip(0))
    return np.sqrt(np.mean(magnitudes, axis=(0, 3)))[..., None]
