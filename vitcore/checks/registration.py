"""Registration of two images that differ by a scale and an offset on each axis.

`geometry_search` selects among listed crops. This module fits the crop, so it also finds one that
is off center or that overlaps the reference only in part.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import numpy as np
from PIL import Image

from vitcore.arrays import Array, normalize_rows
from vitcore.checks.geometry_search import (
    FULL_BOX,
    TENSOR_WORKING_SIZE,
    MeanStd,
    Orientation,
    compute_cost,
    compute_luminance,
    iter_layout_candidates,
    make_thumbnail,
    orient_pixels,
    resize_region,
)
from vitcore.images.preprocess import Box

_MIN_OVERLAP_FRACTION = 0.25  # of each side of both images
_MIN_SIDE_PIXELS = 6  # fewer gradients correlate by chance
_GRID_STEP = 0.05  # of a side
_MAX_EXACT_ERROR = 0.002  # 1 − |correlation|
_MIN_VARIANCE = 1e-4  # of standardized luminance; keeps a constant region from matching
_MAX_ROUGHNESS_RATIO = 1.1


@dataclass(frozen=True)
class Registration:
    pixels: Array  # (H, W, C), with `reshape_bug` reverted and `orientation` applied
    box: Box = FULL_BOX  # the frame of `pixels` as fractions of the reference; can exceed [0, 1]
    orientation: Orientation = (0, False)
    reshape_bug: str = ""
    error: float = 1.0  # 1 − |correlation|, between thumbnails of the overlap

    @property
    def cost(self) -> float:
        is_cropped = bool(np.abs(np.subtract(self.box, FULL_BOX)).max() > 0.01)
        return compute_cost(self.error, bool(self.reshape_bug) + any(self.orientation) + is_cropped)

    def extract_overlap(
        self, reference_pixels: Array, resample: Image.Resampling = Image.Resampling.BILINEAR
    ) -> tuple[Array, Array]:
        """Return the overlap of `reference_pixels` and of `pixels`, resized to one size.

        `resample` is the filter for `pixels`.
        """
        boxes = [
            tuple(intervals.T.ravel().tolist())
            for intervals in _compute_overlap(np.reshape(self.box, (2, 2)).T)
        ]
        images = (reference_pixels, self.pixels)
        region_sizes = [
            np.multiply(pixels.shape[:2], (box[3] - box[1], box[2] - box[0]))
            for pixels, box in zip(images, boxes)
        ]
        height, width = np.rint(np.min(region_sizes, axis=0)).clip(2, 2 * TENSOR_WORKING_SIZE)
        size = (int(height), int(width))
        return resize_region(reference_pixels, size, boxes[0]), resize_region(
            self.pixels, size, boxes[1], resample
        )


def iter_corrections(pixels: Array, mean_std: MeanStd | None = None) -> Iterator[Registration]:
    """Yield `pixels` in each orientation and plausible axis order, starting with the identity."""
    max_roughness = _MAX_ROUGHNESS_RATIO * _compute_roughness(pixels)
    for reshape_bug, unscrambled_pixels in iter_layout_candidates(pixels, mean_std):
        if not reshape_bug or _compute_roughness(unscrambled_pixels) < max_roughness:
            for orientation in product(range(4), (False, True)):
                oriented_pixels = orient_pixels(unscrambled_pixels, orientation)
                yield Registration(oriented_pixels, FULL_BOX, orientation, reshape_bug)


def register_images(reference_pixels: Array, candidates: Iterable[Registration]) -> Registration:
    """Return the one of `candidates` that best matches `reference_pixels`, with its box fitted."""
    reference_pyramid = _build_pyramid(reference_pixels)
    pyramids = [(candidate, _build_pyramid(candidate.pixels)) for candidate in candidates]

    def refine_box(candidate: Registration, pyramid: dict[int, Array], size: int) -> Registration:
        steps = (0.025, 0.0125) if size == 64 else (0.008, 0.004, 0.002, 0.001)
        return _refine_box(candidate, reference_pyramid[size], pyramid[size], steps)

    matches = [
        (_refine_box(candidate, reference_pyramid[64], pyramid[64], (0,)), pyramid)
        for candidate, pyramid in pyramids
    ]
    if min(match.error for match, _ in matches) > _MAX_EXACT_ERROR:
        for candidate, pyramid in pyramids:
            matches += [
                (refine_box(replace(candidate, box=box), pyramid, 64), pyramid)
                for box in _search_box_grid(reference_pyramid[32], pyramid[32])
            ]
    matches.sort(key=lambda match_and_pyramid: match_and_pyramid[0].cost)
    return min(
        (refine_box(match, pyramid, 128) for match, pyramid in matches[:3]),
        key=lambda match: match.cost,
    )


def compute_edge_correlation(reference_pixels: Array, actual_pixels: Array) -> float:
    """Return the maximum |correlation| of gradients between any two channels of aligned images.

    Unrelated images can have correlated thumbnails, but not correlated gradients.
    """

    if min(actual_pixels.shape[:2]) < _MIN_SIDE_PIXELS:
        return 0

    def compute_gradients(pixels: Array) -> Array:
        thumbnail = make_thumbnail(pixels, min(40, *pixels.shape[:2]))
        gradients = np.concatenate(
            [np.diff(thumbnail, axis=axis).reshape(-1, pixels.shape[2]) for axis in (0, 1)]
        )
        # The square root keeps one strong edge, such as a horizon, from dominating.
        return normalize_rows((np.sign(gradients) * np.sqrt(np.abs(gradients))).T)

    correlations = compute_gradients(reference_pixels) @ compute_gradients(actual_pixels).T
    return float(np.abs(correlations).max())


def _compute_roughness(pixels: Array) -> float:
    return sum(float(np.abs(np.diff(pixels, axis=axis)).mean()) for axis in (0, 1))


def _build_pyramid(pixels: Array) -> dict[int, Array]:
    """Return square luminance thumbnails of `pixels`, by side length."""
    thumbnail = compute_luminance(resize_region(pixels[..., :3], (128, 128)))
    return {
        size: thumbnail.reshape(size, 128 // size, size, 128 // size).mean(axis=(1, 3))
        for size in (32, 64, 128)
    }


def _compute_overlap(intervals: Array) -> tuple[Array, Array]:
    """Return the overlap of (K, 2) frame `intervals` with [0, 1], as fractions of each image."""
    reference_intervals = intervals.clip(0, 1)
    return reference_intervals, (reference_intervals - intervals[:, :1]) / np.diff(intervals)


def _make_resampling_matrices(intervals: Array, size: int, cell_count: int) -> Array:
    """Return (K, cell_count, size): box filters that split each of `intervals` into cells."""
    edges = size * np.linspace(intervals[:, 0], intervals[:, 1], cell_count + 1, axis=1)
    coverage = (edges[..., None] - np.arange(size)).clip(0, 1)
    return (np.diff(coverage, axis=1) / np.diff(edges)[..., None]).astype(np.float32)


def _compute_errors(
    images: tuple[Array, Array], y_intervals: Array, x_intervals: Array, cell_count: int
) -> Array:
    """Return (Ky, Kx): 1 − |correlation| of `images` (reference, actual) for each interval pair.

    Resampling is separable, so each moment is one matrix product for all pairs.
    """
    size = len(images[0])
    row_samples = [
        _make_resampling_matrices(intervals, size, cell_count) @ image
        for intervals, image in zip(_compute_overlap(y_intervals), images)
    ]
    column_filters = [
        _make_resampling_matrices(intervals, size, cell_count)
        for intervals in _compute_overlap(x_intervals)
    ]
    means = [
        rows.mean(axis=1) @ filters.mean(axis=1).T
        for rows, filters in zip(row_samples, column_filters)
    ]

    def compute_covariance(first_index: int, second_index: int) -> Array:
        row_products, column_products = (
            (factors[first_index].mT @ factors[second_index]).reshape(-1, size * size)
            for factors in (row_samples, column_filters)
        )
        second_moment = row_products @ column_products.T / cell_count**2
        return second_moment - means[first_index] * means[second_index]

    variances = [np.maximum(compute_covariance(index, index), _MIN_VARIANCE) for index in (0, 1)]
    return np.abs(1 - np.abs(compute_covariance(0, 1)) / np.sqrt(variances[0] * variances[1]))


@cache
def _build_interval_grid() -> Array:
    """Return (K, 2): frame intervals on one axis, `_GRID_STEP` apart at each end."""
    intervals = []
    # A positive margin is cut from the reference, and a negative one from the other image.
    for start_margin, stop_margin in product(np.arange(-13, 14) * _GRID_STEP, repeat=2):
        reference_length = 1 - max(start_margin, 0) - max(stop_margin, 0)
        actual_length = 1 + min(start_margin, 0) + min(stop_margin, 0)
        min_length = 0.59 if start_margin * stop_margin < 0 else 0.34
        if min(reference_length, actual_length) > min_length:
            extent = reference_length / actual_length
            start = max(start_margin, 0) + min(start_margin, 0) * extent
            intervals.append((start, start + extent))
    return np.array(intervals)


def _search_box_grid(reference_image: Array, actual_image: Array) -> set[Box]:
    """Return the best box on the grid, the best centered one, and the best with a large overlap."""
    intervals = _build_interval_grid()
    errors = _compute_errors((reference_image, actual_image), intervals, intervals, 10)
    overlap_fractions = np.minimum(*map(np.diff, _compute_overlap(intervals)))[:, 0]
    boxes = set()
    for is_selected in (
        overlap_fractions > 0,
        overlap_fractions > 0.55,
        np.isclose(intervals.sum(axis=1), 1),
    ):
        selected_errors = errors[np.ix_(is_selected, is_selected)]
        indices = np.unravel_index(selected_errors.argmin(), selected_errors.shape)
        (top, bottom), (left, right) = intervals[is_selected][list(indices)].tolist()
        boxes.add((left, top, right, bottom))
    return boxes


def _refine_box(
    registration: Registration, reference_image: Array, actual_image: Array, steps: Iterable[float]
) -> Registration:
    """Return `registration` after a pattern search on the edges of its box, for each of `steps`."""

    def list_neighbors(start: float, stop: float, step: float) -> Array:
        offsets = np.array(list(product((0, -1, 1) if step else (0,), repeat=2)))
        intervals = (start, stop) + step * max(1, stop - start) * offsets
        is_valid = np.minimum(*map(np.diff, _compute_overlap(intervals))) > _MIN_OVERLAP_FRACTION
        is_valid[0] = True
        return intervals[is_valid[:, 0]]

    (left, top, right, bottom), error = registration.box, registration.error
    for step in steps:
        for _ in range(3):
            y_intervals = list_neighbors(top, bottom, step)
            x_intervals = list_neighbors(left, right, step)
            errors = _compute_errors(
                (reference_image, actual_image), y_intervals, x_intervals, len(actual_image) // 4
            )
            y_index, x_index = np.unravel_index(errors.argmin(), errors.shape)
            error = float(errors[y_index, x_index])
            if error > 0.99 * errors[0, 0] - 1e-6:
                break
            top, bottom = y_intervals[y_index].tolist()
            left, right = x_intervals[x_index].tolist()
    return replace(registration, box=(left, top, right, bottom), error=error)
