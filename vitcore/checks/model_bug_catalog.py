"""Catalog of silent model bugs: the cause, the code and the edits that inject each."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from vitcore.checks.model_edits import (
    ActivationEdit,
    apply_dropout,
    make_activation_edit,
    make_block_edit,
    make_identity_attention,
    move_cls_last,
    reinitialize_block,
    reorder_as_conv_kernel,
    replace_epsilon,
    reshape_to_strips,
    restore_initial_cls,
    split_by_view,
    split_rotated_by_view,
    swap_gate,
    swap_rotary_pairing,
    transpose_output_weight,
)
from vitcore.model.kernels import softmax
from vitcore.model.layers import layer_norm, split_heads
from vitcore.model.taps import zero_out
from vitcore.model.weights import Weights


@dataclass(frozen=True)
class ModelBug:
    fault: str  # the name that `check_model` reports
    cause: str
    correct_code: str
    buggy_code: str
    activation_edits: Mapping[str, ActivationEdit] = field(default_factory=dict)  # by step kind
    edit_weights: Callable[[Weights], Weights] = replace
    is_applicable: Callable[[Weights], bool] = bool
    is_random: bool = False  # if True, the user's activations cannot be reproduced


def _make_epsilon_bug(epsilon: float, includes_outer_norms: bool = True) -> ModelBug:
    return ModelBug(
        "epsilon",
        f"LayerNorm's epsilon is {epsilon:g}, and the weights were trained with {{epsilon}}. The "
        "difference is small, but it is no rounding.",
        "nn.LayerNorm(D, eps={epsilon})",
        "nn.LayerNorm(D)" if epsilon == 1e-5 else f"nn.LayerNorm(D, eps={epsilon:g})",
        edit_weights=partial(
            replace_epsilon, epsilon if includes_outer_norms else None, block_epsilon=epsilon
        ),
        is_applicable=lambda weights: weights.blocks[0].norm1.epsilon != epsilon,
    )


def _uses_cls_pooling(weights: Weights) -> bool:
    return weights.pooling == "cls"


def _uses_cls_and_only_table(weights: Weights) -> bool:
    positions = weights.positions
    return _uses_cls_pooling(weights) and positions.has_table and not positions.is_rotary


def _has_multiple_heads(weights: Weights) -> bool:
    return weights.blocks[0].attention.head_count > 1


_SCORES_CODE = "scores = q @ k.transpose(-2, -1)"
_CLS_FIRST_CODE = "x = torch.cat([cls, x], dim=1)"
_CLS_LAST_CAUSE = "The CLS token goes last, so every token gets its neighbour's position embedding."

MODEL_BUGS = {
    "patches are strips": ModelBug(
        "patches",
        "The image is cut by a flat reshape, so each token gets a strip and not a square patch.",
        "x = F.unfold(x, p, stride=p).transpose(1, 2)",
        "x = x.reshape(B, N, C * p * p)",
        {"patches": reshape_to_strips},
    ),
    "patch values in another order": ModelBug(
        "patch order",
        "A patch is flattened as (p, p, C), and a convolution's weights expect (C, p, p).",
        'x = rearrange(x, "b c (h p) (w q) -> b (h w) (c p q)", p=p, q=p)',
        'x = rearrange(x, "b c (h p) (w q) -> b (h w) (p q c)", p=p, q=p)',
        {"patches": reorder_as_conv_kernel},
        is_applicable=lambda weights: weights.channel_count > 1,
    ),
    "convolution not transposed": ModelBug(
        "convolution reshape",
        "The convolution's output is reshaped with no transpose, so each token holds a few "
        "features of every patch.",
        "x = self.proj(x).flatten(2).transpose(1, 2)",
        "x = self.proj(x).reshape(B, N, D)",
        {"tokens": lambda activation, state: activation.T.reshape(activation.shape)},
    ),
    "heads split by a view": ModelBug(
        "heads split",
        "The heads are split with no transpose, so a head gets pieces of different tokens.",
        "q = q.view(B, n, heads, d).transpose(1, 2)",
        "q = q.view(B, heads, n, d)",
        {
            "attention.query": split_rotated_by_view,
            "attention.key": split_rotated_by_view,
            "attention.value": split_by_view,
        },
        is_applicable=_has_multiple_heads,
    ),
    "heads merged by a view": ModelBug(
        "heads merged",
        "The heads are merged with no transpose, so a token gets other tokens' results.",
        "x = (weights @ v).transpose(1, 2).reshape(B, n, D)",
        "x = (weights @ v).reshape(B, n, D)",
        {
            "attention.mixed": lambda activation, state: split_heads(
                activation, state.head_count
            ).reshape(activation.shape)
        },
        is_applicable=_has_multiple_heads,
    ),
    "attention across the batch": ModelBug(
        "batch_first",
        "Attention runs across the images of the batch, and not across an image's tokens.",
        "nn.MultiheadAttention(D, heads, batch_first=True)",
        "nn.MultiheadAttention(D, heads)",
        {"attention.weights": make_identity_attention},
    ),
    "a causal mask": ModelBug(
        "mask",
        "A mask hides some tokens from others. In a ViT every token sees every token.",
        "F.scaled_dot_product_attention(q, k, v)",
        "F.scaled_dot_product_attention(q, k, v, is_causal=True)",
        {
            "attention.scores": lambda activation, state: np.where(
                np.tri(activation.shape[-1]), activation, -np.inf
            )
        },
    ),
    "softmax on the wrong axis": ModelBug(
        "softmax axis",
        "Softmax runs along the wrong axis, so a query's weights over the keys do not sum to 1.",
        "weights = scores.softmax(dim=-1)",
        "weights = scores.softmax(dim=-2)",
        {
            "attention.weights": lambda activation, state: (
                softmax(state.activations["attention.scores"].mT).mT
            )
        },
    ),
    "no scale": ModelBug(
        "missing scale",
        "The scores are not divided by √d before softmax, so attention is far too sharp.",
        f"{_SCORES_CODE} / d**0.5",
        _SCORES_CODE,
        {
            "attention.scores": lambda activation, state: (
                activation * state.activations["attention.query"].shape[-1] ** 0.5
            )
        },
    ),
    "scaled by the whole width": ModelBug(
        "wrong scale",
        "The scores are divided by the root of the model's width D, and not of a head's width d.",
        f"{_SCORES_CODE} / d**0.5",
        f"{_SCORES_CODE} / D**0.5",
        {"attention.scores": lambda activation, state: activation / state.head_count**0.5},
        is_applicable=_has_multiple_heads,
    ),
    "positions not added": ModelBug(
        "positions",
        "Position embeddings have no effect, so {without_table}.",
        "x = x + self.pos_embed",
        "x + self.pos_embed  # the result is dropped",
        {"positions": lambda activation, state: zero_out(activation)},
        is_applicable=lambda weights: weights.positions.has_table,
    ),
    "no rotation": ModelBug(
        "rotation",
        "Queries and keys are not rotated, so {without_rotation}.",
        "q, k = apply_rope(q), apply_rope(k)",
        "apply_rope(q), apply_rope(k)  # the result is dropped",
        {"coordinates": lambda activation, state: zero_out(activation)},
        is_applicable=lambda weights: weights.positions.is_rotary,
    ),
    "rotation of the wrong pairs": ModelBug(
        "rotary pairs",
        "The rotation pairs up a head's features in another way than training did.",
        "{pairing_code}",
        "{other_pairing_code}",
        edit_weights=make_block_edit(swap_rotary_pairing),
        is_applicable=lambda weights: weights.positions.is_rotary,
    ),
    "CLS sees nothing": ModelBug(
        "CLS",
        "What the head reads never meets the patches, so every image gets the same answer.",
        "return self.head(self.norm(x)[:, 0])",
        "return self.head(self.norm(cls)[:, 0])  # from before the blocks",
        {"final_norm": restore_initial_cls},
        is_applicable=_uses_cls_pooling,
    ),
    "no residual around attention": ModelBug(
        "residual",
        "Attention's result replaces the tokens, where it should be added to them.",
        "x = x + self.attn(self.norm1(x))",
        "x = self.attn(self.norm1(x))",
        {"attention.skip": lambda activation, state: zero_out(activation)},
    ),
    "no residual around the MLP": ModelBug(
        "residual",
        "The MLP's result replaces the tokens, where it should be added to them.",
        "x = x + self.mlp(self.norm2(x))",
        "x = self.mlp(self.norm2(x))",
        {"mlp.skip": lambda activation, state: zero_out(activation)},
    ),
    "dropout in eval": ModelBug(
        "dropout in eval",
        "Dropout stays on after model.eval(), so one image gets another answer each time.",
        "x = F.dropout(x, 0.1, training=self.training)",
        "x = F.dropout(x, 0.1)",
        {"attention.out": apply_dropout, "mlp.gelu": apply_dropout, "mlp.out": apply_dropout},
        is_random=True,
    ),
    "softmax on the output": ModelBug(
        "softmax on output",
        "The model returns probabilities. CrossEntropyLoss applies softmax again.",
        "return self.head(x)",
        "return self.head(x).softmax(dim=-1)",
        {"logits": lambda activation, state: softmax(activation)},
        is_applicable=lambda weights: weights.head is not None,
    ),
    "blocks in a plain list": ModelBug(
        "unregistered",
        "Torch does not know of these layers, so they are never trained, saved or loaded.",
        "self.blocks = nn.ModuleList(Block() for _ in range(depth))",
        "self.blocks = [Block() for _ in range(depth)]",
        edit_weights=lambda weights: replace(
            weights, blocks=(reinitialize_block(weights.blocks[0]),) * len(weights.blocks)
        ),
        is_random=True,
    ),
    "one block, repeated": ModelBug(
        "shared",
        "Every layer is the same block, with one set of weights.",
        "nn.ModuleList(Block() for _ in range(depth))",
        "nn.ModuleList([Block()] * depth)",
        edit_weights=lambda weights: replace(
            weights, blocks=weights.blocks[-1:] * len(weights.blocks)
        ),
        is_applicable=lambda weights: len(weights.blocks) > 1,
    ),
    "tanh GELU": ModelBug(
        "tanh GELU",
        "GELU is the tanh approximation, and the weights were trained with the exact one.",
        "nn.GELU()",
        'nn.GELU(approximate="tanh")',
        edit_weights=make_activation_edit("gelu_tanh"),
        is_applicable=lambda weights: weights.blocks[0].mlp.activation == "gelu",
    ),
    "ReLU": ModelBug(
        "ReLU",
        "The MLP uses ReLU, and the weights were trained with GELU.",
        'nn.TransformerEncoderLayer(..., activation="gelu")',
        "nn.TransformerEncoderLayer(...)",
        edit_weights=make_activation_edit("relu"),
        is_applicable=lambda weights: weights.blocks[0].mlp.activation in ("gelu", "gelu_tanh"),
    ),
    "exact GELU": ModelBug(
        "activation",
        "The MLP uses the exact GELU, and the weights were trained with {activation}.",
        "x = {activation_code}",
        "x = F.gelu(x)",
        edit_weights=make_activation_edit("gelu"),
        is_applicable=lambda weights: weights.blocks[0].mlp.activation != "gelu",
    ),
    "the gate's halves swapped": ModelBug(
        "gate swapped",
        "The gated MLP applies its activation to the wrong one of its two projections.",
        "x = act(self.gate(x)) * self.up(x)",
        "x = act(self.up(x)) * self.gate(x)",
        edit_weights=make_block_edit(swap_gate),
        is_applicable=lambda weights: weights.blocks[0].mlp.up is not None,
    ),
    **{f"epsilon of {epsilon:g}": _make_epsilon_bug(epsilon) for epsilon in (1e-5, 1e-6, 1e-12)},
    "epsilon of 1e-05, in the blocks": _make_epsilon_bug(1e-5, includes_outer_norms=False),
    "post-norm": ModelBug(
        "post-norm",
        "LayerNorm follows each sum. The weights were trained with it before each sublayer.",
        "x = x + self.attn(self.norm1(x))  # norm_first=True",
        "x = self.norm1(x + self.attn(x))",
        {
            "attention.norm": lambda activation, state: state.activations.get(
                "mlp.sum", state.activations["+positions"]
            ),
            "attention.sum": lambda activation, state: layer_norm(activation, state.block.norm1),
            "mlp.norm": lambda activation, state: state.activations["attention.sum"],
            "mlp.sum": lambda activation, state: layer_norm(activation, state.block.norm2),
        },
    ),
    "CLS last": ModelBug(
        "CLS last",
        _CLS_LAST_CAUSE,
        _CLS_FIRST_CODE,
        "x = torch.cat([x, cls], dim=1)  # and the head reads x[:, -1]",
        {
            "+CLS": move_cls_last,
            "final_norm": lambda activation, state: np.roll(activation, 1, axis=0),
        },
        is_applicable=_uses_cls_and_only_table,
    ),
    "CLS last, and a patch is read": ModelBug(
        "CLS last",
        f"{_CLS_LAST_CAUSE} The head reads the first patch.",
        _CLS_FIRST_CODE,
        "x = torch.cat([x, cls], dim=1)  # and the head reads x[:, 0]",
        {"+CLS": move_cls_last},
        is_applicable=_uses_cls_and_only_table,
    ),
    "a matrix transposed": ModelBug(
        "transposed weights",
        "Attention's output matrix is transposed. It is square, so its shape cannot show that.",
        "self.proj.weight.copy_(saved)  # (outputs, inputs)",
        "self.proj.weight.copy_(saved.T)",
        edit_weights=make_block_edit(transpose_output_weight),
        is_applicable=lambda weights: len(set(weights.blocks[0].attention.out.weight.shape)) == 1,
    ),
    "q and k swapped": ModelBug(
        "q and k swapped",
        "The queries and the keys have changed places.",
        "q, k, v = self.qkv(x).chunk(3, dim=-1)",
        "k, q, v = self.qkv(x).chunk(3, dim=-1)",
        {"attention.scores": lambda activation, state: activation.mT},
    ),
    "no final norm": ModelBug(
        "final norm",
        "The LayerNorm after the last block is missing.",
        "return self.head(self.norm(x)[:, 0])",
        "return self.head(x[:, 0])",
        edit_weights=lambda weights: replace(weights, final_norm=None),
        is_applicable=lambda weights: weights.final_norm is not None,
    ),
    "the mean in place of CLS": ModelBug(
        "pooling",
        "The head reads the mean of the tokens, and it was trained to read CLS.",
        "return self.head(x[:, 0])",
        "return self.head(x.mean(dim=1))",
        {
            "final_norm": lambda activation, state: np.concatenate(
                [activation.mean(axis=0, keepdims=True), activation[1:]]
            )
        },
        is_applicable=_uses_cls_pooling,
    ),
}
