"""Verification that training mode differs from eval mode only by valid dropout and drop path."""

import math
from itertools import pairwise
from typing import Any

import torch

from vitcore.pytorch.checking.attention_calls import EXPONENTIAL_OPS
from vitcore.pytorch.checking.findings import FindingCollector, UnverifiedError
from vitcore.pytorch.checking.forward_pass import BATCH_TOLERANCE
from vitcore.pytorch.checking.graph import (
    find_paths,
    find_upstream,
    get_location,
    is_close,
    is_matmul,
    is_product,
)
from vitcore.pytorch.checking.parameters import find_detached_calls
from vitcore.pytorch.checking.random_masks import DropoutCall, ExpectationRecording
from vitcore.pytorch.module_utils import get_main_output
from vitcore.pytorch.probing.replay import find_calls_between
from vitcore.pytorch.recording import RecordedCall, Recording, traverse_calls

_BRANCH_FIX = "x = x + self.drop(self.attn(self.norm1(x)))"
_MASK_FIX = "nn.Dropout(p), or for drop path a mask of shape (B, 1, 1) on the branch."


def check_training_mode(
    module: Any, eval_recording: Recording, images: Any, collector: FindingCollector
) -> None:
    """Check `module`, which has no fault in eval mode, on `images`. It is left in training mode."""
    eval_output = get_main_output(module(images.clone())).detach()
    module.train()
    try:
        recording = ExpectationRecording(module, images)
    except Exception as error:  # user code can raise any exception
        cause = f"It runs in eval mode, and fails in training mode: {type(error).__name__}: {error}"
        return collector.add_fault("training mode", "", cause)
    if recording.unknown_operations:
        raise UnverifiedError(f"training mode, which uses {recording.unknown_operations[0]}")
    stream_calls = _find_residual_stream(recording) if recording.dropout_calls else []
    for dropout in recording.dropout_calls:
        with collector.record_unverified():
            if _check_dropout_input(dropout, recording, stream_calls, collector):
                _check_mask_shape(dropout, recording, collector)
        if dropout.drop_rate > 0.5:
            collector.differences.append(f"dropout zeroes {dropout.drop_rate:.0%} of its input")
    if not is_close(recording.output, eval_output, BATCH_TOLERANCE):
        return _report_output_difference(module, recording, collector)
    eval_locations = {*map(get_location, find_detached_calls(eval_recording))}
    for call in find_detached_calls(recording):
        if get_location(call) not in eval_locations:
            raise UnverifiedError(f"training mode, which detaches an input of torch's {call.name}")


def _find_residual_stream(recording: Recording) -> list[RecordedCall]:
    """Return the calls on the skip connections, from the first attention to the last sum."""
    segments = [
        find_calls_between([source], [target])
        for source, target in pairwise(recording.dominator_calls)
    ]
    source = next((calls[0] for calls in segments if any(map(is_product, calls[1:]))), None)
    targets = [calls[-1] for calls in reversed(segments) if any(map(is_matmul, calls[1:]))]
    paths = (find_paths([source], target, is_matmul) for target in targets if source)
    return next(filter(None, paths), [])


def _check_dropout_input(
    dropout: DropoutCall,
    recording: Recording,
    stream_calls: list[RecordedCall],
    collector: FindingCollector,
) -> bool:
    """Return True if `dropout` is applied to a valid tensor."""
    call = dropout.call
    upstream_calls = find_upstream([call])
    downstream_calls = [*traverse_calls([call], lambda c: () if is_matmul(c) else c.children)]
    last_matmul = next(filter(is_matmul, reversed(recording.used_calls)), None)
    if not call.children and call is not recording.output_call:
        cause, fix = "The result of dropout is discarded.", "x = self.drop(x)"
    elif call in stream_calls:
        cause = "In training mode, dropout zeroes the residual stream, and not only a branch."
        fix = _BRANCH_FIX
    elif (
        any(map(is_product, upstream_calls))
        and not any(other.name in EXPONENTIAL_OPS for other in upstream_calls)
        and any(other.name in EXPONENTIAL_OPS for other in downstream_calls)
    ):
        cause = "Dropout comes before softmax, where a score of 0 does not remove its key."
        fix = "weights = self.drop(scores.softmax(dim=-1))"
    elif last_matmul in upstream_calls and last_matmul in recording.dominator_calls:
        cause, fix = "In training mode, dropout zeroes the logits.", "self.head(self.drop(x))"
    else:
        return True
    collector.add_fault("dropout position", get_location(call), cause, fix)
    return False


def _check_mask_shape(
    dropout: DropoutCall, recording: Recording, collector: FindingCollector
) -> None:
    """Check that the mask has a value for each element, or on a branch one for each image."""
    call, mask_size = dropout.call, math.prod(dropout.mask_shape)
    is_on_branch = call not in recording.dominator_calls
    if mask_size == call.output.numel():
        return
    if mask_size in (1, len(recording.calls[0].output)):
        if not is_on_branch:
            cause = (
                "In training mode, a mask zeroes all of an image's tokens, with no skip around it."
            )
            collector.add_fault("dropout position", get_location(call), cause, _BRANCH_FIX)
        return
    if not any(map(is_product, recording.calls[: call.index])):
        raise UnverifiedError("training mode, which drops whole tokens or channels of the input")
    cause = (
        f"In training mode, a mask of shape {dropout.mask_shape} is broadcast over a tensor of "
        f"shape {tuple(call.output.shape)}. It drops neither single elements nor an image's branch."
    )
    collector.add_fault("dropout axis", get_location(call), cause, _MASK_FIX)


def _compute_mean_factor(dropout: DropoutCall) -> float:
    """Return the mask's mean, times the scalar factors directly before and after it."""
    factor = dropout.mask_mean
    for call in (*dropout.call.parents, *dropout.call.children):
        if call.name in ("mul", "div") and isinstance(scalar := call.arguments[1], float):
            factor *= scalar if call.name == "mul" else 1 / scalar
    return factor


def _report_output_difference(
    module: Any, recording: ExpectationRecording, collector: FindingCollector
) -> None:
    """Report why the output with each mask at its expectation differs from eval mode's."""
    if any("batch_norm" in call.name for call in recording.used_calls):
        raise UnverifiedError("training mode, in which BatchNorm uses the batch's statistics")
    images = recording.calls[0].output
    other_images = torch.cat([images[:1], torch.randn_like(images[1:])])
    other_output = ExpectationRecording(module, other_images).output
    if not is_close(other_output[:1], recording.output[:1], BATCH_TOLERANCE):
        cause = "In training mode, one image's output depends on another in its batch."
        return collector.add_fault("batch", "", cause, "mix no images in `if self.training:`.")
    for dropout in recording.dropout_calls:
        if abs((factor := _compute_mean_factor(dropout)) - 1) > 1e-3:
            cause = (
                f"Dropout or drop path zeroes {dropout.drop_rate:.0%} and multiplies the mean by "
                f"{factor:.3g}, so training and eval mode differ in scale."
            )
            fix = "x * mask / (1 - p), with mask = torch.rand(shape) >= p"
            collector.add_fault("dropout scale", get_location(dropout.call), cause, fix)
    if not collector.locations_by_finding:
        raise UnverifiedError("training mode, which differs from eval mode by more than dropout")
