"""Helpers that run pages with Streamlit's AppTest and read their output."""

import json
import re

from streamlit.components.v2.component_manager import BidiComponentManager
from streamlit.testing.v1 import AppTest

from tests.helpers import ROOT_DIRECTORY
from tests.vitui.server.upload_client import run_coroutine
from vitui.app.layout.navigation import PAGE_SPECS
from vitui.app.state import settings
from vitui.app.state.setting_types import Setting
from vitui.server import models
from vitui.server.upload_receiver import UploadReceiver, UploadRequest

TAB_SETTINGS = {
    "shape_trace": settings.TRACE_TAB,
    "cost": settings.COST_TAB,
    "attention": settings.ATTENTION_TAB,
    "encoder_block": settings.BLOCK_TAB,
    "positions": settings.POSITIONS_TAB,
    "your_labels": settings.LABELS_TAB,
    "your_photos": settings.PHOTOS_TAB,
    "compare": settings.COMPARE_TAB,
    "check_my_code": settings.CHECK_TAB,
}
PAGE_TAB_CASES = [
    (page_spec.slug, {TAB_SETTINGS[page_spec.slug].key: tab_name} if tab_name else {})
    for page_spec in PAGE_SPECS
    for tab_name in (
        TAB_SETTINGS[page_spec.slug].options if page_spec.slug in TAB_SETTINGS else [None]
    )
]
SETTING_KEYS = [value.key for value in vars(settings).values() if isinstance(value, Setting)]


def run_page(page_slug, **query):
    app = AppTest.from_file(ROOT_DIRECTORY / "app.py", default_timeout=120)
    # Otherwise each AppTest scans every installed package for components, which the app does not
    # use. The scan takes several times as long as the page.
    app._bidi_component_manager = BidiComponentManager()
    app.query_params.update(model=query.pop("model", "toy"), **query)
    if app.query_params["model"] != "toy":
        # Wait for the model, so that the page renders its content and not a progress bar.
        models.get_model_loader(app.query_params["model"]).future.exception()
    return app.switch_page(f"pages/{page_slug}.py").run()


def send_upload_request(app, kind, content=b"", **request_fields):
    """Send one request as the tab does, and return (response fields, stored copy)."""
    session = app.session_state.state
    request = UploadRequest(session.session_id, kind, size_bytes=len(content), **request_fields)
    receiver = UploadReceiver(
        session.upload_store,
        session.usage,
        request,
        session.upload_store.removal_counts[request.category],
    )
    return run_coroutine(receiver.receive_content(content))


def upload_file(app, category, filename, file_bytes):
    """Upload one file to `category`, which is not a set, then rerun `app` and return it.

    A rejected image or head raises `InputError`, whose message a tab shows in its uploader.
    """
    send_upload_request(app, "sync")
    send_upload_request(app, "file", file_bytes, category=category, name=filename)
    return app.run()


def get_page_text(app):
    assert not app.exception
    element_lists = (
        app.markdown,
        app.text,
        app.caption,
        app.info,
        app.warning,
        app.success,
        app.error,
        app.code,
    )
    page_text = "\n".join(element.value for elements in element_lists for element in elements)
    for panel in get_panels(app):
        if panel["kind"] == "Paragraph":
            page_text += f"\n{panel['caption']}"
    return re.sub("</?dfn[^>]*>", "", page_text)


def find_widget(elements, setting_key):
    """Return the element for `setting_key`, ignoring the generation suffix of its widget key."""
    return next(element for element in elements if element.key.partition("--")[0] == setting_key)


def get_panels(app):
    """Return the figure panels of the main area, with stacks flattened."""

    def flatten_panels(panels):
        for panel in panels:
            yield from flatten_panels(panel["panels"]) if panel["kind"] == "Stack" else [panel]

    return [
        panel
        for payload in parse_figure_payloads(app.main)
        for panel in flatten_panels(payload["figure"]["panels"])
    ]


def get_figure_text(app):
    return str([payload["figure"] for payload in parse_figure_payloads(app)])


def parse_figure_payloads(block):
    component_protos = (element.proto for element in block.get("bidi_component"))
    byte_strings = (proto.bytes for proto in component_protos if proto.component_name == "figure")
    return [
        json.loads(payload_bytes[4 : 4 + int.from_bytes(payload_bytes[:4], "little")])
        for payload_bytes in byte_strings
    ]


def get_question_payload(app):
    """Return the payload of "Try this", which only a page that ran to its end has."""
    [payload_bytes] = (
        element.proto.bytes
        for element in app.get("bidi_component")
        if element.proto.component_name == "questions"
    )
    return json.loads(payload_bytes)


def submit_prediction(app, question_name, option_index=0):
    """Press "Show me" with an option of `question_name`, and return the payload's result."""
    [options] = (
        question["options"]
        for question in get_question_payload(app)["questions"]
        if question["name"] == question_name
    )
    request = {"name": question_name, "option": options[option_index]}
    app.session_state.state.pending_prediction = request
    assert not app.run().exception
    return get_question_payload(app)["result"]


def has_only_finite_numbers(text):
    return not re.search(r"(?<![a-z])(nan|inf|infinity)(?![a-z])", text, re.I)


def assert_rendered(app):
    assert has_only_finite_numbers(get_page_text(app) + get_figure_text(app))
    charts = [panel for panel in get_panels(app) if panel["kind"] == "LineChart"]
    assert all(series["points"] for chart in charts for series in chart["series"])
    assert not app.error, get_page_text(app)
    assert len(parse_figure_payloads(app)) >= 2
    assert get_question_payload(app)["questions"]
