"""The analyses and the bug catalog on each variant of `Weights`."""

from dataclasses import is_dataclass, replace

import numpy as np
import pytest

import vitcore
import vitviz
from tests.helpers import make_noise, make_textured_image
from tests.model_variants import CLASSIFIER_NAMES, VARIANT_NAMES, build_variant, set_activation
from vitcore import Design, InputError
from vitcore.analysis import attribution, jigsaw, positions, rotation
from vitcore.analysis.attention import compute_readout_weights
from vitcore.analysis.descriptions import ACTIVATION_NAMES
from vitcore.analysis.hidden_states import compute_hidden_states
from vitcore.analysis.linearization import apply_linearized_readout
from vitcore.analysis.overview import compute_overview
from vitcore.analysis.trace import summarize_steps
from vitcore.checks.logits import compute_probe_output, diagnose_output
from vitcore.checks.model_bugs import get_model_bugs
from vitcore.model import forward
from vitcore.model.activations import ACTIVATION_FUNCTIONS
from vitcore.model.taps import zero_out
from vitcore.model.weights import iter_arrays

each_variant = pytest.mark.parametrize("variant_name", VARIANT_NAMES)
each_classifier = pytest.mark.parametrize("variant_name", CLASSIFIER_NAMES)
each_rotary_variant = pytest.mark.parametrize("variant_name", ["rotary", "rotary and table"])
ONE_HOT_CLASS = np.eye(5, dtype=np.float32)[1]


def build_case(variant_name):
    """Return the model, and pixels with a 3×5 grid, which it was not built for."""
    model = build_variant(variant_name)
    return model, make_noise(3 * model.patch_size, 5 * model.patch_size, model.channel_count)


def zero_biases(tree):
    if isinstance(tree, tuple):
        return tuple(map(zero_biases, tree))
    if not is_dataclass(tree):
        return tree
    changes = {
        name: 0 * value if name in ("bias", "shift") and value is not None else zero_biases(value)
        for name, value in vars(tree).items()
    }
    return replace(tree, **changes)


@each_classifier
def test_full_gradient_variant_sums_to_logit(variant_name):
    """Check completeness on one block. The readout's biases belong to no token, so they are 0."""
    model, pixels = build_case(variant_name)
    model = replace(
        model, weights=replace(zero_biases(model.weights), blocks=model.weights.blocks[:1])
    )
    hidden_states = compute_hidden_states(model, pixels)
    attributions = attribution.compute_full_gradient(model, hidden_states, ONE_HOT_CLASS)
    assert attributions.sum() == pytest.approx(model.answer(pixels).logits[1], abs=1e-4)


@pytest.mark.parametrize("activation", ACTIVATION_FUNCTIONS)
def test_full_gradient_each_activation_sums_to_logit(activation):
    model, pixels = build_case("rotary and table")
    blocks = set_activation(activation)(model.weights, None).blocks[:1]
    model = replace(model, weights=replace(zero_biases(model.weights), blocks=blocks))
    hidden_states = compute_hidden_states(model, pixels)
    attributions = attribution.compute_full_gradient(model, hidden_states, ONE_HOT_CLASS)
    assert attributions.sum() == pytest.approx(model.answer(pixels).logits[1], abs=1e-4)
    assert np.isfinite(vitcore.explain(model, pixels, 1)).all() and activation in ACTIVATION_NAMES


@each_classifier
def test_linearized_readout_variant_matches_logits(variant_name):
    model, pixels = build_case(variant_name)
    run = model.run(pixels)
    logits = apply_linearized_readout(run["2.mlp.sum"], model.weights)
    assert logits == pytest.approx(run.logits, abs=1e-5)


@each_classifier
def test_attention_relevance_variant_matches_finite_difference(variant_name):
    model, pixels = build_case(variant_name)
    hidden_states = compute_hidden_states(model, pixels)
    *_, relevance = attribution.iter_attention_relevance(model, hidden_states, ONE_HOT_CLASS)
    upper_logit, lower_logit = (
        model.run(
            pixels, tap={"1.attention.weights": lambda weights, scale=scale: scale * weights}
        ).logits[1]
        for scale in (1.002, 0.998)
    )
    assert relevance.sum() == pytest.approx((upper_logit - lower_logit) / 0.004, abs=2e-3)


@each_variant
def test_without_variant_matches_tapped_run(variant_name):
    model, pixels = build_case(variant_name)
    answer = vitcore.without(model, vitcore.residual_stream(model, pixels), 1, "mlp")
    expected_answer = model.run(pixels, tap={"1.mlp.out": zero_out}).answer
    assert answer.outputs == pytest.approx(expected_answer.outputs, abs=1e-5)


@each_variant
def test_shuffle_variant_changes_output_only_through_positions(variant_name):
    model, pixels = build_case(variant_name)

    def compute_change(use_positions, keep_positions):
        order = jigsaw.make_piece_order(15, 1)
        tokens = jigsaw.encode_shuffled(model, pixels, order, use_positions, keep_positions)
        expected_answer = compute_overview(model, pixels, use_positions).answer
        embedding = forward.classify(tokens, model.weights).embedding
        return np.abs(embedding - expected_answer.embedding).max()

    assert max(compute_change(False, False), compute_change(True, True)) < 1e-5
    assert (compute_change(True, False) > 1e-4) == (variant_name != "student without positions")


