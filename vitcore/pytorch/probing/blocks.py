"""Reading the encoder blocks from a recording."""

from dataclasses import replace
from itertools import count, pairwise
from operator import itemgetter

import numpy as np

from vitcore.arrays import Array
from vitcore.model.forward import attention, attention_weights, mlp
from vitcore.model.layers import linear, merge_heads, split_heads
from vitcore.model.taps import identity_tap
from vitcore.model.weights import Attention, Block, Linear, Mlp, Norm
from vitcore.pytorch.graph_patterns import (
    SOFTMAX_OPS,
    AttentionPattern,
    compute_scalar_factor,
    find_attentions,
    is_linear_layer,
)
from vitcore.pytorch.module_utils import to_numpy
from vitcore.pytorch.probing.layers import (
    UnsupportedModuleError,
    compute_relative_error,
    is_close,
    probe_linear,
)
from vitcore.pytorch.probing.replay import (
    Subgraph,
    TensorView,
    find_calls_between,
    get_operand_view,
    make_row_function,
)
from vitcore.pytorch.probing.segments import Segment, describe_calls, split_segments
from vitcore.pytorch.recording import RecordedCall, Recording, find_dominators

BlockCalls = tuple[Segment, Segment, list[AttentionPattern]]


def find_sublayers(recording: Recording) -> list[BlockCalls]:
    """Return each block's attention and MLP, with their skip connections, and its softmaxes."""
    used_calls = set(recording.used_calls)
    patterns = [
        pattern
        for pattern in find_attentions(recording, _is_softmax)
        if pattern.softmax in used_calls
    ]
    if not patterns:
        raise UnsupportedModuleError("its output depends on no softmax attention between tokens")
    segments = [Segment(*calls, False) for calls in pairwise(recording.dominator_calls)]
    blocks: list[BlockCalls] = []
    for index, segment in enumerate(segments):
        calls = segment.calls
        if block_patterns := [pattern for pattern in patterns if pattern.softmax in calls]:
            mlp_segment = next((s for s in segments[index + 1 :] if s.has_linear_layer), None)
            for name, sublayer in [("attention", segment), ("MLP", mlp_segment)]:
                if not (sublayer and sublayer.target.name == "add" and sublayer.target.parents[1:]):
                    raise UnsupportedModuleError(
                        f"block {len(blocks) + 1} has no residual step x + {name}(x) that is "
                        "the only path to the next step"
                    )
            assert mlp_segment
            blocks.append((segment, mlp_segment, block_patterns))
    return blocks


def _is_softmax(call: RecordedCall) -> bool:
    """Return whether `call` is torch's softmax, or the division in exp(x) / Σ exp(x)."""
    parent_names = [parent.name for parent in call.parents]
    return call.name in SOFTMAX_OPS or (call.name, parent_names) == ("div", ["exp", "sum"])


def read_block(
    attention_segment: Segment, mlp_segment: Segment, patterns: list[AttentionPattern]
) -> Block:
    token_count = TensorView.from_output(attention_segment.target).row_count
    if (score_shape := patterns[0].score_matmul.output.shape[-2:]) != (token_count, token_count):
        raise UnsupportedModuleError(
            f"a head's attention scores have shape {tuple(score_shape)}; expected all pairs of "
            f"{token_count} tokens. The cause may be windows, or attention along another axis"
        )
    norm1, norm1_call, attention_call = _read_norm(attention_segment)
    norm2, norm2_call, mlp_call = _read_norm(mlp_segment)
    block = Block(
        norm1,
        _read_attention(norm1_call, attention_call, patterns),
        norm2,
        _read_mlp(norm2_call, mlp_call),
    )
    x = get_rows(norm1_call)
    if not is_close(attention(x, block.attention, identity_tap), get_rows(attention_call)):
        raise UnsupportedModuleError(
            "the attention output is not a projection of each token's concatenated heads"
        )
    if not is_close(mlp(get_rows(norm2_call), block.mlp, identity_tap), get_rows(mlp_call)):
        raise UnsupportedModuleError("the MLP does not apply the same function to each token")
    return block


def get_rows(call: RecordedCall) -> Array:
    """Return the recorded output of `call`, (rows, features)."""
    return to_numpy(call.output).reshape(-1, TensorView.from_output(call).feature_count)


def _read_norm(sublayer: Segment) -> tuple[Norm, RecordedCall, RecordedCall]:
    """Return the LayerNorm of a residual branch, its output call, and the branch's last call."""
    last_call = max(sublayer.target.parents, key=lambda call: call.index)
    calls = find_calls_between([sublayer.source], [last_call])
    linear_index = next((c.index for c in calls[1:] if is_linear_layer(c)), last_call.index)
    norm_call = [call for call in find_dominators(calls) if call.index < linear_index][-1]
    segments = split_segments(sublayer.source, norm_call)
    match [layer for segment in segments for layer in segment.read_tokenwise_layers()]:
        case [Norm() as norm]:
            return norm, norm_call, last_call
        case []:
            raise UnsupportedModuleError(
                "the attention or the MLP does not start with one LayerNorm, as in a post-norm "
                "block or one with parallel branches"
            )
    raise UnsupportedModuleError(f"{describe_calls(segments[-1].calls)} is not a LayerNorm")


