"""Verification of the readout: which tokens the head reads, and what the model returns."""

from typing import Any

import torch

from vitcore.pytorch.checking.attention_calls import AttentionLayer
from vitcore.pytorch.checking.encoder import Encoder
from vitcore.pytorch.checking.findings import FindingCollector, UnverifiedError
from vitcore.pytorch.checking.graph import (
    MAX_OPS,
    POOL_OPS,
    find_dependencies,
    get_location,
    is_close,
    is_projection,
    make_random_storage,
    replay,
)
from vitcore.pytorch.checking.layer_sequence import check_known_layers, get_kinds, read_layers
from vitcore.pytorch.checking.token_layouts import TokenLayouts
from vitcore.pytorch.graph_patterns import SOFTMAX_OPS
from vitcore.pytorch.module_utils import get_main_output
from vitcore.pytorch.probing.replay import TensorView, find_calls_between
from vitcore.pytorch.recording import Recording

_CLS_FIX = "x = torch.cat([cls, x], dim=1) before the blocks, and x[:, 0] after them"


def _is_distribution(tensor: Any) -> bool:
    sums = tensor.sum(-1)
    return bool(tensor.min() >= 0) and is_close(sums, torch.ones_like(sums))


def check_output(recording: Recording, collector: FindingCollector) -> bool:
    """Return True unless the last call is a softmax or a ReLU, which is reported."""
    call, output = recording.output_call, recording.output
    if not call:
        return True
    if call.name in SOFTMAX_OPS or (output.shape[-1:] > (1,) and _is_distribution(output)):
        collector.add_known_bug("softmax on the output", get_location(call))
    elif call.name == "relu":
        cause = "The logits go through ReLU, so a negative one cannot learn."
        collector.add_fault("ReLU on output", get_location(call), cause, "end on the nn.Linear.")
    else:
        return True
    return False


def check_pooling(
    recording: Recording,
    encoder: Encoder,
    layouts: TokenLayouts,
    token_grid: Any,
    collector: FindingCollector,
) -> None:
    """Check that the head reads learned tokens, all patches alike, or both."""
    output_call, layout = recording.output_call, layouts.find_layout(encoder.end)
    assert output_call and layout
    output_view = TensorView(output_call, get_main_output(recording.return_value))
    calls = find_calls_between([encoder.end], [output_call])[1:]

    def run(storage: Any) -> Any:
        return output_view.select(replay({encoder.end: storage}, [output_call])[output_call])

    storage = make_random_storage(encoder.end).requires_grad_()
    output = run(storage)
    is_read = layout.to_rows(find_dependencies(output, [storage])[0])
    patch_tokens = token_grid.flatten()
    read_count = int(is_read[patch_tokens].any(1).sum())
    has_max = any(call.name in MAX_OPS for call in calls)
    location = get_location(output_call)
    if not has_max and not is_read[is_read.any(1)].all():
        cause = "The head reads only some of each token's features."
        return collector.add_fault("pooling", location, cause, "x[:, 0] or x.mean(dim=1)")
    if not read_count or len(patch_tokens) == 1:
        return
    if read_count == 1:
        cause = "The head reads one patch's token, and no CLS token."
        return collector.add_fault("CLS", location, cause, _CLS_FIX)
    if read_count < len(patch_tokens) and not has_max:
        cause = f"The head reads {read_count} of the {len(patch_tokens)} patch tokens."
        return collector.add_fault("pooling", location, cause, "x.mean(dim=1) over all patches")

    rows = layout.to_rows(storage.detach()).clone()
    rows[patch_tokens] = rows[patch_tokens.roll(1)]
    projections = [*filter(is_projection, calls)]
    if is_close(run(layout.to_storage(rows)), output.detach()):
        collector.differences.append("the head reads the patch tokens, not only CLS")
    elif any(
        call.name in POOL_OPS and call.output.numel() == encoder.token_count
        for call in calls
        if call in recording.dominator_calls
    ):
        cause = "The pooling runs over each token's features, where it should run over the tokens."
        collector.add_fault("pooling", location, cause, "x.mean(dim=1), for x of shape (B, n, D)")
    elif not projections and output.numel() >= len(patch_tokens) * encoder.width:
        collector.differences.append("it returns every token, and has no head")
    elif output.ndim == 2 and any(
        call.activation_operands[0].shape[-1] >= len(patch_tokens) * encoder.width
        for call in projections
        if call.operands
    ):
        collector.differences.append("the head reads all tokens, flattened")
    else:
        raise UnverifiedError(
            f"the readout: the output, of shape {tuple(output.shape)}, is neither from CLS nor "
            "pooled over the tokens"
        )


def check_head(
    recording: Recording,
    encoder: Encoder,
    layouts: TokenLayouts,
    pooling_layers: list[AttentionLayer],
    collector: FindingCollector,
) -> None:
    """Check that the layers after the encoder are norms, and linear layers with activations."""
    source, target = encoder.end, recording.output_call
    assert target
    for layer in pooling_layers:
        if not all(_is_distribution(view.template) for view in layer.weights.views):
            collector.add_known_bug("softmax on the wrong axis", layer.location)
        collector.differences.append("attention pools the tokens")
    if pooling_layers:  # the layers inside the pooling block are part of it
        last_index = max(
            sublayer.target.index
            for sublayer in encoder.later_sublayers
            if sublayer.skip_calls or pooling_layers[-1].mix_calls[0] in sublayer.calls
        )
        source = recording.calls[last_index]
    if target.name == "log_softmax" or (target.name == "sigmoid" and target.output.numel() == 1):
        is_log = target.name == "log_softmax"
        if is_log and not _is_distribution(recording.output.exp()):
            cause = "log_softmax does not run over the classes."
            collector.add_fault("softmax axis", get_location(target), cause, "dim=-1")
        collector.differences.append(
            "it returns log-probabilities, as NLLLoss wants"
            if is_log
            else "it returns a probability, as BCELoss wants"
        )
        target = target.parents[0]
    layers = read_layers(source, target, layouts)
    if not check_known_layers(layers, collector):
        return
    kinds = get_kinds(layers)
    last_layers = layers[len(kinds) - kinds[::-1].index("linear") :] if "linear" in kinds else []
    # A unit-length embedding ends on an L2 norm.
    if any(layer.name != "RMSNorm" for layer in last_layers):
        raise UnverifiedError(
            f"the output, which goes through {last_layers[-1].name} after the last linear layer"
        )
