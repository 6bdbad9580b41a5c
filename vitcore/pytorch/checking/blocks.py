"""Verification of each sublayer's function: its skip connection, its norm and its MLP."""

from itertools import combinations, pairwise

import torch

from vitcore.pytorch.checking.attention_operands import find_direct_projections
from vitcore.pytorch.checking.encoder import Encoder, Sublayer
from vitcore.pytorch.checking.findings import FindingCollector, UnverifiedError
from vitcore.pytorch.checking.graph import (
    find_dependencies,
    get_location,
    is_affine_path,
    is_close,
    is_matmul,
    make_random_storage,
    neutralize_parameter,
    replay,
)
from vitcore.pytorch.checking.layer_sequence import (
    NORM_FIX,
    Layer,
    check_known_layers,
    get_kinds,
    read_layers,
)
from vitcore.pytorch.checking.norm_placement import check_norm_placement
from vitcore.pytorch.checking.token_layouts import TokenLayouts
from vitcore.pytorch.checking.wiring import BLOCK_FIX
from vitcore.pytorch.probing.replay import find_calls_between
from vitcore.pytorch.recording import RecordedCall

_MLP_FIX = "nn.Sequential(nn.Linear(D, 4 * D), nn.GELU(), nn.Linear(4 * D, D))"


def check_blocks(encoder: Encoder, layouts: TokenLayouts, collector: FindingCollector) -> None:
    """Check each sublayer's function, given valid wiring and separate tokens."""
    sublayers = encoder.sublayers
    is_valid, branch_norms = True, []
    for sublayer in sublayers:
        is_valid &= _check_skip(sublayer, layouts, collector)
        read_branch = _check_attention_branch if sublayer.attentions else _check_mlp_branch
        branch_norms.append(read_branch(sublayer, layouts, collector) if is_valid else None)
    last_source = next((s.source for s in encoder.later_sublayers), None)
    last_source = last_source or max(layouts.storages, key=lambda call: call.index)
    gaps = [(encoder.start, sublayers[0].source)]
    gaps += [(first.target, second.source) for first, second in pairwise(sublayers)]
    stream_layers = [read_layers(source, target, layouts) for source, target in gaps]
    for source, target in gaps[1:]:
        calls = find_calls_between([source], [target])
        if calls[1:] and is_affine_path([source], target):
            is_valid &= _check_gain(source, calls[1:], layouts, collector)
    for layers in stream_layers:
        is_valid = is_valid and check_known_layers(layers, collector)
    if is_valid and None not in branch_norms:
        stream_layers.append(read_layers(encoder.end, last_source, layouts)[:1])
        check_norm_placement(sublayers, branch_norms, stream_layers, collector)


def _check_skip(sublayer: Sublayer, layouts: TokenLayouts, collector: FindingCollector) -> bool:
    """Return True if `sublayer` computes x + branch(x)."""
    if not _check_gain(sublayer.source, sublayer.skip_calls, layouts, collector, sublayer.calls):
        return False
    branch_calls = _find_branch_ends(sublayer)
    if any(torch.equal(a.output, b.output) for a, b in combinations(branch_calls, 2)):
        cause = "The sublayer's result is added to the tokens twice."
    elif any(call.name == "sub" for call in sublayer.skip_calls):
        cause = "The sublayer's result is subtracted from the tokens, where it should be added."
    else:
        return True
    collector.add_fault("residual", sublayer.location, cause, BLOCK_FIX)
    return False


def _find_branch_ends(sublayer: Sublayer) -> list[RecordedCall]:
    skip_calls = [sublayer.source, *sublayer.skip_calls]
    return [
        parent for call in skip_calls[1:] for parent in call.parents if parent not in skip_calls
    ]


def _check_gain(
    source: RecordedCall,
    skip_calls: list[RecordedCall],
    layouts: TokenLayouts,
    collector: FindingCollector,
    calls: list[RecordedCall] | None = None,
) -> bool:
    """Return True if `skip_calls` pass `source` on unchanged while `calls`' matmuls are fixed."""
    target = skip_calls[-1]
    source_layout, target_layout = layouts.find_layout(source), layouts.find_layout(target)
    if not (source_layout and target_layout):
        raise UnverifiedError("the residual stream, whose tokens are reshaped between sublayers")
    fixed_inputs = {call: make_random_storage(call) for call in filter(is_matmul, calls or [])}
    inputs = [make_random_storage(source) for _ in range(2)]
    outputs = [replay({**fixed_inputs, source: x}, [target])[target] for x in inputs]
    input_change = source_layout.to_rows(inputs[0] - inputs[1])
    output_change = target_layout.to_rows(outputs[0] - outputs[1])
    if is_close(output_change, input_change):
        return True
    if input_change.shape != output_change.shape:
        raise UnverifiedError("the residual stream, whose width changes")
    gain = float((output_change * input_change).sum() / input_change.square().sum())
    if is_close(output_change, gain * input_change):
        cause = (
            "The tokens are added twice, so the residual stream doubles."
            if abs(gain - 2) < 1e-3
            else f"The skip connection multiplies the tokens by {gain:.3g}, and not by 1."
        )
    else:
        cause = "The skip connection changes the tokens. It must add them unchanged."
    collector.add_fault("residual", get_location(target), cause, BLOCK_FIX)
    return False


