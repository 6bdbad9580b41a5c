"""The processing of one upload request. All heavy work runs as jobs, within the memory budget."""

import asyncio
import io
import json
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from vitcore import InputError
from vitcore.checkpoints.head_file import MAX_HEAD_MB, read_head
from vitcore.checks.diagnosis import MAX_NPY_MB, read_npy
from vitcore.checks.tensors import to_hwc_batch
from vitcore.datasets.dataset import SkippedFile
from vitcore.datasets.reading.file_names import get_skip_reason, is_table, normalize_name
from vitcore.images import estimate_decoding_bytes
from vitcore.images.formats import MAX_FILE_MB
from vitui.server import options
from vitui.server.jobs import Job, SessionUsage, get_job_queue
from vitui.server.memory import MB, get_memory_budget
from vitui.server.stored_images import encode_stored_copy
from vitui.server.upload_batches import Batch, read_batch
from vitui.server.upload_manifest import MAX_MANIFEST_BYTES, Entry
from vitui.server.upload_store import ARRIVAL, UploadStore

PARSE_ERRORS = LookupError, ValueError, TypeError, AttributeError, OverflowError, RecursionError
MAX_LISTED_FILE_COUNT = 100_000
SET_CATEGORIES = "photos", "examples"
PARSED_BYTES_PER_FILE_BYTE = 5  # an upper bound for a head or an array
_MAX_LISTING_BYTES = 200 * MAX_LISTED_FILE_COUNT
_MAX_NAME_LENGTH = 1024
_BYTES_PER_PATH, _BYTES_PER_TABLE_BYTE = 1500, 30  # upper bounds on the memory to read a listing
# Messages for the error codes that the client sends in place of the content.
_CLIENT_ERRORS = {
    "": "",
    "size limit": "This file is {size}. The limit is {limit} MB.",
    "proxy limit": "A proxy in front of the server rejects files this large ({size}).",
    "connection": "The connection broke each time that this file ({size}) was sent.",
    "unreadable": "The browser could not read this file. It may have been moved or changed.",
    "zip member": "It is encrypted, corrupt or not compressed with Deflate. Unpack the zip file.",
}
_MAX_TENSOR_BATCH_SIZE = 64  # each image is checked


def read_pixel_tensor(file_bytes: bytes) -> Any:
    """Return the array in its stored layout, which is checked too. Reject one that is no image."""
    batch_size = len(to_hwc_batch(tensor := read_npy(file_bytes)))
    if batch_size > _MAX_TENSOR_BATCH_SIZE:
        raise InputError(
            f"This batch has {batch_size:,} images; expected at most {_MAX_TENSOR_BATCH_SIZE}."
        )
    return tensor


ARRAY_READERS = dict.fromkeys(["patches", "logits"], read_npy) | dict.fromkeys(
    ["tensor", "training"], read_pixel_tensor
)
MAX_MB_BY_CATEGORY = {
    **dict.fromkeys(["uploads", *SET_CATEGORIES], MAX_FILE_MB),
    **dict.fromkeys(ARRAY_READERS, MAX_NPY_MB),
    "head": MAX_HEAD_MB,
}


@dataclass(frozen=True)
class UploadRequest:
    session_id: str
    kind: str  # see `UploadReceiver.receive_content`
    category: str = "uploads"
    name: str = ""
    batch_id: str = ""
    class_name: str = ""  # typed by the user
    size_bytes: int = 0
    error_code: str = ""
    version: int = 0  # of the tab's manifest
    is_retry: bool = False

    @classmethod
    def from_json(cls, metadata_line: bytes) -> Self:
        fields: dict[str, Any] = {}
        for key, value in json.loads(metadata_line).items():
            is_text = cls.__dataclass_fields__[key].type is str
            fields[key] = _clean_name(value) if is_text else abs(int(value))
        return cls(**fields)

    @property
    def error_message(self) -> str:
        """The reason that the request has no content, or ""."""
        max_mb = MAX_MB_BY_CATEGORY[self.category]
        error_code = "size limit" if self.size_bytes > max_mb * MB else self.error_code
        return _CLIENT_ERRORS[error_code].format(
            size=f"{self.size_bytes / MB:.1f} MB", limit=max_mb
        )

    @property
    def content_bytes(self) -> int:
        return 0 if self.error_message else self.size_bytes


