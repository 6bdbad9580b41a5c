"""The tab that injects a bug into the model, and checks a user's logits for the probe."""

from functools import partial

import streamlit as st

from vitcore import MODELS
from vitcore.checks import model_bugs
from vitcore.checks.diagnosis import to_npy
from vitcore.checks.logits import compute_probe_output, diagnose_output, make_probe_pixels
from vitui.app.compute.page_context import PageContext
from vitui.app.features.code_checks.diagnosis_alert import render_diagnosis
from vitui.app.rendering.figure_component import render_figure
from vitui.app.rendering.glossary import render_markdown
from vitui.app.rendering.messages import catch_input_errors
from vitui.app.state import settings
from vitui.app.uploads import array_uploads
from vitviz.figures import checks as figures
from vitviz.figures.attention import get_default_layer_number


def _render_injected_bug(context: PageContext) -> None:
    model = context.model
    bugs_by_name, layer_number = (
        model_bugs.get_model_bugs(model),
        get_default_layer_number(model.depth),
    )
    with st.container(horizontal=True, vertical_alignment="bottom"):
        bug_name = settings.MODEL_BUG.render_selectbox(list(bugs_by_name), width=290)
        render_markdown(f"{bugs_by_name[bug_name].cause} Nothing raises an error.")
    correct_column, buggy_column = st.columns(2)
    correct_column.code(f"# right\n{bugs_by_name[bug_name].correct_code}", wrap_lines=True)
    buggy_column.code(f"# wrong\n{bugs_by_name[bug_name].buggy_code}", wrap_lines=True)
    job_arguments = [
        (model, context.pixels, injected_bug_name, layer_number)
        for injected_bug_name in ("", bug_name)
    ]
    correct_result, buggy_result = context.run_jobs(
        model_bugs.compute_attention_with_bug, job_arguments
    )
    render_figure(
        "planted",
        figures.build_injected_bug_figure(
            model, context.prepared_image, bug_name, layer_number, correct_result, buggy_result
        ),
        context,
    )


def render_model_tab(context: PageContext) -> None:
    _render_injected_bug(context)
    base_model = context.base_model
    st.header("Check yours", anchor=False)
    python_column, logits_column = st.columns(2, gap="medium")
    with python_column:
        render_markdown(
            "**In Python.** This tests any PyTorch ViT, trained or not, for these bugs:"
        )
        st.code("print(vitcore.check_model(module, image=32, patch=4))", wrap_lines=True)
        render_markdown("If it holds pretrained weights, this finds the first step that differs:")
        model_name = base_model.name if base_model.name in MODELS else "your checkpoint"
        st.code(
            f"model = vitcore.load({model_name!r})\n"
            "print(vitcore.check_model(module, against=model))",
            wrap_lines=True,
        )
    with logits_column:
        render_markdown(
            "**Or here.** Load the sidebar's model into your code, and run it on the probe:"
        )
        probe = make_probe_pixels(base_model).transpose(2, 0, 1)[None].astype("float32")
        button_label, icon = f"probe.npy {probe.shape}", ":material/download:"
        st.download_button(
            button_label, partial(to_npy, probe), "probe.npy", on_click="ignore", icon=icon
        )
        st.code(
            'x = torch.from_numpy(np.load("probe.npy"))\n'
            'np.save("out.npy", module.eval()(x).detach())',
            wrap_lines=True,
        )
        upload = array_uploads.render_array_uploader("logits", "")
    if upload or array_uploads.has_upload_error("logits"):
        with (
            st.container(key=f"reveal-{upload.content_key[:8] if upload else ''}"),
            catch_input_errors(),
        ):
            if (
                array_uploads.render_array_status(
                    "logits", upload, "", f"the probe for {base_model.name}"
                )
                and upload
            ):
                bug_names = [
                    "",
                    *(
                        bug_name
                        for bug_name, bug in model_bugs.get_model_bugs(base_model).items()
                        if not bug.is_random
                    ),
                ]
                with st.empty():
                    job_arguments = [(base_model, bug_name) for bug_name in bug_names]
                    probe_outputs = context.run_jobs(
                        compute_probe_output, job_arguments, "Trying each bug"
                    )
                    st.empty()
                render_diagnosis(
                    diagnose_output(base_model, upload.array, dict(zip(bug_names, probe_outputs))),
                    None,
                    "probe",
                    has_code_fixes=True,
                )
