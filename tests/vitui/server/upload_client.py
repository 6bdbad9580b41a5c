"""An in-process client of the upload route."""

import asyncio
import json
import secrets
from concurrent.futures import ThreadPoolExecutor

from vitui.server import upload_route
from vitui.server.sessions import Session
from vitui.server.upload_limit import UploadLimiter


def run_coroutine(coroutine):
    with ThreadPoolExecutor() as pool:  # Playwright owns this thread's event loop
        return pool.submit(asyncio.run, asyncio.wait_for(coroutine, 60)).result()


def post_chunks(chunks):
    async def iter_chunks():
        for chunk in chunks:
            yield chunk

    return run_coroutine(upload_route.handle_upload(UploadLimiter(), iter_chunks()))


def apply_changes(tab_entries, changes):
    """Apply `changes` to the dict `tab_entries`, as `upload_client.js` does."""
    for entry_id, fields in changes:
        tab_entries.pop(entry_id, None)
        if fields:
            tab_entries[entry_id] = fields


class UploadClient:
    """A tab and its session. It follows the protocol of `upload_client.js` and `uploader.js`."""

    def __init__(self):
        self.session = Session(session_id=secrets.token_hex())
        self.session.is_connected = lambda: True
        self.store = self.session.upload_store
        self.version, self.entries, self.files = 0, {}, {}

    def encode_metadata(self, **metadata):
        defaults = {"session_id": self.session.session_id, "version": self.version}
        return json.dumps(defaults | metadata).encode() + b"\n"

    def post_request(self, kind, content=b"", **metadata):
        """Return the status, and the response's fields or error message."""
        line = self.encode_metadata(**{"kind": kind, "size_bytes": len(content)} | metadata)
        status, body = post_chunks([line + content])
        if status != 200:
            return status, body.decode()
        result_line, _, stored_copy = body.partition(b"\n")
        result = json.loads(result_line)
        self.version = result["version"]
        apply_changes(self.entries, result["changes"])
        if "file_key" in result:
            self.files[result["file_key"]] = stored_copy or content
        return status, result

    def sync_manifest(self):
        return self.post_request("sync", json.dumps([*self.entries.values()]).encode())

    def send_files(self, files, class_name=""):
        """Send the listing of `files` and the selected files. Return the listing's response."""
        metadata = {"category": "examples", "batch_id": secrets.token_hex()}
        tables = {path: content for path, content in files.items() if path.endswith(".csv")}
        listing = {
            "files": [(path, len(content)) for path, content in files.items()],
            "tables": [(path, len(content)) for path, content in tables.items()],
        }
        content = json.dumps(listing).encode() + b"\n" + b"".join(tables.values())
        status, result = self.post_request("listing", content, class_name=class_name, **metadata)
        for file_index in result["file_indices"] if status == 200 else ():
            path = list(files)[file_index]
            assert self.post_request("file", files[path], name=path, **metadata)[0] == 200
        return status, result

    @property
    def image_set(self):
        return self.store.build_image_set("examples")