@dataclass(frozen=True)
class UploadReceiver:
    store: UploadStore
    usage: SessionUsage
    request: UploadRequest
    removal_count: int  # of the request's category, when the request began

    async def receive_content(self, content: bytes) -> tuple[dict[str, object], bytes]:
        """Return the fields of the response, and the copy to store if it is not `content`."""
        match self.request.kind:
            case "sync":  # a session's first has the tab's manifest
                self.store.manifest.load_entries(_parse_manifest(content or b"[]"))
            case "restore":  # a stored file that a page has requested
                self.store.cache_file(content)
            case "lost":  # the answer to a request for a file that the browser has deleted
                self.store.record_lost_file(self.request.name)
            case "listing" if self.request.category in SET_CATEGORIES:
                return {"file_indices": await self._receive_listing(content)}, b""
            case "file":
                return await self._receive_file(content)
            case _:
                raise ValueError(f"kind {self.request.kind!r} is invalid for this category.")
        return {}, b""

    async def _receive_file(self, content: bytes) -> tuple[dict[str, object], bytes]:
        store, category, name = self.store, self.request.category, self.request.name
        stored_copy, model_name = content, ""
        if category in SET_CATEGORIES:
            store.validate_batch(category, self.request.batch_id)
        try:
            if self.request.error_message:
                raise InputError(self.request.error_message)
            parsing_bytes = PARSED_BYTES_PER_FILE_BYTE * len(content)
            if category == "head":
                model_name = await self._run_job(_find_head_model, content, parsing_bytes)
            elif category in ARRAY_READERS:
                await self._run_job(ARRAY_READERS[category], content, parsing_bytes)
            else:
                job_bytes = estimate_decoding_bytes(content)
                # The body counts too, but only the decoder's memory can reject a file.
                job_bytes += max(0, min(len(content), get_memory_budget().limit_bytes - job_bytes))
                stored_copy = await self._run_job(encode_stored_copy, content, job_bytes)
        except InputError as error:
            if category in ("uploads", "head"):
                raise
            store.record_failure(category, self.request.batch_id, name, str(error))
            return {}, b""
        if category not in SET_CATEGORIES and store.removal_counts[category] > self.removal_count:
            raise InputError("You pressed Remove while it was being sent.")
        file_key = store.cache_file(stored_copy)
        if category in SET_CATEGORIES:
            store.add_set_image(category, self.request.batch_id, name, file_key)
        elif category == "uploads":
            store.add_sidebar_image(name, file_key)
        else:
            store.replace_file(category, name, file_key)
            if model_name:
                store.set_choice(category, ARRIVAL, model_name)
        return {"file_key": file_key}, b"" if stored_copy is content else stored_copy

    async def _receive_listing(self, content: bytes) -> list[int]:
        """Read a batch as `read_batch` does, and return the indices of the files to send."""
        category, batch_id = self.request.category, self.request.batch_id
        if error_message := self.request.error_message:
            raise InputError(f"Its file list and CSV tables go as one file. {error_message}")
        files, tables, skipped_files = await self._run_job(_parse_listing, content, len(content))
        sizes = {path: size for path, size in files if not get_skip_reason(path)}
        selected_paths: Sequence[str] = []
        if sizes:
            batch = await self._read_batch(
                dict(sorted(sizes.items())), tables, self.request.class_name
            )
            selected_paths = await self._run_job(
                lambda batch: self.store.add_batch(category, batch_id, batch).paths, batch
            )
        elif tables:
            await self._apply_tables(tables)
        self.store.record_skipped_files(category, skipped_files)
        ranks = {path: rank for rank, path in enumerate(selected_paths)}
        file_indices = [index for index, (path, _) in enumerate(files) if path in ranks]
        return sorted(file_indices, key=lambda index: ranks[files[index][0]])

    async def _apply_tables(self, tables: Mapping[str, bytes]) -> None:
        """Label the stored images by `tables`, which were chosen after them."""
        category = self.request.category
        if file_keys := {item.path: item.value for item in self.store.get_files(category).values()}:
            batch = await self._read_batch(file_keys, tables, "")
            if any(reading.table_paths for reading in batch.readings):
                return self.store.relabel_images(category, self.request.batch_id, batch)
        raise InputError(
            "It labels none of the photos here. Choose a table together with its photos, or after "
            "them."
        )

    async def _read_batch(
        self, fingerprints: Mapping[str, Hashable], tables: Mapping[str, bytes], class_name: str
    ) -> Batch:
        default_class_name = ""
        if self.request.category == "examples":
            default_class_name = self.store.build_image_set("examples").suggest_class_name()
        return await self._run_job(
            lambda fingerprints: read_batch(
                fingerprints, tables, class_name.strip(), default_class_name
            ),
            fingerprints,
            _BYTES_PER_PATH * len(fingerprints)
            + _BYTES_PER_TABLE_BYTE * sum(map(len, tables.values())),
        )

    async def _run_job[A, T](
        self, function: Callable[[A], T], argument: A, required_bytes: int = 0
    ) -> T:
        is_lightweight = self.request.category not in SET_CATEGORIES
        job = Job(lambda: function(argument), required_bytes, self.usage, is_lightweight)
        return await asyncio.shield(asyncio.wrap_future(get_job_queue().submit_job(job).future))


