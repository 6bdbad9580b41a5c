"""Typed per-session state. `st.session_state` holds this object and widget values only."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import streamlit as st

from vitui.app.state.coordinates import PatchCoordinates
from vitui.app.state.settings_store import SettingsStore
from vitui.server import sessions
from vitui.server.internals import DeltaGenerator
from vitui.server.live_training import TrainingRun
from vitui.server.source_images import SourceImage

type EditHandler = Callable[[PatchCoordinates, Any], None]


class SidebarInputs(NamedTuple):
    image: SourceImage
    model_name: str
    is_uncropped: bool


@dataclass
class FigureState:
    """A figure's state between runs. Excludes the `Figure`, whose arrays are not budgeted."""

    coordinates: PatchCoordinates | None = None
    edit_handlers: dict[str, list[EditHandler]] = field(default_factory=dict)  # by selection name
    last_edit_number: int = 0
    sent_digests: set[str] = field(default_factory=set)  # of the last payload's arrays
    resend_id: object = None  # the browser's last request to send them all again


@dataclass(eq=False, repr=False)
class SessionState(sessions.Session):
    """The server's `Session`, extended with the UI state."""

    settings_store: SettingsStore = field(default_factory=SettingsStore)
    clicked_setting_keys: set[str] = field(default_factory=set)
    figure_states: dict[str, FigureState] = field(default_factory=dict)  # by component key

    # Assigned by every script run
    page_slug: str = ""
    is_shell_rendered: bool = False
    last_acknowledgment: object = None
    sidebar_inputs: SidebarInputs | None = None
    explained_terms: set[str] = field(default_factory=set)
    preview_container: DeltaGenerator = field(init=False)
    model_options_container: DeltaGenerator = field(init=False)
    sidebar_message_placeholder: DeltaGenerator = field(init=False)

    missing_upload_cause: object = None  # the state in which a setting named a missing upload

    # Pages
    jigsaw_input_key: object = None  # the model and coordinates that Jigsaw last rendered
    pending_click_ids: dict[str, str] = field(default_factory=dict)  # by save button key
    pending_prediction: dict[str, Any] | None = None  # the browser's request, until it is applied
    last_prediction_id: int = 0
    is_qr_dialog_open: bool = False
    image_set_name: str | None = None
    training_run: TrainingRun | None = None
    training_error: str = ""
    fitted_set_hash: int = 0  # of the examples whose head Your labels shows
    is_training_timer_active: bool = False


def get_session_state() -> SessionState:
    """Return the current session's state, creating it on first use.

    A superseded script run can overlap the next run, and Streamlit stops it in this call. So call
    this again after any blocking call, instead of modifying a stored result.
    """
    if sessions.STATE_KEY not in st.session_state:
        sessions.register_session(SessionState())
    return st.session_state[sessions.STATE_KEY]


def get_settings_store() -> SettingsStore:
    return get_session_state().settings_store
