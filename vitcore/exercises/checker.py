"""`check_exercise`: the diagnosis of a function of the NumPy notebook, or the PyTorch ViT."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from vitcore.checks.diagnosis import Diagnosis, Finding
from vitcore.errors import InputError
from vitcore.exercises.cases import MODEL_NAME, Case, get_cases
from vitcore.exercises.earlier_steps import correct_earlier_steps
from vitcore.exercises.execution import LearnerFunction, Outcome, call_function, describe_arguments
from vitcore.exercises.explanation import (
    describe_differences,
    describe_heads,
    explain_failure,
    isolate_heads,
)
from vitcore.exercises.figures import CaptionedImage, draw_comparison, format_figures
from vitcore.exercises.parameters import Parameters
from vitcore.exercises.pytorch_vit import CONFIGURATIONS, PYTORCH_EXERCISE, diagnose_class
from vitcore.exercises.steps import EXERCISES, Exercise
from vitcore.validation import describe_value, validate_choice


@dataclass(frozen=True, repr=False)
class ExerciseDiagnosis(Diagnosis):
    figures: tuple[CaptionedImage, ...] = ()  # shown in a notebook

    def _repr_html_(self) -> str:
        text_html = re.sub(r"`([^`<]+)`", r"<code>\1</code>", super()._repr_html_())
        return text_html + format_figures(self.figures)


def check_exercise(name: str, function: Callable[..., Any]) -> Diagnosis:
    """Run `function`, a learner's answer to the exercise `name`, and return its diagnosis.

    The arguments are vit-small's weights and activations, passed by position. For "pytorch_vit",
    `function` is the PyTorch notebook's class ViT, which is run with random weights.
    """
    validate_choice("name", name, [*EXERCISES, PYTORCH_EXERCISE])
    if name == PYTORCH_EXERCISE:
        return _check_pytorch_class(function)
    exercise = EXERCISES[name]
    if not callable(function):
        raise InputError(
            f"function is {describe_value(function)}; expected the function {exercise.signature} "
            "itself, not its result."
        )
    cases = get_cases(name)
    failing_case = next(
        (case for case in cases if not call_function(function, case.arguments).passes(case)), None
    )
    if failing_case is None:
        return ExerciseDiagnosis(
            overview=f"Step {exercise.number}, {name}, matches {MODEL_NAME} on all {len(cases)} "
            "inputs."
        )
    with correct_earlier_steps(function, failing_case) as wrong_calls:
        call_function(function, failing_case.arguments)
        # Only calls of the failing case are reported, since a diagnosis makes other calls.
        reported_calls = dict(wrong_calls)
        own_diagnosis = _diagnose_function(function, exercise) if reported_calls else None
    if own_diagnosis is None:
        diagnosis = _diagnose_function(function, exercise)
        if diagnosis.findings:
            return diagnosis
        cause = (
            "It failed once and then passed on the same input. Does it keep state or use random?"
        )
        return ExerciseDiagnosis((Finding("not repeatable", cause),))
    findings = tuple(
        _explain_earlier_step(EXERCISES[earlier_name], *reported_calls[earlier_name])
        for earlier_name in EXERCISES
        if earlier_name in reported_calls
    )
    if own_diagnosis.findings:
        return replace(own_diagnosis, findings=findings + own_diagnosis.findings)
    return ExerciseDiagnosis(
        findings,
        f"Step {exercise.number}, {name}, fails in a call to an earlier step. With correct results "
        "from that call, it passes.",
    )


def remove_fixes(diagnosis: Diagnosis) -> Diagnosis:
    """Return `diagnosis` without its fixes, which would give away an exercise's solution."""
    findings = tuple(replace(finding, fix="") for finding in diagnosis.findings)
    return replace(diagnosis, findings=findings)


def _check_pytorch_class(vit_class: Callable[..., Any]) -> Diagnosis:
    if failure := diagnose_class(vit_class):
        overview, finding = failure
        return ExerciseDiagnosis((finding,), overview)
    return ExerciseDiagnosis(
        overview=f"All four steps match vitcore's forward pass in {len(CONFIGURATIONS)} "
        "configurations."
    )


def _explain_earlier_step(
    exercise: Exercise, function: LearnerFunction, arguments: Parameters
) -> Finding:
    prefix = f"It calls your {exercise.name}, from step {exercise.number},"
    if diagnosis := check_exercise(exercise.name, function):
        return Finding(
            "unsupported call",
            f"{prefix} with {describe_arguments(arguments)}. That function passes its own check, "
            "but fails on these arguments. Compare them with the shapes in its docstring.",
        )
    faults = ", ".join(diagnosis.faults)
    return Finding("earlier step", f"{prefix} which fails its own check ({faults}). Fix it first.")


def _diagnose_function(function: LearnerFunction, exercise: Exercise) -> ExerciseDiagnosis:
    cases = get_cases(exercise.name)
    outcomes = {case: call_function(function, case.arguments) for case in cases}
    passed_cases = [case for case in cases if outcomes[case].passes(case)]
    if len(passed_cases) == len(cases):
        return ExerciseDiagnosis()
    case = next(case for case in cases if case not in passed_cases)
    finding = explain_failure(function, case, outcomes[case])
    overview = f"Step {exercise.number}, {exercise.name}, "
    if finding.fault in ("not written", "wrong signature"):
        return ExerciseDiagnosis((finding,), f"{overview}did not run.")
    overview += f"fails on {case.description}: {describe_arguments(case.arguments)}."
    notes, figures = _compare_results(function, case, outcomes[case])
    if typical_case := next((passed for passed in passed_cases if not passed.hint), None):
        notes.append(f"It is right on {typical_case.description}. {case.hint}".strip())
    return ExerciseDiagnosis((finding,), overview, tuple(notes), figures=figures)


def _compare_results(
    function: LearnerFunction, case: Case, outcome: Outcome
) -> tuple[list[str], tuple[CaptionedImage, ...]]:
    actual = outcome.array
    if actual is None or actual.shape != case.expected.shape or Outcome(actual).passes(case):
        return [], ()
    note = describe_differences(case, actual)
    if isolated_result := isolate_heads(function, case):
        note += describe_heads(*isolated_result)
        if not Outcome(isolated_result[1]).passes(isolated_result[0]):
            return [note], draw_comparison(*isolated_result, has_separate_heads=True)
    return [note], draw_comparison(case, actual)
