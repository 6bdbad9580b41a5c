"""Uploaded directories and label tables, from the route to the image set."""

from collections import Counter
from dataclasses import replace

import pytest

from tests.upload_files import make_files
from vitui.server import upload_store
from vitui.server.upload_batches import Batch, read_batch


def count_classes(client):
    return Counter(image.sample_label.class_name for image in client.image_set.images)


def count_labels(client):
    labels = (image.sample_label for image in client.image_set.images)
    return Counter((label.class_name, label.split) for label in labels)


@pytest.fixture
def small_limit(monkeypatch):
    monkeypatch.setattr(upload_store, "MAX_UPLOADED_IMAGE_COUNT", 8)


def make_table(image_count):
    rows = [
        f"{index},{'ants' if index < image_count else 'bees'}" for index in range(2 * image_count)
    ]
    return "\n".join(["id,label", *rows]).encode()


def test_upload_of_named_splits_gives_classes_and_training_split(client):
    client.send_files(
        make_files("data/seg_train/{label}/{index}.png", 3)
        | make_files("data/seg_test/{label}/{index}.png", 1)
    )
    assert count_labels(client) == {
        ("ants", "seg_train"): 3,
        ("bees", "seg_train"): 3,
        ("ants", "seg_test"): 1,
        ("bees", "seg_test"): 1,
    }
    assert client.image_set.training_split == "seg_train"
    assert "seg_test, seg_train" in client.image_set.description


def test_upload_of_grid_oriented_by_counts_offers_both_readings(client):
    client.send_files(
        make_files("data/{label}/40X/{index}.png", 1)
        | make_files("data/{label}/100X/{index}.png", 1)
        | make_files("data/{label}/200X/{index}.png", 1)
    )
    assert client.image_set.has_unchosen_reading
    [(batch_id, batch)] = client.image_set.ambiguous_batches.items()
    client.store.put_batch("examples", batch_id, replace(batch, reading_index=1))
    assert count_labels(client) == {("ants", None): 3, ("bees", None): 3}


def test_upload_over_limit_samples_classes_and_splits_evenly(client, small_limit):
    client.send_files(
        make_files("data/train/{label}/{index}.png", 20, ["ants"])
        | make_files("data/train/{label}/{index}.png", 4, ["bees"])
        | make_files("data/test/{label}/{index}.png", 3)
    )
    assert list(count_labels(client).values()) == [2, 2, 2, 2]
    assert "8 of the 30 in data" in client.image_set.description


@pytest.mark.parametrize(
    "files",
    [
        make_files("data/images/{image_id}.png", 20) | {"data/labels.csv": make_table(20)},
        make_files("data/{label}.{index}.png", 20),
    ],
    ids=["table", "file names"],
)
def test_upload_of_flat_directory_over_limit_samples_by_class(client, small_limit, files):
    client.send_files(files)
    assert count_classes(client) == {"ants": 4, "bees": 4}
    assert not client.image_set.skipped_files


def test_table_sent_after_its_images_labels_them(client):
    assert client.send_files({"labels.csv": make_table(3)})[0] == 422
    client.send_files(make_files("images/{image_id}.png", 3))
    client.send_files({"labels.csv": make_table(3)})
    assert count_classes(client) == {"ants": 3, "bees": 3}


def test_split_directories_sent_in_turn_are_splits(client):
    for split in ("test", "train"):
        client.send_files(make_files(split + "/{label}/{index}.png", 2))
    assert {split for _, split in count_labels(client)} == {"train", "test"}
    assert "The folder “test” is a split." in client.image_set.description
    assert client.image_set.training_split == "train"


def test_class_directory_sent_after_dataset_is_another_class(client):
    client.send_files(make_files("insects/{label}/{index}.png", 2))
    client.send_files(make_files("{label}/{index}.png", 2, ["flies"]))
    assert count_labels(client) == {(name, None): 2 for name in ("ants", "bees", "flies")}


def test_directory_with_one_class_directory_has_that_class(client):
    client.send_files(make_files("data/{label}/{index}.png", 2, ["ants"]))
    assert count_classes(client) == {"ants": 2}


def test_directory_sent_again_to_full_set_replaces_its_images(client, small_limit):
    files = make_files("data/{image_id}.png", 10)
    client.send_files(files)
    client.send_files(files, "renamed")
    assert count_classes(client) == {"renamed": 8}
    status, text = client.send_files(make_files("other/{image_id}.png", 1))
    assert status == 422 and "full" in text


def test_class_with_only_broken_files_is_reported_until_dismissed(client):
    broken_files = {f"data/flies/{index}.png": b"x" for index in range(2)}
    client.send_files(
        make_files("data/{label}/{index}.png", 2) | broken_files | {"data/ants/9.png": b""}
    )
    assert list(client.image_set.failed_classes) == ["flies"]
    client.store.dismiss_failures("examples")
    assert not client.image_set.failed_classes
    assert len(client.image_set.skipped_files) == 3


def test_removal_of_images_keeps_other_labels(client):
    client.send_files(make_files("data/{label}.{index}.png", 2))
    entries = client.store.get_files("examples")
    client.store.remove_entries([entries["data/ants.0.png"], entries["data/bees.0.png"]])
    assert count_classes(client) == {"ants": 1, "bees": 1}


@pytest.mark.parametrize(
    "paths, tables",
    [
        (make_files("données/{label}/{index}.png", 2, ["猫", 'a "b"']), {}),
        ([*make_files("data/train/{label}/{index}.png", 2), "data/test/0.png"], {}),
        ([f"data/{a}/{b}X/0.png" for a in ("ants", "bees") for b in (40, 100, 200)], {}),
        (make_files("data/{image_id}.png", 3), {"data/labels.csv": make_table(2)}),
    ],
    ids=["non-ASCII names", "splits", "several readings", "table"],
)
def test_batch_json_round_trip_preserves_batch(paths, tables):
    batch = read_batch({path: path for path in paths}, tables)
    restored_batch = Batch.from_json(batch.to_json())
    assert list_fields(restored_batch) == list_fields(batch)


def list_fields(batch):
    """Return the fields of `batch`, with each tuple of a reading as a list, as in JSON."""
    readings = [
        {key: list(value) if isinstance(value, tuple) else value for key, value in fields.items()}
        for fields in map(vars, batch.readings)
    ]
    return vars(batch) | {"readings": readings}