@pytest.mark.parametrize(
    "variant_name, expected_weights",
    [
        ("rotary", [1, 0, 0, 0]),
        ("rotary and table", [0, 1 / 3, 1 / 3, 1 / 3]),
        ("token mean", [0.25] * 4),
        ("distilled", [0.5, 0.5, 0, 0]),
    ],
)
def test_readout_weights_by_pooling_match_expected(variant_name, expected_weights):
    token_weights = compute_readout_weights(build_variant(variant_name), np.zeros((4, 32)))
    assert token_weights == pytest.approx(expected_weights)


@each_variant
def test_design_from_variant_matches_run(variant_name, monkeypatch):
    model, pixels = build_case(variant_name)
    design, linear, mac_counts = (
        Design.from_model(model, model.patch_size, pixels.shape[:2]),
        forward.linear,
        [],
    )
    assert design.trace() == model.run(pixels).trace

    def count_macs(x, layer):
        mac_counts.append(x.size * layer.weight.shape[1])
        return linear(x, layer)

    for module_name in ("forward", "readout", "activations"):
        monkeypatch.setattr(f"vitcore.model.{module_name}.linear", count_macs)
    model.run(pixels)
    pool_macs = 2 * design.token_count * model.width if model.weights.attention_pool else 0
    assert design.macs == sum(mac_counts) + design.attention_macs + pool_macs


@each_variant
def test_parameter_count_variant_agrees_with_design_and_steps(variant_name):
    model = build_variant(variant_name)
    design = Design.from_model(model, model.patch_size, model.preprocess_config.input_size)
    summaries = summarize_steps(design.trace(), model.weights)
    fixed_count = 2 * 16 if variant_name in ("rotary", "rotary headless") else 0
    expected_count = sum(array.size for array in iter_arrays(model.weights)) - fixed_count
    assert model.parameter_count == design.parameters == expected_count
    assert sum(summary.parameter_count for summary in summaries) == expected_count


@each_rotary_variant
def test_design_from_variant_with_huge_grid_traces_without_allocating(variant_name):
    trace = Design.from_model(build_variant(variant_name), 1, (2**14, 2**14)).trace()
    assert next(step for step in trace if step.name == "coordinates").shape[0] > 2**28


@each_variant
def test_diagnose_output_variant_names_each_applicable_bug(variant_name):
    model = build_variant(variant_name)
    bugs = {name: bug for name, bug in get_model_bugs(model).items() if not bug.is_random}
    outputs = {bug_name: compute_probe_output(model, bug_name) for bug_name in ("", *bugs)}
    assert diagnose_output(model, outputs[""], outputs).ok
    for bug_name, bug in bugs.items():
        if bug.fault != "epsilon":  # its effect can be below rounding
            assert bug.fault in diagnose_output(model, outputs[bug_name], outputs).faults, bug_name


@each_rotary_variant
def test_rotate_over_grid_scores_depend_only_on_offset(variant_name):
    model, pixels = build_case(variant_name)
    mean_features = rotation.compute_mean_features(model, pixels)
    result = rotation.rotate_over_grid(model, model.get_grid(pixels), mean_features, 2, 2)
    scores = result.scores.reshape(3, 5, 3, 5)
    assert scores[1:, 2:, 1:, 2:] == pytest.approx(scores[:-1, :-2, :-1, :-2], abs=1e-5)
    query, key = mean_features[1, :, 1]
    assert scores[1, 1, 1, 1] == pytest.approx(query @ key / 4, abs=1e-5) and np.ptp(scores) > 1e-3
    rotations = result.query_angles[[5, 1]] - result.query_angles[0]  # one row, one column
    assert np.exp(1j * rotations.T) == pytest.approx(np.exp(1j * result.step_angles), abs=1e-4)


def test_mean_features_first_layer_match_unrotated_run():
    model, pixels = build_case("rotary")
    queries = model.run(pixels, positions=False)["1.attention.query"]
    expected_means = queries[:, model.weights.first_patch_index :].mean(axis=1)
    assert rotation.compute_mean_features(model, pixels)[0, 0] == pytest.approx(
        expected_means, abs=1e-5
    )


def test_has_sinusoidal_table_only_for_formula(small_model):
    models = [small_model, *map(build_variant, VARIANT_NAMES)]
    assert [model.name for model in models if positions.has_sinusoidal_table(model)] == ["student"]


def test_position_similarity_without_table_raises():
    with pytest.raises(InputError, match="adds no position embeddings"):
        vitcore.position_similarity(build_variant("rotary"), 4, 4)


@each_variant
def test_notebook_figures_variant_render(variant_name):
    model, image = build_variant(variant_name), make_textured_image(40, 56)
    builders = [vitviz.overview, vitviz.attention, vitviz.patches]
    figures = [build_figure(model, image, whole=True) for build_figure in builders]
    figures.append(vitviz.compare(model, image, image))
    if model.labels:
        figures.append(vitviz.evidence(model, image))
    assert all(figure._repr_html_() for figure in figures)
