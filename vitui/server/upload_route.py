"""The HTTP route through which a tab sends everything. The client is `js/upload_client.js`.

A request is one line of JSON, then the content: URLs get logged, and a proxy may drop custom
headers and Content-Length. A response is one line of JSON with the manifest's changes, then the
copy that the tab must store, if that differs from what it sent.
"""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import nullcontext
from functools import partial
from http import HTTPStatus
from typing import Any

from vitcore import InputError
from vitui.server import internals, sessions
from vitui.server.upload_limit import UploadLimiter
from vitui.server.upload_receiver import PARSE_ERRORS, SET_CATEGORIES, UploadReceiver, UploadRequest

ROUTE_PATH = "/_vit/upload"
_MAX_METADATA_BYTES = 64 * 1024
_METADATA_TIMEOUT_SECONDS = 5


def create_route() -> Any:
    return internals.create_post_route(ROUTE_PATH, partial(handle_upload, UploadLimiter()))


async def handle_upload(
    limiter: UploadLimiter, chunks: AsyncIterator[bytes]
) -> tuple[HTTPStatus, bytes]:
    """Return the status and body of the response. The body of an error is a message."""
    try:
        async with asyncio.timeout(_METADATA_TIMEOUT_SECONDS):
            metadata_line, content_chunks = await _read_line(chunks)
        request = UploadRequest.from_json(metadata_line)
        session = sessions.find_session(request.session_id)
        if not session or not (session.upload_store.manifest.is_loaded or request.kind == "sync"):
            return HTTPStatus.CONFLICT, b"session_id is unknown, or has no manifest yet."
        store = session.upload_store
        removal_count = store.removal_counts[request.category]
        receiver = UploadReceiver(store, session.usage, request, removal_count)
        is_set_file = request.kind == "file" and request.category in SET_CATEGORIES
        async with (
            limiter.read_body(
                content_chunks, request.content_bytes, request.is_retry, session.is_connected
            ) as content,
            limiter.set_file_semaphore if is_set_file else nullcontext(),
        ):
            result, stored_copy = await receiver.receive_content(content)
    except InputError as error:
        return HTTPStatus.UNPROCESSABLE_CONTENT, str(error).encode()
    except PARSE_ERRORS:
        return HTTPStatus.BAD_REQUEST, b"The body must be a line of JSON, then its content."
    if request.kind in ("listing", "file", "lost") or not request.version:
        store.edit_count += 1
    changes = store.manifest.serialize_changes(request.version) | {"edit_count": store.edit_count}
    return HTTPStatus.OK, json.dumps(changes | result).encode() + b"\n" + stored_copy


async def _read_line(chunks: AsyncIterator[bytes]) -> tuple[bytes, AsyncIterator[bytes]]:
    """Return the first line of `chunks`, and the chunks after it."""
    head = b""
    while b"\n" not in head and len(head) < _MAX_METADATA_BYTES:
        if not (chunk := await anext(chunks, None)):
            break
        head += chunk
    line, _, remainder = head.partition(b"\n")

    async def iter_content() -> AsyncIterator[bytes]:
        if remainder:
            yield remainder
        async for chunk in chunks:
            yield chunk

    return line, iter_content()
