"""Requirements of a public deployment, tested on newly started servers in Chromium."""

import json
import re
import socket
import sys
import time
from urllib.parse import urlsplit

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.apps import assert_rendered, get_figure_text, run_page
from tests.browser import (
    NO_WARM_UP_COMMAND,
    TOY_MODEL_ARGUMENTS,
    expect_selected_photo,
    find_canvas,
    run_server,
    set_uploader_file,
    wait_for_delayed_messages,
    wait_until_idle,
)
from tests.helpers import CHECKPOINT_DIRECTORY, MARKUP_TEXT, encode_image, make_textured_image
from tests.mock_hub import run_mock_hub
from vitcore.checkpoints.hub import BUILT_IN_CHECKPOINTS, resolve_checkpoint
from vitui.app.layout import shell
from vitui.app.layout.navigation import PAGE_SPECS


@pytest.mark.parametrize("page_spec", PAGE_SPECS[1:], ids=lambda page_spec: page_spec.slug)
def test_page_run_without_app_script_renders_shell(monkeypatch, page_spec):
    """Rely on AppTest's first run skipping app.py, as the first run of a new server does."""
    caller_names, render_app = [], shell.render_app

    def record_caller():
        caller_names.append(sys._getframe(1).f_code.co_name)
        render_app()

    monkeypatch.setattr(shell, "render_app", record_caller)
    app = run_page(page_spec.slug, photo="rocket")
    assert caller_names[0] == "ensure_shell"
    assert_rendered(app)
    assert app.title[0].value == page_spec.title and "SpaceX" in get_figure_text(app)


@pytest.mark.parametrize(
    "page_spec", [PAGE_SPECS[1], PAGE_SPECS[-1]], ids=lambda page_spec: page_spec.slug
)
def test_page_url_first_request_after_start_renders_page(open_page, page_spec):
    with run_server(*TOY_MODEL_ARGUMENTS) as server:
        page = open_page(f"{server.url}/{page_spec.slug}?model=toy&photo=rocket")
        expect(page.get_by_role("heading", level=1)).to_have_text(page_spec.title)
        expect(page.get_by_text("SpaceX")).to_be_visible()
        expect(page.get_by_test_id("stTopNavSection").last).to_be_visible()


def test_uploads_differing_in_one_pixel_are_isolated_by_session(server, open_page):
    image = np.zeros((224, 224, 3), np.uint8)
    pages = [open_page(f"{server.url}/patches?model=vit-tiny&whole=true") for _ in range(2)]
    for page, file_stem, red_value in zip(pages, "ab", (255, 51)):
        image[112, 112, 0] = red_value
        set_uploader_file(page, f"{file_stem}.png", encode_image(image))
        expect_selected_photo(page, f"{file_stem}.png")
    for page, expected_value_text in zip(pages, ("1.000", "-0.600")):
        expect(page.get_by_text(f"patches[105] = {expected_value_text} -1.000")).to_be_visible()


def test_upload_causes_no_disk_write_and_stalled_body_does_not_delay_sigterm(open_page, tmp_path):
    log_path = tmp_path / "writes"
    audit_script = (
        f"import sys, os; log = open({str(log_path)!r}, 'w', buffering=1)\n"
        "sys.addaudithook(lambda event, args: event == 'open'"
        " and args[2] & (os.O_WRONLY | os.O_RDWR) and print(args[0], file=log))\n"
        "from vitui.server import upload_limit; upload_limit._STALL_TIMEOUT_SECONDS = 3600\n"
        "from streamlit.web.cli import main; main()"
    )
    command = (sys.executable, "-B", "-c", audit_script, "run", "app.py")
    with run_server(*TOY_MODEL_ARGUMENTS, command=command) as server:
        page = open_page(f"{server.url}/?model=toy")
        initial_log = log_path.read_text()
        with page.expect_request("**/_vit/upload") as request_info:
            set_uploader_file(page, "big.png", encode_image(make_textured_image(1200, 1200)))
        expect(page.get_by_text("A copied link will not carry your photo")).to_be_visible()
        wait_until_idle(page)
        assert log_path.read_text() == initial_log

        metadata = json.loads(request_info.value.post_data_buffer.partition(b"\n")[0])
        metadata_line = json.dumps(metadata | {"kind": "file", "size_bytes": 49 * 2**20})
        with socket.create_connection(("127.0.0.1", urlsplit(server.url).port), 60) as connection:
            connection.sendall(
                "POST /_vit/upload HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n"
                f"Content-Length: {50 * 2**20}\r\n\r\n{metadata_line}\n".encode()
            )
            assert b"100 Continue" in connection.recv(1024)  # the route is reading the body
            server.process.terminate()
            assert b"408 Request Timeout" in connection.recv(1024)
            server.process.wait(timeout=60)


