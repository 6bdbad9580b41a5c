from dataclasses import replace

import numpy as np
import pytest
from autograd import grad

import vitcore
from tests.helpers import CHECKPOINT_DIRECTORY, SAMPLE_DIRECTORY, load_reference, make_noise
from vitcore import InputError
from vitcore.analysis import evidence
from vitcore.analysis.attribution import (
    compute_full_gradient,
    iter_attention_relevance,
)
from vitcore.analysis.hidden_states import compute_hidden_states
from vitcore.training.cnn import extract_windows
from vitcore.training.tasks import TASKS, make_examples
from vitcore.training.trainer import ModelVariant, Trainer, make_held_out_examples


def test_attention_relevance_timm_checkpoint_matches_torch():
    model = vitcore.load(CHECKPOINT_DIRECTORY / "timm_plain")
    relevances = list(
        iter_attention_relevance(
            model, compute_hidden_states(model, make_noise(32, 32)), np.eye(5, dtype="f")[3]
        )
    )
    np.testing.assert_allclose(
        relevances[::-1], load_reference("gradients", "")["weight_times_gradient"], atol=1e-6
    )


def test_attention_relevance_toy_model_matches_finite_differences(toy_model):
    pixels, perturbation = vitcore.toy_image(), np.zeros((1, 17, 17))
    perturbation[0, 0, 5] = 1e-4
    upper_logit, lower_logit = (
        toy_model.run(
            pixels,
            tap={"*.weights": lambda weights, sign=sign: weights * (1 + sign * perturbation)},
        ).logits[2]
        for sign in (1, -1)
    )
    [relevance] = iter_attention_relevance(
        toy_model, compute_hidden_states(toy_model, pixels), np.eye(10)[2]
    )
    assert relevance[0, 0, 5] == pytest.approx((upper_logit - lower_logit) / 2e-4, rel=1e-4)


@pytest.mark.parametrize("variant", [ModelVariant(), ModelVariant("CNN")], ids=["ViT", "CNN"])
def test_compute_loss_gradient_matches_finite_differences(variant):
    trainer = Trainer(
        variant, make_examples("which shape", 8, 0), total_step_count=1, learning_rate=0
    )
    parameter_vector, batch_indices = trainer.parameter_vector.astype(np.float64), np.arange(8)
    gradient = grad(trainer.compute_loss)(parameter_vector, batch_indices)
    for direction in np.random.default_rng(0).normal(0, 1e-6, (3, parameter_vector.size)):
        upper_loss, lower_loss = (
            trainer.compute_loss(parameter_vector + sign * direction, batch_indices)
            for sign in (1, -1)
        )
        assert gradient @ direction == pytest.approx((upper_loss - lower_loss) / 2, rel=1e-3)


def test_extract_windows_stride_two_matches_slice():
    images = make_noise(6, 8)[None]
    assert np.array_equal(extract_windows(images, 2)[0, 1, 2], images[0, 1:4, 3:6].ravel())


@pytest.mark.parametrize("variant", [ModelVariant(), ModelVariant("CNN")], ids=["ViT", "CNN"])
def test_trainer_24k_parameter_models_exceed_chance_accuracy(variant):
    trainer = Trainer(
        variant, make_examples("which shape", 1024, 0), total_step_count=150, learning_rate=5e-3
    )
    trainer.train_steps(1000)
    assert trainer.completed_step_count == 150 and 23_000 < trainer.parameter_vector.size < 25_000
    assert trainer.compute_accuracy(make_held_out_examples("which shape", 256)) > 0.45


@pytest.mark.parametrize("task_name", TASKS)
def test_held_out_examples_each_task_are_disjoint_from_training_set(task_name):
    splits = (
        make_examples(task_name, 1024, 0),
        make_held_out_examples(task_name),
        make_held_out_examples(task_name, is_validation=True),
    )
    training_set, *held_out_sets = ({image.tobytes() for image in images} for images, _ in splits)
    assert all(
        len(held_out_set) > 1000 and not held_out_set & training_set
        for held_out_set in held_out_sets
    )


def test_explain_two_objects_localizes_each_label(small_model):
    pixels = small_model.prepare(vitcore.read_image(SAMPLE_DIRECTORY / "cat_and_coffee.webp"))
    cat_map, cup_map = (
        vitcore.explain(small_model, pixels, small_model.labels.index(class_name)).clip(0)
        for class_name in ("tabby", "espresso")
    )
    assert cat_map[:7].sum() > 3 * cat_map[7:].sum()
    assert cup_map[7:].sum() > 3 * cup_map[:7].sum()


def test_explain_non_square_grid_accepts_only_valid_labels(mini_model):
    assert vitcore.explain(mini_model, make_noise(24, 40), 4).shape == (3, 5)
    for label in (5, -1, "cat"):
        with pytest.raises(InputError, match="class"):
            vitcore.explain(mini_model, make_noise(24, 40), label)


def test_mask_patches_top_fraction_changes_only_selected_patches():
    patch_indices = evidence.select_top_patches(np.array([[0, 5], [1, 2]]), 0.5)
    masked_image = evidence.mask_patches(np.zeros((4, 4, 3), np.uint8), 2, patch_indices)
    assert (
        patch_indices == (1, 3)
        and (masked_image[:, 2:] == 128).all()
        and not masked_image[:, :2].any()
    )


@pytest.mark.parametrize(
    "checkpoint_name", ["timm_plain", "timm_layerscale_registers", "hf_dinov2_head"]
)
def test_full_gradient_single_block_sums_to_logit(checkpoint_name):
    """Check completeness: only the final norm's bias and the head's bias are not attributed."""
    model = vitcore.load(CHECKPOINT_DIRECTORY / checkpoint_name)
    model = replace(model, weights=replace(model.weights, blocks=model.weights.blocks[:1]))
    pixels, weights = make_noise(32, 32), model.weights
    attributions = compute_full_gradient(
        model, compute_hidden_states(model, pixels), np.eye(len(model.labels), dtype="f")[1]
    )
    bias_embedding = np.resize(weights.final_norm.bias, model.embedding_width)
    bias_logit = model.classify_embedding(bias_embedding).logits[1]
    assert attributions.sum() + bias_logit == pytest.approx(
        model.answer(pixels).logits[1], abs=1e-4
    )


def test_explain_swapped_label_and_versus_negates_map(small_model):
    pixels = small_model.prepare(SAMPLE_DIRECTORY / "cat_and_coffee.webp")
    evidence_map = vitcore.explain(small_model, pixels, "tabby", versus="espresso")
    assert evidence_map[:7].sum() > 0 > evidence_map[7:].sum()
    assert np.allclose(
        evidence_map, -vitcore.explain(small_model, pixels, "espresso", "tabby"), atol=1e-4
    )
