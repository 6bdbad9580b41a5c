"""Two gradient-based methods that attribute a class score to the tokens.

Both differentiate one block at a time, so only that block's intermediates are in memory.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from autograd import make_vjp
from autograd.tracer import getval

from vitcore.analysis.attention import compute_readout_weights
from vitcore.analysis.hidden_states import HiddenStates
from vitcore.analysis.linearization import (
    apply_linearized_block,
    apply_linearized_readout,
    hook_gradient,
)
from vitcore.arrays import Array
from vitcore.model import Model
from vitcore.model.forward import encode, read_out
from vitcore.model.layers import layer_norm
from vitcore.model.taps import make_edit_tap


def _backpropagate(
    function: Callable[..., object], x: Array, output_gradient: Array, *arguments: object
) -> Array:
    """Return the gradient at `x` of `function(x, *arguments)`, and free its intermediates."""
    backward, _ = make_vjp(function)(x, *arguments)
    # autograd's `mean` returns float64, which would halve the speed of every later matmul.
    return backward(output_gradient).astype(x.dtype, copy=False)


def iter_attention_relevance(
    model: Model, hidden_states: HiddenStates, class_weights: Array
) -> Iterator[Array]:
    """Yield attention × gradient of `class_weights` · logits, (heads, n, n), last layer first."""
    final_tokens = hidden_states.tokens[-1]
    gradient = _backpropagate(
        lambda tokens: read_out(tokens, model.weights).logits, final_tokens, class_weights
    )
    relevances: list[Array] = []

    def hook_weights(weights: Array) -> Array:
        return hook_gradient(
            weights, lambda weight_gradient: relevances.append(getval(weights) * weight_gradient)
        )

    for block, tokens, replay_tap in hidden_states.iter_reversed(model):
        tap = make_edit_tap({"*.weights": hook_weights}, inner_tap=replay_tap)
        gradient = _backpropagate(partial(encode, blocks=[block], tap=tap), tokens, gradient)
        yield relevances.pop()


def compute_weighted_rollout(
    model: Model, hidden_states: HiddenStates, class_weights: Array
) -> Array:
    """Return the gradient-weighted rollout for `class_weights`, (n,) (Chefer et al., 2021)."""
    readout_weights = relevance = compute_readout_weights(
        model, layer_norm(hidden_states.tokens[-1], model.weights.final_norm)
    )
    for layer_relevance in iter_attention_relevance(model, hidden_states, class_weights):
        relevance = relevance + (relevance @ layer_relevance.clip(0)).mean(axis=0)
        del layer_relevance  # before the next layer allocates its own
    return relevance - readout_weights


def compute_full_gradient(model: Model, hidden_states: HiddenStates, class_weights: Array) -> Array:
    """Return the Libra FullGrad+ attribution for `class_weights`, (layers, n) (Mehri et al., 2025).

    It is input × gradient at every block's input, plus bias × gradient at every bias. Attention
    weights, norms' denominators and activations' gates are held constant: see `linearization.py`.
    """
    gradient = _backpropagate(
        apply_linearized_readout, hidden_states.tokens[-1], class_weights, model.weights
    )
    attributions = []
    for block, tokens, replay_tap in hidden_states.iter_reversed(model):
        bias_attributions: list[Array] = []
        gradient = _backpropagate(
            apply_linearized_block, tokens, gradient, block, replay_tap, bias_attributions
        )
        attributions.append((tokens * gradient).sum(axis=-1) + sum(bias_attributions))
    return np.stack(attributions[::-1])
