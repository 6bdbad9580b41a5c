"""Wrappers for every undocumented Streamlit API that the Python code uses.

`test_internals.py` tests each, and `requirements.txt` allows only versions that pass those tests.
The browser-side equivalents are in `app/js/streamlit.js` and `app/style.css`.
"""

import asyncio
import socket
import time
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import streamlit as st
import uvicorn
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from streamlit import config, delta_generator, net_util, runtime
from streamlit.components.v2.component_manager import BidiComponentManager
from streamlit.delta_generator import DeltaGenerator as DeltaGenerator
from streamlit.navigation.page import StreamlitPage as StreamlitPage
from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from streamlit.runtime.app_session import AppSession
from streamlit.runtime.scriptrunner import ScriptRunnerEvent, get_script_run_ctx
from streamlit.runtime.session_manager import SessionClient
from streamlit.web import cli

_IDLE_SECONDS = 0.02  # a longer gap between messages means that the run waits for a job
_MAX_DELAY_SECONDS = 0.2
_RECENT_RUN_COUNT = 3  # well below global.maxCachedMessageAge


def is_serving() -> bool:
    """Return True if the runtime exists: False while Streamlit imports app.py for its `st.App`."""
    return runtime.exists()


def run_streamlit(arguments: list[str]) -> None:
    config._config_options = None  # reading secrets parsed it, and a reparse warns of a change
    cli.main(arguments, prog_name="streamlit")


def read_secrets() -> dict[str, Any]:
    return st.secrets.to_dict() if st.secrets.load_if_toml_exists() else {}


def create_middleware(middleware_class: Callable[..., Any]) -> Middleware:
    return Middleware(middleware_class)


def create_post_route(path: str, handler: Callable[..., Awaitable[tuple[int, bytes]]]) -> Route:
    """Return a POST route that matches `path` under any base path.

    `handler(body_chunks)` returns the response's status code and body.
    """

    async def handle_request(request: Request) -> Response:
        try:
            status_code, response_body = await handler(request.stream())
        except ClientDisconnect, TimeoutError:
            status_code, response_body = 408, b""
        return Response(response_body, status_code, media_type="application/octet-stream")

    return Route("/{base:path}" + path.lstrip("/"), handle_request, methods=["POST"])


def is_builtin_upload(scope: Mapping[str, Any]) -> bool:
    """Return True if the ASGI `scope` is a request to the route of `st.file_uploader`."""
    return scope["type"] == "http" and "/_stcore/upload_file/" in scope["path"]


def skip_startup_scans() -> None:
    """Skip Streamlit's scans of installed packages for components, and of modules for a REPL."""
    BidiComponentManager.discover_and_register_components = lambda *_, **__: None  # type: ignore[method-assign]
    delta_generator._use_warning_has_been_displayed = True


def disable_nagle_algorithm() -> None:
    """Set TCP_NODELAY on the listening socket, from which each connection inherits it.

    asyncio sets it only if `socket.proto` is IPPROTO_TCP, and Streamlit's is 0. The end of each
    reply would then wait up to 40 ms for the browser's delayed ACK.
    """
    start_server = uvicorn.Server.startup

    async def start_without_delay(self: Any, sockets: list[socket.socket] | None = None) -> None:
        for listener in sockets or ():
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await start_server(self, sockets)

    uvicorn.Server.startup = start_without_delay  # type: ignore[method-assign]


def serialize_rerun_requests() -> None:
    """Hold a session's rerun request until the previous request's callbacks have run.

    Streamlit would stop that run at once and drop its click. With `runner.fastReruns` off, it
    merges two clicks on one button instead. No request waits for the script or its jobs.
    """
    request_rerun = AppSession.request_rerun
    locks = WeakKeyDictionary[AppSession, asyncio.Lock]()

    async def forward_request(session: Any, client_state: Any) -> None:
        async with locks.setdefault(session, asyncio.Lock()):
            while session._scriptrunner and _is_starting(session._scriptrunner._script_thread):
                await asyncio.sleep(0.001)
            buffer = _get_event_buffer(session)
            buffer.flush_events()  # a replaced run's events are ignored
            if client_state:  # the browser may expire an older message before this run's reply
                client_state.cached_message_hashes[:] = buffer.list_recent_hashes(client_state)
            request_rerun(session, client_state)

    def queue_request(self: AppSession, client_state: Any) -> None:
        self._event_loop.call_soon_threadsafe(
            asyncio.create_task, forward_request(self, client_state)
        )

    AppSession.request_rerun = queue_request  # type: ignore[method-assign]


