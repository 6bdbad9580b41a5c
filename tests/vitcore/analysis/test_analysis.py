import io

import numpy as np
import pytest

import vitcore
from tests.helpers import CHECKPOINT_DIRECTORY, make_noise
from vitcore import Grid
from vitcore.analysis import positions
from vitcore.analysis.export import export_tensors
from vitcore.training import shift_response

GRID = Grid(3, 5, 14, ("CLS", "register 1"))


def test_attention_distance_adjacent_patch_equals_patch_size():
    attention_weights = np.zeros((17, 17))
    for patch_index in range(15):
        attention_weights[2 + patch_index, 2 + patch_index + (1 if patch_index % 5 < 4 else -1)] = (
            0.25
        )
    attention_weights[:, 0] = 0.75
    assert vitcore.attention_distance(attention_weights, GRID) == pytest.approx(14)
    assert vitcore.attention_distance(np.eye(17), GRID) == 0
    assert vitcore.uniform_distance(Grid(1, 2, 10)) == 5


def test_rollout_two_layers_multiplies_in_order():
    attention_by_target = [np.eye(3)[[target_index] * 3][None] for target_index in range(3)]
    rollout_matrix = vitcore.rollout([attention_by_target[2], attention_by_target[1]])
    assert rollout_matrix[0] == pytest.approx([0.25, 0.25, 0.5])
    assert rollout_matrix.sum(axis=1) == pytest.approx(1)


def test_high_norm_tiles_with_prefix_tokens_returns_patch_indices():
    stream = np.ones((17, 4))
    stream[[1, 9]] = 10
    assert vitcore.high_norm_tiles(stream, GRID) == [7]


def test_survey_attention_matches_recorded_weights(mini_model):
    pixels = make_noise(24, 40)
    summary, run = vitcore.survey_attention(mini_model, pixels), mini_model.run(pixels)
    assert summary.compute_matrix(2, 1) == pytest.approx(run.attention[1, 0], abs=1e-6)
    assert summary.compute_row(4) == pytest.approx(run.attention[:, :, 4], abs=1e-6)
    assert summary.rollout == pytest.approx(vitcore.rollout(run.attention))
    assert summary.distances == pytest.approx(vitcore.attention_distance(run.attention, run.grid))
    assert summary.compute_breakdown(2, 2, 4, 7).weight == pytest.approx(
        run.attention[1, 1, 4, 7], abs=1e-6
    )


def test_analysis_vit_small_matches_reference_values(small_model, coffee_image):
    pixels = small_model.prepare(coffee_image)
    summary = vitcore.survey_attention(small_model, pixels)
    stream = vitcore.residual_stream(small_model, pixels)
    assert vitcore.uniform_distance(summary.grid) == pytest.approx(116, abs=1)
    assert (summary.distances[0] > 105).sum() == 1
    assert summary.high_norm_patches[0] == [] and 3 <= len(summary.high_norm_patches[9]) <= 8
    first_mlp_ablated_answer, middle_mlp_ablated_answer = (
        vitcore.without(small_model, stream, layer_number, ["mlp"]) for layer_number in (1, 6)
    )
    assert (
        first_mlp_ablated_answer.support_for(stream.answer) < 0.005
        and middle_mlp_ablated_answer.support_for(stream.answer) > 0.85
    )


def test_without_resumed_pass_matches_full_ablated_pass(mini_model):
    pixels = make_noise(24, 40)
    resumed_answer = vitcore.without(
        mini_model, vitcore.residual_stream(mini_model, pixels), 2, ["attention"]
    )
    assert resumed_answer.logits == pytest.approx(
        mini_model.run(pixels, tap={"2.attention.out": np.zeros_like}).logits
    )


def test_rows_moved_without_attention_changes_only_one_token(mini_model):
    distances_with_attention, distances_without_attention = (
        vitcore.rows_moved(mini_model, make_noise(24, 40), 4, use_attention)
        for use_attention in (True, False)
    )
    assert np.count_nonzero(distances_with_attention, axis=1).tolist() == [1, 18, 18, 18, 18]
    assert [np.flatnonzero(distances).tolist() for distances in distances_without_attention] == [
        [3 + 4]
    ] * 5


