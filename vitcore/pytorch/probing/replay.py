"""Re-execution of part of a recording on other inputs."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from vitcore.arrays import Array
from vitcore.pytorch.module_utils import iter_tensors, to_numpy
from vitcore.pytorch.recording import RecordedCall, flatten_storage, traverse_calls

RowFunction = Callable[[Array], Array]  # (any row count, inputs) -> (row count, outputs)
Storages = dict[RecordedCall, Any]  # the flat storage that each call writes
ConstantEdit = Callable[[RecordedCall, Any], Any]  # replaces an image-independent argument


@dataclass(frozen=True, eq=False)
class TensorView:
    """A strided view of the storage that `call` writes. Features are on the last axis."""

    call: RecordedCall
    template: Any  # a recorded tensor with the view's shape, strides and offset

    @classmethod
    def from_output(cls, call: RecordedCall) -> TensorView:
        return cls(call, call.output_view.squeeze())

    @classmethod
    def from_consumer(cls, call: RecordedCall) -> TensorView:
        """Return the output of `call` in the layout of its first consumer that reads all of it."""
        views = (get_argument_view(child, child.producers.index(call)) for child in call.children)
        return cls(call, max([*views, call.output_view], key=torch.numel).squeeze())

    @property
    def feature_count(self) -> int:
        return self.template.shape[-1] if self.template.ndim else 1

    @property
    def row_count(self) -> int:
        return self.template.numel() // self.feature_count

    def select(self, storage: Any) -> Any:
        """Return this view of `storage`, which is flat and real."""
        template = self.template
        if template.is_complex():
            storage = torch.view_as_complex(storage.view(-1, 2))
        return storage.as_strided(template.shape, template.stride(), template.storage_offset())


def get_argument_view(call: RecordedCall, argument_index: int) -> Any:
    """Return `call.arguments[argument_index]` with its original strides."""
    arguments = [
        flat_argument
        for argument in call.nested_arguments
        for flat_argument in ([*iter_tensors(argument)] or [argument])
    ]
    return arguments[argument_index]


def get_operand_view(matmul: RecordedCall, operand_index: int, transpose: bool) -> TensorView:
    producer = matmul.operands[operand_index][1]
    assert producer
    tensor = get_argument_view(matmul, len(matmul.arguments) - 2 + operand_index)
    return TensorView(producer, tensor.mT if transpose else tensor)


def find_calls_between(
    sources: Collection[RecordedCall], targets: Collection[RecordedCall]
) -> list[RecordedCall]:
    """Return the calls on any path from `sources` to `targets`, inclusive, in execution order."""
    ancestors = set(traverse_calls(targets, lambda call: () if call in sources else call.parents))
    calls = traverse_calls(sources, lambda call: [*filter(ancestors.__contains__, call.children)])
    return sorted(calls, key=lambda call: call.index)


class Subgraph:
    """The function from `sources` to `targets`, with zeros for the constants of `ablated_calls`."""

    def __init__(
        self,
        sources: Sequence[TensorView],
        targets: Sequence[TensorView],
        ablated_calls: Collection[RecordedCall] = (),
    ) -> None:
        self.sources, self.targets, self._ablated_calls = sources, targets, ablated_calls
        source_calls = {source.call for source in sources}
        calls = find_calls_between(source_calls, {target.call for target in targets})
        self.calls = [call for call in calls if call not in source_calls]

    def run(self, *inputs: Array) -> list[Array]:
        """Return the value of each target, (rows, features), given that of each source."""
        storages = {}
        for source, values in zip(self.sources, inputs, strict=True):
            storages[source.call] = flatten_storage(source.template.detach()).clone()
            source.select(storages[source.call]).copy_(
                torch.tensor(values).reshape(source.template.shape)
            )
        storages = replay_calls(self.calls, storages, self._ablate_constant)
        return [
            to_numpy(target.select(storages[target.call])).reshape(-1, target.feature_count)
            for target in self.targets
        ]

    def _ablate_constant(self, call: RecordedCall, constant: Any) -> Any:
        return torch.zeros_like(constant) if call in self._ablated_calls else constant


def replay_calls(
    calls: Sequence[RecordedCall], inputs: Storages, edit_constant: ConstantEdit | None = None
) -> Storages:
    """Return `inputs` with the storage of each of `calls`. Differentiable in `inputs`.

    An argument from a call in neither is zero.
    """
    storages = dict(inputs)
    for call in calls:
        if call not in inputs:
            storages[call] = _run_call(call, storages, edit_constant)
    return storages


def _run_call(call: RecordedCall, storages: Storages, edit_constant: ConstantEdit | None) -> Any:
    producers: Iterator[RecordedCall | None] = (
        producer
        for argument, producer in zip(call.arguments, call.producers)
        if torch.is_tensor(argument)
    )

    def substitute_argument(tensor: Any) -> Any:
        producer = next(producers)
        if producer in storages:
            return TensorView(producer, tensor).select(storages[producer])
        if producer:
            storage = torch.zeros_like(flatten_storage(tensor.detach()))
            return TensorView(producer, tensor).select(storage)
        return (edit_constant(call, tensor) if edit_constant else tensor).detach()

    arguments = list(tree_map_only(torch.Tensor, substitute_argument, call.nested_arguments))
    if not (call.operation._schema.is_mutable and torch.is_tensor(arguments[0])):
        output = call.operation(*arguments, **call.keyword_arguments)
        return flatten_storage(next(iter_tensors(output)))
    # An in-place call may write only a slice, and must leave its input for other calls.
    producer = call.producers[0]
    storage = (
        storages[producer] if producer in storages else flatten_storage(arguments[0])
    ).clone()
    call.operation(
        TensorView(call, arguments[0]).select(storage), *arguments[1:], **call.keyword_arguments
    )
    return storage


def make_row_function(run: RowFunction, row_count: int) -> RowFunction:
    """Extend `run`, which maps exactly `row_count` rows independently, to any number of rows."""

    def apply_to_rows(rows: Array) -> Array:
        padded_rows = np.pad(rows, ((0, -len(rows) % row_count), (0, 0)))
        batches = padded_rows.reshape(-1, row_count, rows.shape[1])
        return np.concatenate([run(batch) for batch in batches])[: len(rows)]

    return apply_to_rows
