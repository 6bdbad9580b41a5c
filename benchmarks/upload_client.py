"""The tab's side of the upload route, as in `upload_client.js` and `uploader.js`."""

import json
import secrets
import threading
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from http import HTTPStatus
from http.client import HTTPConnection

from vitui.server.upload_route import ROUTE_PATH

MAX_CONCURRENT_REQUESTS = 2
RETRY_DELAY_SECONDS = 1


@dataclass
class TabStorage:
    """The state that outlasts a session."""

    manifest: dict = field(default_factory=dict)  # entry fields by ID
    files: dict = field(default_factory=dict)  # stored copies by content key


class UploadClient:
    """The requests of one session. `request_counts` has each kind, and "retry"."""

    def __init__(self, url, storage):
        self.address, self.storage = url.removeprefix("http://"), storage
        self.session_id, self.version, self.edit_count = "", 0, 0
        self.request_counts, self.errors = Counter(), []
        self._lock, self._sync_lock = threading.Lock(), threading.Lock()
        self._requested_keys, self._restoring_keys = deque(), set()
        self._restore_executor = ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS)

    def close(self):
        self._restore_executor.shutdown(cancel_futures=True)

    def start_request(self, kind, size_bytes, **metadata):
        """Send the headers and the metadata line, and return the connection for the content."""
        metadata |= {"session_id": self.session_id, "version": self.version}
        line = json.dumps({"kind": kind, "size_bytes": size_bytes, **metadata}).encode() + b"\n"
        connection = HTTPConnection(self.address, timeout=600)
        connection.request("POST", ROUTE_PATH, line, {"Content-Length": len(line) + size_bytes})
        return connection

    def post_request(self, kind, content, **metadata):
        """Send `content` until the server answers, store its changes, and return its fields."""
        self.request_counts[kind] += 1
        while True:
            with closing(self.start_request(kind, len(content), **metadata)) as connection:
                connection.send(content)
                response = connection.getresponse()
                body = response.read()
            if response.status != HTTPStatus.REQUEST_TIMEOUT:
                break
            self.request_counts["retry"] += 1
            metadata["is_retry"] = True
            time.sleep(RETRY_DELAY_SECONDS)
        if response.status != HTTPStatus.OK:
            self.errors.append(f"{kind}: HTTP {response.status}: {body.decode()}")
            return {}
        line, _, stored_copy = body.partition(b"\n")
        result = json.loads(line)
        with self._lock:
            self.edit_count = max(self.edit_count, result["edit_count"])
            if result["version"] > self.version:
                self.version = result["version"]
                for entry_id, fields in result["changes"]:
                    self.storage.manifest.pop(entry_id, None)
                    if fields:
                        self.storage.manifest[entry_id] = fields
            if file_key := result.get("file_key"):
                self.storage.files[file_key] = stored_copy or content
        return result

    def sync_manifest(self):
        """Send the manifest if the session lacks it, and get the session's changes."""
        with self._sync_lock:
            entries = [] if self.version else list(self.storage.manifest.values())
            self.post_request("sync", json.dumps(entries).encode())

    def send_file(self, category, name, content):
        if not self.version:
            self.sync_manifest()
        self.post_request("file", content, category=category, name=name)

    def send_set(self, category, files):
        """Send the listing of `files`, a dict of contents by path, then the selected files."""
        if not self.version:
            self.sync_manifest()
        metadata, paths = {"category": category, "batch_id": secrets.token_hex(8)}, list(files)
        listing = {"files": [[path, len(files[path])] for path in paths], "tables": []}
        result = self.post_request("listing", json.dumps(listing).encode() + b"\n", **metadata)

        def send_listed_file(file_index):
            self.post_request("file", files[paths[file_index]], name=paths[file_index], **metadata)

        with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as executor:
            list(executor.map(send_listed_file, result.get("file_indices", [])))

    def answer_file_request(self, file_keys):
        """Send the stored copies of `file_keys` in the background, instead of earlier requests."""
        with self._lock:
            self._requested_keys = deque(
                key for key in file_keys if key not in self._restoring_keys
            )
        for _ in file_keys:
            self._restore_executor.submit(self._restore_next_file)

    def _restore_next_file(self):
        with self._lock:
            if not self._requested_keys:
                return
            self._restoring_keys.add(file_key := self._requested_keys.popleft())
        if content := self.storage.files.get(file_key):  # otherwise its response is on its way
            self.post_request("restore", content)
        self._restoring_keys.remove(file_key)

    def list_entries(self, kind):
        return [fields for fields in self.storage.manifest.values() if fields[1] == kind]
