"""The encoder as residual sublayers, and verification that only attention mixes its tokens."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import torch

from vitcore.pytorch.checking.attention_calls import AttentionLayer
from vitcore.pytorch.checking.findings import FindingCollector, UnverifiedError
from vitcore.pytorch.checking.graph import (
    JOIN_OPS,
    find_paths,
    get_constants,
    get_location,
    is_matmul,
    is_reduction,
    replay,
)
from vitcore.pytorch.checking.token_layouts import (
    Layout,
    TokenLayouts,
    has_equal_rows,
    make_identical_rows,
)
from vitcore.pytorch.probing.replay import Storages, TensorView, find_calls_between
from vitcore.pytorch.probing.segments import describe_calls
from vitcore.pytorch.recording import RecordedCall, Recording, flatten_storage


@dataclass(frozen=True, eq=False)
class Sublayer:
    """The calls between two consecutive dominators, of which at least one is a matmul."""

    source: RecordedCall
    calls: list[RecordedCall]
    attentions: list[AttentionLayer]

    @property
    def target(self) -> RecordedCall:
        return self.calls[-1]

    @property
    def location(self) -> str:
        return get_location(self.target)

    @cached_property
    def skip_calls(self) -> list[RecordedCall]:
        """Return the calls on the paths that bypass every matmul. Empty without a residual."""
        return find_paths([self.source], self.target, is_matmul)


@dataclass(frozen=True)
class Encoder:
    start: RecordedCall  # the embedded tokens
    sublayers: list[Sublayer]  # to the last attention, and the sublayer after it if it is residual
    later_sublayers: list[Sublayer]
    attentions: list[AttentionLayer]
    token_count: int

    @property
    def end(self) -> RecordedCall:
        return self.sublayers[-1].target

    @property
    def width(self) -> int:
        return len(flatten_storage(self.start.output_view)) // self.token_count


def count_tokens(projection: RecordedCall) -> int:
    if not projection.operands:  # a convolution
        return projection.arguments[0][0, 0].numel()
    is_left_operand = bool(projection.operands[0][1])
    return projection.activation_operands[0].shape[-2 if is_left_operand else -1]


def find_encoder(recording: Recording, attentions: list[AttentionLayer]) -> Encoder:
    # Without its own projection, an operand leads back to the patch embedding.
    first_projection = attentions[0].projections[-1]
    token_count = count_tokens(first_projection)
    segments = []
    for source, target in pairwise(recording.dominator_calls):
        calls = find_calls_between([source], [target])[1:]
        segments.append(Sublayer(source, calls, [a for a in attentions if a.mix_calls[0] in calls]))

    def is_embedding_step(segment: Sublayer) -> bool:
        width = segment.target.output.numel() // token_count
        is_residual = segment.skip_calls and any(map(is_matmul, segment.calls))
        return not is_residual and any(
            is_matmul(call)
            or call.name in JOIN_OPS
            or any(
                constant.numel() > width
                or (call.name == "add" and constant.shape[-2:] == (token_count, 1))
                for constant in get_constants(call)
                if call.name != "native_layer_norm"
            )
            for call in segment.calls
        )

    embedding_steps = [
        segment
        for segment in segments
        if segment.target.index < first_projection.index and is_embedding_step(segment)
    ]
    if not embedding_steps:
        raise UnverifiedError("the blocks, since no linear layer embeds the patches before them")
    start = embedding_steps[-1].target
    sublayers = [
        segment
        for segment in segments
        if segment.target.index > start.index and any(map(is_matmul, segment.calls))
    ]
    count = 1 + max(index for index, sublayer in enumerate(sublayers) if sublayer.attentions)
    if count < len(sublayers) and sublayers[count].skip_calls:
        count += 1
    if len(flatten_storage(start.output_view)) % token_count:
        raise UnverifiedError("the blocks, which get another number of tokens than were embedded")
    return Encoder(start, sublayers[:count], sublayers[count:], attentions, token_count)


def find_start_layout(encoder: Encoder) -> Layout:
    """Return the layout in which the first attention reads the embedded tokens."""
    strides = [encoder.width, 1]
    if TensorView.from_consumer(encoder.start).template.stride(-1) != 1:
        strides.reverse()
    candidates = [Layout(encoder.token_count, stride) for stride in strides]
    projection = encoder.attentions[0].projections[-1]
    return next(
        (
            layout
            for layout in candidates
            if _trace_tokens(encoder, layout, [projection]).find_layout(projection)
        ),
        candidates[0],
    )


def trace_encoder(
    encoder: Encoder, start_layout: Layout, output_call: RecordedCall
) -> TokenLayouts:
    """Return the layouts of all calls from the embedded tokens to `output_call`."""
    operands = (operand for layer in encoder.attentions for operand in layer.operands)
    targets = [call for operand in operands for call in operand.calls]
    return _trace_tokens(encoder, start_layout, [*targets, output_call])


def _trace_tokens(encoder: Encoder, layout: Layout, targets: list[RecordedCall]) -> TokenLayouts:
    """Replay to `targets` with each attention's result replaced, so that no tokens should mix."""

    def run(is_nan: Any) -> Storages:
        inputs = {encoder.start: layout.to_storage(make_identical_rows(encoder.width, is_nan, 0))}
        for view in (view for layer in encoder.attentions for view in layer.mixed.views):
            inputs[view.call] = torch.empty(view.template.numel())
            mixed = view.select(inputs[view.call]).movedim(-2, 0)
            rows = make_identical_rows(mixed[0].numel(), is_nan, view.call.index)
            mixed.copy_(rows.view(mixed.shape))
        return replay(inputs, targets)

    return TokenLayouts(run, encoder.token_count)


