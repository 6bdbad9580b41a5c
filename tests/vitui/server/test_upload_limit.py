"""The limit on the bytes of in-flight request bodies."""

import asyncio
import math

import pytest

from tests.vitui.server.upload_client import run_coroutine
from vitui.server import upload_limit
from vitui.server.memory import MB

CHUNK = bytes(MB)


@pytest.fixture
def limiter(monkeypatch):
    """Return a limiter that aborts a contended body at its first delay, and no other body."""
    monkeypatch.setattr(upload_limit, "_POLL_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(upload_limit, "_STALL_TIMEOUT_SECONDS", math.inf)
    monkeypatch.setattr(upload_limit, "_CONTENDED_STALL_TIMEOUT_SECONDS", 0)
    return upload_limit.UploadLimiter()


class Upload:
    """A task that sends `size_mb` after `resume_event` is set. Until then its `mode` applies.

    A "stalled" upload sends nothing, and a "slow" one sends a byte in each event loop iteration.
    """

    def __init__(self, limiter, size_mb, mode="", is_retry=False):
        self.is_connected, self.has_started, self.poll_count = True, False, 0
        self.resume_event = asyncio.Event()
        if not mode:
            self.resume_event.set()
        self.task = asyncio.create_task(self._send_body(limiter, size_mb * MB, mode, is_retry))

    async def _send_body(self, limiter, size_bytes, mode, is_retry):
        async def iter_chunks():
            self.has_started, remaining_bytes = True, size_bytes
            while mode == "slow" and not self.resume_event.is_set():
                yield b"x"
                remaining_bytes -= 1
                await asyncio.sleep(0)
            await self.resume_event.wait()
            for offset in range(0, remaining_bytes, MB):
                yield CHUNK[: remaining_bytes - offset]

        def is_connected():
            self.poll_count += 1
            return self.is_connected

        async with limiter.read_body(iter_chunks(), size_bytes, is_retry, is_connected) as body:
            return len(body) / MB

    async def wait_for_polls(self):
        """Wait until the limiter has had several chances to abort this upload."""
        expected_count = self.poll_count + 10
        while self.poll_count < expected_count and not self.task.done():
            await asyncio.sleep(0)


def test_read_body_small_body_beside_stalled_and_slow_large_ones_completes(limiter):
    async def send_uploads():
        large_uploads = [Upload(limiter, 45, "stalled"), Upload(limiter, 45, "slow")]
        await large_uploads[-1].wait_for_polls()
        assert [await Upload(limiter, size_mb).task for size_mb in (1, 3)] == [1, 3]
        assert all(upload.has_started and not upload.task.done() for upload in large_uploads)

    run_coroutine(send_uploads())


@pytest.mark.parametrize("mode", ["stalled", "slow"])
def test_read_body_delayed_body_is_aborted_only_when_another_waits(limiter, monkeypatch, mode):
    if mode == "slow":  # its pauses are within this timeout, so only its rate can abort it
        monkeypatch.setattr(upload_limit, "_CONTENDED_STALL_TIMEOUT_SECONDS", 0.1)

    async def send_uploads():
        delayed_upload = Upload(limiter, 49, mode)
        await delayed_upload.wait_for_polls()
        assert not delayed_upload.task.done()
        assert await Upload(limiter, 49).task == 49
        assert isinstance(delayed_upload.task.exception(), TimeoutError)

    run_coroutine(send_uploads())


def test_read_body_retries_wait_in_turn_without_aborting_each_other(limiter):
    async def send_uploads():
        uploads = [Upload(limiter, 49, "slow", is_retry=True) for _ in range(2)]
        await uploads[0].wait_for_polls()
        assert [upload.has_started for upload in uploads] == [True, False]
        for upload in uploads:
            upload.resume_event.set()
            assert await upload.task == 49

    run_coroutine(send_uploads())


def test_read_body_disconnected_session_aborts_body_and_frees_its_bytes(limiter):
    async def send_uploads():
        stalled_upload = Upload(limiter, 49, "stalled")
        waiting_upload, next_upload = (Upload(limiter, 49, is_retry=True) for _ in range(2))
        await stalled_upload.wait_for_polls()
        for upload in (waiting_upload, stalled_upload):
            upload.is_connected = False
            with pytest.raises(TimeoutError):
                await upload.task
        assert await next_upload.task == 49

    run_coroutine(send_uploads())


def test_read_body_uncontended_stall_is_aborted_after_timeout(limiter, monkeypatch):
    monkeypatch.setattr(upload_limit, "_STALL_TIMEOUT_SECONDS", 0)

    async def send_upload():
        with pytest.raises(TimeoutError):
            await Upload(limiter, 1, "stalled").task

    run_coroutine(send_upload())
