"""Predicates, traversals and numerical probes on the call graph of a recording."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import torch

from vitcore.pytorch.graph_patterns import is_linear_layer
from vitcore.pytorch.probing.replay import (
    ConstantEdit,
    Storages,
    find_calls_between,
    replay_calls,
)
from vitcore.pytorch.recording import RecordedCall, flatten_storage, traverse_calls

CallPredicate = Callable[[RecordedCall], bool]
TOLERANCE = 1e-3  # relative to a tensor's maximum magnitude
JOIN_OPS = ("cat", "stack", "copy", "index_put", "slice_scatter", "select_scatter")
COPY_OPS = (
    *JOIN_OPS,
    *("clone", "to_copy", "index", "index_select", "gather", "repeat", "flip", "roll"),
    *("im2col", "pixel_unshuffle", "native_dropout"),
)
MAX_OPS = ("amax", "max", "adaptive_max_pool2d", "max_pool2d_with_indices")
POOL_OPS = (*MAX_OPS, "mean", "sum", "adaptive_avg_pool2d", "avg_pool2d")


def is_product(call: RecordedCall) -> bool:
    """Return True for a matmul of two activations, such as q·k."""
    return len(call.activation_operands) == 2


def is_projection(call: RecordedCall) -> bool:
    """Return True for a linear layer. A batched matmul with fixed matrices is a rotation."""
    return is_linear_layer(call) and (call.name != "bmm" or has_learned_constant(call))


def is_matmul(call: RecordedCall) -> bool:
    return is_product(call) or is_projection(call)


def is_norm(call: RecordedCall) -> bool:
    return "norm" in call.name


def is_reduction(call: RecordedCall) -> bool:
    return is_norm(call) or call.name in ("mean", "sum", "var", "std")


def is_rescaling(call: RecordedCall) -> bool:
    """Return True for an elementwise affine function of one activation."""
    is_affine_op = call.name in ("add", "sub", "rsub", "mul", "neg", "addcmul")
    return len(call.parents) == 1 and bool(
        is_affine_op or (call.name == "div" and call.producers[0])
    )


def get_constants(call: RecordedCall) -> list[Any]:
    """Return the tensor arguments of `call` that are independent of the image."""
    return [
        argument
        for argument, producer in zip(call.arguments, call.producers)
        if torch.is_tensor(argument) and not producer
    ]


def has_learned_constant(call: RecordedCall) -> bool:
    return any(constant.requires_grad for constant in get_constants(call))


def get_location(*calls: RecordedCall) -> str:
    """Return the path of the innermost submodule that contains all of `calls`."""
    stacks = zip(*(call.module_stack for call in calls))
    return next((paths[0] for paths in reversed([*stacks]) if len(set(paths)) == 1), "")


def sort_calls(calls: Iterable[RecordedCall]) -> list[RecordedCall]:
    return sorted(set(calls), key=lambda call: call.index)


def find_upstream(calls: Collection[RecordedCall]) -> list[RecordedCall]:
    """Return `calls` and their ancestors, as far as the nearest matmuls inclusive."""
    return sort_calls(traverse_calls(calls, lambda call: () if is_matmul(call) else call.parents))


def find_paths(
    sources: Collection[RecordedCall], target: RecordedCall, is_excluded: CallPredicate
) -> list[RecordedCall]:
    """Return the calls after `sources` on the paths to `target` that have no excluded call."""
    reached_calls = set(sources)
    for call in find_calls_between(sources, [target]):
        if not is_excluded(call) and reached_calls.intersection(call.parents):
            reached_calls.add(call)
    if target not in reached_calls:
        return []
    ancestors = traverse_calls([target], lambda call: [*reached_calls.intersection(call.parents)])
    return sort_calls(set(ancestors).difference(sources))


def replay(
    inputs: Storages, targets: Collection[RecordedCall], edit_constant: ConstantEdit | None = None
) -> Storages:
    """Return the storage of each call from `inputs` to `targets`."""
    return replay_calls(find_calls_between(inputs, targets), inputs, edit_constant)


def neutralize_parameter(call: RecordedCall, constant: Any) -> Any:
    """Return 1 for a learned gain, and 0 for a learned bias."""
    if not constant.requires_grad:
        return constant
    is_gain = call.name in ("mul", "div") or (is_norm(call) and constant is call.arguments[2])
    return torch.full_like(constant, float(is_gain))


def make_random_storage(call: RecordedCall) -> Any:
    return torch.randn_like(flatten_storage(call.output_view.detach()))


def is_close(actual: Any, expected: Any, tolerance: float = TOLERANCE) -> bool:
    return actual.shape == expected.shape and bool(
        (actual - expected).abs().max() <= tolerance * expected.abs().max()
    )


def is_affine(function: Callable[[Storages], Any], sources: Sequence[RecordedCall]) -> bool:
    """Return True if `function` of the storages of `sources` is affine."""
    first, second = ({call: 2 * make_random_storage(call) for call in sources} for _ in range(2))
    midpoint = {call: (first[call] + second[call]) / 2 for call in sources}
    return is_close(function(midpoint), (function(first) + function(second)) / 2)


def is_affine_path(sources: Sequence[RecordedCall], target: RecordedCall) -> bool:
    return is_affine(lambda inputs: replay(inputs, [target])[target], sources)


def find_dependencies(output: Any, inputs: Sequence[Any]) -> list[Any]:
    """Return a mask of the elements of each of `inputs` that `output` depends on."""
    if not output.requires_grad:
        return [torch.zeros_like(tensor, dtype=torch.bool) for tensor in inputs]
    gradients = torch.autograd.grad(
        output, inputs, torch.randn_like(output), retain_graph=True, materialize_grads=True
    )
    return [gradient != 0 for gradient in gradients]
