"""The server's memory budget, and memory estimates for each kind of job."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any, Literal
from weakref import WeakSet

import streamlit as st

import vitcore
from vitcore import InputError, Model
from vitcore.analysis.design import count_hidden_tensors
from vitcore.analysis.evidence import explain_class
from vitcore.analysis.export import export_tensors
from vitcore.analysis.hidden_states import count_recorded_bytes, read_answer
from vitcore.analysis.overview import compute_overview
from vitcore.checks.diagnosis import MAX_NPY_VALUES
from vitcore.checks.patch_faults import trace_patches
from vitui.server import dataset_jobs, example_jobs, image_sets, options, source_images
from vitui.server.cache import Cache, CacheEntry

MB = 2**20
DECODING_BYTES = 64 * MB  # for an image that is already downscaled
# By cache entry kind.
MAX_BUDGET_FRACTIONS = {"result": 0.2, "upload": 0.2, "progress": 0.35, "intermediate": 0.16}
_CACHE_LIMIT_FRACTION = 0.8  # caches leave the rest free, for the allocator's overhead
_EVICTION_TARGET_FRACTION = 0.9  # of an exceeded limit, so that not every job sorts the entries
JobKind = Literal["pass", "decode", "decode and pass", "record", "export", "check", "gradient"]

# Any other function is a "pass". A "record" job retains activations from every layer.
JOB_KINDS: dict[Callable[..., Any], JobKind] = {
    vitcore.survey_attention: "record",
    vitcore.residual_stream: "record",
    compute_overview: "record",
    export_tensors: "export",
    vitcore.explain: "gradient",
    explain_class: "gradient",
    read_answer: "gradient",
    source_images.prepare_source_image: "decode",
    source_images.build_example_tensor: "decode",
    image_sets.create_thumbnail: "decode",
    example_jobs.encode_thumbnail: "decode",
    example_jobs.fit_head_to_features: "decode and pass",
    example_jobs.score_features: "decode and pass",
    image_sets.load_source_image: "decode",
    dataset_jobs.compute_features: "decode and pass",
    dataset_jobs.score_variants: "decode and pass",
    dataset_jobs.embed_frame: "decode and pass",
    dataset_jobs.compute_masked_margins: "decode and pass",
    dataset_jobs.audit_features: "decode and pass",
    dataset_jobs.explain_frame: "gradient",
    dataset_jobs.compute_mean_image: "decode",
    source_images.check_input_tensor: "check",
    vitcore.gradient_sizes: "check",
    trace_patches: "check",
    vitcore.compare_inputs: "check",
}


def estimate_job_bytes(model: Model, token_count: int, job_kind: JobKind) -> int:
    """Return an upper bound on the bytes that a `job_kind` job uses for `token_count` tokens."""
    hidden_element_count = token_count * model.width  # per layer
    score_count = model.head_count * token_count**2  # attention scores per layer
    mlp = model.weights.blocks[0].mlp
    # The formulas are for the paper's MLP, which holds 8 values per feature of a token.
    mlp_scale = max(1, count_hidden_tensors(mlp) * mlp.hidden.weight.shape[1] / (8 * model.width))
    layer_element_count = round(mlp_scale * hidden_element_count)
    record_element_count = (
        12 * layer_element_count
        + 3 * model.depth * hidden_element_count
        + 2 * score_count
        + 5 * token_count**2
    )
    decoding_element_count = DECODING_BYTES // model.dtype.itemsize
    element_counts = {
        "pass": 16 * layer_element_count + 2 * score_count + 3 * token_count**2,
        "decode": decoding_element_count,
        "record": record_element_count,
        "export": record_element_count + 12 * MB,
        "check": decoding_element_count + 7 * MAX_NPY_VALUES,  # an array, indexed and sorted
        "gradient": 56 * layer_element_count  # two backward passes at once
        + model.depth * hidden_element_count
        + 7 * score_count
        + count_recorded_bytes(model, token_count) // model.dtype.itemsize,
    }
    element_counts["decode and pass"] = element_counts["decode"] + element_counts["pass"]
    overhead_bytes = 8 * MB + 100 * token_count * model.patch_size**2
    return element_counts[job_kind] * model.dtype.itemsize + overhead_bytes


class MemoryBudget:
    def __init__(self, limit_bytes: int) -> None:
        self.limit_bytes = limit_bytes
        self._caches: WeakSet[Cache] = WeakSet()
        self._lock = threading.Lock()
        self.shared_cache = self.create_cache()

    def create_cache(self) -> Cache:
        cache = Cache()
        with self._lock:
            self._caches.add(cache)
        return cache

    def count_used_bytes(self) -> Counter[str]:
        """Return the cached bytes by entry kind."""
        counters = [cache.bytes_by_kind for cache in self._list_caches()]
        totals = {
            kind: sum(item.get(kind, 0) for item in counters) for kind in MAX_BUDGET_FRACTIONS
        }
        return +Counter(totals)

    def evict_for(self, required_bytes: int) -> None:
        """Evict entries until `required_bytes` are free and `MAX_BUDGET_FRACTIONS` are satisfied.

        The order is descending size × idle time, because a small result, such as a prediction,
        costs as much to recompute as a large one. Raise `InputError` if they can never be free.
        """
        if required_bytes > self.limit_bytes:
            raise InputError(
                f"This needs about {required_bytes // MB:,} MB, and the server has "
                f"{self.limit_bytes // MB:,} MB to spare. Choose a smaller model, "
                "resolution or file. The host can allow more with --memory-mb."
            )
        bytes_by_kind, now = self.count_used_bytes(), time.monotonic()

        def should_evict(entry_kind: str, fraction: float = 1) -> bool:
            max_kind_bytes = fraction * MAX_BUDGET_FRACTIONS[entry_kind] * self.limit_bytes
            return (
                bytes_by_kind[entry_kind] > max_kind_bytes
                or bytes_by_kind.total() + required_bytes > _CACHE_LIMIT_FRACTION * self.limit_bytes
            )

        def get_eviction_rank(item: tuple[Cache, Hashable, CacheEntry]) -> tuple[int, float]:
            *_, entry = item
            kind_rank = {"intermediate": -1, "progress": 1}.get(entry.kind, 0)
            return kind_rank, entry.size_bytes * (entry.last_access_time - now)

        if not (exceeded_kinds := set(filter(should_evict, MAX_BUDGET_FRACTIONS))):
            return
        entries = [
            (cache, key, entry)
            for cache in self._list_caches()
            for key, entry in cache.entries.copy().items()
            if entry.kind in exceeded_kinds
        ]
        for cache, key, entry in sorted(entries, key=get_eviction_rank):
            if should_evict(entry.kind, _EVICTION_TARGET_FRACTION):
                cache.remove(key)
                bytes_by_kind[entry.kind] -= entry.size_bytes

    def _list_caches(self) -> list[Cache]:
        with self._lock:
            return list(self._caches)


@st.cache_resource(show_spinner=False)
def get_memory_budget() -> MemoryBudget:
    return MemoryBudget(options.get_options().memory_mb * MB)
