"""Checks that a module's parameters are registered, not shared, and receive gradients."""

import re
from collections.abc import Iterator
from typing import Any

import torch

from vitcore.checks.model_bugs import get_generic_bug
from vitcore.pytorch.checking.findings import FindingCollector
from vitcore.pytorch.checking.graph import (
    get_constants,
    get_location,
    is_close,
    is_norm,
    is_projection,
    replay,
)
from vitcore.pytorch.module_utils import get_main_output, iter_tensors
from vitcore.pytorch.probing.replay import TensorView, find_calls_between, get_argument_view
from vitcore.pytorch.recording import (
    RecordedCall,
    Recording,
    flatten_storage,
    get_storage_address,
)

# Unused at inference: the pretraining mask token, and PEFT's copy of the original head.
_IGNORED_PARAMETER_PATTERN = re.compile(r"mask_token|original_module")


def reinitialize_weights(module: Any) -> None:
    """Randomize the parameters in place: zeros, small gains and trained values can mask faults."""
    is_trainable = any(parameter.requires_grad for parameter in module.parameters())
    with torch.no_grad():
        for name, parameter in module.named_parameters():
            if not (parameter.is_floating_point() and parameter.numel()):
                continue
            is_table = "pos" in name and not name.endswith("bias")
            is_fixed_table = is_table and is_trainable and not parameter.requires_grad
            parameter.requires_grad_()
            if is_fixed_table and parameter.any():  # its values are code, as in MAE's sin-cos table
                continue
            if parameter.numel() == 1:
                parameter.masked_fill_(parameter.abs() < 0.01, 0.5)
            elif parameter.ndim == 1:
                parameter.normal_(float(parameter.mean() > 0.5), 0.2)
            else:
                is_table = len(parameter) == 1 or (is_table and not name.endswith("weight"))
                parameter.normal_(0, 0.5 if is_table else parameter[0].numel() ** -0.5)


def _iter_attributes(module: Any) -> Iterator[tuple[str, Any]]:
    base_attributes = vars(torch.nn.Module())
    for module_path, submodule in module.named_modules():
        for attribute_name, attribute_value in vars(submodule).items():
            if attribute_name not in base_attributes:
                yield f"{module_path}.{attribute_name}".lstrip("."), attribute_value


def _iter_leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | dict):
        for element in value.values() if isinstance(value, dict) else value:
            yield from _iter_leaves(element)
    else:
        yield value


def find_unregistered_tensors(module: Any) -> list[tuple[str, Any]]:
    """Return (path, tensor) for float attributes that are neither parameters nor buffers.

    Call this before a forward pass, which may store activations as attributes.
    """
    parameter_ids = {id(parameter) for parameter in module.parameters()}
    leaves = (
        (attribute_path, leaf)
        for attribute_path, attribute_value in _iter_attributes(module)
        for leaf in _iter_leaves(attribute_value)
    )
    return [
        (attribute_path, leaf)
        for attribute_path, leaf in leaves
        if torch.is_tensor(leaf) and leaf.is_floating_point() and id(leaf) not in parameter_ids
    ]


def check_tensor_registration(
    unregistered_tensors: list[tuple[str, Any]], recording: Recording, collector: FindingCollector
) -> None:
    for tensor_path, tensor in unregistered_tensors:
        if get_storage_address(tensor) not in recording.read_addresses:
            continue
        has_embedding_name = re.search("cls|class_t|pos", tensor_path.rpartition(".")[2])
        is_random_like = tensor.numel() > 8 and tensor.min() < 0 and len(tensor.unique()) > 8
        is_sinusoid = 0.99 < tensor.abs().max() <= 1
        if tensor.requires_grad or ((has_embedding_name or is_random_like) and not is_sinusoid):
            cause = "Torch does not know of this tensor, so it is never trained or saved."
            fix = "nn.Parameter(tensor), with no .to() after it; or register_buffer, if fixed."
            collector.add_fault("unregistered", tensor_path, cause, fix)


def check_layer_registration(
    module: Any, recording: Recording, collector: FindingCollector
) -> None:
    registered_ids = {id(submodule) for submodule in module.modules()}
    attribute_paths = {
        id(descendant): name
        for name, attribute_value in _iter_attributes(module)
        for submodule in _iter_leaves(attribute_value)
        if isinstance(submodule, torch.nn.Module)
        for descendant in submodule.modules()
    }
    for submodule, module_stack in recording.module_calls:
        if (
            id(submodule) in registered_ids
            or next(submodule.parameters(recurse=False), None) is None
        ):
            continue
        if id(submodule) in attribute_paths:
            cause = get_generic_bug("blocks in a plain list").cause
            fix = "nn.ModuleList(layers)"
            collector.add_fault("unregistered", attribute_paths[id(submodule)], cause, fix)
        else:
            cause = f"A new {type(submodule).__name__} is made in every pass, so it never learns."
            fix = "create it in __init__."
            collector.add_fault("unregistered", module_stack[-1], cause, fix)
    for name, submodule in module.named_modules():
        children = [
            child for child in submodule._modules.values() if child and [*child.parameters()]
        ]
        if isinstance(submodule, torch.nn.ModuleList | torch.nn.Sequential) and (
            len(set(children)) < len(children)
        ):
            collector.add_known_bug("one block, repeated", name)


