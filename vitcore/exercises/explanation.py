"""The cause of one failed case, in words."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations, permutations

import numpy as np

from vitcore.arrays import Array
from vitcore.checks.diagnosis import Finding
from vitcore.exercises.cases import Case, get_cases
from vitcore.exercises.execution import (
    LearnerFunction,
    Outcome,
    call_function,
    find_errors,
    find_return_line,
    list_error_lines,
)
from vitcore.exercises.mistakes import MISTAKES
from vitcore.exercises.parameters import Parameters, flatten_arguments, replace_arguments

_MAX_UNEXPLAINED_FRACTION = 0.02  # of the learner's error, for a mistake to be named
_MAX_LISTED_RANGES = 5

type _Candidate = tuple[str, str, Callable[[], Array]]  # fault, cause, and its result


def explain_failure(function: LearnerFunction, case: Case, outcome: Outcome) -> Finding:
    if outcome.error is not None:
        return explain_error(function, case, outcome.error)
    actual, expected = outcome.array, case.expected
    if actual is None or actual.shape != expected.shape:
        return _explain_return_value(function, case, outcome)
    if outcome.modified_name:
        return Finding(
            "argument modified",
            f"It changes its argument {outcome.modified_name}, which the caller still needs. "
            "Assignment to a slice, and operators such as +=, write into the caller's array.",
        )
    if not np.isfinite(actual).all():
        return Finding(
            "not finite",
            "The result contains NaN or infinity, which come from an overflow, a division by zero "
            "or the root of a negative number.",
        )
    return (
        find_known_mistake(case, actual)
        or _find_unused_arguments(function, case)
        or _match_candidate(_iter_argument_mistakes(case), actual, expected)
        or _describe_relation(actual, case)
    )


def explain_error(function: LearnerFunction, case: Case, error: BaseException) -> Finding:
    lines = list_error_lines(function, error)
    if not lines and isinstance(error, TypeError):
        return Finding(
            "wrong signature",
            f"It is called as {case.exercise.signature}, by position, which raised: {error}.",
        )
    location = lines[-1].location if lines else ""
    if isinstance(error, NotImplementedError):
        cause = "Replace `raise NotImplementedError` with your code, and run its cell again."
        return Finding("not written", cause, location=location)
    cause = f"It raised {type(error).__name__}: {str(error).strip().rstrip('.')}."
    cause += lines[-1].description if lines else ""
    if lines and lines[0].function_name != lines[-1].function_name:
        cause += f" The call came from {lines[0].location}.{lines[0].description}"
    return Finding("raises", cause, location=location)


def _explain_return_value(function: LearnerFunction, case: Case, outcome: Outcome) -> Finding:
    actual, expected = outcome.array, case.expected
    line = find_return_line(function, case.arguments)
    expectation = f"{case.exercise.output_shape}, which is {expected.shape} here"
    if outcome.result is None:
        fault, cause = (
            "no result",
            "It returned None. Is it written, and does it return its result?",
        )
    elif actual is None:
        type_name = getattr(outcome.result, "dtype", "")
        type_name = f"{type_name} {type(outcome.result).__name__}".strip()
        fault = "wrong type"
        cause = f"It returned a {type_name}; expected one NumPy array of floats: {expectation}."
    else:
        fault, cause = "wrong shape", f"It returned {actual.shape}; expected {expectation}."
        for candidate, remark in [
            (actual.ravel(), "The values are right, and only their grouping into axes is not."),
            (actual.T.ravel(), "The values are right, but the axes are in reverse order."),
        ]:
            if candidate.size == expected.size and Outcome(
                candidate.reshape(expected.shape)
            ).passes(case):
                cause += f" {remark}"
                break
    if line is None:
        return Finding(fault, cause)
    return Finding(fault, cause + line.description, location=line.location)


def _match_candidate(
    candidates: Iterator[_Candidate], actual: Array, expected: Array
) -> Finding | None:
    """Return the first of `candidates` whose result reproduces `actual`."""
    max_distance = _MAX_UNEXPLAINED_FRACTION * np.linalg.norm(actual - expected)
    row_norms = np.linalg.norm(actual, axis=-1)
    for fault, cause, compute_result in candidates:
        try:
            result = compute_result()
        except ValueError, IndexError:  # this mistake cannot occur with these shapes
            continue
        if (
            result.shape == actual.shape
            and np.linalg.norm(actual - result) <= max_distance
            and (np.linalg.norm(actual - result, axis=-1) <= 2e-3 * row_norms + 1e-6).all()
        ):
            return Finding(fault, cause)
    return None


def find_known_mistake(case: Case, actual: Array) -> Finding | None:
    return _match_candidate(_iter_known_mistakes(case), actual, case.expected)


def _iter_known_mistakes(case: Case) -> Iterator[_Candidate]:
    for mistake in MISTAKES[case.exercise.name]:
        compute_result = partial(case.exercise.compute_result, case.arguments, mistake.edits)
        yield mistake.fault, mistake.cause, compute_result


def _iter_argument_mistakes(case: Case) -> Iterator[_Candidate]:
    def bind(**replacements: Callable[[Parameters], object]) -> Callable[[], Array]:
        return lambda: case.exercise.compute_result(replace_arguments(case.arguments, replacements))

    def select(name: str, edit: Callable[..., object] = np.asarray) -> Callable[..., object]:
        return lambda parent: edit(parent[name])

    params = case.arguments.get("params", case.arguments)
    shapes = {name: value.shape for name, value in params.items() if isinstance(value, np.ndarray)}
    for first, second in combinations(shapes, 2):
        if shapes[first] == shapes[second]:
            swap = bind(**{first: select(second), second: select(first)})
            yield "arguments swapped", f"{first} and {second} have changed roles.", swap
    for name, shape in shapes.items():
        negation = bind(**{name: select(name, np.negative)})
        yield "wrong sign", f"The result is what the negative of {name} should give.", negation
        if name.startswith("w") and shape == shape[::-1]:
            cause = f"{name} is transposed. Each matrix here has one row for each input feature."
            yield "matrix transposed", cause, bind(**{name: select(name, np.transpose)})
    if "w_qkv" in case.arguments:
        for order in list(permutations(range(3)))[1:]:
            columns = np.arange(shapes["b_qkv"][0]).reshape(3, -1)[list(order)].ravel()
            reorder = partial(np.take, indices=columns, axis=-1)
            cause = "The three parts of the projection are not taken in the order q, k, v."
            replacements = {name: select(name, reorder) for name in ("w_qkv", "b_qkv")}
            yield "q, k and v swapped", cause, bind(**replacements)
    if "blocks" in params:
        for cause, edit in [
            ("Only the first block is applied.", lambda blocks: blocks[:1]),
            ("Only the last block's result is used.", lambda blocks: blocks[-1:]),
            ("The blocks are applied in reverse order.", lambda blocks: blocks[::-1]),
            ("Every block uses the first one's weights.", lambda blocks: blocks[:1] * len(blocks)),
        ]:
            cause += " Check the loop's range, and that each block reads the previous result."
            yield "wrong blocks", cause, bind(blocks=select("blocks", edit))


def _perturb_argument(arguments: Parameters, name: str) -> Parameters:
    def perturb_value(parent: Parameters) -> object:
        value = parent[name]
        if isinstance(value, np.ndarray):
            noise = np.random.default_rng(0).normal(size=value.shape)
            return np.add(value, noise, dtype=value.dtype)
        return value + 1.0 if isinstance(value, float) else 2 if value == 1 else 1

    return replace_arguments(arguments, {name: perturb_value})


def _find_unused_arguments(function: LearnerFunction, case: Case) -> Finding | None:
    """Return a finding if changing an argument changes only the reference's result."""
    # An extreme input can saturate a function that does use it, so typical inputs must agree.
    results = {
        probe_case: call_function(function, probe_case.arguments).array
        for probe_case in dict.fromkeys([case, *get_cases(case.exercise.name)[:2]])
    }

    def is_ignored(name: str, probe_case: Case, original_result: Array) -> bool:
        result = call_function(function, _perturb_argument(probe_case.arguments, name)).array
        return result is not None and np.array_equal(result, original_result, equal_nan=True)

    unused_names = []
    for name in flatten_arguments(case.arguments):
        # Another patch size would not fit the other arguments, and a small eps has no effect.
        if name == "patch_size" or (name == "eps" and case.arguments[name] < 1e-3):
            continue
        if all(result is None or is_ignored(name, key, result) for key, result in results.items()):
            reference_result = case.exercise.compute_result(_perturb_argument(case.arguments, name))
            if find_errors(reference_result, case.expected, case.tolerance).any():
                unused_names.append(name)
    if not unused_names:
        return None
    return Finding(
        "argument unused", f"The result does not depend on {', '.join(unused_names)}, and should."
    )


