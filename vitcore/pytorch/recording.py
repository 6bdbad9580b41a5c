"""Recording of a forward pass at torch's dispatcher level, independent of implementation style.

At that level, `nn.MultiheadAttention`, einops and fused attention are the same matmuls and softmax.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.modules import module as hooks
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from vitcore.pytorch.module_utils import get_main_output, isolate_rng, iter_tensors

_MATMUL_OPERAND_OFFSETS = {
    "mm": 0,
    "bmm": 0,
    "addmm": 1,
    "baddbmm": 1,
}  # index of the first operand


@dataclass(eq=False)
class RecordedCall:
    """A recorded operation that computes or copies a tensor. Views are not recorded."""

    index: int
    name: str
    arguments: list[Any]
    keyword_arguments: dict[str, Any]
    output: Any
    producers: list[RecordedCall | None]  # per argument; None if independent of the image
    parents: list[RecordedCall]
    module_stack: tuple[str, ...]  # paths of the enclosing submodules, outermost first
    children: list[RecordedCall] = field(default_factory=list)
    # For replay: the ATen operation, and its unflattened arguments with their original strides.
    operation: Any = None
    nested_arguments: Any = ()
    output_view: Any = None  # `output` with its original strides; later calls may overwrite it

    @property
    def operands(self) -> list[tuple[Any, RecordedCall | None]]:
        """Return (tensor, producer) for both operands of a matmul, or [] for other calls."""
        offset = _MATMUL_OPERAND_OFFSETS.get(self.name)
        return (
            [] if offset is None else list(zip(self.arguments, self.producers))[offset : offset + 2]
        )

    @property
    def activation_operands(self) -> list[Any]:
        """Return the image-dependent matmul operands: one in a linear layer, two in attention."""
        return [tensor for tensor, producer in self.operands if producer]


class _MathAttention(TorchFunctionMode):
    """Selects the unfused attention kernel, even if the module selects a fused one."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_attention = "attention" in getattr(function, "__name__", "")
        with sdpa_kernel(SDPBackend.MATH) if is_attention else nullcontext():
            return function(*args, **kwargs or {})


