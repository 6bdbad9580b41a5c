import sys
import time
from urllib.request import Request, urlopen

import pytest

from tests.browser import (
    TOY_MODEL_ARGUMENTS,
    expect_selected_photo,
    navigate_to_page,
    run_server,
    set_uploader_file,
    wait_until_idle,
)
from tests.helpers import SAMPLE_DIRECTORY
from vitui.app.layout.navigation import PAGE_SPECS_BY_SLUG

# Logs each job of a page, each page error, and the end of each headless run.
LOGGING_SCRIPT = """
import os, sys
from streamlit.runtime.scriptrunner import exec_code
from streamlit.web.cli import main
from vitui.app import warm_up
from vitui.app.compute.page_context import PageContext
from vitui.server import sessions

log = open(os.environ["LOG_PATH"], "w", buffering=1)
create_job, run_headless_page = PageContext._create_job, sessions.run_headless_page

def log_job(context, cache_key, function, *arguments):
    print(function.__name__, file=log)
    job = create_job(context, cache_key, function, *arguments)
    job.future.add_done_callback(lambda _: print("finished", function.__name__, file=log))
    return job

async def log_page(url_path, *arguments):
    await run_headless_page(url_path, *arguments)
    print("imported", *sys.modules.keys() & {"pandas", "scipy", "httpx2"}, file=log)
    print(f"finished /{url_path}", file=log)

PageContext._create_job, sessions.run_headless_page = log_job, log_page
exec_code.handle_user_script_exception = lambda *arguments: print("error", file=log)
warm_up.WARM_UP_IDLE_SECONDS = float(os.environ["IDLE_SECONDS"])
main()
"""


@pytest.fixture
def log_path(tmp_path):
    return tmp_path / "log"


def run_logging_server(log_path, idle_seconds):
    command = (sys.executable, "-c", LOGGING_SCRIPT, "run", "app.py")
    environment = {"LOG_PATH": str(log_path), "IDLE_SECONDS": str(idle_seconds)}
    return run_server(*TOY_MODEL_ARGUMENTS, command=command, **environment)


def wait_for_log_line(log_path, expected_line):
    """Return the log's lines, once `expected_line` is among them."""
    deadline = time.monotonic() + 90
    while expected_line not in (lines := log_path.read_text().splitlines()):
        assert time.monotonic() < deadline, lines
        time.sleep(0.05)
    return lines


def test_first_html_request_runs_its_page_without_browser(log_path):
    with run_logging_server(log_path, idle_seconds=1e9) as server:
        urlopen(f"{server.url}/_stcore/health").close()
        for url_path in ("/jigsaw?positions=false", "/attention"):
            urlopen(Request(server.url + url_path, headers={"Accept": "text/html"})).close()
        lines = wait_for_log_line(log_path, "finished /jigsaw")
    assert lines.count("encode_shuffled") == 3  # the third is the reference, with positions
    assert not {"error", "finished /", "survey_attention"} & set(lines)
    assert "imported" in lines  # none of the slow imports


def test_warm_up_finished_leaves_no_job_for_page(log_path, open_page):
    with run_logging_server(log_path, idle_seconds=0.01) as server:
        lines = wait_for_log_line(log_path, "finished /check_my_code")
        assert "explain_class" in lines and "error" not in lines
        open_page(f"{server.url}/why_this_label")
        new_lines = log_path.read_text().splitlines()[len(lines) :]
    assert [line for line in new_lines if not line.startswith(("finished", "imported"))] == []


def test_start_with_upload_prefetches_maps_of_why_this_label(log_path, open_page):
    with run_logging_server(log_path, idle_seconds=1e9) as server:
        page = open_page(server.url)
        set_uploader_file(page, "mine.webp", (SAMPLE_DIRECTORY / "cat.webp").read_bytes())
        expect_selected_photo(page, "mine.webp")
        lines = wait_for_log_line(log_path, "finished survey_attention")
        navigate_to_page(page, PAGE_SPECS_BY_SLUG["why_this_label"])
        wait_for_log_line(log_path, "finished predict_masked")
        wait_until_idle(page)
        new_lines = log_path.read_text().splitlines()[len(lines) :]
    assert not {"answer", "read_answer", "explain_class", "survey_attention"} & set(new_lines)
