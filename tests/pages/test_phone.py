"""Layout, contrast and touch input in Chromium, at the width of a phone."""

from contextlib import suppress
from pathlib import Path

import pytest
from playwright.sync_api import TimeoutError as PlaywrightTimeoutError
from playwright.sync_api import expect

from tests.browser import (
    find_canvas,
    get_cell_center,
    get_query_params,
    wait_for_delayed_messages,
    wait_until_idle,
)
from vitui.app.layout.navigation import PAGE_SPECS

PHONE_VIEWPORT = {"width": 390, "height": 844}
CHECKS_PATH = Path(__file__).with_name("phone_checks.js")
CHECK_NAMES = (
    "findClippedText",
    "findHorizontalOverflow",
    "findPanelsWithoutSaveButton",
    "findLowContrastText",
)


@pytest.fixture
def open_phone_page(server, open_page):
    def open_path(url_path, **context_options):
        page = open_page(f"{server.url}/{url_path}", viewport=PHONE_VIEWPORT, **context_options)
        page.add_script_tag(path=CHECKS_PATH)
        return page

    return open_path


def assert_no_violations(page):
    """Run every check. They are retried, since a stale result is dimmed and then fades in."""
    wait_until_idle(page)
    expression = " ".join(f"...{check_name}()," for check_name in CHECK_NAMES)
    with suppress(PlaywrightTimeoutError):  # the assertion lists the violations
        page.wait_for_function(f"() => ![{expression}].length", polling=200, timeout=20_000)
    assert page.evaluate(f"[{expression}]") == [], page.url


def test_pages_at_phone_width_in_dark_theme_have_no_violations(open_phone_page):
    page = open_phone_page("?model=toy", color_scheme="dark")
    for next_page_spec in [*PAGE_SPECS[1:], None]:
        assert_no_violations(page)
        if next_page_spec:
            page.get_by_role("link", name=f"Next: {next_page_spec.title}.").click()
            expect(page.get_by_role("heading", level=1)).to_have_text(next_page_spec.title)


@pytest.mark.parametrize(
    "url_path",
    [
        "shape_trace?model=toy&trace=What+if&as_table=true&size=H",
        "check_my_code?model=toy&check=My+patchify",
    ],
)
def test_table_and_code_at_phone_width_in_light_theme_have_no_violations(open_phone_page, url_path):
    page = open_phone_page(url_path)
    expect(page.locator("table, code .token").first).to_be_visible()
    assert_no_violations(page)


def test_text_labels_input_at_phone_width_fills_row(open_phone_page):
    page = open_phone_page("your_labels?model=toy&source=From+words")
    assert page.get_by_role("textbox", name="Your labels").bounding_box()["width"] > 330
    assert_no_violations(page)


def test_mask_editor_tap_drag_or_enter_on_masked_patch_unmasks_it(open_phone_page):
    page = open_phone_page(
        "why_this_label?model=toy&greyed=0-7,oops", has_touch=True, has_latency=True
    )
    canvas = find_canvas(page, "Paint")

    def assert_masked_patches(expected_text):
        wait_for_delayed_messages(page)
        assert get_query_params(page).get("greyed", "") == expected_text

    page.touchscreen.tap(*get_cell_center(canvas, 2, 4))
    assert_masked_patches("0-1 3-7, oops")

    page.mouse.move(*get_cell_center(canvas, 4, 4))  # down the first column, onto unmasked patches
    page.mouse.down()
    page.mouse.move(*get_cell_center(canvas, 12, 4))
    page.mouse.up()
    assert_masked_patches("0-1 3 5-7, oops")

    page.get_by_role("button", name="Clear", exact=True).click()
    assert_masked_patches("")
    canvas.press("Enter")
    assert_masked_patches("0")
    for key in ["Enter", "ArrowRight", "Enter", "Enter"]:  # all before the first reply
        canvas.press(key)
    assert_masked_patches("")
    expect(page.get_by_text("0 patches grey")).to_be_visible()
