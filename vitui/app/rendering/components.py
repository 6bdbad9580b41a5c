"""Streamlit components that share one JavaScript bundle, built from `js/`.

Streamlit sends a component's script with every instance. So only the loader component contains
the bundle, and the others contain a stub that calls it. The loader's message never changes, so
Streamlit's message cache replaces it with a hash on reruns.
"""

import json
import secrets
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import streamlit as st

from vitui.app.state.session_state import get_session_state, get_settings_store
from vitviz.serialization import serialize_payload

_BUNDLE_SCRIPT = (Path(__file__).parents[1] / "static" / "app.min.js").read_text("utf-8")
_STUB_SCRIPT = """\
const ready = window.vitComponents ?? new Promise((done) => addEventListener("vit-ready", done));
export default async (args) => { await ready; window.vitComponents[args.name](args); };
"""


def register_component(component_name: str, **options: Any) -> Any:
    """Return the mount function of `component_name`. `options` are its `html` and `css`."""
    # Each Streamlit runtime has a separate registry, and registration is idempotent.
    return st.components.v2.component(component_name, js=_STUB_SCRIPT, **options)


def build_noop_callbacks(*state_names: str) -> dict[str, Any]:
    """Return an empty callback for each name: a component reports only values that have one."""
    return {f"on_{state_name}_change": _ignore_change for state_name in state_names}


def _ignore_change() -> None:
    pass


def load_client_scripts() -> None:
    """Mount the loader component, which runs the bundle once per page load."""
    st.components.v2.component("loader", js=_BUNDLE_SCRIPT)(key="invisible loader")


def acknowledge_widget_values(run_phase: str) -> None:
    """Send the browser the widget values and the URL that the server has by `run_phase`.

    After "start", render nothing if they are unchanged. So call this last in its container.
    """
    store, component_key = get_settings_store(), f"invisible {run_phase}"
    payload = {
        "store_id": store.store_id,
        "entry": store.history.describe_entry(store.query_params),
        **store.get_acknowledged_values(),
    }
    if run_phase != "start" and payload == get_session_state().last_acknowledgment:
        return
    get_session_state().last_acknowledgment = payload
    store.update_url()
    register_component("acknowledgment")(
        key=component_key,
        # Not a dict, for which Streamlit imports pandas to look for data frames.
        data=json.dumps(payload | {"timestamp": time.time(), "run_phase": run_phase}).encode(),
        on_entry_change=partial(_handle_message, component_key, "entry"),
        on_confirmed_change=partial(_handle_message, component_key, "confirmed"),
    )


def _handle_message(component_key: str, message_name: str) -> None:
    message = st.session_state[component_key].get(message_name)
    if message_name == "entry":
        get_settings_store().history.request_entry(message)
    else:
        get_settings_store().confirm_widget_value(str(message).partition("--")[0], str(message))


def render_save_button(label: str, key: str, **options: Any) -> str:
    """Render a button, and return its pending click's ID for `send_download`, or "" if none.

    A click is pending until a run completes. `if st.button(...)` loses it to any rerun.
    """
    st.button(label, key=key, on_click=_record_click, args=[key], **options)
    return get_session_state().pending_click_ids.get(key, "")


def _record_click(button_key: str) -> None:
    get_session_state().pending_click_ids[button_key] = secrets.token_hex()


def send_download(filename: str, file_bytes: bytes, click_id: str) -> None:
    """Download `file_bytes` once per `click_id`. `st.download_button` would use a public URL."""
    payload = {
        "download_id": click_id,
        "name": filename,
        "file": np.frombuffer(file_bytes, np.uint8),
    }
    register_component("download")(
        key=f"invisible download {filename[-3:]}", data=serialize_payload(payload)
    )
