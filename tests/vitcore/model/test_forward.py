import math
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vitcore
from tests.helpers import ROOT_DIRECTORY, load_reference, make_noise
from vitcore import Design, InputError, Model
from vitcore.analysis import jigsaw
from vitcore.analysis.trace import summarize_steps
from vitcore.model.forward import encode
from vitcore.model.kernels import gelu
from vitcore.model.weights import Attention, Block, Linear, Mlp, Norm

TOY_ORDER = [1, 12, 7, 10, 14, 4, 5, 8, 0, 9, 2, 13, 11, 6, 3, 15]


def measure_shuffle_changes(model, pixels, order, use_positions, keep_positions=False):
    """Return the maximum change of each readout under `order`, and the rounding error bound."""
    run = model.run(pixels, use_positions)
    shuffled_tokens = jigsaw.encode_shuffled(model, pixels, order, use_positions, keep_positions)
    max_changes = jigsaw.compute_max_changes(run.tokens, shuffled_tokens, run.grid, 6)
    return max_changes, jigsaw.estimate_rounding_error(shuffled_tokens)


def test_trace_toy_model_matches_reference_shapes(toy_model):
    shapes = {step.name: step.shape for step in toy_model.run(vitcore.toy_image()).trace}
    expected = {
        "image": (32, 32, 3),
        "cut": (4, 8, 4, 8, 3),
        "grouped": (4, 4, 8, 8, 3),
        "patches": (16, 192),
        "tokens": (16, 64),
        "+CLS": (17, 64),
        "+positions": (17, 64),
        "1.attention.weights": (1, 17, 17),
        "1.mlp.sum": (17, 64),
        "readout": (64,),
        "logits": (10,),
    }
    assert {step_name: shapes[step_name] for step_name in expected} == expected


def test_shuffle_toy_model_matches_reference_changes(toy_model):
    pixels = toy_model.prepare(vitcore.toy_image())
    assert jigsaw.make_piece_order(16, seed=1) == TOY_ORDER
    (changes_with_positions, _), (changes_without_positions, _) = (
        measure_shuffle_changes(toy_model, pixels, TOY_ORDER, use_positions)
        for use_positions in (True, False)
    )
    assert changes_with_positions["CLS"] == pytest.approx(0.0495, abs=5e-5)
    assert changes_without_positions["CLS"] < 1e-14 and changes_without_positions["mean"] < 1e-14
    assert changes_without_positions["row"] == pytest.approx(1.47, abs=5e-3)


@given(st.permutations(range(12)))
def test_shuffle_positions_disabled_or_permuted_preserves_cls_token(mini_model, order):
    for use_positions, keep_positions in [(False, False), (True, True)]:
        max_changes, rounding_error = measure_shuffle_changes(
            mini_model, make_noise(24, 32), order, use_positions, keep_positions
        )
        assert max(max_changes["CLS"], max_changes["mean"]) < rounding_error


def test_shuffle_trained_model_exceeds_rounding_error_only_with_positions(
    small_model, coffee_image
):
    pixels, order = small_model.prepare(coffee_image), jigsaw.make_piece_order(196, seed=1)
    (changes_with_positions, rounding_error), (changes_without_positions, _) = (
        measure_shuffle_changes(small_model, pixels, order, use_positions)
        for use_positions in (True, False)
    )
    assert changes_without_positions["CLS"] < rounding_error < changes_with_positions["CLS"] / 1000
    assert small_model.labels[small_model.answer(pixels).label] == "espresso"
    assert (
        small_model.labels[small_model.answer(vitcore.shuffle(pixels, 16, order)).label]
        == "jigsaw puzzle"
    )


def test_encode_single_block_matches_torch_encoder_layer():
    reference = load_reference("encoder_layer", "")

    def load_linear(module_name):
        return Linear(reference[f"{module_name}.weight"].T, reference[f"{module_name}.bias"])

    norms = [
        Norm(1e-5, reference[f"norm{norm_number}.weight"], reference[f"norm{norm_number}.bias"])
        for norm_number in (1, 2)
    ]
    qkv_projections = map(
        Linear,
        np.split(reference["self_attn.in_proj_weight"].T, 3, 1),
        np.split(reference["self_attn.in_proj_bias"], 3),
    )
    block = Block(
        norms[0],
        Attention(*qkv_projections, load_linear("self_attn.out_proj"), 4),
        norms[1],
        Mlp(load_linear("linear1"), load_linear("linear2")),
    )
    assert encode(reference["input"], [block]) == pytest.approx(reference["output"], abs=1e-5)


