"""Detection of a rotation by a small angle, which an axis-aligned fit reports as another fault."""

import numpy as np
from PIL import Image

from vitcore.arrays import Array, normalize_rows
from vitcore.checks.diagnosis import Finding
from vitcore.checks.geometry_search import compute_luminance, resize_region

_THUMBNAIL_SIZES = (24, 48, 96)  # coarse to fine
_MARGIN_FRACTION = 1 / 8  # of each edge; excludes the corners that a rotation fills
_ITERATION_COUNT = 6
_MIN_SIDE_PIXELS = 24
_MIN_ANGLE_DEGREES = 0.3
_MAX_EXACT_ERROR = 3e-4  # this and the following are in units of 1 − correlation
_MAX_MATCH_ERROR = 0.03
_MAX_RESIDUAL_RATIO = 0.5  # the rotation must reduce the error by this factor


def find_rotation(reference_pixels: Array, actual_pixels: Array, subject: str) -> Finding | None:
    """Return a finding if a rotation relates two roughly aligned (H, W, C) images."""
    if min(*reference_pixels.shape[:2], *actual_pixels.shape[:2]) < _MIN_SIDE_PIXELS:
        return None
    pyramid = [
        [
            compute_luminance(resize_region(pixels[..., :3], (size, size)))
            for pixels in (reference_pixels, actual_pixels)
        ]
        for size in _THUMBNAIL_SIZES
    ]
    transform = np.eye(2, 3)
    aligned_error = _compute_error(pyramid[-1], transform)
    if aligned_error < _MAX_EXACT_ERROR:
        return None
    for images in pyramid:
        for _ in range(_ITERATION_COUNT):
            transform = _refine_transform(images, transform)
    if _compute_error(pyramid[-1], transform) > min(
        _MAX_MATCH_ERROR, _MAX_RESIDUAL_RATIO * aligned_error
    ):
        return None
    # This form of the angle is invariant to the scale of each axis.
    (xx, xy, _), (yx, yy, _) = transform
    angle_degrees = np.degrees(np.arctan2(max(-xy * yx, 0) ** 0.5, abs(xx * yy) ** 0.5))
    if angle_degrees < _MIN_ANGLE_DEGREES:
        return None
    return Finding(
        "rotated",
        f"{subject} is rotated by about {angle_degrees:.2g}°, as by a random augmentation.",
        "Remove the rotation and check again, since it can hide other faults.",
    )


def _warp_reference(images: list[Array], transform: Array) -> Array:
    """Return images[0] under the (2, 3) affine `transform`, whose coordinates span −1 to 1."""
    matrix, radius = transform[:, :2], len(images[0]) / 2
    offset = radius * (transform[:, 2] + 1 - matrix.sum(axis=1))
    coefficients = np.column_stack([matrix, offset]).ravel().tolist()
    image = Image.fromarray(images[0])
    return np.asarray(
        image.transform(image.size, Image.Transform.AFFINE, coefficients, Image.Resampling.BICUBIC)
    )


def _flatten_center(plane: Array) -> Array:
    margin = round(_MARGIN_FRACTION * len(plane))
    return plane[margin:-margin, margin:-margin].ravel().astype(float)


def _compute_error(images: list[Array], transform: Array) -> float:
    planes = (_warp_reference(images, transform), images[1])
    samples = np.stack([_flatten_center(plane) for plane in planes])
    reference, actual = normalize_rows(samples - samples.mean(axis=1, keepdims=True))
    return float(1 - reference @ actual)


def _refine_transform(images: list[Array], transform: Array) -> Array:
    """Return `transform` after one Gauss-Newton (Lucas-Kanade) step, with free gain and offset."""
    warped = _warp_reference(images, transform)
    size = len(warped)
    y, x = (np.indices(warped.shape) + 0.5) * 2 / size - 1
    dy, dx = np.gradient(warped, 2 / size)
    planes = [dx * x, dx * y, dx, dy * x, dy * y, dy, warped, np.ones_like(warped)]
    jacobian = np.column_stack([_flatten_center(plane) for plane in planes])
    solution = np.linalg.lstsq(jacobian, _flatten_center(images[1]))[0]
    update = (solution[:6] / max(solution[6], 0.1)).clip(-0.1, 0.1).reshape(2, 3)
    return transform + transform[:, :2] @ update
