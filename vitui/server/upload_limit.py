"""Backpressure for request bodies, whose bytes no job's memory reservation covers."""

import asyncio
import io
import os
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from vitcore.images.formats import MAX_FILE_MB
from vitui.server.memory import MB

_STALL_TIMEOUT_SECONDS = 30
# While another body waits, one is aborted if it stalls for the first of these, or is too slow to
# finish within the second.
_CONTENDED_STALL_TIMEOUT_SECONDS, _CONTENDED_BODY_TIMEOUT_SECONDS = 3, 60
_POLL_INTERVAL_SECONDS = 0.25


@dataclass(eq=False)
class _Pool:
    max_body_bytes: int
    free_bytes: int
    waiter_count: int = 0  # omits retries, or two slow bodies would abort each other forever
    released: asyncio.Event = field(default_factory=asyncio.Event)


class UploadLimiter:
    """A pool of bytes for each size of body, so that a small body never waits for a large one."""

    def __init__(self) -> None:
        # Streamlit sends one message per iteration of the event loop, so pages stall unless the
        # iterations are short.
        self.set_file_semaphore = asyncio.Semaphore(max(2, os.process_cpu_count() or 0))
        self._pools = (
            _Pool(2 * MB, 12 * MB),
            _Pool(8 * MB, 32 * MB),
            _Pool(MAX_FILE_MB * MB, (MAX_FILE_MB + 15) * MB),
        )

    @asynccontextmanager
    async def read_body(
        self,
        chunks: AsyncIterator[bytes],
        size_bytes: int,
        is_retry: bool,
        is_connected: Callable[[], bool],
    ) -> AsyncIterator[bytes]:
        """Reserve `size_bytes`, and yield the body. Raise `TimeoutError` if it is aborted."""
        pool = next(pool for pool in self._pools if size_bytes <= pool.max_body_bytes)
        body, reserved_bytes = io.BytesIO(), 0
        start_time = last_chunk_time = float("inf")

        def should_abort() -> bool:
            expected_time = start_time + _CONTENDED_BODY_TIMEOUT_SECONDS * body.tell() / size_bytes
            delay_seconds = time.monotonic() - min(last_chunk_time, expected_time)
            return (
                not is_connected()  # also ends the request when the server shuts down
                or time.monotonic() - last_chunk_time > _STALL_TIMEOUT_SECONDS
                or (pool.waiter_count > 0 and delay_seconds > _CONTENDED_STALL_TIMEOUT_SECONDS)
            )

        try:
            if size_bytes:
                async with _abort_when(should_abort):
                    await _reserve_bytes(pool, size_bytes, is_retry)
                    reserved_bytes = size_bytes
                    start_time = last_chunk_time = time.monotonic()
                    while body.tell() < size_bytes and (chunk := await anext(chunks, None)):
                        body.write(chunk)
                        last_chunk_time = time.monotonic()
            if body.tell() != size_bytes:
                raise ValueError(f"The body has {body.tell()} bytes; expected {size_bytes}.")
            yield body.getvalue()
        finally:
            body.close()  # an exception's traceback would retain the buffer
            pool.free_bytes += reserved_bytes
            pool.released.set()
            pool.released.clear()


async def _reserve_bytes(pool: _Pool, size_bytes: int, is_retry: bool) -> None:
    pool.waiter_count += not is_retry
    try:
        while pool.free_bytes < size_bytes:
            await pool.released.wait()
    finally:
        pool.waiter_count -= not is_retry
    pool.free_bytes -= size_bytes


@asynccontextmanager
async def _abort_when(should_abort: Callable[[], bool]) -> AsyncIterator[None]:
    async def poll_condition() -> None:
        while not should_abort():
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
        timeout.reschedule(0)

    async with asyncio.timeout(None) as timeout:
        polling_task = asyncio.create_task(poll_condition())
        try:
            yield
        finally:
            polling_task.cancel()
