"""Tests of the app's assumptions about Streamlit. Run them before allowing a new version."""

import asyncio
import inspect
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import uvicorn
from playwright.sync_api import expect
from streamlit import delta_generator
from streamlit.runtime import Runtime

from tests.browser import (
    STREAMLIT_COMMAND,
    run_server,
    set_uploader_file,
    wait_for_delayed_messages,
)
from tests.helpers import ROOT_DIRECTORY
from vitui.server import internals

PROBE_SCRIPT = """
import streamlit as st
from vitui.server import internals

page = st.navigation([st.Page(lambda: None, title=name, url_path=name) for name in "ab"])
session_id = internals.get_session_id()
st.file_uploader("file")
st.text(f"back {internals.is_history_navigation()}")
is_connected = internals.is_session_connected(session_id)
st.text(f"connected {is_connected} {internals.is_session_connected('x')}")
st.text(f"serving {internals.is_serving()} {isinstance(page, internals.StreamlitPage)}")
st.text(f"secrets {internals.read_secrets()}")
"""
# Also disables the batching's idle timer and deadline, which a busy machine could trigger.
RECORD_SCRIPT_STATES_SCRIPT = """() => {
  const app = document.querySelector("[data-testid=stApp]"), setTimer = setTimeout;
  window.setTimeout = (call, ms, ...rest) => ms !== 15 && setTimer(call, ms, ...rest);
  const now = performance.now();
  performance.now = () => now;
  window.scriptStates = [];
  new MutationObserver(() => scriptStates.push(app.dataset.testScriptState))
    .observe(app, { attributes: true });
}"""


@pytest.fixture(scope="module")
def probe_server(tmp_path_factory):
    probe_directory = tmp_path_factory.mktemp("probe")
    (probe_directory / "probe.py").write_text(PROBE_SCRIPT)
    (probe_directory / "secrets.toml").write_text("A = [1]")
    flags = "--secrets.files", probe_directory / "secrets.toml"
    with run_server(
        *flags,
        command=(*STREAMLIT_COMMAND, probe_directory / "probe.py"),
        PYTHONPATH=str(ROOT_DIRECTORY),
    ) as server:
        yield server


def test_runtime_queries_live_server_return_expected_values(probe_server, open_page):
    page = open_page(probe_server.url, should_wait_until_idle=False)
    for expected_text in [
        "connected True False",
        "serving True True",
        "secrets {'A': [1]}",
        "back False",
    ]:
        expect(page.get_by_text(expected_text)).to_be_visible()


def test_is_history_navigation_is_true_only_after_back(probe_server, open_page):
    page = open_page(probe_server.url, should_wait_until_idle=False)
    page.get_by_role("link", name="b", exact=True).click()
    expect(page).to_have_url(re.compile("/b$"))
    expect(page.get_by_text("back False")).to_be_visible()
    page.go_back()
    expect(page.get_by_text("back True")).to_be_visible()


def test_is_builtin_upload_matches_file_uploader_request(probe_server, open_page):
    page = open_page(probe_server.url, should_wait_until_idle=False)
    with page.expect_request(lambda request: request.method == "PUT") as request_info:
        set_uploader_file(page, "a.bin", b"123", container_test_id="stMain")
    assert internals.is_builtin_upload({"type": "http", "path": request_info.value.url})


def test_run_streamlit_version_flag_prints_version(capsys):
    with pytest.raises(SystemExit):
        internals.run_streamlit(["--version"])
    assert "Streamlit, version" in capsys.readouterr().out


@pytest.mark.parametrize(
    "page_slug, change_widget",
    [
        ("jigsaw", lambda page: page.get_by_text("Patches take").first.click()),
        ("jigsaw", lambda page: page.get_by_text("mean", exact=True).click()),
        ("jigsaw", lambda page: page.get_by_label("Seed", exact=True).press("ArrowUp")),
        ("jigsaw", lambda page: page.get_by_label("Swapped pieces", exact=True).fill("0-1")),
        ("patches", lambda page: page.get_by_role("slider").press("ArrowRight")),
        ("attention", lambda page: page.get_by_role("tab", name="Rollout").click()),
        (
            "patches",
            lambda page: (
                page.get_by_role("combobox", name="Photo").click(),
                page.get_by_role("option", name="rocket").click(),
            ),
        ),
    ],
    ids=["toggle", "button_group", "number", "text", "slider", "tabs", "selectbox"],
)
def test_widget_changed_while_disconnected_marks_page_stale(
    server, open_page, page_slug, change_widget
):
    page = open_page(f"{server.url}/{page_slug}?model=toy", has_latency=True)
    wait_for_delayed_messages(page)
    expect(page.locator("body[data-unacknowledged]")).to_have_count(0)
    page.evaluate("window.isDisconnected = true")
    change_widget(page)
    expect(page.locator("body[data-unacknowledged]")).to_have_count(1)


def test_setting_change_adds_no_history_entry(server, open_page):
    page = open_page(f"{server.url}/jigsaw?model=toy&photo=cat")
    page.get_by_role("button", name="Shuffle", exact=True).click()
    expect(page).to_have_url(re.compile("seed=2"))
    page.go_back()
    expect(page).to_have_url("about:blank")


def test_rerun_messages_without_pause_render_in_one_batch(server, open_page):
    page = open_page(f"{server.url}/jigsaw?model=toy", has_latency=True)
    wait_for_delayed_messages(page)
    page.evaluate(RECORD_SCRIPT_STATES_SCRIPT)
    page.get_by_text("Glossary", exact=True).click()
    expect(page.get_by_text("The saved weights of a trained model")).to_be_visible()
    assert "running" not in page.evaluate("scriptStates")


def test_skip_startup_scans_replaces_names_that_streamlit_uses():
    assert "if not _use_warning_has_been_displayed" in inspect.getsource(delta_generator)
    assert ".discover_and_register_components(" in inspect.getsource(Runtime.__init__)


def test_disable_nagle_algorithm_accepted_connection_has_no_delay(monkeypatch):
    monkeypatch.setattr(uvicorn.Server, "startup", lambda self, sockets: asyncio.sleep(0))
    internals.disable_nagle_algorithm()
    # Playwright's event loop may be running in this thread.
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as executor:
        executor.submit(asyncio.run, uvicorn.Server.startup(None, [listener])).result()
        with socket.create_connection(listener.getsockname()), listener.accept()[0] as connection:
            assert connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
