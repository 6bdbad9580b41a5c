"""Input tensors: their layout, their batch axis, and faults that prevent any alignment."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from vitcore.arrays import Array, normalize_rows
from vitcore.checks.diagnosis import Diagnosis, Finding
from vitcore.errors import InputError
from vitcore.validation import validate_array

_CHANNEL_COUNTS = (1, 3, 4)
_MAX_ABS_VALUE = 1e15  # the square of a larger value can overflow float32
_MAX_FAILURE_COUNT = 4
_MAX_CAST_VALUE_COUNT = 8  # per channel; normalized values span at most five integers


def to_hwc_batch(tensor: Any, parameter_name: str = "tensor") -> Array:
    """Return (B, H, W, C) float32 from a channels-first or channels-last image or batch."""
    array = validate_array(parameter_name, tensor)
    batch = array[..., None] if array.ndim == 2 and len(set(array.shape)) == 1 else array
    batch = batch[None] if batch.ndim == 3 else batch
    if batch.ndim == 4 and batch.shape[3] not in _CHANNEL_COUNTS:
        batch = batch.transpose(0, 2, 3, 1)
    is_image = batch.ndim == 4 and batch.shape[3] in _CHANNEL_COUNTS and min(batch.shape[1:3]) > 1
    if not is_image or not len(batch):
        raise InputError(
            f"{parameter_name} has shape {array.shape}; expected (height, width, channels) or "
            "(channels, height, width), with or without a nonempty batch axis."
        )
    with np.errstate(over="ignore"):
        return batch.astype(np.float32, copy=False)


def find_non_finite(batch: Array, subject: str) -> Finding | None:
    """Return a finding if an image of the (B, H, W, C) `batch` holds NaN or infinity."""
    indices = [
        index for index, pixels in enumerate(batch) if not np.abs(pixels).max() < _MAX_ABS_VALUE
    ]
    if not indices:
        return None
    location = f" at {format_batch_indices(indices)}" if len(batch) > 1 else ""
    return Finding("not finite", f"{subject} holds NaN or infinity{location}. Is a std zero?")


def find_degenerate_values(pixels: Array, reference_pixels: Array, subject: str) -> Finding | None:
    """Return a finding if (H, W, C) `pixels` lost most of the values of `reference_pixels`."""
    value_count, reference_value_count = map(_count_channel_values, (pixels, reference_pixels))
    is_uniform = (
        _compute_mode_fraction(pixels) > 0.95 > 1.2 * _compute_mode_fraction(reference_pixels)
    )
    if is_uniform and np.median(pixels[..., 0]) > 0.99:
        return Finding(
            "clipped",
            f"{subject} is nearly all white, and the photo is not. Its values were clipped, as "
            'clip(0, 1) does to 0–255 values, or convert("RGB") to a 16-bit or float file.',
            "Scale them first.",
        )
    values = np.unique(pixels) if value_count <= _MAX_CAST_VALUE_COUNT else None
    if values is None or reference_value_count <= 2 * value_count:
        return None
    values_text = ", ".join(f"{value + 0:.3g}" for value in values)
    if value_count == 1:  # a cast is only one of the causes, so it does not name the fault
        return Finding(
            "constant",
            f"{subject} holds nothing but {values_text}: the image was never copied into it, or "
            "its values were all rounded to one integer.",
        )
    if not (values % 1).any() or (value_count == 2 and reference_value_count > 16):
        return Finding(
            "integer cast",
            f"{subject} holds nothing but {values_text}: it was cast to integers after it was "
            "scaled, or divided with //.",
            "Keep it float32.",
        )
    return None


def is_grayscale(pixels: Array) -> bool:
    """Return True if (H, W, 3) `pixels` has channels that differ only by scale and offset."""
    return pixels.shape[2] == 3 and _compute_colorfulness(pixels) < 1e-6


def has_lost_color(pixels: Array, reference_pixels: Array) -> bool:
    return (
        is_grayscale(pixels)
        and reference_pixels.shape[2] == 3
        and _compute_colorfulness(reference_pixels) > 1e-3
    )


def format_batch_indices(indices: list[int]) -> str:
    suffix = f" and {len(indices) - 6} more" if len(indices) > 6 else ""
    noun = "batch index" if len(indices) == 1 else "batch indices"
    return f"{noun} {', '.join(map(str, indices[:6]))}{suffix}"


def has_enough_failures(diagnoses: Mapping[int, Diagnosis]) -> bool:
    """Return True if the rest of the batch can be skipped: each failure costs a slow search."""
    return sum(bool(diagnosis.findings) for diagnosis in diagnoses.values()) >= _MAX_FAILURE_COUNT


def merge_batch_diagnoses(diagnoses: Mapping[int, Diagnosis], batch_size: int) -> Diagnosis:
    """Return one diagnosis for `diagnoses`, by batch index, with each fault reported once."""
    if batch_size == 1:
        return diagnoses[0]
    findings = []
    for fault in _deduplicate(fault for item in diagnoses.values() for fault in item.faults):
        indices = [index for index, item in diagnoses.items() if fault in item.faults]
        findings += [
            replace(finding, cause=f"At {format_batch_indices(indices)}: {finding.cause}")
            for finding in diagnoses[indices[0]].findings
            if finding.fault == fault
        ]
    unchecked = _deduplicate(reason for item in diagnoses.values() for reason in item.unchecked)
    first_diagnosis = diagnoses[min(diagnoses)]
    notes: tuple[str, ...] = () if findings and first_diagnosis.ok else first_diagnosis.notes
    if has_enough_failures(diagnoses) and max(diagnoses) + 1 < batch_size:
        notes += (f"The check stopped after batch index {max(diagnoses)}.",)
    overview = "" if findings or unchecked else first_diagnosis.overview
    return Diagnosis(tuple(findings), overview, notes, unchecked=unchecked)


def _deduplicate(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(texts))


def _count_channel_values(pixels: Array) -> int:
    """Return the maximum number of distinct values in a channel."""
    return max(len(np.unique(plane)) for plane in np.moveaxis(pixels, -1, 0))


def _compute_mode_fraction(pixels: Array) -> float:
    """Return the fraction of pixels that have the median channel sum, up to rounding."""
    channel_sums = pixels.sum(axis=-1, dtype=float)
    differences = np.abs(channel_sums - np.median(channel_sums))
    return float((differences <= 1e-4 * np.ptp(channel_sums)).mean())


def _compute_colorfulness(pixels: Array) -> float:
    """Return 1 − the minimum correlation between the channels of (H, W, 3) `pixels`."""
    samples = pixels[:: max(1, len(pixels) // 64)].reshape(-1, 3).astype(float)
    channels = normalize_rows((samples - samples.mean(axis=0)).T)
    return float(1 - (channels @ channels.T).min())
