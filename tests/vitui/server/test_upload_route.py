"""The upload route's protocol, and its rejection of invalid requests."""

import hashlib
import json
from itertools import chain, repeat
from unittest.mock import Mock

import numpy as np
import pytest
import requests

from tests.helpers import encode_image
from tests.upload_files import make_files, make_image_bytes
from tests.vitui.server.upload_client import post_chunks
from vitui.server import file_requests, sessions
from vitui.server.memory import MB
from vitui.server.upload_manifest import MAX_MANIFEST_BYTES

IMAGE_BYTES = make_image_bytes("a")
IMAGE_KEY = hashlib.sha256(IMAGE_BYTES).hexdigest()


@pytest.mark.parametrize(
    "metadata_line, expected_status",
    [
        ('{"session_id": "x", "kind": "sync"}', 409),
        ("not JSON", 400),
        ("[" * 60_000, 400),
        ("", 400),
    ],
    ids=["unknown session", "not JSON", "nested", "empty"],
)
def test_upload_route_invalid_request_returns_error_status(server, metadata_line, expected_status):
    response = requests.post(f"{server.url}/_vit/upload", f"{metadata_line}\nx".encode())
    assert response.status_code == expected_status


def test_builtin_upload_route_returns_404(server):
    response = requests.put(f"{server.url}/_stcore/upload_file/session/file", files={"a": b"x"})
    assert response.status_code == 404


INVALID_REQUESTS = {
    "unknown kind": ("zip", b"", {}, 400),
    "unknown category": ("file", IMAGE_BYTES, {"category": "other"}, 400),
    "unknown field": ("file", IMAGE_BYTES, {"other": 1}, 400),
    "unknown error code": ("file", b"", {"error_code": "other"}, 400),
    "name of wrong type": ("file", IMAGE_BYTES, {"name": [1]}, 400),
    "infinite size": ("file", IMAGE_BYTES, {"size_bytes": float("inf")}, 400),
    "truncated content": ("file", IMAGE_BYTES, {"size_bytes": MB}, 400),
    "listing outside a set": ("listing", b'{"files": [], "tables": []}', {}, 400),
    "listing of wrong type": ("listing", b"[1]", {"category": "photos"}, 400),
    "empty listing": ("listing", b"", {"category": "photos"}, 400),
    "manifest with a number": ("sync", b'[["uploads", "file", "a", 1]]', {}, 400),
    "manifest too large": (
        "sync",
        b'[["a", "b", "c", "%b"]]' % (b"x" * MAX_MANIFEST_BYTES),
        {},
        400,
    ),
    "file without listing": ("file", IMAGE_BYTES, {"category": "photos"}, 422),
    "corrupt image": ("file", b"x", {}, 422),
    "corrupt head": ("file", b"x", {"category": "head"}, 422),
}


@pytest.mark.parametrize("case_name", INVALID_REQUESTS)
def test_handle_upload_invalid_request_returns_error_and_keeps_manifest(client, case_name):
    kind, content, metadata, expected_status = INVALID_REQUESTS[case_name]
    client.post_request("file", IMAGE_BYTES, name="a.png")
    assert client.post_request(kind, content, **metadata)[0] == expected_status
    assert client.store.manifest.version == client.version


@pytest.mark.parametrize(
    "size_bytes, expected_status, expected_message",
    [(76 * MB, 422, b"The limit is 75 MB"), (MB + 1, 400, b"line of JSON")],
    ids=["over limit", "understated"],
)
def test_handle_upload_unbounded_body_is_rejected(
    client, size_bytes, expected_status, expected_message
):
    line = client.encode_metadata(kind="file", size_bytes=size_bytes)
    status, message = post_chunks(chain([line], repeat(bytes(MB))))
    assert status == expected_status and expected_message in message


def test_handle_upload_unbounded_metadata_returns_400():
    assert post_chunks(repeat(b" " * 1000))[0] == 400


def test_handle_upload_file_before_manifest_returns_409(create_client):
    assert create_client().post_request("file", IMAGE_BYTES)[0] == 409


def test_handle_upload_sidebar_images_never_reuse_a_number(client):
    for name in ("a.png", "b.png", "a.png"):
        client.post_request("file", make_image_bytes(name), name=name)
    assert list(client.store.get_files("uploads")) == ["upload 2", "upload 1"]
    client.store.remove_entries(client.store.manifest.list_entries("uploads"))
    assert not client.store.cache.entries
    client.post_request("file", IMAGE_BYTES, name="a.png")
    assert list(client.store.get_files("uploads")) == ["upload 3"]


def test_handle_upload_new_session_restores_entries_and_files_from_tab(client, create_client):
    client.post_request("file", encode_image(np.zeros((4, 3000, 3), np.uint8)), name="wide.png")
    client.send_files(make_files("data/{label}/{index}.png", 2))
    new_client = create_client()
    new_client.entries = client.entries.copy()
    new_client.sync_manifest()
    for stored_copy in client.files.values():
        new_client.post_request("restore", stored_copy)
    assert new_client.store.manifest.list_entries() == client.store.manifest.list_entries()
    assert {key for key, _ in new_client.store.cache.entries} == client.store.list_file_keys()
    assert len(new_client.image_set.images) == 4


def test_handle_upload_lost_file_is_listed_as_skipped(client):
    client.send_files({"data/a.png": IMAGE_BYTES, "data/b.png": make_image_bytes("b")})
    client.post_request("lost", name=IMAGE_KEY)
    assert [image.name for image in client.image_set.images] == ["data/b.png"]
    [skipped_file] = client.image_set.skipped_files
    assert skipped_file.name == "data/a.png" and "Upload it again" in skipped_file.reason


def test_other_session_naming_file_key_gets_no_access_to_file(client, create_client, monkeypatch):
    client.post_request("file", IMAGE_BYTES, name="private.png")
    other_client = create_client()
    other_client.entries = {"": ["uploads", "file", "upload 1", IMAGE_KEY]}
    assert "private.png" not in json.dumps(other_client.sync_manifest())
    other_client.post_request("restore", b"forged", name=IMAGE_KEY)

    other_client.session.requested_file_keys = [IMAGE_KEY]
    other_client.session.status_placeholder = Mock()
    monkeypatch.setattr(sessions, "get_session", lambda: other_client.session)
    monkeypatch.setattr(file_requests, "_TIMEOUT_SECONDS", 0)
    monkeypatch.setattr(file_requests.st, "rerun", Mock(side_effect=TimeoutError))
    with pytest.raises(TimeoutError):
        file_requests.fetch_files([IMAGE_KEY])

    other_client.post_request("lost", name=IMAGE_KEY)
    assert client.store.list_file_keys() == {IMAGE_KEY}
    assert client.store.cache.get((IMAGE_KEY, None)) == IMAGE_BYTES


def test_upload_route_category_removed_during_request_rejects_file(client):
    def iter_chunks():
        yield client.encode_metadata(kind="file", name="a.png", size_bytes=len(IMAGE_BYTES))
        client.store.remove_category("uploads")
        yield IMAGE_BYTES

    assert post_chunks(iter_chunks())[0] == 422
    assert not client.store.get_files("uploads") and not client.store.cache.entries
    assert client.post_request("file", IMAGE_BYTES, name="a.png")[0] == 200
