"""Requests to a session's tab for the uploaded files that the server does not have."""

import secrets
import time
from collections.abc import Callable, Collection, Sequence

import streamlit as st

from vitui.server import sessions

# On a busy server, a request takes seconds to reach the tab, and a rerun would discard it.
_REPEAT_INTERVAL_SECONDS, _TIMEOUT_SECONDS = 2, 30
_MIN_POLL_SECONDS, _MAX_POLL_SECONDS = 0.005, 0.1
_MAX_REPEATED_KEY_COUNT = 4
_REQUEST_SCRIPT = """\
export default ({ data }) => { dispatchEvent(new CustomEvent("vit-request", { detail: data })); };
"""


def fetch_files(file_keys: Collection[str], next_keys: Sequence[str] = ()) -> dict[str, bytes]:
    """Return the files `file_keys`, from the cache or the tab. Also request `next_keys` ahead.

    A timeout reruns the script, which lets a waiting page run first.
    """
    session = sessions.get_session()
    cache = session.upload_store.cache
    files = {key: cache.get((key, None)) for key in file_keys}
    missing_keys = [key for key in (*file_keys, *next_keys) if not cache.get((key, None))]
    if new_keys := [key for key in missing_keys if key not in session.requested_file_keys]:
        _send_request(session, new_keys)
    start_time = request_time = time.monotonic()
    poll_seconds = _MIN_POLL_SECONDS
    while None in files.values():
        if time.monotonic() - start_time > _TIMEOUT_SECONDS:
            st.rerun()
        if time.monotonic() - request_time > _REPEAT_INTERVAL_SECONDS:
            if not session.upload_store.list_file_keys().issuperset(files):
                st.rerun()  # the tab has lost a file, or the user has removed it
            if request_time > start_time:
                sessions.release_page_slot()  # a stalled tab must not hold up other pages
            request_time = time.monotonic()  # a file may have been evicted again before its use
            session.status_placeholder.text("Waiting for this tab to send its files…")
            _send_request(session, [key for key, content in files.items() if not content])
        time.sleep(poll_seconds)
        poll_seconds = min(1.3 * poll_seconds, _MAX_POLL_SECONDS)
        sessions.get_session()  # Streamlit stops a superseded run here
        files = {key: content or cache.get((key, None)) for key, content in files.items()}
    if request_time > start_time:
        session.status_placeholder.empty()
    return files


def _send_request(session: sessions.Session, new_keys: Sequence[str]) -> None:
    # A request replaces the previous one, which the tab may not have received yet.
    recent_keys = session.requested_file_keys[-_MAX_REPEATED_KEY_COUNT:]
    session.requested_file_keys = [*dict.fromkeys([*recent_keys, *new_keys])]
    cached_keys = session.upload_store.cache.entries
    keys = [key for key in session.requested_file_keys if (key, None) not in cached_keys]
    with session.file_request_placeholder:
        mount_component = st.components.v2.component("file_request", js=_REQUEST_SCRIPT)
        mount_component(key=f"invisible {secrets.token_hex(4)}", data=keys)


def load_file[T](file_key: str, parse_file: Callable[[bytes], T], required_bytes: int) -> T:
    """Return `parse_file(file_bytes)` for the upload `file_key`, from the cache or from a job."""
    cache = sessions.get_session().upload_store.cache
    if (parsed_file := cache.get((file_key, parse_file))) is not None:
        return parsed_file
    file_bytes = fetch_files([file_key])[file_key]
    return sessions.submit_and_wait(
        lambda: cache.put((file_key, parse_file), parse_file(file_bytes), "upload"),
        required_bytes,
        is_lightweight=True,
    )
