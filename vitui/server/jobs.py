"""The server's job queue, with concurrency limited by the core count and the memory budget."""

import threading
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import streamlit as st

from vitcore import InputError
from vitcore.model.preemption import preemption_hook
from vitcore.parallel import count_cores, set_core_count
from vitui.server import heap
from vitui.server.memory import MB, MemoryBudget, get_memory_budget

_HEAP_TRIM_THRESHOLD_BYTES = 100 * MB
_MAX_EXTRA_JOB_COUNT = 3  # beyond one per core: a lightweight job, a prefetch and the warm-up


@dataclass(eq=False)
class SessionUsage:
    """A session's scheduling state. Fewer running jobs, then an older start time, rank first."""

    running_job_count: int = 0
    last_start_time: float = 0
    # If positive, its jobs are background jobs: they advance once the server is idle for this long.
    min_idle_seconds: float = 0


@dataclass(eq=False)
class Job:
    function: Callable[[], Any]
    required_bytes: int = 0
    usage: SessionUsage = field(default_factory=SessionUsage)
    is_lightweight: bool = False
    key: Hashable = field(default_factory=object)  # jobs with equal keys are deduplicated
    future: Future[Any] = field(default_factory=Future)
    waiter_count: int = 1

    @property
    def is_foreground(self) -> bool:
        return not self.usage.min_idle_seconds


def _get_priority(job: Job) -> tuple[float, int, float]:
    """Return the sort key of `job`. Lower keys start first."""
    return job.usage.min_idle_seconds, job.usage.running_job_count, job.usage.last_start_time


