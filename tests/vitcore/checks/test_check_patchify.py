import io

import numpy as np
import pytest
from einops import rearrange
from numpy.lib import format as npy
from numpy.lib.stride_tricks import sliding_window_view

import vitcore
from vitcore import InputError, check_patchify, patchify
from vitcore.checks.bugs import RESHAPE_BUGS
from vitcore.checks.diagnosis import read_npy, to_npy

INPUT_PATTERNS = {
    "HWC": "(h p) (w q) c",
    "CHW": "c (h p) (w q)",
    "BHWC": "b (h p) (w q) c",
    "BCHW": "b c (h p) (w q)",
}


def make_einops_patchify(layout, output_pattern, patch_size=16):
    batch_axis = "b " if "B" in layout else ""
    pattern = f"{INPUT_PATTERNS[layout]} -> {batch_axis}{output_pattern}"
    return lambda pixels: rearrange(pixels, pattern, p=patch_size, q=patch_size)


@pytest.mark.parametrize("layout", INPUT_PATTERNS)
@pytest.mark.parametrize("patch_size", [2, 5, 14])
@pytest.mark.parametrize(
    "value_order, expected_text", [("p q c", "(p, p, C), so"), ("c p q", "(C, p, p), so")]
)
def test_check_patchify_correct_code_reports_value_order(
    layout, patch_size, value_order, expected_text
):
    diagnosis = check_patchify(
        make_einops_patchify(layout, f"(h w) ({value_order})", patch_size), patch_size, layout
    )
    assert diagnosis.ok and expected_text in diagnosis.summary


@pytest.mark.parametrize("output_pattern", ["h w (p q c)", "(h w) c p q"])
def test_check_patchify_unflattened_patches_pass(output_pattern):
    assert check_patchify(make_einops_patchify("BCHW", output_pattern), 16, "BCHW").ok


@pytest.mark.parametrize(
    "layout, patchify_function, expected_fault",
    [
        ("HWC", lambda pixels: pixels.reshape(-1, 768), "strips"),
        ("BCHW", lambda pixels: pixels.reshape(2, -1, 768), "strips"),
        ("CHW", make_einops_patchify("CHW", "(w h) (c p q)"), "column order"),
        ("BCHW", make_einops_patchify("BCHW", "(c p q) (h w)"), "missing transpose"),
        (
            "BCHW",
            lambda pixels: make_einops_patchify("BCHW", "(c p q) (h w)")(pixels).reshape(
                2, -1, 768
            ),
            "missing transpose",
        ),
        ("CHW", lambda pixels: patchify(pixels.reshape(*pixels.shape[1:], 3), 16), "channel axis"),
        (
            "HWC",
            lambda pixels: make_einops_patchify("CHW", "(h w) (c p q)")(
                pixels.reshape(3, *pixels.shape[:2])
            ),
            "channel axis",
        ),
        (
            "CHW",
            lambda pixels: make_einops_patchify("CHW", "c h w p q")(pixels).reshape(-1, 768),
            "channel axis",
        ),
        (
            "HWC",
            lambda pixels: patchify(pixels.reshape(pixels.shape[1], pixels.shape[0], 3), 16),
            "height and width swapped",
        ),
        (
            "HWC",
            lambda pixels: rearrange(pixels, "(p h) (q w) c -> (h w) (p q c)", p=16, q=16),
            "split reversed",
        ),
        ("HWC", lambda pixels: patchify(pixels, 16)[:-1], "pixels lost or repeated"),
        (
            "HWC",
            lambda pixels: sliding_window_view(pixels, (16, 16, 3))[::8, ::8].reshape(-1, 768),
            "pixels lost or repeated",
        ),
        ("HWC", lambda pixels: patchify(pixels[:, : len(pixels)], 16), "pixels lost or repeated"),
        (
            "BHWC",
            lambda pixels: patchify(pixels, 16).swapaxes(0, 1).reshape(2, -1, 768),
            "batch mixed",
        ),
        ("HWC", lambda pixels: patchify(pixels, 16) / 255, "values changed"),
        ("HWC", lambda pixels: None, "values changed"),
        ("HWC", lambda pixels: patchify(pixels, 8), "wrong row length"),
        ("HWC", make_einops_patchify("HWC", "(h w) (q p c)"), "patches transposed"),
        ("BCHW", make_einops_patchify("BCHW", "(h w) (c q p)"), "patches transposed"),
        ("HWC", lambda pixels: patchify(pixels[..., ::-1], 16), "order inside"),
        ("BCHW", make_einops_patchify("BCHW", "(c p q) h w"), "missing transpose"),
        ("HWC", lambda pixels: pixels.unfold(0, 16, 16), "raises"),
    ],
)
def test_check_patchify_buggy_code_reports_fault(layout, patchify_function, expected_fault):
    diagnosis = check_patchify(patchify_function, 16, layout)
    assert diagnosis.faults == (expected_fault,) and not diagnosis


@pytest.mark.parametrize("layout", INPUT_PATTERNS)
def test_check_patchify_suggested_fix_passes(layout):
    fix_code = (
        check_patchify(lambda pixels: pixels[..., ::-1].reshape(-1, 768), 16, layout)
        .findings[0]
        .fix
    )
    assert check_patchify(
        lambda pixels: eval(fix_code, dict(zip(layout, pixels.shape), x=pixels, p=16)), 16, layout
    ).ok


