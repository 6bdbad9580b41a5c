"""Calling a learner's function, and locating its lines."""

import inspect
import linecache
import re
import sys
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Any

import numpy as np

from vitcore.arrays import Array
from vitcore.exercises.cases import Case
from vitcore.exercises.parameters import Parameters, copy_arrays

type LearnerFunction = Callable[..., Any]


@dataclass(frozen=True)
class Outcome:
    """The effects of one call."""

    result: Any = None
    error: BaseException | None = None
    modified_name: str = ""  # an argument that the call changed

    @property
    def array(self) -> Array | None:
        """Return `result` in float64, or None unless it is an array of real numbers."""
        is_numeric = isinstance(self.result, np.ndarray) and self.result.dtype.kind in "fiu"
        return np.array(self.result, np.float64) if is_numeric else None

    def matches(self, valid_results: list[Array], tolerance: float) -> bool:
        actual = self.array
        if actual is None or self.modified_name or actual.shape != valid_results[0].shape:
            return False
        return any(not find_errors(actual, result, tolerance).any() for result in valid_results)

    def passes(self, case: Case) -> bool:
        return self.matches(case.valid_results, case.tolerance)


def call_function(function: LearnerFunction, arguments: Parameters) -> Outcome:
    """Call `function` with a copy of each of `arguments`, by position."""
    copies = copy_arrays(arguments)
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            result = function(*copies.values())
    except (Exception, SystemExit) as error:  # a learner's code can raise any exception
        return Outcome(error=error)
    changed_names = (_find_change(name, copies[name], arguments[name]) for name in arguments)
    return Outcome(result, modified_name=next(filter(None, changed_names), ""))


def _find_change(path: str, actual: Any, original: Any) -> str:
    """Return the path of the first part of `actual` that differs from `original`, or ""."""
    if not isinstance(original, dict | list):
        return "" if np.array_equal(actual, original) else path
    keys = list(original if isinstance(original, dict) else range(len(original)))
    if len(actual) != len(original) or (isinstance(original, dict) and set(actual) != set(keys)):
        return path
    changed_paths = (_find_change(f"{path}[{key!r}]", actual[key], original[key]) for key in keys)
    return next(filter(None, changed_paths), "")


def find_errors(actual: Array, expected: Array, tolerance: float) -> Array:
    """Return a mask of the values that differ by more than `tolerance`, or are NaN.

    The tolerance is relative to each value plus its row's RMS, since rounding errors are.
    """
    row_rms = np.sqrt(np.mean(expected**2, axis=-1, keepdims=True))
    return ~(np.abs(actual - expected) <= tolerance * (np.abs(expected) + row_rms) + 1e-6)


def get_namespace(function: LearnerFunction) -> dict[str, Any]:
    """Return the globals of `function`, or an empty dict if it is not Python code."""
    while isinstance(function, partial):
        function = function.func
    function = inspect.unwrap(function)
    code_owner = function if inspect.isroutine(function) else type(function).__call__
    return getattr(code_owner, "__globals__", {})


@dataclass(frozen=True)
class SourceLine:
    function_name: str
    line_number: int
    code: str  # empty if the source is not available
    shapes: dict[str, tuple[int, ...]]  # of the local arrays that `code` names

    @classmethod
    def from_frame(cls, frame: FrameType, line_number: int) -> SourceLine:
        code = linecache.getline(frame.f_code.co_filename, line_number).strip()
        values = {name: frame.f_locals.get(name) for name in re.findall(r"(?<![.\w])\w+", code)}
        shapes = {
            name: tuple(shape)
            for name, value in values.items()
            if isinstance(shape := getattr(value, "shape", None), tuple)  # an array or a tensor
        }
        return cls(frame.f_code.co_name, line_number, code, shapes)

    @property
    def location(self) -> str:
        return f"{self.function_name}, line {self.line_number}"

    @property
    def description(self) -> str:
        shapes = ", ".join(f"{name} is {shape}" for name, shape in self.shapes.items())
        shapes_clause = f", where {shapes}" if shapes else ""
        return f" The line is `{self.code}`{shapes_clause}." if self.code else ""


def list_error_lines(function: LearnerFunction, error: BaseException) -> list[SourceLine]:
    """Return the learner's lines in the traceback of `error`, outermost first."""
    frames = [*traceback.walk_tb(error.__traceback__)][1:]  # the first is `call_function`
    namespace = get_namespace(function)
    own_frames = [entry for entry in frames if entry[0].f_globals is namespace] or frames[:1]
    return [SourceLine.from_frame(*entry) for entry in own_frames]


def find_return_line(function: LearnerFunction, arguments: Parameters) -> SourceLine | None:
    """Call `function` again, and return the last of the learner's lines that returned."""
    namespace = get_namespace(function)
    last_return: tuple[FrameType, int] | None = None

    def record_return(frame: FrameType, event: str, value: object) -> None:
        nonlocal last_return
        if event == "return" and frame.f_globals is namespace:
            last_return = frame, frame.f_lineno

    previous_profiler = sys.getprofile()
    sys.setprofile(record_return)
    try:
        call_function(function, arguments)
    finally:
        sys.setprofile(previous_profiler)
    return SourceLine.from_frame(*last_return) if last_return else None


def describe_arguments(arguments: Parameters) -> str:
    """Return the shape of each array and the value of each number in `arguments`."""
    return ", ".join(
        f"{name} {value.shape}" if isinstance(value, np.ndarray) else f"{name}={value}"
        for name, value in arguments.items()
        if not isinstance(value, dict)
    )
