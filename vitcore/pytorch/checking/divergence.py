"""Search for the first step at which a recording differs from the reference model."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from vitcore.arrays import Array
from vitcore.checks.model_bugs import (
    forward_with_bugs,
)
from vitcore.model import Model
from vitcore.model.steps import split_step_name
from vitcore.pytorch import module_utils
from vitcore.pytorch.recording import RecordedCall, Recording

# Every ViT computes the anchor steps. Other steps may be fused, so they only localize a divergence.
_ANCHOR_STEPS = ("+positions", "attention.sum", "mlp.sum")
_INTERMEDIATE_STEPS = (
    "tokens",
    "norm",
    "weights",
    "mixed",
    "out",
    "hidden",
    "gelu",
    "final_norm",
    "readout",
)
_MIN_RELATIVE_ROUNDING_ERROR = 4e-7  # relative to a step's maximum magnitude


class _DivergenceError(Exception):
    pass


@dataclass(frozen=True)
class Divergence:
    """The first step at which the module's forward pass differs from the reference."""

    # The step counts up to the first mismatched anchor and up to the first mismatched step.
    matched_step_counts: tuple[int, int]
    step_name: str = ""  # empty if all steps match
    relative_error: float = 0  # relative to the step's maximum magnitude
    last_matching_call: RecordedCall | None = None  # the module's call for the last matching step


class ActivationIndex:
    """A module's recorded activations, searchable by sorted values so axis order is ignored."""

    def __init__(self, recording: Recording) -> None:
        self.output = module_utils.to_numpy(recording.output)
        self._calls_by_size: dict[int, list[tuple[RecordedCall, Array]]] = {}
        for call in recording.calls:
            if call.output.is_floating_point():
                fingerprint = self._compute_fingerprint(module_utils.to_numpy(call.output))
                self._calls_by_size.setdefault(call.output.numel(), []).append((call, fingerprint))

    @staticmethod
    def _compute_fingerprint(activation: Array) -> Array:
        return np.nan_to_num(
            [activation.min(), activation.max(), np.abs(activation).mean()],
            nan=1e30,
            posinf=1e30,
            neginf=-1e30,
        )

    def find_nearest_call(self, reference: Array) -> tuple[float, RecordedCall | None]:
        fingerprint = self._compute_fingerprint(reference)
        sorted_values = np.sort(reference, axis=None)
        candidates = sorted(
            self._calls_by_size.get(reference.size, []),
            key=lambda candidate: np.abs(candidate[1] - fingerprint).sum(),
        )
        if not candidates:
            return np.inf, None
        max_abs_error = np.abs(
            np.sort(module_utils.to_numpy(candidates[0][0].output), axis=None) - sorted_values
        ).max()
        return float(
            np.nan_to_num(max_abs_error / (np.abs(sorted_values).max() + 1e-30), nan=np.inf)
        ), candidates[0][0]


def _should_compare_step(step_name: str) -> bool:
    step_kind = split_step_name(step_name)[1]
    return step_kind in _ANCHOR_STEPS or step_kind.rpartition(".")[2] in (
        *_INTERMEDIATE_STEPS,
        "logits",
    )


def estimate_tolerances(model: Model, pixels: Array, bug_names: Sequence[str]) -> dict[str, float]:
    """Return the relative tolerance per step, estimated by perturbing `pixels` by one ULP."""
    sorted_values_by_step: dict[str, Array] = {}
    tolerances, max_relative_error = {}, _MIN_RELATIVE_ROUNDING_ERROR

    def record_tolerance(step_name: str, activation: Array) -> Array:
        nonlocal max_relative_error
        if _should_compare_step(step_name):
            sampled_values = np.sort(activation, axis=None)[:: max(1, activation.size // 20_000)]
            baseline_values = sorted_values_by_step.setdefault(step_name, sampled_values)
            max_relative_error = max(
                max_relative_error,
                float(
                    np.abs(sampled_values - baseline_values).max()
                    / (np.abs(activation).max() + 1e-30)
                ),
            )
            tolerances[step_name] = 8 * max_relative_error
        return activation

    for input_pixels in (pixels, np.nextafter(pixels.astype(np.float32), 9).astype(pixels.dtype)):
        forward_with_bugs(model, input_pixels, bug_names, record_tolerance)
    return tolerances


def find_divergence(
    model: Model,
    pixels: Array,
    activation_index: ActivationIndex,
    bug_names: Sequence[str],
    tolerances: dict[str, float],
) -> Divergence:
    step_count, last_matching_call, first_mismatch = 0, None, None

    def compare_step(step_name: str, activation: Array) -> Array:
        nonlocal step_count, last_matching_call, first_mismatch
        step_count, is_anchor = step_count + 1, split_step_name(step_name)[1] in _ANCHOR_STEPS
        if _should_compare_step(step_name) and step_name != "logits":
            relative_error, call = activation_index.find_nearest_call(activation)
            if relative_error <= tolerances[step_name]:
                last_matching_call, first_mismatch = call, None if is_anchor else first_mismatch
            elif call or is_anchor:
                first_mismatch = first_mismatch or Divergence(
                    (0, step_count), step_name, relative_error, last_matching_call
                )
                if is_anchor:
                    raise _DivergenceError
        return activation

    with suppress(_DivergenceError):
        answer = forward_with_bugs(model, pixels, bug_names, compare_step)
        step_name = "readout" if answer.logits is None else "logits"
        step_count = step_count + 1
        relative_error = compute_output_error(answer.outputs, activation_index)
        if relative_error <= tolerances[step_name]:
            return Divergence((step_count + 1, 0), relative_error=relative_error)
        first_mismatch = first_mismatch or Divergence(
            (0, step_count), step_name, relative_error, last_matching_call
        )
    assert first_mismatch
    return replace(
        first_mismatch, matched_step_counts=(step_count, first_mismatch.matched_step_counts[1])
    )


def compute_output_error(reference_output: Array, activation_index: ActivationIndex) -> float:
    if activation_index.output.size == reference_output.size:
        return float(
            np.abs(activation_index.output.ravel() - reference_output).max()
            / (np.abs(reference_output).max() + 1e-30)
        )
    is_token_sequence = (
        activation_index.output.ndim == 3
        and activation_index.output.shape[-1] == reference_output.size
    )
    return (
        float(
            np.abs(activation_index.output[0, 0] - reference_output).max()
            / np.abs(reference_output).max()
        )
        if is_token_sequence
        else np.inf
    )
