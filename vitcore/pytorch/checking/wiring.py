"""Verification that the graph alternates residual attention and residual MLP sublayers."""

from vitcore.pytorch.checking.encoder import Encoder, Sublayer
from vitcore.pytorch.checking.findings import FindingCollector, UnverifiedError
from vitcore.pytorch.checking.graph import (
    find_paths,
    is_affine_path,
    is_projection,
)
from vitcore.pytorch.probing.replay import find_calls_between

BLOCK_FIX = "x = x + self.attn(self.norm1(x)), then x = x + self.mlp(self.norm2(x))"


def check_wiring(encoder: Encoder, collector: FindingCollector) -> bool:
    """Return True if the graph alternates residual attention and residual MLP sublayers."""
    is_valid = True
    sublayers = encoder.sublayers + encoder.later_sublayers
    for index, sublayer in enumerate(encoder.sublayers):
        if not sublayer.attentions:
            continue
        layer, later_sublayers = sublayer.attentions[0], sublayers[index + 1 :]
        location = sublayer.location if sublayer.skip_calls else layer.location
        projections = [*filter(is_projection, sublayer.calls)]
        next_sublayer = next(iter(later_sublayers), None)
        if not sublayer.skip_calls:
            collector.add_known_bug("no residual around attention", location)
        elif not all(projection in sublayer.calls for projection in layer.projections):
            cause = "The queries, the keys or the values are the tokens, with no projection."
            collector.add_fault(
                "q, k and v", layer.location, cause, "q, k, v = self.qkv(x).chunk(3, dim=-1)"
            )
        elif sublayer.attentions[1:] or find_paths(
            layer.projections, sublayer.target, layer.mix_calls.__contains__
        ):
            raise UnverifiedError("the blocks, in which q, k or v are used outside one attention")
        elif _contains_mlp(sublayer):
            if find_paths(layer.mix_calls, sublayer.target, projections[-1:].__contains__):
                raise UnverifiedError(
                    "the blocks, whose MLP does not read the sum of the tokens and attention"
                )
            cause = "Attention's result goes only into the MLP, and is never added to the stream."
            collector.add_fault("residual", location, cause, BLOCK_FIX)
        elif next_sublayer and next_sublayer.skip_calls and not next_sublayer.attentions:
            continue
        elif next_sublayer and _starts_mlp(later_sublayers, sublayer):
            collector.add_known_bug("no residual around the MLP", location)
        elif not encoder.sublayers[0].attentions:
            cause = "The MLP comes before attention. A block is attention, then the MLP."
            collector.add_fault("block order", location, cause, BLOCK_FIX)
        else:
            cause = "No MLP is added to the tokens after this attention."
            collector.add_fault("no MLP", location, cause, BLOCK_FIX)
        is_valid = False
    has_attention = [bool(sublayer.attentions) for sublayer in encoder.sublayers]
    if is_valid and has_attention != [True, False] * len(encoder.attentions):
        raise UnverifiedError("the blocks, which are not one attention and one MLP each")
    return is_valid


def _contains_mlp(sublayer: Sublayer) -> bool:
    """Return True if `sublayer` has a nonlinear path through a linear layer, beside attention."""
    target, layer = sublayer.target, sublayer.attentions[0]
    attention_calls = find_calls_between([sublayer.source], layer.mix_calls)
    projections = [c for c in sublayer.calls if is_projection(c) and c not in attention_calls]
    hidden_layers = [call for call in projections if find_calls_between([call], projections)[1:]]
    return bool(hidden_layers) and not is_affine_path(hidden_layers[-1:], target)


def _starts_mlp(sublayers: list[Sublayer], attention: Sublayer) -> bool:
    """Return True if `sublayers` begin with two linear layers that return to the tokens' shape."""
    return (
        len(sublayers) > 1
        and not (sublayers[0].attentions or sublayers[1].attentions)
        and sublayers[1].target.output.numel() == attention.target.output.numel()
    )
