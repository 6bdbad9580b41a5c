"""Seeded samples of the mutation benchmark."""

import numpy as np
import pytest

from benchmarks.input_mutations import iter_pipeline_cases
from benchmarks.patchify_mutations import iter_patchify_cases
from tests.helpers import SAMPLE_DIRECTORY


def assert_expected_faults(cases):
    for checker_name, description, expected_faults, run_check in cases:
        diagnosis = run_check()
        assert set(diagnosis.faults) == expected_faults, (checker_name, description, diagnosis)
        assert diagnosis.ok == (not expected_faults), (checker_name, description, diagnosis)


@pytest.mark.parametrize(
    "mutation_names",
    [
        (),
        ("corner crop",),
        ("letterbox", "double normalization"),
        ("random crop", "gamma"),
        ("squash", "uint8 cast"),
        ("uint8 overflow",),
        ("EXIF ignored", "clip"),
        ("inversion",),
        ("channel roll",),
        ("saturation",),
        ("noise",),
        ("no antialiasing",),
    ],
    ids=str,
)
def test_checks_mutated_pipeline_report_true_cause(small_model, mutation_names):
    rng, image_paths = np.random.default_rng(0), [SAMPLE_DIRECTORY / "coffee.webp"]
    assert_expected_faults(
        iter_pipeline_cases(rng, image_paths, [small_model], ["PIL", "NumPy"], [mutation_names])
    )


def test_check_patchify_mutated_function_reports_true_cause():
    assert_expected_faults(iter_patchify_cases(np.random.default_rng(0), ["NumPy", "einops"], 1))
