import random
import threading
from dataclasses import astuple

import pytest

from tests.vitui.server.upload_client import apply_changes
from vitcore import InputError
from vitui.server.upload_manifest import MAX_MANIFEST_BYTES, Entry, Manifest


def make_entry(name, value=""):
    return Entry("photos", "file", name, value)


def test_manifest_random_edits_and_response_order_give_tab_same_entries_in_same_order():
    for seed in range(100):
        rng, manifest, responses = random.Random(seed), Manifest(), []
        stored_entries = [make_entry(name, "stored") for name in rng.sample("abcdefgh", 4)]
        tab_entries = {entry.entry_id: astuple(entry) for entry in stored_entries}
        tab_version = 0
        for step_index in range(60):
            entries = [make_entry(name, str(step_index)) for name in rng.sample("abcdefgh", 2)]
            match rng.choice(["put", "remove", "request", "response"]):
                case "put":
                    manifest.put_entries(*entries)
                case "remove":
                    manifest.remove_entries(entries)
                case "request":
                    manifest.load_entries(stored_entries)
                    responses.append(manifest.serialize_changes(tab_version))
                case "response" if responses:
                    response = responses.pop(rng.randrange(len(responses)))
                    if response["version"] > tab_version:
                        tab_version = response["version"]
                        apply_changes(tab_entries, response["changes"])
        manifest.load_entries(stored_entries)
        apply_changes(tab_entries, manifest.serialize_changes(tab_version)["changes"])
        assert [*tab_entries.values()] == [*map(astuple, manifest.list_entries())], f"{seed=}"


def test_load_entries_after_edits_keeps_edits_and_ignores_second_call():
    manifest = Manifest()
    manifest.put_entries(make_entry("a", "edited"))
    manifest.remove_entries([make_entry("b")])
    manifest.load_entries([make_entry(name) for name in "abc"])
    manifest.load_entries([make_entry("d")])
    assert manifest.list_entries() == [make_entry("c"), make_entry("a", "edited")]
    assert manifest.serialize_changes(manifest.version)["changes"] == []


def test_put_entries_near_size_limit_allows_replacement_and_rejects_addition():
    manifest, large_value = Manifest(), "x" * (MAX_MANIFEST_BYTES * 2 // 3)
    for _ in range(2):
        manifest.put_entries(make_entry("a", large_value))
    with pytest.raises(InputError, match="Remove a set"):
        manifest.put_entries(make_entry("b"), make_entry("c", large_value))
    assert list(manifest.get_entries("photos", "file")) == ["a"]


def test_list_entries_during_replacement_includes_entry(monkeypatch):
    manifest, listings = Manifest(), []
    manifest.put_entries(make_entry("a"))
    reader = threading.Thread(target=lambda: listings.append(manifest.list_entries()))
    record_change = manifest._record_change

    def record_change_and_read(entry_id):
        record_change(entry_id)
        reader.start()
        reader.join(timeout=0.05)  # expires if the reader is blocked

    monkeypatch.setattr(manifest, "_record_change", record_change_and_read)
    manifest.put_entries(make_entry("a", "new"))
    reader.join()
    assert listings == [[make_entry("a", "new")]]
