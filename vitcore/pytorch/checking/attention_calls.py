"""Finding each attention layer by its two matmuls, whatever lies between them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

import torch

from vitcore.pytorch.checking.findings import FindingCollector, UnverifiedError
from vitcore.pytorch.checking.graph import (
    find_upstream,
    get_constants,
    get_location,
    is_norm,
    is_product,
    is_projection,
    sort_calls,
)
from vitcore.pytorch.graph_patterns import SOFTMAX_OPS
from vitcore.pytorch.probing.replay import (
    Storages,
    TensorView,
    find_calls_between,
    get_operand_view,
)
from vitcore.pytorch.recording import RecordedCall, Recording

EXPONENTIAL_OPS = (*SOFTMAX_OPS, "exp", "log_softmax")
_ATTENTION_FIX = 'scores = einsum("bhqd,bhkd->bhqk", q, k); einsum("bhqk,bhkd->bhqd", weights, v)'


@dataclass(frozen=True)
class HeadViews:
    """One tensor of an attention layer, as a view for each group of heads computed together."""

    views: Sequence[TensorView]

    @property
    def calls(self) -> list[RecordedCall]:
        return sort_calls(view.call for view in self.views)

    @property
    def shapes(self) -> set[tuple[int, int]]:
        return {tuple(view.template.shape[-2:]) for view in self.views}

    def select(self, storages: Storages) -> Any:
        """Return the tensor, (heads, rows, columns)."""
        tensors = (view.select(storages[view.call]) for view in self.views)
        return torch.cat([tensor.reshape(-1, *tensor.shape[-2:]) for tensor in tensors])


@dataclass(frozen=True, eq=False)
class AttentionLayer:
    score_calls: list[RecordedCall]  # q·k
    mix_calls: list[RecordedCall]  # weights·v

    @property
    def location(self) -> str:
        return get_location(*self.score_calls[:1], self.mix_calls[0])

    @cached_property
    def queries(self) -> HeadViews:
        """Return the left operands of q·k, (n, d). Either operand may serve as the queries."""
        return HeadViews([get_operand_view(call, 0, False) for call in self.score_calls])

    @cached_property
    def keys(self) -> HeadViews:
        return HeadViews([get_operand_view(call, 1, True) for call in self.score_calls])

    @cached_property
    def values(self) -> HeadViews:
        return self._get_mix_operands(is_weights=False)

    @cached_property
    def weights(self) -> HeadViews:
        """Return the attention weights, with the axis that is summed over last."""
        return self._get_mix_operands(is_weights=True)

    @cached_property
    def mixed(self) -> HeadViews:
        return HeadViews(
            [
                TensorView(call, call.output_view.mT if index else call.output_view)
                for call, index in zip(self.mix_calls, self._weights_indices)
            ]
        )

    @cached_property
    def _weights_indices(self) -> list[int]:
        return [_find_weights_index(call) or 0 for call in self.mix_calls]

    def _get_mix_operands(self, is_weights: bool) -> HeadViews:
        return HeadViews(
            [
                get_operand_view(call, index if is_weights else 1 - index, bool(index))
                for call, index in zip(self.mix_calls, self._weights_indices)
            ]
        )

    @property
    def operands(self) -> tuple[HeadViews, HeadViews, HeadViews]:
        return self.queries, self.keys, self.values

    @cached_property
    def projections(self) -> list[RecordedCall]:
        """Return the nearest linear layers before q, k and v."""
        calls = [call for operand in self.operands for call in operand.calls]
        return [*filter(is_projection, find_upstream(calls))]

    @property
    def is_pooling(self) -> bool:
        """Return True if one query reads all tokens, as in attention pooling."""
        return all(shape[0] == 1 < shape[1] for shape in self.weights.shapes)


def _find_weights_index(product: RecordedCall) -> int | None:
    """Return the operand of `product` that holds attention weights, or None if it is q·k."""
    has_weights = [
        any(
            call.name in EXPONENTIAL_OPS or (is_product(call) and _find_weights_index(call) is None)
            for call in find_upstream([producer] if producer else [])
        )
        for _, producer in product.operands
    ]
    return has_weights.index(True) if any(has_weights) else None


def find_attention_layers(
    recording: Recording, collector: FindingCollector
) -> list[AttentionLayer]:
    """Return the attention layers that the output depends on, or none after reporting a fault."""
    calls = recording.used_calls
    mix_calls = [c for c in filter(is_product, calls) if _find_weights_index(c) is not None]
    depths: dict[RecordedCall, int] = {}
    for call in calls:
        parent_depth = max((depths[parent] for parent in call.parents), default=0)
        depths[call] = parent_depth + (call in mix_calls)
    layers = []
    for _, group in groupby(sorted(mix_calls, key=depths.__getitem__), depths.__getitem__):
        layer = AttentionLayer([], [*group])
        layer.score_calls.extend(filter(is_product, find_upstream(layer.weights.calls)))
        layers.append(layer)
    paired_calls = {call for layer in layers for call in layer.score_calls + layer.mix_calls}
    unpaired_calls = [call for call in filter(is_product, calls) if call not in paired_calls]
    unscored_layers = [layer for layer in layers if not (layer.score_calls or layer.is_pooling)]
    if not (unpaired_calls or unscored_layers) and not all(layer.is_pooling for layer in layers):
        return layers

    if any(map(_is_broadcast_product, calls)):
        raise UnverifiedError("attention, whose matmuls are written as a product and a sum")
    if unpaired_calls and any(_is_head_mixing(call, unpaired_calls[0]) for call in calls):
        raise UnverifiedError("attention, in which a linear layer mixes the heads' scores")
    if unscored_layers:
        cause = "The attention weights do not come from a matmul of the queries and the keys."
        location = unscored_layers[0].location
    elif unpaired_calls:
        cause = (
            "The attention weights are never multiplied with the values along the key axis, so no "
            "token gets a weighted sum of the others."
        )
        location = get_location(unpaired_calls[0])
    elif layers:
        raise UnverifiedError("attention, which has one query at a time")
    elif any(map(is_product, recording.calls)):
        cause, location = "The output does not depend on the result of any attention.", ""
        collector.add_fault("no attention", location, cause, "x = x + self.attn(self.norm1(x))")
        return []
    else:
        cause, location = "No matmul of queries and keys is followed by one with the values.", ""
    collector.add_fault("no attention", location, cause, _ATTENTION_FIX)
    return []


def _is_broadcast_product(call: RecordedCall) -> bool:
    return (
        call.name == "mul"
        and len(call.parents) == 2
        and call.output.numel() > max(argument.numel() for argument in call.arguments)
        and any(child.name == "sum" for child in call.children)
    )


def _is_head_mixing(call: RecordedCall, score_call: RecordedCall) -> bool:
    head_count = score_call.output.shape[:-2].numel()
    return (
        is_projection(call)
        and call.output.numel() == score_call.output.numel()
        and any(weight.numel() == head_count**2 for weight in get_constants(call))
        and score_call in find_upstream(call.parents)
    )


def check_score_shape(layer: AttentionLayer, token_count: int, collector: FindingCollector) -> bool:
    """Return True if each head of `layer` scores all pairs of tokens."""
    shapes = {tuple(call.output.shape[-2:]) for call in layer.score_calls} | layer.weights.shapes
    operand_shapes = [operand.shapes for operand in layer.operands]
    if any(0 in shape for shapes_of_operand in operand_shapes for shape in shapes_of_operand):
        raise UnverifiedError("attention in which a head has no features")
    if shapes == {(token_count, token_count)} and all(len(x) == 1 for x in operand_shapes):
        return True
    *batch_shape, row_count, column_count = layer.score_calls[0].output.shape
    is_cosine = any(map(is_norm, find_calls_between(layer.projections, layer.queries.calls)))
    if row_count == column_count > 1 and batch_shape == [token_count]:
        cause = f"Attention runs across each token's {row_count} heads, and not across the tokens."
        fix = "q = q.view(B, n, heads, d).transpose(1, 2)"
        collector.add_fault("heads split", layer.location, cause, fix)
    elif (
        layer.queries.shapes == {(row_count, token_count)}
        and row_count != token_count
        and not is_cosine
    ):
        cause = (
            f"The scores are {row_count}×{column_count}, for pairs of features. They should be "
            f"{token_count}×{token_count}, for pairs of tokens."
        )
        collector.add_fault("attention axis", layer.location, cause, "q @ k.transpose(-2, -1)")
    else:
        raise UnverifiedError(
            f"attention with {row_count}×{column_count} scores a head, where all pairs of tokens "
            f"are {token_count}×{token_count}"
        )
    return False
