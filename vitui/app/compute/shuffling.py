"""The jobs that compare an image with its shuffled copy."""

from dataclasses import replace
from typing import Any

from vitcore import Model
from vitcore.analysis import jigsaw
from vitui.app.compute.page_context import PageContext

SINGLE_TOKEN_OPTION = "one token"
_READOUT_OPTIONS_BY_POOLING = {"cls": "CLS", "mean": "mean", "cls+mean": "both"}


def get_default_readout(model: Model) -> str:
    """Return the read-out option that is the pooling of `model`."""
    return _READOUT_OPTIONS_BY_POOLING.get(model.weights.pooling, "pooled")


def build_pass_arguments(
    context: PageContext, spec: jigsaw.ShuffleSpec, uses_positions: bool
) -> tuple[Any, ...]:
    """Return the job arguments of `encode_shuffled`."""
    return context.base_model, context.pixels, *spec.get_run_arguments(uses_positions)


def compare_shuffle(
    context: PageContext,
    spec: jigsaw.ShuffleSpec,
    uses_positions: bool,
    readout_option: str,
    token_index: int,
) -> jigsaw.ShuffleComparison:
    identity_spec = replace(spec, order=tuple(sorted(spec.order)))
    passes = (identity_spec, True), (identity_spec, uses_positions), (spec, uses_positions)
    reference_tokens, original_tokens, shuffled_tokens = context.run_jobs(
        jigsaw.encode_shuffled, [build_pass_arguments(context, *item) for item in passes]
    )
    return context.run_job(
        jigsaw.compare_shuffled,
        context.model,
        context.grid,
        reference_tokens,
        original_tokens,
        shuffled_tokens,
        uses_positions,
        "row" if readout_option == SINGLE_TOKEN_OPTION else readout_option,
        token_index,
    )
