"""A session's view of its tab's uploads: the manifest, and an evictable cache of the files."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

from vitcore import InputError
from vitcore.datasets.dataset import SkippedFile
from vitui.server.cache import Cache
from vitui.server.image_sets import MAX_UPLOADED_IMAGE_COUNT
from vitui.server.memory import get_memory_budget
from vitui.server.upload_batches import MAX_SKIPPED_FILE_COUNT, Batch, select_images
from vitui.server.upload_manifest import Entry, Manifest
from vitui.server.uploaded_sets import UploadedImageSet, build_uploaded_set

# The choice that marks an upload as new. The next script run selects the upload and removes it.
ARRIVAL = "arrival"
_MAX_SIDEBAR_IMAGE_COUNT = 100
_FULL_SET_MESSAGE = (
    f"A set holds at most {MAX_UPLOADED_IMAGE_COUNT} photos, and this one is full. Remove some, or "
    "remove all and choose the parent folder, so that every class gets an equal share."
)


@dataclass(eq=False)
class UploadStore:
    manifest: Manifest = field(default_factory=Manifest)
    # By (content key, None) for a file, and by (content key, function) for its parsed form
    cache: Cache = field(default_factory=lambda: get_memory_budget().create_cache())
    edit_count: int = 0  # the tab reruns the script until a run has seen its last edit
    removal_counts: Counter[str] = field(default_factory=Counter)  # by category

    def get_files(self, category: str) -> dict[str, Entry]:
        return self.manifest.get_entries(category, "file")

    def list_file_keys(self) -> set[str]:
        return {entry.value for entry in self.manifest.list_entries() if entry.kind == "file"}

    def cache_file(self, file_bytes: bytes) -> str:
        """Cache `file_bytes`, and return its content key."""
        file_key = hashlib.sha256(file_bytes).hexdigest()
        get_memory_budget().evict_for(len(file_bytes))
        self.cache.put((file_key, None), file_bytes, "upload")
        return file_key

    def get_choice(self, category: str, name: str) -> str | None:
        entry = self.manifest.get_entries(category, "choice").get(name)
        return entry.value if entry else None

    def set_choice(self, category: str, name: str, value: str) -> None:
        self.manifest.put_entries(Entry(category, "choice", name, value))

    def remove_choice(self, category: str, name: str) -> None:
        self.manifest.remove_entries([Entry(category, "choice", name, "")])

    def remove_entries(self, entries: Iterable[Entry]) -> None:
        """Remove `entries`, and the cached files that no other entry refers to."""
        previous_keys = self.list_file_keys()
        self.manifest.remove_entries(entries)
        removed_keys = previous_keys - self.list_file_keys()
        self.cache.remove_where(lambda cache_key: cache_key[0] in removed_keys)

    def remove_category(self, category: str) -> None:
        """Remove the entries of `category`. The route rejects its files that are in transit."""
        self.removal_counts[category] += 1
        self.remove_entries(self.manifest.list_entries(category))

    def record_lost_file(self, file_key: str) -> None:
        """List the files with `file_key` as skipped. The browser has deleted them."""
        reason = "This browser no longer has its copy. Upload it again."
        for entry in self.manifest.list_entries():
            if entry.kind == "file" and entry.value == file_key:
                self.remove_entries([entry])
                self.record_failure(entry.category, entry.batch_id, entry.path, reason)

    def record_failure(self, category: str, batch_id: str, path: str, reason: str) -> None:
        self.manifest.put_entries(Entry(category, "skipped", path, reason, path, batch_id))

    def replace_file(self, category: str, filename: str, file_key: str) -> None:
        """Make this file the only entry of `category`."""
        previous_entries = self.manifest.list_entries(category)
        self.manifest.put_entries(Entry(category, "file", file_key, file_key, filename))
        self.remove_entries([entry for entry in previous_entries if entry.name != file_key])

    def add_sidebar_image(self, filename: str, file_key: str) -> None:
        """Add an image as "upload N". N is never reused, since history entries refer to it."""
        entries = self.get_files("uploads").values()
        names = [item.name for item in entries if (item.path, item.value) == (filename, file_key)]
        if not names:
            if len(entries) >= _MAX_SIDEBAR_IMAGE_COUNT:
                raise InputError(f"A tab holds {len(entries)} photos. Remove them to add others.")
            upload_number = int(self.get_choice("tab", "upload count") or 0) + 1
            self.set_choice("tab", "upload count", str(upload_number))
            names = [f"upload {upload_number}"]
        self.manifest.put_entries(Entry("uploads", "file", names[0], file_key, filename))
        self.set_choice("uploads", ARRIVAL, names[0])

    # Image sets

    def add_batch(self, category: str, batch_id: str, batch: Batch) -> Batch:
        """Store and return `batch`, reduced to the images that `category` has capacity for."""
        # A directory that is chosen again replaces its images, which then take no more capacity.
        paths = set(batch.paths) if batch.root_name else set()
        other_count = sum(entry.path not in paths for entry in self.get_files(category).values())
        if other_count >= MAX_UPLOADED_IMAGE_COUNT:
            raise InputError(_FULL_SET_MESSAGE)
        batch = select_images(batch, MAX_UPLOADED_IMAGE_COUNT - other_count)
        used_ids = {entry.batch_id for entry in self.manifest.list_entries(category)}
        batch_entries = self.manifest.get_entries(category, "batch").values()
        self.manifest.remove_entries(entry for entry in batch_entries if entry.name not in used_ids)
        self.put_batch(category, batch_id, batch)
        return batch

    def put_batch(self, category: str, batch_id: str, batch: Batch) -> None:
        self.manifest.put_entries(Entry(category, "batch", batch_id, batch.to_json()))

    def relabel_images(self, category: str, batch_id: str, batch: Batch) -> None:
        """Move the images of `category` whose paths are in `batch` to that batch."""
        self.put_batch(category, batch_id, batch)
        entries = [
            entry for entry in self.get_files(category).values() if entry.path in batch.paths
        ]
        self.manifest.put_entries(*(replace(entry, batch_id=batch_id) for entry in entries))
        self.set_choice(category, ARRIVAL, batch_id)

    def validate_batch(self, category: str, batch_id: str) -> None:
        if batch_id not in self.manifest.get_entries(category, "batch"):
            raise InputError("You removed this set.")

    def add_set_image(self, category: str, batch_id: str, path: str, file_key: str) -> None:
        """Add an image. A repeated upload replaces the first, and a name in use is numbered."""
        self.validate_batch(category, batch_id)
        entries, file_path = self.get_files(category), PurePosixPath(path)
        name, suffix_number = path, 1
        while name in entries and entries[name].value != file_key:
            suffix_number += 1
            name = f"{file_path.parent / file_path.stem} ({suffix_number}){file_path.suffix}"
        if name not in entries and len(entries) >= MAX_UPLOADED_IMAGE_COUNT:
            raise InputError(_FULL_SET_MESSAGE)
        self.manifest.put_entries(Entry(category, "file", name, file_key, path, batch_id))
        if skipped_entry := self.manifest.get_entries(category, "skipped").get(path):
            self.manifest.remove_entries([skipped_entry])
        if all(entry.batch_id != batch_id for entry in entries.values()):
            self.set_choice(category, ARRIVAL, batch_id)

    def dismiss_failures(self, category: str) -> None:
        """Stop reporting the classes that have no readable image. Their files stay skipped."""
        entries = self.manifest.get_entries(category, "skipped").values()
        self.manifest.put_entries(
            *(replace(item, batch_id="") for item in entries if item.batch_id)
        )

    def record_skipped_files(self, category: str, files: Sequence[SkippedFile]) -> None:
        capacity = MAX_SKIPPED_FILE_COUNT - len(self.manifest.get_entries(category, "skipped"))
        entries = (Entry(category, "skipped", file.name, file.reason) for file in files)
        self.manifest.put_entries(*list(entries)[: max(0, capacity)])

    def build_image_set(self, category: str) -> UploadedImageSet:
        return build_uploaded_set(category, self.manifest.list_entries(category))