def _describe_relation(actual: Array, case: Case) -> Finding:
    expected = case.expected
    if Outcome(np.sort(actual, axis=None)).matches([np.sort(expected, axis=None)], 1e-5):
        return Finding("wrong order", "The result has the right values at the wrong indices.")
    factor = np.vdot(actual, expected) / np.vdot(expected, expected)
    if factor and Outcome(actual / factor).passes(case):
        return Finding("wrong factor", f"Every value is {factor:.4g} times what it should be.")
    if actual.ndim == 2 and len(actual) > 1:
        if Outcome(actual - (actual - expected).mean(0)).passes(case):
            cause = f"Every {case.exercise.row_name} is off by the same vector, as by a wrong bias."
            return Finding("wrong offset", cause)
        if case.exercise.name == "softmax" and not np.allclose(actual.sum(-1), 1, atol=1e-3):
            cause = (
                f"Each row should sum to 1. Yours sum to {actual.sum(-1).mean():.4g} on average."
            )
            return Finding("not normalized", cause)
    return Finding("wrong values", "The values differ, and no common mistake reproduces them.")


def describe_differences(case: Case, actual: Array) -> str:
    """Return which rows and columns of `actual` differ, and the largest difference."""
    exercise, expected = case.exercise, case.expected
    errors = find_errors(actual, expected, case.tolerance)
    parts = []
    if errors.ndim == 2:
        parts.append(_describe_indices(errors.any(axis=1), exercise.row_name))
    parts.append(
        _describe_indices(errors.reshape(-1, errors.shape[-1]).any(axis=0), exercise.column_name)
    )
    distances = np.nan_to_num(np.abs(actual - expected), nan=np.inf)
    index = np.unravel_index(np.argmax(np.where(errors, distances, -1)), errors.shape)
    return (
        f"The differences are in {' and '.join(parts)}. The largest is at "
        f"{[int(axis_index) for axis_index in index]}: {actual[index]:.5g} instead of "
        f"{expected[index]:.5g}."
    )


