"""The manifest: a list of a tab's uploads, and of what the user has stated about them.

The tab stores it beside the files. A session edits a copy, and sends the tab each change.
"""

import threading
from collections.abc import Iterable
from dataclasses import astuple, dataclass
from typing import Literal

from vitcore import InputError

MAX_MANIFEST_BYTES = 4 * 2**20  # sessionStorage holds 5 MB
_ENTRY_OVERHEAD_BYTES = 100
# An entry's value is a file's content key, a batch as JSON, the reason for a skip, or a choice.
EntryKind = Literal["file", "batch", "skipped", "choice"]


@dataclass(frozen=True)
class Entry:
    category: str  # the name of its uploader
    kind: EntryKind
    name: str
    value: str
    path: str = ""  # as uploaded; `name` differs from it where names must be unique
    batch_id: str = ""

    @property
    def entry_id(self) -> str:
        return f"{self.category}/{self.kind}/{self.name}"

    @property
    def size_bytes(self) -> int:
        return _ENTRY_OVERHEAD_BYTES + len(self.name) + sum(map(len, vars(self).values()))


class Manifest:
    """Entries in the order of their last change. The upload route and script runs both edit it."""

    def __init__(self) -> None:
        self.is_loaded = False  # whether the tab has sent its entries
        self.version = 0
        self._entries: dict[str, Entry] = {}  # by ID
        self._change_versions: dict[str, int] = {}  # by ID, ascending; includes removed entries
        self._lock = threading.Lock()

    def get_entries(self, category: str, kind: EntryKind) -> dict[str, Entry]:
        """Return the matching entries by name."""
        return {entry.name: entry for entry in self.list_entries(category) if entry.kind == kind}

    def list_entries(self, category: str | None = None) -> list[Entry]:
        with self._lock:  # an entry is absent while it is being replaced
            return [entry for entry in self._entries.values() if category in (None, entry.category)]

    def put_entries(self, *entries: Entry) -> None:
        with self._lock:
            new_entries = self._entries | {entry.entry_id: entry for entry in entries}
            if sum(entry.size_bytes for entry in new_entries.values()) > MAX_MANIFEST_BYTES:
                raise InputError("This tab lists as many files as it can. Remove a set first.")
            for entry in entries:
                self._record_change(entry.entry_id)
                self._entries[entry.entry_id] = entry

    def remove_entries(self, entries: Iterable[Entry]) -> None:
        with self._lock:
            for entry in entries:
                self._record_change(entry.entry_id)

    def _record_change(self, entry_id: str) -> None:
        self.version += 1
        self._entries.pop(entry_id, None)
        self._change_versions.pop(entry_id, None)
        self._change_versions[entry_id] = self.version

    def load_entries(self, entries: Iterable[Entry]) -> None:
        """Add the tab's `entries` before this session's changes. Only the first call has effect."""
        with self._lock:
            if not self.is_loaded:
                self._entries = {
                    entry.entry_id: entry
                    for entry in entries
                    if entry.entry_id not in self._change_versions
                } | self._entries
                self.version += 1
                self.is_loaded = True

    def serialize_changes(self, since_version: int) -> dict[str, object]:
        """Return the version, and [ID, fields or None] for each change after `since_version`."""
        with self._lock:
            changes = [
                [entry_id, astuple(entry) if (entry := self._entries.get(entry_id)) else None]
                for entry_id, version in self._change_versions.items()
                if version > since_version
            ]
            return {"version": self.version, "changes": changes}
