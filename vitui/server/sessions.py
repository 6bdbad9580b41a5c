"""Per-session resources, blocking job submission, and the release of expired sessions."""

import gc
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count, islice
from typing import Any

import streamlit as st

from vitui.server import heap, internals
from vitui.server.cache import Cache
from vitui.server.internals import DeltaGenerator
from vitui.server.jobs import Job, SessionUsage, get_job_queue
from vitui.server.memory import get_memory_budget
from vitui.server.upload_store import UploadStore

STATE_KEY = "state"  # the only non-widget key in `st.session_state`

_STATUS_INTERVAL_SECONDS = 0.4
_MAX_CONCURRENT_PAGES = 12
# A finished page run retains its results until the next garbage collection, so a busy server
# sweeps early.
_MAX_PAGE_RUNS_PER_SWEEP = 8

_page_semaphore = threading.Semaphore(_MAX_CONCURRENT_PAGES)
_page_run = threading.local()  # its `start_time`, and whether it `has_slot` in the semaphore
_page_run_counter = count(1)
_sweep_requested = threading.Event()
# Not in st.cache_resource: clearing that cache would start a second sweep thread.
_sessions_by_id: dict[str, Session] = {}
_usages_by_headless_id: dict[str, SessionUsage] = {}
_sweep_start_lock = threading.Lock()  # acquired once and never released


def _create_cache() -> Cache:
    return get_memory_budget().create_cache()


@dataclass(eq=False, repr=False)
class Session:
    """A session's server resources. The app's `SessionState` subclass adds the UI state."""

    result_cache: Cache = field(default_factory=_create_cache)  # results derived from uploads
    upload_store: UploadStore = field(default_factory=UploadStore)
    usage: SessionUsage = field(default_factory=SessionUsage)
    # Assigned by every script run
    status_placeholder: DeltaGenerator = field(init=False)
    file_request_placeholder: DeltaGenerator = field(init=False)
    requested_file_keys: list[str] = field(init=False)
    session_id: str = ""  # assigned by `register_session`
    is_headless: bool = False  # True if it has no browser

    def is_connected(self) -> bool:
        """Return True while the session's tab is connected to a running server."""
        with suppress(RuntimeError):  # raised once Streamlit's runtime is gone
            return internals.is_session_connected(self.session_id)
        return False

    def clear_results(self) -> None:
        self.result_cache.close()
        self.result_cache = _create_cache()  # a running job still writes to the closed cache


def get_session() -> Session:
    """Return the registered session. Streamlit stops a superseded script run here."""
    return st.session_state[STATE_KEY]


def find_session(session_id: str) -> Session | None:
    return _sessions_by_id.get(session_id)


def register_session(session: Session) -> None:
    """Store `session` as the current session's state, and schedule its release on expiry.

    The first call starts the sweep thread.
    """
    st.session_state[STATE_KEY] = session
    session.session_id = internals.get_session_id()
    if usage := _usages_by_headless_id.pop(session.session_id, None):
        session.usage, session.is_headless = usage, True
    _sessions_by_id[session.session_id] = session
    if _sweep_start_lock.acquire(blocking=False):
        ttl_seconds = st.get_option("server.disconnectedSessionTTL")
        threading.Thread(
            target=_sweep_sessions, args=[ttl_seconds], name="sweep", daemon=True
        ).start()


async def run_headless_page(url_path: str, query_string: str, usage: SessionUsage) -> None:
    """Run a page for its cached results only. `usage` sets the priority of its jobs."""
    session_id = secrets.token_hex()
    _usages_by_headless_id[session_id] = usage
    await internals.run_headless_session(session_id, url_path, query_string)


