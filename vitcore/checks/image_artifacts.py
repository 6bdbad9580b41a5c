"""Detection of full-resolution artifacts: resize filter, JPEG compression, blur and noise."""

import io
from collections.abc import Iterable, Iterator

import numpy as np
from PIL import Image

from vitcore.arrays import Array
from vitcore.checks.diagnosis import Diagnosis
from vitcore.checks.geometry_search import resize_region
from vitcore.checks.value_faults import compute_local_range, compute_rms
from vitcore.images.preprocess import (
    Box,
    CropWindow,
    PreprocessConfig,
    Size,
    pil_to_array,
    to_uint8,
)
from vitcore.images.read import MAX_SIDE_PIXELS

# Thresholds in 8-bit levels, on the root-mean-square error unless noted.
MAX_ROUNDING_LEVELS = 0.6
_MAX_EXPLAINED_LEVELS = 1.0
_MAX_NOISE_LEVELS = 1.5  # in smooth regions and in block means, where filters agree
_MAX_RESAMPLING_LEVELS = 4.0
_MAX_OVERSHOOT_LEVELS = 48.0  # of one value
_MIN_BLOCK_ERROR_LEVELS = 8.0  # of the mean of one 8×8 block

_MAX_RESIDUAL_RATIO = 0.6  # a cause must reduce the error by this factor
_NEAREST_FILTER = "nearest neighbour"
_SMOOTH_FILTERS = [
    resample for resample in Image.Resampling if resample != Image.Resampling.NEAREST
]
_JPEG_QUALITIES = (1, 5, 10, 15, 20, 25, 30, 40, 50, 60, 75, 80, 85, 90)
_DEFAULT_JPEG_QUALITY = 75
_REDUCED_COPY_REASON = (
    f"the resize filter, because a photo over {MAX_SIDE_PIXELS:,} pixels is compared through a "
    "smaller copy (run the pipeline on a smaller photo)"
)


def detect_artifacts(
    actual_pixels: Array,
    image: Image.Image,
    original_image_size: Size,
    crop_window: CropWindow,
    preprocess_config: PreprocessConfig,
) -> Diagnosis:
    """Return a diagnosis of `actual_pixels`, the (H, W, C) crop in 8-bit levels.

    A harmless difference is a note.
    """
    # A bicubic resize of floats overshoots at edges, where one of 8-bit pixels clips.
    clipped_pixels = actual_pixels.clip(0, 255)
    is_overshoot = np.abs(actual_pixels - clipped_pixels) < _MAX_OVERSHOOT_LEVELS
    actual_pixels = np.where(is_overshoot, clipped_pixels, actual_pixels).astype(np.float32)

    def select_closest[T](candidates: Iterable[tuple[T, Image.Image]]) -> tuple[float, T, Array]:
        arrays = ((label, pil_to_array(candidate)) for label, candidate in candidates)
        fits = ((compute_rms(actual_pixels - pixels), label, pixels) for label, pixels in arrays)
        return min(fits, key=lambda fit: fit[0])

    resample = preprocess_config.resample
    expected_filter = _get_filter_name(resample)
    rmse, _, expected_pixels = select_closest([("", crop_window.crop_image(image, resample))])
    if rmse < MAX_ROUNDING_LEVELS and not describe_local_difference(
        actual_pixels - expected_pixels
    ):
        return Diagnosis()
    error_note = f"A pixel is typically off by {rmse:.1f} of 255 levels."

    def describe_filter(filter_name: str) -> str:
        return (
            f"It is resized by {filter_name}, where the config says {expected_filter}. {error_note}"
        )

    smooth_rmse, smooth_filter, smooth_pixels = select_closest(
        _iter_smooth_resizes(image, crop_window)
    )
    note = error_note if smooth_filter == expected_filter else describe_filter(smooth_filter)
    if smooth_rmse > _MAX_EXPLAINED_LEVELS:
        box = _fit_crop_box(actual_pixels, image, crop_window, resample)
        shifted_fit = select_closest(_iter_smooth_resizes(image, crop_window, box))
        if shifted_fit[0] < 0.9 * smooth_rmse:
            smooth_rmse, smooth_filter, smooth_pixels = shifted_fit
            note = "Its pixels lie a fraction of a pixel off, as when the crop precedes the resize."

    is_reduced_copy = original_image_size[0] > image.height
    if smooth_rmse > MAX_ROUNDING_LEVELS:
        aliased_rmse, aliased_filter, _ = select_closest(_iter_aliased_resizes(image, crop_window))
        # A reduced copy lacks the detail that aliases, so no candidate reproduces it exactly.
        if aliased_rmse < (1 if is_reduced_copy else _MAX_RESIDUAL_RATIO) * smooth_rmse:
            if expected_filter == _NEAREST_FILTER and (
                is_reduced_copy or aliased_filter == expected_filter
            ):
                return Diagnosis(
                    notes=(error_note,),
                    unchecked=(_REDUCED_COPY_REASON,) if is_reduced_copy else (),
                )
            if is_reduced_copy:
                aliased_filter = f"{_NEAREST_FILTER} or another filter with no antialiasing"
            return Diagnosis.from_fault("resize filter", describe_filter(aliased_filter))
    if expected_filter == _NEAREST_FILTER and smooth_rmse < _MAX_RESIDUAL_RATIO * rmse:
        return Diagnosis.from_fault("resize filter", describe_filter(smooth_filter))
    residual = actual_pixels - smooth_pixels
    if cause := describe_local_difference(residual):
        return Diagnosis.from_fault("detail", cause)
    if smooth_rmse < _MAX_EXPLAINED_LEVELS:
        return Diagnosis(notes=(note,))

    energy_ratio = _compute_gradient_energy(actual_pixels) / _compute_gradient_energy(smooth_pixels)
    is_noisy = _is_noisy(residual, smooth_pixels)
    if smooth_rmse < _MAX_RESAMPLING_LEVELS and 0.85 < energy_ratio < 1.2 and not is_noisy:
        if is_reduced_copy and smooth_rmse > _MAX_NOISE_LEVELS:
            return Diagnosis(notes=(error_note,), unchecked=(_REDUCED_COPY_REASON,))
        return Diagnosis(notes=(note,))

    jpeg_rmse, quality, _ = select_closest(
        _iter_compressed_images(image, crop_window, preprocess_config)
    )
    if jpeg_rmse < _MAX_RESIDUAL_RATIO * smooth_rmse:
        message = f"It went through JPEG at a quality of about {quality}. {error_note}"
        if quality < _DEFAULT_JPEG_QUALITY:
            return Diagnosis.from_fault("compressed", message)
        return Diagnosis(notes=(message,))
    if energy_ratio <= 0.85:
        cause = f"It is blurred, as by a resize to a smaller size on the way. {error_note}"
        return Diagnosis.from_fault("blurred", cause)
    causes_text = (
        "added noise, compression, or an edit"
        if is_noisy and not is_reduced_copy
        else "nearest neighbour or another resize with no antialiasing, sharpening, or an edit"
    )
    cause = f"It differs from the photo in its detail, as after {causes_text}. {error_note}"
    return Diagnosis.from_fault("detail", cause)


