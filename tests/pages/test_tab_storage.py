"""Uploads that the tab owns, in Chromium: restarts, eviction, privacy and storage failures."""

import json
import re
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image, PngImagePlugin
from playwright.sync_api import expect

from tests.browser import (
    NO_WARM_UP_COMMAND,
    PLAIN_HTTP_HOST,
    TOY_MODEL_ARGUMENTS,
    choose_option,
    click_button,
    download_file,
    expect_classes,
    expect_selected_photo,
    find_canvas,
    navigate_to_page,
    run_server,
    set_uploader_file,
    upload_files,
    wait_until_idle,
)
from tests.helpers import MARKUP_TEXT, encode_image, make_textured_image
from tests.upload_files import make_files, make_image_bytes, make_zip
from vitcore.checks.diagnosis import to_npy
from vitui.app.layout.navigation import PAGE_SPECS_BY_SLUG

MISSING_UPLOAD_TEXT = "names an upload that this tab does not have"
PHOTO_BYTES = make_image_bytes("photo")
# The cache holds 47 kB of uploads, which is 8 of the test's 20 images.
EVICTING_COMMAND = (
    *NO_WARM_UP_COMMAND[:2],
    "from vitui.server import memory; memory.MAX_BUDGET_FRACTIONS.update(upload=1e-4);"
    + NO_WARM_UP_COMMAND[2],
    *NO_WARM_UP_COMMAND[3:],
)
# Returns each record of every IndexedDB database as [database name, key, Latin-1 bytes].
READ_DATABASES_SCRIPT = """async () => {
  const getResult = (request) =>
    new Promise((resolve) => { request.onsuccess = () => resolve(request.result); });
  const records = [];
  for (const { name } of await indexedDB.databases()) {
    const database = await getResult(indexedDB.open(name));
    for (const storeName of database.objectStoreNames) {
      const store = database.transaction(storeName).objectStore(storeName);
      for (const key of await getResult(store.getAllKeys())) {
        records.push([name, key, String.fromCharCode(...await getResult(store.get(key)))]);
      }
    }
    database.close();
  }
  return records;
}"""


def run_shared_server(command=NO_WARM_UP_COMMAND, port=None):
    return run_server(*TOY_MODEL_ARGUMENTS, "--share", command=command, port=port)


def go_to_page(page, page_slug):
    page_spec = PAGE_SPECS_BY_SLUG[page_slug]
    navigate_to_page(page, page_spec)
    expect(page.get_by_role("heading", level=1)).to_have_text(page_spec.title)
    wait_until_idle(page)


def upload_photo(page, filename, file_bytes):
    set_uploader_file(page, filename, file_bytes)
    expect_selected_photo(page, filename)
    wait_until_idle(page)


def read_results(page):
    """Visit each page that uses an upload, ending on Your labels, and return its results."""
    go_to_page(page, "your_photos")
    if not (set_button := page.get_by_role("radio", name="your photos")).is_checked():
        set_button.click()  # a new session has only the settings of its first page
    expect(page.get_by_text(re.compile("of 12 photos are right"))).to_be_visible()
    wait_until_idle(page)
    results = [download_file(page, "Save as CSV").read_text("utf-8-sig")]
    go_to_page(page, "check_my_code")
    expect(page.get_by_text("out.npy, on second.png")).to_be_visible()
    results.append(page.get_by_test_id("stAlert").filter(has_text="Found: ").inner_text())
    go_to_page(page, "compare")
    results += [
        find_canvas(page, name).evaluate("canvas => canvas.toDataURL()")
        for name in ("first.png", "second.png")
    ]
    go_to_page(page, "your_labels")
    expect_classes(page, "ants: 3", "bees: 3")
    return [*results, find_canvas(page, "The photo").evaluate("canvas => canvas.toDataURL()")]


