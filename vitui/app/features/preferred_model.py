"""A page's preferred model, which it runs if neither the user nor the host has chosen one.

It is a default and never a stored choice, so other pages and the URL are unaffected.
"""

from concurrent.futures import wait

import streamlit as st

from vitcore.checkpoints.hub import is_cached
from vitui.app.features import model_loading
from vitui.app.state import settings
from vitui.server import options
from vitui.server.models import get_model_loader


def is_applicable(model_name: str) -> bool:
    """Return whether `model_name`, a page's preferred model or "", is this run's default."""
    return (
        bool(model_name)
        and not options.has_custom_model()
        and settings.MODEL.value not in options.get_model_specs()
        and model_name != settings.SECOND_MODEL.value  # a link compares it with the usual default
    )


def select_default_model(model_name: str) -> str:
    """Return `model_name` if it is applicable and loaded, or else "". Never wait for a download."""
    if not is_applicable(model_name):
        return ""
    future = get_model_loader(model_name).future
    if not future.done() and is_cached(model_name):
        wait([future], timeout=model_loading.LOAD_TIMEOUT_SECONDS)
    return model_name if future.done() and future.exception() is None else ""


def render_fallback_notice(model_name: str, fallback_name: str) -> None:
    """Say why `fallback_name` runs instead of `model_name`, and rerun when that has loaded."""
    if model_loading.has_load_failed(model_name):
        st.warning(f"**{model_name}** could not be loaded, so this page runs **{fallback_name}**.")
        with st.container(horizontal=True, vertical_alignment="center"):
            model_loading.render_retry_button(model_name)
            st.text(str(get_model_loader(model_name).future.exception()), width="stretch")
    else:
        st.info(f"This page runs **{fallback_name}** until **{model_name}** has loaded.")
        model_loading.render_progress(get_model_loader(model_name))