def _clean_name(name: str) -> str:
    return normalize_name(name)[:_MAX_NAME_LENGTH]


def _find_head_model(file_bytes: bytes) -> str:
    """Return the name of the served model that the head file `file_bytes` was fitted to."""
    base_model_name = read_head(file_bytes).base_model_name
    if model_name := options.find_model_name(base_model_name):
        return model_name
    raise InputError(f"This head is for {base_model_name}, which this server does not offer.")


def _parse_manifest(content: bytes) -> list[Entry]:
    entries = [Entry(*fields) for fields in json.loads(content[: 2 * MAX_MANIFEST_BYTES])]
    if not all(isinstance(field, str) for entry in entries for field in vars(entry).values()):
        raise TypeError("Every field of a manifest entry must be a string.")
    if sum(entry.size_bytes for entry in entries) > MAX_MANIFEST_BYTES:
        raise ValueError(f"The manifest is larger than {MAX_MANIFEST_BYTES} bytes.")
    return entries


def _parse_listing(
    content: bytes,
) -> tuple[list[tuple[str, int]], dict[str, bytes], list[SkippedFile]]:
    """Return each file's path and size, the label tables, and the files that are neither images nor
    tables. `serializeListing` wrote `content`."""
    stream = io.BytesIO(content)
    listing_line = stream.readline(_MAX_LISTING_BYTES)
    listing = json.loads(listing_line) if len(listing_line) < _MAX_LISTING_BYTES else None
    if listing is None or len(listing["files"]) > MAX_LISTED_FILE_COUNT:
        raise InputError(f"It has too many files; the limit is {MAX_LISTED_FILE_COUNT:,}.")
    files = [(_clean_name(path), int(size)) for path, size in listing["files"]]
    tables = {_clean_name(path): stream.read(size) for path, size in listing["tables"]}
    tables = {path: table for path, table in tables.items() if is_table(path)}
    skip_reasons = {path: get_skip_reason(path) for path, _ in sorted(files) if path not in tables}
    return files, tables, [SkippedFile(path, text) for path, text in skip_reasons.items() if text]
