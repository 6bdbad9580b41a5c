"""Verification of a sinusoidal position table, which training cannot repair."""

from typing import Any

import torch

from vitcore.pytorch.checking.embedding import Embedding
from vitcore.pytorch.checking.findings import FindingCollector, UnverifiedError
from vitcore.pytorch.checking.graph import get_constants, get_location, is_close

_SINUSOID_FIX = (
    "angles = position / 10000 ** (torch.arange(0, D, 2) / D); "
    "table = torch.cat([angles.sin(), angles.cos()], dim=-1)"
)


def check_fixed_tables(embedding: Embedding, collector: FindingCollector) -> None:
    """Check each fixed table that is added to the tokens, given that its rows are distinct."""
    if min(embedding.token_grid.shape) == 1:  # half of a two-dimensional table is then constant
        return
    for call in embedding.calls:
        for constant in get_constants(call) if call.name == "add" else ():
            table = to_patch_grid(constant.detach(), embedding)
            if table is None or not table.any():
                continue
            amplitude = table.abs().max()
            # The cosines of the low frequencies all reach the amplitude.
            has_cosines = (table.abs().amax((0, 1)) > 0.999 * amplitude).float().mean() > 0.2
            if constant.requires_grad and not has_cosines:
                continue
            if len(table.unique()) <= 2 or not (has_cosines or 0.8 < amplitude <= 1):
                raise UnverifiedError("the position table, which is neither learned nor sinusoidal")
            if cause := _describe_degenerate_columns(table.flatten(0, 1) / amplitude):
                return collector.add_fault("positions", get_location(call), cause, _SINUSOID_FIX)
            _verify_sinusoids(table / amplitude)


def to_patch_grid(constant: Any, embedding: Embedding) -> Any:
    """Return `constant` as (rows, columns, D), or None unless it has a vector for each patch."""
    grid, (token_count, width) = embedding.token_grid, embedding.uniform_tokens.shape
    if constant.numel() not in (token_count * width, grid.numel() * width):
        return None
    is_channels_last = constant.squeeze().shape[-1] == width
    rows = constant.reshape(-1, width) if is_channels_last else constant.reshape(width, -1).T
    return rows[
        grid if len(rows) == token_count else grid.flatten().argsort().argsort().view_as(grid)
    ]


def _describe_degenerate_columns(rows: Any) -> str:
    """Return why most columns of `rows` carry no position, or "" if they do."""
    width = rows.shape[1]
    is_constant = rows.amax(0) - rows.amin(0) < 1e-6
    if (constant_count := int(is_constant.sum())) > 0.7 * width:
        return (
            f"{constant_count} of the position table's {width} columns are the same for every "
            "patch. The frequencies fall too fast, as when the exponent is not divided by D."
        )
    if (zero_count := int((rows == 0).all(0).sum())) > 0.45 * width:
        return (
            f"{zero_count} of the position table's {width} columns are zero, as when the cosines "
            "overwrite the sines."
        )
    distinct_count = torch.unique(rows[:, ~is_constant], dim=1).shape[1]
    if distinct_count > (width - constant_count) / 2:
        return ""
    reason = (
        "All frequencies are equal, as after // in the exponent."
        if distinct_count <= 4 < width / 2
        else "Each frequency needs one sine and one cosine."
    )
    return f"Only {distinct_count} of the position table's {width} columns are distinct. {reason}"


def _verify_sinusoids(table: Any) -> None:
    """Raise unless `table`, (rows, columns, D), has sine-cosine pairs and low frequencies."""
    norms = table.norm(dim=-1)
    if not is_close(norms, norms.mean().expand_as(norms), 5e-3):
        raise UnverifiedError("the position table, whose sines and cosines do not pair up")
    steps = torch.maximum(*(table.diff(dim=axis).abs().amax((0, 1)) for axis in (0, 1)))
    if steps.quantile(0.25) > 0.5:
        raise UnverifiedError(
            "the position table, which has almost no low frequencies (check the exponent's sign)"
        )