def buffer_script_events() -> None:
    """Pass a run's messages to the event loop when the run ends or blocks, not one at a time.

    Each would wake the event loop, which competes with the script for the GIL.
    """

    def buffer_event(self: Any, sender: Any, event: ScriptRunnerEvent, **fields: Any) -> None:
        buffer = _get_event_buffer(self)
        if event == ScriptRunnerEvent.SCRIPT_STARTED:
            buffer.hashes_by_run.append(set())
        elif message := fields.get("forward_msg"):
            buffer.hashes_by_run[-1].add(message.ref_hash or message.hash)
        buffer.add_event(
            partial(self._handle_scriptrunner_event_on_event_loop, sender, event, **fields)
        )
        if event not in (ScriptRunnerEvent.SCRIPT_STARTED, ScriptRunnerEvent.ENQUEUE_FORWARD_MSG):
            self._call_soon_on_event_loop(buffer.flush_events)
        elif not buffer.is_polling:
            buffer.is_polling = True
            self._call_soon_on_event_loop(partial(buffer.poll_until_idle, time.monotonic()))

    AppSession._on_scriptrunner_event = buffer_event  # type: ignore[method-assign, assignment]


class _EventBuffer:
    """Script threads add events, and the event loop flushes them."""

    def __init__(self) -> None:
        self.is_polling = False
        self.hashes_by_run = deque([set[str]()], maxlen=_RECENT_RUN_COUNT)
        self._handlers = deque[Callable[[], None]]()
        self._last_event_time = 0.0

    def list_recent_hashes(self, client_state: Any) -> list[str]:
        """Return the browser's cached hashes that one of the last few runs has sent."""
        return list(set().union(*self.hashes_by_run) & set(client_state.cached_message_hashes))

    def add_event(self, handle_event: Callable[[], None]) -> None:
        self._last_event_time = time.monotonic()
        self._handlers.append(handle_event)

    def flush_events(self) -> None:
        while self._handlers:
            self._handlers.popleft()()

    def poll_until_idle(self, start_time: float) -> None:
        flush_time = min(self._last_event_time + _IDLE_SECONDS, start_time + _MAX_DELAY_SECONDS)
        if (delay_seconds := flush_time - time.monotonic()) > 0:
            asyncio.get_running_loop().call_later(delay_seconds, self.poll_until_idle, start_time)
            return
        self.is_polling = False  # before the flush, so that no event is left without a poll
        self.flush_events()


def _get_event_buffer(session: AppSession) -> _EventBuffer:
    return vars(session).setdefault("_vit_event_buffer", _EventBuffer())


def _is_starting(script_thread: Any) -> bool:
    context = getattr(script_thread, "streamlit_script_run_ctx", None)
    return script_thread.is_alive() and not (context and context.has_script_started)


class _HeadlessClient(SessionClient):
    def __init__(self) -> None:
        self.finished_event = asyncio.Event()

    def write_forward_msg(self, msg: ForwardMsg) -> None:
        if msg.HasField("script_finished") and msg.script_finished != msg.FINISHED_EARLY_FOR_RERUN:
            self.finished_event.set()


async def run_headless_session(session_id: str, url_path: str, query_string: str) -> None:
    """Run a page and its reruns in a new session, and discard its output."""
    server, client, request = runtime.get_instance(), _HeadlessClient(), BackMsg()
    request.rerun_script.page_name, request.rerun_script.query_string = url_path, query_string
    server.connect_session(client, user_info={}, session_id_override=session_id)
    try:
        server.handle_backmsg(session_id, request)
        await client.finished_event.wait()
    finally:
        server.close_session(session_id)


def get_internal_ip() -> str | None:
    return net_util.get_internal_ip()


def _get_script_context() -> Any:
    return get_script_run_ctx()


def get_session_id() -> str:
    return _get_script_context().session_id


def is_history_navigation() -> bool:
    return _get_script_context().is_history_navigation


def is_session_connected(session_id: str) -> bool:
    return runtime.get_instance().is_active_session(session_id)