def test_gelu_full_range_matches_erf_formula():
    inputs = np.concatenate([np.linspace(-12, 12, 4001), [-1e30, 1e30]])
    expected = [x * (1 + math.erf(x / math.sqrt(2))) / 2 for x in inputs]
    assert gelu(inputs) == pytest.approx(expected, abs=1e-7)
    assert gelu(inputs.astype(np.float32)) == pytest.approx(expected, abs=2e-6, rel=1e-6)


def test_run_float64_pixels_keeps_float32_activations(mini_model):
    run = mini_model.run(make_noise(48, 24).astype(np.float64), keep="*")
    assert {activation.dtype for activation in run.activations.values()} == {np.dtype("float32")}


def test_run_tapped_arrays_are_not_mutated(mini_model):
    snapshots = []

    def record_snapshot(step_name, axes, activation):
        snapshots.append((activation, activation.copy()))
        return activation

    mini_model.run(make_noise(32, 32), tap=record_snapshot)
    assert len(snapshots) > 40 and all(
        np.array_equal(*snapshot_pair) for snapshot_pair in snapshots
    )


def test_run_batch_matches_per_image_logits(mini_model):
    images = np.stack([make_noise(32, 32), -make_noise(32, 32)])
    assert mini_model.run(images).logits == pytest.approx(
        np.stack([mini_model.run(pixels).logits for pixels in images]), abs=1e-5
    )


def test_run_lazy_activation_uses_original_pixels_and_edits(mini_model):
    pixels = make_noise(32, 32)
    run = mini_model.run(pixels, tap={"1.mlp.out": np.zeros_like})
    first_row = pixels[0].copy()
    pixels[:] = 0
    assert np.array_equal(run["1.mlp.sum"], run["1.attention.sum"])
    assert np.array_equal(run["image"][0], first_row)


def test_run_unknown_step_name_raises_with_suggestion(mini_model):
    with pytest.raises(InputError, match=r"Did you mean '1\.mlp\.out'"):
        mini_model.run(make_noise(32, 32), tap={"1.mpl.out": np.zeros_like})
    with pytest.raises(InputError, match="No step"):
        mini_model.run(make_noise(32, 32))["3.mlp.out"]


@pytest.mark.parametrize(
    "pixels, expected_message",
    [
        (np.zeros((32, 32, 3), np.uint8), "prepare"),
        (np.zeros((3, 32, 32)), "height, width, 3"),
        (np.full((32, 32, 3), np.nan), "NaN"),
        (np.zeros((30, 32, 3)), "does not divide"),
    ],
)
def test_run_invalid_pixels_raises_input_error(mini_model, pixels, expected_message):
    with pytest.raises(InputError, match=expected_message):
        mini_model.run(pixels)


def test_model_weights_assignment_raises_read_only_error(mini_model):
    with pytest.raises(ValueError, match="read-only"):
        mini_model.weights.blocks[0].attention.query.weight[0] = 1


@given(*[st.integers(1, 4)] * 6)
def test_design_trace_any_size_matches_run_trace(
    toy_model, head_width, depth, head_count, patch_size, row_count, column_count
):
    design = Design(
        head_width * head_count,
        depth,
        head_count,
        patch_size,
        (row_count * patch_size, column_count * patch_size),
        classes=3,
    )
    run = Model("real", design.init_weights(0), toy_model.preprocess_config, ()).run(
        make_noise(*design.image)
    )
    assert design.trace() == run.trace


def test_design_trace_huge_model_allocates_no_tensors():
    tracemalloc.start()
    trace = Design(16384, 32, 16, patch=1, image=(8192, 8192)).trace()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert max(step.size for step in trace) == 16 * (8192**2 + 1) ** 2
    assert peak_bytes < 5e6


def test_summarize_steps_vit_small_counts_all_parameters(small_model, coffee_image):
    summaries = summarize_steps(
        small_model.run(small_model.prepare(coffee_image)).trace, small_model.weights
    )
    assert sum(summary.parameter_count for summary in summaries) == 22_050_664


def test_import_vitcore_loads_no_optional_dependencies():
    script = (
        "import sys, vitcore; print({'streamlit', 'torch', 'huggingface_hub'} & set(sys.modules))"
    )
    assert (
        subprocess.check_output(
            [sys.executable, "-c", script], cwd=ROOT_DIRECTORY, text=True
        ).strip()
        == "set()"
    )


def test_run_repr_single_or_batch_is_concise(small_model, coffee_image):
    pixels = small_model.prepare(coffee_image)
    assert repr(small_model.run(pixels)).endswith("Answer(label 967 at 0.96))")
    assert len(repr(small_model.run(np.stack([pixels] * 2), keep="*"))) < 100