def check_token_separation(
    encoder: Encoder, layouts: TokenLayouts, collector: FindingCollector
) -> bool:
    """Return True if each step but weights·v applies one function to each token on its own."""
    source = encoder.start
    for sublayer in encoder.sublayers:
        for layer in sublayer.attentions:
            for projection in layer.projections:
                if not _check_call(source, projection, layouts, collector):
                    return False
            for operand in layer.operands:
                if not layouts.is_tokenwise(operand.select):
                    calls = find_calls_between(layer.projections, operand.calls)
                    if not _report_norm_axis(calls, layouts, collector):
                        collector.add_known_bug("heads split by a view", layer.location)
                    return False
            if not layouts.find_layout(sublayer.target):
                calls = find_calls_between(layer.mix_calls, [sublayer.target])
                if not _report_norm_axis(calls, layouts, collector):
                    collector.add_known_bug("heads merged by a view", layer.location)
                return False
            if not has_equal_rows(layer.values.select(layouts.storages)):
                cause = "The values are rotated. Only queries and keys may depend on position."
                fix = "q, k = apply_rope(q), apply_rope(k)"
                collector.add_fault("rotation", layer.location, cause, fix)
        if not _check_call(source, sublayer.target, layouts, collector):
            return False
        source = sublayer.target
    return True


def _check_call(
    source: RecordedCall, target: RecordedCall, layouts: TokenLayouts, collector: FindingCollector
) -> bool:
    if layouts.is_position_independent(target):
        return True
    calls = [c for c in find_calls_between([source], [target])[1:] if c in layouts.storages]
    if layouts.find_layout(target) or not calls:
        raise UnverifiedError(f"the blocks, since {get_location(target)} depends on token position")
    if not _report_norm_axis(calls, layouts, collector):
        call = next(call for call in calls if not layouts.find_layout(call))
        if any(c.name == "convolution" and c.arguments[1][0, 0].numel() > 1 for c in calls):
            raise UnverifiedError("the blocks, in which a convolution mixes neighboring tokens")
        cause = (
            f"Tokens are mixed outside attention, at {describe_calls([call])}. Every other step "
            "must treat each token on its own."
        )
        fix = "keep the tokens as (B, n, D), and apply each layer along the last axis."
        collector.add_fault("token mixing", get_location(call), cause, fix)
    return False


def _report_norm_axis(
    calls: list[RecordedCall], layouts: TokenLayouts, collector: FindingCollector
) -> bool:
    """Return True, and report it, if the first of `calls` to mix tokens is a reduction."""
    call = next((call for call in calls if not layouts.find_layout(call)), None)
    if not (call and is_reduction(call)):
        return False
    cause = "A norm's mean or variance is taken across tokens, not over each token's features."
    collector.add_fault("norm axis", get_location(call), cause, "nn.LayerNorm(D), or dim=-1")
    return True
