"""Taps: callbacks that record or replace any intermediate of the forward pass.

The pass calls `tap(name, value)` at every step and continues with the return value. A tap returns
`value` to observe the step, or another array to replace it.

Steps share arrays, so a user's tap is wrapped by `make_isolated_tap`, which passes it copies.
"""

from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase

import numpy as np

from vitcore.arrays import Array
from vitcore.errors import InputError
from vitcore.model.steps import get_step_spec
from vitcore.validation import describe_value

Tap = Callable[[str, Array], Array]
Hook = Callable[[str, str, Array], Array]  # for `Model.run`: (name, axis names, value) -> value
Edits = Mapping[str, Callable[[Array], Array]]


def identity_tap(step_name: str, activation: Array) -> Array:
    return activation


def zero_out(activation: Array) -> Array:
    """Return zeros in the shape of `activation`: the edit that ablates a step."""
    return activation * 0


def prefix_tap(prefix: str | int, tap: Tap) -> Tap:
    """Return a tap that calls `tap` with each step name changed to `prefix.name`."""
    return lambda step_name, activation: tap(f"{prefix}.{step_name}", activation)


def make_edit_tap(edits: Edits, inner_tap: Tap = identity_tap) -> Tap:
    """Return a tap that applies each function in `edits` to the steps matching its glob key."""

    def tap(name: str, value: Array) -> Array:
        value = inner_tap(name, value)
        for pattern, edit in edits.items():
            if fnmatchcase(name, pattern):
                value = edit(value)
        return value

    return tap


def make_recording_tap(
    activations: dict[str, Array], *patterns: str, inner_tap: Tap = identity_tap
) -> Tap:
    """Return a tap that stores the steps matching `patterns` in `activations`.

    Values are stored after `inner_tap` has been applied.
    """

    def tap(name: str, value: Array) -> Array:
        value = inner_tap(name, value)
        if any(fnmatchcase(name, pattern) for pattern in patterns):
            activations[name] = value
        return value

    return tap


def make_isolated_tap(user_tap: Hook | Edits, replacements: dict[str, Array]) -> Tap:
    """Adapt a hook or a dict of edits to a `Tap` that shares no array with `user_tap`.

    Each result that differs from its input is cast to the step's dtype and stored in
    `replacements`, so that `make_replay_edits` can repeat the pass without calling `user_tap`.
    """
    for function in user_tap.values() if isinstance(user_tap, Mapping) else [user_tap]:
        if not callable(function):
            raise InputError(
                "tap must be a function or a dict of step name -> function; "
                f"got {describe_value(function)} where a function was expected."
            )

    def isolated_tap(step_name: str, activation: Array) -> Array:
        if not isinstance(user_tap, Mapping):
            axes = get_step_spec(step_name).axes
            edited_activation = user_tap(step_name, axes, activation.copy("K"))
        elif any(fnmatchcase(step_name, pattern) for pattern in user_tap):
            edited_activation = make_edit_tap(user_tap)(step_name, activation.copy("K"))
        else:
            return activation
        if edited_activation is None:
            raise InputError(
                f"tap returned None at step {step_name!r}; expected an array. "
                "Return the value to leave the step unchanged."
            )
        edited_activation = np.asarray(edited_activation, activation.dtype)
        if np.array_equal(edited_activation, activation):
            return activation
        # Two copies: `user_tap` may reuse its result, and the caller may modify a recording.
        replacements[step_name] = edited_activation.copy()
        return edited_activation.copy()

    return isolated_tap


def make_replay_edits(replacements: Mapping[str, Array]) -> Edits:
    """Return edits that replace each step named in `replacements` with its stored array."""

    def make_edit(replacement: Array) -> Callable[[Array], Array]:
        return lambda activation: replacement

    return {step_name: make_edit(replacement) for step_name, replacement in replacements.items()}
