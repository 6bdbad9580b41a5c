"""A page's image and model, and cached job execution on them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any

from vitcore import Answer, Grid, InputError, Model
from vitcore.arrays import Array
from vitcore.images.preprocess import PreprocessConfig
from vitcore.model.head import Head
from vitcore.model.weights import make_placeholder
from vitui.app.state.coordinates import PatchCoordinates
from vitui.server import file_requests, sessions, source_images
from vitui.server.cache import Cache
from vitui.server.cache_keys import CacheKey, CacheKeyRegistry
from vitui.server.image_sets import DatasetImage
from vitui.server.jobs import Job, SessionUsage, get_job_queue
from vitui.server.memory import JOB_KINDS, JobKind, estimate_job_bytes, get_memory_budget
from vitui.server.models import ModelLoader
from vitui.server.sessions import Session
from vitui.server.source_images import SourceImage
from vitviz.prepared_image import PreparedImage

_PREFETCH_IDLE_SECONDS = 0.1  # lets a browser on the same machine paint the page first
_UPLOAD_WINDOW_SIZE = 4


@dataclass(frozen=True)
class PageContext:
    model_loader: ModelLoader
    image: SourceImage
    resolution: int | None = None
    is_uncropped: bool = False
    session: Session = field(kw_only=True)  # a shallow copy, taken when the context was created
    model_override: tuple[Model, CacheKey] | None = None  # the base model with a custom head
    has_extended_token_limit: bool = False  # for contexts that run only plain forward passes
    key_registry: CacheKeyRegistry = field(default_factory=CacheKeyRegistry)

    @property
    def model(self) -> Model:
        if self.model_override:
            return self.key_registry.register_value(*self.model_override)
        return self.base_model

    @property
    def base_model(self) -> Model:
        """The model with the checkpoint's head. Head-independent jobs use it to share results."""
        return self.key_registry.register_value(
            self.model_loader.future.result(), CacheKey(("model", self.model_loader.name))
        )

    @property
    def registered_image(self) -> SourceImage:
        """`image`, registered as a valid argument for `run_job`."""
        cache_key = CacheKey(("image", self.image.content_key), is_private=not self.image.is_sample)
        return self.key_registry.register_value(self.image, cache_key)

    @cached_property
    def preprocess_config(self) -> PreprocessConfig:
        return self.model.resolve_preprocess_config(
            make_placeholder(*self.image.size, 3), self.resolution, self.is_uncropped
        )

    @cached_property
    def grid(self) -> Grid:
        return self.model.get_grid(make_placeholder(*self.preprocess_config.input_size, 3))

    @cached_property
    def coordinates(self) -> PatchCoordinates:
        height, width = self.image.size
        left, top, right, bottom = self.preprocess_config.compute_box(height, width)
        crop_box = left / width, top / height, right / width, bottom / height
        return PatchCoordinates(self.image.content_key, crop_box, self.grid)

    @cached_property
    def prepared_image(self) -> PreparedImage:
        return self.run_job(
            source_images.prepare_source_image,
            self.base_model,
            self.registered_image,
            self.resolution,
            self.is_uncropped,
        )

    @cached_property
    def pixels(self) -> Array:
        call_key = self.key_registry.build_call_key(
            source_images.prepare_source_image,
            (self.base_model, self.registered_image, self.resolution, self.is_uncropped),
        )
        return self.key_registry.register_value(
            self.prepared_image.pixels, replace(call_key, parts=(call_key.parts, "pixels"))
        )

    @property
    def answer(self) -> Answer:
        answer = self.run_job(Model.answer, self.base_model, self.pixels)
        return self.model.classify_embedding(answer.embedding) if self.model_override else answer

    def with_head(self, head: Head) -> PageContext:
        cache_key = self.key_registry.build_call_key(Model.with_head, (self.base_model, head))
        return replace(self, model_override=(self.base_model.with_head(head), cache_key))

    def register_dataset_image(self, image: DatasetImage) -> DatasetImage:
        """Register `image` as a valid argument for `run_job`, and return it."""
        cache_key = CacheKey(("dataset image", image.content_key, image.name), image.is_private)
        return self.key_registry.register_value(image, cache_key)

    def with_resolution(self, resolution: int | None) -> PageContext:
        """Return a copy with `resolution` rounded to the nearest multiple of the patch size."""
        patch_size = self.model.patch_size
        if resolution:
            resolution = max(1, round(resolution / patch_size)) * patch_size
        return replace(self, resolution=resolution)

    def can_run_job(self, job_kind: JobKind = "pass") -> bool:
        return self.model_loader.can_run_job(
            self.grid.token_count, job_kind, self.has_extended_token_limit
        )

    def is_lightweight_job(self, job_kind: JobKind = "pass") -> bool:
        return self.model_loader.is_lightweight_job(self.preprocess_config.input_size, job_kind)

    def register_private_value[T](self, value: T, digest: str) -> T:
        """Register a user's array, head or text as an argument for `run_job`, and return it."""
        cache_key = CacheKey(("private value", digest), is_private=True)
        return self.key_registry.register_value(value, cache_key)

    def run_job[*Ts, T](self, function: Callable[[*Ts], T], /, *arguments: *Ts) -> T:
        """Return `function(*arguments)`, from the cache or through the job queue.

        Each argument must be a plain value, a registered value (such as `model` or `pixels`) or an
        earlier result. The result is cached for all sessions unless it derives from an upload.
        """
        return self.run_jobs(function, [arguments])[0]

    def run_jobs[T](
        self,
        function: Callable[..., T],
        argument_tuples: Sequence[tuple[Any, ...]],
        progress_label: str = "",
    ) -> list[T]:
        """Return the `run_job` result for each of `argument_tuples`, computed in parallel.

        With `progress_label`, call this inside `st.empty()`.
        """
        self._validate_token_count()
        cache_keys = [
            self.key_registry.build_call_key(function, arguments) for arguments in argument_tuples
        ]
        results_by_key = {
            cache_key: self._select_cache(cache_key.is_private).get(cache_key.parts)
            for cache_key in cache_keys
        }
        pending_calls = {
            cache_key: arguments
            for cache_key, arguments in zip(cache_keys, argument_tuples)
            if results_by_key[cache_key] is None
        }
        if pending_calls:
            jobs = (
                self._create_job(cache_key, function, arguments, self.session.usage)
                for cache_key, arguments in zip(
                    pending_calls, _load_uploads([*pending_calls.values()])
                )
            )
            # Jobs hold their uploads outside the budget, so only a few exist at once.
            max_pending_count = (
                _UPLOAD_WINDOW_SIZE if _list_file_keys(pending_calls.values()) else 0
            )
            results = sessions.wait_for_jobs(
                jobs, len(pending_calls), progress_label, max_pending_count
            )
            results_by_key.update(zip(pending_calls, results))
        return [
            self.key_registry.register_value(results_by_key[cache_key], cache_key)
            for cache_key in cache_keys
        ]

    def defer_call[*Ts, T](self, function: Callable[[*Ts], T], *arguments: *Ts) -> Callable[[], T]:
        """Return an argument for `run_job`, which the job calls to get `function(*arguments)`.

        That value is cached as an intermediate. The page never holds it, and a job whose result is
        cached does not need it.
        """
        cache_key = self.key_registry.build_call_key(function, arguments)
        cache = self._select_cache(cache_key.is_private)

        def get_value() -> T:
            if (value := cache.get(cache_key.parts)) is not None:
                return value
            return cache.put(cache_key.parts, function(*arguments), "intermediate")

        return self.key_registry.register_value(get_value, cache_key)

    def get_cached_result[T](self, function: Callable[..., T], *arguments: Any) -> T | None:
        """Return the cached result of `function(*arguments)`, or None on a cache miss."""
        cache_key = self.key_registry.build_call_key(function, arguments)
        return self._select_cache(cache_key.is_private).get(cache_key.parts)

    def prefetch_jobs(self, calls: Iterable[partial[Any]]) -> None:
        """Queue `calls` to run in order while the server is idle, without waiting for them."""
        usage = SessionUsage(min_idle_seconds=_PREFETCH_IDLE_SECONDS)
        jobs = [
            self._create_job(
                self.key_registry.build_call_key(call.func, call.args), call.func, call.args, usage
            )
            for call in calls
            if self.get_cached_result(call.func, *call.args) is None
        ]
        get_job_queue().replace_prefetch_jobs(jobs)

    def _validate_token_count(self) -> None:
        token_count = self.grid.token_count
        token_limit = self.model_loader.get_token_limit(self.has_extended_token_limit)
        if token_count > token_limit:
            height, width = self.preprocess_config.input_size
            raise InputError(
                f"At {height}×{width} this is {token_count:,} tokens, and the limit for "
                f"{self.model.name} is {token_limit:,}. Choose a lower resolution."
            )

    def _select_cache(self, is_private: bool) -> Cache:
        if is_private:
            return self.session.result_cache
        return get_memory_budget().shared_cache

    def _create_job(
        self,
        cache_key: CacheKey,
        function: Callable[..., Any],
        arguments: tuple[Any, ...],
        usage: SessionUsage,
    ) -> Job:
        cache = self._select_cache(cache_key.is_private)
        job_kind = JOB_KINDS.get(function, "pass")
        return Job(
            lambda: cache.put(cache_key.parts, function(*arguments)),
            estimate_job_bytes(self.model, self.grid.token_count, job_kind),
            usage,
            job_kind == "decode" or self.is_lightweight_job(job_kind),
            (id(cache), cache_key.parts),
        )


def request_uploads(argument_tuples: Iterable[tuple[Any, ...]]) -> None:
    """Ask the tab for the uploads in `argument_tuples` that are not cached, without waiting."""
    file_requests.fetch_files((), _list_file_keys(argument_tuples))


def _list_file_keys(argument_tuples: Iterable[tuple[Any, ...]]) -> list[str]:
    arguments = chain.from_iterable(argument_tuples)
    return [
        item.content_key for item in arguments if isinstance(item, DatasetImage) and not item.file
    ]


def _load_uploads(argument_tuples: Sequence[tuple[Any, ...]]) -> Iterator[tuple[Any, ...]]:
    """Yield each of `argument_tuples`, with the stored copy of each uploaded image in it."""
    for index, arguments in enumerate(argument_tuples):
        if index % _UPLOAD_WINDOW_SIZE == 0:
            request_uploads(argument_tuples[index : index + 2 * _UPLOAD_WINDOW_SIZE])
        files = file_requests.fetch_files(_list_file_keys([arguments]))
        yield tuple(
            replace(item, file=files[item.content_key]) if _list_file_keys([(item,)]) else item
            for item in arguments
        )
