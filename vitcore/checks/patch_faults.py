"""Diagnosis of one patchify output for an index-valued probe."""

from dataclasses import replace

import numpy as np

from vitcore.arrays import Array
from vitcore.checks.bugs import RESHAPE_BUGS
from vitcore.checks.diagnosis import Diagnosis
from vitcore.checks.patch_coverage import describe_counts
from vitcore.checks.probe import PatchifyProbe
from vitcore.model.patches import patchify

_FIXES_BY_LAYOUT = {
    "HWC": "x.reshape(H // p, p, W // p, p, C).transpose(0, 2, 1, 3, 4).reshape(-1, p * p * C)",
    "CHW": "x.reshape(C, H // p, p, W // p, p).transpose(1, 3, 2, 4, 0).reshape(-1, p * p * C)",
    "BHWC": (
        "x.reshape(B, H // p, p, W // p, p, C).transpose(0, 1, 3, 2, 4, 5)"
        ".reshape(B, -1, p * p * C)"
    ),
    "BCHW": (
        "x.reshape(B, C, H // p, p, W // p, p).transpose(0, 2, 4, 3, 5, 1)"
        ".reshape(B, -1, p * p * C)"
    ),
}
_VALUE_ORDER_DESCRIPTIONS = {
    (0, 1, 2): "(p, p, C), so a conv kernel (D, C, p, p) becomes E by transpose(2, 3, 1, 0)",
    (2, 0, 1): "(C, p, p), so a conv kernel (D, C, p, p) becomes E by reshape(D, -1).T",
}


def trace_patches(
    output: Array, probe: PatchifyProbe, is_fixed_size: bool = False
) -> tuple[Diagnosis, Array]:
    """Return the diagnosis of a saved `output`, and the (H, W, C) row index of each probe value.

    It rests on one probe, so a square one is conclusive only for code that `is_fixed_size`.
    """
    diagnosis = diagnose_patches(output, probe)
    if diagnosis.ok and output.dtype.kind != "f":
        cause = f"The output is {output.dtype}, which would truncate normalized float32 pixels."
        diagnosis = Diagnosis.from_fault("values changed", cause)
    elif diagnosis.ok and not is_fixed_size and len(set(probe.image_size)) == 1:
        reason = (
            "whether height and width are swapped, because the probe is square (use a non-square "
            "probe, or state that your code is for this size only)"
        )
        diagnosis = replace(diagnosis, unchecked=(reason,))
    return diagnosis, probe.compute_row_indices(output)


def diagnose_patches(output: Array, probe: PatchifyProbe) -> Diagnosis:
    """Return a diagnosis of `output`, a patchify function's result for `probe.array`."""
    fault, message = _find_fault(output, probe)
    if not fault:
        return Diagnosis(overview=message)
    return Diagnosis.from_fault(fault, message, _FIXES_BY_LAYOUT[probe.layout])


def _contains_only_indices(output: Array, index_count: int) -> bool:
    """Return True if every value is an integer in [0, `index_count`). `np.isin` is much slower."""
    if output.dtype.kind not in "fiu":
        return False
    values = output.astype(np.float64)
    return bool(((values >= 0) & (values < index_count) & (values == np.floor(values))).all())


