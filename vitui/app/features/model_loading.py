"""UI for model loading: download confirmation, progress and errors."""

from concurrent.futures import wait

import streamlit as st

from vitui.app.state.error_box import render_error
from vitui.server import models
from vitui.server.memory import MB
from vitui.server.models import ModelLoader, get_model_loader

LOAD_TIMEOUT_SECONDS = 2.5  # long enough to load cached weights without a progress bar


def wait_for_model(
    model_name: str, error_headline: str = "This model could not be loaded."
) -> ModelLoader | None:
    """Return the loader if the model has loaded. Otherwise render its status and return None."""
    if size_mb := models.get_unconfirmed_download_mb(model_name):
        st.markdown(
            f"**{model_name}** is not on this server yet. It is downloaded once, for everyone."
        )
        st.button(
            f"Download it ({size_mb} MB)",
            key=f"fetch {model_name}",
            type="primary",
            on_click=_start_download,
            args=[model_name],
        )
        return None
    loader = get_model_loader(model_name)
    if model_name != "toy":  # the toy model needs no download, so it has no progress bar
        is_downloading = loader.download_progress[0] > 0
        wait([loader.future], timeout=0 if is_downloading else LOAD_TIMEOUT_SECONDS)
        if not loader.future.done():
            render_progress(loader)
            return None
    if error := loader.future.exception():
        render_error(error_headline, error)
        render_retry_button(model_name)
        return None
    return loader


def find_loaded_model(model_name: str) -> ModelLoader | None:
    """Return the loader if the model has loaded. Neither wait nor render."""
    if models.get_unconfirmed_download_mb(model_name):
        return None
    loader = get_model_loader(model_name)
    return loader if loader.future.done() and not loader.future.exception() else None


def render_retry_button(model_name: str) -> None:
    st.button(
        "Try again", key=f"retry {model_name}", on_click=_clear_failed_loader, args=[model_name]
    )


def has_load_failed(model_name: str) -> bool:
    if models.get_unconfirmed_download_mb(model_name):
        return False
    future = get_model_loader(model_name).future
    return future.done() and future.exception() is not None


def _start_download(model_name: str) -> None:
    get_model_loader(model_name)


def _clear_failed_loader(model_name: str) -> None:
    if has_load_failed(model_name):  # another session may have retried already
        get_model_loader.clear(model_name)


@st.fragment(run_every=0.5)
def render_progress(loader: ModelLoader) -> None:
    if loader.future.done():
        st.rerun()
    downloaded_bytes, total_bytes = loader.download_progress
    if total_bytes > MB:
        st.progress(
            min(1.0, downloaded_bytes / total_bytes),
            f"Downloading the model, once: {downloaded_bytes // MB} of {total_bytes // MB} MB",
        )
    else:
        st.progress(0.0, "Fetching the model…")
