"""Settings consistency under rapid input in Chromium, with 300 ms of round-trip latency."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser import (
    expect_selected_photo,
    find_canvas,
    get_canvas_position,
    get_cell_center,
    get_query_params,
    navigate_to_page,
    set_uploader_file,
    wait_for_delayed_messages,
)
from tests.helpers import SAMPLE_DIRECTORY
from vitui.app.layout.navigation import PAGE_SPECS_BY_SLUG

CAT_IMAGE_BYTES = (SAMPLE_DIRECTORY / "cat.webp").read_bytes()
PHONE_OPTIONS = {"viewport": {"width": 390, "height": 800}, "has_touch": True}
# Records the longest run of 10 ms ticks in which an undimmed result contradicts the positions
# toggle. Wall-clock time would also count periods in which a busy machine runs no script.
OBSERVE_RESULT_SCRIPT = """(resultElement) => {
  const toggle = document.querySelector(".st-key-positions input");
  const container = resultElement.getRootNode().host.closest("[data-testid=stElementContainer]");
  let staleTickCount = 0;
  window.maxStaleTickCount = 0;
  setInterval(() => {
    window.isDimmed = getComputedStyle(container).opacity < 0.9;
    const showsPositionsOff = resultElement.textContent.includes("blind");
    staleTickCount = isDimmed || toggle.checked !== showsPositionsOff ? 0 : staleTickCount + 1;
    maxStaleTickCount = Math.max(maxStaleTickCount, staleTickCount);
  }, 10);
}"""


@pytest.fixture
def open_with_latency(server, open_page):
    return lambda path, **options: open_page(f"{server.url}/{path}", has_latency=True, **options)


def wait_until_synced(page):
    """Wait until no message is in transit and the server has acknowledged every widget value."""
    wait_for_delayed_messages(page)
    expect(page.locator("body[data-unacknowledged], [aria-busy=true]")).to_have_count(0)


def find_input(page, label):
    return page.get_by_label(label, exact=True)


def select_option(page, label, option):
    page.get_by_role("combobox", name=label).click()
    page.get_by_role("option", name=option, exact=True).click()


def navigate_away_and_back(page, other_slug="patches"):
    title = page.get_by_role("heading", level=1).inner_text()
    navigate_to_page(page, PAGE_SPECS_BY_SLUG[other_slug])
    expect(page.get_by_role("heading", level=1)).to_have_text(PAGE_SPECS_BY_SLUG[other_slug].title)
    wait_until_synced(page)
    page.go_back()
    expect(page.get_by_role("heading", level=1)).to_have_text(title)
    wait_until_synced(page)


def test_back_navigation_restores_layer(open_with_latency):
    page = open_with_latency("shape_trace?model=vit-tiny")
    for _ in range(6):
        find_input(page, "Layer").press("ArrowUp")
    navigate_away_and_back(page)
    expect(find_input(page, "Layer")).to_have_value("7")
    assert get_query_params(page) == {"model": "vit-tiny", "layer": "7"}
    page.go_forward()
    expect(page.get_by_role("heading", level=1)).to_have_text("Patches")
    navigate_to_page(page, PAGE_SPECS_BY_SLUG["shape_trace"])
    expect(find_input(page, "Layer")).to_have_value("7")


@pytest.mark.parametrize(
    "page_slug, tab_name",
    [
        ("attention", "Rollout"),
        ("cost", "Will it fit?"),
        ("encoder_block", "The answer forms"),
        ("positions", "Patch embedding"),
        ("check_my_code", "My patchify"),
    ],
)
def test_back_navigation_restores_tab(open_with_latency, page_slug, tab_name):
    page = open_with_latency(f"{page_slug}?model=toy")
    page.get_by_role("tab", name=tab_name).click()
    navigate_away_and_back(page)
    expect(page.get_by_role("tab", name=tab_name)).to_have_attribute("aria-selected", "true")
    assert tab_name in get_query_params(page).values()


def test_tabs_after_two_rapid_clicks_keep_last_selection(open_with_latency):
    page = open_with_latency("attention?model=toy")
    for tab_name in ("Rollout", "One head"):
        page.get_by_role("tab", name=tab_name).click()
        page.wait_for_timeout(200)
    wait_until_synced(page)
    expect(find_canvas(page, "Layer 1")).to_be_visible()
    assert get_query_params(page) == {"model": "toy", "attention": "One head"}


def test_history_after_rapid_forward_and_back_is_unchanged(open_with_latency):
    page = open_with_latency("jigsaw?model=toy")
    navigate_away_and_back(page)
    history_length = page.evaluate("history.length")
    page.evaluate("history.forward(); setTimeout(() => history.back(), 150)")
    wait_until_synced(page)
    assert page.evaluate("history.length") == history_length and "/jigsaw" in page.url
    page.go_forward()
    expect(page.get_by_role("heading", level=1)).to_have_text("Patches")


def test_widget_change_lost_on_disconnect_is_resent(open_with_latency):
    page = open_with_latency("jigsaw?model=toy")
    page.evaluate("window.isDisconnected = true")
    find_input(page, "Seed").press("ArrowUp")
    expect(page.locator("body[data-unacknowledged]")).to_have_count(1)
    page.evaluate("socket.close(); window.isDisconnected = false")
    wait_until_synced(page)
    assert get_query_params(page)["seed"] == "2"


def test_back_navigation_after_reload_restores_settings_from_url(open_with_latency):
    page = open_with_latency("jigsaw?model=toy")
    page.get_by_role("button", name="Put back").click()
    wait_until_synced(page)
    navigate_to_page(page, PAGE_SPECS_BY_SLUG["patches"])
    wait_until_synced(page)
    page.reload()
    wait_until_synced(page)
    page.go_back()
    expect(find_input(page, "Seed")).to_have_value("0")


def test_history_entries_after_reload_restore_their_own_upload(open_with_latency):
    page = open_with_latency("patches?model=toy")
    set_uploader_file(page, "first.webp", CAT_IMAGE_BYTES)
    expect_selected_photo(page, "first.webp")
    wait_until_synced(page)
    page.mouse.click(*get_cell_center(find_canvas(page, "The picture"), 3, 4))
    page.get_by_role("link", name="Next: Shape trace").click()
    page.wait_for_url("**/shape_trace*")
    set_uploader_file(page, "second.webp", (SAMPLE_DIRECTORY / "rocket.webp").read_bytes())
    page.wait_for_url("**photo=upload+2*")
    page.reload()
    expect_selected_photo(page, "second.webp")
    page.go_back()
    expect_selected_photo(page, "first.webp")
    expect(find_canvas(page, "The picture")).to_have_attribute("data-selected-index", "3")
    page.go_forward()
    expect_selected_photo(page, "second.webp")


@pytest.mark.parametrize("delay_ms", [0, 250, 1000])
def test_swaps_from_six_clicks_give_three_pairs(open_with_latency, delay_ms):
    page = open_with_latency("jigsaw?model=vit-tiny&piece=2")
    for piece_index in (8, 12, 36, 40, 16, 33):
        page.mouse.click(*get_cell_center(find_canvas(page, "Shuffled"), piece_index, 7))
        page.wait_for_timeout(delay_ms)
    wait_until_synced(page)
    assert get_query_params(page)["swaps"] == "8-12 36-40 16-33"
    expect(find_input(page, "Swapped pieces")).to_have_value("8-12 36-40 16-33")


def test_swap_while_disconnected_is_applied_once(open_with_latency):
    page = open_with_latency("jigsaw?model=toy&seed=0")
    page.evaluate("window.isDisconnected = true")
    for piece_index in (0, 5):
        page.mouse.click(*get_cell_center(find_canvas(page, "Shuffled"), piece_index, 4))
    page.evaluate("window.isDisconnected = false")
    expect(page.get_by_text("The model can tell.")).to_be_visible()
    page.locator(".st-key-positions label").click()
    wait_until_synced(page)
    assert get_query_params(page)["swaps"] == "0-5"


def test_mask_editor_with_fast_strokes_skips_no_patch(open_with_latency):
    page = open_with_latency("why_this_label?model=toy")
    for start_index, end_index in [(0, 3), (15, 12)]:
        page.mouse.move(*get_cell_center(find_canvas(page, "Paint"), start_index, 4))
        page.mouse.down()
        page.mouse.move(*get_cell_center(find_canvas(page, "Paint"), end_index, 4), steps=1)
        page.mouse.up()
    wait_until_synced(page)
    assert get_query_params(page)["greyed"] == "0 1 2 3 12 13 14 15"


@pytest.mark.parametrize("delay_ms", [0, 200, 400])
def test_attention_patch_then_head_click_keeps_both(open_with_latency, delay_ms):
    page = open_with_latency("attention")
    page.mouse.click(*get_cell_center(find_canvas(page, "Layer 10"), 52, 14))
    page.wait_for_timeout(delay_ms)
    find_canvas(page, "Every head").click(position={"x": 35, "y": 30})
    page.mouse.move(0, 0)
    wait_until_synced(page)
    expect(find_input(page, "Query token")).to_have_value("53")
    expect(find_canvas(page, "Layer 1, head 1")).to_have_attribute("data-selected-index", "53")
    expect(page.get_by_text("Where patch 52 looks.")).to_have_count(2)


def test_query_token_typed_after_click_takes_precedence(open_with_latency):
    page = open_with_latency("attention?model=toy")
    page.mouse.click(*get_cell_center(find_canvas(page, "Layer 1"), 5, 4))
    wait_until_synced(page)
    find_input(page, "Query token").fill("2")
    find_input(page, "Query token").press("Enter")
    find_canvas(page, "Every head").click(position={"x": 35, "y": 30})
    page.mouse.move(0, 0)
    wait_until_synced(page)
    expect(find_canvas(page, "Layer 1")).to_have_attribute("data-selected-index", "2")


@pytest.mark.parametrize("delay_ms", [0, 300, 800])
def test_jigsaw_result_when_stale_is_dimmed(open_with_latency, delay_ms):
    page = open_with_latency(f"jigsaw?seed={9000 + 10 * delay_ms}&model=vit-tiny&resolution=448")
    page.locator(".figure-grid [role=status]").evaluate(OBSERVE_RESULT_SCRIPT)
    page.get_by_role("button", name="Shuffle", exact=True).click()
    page.wait_for_timeout(delay_ms)
    page.locator(".st-key-positions label").click()
    wait_until_synced(page)
    expect(page.get_by_text("blind to order.").first).to_be_visible()
    page.wait_for_function("!isDimmed")
    assert page.evaluate("maxStaleTickCount") < 50


def test_toggle_clicked_twice_stores_default_value(open_with_latency):
    page = open_with_latency("jigsaw?model=toy")
    for _ in range(2):
        page.locator(".st-key-positions label").click()
        page.wait_for_timeout(100)
    wait_until_synced(page)
    assert get_query_params(page) == {"model": "toy", "positions": "true"}


@pytest.mark.parametrize(
    "page_slug, canvas_title",
    [
        ("patches", "The picture"),
        ("positions", "One place"),
        ("wrong_reshape", "Right"),
    ],
)
def test_selected_patch_is_restored_from_url(open_with_latency, open_page, page_slug, canvas_title):
    page = open_with_latency(f"{page_slug}?model=toy")
    page.mouse.click(*get_cell_center(find_canvas(page, canvas_title), 13, 4))
    wait_until_synced(page)
    expect(find_canvas(open_page(page.url), canvas_title)).to_have_attribute(
        "data-selected-index", "13"
    )


def test_patchify_stage_is_restored_from_url(open_with_latency, open_page):
    page = open_with_latency("patches?model=toy")
    page.get_by_role("button", name="Cut", exact=True).click()
    wait_until_synced(page)
    expect(open_page(page.url).get_by_text("→ (4, 8, 4, 8, 3)")).to_be_visible()


def test_selected_token_after_grid_change_keeps_image_position(open_with_latency):
    page = open_with_latency("attention?model=vit-tiny&query=63")  # row 4, column 6 of 14
    for resolution, token_index in [
        ("128", 1 + 2 * 8 + 3),
        ("384", 1 + 7 * 24 + 11),
        ("native", 63),
    ]:
        select_option(page, "Resolution", resolution)
        expect(find_canvas(page, "Layer")).to_have_attribute(
            "data-selected-index", str(token_index)
        )
        wait_until_synced(page)
        assert get_query_params(page)["query"] == str(token_index)


def test_mask_and_target_class_after_image_change_are_reset(open_with_latency):
    page = open_with_latency("why_this_label?model=toy&greyed=1+2&label=class+7+%237")
    expect(page.get_by_text("2 patches grey")).to_be_visible()
    select_option(page, "Photo", "rocket")
    expect(page.get_by_text("0 patches grey")).to_be_visible()
    wait_until_synced(page)
    assert get_query_params(page) == {"model": "toy", "photo": "rocket"}


def test_save_tensors_downloads_once_per_click(open_with_latency):
    page, downloads = open_with_latency("attention?model=toy"), []
    page.on("download", lambda download: downloads.append(download))
    for _ in range(2):
        with page.expect_download():
            page.get_by_role("button", name="Save this run's tensors").click()
    page.emulate_media(color_scheme="dark")
    wait_until_synced(page)
    assert [download.suggested_filename for download in downloads] == ["toy-run.npz"] * 2


def test_footer_clicks_followed_by_reruns_are_not_lost(open_with_latency):
    page = open_with_latency("jigsaw?model=toy")
    with page.expect_download():
        for button_name in ["Save tensors", "QR code", "Shuffle"]:
            page.locator("button", has_text=button_name).last.dispatch_event("click")
    wait_until_synced(page)
    page.get_by_role("dialog").get_by_role("button", name="Close").click()
    wait_until_synced(page)
    expect(page.get_by_role("dialog")).to_have_count(0)


def test_training_during_upload_continues(open_with_latency):
    page = open_with_latency("vit_vs_cnn?model=toy&examples=64")
    page.get_by_role("button", name="Train", exact=True).click()
    expect(page.get_by_text(re.compile(r"After \d+ of 400"))).to_be_visible()
    set_uploader_file(page, "upload.webp", CAT_IMAGE_BYTES)
    expect_selected_photo(page, "upload.webp")
    status_locator = page.get_by_text(re.compile(r"After \d+ of 400"))
    for _ in range(2):  # the first change could have been computed before the upload
        step_count = int(re.findall(r"\d+", status_locator.inner_text())[0])
        expect(status_locator).not_to_contain_text(f"After {step_count} of")
        assert int(re.findall(r"\d+", status_locator.inner_text())[0]) > step_count


def test_keyboard_focus_and_cursor_after_rerender_are_kept(open_with_latency):
    page = open_with_latency("attention?model=toy")
    find_canvas(page, "Layer 1").focus()
    for key in ("ArrowDown", "Enter", "ArrowRight"):
        page.keyboard.press(key)
    wait_until_synced(page)
    page.keyboard.press("ArrowRight")
    expect(find_canvas(page, "Layer 1")).to_have_attribute("data-selected-index", "7")
    expect(find_input(page, "Query token")).to_have_value("5")


@pytest.mark.parametrize("context_options", [{}, PHONE_OPTIONS], ids=["desktop", "phone"])
def test_rejected_image_error_is_visible_in_sidebar(open_with_latency, context_options):
    page = open_with_latency("vit_vs_cnn?model=toy", **context_options)
    page.get_by_text("Try this").scroll_into_view_if_needed()
    if context_options:
        page.get_by_test_id("stExpandSidebarButton").click()
    # hover() waits for the sidebar's opening transition, during which a user cannot pick a file.
    page.get_by_test_id("stSidebar").locator(".uploader").hover()
    set_uploader_file(page, "paper.jpg", b"%PDF")
    expect(page.get_by_test_id("stSidebar").get_by_text("is a PDF")).to_be_in_viewport(ratio=1)


def test_upload_over_size_limit_shows_reason(open_with_latency, tmp_path):
    page = open_with_latency("?model=toy")
    with (tmp_path / "huge.jpg").open("wb") as file:
        file.truncate(80 * 10**6)
    page.get_by_test_id("stSidebar").locator("input[type=file]").set_input_files(file.name)
    expect(page.get_by_text(re.compile("not added.*75"))).to_be_in_viewport(ratio=1)
    set_uploader_file(page, "upload.webp", CAT_IMAGE_BYTES)
    expect_selected_photo(page, "upload.webp")
    expect(page.get_by_text("not added")).to_have_count(0)


def test_head_layer_or_step_change_renders_before_server_reply(server, open_page):
    page = open_page(f"{server.url}/attention", has_latency=True)
    page.evaluate("window.isDisconnected = true")
    head_grid_canvas = find_canvas(page, "Every head")
    head_grid_canvas.click(position=get_canvas_position(head_grid_canvas, 0.15, 0.13))
    expect(find_canvas(page, "Layer 1, head 1")).to_be_visible(timeout=1000)

    page = open_page(f"{server.url}/attention", has_latency=True)
    page.evaluate("window.isDisconnected = true")
    page.locator('input[aria-label="Layer"]').press("ArrowDown")
    expect(find_canvas(page, "Layer 9, head 2")).to_be_visible(timeout=1000)

    page = open_page(f"{server.url}/shape_trace?as_table=true", has_latency=True)
    page.evaluate("window.isDisconnected = true")
    page.get_by_role("cell", name="1.mlp.gelu").click()
    expect(find_canvas(page, "1.mlp.gelu (197, 1536)")).to_be_visible(timeout=1000)
