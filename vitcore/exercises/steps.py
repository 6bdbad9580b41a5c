"""The ten steps of the NumPy notebook, and their reference results."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vitcore.arrays import Array
from vitcore.exercises import reference
from vitcore.exercises.parameters import Parameters, copy_arrays, flatten_arguments
from vitcore.model.kernels import gelu

NOTEBOOK_DIRECTORY = Path(__file__).parent / "notebooks"

# By step name, without the layer number. An edit receives the arguments and the steps so far.
type StepEdits = Mapping[str, Callable[[Parameters], Array]]


@dataclass(frozen=True)
class Exercise:
    reference: Callable[..., Array]
    output_shape: str  # as the notebook writes it
    row_name: str = "token"
    column_name: str = "feature"
    uses_gelu: bool = False

    @property
    def name(self) -> str:
        return self.reference.__name__

    @property
    def number(self) -> int:
        return list(EXERCISES).index(self.name) + 1

    @property
    def parameter_names(self) -> list[str]:
        return list(inspect.signature(self.reference).parameters)[1:]

    @property
    def signature(self) -> str:
        return f"{self.name}({', '.join(self.parameter_names)})"

    def compute_result(self, arguments: Parameters, edits: StepEdits | None = None) -> Array:
        """Return the reference's result in float64. The step "result" is the last to be edited."""
        arguments = copy_arrays(arguments, np.float64)
        values = flatten_arguments(arguments)

        def tap(step_name: str, activation: Array) -> Array:
            step_name = step_name.lstrip("0123456789.")
            values[step_name] = activation
            if edits and step_name in edits:
                values[step_name] = edits[step_name](values)
            return values[step_name]

        with np.errstate(all="ignore"):
            return tap("result", self.reference(tap, **arguments))

    def iter_valid_results(self, arguments: Parameters) -> Iterator[Array]:
        """Yield the reference's result, then the one with GELU's tanh formula if it applies."""
        yield self.compute_result(arguments)
        if self.uses_gelu:
            yield self.compute_result(
                arguments, {"mlp.gelu": lambda values: gelu(values["mlp.hidden"], True)}
            )


EXERCISES = {
    exercise.name: exercise
    for exercise in [
        Exercise(reference.patchify, "(N, P·P·C)", "row", "column"),
        Exercise(reference.embed, "(N + 1, D)"),
        Exercise(reference.layer_norm, "the shape of x"),
        Exercise(reference.softmax, "the shape of x", "row", "column"),
        Exercise(reference.attention, "(n, d)"),
        Exercise(reference.multi_head_attention, "(n, D)"),
        Exercise(reference.gelu, "the shape of x", "row", "column", uses_gelu=True),
        Exercise(reference.mlp, "(n, D)", uses_gelu=True),
        Exercise(reference.block, "(n, D)", uses_gelu=True),
        Exercise(reference.vit, "(K,)", column_name="logit", uses_gelu=True),
    ]
}
