"""The faults that a test image cannot show, because they would leave it unchanged."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from vitcore.arrays import Array
from vitcore.checks.diagnosis import Diagnosis
from vitcore.checks.geometry_search import resize_region
from vitcore.checks.tensors import is_grayscale
from vitcore.checks.value_faults import LEVEL, compute_rms

_MIN_VISIBLE_RMSE = 2.5 * LEVEL
_MIN_STD = 1.3 * LEVEL
_CROP_BOX = (0.06, 0.06, 0.94, 0.94)  # the usual center crop keeps 87.5%
_FLAT_REASON = (
    "channel order, orientation, crop and normalization, because the photo is one flat color "
    "(use a color photo with detail)"
)


def is_flat(unit_pixels: Array) -> bool:
    return bool(unit_pixels.std(axis=(0, 1), dtype=float).max() < _MIN_STD)


def require_evidence(diagnosis: Diagnosis, unit_images: Iterable[Array]) -> Diagnosis:
    """Return `diagnosis`, with the faults that none of `unit_images` can show as unchecked.

    Each image is (H, W, C), in [0, 1].
    """
    reasons: list[str] | None = None
    for unit_pixels in unit_images:
        if is_flat(unit_pixels):
            continue
        image_reasons = list(_iter_hidden_faults(unit_pixels))
        reasons = [reason for reason in reasons or image_reasons if reason in image_reasons]
        if not reasons:
            return diagnosis
    unchecked = (*diagnosis.unchecked, *(reasons or [_FLAT_REASON]))
    return replace(diagnosis, overview="", unchecked=unchecked)


def _iter_hidden_faults(unit_pixels: Array) -> Iterator[str]:
    size = (min(56, *unit_pixels.shape[:2]),) * 2
    thumbnail = resize_region(unit_pixels, size)

    def is_unchanged(*variants: Array) -> bool:
        return any(compute_rms(variant - thumbnail) < _MIN_VISIBLE_RMSE for variant in variants)

    if thumbnail.shape[2] == 3 and (
        is_grayscale(unit_pixels) or is_unchanged(thumbnail[..., ::-1])
    ):
        yield (
            "channel order, because this photo cannot show a BGR swap (use one whose red and blue "
            "differ)"
        )
    if is_unchanged(thumbnail[:, ::-1], thumbnail[::-1]):
        yield "flips, because this photo equals its mirror image (use an asymmetric one)"
    transposed = thumbnail.swapaxes(0, 1)
    if is_unchanged(thumbnail[::-1, ::-1], transposed, transposed[::-1, ::-1]):
        yield "rotation, because this photo equals its half turn or transpose (use another)"
    if is_unchanged(resize_region(unit_pixels, size, _CROP_BOX)):
        yield "the crop, because this photo looks the same when cropped (use one with more detail)"
