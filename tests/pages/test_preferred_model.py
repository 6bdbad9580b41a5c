"""Compare's default model: when it applies, and what the page shows while it is unavailable."""

import asyncio
import threading
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from tests.apps import assert_rendered, find_widget, get_page_text, parse_figure_payloads, run_page
from tests.browser import choose_option, get_query_params, navigate_to_page, wait_until_idle
from vitcore import InputError
from vitui.app import warm_up
from vitui.app.features import preferred_model
from vitui.app.layout.navigation import PAGE_SPECS_BY_SLUG
from vitui.server import models


class MockDownload:
    """DINOv2's download, which blocks until `finish_event` is set and then raises `error`."""

    def __init__(self):
        self.finish_event, self.error, self.start_count = threading.Event(), None, 0


@pytest.fixture
def download(monkeypatch, restart_app, toy_model):
    """Yield a `MockDownload`, on a server whose models all have the toy's weights."""
    mock_download = MockDownload()

    def load_model(loader):
        if loader.name == "dinov2-small":
            mock_download.start_count += 1
            mock_download.finish_event.wait()
            if mock_download.error:
                raise mock_download.error
        return replace(toy_model, name=loader.name)

    monkeypatch.setattr(models.ModelLoader, "_load_model", load_model)
    for module in (preferred_model, warm_up):
        monkeypatch.setattr(module, "is_cached", lambda model_name: False)
    restart_app()
    yield mock_download
    mock_download.finish_event.set()


def run_compare_with_no_model():
    app = run_page("compare")
    return next(button for button in app.button if "trained" in button.label).click().run()


def assert_model_runs(app, expected_name):
    assert_rendered(app)
    assert find_widget(app.selectbox, "model").value == expected_name
    assert parse_figure_payloads(app.main)[0]["figure"]["model"] == expected_name


def finish_download(download):
    download.finish_event.set()
    models.get_model_loader("dinov2-small").future.exception()


def test_compare_during_download_runs_the_default_model_then_switches(download):
    app = run_compare_with_no_model()
    assert_model_runs(app, "vit-small")
    assert "until **dinov2-small** has loaded" in get_page_text(app)
    finish_download(download)
    assert_model_runs(app.run(), "dinov2-small")
    assert_model_runs(app.switch_page("pages/cost.py").run(), "vit-small")


def test_compare_after_failed_download_runs_the_default_model_and_can_retry(download):
    download.error = InputError("The hub is unreachable.")
    finish_download(download)
    app = run_compare_with_no_model()
    assert_model_runs(app, "vit-small")
    assert "could not be loaded" in get_page_text(app) and "unreachable" in get_page_text(app)
    download.error = None
    app.button("retry dinov2-small").click().run()
    finish_download(download)
    assert_model_runs(app.run(), "dinov2-small")


def test_compare_with_chosen_or_host_model_does_not_download(download, restart_app):
    assert_model_runs(run_page("compare", model="vit-small"), "vit-small")
    restart_app("--model", "toy")
    assert_model_runs(run_compare_with_no_model(), "toy")
    assert download.start_count == 0


def test_warm_up_with_uncached_preferred_model_skips_its_page(download, monkeypatch):
    url_paths = []

    async def record_page(url_path, *_):
        url_paths.append(url_path)

    monkeypatch.setattr(warm_up, "WARM_UP_IDLE_SECONDS", 0)
    monkeypatch.setattr(warm_up.sessions, "run_headless_page", record_page)
    # In another thread, since Playwright's event loop may be running in this one.
    thread = threading.Thread(target=asyncio.run, args=[warm_up.run_all_pages()])
    thread.start()
    thread.join()
    assert "compare" not in url_paths and "check_my_code" in url_paths


def test_compare_default_model_follows_history_until_one_is_chosen(server, open_page):
    page = open_page(f"{server.url}/cost?resolution=64")
    model_menu = page.get_by_role("combobox", name="Model", exact=True)
    navigate_to_page(page, PAGE_SPECS_BY_SLUG["compare"])
    expect(model_menu).to_have_value("dinov2-small")
    page.wait_for_url("**/compare?resolution=64")
    page.go_back()
    expect(model_menu).to_have_value("vit-small")
    page.go_forward()
    expect(model_menu).to_have_value("dinov2-small")
    choose_option(page, "Model", "vit-small")
    page.wait_for_url("**model=vit-small*")
    page.reload()
    wait_until_idle(page)
    expect(model_menu).to_have_value("vit-small")
    assert get_query_params(page) == {"model": "vit-small", "resolution": "64"}
