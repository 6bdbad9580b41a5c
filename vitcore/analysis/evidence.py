"""Per-patch attribution maps for a class, and the deletion test that scores them."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from vitcore.analysis.attention import AttentionSummary, high_norm_tiles
from vitcore.analysis.attribution import (
    compute_full_gradient,
    compute_weighted_rollout,
)
from vitcore.analysis.hidden_states import HiddenStates, compute_hidden_states, read_answer
from vitcore.analysis.provenance import attach_provenance
from vitcore.arrays import Array, cosine_similarity
from vitcore.errors import InputError
from vitcore.model import Model
from vitcore.model.answer import Answer
from vitcore.model.kernels import softmax
from vitcore.model.patches import patchify, unpatchify
from vitcore.parallel import call_parallel, map_parallel
from vitcore.validation import validate_arguments, validate_shape

DELETION_FRACTIONS = (0.1, 0.2, 0.3, 0.4, 0.5)
CURVE_FRACTIONS = (0.1, 0.3, 0.5, 0.7, 0.9)  # up to 90%, to change even a confident prediction
_ROLLOUT_WEIGHT = 0.5
_BLUR_NEIGHBOR_WEIGHT = 0.107  # a Gaussian blur with a std of half a patch


@validate_arguments
def explain(
    model: Model, pixels: Array, label: int | str, versus: int | str | None = None
) -> Array:
    """Return the (rows, cols) attribution map for `label`, or for `label` against `versus`.

    See `compute_evidence` for the method. The result records its input, so that `vitviz.overlay`
    can verify the region that it covers.
    """
    class_index, pixels = model.get_class_index(label), model.validate_pixels(pixels)
    contrast_index = None if versus is None else model.get_class_index(versus)
    hidden_states = compute_hidden_states(model, pixels)
    return compute_evidence(model, hidden_states, class_index, contrast_index)


def explain_class(
    model: Model,
    get_hidden_states: Callable[[], HiddenStates],
    class_index: int,
    contrast_index: int | None,
) -> Array:
    """Return `compute_evidence` for hidden states that a caller may cache between classes."""
    return compute_evidence(model, get_hidden_states(), class_index, contrast_index)


def compute_evidence(
    model: Model, hidden_states: HiddenStates, class_index: int, contrast_index: int | None = None
) -> Array:
    """Return the (rows, cols) map for `class_index`, or for it against `contrast_index`.

    The map is Libra FullGrad+ of the logit margin over the competing classes, plus half of the
    gradient-weighted rollout, slightly blurred. High-norm patches are zeroed, because their tokens
    no longer encode their pixels.
    """
    grid = model.get_grid(hidden_states.pixels)
    high_norm_indices = sorted(
        {
            patch_index
            for hidden_state in hidden_states.tokens
            for patch_index in high_norm_tiles(hidden_state, grid)
        }
    )

    def normalize_patch_scores(token_scores: Array) -> Array:
        scores = token_scores[grid.first_patch_index :].copy()
        scores[high_norm_indices] = 0
        return scores / (np.abs(scores).mean() + 1e-30)

    class_indices = np.arange(len(model.labels))
    one_hot_target = (class_indices == class_index).astype(model.dtype)
    if contrast_index is None:
        answer = read_answer(model, lambda: hidden_states)
        margin_weights = one_hot_target - _compute_other_class_weights(answer, class_index)
        rollout, full_gradient = call_parallel(
            partial(compute_weighted_rollout, model, hidden_states, one_hot_target),
            partial(compute_full_gradient, model, hidden_states, margin_weights),
        )
        rollout_term = _ROLLOUT_WEIGHT * normalize_patch_scores(rollout)
    else:
        margin_weights = one_hot_target - (class_indices == contrast_index)
        full_gradient = compute_full_gradient(model, hidden_states, margin_weights)
        rollout_term = np.zeros(1, model.dtype)
    evidence = normalize_patch_scores(full_gradient.sum(axis=0)) + rollout_term
    blurred_evidence = _blur_rows(
        _blur_rows(evidence.reshape(grid.row_count, grid.column_count)).T
    ).T
    return attach_provenance(blurred_evidence, model, hidden_states.pixels)


def _compute_other_class_weights(answer: Answer, class_index: int) -> Array:
    """Return the softmax over all classes but `class_index`, (classes,). Zeros for sigmoids."""
    logits = answer.class_logits.copy()
    if answer.output != "softmax" or len(logits) == 1:
        return 0 * logits
    logits[class_index] = -np.inf
    return softmax(logits)


def _blur_rows(values: Array) -> Array:
    padded_values = np.pad(values, ((1, 1), (0, 0)), mode="edge")
    return values + _BLUR_NEIGHBOR_WEIGHT * (padded_values[:-2] + padded_values[2:] - 2 * values)


def compute_attention_maps(model: Model, summary: AttentionSummary) -> dict[str, Array]:
    """Return the class-agnostic maps by name, each (rows, cols): rollout and last layer."""
    readout_weights = summary.readout_weights
    last_layer_sum = sum(
        readout_weights @ summary.compute_matrix(model.depth, head_index + 1)
        for head_index in range(model.head_count)
    )
    token_weights_by_name = {
        "Rollout": readout_weights @ summary.rollout,
        "Last layer": np.asarray(last_layer_sum) / model.head_count,
    }
    return {
        map_name: summary.grid.to_map(token_weights)
        for map_name, token_weights in token_weights_by_name.items()
    }


def compute_patch_similarity(model: Model, pixels: Array) -> Array:
    """Return the cosine similarities of the final patch tokens, (patches, patches)."""
    run = model.run(pixels)
    return cosine_similarity(run.tokens[run.grid.first_patch_index :])


def select_top_patches(evidence: Array, fraction: float) -> tuple[int, ...]:
    """Return the sorted indices of the `fraction` of patches with the highest `evidence`."""
    ranked_indices = np.argsort(-evidence.ravel().astype(float), kind="stable")
    return tuple(sorted(ranked_indices[: round(fraction * evidence.size)].tolist()))


def list_deletion_steps(
    evidence: Array, fractions: Sequence[float] = DELETION_FRACTIONS
) -> list[tuple[int, ...]]:
    """Return the patch indices to mask for each of `fractions` in the deletion test."""
    return [select_top_patches(evidence, fraction) for fraction in fractions]


def make_random_map(row_count: int, column_count: int, seed: int = 0) -> Array:
    return np.random.default_rng(seed).random((row_count, column_count))


def mask_patches(
    image: Array, patch_size: int, patch_indices: Sequence[int], fill_value: Array | int = 128
) -> Array:
    """Return a copy of `image`, (H, W, C), with `patch_indices` set to `fill_value`."""
    patches = (
        patchify(image, patch_size).reshape(-1, patch_size * patch_size, image.shape[-1]).copy()
    )
    patches[list(patch_indices)] = fill_value
    return unpatchify(patches.reshape(len(patches), -1), patch_size, image.shape)


def predict_masked(model: Model, pixels: Array, patch_indices: Sequence[int]) -> Answer:
    gray_pixel = model.preprocess_config.normalize(np.full(model.channel_count, 0.5))
    return model.answer(mask_patches(pixels, model.patch_size, patch_indices, gray_pixel))


@validate_arguments
def deletion_score(model: Model, pixels: Array, label: int | str, evidence: Array) -> float:
    """Return the mean probability of `label` with the top 10% to 50% of `evidence` masked.

    A lower score means a more faithful map.
    """
    label, grid = model.get_class_index(label), model.get_grid(model.validate_pixels(pixels))
    if evidence.ndim == 1:
        validate_shape("evidence", evidence, grid.patch_count)
    else:
        validate_shape("evidence", evidence, grid.row_count, grid.column_count)
    if not np.isfinite(evidence).all():
        raise InputError("evidence contains NaN or infinity; expected finite values.")
    answers = map_parallel(partial(predict_masked, model, pixels), list_deletion_steps(evidence))
    return float(np.mean([answer.probabilities[label] for answer in answers]))