def _read_mlp(source: RecordedCall, target: RecordedCall) -> Mlp:
    segments = split_segments(source, target)
    match [layer for segment in segments for layer in segment.read_tokenwise_layers()]:
        case [Linear() as hidden, str() as activation, Linear() as out] if (
            activation != "l2_normalize"
        ):
            return Mlp(hidden, out, activation)
        case [Linear() as hidden, str() as activation, Norm() as norm, Linear() as out] if (
            activation != "l2_normalize"
        ):
            return Mlp(hidden, replace(out, input_norm=norm), activation)
    raise UnsupportedModuleError("the MLP is not two linear layers with an activation between them")


def _read_attention(
    source: RecordedCall, target: RecordedCall, patterns: list[AttentionPattern]
) -> Attention:
    """Return the attention from `source` to `target`. Each of `patterns` is one or more heads."""
    input_view, output_view = TensorView.from_output(source), TensorView.from_consumer(target)
    token_count = input_view.row_count
    # Each view is (heads, n, d).
    left_views = [get_operand_view(p.score_matmul, 0, False) for p in patterns]
    right_views = [get_operand_view(p.score_matmul, 1, True) for p in patterns]
    value_views, mixed_views, expected_weights = [], [], []
    for pattern in patterns:
        matmul, is_transposed = pattern.value_matmul, bool(pattern.weights_operand_index)
        value_views.append(get_operand_view(matmul, int(not is_transposed), is_transposed))
        mixed, weights = matmul.output_view, matmul.operands[is_transposed][0]
        mixed_views.append(TensorView(matmul, mixed.mT if is_transposed else mixed))
        expected_weights.append(to_numpy(weights.mT if is_transposed else weights).ravel())
    views = [*left_views, *right_views, *value_views]
    shapes = {view.template.shape[-2:] for view in views}
    if shapes != {(token_count, views[0].feature_count)}:
        raise UnsupportedModuleError(
            f"the queries, keys and values of a head have shapes {sorted(map(tuple, shapes))}; "
            "expected one shape"
        )
    head_width = views[0].feature_count
    head_count = sum(view.row_count for view in left_views) // token_count

    projections = Subgraph([input_view], views)
    fused_layer = probe_linear(
        make_row_function(
            lambda x: merge_heads(
                np.concatenate(projections.run(x)).reshape(-1, token_count, head_width)
            ),
            token_count,
        ),
        input_view.feature_count,
    )
    output_projection = Subgraph(mixed_views, [output_view])
    out = probe_linear(
        make_row_function(
            lambda x: output_projection.run(*np.split(split_heads(x, head_count), len(patterns)))[
                0
            ],
            token_count,
        ),
        head_count * head_width,
    )

    # The operands include any scalar applied before the matmul. The query gets the whole scale.
    factors = [compute_scalar_factor(view[0].call) or 1 for view in (left_views, right_views)]
    left, right, value = (
        _scale_outputs(fused_layer, 1 / factor, slice(start, start + head_count * head_width))
        for start, factor in zip(count(0, head_count * head_width), [*factors, 1])
    )
    x = get_rows(source)
    weights = np.concatenate(expected_weights).reshape(head_count, token_count, token_count)
    candidates = []
    for query, key in [(left, right), (right, left)]:
        q, k = (split_heads(linear(x, layer), head_count) for layer in (query, key))
        scale = patterns[0].compute_scale()  # None if it differs by head, or is not recognized
        scales = np.full(head_count, scale) if scale else _fit_scales(q @ k.mT, weights)
        scales = (scales * head_width**0.5).astype(np.float32)
        error = compute_relative_error(attention_weights(q * scales[:, None, None], k), weights)
        scaled_query = _scale_outputs(query, scales.repeat(head_width))
        candidates.append((error, Attention(scaled_query, key, value, out, head_count)))
    error, best_candidate = min(candidates, key=itemgetter(0))
    if error > 1e-3:  # softmax amplifies rounding errors
        raise UnsupportedModuleError(
            "the attention weights are not softmax(q·k) over all keys, with q and k linear in each "
            "token; the cause may be a mask, a position bias, or an incorrect axis or reshape"
        )
    return best_candidate


def _scale_outputs(layer: Linear, scale: Array | float, columns: slice = slice(None)) -> Linear:
    bias = None if layer.bias is None else layer.bias[columns] * scale
    return Linear(layer.weight[:, columns] * scale, bias)


def _fit_scales(scores: Array, weights: Array) -> Array:
    """Return each head's s in `weights` = softmax(s · `scores`), by weighted least squares."""
    log_weights = np.log(np.maximum(weights, 1e-30), dtype=float)
    x, y = (a - (a * weights).sum(-1, keepdims=True) for a in (scores.astype(float), log_weights))
    return np.nan_to_num((weights * x * y).sum((1, 2)) / (weights * x * x).sum((1, 2)), nan=1)
