"""Pointer, touch and keyboard interaction with the pages in Chromium."""

import re

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.browser import (
    expect_selected_photo,
    find_canvas,
    get_canvas_position,
    navigate_to_page,
    set_uploader_file,
    wait_until_idle,
)
from tests.helpers import SAMPLE_DIRECTORY
from vitcore import patchify
from vitcore.checks.diagnosis import to_npy
from vitui.app.layout.navigation import PAGE_SPECS


def get_data_url(canvas):
    return canvas.evaluate("canvas => canvas.toDataURL()")


def test_jigsaw_with_upload_and_positions_off_link_restores_toggle_without_image(server, open_page):
    page = open_page(f"{server.url}/?model=vit-tiny")
    set_uploader_file(page, "upload.jpg", (SAMPLE_DIRECTORY / "cat.webp").read_bytes())
    expect(find_canvas(page, "From photo")).to_have_attribute("aria-label", re.compile("cat"))
    navigate_to_page(page, PAGE_SPECS[3])
    expect(page.get_by_text("The model can tell.")).to_be_visible()
    expect_selected_photo(page, "upload.jpg")
    expect(page.get_by_text("A copied link will not carry your photo")).to_be_visible()
    page.locator(".st-key-positions label").click()
    expect(page.get_by_text("The model is blind to order.")).to_be_visible()
    expect(page).to_have_url(re.compile("positions=false"))  # the figure changes before the reply

    linked_page = open_page(page.url)
    expect(linked_page.get_by_text("The model is blind to order.")).to_be_visible()
    expect(linked_page.get_by_text("Rachel Michetti")).to_be_visible()


@pytest.mark.parametrize(
    "url_path, source_title, target_title",
    [
        ("patches", "One row for each", "One patch"),
        ("jigsaw", "Shuffled", "Original"),
        ("wrong_reshape", "So the model", "Wrong:"),
        ("attention", "Layer 10", "All 197"),
        ("attention", "All 197", "Layer 10"),
        ("compare?model=vit-tiny", "coffee", "cat and coffee"),
        ("positions", "The same for", "One place"),
        ("why_this_label?model=vit-tiny&resolution=128", "Evidence", "Rollout"),
        ("check_my_code?check=My+patchify", "Row k", "It took"),
    ],
)
def test_linked_panel_on_hover_or_arrow_key_updates_without_server(
    server, open_page, url_path, source_title, target_title
):
    page = open_page(f"{server.url}/{url_path}")
    source_canvas, target_canvas = find_canvas(page, source_title), find_canvas(page, target_title)
    initial_data_url, sent_frame_count = get_data_url(target_canvas), len(page.sent_frames)
    source_canvas.hover(position=get_canvas_position(source_canvas, 0.3, 0.3))
    hovered_data_url = get_data_url(target_canvas)
    source_canvas.press("ArrowDown")
    assert len({initial_data_url, hovered_data_url, get_data_url(target_canvas)}) == 3
    assert len(page.sent_frames) == sent_frame_count


def test_attention_click_on_patch_and_head_selects_both(server, open_page):
    page = open_page(f"{server.url}/attention")
    image_canvas = find_canvas(page, "Layer 10")
    image_canvas.click(position=get_canvas_position(image_canvas, 2.5 / 14, 1.5 / 14))
    expect(page).to_have_url(re.compile("query=17"))
    expect(page.get_by_text("Where patch 16 looks. Layers")).to_be_visible()
    find_canvas(page, "Every head").click(position={"x": 35, "y": 30})
    expect(find_canvas(page, "Layer 1, head 1")).to_have_attribute("data-selected-index", "17")


