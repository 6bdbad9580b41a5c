"""An `ImageSet` built from a user's stored images and the readings of their batches."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count

from vitcore.datasets.dataset import SampleLabel, SkippedFile
from vitui.server.image_sets import MAX_UPLOADED_IMAGE_COUNT, DatasetImage, ImageSet
from vitui.server.upload_batches import Batch, find_root_splits
from vitui.server.upload_manifest import Entry

TRAINING_SPLIT_CHOICE = "training split"
ALL_SPLITS = "/"  # as the chosen training split; no directory has this name
_UNNAMED_SPLIT = "other photos"


@dataclass(frozen=True, kw_only=True)
class UploadedImageSet(ImageSet):
    category: str
    upload_ids: Mapping[str, str]  # by image name
    can_choose_split: bool  # it has several labeled splits, and none is named for training
    chosen_split: str | None
    ambiguous_batches: Mapping[str, Batch]  # by ID: those with several readings
    failed_classes: Mapping[str, SkippedFile]  # by name: one file of each class with no image

    @property
    def has_unchosen_reading(self) -> bool:
        return any(batch.reading is None for batch in self.ambiguous_batches.values())

    @property
    def has_unchosen_split(self) -> bool:
        return self.can_choose_split and self.chosen_split is None

    def suggest_class_name(self) -> str:
        """Return a name such as "class 3" that no image of this set has."""
        class_names = {image.sample_label.class_name for image in self.images}
        used_names = {class_name.casefold() for class_name in class_names if class_name}
        names = (f"class {number}" for number in count(len(used_names) + 1))
        return next(name for name in names if name not in used_names)


def format_upload_id(file: Entry) -> str:
    """Return an ID without spaces that a later upload of the same file does not share."""
    return f"{file.batch_id} {file.name}".encode().hex()


def list_labeled_splits(images: Sequence[DatasetImage]) -> list[str]:
    labels = (image.sample_label for image in images)
    return sorted({label.split for label in labels if label.class_name and label.split})


def build_uploaded_set(category: str, entries: Sequence[Entry]) -> UploadedImageSet:
    """Return the images in `entries` with their labels. An unchosen reading gives none."""
    batches_by_id = {
        entry.name: Batch.from_json(entry.value) for entry in entries if entry.kind == "batch"
    }
    files = [entry for entry in entries if entry.kind == "file" and entry.batch_id in batches_by_id]
    skipped_entries = [entry for entry in entries if entry.kind == "skipped"]
    choices = {entry.name: entry.value for entry in entries if entry.kind == "choice"}
    chosen_split = choices.get(TRAINING_SPLIT_CHOICE)
    used_batches = {file.batch_id: batches_by_id[file.batch_id] for file in files}
    readings = [batch.reading for batch in used_batches.values() if batch.reading]
    root_splits, root_training_split = find_root_splits(list(used_batches.values()))
    stated_splits = [*(reading.training_split for reading in readings), root_training_split]
    training_splits = list(dict.fromkeys(filter(None, stated_splits)))
    spellings: dict[str, str] = {}  # Ants/ and ants/ are one class

    def get_label(batch: Batch, path: str) -> SampleLabel | None:
        """Return None if the batch's reading skips `path`."""
        label = batch.reading.labels.get(path) if batch.reading else SampleLabel(None)
        if label is None:
            return None
        class_name = label.class_name
        if class_name and len(class_name) > 1:  # the letters a and A are two classes
            class_name = spellings.setdefault(class_name.casefold(), class_name)
        split = label.split or (batch.root_name if batch.root_name in root_splits else None)
        return SampleLabel(
            class_name,
            training_splits[0] if split in training_splits else split,  # a set has only one
        )

    images = [
        DatasetImage(file.name, file.value, None, label, is_private=True)
        for file in files
        if (label := get_label(used_batches[file.batch_id], file.path))
    ]

    labeled_splits = list_labeled_splits(images)
    training_split = next((split for split in training_splits if split in labeled_splits), None)
    if labeled_splits and training_split is None:  # as with test/, then cat/ and dog/
        images = [
            replace(image, sample_label=replace(label, split=_UNNAMED_SPLIT))
            if (label := image.sample_label).class_name and not label.split
            else image
            for image in images
        ]
        labeled_splits = list_labeled_splits(images)
    can_choose_split = training_split is None and len(labeled_splits) > 1
    if not can_choose_split or chosen_split not in (*labeled_splits, ALL_SPLITS):
        chosen_split = None
    elif chosen_split != ALL_SPLITS:
        training_split = chosen_split
    skipped_files = [SkippedFile(entry.name, entry.value) for entry in skipped_entries]
    reading_skipped_files = [file for reading in readings for file in reading.skipped]
    return UploadedImageSet(
        images,
        list(dict.fromkeys([*skipped_files, *reading_skipped_files])),
        _describe_batches(list(used_batches.values()), root_splits),
        training_split,
        category=category,
        upload_ids={file.name: format_upload_id(file) for file in files},
        can_choose_split=can_choose_split,
        chosen_split=chosen_split,
        ambiguous_batches={
            batch_id: batch for batch_id, batch in used_batches.items() if len(batch.readings) > 1
        },
        failed_classes=_find_failed_classes(images, batches_by_id, skipped_entries, get_label),
    )


def _find_failed_classes(
    images: Sequence[DatasetImage],
    batches_by_id: Mapping[str, Batch],
    skipped_entries: Sequence[Entry],
    get_label: Callable[[Batch, str], SampleLabel | None],
) -> dict[str, SkippedFile]:
    """Return one failed file for each class whose selected files have all failed."""
    stored_class_names = {image.sample_label.class_name for image in images}
    failed_classes = {}
    for batch_id, batch in batches_by_id.items():
        failure_reasons = {
            entry.path: entry.value for entry in skipped_entries if entry.batch_id == batch_id
        }
        if not failure_reasons:
            continue
        class_names = {
            path: label.class_name for path in batch.paths if (label := get_label(batch, path))
        }
        # A file that has not failed is stored, is on its way, or was removed by the user.
        intact_class_names = stored_class_names | {
            class_name for path, class_name in class_names.items() if path not in failure_reasons
        }
        for path, class_name in class_names.items():
            if class_name and class_name not in intact_class_names:
                failed_classes[class_name] = SkippedFile(path, failure_reasons[path])
    return failed_classes


def _describe_batches(batches: Sequence[Batch], root_splits: set[str]) -> str:
    sentences = [batch.reading.description for batch in batches if batch.reading]
    sentences += [f"The folder “{split}” is a split." for split in sorted(root_splits)]
    sentences += [
        f"A set holds {MAX_UPLOADED_IMAGE_COUNT} photos, so {len(batch.paths)} of the "
        f"{batch.image_count:,} in {batch.root_name or 'your selection'} were taken, evenly across "
        "classes and splits."
        for batch in batches
        if len(batch.paths) < batch.image_count
    ]
    return " ".join(dict.fromkeys(sentences))
