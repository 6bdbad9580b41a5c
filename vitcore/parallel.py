"""Threads for forward passes. One core per thread is faster than multithreaded matmuls.

BLAS's thread count is the number of cores that one call may use. It is process-wide, so every
change to it goes through this module.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache

from threadpoolctl import OpenBLASController, ThreadpoolController

_is_worker = ContextVar("is_worker", default=False)  # a worker has one core, so it starts no others


@cache
def _get_blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")  # scans every loaded library


@contextmanager
def _control_blas() -> Iterator[None]:
    """Let this thread set OpenBLAS's thread count: threadpoolctl ignores all but the first."""
    OpenBLASController.clear_controlling_thread(force=True)
    yield
    OpenBLASController.clear_controlling_thread()


class _BlasLimit:
    """A reference-counted limit of one BLAS thread, whose holders may finish in any order."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # the garbage collector may finalize a `map_parallel`
        self.holder_count = 0
        self.core_count = 1  # BLAS's thread count without the limit; valid while it has holders
        self.exit_stack = ExitStack()


_limit = _BlasLimit()


def _reset_after_fork() -> None:
    """Drop the limit in a child process, which inherits none of the threads that hold it."""
    global _limit
    with _control_blas():
        _limit.exit_stack.close()
    _limit = _BlasLimit()


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_reset_after_fork)


def count_cores() -> int:
    """Return the cores that the caller may use. This respects CPU affinity and OMP_NUM_THREADS."""
    if _is_worker.get():
        return 1
    with _limit.lock:
        if _limit.holder_count:
            return _limit.core_count
        thread_counts = (library.num_threads for library in _get_blas().lib_controllers)
        return max(thread_counts, default=os.process_cpu_count() or 1)


def set_core_count(core_count: int) -> None:
    """Allow each later call `core_count` cores. BLAS follows once no call limits it."""
    with _limit.lock:
        if _limit.holder_count:
            _limit.core_count = core_count
            _limit.exit_stack.pop_all()
            _limit.exit_stack.callback(_get_blas().limit, limits=core_count)
        else:
            with _control_blas():
                _get_blas().limit(limits=core_count)


@contextmanager
def limit_blas() -> Iterator[None]:
    """Run BLAS on one thread, while `count_cores` keeps its value."""
    limit = _limit
    with limit.lock:
        if not limit.holder_count:
            limit.core_count = count_cores()
            with _control_blas():
                limit.exit_stack.enter_context(_get_blas().limit(limits=1))
        limit.holder_count += 1
    try:
        yield
    finally:
        with limit.lock:
            limit.holder_count -= 1
            if not limit.holder_count:
                with _control_blas():
                    limit.exit_stack.close()


def map_parallel[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Yield `function(item)` for each of `items`, in order, with at most two pending per core."""
    core_count = count_cores()
    with (
        limit_blas(),
        ThreadPoolExecutor(core_count, initializer=_is_worker.set, initargs=(True,)) as pool,
    ):
        yield from pool.map(function, items, buffersize=2 * core_count)


def run_concurrently[R](
    functions: Sequence[Callable[[], R]], on_error: Callable[[], object] = lambda: None
) -> list[R]:
    """Call all `functions` at once, the first on this thread, and return their results.

    If one raises, call `on_error` to unblock the others, wait for them, and raise the first error.
    """
    results: dict[int, R] = {}
    errors: list[BaseException] = []

    def call_function(index: int) -> None:
        _is_worker.set(True)
        try:
            results[index] = functions[index]()
        except BaseException as error:
            errors.append(error)
            on_error()

    # Not an executor, which rejects work once the main thread has ended.
    with limit_blas(), ExitStack() as started_threads:
        try:
            for index in range(1, len(functions)):
                thread = threading.Thread(target=copy_context().run, args=[call_function, index])
                thread.start()
                started_threads.callback(thread.join)
            copy_context().run(call_function, 0)
        except BaseException:
            on_error()
            raise
    if errors:
        raise errors[0]
    return [results[index] for index in range(len(functions))]


def call_parallel[R](*functions: Callable[[], R]) -> list[R]:
    """Return the results of `functions`, called at once if there is a core for each."""
    if count_cores() < len(functions):
        return [function() for function in functions]
    return run_concurrently(functions)
