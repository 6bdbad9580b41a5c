"""Estimation of the channel order, mean and std that map an image to a tensor."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vitcore.arrays import Array
from vitcore.checks.bugs import MEAN_STD_PRESETS, PIPELINE_BUGS
from vitcore.checks.diagnosis import Finding
from vitcore.images.preprocess import PreprocessConfig

_MAX_PRESET_RMSE = 0.005  # for values in [0, 1]
_MAX_GAIN_ERROR = 0.006  # above the 0.4% of (x − 128) / 128 in place of x / 127.5 − 1
_MIN_SIGNIFICANT_RATIO = 3  # of the RMSE due to the gain to the free fit's RMSE
BGR_FINDING = Finding("BGR", "The channels are BGR, as OpenCV reads them.", "Reverse them to RGB.")


@dataclass(frozen=True)
class Normalization:
    findings: list[Finding]
    mean: Array
    std: Array

    def denormalize_tensor(self, tensor: Array) -> Array:
        """Return `tensor` as RGB values in [0, 1]."""
        return tensor[..., :: -1 if BGR_FINDING in self.findings else 1] * self.std + self.mean


def fit_normalization(
    tensor: Array, image: Array, preprocess_config: PreprocessConfig
) -> Normalization:
    """Return the normalization that best maps `image` to `tensor`, both (H, W, C).

    They must be aligned, and downscaled enough that the resize filter has no effect.
    """
    channel_count = image.shape[-1]
    tensor, image = tensor.reshape(-1, channel_count), image.reshape(-1, channel_count)
    fitted_candidates, known_candidates = [], []
    for order_findings, reordered_tensor in [([], tensor), ([BGR_FINDING], tensor[:, ::-1])]:
        std = image.std(axis=0) / np.maximum(reordered_tensor.std(axis=0), 1e-12)
        mean = image.mean(axis=0) - reordered_tensor.mean(axis=0) * std
        estimate_text = format_mean_std(mean, std, digit_count=2)
        message = (
            f"It is normalised with about {estimate_text}; {_format_expectation(preprocess_config)}"
        )
        findings = [*order_findings, Finding("statistics", message)]
        fitted_candidates.append(Normalization(findings, mean, std))
        for findings, mean, std in _iter_known_normalizations(preprocess_config):
            # A BGR swap can occur after or before normalization.
            channel_steps = (1, -1) if order_findings else (1,)
            known_candidates += [
                Normalization(order_findings + findings, mean[::channel_step], std[::channel_step])
                for channel_step in channel_steps
            ]

    def compute_rmse(normalization: Normalization) -> float:
        return float(np.sqrt(np.mean((normalization.denormalize_tensor(tensor) - image) ** 2)))

    def compute_cost(normalization: Normalization) -> float:
        return (compute_rmse(normalization) + 1e-3) * 1.15 ** len(normalization.findings)

    best_fit = min(fitted_candidates, key=compute_cost)
    best_preset_fit = min(known_candidates, key=compute_cost)
    fit_rmse, preset_rmse = compute_rmse(best_fit), compute_rmse(best_preset_fit)
    if preset_rmse**2 - fit_rmse**2 >= max(_MAX_PRESET_RMSE, fit_rmse) ** 2:
        return best_fit
    if best_preset_fit.findings or not image.var(axis=0).any():
        return best_preset_fit
    # A gain error of 1% is within the RMSE tolerance, but measurable if the free fit is exact.
    gain_residuals = best_preset_fit.denormalize_tensor(tensor) - best_fit.denormalize_tensor(
        tensor
    )
    gain_rmse = np.sqrt(gain_residuals.var(axis=0).mean())
    gain_error = gain_rmse / np.sqrt(image.var(axis=0).mean())
    if gain_error < _MAX_GAIN_ERROR or gain_rmse < _MIN_SIGNIFICANT_RATIO * fit_rmse:
        return best_preset_fit
    cause = (
        f"Its contrast is off by {gain_error:.1%}, as after per-image min-max scaling or a "
        f"mistyped constant: it has {format_mean_std(best_fit.mean, best_fit.std)}; "
        f"{_format_expectation(preprocess_config)}"
    )
    return replace(best_fit, findings=[Finding("statistics", cause)])


def format_mean_std(mean: Any, std: Any, digit_count: int = 3) -> str:
    mean_text, std_text = (
        ", ".join(f"{value:.{digit_count}g}" for value in values) for values in (mean, std)
    )
    return f"mean ({mean_text}) and deviation ({std_text})"


def _iter_known_normalizations(
    preprocess_config: PreprocessConfig,
) -> Iterator[tuple[list[Finding], Array, Array]]:
    """Yield (findings, effective mean, effective std) for each known pipeline."""
    mean = np.array(preprocess_config.mean)
    std = np.array(preprocess_config.std)
    expected_text = _format_expectation(preprocess_config)
    unscaled_finding = Finding(
        "0–255", "The values were left in 0–255.", "Divide by 255 before normalising."
    )
    duplicate_fix = "Drop one of the two steps."
    findings_by_fault = {
        finding.fault: finding
        for finding in [
            unscaled_finding,
            Finding("not normalised", f"It is not normalised; {expected_text}"),
            Finding("normalised twice", "It is normalised twice.", duplicate_fix),
            Finding("rescaled twice", "It is divided by 255 twice.", duplicate_fix),
        ]
    }
    yield [], mean, std
    for bug in PIPELINE_BUGS.values():
        if bug.transform_mean_std and findings_by_fault.keys() >= set(bug.faults):
            buggy_mean, buggy_std = bug.transform_mean_std(mean, std)
            yield [findings_by_fault[fault] for fault in bug.faults], buggy_mean, buggy_std
    for preset_name, preset in MEAN_STD_PRESETS.items():
        preset_mean, preset_std = np.array(preset)[:, : len(mean)]
        message = (
            f"It is normalised with the {preset_name} statistics, {format_mean_std(*preset)}; "
            f"{expected_text}"
        )
        yield [Finding("statistics", message)], preset_mean, preset_std
        yield (
            [unscaled_finding, Finding("statistics", message)],
            preset_mean / 255,
            preset_std / 255,
        )


def _format_expectation(preprocess_config: PreprocessConfig) -> str:
    return (
        f"the checkpoint expects {format_mean_std(preprocess_config.mean, preprocess_config.std)}."
    )
