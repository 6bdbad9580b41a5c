"""The pages that take custom data: Your labels, Your photos and Compare."""

import csv
import re
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect

import vitcore
from tests.apps import (
    PAGE_TAB_CASES,
    assert_rendered,
    get_figure_text,
    get_page_text,
    get_panels,
    run_page,
)
from tests.browser import (
    NO_WARM_UP_COMMAND,
    click_button,
    download_file,
    expect_selected_photo,
    find_canvas,
    get_cell_center,
    get_query_params,
    navigate_to_page,
    run_server,
    set_uploader_file,
    upload_directory,
    wait_for_delayed_messages,
    wait_until_idle,
)
from tests.helpers import MARKUP_TEXT, REFERENCE_DIRECTORY, SAMPLE_DIRECTORY, encode_image
from vitui.app.layout.navigation import PAGE_SPECS_BY_SLUG
from vitui.server import image_sets, models, options
from vitui.server.memory import get_memory_budget
from vitui.server.stored_images import decode_stored_copy, encode_stored_copy


@pytest.fixture
def dataset_directory(tmp_path, coffee_image):
    """Return a dataset directory with 11 images in two classes and two unreadable files."""
    cat_image = vitcore.read_image(SAMPLE_DIRECTORY / "cat.webp")
    for class_name, image in {"Espresso": coffee_image, "tabby": cat_image}.items():
        class_directory = tmp_path / "pets/train" / class_name
        class_directory.mkdir(parents=True)
        for image_index in range(5):
            (class_directory / f"={image_index}.jpg").write_bytes(
                encode_image(image[4 * image_index :], "JPEG")
            )
    (class_directory / "cup.png").write_bytes(encode_image(coffee_image[:, 9:]))
    (class_directory / "Thumbs.db").write_bytes(b"x")
    (class_directory / "broken.jpg").write_bytes(b"x")
    return tmp_path / "pets"


def test_your_photos_with_uploaded_directory_scores_exports_and_survives_reload(
    server, open_page, dataset_directory
):
    page = open_page(f"{server.url}/your_photos?model=vit-tiny", has_latency=True)
    upload_directory(page, dataset_directory)
    expect(page.get_by_text(re.compile("of 11 photos are right"))).to_be_visible()
    expect(page.get_by_text("2 files were skipped")).to_be_visible()
    wait_until_idle(page)
    page.locator(".gallery button[title*='cup.png']").click()
    expect(find_canvas(page, "It said: espresso")).to_be_visible()
    expect(find_canvas(page, "Its label: tabby")).to_be_visible()
    expect_selected_photo(page, re.compile("cup.png$"))

    page.reload()
    expect(find_canvas(page, "Its label: tabby")).to_be_visible()
    wait_until_idle(page)
    find_canvas(page, "Confusion").press("ArrowDown")
    find_canvas(page, "Confusion").press("Enter")
    expect(page.locator(".gallery button")).to_have_count(1)
    wait_until_idle(page)
    csv_rows = list(
        csv.DictReader(download_file(page, "Save as CSV").read_text("utf-8-sig").splitlines())
    )
    assert len(csv_rows) == 13

    other_session_page = open_page(page.url)
    expect(other_session_page.get_by_text("an upload that this tab does not have")).to_be_visible()
    assert "set" not in get_query_params(other_session_page)


def test_pause_switched_off_in_superseded_request_resumes_trials(server, open_page):
    page = open_page(f"{server.url}/your_photos?model=vit-tiny&audit=Bugs", has_latency=True)
    pause_toggle = page.get_by_text("Rerun the set", exact=True)
    pause_toggle.click()
    expect(find_canvas(page, "Silent bugs")).to_be_visible()
    pause_toggle.click()
    wait_for_delayed_messages(page)
    paused_progress_text = page.get_by_text(re.compile(r"\d+ of \d+ passes")).inner_text()
    # Dropping the message simulates a superseded request, which the server never runs.
    page.evaluate("window.isDisconnected = true")
    pause_toggle.click()
    wait_for_delayed_messages(page)
    page.evaluate("window.isDisconnected = false")
    page.get_by_text("Glossary", exact=True).click()
    expect(page.get_by_text(paused_progress_text, exact=True)).to_have_count(0)
    expect(find_canvas(page, "Silent bugs")).to_be_visible()  # scoring has not failed


