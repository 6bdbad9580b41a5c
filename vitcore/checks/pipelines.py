"""Comparison of two preprocessing pipelines from their tensors for the same image."""

from dataclasses import replace

import numpy as np

from vitcore.arrays import Array
from vitcore.checks import pipeline_geometry, tensors
from vitcore.checks.diagnosis import Diagnosis, Finding
from vitcore.checks.geometry_search import FULL_BOX, orient_pixels
from vitcore.checks.image_match import ImageMatch, match_images
from vitcore.checks.pipeline_geometry import PaddedImage
from vitcore.checks.pipeline_values import (
    compare_detail,
    compare_normalization,
    infer_normalization,
)
from vitcore.checks.rotation import find_rotation
from vitcore.checks.sensitivity import is_flat, require_evidence
from vitcore.checks.value_faults import find_value_faults
from vitcore.parallel import limit_blas
from vitcore.validation import validate_arguments

_NAMES = ("Training", "Serving")
_GENERIC_FAULTS = ("tone curve", "color")
_FRAMING_FAULTS = ("crop", "squash", "letterboxed")
_MAX_PADDING_ERROR_LEVELS = 2
_NO_MATCH_FINDING = Finding(
    "no match",
    "They do not line up under any crop, padding, quarter turn or flip. Are they of the same "
    "photo, without random augmentation?",
)


@validate_arguments
@limit_blas()  # on a busy machine, BLAS threads make the many small products ten times slower
def compare_inputs(training: Array, serving: Array) -> Diagnosis:
    """Return a diagnosis of how the `serving` tensor differs from the `training` tensor.

    Both must be model inputs for the same images, in the same order, without random augmentation.
    """
    batches = tensors.to_hwc_batch(training, "training"), tensors.to_hwc_batch(serving, "serving")
    for name, batch in zip(_NAMES, batches):
        if finding := tensors.find_non_finite(batch, f"The {name.lower()} tensor"):
            return Diagnosis((finding,))
    shape_findings = tuple(
        pipeline_geometry.compare_shapes(training, serving, batches[0][0], batches[1][0])
    )
    if _is_reordered(*batches):
        cause = "The two batches hold the same images in different orders."
        return Diagnosis((*shape_findings, Finding("batch order", cause)))
    pair_count, batch_size = sorted(map(len, batches))
    diagnoses: dict[int, Diagnosis] = {}
    for index, pair in enumerate(zip(*batches)):
        if tensors.has_enough_failures(diagnoses):
            break
        diagnoses[index] = Diagnosis(tuple(_compare_images(*pair)))
    diagnosis = tensors.merge_batch_diagnoses(diagnoses, batch_size)
    diagnosis = replace(diagnosis, findings=shape_findings + diagnosis.findings)
    if pair_count < batch_size:
        reason = (
            f"{tensors.format_batch_indices(list(range(pair_count, batch_size)))}, because "
            f"training's batch size is {len(batches[0])} and serving's is {len(batches[1])} (pass "
            "the same images in both)"
        )
        diagnosis = replace(diagnosis, unchecked=(reason,))
    if diagnosis.findings:
        return diagnosis
    if diagnosis.ok:
        diagnosis = Diagnosis(overview="The two tensors hold the same values, up to rounding.")
    return require_evidence(diagnosis, map(_to_unit_range, batches[0][:pair_count]))


def _is_reordered(training_batch: Array, serving_batch: Array) -> bool:
    if training_batch.shape != serving_batch.shape or len(training_batch) == 1:
        return False
    training_hashes, serving_hashes = (
        [hash(pixels.tobytes()) for pixels in batch] for batch in (training_batch, serving_batch)
    )
    return training_hashes != serving_hashes and sorted(training_hashes) == sorted(serving_hashes)


def _to_unit_range(pixels: Array) -> Array:
    return infer_normalization(pixels).denormalize_tensor(pixels).astype(np.float32)


