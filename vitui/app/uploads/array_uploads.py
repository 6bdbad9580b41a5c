"""Uploaded .npy files for the Check my code page."""

import json
import math
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np
import streamlit as st

from vitcore.arrays import Array
from vitcore.checks.diagnosis import MAX_NPY_MB
from vitcore.checks.probe import PatchifyProbe
from vitui.app.compute.page_context import PageContext
from vitui.app.state.error_box import render_error
from vitui.app.uploads import file_uploads
from vitui.app.uploads.file_uploads import get_upload_store
from vitui.server import file_requests
from vitui.server.memory import MB
from vitui.server.upload_receiver import ARRAY_READERS, PARSED_BYTES_PER_FILE_BYTE

_MAX_ABS_PIXEL_VALUE = 1e9


@dataclass(frozen=True)
class ArrayUpload:
    name: str
    content_key: str
    array: Array
    probe: PatchifyProbe | None  # the probe that was selected at upload time


def render_array_uploader(
    category: str, example_name: str, probe: PatchifyProbe | None = None
) -> ArrayUpload | None:
    """Render the uploader, and return the last accepted .npy file, or None.

    A rejected file does not replace it. While another example is selected than at its upload, it is
    kept but not returned.
    """
    file_uploads.render_uploader(category, "Drop out.npy here")
    store = get_upload_store()
    if not (entry := next(iter(store.get_files(category).values()), None)):
        return None
    if store.get_choice(category, "example") is None:
        set_array_probe(category, probe)
        _show_file(category, example_name)
        st.rerun()  # sends the tab these choices
    if store.get_choice(category, "example") != example_name:
        return None
    job_bytes = PARSED_BYTES_PER_FILE_BYTE * MAX_NPY_MB * MB
    array = file_requests.load_file(entry.value, ARRAY_READERS[category], job_bytes)
    if probe_fields := json.loads(store.get_choice(category, "probe") or "null"):
        probe = PatchifyProbe(**probe_fields | {"image_size": tuple(probe_fields["image_size"])})
    return ArrayUpload(entry.path, entry.value, array, probe)


def render_array_status(
    category: str, upload: ArrayUpload | None, example_name: str, input_description: str
) -> bool:
    """Render the source of the checked array, and return True.

    After a rejected upload, render the error and return False: a diagnosis would be misleading.
    """
    has_file = bool(get_upload_store().get_files(category))
    render_back_button = partial(
        st.button, key=f"back {category}", on_click=_show_file, args=(category, example_name)
    )
    if failures := [*get_upload_store().manifest.get_entries(category, "skipped").values()]:
        message = f"{failures[-1].name}: {failures[-1].value}"
        render_error("That file was not used, so nothing has been checked.", message)
        render_back_button("Back to my last file" if has_file else "Back to the example")
        return False
    with st.container(horizontal=True, vertical_alignment="center"):
        st.badge("Your file" if upload else "An example", color="blue" if upload else "gray")
        source_name = upload.name if upload else f"Our “{example_name}” code"
        st.text(f"{source_name}, on {input_description}")
        if upload:
            file_uploads.render_remove_button("Remove", category)
        elif has_file:
            render_back_button("Back to my last file")
    return True


def _show_file(category: str, example_name: str) -> None:
    manifest = get_upload_store().manifest
    manifest.remove_entries(manifest.get_entries(category, "skipped").values())
    get_upload_store().set_choice(category, "example", example_name)


def set_array_probe(category: str, probe: PatchifyProbe | None) -> None:
    get_upload_store().set_choice(category, "probe", json.dumps(probe and asdict(probe)))


def has_upload_error(category: str) -> bool:
    """Return True if the last file uploaded to `category` was rejected."""
    return bool(get_upload_store().manifest.get_entries(category, "skipped"))


def resize_context_to_input(pixels: Array, context: PageContext) -> PageContext | None:
    """Return `context` at a resolution whose memory estimate covers `pixels`, of shape (H, W, C).

    Return None if the model cannot run on `pixels`.
    """
    height, width, channel_count = pixels.shape
    patch_size = context.model.patch_size
    resolution = math.ceil(math.sqrt(height * width) / patch_size) * patch_size
    resized_context = context.with_resolution(resolution)
    has_valid_values = np.abs(pixels).max() < _MAX_ABS_PIXEL_VALUE  # False for NaN too
    has_valid_shape = (
        channel_count == context.model.channel_count
        and height % patch_size == 0
        and width % patch_size == 0
    )
    if resized_context.can_run_job() and has_valid_values and has_valid_shape:
        return resized_context
    return None
