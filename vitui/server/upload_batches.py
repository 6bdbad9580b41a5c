"""The readings of one batch of uploaded files, and the selection of its images up to a limit.

A batch is one choice or drop of files. It is read from its full listing before any image is sent,
so neither the selection nor a later removal changes an image's class.
"""

import json
import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

from vitcore.datasets.dataset import SampleLabel, SkippedFile
from vitcore.datasets.reading.layout import infer_layout
from vitcore.datasets.reading.name_patterns import is_split_name
from vitcore.datasets.reading.reading import AmbiguousLayoutError, Reading

MAX_SKIPPED_FILE_COUNT = 1000
_UNLABELED = SampleLabel(None)
_TYPED_CLASS_DESCRIPTION = "A class name that you type applies to all the photos chosen with it."
_ROOT_CLASS_DESCRIPTION = "A folder that you choose is one class."
_DEFAULT_CLASS_DESCRIPTION = "Photos that you add together, with no class name, are a new class."


@dataclass(frozen=True, eq=False)
class Batch:
    root_name: str  # the directory that contains every path, or ""
    paths: Sequence[str]  # the selected images, in sending order
    image_count: int  # before the selection
    readings: Sequence[Reading]
    reading_index: int | None  # None until the user has chosen one of several readings

    @property
    def reading(self) -> Reading | None:
        return None if self.reading_index is None else self.readings[self.reading_index]

    def to_json(self) -> str:
        return json.dumps(self, default=vars, ensure_ascii=False, separators=(",", ":"))

    @classmethod
    def from_json(cls, batch_json: str) -> Batch:
        fields = json.loads(batch_json)
        for reading in fields["readings"]:
            labels = reading["labels"].items()
            reading["labels"] = {path: SampleLabel(**label) for path, label in labels}
            reading["skipped"] = tuple(SkippedFile(**file) for file in reading["skipped"])
        return cls(**fields | {"readings": [Reading(**reading) for reading in fields["readings"]]})


def read_batch(
    fingerprints: Mapping[str, Hashable],
    tables: Mapping[str, bytes],
    class_name: str = "",
    default_class_name: str = "",
) -> Batch:
    """Return a batch of all images in `fingerprints`, with the readings that its structure allows.

    `fingerprints` maps each image's path to a value that its copies share, such as its size.
    `class_name`, if given, labels every image; other readings remain as options. Images that have
    no class and no directory get `default_class_name`.
    """
    root_name = _find_root_name([*fingerprints, *tables])
    prefix = f"{root_name}/" if root_name else ""
    readings = [
        replace(
            reading,
            labels={prefix + path: label for path, label in reading.labels.items()},
            skipped=tuple(replace(file, name=prefix + file.name) for file in reading.skipped),
        )
        for reading in _list_readings(
            {path.removeprefix(prefix): value for path, value in fingerprints.items()},
            {path.removeprefix(prefix): content for path, content in tables.items()},
        )
    ]
    if class_name:
        base_reading = min(readings, key=lambda reading: len(list_splits(reading)))
        readings = [
            _assign_class(base_reading, class_name, _TYPED_CLASS_DESCRIPTION),
            *(reading for reading in readings if len(list_class_names(reading)) > 1),
        ]
    elif root_name:
        options = (option for reading in readings for option in _add_root_class(reading, root_name))
        readings = list(
            {(option.layout, option.description): option for option in options}.values()
        )
    elif default_class_name:
        readings = [
            reading
            if list_class_names(reading) or list_splits(reading)
            else _assign_class(reading, default_class_name, _DEFAULT_CLASS_DESCRIPTION)
            for reading in readings
        ]
    reading_index = 0 if class_name or len(readings) == 1 else None
    paths = [path for path in fingerprints if any(path in reading.labels for reading in readings)]
    return Batch(root_name, paths, len(paths), readings, reading_index)


def _find_root_name(paths: Sequence[str]) -> str:
    """Return the top-level directory that contains all `paths`, or "" if there is none."""
    root_names = {path.partition("/")[0] if "/" in path else "" for path in paths}
    return root_names.pop() if len(root_names) == 1 else ""


def list_class_names(reading: Reading) -> list[str]:
    return sorted({label.class_name for label in reading.labels.values() if label.class_name})


def list_splits(reading: Reading) -> list[str]:
    return sorted({label.split for label in reading.labels.values() if label.split})