@pytest.mark.parametrize("input_method", ["drag", "touch", "keys"])
def test_jigsaw_swap_gesture_updates_url(server, open_page, input_method):
    context_options = (
        {"has_touch": True, "viewport": {"width": 390, "height": 800}}
        if input_method == "touch"
        else {}
    )
    page = open_page(f"{server.url}/jigsaw?seed=0&piece=7", **context_options)
    shuffled_canvas = find_canvas(page, "Shuffled")
    start_position, end_position = (
        get_canvas_position(shuffled_canvas, 0.2, 0.2),
        get_canvas_position(shuffled_canvas, 0.8, 0.8),
    )
    if input_method == "drag":
        shuffled_canvas.drag_to(
            shuffled_canvas, source_position=start_position, target_position=end_position
        )
    elif input_method == "touch":
        shuffled_canvas.tap(position=start_position)
        shuffled_canvas.tap(position=end_position)
    else:
        for key in ("Enter", "ArrowDown", "ArrowRight", "Enter"):
            shuffled_canvas.press(key)
    expect(page).to_have_url(re.compile("swaps=0-3"))
    expect(page.get_by_text("The model can tell.")).to_be_visible()


def test_mask_editor_drag_masks_patches(server, open_page):
    page = open_page(f"{server.url}/why_this_label?model=toy")
    image_canvas = find_canvas(page, "Paint patches")
    image_canvas.drag_to(
        image_canvas,
        source_position=get_canvas_position(image_canvas, 0.1, 0.1),
        target_position=get_canvas_position(image_canvas, 0.4, 0.1),
    )
    expect(page.get_by_text("2 patches grey")).to_be_visible()


def test_patches_stage_buttons_show_each_stage(server, open_page):
    page = open_page(f"{server.url}/patches", reduced_motion="reduce")
    data_urls = set()
    for stage_name, shape_text in [
        ("Image", "(224, 224, 3)"),
        ("Cut", "(14, 16, 14, 16, 3)"),
        ("Group", "(14, 14, 16, 16, 3)"),
    ]:
        page.get_by_role("button", name=stage_name, exact=True).click()
        expect(page.get_by_text(f"→ {shape_text}")).to_be_visible()
        data_urls.add(get_data_url(find_canvas(page, "One row for each")))
    assert len(data_urls) == 3


def test_settings_after_navigation_persist_and_defaults_match_model(server, open_page):
    page = open_page(f"{server.url}/jigsaw?seed=9&photo=rocket")
    navigate_to_page(page, PAGE_SPECS[1])
    expect(page.get_by_text("196 patches")).to_be_visible()
    expect(page.get_by_text("SpaceX")).to_be_visible()
    page.get_by_role("button", name="Toy model and gradient").click()
    expect(page.get_by_text("img[8:16, 8:16]")).to_be_visible()
    navigate_to_page(page, PAGE_SPECS[3])
    expect(page.get_by_label("Seed", exact=True)).to_have_value("9")


def test_attention_save_buttons_download_png_and_npz(server, open_page):
    page = open_page(f"{server.url}/attention")
    with page.expect_download() as png_download:
        page.get_by_label("Save as PNG: Layer 10").click()
    assert Image.open(png_download.value.path()).width > 1400
    with page.expect_download() as npz_download:
        page.get_by_role("button", name="Save this run's tensors").click()
    assert npz_download.value.url.startswith("blob:")
    assert np.load(npz_download.value.path())["attention"].shape == (12, 6, 197, 197)


def test_check_patchify_with_downloaded_probe_finds_no_fault(server, open_page):
    page = open_page(f"{server.url}/check_my_code?check=My+patchify")
    with page.expect_download() as probe_download:
        page.get_by_role("button", name="probe.npy").click()
    set_uploader_file(
        page,
        "out.npy",
        to_npy(patchify(np.load(probe_download.value.path()), 16)),
        container_test_id="stMain",
    )
    expect(page.get_by_text("No fault found.")).to_be_visible()


def test_training_after_stop_does_not_resume(server, open_page):
    page = open_page(f"{server.url}/vit_vs_cnn")
    page.get_by_role("button", name="Train", exact=True).click()
    status_locator = page.get_by_text(re.compile(r"After \d+ of"))
    expect(status_locator).to_be_visible()
    stop_button = page.get_by_role("button", name="Stop", exact=True).last
    stop_button.click()
    expect(stop_button).to_be_disabled()
    wait_until_idle(page)
    status_at_stop = status_locator.inner_text()
    page.get_by_text("Glossary", exact=True).click()  # a rerun must not resume training
    expect(page.get_by_test_id("stExpanderDetails").last).to_contain_text("token")
    wait_until_idle(page)
    completed_step_count, total_step_count = map(int, re.findall(r"\d+", status_at_stop)[:2])
    assert status_locator.inner_text() == status_at_stop and completed_step_count < total_step_count