@contextmanager
def limit_concurrent_pages() -> Iterator[None]:
    """Block until fewer than `_MAX_CONCURRENT_PAGES` pages are running.

    A page that is blocked on a job retains its earlier results outside the memory budget.
    A page that is blocked here has no results yet.
    """
    placeholder = get_session().status_placeholder
    get_job_queue().record_activity(get_session().usage)
    has_waited, _page_run.start_time = False, time.monotonic()
    while not _page_semaphore.acquire(timeout=2):
        placeholder.text("The server is busy. You are in the queue.")  # a rerun interrupts here
        has_waited = True
    _page_run.has_slot = True
    try:
        if has_waited:
            placeholder.empty()
        yield
    finally:
        release_page_slot()
        if next(_page_run_counter) % _MAX_PAGE_RUNS_PER_SWEEP == 0:
            _sweep_requested.set()


def release_page_slot() -> float:
    """Let another page run, since this one is rendered. Return the seconds that it has taken."""
    if _page_run.has_slot:
        _page_run.has_slot = False
        _page_semaphore.release()
    return time.monotonic() - _page_run.start_time


def wait_for_jobs(
    jobs: Iterable[Job], job_count: int, progress_label: str = "", max_pending_count: int = 0
) -> list[Any]:
    """Submit `jobs`, at most `max_pending_count` at a time if set, and return their results in
    order. A rerun cancels them.

    A long wait renders a status message or, with `progress_label`, a progress bar. In that case,
    call this inside `st.empty()`.
    """
    placeholder = get_session().status_placeholder  # a superseded run stops before it submits
    job_queue, job_iterator = get_job_queue(), iter(jobs)
    pending_jobs, results = deque[Job](), list[Any]()
    has_waited, next_status_time = False, time.monotonic() + _STATUS_INTERVAL_SECONDS
    try:
        while len(results) < job_count:
            for job in islice(job_iterator, (max_pending_count or job_count) - len(pending_jobs)):
                pending_jobs.append(job_queue.submit_job(job))
            if wait([pending_jobs[0].future], next_status_time - time.monotonic()).done:
                results.append(pending_jobs.popleft().future.result())
            if pending_jobs and time.monotonic() >= next_status_time:
                has_waited, next_status_time = True, time.monotonic() + _STATUS_INTERVAL_SECONDS
                if progress_label:
                    progress_text = f"{progress_label}: {len(results)} of {job_count}"
                    st.progress(len(results) / job_count, progress_text)
                elif queue_position := job_queue.count_sessions_ahead(pending_jobs[0]):
                    placeholder.text(f"In the queue: {queue_position} ahead of you")
                else:
                    placeholder.text("Working…")
    finally:
        for job in pending_jobs:
            job_queue.cancel_job(job)
    if has_waited:
        placeholder.empty()
    return results


def submit_and_wait[T](
    function: Callable[[], T], required_bytes: int, is_lightweight: bool = False
) -> T:
    return wait_for_jobs([Job(function, required_bytes, get_session().usage, is_lightweight)], 1)[0]


def _sweep_sessions(ttl_seconds: float) -> None:
    """Release sessions that have been disconnected for over `ttl_seconds`, until shutdown.

    Streamlit removes an expired session only when a later request arrives.
    """
    disconnect_times: dict[str, float] = {}
    while internals.is_serving():
        now = time.monotonic()
        try:
            disconnect_times = {
                session_id: disconnect_times.get(session_id, now)
                for session_id in _sessions_by_id.copy()
                if not internals.is_session_connected(session_id)
            }
        except RuntimeError:  # Streamlit's runtime was removed after is_serving returned
            return
        for session_id, disconnect_time in disconnect_times.items():
            if now - disconnect_time > ttl_seconds:
                _release_session(session_id)
        gc.collect()  # a page's globals form a reference cycle
        heap.trim_heap()
        _sweep_requested.wait(ttl_seconds / 12 - 1)
        time.sleep(1)  # a collection holds the GIL, and would delay the requesting run's reply
        _sweep_requested.clear()


def _release_session(session_id: str) -> None:
    session = _sessions_by_id.pop(session_id)
    session.upload_store.cache.close()
    session.result_cache.close()
