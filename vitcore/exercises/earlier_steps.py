"""Attribution of a failure to the earlier steps' functions, by replacing their wrong results."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from vitcore.exercises.cases import Case
from vitcore.exercises.execution import LearnerFunction, call_function, get_namespace
from vitcore.exercises.parameters import Parameters
from vitcore.exercises.steps import EXERCISES, Exercise

type WrongCalls = dict[str, tuple[LearnerFunction, Parameters]]  # the first, by exercise name


@contextmanager
def correct_earlier_steps(function: LearnerFunction, case: Case) -> Iterator[WrongCalls]:
    """Temporarily wrap the earlier steps' functions in the globals of `function`.

    A wrapper records a wrong result in the yielded dict, and returns the reference's instead.
    """
    namespace = get_namespace(function)
    originals = {
        name: namespace[name]
        for name in list(EXERCISES)[: case.exercise.number - 1]
        if callable(namespace.get(name)) and not _is_library_namespace(namespace)
    }
    wrong_calls: WrongCalls = {}
    for name, original in originals.items():
        namespace[name] = _wrap_function(original, EXERCISES[name], case.tolerance, wrong_calls)
    try:
        yield wrong_calls
    finally:
        namespace.update(originals)


def _is_library_namespace(namespace: dict[str, Any]) -> bool:
    """Return True for a module of vitcore, which the reference itself calls."""
    return str(namespace.get("__name__")).startswith("vitcore.")


def _wrap_function(
    original: LearnerFunction, exercise: Exercise, tolerance: float, wrong_calls: WrongCalls
) -> LearnerFunction:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            arguments = _bind_arguments(original, exercise, args, kwargs)
            valid_results = list(exercise.iter_valid_results(arguments))
            is_comparable = bool(np.isfinite(valid_results[0]).all())
        except Exception:  # the caller's arguments are invalid, so the fault is the caller's
            is_comparable = False
        if not is_comparable:
            return original(*args, **kwargs)
        outcome = call_function(original, arguments)
        if outcome.matches(valid_results, tolerance):
            return outcome.result
        wrong_calls.setdefault(exercise.name, (original, arguments))
        return valid_results[0]

    return wrapper


def _bind_arguments(
    function: LearnerFunction, exercise: Exercise, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Parameters:
    """Return the call's arguments by the exercise's names. Raise if it sets any other option."""
    signature = inspect.signature(function)
    bound_arguments = signature.bind(*args, **kwargs)
    bound_arguments.apply_defaults()
    names = exercise.parameter_names
    for parameter in list(signature.parameters.values())[len(names) :]:
        if bound_arguments.arguments[parameter.name] != parameter.default:
            raise TypeError(f"{parameter.name} is not a parameter of {exercise.signature}.")
    return dict(zip(names, bound_arguments.args[: len(names)], strict=True))
