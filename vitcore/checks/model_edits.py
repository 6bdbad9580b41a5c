"""The edits to activations and weights by which each bug of the catalog is injected."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from vitcore.arrays import Array
from vitcore.checks.norms import map_norms
from vitcore.model.layers import layer_norm, merge_heads
from vitcore.model.rotary import rotate
from vitcore.model.steps import split_step_name
from vitcore.model.weights import Activation, Block, Norm, Weights, map_arrays


@dataclass
class ForwardState:
    """The forward-pass state that is available to an `ActivationEdit`."""

    weights: Weights
    layer_number: int = 1
    activations: dict[str, Array] = field(default_factory=dict)  # the latest, by step kind

    @property
    def block(self) -> Block:
        return self.weights.blocks[self.layer_number - 1]

    @property
    def head_count(self) -> int:
        return self.block.attention.head_count


ActivationEdit = Callable[[Array, ForwardState], Array]


def reorder_as_conv_kernel(patches: Array, state: ForwardState) -> Array:
    """Return `patches` permuted as if multiplied by convolution weights in (C, p, p) order."""
    return (
        patches.reshape(-1, state.weights.channel_count, state.weights.patch_size**2)
        .swapaxes(1, 2)
        .reshape(len(patches), -1)
    )


def reshape_to_strips(activation: Array, state: ForwardState) -> Array:
    return reorder_as_conv_kernel(
        state.activations["image"].transpose(2, 0, 1).reshape(activation.shape), state
    )


def split_by_view(activation: Array, state: ForwardState) -> Array:
    return merge_heads(activation).reshape(activation.shape)


def split_rotated_by_view(activation: Array, state: ForwardState) -> Array:
    """Apply `split_by_view` to queries or keys. The bug precedes any rotation."""
    rotary = state.block.attention.rotary
    if rotary is None:
        return split_by_view(activation, state)
    coordinates = state.activations["coordinates"]
    unrotated = rotate(activation, replace(rotary, coordinates=-coordinates))
    return rotate(split_by_view(unrotated, state), replace(rotary, coordinates=coordinates))


def make_identity_attention(activation: Array, state: ForwardState) -> Array:
    return np.broadcast_to(np.eye(activation.shape[-1]), activation.shape)


def restore_initial_cls(activation: Array, state: ForwardState) -> Array:
    return np.concatenate(
        [layer_norm(state.activations["+positions"][:1], state.weights.final_norm), activation[1:]]
    )


def apply_dropout(activation: Array, state: ForwardState) -> Array:
    rng = np.random.default_rng([state.layer_number, len(state.activations)])
    return activation * (rng.random(activation.shape) > 0.1) / 0.9


def make_block_edit(edit_block: Callable[[Block], Block]) -> Callable[[Weights], Weights]:
    return lambda weights: replace(weights, blocks=tuple(map(edit_block, weights.blocks)))


def reinitialize_block(block: Block) -> Block:
    rng = np.random.default_rng(0)

    def reinitialize_array(parameter: Array) -> Array:
        return (
            rng.uniform(-1, 1, parameter.shape).astype(parameter.dtype) / len(parameter) ** 0.5
            if parameter.ndim == 2
            else parameter
        )

    return map_arrays(reinitialize_array, block)


def transpose_output_weight(block: Block) -> Block:
    attention = block.attention
    return replace(
        block,
        attention=replace(attention, out=replace(attention.out, weight=attention.out.weight.T)),
    )


def make_activation_edit(activation: Activation) -> Callable[[Weights], Weights]:
    return make_block_edit(
        lambda block: replace(block, mlp=replace(block.mlp, activation=activation))
    )


def swap_gate(block: Block) -> Block:
    assert block.mlp.up
    return replace(block, mlp=replace(block.mlp, hidden=block.mlp.up, up=block.mlp.hidden))


def swap_rotary_pairing(block: Block) -> Block:
    rotary = block.attention.rotary
    assert rotary
    rotary = replace(rotary, is_interleaved=not rotary.is_interleaved)
    return replace(block, attention=replace(block.attention, rotary=rotary))


def replace_epsilon(epsilon: float | None, weights: Weights, block_epsilon: float) -> Weights:
    """Return `weights` with `block_epsilon` in the blocks' norms and `epsilon` in the others.

    If `epsilon` is None, the norms outside the blocks are unchanged.
    """

    def replace_norm(step_name: str, norm: Norm) -> Norm:
        is_in_block = split_step_name(step_name)[0] is not None
        return replace(norm, epsilon=block_epsilon if is_in_block else epsilon or norm.epsilon)

    return map_norms(replace_norm, weights)


def move_cls_last(activation: Array, state: ForwardState) -> Array:
    return np.roll(activation, -1, axis=0)