def test_file_and_class_names_with_markup_render_as_text(open_page):
    with run_server("--", "--model", CHECKPOINT_DIRECTORY / "hf_vit") as server:
        page = open_page(server.url)
        set_uploader_file(page, f"{MARKUP_TEXT}.png", encode_image(np.zeros((8, 8, 3), np.uint8)))
        expect_selected_photo(page, f"{MARKUP_TEXT}.png")
        expect(find_canvas(page, "From photo")).to_have_attribute(
            "aria-label", re.compile(re.escape(MARKUP_TEXT))
        )
        for url_path in (
            "jigsaw?positions=false",
            "wrong_reshape",
            "encoder_block",
            "why_this_label",
        ):
            visited_page = open_page(f"{server.url}/{url_path}")
            expect(visited_page.locator('img[src="x"], a[href="b"]')).to_have_count(0)


def test_model_download_two_sessions_share_progress_and_retry_after_failure(open_page, tmp_path):
    with (
        run_mock_hub(
            resolve_checkpoint("vit-small"), BUILT_IN_CHECKPOINTS["vit-small"].revision
        ) as hub,
        run_server(command=NO_WARM_UP_COMMAND, **hub.get_environment(tmp_path)) as server,
    ):
        first_page, second_page = (
            open_page(f"{server.url}/jigsaw", should_wait_until_idle=False) for _ in range(2)
        )
        for page in (first_page, second_page):
            expect(
                page.get_by_text(re.compile(r"Downloading the model, once: \d+ of 84 MB"))
            ).to_be_visible()
        assert hub.download_count == 1

        hub.is_available = False
        expect(first_page.get_by_text("could not be fetched")).to_be_visible()
        wait_until_idle(first_page)
        hub.is_available = True
        hub.finish_event.set()
        first_page.get_by_role("button", name="Try again").click()
        expect(first_page.locator('canvas[aria-label*="espresso"]').first).to_be_visible()
        assert hub.download_count == 2


def test_uploaded_image_session_expired_is_freed_and_returns_on_reconnect(open_page, tmp_path):
    log_path = tmp_path / "counts"
    counting_script = f"""
import gc, threading, time
def log_upload_counts():
    while True:
        time.sleep(0.5)
        upload_count = sum(
            type(instance).__name__ == "SourceImage" and not instance.is_sample
            for instance in gc.get_objects()
        )
        print(upload_count, file=open({str(log_path)!r}, "a"), flush=True)
threading.Thread(target=log_upload_counts, daemon=True).start()
from streamlit.web.cli import main; main()
"""

    def wait_for_count(expected_count):
        deadline = time.monotonic() + 30
        while log_path.read_text().split()[-1] != expected_count and time.monotonic() < deadline:
            time.sleep(0.2)
        return log_path.read_text().split()[-1] == expected_count

    command = (sys.executable, "-c", counting_script, "run", "app.py")
    with run_server(
        "--server.disconnectedSessionTTL", 1, *TOY_MODEL_ARGUMENTS, command=command
    ) as server:
        page = open_page(f"{server.url}/patches?model=toy", has_latency=True)
        set_uploader_file(page, "a.png", encode_image(np.zeros((8, 8, 3), np.uint8)))
        expect_selected_photo(page, "a.png")
        wait_for_delayed_messages(page)
        assert wait_for_count("1")
        page.context.set_offline(True)
        page.evaluate("socket.close()")
        assert wait_for_count("0")

        page.context.set_offline(False)
        page.wait_for_selector("[data-test-connection-state=CONNECTED]")
        page.get_by_role("slider").press("ArrowLeft")
        assert wait_for_count("1")
        expect_selected_photo(page, "a.png")
        set_uploader_file(page, "b.png", encode_image(np.ones((8, 8, 3), np.uint8)))
        expect_selected_photo(page, "b.png")
