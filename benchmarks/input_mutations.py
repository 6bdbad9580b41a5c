"""Seeded bugs in preprocessing and patchify, on the samples or the directory in PHOTOS.

SEED selects the images and each bug's parameters. REPEATS is the number of cases for each bug.
"""

import os
import time
from collections import Counter, defaultdict
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import vitcore
from benchmarks import patchify_mutations, pipeline_mutations
from benchmarks.measurement import print_table
from benchmarks.pipeline_mutations import Pipeline
from tests.helpers import SAMPLE_DIRECTORY

MODEL_NAMES = ("vit-tiny", "dinov2-small", "vit-base")  # two crops and a squash; two normalizations
OUTCOMES = ("named", "misnamed", "inconclusive", "passed")
# `compare_inputs` has its own names for these faults of `check_input`.
PAIR_FAULTS = {
    "squashed": "squash",
    "cropped": "squash",
    "not normalised": "statistics",
    "resize filter": "detail",
    "blurred": "detail",
    "compressed": "detail",
}


def classify_diagnosis(diagnosis, expected_faults):
    """Return "named" if `diagnosis` has exactly `expected_faults`, "misnamed", or its status."""
    if not diagnosis.faults:
        return diagnosis.status
    return "named" if set(diagnosis.faults) == set(expected_faults) else "misnamed"


def open_image(path):
    return ImageOps.exif_transpose(Image.open(path)).convert("RGB")


def list_image_paths():
    """Return the paths of the images that are large enough to be downscaled, and not square."""
    paths = []
    for path in sorted(Path(os.environ.get("PHOTOS", SAMPLE_DIRECTORY)).rglob("*")):
        if path.suffix.lower() in (".jpg", ".webp"):
            try:
                size = open_image(path).size
            except OSError, TypeError:  # a corrupt file, or EXIF that Pillow cannot rewrite
                continue
            if min(size) >= 200 and 1.15 < max(size) / min(size) < 3:
                paths.append(path)
    return paths


def iter_pipeline_cases(rng, image_paths, models, style_names, mutation_sets):
    """Yield (checker name, description, expected faults, call) for each pipeline."""
    for mutation_names in mutation_sets:
        path, model = rng.choice(image_paths), models[rng.integers(len(models))]
        image = open_image(path)
        correct_pipeline = Pipeline.from_config(model.preprocess_config, rng.choice(style_names))
        pipeline, faults = pipeline_mutations.mutate_pipeline(correct_pipeline, mutation_names, rng)
        tensor = pipeline.preprocess_image(image)
        training_tensor = correct_pipeline.preprocess_image(image)
        if faults and np.allclose(tensor, training_tensor, atol=0.02):
            continue  # an equivalent mutant, such as another filter on an image that is not resized
        bug_text = " + ".join(mutation_names) or "correct"
        description = f"{bug_text}, {pipeline.style}, {model.name}, {path.name}"
        yield "check_input", description, faults, partial(vitcore.check_input, tensor, path, model)
        if not faults:  # the same pipeline, stored in half precision as a batch
            tensor = tensor.astype(np.float16)[None]
        pair_faults = {PAIR_FAULTS.get(fault, fault) for fault in faults}
        call = partial(vitcore.compare_inputs, training_tensor, tensor)
        yield "compare_inputs", description, pair_faults, call


def main():
    rng = np.random.default_rng(int(os.environ.get("SEED", 0)))
    repeat_count = int(os.environ.get("REPEATS", 2))
    models = [vitcore.load(model_name) for model_name in MODEL_NAMES]
    mutation_sets = pipeline_mutations.list_mutation_sets(rng) * repeat_count
    cases = chain(
        iter_pipeline_cases(
            rng, list_image_paths(), models, list(pipeline_mutations.RESIZERS), mutation_sets
        ),
        patchify_mutations.iter_patchify_cases(rng, list(patchify_mutations.STYLES), repeat_count),
    )
    counts, cpu_seconds = defaultdict(Counter), defaultdict(list)
    for checker_name, description, expected_faults, run_check in cases:
        start_time = time.process_time()
        diagnosis = run_check()
        row_key = (checker_name, "bugs" if expected_faults else "correct")
        cpu_seconds[row_key].append(time.process_time() - start_time)
        outcome = classify_diagnosis(diagnosis, expected_faults)
        counts[row_key][outcome] += 1
        if outcome != ("named" if expected_faults else "passed"):
            print(f"- {checker_name}, {description}: {diagnosis!r:.230}", flush=True)
    rows = [
        [
            *row_key,
            counts[row_key].total(),
            *(counts[row_key][outcome] for outcome in OUTCOMES),
            f"{1000 * np.median(cpu_seconds[row_key]):.0f}",
            f"{1000 * max(cpu_seconds[row_key]):.0f}",
        ]
        for row_key in sorted(counts)
    ]
    header = ["failed, true cause", "failed, other cause", "inconclusive", "passed"]
    print_table(["checker", "code", "cases", *header, "median CPU ms", "max CPU ms"], rows)
