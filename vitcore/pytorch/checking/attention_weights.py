"""Verification that an attention layer's weights are softmax(s·scores + bias) over the keys."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from vitcore.pytorch.checking.attention_calls import EXPONENTIAL_OPS, AttentionLayer
from vitcore.pytorch.checking.findings import FindingCollector, UnverifiedError
from vitcore.pytorch.checking.graph import find_paths, has_learned_constant, is_close, replay
from vitcore.pytorch.graph_patterns import SOFTMAX_OPS
from vitcore.pytorch.probing.replay import find_calls_between
from vitcore.pytorch.recording import RecordedCall

_MIN_WEIGHT = 1e-20  # a smaller weight for equal scores is masked
_SOFTMAX_FIX = "weights = scores.softmax(dim=-1)"


@dataclass(frozen=True)
class SoftmaxFit:
    scales: Any  # the factor from the matmul's result to softmax, (heads,)
    has_learned_scale: bool
    has_position_bias: bool


def check_weights(
    layer: AttentionLayer, output_call: RecordedCall, collector: FindingCollector
) -> SoftmaxFit | None:
    """Return the softmax that `layer` computes, or None after reporting a fault."""
    calls = find_calls_between(layer.score_calls, layer.weights.calls)
    if find_paths(layer.score_calls, output_call, layer.mix_calls.__contains__):
        raise UnverifiedError("attention whose scores are used again after the values are mixed")
    token_count = layer.score_calls[0].output.shape[-1]
    head_count = sum(call.output.numel() for call in layer.score_calls) // token_count**2
    probe = torch.randn(head_count, token_count, token_count)
    run = _make_weights_function(layer)
    neutral_weights, amplitude = run(0 * probe), 0.1
    if ((run(amplitude * probe) < _MIN_WEIGHT) & (neutral_weights > _MIN_WEIGHT)).any():
        amplitude = 1e-3  # a large scale saturates softmax
    weights = run(amplitude * probe)
    if weights.shape != probe.shape:
        raise UnverifiedError("attention whose weights and scores differ in shape")
    if not is_close(weights.sum(-1), torch.ones(head_count, token_count)):
        _report_unnormalized_weights(layer, calls, run, probe, collector)
        return None

    is_visible = neutral_weights > _MIN_WEIGHT
    bias = neutral_weights.log()
    log_ratios = torch.where(is_visible, weights.log() - bias, 0)
    for is_transposed in (False, True):
        scores = amplitude * (probe.mT if is_transposed else probe)
        means = (scores * is_visible).sum(-1, True) / is_visible.sum(-1, True)
        centered_scores = (scores - means) * is_visible
        scales = (centered_scores * log_ratios).sum((1, 2)) / centered_scores.square().sum((1, 2))
        # Scores of this size leave softmax's linear range, and do not saturate it.
        scores = 2 * torch.randn_like(probe) / scales.abs().mean()
        expected_weights = (scales[:, None, None] * scores + bias).softmax(-1)
        if is_close(run(scores.mT if is_transposed else scores), expected_weights, 5e-3):
            break
    else:
        if not (neutral_weights.isfinite().all() and _report_mask(layer, is_visible, collector)):
            _report_other_function(layer, calls, is_close(run(probe), neutral_weights), collector)
        return None

    learned_names = {call.name for call in calls if has_learned_constant(call)}
    bias = bias[is_visible]
    has_bias = bool(bias.max() - bias.min() > 1e-3)
    if _report_mask(layer, is_visible, collector):
        has_bias = True
    elif has_bias and not learned_names and _is_binary(neutral_weights):
        collector.add_known_bug("a causal mask", layer.location)
    elif has_bias:
        collector.differences.append("a position bias is added to the attention scores")
    return SoftmaxFit(scales, bool(learned_names & {"mul", "div"}), has_bias)


def _make_weights_function(layer: AttentionLayer) -> Callable[[Any], Any]:
    """Return the function from q·k to the attention weights, both (heads, n, n)."""
    # baddbmm adds a mask and applies a scale itself.
    offsets = [
        call.arguments[0].detach() * beta
        if "add" in call.name and (beta := call.keyword_arguments.get("beta", 1))
        else 0
        for call in layer.score_calls
    ]

    def run(scores: Any) -> Any:
        parts = scores.flatten().split([call.output.numel() for call in layer.score_calls])
        inputs = {
            call: (
                part.view(call.output.shape) * call.keyword_arguments.get("alpha", 1) + offset
            ).flatten()
            for call, part, offset in zip(layer.score_calls, parts, offsets)
        }
        return layer.weights.select(replay(inputs, layer.weights.calls))

    return run


def _is_binary(weights: Any) -> bool:
    """Return True if each row has at most two values, as after adding a mask of 0 and 1."""
    minimum, maximum = weights.aminmax(dim=-1, keepdim=True)
    return bool((weights.isclose(minimum) | weights.isclose(maximum)).all())


def _report_mask(layer: AttentionLayer, is_visible: Any, collector: FindingCollector) -> bool:
    """Return True if a token is hidden from another, which is a fault."""
    if not (is_visible | torch.eye(is_visible.shape[-1], dtype=torch.bool)).all():
        collector.add_known_bug("a causal mask", layer.location)
        return True
    if not is_visible.all():
        collector.differences.append("no token attends to itself")
    return False


def _report_unnormalized_weights(
    layer: AttentionLayer,
    calls: list[RecordedCall],
    run: Callable[[Any], Any],
    probe: Any,
    collector: FindingCollector,
) -> None:
    names = {call.name for call in calls}
    weights = run(probe)
    sums = weights.sum(-1)
    is_normalized = names & {*SOFTMAX_OPS, "log_softmax", "logsumexp", "sum"}
    if not names.intersection(EXPONENTIAL_OPS):
        cause, fault = "The scores go through no softmax.", "no softmax"
    elif not (is_normalized and (weights >= 0).all()):
        cause = "The attention weights are not exp(scores) divided by their sum over the keys."
        fault = "no softmax"
    elif (run(0 * probe) == 0).any():
        return collector.add_known_bug("a causal mask", layer.location)
    elif is_close(sums, sums.mean().expand_as(sums)) and weights.std() > 0:
        cause = (
            f"The weights are scaled after softmax, so a query's weights sum to {sums.mean():.3g}."
        )
        fix = "move that division before it."
        return collector.add_fault("missing scale", layer.location, cause, fix)
    elif names.intersection(SOFTMAX_OPS) and not _has_constant_sum(weights):
        cause = "The weights are changed after softmax, so a query's weights do not sum to 1."
        fault = "no softmax"
    elif not (names & {"div", "reciprocal", "logsumexp", "log", *SOFTMAX_OPS, "log_softmax"}):
        cause, fault = "The exponentials of the scores are not divided by their sum.", "no softmax"
    else:
        fix = "e / e.sum(dim=-1, keepdim=True)" if "sum" in names else ""
        return collector.add_known_bug("softmax on the wrong axis", layer.location, fix)
    collector.add_fault(fault, layer.location, cause, _SOFTMAX_FIX)


def _has_constant_sum(weights: Any) -> bool:
    """Return True if `weights` are normalized over the queries or over the heads."""
    return any(is_close(sums, sums.mean().expand_as(sums)) for sums in map(weights.sum, (0, 1)))


def _report_other_function(
    layer: AttentionLayer, calls: list[RecordedCall], is_constant: bool, collector: FindingCollector
) -> None:
    """Report weights that sum to 1, but are not the softmax of the scores."""
    exponentials = [call for call in calls if call.name in EXPONENTIAL_OPS]
    if any(has_learned_constant(call) and call.name == "mul" for call in calls):
        raise UnverifiedError("attention weights that are a learned function of the scores")
    if is_constant:
        fault, cause = "no softmax", "The attention weights are the same whatever the scores are."
    elif exponentials and find_calls_between(exponentials[:1], exponentials)[1:]:
        fault = "double softmax"
        cause = (
            "Softmax is applied twice, or to exponentials. The second one gets no values below 0, "
            "so it cannot ignore a key."
        )
    else:
        fault = "no softmax"
        cause = "A query's weights sum to 1, but are not proportional to exp(scores)."
    collector.add_fault(fault, layer.location, cause, f"{_SOFTMAX_FIX}  # once")