def test_training_with_busy_queue_waits_then_renders_new_run(server, open_page):
    page = open_page(f"{server.url}/vit_vs_cnn?examples=64")
    train_button = page.get_by_role("button", name="Train", exact=True)
    status_pattern = re.compile(r"After \d+ of")
    train_button.click()
    expect(page.get_by_text(status_pattern)).to_be_visible()
    busy_page = open_page(
        f"{server.url}/encoder_block?resolution=448&photo=astronaut", should_wait_until_idle=False
    )
    expect(busy_page.get_by_text("Removing each part")).to_be_visible()
    page.get_by_text("16384", exact=True).click()
    train_button.click()
    expect(page.get_by_text("Waiting for the first steps")).to_be_visible()
    busy_page.close()
    expect(page.get_by_text("After 40 of")).to_be_visible()
    expect(page.get_by_text("Which shape, 16,384 examples").first).to_be_visible()
    expect(page.get_by_test_id("stException")).to_have_count(0)


def test_code_expander_when_opened_shows_source(server, open_page):
    page = open_page(f"{server.url}/patches?model=toy")
    page.get_by_text("The code").click()
    expect(page.get_by_test_id("stCode")).to_contain_text("cut.swapaxes(-4, -3)")


def test_positions_toggle_when_disconnected_updates_result_title(browser, server):
    page = browser.new_page()
    is_connected = True

    def forward_messages(socket):
        upstream_socket = socket.connect_to_server()
        socket.on_message(lambda message: is_connected and upstream_socket.send(message))

    page.route_web_socket("**/stream", forward_messages)
    page.goto(f"{server.url}/jigsaw?model=toy")
    wait_until_idle(page)
    page.wait_for_timeout(500)
    is_connected = False
    for expected_title in ("The model is blind to order.", "The model can tell."):
        page.locator(".st-key-positions label").click()
        expect(page.get_by_text(expected_title)).to_be_visible()
    page.close()


def test_guided_tour_with_reduced_motion_advances_only_on_next(server, open_page):
    page = open_page(f"{server.url}/?model=toy", reduced_motion="reduce")
    page.clock.install()
    page.get_by_role("button", name="Play").click()
    page.clock.run_for(20_000)
    expect(page.get_by_text("a grid is laid over it")).to_be_visible()
    page.get_by_role("button", name="Next", exact=True).click()
    expect(page.get_by_text("like the words of a sentence")).to_be_visible()


def test_phone_tap_closes_menu_and_shows_term_definition(server, open_page):
    page = open_page(
        f"{server.url}/?model=toy", has_touch=True, viewport={"width": 390, "height": 800}
    )
    page.get_by_test_id("stExpandSidebarButton").tap()
    page.get_by_test_id("stSidebarNavLink").filter(has_text="Jigsaw").tap()
    expect(page.get_by_test_id("stSidebar")).to_have_attribute("data-collapsed", "true")
    term_locator = page.locator("dfn", has_text="position embeddings")
    term_locator.tap()
    assert "A vector for each place" in term_locator.evaluate(
        "node => getComputedStyle(node, '::after').content"
    )
    assert find_canvas(page, "Shuffled").bounding_box()["width"] > 330


def test_glossary_term_first_used_in_caption_has_definition(server, open_page):
    page = open_page(server.url)
    term_locator = page.locator("dfn", has_text="residual stream")
    expect(term_locator).to_have_count(1)
    expect(page.locator("figcaption").filter(has=term_locator)).to_contain_text("blue line")
    term_locator.hover()
    assert "adds its result" in term_locator.evaluate(
        "node => getComputedStyle(node, '::after').content"
    )
