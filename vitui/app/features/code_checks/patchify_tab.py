"""The tab that checks a patchify function's output for the probe."""

from dataclasses import replace

import streamlit as st

from vitcore.checks import examples
from vitcore.checks.patch_faults import trace_patches
from vitcore.checks.probe import PatchifyProbe, get_default_probe_size
from vitui.app.compute.page_context import PageContext
from vitui.app.features.code_checks.diagnosis_alert import describe_source, render_diagnosis
from vitui.app.rendering.figure_component import render_figure
from vitui.app.rendering.glossary import render_markdown
from vitui.app.state import settings
from vitui.app.uploads import array_uploads
from vitviz.figures import checks as figures


def _render_probe_settings() -> PatchifyProbe:
    with st.container(horizontal=True):
        layout = settings.PROBE_LAYOUT.render_selectbox(width=130)
        patch_size = settings.PROBE_PATCH_SIZE.render_input()
        default_height = get_default_probe_size(patch_size, is_square=True)[0]
        height = settings.PROBE_IMAGE_HEIGHT.render_input(
            min_value=2 * patch_size, default=default_height, step=patch_size
        )
        channel_count = settings.PROBE_CHANNEL_COUNT.render_input()
    # Fixed-size code nearly always expects a square, so a custom height defaults to one.
    is_square = settings.USE_SQUARE_PROBE.render_toggle(default=height != default_height)
    if height % patch_size:
        height -= height % patch_size
        st.caption(f"Only whole patches count, so the probe is {height} pixels high.")
    return PatchifyProbe(
        patch_size,
        layout,
        (height, height if is_square else height + 2 * patch_size),
        channel_count,
    )


def render_patchify_tab(context: PageContext) -> None:
    result_column, input_column = st.columns([3, 2], gap="medium")
    with input_column:
        example_name = settings.PATCHIFY_EXAMPLE.render_selectbox(examples.PATCHIFY_EXAMPLES)
        render_markdown("**Check your own.** The probe's values are unique, so each can be traced.")
        configured_probe = _render_probe_settings()
        is_square = len(set(configured_probe.image_size)) == 1
        is_fixed_size = is_square and settings.IS_FIXED_SIZE_CODE.render_toggle()
        button_label, icon = f"probe.npy {configured_probe.shape}", ":material/download:"
        st.download_button(
            button_label, configured_probe.to_npy_bytes, "probe.npy", on_click="ignore", icon=icon
        )
        st.code(
            'import numpy as np\nprobe = np.load("probe.npy")\n'
            'np.save("out.npy", my_patchify(probe))'
        )
        upload = array_uploads.render_array_uploader(
            "patches", example_name, probe=configured_probe
        )
    probe = (upload and upload.probe) or replace(configured_probe, layout="HWC")
    with result_column:
        if not array_uploads.render_array_status(
            "patches", upload, example_name, f"the probe {probe}"
        ):
            return
        if upload and probe != configured_probe:
            st.caption("The settings now describe another probe. Run your code on it again.")
            button_label = "My file was made from that probe"
            st.button(
                button_label,
                on_click=array_uploads.set_array_probe,
                args=["patches", configured_probe],
            )
        if upload:
            patchify_output = context.register_private_value(upload.array, upload.content_key)
        else:
            patchify_output = context.run_job(examples.run_patchify_example, probe, example_name)
        diagnosis, row_indices = context.run_job(
            trace_patches, patchify_output, probe, is_fixed_size
        )
        render_diagnosis(diagnosis, None if upload else example_name, "probe", has_code_fixes=True)
        figure = figures.build_patchify_figure(probe, row_indices)
        render_figure("probe", replace(figure, subject=describe_source(upload, example_name)))
