"""A head fitted to the training split of a set of examples, and its score on the other splits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import streamlit as st

from vitcore import InputError, Report
from vitcore.datasets.dataset import Sample, SkippedFile
from vitcore.datasets.evaluate import validate_classes_readable
from vitcore.datasets.leakage import is_training_data
from vitcore.datasets.reading.reading import format_names
from vitui.app.compute.page_context import PageContext
from vitui.app.state import settings
from vitui.app.uploads import file_uploads
from vitui.server import dataset_jobs, example_jobs, image_sets
from vitui.server.dataset_jobs import ImageFeatures
from vitui.server.image_sets import DatasetImage, ImageSet
from vitui.server.uploaded_sets import UploadedImageSet, list_labeled_splits


@dataclass(frozen=True)
class HeadFitResult:
    context: PageContext
    skipped_files: list[SkippedFile]


def get_example_set(label_source: str) -> ImageSet:
    if label_source == settings.SAMPLE_EXAMPLES:
        return image_sets.load_texture_crops(0)
    return file_uploads.get_upload_store().build_image_set("examples")


def select_example_source() -> str:
    """Return the label source of the uploaded examples if there are any, else of the samples."""
    uploaded_set = file_uploads.get_upload_store().build_image_set("examples")
    has_uploads = uploaded_set.images or uploaded_set.failed_classes
    return settings.UPLOADED_EXAMPLES if has_uploads else settings.SAMPLE_EXAMPLES


def select_training_images(example_set: ImageSet) -> list[DatasetImage]:
    """Return the labeled images of the training split and of no split, or raise `InputError`."""
    training_split = example_set.training_split
    if isinstance(example_set, UploadedImageSet):
        if example_set.has_unchosen_reading:
            raise InputError("The examples can be read in several ways. Choose one on Your labels.")
        if example_set.failed_classes:
            class_name = next(iter(example_set.failed_classes))
            raise InputError(f"The class {class_name!r} has no readable photo. See Your labels.")
        if example_set.has_unchosen_split:
            splits = ", ".join(list_labeled_splits(example_set.images))
            raise InputError(f"Choose the training split on Your labels: {splits}.")
    labeled_images = [image for image in example_set.images if image.sample_label.class_name]
    images = [
        image
        for image in labeled_images
        if training_split is None or image.sample_label.split in (None, training_split)
    ]
    class_names = {str(image.sample_label.class_name) for image in images}
    for image in labeled_images:
        if image.sample_label.class_name not in class_names:
            raise InputError(
                f"The class {image.sample_label.class_name!r} has no photo in the training split, "
                f"{training_split!r}, whose classes are {format_names(class_names)}. If it is one "
                "of those, rename its folder to match. Otherwise add photos of it, or remove it."
            )
    if len(class_names) < 2:
        raise InputError("A head needs photos of two or more classes. Add those of another class.")
    return sorted(images, key=lambda image: image.name)  # the folds then ignore the arrival order


def fit_head_to_examples(context: PageContext, example_set: ImageSet) -> HeadFitResult:
    images = select_training_images(example_set)
    features_by_image, skipped_files = _compute_features(context, images, "Embedding the examples")
    samples = [Sample(image.name, b"", image.sample_label.class_name) for image in images]
    validate_classes_readable(samples, skipped_files)
    head = context.with_resolution(None).run_job(
        example_jobs.fit_head_to_features,
        tuple(str(image.sample_label.class_name) for image in features_by_image),
        *features_by_image.values(),
    )
    return HeadFitResult(context.with_head(head), skipped_files)


def score_other_splits(fitted_context: PageContext, example_set: ImageSet) -> Report | None:
    """Return the fitted head's report on `example_set`, or None if it is all training images."""
    training_split = example_set.training_split
    splits = list_labeled_splits(example_set.images)
    if training_split is None or all(is_training_data(split, training_split) for split in splits):
        return None
    images = [image for image in example_set.images if image.sample_label.class_name]
    features_by_image, _ = _compute_features(fitted_context, images, "Scoring the other splits")
    labels = tuple(
        replace(image.sample_label, split=image.sample_label.split or training_split)
        for image in features_by_image
    )
    return fitted_context.with_resolution(None).run_job(
        example_jobs.score_features,
        fitted_context.model,
        labels,
        training_split,
        *features_by_image.values(),
    )


def _compute_features(
    context: PageContext, images: Sequence[DatasetImage], progress_label: str
) -> tuple[dict[DatasetImage, ImageFeatures], list[SkippedFile]]:
    with st.empty():
        results = context.with_resolution(None).run_jobs(
            dataset_jobs.compute_features,
            [(context.base_model, context.register_dataset_image(image)) for image in images],
            progress_label,
        )
        st.empty()
    features_by_image = {
        image: result for image, result in zip(images, results) if isinstance(result, ImageFeatures)
    }
    return features_by_image, [result for result in results if isinstance(result, SkippedFile)]
