"""Checks of whole forward passes: each is deterministic, finite and independent of the batch."""

from typing import Any

import torch

from vitcore.errors import InputError
from vitcore.pytorch import module_utils
from vitcore.pytorch.checking.findings import FindingCollector
from vitcore.pytorch.checking.graph import get_location, is_close, is_product
from vitcore.pytorch.checking.late_softmax import CanonicalRecording
from vitcore.pytorch.graph_patterns import SOFTMAX_OPS
from vitcore.pytorch.recording import Recording

BATCH_TOLERANCE = 3e-4  # kernels round differently for each batch size
_DROPOUT_FIX = (
    "F.dropout(x, p, training=self.training); for scaled_dot_product_attention, "
    "dropout_p=p if self.training else 0.0; create an nn.Dropout in __init__."
)
_BATCH_FIX = "keep the batch as the first axis, and reduce over no dim=0."


def record_forward(module: Any, batch: Any) -> Recording:
    try:
        recording = CanonicalRecording(module, batch)
    except Exception as error:  # user code can raise any exception
        raise InputError(
            f"module failed on an input of shape {tuple(batch.shape)}: "
            f"{type(error).__name__}: {error}. Check image= and channels=."
        ) from error
    module_utils.get_main_output(recording.return_value)
    return recording


def check_randomness(recording: Recording, collector: FindingCollector) -> None:
    if collector.has_fault("unregistered"):
        return
    for operation_name, module_path in recording.random_calls:
        if "bernoulli" in operation_name or "dropout" in operation_name:
            collector.add_known_bug("dropout in eval", module_path, _DROPOUT_FIX)
        elif operation_name.startswith(("randn", "normal")):
            cause = "New random numbers are drawn in every pass, so they are never learned."
            fix = "create the nn.Parameter in __init__."
            collector.add_fault("unregistered", module_path, cause, fix)
        else:
            cause = "Something random, such as drop path, stays on after model.eval()."
            fix = "if self.training:"
            collector.add_fault("dropout in eval", module_path, cause, fix)


def check_finite(recording: Recording, collector: FindingCollector) -> None:
    if recording.output.isfinite().all():
        return
    call = next(
        (call for call in recording.calls if call.output.isnan().any()), recording.calls[-1]
    )
    cause = f"NaN or infinity first comes from a {call.name}."
    collector.add_fault("not finite", get_location(call), cause)


def check_batch_independence(module: Any, baseline: Recording, collector: FindingCollector) -> None:
    """Check that an image has the same output alone and at each index of a batch.

    `baseline` is the recording of one image.
    """
    if any("bernoulli" not in name and "dropout" not in name for name, _ in baseline.random_calls):
        return collector.unchecked.append("the batch, since the output is random")
    image = baseline.calls[0].output
    other_image = torch.randn_like(image)
    try:
        batch = Recording(module, torch.cat([image, other_image, image]))
    except Exception as error:  # user code can raise any exception
        cause = f"It runs on 1 image, and fails on 3: {type(error).__name__}: {error}"
        return collector.add_fault("batch", "", cause, "take the batch size from x.shape[0].")
    single_product, batch_product = (
        next(filter(is_product, recording.calls), None) for recording in (baseline, batch)
    )
    if (
        single_product
        and batch_product
        and (single_product.output.shape[-2:], batch_product.output.shape[-2:]) == ((1, 1), (3, 3))
    ):
        fix = "batch_first=True for tokens of shape (B, n, D), and False for (n, B, D)."
        return collector.add_known_bug(
            "attention across the batch", get_location(batch_product), fix
        )
    if batch.output.shape != (3, *baseline.output.shape[1:]) or baseline.output.shape[:1] != (1,):
        cause = (
            f"For 1 image it returns {tuple(baseline.output.shape)}, and for 3 images "
            f"{tuple(batch.output.shape)}. The first axis must be the batch."
        )
        return collector.add_fault("batch", "", cause, "x[:, 0], not x[0] or x.squeeze()")
    other_output = Recording(module, other_image).output
    expected_output = torch.cat([baseline.output, other_output, baseline.output])
    if not is_close(batch.output, expected_output, BATCH_TOLERANCE):
        _report_batch_dependence(module, batch, collector)


def _report_batch_dependence(module: Any, batch: Recording, collector: FindingCollector) -> None:
    images = batch.calls[0].output
    other_batch = Recording(module, torch.cat([images[:1], torch.randn_like(images[1:])]))
    if is_close(batch.output[0], other_batch.output[0], 1e-6) and is_close(
        batch.output[2], Recording(module, images[[1, 0, 2]]).output[2], 1e-6
    ):
        cause = "An image's answer depends on its index in the batch, or on the batch's size."
        fix = "give each parameter a batch axis of 1, as in (1, n, D), and let it broadcast."
        return collector.add_fault("batch", "", cause, fix)
    first_changed = Recording(module, torch.cat([torch.randn_like(images[:1]), images[1:]]))
    # An element that changes with the first image and with the others has mixed them.
    mixing_calls = (
        call
        for call, *changed_calls in zip(batch.calls, other_batch.calls, first_changed.calls)
        if torch.logical_and(*(call.output != other.output for other in changed_calls)).any()
    )
    call = next(mixing_calls, None)
    if call and is_product(call):
        cause = (
            "Attention gets tokens of different images as one sequence, as when a reshape or view "
            "moves the batch axis."
        )
        fix = "swap axes with x.transpose(0, 1) or permute, not with reshape."
        return collector.add_fault("batch", get_location(call), cause, fix)
    if call and call.name in SOFTMAX_OPS and call is not batch.output_call:
        return collector.add_known_bug("softmax on the wrong axis", get_location(call))
    origin = f", beginning at torch's {call.name}" if call else ""
    cause = f"One image's answer depends on another in its batch{origin}."
    collector.add_fault("batch", get_location(call) if call else "", cause, _BATCH_FIX)
