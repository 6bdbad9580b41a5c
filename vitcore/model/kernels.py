"""Optimized kernels for softmax, GELU, rotary positions and LayerNorm's standardization step.

Each docstring gives the formula, and each result has the shape of `x`. The bodies modify their
temporaries in place, which autograd cannot trace, so the vector-Jacobian products are defined at
the end of the file.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from autograd.extend import defvjp, primitive

from vitcore.arrays import Array

BackwardFunction = Callable[[Array], Array]


@primitive
def standardize(x: Array, epsilon: float) -> Array:
    """Return (x − mean) / √(variance + `epsilon`) along the last axis."""
    y, std = _compute_centered_and_std(x, epsilon)
    y /= std
    return y


@primitive
def softmax(x: Array) -> Array:
    """Return exp(x) / Σ exp(x) along the last axis."""
    with np.errstate(over="ignore"):
        y = np.exp(x)
        row_sums = _sum_rows(y)
    # Subtracting each row's maximum takes a third of the time, and only extreme rows need it.
    if not (row_sums.min(initial=1) > 1e-10 and row_sums.max(initial=1) < np.inf):
        np.subtract(x, x.max(axis=-1, keepdims=True), out=y)
        np.exp(y, out=y)
        row_sums = _sum_rows(y)
    y /= row_sums
    return y


@primitive
@np.errstate(over="ignore")  # exp overflows for large −x, which gives the correct limit
def sigmoid(x: Array) -> Array:
    """Return 1 / (1 + exp(−x))."""
    return 1 / (1 + np.exp(-x))


@primitive
def gelu(x: Array, use_tanh: bool = False) -> Array:
    """Return x·Φ(x), where Φ is the normal CDF, or its tanh approximation if `use_tanh`."""
    y = _compute_reciprocal_cdf(x, _TANH_COEFFICIENTS if use_tanh else _NORMAL_COEFFICIENTS)
    return np.divide(x, y, out=y)


@primitive
def swap_pairs(x: Array, is_interleaved: bool) -> Array:
    """Return `x` with features 2i and 2i + 1 exchanged if `is_interleaved`, or else its halves."""
    if not is_interleaved:
        return np.roll(x, x.shape[-1] // 2, axis=-1)
    y = np.empty_like(x)
    y[..., ::2], y[..., 1::2] = x[..., 1::2], x[..., ::2]  # a reversed axis of length 2 is slow
    return y


# Φ(x) = sigmoid(x·P(x²)) for this P, highest power first. NumPy has no erf, and the standard
# two-term tanh form has a maximum GELU error of 5e-4; this minimax fit has 7e-8.
_NORMAL_COEFFICIENTS = (
    3.618728244e-9,
    -2.672938103e-7,
    7.946227593e-6,
    -1.105558918e-4,
    -6.590949281e-5,
    7.266782265e-2,
    1.595768985,
)
_TANH_COEFFICIENTS = (0.044715 * math.sqrt(8 / math.pi), math.sqrt(8 / math.pi))


@np.errstate(over="ignore")  # exp overflows for large |x|, which gives the correct limit
def _compute_reciprocal_cdf(x: Array, coefficients: tuple[float, ...]) -> Array:
    """Return 1 / Φ(x) = 1 + exp(−x·P(x²)), where P has the given `coefficients`."""
    x_squared = x * x
    y = x_squared * -coefficients[0]
    for coefficient in coefficients[1:-1]:
        y -= coefficient
        y *= x_squared
    y -= coefficients[-1]
    y *= x
    np.exp(y, out=y)
    y += 1
    return y


def _sum_rows(x: Array) -> Array:
    return np.einsum("...i->...", x)[..., None]  # faster than sum() on short rows


def _dot_rows(x: Array, y: Array) -> Array:
    return np.einsum("...i,...i->...", x, y)[..., None]


def _compute_centered_and_std(x: Array, epsilon: float) -> tuple[Array, Array]:
    centered_x = x - _sum_rows(x) / x.shape[-1]
    return centered_x, np.sqrt(_dot_rows(centered_x, centered_x) / x.shape[-1] + epsilon)


def _make_standardize_vjp(y: Array, x: Array, epsilon: float) -> BackwardFunction:
    def backward(output_gradient: Array) -> Array:
        _, std = _compute_centered_and_std(x, epsilon)
        return (
            output_gradient
            - (_sum_rows(output_gradient) + y * _dot_rows(output_gradient, y)) / x.shape[-1]
        ) / std

    return backward


def _make_softmax_vjp(y: Array, x: Array) -> BackwardFunction:
    def backward(output_gradient: Array) -> Array:
        gradient = output_gradient - _dot_rows(output_gradient, y)
        gradient *= y
        return gradient

    return backward


def _make_gelu_vjp(y: Array, x: Array, use_tanh: bool = False) -> BackwardFunction:
    def backward(output_gradient: Array) -> Array:
        normal_cdf = np.divide(y, x, out=np.full_like(x, 0.5), where=x != 0)
        if use_tanh:
            return output_gradient * (
                normal_cdf
                + y * (1 - normal_cdf) * (3 * _TANH_COEFFICIENTS[0] * x * x + _TANH_COEFFICIENTS[1])
            )
        gradient = x * x  # Φ(x) + x·exp(−x²/2) / √2π
        gradient *= -0.5
        np.exp(gradient, out=gradient)
        gradient *= x
        gradient *= 1 / math.sqrt(2 * math.pi)
        gradient += normal_cdf
        return np.multiply(gradient, output_gradient, out=gradient)

    return backward


defvjp(standardize, _make_standardize_vjp)
defvjp(softmax, _make_softmax_vjp)
defvjp(sigmoid, lambda y, x: lambda output_gradient: output_gradient * y * (1 - y))
defvjp(gelu, _make_gelu_vjp)
defvjp(swap_pairs, lambda y, x, is_interleaved: partial(swap_pairs, is_interleaved=is_interleaved))

# glibc unmaps each large temporary until a larger block has been freed, which raises its mmap
# threshold. Freeing 16 MiB here reduces the time of a forward pass by 20%.
np.empty(16 << 20, np.uint8)
