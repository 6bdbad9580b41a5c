"""Running a model with the bugs of the catalog, each injected through a tap.

The page injects these bugs, and the checks try each to reproduce the user's activations.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from vitcore.analysis.descriptions import ACTIVATION_NAMES
from vitcore.arrays import Array
from vitcore.checks.model_bug_catalog import MODEL_BUGS, ModelBug
from vitcore.checks.model_edits import (
    ForwardState,
)
from vitcore.model import Model
from vitcore.model.answer import Answer
from vitcore.model.forward import forward
from vitcore.model.steps import split_step_name
from vitcore.model.taps import Tap, identity_tap

__all__ = [
    "MODEL_BUGS",
    "compute_attention_with_bug",
    "forward_with_bugs",
    "get_generic_bug",
    "get_model_bugs",
]

_ACTIVATION_CODE = {  # any other activation has its name in torch.nn.functional
    "gelu_tanh": 'F.gelu(x, approximate="tanh")',
    "quick_gelu": "x * torch.sigmoid(1.702 * x)",
}
_NO_ORDER_TEXT = "the model cannot tell where a patch was"
_PAIRING_CODE = {True: "a, b = q[..., 0::2], q[..., 1::2]", False: "a, b = q.chunk(2, dim=-1)"}


def _format_bug(bug: ModelBug, values: Mapping[str, str]) -> ModelBug:
    return replace(
        bug,
        cause=bug.cause.format_map(values),
        correct_code=bug.correct_code.format_map(values),
        buggy_code=bug.buggy_code.format_map(values),
    )


def get_generic_bug(bug_name: str) -> ModelBug:
    """Return the bug with its messages formatted for a ViT that has no reference model."""
    return _format_bug(MODEL_BUGS[bug_name], {"without_table": _NO_ORDER_TEXT})


def get_model_bugs(model: Model) -> dict[str, ModelBug]:
    """Return the bugs that apply to `model`, by name, with its values in their messages."""
    positions, block = model.weights.positions, model.weights.blocks[0]
    activation = block.mlp.activation
    is_interleaved = bool(block.attention.rotary and block.attention.rotary.is_interleaved)
    values = {
        "epsilon": f"{block.norm1.epsilon:g}",
        "activation": "its tanh form"
        if activation == "gelu_tanh"
        else ACTIVATION_NAMES[activation],
        "activation_code": _ACTIVATION_CODE.get(activation, f"F.{activation}(x)"),
        "pairing_code": _PAIRING_CODE[is_interleaved],
        "other_pairing_code": _PAIRING_CODE[not is_interleaved],
        "without_table": "only the rotation is left" if positions.is_rotary else _NO_ORDER_TEXT,
        "without_rotation": "only the position embeddings are left"
        if positions.has_table
        else _NO_ORDER_TEXT,
    }
    return {
        bug_name: _format_bug(bug, values)
        for bug_name, bug in MODEL_BUGS.items()
        if bug.is_applicable(model.weights)
    }


def forward_with_bugs(
    model: Model, pixels: Array, bug_names: Sequence[str], observer: Tap = identity_tap
) -> Answer:
    state = ForwardState(model.weights)
    for bug_name in bug_names:
        state.weights = MODEL_BUGS[bug_name].edit_weights(state.weights)

    def tap(step_name: str, activation: Array) -> Array:
        layer_number, step_kind = split_step_name(step_name)
        state.layer_number = layer_number or state.layer_number
        for edit in filter(
            None, (MODEL_BUGS[bug_name].activation_edits.get(step_kind) for bug_name in bug_names)
        ):
            activation = edit(activation, state).astype(activation.dtype)
        state.activations[step_kind] = activation
        return observer(step_name, activation)

    return forward(pixels, state.weights, tap)


def compute_attention_with_bug(
    model: Model, pixels: Array, bug_name: str, layer_number: int
) -> tuple[Answer, Array]:
    """Return the answer and the first token's head-averaged attention, shape (tokens,).

    The attention is from layer `layer_number`. An empty `bug_name` injects no bug.
    """
    attention_rows = []

    def record_attention(step_name: str, activation: Array) -> Array:
        if step_name == f"{layer_number}.attention.weights":
            attention_rows.append(activation[:, 0].mean(axis=0))
        return activation

    return forward_with_bugs(
        model, pixels, [bug_name] if bug_name else [], record_attention
    ), attention_rows[0]
