"""Warm-up: the real pages run without a browser, which fills the shared cache."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

from vitcore.checkpoints.hub import is_cached
from vitui.app.layout.navigation import PAGE_SPECS, PAGE_SPECS_BY_SLUG
from vitui.server import options, sessions
from vitui.server.jobs import SessionUsage, get_job_queue
from vitui.server.models import get_model_loader

WARM_UP_IDLE_SECONDS = 3  # longer than the interval between the gestures of an active user
_POLL_INTERVAL_SECONDS = 0.25


class FirstPageMiddleware:
    """ASGI middleware that runs the first requested page while the browser loads its scripts."""

    def __init__(self, app: Any) -> None:
        self._app = app
        self._task: asyncio.Task[None] | None = None

    async def __call__(self, scope: Mapping[str, Any], receive: Any, send: Any) -> None:
        if not self._task and b"text/html" in dict(scope.get("headers", ())).get(b"accept", b""):
            slug = scope["path"].rstrip("/").rpartition("/")[2]
            page_run = sessions.run_headless_page(
                _get_url_path(slug), scope["query_string"].decode("latin-1"), SessionUsage()
            )
            self._task = asyncio.create_task(page_run)
        await self._app(scope, receive, send)


def _get_url_path(slug: str) -> str:
    return slug if slug in PAGE_SPECS_BY_SLUG and slug != PAGE_SPECS[0].slug else ""


async def run_all_pages() -> None:
    """Run each page at its default settings, while the server is idle."""
    loader = get_model_loader(next(iter(options.get_model_specs())))
    usage = SessionUsage(min_idle_seconds=WARM_UP_IDLE_SECONDS)
    for page_spec in PAGE_SPECS:
        model_name = page_spec.preferred_model
        if model_name and not options.has_custom_model() and not is_cached(model_name):
            continue  # only a user's visit starts the download
        while not loader.future.done() or get_job_queue().get_idle_seconds() < WARM_UP_IDLE_SECONDS:
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
        await sessions.run_headless_page(_get_url_path(page_spec.slug), "", usage)


@asynccontextmanager
async def run_in_background() -> AsyncIterator[None]:
    task = asyncio.create_task(run_all_pages())
    try:
        yield
    finally:
        task.cancel()
