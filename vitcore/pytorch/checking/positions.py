"""Verification that every patch has its own position, by a table, a rotation or a bias."""

from typing import Any

import torch

from vitcore.pytorch.checking.attention_calls import AttentionLayer
from vitcore.pytorch.checking.embedding import Embedding
from vitcore.pytorch.checking.findings import FindingCollector, UnverifiedError
from vitcore.pytorch.checking.fixed_positions import check_fixed_tables, to_patch_grid
from vitcore.pytorch.checking.graph import get_constants, is_close, is_reduction
from vitcore.pytorch.checking.token_layouts import TokenLayouts, has_equal_rows
from vitcore.pytorch.probing.replay import find_calls_between
from vitcore.pytorch.recording import RecordedCall, Recording, get_storage_address

_ROTATION_FIX = "q, k = apply_rope(q), apply_rope(k)"
_TABLE_FIX = "self.pos_embed = nn.Parameter(0.02 * torch.randn(1, token_count, D))"


def check_rotation(
    layer: AttentionLayer, layouts: TokenLayouts, token_grid: Any, collector: FindingCollector
) -> bool:
    """Return True if queries or keys depend on position, and check that this is a rotation.

    All tokens are equal in `layouts`, so valid scores depend only on the offset between patches.
    """
    queries, keys = (operand.select(layouts.storages) for operand in (layer.queries, layer.keys))
    is_fixed = has_equal_rows(queries), has_equal_rows(keys)
    if all(is_fixed):
        return False
    scores = (queries @ keys.mT)[:, token_grid[..., None, None], token_grid]
    scores = scores / scores.abs().max()
    offset_errors = [
        scores[:, 1:, :, 1:] - scores[:, :-1, :, :-1],
        scores[:, :, 1:, :, 1:] - scores[:, :, :-1, :, :-1],
    ]
    fault, fix = "rotation", _ROTATION_FIX
    if any(is_fixed):
        cause = (
            "Only one of the queries and the keys is rotated, so q·k depends on absolute position."
        )
    elif not all(has_equal_rows(x.norm(dim=-1, keepdim=True)) for x in (queries, keys)):
        fault, fix = "rotary pairs", "a * cos - b * sin, a * sin + b * cos  # one angle for a and b"
        cause = (
            "The rotation changes a vector's length, so a sign is wrong, or the angles and the "
            "features are paired differently (interleaved, or in two halves)."
        )
    elif any(errors.numel() and errors.abs().max() > 2e-3 for errors in offset_errors):
        cause = "After the rotation, q·k does not depend only on the offset between two patches."
    elif count := _count_repeats(keys.transpose(0, 1).flatten(1)[token_grid.flatten()]):
        fault, fix = "positions", "rotate half of the pairs by the row, and half by the column."
        cause = f"{count} of {token_grid.numel()} patches have the same rotation as another patch."
    else:
        collector.differences.append("rotary positions")
        return True
    if not any(is_fixed) and _is_normalized_after_rotation(layer, layouts):
        raise UnverifiedError("rotary positions that are followed by a norm")
    collector.add_fault(fault, layer.location, cause, fix)
    return True


def _is_normalized_after_rotation(layer: AttentionLayer, layouts: TokenLayouts) -> bool:
    return any(
        is_reduction(call) and not layouts.is_position_independent(call.parents[0])
        for call in find_calls_between(layer.projections, layer.queries.calls)
    )


def _count_repeats(rows: Any) -> int:
    """Return the number of `rows` that equal another row."""
    distances = torch.cdist(rows.double(), rows.double()).fill_diagonal_(torch.inf)
    return int((distances.amin(1) <= 1e-5 * rows.norm(dim=1).max()).sum())


def _is_read_as_vector(table: Any, recording: Recording) -> bool:
    return any(
        get_storage_address(constant) == get_storage_address(table) and constant.squeeze().ndim < 2
        for call in recording.used_calls
        for constant in get_constants(call)
    )


def _find_table_addition(embedding: Embedding, recording: Recording) -> RecordedCall | None:
    """Return the first call that adds a nonzero constant with a vector for each token."""
    for call in recording.used_calls:
        for constant in get_constants(call) if call.name == "add" else ():
            if constant.any() and to_patch_grid(constant, embedding) is not None:
                return call
    return None


def check_position_table(
    module: Any,
    recording: Recording,
    embedding: Embedding,
    has_relative_positions: bool,
    collector: FindingCollector,
) -> None:
    patch_tokens = embedding.token_grid.flatten()
    rows = embedding.uniform_tokens[patch_tokens]
    repeat_count = _count_repeats(rows)
    tables = [(name, table) for name, table in module.named_parameters() if "pos" in name]
    location = tables[0][0] if tables else ""
    if repeat_count and not is_close(rows, rows[:1].expand_as(rows), 1e-5):
        cause = (
            f"{repeat_count} of {len(rows)} patches have the same position embedding as another."
        )
        collector.add_fault("positions", location, cause, "give every patch its own row.")
    elif has_relative_positions or (collector.has_fault("unregistered") and not tables):
        return
    elif repeat_count and any(_is_read_as_vector(table, recording) for _, table in tables):
        cause = (
            "One position vector is added to every token, so the model cannot tell where a patch "
            "was. The table needs a row for each token."
        )
        collector.add_fault("positions", location, cause, _TABLE_FIX)
    elif repeat_count:
        addition = _find_table_addition(embedding, recording)
        if not addition:
            collector.add_known_bug("positions not added", location)
        elif addition in embedding.calls:
            cause = "Every token gets the same row of the position table. Check the indices."
            collector.add_fault("positions", location, cause, "self.pos_embed(torch.arange(n))")
        else:
            cause = "The position embeddings are added too late for the first attention to use."
            collector.add_fault("positions", location, cause, "add them before the blocks.")
    elif len(rows) > 1 and has_equal_rows((rows - rows[0]).T):
        cause = "Each position is one number, added to all features, and LayerNorm subtracts it."
        collector.add_fault("positions", location, cause, _TABLE_FIX)
    elif _count_repeats(embedding.uniform_tokens):
        cause = "Several learned tokens are equal, so they stay equal in every block."
        collector.add_fault("CLS", "", cause, "give each learned token its own parameter.")
    else:
        with collector.record_unverified():
            check_fixed_tables(embedding, collector)
