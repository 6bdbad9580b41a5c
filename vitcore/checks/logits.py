"""Identification of a model bug from the user's logits for a fixed probe image."""

from collections.abc import Mapping

import numpy as np

from vitcore.arrays import Array
from vitcore.checks.diagnosis import Diagnosis, Finding
from vitcore.checks.model_bugs import forward_with_bugs, get_model_bugs
from vitcore.errors import InputError
from vitcore.model import Model

# Relative to the largest logit: the error from reordering float32 arithmetic.
ROUNDING_TOLERANCE = 5e-6


def make_probe_pixels(model: Model) -> Array:
    """Return a deterministic (H, W, C) input of random blocks plus noise, already normalized."""
    rng, (height, width) = np.random.default_rng(0), model.preprocess_config.input_size
    blocks = rng.uniform(-1, 1, (height // 12 + 1, width // 12 + 1, model.channel_count))
    pixels = blocks.repeat(12, axis=0).repeat(12, axis=1)[:height, :width]
    return (pixels + rng.normal(0, 0.1, pixels.shape)).astype(np.float32).astype(model.dtype)


def compute_probe_output(model: Model, bug_name: str) -> Array:
    return forward_with_bugs(
        model, make_probe_pixels(model), [bug_name] if bug_name else []
    ).outputs


def diagnose_output(
    model: Model, actual_output: Array, outputs_by_bug: Mapping[str, Array]
) -> Diagnosis:
    """Return a diagnosis that names the bug whose output matches `actual_output`.

    `outputs_by_bug` maps each candidate bug name, and "" for no bug, to its `compute_probe_output`.
    """
    if actual_output.size != outputs_by_bug[""].size:
        raise InputError(
            f"This model gives {outputs_by_bug[''].size:,} numbers for the probe, and this file "
            f"holds {actual_output.size:,}."
        )
    if not np.isfinite(actual_output).all():
        return Diagnosis.from_fault("not finite", "These numbers hold NaN or infinity.")
    if not np.isfinite(outputs_by_bug[""]).all():
        return Diagnosis(unchecked=("the logits, because the reference's are not finite",))
    errors_by_bug = {
        bug_name: float(np.abs(reference_output - actual_output.ravel()).max())
        for bug_name, reference_output in outputs_by_bug.items()
    }
    max_abs_error = errors_by_bug[""]
    max_abs_output = np.abs(outputs_by_bug[""]).max()
    errors_by_bug = {name: error for name, error in errors_by_bug.items() if np.isfinite(error)}
    best_bug_name = min(errors_by_bug, key=errors_by_bug.__getitem__)
    if (
        errors_by_bug[best_bug_name] < max_abs_error / 4
        and errors_by_bug[best_bug_name] < 1e-2 * max_abs_output
    ):
        # Some bugs produce equal logits: under a causal mask, CLS attends only to itself.
        equivalent_bug_names = [
            bug_name
            for bug_name in outputs_by_bug
            if np.abs(outputs_by_bug[bug_name] - outputs_by_bug[best_bug_name]).max()
            <= errors_by_bug[best_bug_name]
        ]
        bug, *equivalent_bugs = (
            get_model_bugs(model)[bug_name]
            for bug_name in dict.fromkeys([best_bug_name, *filter(None, equivalent_bug_names)])
        )
        findings = [Finding(bug.fault, bug.cause, bug.correct_code)]
        findings += [
            Finding(
                alternative_bug.fault,
                f"Or else: {alternative_bug.cause}",
                alternative_bug.correct_code,
            )
            for alternative_bug in equivalent_bugs
            if alternative_bug.fault != bug.fault
        ]
        error_note = (
            f"They differ from ours by {max_abs_error:.2g}; with this bug, by "
            f"{errors_by_bug[best_bug_name]:.0e}."
        )
        return Diagnosis(tuple(findings), overview=error_note)
    if max_abs_error <= ROUNDING_TOLERANCE * max_abs_output:
        hidden_faults = dict.fromkeys(
            get_model_bugs(model)[bug_name].fault
            for bug_name, error in errors_by_bug.items()
            if bug_name and error <= 2 * max_abs_error
        )
        reason = (
            f"{', '.join(hidden_faults)}, because with these weights such a bug gives the same "
            f"numbers (check_model(module, against=model) compares every step)"
        )
        return Diagnosis(
            overview=f"They differ from ours by {max_abs_error:.0e}, which is float32's rounding.",
            unchecked=(reason,) if hidden_faults else (),
        )
    if actual_output.size > 1 and actual_output.min() == actual_output.max():
        cause = f"Every number is {actual_output.min():g}. Were the head's weights loaded?"
        return Diagnosis.from_fault("constant", cause)
    if actual_output.dtype == np.float16 and max_abs_error < 1e-2 * max_abs_output:
        reason = "small bugs, because float16's rounding hides them (run the model in float32)"
        overview = f"They differ from ours by {max_abs_error:.2g}."
        return Diagnosis(overview=overview, unchecked=(reason,))
    precision_note = (
        " Half precision, or a GPU's TF32, can do that much."
        if max_abs_error < 1e-2 * max_abs_output
        else ""
    )
    return Diagnosis.from_fault(
        "differs",
        f"They differ from ours by {max_abs_error:.2g}, and no one known bug gives them."
        f"{precision_note} check_model(module, against=model) finds the first step that differs.",
    )