def describe_local_difference(difference: Array) -> str:
    """Describe a small region where the (H, W, C) `difference`, in levels, is large, or return "".

    The RMSE of the whole image does not show such a region.
    """
    magnitudes = np.abs(difference)
    typical_magnitude = np.quantile(magnitudes[::2, ::2], 0.75)
    block_errors = np.abs(_compute_block_means(difference))
    if magnitudes.max() < _MAX_OVERSHOOT_LEVELS * max(1, 2 * typical_magnitude) and (
        block_errors.max() < _MIN_BLOCK_ERROR_LEVELS * max(1, 2 * typical_magnitude)
    ):
        return ""
    rows, columns, _ = np.nonzero(magnitudes > magnitudes.max() / 4)
    bounding_area = (np.ptp(rows) + 1) * (np.ptp(columns) + 1)
    if (
        bounding_area > 0.4 * magnitudes[..., 0].size
        and compute_rms(difference) > _MAX_EXPLAINED_LEVELS
    ):
        return ""
    y, x, _ = np.unravel_index(magnitudes.argmax(), magnitudes.shape)
    return (
        f"One part of it differs, by up to {magnitudes.max():.0f} of 255 levels at y={y}, x={x}, "
        "as after random erasing or an overwritten slice."
    )


def _compute_block_means(pixels: Array) -> Array:
    size = (max(1, pixels.shape[0] // 8), max(1, pixels.shape[1] // 8))
    return resize_region(pixels, size, resample=Image.Resampling.BOX)


def _is_noisy(residual: Array, reference_pixels: Array) -> bool:
    """Return True if `residual` remains where a difference between resize filters vanishes."""
    if min(residual.shape[:2]) < 3:
        return True
    local_range = compute_local_range(reference_pixels.astype(np.float32))
    smooth_rmse = compute_rms(residual[1:-1, 1:-1][local_range <= np.quantile(local_range, 0.25)])
    return (
        smooth_rmse > max(_MAX_EXPLAINED_LEVELS, _MAX_RESIDUAL_RATIO * compute_rms(residual))
        or compute_rms(_compute_block_means(residual)) > _MAX_NOISE_LEVELS
    )


def _get_filter_name(resample: Image.Resampling) -> str:
    return _NEAREST_FILTER if resample == Image.Resampling.NEAREST else resample.name.lower()


def _fit_crop_box(
    actual_pixels: Array, image: Image.Image, crop_window: CropWindow, resample: Image.Resampling
) -> Box:
    """Return the crop box, each edge fitted to `actual_pixels` by Gauss-Newton (Lucas-Kanade)."""
    (height, width) = crop_window.size
    box = np.array(crop_window.compute_box(image.height, image.width))
    y, x = np.mgrid[0 : 1 : height * 1j, 0 : 1 : width * 1j]
    pixel_pitch = np.tile((box[2:] - box[:2]) / (width, height), 2)
    for _ in range(6):
        reference_luminance = pil_to_array(
            image.resize((width, height), resample, tuple(box))
        ).mean(axis=-1)
        dy, dx = np.gradient(reference_luminance)
        jacobian = np.stack([dx * (1 - x), dy * (1 - y), dx * x, dy * y], axis=-1)
        edge_updates = np.linalg.lstsq(
            jacobian.reshape(-1, 4), (actual_pixels.mean(axis=-1) - reference_luminance).ravel()
        )[0]
        box = (box + pixel_pitch * edge_updates.clip(-1, 1)).clip(0, image.size * 2)
        if (box[2:] <= box[:2]).any():
            return crop_window.compute_box(image.height, image.width)
    return tuple(box.tolist())


def _compute_downscale_factor(image: Image.Image, crop_window: CropWindow) -> float:
    return max(image.height / crop_window.resize_size[0], image.width / crop_window.resize_size[1])


def _iter_smooth_resizes(
    image: Image.Image, crop_window: CropWindow, box: Box | None = None
) -> Iterator[tuple[str, Image.Image]]:
    """Yield (filter name, crop) for each antialiased filter. `box` overrides the window's box."""
    for resample in _SMOOTH_FILTERS:
        # Unless it downscales, BOX is nearest neighbor.
        if resample != Image.Resampling.BOX or _compute_downscale_factor(image, crop_window) > 1:
            yield (
                _get_filter_name(resample),
                image.resize(crop_window.size[::-1], resample, box)
                if box
                else crop_window.crop_image(image, resample),
            )


def _iter_aliased_resizes(
    image: Image.Image, crop_window: CropWindow
) -> Iterator[tuple[str, Image.Image]]:
    yield _NEAREST_FILTER, crop_window.crop_image(image, Image.Resampling.NEAREST)
    # OpenCV and torch interpolate without antialiasing by default.
    if _compute_downscale_factor(image, crop_window) > 1.1:
        for filter_name in ("bilinear", "bicubic"):
            candidate_image = _resize_without_antialiasing(image, crop_window, filter_name)
            yield f"{filter_name} with no antialiasing", candidate_image
    size = crop_window.size[::-1]
    # Their nearest filter rounds down, which can offset the fitted crop window by a pixel.
    for variant_window in crop_window.iter_rounding_variants():
        box = np.array(variant_window.compute_box(image.height, image.width))
        box += 1e-6 - np.tile((box[2:] - box[:2]) / size / 2, 2)
        yield _NEAREST_FILTER, image.transform(size, Image.Transform.EXTENT, box.tolist())


def _resize_without_antialiasing(
    image: Image.Image, crop_window: CropWindow, filter_name: str
) -> Image.Image:
    """Return the crop as torch and OpenCV interpolate it: from the nearest source pixels alone."""
    pixels = pil_to_array(image)
    for start, length, resized_length in zip(
        crop_window.top_left, crop_window.size, crop_window.resize_size
    ):
        positions = (start + np.arange(length) + 0.5) * len(pixels) / resized_length - 0.5
        indices = np.floor(positions).astype(int)[:, None] + np.arange(-1, 3)
        distances = np.abs(indices - positions[:, None])
        cubic_weights = np.where(  # Keys' kernel with a = −0.75
            distances < 1,
            np.polyval((1.25, -2.25, 0, 1), distances),
            np.polyval((-0.75, 3.75, -6, 3), distances),
        )
        weights = cubic_weights if filter_name == "bicubic" else (1 - distances).clip(0)
        neighbors = pixels.take(indices, axis=0, mode="clip")
        pixels = np.einsum("ik,ikjc->jic", weights.astype(np.float32), neighbors)
    return Image.fromarray(to_uint8(pixels / 255)[..., 0 if image.mode == "L" else slice(3)])


def _iter_compressed_images(
    image: Image.Image, crop_window: CropWindow, preprocess_config: PreprocessConfig
) -> Iterator[tuple[int, Image.Image]]:
    """Yield (quality, image) for JPEG compression before the resize and after it."""

    def compress_jpeg(source_image: Image.Image, quality: int) -> Image.Image:
        buffer = io.BytesIO()
        source_image.save(buffer, "JPEG", quality=quality)
        return Image.open(buffer)

    cropped_image = crop_window.crop_image(image, preprocess_config.resample)
    for quality in _JPEG_QUALITIES:
        yield (
            quality,
            crop_window.crop_image(compress_jpeg(image, quality), preprocess_config.resample),
        )
        yield quality, compress_jpeg(cropped_image, quality)


def _compute_gradient_energy(pixels: Array) -> float:
    energies = (np.square(np.diff(pixels.astype(float), axis=axis)).mean() for axis in (0, 1))
    return sum(energies) + 1e-12
