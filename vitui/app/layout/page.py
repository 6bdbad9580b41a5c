"""The header and footer of every page."""

import inspect
import time
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cache
from typing import Any

import streamlit as st

from vitcore.analysis.export import export_tensors
from vitui.app.compute.page_context import PageContext
from vitui.app.features import custom_labels, model_loading
from vitui.app.layout import shell, sidebar
from vitui.app.layout.exercise_link import render_exercise_link
from vitui.app.layout.navigation import PAGE_SPECS, PAGE_SPECS_BY_SLUG, PageSpec
from vitui.app.layout.sharing import render_qr_button
from vitui.app.questions.component import apply_pending_prediction, render_questions
from vitui.app.rendering import components, glossary
from vitui.app.rendering.glossary import render_markdown
from vitui.app.rendering.messages import catch_input_errors, render_sidebar_message
from vitui.app.state import settings
from vitui.app.state.session_state import get_session_state
from vitui.app.uploads import file_uploads
from vitui.server.jobs import get_job_queue
from vitui.server.models import ModelLoader, get_model_loader
from vitviz.formatting import make_file_stem

_PREFETCH_TIMEOUT_SECONDS = 5
_POLL_INTERVAL_SECONDS = 0.03
_SAVE_DISPLAYED_LABEL = "Save this run's tensors (.npz)"
_SAVE_UNMODIFIED_LABEL = "Save tensors of the sidebar's photo and model, unmodified (.npz)"


def begin_page() -> PageContext:
    """Render the heading, and return the context for the selected image and model."""
    shell.ensure_shell()
    page_spec = _get_page_spec()
    sidebar_inputs = sidebar.consume_inputs()
    with st.container(horizontal=True, vertical_alignment="bottom", key="heading"):
        title = "ViT Explorer" if page_spec is PAGE_SPECS[0] else page_spec.title
        st.title(title, anchor=False, width="content")
        st.markdown(page_spec.question, width="content")
        if sidebar_inputs.model_name == "toy":
            st.badge("Toy model: untrained, so its classes mean nothing", color="orange")
            st.button("Use a trained model", type="tertiary", on_click=settings.MODEL.reset_value)

    glossary.reset_explained_terms()
    if page_spec.intro:
        render_markdown(page_spec.intro)

    with st.container(key="notices"):  # always rendered, so later elements keep their positions
        context = PageContext(
            _require_model(sidebar_inputs.model_name),
            sidebar_inputs.image,
            is_uncropped=sidebar_inputs.is_uncropped,
            session=copy(get_session_state()),
        )
        file_uploads.render_missing_upload_notice()
        context = sidebar.select_resolution(context, page_spec.largest_job_kind)
        context = custom_labels.select_and_apply_labels(context)
    sidebar.render_preview(context)
    apply_pending_prediction(context)
    return context


@dataclass(frozen=True)
class DisplayedRun:
    """The forward pass that a page displays and that its save button exports."""

    context: PageContext
    zeroed_steps: tuple[str, ...] = ()

    @property
    def filename(self) -> str:
        suffix = "".join(f" without {step_name}" for step_name in self.zeroed_steps)
        return f"{make_file_stem(self.context.model.name + suffix)}-run.npz"


def end_page(
    context: PageContext,
    code_objects: Sequence[Any],
    displayed_run: DisplayedRun | None = None,
) -> None:
    """Render the footer, with the source of the functions and classes in `code_objects`.

    If `displayed_run` is None, the save button exports the unmodified forward pass of `context`.
    """
    exported_run = displayed_run or DisplayedRun(context)
    render_questions(context)
    render_exercise_link(_get_page_spec().slug)
    code_expander = st.expander("The code", on_change="rerun", key="code")
    if code_expander.open:
        code_expander.code("\n\n".join(map(_get_source, code_objects)))
    glossary_expander = st.expander("Glossary", on_change="rerun", key="glossary")
    if glossary_expander.open:
        glossary_expander.markdown(glossary.format_glossary())
    next_page_spec = PAGE_SPECS[(PAGE_SPECS.index(_get_page_spec()) + 1) % len(PAGE_SPECS)]
    with st.container(
        horizontal=True, horizontal_alignment="distribute", vertical_alignment="center"
    ):
        st.page_link(
            next_page_spec.path,
            label=f"**Next: {next_page_spec.title}.** {next_page_spec.question}",
        )
        render_qr_button()
        click_id = ""
        if exported_run.context.can_run_job("export"):
            button_label = _SAVE_DISPLAYED_LABEL if displayed_run else _SAVE_UNMODIFIED_LABEL
            click_id = components.render_save_button(button_label, "save-tensors", type="tertiary")
    components.acknowledge_widget_values("end")  # includes the widgets added by this run
    if click_id:
        _export_run(exported_run, click_id)


def rerun_when_ready(is_ready: Callable[[], bool]) -> None:
    """Poll `is_ready` while the job queue is idle, and rerun the page when it returns True.

    Polling ends after `_PREFETCH_TIMEOUT_SECONDS`.
    """
    deadline = time.monotonic() + _PREFETCH_TIMEOUT_SECONDS
    while get_job_queue().get_idle_seconds() and time.monotonic() < deadline:
        get_session_state()  # Streamlit stops a superseded run here
        if is_ready():
            st.rerun()
        time.sleep(_POLL_INTERVAL_SECONDS)


def _get_page_spec() -> PageSpec:
    return PAGE_SPECS_BY_SLUG[get_session_state().page_slug]


def _export_run(displayed_run: DisplayedRun, click_id: str) -> None:
    context = displayed_run.context
    with catch_input_errors():
        npz_bytes = context.run_job(
            export_tensors, context.model, context.pixels, displayed_run.zeroed_steps
        )
        components.send_download(displayed_run.filename, npz_bytes, click_id)


@cache
def _get_source(code_object: Callable[..., Any]) -> str:
    return inspect.cleandoc("\n" + inspect.getsource(code_object))


def _require_model(model_name: str) -> ModelLoader:
    """Return the model's loader, or the toy model's on failure. Stop the run while loading."""
    error_headline = (
        "This model could not be loaded. The page runs on the untrained toy model, whose classes "
        "mean nothing."
    )
    if loader := model_loading.wait_for_model(model_name, error_headline):
        return loader
    if not model_loading.has_load_failed(model_name):
        st.button("Use the toy model meanwhile", on_click=settings.MODEL.set_value, args=["toy"])
        st.stop()
    render_sidebar_message(error_headline)
    return get_model_loader("toy")
