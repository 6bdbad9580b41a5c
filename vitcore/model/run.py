"""Running one forward pass, and its record."""

import fnmatch
import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vitcore.arrays import Array
from vitcore.errors import InputError
from vitcore.model.answer import Answer
from vitcore.model.forward import forward
from vitcore.model.patches import Grid, get_grid_size
from vitcore.model.sharding import ShardedTap, count_shards
from vitcore.model.steps import Step
from vitcore.model.taps import Tap, identity_tap
from vitcore.model.weights import Weights, make_placeholder
from vitcore.parallel import limit_blas
from vitcore.validation import validate_arguments


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """One forward pass. Unrecorded steps, such as `run["3.mlp.out"]`, are recomputed on demand."""

    answer: Answer
    grid: Grid
    activations: dict[str, Array]
    _rerun: Callable[[str], Run]
    _get_trace: Callable[[], tuple[Step, ...]]

    def __repr__(self) -> str:
        grid_text = f"{self.grid.row_count}×{self.grid.column_count} patches"
        return (
            f"Run({grid_text}, tokens {self.tokens.shape}, "
            f"{len(self.trace)} steps, {self.answer!r})"
        )

    @cached_property
    def trace(self) -> tuple[Step, ...]:
        return self._get_trace()

    @property
    def logits(self) -> Array | None:
        return self.answer.logits

    @property
    def tokens(self) -> Array:
        """Return the tokens after the final LayerNorm, (..., n, D)."""
        return self.activations["final_norm"]

    @cached_property
    def attention(self) -> Array:
        """Return the attention weights, (layers, ..., heads, n, n); `...` is the batch axes."""
        return self.stack("*.attention.weights")

    @validate_arguments
    def __getitem__(self, name: str) -> Array:
        activations = (
            self.activations if name in self.activations else self._rerun(name).activations
        )
        if name not in activations:
            raise InputError(
                f"name is the pattern {name!r}; expected one step name. "
                f"Use run.stack({name!r}) for all matching steps."
            )
        return activations[name]

    @validate_arguments
    def stack(self, pattern: str) -> Array:
        """Stack the steps that match the glob `pattern`, in order, along a new first axis."""
        step_names = fnmatch.filter([step.name for step in self.trace], pattern)
        activations = (
            self.activations
            if step_names and self.activations.keys() >= set(step_names)
            else self._rerun(pattern).activations
        )
        shapes = {activations[step_name].shape for step_name in step_names}
        if len(shapes) > 1:
            raise InputError(
                f"pattern {pattern!r} matches steps of shapes {sorted(shapes)}; expected one shape."
            )
        return np.stack([activations[step_name] for step_name in step_names])


def forward_sharded(
    pixels: Array,
    weights: Weights,
    tap: Tap = identity_tap,
    patterns: Sequence[str] = (),
    output_token_count: int | None = None,
) -> Answer:
    """Return `forward(pixels, weights, tap)`, computed on every available core.

    Inside the blocks, `tap` receives only the steps that match `patterns`, and cannot replace them.
    With `output_token_count`, the last block computes only that many leading tokens.
    """
    token_count = weights.first_patch_index + math.prod(
        get_grid_size(pixels.shape, weights.patch_size)
    )
    width = weights.patch_embed.weight.shape[1]
    shard_count = count_shards(math.prod(pixels.shape[:-3]), token_count, width)
    # Also for the embedding and the head: BLAS's threads spin after a matmul, which costs a core.
    with limit_blas() if shard_count > 1 else nullcontext():
        return forward(pixels, weights, ShardedTap(tap, patterns, shard_count, output_token_count))


def trace_shapes(weights: Weights, image_size: Sequence[int] = ()) -> tuple[Step, ...]:
    """Return the steps for `image_size`, (H, W), or the trained size, from an empty batch."""
    steps = []

    def record_step(step_name: str, activation: Array) -> Array:
        steps.append(Step.from_array(step_name, activation))
        return activation

    height, width = image_size or (
        patch_count * weights.patch_size for patch_count in weights.positions.grid_size
    )
    forward(make_placeholder(0, height, width, weights.channel_count), weights, record_step)
    return tuple(steps)
