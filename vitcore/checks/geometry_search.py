"""Search for the axis order, orientation and crop that align a tensor with a reference image.

The metric is the correlation between thumbnails, which is invariant to normalization.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
from PIL import Image

from vitcore.arrays import Array, normalize_rows
from vitcore.images.preprocess import Box, Size, pil_to_array

Orientation = tuple[int, bool]  # a correction: quarter turns counterclockwise, then a mirror
MeanStd = tuple[Sequence[float], Sequence[float]]
FULL_BOX: Box = (0, 0, 1, 1)
TENSOR_WORKING_SIZE = 224

_FAULT_PENALTY = 1.5  # each fault must reduce the error by this factor
_ERROR_FLOOR = 3e-4  # resampling noise
_MAX_MATCH_ERROR = 0.02  # this and the following are in units of 1 − correlation
_MAX_SYMMETRY_ERROR = 0.2


@dataclass(frozen=True)
class CropCandidate[T]:
    """A region of the reference and a region of the tensor that may show the same content."""

    parameters: T  # the caller's description of the crop
    fault_count: int
    reference_box: Box  # as fractions of the width and height
    tensor_box: Box


@dataclass(frozen=True)
class GeometryMatch[T]:
    error: float  # 1 − correlation
    reshape_bug: str  # "HWC to CHW" or "CHW to HWC" if a reshape replaced that transpose, or ""
    orientation: Orientation
    crop: CropCandidate[T]
    pixels: Array  # (H, W, C), with `reshape_bug` reverted and `orientation` applied

    @property
    def cost(self) -> float:
        fault_count = bool(self.reshape_bug) + any(self.orientation) + self.crop.fault_count
        return compute_cost(self.error, fault_count)


class ThumbnailCache:
    """Thumbnails of regions of an image, cut from a copy whose short side is `working_size`."""

    def __init__(self, image: Image.Image, thumbnail_size: int, working_size: int) -> None:
        self.image, self.thumbnail_size = image, thumbnail_size
        self._working_image = _resize_short_side(image, working_size)
        self._thumbnails: dict[Box, Array] = {}

    def get_thumbnail(self, box: Box) -> Array:
        """Return (C, pixels), centered and of unit norm, so a dot product is a correlation."""
        if box not in self._thumbnails:
            source_image = self._working_image
            if self.image.height > source_image.height and box[3] - box[1] < 0.4:
                source_image = self.image  # a small region needs the full resolution
            size = (self.thumbnail_size, self.thumbnail_size)
            thumbnail = source_image.resize(
                size, Image.Resampling.BOX, scale_box(box, source_image.size)
            )
            channels = pil_to_array(thumbnail).reshape(size[0] * size[1], -1).T.astype(float)
            channels = normalize_rows(channels - channels.mean(axis=1, keepdims=True))
            self._thumbnails[box] = channels / (np.linalg.norm(channels) or 1)
        return self._thumbnails[box]


def search_geometry[T](
    pixels: Array,
    reference_thumbnails: ThumbnailCache,
    list_crops: Callable[[Size, bool], Sequence[CropCandidate[T]]],
    mean_std: MeanStd | None = None,
) -> GeometryMatch[T]:
    """Return the lowest-cost alignment of the (H, W, C) `pixels` with `reference_thumbnails`.

    `list_crops(size, has_reshape_bug)` returns the candidates for a corrected tensor. `mean_std` is
    the normalization that may have followed a reshape bug. Color is ignored unless
    `reference_thumbnails` is RGB.
    """
    get_crops = cache(list_crops)
    best_match: GeometryMatch[T] | None = None
    best_thumbnail = np.empty(0)
    for reshape_bug, unscrambled_pixels in iter_layout_candidates(pixels, mean_std):
        image = _to_search_image(
            unscrambled_pixels, has_color=reference_thumbnails.image.mode == "RGB"
        )
        image_array = np.asarray(_resize_short_side(image, TENSOR_WORKING_SIZE))
        for orientation in product(range(4), (False, True)):
            oriented_image = Image.fromarray(orient_pixels(image_array, orientation))
            actual_thumbnails = ThumbnailCache(
                oriented_image, reference_thumbnails.thumbnail_size, TENSOR_WORKING_SIZE
            )
            thumbnail = actual_thumbnails.get_thumbnail(FULL_BOX)
            # After a close match, only a correction that gives a similar image can do better.
            if (
                best_match
                and best_match.error < _MAX_MATCH_ERROR
                and _compute_error(thumbnail, best_thumbnail) > _MAX_SYMMETRY_ERROR
            ):
                continue
            oriented_pixels = orient_pixels(unscrambled_pixels, orientation)
            crops = get_crops(oriented_pixels.shape[:2], bool(reshape_bug))
            error, crop = _select_crop(crops, reference_thumbnails, actual_thumbnails)
            geometry_match = GeometryMatch(error, reshape_bug, orientation, crop, oriented_pixels)
            if best_match is None or geometry_match.cost < best_match.cost:
                best_match, best_thumbnail = geometry_match, thumbnail
    assert best_match
    return best_match


def _to_search_image(pixels: Array, has_color: bool) -> Image.Image:
    """Return (H, W, C) `pixels` as an 8-bit RGB image or a float luminance image."""
    if not has_color:
        return Image.fromarray(compute_luminance(pixels[..., :3]))
    planes = (plane - plane.min() for plane in np.moveaxis(pixels, -1, 0))
    uint8_planes = (np.rint(plane / (plane.max() or 1) * 255).astype(np.uint8) for plane in planes)
    return Image.merge("RGB", [Image.fromarray(plane) for plane in uint8_planes])


def compute_luminance(pixels: Array) -> Array:
    """Return (H, W): the sum of standardized channels, invariant to normalization and BGR order."""
    planes = (np.asarray(plane, np.float32) for plane in np.moveaxis(pixels, -1, 0))
    return np.sum([(plane - plane.mean()) / (plane.std() or 1) for plane in planes], axis=0)


def resize_region(
    pixels: Array,
    size: Size,
    box: Sequence[float] = FULL_BOX,
    resample: Image.Resampling = Image.Resampling.BILINEAR,
) -> Array:
    """Return the fractional `box` of (H, W, C) `pixels` as (*size, C), in the same units."""
    planes = (np.ascontiguousarray(plane, np.float32) for plane in np.moveaxis(pixels, -1, 0))
    pixel_box = scale_box(box, (pixels.shape[1], pixels.shape[0]))
    return np.stack(
        [Image.fromarray(plane).resize(size[::-1], resample, pixel_box) for plane in planes], -1
    )


def make_thumbnail(pixels: Array, thumbnail_size: int) -> Array:
    """Return (H, W, C) `pixels` as (size, size, C), in the same units."""
    size = (thumbnail_size, thumbnail_size)
    return resize_region(pixels, size, resample=Image.Resampling.BOX).astype(float)


def scale_box(box: Sequence[float], factors: tuple[float, float]) -> Box:
    """Return `box` multiplied by the (horizontal, vertical) `factors`."""
    left, top, right, bottom = box
    return left * factors[0], top * factors[1], right * factors[0], bottom * factors[1]


def _resize_short_side(image: Image.Image, short_side_length: int) -> Image.Image:
    scale = min(short_side_length / min(image.size), 2048 / max(image.size))
    return image.resize([max(1, round(side_length * scale)) for side_length in image.size])


def orient_pixels(pixels: Array, orientation: Orientation) -> Array:
    quarter_turn_count, is_mirrored = orientation
    rotated_pixels = np.rot90(pixels, quarter_turn_count)
    return np.fliplr(rotated_pixels) if is_mirrored else rotated_pixels


def iter_layout_candidates(pixels: Array, mean_std: MeanStd | None) -> Iterator[tuple[str, Array]]:
    """Yield (reshape bug, `pixels` with that bug reverted), starting with no bug."""
    yield "", pixels
    height, width, channel_count = pixels.shape
    if channel_count == 1:
        return
    normalizations: list[MeanStd] = [((0,), (1,))]
    if mean_std and np.ptp(mean_std, axis=1).any():  # equal channels commute with a reshape
        normalizations.append(mean_std)
    for mean, std in normalizations:
        denormalized_pixels = pixels * std + mean
        yield (
            "HWC to CHW",
            (denormalized_pixels.transpose(2, 0, 1).reshape(denormalized_pixels.shape) - mean)
            / std,
        )
        planes = denormalized_pixels.reshape(channel_count, height, width)
        yield "CHW to HWC", (planes.transpose(1, 2, 0) - mean) / std


def _select_crop[T](
    crops: Sequence[CropCandidate[T]],
    reference_thumbnails: ThumbnailCache,
    actual_thumbnails: ThumbnailCache,
) -> tuple[float, CropCandidate[T]]:
    """Return (error, crop) for the lowest-cost crop in `crops`."""
    errors = [
        _compute_error(
            actual_thumbnails.get_thumbnail(crop.tensor_box),
            reference_thumbnails.get_thumbnail(crop.reference_box),
        )
        for crop in crops
    ]
    return min(
        zip(errors, crops),
        key=lambda error_and_crop: compute_cost(error_and_crop[0], error_and_crop[1].fault_count),
    )


def _compute_error(actual_thumbnail: Array, reference_thumbnail: Array) -> float:
    """Return 1 − the correlation of two thumbnails, in the better of RGB and BGR order."""
    return 1 - float(
        max(
            np.vdot(actual_thumbnail, reference_thumbnail),
            np.vdot(actual_thumbnail[::-1], reference_thumbnail),
        )
    )


def compute_cost(error: float, fault_count: int) -> float:
    return (error + _ERROR_FLOOR) * _FAULT_PENALTY**fault_count