class Recording(TorchDispatchMode):
    """The call graph of one forward pass.

    Unless `expands_attention`, fused attention is one call, and its scores take no memory.
    """

    def __init__(self, module: Any, batch: Any, expands_attention: bool = True) -> None:
        super().__init__()
        self.calls = [RecordedCall(0, "image", [], {}, batch.clone(), [], [], ())]
        self.calls[0].output_view = self.calls[0].output
        self.random_calls: list[tuple[str, str]] = []  # (operation name, module path)
        self.reads_image_values = False  # Python code did, so it may branch on them
        self.module_calls: list[tuple[Any, tuple[str, ...]]] = []  # (module, caller stack)
        self._producers_by_address = {get_storage_address(self.calls[0].output): self.calls[0]}
        self.read_addresses: set[int] = set()  # storage addresses of all tensor arguments
        self._retained_tensors: list[Any] = []  # prevents reuse of their storage addresses
        self._module_paths = {id(submodule): path for path, submodule in module.named_modules()}
        self._module_stack: list[str] = []
        self.return_value: Any = None
        # enable_grad disables torch's fused fast paths.
        with ExitStack() as exit_stack, isolate_rng(), torch.enable_grad():
            exit_stack.enter_context(hooks.register_module_forward_pre_hook(self._enter_module))
            exit_stack.enter_context(hooks.register_module_forward_hook(self._exit_module))
            exit_stack.enter_context(torch.backends.cudnn.flags(allow_tf32=False))
            if expands_attention:
                exit_stack.enter_context(_MathAttention())
            with self:
                self.return_value = module(self.calls[0].output)

    def _enter_module(self, module: Any, _: Any) -> None:
        self.module_calls.append((module, tuple(self._module_stack)))
        parent_path = self._module_stack[-1] if self._module_stack else ""
        fallback_path = f"{parent_path}.{type(module).__name__}".lstrip(".")
        self._module_stack.append(self._module_paths.get(id(module), fallback_path))

    def _exit_module(self, *_: Any) -> None:
        self._module_stack.pop()

    def __torch_dispatch__(self, operation: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        operation_name, kwargs = operation.overloadpacket.__name__, kwargs or {}
        if operation_name in ("var_mean", "std_mean"):  # a recorded call has only one output
            spread = getattr(torch.ops.aten, operation_name[:3]).correction
            mean_args = (args[0], args[1] if args[1:] else None, kwargs.get("keepdim", False))
            return (
                self.__torch_dispatch__(spread, (), args, kwargs),
                self.__torch_dispatch__(torch.ops.aten.mean.dim, (), mean_args),
            )
        if torch.Tag.nondeterministic_seeded in operation.tags:
            self.random_calls.append((operation_name, self._module_stack[-1]))
            # Disable dropout, so that forward passes are comparable.
            if operation_name == "bernoulli_" and len(args) > 1:
                return args[0].fill_(args[1])
            if operation_name == "native_dropout":
                return args[0].clone(), torch.ones_like(args[0], dtype=torch.bool)
        arguments = [
            flat_argument
            for argument in args
            for flat_argument in ([*iter_tensors(argument)] or [argument])
        ]
        self.read_addresses.update(
            get_storage_address(argument) for argument in arguments if torch.is_tensor(argument)
        )
        producers = [self._get_producer(argument) for argument in arguments]
        parents = [producer for producer in producers if producer]
        if parents and torch.Tag.data_dependent_output in operation.tags:
            self.reads_image_values = True
        args_for_replay = args
        if parents and operation_name.endswith("_"):
            self._snapshot_before_write(arguments[0])
            if not producers[0]:
                args_for_replay = (clone_storage(args[0]), *args[1:])
        operation_result = operation(*args, **kwargs)
        output = next(iter_tensors(operation_result), None)
        if (
            output is None
            or not parents
            or (self._get_producer(output) and not operation_name.endswith("_"))
        ):
            return operation_result
        if operation_name.endswith(("_like", "new_zeros", "new_ones", "new_empty", "new_full")):
            return operation_result  # depends only on the input's shape
        call_index, module_stack = len(self.calls), tuple(self._module_stack)
        call = RecordedCall(
            call_index,
            operation_name.strip("_"),
            arguments,
            kwargs,
            output,
            producers,
            parents,
            module_stack,
            operation=operation,
            nested_arguments=args_for_replay,
            output_view=output,
        )
        self.calls.append(call)
        self._producers_by_address[get_storage_address(output)] = call
        for parent in parents:
            parent.children.append(call)
        return operation_result

    def _get_producer(self, argument: Any) -> RecordedCall | None:
        return (
            self._producers_by_address.get(get_storage_address(argument))
            if torch.is_tensor(argument)
            else None
        )

    def _snapshot_before_write(self, tensor: Any) -> None:
        """Copy the recorded values of `tensor` before an in-place operation overwrites them."""
        if call := self._get_producer(tensor):
            self._retained_tensors.append(call.output)
            call.output = call.output.clone()
            for child in call.children:
                child.arguments = [
                    argument.clone() if producer is call else argument
                    for argument, producer in zip(child.arguments, child.producers)
                ]

    @property
    def output(self) -> Any:
        return get_main_output(self.return_value).detach()

    @cached_property
    def output_call(self) -> RecordedCall | None:
        """Return the call that produced the output, or None if it is independent of the image."""
        return self._get_producer(get_main_output(self.return_value))

    @cached_property
    def used_calls(self) -> list[RecordedCall]:
        """Return the calls that the output depends on, in execution order."""
        ancestors = set(
            traverse_calls(
                [self.output_call] if self.output_call else [], lambda call: call.parents
            )
        )
        return [call for call in self.calls if call in ancestors]

    @cached_property
    def dominator_calls(self) -> list[RecordedCall]:
        """Return the calls that lie on every path from the image to the output."""
        return find_dominators(self.used_calls)


def find_dominators(calls: list[RecordedCall]) -> list[RecordedCall]:
    """Return those of `calls`, in execution order, that no edge between two of them bypasses."""
    call_set, max_child_index, dominators = set(calls), 0, []
    for call in calls:
        if max_child_index <= call.index:
            dominators.append(call)
        max_child_index = max(
            [max_child_index, *(child.index for child in call.children if child in call_set)]
        )
    return dominators


def traverse_calls(
    start_calls: Collection[RecordedCall],
    get_neighbors: Callable[[RecordedCall], Collection[RecordedCall]],
) -> Iterator[RecordedCall]:
    """Yield the calls reachable from `start_calls` in breadth-first order."""
    queue, visited_calls = list(start_calls), set(start_calls)
    for call in queue:
        yield call
        unvisited_calls = [
            neighbor
            for neighbor in dict.fromkeys(get_neighbors(call))
            if neighbor not in visited_calls
        ]
        visited_calls.update(unvisited_calls)
        queue.extend(unvisited_calls)


def get_storage_address(tensor: Any) -> int:
    return tensor.untyped_storage().data_ptr() or -id(tensor)


def flatten_storage(tensor: Any) -> Any:
    """Return a real, one-dimensional view of the whole storage of `tensor`."""
    element_count = tensor.untyped_storage().nbytes() // tensor.element_size()
    storage = tensor.as_strided((element_count,), (1,), 0)
    return torch.view_as_real(storage).flatten() if storage.is_complex() else storage


def clone_storage(tensor: Any) -> Any:
    """Return a tensor with the strides and offset of `tensor`, on a copy of its whole storage."""
    storage = flatten_storage(tensor).clone().view(tensor.dtype)
    return storage.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
