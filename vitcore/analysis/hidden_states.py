"""A recording of one forward pass, from which a backward pass for any class can start.

To differentiate a block, autograd must run it again. The recorded steps let that run skip the
matrix products of the linear layers, whose gradients depend on their weights but not their outputs.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from autograd.extend import defvjp, primitive

from vitcore.arrays import Array
from vitcore.model import Model
from vitcore.model.answer import Answer
from vitcore.model.forward import read_out
from vitcore.model.rotary import get_blocks
from vitcore.model.run import forward_sharded
from vitcore.model.taps import Tap, identity_tap, make_recording_tap
from vitcore.model.weights import Block, Linear
from vitcore.parallel import limit_blas

MAX_RECORDED_BYTES = 56 << 20  # every block of vit-base at 224 pixels; any others are recomputed
_RECORDED_STEPS = (
    *("attention.query", "attention.key", "attention.value", "attention.sum"),
    "mlp.hidden",
)


@dataclass(frozen=True)
class HiddenStates:
    pixels: Array
    tokens: list[Array]  # the input of each block and the output of the last, each (n, D)
    recorded_steps: list[dict[str, Array]]  # `_RECORDED_STEPS` of each block, or empty

    def iter_reversed(self, model: Model) -> Iterator[tuple[Block, Array, Tap]]:
        """Yield each block, its input and its tap, last block first.

        `encode(input, [block], tap)` has the gradient of the model's block, but not its value.
        """
        blocks = get_blocks(model.weights, self.pixels.shape)
        for block, tokens, steps in [*zip(blocks, self.tokens, self.recorded_steps)][::-1]:
            if steps:
                yield _skip_matmuls(block), tokens, _make_replay_tap(steps)
            else:
                yield block, tokens, identity_tap


def compute_hidden_states(model: Model, pixels: Array) -> HiddenStates:
    layers = range(1, model.depth + 1)
    recorded_layers = layers[: _count_recorded_blocks(model, model.get_grid(pixels).token_count)]
    token_steps = ["+positions", *(f"{layer}.mlp.sum" for layer in layers)]
    step_names = [f"{layer}.{step}" for layer in recorded_layers for step in _RECORDED_STEPS]
    activations: dict[str, Array] = {}
    tap = make_recording_tap(activations, "+positions", "*.*")
    forward_sharded(pixels, model.weights, tap, ["*.mlp.sum", *step_names])
    return HiddenStates(
        pixels,
        [activations[step_name] for step_name in token_steps],
        [
            {step: activations[f"{layer}.{step}"] for step in _RECORDED_STEPS}
            if layer in recorded_layers
            else {}
            for layer in layers
        ],
    )


def read_answer(model: Model, get_hidden_states: Callable[[], HiddenStates]) -> Answer:
    """Return the answer of a recording, which costs no second pass."""
    with limit_blas():  # BLAS's threads spin after a matmul, which costs a core
        return read_out(get_hidden_states().tokens[-1], model.weights)


def count_recorded_bytes(model: Model, token_count: int) -> int:
    """Return the size of `HiddenStates.recorded_steps` for `token_count` tokens."""
    return _count_recorded_blocks(model, token_count) * count_block_bytes(model, token_count)


def count_block_bytes(model: Model, token_count: int) -> int:
    """Return the size of one block's recorded steps."""
    attention, mlp = model.weights.blocks[0].attention, model.weights.blocks[0].mlp
    layers = attention.query, attention.key, attention.value, attention.out, mlp.hidden
    return token_count * sum(layer.weight.shape[1] for layer in layers) * model.dtype.itemsize


def _count_recorded_blocks(model: Model, token_count: int) -> int:
    return min(model.depth, MAX_RECORDED_BYTES // count_block_bytes(model, token_count))


@dataclass(frozen=True)
class _BackwardOnlyMatrix:
    """A matrix for which `x @ self` returns zeros at no cost. Its transpose is the real one."""

    matrix: Array
    ndim = 2

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, x: Array, _: Any) -> Array:
        assert ufunc is np.matmul
        return np.zeros((len(x), self.matrix.shape[1]), x.dtype)

    def swapaxes(self, first_axis: int, second_axis: int) -> Array:
        return self.matrix.swapaxes(first_axis, second_axis)


def _skip_matmuls(block: Block) -> Block:
    def skip_layers[Sublayer](sublayer: Sublayer, *layer_names: str) -> Sublayer:
        layers: dict[str, Linear] = {name: getattr(sublayer, name) for name in layer_names}
        changes = {
            name: replace(layer, weight=cast(Array, _BackwardOnlyMatrix(layer.weight)))
            for name, layer in layers.items()
            if layer.output_norm is None  # a norm's gradient depends on its input
        }
        return replace(cast(Any, sublayer), **changes)

    return replace(
        block,
        attention=skip_layers(block.attention, "query", "key", "value", "out"),
        mlp=skip_layers(block.mlp, "hidden", "out"),
    )


@primitive
def _substitute_value(x: Array, value: Array) -> Array:
    """Return `value`, and pass its gradient to `x`."""
    return value


defvjp(_substitute_value, lambda y, x, value: lambda gradient: gradient)


def _make_replay_tap(steps: dict[str, Array]) -> Tap:
    def tap(step_name: str, activation: Array) -> Array:
        value = steps.get(step_name.removeprefix("1."))
        return activation if value is None else _substitute_value(activation, value)

    return tap
