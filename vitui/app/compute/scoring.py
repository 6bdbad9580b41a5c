"""The results of a model on an image set, computed incrementally and retained by the session."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from vitcore import Model, Report
from vitcore.arrays import Array
from vitcore.datasets.audit.audit import Audit
from vitcore.datasets.class_mapping import ClassMapping
from vitcore.datasets.dataset import Sample, SkippedFile
from vitcore.datasets.evaluate import resolve_class_names, validate_classes_readable
from vitcore.datasets.report import SampleResult, build_report, score_sample
from vitcore.datasets.robustness import VariantCounts, count_outcomes, encode_outcomes
from vitui.app.compute.job_series import JobSeries, RetainedResults, retain_result
from vitui.app.compute.page_context import PageContext
from vitui.server import dataset_jobs, image_sets
from vitui.server.cache_keys import CacheKey
from vitui.server.dataset_jobs import ImageFeatures
from vitui.server.image_sets import DatasetImage, ImageSet


def apply_file_name_classes(image_set: ImageSet, model: Model) -> ImageSet:
    """Return `image_set` with the classes that `evaluate` would use for `model`."""
    images = image_set.images
    class_names = resolve_class_names(
        [image.name for image in images], [image.sample_label.class_name for image in images], model
    )
    labeled_images = [
        image
        if name == image.sample_label.class_name
        else replace(image, sample_label=replace(image.sample_label, class_name=name))
        for image, name in zip(images, class_names)
    ]
    return replace(image_set, images=labeled_images)


@dataclass(frozen=True)
class EmbeddedSet:
    """The results that do not depend on the head. Indices are into `image_set.images`."""

    context: PageContext
    image_set: ImageSet

    @cached_property
    def key(self) -> CacheKey:
        """The identity of the model, the images and their labels."""
        images = self.image_set.images
        contents = [(image.content_key, image.name, image.sample_label) for image in images]
        digest = image_sets.compute_digest(repr((contents, self.image_set.training_split)).encode())
        is_private = any(image.is_private for image in images)
        return CacheKey(("image set", self.context.model_loader.name, digest), is_private)

    @cached_property
    def series(self) -> JobSeries[ImageFeatures | SkippedFile]:
        return JobSeries(
            self.context,
            dataset_jobs.compute_features,
            self.key,
            len(self.image_set.images),
            lambda image_index: (self.context.base_model, self.get_image(image_index)),
        )

    @cached_property
    def features_by_index(self) -> dict[int, ImageFeatures]:
        results = self.series.results
        return {index: item for index, item in results.items() if isinstance(item, ImageFeatures)}

    @cached_property
    def failed_files(self) -> list[SkippedFile]:
        return [item for item in self.series.results.values() if isinstance(item, SkippedFile)]

    @property
    def skipped_files(self) -> list[SkippedFile]:
        return [*self.image_set.skipped_files, *self.failed_files]

    @cached_property
    def readable_indices(self) -> list[int]:
        """The image index of each sample of `audit`."""
        return list(self.features_by_index)

    @cached_property
    def audit(self) -> Audit:
        """The duplicates and label errors. `series` must be finished."""
        image_features = [
            (self.image_set.images[index], features)
            for index, features in self.features_by_index.items()
        ]
        self.register_value(image_features, "features")
        run_audit = partial(self.context.run_job, dataset_jobs.audit_features, image_features)
        signatures = tuple(features.signature for _, features in image_features)
        audit = retain_result(self.context, "audit", self.key, run_audit)
        return replace(audit, signatures=signatures)

    @cached_property
    def class_count(self) -> int:
        return len({sample.class_name for sample in self.audit.samples} - {None})

    def validate_classes_readable(self) -> None:
        """Raise `InputError` if all images of a class are in `failed_files`."""
        images = self.image_set.images
        samples = [Sample(image.name, b"", image.sample_label.class_name) for image in images]
        validate_classes_readable(samples, self.failed_files)

    def get_image(self, image_index: int) -> DatasetImage:
        """Return the image at `image_index`, registered as a job argument."""
        return self.context.register_dataset_image(self.image_set.images[image_index])

    def register_value[T](self, value: T, name: str) -> T:
        """Register `value`, which this set and `name` determine, as a job argument."""
        key = replace(self.key, parts=(self.key.parts, name))
        return self.context.key_registry.register_value(value, key)

    def create_thumbnails(self, image_indices: Sequence[int], *size_pixels: int) -> list[Array]:
        argument_tuples = [(self.get_image(index), *size_pixels) for index in image_indices]
        return self.context.run_jobs(image_sets.create_thumbnail, argument_tuples)


@dataclass(frozen=True)
class ScoredSet:
    """The predictions of the page's head for `embedded_set`."""

    embedded_set: EmbeddedSet
    class_mapping: ClassMapping

    @cached_property
    def key(self) -> CacheKey:
        """The identity of the set, the head and the class mapping."""
        context, set_key = self.embedded_set.context, self.embedded_set.key
        model_key = context.key_registry.build_call_key(score_sample, (context.model,))
        return CacheKey(
            (set_key.parts, model_key.parts, frozenset(self.class_mapping.items())),
            set_key.is_private or model_key.is_private,
        )

    @cached_property
    def report(self) -> Report:
        """The report. Its accuracy is valid only when the series of `embedded_set` is finished."""
        embedded_set = self.embedded_set
        model = embedded_set.context.model
        if not embedded_set.series.is_finished:
            return Report(tuple(self._score_images()), (), model.labels)
        return retain_result(embedded_set.context, "report", self.key, self._build_report)

    @cached_property
    def mistake_count(self) -> int:
        """The number of incorrect predictions in all splits."""
        return sum(result.is_correct is False for result in self.report.photos)

    @cached_property
    def results_by_index(self) -> dict[int, SampleResult]:
        return dict(zip(self.embedded_set.features_by_index, self.report.photos))

    @cached_property
    def evaluated_indices(self) -> list[int]:
        """The images of the headline accuracy; if none, those with a true class; if none, all."""
        results = self.results_by_index
        labeled_indices = [index for index, result in results.items() if result.truth is not None]
        held_out_indices = [
            index for index in labeled_indices if not results[index].exclusion_reason
        ]
        return held_out_indices or labeled_indices or list(results)

    @cached_property
    def variant_series(self) -> JobSeries[Array | SkippedFile]:
        """One job for each evaluated image and each group of variants. It returns counts."""
        context, groups = self.embedded_set.context, [*self._variant_groups.values()]

        def build_arguments(job_index: int) -> tuple[Any, ...]:
            position, group_index = divmod(job_index, len(groups))
            image_index = self.evaluated_indices[position]
            image = self.embedded_set.get_image(image_index)
            return context.model, image, self.results_by_index[image_index], groups[group_index]

        job_count = len(self.evaluated_indices) * len(groups)
        return JobSeries(
            context, dataset_jobs.score_variants, self.key, job_count, build_arguments, len(groups)
        )

    def count_variant_passes(self) -> tuple[int, int]:
        """Return the finished and total forward passes of `variant_series`."""
        sizes = [*map(len, self._variant_groups.values())]
        finished_count = sum(sizes[index % len(sizes)] for index in self.variant_series.results)
        return finished_count, len(self.evaluated_indices) * sum(sizes)

    def count_variant_outcomes(
        self,
    ) -> tuple[VariantCounts, dict[str, dict[str, VariantCounts]]] | None:
        """Return the counts of the baseline and of each group's variants, if there are any.

        They cover the images that have an outcome for every variant.
        """
        results, groups = self.variant_series.results, self._variant_groups
        baselines, image_outcomes = [], []
        for position, image_index in enumerate(self.evaluated_indices):
            outcomes = [results.get(position * len(groups) + index) for index in range(len(groups))]
            if all(isinstance(outcome, np.ndarray) for outcome in outcomes):
                baselines.append(self.results_by_index[image_index])
                image_outcomes.append(outcomes)
        if not baselines:
            return None
        [baseline_counts] = count_outcomes([encode_outcomes(item, [item]) for item in baselines])
        return baseline_counts, {
            group_name: dict(zip(variant_names, count_outcomes(group_outcomes)))
            for (group_name, variant_names), group_outcomes in zip(
                groups.items(), zip(*image_outcomes)
            )
        }

    @cached_property
    def _variant_groups(self) -> dict[str, tuple[str, ...]]:
        return dataset_jobs.list_input_variants(self.embedded_set.context.model)

    def _build_report(self) -> Report:
        embedded_set = self.embedded_set
        features = embedded_set.features_by_index.values()
        return build_report(
            embedded_set.context.model,
            self._score_images(),
            training_split=embedded_set.image_set.training_split,
            duplicate_groups=[group.indices for group in embedded_set.audit.duplicate_groups],
            signatures=[image.signature for image in features],
        )

    def _score_images(self) -> list[SampleResult]:
        context, images = self.embedded_set.context, self.embedded_set.image_set.images
        retained = RetainedResults[SampleResult](context, "sample results", self.key)
        for index, features in self.embedded_set.features_by_index.items():
            if index not in retained.results:
                result = score_sample(
                    context.model,
                    context.model.classify_embedding(features.embedding),
                    images[index].name,
                    images[index].sample_label.class_name,
                    self.class_mapping,
                    images[index].sample_label.split,
                )
                retained.add_result(index, result)
        return [retained.results[index] for index in self.embedded_set.features_by_index]