def _compare_images(training_pixels: Array, serving_pixels: Array) -> list[Finding]:
    """Return the findings for two (H, W, C) images, other than those about their shapes."""
    images = (training_pixels, serving_pixels)
    if training_pixels.shape == serving_pixels.shape:
        normalization = infer_normalization(training_pixels)
        training_levels, serving_levels = map(normalization.to_levels, images)
        if not compare_detail(training_levels, serving_levels, center_offset=np.zeros(2)):
            return []
    for name, pixels, other_pixels in zip(_NAMES, images, images[::-1]):
        if finding := tensors.find_degenerate_values(pixels, other_pixels, name):
            return [finding]
    if all(is_flat(_to_unit_range(pixels)) for pixels in images):
        means = [pixels[..., :3].mean(axis=(0, 1)) for pixels in images]
        cause = "Both tensors are flat, with different values. A photo with detail can show why."
        return [] if np.allclose(means[0], means[1], atol=0.01) else [Finding("values", cause)]

    training, serving = map(pipeline_geometry.split_padding, images)
    match = _match_contents(training, serving, "Serving")
    if match and (
        rotation := find_rotation(*match.registration.extract_overlap(training.content), "Serving")
    ):
        return [rotation]
    if not _is_explained(match):
        # A fault that destroys values, or scrambles axes, is found only from the intact side.
        reverse_match = _match_contents(serving, training, "Training")
        if reverse_match and _is_explained(reverse_match):
            findings = _describe_geometry(serving, training, reverse_match, _NAMES[::-1])
            if findings := findings + reverse_match.value_findings:
                return findings
    if match is None:
        return [_NO_MATCH_FINDING]
    findings = _describe_geometry(training, serving, match, _NAMES)
    if training_pixels.shape[2] != serving_pixels.shape[2]:
        return findings
    for name, pixels, other_pixels in zip(_NAMES, images, images[::-1]):
        if tensors.has_lost_color(pixels, other_pixels):
            return [*findings, Finding("grey", f"{name} is grey, and the other is in colour.")]
    is_same_frame = not any(finding.fault in _FRAMING_FAULTS for finding in findings)
    return findings + _compare_values(training, serving, match, is_same_frame)


def _is_explained(match: ImageMatch | None) -> bool:
    return match is not None and all(finding.fault != "values" for finding in match.value_findings)


def _match_contents(reference: PaddedImage, actual: PaddedImage, subject: str) -> ImageMatch | None:
    normalization = infer_normalization(reference.content)
    channel_indices = np.arange(actual.content.shape[2]) % 3
    mean_std = (
        normalization.mean[channel_indices].tolist(),
        normalization.std[channel_indices].tolist(),
    )
    return match_images(_to_unit_range(reference.content), actual.content, subject, mean_std)


def _describe_geometry(
    reference: PaddedImage, actual: PaddedImage, match: ImageMatch, names: tuple[str, ...]
) -> list[Finding]:
    registration = match.registration
    return [
        *pipeline_geometry.describe_correction(registration, names[1]),
        *(
            pipeline_geometry.compare_padding(reference, actual, registration.orientation, names)
            or pipeline_geometry.describe_framing(registration, reference.content.shape, names)
        ),
    ]


def _compare_values(
    training: PaddedImage, serving: PaddedImage, match: ImageMatch, is_same_frame: bool
) -> list[Finding]:
    registration = match.registration
    is_aligned = is_same_frame and training.content.shape == registration.pixels.shape
    overlap_registration = replace(registration, box=FULL_BOX) if is_aligned else registration
    training_overlap, serving_overlap = overlap_registration.extract_overlap(training.content)
    value_findings = match.value_findings
    if not value_findings or value_findings[-1].fault in _GENERIC_FAULTS:
        reverse_findings = find_value_faults(
            _to_unit_range(serving_overlap), training_overlap, "Training"
        )
        if reverse_findings and reverse_findings[-1].fault not in _GENERIC_FAULTS:
            value_findings = reverse_findings
    if value_findings:
        return value_findings
    findings, revert_values = compare_normalization(training_overlap, serving_overlap, is_aligned)
    if not is_same_frame:
        return findings
    to_levels = infer_normalization(training.content).to_levels
    if training.padding_value is not None and serving.padding_value is not None:
        difference = to_levels(revert_values(serving.padding_value)) - to_levels(
            training.padding_value
        )
        if np.abs(difference).max() > _MAX_PADDING_ERROR_LEVELS:
            return [*findings, Finding("letterboxed", "They fill the bars with different values.")]
    oriented_pixels = orient_pixels(serving.pixels, registration.orientation)
    if is_aligned and registration.reshape_bug:
        training_pixels, serving_pixels = training.content, registration.pixels
    elif training.pixels.shape == oriented_pixels.shape:
        training_pixels, serving_pixels = training.pixels, oriented_pixels
    else:
        return findings
    center_offset = pipeline_geometry.compute_center_offset(registration, training.content.shape)
    levels = to_levels(training_pixels), to_levels(revert_values(serving_pixels))
    return findings + compare_detail(*levels, center_offset)
