import shutil
import tracemalloc

import numpy as np
import pytest

import vitcore
from vitcore import InputError
from vitcore.analysis.export import export_tensors
from vitcore.checkpoints.files import is_mapped
from vitcore.checkpoints.hub import resolve_checkpoint
from vitcore.model.weights import iter_arrays
from vitui.server.memory import JOB_KINDS, MB, MemoryBudget, estimate_job_bytes
from vitui.server.models import get_model_loader
from vitui.server.options import DEFAULT_MEMORY_MB


def allocate_array(size_mb):
    return np.zeros(size_mb * MB, np.uint8)


def test_evict_for_removes_entries_by_size_times_idle_time_and_progress_last():
    budget, evicted_keys = MemoryBudget(100 * MB), []
    cache = budget.create_cache()
    for cache_key, kind, size_mb, idle_seconds in [
        ("progress", "progress", 10, 9000),
        ("just read", "upload", 5, 9000),
        ("small and old", "result", 1, 3000),
        ("large and recent", "upload", 8, 1000),
        ("large and old", "result", 8, 2000),
    ]:
        cache.put(cache_key, b"x", kind, size_mb * MB)
        cache.entries[cache_key].last_access_time -= idle_seconds
    cache.get("just read")
    while previous_keys := set(cache.entries):
        budget.evict_for(int(0.8 * budget.limit_bytes) - budget.count_used_bytes().total() + 1)
        [evicted_key] = previous_keys - set(cache.entries)
        evicted_keys.append(evicted_key)
    assert evicted_keys == [
        "large and old",
        "large and recent",
        "small and old",
        "just read",
        "progress",
    ]


def test_evict_for_uploads_over_their_fraction_keeps_results():
    budget = MemoryBudget(100 * MB)
    budget.shared_cache.put("result", b"x", "result", 10 * MB)
    for cache_key in range(30):
        budget.shared_cache.put(cache_key, b"x", "upload", MB)
    budget.evict_for(0)
    assert budget.count_used_bytes() == {"result": 10 * MB, "upload": 18 * MB}


def test_evict_for_oversized_request_raises_without_evicting():
    budget = MemoryBudget(50 * MB)
    budget.shared_cache.put("result", allocate_array(1))
    with pytest.raises(InputError, match="--memory-mb"):
        budget.evict_for(51 * MB)
    assert "result" in budget.shared_cache.entries


def test_evict_for_many_images_frees_memory_for_largest_heic():
    budget = MemoryBudget(DEFAULT_MEMORY_MB * MB)
    session_caches = [budget.create_cache() for _ in range(500)]
    for session_cache in session_caches:
        session_cache.put("image", allocate_array(1), "upload")
    budget.evict_for(48_800_000 * 9)
    assert budget.count_used_bytes().total() + 48_800_000 * 9 <= budget.limit_bytes


def test_cached_results_stay_within_budget_fraction_and_are_read_only():
    budget = MemoryBudget(100 * MB)
    for cache_key in range(30):
        cached_value = budget.shared_cache.put(cache_key, {"nested": (allocate_array(1),)})
    budget.evict_for(0)
    assert (
        15 * MB < budget.count_used_bytes().total() <= 20 * MB
        and not cached_value["nested"][0].flags.writeable
    )


@pytest.mark.parametrize("resolution", [224, 448])
@pytest.mark.parametrize(
    "job_function",
    [
        vitcore.Model.run,
        vitcore.survey_attention,
        vitcore.residual_stream,
        vitcore.explain,
        export_tensors,
    ],
)
def test_estimate_job_bytes_exceeds_measured_peak(
    small_model, coffee_image, resolution, job_function
):
    pixels = small_model.prepare(coffee_image, resolution)
    extra_arguments = [0] if job_function is vitcore.explain else []
    tracemalloc.start()
    job_function(small_model, pixels, *extra_arguments)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < estimate_job_bytes(
        small_model, small_model.get_grid(pixels).token_count, JOB_KINDS.get(job_function, "pass")
    )


def test_model_loader_checkpoint_overwritten_keeps_mapped_weights(
    restart_app, tmp_path, coffee_image
):
    checkpoint_directory = shutil.copytree(resolve_checkpoint("vit-tiny"), tmp_path / "custom")
    restart_app("--model", checkpoint_directory)
    model = get_model_loader("custom").future.result()
    (checkpoint_directory / "model.safetensors").write_bytes(b"overwritten")
    assert set(map(is_mapped, iter_arrays(model.weights.blocks))) == {True}
    pixels, hub_model = model.prepare(coffee_image), vitcore.load("vit-tiny")
    assert model.run(pixels).logits == pytest.approx(hub_model.run(pixels).logits, abs=1e-4)
    assert set(map(is_mapped, iter_arrays(hub_model.weights.blocks))) == {True}