def isolate_heads(function: LearnerFunction, case: Case) -> tuple[Case, Array] | None:
    """Return (case, result) with an identity output projection, which keeps the heads apart."""
    if "w_out" not in case.arguments:
        return None
    w_out, b_out = case.arguments["w_out"], case.arguments["b_out"]
    identity = {"w_out": np.eye(len(w_out), dtype=w_out.dtype), "b_out": np.zeros_like(b_out)}
    case = replace(case, arguments=case.arguments | identity)
    actual = call_function(function, case.arguments).array
    return None if actual is None or actual.shape != case.expected.shape else (case, actual)


def describe_heads(case: Case, actual: Array) -> str:
    """Return which heads are wrong, for a `case` and `actual` from `isolate_heads`."""
    errors = find_errors(actual, case.expected, case.tolerance)
    if not errors.any():
        return " Every head is right, so the fault is in the output projection."
    is_head_wrong = errors.reshape(len(errors), case.arguments["head_count"], -1).any(axis=(0, 2))
    heads = _describe_indices(is_head_wrong, "head")
    return f" With the output projection set to the identity, they are in {heads}."


def _describe_indices(is_wrong: Array, noun: str) -> str:
    """Return text such as "all 6 heads" or "tokens 0, 5–9 (6 of 197)"."""
    indices = np.flatnonzero(is_wrong)
    if is_wrong.all():
        return f"all {len(indices)} {noun}s" if len(indices) > 1 else f"the only {noun}"
    ranges = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
    if len(ranges) > _MAX_LISTED_RANGES:
        return f"{len(indices)} of the {len(is_wrong)} {noun}s"
    labels = [f"{part[0]}–{part[-1]}" if len(part) > 1 else str(part[0]) for part in ranges]
    plural_suffix = "s" if len(indices) > 1 else ""
    return f"{noun}{plural_suffix} {', '.join(labels)} ({len(indices)} of {len(is_wrong)})"