def test_uploads_after_server_restart_or_eviction_give_same_results(open_page, toy_model):
    with run_shared_server() as server:
        port = urlsplit(server.url).port
        page = open_page(f"http://{PLAIN_HTTP_HOST}:{port}/check_my_code")
        assert not page.evaluate("isSecureContext")
        upload_photo(page, "first.png", make_image_bytes("first"))
        upload_photo(page, "second.png", PHOTO_BYTES)
        set_uploader_file(page, "out.npy", to_npy(toy_model.prepare(PHOTO_BYTES)[::-1]), "stMain")
        expect(page.get_by_text("Found: flipped")).to_be_visible()
        go_to_page(page, "your_labels")
        upload_files(page, {"examples.zip": make_zip(make_files("{label}/{index}.png", 3))})
        expect_classes(page, "ants: 3", "bees: 3")
        wait_until_idle(page)
        head_bytes = download_file(page, "Save this head").read_bytes()
        page.get_by_role("tab", name="From a file").click()
        expect(page.get_by_text("Drop a saved head here")).to_be_visible()
        set_uploader_file(page, "head.safetensors", head_bytes, "stMain")
        expect(page.get_by_role("button", name="Remove my head")).to_be_visible()
        page.get_by_role("tab", name="From examples").click()
        expect_classes(page, "ants: 3", "bees: 3")
        go_to_page(page, "your_photos")
        files = make_files("day/{label}/{index}.png", 3)
        upload_files(
            page, {"set.zip": make_zip(files | make_files("night/{label}/{index}.png", 3))}
        )
        expect(page.get_by_text("There are 2 ways to read")).to_be_visible()
        choose_option(page, "Reading", "ants, bees")
        expected_results = read_results(page)

    connected_app = page.locator("[data-test-connection-state=CONNECTED]")
    expect(connected_app).to_have_count(0)
    with run_shared_server(port=port):
        expect(connected_app).to_have_count(1)
        assert read_results(page) == expected_results
    with run_shared_server(EVICTING_COMMAND, port):
        page.reload()
        wait_until_idle(page)
        assert read_results(page) == expected_results


def download_attention(page):
    wait_until_idle(page)
    return np.load(download_file(page, "Save this run's tensors"))["attention"]


def test_photo_from_gallery_sidebar_or_menu_gives_same_result(
    server, open_page, toy_model, coffee_image
):
    pixels = np.asarray(Image.fromarray(coffee_image).resize((2100, 1400)))
    png_info = PngImagePlugin.PngInfo()
    png_info.add(b"cICP", bytes([12, 13, 0, 1]))  # Display P3
    p3_bytes = encode_image(pixels, pnginfo=png_info, compress_level=1)
    page = open_page(f"{server.url}/your_photos?model=toy")
    upload_files(page, {"p3.png": p3_bytes})
    page.locator(".gallery button[title*='p3.png']").click()
    expect_selected_photo(page, "p3.png")
    go_to_page(page, "check_my_code")
    set_uploader_file(page, "out.npy", to_npy(toy_model.prepare(pixels)), "stMain")
    expect(page.get_by_text("No fault found.")).to_be_visible()
    go_to_page(page, "attention")
    gallery_attention = download_attention(page)
    upload_photo(page, f"{MARKUP_TEXT}.png", p3_bytes)
    assert np.array_equal(download_attention(page), gallery_attention)

    transparent_bytes = encode_image(make_textured_image(1000, 1336).reshape(1000, 1002, 4))
    assert len(transparent_bytes) > 4 * 10**6
    upload_photo(page, "transparent.png", transparent_bytes)
    transparent_attention = download_attention(page)
    assert not np.array_equal(transparent_attention, gallery_attention)
    page.reload()
    expect_selected_photo(page, "transparent.png")
    assert np.array_equal(download_attention(page), transparent_attention)
    choose_option(page, "Photo", f"{MARKUP_TEXT}.png")
    page.wait_for_url("**photo=upload+1*")
    assert np.array_equal(download_attention(page), gallery_attention)


def open_restored_tab(context, url, storage_json):
    """Open `url` in a tab whose sessionStorage starts as `storage_json`, as a browser's restore."""
    page = context.new_page()
    page.add_init_script(f"Object.assign(sessionStorage, {storage_json})")
    page.goto(url)
    return page


@pytest.fixture(scope="module")
def shared_server_port():
    with run_shared_server() as server:
        yield urlsplit(server.url).port