def test_check_patchify_unknown_fault_reports_row_source():
    summary = check_patchify(lambda pixels: np.roll(patchify(pixels, 16), -1, axis=0)).summary
    assert "Row 0 came from 256 pixels within y 0–15, x 16–31" in summary


def test_check_patchify_fixed_224_code_is_inconclusive():
    diagnosis = check_patchify(
        lambda pixels: pixels.reshape(14, 16, 14, 16, 3).swapaxes(1, 2).reshape(196, -1)
    )
    assert diagnosis.status == "inconclusive" and "image=224" in diagnosis.summary


def test_check_patchify_state_kept_between_calls_fails():
    outputs_by_shape = {}
    diagnosis = check_patchify(
        lambda pixels: outputs_by_shape.setdefault(pixels.shape, patchify(pixels, 16))
    )
    assert diagnosis.faults == ("values changed",)


def test_read_npy_invalid_file_raises():
    oversized_file = io.BytesIO()
    npy.write_array_header_1_0(
        oversized_file, {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6)}
    )
    valid_npy_bytes = to_npy(np.arange(50.0))
    assert np.array_equal(read_npy(valid_npy_bytes), np.arange(50))
    for npy_bytes, expected_message in [
        (oversized_file.getvalue(), "limit"),
        (to_npy(np.array([{}])), "objects"),
        (valid_npy_bytes[:-9], "cut off"),
        (b"PK", "not a .npy"),
    ]:
        with pytest.raises(InputError, match=expected_message):
            read_npy(npy_bytes)


def make_fixed_size_patchify(image_size, patch_size):
    """Return a correct patchify function that supports only `image_size`."""
    patch_offsets = [
        (top_offset, left_offset)
        for top_offset in range(0, image_size, patch_size)
        for left_offset in range(0, image_size, patch_size)
    ]
    return lambda batch: [
        [
            image[
                :, top_offset : top_offset + patch_size, left_offset : left_offset + patch_size
            ].ravel()
            for top_offset, left_offset in patch_offsets
        ]
        for image in batch
    ]


@pytest.mark.parametrize("image_size, patch_size, channel_count", [(32, 4, 3), (28, 7, 1)])
def test_check_patchify_explicit_size_checks_only_that_size(image_size, patch_size, channel_count):
    options = {
        "patch": patch_size,
        "layout": "BCHW",
        "image": image_size,
        "channels": channel_count,
    }
    assert check_patchify(make_fixed_size_patchify(image_size, patch_size), **options).ok
    flat_reshape_diagnosis = check_patchify(
        lambda pixels: pixels.reshape(2, -1, channel_count * patch_size**2), **options
    )
    assert flat_reshape_diagnosis.faults == ("strips",)
    assert (
        f"image={image_size}"
        in check_patchify(
            make_fixed_size_patchify(image_size, patch_size), patch_size, "BCHW"
        ).summary
    )


@pytest.mark.parametrize(
    "patchify_function, expected_text",
    [
        (lambda pixels: patchify(pixels[:-16], 16), "missing: the last row."),
        (lambda pixels: patchify(pixels[:-16, :-16], 16), "the last row and the last column."),
        (lambda pixels: patchify(pixels, 16)[1:], "missing: patch 0."),
        (lambda pixels: patchify(pixels[..., :1], 16), "1 of the 3 channels"),
        (lambda pixels: np.pad(patchify(pixels, 16), ((1, 0), (0, 0))), "zeros added"),
        (lambda pixels: sliding_window_view(pixels, (16, 16, 3))[::8, ::8], "overlap"),
        (lambda pixels: sliding_window_view(pixels, (16, 16, 3))[::17, ::17], "gaps"),
    ],
)
def test_check_patchify_missing_or_repeated_values_reports_cause(patchify_function, expected_text):
    assert expected_text in check_patchify(patchify_function).summary


@pytest.mark.parametrize("layout", ["HWC", "CHW"])
@pytest.mark.parametrize("bug_name", RESHAPE_BUGS)
def test_check_patchify_catalog_bug_reports_catalog_fault(bug_name, layout):
    bug, axes = RESHAPE_BUGS[bug_name], (0, 1, 2) if layout == "HWC" else (1, 2, 0)
    diagnosis = vitcore.check_patchify(
        lambda pixels: bug.patchify(pixels.transpose(axes), 16), 16, layout
    )
    assert diagnosis.faults == (bug.fault,)


@pytest.mark.parametrize(
    "postprocess, expected_faults",
    [
        (lambda patches: patches.swapaxes(0, 1), ()),
        (lambda patches: patches.reshape(-1, 768), ()),
        (lambda patches: patches.astype(np.float16), ()),
        (lambda patches: patches[:, ::-1].astype(np.float16), ("unknown",)),
        (lambda patches: patches.reshape(1, -1, 768), ("wrong shape",)),
        (lambda patches: patches.reshape(-1, 2, 768), ("wrong shape",)),
        (lambda patches: patches.reshape(2, -1, 14, 768), ("height and width swapped",)),
    ],
)
def test_check_patchify_postprocessed_output_reports_expected_faults(postprocess, expected_faults):
    def patchify_and_postprocess(pixels):
        return postprocess(vitcore.patchify(pixels, 16))

    assert (
        vitcore.check_patchify(patchify_and_postprocess, 16, "BHWC", image=(224, 256)).faults
        == expected_faults
    )
