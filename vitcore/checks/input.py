"""Comparison of a pipeline's tensor with the preprocessing in a checkpoint's config."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
from PIL import Image

from vitcore.arrays import Array
from vitcore.checks import tensors
from vitcore.checks.alignment import Alignment, find_alignment, fit_alignment
from vitcore.checks.diagnosis import Diagnosis, Finding
from vitcore.checks.geometry_search import make_thumbnail
from vitcore.checks.image_artifacts import detect_artifacts
from vitcore.checks.normalization import Normalization, fit_normalization, format_mean_std
from vitcore.checks.rotation import find_rotation
from vitcore.checks.sensitivity import is_flat, require_evidence
from vitcore.checks.value_faults import compute_rms, find_value_faults
from vitcore.errors import InputError
from vitcore.images import ImageLike, to_image_array
from vitcore.images.preprocess import PreprocessConfig, pil_to_array, to_uint8
from vitcore.model import Model
from vitcore.parallel import limit_blas
from vitcore.validation import validate_arguments

_SUBJECT = "The tensor"
_MAX_FLAT_ERROR_LEVELS = 4.0
_NO_MATCH = Diagnosis.from_fault(
    "no match",
    "The tensor does not line up with this photo under any crop, padding, quarter turn or flip. It "
    "may come from another photo, a very small crop, or a rotation by another angle.",
)


@validate_arguments
@limit_blas()  # on a busy machine, BLAS threads make the many small products ten times slower
def check_input(tensor: Array, image: ImageLike | Sequence[ImageLike], model: Model) -> Diagnosis:
    """Return a diagnosis of `tensor` against the input that `model` expects for `image`.

    For a batch of different images, `image` is a list with one image for each batch index.
    """
    batch, images = tensors.to_hwc_batch(tensor), _list_images(image)
    if len(images) not in (1, len(batch)):
        raise InputError(
            f"image has {len(images)} images; expected 1, or the batch size {len(batch)}."
        )
    shared_image = to_image_array(images[0]) if len(images) == 1 else None
    if finding := tensors.find_non_finite(batch, _SUBJECT):
        return Diagnosis((finding,))

    diagnoses: dict[int, Diagnosis] = {}
    expected_images: list[Array] = []
    unmatched_indices: list[int] = []
    for index, pixels in enumerate(batch):
        if tensors.has_enough_failures(diagnoses):
            break
        is_repeated_image = shared_image is not None and index > 0
        if is_repeated_image and np.array_equal(pixels, batch[0]):
            diagnoses[index] = diagnoses[0]
            continue
        source_image = to_image_array(images[index]) if shared_image is None else shared_image
        preprocess_config = model.resolve_preprocess_config(source_image)
        if not is_repeated_image:
            expected_images.append(to_uint8(preprocess_config.resize_and_crop(source_image)))
        if finding := _find_degenerate_tensor(pixels, expected_images[-1]):
            diagnoses[index] = Diagnosis((finding,))
        elif is_flat(expected_images[-1] / 255):
            diagnoses[index] = _diagnose_flat_image(pixels, expected_images[-1], preprocess_config)
        elif unmatched_indices:  # the batch holds other photos, and each search is slow
            unmatched_indices.append(index)
        else:
            diagnosis = _diagnose_pixels(pixels, source_image, preprocess_config)
            if is_repeated_image and diagnosis is _NO_MATCH:
                unmatched_indices.append(index)
            else:
                diagnoses[index] = diagnosis
    diagnosis = tensors.merge_batch_diagnoses(diagnoses, len(batch))
    if unmatched_indices:
        reason = (
            f"{tensors.format_batch_indices(unmatched_indices)}, because the batch holds more than "
            "this photo (check one image at a time, or pass image= a list with one for each index)"
        )
        diagnosis = replace(diagnosis, overview="", unchecked=(*diagnosis.unchecked, reason))
    return require_evidence(diagnosis, (pixels / 255 for pixels in expected_images))


def _list_images(image: ImageLike | Sequence[ImageLike]) -> list[Any]:
    is_list = isinstance(image, list | tuple) and not any(isinstance(item, list) for item in image)
    is_batch = isinstance(image, np.ndarray) and image.ndim == 4
    return list(cast(Sequence[ImageLike], image)) if is_list or is_batch else [image]


def _find_degenerate_tensor(pixels: Array, expected_pixels: Array) -> Finding | None:
    actual_channel_count, expected_channel_count = pixels.shape[-1], expected_pixels.shape[-1]
    if actual_channel_count != expected_channel_count:
        image_mode = "L" if expected_channel_count == 1 else "RGB"
        cause = (
            f"The tensor's channels number {actual_channel_count}, not {expected_channel_count}."
        )
        return Finding("channels", cause, f'Add .convert("{image_mode}").')
    if is_flat(expected_pixels / 255):
        return None
    if finding := tensors.find_degenerate_values(pixels, expected_pixels, _SUBJECT):
        return finding
    if tensors.has_lost_color(pixels, expected_pixels):
        return Finding("grey", "The tensor is grey and the photo is not: the colour was dropped.")
    return None


def _diagnose_flat_image(
    pixels: Array, expected_pixels: Array, preprocess_config: PreprocessConfig
) -> Diagnosis:
    """Return a diagnosis for a flat image, which can show a fault but not its cause."""
    findings = _check_size(pixels, preprocess_config)
    levels = 255 * (pixels * preprocess_config.std + preprocess_config.mean)
    error_levels = compute_rms(levels - expected_pixels.mean(axis=(0, 1)))
    if error_levels > _MAX_FLAT_ERROR_LEVELS:
        cause = f"The tensor differs from the expected input by {error_levels:.0f} of 255 levels."
        findings.append(Finding("values", cause))
    return Diagnosis(tuple(findings))


def _diagnose_pixels(pixels: Array, image: Array, preprocess_config: PreprocessConfig) -> Diagnosis:
    original_image_size = getattr(image, "original_size", None) or image.shape[:2]
    decodings = [
        (note, decoding.convert("L" if pixels.shape[2] == 1 else "RGB"))
        for note, decoding in _iter_decodings(image)
    ]
    coarse_alignment, best_image = min(
        (
            (
                find_alignment(pixels, decoded_image, original_image_size, preprocess_config),
                decoded_image,
            )
            for _, decoded_image in decodings
        ),
        key=lambda alignment_and_image: alignment_and_image[0].error,
    )
    alignment, value_findings = fit_alignment(
        pixels, coarse_alignment, best_image, preprocess_config, _SUBJECT
    )
    if alignment is None:
        return _NO_MATCH
    _, normalization, decoding_note, decoded_image = min(
        (
            (
                *_fit_aligned_normalization(alignment, decoded_image, preprocess_config),
                note,
                decoded_image,
            )
            for note, decoded_image in decodings
        ),
        key=lambda candidate: candidate[0],
    )
    crop_window = alignment.crop_window.remove_padding()
    reference_image = crop_window.crop_image(decoded_image, preprocess_config.resample)
    reference_pixels = pil_to_array(reference_image) / np.float32(255)
    if rotation := find_rotation(reference_pixels, alignment.unpadded_pixels, _SUBJECT):
        return Diagnosis((rotation,))
    value_findings = find_value_faults(reference_pixels, alignment.unpadded_pixels, _SUBJECT) or (
        value_findings if len(decodings) == 1 else []
    )
    findings = alignment.findings + (value_findings or normalization.findings)
    artifacts = Diagnosis()
    # After a geometric fault, the crop window is too imprecise.
    if not alignment.findings and not value_findings:
        artifacts = detect_artifacts(
            255 * normalization.denormalize_tensor(alignment.unpadded_pixels),
            decoded_image,
            original_image_size,
            crop_window,
            preprocess_config,
        )
    findings += [*artifacts.findings, *_check_size(alignment.pixels, preprocess_config)]

    notes = [*artifacts.notes, *filter(None, [decoding_note])]
    is_passed = not findings and not artifacts.unchecked
    if is_passed and image.shape[0] == image.shape[1]:
        notes.append("This photo is square, so a squash and a crop give the same tensor for it.")
    if is_passed and crop_window.resize_size == image.shape[:2]:
        notes.append("This photo needs no resize, so every resize filter gives this tensor for it.")
    overview = _format_success_message(preprocess_config) if is_passed else ""
    return Diagnosis(tuple(findings), overview, tuple(notes), unchecked=artifacts.unchecked)


def _check_size(pixels: Array, preprocess_config: PreprocessConfig) -> list[Finding]:
    input_size = preprocess_config.input_size
    if pixels.shape[:2] in (
        input_size,
        tuple(np.add(input_size, preprocess_config.patch_remainder)),
    ):
        return []
    cause = "The tensor is {}×{}; the checkpoint expects {}×{}."
    return [Finding("size", cause.format(*pixels.shape[:2], *input_size))]


def _format_success_message(preprocess_config: PreprocessConfig) -> str:
    return (
        "The tensor matches the config: the right channels, upright, rightly framed, with "
        f"{format_mean_std(preprocess_config.mean, preprocess_config.std)}. A config can differ "
        "from what training used."
    )


def _iter_decodings(image: Array) -> Iterator[tuple[str, Image.Image]]:
    """Yield (note, image) for each valid decoding of the file, starting with vitcore's."""
    yield "", Image.fromarray(to_uint8(image))
    raw_pixels = getattr(image, "raw_pixels", None)
    if raw_pixels is None:
        return
    raw_image = Image.fromarray(raw_pixels)
    training_note = "That is right if training did the same."
    unconverted_note = (
        f"It takes the file's colours as stored, unconverted, as most code does. {training_note}"
    )
    if raw_image.mode == "RGB":
        yield unconverted_note, raw_image
        return
    dropped_alpha_note = (
        f"It drops the file's transparency, and shows what lies under it. {training_note}"
    )
    yield dropped_alpha_note, raw_image.convert("RGB")
    for background_color, note in [
        ("white", unconverted_note),
        ("black", f"It fills transparency with black. {training_note}"),
    ]:
        yield (
            note,
            Image.alpha_composite(Image.new("RGBA", raw_image.size, background_color), raw_image),
        )


def _fit_aligned_normalization(
    alignment: Alignment, decoded_image: Image.Image, preprocess_config: PreprocessConfig
) -> tuple[float, Normalization]:
    """Return (penalized RMSE, normalization) for the best fit to `decoded_image`."""
    crop_window = alignment.crop_window.remove_padding()
    reference_pixels = (
        pil_to_array(crop_window.crop_image(decoded_image, preprocess_config.resample)) / 255
    )
    thumbnail_size = max(2, min(14, min(*reference_pixels.shape[:2], *decoded_image.size) // 4))
    actual_thumbnail = make_thumbnail(alignment.unpadded_pixels, thumbnail_size)
    reference_pixels = make_thumbnail(reference_pixels, thumbnail_size)
    normalization = fit_normalization(actual_thumbnail, reference_pixels, preprocess_config)
    rmse = np.sqrt(
        np.mean((normalization.denormalize_tensor(actual_thumbnail) - reference_pixels) ** 2)
    )
    return float(rmse + 1e-3) * 1.15 ** len(normalization.findings), normalization
