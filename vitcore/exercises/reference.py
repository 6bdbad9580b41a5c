"""Adapters from each exercise's arguments to the forward pass in `vitcore.model`.

Each takes a tap and then the exercise's parameters, whose names and order it defines.
"""

from vitcore.arrays import Array
from vitcore.exercises.parameters import (
    Parameters,
    build_attention,
    build_block,
    build_mlp,
    build_weights,
)
from vitcore.model import forward, kernels, layers
from vitcore.model import patches as patch_functions
from vitcore.model.taps import Tap, prefix_tap
from vitcore.model.weights import Linear, Norm, PositionEmbedding, Weights


def patchify(tap: Tap, image: Array, patch_size: int) -> Array:
    return patch_functions.patchify(image, patch_size, tap)


def embed(
    tap: Tap, patches: Array, w_patch: Array, b_patch: Array, cls: Array, positions: Array
) -> Array:
    # The patches are passed as a 1×N image of one-pixel patches with P·P·C channels.
    position_embedding = PositionEmbedding(positions, (1, len(patches)))
    weights = Weights(1, Linear(w_patch, b_patch), cls, cls[:0], position_embedding, (), None, None)
    return forward.embed(patches[None], weights, tap)


def layer_norm(tap: Tap, x: Array, gain: Array, bias: Array, eps: float) -> Array:
    return layers.layer_norm(x, Norm(eps, gain, bias))


def softmax(tap: Tap, x: Array) -> Array:
    return tap("attention.weights", kernels.softmax(tap("attention.scores", x)))


def attention(tap: Tap, q: Array, k: Array, v: Array) -> Array:
    tap = prefix_tap("attention", tap)
    q, k, v = tap("query", q), tap("key", k), tap("value", v)
    return forward.attention_weights(q, k, tap) @ v


def multi_head_attention(
    tap: Tap, x: Array, w_qkv: Array, b_qkv: Array, w_out: Array, b_out: Array, head_count: int
) -> Array:
    params = {"w_qkv": w_qkv, "b_qkv": b_qkv, "w_out": w_out, "b_out": b_out}
    return forward.attention(x, build_attention(params, head_count), tap)


def gelu(tap: Tap, x: Array) -> Array:
    return tap("mlp.gelu", kernels.gelu(tap("mlp.hidden", x)))


def mlp(tap: Tap, x: Array, w1: Array, b1: Array, w2: Array, b2: Array) -> Array:
    return forward.mlp(x, build_mlp({"w1": w1, "b1": b1, "w2": w2, "b2": b2}), tap)


def block(tap: Tap, z: Array, params: Parameters, head_count: int, eps: float) -> Array:
    return forward.block(z, build_block(params, head_count, eps), tap)


def vit(
    tap: Tap, image: Array, params: Parameters, patch_size: int, head_count: int, eps: float
) -> Array:
    grid_size = patch_functions.get_grid_size(image.shape, patch_size)
    weights = build_weights(params, grid_size, patch_size, head_count, eps)
    return forward.forward(image, weights, tap).class_logits
