"""Verification that every sublayer has its norm in the same position."""

from vitcore.pytorch.checking.encoder import Sublayer
from vitcore.pytorch.checking.findings import FindingCollector, UnverifiedError
from vitcore.pytorch.checking.graph import (
    get_location,
)
from vitcore.pytorch.checking.layer_sequence import (
    Layer,
    get_kinds,
)
from vitcore.pytorch.checking.wiring import BLOCK_FIX


def check_norm_placement(
    sublayers: list[Sublayer],
    branch_norms: list[str | None],
    stream_layers: list[list[Layer]],
    collector: FindingCollector,
) -> None:
    """Check that all sublayers are pre-norm, or all post-norm.

    `stream_layers[i]` lie on the residual stream before sublayer i, or after the last one.
    """
    stream_kinds = [get_kinds(layers) for layers in stream_layers]
    if any(kinds not in ([], ["norm"]) for kinds in stream_kinds[:-1]):
        raise UnverifiedError("the layers between the sublayers, which are not one norm")
    has_stream_norm = [kinds == ["norm"] for kinds in stream_kinds]
    if all(branch_norms) and len(set(branch_norms)) == 1:
        if any(has_stream_norm[1:-1]):
            raise UnverifiedError("the blocks, which have norms both in and between the sublayers")
        if branch_norms[0] == "after":
            collector.differences.append("each sublayer's result is normalized, not its input")
        return
    block_location = get_location(*sublayers[-2].calls, *sublayers[-1].calls)

    def is_in_last_block(layers: list[Layer]) -> bool:
        return bool(layers) and block_location in layers[0].calls[0].module_stack

    # Only the enclosing module tells post-norm from `x = norm(x); x = x + f(x)` and a final norm.
    starts_with_norm = is_in_last_block(stream_layers[-3]) and not is_in_last_block(
        stream_layers[-1]
    )
    if not any(branch_norms) and all(has_stream_norm[1:]) and not starts_with_norm:
        return collector.differences.append(
            "post-norm: LayerNorm lies on the residual path, not before each sublayer"
        )
    is_post_norm = not (any(branch_norms) or starts_with_norm) and any(has_stream_norm[1:-1])
    for index, (sublayer, branch_norm) in enumerate(zip(sublayers, branch_norms)):
        name = "attention" if sublayer.attentions else "the MLP"
        if branch_norm == "before" or (is_post_norm and has_stream_norm[index + 1]):
            continue
        if has_stream_norm[index] and not (is_post_norm or branch_norm):
            fault = "residual"
            cause = f"The skip connection around {name} starts after the norm, and not before it."
        elif branch_norm or (has_stream_norm[index + 1] and index + 1 < len(sublayers)):
            fault, cause = "norm", f"The norm follows {name}, unlike in the other sublayers."
        else:
            fault, cause = "norm", f"No norm is applied for {name}."
        collector.add_fault(fault, sublayer.location, cause, BLOCK_FIX)
