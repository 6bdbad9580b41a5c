"""Description of the values that a patchify function lost or repeated."""

import numpy as np

from vitcore.arrays import Array
from vitcore.checks.probe import PatchifyProbe
from vitcore.model.patches import patchify


def describe_counts(occurrence_counts: Array, probe: PatchifyProbe) -> str:
    """Describe the missing and repeated values, from their (B, H, W, C) `occurrence_counts`."""
    is_missing, is_repeated = occurrence_counts == 0, occurrence_counts > 1
    count_note = (
        f"Of {occurrence_counts.size:,} values, {is_missing.sum():,} are lost and "
        f"{is_repeated.sum():,} repeated."
    )
    if not is_missing.any() and not is_repeated.ravel()[1:].any():
        return "The output has zeros added. Return the bare patches, with no padding or CLS row."
    if is_repeated.any():
        has_uniform_counts = len(np.unique(occurrence_counts[occurrence_counts > 0])) == 1
        if has_uniform_counts:
            return f"{count_note} The same patches are taken again: check the loop's indices."
        return f"{count_note} Patches overlap: the step must equal their size."
    for axis, axis_name in [(0, "images of the batch"), (3, "channels")]:
        is_dropped = is_missing.all(axis=tuple({0, 1, 2, 3} - {axis}))
        if is_missing.sum() == is_dropped.mean() * is_missing.size:
            return (
                f"{count_note} It keeps {(~is_dropped).sum()} of the {len(is_dropped)} {axis_name}."
            )
    is_missing_by_patch = patchify(is_missing[0], probe.patch_size)
    is_dropped = is_missing_by_patch.all(axis=-1).reshape(probe.grid_shape)
    if (is_missing_by_patch.any(axis=-1) != is_dropped.ravel()).any():
        return f"{count_note} There are gaps in or between patches: the step must equal their size."
    is_row_dropped, is_column_dropped = (np.asarray(is_dropped.all(axis)) for axis in (1, 0))
    if not np.array_equal(is_dropped, is_row_dropped[:, None] | is_column_dropped):
        missing_patches_text = _format_indices(is_dropped.ravel(), "patch", "patches")
        return f"{count_note} Whole patches are missing: {missing_patches_text}."
    grid_axes = [(is_row_dropped, "row", "rows"), (is_column_dropped, "column", "columns")]
    missing_description = " and ".join(
        _format_indices(*grid_axis) for grid_axis in grid_axes if grid_axis[0].any()
    )
    return (
        f"{count_note} Whole patches are missing: {missing_description}. "
        "Check where the loops or slices end."
    )


def _format_indices(is_dropped: Array, singular_noun: str, plural_noun: str) -> str:
    indices = np.flatnonzero(is_dropped).tolist()
    if indices[0] == len(is_dropped) - len(indices):
        return (
            f"the last {singular_noun}"
            if len(indices) == 1
            else f"the last {len(indices)} {plural_noun}"
        )
    suffix = " and more" if len(indices) > 6 else ""
    noun = singular_noun if len(indices) == 1 else plural_noun
    return f"{noun} {', '.join(map(str, indices[:6]))}{suffix}"