def _list_readings(
    fingerprints: Mapping[str, Hashable], tables: Mapping[str, bytes]
) -> Sequence[Reading]:
    def is_same_file(first_path: str, second_path: str) -> bool:
        return fingerprints[first_path] == fingerprints[second_path]

    try:
        reading = infer_layout(list(fingerprints), tables, is_same_file=is_same_file)
    except AmbiguousLayoutError as error:
        return error.readings
    return [replace(reading, alternatives=()), *reading.alternatives]


def _assign_class(reading: Reading, class_name: str, description: str) -> Reading:
    labels = {path: SampleLabel(class_name, label.split) for path, label in reading.labels.items()}
    return replace(reading, layout="", description=description, labels=labels, table_paths=())


def _add_root_class(reading: Reading, root_name: str) -> list[Reading]:
    """Return `reading`, the reading in which the directory `root_name` is one class, or both.

    The reader takes its root for a whole dataset, but a user may choose one directory per class.
    """
    root_reading = _assign_class(reading, root_name, _ROOT_CLASS_DESCRIPTION)
    class_sizes = Counter(label.class_name for label in reading.labels.values() if label.class_name)
    if not class_sizes:  # train/ is a split with no labels, or a class of vehicles
        is_unlabeled_dataset = is_split_name(root_name) or reading.skipped or list_splits(reading)
        return [root_reading, reading] if is_unlabeled_dataset else [root_reading]
    if "class" not in reading.layout.split("/"):  # file names or a table state the classes
        return [reading]
    root_image_count = sum(path.count("/") == 1 for path in reading.labels)
    if len(class_sizes) > 1:
        may_be_class = root_image_count >= max(2, min(class_sizes.values()))
        return [root_reading, reading] if may_be_class else [reading]
    return [root_reading] if root_image_count else [reading]


def select_images(batch: Batch, max_count: int) -> Batch:
    """Return `batch` with at most `max_count` paths, spread evenly over classes, then over splits.

    The selection is deterministic, and is in round-robin order, so that any prefix is even too.
    """
    rng = random.Random(0)
    paths = sorted(batch.paths)
    if len(paths) > max_count:
        rng.shuffle(paths)  # consecutive names are often frames of one video
    paths_by_class: dict[Hashable, dict[Hashable, list[str]]] = defaultdict(dict)
    training_splits = tuple(reading.training_split for reading in batch.readings)
    for path in paths:
        labels = [reading.labels.get(path, _UNLABELED) for reading in batch.readings]
        paths_by_split = paths_by_class[tuple(label.class_name for label in labels)]
        paths_by_split.setdefault(training_splits, [])  # first, if there is room for only one
        paths_by_split.setdefault(tuple(label.split for label in labels), []).append(path)
    paths = _interleave_lists(
        [_interleave_lists([*groups.values()]) for groups in paths_by_class.values()]
    )[:max_count]
    omitted_paths = set(batch.paths) - set(paths)
    readings = [
        replace(
            reading,
            labels={path: reading.labels[path] for path in paths if path in reading.labels},
            skipped=tuple(file for file in reading.skipped if file.name not in omitted_paths)[
                :MAX_SKIPPED_FILE_COUNT
            ],
        )
        for reading in batch.readings
    ]
    return replace(batch, paths=paths, readings=readings)


def _interleave_lists(path_lists: Sequence[Sequence[str]]) -> list[str]:
    ranked_paths = [ranked_path for paths in path_lists for ranked_path in enumerate(paths)]
    return [path for _, path in sorted(ranked_paths, key=lambda ranked_path: ranked_path[0])]


def find_root_splits(batches: Sequence[Batch]) -> tuple[set[str], str | None]:
    """Return the root names of `batches` that are splits, and the training split among them.

    A user may choose train/ and then test/. Each is a dataset without splits, until read together.
    """
    paths = [
        f"{batch.root_name}/{label.class_name}/{batch_index}-{path_index}.jpg"
        for batch_index, batch in enumerate(batches)
        if batch.root_name
        and batch.reading
        and len(list_class_names(batch.reading)) > 1
        and not list_splits(batch.reading)
        for path_index, label in enumerate(batch.reading.labels.values())
        if label.class_name
    ]
    for reading in _list_readings({path: path for path in paths}, {}) if paths else ():
        splits = set(list_splits(reading))
        if splits and splits <= {batch.root_name for batch in batches}:
            return splits, reading.training_split
    return set(), None
