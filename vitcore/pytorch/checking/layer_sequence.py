"""Reading a chain of calls as linear layers, norms and activations, by their values on probes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

import torch
import torch.nn.functional as F

from vitcore.pytorch.checking.findings import FindingCollector, UnverifiedError
from vitcore.pytorch.checking.graph import (
    COPY_OPS,
    POOL_OPS,
    get_location,
    has_learned_constant,
    is_affine_path,
    is_close,
    is_matmul,
    is_product,
    is_projection,
    is_reduction,
    is_rescaling,
    replay,
)
from vitcore.pytorch.checking.token_layouts import Layout, TokenLayouts
from vitcore.pytorch.probing.replay import find_calls_between
from vitcore.pytorch.probing.segments import describe_calls
from vitcore.pytorch.recording import RecordedCall, find_dominators

LayerKind = Literal["linear", "norm", "activation", "gate", "unknown"]
NORM_FIX = "(x - x.mean(-1, True)) / (x.var(-1, False, True) + 1e-6).sqrt() * gain + bias"
_PROBE_ROW_COUNT = 24
_FIT_TOLERANCE = 2e-3
_ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
    "relu": F.relu,
    "squared_relu": lambda x: F.relu(x) ** 2,
    "silu": F.silu,
    "mish": F.mish,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
}
# These have a slope or a limit as an argument, so they are recognized by name.
_ACTIVATION_OPS = (
    *("leaky_relu", "prelu_kernel", "elu", "celu", "softplus"),
    *("hardswish", "hardtanh", "hardsigmoid"),
)
_GATE_OPS = {"silu", "gelu", "relu", "add", "sub", "mul", "div"}
_OTHER_LAYER_OPS = {"native_batch_norm", "native_group_norm", "exp", "softmax"}
_NORMS: dict[str, Callable[[Any], Any]] = {
    "LayerNorm": lambda x: F.layer_norm(x, x.shape[-1:]),
    "RMSNorm": lambda x: F.rms_norm(x, x.shape[-1:]),
}


@dataclass(frozen=True)
class Layer:
    kind: LayerKind
    calls: list[RecordedCall]
    name: str = ""  # of the norm or activation


def get_kinds(layers: Sequence[Layer]) -> list[LayerKind]:
    return [layer.kind for layer in layers]


def read_layers(source: RecordedCall, target: RecordedCall, layouts: TokenLayouts) -> list[Layer]:
    """Return the layers from `source` to `target`. Copies, pooling and rescaling are left out."""
    dominators = find_dominators(find_calls_between([source], [target]))
    segments = [find_calls_between([start], [end])[1:] for start, end in pairwise(dominators)]
    layers, index = [], 0
    while index < len(segments):
        calls, end_index = segments[index], index + 1
        if any(map(is_matmul, calls)):
            layers += _read_matmul_segment(dominators[index], calls, layouts)
        elif not _is_neutral(calls):
            while end_index < len(segments) and not any(map(is_matmul, segments[end_index])):
                end_index += 1
            # The longest match, because a hand-written norm or activation has several segments.
            matches = (
                (layer, candidate_index)
                for candidate_index in range(end_index, index, -1)
                if (layer := _identify([dominators[index]], dominators[candidate_index], layouts))
            )
            unknown_layer = Layer("unknown", [c for s in segments[index:end_index] for c in s])
            layer, end_index = next(matches, (unknown_layer, end_index))
            layers.append(layer)
        index = end_index
    return layers


def _is_neutral(calls: list[RecordedCall]) -> bool:
    """Return True if `calls` only copy, pool or rescale."""
    return all(call.name in (*COPY_OPS, *POOL_OPS) or is_rescaling(call) for call in calls)


def _read_matmul_segment(
    source: RecordedCall, calls: list[RecordedCall], layouts: TokenLayouts
) -> list[Layer]:
    """Return the layers of a segment that has one linear layer, or several in parallel."""
    target, projections = calls[-1], [*filter(is_projection, calls)]
    if any(map(is_product, calls)):
        return [Layer("unknown", calls)]
    if calls == projections or is_affine_path([source], target):
        return [Layer("linear", calls)]
    later_calls = find_calls_between(projections, [target])
    if len(projections) == 2 and not any(map(is_reduction, set(calls).difference(later_calls))):
        outputs = [*map(_find_bias_call, projections)]
        gate = _identify(outputs, target, layouts) or Layer("unknown", later_calls)
        return [Layer("linear", projections), gate]
    return [Layer("unknown", calls)]


def _find_bias_call(projection: RecordedCall) -> RecordedCall:
    """Return the call that adds a bias to the result of `projection`, or else `projection`."""
    match projection.children:
        case [child] if child.name == "add" and is_rescaling(child):
            return child
    return projection


def _identify(
    sources: list[RecordedCall], target: RecordedCall, layouts: TokenLayouts
) -> Layer | None:
    """Return the norm, activation or gate that maps `sources` to `target`, or None."""
    calls = [call for call in find_calls_between(sources, [target]) if call not in sources]
    if len(calls) == 1 and target.name in _ACTIVATION_OPS:
        return Layer("activation", calls, target.name)
    inputs, outputs = _run_probe(sources, target, layouts)
    if inputs.shape == outputs.shape:
        kind: LayerKind = "norm" if any(map(is_reduction, calls)) else "activation"
        functions = _NORMS if kind == "norm" else _ACTIVATIONS
        errors = {
            name: _fit_error(function(inputs), outputs) for name, function in functions.items()
        }
    elif inputs.shape[1] == 2 * outputs.shape[1]:
        kind = "gate"
        pairs = [inputs.chunk(2, 1), (inputs[:, ::2], inputs[:, 1::2])]
        pairs += [pair[::-1] for pair in pairs]
        errors = {
            name: min(_fit_error(function(gate) * up, outputs) for gate, up in pairs)
            for name, function in _ACTIVATIONS.items()
        }
    else:
        return None
    name = min(errors, key=errors.__getitem__)
    if kind == "activation" and _is_gelu_formula(calls):
        return Layer(kind, calls, name) if is_close(outputs, functions[name](inputs)) else None
    return Layer(kind, calls, name) if errors[name] < _FIT_TOLERANCE else None


def _is_gelu_formula(calls: list[RecordedCall]) -> bool:
    """Return True for a formula with erf or tanh and no parameter, as GELU is written by hand."""
    names = {call.name for call in calls}
    return ("erf" in names or {"tanh", "mul"} <= names) and not any(
        map(has_learned_constant, calls)
    )


def _run_probe(
    sources: list[RecordedCall], target: RecordedCall, layouts: TokenLayouts
) -> tuple[Any, Any]:
    """Return random rows of varied mean and scale, and the rows of `target` for them."""
    source_layouts, (target_layout,) = (
        [layouts.find_layout(call) or Layout(1, len(layouts.storages[call])) for call in calls]
        for calls in (sources, [target])
    )
    row_count = target_layout.token_count
    widths = [len(layouts.storages[c]) // x.token_count for c, x in zip(sources, source_layouts)]
    shape = -(-_PROBE_ROW_COUNT // row_count), row_count
    batches = (torch.randn(*shape, sum(widths)) + torch.randn(*shape, 1) / 2) * (
        1 + 2 * torch.rand(*shape, 1)
    )
    outputs = []
    for rows in batches:
        # Where the tokens are pooled, all get the same row, so pooling returns that row.
        inputs = {
            call: layout.to_storage(part[: layout.token_count].expand(layout.token_count, -1))
            for call, layout, part in zip(sources, source_layouts, rows.split(widths, 1))
        }
        outputs.append(target_layout.to_rows(replay(inputs, [target])[target]))
    return batches.flatten(0, 1)[:_PROBE_ROW_COUNT], torch.cat(outputs)[:_PROBE_ROW_COUNT].float()


def _fit_error(features: Any, outputs: Any) -> float:
    """Return the relative error of the best scale and shift of each column of `features`."""
    features, outputs = features - features.mean(0), outputs - outputs.mean(0)
    scales = (features * outputs).sum(0) / (features.square().sum(0) + 1e-30)
    error = (outputs - scales * features).abs().max() / outputs.abs().max()
    return float(error.nan_to_num(torch.inf))


def check_known_layers(layers: Sequence[Layer], collector: FindingCollector) -> bool:
    """Return True if no layer is unknown. Report a wrong formula, and raise for other layers."""
    calls = next((layer.calls for layer in layers if layer.kind == "unknown"), None)
    if calls is None:
        return True
    names = {call.name for call in calls if not is_projection(call)}
    reduction = next(filter(is_reduction, calls), None)
    is_gate = any(len(call.parents) == 2 for call in calls) and names <= _GATE_OPS
    if reduction and reduction.name == "native_layer_norm" and reduction.arguments[-1] > 1e-3:
        fault, fix = "epsilon", "nn.LayerNorm(D, eps=1e-6)"
        cause = f"LayerNorm's epsilon is {reduction.arguments[-1]:g}, too large to normalize."
    elif reduction and not (names & _OTHER_LAYER_OPS or any(map(is_matmul, calls))):
        fault, cause = "norm", "This computes neither LayerNorm nor RMSNorm of a token's features."
        fix = NORM_FIX
    elif not reduction and _is_gelu_formula(calls):
        fault, cause = "activation", "This formula is neither GELU nor its tanh approximation."
        fix = "0.5 * x * (1 + torch.erf(x / 2**0.5))"
    elif is_gate and not any(map(has_learned_constant, filter(is_rescaling, calls))):
        fault, fix = "activation", "F.gelu(x), or F.silu(self.gate(x)) * self.up(x)"
        cause = "This is neither an activation nor an activation times a second projection."
    else:
        raise UnverifiedError(f"{describe_calls(calls)}, which is no known layer")
    collector.add_fault(fault, get_location(*calls), cause, fix)
    return False
