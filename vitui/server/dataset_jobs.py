"""Job functions that score and audit the images of a set."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from vitcore import InputError, Model
from vitcore.arrays import Array
from vitcore.checks.bugs import list_applicable_bugs, predict_with_bug
from vitcore.checks.preprocess_search import build_preprocess_candidates, predict_with_preprocessing
from vitcore.datasets.audit import shortcuts
from vitcore.datasets.audit.audit import Audit, build_audit
from vitcore.datasets.audit.shortcut_report import ClassEvidence
from vitcore.datasets.copies.duplicates import Signature, compute_signature
from vitcore.datasets.dataset import Sample, SkippedFile
from vitcore.datasets.report import SampleResult, score_sample
from vitcore.datasets.robustness import encode_outcomes
from vitcore.images.preprocess import to_uint8
from vitcore.model.answer import Answer
from vitui.server.image_sets import DatasetImage

_MEAN_IMAGE_SIZE = 224, 224


@dataclass(frozen=True, eq=False)
class ImageFeatures:
    embedding: Array  # any head can be applied to it later, without another forward pass
    signature: Signature


def compute_features(model: Model, dataset_image: DatasetImage) -> ImageFeatures | SkippedFile:
    """Return the features of `dataset_image`, or a `SkippedFile` if the image is rejected."""
    try:
        image = dataset_image.decode_pixels()
        embedding = model.answer(model.prepare(image)).embedding
    except InputError as error:
        return SkippedFile(dataset_image.name, str(error))
    return ImageFeatures(embedding, compute_signature(image))


def audit_features(image_features: Sequence[tuple[DatasetImage, ImageFeatures]]) -> Audit:
    """Return the audit of `image_features`. It holds no image or signature, so it is small."""
    samples = [
        Sample(image.name, b"", image.sample_label.class_name, image.sample_label.split)
        for image, _ in image_features
    ]
    embeddings = [features.embedding for _, features in image_features]
    signatures = [features.signature for _, features in image_features]
    return replace(build_audit(samples, embeddings, signatures), signatures=())


def list_input_variants(model: Model) -> dict[str, tuple[str, ...]]:
    """Return the names that `score_variants` accepts for `model`, by category."""
    bug_names = list_applicable_bugs(model.preprocess_config, model.patch_size)
    redundant_variant_names = ("the checkpoint's recipe, BGR", "0–255 values")
    preprocess_candidates = build_preprocess_candidates(model.preprocess_config)
    config_names = [name for name in preprocess_candidates if name not in redundant_variant_names]
    return {"Silent bugs": tuple(bug_names), "Preprocessing recipes": tuple(config_names[1:])}


def score_variants(
    model: Model, dataset_image: DatasetImage, baseline: SampleResult, variant_names: Sequence[str]
) -> Array | SkippedFile:
    """Return the `encode_outcomes` of `dataset_image`, whose normal result is `baseline`."""
    preprocess_candidates = build_preprocess_candidates(model.preprocess_config)
    class_name = baseline.class_name if baseline.truth is not None else None
    class_mapping = {str(class_name): baseline.true_class_index}

    def predict_variant(image: Array, variant_name: str) -> Answer:
        if variant_name in preprocess_candidates:
            return predict_with_preprocessing(model, image, *preprocess_candidates[variant_name])
        return predict_with_bug(model, model.prepare(image), variant_name)

    try:
        image = dataset_image.decode_pixels()
        answers = (predict_variant(image, variant_name) for variant_name in variant_names)
        results = [
            score_sample(model, answer, baseline.name, class_name, class_mapping)
            for answer in answers
        ]
    except InputError as error:
        return SkippedFile(dataset_image.name, str(error))
    return encode_outcomes(baseline, results)


# The stages of `vitcore.datasets.audit.shortcuts`, for a `DatasetImage`.


def embed_frame(model: Model, dataset_image: DatasetImage) -> Array:
    return shortcuts.embed_frame(model, dataset_image.decode_pixels())


def explain_frame(probe: Model, dataset_image: DatasetImage, class_name: str) -> Array:
    return shortcuts.explain_frame(probe, dataset_image.decode_pixels(), class_name)


def compute_masked_margins(
    probe: Model,
    dataset_image: DatasetImage,
    class_name: str,
    tested_classes: Sequence[ClassEvidence],
) -> Array:
    image = dataset_image.decode_pixels()
    return shortcuts.compute_masked_margins(probe, image, class_name, tested_classes)


def compute_mean_image(*dataset_images: DatasetImage) -> Array:
    """Return the mean of the uncropped `dataset_images`. A mark that they share stays sharp."""
    frames = [
        Image.fromarray(to_uint8(image.decode_pixels())).resize(_MEAN_IMAGE_SIZE)
        for image in dataset_images
    ]
    return np.stack([*map(np.asarray, frames)]).mean(axis=0).astype(np.uint8)