def _check_attention_branch(
    sublayer: Sublayer, layouts: TokenLayouts, collector: FindingCollector
) -> str | None:
    """Return where the branch has a norm: "before", "after" or "". None follows a fault."""
    (layer,), target = sublayer.attentions, sublayer.target
    input_kinds = []
    for projection in find_direct_projections(layer):
        layers = read_layers(sublayer.source, projection.parents[0], layouts)
        if not check_known_layers(layers, collector):
            return None
        _check_norm_scale(sublayer.source, layers, layouts, collector)
        input_kinds.append(get_kinds(layers))
    if any(kinds not in ([], ["norm"]) for kinds in input_kinds):
        raise UnverifiedError("the layers before attention, which are not one norm")
    if any(input_kinds) and not all(input_kinds):
        cause = "Only some of the queries, keys and values come from the normalized tokens."
        collector.add_fault("norm", layer.location, cause, "y = self.norm1(x); self.attn(y, y, y)")
        return None

    inputs = {call: make_random_storage(call).requires_grad_() for call in layer.mix_calls}
    masks = find_dependencies(replay(inputs, [target])[target], [*inputs.values()])
    output_kinds = []
    if not is_affine_path(layer.mix_calls, target):
        layers = read_layers(layer.mix_calls[-1], _find_branch_ends(sublayer)[-1], layouts)
        if not check_known_layers(layers, collector):
            return None
        output_kinds = get_kinds(layers)
        if "activation" in output_kinds:
            cause = "Attention's result goes through an activation before it is added."
            collector.add_fault("activation", layer.location, cause, "end on the nn.Linear.")
            return None
        if "norm" not in output_kinds:
            raise UnverifiedError("the layers after attention, which are not linear")
    if not all(mask.all() for mask in masks):
        cause = "Part of the heads' results never reaches the tokens."
        fix = "x = (weights @ v).transpose(1, 2).reshape(B, n, D)"
        collector.add_fault("heads merged", layer.location, cause, fix)
        return None
    return "before" if input_kinds[0] else "after" if output_kinds[-1:] == ["norm"] else ""


def _check_mlp_branch(
    sublayer: Sublayer, layouts: TokenLayouts, collector: FindingCollector
) -> str | None:
    """Return where the branch has a norm: "before", "after" or "". None follows a fault."""
    branch_end, *other_ends = _find_branch_ends(sublayer)
    if other_ends:
        raise UnverifiedError("an MLP that has several branches")
    layers = read_layers(sublayer.source, branch_end, layouts)
    if not check_known_layers(layers, collector):
        return None
    _check_norm_scale(sublayer.source, layers, layouts, collector)
    kinds = get_kinds(layers)
    mlp_kinds = ["activation" if kind == "gate" else kind for kind in kinds if kind != "norm"]
    if "linear" not in mlp_kinds or any(pair == ("norm", "norm") for pair in pairwise(kinds)):
        raise UnverifiedError("an MLP that is not a norm, linear layers and activations")
    location = get_location(*sublayer.calls)
    first_index, last_index = mlp_kinds.index("linear"), -1 - mlp_kinds[::-1].index("linear")
    if "activation" not in mlp_kinds[first_index:last_index]:
        cause = "No activation lies between the MLP's linear layers, so together they are linear."
        collector.add_fault("no activation", location, cause, _MLP_FIX)
    elif last_index != -1:
        cause = "The MLP ends on an activation, which limits what it can add to the tokens."
        collector.add_fault("activation", location, cause, _MLP_FIX)
    elif ("activation", "activation") in pairwise(mlp_kinds):
        collector.add_fault("activation", location, "The activation is applied twice.", _MLP_FIX)
    elif mlp_kinds != ["linear", *["activation", "linear"] * (len(mlp_kinds) // 2)]:
        raise UnverifiedError("an MLP whose linear layers and activations do not alternate")
    else:
        collector.differences.extend(filter(None, map(_describe_difference, layers)))
        return "before" if kinds[0] == "norm" else "after" if kinds[-1] == "norm" else ""
    return None


def _check_norm_scale(
    source: RecordedCall, layers: list[Layer], layouts: TokenLayouts, collector: FindingCollector
) -> None:
    """Check that a norm at the start of `layers` has no fixed factor besides its learned gain."""
    if get_kinds(layers[:1]) != ["norm"]:
        return
    calls = layers[0].calls
    source_layout, target_layout = layouts.find_layout(source), layouts.find_layout(calls[-1])
    # The gain of an L2 norm includes a factor of √D.
    if not (source_layout and target_layout) or any("vector_norm" in c.name for c in calls):
        return
    rows = source_layout.to_rows(make_random_storage(source))
    rows = (rows - rows.mean(1, True)) / rows.std(1, correction=0, keepdim=True)
    storages = replay({source: source_layout.to_storage(rows)}, calls[-1:], neutralize_parameter)
    scale = float((target_layout.to_rows(storages[calls[-1]]) * rows).mean())
    if abs(scale - 1) > 0.02 + 1 / rows.shape[1]:  # the unbiased variance is accepted
        cause = f"Apart from its gain, this norm returns {scale:.3g} times the normalized features."
        collector.add_fault("norm", get_location(*calls), cause, NORM_FIX)


def _describe_difference(layer: Layer) -> str:
    if layer.kind == "gate":
        return "a gated MLP"
    if layer.name in ("relu", "RMSNorm"):
        return "ReLU in place of GELU" if layer.name == "relu" else "RMSNorm in place of LayerNorm"
    is_other_activation = layer.kind == "activation" and layer.name != "gelu"
    return "an activation other than the exact GELU" if is_other_activation else ""
