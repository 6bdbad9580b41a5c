"""Alignment of a tensor with its source image, given the expected preprocessing config.

`search_geometry` selects among the crops of common pipelines, and the result is refined at full
resolution.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from PIL import Image

from vitcore.arrays import Array, normalize_rows
from vitcore.checks.crop_windows import describe_crop_window, iter_crop_windows
from vitcore.checks.diagnosis import Finding
from vitcore.checks.geometry_search import (
    CropCandidate,
    Orientation,
    ThumbnailCache,
    compute_luminance,
    search_geometry,
)
from vitcore.checks.image_match import match_images
from vitcore.checks.registration import Registration
from vitcore.images.preprocess import Box, CropWindow, PreprocessConfig, Size, pil_to_array

_MAX_THUMBNAIL_SIZE = 28
_WORKING_SIZE = 448  # twice the tensor's, because a crop can keep half of a side
_MAX_REFINEMENT_STEP_COUNT = 8
_MAX_COARSE_ERROR = 0.08  # this and the following are in units of 1 − correlation
_MAX_FINE_ERROR = 0.15
_MAX_EXACT_ERROR = 0.003

_EXIF_HINT = "If the photo is from a phone, its EXIF rotation was ignored."
_EXIF_FIX = "Apply ImageOps.exif_transpose."
_QUARTER_TURN_FINDING = Finding(
    "rotated", f"The picture is rotated by 90°. {_EXIF_HINT}", _EXIF_FIX
)
_ORIENTATION_FINDINGS: dict[Orientation, list[Finding]] = {
    (0, False): [],
    (0, True): [
        Finding("flipped", "The picture is flipped left to right. Is a training augmentation on?")
    ],
    (2, True): [Finding("flipped", "The picture is flipped top to bottom.")],
    (1, False): [_QUARTER_TURN_FINDING],
    (3, False): [_QUARTER_TURN_FINDING],
    (2, False): [Finding("rotated", f"The picture is rotated by 180°. {_EXIF_HINT}", _EXIF_FIX)],
    (1, True): [
        Finding("rotated", f"The picture is rotated by 90° and flipped. {_EXIF_HINT}", _EXIF_FIX)
    ],
    (3, True): [
        Finding(
            "transposed",
            "Height and width are swapped, as by .T or transpose(2, 1, 0).",
            "Move the channels first with transpose(2, 0, 1).",
        )
    ],
}
_SCRAMBLED_FINDING = Finding(
    "scrambled axes",
    "The axes are scrambled: the channel axis was moved by reshape, not by transpose.",
)


@dataclass(frozen=True)
class Alignment:
    error: float  # 1 − correlation: between thumbnails, or at full resolution once refined
    findings: list[Finding]
    pixels: Array  # the tensor with its axis order and orientation corrected
    crop_window: CropWindow

    @property
    def unpadded_pixels(self) -> Array:
        """Return `pixels` without letterbox padding."""
        return _remove_padding(self.pixels, self.crop_window)


def find_alignment(
    pixels: Array,
    image: Image.Image,
    original_image_size: Size,
    preprocess_config: PreprocessConfig,
) -> Alignment:
    """Return the axis order, orientation and crop under which `pixels` best matches `image`."""
    image_size = (image.height, image.width)

    def list_crops(
        tensor_size: Size, has_reshape_bug: bool
    ) -> list[CropCandidate[tuple[list[Finding], CropWindow]]]:
        crop_windows = iter_crop_windows(
            preprocess_config, tensor_size, image_size, original_image_size
        )
        return [
            CropCandidate((findings, window), len(findings), *_compute_fractional_boxes(window))
            for findings, window in crop_windows
            if not has_reshape_bug or window.remove_padding() == window  # padding is slow to test
        ]

    thumbnail_size = min(_MAX_THUMBNAIL_SIZE, min(pixels.shape[:2]) // 4, min(image_size) // 3)
    reference_thumbnails = ThumbnailCache(image, max(2, thumbnail_size), _WORKING_SIZE)
    mean_std = (preprocess_config.mean, preprocess_config.std)
    geometry_match = search_geometry(pixels, reference_thumbnails, list_crops, mean_std=mean_std)
    crop_findings, crop_window = geometry_match.crop.parameters
    findings = _list_correction_findings(geometry_match.reshape_bug, geometry_match.orientation)
    findings += crop_findings
    return Alignment(geometry_match.error, findings, geometry_match.pixels, crop_window)


def fit_alignment(
    pixels: Array,
    coarse_alignment: Alignment,
    image: Image.Image,
    preprocess_config: PreprocessConfig,
    subject: str,
) -> tuple[Alignment | None, list[Finding]]:
    """Return the final alignment, or None for another image, and the value faults seen on the way.

    If `coarse_alignment` does not reproduce `pixels`, the crop is fitted freely.
    """
    image_size, alignment = (image.height, image.width), None
    if coarse_alignment.error < _MAX_COARSE_ERROR:
        alignment = _refine_alignment(coarse_alignment, image, preprocess_config)
        if not alignment.findings:  # refinement can move the window off center
            findings = describe_crop_window(alignment.crop_window, image_size, preprocess_config)
            alignment = replace(alignment, findings=findings)
        if alignment.error < _MAX_EXACT_ERROR:
            return alignment, []
    working_size = np.minimum(image.size, _WORKING_SIZE).tolist()
    match = match_images(
        pil_to_array(image.resize(working_size)) / np.float32(255),
        pixels,
        subject,
        (preprocess_config.mean, preprocess_config.std),
        preprocess_config.with_input_size(*pixels.shape[:2])
        .compute_crop_window(*image_size)
        .compute_box(1, 1),
    )
    if match is None:
        return (alignment if alignment and alignment.error < _MAX_FINE_ERROR else None), []
    fitted_alignment = _convert_registration(match.registration, image_size, preprocess_config)
    if not match.value_findings:
        fitted_alignment = _refine_alignment(fitted_alignment, image, preprocess_config)
        if alignment and alignment.error < 1.5 * fitted_alignment.error:
            return alignment, []
    return fitted_alignment, match.value_findings


def _refine_alignment(
    alignment: Alignment, image: Image.Image, preprocess_config: PreprocessConfig
) -> Alignment:
    """Return `alignment` with its crop window refined by hill climbing in one-pixel steps."""
    actual_luminance = compute_luminance(alignment.pixels)
    reference_image = Image.fromarray(compute_luminance(pil_to_array(image)))

    @cache
    def compute_error(crop_window: CropWindow) -> float:
        unpadded_window = crop_window.remove_padding()
        if min(unpadded_window.size) < 2:
            return 2
        (top, left), (height, width) = unpadded_window.top_left, unpadded_window.size
        cropped_reference = (
            np.asarray(unpadded_window.crop_image(reference_image, preprocess_config.resample))
            if unpadded_window.is_extreme_crop
            else resize_reference(crop_window.resize_size)[top : top + height, left : left + width]
        )
        reference_vector, actual_vector = (
            normalize_rows((luminance - luminance.mean()).ravel())
            for luminance in (cropped_reference, _remove_padding(actual_luminance, crop_window))
        )
        return float(np.square(reference_vector - actual_vector).sum())

    @cache
    def resize_reference(size: Size) -> Array:
        return np.asarray(reference_image.resize(size[::-1], preprocess_config.resample))

    expected_window = preprocess_config.with_input_size(
        *alignment.crop_window.size
    ).compute_crop_window(image.height, image.width)
    best_window = min(expected_window, alignment.crop_window, key=compute_error)
    for _ in range(_MAX_REFINEMENT_STEP_COUNT):
        best_variant_window = min(best_window.iter_rounding_variants(), key=compute_error)
        if compute_error(best_variant_window) > 0.97 * compute_error(best_window):
            break
        best_window = best_variant_window
    return replace(alignment, error=compute_error(best_window) / 2, crop_window=best_window)


def _convert_registration(
    registration: Registration, image_size: Size, preprocess_config: PreprocessConfig
) -> Alignment:
    """Return the alignment for a fitted crop, which need not be one of a common pipeline."""
    tensor_size, (left, top, right, bottom) = registration.pixels.shape[:2], registration.box
    height, width = round(tensor_size[0] / (bottom - top)), round(tensor_size[1] / (right - left))
    crop_window = CropWindow(
        (height, width), (round(top * height), round(left * width)), tensor_size
    )
    findings = _list_correction_findings(registration.reshape_bug, registration.orientation)
    findings += describe_crop_window(crop_window, image_size, preprocess_config)
    return Alignment(registration.error, findings, registration.pixels, crop_window)


def _list_correction_findings(reshape_bug: str, orientation: Orientation) -> list[Finding]:
    return ([_SCRAMBLED_FINDING] if reshape_bug else []) + _ORIENTATION_FINDINGS[orientation]


def _compute_fractional_boxes(crop_window: CropWindow) -> tuple[Box, Box]:
    """Return the unpadded region of `crop_window` as fractions of the image and of the tensor."""
    unpadded_window = crop_window.remove_padding()
    top, left = np.subtract(unpadded_window.top_left, crop_window.top_left).tolist()
    tensor_window = CropWindow(crop_window.size, (top, left), unpadded_window.size)
    return unpadded_window.compute_box(1, 1), tensor_window.compute_box(1, 1)


def _remove_padding(pixels: Array, crop_window: CropWindow) -> Array:
    unpadded_window = crop_window.remove_padding()
    top, left = np.subtract(unpadded_window.top_left, crop_window.top_left)
    return pixels[top : top + unpadded_window.size[0], left : left + unpadded_window.size[1]]