class JobQueue:
    def __init__(self, memory_budget: MemoryBudget, core_count: int | None = None) -> None:
        self.core_count = core_count or count_cores()
        self._memory_budget = memory_budget
        self._jobs_by_key: dict[Hashable, Job] = {}  # pending or running, oldest first
        self._running_jobs: dict[Job, SessionUsage] = {}  # with the usage at its start
        self._prefetch_jobs: list[Job] = []
        self._last_activity_time = time.monotonic()
        self._condition = threading.Condition()
        self._executor = ThreadPoolExecutor(
            self.core_count + _MAX_EXTRA_JOB_COUNT, thread_name_prefix="job"
        )

    def submit_job(self, job: Job) -> Job:
        """Enqueue and return `job`, or return the pending or running job with the same key."""
        with self._condition:
            queued_job = self._jobs_by_key.setdefault(job.key, job)
            if queued_job is not job:
                queued_job.waiter_count += 1
                if job.usage.min_idle_seconds < queued_job.usage.min_idle_seconds:
                    queued_job.usage = job.usage
            self._dispatch_jobs()
            return queued_job

    def cancel_job(self, job: Job) -> None:
        """Remove one waiter from `job`, and cancel it if it is pending and has no waiter left."""
        with self._condition:
            job.waiter_count -= 1
            if not job.waiter_count and job.future.cancel():
                del self._jobs_by_key[job.key]
            self._dispatch_jobs()  # also wakes a paused job, which then ends

    def replace_prefetch_jobs(self, jobs: Sequence[Job]) -> None:
        """Submit the background `jobs`, and cancel those of the previous call, by any session.

        That bounds the arguments that pending jobs hold outside the memory budget.
        """
        with self._condition:
            self._last_activity_time = time.monotonic()
            previous_jobs, self._prefetch_jobs = self._prefetch_jobs, [*map(self.submit_job, jobs)]
            for job in reversed(previous_jobs):
                self.cancel_job(job)

    def record_activity(self, usage: SessionUsage) -> None:
        """Pause the background jobs, unless `usage` is theirs."""
        if not usage.min_idle_seconds:
            self._last_activity_time = time.monotonic()

    def get_idle_seconds(self) -> float:
        """Return the time since a user's last page run or job, or 0 while such a job is queued."""
        with self._condition:
            if any(job.is_foreground for job in self._jobs_by_key.values()):
                return 0
            return time.monotonic() - self._last_activity_time

    def count_sessions_ahead(self, job: Job) -> int:
        with self._condition:
            pending_jobs = self._list_pending_jobs()
            earlier_jobs = pending_jobs[: pending_jobs.index(job)] if job in pending_jobs else []
            return len({earlier_job.usage for earlier_job in earlier_jobs} - {job.usage})

    def _list_pending_jobs(self) -> list[Job]:
        pending_jobs = (job for job in self._jobs_by_key.values() if job not in self._running_jobs)
        return sorted(pending_jobs, key=_get_priority)

    def _has_free_worker(self, job: Job) -> bool:
        if not job.is_foreground:
            return not any(
                other_job.is_foreground
                or (
                    other_job in self._running_jobs
                    and other_job.usage.min_idle_seconds <= job.usage.min_idle_seconds
                )
                for other_job in self._jobs_by_key.values()
            )
        busy_worker_count = sum(not usage.min_idle_seconds for usage in self._running_jobs.values())
        max_worker_count = self.core_count
        if job.is_lightweight and not job.usage.running_job_count:
            max_worker_count += 1  # oversubscribing a core is faster than waiting for a long job
        return busy_worker_count < max_worker_count

    def _dispatch_jobs(self) -> None:
        """Start pending jobs in priority order while a worker and enough memory are available."""
        while job := next(filter(self._has_free_worker, self._list_pending_jobs()), None):
            reserved_bytes = sum(running_job.required_bytes for running_job in self._running_jobs)
            try:
                self._memory_budget.evict_for(reserved_bytes + job.required_bytes)
            except InputError as error:
                if self._running_jobs:
                    break  # skipping the job would let smaller jobs starve it
                del self._jobs_by_key[job.key]
                job.future.set_exception(error)
                continue
            job.future.set_running_or_notify_cancel()
            self._running_jobs[job] = job.usage
            job.usage.running_job_count += 1
            job.usage.last_start_time = time.monotonic()
            self._executor.submit(self._run_job, job)
        # Foreground jobs divide the cores, so that their threads do not contend.
        blas_thread_count = self.core_count // max(1, self._count_running_foreground_jobs())
        set_core_count(max(1, blas_thread_count))
        self._condition.notify_all()

    def _count_running_foreground_jobs(self) -> int:
        return sum(job.is_foreground for job in self._running_jobs)

    def _wait_until_idle(self, job: Job) -> None:
        """Block the background `job` while the server is busy. Raise if it has no waiter left."""
        with self._condition:
            while not job.is_foreground:
                if not job.waiter_count:
                    self._remove_job(job)  # at once, so that no caller starts to wait for it
                    raise CancelledError
                min_idle_seconds = job.usage.min_idle_seconds
                if any(
                    other.usage.min_idle_seconds < min_idle_seconds for other in self._running_jobs
                ):
                    self._condition.wait()
                elif 0 < (idle_seconds := self.get_idle_seconds()) < min_idle_seconds:
                    self._condition.wait(min_idle_seconds - idle_seconds)
                else:  # also if a foreground job is pending: it needs the memory of this one
                    return

    def _remove_job(self, job: Job) -> None:
        with self._condition:
            self._prefetch_jobs = [other for other in self._prefetch_jobs if other is not job]
            if usage := self._running_jobs.pop(job, None):
                del self._jobs_by_key[job.key]
                usage.running_job_count -= 1
                self.record_activity(job.usage)
                self._dispatch_jobs()

    def _run_job(self, job: Job) -> None:
        if job.required_bytes > _HEAP_TRIM_THRESHOLD_BYTES:
            heap.trim_heap()  # releases the cache entries that were evicted for this job
        try:
            self._wait_until_idle(job)
            hook = partial(self._wait_until_idle, job)
            with nullcontext() if job.is_foreground else preemption_hook.set(hook):
                resolve_future = partial(job.future.set_result, job.function())
        except Exception as error:  # re-raised in each waiting thread
            resolve_future = partial(job.future.set_exception, error)
        if job.required_bytes > _HEAP_TRIM_THRESHOLD_BYTES:
            heap.trim_heap()
        self._remove_job(job)
        resolve_future()


@st.cache_resource(show_spinner=False)
def get_job_queue() -> JobQueue:
    return JobQueue(get_memory_budget())
