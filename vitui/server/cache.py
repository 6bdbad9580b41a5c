"""An in-memory cache that records each entry's size and last access time."""

import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, is_dataclass
from typing import Any, Literal

import numpy as np

# A "result" can be recomputed and an "upload" resent by its tab. A "progress" entry is the state of
# a long computation, so it is evicted last.
# An "intermediate" only speeds up a later job, so it is evicted first.
CacheEntryKind = Literal["result", "upload", "progress", "intermediate"]


@dataclass
class CacheEntry:
    value: Any
    size_bytes: int
    kind: CacheEntryKind
    last_access_time: float = field(default_factory=time.monotonic)


class Cache:
    """A key-value store for one session or for all sessions. `MemoryBudget` evicts its entries."""

    def __init__(self) -> None:
        self.entries: dict[Hashable, CacheEntry] = {}
        self.bytes_by_kind = Counter[str]()
        self._lock = threading.RLock()

    def close(self) -> None:
        self.remove_where(lambda key: True)

    def get(self, key: Hashable) -> Any:
        entry = self.entries.get(key)
        if entry is None:
            return None
        entry.last_access_time = time.monotonic()
        return entry.value

    def put[T](
        self,
        key: Hashable,
        value: T,
        kind: CacheEntryKind = "result",
        size_bytes: int | None = None,
    ) -> T:
        entry = CacheEntry(value, measure_bytes(value) if size_bytes is None else size_bytes, kind)
        with self._lock:
            self.remove(key)
            self.entries[key] = entry
            self.bytes_by_kind[kind] += entry.size_bytes
        return value

    def remove(self, key: Hashable) -> None:
        with self._lock:
            if entry := self.entries.pop(key, None):
                self.bytes_by_kind[entry.kind] -= entry.size_bytes

    def remove_where(self, matches_key: Callable[[Any], bool]) -> None:
        for key in filter(matches_key, self.entries.copy()):
            self.remove(key)


def measure_bytes(value: object) -> int:
    """Return the size of `value` in bytes, and make its arrays read-only for use across threads."""
    if isinstance(value, np.ndarray):
        value.flags.writeable = False
        return value.nbytes + 1024  # estimated overhead of the key and the entry
    if is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        value = list(value.values())
    children = value if isinstance(value, tuple | list) else ()
    return sys.getsizeof(value) + sum(map(measure_bytes, children))
