"""Ablation: the model output with sublayers of one block zeroed."""

from collections.abc import Iterable

from vitcore.analysis.stream import ResidualStream, validate_stream
from vitcore.model import Model
from vitcore.model.answer import Answer
from vitcore.model.forward import encode, read_out
from vitcore.model.readout import count_pooled_tokens
from vitcore.model.rotary import get_blocks
from vitcore.model.sharding import make_pruning_tap
from vitcore.model.taps import make_edit_tap, zero_out
from vitcore.validation import validate_arguments, validate_choice, validate_int

SUBLAYERS = ("attention", "mlp")


def list_ablations(model: Model) -> list[tuple[int, tuple[str]]]:
    """Return the (`layer`, `parts`) arguments of `without` for each attention, then each MLP."""
    return [
        (layer_index + 1, (sublayer,))
        for sublayer in SUBLAYERS
        for layer_index in range(model.depth)
    ]


@validate_arguments
def without(model: Model, stream: ResidualStream, layer: int, parts: str | Iterable[str]) -> Answer:
    """Return the output with the sublayers `parts` of `layer` (1-based) zeroed.

    The pass resumes from `stream`, so earlier layers are not recomputed.
    """
    validate_stream(model, stream)
    validate_int("layer", layer, 1, model.depth)
    sublayers = (
        list(parts) if isinstance(parts, Iterable) and not isinstance(parts, str) else [parts]
    )
    for sublayer in sublayers:
        validate_choice("parts", sublayer, SUBLAYERS)
    tap = make_edit_tap({f"{layer}.{sublayer}.out": zero_out for sublayer in sublayers})
    tap = make_pruning_tap(model.depth, count_pooled_tokens(model.weights), tap)
    blocks = get_blocks(model.weights, stream.image_shape)
    tokens = encode(stream.hidden_states[layer - 1], blocks[layer - 1 :], tap, start=layer)
    return read_out(tokens, model.weights)
