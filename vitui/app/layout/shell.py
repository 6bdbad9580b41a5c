"""The frame around every page: navigation, URL state, sidebar and top-level error handling."""

import streamlit as st

from vitui.app.layout import sidebar
from vitui.app.layout.navigation import PageSpec, render_navigation
from vitui.app.rendering import components
from vitui.app.rendering.messages import catch_input_errors
from vitui.app.state import settings
from vitui.app.state.session_state import get_session_state, get_settings_store
from vitui.app.uploads import file_uploads
from vitui.server import internals, sessions


def render_app() -> None:
    page, page_spec = render_navigation()
    _open_history_entry(page_spec, page.url_path)
    components.load_client_scripts()
    components.acknowledge_widget_values("start")
    get_session_state().status_placeholder = st.container(key="queue-status").empty()
    with sessions.limit_concurrent_pages():
        file_uploads.sync_with_tab()
        sidebar.render_inputs(page_spec.preferred_model)
        with st.sidebar:  # a new upload, before the slow jobs
            components.acknowledge_widget_values("sidebar")
        get_session_state().page_slug = page_spec.slug
        get_session_state().is_shell_rendered = True
        with catch_input_errors():
            page.run()
        get_session_state().pending_click_ids.clear()


def ensure_shell() -> None:
    """Run `render_app` and stop, unless it has started the calling page.

    Streamlit skips app.py when a new server's first request is for a page's URL.
    """
    if not get_session_state().is_shell_rendered:
        render_app()
        st.stop()
    get_session_state().is_shell_rendered = False


def _open_history_entry(page_spec: PageSpec, page_path: str) -> None:
    """Load the page's and the sidebar's settings in a new session, and on Back or Forward."""
    store = get_settings_store()
    has_arrived = not store.url_keys or internals.is_history_navigation()
    url_params = st.query_params.to_dict() if has_arrived else None
    query_params = store.history.open_page(page_path, store.query_params, url_params)
    url_settings = settings.SIDEBAR_SETTINGS + settings.SETTINGS_BY_PAGE[page_spec.slug]
    store.url_keys = tuple(setting.key for setting in (*url_settings, settings.PREDICTION))
    if query_params is not None:
        store.load_query_params(query_params, store.url_keys)
