"""Differences of channel order, normalization and detail between two pipelines' tensors."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np

from vitcore.arrays import Array
from vitcore.checks.bugs import MEAN_STD_PRESETS
from vitcore.checks.diagnosis import Finding
from vitcore.checks.geometry_search import resize_region
from vitcore.checks.image_artifacts import MAX_ROUNDING_LEVELS, describe_local_difference
from vitcore.checks.value_faults import LEVEL, compute_rms


@dataclass(frozen=True)
class KnownNormalization:
    description: str
    mean: Array
    std: Array
    fault: str = ""  # the name of the mistake, if this is never intended

    def denormalize_tensor(self, pixels: Array) -> Array:
        channel_indices = np.arange(pixels.shape[-1]) % 3
        return pixels * self.std[channel_indices] + self.mean[channel_indices]

    def to_levels(self, pixels: Array) -> Array:
        return 255 * self.denormalize_tensor(pixels)


def _list_known_normalizations() -> list[KnownNormalization]:
    """Return the common normalizations, then their mistaken variants."""
    zeros, ones = np.zeros(3), np.ones(3)
    presets = [
        KnownNormalization(f"the {name} statistics", *np.array(mean_std))
        for name, mean_std in MEAN_STD_PRESETS.items()
    ]
    normalizations = [
        KnownNormalization("0–1 values, not normalised", zeros, ones),
        KnownNormalization("0–255 values", zeros, ones / 255, "0–255"),
        *presets,
        KnownNormalization("values divided by 255 twice", zeros, ones * 255, "rescaled twice"),
    ]
    for preset in presets:
        text, mean, std = preset.description, preset.mean, preset.std
        normalizations += [
            KnownNormalization(f"{text} on 0–255 values", mean / 255, std / 255, "0–255"),
            KnownNormalization(
                f"{text} on values divided by 255 twice", mean * 255, std * 255, "rescaled twice"
            ),
            KnownNormalization(f"{text} twice", mean + mean * std, std**2, "normalised twice"),
        ]
    return normalizations


_KNOWN_NORMALIZATIONS = _list_known_normalizations()


def list_plausible_normalizations(pixels: Array) -> list[KnownNormalization]:
    """Return the normalizations under which (H, W, C) `pixels` is an image, likeliest first.

    The likeliest restores whole 8-bit levels, or else the widest range.
    """
    samples = pixels[:: 1 + len(pixels) // 48, :: 1 + pixels.shape[1] // 48]
    samples = samples.reshape(-1, pixels.shape[2]).astype(float)
    ranked_normalizations = []
    for normalization in _KNOWN_NORMALIZATIONS:
        levels = normalization.to_levels(samples)
        low_level, high_level = np.quantile(levels, (0.005, 0.995))  # bicubic filters overshoot
        if low_level > -8 and high_level < 263 and high_level > 2:
            is_quantized = np.abs(levels - np.rint(levels)).mean() < 0.05
            if is_quantized or high_level - low_level > 12:
                rank = (not is_quantized, bool(normalization.fault), low_level - high_level)
                ranked_normalizations.append((rank, normalization))
    ranked_normalizations.sort(key=lambda rank_and_normalization: rank_and_normalization[0])
    return [normalization for _, normalization in ranked_normalizations]


def infer_normalization(pixels: Array) -> KnownNormalization:
    """Return the likeliest normalization of `pixels`, or the one that maps its range to [0, 1]."""
    if normalizations := list_plausible_normalizations(pixels):
        return normalizations[0]
    value_range = float(np.ptp(pixels)) or 1
    return KnownNormalization(
        "", np.full(3, -pixels.min() / value_range), np.full(3, 1 / value_range)
    )


def compare_normalization(
    training_pixels: Array, serving_pixels: Array, is_exactly_aligned: bool
) -> tuple[list[Finding], Callable[[Array], Array]]:
    """Return the findings for aligned images, and a map from serving's values to training's."""
    training_samples, serving_samples = (
        resize_region(pixels, (16, 16)).reshape(16 * 16, -1).astype(float)
        for pixels in (training_pixels, serving_pixels)
    )
    channel_count = training_samples.shape[1]

    def standardize_channels(samples: Array) -> Array:
        return (samples - samples.mean(axis=0)) / (samples.std(axis=0) + 1e-30)

    bgr_order = [2, 1, 0, 3][:channel_count] if channel_count >= 3 else [0]
    rgb_error, bgr_error = (
        compute_rms(standardize_channels(training_samples) - standardize_channels(samples))
        for samples in (serving_samples, serving_samples[:, bgr_order])
    )
    # If the channels are correlated, only their means and scales show the order.
    direct_rgb_error, direct_bgr_error = (
        compute_rms(training_samples - samples)
        for samples in (serving_samples, serving_samples[:, bgr_order])
    )
    is_bgr = bgr_error < 0.7 * rgb_error - 1e-4 or direct_bgr_error < 0.2 * direct_rgb_error
    channel_order = bgr_order if is_bgr else list(range(channel_count))
    serving_samples, findings = serving_samples[:, channel_order], []
    if is_bgr:
        cause = "Their channels are in opposite orders: one is BGR, as OpenCV reads."
        findings.append(Finding("BGR", cause))
    training_std = training_samples.std(axis=0)
    is_varying = training_std > 1e-5 * np.abs(training_samples).max()
    scale = np.where(is_varying, serving_samples.std(axis=0) / (training_std + 1e-30), 1)
    offset = serving_samples.mean(axis=0) - scale * training_samples.mean(axis=0)
    level = LEVEL / infer_normalization(training_pixels).std.mean() * scale.mean()
    # Compression or sharpening also moves the fit, but by no more than its residual.
    fit_rmse = compute_rms(training_samples * scale + offset - serving_samples)
    tolerance = max(level * (1.0 if is_exactly_aligned else 2.5), 2 * fit_rmse)

    def compute_affine_error(candidate_scale: Array, candidate_offset: Array) -> float:
        return compute_rms(training_samples * (candidate_scale - scale) + candidate_offset - offset)

    if compute_affine_error(np.ones(1), np.zeros(1)) <= tolerance:
        return findings, lambda pixels: pixels[..., channel_order]

    def revert_values(pixels: Array) -> Array:
        return (pixels[..., channel_order] - offset) / np.maximum(scale, 1e-30)

    formula_text = ", ".join(f"{factor:.3g}·t {term:+.3g}" for factor, term in zip(scale, offset))
    cause = f"Where training has t, serving's channels have {formula_text}."
    matches = []
    for training, serving, channel_step in product(
        list_plausible_normalizations(training_pixels) if channel_count < 4 else [],
        _KNOWN_NORMALIZATIONS,
        (1, -1) if is_bgr else (1,),  # a BGR swap can occur after or before normalization
    ):
        training_mean, training_std = training.mean[:channel_count], training.std[:channel_count]
        mean, std = (
            values[::channel_step][:channel_count] for values in (serving.mean, serving.std)
        )
        error = compute_affine_error(training_std / std, (training_mean - mean) / std)
        if error < tolerance:
            matches.append((round(2 * error / tolerance), training, serving))
    if not matches:
        fault = "statistics" if 1 / 30 < scale.mean() < 30 else "0–255"
        return [*findings, Finding(fault, cause)], revert_values
    _, training, serving = min(matches, key=lambda match: match[0])
    if training is not serving:
        fault = (serving.fault or training.fault) if serving.fault != training.fault else ""
        cause = (
            f"Training uses {training.description}, and serving uses {serving.description}. {cause}"
        )
        findings.append(Finding(fault or "statistics", cause))
    return findings, revert_values


def compare_detail(
    training_levels: Array, serving_levels: Array, center_offset: Array
) -> list[Finding]:
    """Return a finding if two (H, W, C) images, in 8-bit levels, differ beyond rounding."""
    difference = serving_levels - training_levels
    rmse_levels = compute_rms(difference)
    if cause := describe_local_difference(difference):
        return [Finding("detail", f"Serving matches elsewhere. {cause}")]
    if rmse_levels < MAX_ROUNDING_LEVELS:
        return []
    prefix = f"Fine detail differs by {rmse_levels:.1f} levels in 255, and serving is"
    training_roughness, serving_roughness = (
        np.abs(np.diff(levels, min(2, len(levels) - 1), axis=0)).mean()
        for levels in (training_levels, serving_levels)
    )
    if serving_roughness > 1.05 * training_roughness:
        cause = "rougher. Look for another resize filter, no antialiasing, sharpening or noise."
    elif serving_roughness < 0.95 * training_roughness:
        cause = "smoother. Look for another resize filter, antialiasing, blur or JPEG compression."
    elif np.abs(center_offset).max() > 0.3:
        cause = (
            f"shifted by {center_offset[1]:+.1f} pixels in x and {center_offset[0]:+.1f} in y. "
            "Look for a resize or a crop that is rounded differently."
        )
    else:
        cause = "about as sharp. Look for another resize filter or JPEG compression."
    return [Finding("detail", f"{prefix} {cause}")]