def test_trials_run_to_completion_score_every_image(restart_app, tmp_path):
    for class_name, sample_name in [("espresso", "coffee"), ("tabby", "cat")]:
        (tmp_path / class_name).mkdir()
        shutil.copy(SAMPLE_DIRECTORY / f"{sample_name}.webp", tmp_path / class_name)
    restart_app("--photos", tmp_path)
    app = run_page("your_photos", model="vit-tiny", trials="true")
    assert get_figure_text(app).count("true class, on 2 photos") == 2
    [bug_panel] = [panel for panel in get_panels(app) if panel["title"].startswith("Silent bugs")]
    texts_by_label = {bar["label"]: bar["text"] for bar in bug_panel["rows"]}
    assert texts_by_label["flat reshape"].startswith("0%")
    assert not [toggle for toggle in app.toggle if toggle.label == "Rerun the set"]


def test_fitted_head_applies_to_other_pages_and_loads_from_file(
    server, open_page, dataset_directory
):
    page = open_page(f"{server.url}/your_labels?model=vit-tiny", has_latency=True)
    upload_directory(page, dataset_directory)
    expect(page.locator(".example-gallery header b")).to_have_text(["Espresso: 5", "tabby: 6"])
    page.get_by_label("Class of the next photos").fill(MARKUP_TEXT)
    page.locator(".uploader input[multiple]").set_input_files(SAMPLE_DIRECTORY / "rocket.webp")
    expect(page.get_by_text(f"{MARKUP_TEXT}: 1")).to_be_visible()
    expect(page.get_by_text("too few to tell")).to_be_visible()
    wait_until_idle(page)
    head_bytes = download_file(page, "Save this head").read_bytes()
    click_button(page, "Use these labels")
    page.wait_for_url("**labels=your*")
    navigate_to_page(page, PAGE_SPECS_BY_SLUG["wrong_reshape"])
    expect(find_canvas(page, "Without the bug")).to_have_attribute(
        "aria-label", re.compile("Espresso")
    )
    page.reload()
    expect(find_canvas(page, "Without the bug")).to_have_attribute(
        "aria-label", re.compile("Espresso")
    )

    other_session_page = open_page(f"{server.url}/your_labels?source=From+a+file")
    set_uploader_file(other_session_page, "head.safetensors", head_bytes, "stMain")
    expect(find_canvas(other_session_page, "The head in use")).to_have_attribute(
        "aria-label", re.compile("Espresso")
    )
    assert get_query_params(other_session_page)["model"] == "vit-tiny"


def test_directory_upload_after_aborted_requests_retries(server, open_page, dataset_directory):
    page = open_page(f"{server.url}/your_photos?model=vit-tiny")
    page.route("**/_vit/upload", lambda route: route.abort(), times=3)
    upload_directory(page, dataset_directory)
    expect(page.get_by_text(re.compile("of 11 photos are right"))).to_be_visible()


def test_compare_after_second_upload_shows_both_images(server, open_page):
    page = open_page(f"{server.url}/compare?model=vit-tiny", has_latency=True)
    for sample_name in ("cat", "rocket"):
        set_uploader_file(
            page, f"{sample_name}.jpg", (SAMPLE_DIRECTORY / f"{sample_name}.webp").read_bytes()
        )
        expect(find_canvas(page, f"{sample_name}.jpg")).to_be_visible()
        wait_until_idle(page)
    page.mouse.click(*get_cell_center(find_canvas(page, "cat.jpg"), 20, 14))
    page.wait_for_url("**match=216*")
    page.reload()
    expect(find_canvas(page, "cat.jpg")).to_have_attribute("data-selected-index", "216")
    wait_until_idle(page)
    page.get_by_role("button", name="Remove my photos").click()
    expect(find_canvas(page, "cat.jpg")).to_have_count(0)


def test_pages_with_text_or_example_labels_render(restart_app):
    restart_app("--model", REFERENCE_DIRECTORY / "siglip")
    for page_slug, tab_query in PAGE_TAB_CASES:
        assert_rendered(
            run_page(page_slug, model="siglip", words=f"a cat, {MARKUP_TEXT[:5]}", **tab_query)
        )
        assert_rendered(run_page(page_slug, labels="sample textures", **tab_query))
    assert "'a cat'" in get_figure_text(run_page("jigsaw", model="siglip", words="a cat, coffee"))
    assert MARKUP_TEXT[:5] not in str(list(get_memory_budget().shared_cache.entries))


