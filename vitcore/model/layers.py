"""The primitive layers and reshapes used by `forward.py`."""

import numpy as np

from vitcore.arrays import Array
from vitcore.model.kernels import standardize
from vitcore.model.preemption import preemption_hook
from vitcore.model.weights import Linear, Norm


def linear(x: Array, layer: Linear) -> Array:
    """Return x @ weight + bias, times any LayerScale: (..., inputs) -> (..., outputs)."""
    preemption_hook.get()()  # does nothing, unless a server has more urgent work
    x = layer_norm(x, layer.input_norm)
    y = x.reshape(-1, x.shape[-1]) @ layer.weight  # one matmul for the whole batch
    if layer.bias is not None:
        y += layer.bias
    if layer.layer_scale is not None:
        y *= layer.layer_scale
    return layer_norm(y.reshape(*x.shape[:-1], y.shape[-1]), layer.output_norm)


def layer_norm(x: Array, norm: Norm | None) -> Array:
    """Return (x − mean) / std · gain + bias over the last axis, or `x` if `norm` is None."""
    if norm is None:
        return x
    y: Array = standardize(x, norm.epsilon)
    if norm.gain is not None:
        y = y * norm.gain
    return y if norm.bias is None else y + norm.bias


def l2_normalize(y: Array) -> Array:
    """Scale `y`, (..., D), to unit L2 norm, so that dot products are cosine similarities."""
    return y / ((y * y).sum(axis=-1, keepdims=True) + 1e-24) ** 0.5  # zero stays zero, as in torch


def split_heads(x: Array, head_count: int) -> Array:
    """Split `x` into attention heads: (n, D) -> (heads, n, d).

    As in `patchify`, a reshape without the transpose gives this shape but incorrect values.
    """
    return x.reshape(*x.shape[:-1], head_count, x.shape[-1] // head_count).swapaxes(-3, -2)


def merge_heads(x: Array) -> Array:
    """Concatenate the attention heads of `x`: (heads, n, d) -> (n, D)."""
    *batch_shape, head_count, token_count, head_width = x.shape
    return x.swapaxes(-3, -2).reshape(*batch_shape, token_count, head_count * head_width)


def prepend_tokens(*learned_tokens: Array, to: Array) -> Array:
    """Prepend `learned_tokens`, each (count, D), to every sequence in `to`, (..., N, D)."""
    batch_zeros = np.zeros((*to.shape[:-2], 1, 1), to.dtype)
    return concatenate([*(tokens + batch_zeros for tokens in learned_tokens), to], axis=-2)


def concatenate(arrays: list[Array], axis: int) -> Array:
    """Concatenate `arrays` along `axis`, preserving the autograd trace of any of them."""
    autograd_array = next(
        (array for array in arrays if not isinstance(array, np.ndarray)), arrays[0]
    )
    return autograd_array.__array_namespace__().concatenate(arrays, axis=axis)
