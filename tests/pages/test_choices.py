"""Focus, typed text, choices and history entries in Chromium, with 300 ms of latency."""

import pytest
from playwright.sync_api import expect

from tests.browser import find_canvas, get_cell_center, get_query_params, navigate_to_page
from tests.pages.test_state import find_input, select_option, wait_until_synced
from vitui.app.layout.navigation import PAGE_SPECS_BY_SLUG


@pytest.fixture
def open_with_latency(server, open_page):
    return lambda path: open_page(f"{server.url}/{path}", has_latency=True)


def enter_text(page, label, text):
    find_input(page, label).fill(text)
    page.keyboard.press("Enter")


def open_by_slug(page, page_slug):
    navigate_to_page(page, PAGE_SPECS_BY_SLUG[page_slug])
    page.wait_for_url(f"**/{page_slug}*")
    wait_until_synced(page)


@pytest.mark.parametrize("early_digit_count", [0, 2, 3])
def test_cost_width_typed_across_reply_is_kept(open_with_latency, early_digit_count):
    page = open_with_latency("cost?model=toy")
    find_input(page, "Image height").fill("480")
    page.keyboard.press("Tab")
    page.keyboard.type("640"[:early_digit_count])
    page.wait_for_selector('[class*="st-key-cost_width--"]')
    page.keyboard.type("640"[early_digit_count:])
    page.keyboard.press("Tab")
    wait_until_synced(page)
    expect(page.get_by_role("slider")).to_be_focused()
    assert get_query_params(page) == {"model": "toy", "side": "480", "cost_width": "640"}


def test_cost_width_committed_while_reply_is_in_transit_is_kept(open_with_latency):
    page = open_with_latency("cost?model=toy")
    page.evaluate(
        """() => EventTarget.prototype.addEventListener.call(socket, "message", ({ data }) => {
          const isReplacement = new TextDecoder().decode(data).includes("cost_width--1");
          if (isReplacement) document.activeElement.blur();
        })"""
    )
    find_input(page, "Image height").fill("480")
    page.keyboard.press("Tab")
    page.keyboard.insert_text("640")
    page.wait_for_url("**cost_width=640*")
    wait_until_synced(page)
    expect(find_input(page, "Image width")).to_have_value("640")


def test_class_search_typed_across_reply_is_kept(open_with_latency):
    page = open_with_latency("why_this_label?model=vit-tiny")
    select_option(page, "Photo", "rocket")
    class_menu = page.get_by_role("combobox", name="Class (type")
    class_menu.fill("tab")
    page.wait_for_selector('[class*="st-key-label--"]')
    page.keyboard.type("by")
    expect(class_menu).to_have_value("tabby")
    page.get_by_role("option", name="tabby #281").click()
    page.wait_for_url("**label=tabby*")


def test_figure_focus_after_rebuild_is_kept(open_with_latency):
    page = open_with_latency("shape_trace?model=toy&trace=This+run")
    page.get_by_role("combobox", name="Step").click()
    page.get_by_role("option", name="image", exact=True).click()
    find_canvas(page, "Every tensor").focus()
    page.wait_for_url("**step=image*")
    wait_until_synced(page)
    expect(find_canvas(page, "Every tensor")).to_be_focused()


def test_cost_width_equal_to_default_stays_chosen(open_with_latency):
    page = open_with_latency("cost?model=toy&side=512")
    enter_text(page, "Image width", "512")
    enter_text(page, "Image height", "384")
    wait_until_synced(page)
    expect(find_input(page, "Image width")).to_have_value("512")
    assert get_query_params(page) == {"model": "toy", "side": "384", "cost_width": "512"}


@pytest.mark.parametrize("menu_name, option_index", [("Class (type", 0), ("And not", 1)])
def test_top_class_after_choice_stays_chosen(open_with_latency, menu_name, option_index):
    page = open_with_latency("why_this_label?model=toy")
    class_menu = page.get_by_role("combobox", name="Class (type")
    top_class = class_menu.input_value()
    page.get_by_role("combobox", name=menu_name).click()
    page.get_by_role("option").nth(option_index).click()
    page.get_by_text("Whole photo, no crop").click()
    wait_until_synced(page)
    expect(class_menu).to_have_value(top_class)
    assert get_query_params(page)["label"] == top_class


def test_design_preset_click_keeps_image_size(open_with_latency):
    page = open_with_latency("cost?model=vit-tiny&resolution=384&cost=Will+it+fit%3F")
    page.get_by_role("radio", name="fused").click()
    page.get_by_role("radio", name="B", exact=True).click()
    wait_until_synced(page)
    expect(find_input(page, "Image height")).to_have_value("384")
    assert get_query_params(page).items() >= {"h": "384", "w": "384", "kernel": "fused"}.items()


