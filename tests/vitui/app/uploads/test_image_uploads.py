"""Persistence of uploaded images, tested in Chromium with added latency."""

import pytest
from playwright.sync_api import expect

from tests.browser import (
    expect_selected_photo,
    find_canvas,
    get_cell_center,
    get_query_params,
    set_uploader_file,
    wait_for_delayed_messages,
)
from tests.helpers import SAMPLE_DIRECTORY

CAT_IMAGE_BYTES = (SAMPLE_DIRECTORY / "cat.webp").read_bytes()
ROCKET_IMAGE_BYTES = (SAMPLE_DIRECTORY / "rocket.webp").read_bytes()
COUNT_STORED_FILES_JS = """async () => {
  const { databaseName } = JSON.parse(sessionStorage.getItem("vit-explorer tab"));
  const waitFor = (request) =>
    new Promise((resolve) => { request.onsuccess = () => resolve(request.result); });
  const database = await waitFor(indexedDB.open(databaseName));
  return waitFor(database.transaction("files").objectStore("files").count());
}"""


def expect_image(page, filename):
    expect_selected_photo(page, filename)
    expect(page.get_by_text("A copied link will not carry your photo")).to_be_visible()
    wait_for_delayed_messages(page)


@pytest.fixture
def image_page(server, open_page):
    """Return the Patches page with an uploaded image."""
    page = open_page(f"{server.url}/patches?model=toy", has_latency=True)
    set_uploader_file(page, "first.webp", CAT_IMAGE_BYTES)
    expect_image(page, "first.webp")
    return page


def test_upload_after_reload_keeps_image_and_selected_patch(image_page):
    image_page.mouse.click(*get_cell_center(find_canvas(image_page, "The picture"), 13, 4))
    image_page.wait_for_url("**tile=13*")
    image_page.reload()
    expect_image(image_page, "first.webp")
    expect(find_canvas(image_page, "The picture")).to_have_attribute("data-selected-index", "13")


def test_upload_after_immediate_reload_keeps_image(server, open_page):
    page = open_page(f"{server.url}/encoder_block?model=vit-tiny", has_latency=True)
    set_uploader_file(page, "first.webp", CAT_IMAGE_BYTES)
    expect_selected_photo(page, "first.webp")
    page.reload()
    expect_image(page, "first.webp")


def test_reload_during_upload_requires_confirmation_and_shows_warning(image_page):
    dialog_types = []

    def accept_dialog(dialog):
        dialog_types.append(dialog.type)
        dialog.accept()

    image_page.on("dialog", accept_dialog)
    image_page.mouse.click(*get_cell_center(find_canvas(image_page, "The picture"), 13, 4))
    image_page.reload()
    expect_image(image_page, "first.webp")
    assert not dialog_types

    image_page.mouse.click(*get_cell_center(find_canvas(image_page, "The picture"), 3, 4))
    wait_for_delayed_messages(image_page)
    image_page.route("**/_vit/upload", lambda route: None, times=1)  # it never completes
    with image_page.expect_request("**/_vit/upload"):
        set_uploader_file(image_page, "slow.webp", ROCKET_IMAGE_BYTES)
    image_page.reload()
    expect_image(image_page, "first.webp")
    assert dialog_types == ["beforeunload"]
    warning_locator = image_page.get_by_text("before your upload had arrived")
    expect(warning_locator).to_be_visible()
    image_page.get_by_role("button", name="OK", exact=True).click()
    expect(warning_locator).to_have_count(0)


def test_remove_image_while_disconnected_clears_browser_storage(image_page):
    assert image_page.evaluate(COUNT_STORED_FILES_JS) == 1
    image_page.evaluate("window.isDisconnected = true")
    image_page.get_by_role("button", name="Remove my photo").click()
    assert image_page.evaluate(COUNT_STORED_FILES_JS) == 0
    assert "first.webp" not in image_page.evaluate("JSON.stringify(sessionStorage)")


def test_upload_url_in_another_tab_falls_back_to_sample(image_page, open_page):
    second_page = open_page(image_page.url + "&tile=13")
    expect(second_page.get_by_text("you are seeing a sample instead")).to_be_visible()
    assert get_query_params(second_page) == {"model": "toy"}


def test_upload_after_removal_of_same_image_is_stored_again(image_page):
    image_page.get_by_role("button", name="Remove my photo").click()
    expect(image_page.get_by_text("Rachel Michetti")).to_be_visible()
    assert image_page.evaluate(COUNT_STORED_FILES_JS) == 0
    set_uploader_file(image_page, "again.webp", CAT_IMAGE_BYTES)
    expect_image(image_page, "again.webp")
    image_page.reload()
    expect_image(image_page, "again.webp")
