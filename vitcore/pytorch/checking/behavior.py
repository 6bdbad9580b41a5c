"""Verification of a ViT by what it computes, independent of its weights and coding style.

One forward pass is recorded, and its parts are replayed on probes. A module passes only if every
part equals a valid part of a ViT.
"""

from typing import Any

import numpy as np
import torch

from vitcore.errors import InputError
from vitcore.images.preprocess import Size
from vitcore.pytorch import module_utils
from vitcore.pytorch.checking import (
    attention_operands,
    blocks,
    forward_pass,
    gains,
    parameters,
    positions,
    readout,
    training_mode,
    wiring,
)
from vitcore.pytorch.checking.attention_calls import check_score_shape, find_attention_layers
from vitcore.pytorch.checking.attention_weights import check_weights
from vitcore.pytorch.checking.embedding import check_embedding
from vitcore.pytorch.checking.encoder import (
    check_token_separation,
    find_encoder,
    find_start_layout,
    trace_encoder,
)
from vitcore.pytorch.checking.findings import FindingCollector, UnverifiedError
from vitcore.pytorch.checking.graph import is_close, is_product
from vitcore.pytorch.recording import Recording

_AFTER_FAULT = "the rest of the blocks, until the faults above are fixed"


def check_behavior(
    original_module: Any, image_size: Size, patch_size: int | None, channel_count: int
) -> FindingCollector:
    module, collector = module_utils.copy_module(original_module), FindingCollector()
    unregistered_tensors = parameters.find_unregistered_tensors(module)
    if frozen_names := [
        parameter_name
        for parameter_name, parameter in module.named_parameters()
        if not parameter.requires_grad
    ]:
        suffix = f", with {len(frozen_names) - 1} more" if len(frozen_names) > 1 else ""
        collector.differences.append(f"{frozen_names[0]} is frozen{suffix}")
    parameter_roles = gains.find_parameter_roles(module)
    parameters.reinitialize_weights(module)
    pixels = np.random.default_rng(0).normal(size=(2, *image_size, channel_count))
    images = module_utils.to_input_tensor(module, pixels)
    try:
        recording = forward_pass.record_forward(module, images[:1])
    except InputError as error:
        forward_pass.record_forward(module, images)
        cause = f"It runs on 2 images, and fails on 1: {error.__cause__}"
        collector.add_fault("batch", "", cause, "squeeze only a named axis, as in x.squeeze(1).")
        return collector
    parameters.check_tensor_registration(unregistered_tensors, recording, collector)
    parameters.check_layer_registration(module, recording, collector)
    parameters.check_weight_reuse(module, recording, collector)
    gains.check_parameter_roles(parameter_roles, recording, collector)
    forward_pass.check_randomness(recording, collector)
    forward_pass.check_finite(recording, collector)
    if collector.has_fault("not finite"):
        return collector
    forward_pass.check_batch_independence(module, recording, collector)
    has_valid_output = readout.check_output(recording, collector)
    if collector.has_fault("batch_first"):
        collector.unchecked.append(_AFTER_FAULT)
    elif _reads_initial_cls(module, recording, images[1:]):
        collector.add_known_bug("CLS sees nothing", "")
    else:
        with collector.record_unverified(), torch.device(images.device), torch.enable_grad():
            _check_transformer(module, recording, patch_size, has_valid_output, collector)
    parameters.check_gradients(module, recording, collector)
    if not collector.locations_by_finding:
        with collector.record_unverified():
            training_mode.check_training_mode(module, recording, images, collector)
    return collector


def _reads_initial_cls(module: Any, recording: Recording, other_image: Any) -> bool:
    """Return True if the blocks run, but the output bypasses them and ignores the image."""
    first_product = next(filter(is_product, recording.calls), None)
    if first_product is None:
        return False
    later_calls = [call for call in recording.used_calls if call.index >= first_product.index]
    if any(is_product(call) or (call.name == "add" and call.parents[1:]) for call in later_calls):
        return False
    return is_close(recording.output, Recording(module, other_image).output, 1e-6)


def _check_transformer(
    module: Any,
    recording: Recording,
    patch_size: int | None,
    has_valid_output: bool,
    collector: FindingCollector,
) -> None:
    """Run the checks in an order in which one fault is not reported as another."""
    if any(call.output.dtype in (torch.float16, torch.bfloat16) for call in recording.used_calls):
        raise UnverifiedError(
            "all but the batch and the parameters, since forward casts to 16 bits"
        )
    if not (all_layers := find_attention_layers(recording, collector)):
        return
    layers = [layer for layer in all_layers if not layer.is_pooling]
    if not all(layer.projections for layer in layers):
        raise UnverifiedError("attention that follows no linear layer")
    encoder, output_call = find_encoder(recording, layers), recording.output_call
    assert output_call
    if False in [check_score_shape(layer, encoder.token_count, collector) for layer in layers]:
        return collector.unchecked.append(_AFTER_FAULT)
    start_layout, embedding = find_start_layout(encoder), None
    with collector.record_unverified():
        embedding = check_embedding(
            recording.calls[0], encoder, start_layout, patch_size, collector
        )
    fits = {layer: check_weights(layer, output_call, collector) for layer in layers}
    has_valid_wiring = wiring.check_wiring(encoder, collector)
    layouts = trace_encoder(encoder, start_layout, output_call)
    has_separate_tokens = has_valid_wiring and check_token_separation(encoder, layouts, collector)
    has_relative_positions = False
    for layer, fit in fits.items():
        if has_separate_tokens:
            attention_operands.check_projections(layer, layouts, collector)
        if has_separate_tokens and embedding:
            has_relative_positions |= positions.check_rotation(
                layer, layouts, embedding.token_grid, collector
            )
        if fit and not collector.has_fault("q, k and v", "rotary pairs"):
            has_relative_positions |= fit.has_position_bias
            attention_operands.check_scale(layer, fit, collector)
    if not has_separate_tokens:
        return collector.unchecked.append(_AFTER_FAULT)
    with collector.record_unverified():
        blocks.check_blocks(encoder, layouts, collector)
    if embedding and all(fits.values()):
        positions.check_position_table(
            module, recording, embedding, has_relative_positions, collector
        )
    if embedding:
        readout.check_pooling(recording, encoder, layouts, embedding.token_grid, collector)
    if has_valid_output:
        pooling_layers = [layer for layer in all_layers if layer.is_pooling]
        readout.check_head(recording, encoder, layouts, pooling_layers, collector)