def test_text_labels_with_words_off_are_unavailable(restart_app):
    restart_app("--words", "off")
    assert "switched this model off" in get_page_text(run_page("your_labels", source="From words"))
    assert "siglip-base" not in options.get_model_specs()


def test_zero_shot_model_when_not_cached_loads_only_on_request(restart_app, monkeypatch):
    restart_app()
    monkeypatch.setattr(models, "is_cached", lambda name: False)
    app = run_page("your_labels", source="From words", words="an invoice, a piano")
    assert "siglip-base" not in models._get_requested_model_names()
    next(button for button in app.button if "813 MB" in button.label).click().run()
    models.get_model_loader("siglip-base").future.result()
    assert "None of these labels fits" in get_figure_text(app.run())
    app.text_input("words").set_value("an invoice, a cup of coffee, ???").run()
    assert "“a cup of coffee” fits best" in get_figure_text(app)
    assert "has no words" in get_page_text(app)


def test_host_images_load_only_with_the_photos_option(restart_app, dataset_directory):
    restart_app()
    assert image_sets.load_host_images() is None
    restart_app("--photos", dataset_directory)
    assert image_sets.load_host_images().images


def test_your_photos_with_base_url_path_loads_host_images_and_uploads(
    open_page, dataset_directory, small_model
):
    with run_server(
        "--server.baseUrlPath",
        "vit",
        "--",
        "--photos",
        dataset_directory,
        command=NO_WARM_UP_COMMAND,
    ) as server:
        page = open_page(f"{server.url}/vit/your_photos")
        expect(page.get_by_text(re.compile("of 11 photos are right"))).to_be_visible()
        shutil.rmtree(dataset_directory / "train/tabby")
        upload_directory(page, dataset_directory)
        expect(page.get_by_text("5 of 5 photos are right")).to_be_visible()


def test_stored_copy_of_large_image_preserves_probabilities(small_model, coffee_image):
    original_bytes = encode_image(
        np.repeat(np.repeat(coffee_image, 6, 0), 6, 1), "JPEG", quality=95
    )
    stored_copy = encode_stored_copy(original_bytes)
    stored_image = decode_stored_copy(stored_copy)
    expected_probabilities = small_model.answer(small_model.prepare(original_bytes)).probabilities
    actual_probabilities = small_model.answer(small_model.prepare(stored_image)).probabilities
    assert len(stored_copy) < len(original_bytes)
    assert np.abs(actual_probabilities - expected_probabilities).max() < 0.02


def test_remove_button_is_shown_only_for_the_uploaded_set(server, open_page, dataset_directory):
    page = open_page(f"{server.url}/your_photos?model=vit-tiny")
    upload_directory(page, dataset_directory)
    expect(page.get_by_text(re.compile("of 11 photos are right"))).to_be_visible()
    expect(page.get_by_role("button", name="Remove this set")).to_be_visible()
    page.get_by_role("radio", name="sample crops").click()
    expect(page.get_by_role("button", name="Remove this set")).to_have_count(0)


def test_directory_upload_interrupted_by_removal_or_reload_shows_message(
    server, open_page, dataset_directory
):
    page = open_page(f"{server.url}/your_photos?model=vit-tiny")
    pending_routes = []

    def is_delayed_request(request):
        metadata_line = (request.post_data_buffer or b"").partition(b"\n")[0]
        return b"tabby/=3.jpg" in metadata_line

    def intercept_upload(route):
        if is_delayed_request(route.request):
            pending_routes.append(route)
        else:
            route.continue_()

    page.on("dialog", lambda dialog: dialog.accept())
    page.route("**/_vit/upload", intercept_upload)
    with page.expect_request(is_delayed_request):
        upload_directory(page, dataset_directory)
    page.get_by_role("tab", name="Duplicates").click()  # a partial set causes no rerun by itself
    page.get_by_role("button", name="Remove this set").click()
    expect(page.get_by_role("button", name="Remove this set")).to_have_count(0)
    pending_routes.pop().continue_()
    expect(page.get_by_text("You removed this set.")).to_be_visible()
    with page.expect_request(is_delayed_request):
        upload_directory(page, dataset_directory)
    page.reload()
    expect(page.get_by_text("A reload stopped about")).to_be_visible()
