"""The questions of "Try this" in Chromium, with 300 ms of round-trip latency."""

from playwright.sync_api import expect

from tests.browser import (
    get_query_params,
    navigate_to_page,
    wait_for_delayed_messages,
)
from vitui.app.layout.navigation import PAGE_SPECS_BY_SLUG


def find_question(page, index):
    return page.locator(".st-key-try-this form").nth(index)


def find_verdict(page):
    return page.locator(".st-key-try-this [role=status]")


def show_result(page, question_index, option_index):
    find_question(page, question_index).get_by_role("radio").nth(option_index).check()
    find_question(page, question_index).get_by_role("button", name="Show me").click()


def test_show_me_after_rapid_input_keeps_last_verdict_until_a_change(server, open_page):
    page = open_page(f"{server.url}/jigsaw?model=toy", has_latency=True)
    page.get_by_role("button", name="Put back").click()
    show_result(page, 1, 0)
    show_result(page, 0, 1)
    wait_for_delayed_messages(page)
    expected_text = "You predicted “It changes”, but the result is “It stays the same”."
    expect(find_verdict(page)).to_contain_text(expected_text)
    expect(page.get_by_text("The model is blind to order.")).to_be_in_viewport()

    navigate_to_page(page, PAGE_SPECS_BY_SLUG["patches"])
    expect(page.get_by_role("heading", level=1)).to_have_text("Patches")
    wait_for_delayed_messages(page)
    assert "guess" not in get_query_params(page)
    for restore_page in (page.go_back, page.reload):
        restore_page()
        expect(find_verdict(page)).to_contain_text(expected_text)
        wait_for_delayed_messages(page)
        expect(find_verdict(page)).to_be_visible()
    expect(find_question(page, 0).get_by_role("radio", name="It changes")).to_be_checked()

    page.evaluate("window.isDisconnected = true")  # the verdict must not wait for the reply
    page.get_by_text("Position embeddings", exact=True).click()
    expect(find_verdict(page)).to_be_hidden()


def test_show_me_by_keyboard_on_phone_shows_verdict_below_result(server, open_page):
    page = open_page(
        f"{server.url}/encoder_block?model=toy",
        has_latency=True,
        viewport={"width": 390, "height": 700},
    )
    button = find_question(page, 1).get_by_role("button", name="Show me")
    button.press("Enter")
    expect(find_verdict(page)).to_have_text("Choose your prediction first.")
    for key in ("ArrowDown", "ArrowDown", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(find_verdict(page)).to_contain_text("As you predicted: “All of them”")
    wait_for_delayed_messages(page)
    canvas = page.locator('canvas[aria-label^="With attention"]').first
    for locator in (canvas, find_verdict(page)):
        expect(locator).to_be_in_viewport(ratio=1)
    canvas_box = canvas.bounding_box()
    assert canvas_box["y"] + canvas_box["height"] <= find_verdict(page).bounding_box()["y"]
    page.keyboard.press("Escape")
    expect(button).to_be_focused()
    expect(button).to_be_in_viewport()
