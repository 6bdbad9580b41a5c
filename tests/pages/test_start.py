"""The flow on the Start page, in Chromium."""

from playwright.sync_api import expect

from tests.browser import find_canvas, get_query_params, wait_until_idle


def find_flow(page):
    return find_canvas(page, "From photo")


def find_flow_label(page, text):
    return page.locator(".flow .labels").get_by_text(text, exact=True)


def get_point_below(page, text, y_offset):
    """Return the viewport (x, y) that is `y_offset` pixels below the flow's label `text`."""
    box = find_flow_label(page, text).last.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + y_offset


def test_flow_on_desktop_fits_viewport_and_responds_without_server(server, open_page):
    page = open_page(server.url)
    sent_frame_count = len(page.sent_frames)
    expect(find_flow(page)).to_be_in_viewport(ratio=1)
    expect(find_flow_label(page, "espresso")).to_be_visible()

    page.mouse.move(*get_point_below(page, "patch 105", -14))  # the photo's last row
    expect(find_flow_label(page, "patch 189")).to_be_visible()
    find_flow(page).press("ArrowUp")
    expect(page.get_by_text("where patch 175 looks")).to_be_attached()
    page.mouse.move(*get_point_below(page, "CLS", 5))
    expect(page.get_by_text("Yellow follows CLS.")).to_be_visible()
    page.mouse.move(*get_point_below(page, "blocks 1–9", 100))
    expect(find_flow_label(page, "block 5 of 12")).to_be_visible()
    page.get_by_role("slider", name="Block").press("ArrowLeft")
    expect(find_canvas(page, "Inside block 9")).to_be_attached()  # from the pinned block 10

    page.get_by_role("button", name="Play").click()
    page.get_by_role("button", name="Pause").click()
    for _ in range(7):
        page.get_by_role("button", name="Next", exact=True).click()
    expect(page.get_by_text("“espresso” has the highest logit")).to_be_visible()
    expect(page.locator(".stage:not(.dimmed)")).to_contain_text("6. Label")
    assert len(page.sent_frames) == sent_frame_count


def test_flow_on_phone_runs_downwards_and_pins_on_tap(server, open_page):
    page = open_page(
        f"{server.url}/?model=toy", viewport={"width": 390, "height": 800}, has_touch=True
    )
    photo_point, label_point = (get_point_below(page, text, 0) for text in ("1. Photo", "6. Label"))
    assert label_point[1] - photo_point[1] > 600
    page.touchscreen.tap(*get_point_below(page, "CLS", 5))
    page.wait_for_url("**follow=0*")
    page.touchscreen.tap(*get_point_below(page, "CLS", -100))  # the photo's last row
    page.wait_for_url("**follow=13*")


def test_detail_links_carry_patch_and_layer_from_url(server, open_page):
    page = open_page(f"{server.url}/?model=toy&follow=14&open=1")
    expected_params_by_page = {
        "Patches": {"tile": "13"},
        "Positions": {"tile": "13", "layer": "1"},
        "Wrong reshape": {"tile": "13"},
        "Attention": {"query": "14", "attention_layer": "1"},
        "Encoder block": {"tile": "13", "layer": "1"},
        "Why this label": {"tile": "13"},
    }
    for page_title, expected_params in expected_params_by_page.items():
        page.get_by_role("button", name=f"Open {page_title}").first.click()
        page.wait_for_url(f"**/{page_title.lower().replace(' ', '_')}?*")
        assert get_query_params(page).items() >= expected_params.items()
        wait_until_idle(page)
        page.go_back()
        expect(find_flow(page)).to_have_attribute("data-selected-index", "14")
        wait_until_idle(page)


def test_detail_link_before_reply_carries_new_pin(server, open_page):
    page = open_page(f"{server.url}/?model=toy&tile=2", has_latency=True)
    for key in ("ArrowRight", "Enter"):
        find_flow(page).press(key)
    page.get_by_role("button", name="Open Patches").click()
    expect(find_canvas(page, "One patch")).to_have_attribute("data-selected-index", "3")
