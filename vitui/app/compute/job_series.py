"""Long series of jobs, run one batch per script run so that partial results show.

The cache may evict a series' first results before its last job runs. So the session also retains
the results of its current series, in one entry that is evicted last.
"""

import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from vitui.app.compute.page_context import PageContext, request_uploads
from vitui.server import sessions
from vitui.server.cache import measure_bytes
from vitui.server.cache_keys import CacheKey
from vitui.server.jobs import get_job_queue

# A batch is long against the page run before it, also on a busy server. A click interrupts it.
_MIN_BATCH_SECONDS, _MAX_BATCH_SECONDS, _BATCH_TO_PAGE_RUN_RATIO = 2, 30, 8
_READ_AHEAD_BATCH_COUNT = 2
_INVERSE_GOLDEN_RATIO = 0.618034


class RetainedResults[T]:
    """The session's results under `name`, as one cache entry. A new `key` replaces them."""

    def __init__(self, context: PageContext, name: str, key: CacheKey) -> None:
        self._cache, self._cache_key, self._key = (
            context.session.result_cache,
            ("retained", name),
            key,
        )
        previous_key, results, size_bytes = self._cache.get(self._cache_key) or (None, {}, 0)
        self.is_new = previous_key != key
        self.results: dict[Hashable, T] = {} if self.is_new else results
        self._size_bytes = 0 if self.is_new else size_bytes

    def add_result(self, result_id: Hashable, result: T) -> None:
        if self._key.is_private and result_id not in self.results:  # others are shared
            self._size_bytes += measure_bytes(result)
        self.results[result_id] = result
        value = self._key, self.results, self._size_bytes
        self._cache.put(self._cache_key, value, "progress", self._size_bytes)


def retain_result[T](
    context: PageContext, name: str, key: CacheKey, compute_result: Callable[[], T]
) -> T:
    """Return the session's result under `name` and `key`, from `compute_result` the first time."""
    retained = RetainedResults[T](context, name, key)
    if not retained.results:
        retained.add_result(0, compute_result())
    return retained.results[0]


@dataclass(frozen=True)
class JobSeries[T]:
    """The jobs `function(*build_arguments(index))` for each index below `job_count`."""

    context: PageContext
    function: Callable[..., T]
    key: CacheKey  # identifies the arguments of all jobs
    job_count: int
    build_arguments: Callable[[int], tuple[Any, ...]]
    group_size: int = 1  # the number of consecutive indices that run together

    @cached_property
    def _retained(self) -> RetainedResults[T]:
        retained = RetainedResults[T](self.context, self.function.__name__, self.key)
        if retained.is_new:
            for job_index in range(self.job_count):
                arguments = self.build_arguments(job_index)
                result = self.context.get_cached_result(self.function, *arguments)
                if result is not None:
                    retained.add_result(job_index, result)
        return retained

    @cached_property
    def results(self) -> dict[int, T]:
        """The results of the finished jobs, by ascending index."""
        results = self._retained.results
        return {index: results[index] for index in range(self.job_count) if index in results}

    @property
    def is_finished(self) -> bool:
        return len(self.results) == self.job_count

    def run_batch(self) -> None:
        """Run pending jobs for a few seconds. Call this last in a page run."""
        pending_indices = [index for index in self._list_job_indices() if index not in self.results]
        seconds = _BATCH_TO_PAGE_RUN_RATIO * sessions.release_page_slot()
        deadline = time.monotonic() + min(max(seconds, _MIN_BATCH_SECONDS), _MAX_BATCH_SECONDS)
        batch_size = get_job_queue().core_count
        for start in range(0, len(pending_indices), batch_size):
            indices = pending_indices[start : start + batch_size]
            if start % (_READ_AHEAD_BATCH_COUNT * batch_size) == 0:
                next_indices = pending_indices[start:][: 2 * _READ_AHEAD_BATCH_COUNT * batch_size]
                request_uploads(map(self.build_arguments, next_indices))
            results = self.context.run_jobs(self.function, [*map(self.build_arguments, indices)])
            for job_index, result in zip(indices, results):
                self._retained.add_result(job_index, result)
            if time.monotonic() > deadline:
                break

    def _list_job_indices(self) -> list[int]:
        """Return an order whose prefixes cover the set evenly, so partial results are unbiased."""
        return sorted(
            range(self.job_count),
            key=lambda index: index // self.group_size * _INVERSE_GOLDEN_RATIO % 1,
        )
