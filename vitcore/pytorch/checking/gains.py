"""Verification that a gain multiplies and a bias is added.

Random weights cannot tell one from the other, so a parameter's role is taken from its name and its
values before reinitialization.
"""

import re
from dataclasses import dataclass
from typing import Any

from vitcore.pytorch.checking.findings import FindingCollector
from vitcore.pytorch.checking.graph import get_constants, is_projection
from vitcore.pytorch.module_utils import iter_tensors
from vitcore.pytorch.recording import RecordedCall, Recording, get_storage_address, traverse_calls

_AFFINE_FIX = "x * gain + bias, with gain = torch.ones(D) and bias = torch.zeros(D)"


@dataclass(frozen=True)
class ParameterRole:
    name: str
    is_zero: bool
    is_gain: bool
    is_bias: bool


def find_parameter_roles(module: Any) -> dict[int, ParameterRole]:
    """Return the role of each parameter by storage address. Call before reinitialization."""
    roles = {}
    for name, parameter in module.named_parameters():
        attribute_name = name.rpartition(".")[2].lower()
        is_vector = parameter.squeeze().ndim == 1 and parameter.requires_grad
        is_uniform = is_vector and bool((parameter == parameter.flatten()[0]).all())
        has_gain_name = re.search("gain|gamma|scale", attribute_name) or (
            attribute_name == "weight" and parameter.ndim == 1
        )
        has_other_name = re.search("bias|beta|shift|pos|cls|token|temp|tau", attribute_name)
        roles[get_storage_address(parameter)] = ParameterRole(
            name,
            is_zero=parameter.squeeze().ndim <= 1 and not parameter.any(),
            is_gain=is_uniform
            and not has_other_name
            and bool(has_gain_name or (parameter == 1).all()),
            is_bias=is_vector and parameter.ndim == 1 and attribute_name.endswith("bias"),
        )
    return roles


def check_parameter_roles(
    roles: dict[int, ParameterRole], recording: Recording, collector: FindingCollector
) -> None:
    for call in recording.used_calls:
        if call.name == "native_layer_norm":
            constants = [*iter_tensors(call.arguments[2])]
        elif call.name in ("add", "sub", "mul", "div"):
            constants = get_constants(call)
        else:
            continue
        for constant in constants:
            if not (role := roles.get(get_storage_address(constant))):
                continue
            if cause := _describe_misuse(role, call, constant):
                collector.add_fault("gain and bias", role.name, cause, _AFFINE_FIX)
            elif role.is_zero and call.name not in ("add", "sub") and not _ends_branch(call):
                cause = (
                    "This is all zeros and multiplies the tokens, so the next layer gets no input."
                )
                collector.add_fault("zero gain", role.name, cause, _AFFINE_FIX)


def _describe_misuse(role: ParameterRole, call: RecordedCall, constant: Any) -> str:
    """Return why `call` is an invalid use of the parameter `constant`, or "" if it is valid."""
    if role.is_gain and call.name in ("add", "sub"):
        return "This gain is used as a bias. It should multiply the features."
    if role.is_gain and call.name == "div" and constant.shape[-1] > 1:
        return "The features are divided by this gain. It should multiply them."
    if not role.is_bias:
        return ""
    if call.name == "sub":
        return "This bias is subtracted, where it should be added."
    if call.name != "add":
        return "This bias scales the features, where it should be added."
    earlier_constants = [c for p in call.parents if p.name == "add" for c in get_constants(p)]
    if any(other.data_ptr() == constant.data_ptr() for other in earlier_constants):
        return "This bias is added twice."
    return ""


def _ends_branch(call: RecordedCall) -> bool:
    """Return True if `call` reaches a residual sum before any linear layer, as LayerScale does."""
    chain = [*traverse_calls([call], lambda c: [x for x in c.children if not x.parents[1:]])]
    joins = [child for other in chain for child in other.children if child.parents[1:]]
    return (
        bool(joins)
        and all(join.name == "add" for join in joins)
        and not any(map(is_projection, chain))
    )