@pytest.mark.parametrize("should_reload", [False, True])
def test_history_entries_restore_their_own_settings(open_with_latency, should_reload):
    page = open_with_latency("patches?model=toy")
    page.mouse.click(*get_cell_center(find_canvas(page, "The picture"), 3, 4))
    page.get_by_role("link", name="Next: Shape trace").dispatch_event("click")  # before the reply
    page.wait_for_url("**/shape_trace*")
    open_by_slug(page, "wrong_reshape")
    select_option(page, "Photo", "cat")
    wait_until_synced(page)
    page.mouse.click(*get_cell_center(find_canvas(page, "Right"), 13, 4))
    page.wait_for_url("**tile=13*")
    if should_reload:
        page.reload()
        wait_until_synced(page)
    for distance, canvas_title, query_params in [
        (-2, "The picture", {"tile": "3"}),
        (2, "Right", {"photo": "cat", "tile": "13"}),
    ]:
        page.evaluate("(distance) => history.go(distance)", distance)
        canvas = find_canvas(page, canvas_title)
        expect(canvas).to_have_attribute("data-selected-index", query_params["tile"])
        wait_until_synced(page)
        assert get_query_params(page) == {"model": "toy", **query_params}


def test_forward_restores_change_made_just_before_back(open_with_latency):
    page = open_with_latency("patches?model=toy")
    open_by_slug(page, "jigsaw")
    wait_until_synced(page)
    page.evaluate("traffic.lastDeliveryTime = 0")
    find_input(page, "Seed").press("ArrowUp")
    page.wait_for_function("traffic.delayedCount || traffic.lastDeliveryTime")  # it has been sent
    page.go_back()
    expect(page.get_by_role("heading", level=1)).to_have_text("Patches")
    wait_until_synced(page)
    assert get_query_params(page) == {"model": "toy"}
    page.go_forward()
    page.wait_for_url("**/jigsaw?model=toy&seed=2")


def test_shuffle_with_rapid_clicks_counts_each(open_with_latency):
    page = open_with_latency("jigsaw?model=toy")
    page.get_by_role("button", name="Shuffle", exact=True).evaluate(
        """async (button) => {
          for (let clickIndex = 0; clickIndex < 6; clickIndex++) {
            button.click();
            await new Promise((resolve) => setTimeout(resolve));
          }
        }"""
    )
    wait_until_synced(page)
    assert get_query_params(page)["seed"] == "7"


@pytest.mark.parametrize(
    "path, canvas_title, setting_key",
    [
        ("?model=toy", "Inside block", "part"),
        ("shape_trace?model=toy&trace=What+if", "Every tensor", "design_step"),
    ],
)
def test_pinned_step_is_restored_from_url(open_with_latency, path, canvas_title, setting_key):
    page = open_with_latency(path)
    for key in ("ArrowRight", "Enter"):
        find_canvas(page, canvas_title).press(key)
    page.wait_for_url(f"**{setting_key}=*")
    caption = page.locator("figure", has=find_canvas(page, canvas_title)).locator("figcaption")
    expected_texts = caption.all_inner_texts()
    page.reload()
    wait_until_synced(page)
    assert expected_texts and caption.all_inner_texts() == expected_texts


def test_try_dinov2_keeps_labels(open_with_latency):
    page = open_with_latency("compare?model=toy&labels=sample+textures")
    page.get_by_role("button", name="Try DINOv2").click()
    page.wait_for_url("**model=dinov2-small*")
    assert get_query_params(page)["labels"] == "sample textures"


def test_button_click_dims_results_until_reply(open_with_latency):
    page = open_with_latency("jigsaw?model=toy")
    page.evaluate("window.isDisconnected = true")
    page.get_by_role("button", name="Shuffle", exact=True).click()
    expect(page.locator("body[data-unacknowledged]")).to_have_count(1)


def test_rapid_changes_with_latency_keep_connection(open_with_latency):
    page = open_with_latency("patches?model=vit-tiny")
    for key in ["ArrowRight"] * 3 + ["ArrowLeft"] * 2 + ["ArrowRight"] * 2 + ["ArrowLeft"]:
        page.locator('[data-testid=stMain] input[aria-label="Patch size"]').press(key, delay=130)
    wait_until_synced(page)
    expect(page.get_by_text("Cached ForwardMsg MISS")).to_have_count(0)
    assert get_query_params(page)["patch"] == "18"
