"""Your photos: the sample's faults, the audit's tabs, class menus and long runs."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.apps import assert_rendered, get_figure_text, get_page_text, get_panels, run_page
from tests.browser import find_canvas, get_query_params, wait_until_idle
from tests.helpers import CHECKPOINT_DIRECTORY, encode_image
from vitui.server import dataset_jobs, memory
from vitui.server.memory import get_memory_budget


def write_noise_images(root_directory, relative_directories, image_count):
    rng = np.random.default_rng(0)
    for relative_directory in relative_directories:
        (root_directory / relative_directory).mkdir(parents=True)
        for image_index in range(image_count):
            image = rng.integers(0, 256, (8, 8, 3), np.uint8).repeat(8, 0).repeat(8, 1)
            path = root_directory / relative_directory / f"{image_index}.png"
            path.write_bytes(encode_image(image))


def list_galleries(app):
    return [panel for panel in get_panels(app) if panel["kind"] == "Gallery"]


def test_sample_set_opens_on_a_real_mistake_with_its_explanation():
    app = run_page("your_photos", model="vit-small")
    [gallery] = list_galleries(app)
    mistakes = [card for card in gallery["cards"] if card["is_incorrect"]]
    assert [card["label"] for card in mistakes] == ["space shuttle", "crane #517", "espresso"]
    figure_text = get_figure_text(app)
    assert "It said: space shuttle" in figure_text
    assert "10 of 12 photos are right (95% interval: 55% to 95%)" in figure_text
    assert "13 photos in the training split, and 1 copy of a training photo" in figure_text
    assert "train: 12 of 13" in figure_text


def test_sample_set_audit_finds_exactly_the_planted_faults():
    [leak] = list_galleries(run_page("your_photos", model="vit-small", audit="Duplicates"))
    assert leak["title"] == "Leak across splits"
    assert [card["label"] for card in leak["cards"]] == ["train · tiger cat", "test · tiger cat"]
    [errors] = list_galleries(run_page("your_photos", model="vit-small", audit="Label errors"))
    [card] = errors["cards"]
    assert card["label"] == "given: tiger cat"
    assert card["detail"].startswith("suggested: espresso")


def test_audit_tabs_with_headless_model_show_results(restart_app):
    restart_app("--model", CHECKPOINT_DIRECTORY / "timm_no_head")
    app = run_page("your_photos", model="timm_no_head", audit="Duplicates")
    assert "Leak across splits" in get_figure_text(app)
    app = run_page("your_photos", model="timm_no_head", audit="Shortcuts", shortcuts="true")
    assert_rendered(app)
    assert "boxed region masked" in get_figure_text(app)


def test_unmatched_class_name_is_scored_only_after_a_menu_choice(restart_app, tmp_path):
    write_noise_images(tmp_path, ["espresso", "tube"], 2)
    restart_app("--photos", tmp_path)
    app = run_page("your_photos", model="vit-tiny")
    assert "2 with no class of the model" in get_figure_text(app)
    [menu] = app.main.selectbox
    assert len(menu.options) == 1001
    menu.set_value(876).run()
    assert "of 4 photos" in get_figure_text(app)
    choices = app.session_state.state.settings_store.query_params["classes"]
    assert "label: tub" in get_figure_text(
        run_page("your_photos", model="vit-tiny", classes=choices)
    )


def test_trials_with_every_result_evicted_finish_and_run_each_job_once(
    restart_app, tmp_path, monkeypatch
):
    write_noise_images(tmp_path, ["a", "b"], 10)
    restart_app("--photos", tmp_path)
    monkeypatch.setitem(memory.MAX_BUDGET_FRACTIONS, "result", 0)
    monkeypatch.setattr("vitui.app.compute.job_series._MAX_BATCH_SECONDS", 0)
    scored_names = []
    encode_outcomes = dataset_jobs.encode_outcomes

    def record_outcomes(baseline, results):
        scored_names.append(baseline.name)
        return encode_outcomes(baseline, results)

    monkeypatch.setattr(dataset_jobs, "encode_outcomes", record_outcomes)
    app = run_page("your_photos", trials="true")
    assert get_figure_text(app).count("stay the same, on 20 photos") == 2
    assert len(scored_names) == 2 * len(set(scored_names)) == 40  # two groups of variants
    assert "passes" not in get_page_text(app)
    assert len(get_memory_budget().shared_cache.entries) < 10


@pytest.mark.parametrize("width", [1280, 390])
def test_mistake_click_shows_explanation_in_viewport(server, open_page, width):
    page = open_page(f"{server.url}/your_photos", viewport={"width": width, "height": 800})
    page.locator(".gallery button[title*='crane']").click()
    expect(find_canvas(page, "It said: crane")).to_be_in_viewport(ratio=1)
    wait_until_idle(page)
    expect(page.get_by_role("tab", name=re.compile("Duplicates ?1"))).to_be_visible()
    page.get_by_role("tab", name="Duplicates").click()
    expect(page.get_by_text("Leak across splits", exact=True)).to_be_visible()
    assert get_query_params(page)["audit"] == "Duplicates"


def test_gallery_filter_after_model_change_is_reset(restart_app, tmp_path):
    write_noise_images(tmp_path, ["espresso", "tabby"], 2)
    restart_app("--photos", tmp_path)
    app = run_page("your_photos", model="vit-tiny", truth="1", said="1")
    assert "Show all photos" in [button.label for button in app.button]
    app.sidebar.selectbox("model").select("toy").run()
    assert app.session_state.state.settings_store.query_params == {"model": "toy"}
