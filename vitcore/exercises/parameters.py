"""Conversion between `Weights` and the dicts of plain arrays that the exercises take."""

from typing import Any

import numpy as np

from vitcore.errors import InputError
from vitcore.model import Model
from vitcore.model.forward import forward
from vitcore.model.weights import Attention, Block, Linear, Mlp, Norm, PositionEmbedding, Weights
from vitcore.validation import validate_arguments

type Parameters = dict[str, Any]


@validate_arguments
def export_parameters(model: Model) -> Parameters:
    """Return a copy of the weights of `model`, as the `params` of the exercise "vit".

    Raise `InputError` unless `model` has the paper's architecture.
    """
    weights = model.weights
    try:
        assert weights.head and weights.final_norm
        params = copy_arrays(
            {
                "w_patch": weights.patch_embed.weight,
                "b_patch": weights.patch_embed.bias,
                "cls": weights.cls,
                "positions": weights.positions.table,
                "blocks": [_export_block(block) for block in weights.blocks],
                "final_gain": weights.final_norm.gain,
                "final_bias": weights.final_norm.bias,
                "w_head": weights.head.weight,
                "b_head": weights.head.bias,
            }
        )
        epsilon = weights.final_norm.epsilon
        rebuilt_weights = build_weights(
            params, weights.positions.grid_size, model.patch_size, model.head_count, epsilon
        )
        image_shape = (2 * model.patch_size, 2 * model.patch_size, model.channel_count)
        pixels = np.random.default_rng(0).normal(size=image_shape).astype(model.dtype)
        logits = [forward(pixels, w).class_logits for w in (weights, rebuilt_weights)]
        assert len(weights.cls) == 1 and np.allclose(logits[0], logits[1], atol=1e-3)
    except (AssertionError, ValueError) as error:
        raise InputError(
            f"model is {model.name!r}; expected a classifier with the paper's architecture, "
            "such as 'vit-tiny', 'vit-small' or 'vit-base'."
        ) from error
    return params


def _export_block(block: Block) -> Parameters:
    projections: list[Any] = [block.attention.query, block.attention.key, block.attention.value]
    return {
        "norm1_gain": block.norm1.gain,
        "norm1_bias": block.norm1.bias,
        "w_qkv": np.concatenate([layer.weight for layer in projections], axis=1),
        "b_qkv": np.concatenate([layer.bias for layer in projections]),
        "w_out": block.attention.out.weight,
        "b_out": block.attention.out.bias,
        "norm2_gain": block.norm2.gain,
        "norm2_bias": block.norm2.bias,
        "w1": block.mlp.hidden.weight,
        "b1": block.mlp.hidden.bias,
        "w2": block.mlp.out.weight,
        "b2": block.mlp.out.bias,
    }


def build_attention(params: Parameters, head_count: int) -> Attention:
    query, key, value = map(Linear, np.split(params["w_qkv"], 3, 1), np.split(params["b_qkv"], 3))
    return Attention(query, key, value, Linear(params["w_out"], params["b_out"]), head_count)


def build_mlp(params: Parameters) -> Mlp:
    return Mlp(Linear(params["w1"], params["b1"]), Linear(params["w2"], params["b2"]))


def build_block(params: Parameters, head_count: int, epsilon: float) -> Block:
    return Block(
        Norm(epsilon, params["norm1_gain"], params["norm1_bias"]),
        build_attention(params, head_count),
        Norm(epsilon, params["norm2_gain"], params["norm2_bias"]),
        build_mlp(params),
    )


def build_weights(
    params: Parameters, grid_size: tuple[int, int], patch_size: int, head_count: int, epsilon: float
) -> Weights:
    return Weights(
        patch_size,
        Linear(params["w_patch"], params["b_patch"]),
        params["cls"],
        params["cls"][:0],
        PositionEmbedding(params["positions"], grid_size),
        tuple(build_block(block, head_count, epsilon) for block in params["blocks"]),
        Norm(epsilon, params["final_gain"], params["final_bias"]),
        Linear(params["w_head"], params["b_head"]),
    )


def copy_arrays(tree: Any, dtype: type | None = None) -> Any:
    """Return a deep copy of `tree` (nested dicts and lists), with its arrays cast to `dtype`."""
    if isinstance(tree, dict):
        return {name: copy_arrays(value, dtype) for name, value in tree.items()}
    if isinstance(tree, list):
        return [copy_arrays(value, dtype) for value in tree]
    return np.array(tree, dtype, order="C") if isinstance(tree, np.ndarray) else tree


def flatten_arguments(arguments: Parameters) -> Parameters:
    """Return the values in `arguments` by their innermost key. Later blocks override earlier."""
    values: Parameters = {}
    for name, value in arguments.items():
        for child in value if isinstance(value, list) else [value]:
            values |= flatten_arguments(child) if isinstance(child, dict) else {name: child}
    return values


def replace_arguments(tree: Any, replacements: Parameters) -> Any:
    """Return `tree` with `replacements[key](parent dict)` for each key, at any depth."""
    if isinstance(tree, list):
        return [replace_arguments(child, replacements) for child in tree]
    if not isinstance(tree, dict):
        return tree
    return {
        name: replacements[name](tree)
        if name in replacements
        else replace_arguments(value, replacements)
        for name, value in tree.items()
    }
