import threading
from concurrent.futures import CancelledError, wait

import pytest

from vitcore import InputError, toy_image
from vitui.server.jobs import Job, JobQueue, SessionUsage
from vitui.server.memory import MB, MemoryBudget


@pytest.fixture
def release_event():
    """Yield an event that blocks jobs until it is set, at the latest during teardown."""
    event = threading.Event()
    yield event
    event.set()


def create_queue(core_count):
    return JobQueue(MemoryBudget(100 * MB), core_count)


def test_queue_new_session_runs_before_busy_session(release_event):
    queue, busy_usage, execution_order = create_queue(1), SessionUsage(), []
    queue.submit_job(Job(release_event.wait, usage=busy_usage))
    jobs = [
        queue.submit_job(
            Job(lambda job_index=job_index: execution_order.append(job_index), usage=busy_usage)
        )
        for job_index in range(3)
    ]
    queue.submit_job(Job(lambda: execution_order.append("new"), usage=SessionUsage()))
    queue.cancel_job(jobs[1])
    release_event.set()
    jobs[2].future.result()
    assert execution_order == ["new", 0, 2]


def test_queue_all_cores_busy_starts_lightweight_job(release_event):
    queue = create_queue(2)
    heavy_jobs = [queue.submit_job(Job(release_event.wait, usage=SessionUsage())) for _ in range(3)]
    lightweight_job = queue.submit_job(Job(lambda: 1, usage=SessionUsage(), is_lightweight=True))
    assert lightweight_job.future.result(timeout=5) == 1
    assert [job.future.running() for job in heavy_jobs] == [True, True, False]


def test_queue_insufficient_memory_delays_job_or_rejects_oversized_job(release_event):
    queue = create_queue(4)
    first_job, second_job, oversized_job = (
        queue.submit_job(Job(release_event.wait, size_mb * MB, SessionUsage()))
        for size_mb in (60, 60, 200)
    )
    assert first_job.future.running() and not second_job.future.running()
    release_event.set()
    assert second_job.future.result()
    with pytest.raises(InputError, match="--memory-mb"):
        oversized_job.future.result()


def test_queue_duplicate_key_shares_job_after_one_cancellation(release_event):
    queue = create_queue(1)
    queue.submit_job(Job(release_event.wait, usage=SessionUsage()))
    first_job, duplicate_job = (
        queue.submit_job(Job(object, usage=SessionUsage(), key="same")) for _ in range(2)
    )
    queue.cancel_job(first_job)
    release_event.set()
    assert first_job is duplicate_job and duplicate_job.future.result()


def create_background_job(function, min_idle_seconds=0.01, **fields):
    return Job(function, usage=SessionUsage(min_idle_seconds=min_idle_seconds), **fields)


@pytest.fixture
def start_background_pass(toy_model):
    """Return a function that starts a prefetch job, and returns it and an event that lets it
    continue to its forward pass."""

    def start_pass(queue, **fields):
        started_event, continue_event = threading.Event(), threading.Event()

        def run_forward_pass():
            started_event.set()
            continue_event.wait(5)
            return toy_model.answer(toy_image())

        job = create_background_job(run_forward_pass, key="pass", **fields)
        queue.replace_prefetch_jobs([job])
        assert started_event.wait(5)
        return job, continue_event

    return start_pass


def test_background_job_starts_when_idle_without_blocking_foreground_jobs(release_event):
    queue, foreground_event = create_queue(1), threading.Event()
    queue.submit_job(Job(foreground_event.wait))
    started_event = threading.Event()
    job = queue.submit_job(
        create_background_job(lambda: (started_event.set(), release_event.wait()))
    )
    assert not job.future.running()
    foreground_event.set()
    assert started_event.wait(5)
    assert queue.submit_job(Job(lambda: 1)).future.result(timeout=5) == 1


def test_background_job_during_foreground_job_pauses_until_requested(
    release_event, start_background_pass
):
    queue = create_queue(2)
    job, continue_event = start_background_pass(queue)
    queue.submit_job(Job(release_event.wait))
    continue_event.set()
    assert not wait([job.future], timeout=0.3).done
    assert queue.submit_job(Job(object, key="pass")).future.result(timeout=5).logits is not None


def test_background_job_holding_required_memory_finishes(start_background_pass):
    queue = create_queue(2)
    _, continue_event = start_background_pass(queue, required_bytes=60 * MB)
    foreground_job = queue.submit_job(Job(lambda: 1, 60 * MB))
    continue_event.set()
    assert foreground_job.future.result(timeout=5) == 1


def test_background_job_with_shorter_idle_time_overtakes_paused_job():
    queue = create_queue(2)
    paused_job = queue.submit_job(create_background_job(object, min_idle_seconds=60))
    assert queue.submit_job(create_background_job(lambda: 1)).future.result(timeout=5) == 1
    assert not paused_job.future.done()
    queue.cancel_job(paused_job)
    assert isinstance(paused_job.future.exception(timeout=5), CancelledError)


def test_replace_prefetch_jobs_stops_running_pass(start_background_pass):
    queue = create_queue(2)
    stale_job, continue_event = start_background_pass(queue)
    new_job = create_background_job(lambda: 1)
    queue.replace_prefetch_jobs([new_job])
    continue_event.set()
    assert new_job.future.result(timeout=5) == 1
    assert isinstance(stale_job.future.exception(timeout=5), CancelledError)
