"""Checks of a user's patchify function on probes of several sizes, dtypes and batch sizes."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from vitcore.arrays import Array
from vitcore.checks.diagnosis import Diagnosis, Finding
from vitcore.checks.patch_faults import diagnose_patches
from vitcore.checks.probe import MAX_VALUE_COUNT, PatchifyProbe, get_default_probe_size
from vitcore.errors import InputError
from vitcore.images.preprocess import Size
from vitcore.validation import describe_value, validate_int, validate_size

_OTHER_BATCH_SIZES = (1, 3)
_COMMON_IMAGE_SIZES = (28, 32, 48, 64, 96, 128, 256, 384)


def check_patchify(
    fn: Callable[[Array], Any],
    patch: int = 16,
    layout: str = "HWC",
    *,
    image: int | Size | None = None,
    channels: int = 3,
) -> Diagnosis:
    """Run `fn` on a float32 NumPy probe, and return a diagnosis of its output.

    If `image` is set, only that size is checked. Otherwise a square, a wide and a tall probe are.
    """
    if not callable(fn):
        raise InputError(f"fn is {describe_value(fn)}; expected a callable patchify function.")
    patch = validate_int("patch", patch, 1, 256)
    image_sizes = _list_default_sizes(patch) if image is None else [validate_size("image", image)]
    probes = [PatchifyProbe(patch, layout, size, channels) for size in image_sizes]
    diagnoses = [_diagnose_function(fn, probe) for probe in probes]
    errors = [diagnosis for diagnosis in diagnoses if diagnosis.faults == ("raises",)]
    failures = [diagnosis for diagnosis in diagnoses if not diagnosis and diagnosis not in errors]
    if diagnoses[0]:
        size_hint = f"if it only ever gets that size, pass image={image_sizes[0][0]}"
        if finding := _find_input_dependent_fault(fn, probes[0]):
            return Diagnosis((finding,))
        if failures:
            return replace(failures[0], overview=f"It is right on a square: {size_hint}.")
        if errors:
            reason = f"sizes other than {probes[0].shape}, on which it is right ({size_hint})"
            return Diagnosis(notes=(errors[0].summary,), unchecked=(reason,))
        return diagnoses[0]
    if image is None and (passing_probe := _find_passing_probe(fn, probes[0])):
        return Diagnosis.from_fault(
            "fixed size",
            f"It is right on {passing_probe}, but not on {probes[0].shape}. If it is written for "
            f"that one size, pass image={passing_probe.image_size[0]}, "
            f"channels={passing_probe.channel_count}.",
        )
    if failures or any(diagnoses):
        return (failures or errors)[0]
    hint = (
        "Check patch, layout, image and channels; wrap torch code as "
        "lambda x: fn(torch.from_numpy(x))."
    )
    return replace(errors[0], overview="The function did not run.", notes=(hint,))


def _list_default_sizes(patch_size: int) -> list[Size]:
    """Return a square, a wide and a tall size. No side of the last occurs in the others."""
    square_size, wide_size = (
        get_default_probe_size(patch_size, is_square) for is_square in (True, False)
    )
    return [square_size, wide_size, (wide_size[1] + patch_size, 3 * patch_size)]


def _find_input_dependent_fault(
    patchify_function: Callable[[Array], Any], probe: PatchifyProbe
) -> Finding | None:
    """Return a fault that `probe`, which passes, cannot show with its values and batch size."""
    if not (diagnosis := _diagnose_function(patchify_function, probe)):
        cause = (
            f"It is right on the first call, but not on a later one. {diagnosis.findings[0].cause}"
        )
        return Finding("inconsistent", cause)
    source_indices = _run_function(patchify_function, probe.array).astype(int)
    # Signed and fractional, as after normalization, and exact in bfloat16.
    values = np.random.default_rng(0).integers(-127, 128, probe.value_count) / 32
    expected_output, pixels = values[source_indices], values[probe.array.astype(int)]
    for description, array in [
        ("normalized float32 pixels", np.ascontiguousarray(pixels, np.float32)),
        ("a float64 array", np.ascontiguousarray(pixels)),
        ("a non-contiguous array, as from a transpose", np.asfortranarray(pixels, np.float32)),
    ]:
        is_required = array.dtype == np.float32 and array.flags.c_contiguous
        try:
            output = _to_array(patchify_function(array))
        except Exception as error:  # user code can raise any exception
            if is_required:
                return Finding("raises", f"On {description} it raised {error!r}.")
            continue  # to reject another dtype or memory layout is no fault
        if not np.array_equal(output, expected_output):
            if is_required:
                return Finding(
                    "values changed",
                    f"It is right on whole numbers from 0, but not on {description}. Look for an "
                    "integer dtype, rounding, clipping, or a result kept from an earlier call.",
                )
            return Finding(
                "memory layout",
                f"It is right on a contiguous float32 array, but not on {description}. Look for "
                "fixed strides, or a read in memory order.",
            )
        if not np.array_equal(array, pixels):
            return Finding("input modified", "It overwrites the array that it is given.")
    return _find_batch_size_fault(patchify_function, probe, source_indices.ndim)


def _find_batch_size_fault(
    patchify_function: Callable[[Array], Any], probe: PatchifyProbe, expected_axis_count: int
) -> Finding | None:
    for batch_size in _OTHER_BATCH_SIZES if "B" in probe.layout else ():
        if probe.value_count // probe.batch_size * batch_size > MAX_VALUE_COUNT:
            continue
        batch_probe = replace(probe, batched_image_count=batch_size)
        diagnosis = _diagnose_function(patchify_function, batch_probe, expected_axis_count)
        if not diagnosis:
            return Finding(
                "batch size",
                f"It is right on a batch of {probe.batch_size}, but not on a batch of "
                f"{batch_size}. {diagnosis.findings[0].cause}",
            )
    return None


def _diagnose_function(
    patchify_function: Callable[[Array], Any],
    probe: PatchifyProbe,
    expected_axis_count: int | None = None,
) -> Diagnosis:
    try:
        output = _run_function(patchify_function, probe.array)
    except Exception as error:  # user code can raise any exception
        return Diagnosis.from_fault(
            "raises", f"On a {probe.shape} NumPy array it raised {error!r}."
        )
    if expected_axis_count not in (None, output.ndim):
        cause = f"The output is {output.shape}, not {expected_axis_count} axes. Look for squeeze()."
        return Diagnosis.from_fault("wrong shape", cause)
    return diagnose_patches(output, probe)


def _to_array(output: Any) -> Array:
    is_tensor = hasattr(output, "detach")  # NumPy supports neither autograd nor bfloat16
    return np.asarray(output.detach().cpu().double() if is_tensor else output)


def _run_function(patchify_function: Callable[[Array], Any], probe_array: Array) -> Array:
    """Return the output of `patchify_function` for `probe_array`.

    If the output dtype cannot hold an index, call the function once per index byte.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        output = patchify_function(probe_array.copy())
    if getattr(getattr(output, "dtype", None), "itemsize", 4) >= 4:
        return _to_array(output)
    byte_planes = (
        _to_array(patchify_function(probe_array // 256**byte_index % 256)).astype(float)
        * 256**byte_index
        for byte_index in range(3)
    )
    return np.sum(list(byte_planes), axis=0)


def _find_passing_probe(
    patchify_function: Callable[[Array], Any], failed_probe: PatchifyProbe
) -> PatchifyProbe | None:
    """Return a probe of a common size (CIFAR, MNIST) that `patchify_function` passes, or None."""
    patch_size = failed_probe.patch_size
    # Skip sizes where the grid size equals the patch size: swapped axes can pass there.
    image_sizes = [
        side_length
        for side_length in _COMMON_IMAGE_SIZES
        if side_length % patch_size == 0 and patch_size < side_length != patch_size**2
    ]
    for channel_count in dict.fromkeys([failed_probe.channel_count, 1]):
        probes = (
            replace(
                failed_probe, image_size=(side_length, side_length), channel_count=channel_count
            )
            for side_length in image_sizes
        )
        passing_probe = next(
            (probe for probe in probes if _diagnose_function(patchify_function, probe)), None
        )
        if passing_probe and not _diagnose_function(
            patchify_function, replace(failed_probe, channel_count=channel_count)
        ):
            return passing_probe
    return None