@pytest.mark.parametrize(
    "checkpoint_name", ["timm_plain", "hf_dinov2_registers_head", "timm_no_cls", "hf_dinov2"]
)
def test_answer_forming_last_layer_matches_final_answer(checkpoint_name):
    model = vitcore.load(CHECKPOINT_DIRECTORY / checkpoint_name)
    stream = vitcore.residual_stream(model, make_noise(24, 40))
    logit_lens = vitcore.answer_forming(model, stream)
    assert logit_lens.final_prediction_scores[-1] == pytest.approx(
        stream.answer.support_for(stream.answer)
    )
    assert logit_lens.ranks is None if not model.labels else logit_lens.ranks[-1] == 1
    if checkpoint_name == "timm_plain":
        assert logit_lens.token_scores[-1, 0] == pytest.approx(stream.answer.logits.max(), abs=1e-5)
    if checkpoint_name == "timm_no_cls":  # a linear head commutes with the mean
        assert logit_lens.token_scores[-1].mean() == pytest.approx(
            stream.answer.logits.max(), abs=1e-5
        )


@pytest.mark.parametrize("shape", [(5, 9), (9, 5)])
def test_principal_components_wide_or_tall_input_matches_svd(shape):
    samples = np.random.default_rng(0).normal(size=shape)
    _, singular_values, right_singular_vectors = np.linalg.svd(samples - samples.mean(axis=0))
    components, variance_ratios = vitcore.principal_components(samples, 3)
    assert np.abs(components @ right_singular_vectors[:3].T) == pytest.approx(np.eye(3), abs=1e-8)
    assert variance_ratios == pytest.approx((singular_values**2 / (singular_values**2).sum())[:3])


def test_token_colours_high_norm_token_leaves_colors_unchanged():
    tokens = np.random.default_rng(0).normal(size=(1, 20, 8))
    scaled_tokens = tokens * np.where(np.arange(20) == 3, 100, 1)[:, None]
    assert vitcore.token_colours(scaled_tokens) == pytest.approx(vitcore.token_colours(tokens))


def test_grid_structure_appears_only_in_trained_table(small_model, toy_model):
    def measure_contrast(model, grid_size):
        same_axis_mean, off_axis_mean = positions.measure_grid_structure(
            vitcore.position_similarity(model, grid_size, grid_size), Grid(grid_size, grid_size, 1)
        )
        return same_axis_mean - off_axis_mean

    assert measure_contrast(small_model, 14) > 0.3 and abs(measure_contrast(toy_model, 4)) < 0.1


def test_predict_with_1d_resize_degrades_only_at_non_native_size(small_model, coffee_image):
    native_pixels, large_pixels = (
        small_model.prepare(coffee_image),
        small_model.prepare(coffee_image, size=384),
    )
    answer = small_model.answer(native_pixels)
    np.testing.assert_allclose(
        positions.predict_with_1d_resize(small_model, native_pixels).logits,
        answer.logits,
        atol=1e-4,
    )
    assert positions.predict_with_1d_resize(small_model, large_pixels).support_for(answer) < 0.5
    assert small_model.answer(large_pixels).support_for(answer) > 0.98


def test_shift_response_tokens_are_equivariant_only_for_patch_multiples(mini_model):
    responses = [
        shift_response.compute_shift_response(mini_model, make_noise(24, 40), offset)
        for offset in (3, 8)
    ]
    assert max(response.edge_change for response in responses) < 1e-6
    assert responses[0].mean_token_change > 0.5 and responses[1].mean_token_change < 1e-6


def test_gradient_sizes_pre_norm_residuals_has_largest_query_gradient():
    pre_norm_gradient, post_norm_gradient, no_residual_gradient = (
        vitcore.gradient_sizes(wiring, depth=16)["queries"][-1] for wiring in vitcore.WIRINGS
    )
    assert pre_norm_gradient > 10 * post_norm_gradient > 1e6 * no_residual_gradient


def test_export_tensors_matches_run_activations(mini_model):
    run = mini_model.run(make_noise(32, 32))
    archive = np.load(io.BytesIO(export_tensors(mini_model, make_noise(32, 32))))
    assert np.array_equal(archive["logits"], run.logits)
    assert np.array_equal(archive["stream"][1], run["1.mlp.sum"])
    assert archive["attention"] == pytest.approx(run.attention, abs=1e-3)


def test_residual_stream_update_norms_match_sublayer_outputs(mini_model):
    pixels = make_noise(32, 32)
    run = mini_model.run(pixels, keep="*.out")
    update_norms = vitcore.residual_stream(mini_model, pixels).update_norms
    for layer_index, sublayer_index in np.ndindex(update_norms.shape):
        update = run[f"{layer_index + 1}.{('attention', 'mlp')[sublayer_index]}.out"]
        assert update_norms[layer_index, sublayer_index] == pytest.approx(
            np.median(np.linalg.norm(update, axis=-1))
        )