def check_weight_reuse(module: Any, recording: Recording, collector: FindingCollector) -> None:
    """Report a layer that is applied to a result of its own. Parallel uses are valid."""
    if collector.has_fault("shared"):
        return
    names = {get_storage_address(parameter): name for name, parameter in module.named_parameters()}
    first_calls: dict[int, RecordedCall] = {}
    for call in recording.used_calls:
        if not (is_projection(call) or is_norm(call) or call.name == "mul"):
            continue
        for constant in get_constants(call):
            if get_storage_address(constant) not in names or constant.numel() == 1:
                continue
            first_call = first_calls.setdefault(constant.data_ptr(), call)
            if first_call is not call and find_calls_between([first_call], [call])[1:]:
                cause = (
                    f"{names[get_storage_address(constant)]} is applied again later in the same "
                    "pass, so layers that should be distinct have one set of weights."
                )
                fix = "give each block, norm and linear layer its own module, and call each once."
                return collector.add_fault("shared", get_location(call), cause, fix)


def _get_constant_addresses(calls: list[RecordedCall]) -> set[int]:
    return {get_storage_address(constant) for call in calls for constant in get_constants(call)}


def check_gradients(module: Any, recording: Recording, collector: FindingCollector) -> None:
    """Report parameters without a gradient.

    Zero gradients are reported only if no other fault explains them.
    """
    parameters = {
        parameter_name: parameter
        for parameter_name, parameter in module.named_parameters()
        if parameter.numel() and not _IGNORED_PARAMETER_PATTERN.search(parameter_name)
    }
    called_ids = {id(submodule) for submodule, _ in recording.module_calls}
    for name, submodule in module.named_modules():  # nn.TransformerEncoder runs copies of its layer
        if (
            isinstance(submodule, torch.nn.TransformerEncoderLayer)
            and id(submodule) not in called_ids
            and any(
                isinstance(candidate_module, torch.nn.TransformerEncoder)
                for candidate_module in module.modules()
            )
        ):
            parameters = {
                parameter_name: parameter
                for parameter_name, parameter in parameters.items()
                if not parameter_name.startswith(f"{name}.")
            }
            collector.differences.append(f"{name} is only a template, and its weights go unused")
    outputs = [output for output in iter_tensors(recording.return_value) if output.requires_grad]
    gradients = [None] * len(parameters)
    if outputs and parameters:
        with torch.enable_grad():
            loss = sum((output * torch.randn_like(output)).sum() for output in outputs)
        try:
            gradients = torch.autograd.grad(loss, list(parameters.values()), allow_unused=True)
        except RuntimeError as error:
            return collector.add_fault("no gradient", "", f"The backward pass fails: {error}")
    is_explained = bool(collector.locations_by_finding)
    discarded_addresses = _get_constant_addresses(recording.calls) - _get_constant_addresses(
        recording.used_calls
    )
    for name, gradient in zip(parameters, gradients):
        # Softmax cancels a key's bias.
        is_zero = gradient is not None and not name.endswith("bias") and not gradient.any()
        if (gradient is None and not collector.has_fault("positions", "CLS", "no attention")) or (
            is_zero and not is_explained
        ):
            cause = "This gets no gradient, so it never learns."
            fix = (
                "use it in forward, and look for .detach(), .data or no_grad() between it and "
                "the output."
            )
            if get_storage_address(parameters[name]) in discarded_addresses:
                cause = "This is applied, but the result is discarded, so it never learns."
                fix = "pass each result on to the next layer, as in x = block(x)."
            collector.add_fault("no gradient", name, cause, fix)
    if not collector.locations_by_finding:
        _check_detached_paths(module, recording, collector)


def find_detached_calls(recording: Recording) -> list[RecordedCall]:
    """Return the calls that pass no gradient to one of their inputs."""
    return [
        call
        for call in recording.used_calls
        for index, producer in enumerate(call.producers)
        if producer
        and producer.output_view.requires_grad
        and not (get_argument_view(call, index).requires_grad and call.output_view.requires_grad)
    ]


def _check_detached_paths(module: Any, recording: Recording, collector: FindingCollector) -> None:
    """Report a detached path that changes the gradient. A replay has every path attached."""
    if not (detached_calls := find_detached_calls(recording)):
        return
    with torch.enable_grad():
        pixels = recording.calls[0].output.detach().requires_grad_()
        recording = Recording(module, pixels)
        image, output_call = recording.calls[0], recording.output_call
        assert output_call
        output = get_main_output(recording.return_value)
        storages = replay({image: flatten_storage(pixels.clone())}, [output_call])
        replayed_output = TensorView(output_call, output).select(storages[output_call])
        direction = torch.randn_like(output)
        actual, expected = (
            torch.autograd.grad(tensor, pixels, direction, materialize_grads=True)[0]
            for tensor in (output, replayed_output)
        )
    if not is_close(actual, expected):
        cause = f"The gradient stops at an input of torch's {detached_calls[0].name}."
        fix = "remove the .detach(), .data or no_grad() before it."
        collector.add_fault("no gradient", get_location(detached_calls[0]), cause, fix)
