"""The deletion test, on 40 seeded crops of the sample images or on the directory in PHOTOS."""

import os
from functools import partial
from pathlib import Path

import numpy as np

import vitcore
from benchmarks.measurement import print_table
from tests.helpers import SAMPLE_DIRECTORY
from vitcore.analysis import attribution, evidence
from vitcore.analysis.hidden_states import compute_hidden_states
from vitcore.parallel import map_parallel


def load_images():
    if directory := os.environ.get("PHOTOS"):
        yield from map(vitcore.read_image, sorted(Path(directory).iterdir()))
        return
    rng = np.random.default_rng(0)
    for sample_name in ("coffee", "cat", "rocket", "astronaut", "cat_and_coffee") * 8:
        image = vitcore.read_image(SAMPLE_DIRECTORY / f"{sample_name}.webp")
        crop_size = int(min(image.shape[:2]) * rng.uniform(0.55, 1))
        crop_top, crop_left = (
            rng.integers(side_length - crop_size + 1) for side_length in image.shape[:2]
        )
        yield image[crop_top : crop_top + crop_size, crop_left : crop_left + crop_size]


def compute_deletion_scores(model, image):
    """Return, by attribution method, the top class's (delete, keep) probabilities.

    Delete is the mean with the top 10%, 30% and 50% of patches masked; keep masks the lowest 90%.
    """
    pixels = model.prepare(image)
    class_index = model.answer(pixels).label
    hidden_states = compute_hidden_states(model, pixels)
    class_weights = np.eye(len(model.labels), dtype=np.float32)[class_index]
    full_gradient = attribution.compute_full_gradient(model, hidden_states, class_weights)
    weighted_rollout = attribution.compute_weighted_rollout(model, hidden_states, class_weights)
    attribution_maps = {
        "explain": vitcore.explain(model, pixels, class_index),
        "Libra FullGrad+": full_gradient.sum(axis=0)[1:],
        "gradient-weighted rollout": weighted_rollout[1:],
    }

    def predict_probability(masked_patches):
        return evidence.predict_masked(model, pixels, masked_patches).probabilities[class_index]

    scores = {}
    for method_name, attribution_map in attribution_maps.items():
        deletion_steps = evidence.list_deletion_steps(attribution_map, (0.1, 0.3, 0.5))
        deletion_score = np.mean(
            [predict_probability(masked_patch_indices) for masked_patch_indices in deletion_steps]
        )
        retention_score = predict_probability(evidence.select_top_patches(-attribution_map, 0.9))
        scores[method_name] = deletion_score, retention_score
    return scores


def main():
    rows = []
    for model in map(vitcore.load, ("vit-tiny", "vit-small", "vit-base")):
        scores_per_image = list(
            map_parallel(partial(compute_deletion_scores, model), load_images())
        )
        reference_scores = np.array(
            [image_scores["Libra FullGrad+"] for image_scores in scores_per_image]
        )
        for method_name in scores_per_image[0]:
            scores = np.array([image_scores[method_name] for image_scores in scores_per_image])
            standard_errors = (scores - reference_scores).std(axis=0) / len(scores) ** 0.5
            cells = (
                f"{mean:.3f} ± {standard_error:.3f}" if standard_error else f"{mean:.3f}"
                for mean, standard_error in zip(scores.mean(axis=0), standard_errors)
            )
            rows.append((model.name, method_name, *cells))
    print_table(["model", "map", "delete", "keep"], rows)
