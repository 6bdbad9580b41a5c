"""The layers of a ViT with balanced gradients (LibraGrad; Mehri et al., 2025).

Each function returns the same value as the layer that it replaces. Its gradient holds attention
weights, norms' denominators and activations' gates constant, and halves the gradient of a product
of two branches. Input × gradient plus bias × gradient then sums to the output.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from autograd.extend import defvjp, primitive
from autograd.tracer import getval

from vitcore.arrays import Array
from vitcore.model.activations import ACTIVATION_FUNCTIONS
from vitcore.model.forward import encode
from vitcore.model.kernels import BackwardFunction
from vitcore.model.layers import linear, merge_heads, split_heads
from vitcore.model.readout import apply_layers, compute_pool_attention, pool
from vitcore.model.taps import Tap
from vitcore.model.weights import Affine, AttentionPool, Block, Layer, Linear, Norm, Weights


@primitive
def hook_gradient(x: Array, callback: Callable[[Array], object]) -> Array:
    """Return `x` unchanged, and call `callback` with its gradient in the backward pass."""
    return x


def _make_hook_vjp(y: Array, x: Array, callback: Callable[[Array], object]) -> BackwardFunction:
    def backward(gradient: Array) -> Array:
        callback(gradient)
        return gradient

    return backward


defvjp(hook_gradient, _make_hook_vjp)


def apply_linearized_block(
    tokens: Array, block: Block, inner_tap: Tap, bias_attributions: list[Array]
) -> Array:
    """Apply the linearized `block` to `tokens`, (n, D); `inner_tap` receives each step first.

    The backward pass appends bias × gradient, (n,), to `bias_attributions` for each bias.
    """
    attention, mlp = block.attention, block.mlp
    activations: dict[str, Array] = {}

    def record_bias_attribution(bias: Array, gradient: Array) -> None:
        bias_attributions.append((merge_heads(gradient) if gradient.ndim == 3 else gradient) @ bias)

    def hook_bias(output: Array, bias: Array | None) -> Array:
        if bias is None:
            return output
        return hook_gradient(output, partial(record_bias_attribution, bias))

    def apply_norm(x: Array, norm: Norm | None) -> Array:
        return hook_bias(_apply_layers(x, [norm]), norm.bias if norm else None)

    def tap(step_name: str, value: Array) -> Array:
        step_kind, value = step_name.removeprefix("1."), inner_tap(step_name, value)
        match step_kind:
            case "attention.norm":
                value = apply_norm(tokens, block.norm1)
            case "attention.query" | "attention.key":
                value = getval(value)
            case "attention.value":
                value = hook_bias(value, _get_scaled_bias(attention.value))
            case "attention.mixed":
                value = apply_norm(value, attention.out.input_norm)
            case "attention.out":
                value = hook_bias(value, _get_scaled_bias(attention.out))
            case "mlp.norm":
                value = apply_norm(activations["attention.sum"], block.norm2)
            case "mlp.hidden":
                value = hook_bias(value, _get_scaled_bias(mlp.hidden))
            case "mlp.gelu":
                hidden = activations["mlp.hidden"]
                intercepts = ACTIVATION_FUNCTIONS[mlp.activation](0 * getval(hidden)[0])
                value = hook_bias(_apply_secant(hidden, getval(value), intercepts), intercepts)
                if mlp.up:
                    up = linear(activations["mlp.norm"], mlp.up)
                    value = _multiply_branches(value, hook_bias(up, _get_scaled_bias(mlp.up)))
                value = apply_norm(value, mlp.out.input_norm)
            case "mlp.out":
                value = hook_bias(value, _get_scaled_bias(mlp.out))
        activations[step_kind] = value
        return value

    # `tap` applies the gate and the norms of the output projections.
    plain_block = replace(
        block,
        attention=replace(attention, out=replace(attention.out, input_norm=None)),
        mlp=replace(mlp, up=None, out=replace(mlp.out, input_norm=None)),
    )
    return encode(tokens, [plain_block], tap)


def apply_linearized_readout(tokens: Array, weights: Weights) -> Array:
    """Return the logits, (classes,), of the last block's output `tokens`, (n, D)."""
    tokens = _apply_layers(tokens, [weights.final_norm])
    if weights.attention_pool:
        pooled = _pool_by_attention(tokens, weights.attention_pool)
    else:
        pooled = pool(tokens, replace(weights, pooled_norm=None, neck=()))
    return _apply_layers(
        pooled, [weights.pooled_norm, *weights.neck, *weights.head_layers, weights.head]
    )


def _pool_by_attention(tokens: Array, weights: AttentionPool) -> Array:
    attention, mlp = weights.attention, weights.mlp
    values = split_heads(linear(tokens, attention.value), attention.head_count)
    mixed = merge_heads(compute_pool_attention(getval(tokens), weights) @ values)
    pooled = _apply_layers(mixed, [attention.out])[0]
    x = _apply_layers(pooled, [weights.norm])
    hidden = _apply_layers(x, [mlp.hidden, mlp.activation])
    if mlp.up:
        hidden = _multiply_branches(hidden, linear(x, mlp.up))
    return pooled + _apply_layers(hidden, [mlp.out])


def _get_scaled_bias(layer: Linear) -> Array | None:
    if layer.bias is None or layer.layer_scale is None:
        return layer.bias
    return layer.bias * layer.layer_scale


def _multiply_branches(first_branch: Array, second_branch: Array) -> Array:
    """Return the product with half its gradient, since either factor alone accounts for it."""
    product = first_branch * second_branch
    return (product + getval(product)) / 2


def _apply_layers(x: Array, layers: Sequence[Layer | None]) -> Array:
    for layer in filter(None, layers):
        detached_x = getval(x)
        match layer:
            case Linear():
                plain_layer = replace(layer, input_norm=None, output_norm=None)
                x = linear(_apply_layers(x, [layer.input_norm]), plain_layer)
                x = _apply_layers(x, [layer.output_norm])
            case Affine():
                x = apply_layers(x, [layer])
            case Norm():
                std = np.sqrt(detached_x.var(axis=-1, keepdims=True) + layer.epsilon)
                scale = (1 if layer.gain is None else layer.gain) / std
                x = (x - x.sum(axis=-1, keepdims=True) / x.shape[-1]) * scale  # keeps the dtype
                x = x if layer.bias is None else x + layer.bias
            case "l2_normalize":
                x = x / np.maximum(np.linalg.norm(detached_x, axis=-1, keepdims=True), 1e-12)
            case _:
                function = ACTIVATION_FUNCTIONS[layer]
                x = _apply_secant(x, function(detached_x), function(np.zeros(1, detached_x.dtype)))
    return x


@primitive
def _apply_secant(x: Array, y: Array, intercept: Array) -> Array:
    """Return `y`, an activation of `x`, with the gradient of its secant from 0.

    `intercept`, the activation of 0, is a bias, which only sigmoid and softplus have.
    """
    return y


def _make_secant_vjp(output: Array, x: Array, y: Array, intercept: Array) -> BackwardFunction:
    def backward(output_gradient: Array) -> Array:
        gradient = y - intercept
        np.divide(gradient, x, out=gradient, where=x != 0)
        return np.multiply(gradient, output_gradient, out=gradient)

    return backward


defvjp(_apply_secant, _make_secant_vjp)
