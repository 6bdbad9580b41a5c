"""Verification of an attention layer's queries, keys and values, and of its scale."""

from itertools import combinations
from typing import Any

import torch

from vitcore.pytorch.checking.attention_calls import AttentionLayer, HeadViews
from vitcore.pytorch.checking.attention_weights import SoftmaxFit
from vitcore.pytorch.checking.findings import FindingCollector, UnverifiedError
from vitcore.pytorch.checking.graph import (
    find_dependencies,
    find_upstream,
    has_learned_constant,
    is_affine,
    is_close,
    is_projection,
    make_random_storage,
    neutralize_parameter,
    replay,
)
from vitcore.pytorch.checking.token_layouts import TokenLayouts
from vitcore.pytorch.probing.replay import Storages, find_calls_between
from vitcore.pytorch.recording import RecordedCall

_OPERAND_NAMES = ("queries", "keys", "values")
_PROJECTION_FIX = "q, k, v = self.qkv(x).chunk(3, dim=-1), and use each once."
_SCALE_TOLERANCE = 0.02


def find_direct_projections(layer: AttentionLayer) -> list[RecordedCall]:
    """Return the projections that read the tokens, unlike the second matrix of a LoRA adapter."""
    first_index = layer.projections[0].index
    return [
        call
        for call in layer.projections
        if not any(
            is_projection(ancestor) and ancestor.index >= first_index
            for ancestor in find_upstream(call.parents)
        )
    ]


def check_scale(layer: AttentionLayer, fit: SoftmaxFit, collector: FindingCollector) -> None:
    """Check the product of all fixed factors from the projections to softmax."""
    calls = find_calls_between(layer.projections, layer.queries.calls + layer.keys.calls)
    calls = [call for call in calls if call not in layer.projections]
    is_normalized = _is_normalized(layer, layer.queries)
    if is_normalized != _is_normalized(layer, layer.keys):
        raise UnverifiedError("attention that normalizes only one of the queries and the keys")
    if is_normalized:
        collector.differences.append("queries and keys are normalized")
    if (
        fit.has_learned_scale
        or any(call.name == "linalg_vector_norm" for call in calls)
        or (not is_normalized and any(c.name == "mul" and has_learned_constant(c) for c in calls))
    ):
        return collector.differences.append("attention has a temperature in place of 1/√d")

    # Inputs of ±1 keep their root mean square through any reshape, rotation or norm.
    direct_projections = find_direct_projections(layer)
    inputs = {
        call: make_random_storage(call).sign() * (call in direct_projections)
        for call in layer.projections
    }
    storages = replay(inputs, layer.queries.calls + layer.keys.calls, neutralize_parameter)
    queries, keys = layer.queries.select(storages), layer.keys.select(storages)
    scales = fit.scales * (queries.square().mean() * keys.square().mean()).sqrt()
    head_width = queries.shape[-1]
    errors = (scales * head_width**0.5 - 1).abs()
    scale = float(scales[errors.argmax()])
    if errors.max() < _SCALE_TOLERANCE:
        return
    if abs(scale - 1) < _SCALE_TOLERANCE:
        return collector.add_known_bug("no scale", layer.location)
    cause = (
        f"The scores are multiplied by {scale:.3g}. With {head_width} features a head, that "
        f"should be 1/√{head_width} = {head_width**-0.5:.3g}."
    )
    fix = "scores = q @ k.transpose(-2, -1) / d**0.5"
    collector.add_fault("wrong scale", layer.location, cause, fix)


def _is_normalized(layer: AttentionLayer, operand: HeadViews) -> bool:
    """Return whether `operand` is a norm of the projections. Raise unless that or affine."""

    def run(inputs: Storages) -> Any:
        return operand.select(replay(inputs, operand.calls))

    if is_affine(run, layer.projections):
        return False
    # Large, so that a bias that is added before the norm is negligible.
    inputs = {call: 1e3 * make_random_storage(call) for call in layer.projections}
    if is_close(run({call: 3 * storage for call, storage in inputs.items()}), run(inputs), 0.02):
        return True
    raise UnverifiedError("attention with a nonlinear function of its queries, keys or values")


def check_projections(
    layer: AttentionLayer, layouts: TokenLayouts, collector: FindingCollector
) -> None:
    """Check that queries, keys and values partition the features that the projections compute.

    A feature is identified by its value, so calling one layer twice yields the same features.
    """
    _is_normalized(layer, layer.values)
    inputs = {call: layouts.storages[call].clone().requires_grad_() for call in layer.projections}
    storages = replay(inputs, [call for operand in layer.operands for call in operand.calls])
    features = []
    for operand in layer.operands:
        masks = find_dependencies(operand.select(storages), [*inputs.values()])
        used_values = [storage.detach()[mask] for storage, mask in zip(inputs.values(), masks)]
        features.append(torch.cat(used_values).unique())
    for first_index, second_index in combinations(range(3), 2):
        if torch.isin(features[first_index], features[second_index]).float().mean() > 0.05:
            first_name = "queries or the keys" if second_index == 2 else "queries"
            cause = (
                f"The {_OPERAND_NAMES[second_index]} come from the same weights as the "
                f"{first_name}. Each of q, k and v needs its own projection."
            )
            return collector.add_fault("q, k and v", layer.location, cause, _PROJECTION_FIX)
    all_features = torch.cat([*inputs.values()]).detach().unique()
    if (used_count := len(torch.cat(features).unique())) < 0.98 * len(all_features):
        cause = (
            f"Attention uses only {used_count / len(all_features):.0%} of the features that its "
            "projections compute."
        )
        return collector.add_fault("q, k and v", layer.location, cause, _PROJECTION_FIX)
    query_width = layer.queries.select(storages)[:, 0].numel()
    if max(len(features[0]), len(features[1])) < 0.9 * query_width:
        cause = "Several heads have the same queries and keys, so they attend alike."
        collector.add_fault("shared", layer.location, cause, "give each head its own projections.")
