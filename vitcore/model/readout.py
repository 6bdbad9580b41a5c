"""From the final tokens to the logits. The paper takes CLS and applies one linear layer."""

from collections.abc import Sequence

from vitcore.arrays import Array
from vitcore.model.activations import ACTIVATION_FUNCTIONS, activate
from vitcore.model.kernels import softmax
from vitcore.model.layers import (
    concatenate,
    l2_normalize,
    layer_norm,
    linear,
    merge_heads,
    split_heads,
)
from vitcore.model.weights import Affine, AttentionPool, Layer, Linear, Norm, Weights


def pool(z: Array, w: Weights) -> Array:
    """Return the embedding of the tokens `z`, (n, D): in the paper, the CLS token, z[0]."""
    y = concatenate([_pool_part(z, part, w) for part in w.pooling.split("+")], axis=-1)
    return apply_layers(layer_norm(y, w.pooled_norm), w.neck)


def count_pooled_tokens(w: Weights) -> int | None:
    """Return the number of leading tokens that `pool` reads, or None if it reads the patches."""
    return {"cls": 1, "cls+distillation": 2}.get(w.pooling)


def _pool_part(z: Array, part: str, w: Weights) -> Array:
    match part:
        case "cls":
            return z[..., 0, :]
        case "distillation":
            return z[..., 1, :]
        case "mean":
            return z[..., w.first_patch_index :, :].mean(axis=-2)
        case "token_mean":
            return z.mean(axis=-2)
    assert w.attention_pool
    return pool_by_attention(z, w.attention_pool)


def pool_by_attention(z: Array, w: AttentionPool) -> Array:
    """Pool `z`, (n, D), to (D,) with one learned query. SigLIP uses this instead of CLS."""
    attention = w.attention
    v = split_heads(linear(z, attention.value), attention.head_count)  # (heads, n, d)
    y = linear(merge_heads(compute_pool_attention(z, w) @ v), attention.out)[..., 0, :]  # (D,)
    x = layer_norm(y, w.norm)
    return y + linear(activate(linear(x, w.mlp.hidden), x, w.mlp), w.mlp.out)


def compute_pool_attention(z: Array, w: AttentionPool) -> Array:
    """Return the weight that the learned query gives each token of `z`, (heads, 1, n)."""
    attention = w.attention
    q = split_heads(linear(w.query_token, attention.query), attention.head_count)  # (heads, 1, d)
    k = split_heads(linear(z, attention.key), attention.head_count)  # (heads, n, d)
    return softmax((q / q.shape[-1] ** 0.5) @ k.swapaxes(-2, -1))


def apply_head(y: Array, w: Weights) -> Array:
    """Return the logits, (classes,), of the embedding `y`: in the paper, one linear layer."""
    assert w.head
    return linear(apply_layers(y, w.head_layers), w.head)


def apply_layers(y: Array, layers: Sequence[Layer]) -> Array:
    for layer in layers:
        match layer:
            case Linear():
                y = linear(y, layer)
            case Norm():
                y = layer_norm(y, layer)
            case Affine():
                y = y * layer.scale + layer.shift
            case "l2_normalize":
                y = l2_normalize(y)
            case _:
                y = ACTIVATION_FUNCTIONS[layer](y)
    return y