def _find_fault(output: Array, probe: PatchifyProbe) -> tuple[str, str]:
    """Return (fault, cause) for `output`, or ("", description) if it is correct."""
    indices, patch_size = probe.indices, probe.patch_size
    if not _contains_only_indices(output, indices.size):
        return "values changed", (
            "The output holds values that are not the probe's. Return the bare float32 patches, "
            "before any scaling, padding or projection, from the probe for these settings."
        )
    occurrence_counts = np.bincount(output.astype(int).ravel(), minlength=indices.size)
    if (occurrence_counts != 1).any():
        return "pixels lost or repeated", describe_counts(
            occurrence_counts.reshape(indices.shape), probe
        )
    expected_patches = patchify(indices, patch_size)
    is_sequence_first = output.shape == expected_patches.swapaxes(0, 1).shape
    if (
        probe.batch_size > 1
        and is_sequence_first
        and _have_same_row_values(output.swapaxes(0, 1), expected_patches)
    ):
        fault, message = _check_value_order(output.swapaxes(0, 1), expected_patches, patch_size)
        return (
            fault,
            f"{message} The sequence comes before the batch, so torch needs batch_first=False.",
        )
    rows = probe.reshape_to_rows(output).astype(int)
    if (rows // indices[0].size != np.arange(len(rows))[:, None, None]).any():
        return "batch mixed", "One image's rows hold pixels of another image in the batch."
    has_complete_rows = expected_patches.shape[-1] in np.cumprod(output.shape[::-1])
    if has_complete_rows and _have_same_row_values(rows, expected_patches):
        return _check_leading_axes(output.shape, probe) or _check_value_order(
            rows, expected_patches, patch_size
        )
    transposed_output = np.moveaxis(output, min(probe.batch_size, output.ndim) - 1, -1)
    if transposed_output.shape[-1] == expected_patches.shape[-1] and _have_same_row_values(
        probe.reshape_to_rows(transposed_output), expected_patches
    ):
        return "missing transpose", (
            f"A transpose is missing: the output is {output.shape}, with one patch in each column "
            "and not each row. After torch's unfold, add .transpose(-1, -2)."
        )
    if not has_complete_rows:
        return (
            "wrong row length",
            f"The output is {output.shape}, but a {patch_size}×{patch_size} patch has "
            f"{expected_patches.shape[-1]} values.",
        )
    for bug in RESHAPE_BUGS.values():
        if _have_same_row_values(rows[0], bug.patchify(probe.indices[0], patch_size)):
            return bug.fault, bug.cause
    mismatch_text = _describe_first_mismatch(rows[0], expected_patches[0], probe)
    return "unknown", f"The rows are not the patches in reading order. {mismatch_text}"


def _have_same_row_values(actual_rows: Array, expected_rows: Array) -> bool:
    """Return True if `actual_rows` equals `expected_rows`, ignoring the order within a row."""
    return np.array_equal(np.sort(actual_rows, axis=-1), np.sort(expected_rows, axis=-1))


def _check_leading_axes(shape: tuple[int, ...], probe: PatchifyProbe) -> tuple[str, str] | None:
    """Return the fault if the leading axes of `shape` group the rows incorrectly, or None."""
    (row_count, column_count), batch_size = probe.grid_shape, probe.batch_size
    patch_axis_count = (
        np.cumprod(shape[::-1]).tolist().index(probe.channel_count * probe.patch_size**2) + 1
    )
    leading_shape = shape[:-patch_axis_count]
    valid_shapes = [(row_count * column_count,), (row_count, column_count)]
    if batch_size > 1:
        valid_shapes = [
            (batch_size * row_count * column_count,),
            *((batch_size, *axes) for axes in valid_shapes),
        ]
    if tuple(
        axis_length for axis_length in leading_shape if axis_length > 1
    ) in valid_shapes and not (batch_size > 1 and leading_shape[0] == 1):
        return None
    if leading_shape[-2:] == (column_count, row_count):
        bug = RESHAPE_BUGS["height and width swapped"]
        return bug.fault, bug.cause
    return "wrong shape", (
        f"The rows are right, but the output is {shape}: the axes in front of them should be "
        f"{valid_shapes[-2]}. A reshape stands where a transpose should, or a size is fixed."
    )


def _check_value_order(rows: Array, expected_patches: Array, patch_size: int) -> tuple[str, str]:
    value_order = np.argsort(rows, axis=-1)
    if (value_order != value_order[0, 0]).any():
        return "inconsistent", "Each row is a patch, but their values are in different orders."
    prefix = "Each row is one square patch, in reading order"
    first_patch = expected_patches[0, 0].reshape(patch_size, patch_size, -1)
    for axes, description in _VALUE_ORDER_DESCRIPTIONS.items():
        if np.array_equal(rows[0, 0], first_patch.transpose(axes).ravel()):
            return "", f"{prefix}. Inside a row the order is {description}."
    effect_text = (
        "Training from scratch makes up for that, but pretrained weights get the wrong pixels."
    )
    for axes in _VALUE_ORDER_DESCRIPTIONS:
        if np.array_equal(rows[0, 0], first_patch.swapaxes(0, 1).transpose(axes).ravel()):
            bug = RESHAPE_BUGS["patches transposed"]
            return bug.fault, f"{prefix}. {bug.cause} {effect_text}"
    return (
        "order inside",
        f"{prefix}, but its values are neither (p, p, C) nor (C, p, p). {effect_text}",
    )


def _describe_first_mismatch(rows: Array, expected_patches: Array, probe: PatchifyProbe) -> str:
    """Describe the source pixels of the first row that differs from `expected_patches`."""
    row_index = int((np.sort(rows, axis=-1) != expected_patches).any(axis=-1).argmax())

    def describe_source(flat_indices: Array) -> str:
        y, x, channel_indices = np.unravel_index(flat_indices, probe.indices.shape[1:])
        pixel_count = len(np.unique(flat_indices // probe.channel_count))
        return (
            f"{pixel_count} pixels within y {y.min()}–{y.max()}, x {x.min()}–{x.max()}, "
            f"channels {np.unique(channel_indices).tolist()}"
        )

    return (
        f"Row {row_index} came from {describe_source(rows[row_index])}; "
        f"it should be the {describe_source(expected_patches[row_index])}."
    )