@pytest.mark.parametrize("host", ["127.0.0.1", PLAIN_HTTP_HOST])
def test_stored_upload_outlasts_navigation_and_is_unreadable_after_close(
    shared_server_port, open_page, host
):
    origin = f"http://{host}:{shared_server_port}"
    page = open_page(f"{origin}/patches")
    upload_photo(page, "private.png", PHOTO_BYTES)
    page.goto(f"{origin}/_stcore/health")
    records = page.evaluate(READ_DATABASES_SCRIPT)
    assert len(records) == 1 and len(records[0][2]) >= len(PHOTO_BYTES)
    stored_text = "".join(records[0]) + page.evaluate("JSON.stringify(localStorage)")
    assert "private" not in stored_text and PHOTO_BYTES[60:76].decode("latin-1") not in stored_text
    assert page.evaluate("localStorage.length") < 5 and len(stored_text) < len(PHOTO_BYTES) + 500
    page.wait_for_function("performance.now() > 1000")  # a closed tab's values would have expired
    page.go_back()
    expect_selected_photo(page, "private.png")
    wait_until_idle(page)

    context, url = page.context, page.url
    other_page = context.new_page()
    other_page.goto(f"{origin}/_stcore/health")
    page.evaluate(
        "addEventListener('pagehide', () => { localStorage.last = JSON.stringify(sessionStorage) })"
    )
    page.close(run_before_unload=True)
    storage_json = other_page.wait_for_function("localStorage.last").json_value()
    expiry_time = json.loads(storage_json)["vit-explorer expiry"]
    other_page.wait_for_function(f"Date.now() > {expiry_time}", timeout=10_000)
    restored_page = open_restored_tab(context, url, storage_json)
    expect(restored_page.get_by_text(MISSING_UPLOAD_TEXT)).to_be_visible()
    restored_text = restored_page.evaluate("JSON.stringify(sessionStorage)")
    encryption_key = json.loads(json.loads(storage_json)["vit-explorer tab"])["key"]
    assert encryption_key not in restored_text and "private" not in restored_text


def test_upload_with_full_or_cleared_storage_shows_message(server, open_page):
    # A context option gives a new context, so that the quota does not apply to other tests.
    page = open_page(f"{server.url}/patches?model=toy&photo=upload+7", locale="en-US")
    notice = page.get_by_text(MISSING_UPLOAD_TEXT)
    expect(notice).to_be_visible()
    cdp_session = page.context.new_cdp_session(page)
    cdp_session.send("Storage.overrideQuotaForOrigin", {"origin": server.url, "quotaSize": 1})
    upload_photo(page, "unsaved.png", encode_image(make_textured_image(300, 300)))
    expect(page.get_by_text("This browser has no room")).to_be_in_viewport()
    expect(notice).to_have_count(0)

    cdp_session.send("Storage.overrideQuotaForOrigin", {"origin": server.url})
    go_to_page(page, "your_photos")
    upload_files(page, make_files("{image_id}.png", 2))
    expect(page.locator(".gallery button")).to_have_count(4)
    wait_until_idle(page)
    cdp_session.send(
        "Storage.clearDataForOrigin", {"origin": server.url, "storageTypes": "indexeddb"}
    )
    page.reload()
    expect(notice).to_be_visible()
    page.get_by_text("4 files were skipped").click()
    expect(page.get_by_text("0.png: This browser no longer has its copy")).to_be_visible()
    go_to_page(page, "patches")
    expect(notice).to_have_count(0)


def test_camera_on_phone_adds_photo_and_example_and_closes_sidebar(server, open_page):
    page = open_page(f"{server.url}/your_labels?model=toy", viewport={"width": 390, "height": 800})

    def take_photo(container):
        container.get_by_role("button", name="Camera").click()
        expect(container.locator("video")).not_to_have_js_property("videoWidth", 0)
        container.get_by_role("button", name="Take photo").click()

    take_photo(page.get_by_test_id("stMain"))
    expect(page.get_by_text("Type the class's name first.")).to_be_visible()
    page.get_by_label("Class of the next photos").fill("green")
    click_button(page, "Take photo")
    expect_classes(page, "green: 1")
    page.get_by_test_id("stExpandSidebarButton").click()
    take_photo(page.get_by_test_id("stSidebar"))
    expect(page.get_by_test_id("stSidebar")).to_have_attribute("data-collapsed", "true")
    page.wait_for_url("**photo=upload+1*")
