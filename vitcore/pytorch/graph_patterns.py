"""Detection of attention patterns in the call graph of a recording."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from vitcore.pytorch.recording import RecordedCall, Recording, traverse_calls

SOFTMAX_OPS = ("softmax", "safe_softmax")
_COPY_OPS = ("clone", "to_copy", "copy", "cat", "stack", "index", "native_dropout")


@dataclass(frozen=True)
class AttentionPattern:
    score_matmul: RecordedCall  # q·k
    softmax: RecordedCall
    value_matmul: RecordedCall  # weights·v
    projection: RecordedCall  # the linear layer that produces q or k
    layer_number: int

    @property
    def module_path(self) -> str:
        """Return the path of the innermost submodule that contains both matmuls."""
        common_paths = [
            score_path
            for score_path, value_path in zip(
                self.score_matmul.module_stack, self.value_matmul.module_stack
            )
            if score_path == value_path
        ]
        return common_paths[-1]

    @property
    def weights_operand_index(self) -> int:
        """Return the operand index of the attention weights in `value_matmul`: 0 or 1."""
        first_producer = self.value_matmul.operands[0][1]
        return int(not _find_nearest_call(first_producer, lambda call: call is self.softmax))

    def compute_scale(self) -> float | None:
        """Return the factor applied to q·k before softmax, or None if it is not a scalar."""
        factors = [
            compute_scalar_factor(self.softmax.parents[0]),
            *(compute_scalar_factor(producer) for _, producer in self.score_matmul.operands),
        ]
        scale = float(self.score_matmul.keyword_arguments.get("alpha", 1))
        for factor in factors:
            if factor is None:
                return None
            scale *= factor
        return scale


def is_linear_layer(call: RecordedCall) -> bool:
    return len(call.activation_operands) == 1 or call.name == "convolution"


def _is_softmax(call: RecordedCall) -> bool:
    return call.name in SOFTMAX_OPS


def _find_nearest_call(
    start_call: RecordedCall | None,
    predicate: Callable[[RecordedCall], bool],
    direction: str = "parents",
) -> RecordedCall | None:
    """Return the nearest call that satisfies `predicate`, without traversing linear layers."""
    calls = traverse_calls(
        [start_call] if start_call else [],
        lambda candidate_call: (
            () if is_linear_layer(candidate_call) else getattr(candidate_call, direction)
        ),
    )
    return next(filter(predicate, calls), None)


def compute_scalar_factor(call: RecordedCall | None) -> float | None:
    """Return the product of scalar factors since the last matmul or norm, or None if unknown."""
    factor = 1.0
    while call and not (call.operands or is_linear_layer(call) or "norm" in call.name):
        if call.name in ("mul", "div"):
            constants: list[Any] = [
                argument
                for argument, producer in zip(call.arguments, call.producers)
                if not producer
            ]
            if len(constants) != 1 or torch.as_tensor(constants[0]).numel() != 1:
                return None
            factor *= float(constants[0]) ** (1 if call.name == "mul" else -1)
        elif call.name not in (*_COPY_OPS, "add", "sub", "masked_fill", "where"):
            return None
        call = call.parents[0]
    return factor


def find_attentions(
    recording: Recording, is_softmax: Callable[[RecordedCall], bool] = _is_softmax
) -> list[AttentionPattern]:
    """Return each softmax between two activation-only matmuls.

    Separate head modules yield one pattern each.
    """
    attentions, attention_depths = [], dict[RecordedCall, int]()
    for call in recording.calls:
        attention_depths[call] = max(
            (attention_depths[parent] for parent in call.parents), default=0
        )
        if is_softmax(call):
            score_matmul = _find_nearest_call(
                call, lambda candidate_call: len(candidate_call.activation_operands) == 2
            )
            value_matmul = _find_nearest_call(
                call,
                lambda candidate_call: len(candidate_call.activation_operands) == 2,
                "children",
            )
            projection = _find_nearest_call(score_matmul, is_linear_layer)
            if score_matmul and value_matmul and projection:
                attention_depths[call] += 1
                attentions.append(
                    AttentionPattern(
                        score_matmul, call, value_matmul, projection, attention_depths[call]
                    )
                )
    return attentions
