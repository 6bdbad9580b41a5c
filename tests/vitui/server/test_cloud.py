"""The app behind a proxy that behaves like Community Cloud."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser import (
    NO_WARM_UP_COMMAND,
    expect_selected_photo,
    find_canvas,
    run_server,
    set_uploader_file,
    upload_directory,
    wait_until_idle,
)
from tests.cloud_proxy import run_cloud_proxy
from tests.helpers import SAMPLE_DIRECTORY, encode_image, make_textured_image


@pytest.fixture(scope="module")
def shared_server(browser, tmp_path_factory):
    secrets_path = tmp_path_factory.mktemp("cloud") / "secrets.toml"
    secrets_path.write_text('VIT_SHARE = true\nVIT_MODEL = "vit-tiny"')
    with run_server("--secrets.files", secrets_path, command=NO_WARM_UP_COMMAND) as server:
        yield server


@pytest.fixture
def proxy(shared_server):
    with run_cloud_proxy(shared_server.url) as proxy:
        yield proxy


@pytest.fixture
def dataset_directory(tmp_path, coffee_image):
    """Create a dataset of two small images and one 3 MB image, all of class espresso."""
    (class_directory := tmp_path / "set/espresso").mkdir(parents=True)
    for image_index in range(2):
        (class_directory / f"café {image_index}.jpg").write_bytes(
            encode_image(coffee_image[8 * image_index :], "JPEG")
        )
    (class_directory / "large.png").write_bytes(encode_image(make_textured_image(1024, 1024)))
    return tmp_path / "set"


def get_app_frame(page):
    page.frame_locator("iframe").locator(".stApp").wait_for()
    wait_until_idle(frame := page.frame("app"))
    return frame


def test_image_upload_behind_proxy_persists_across_navigation_and_reload(proxy, open_page):
    page = open_page(proxy.url, should_wait_until_idle=False)
    frame = get_app_frame(page)
    set_uploader_file(frame, "pet.webp", (SAMPLE_DIRECTORY / "cat.webp").read_bytes())
    expect(find_canvas(frame, "From photo")).to_have_attribute("aria-label", re.compile("tabby"))
    wait_until_idle(frame)
    frame.get_by_role("link", name="Next: Patches").click()
    expect(page).to_have_url(f"{proxy.url}/patches?photo=upload+1")
    wait_until_idle(frame)

    page.reload()
    frame = get_app_frame(page)
    expect(frame.get_by_role("heading", level=1)).to_have_text("Patches")
    expect_selected_photo(frame, "pet.webp")
    expect(frame.get_by_text("A copied link will not carry your photo")).to_be_visible()


@pytest.mark.parametrize("is_chunked", [True, False])
def test_dataset_upload_without_custom_headers_is_scored_and_survives_reload(
    proxy, open_page, dataset_directory, is_chunked
):
    proxy.is_chunked = is_chunked
    page = open_page(f"{proxy.url}/your_photos", should_wait_until_idle=False)
    upload_directory(frame := get_app_frame(page), dataset_directory)
    expect(frame.get_by_text("2 of 3 photos are right")).to_be_visible()
    if is_chunked:  # one reload suffices
        page.wait_for_url(re.compile("your\\+photos"))
        page.reload()
        expect(get_app_frame(page).get_by_text("2 of 3 photos are right")).to_be_visible()


@pytest.mark.parametrize(
    "rejection_status, expected_message",
    [
        (413, "A proxy in front of the server rejects files this large (3.0 MB)"),
        (None, "The connection broke each time that this file (3.0 MB) was sent"),
    ],
    ids=["413", "reset"],
)
def test_dataset_upload_over_proxy_limit_reports_skipped_file(
    proxy, open_page, dataset_directory, rejection_status, expected_message
):
    proxy.max_body_bytes, proxy.rejection_status = 2**20, rejection_status
    frame = get_app_frame(open_page(f"{proxy.url}/your_photos", should_wait_until_idle=False))
    upload_directory(frame, dataset_directory)
    expect(frame.get_by_text("1 file was skipped")).to_be_visible()
    expect(frame.get_by_text("2 of 2 photos are right")).to_be_visible()
    wait_until_idle(frame)
    frame.get_by_text("1 file was skipped").click()
    expect(frame.get_by_text(expected_message)).to_be_visible()


@pytest.mark.parametrize(
    "rejection_status", [403, 200]
)  # 200: a sign-in page in place of the response
def test_dataset_upload_blocked_by_proxy_reports_http_status(
    proxy, open_page, dataset_directory, rejection_status
):
    proxy.max_body_bytes, proxy.rejection_status = 0, rejection_status
    frame = get_app_frame(open_page(f"{proxy.url}/your_photos", should_wait_until_idle=False))
    upload_directory(frame, dataset_directory)
    expect(frame.get_by_text(f"did not take the upload (HTTP {rejection_status})")).to_be_visible()


def test_sidebar_upload_over_proxy_limit_reports_cause(proxy, open_page):
    proxy.max_body_bytes = 2**20
    frame = get_app_frame(open_page(f"{proxy.url}/patches", should_wait_until_idle=False))
    set_uploader_file(frame, "large.png", encode_image(make_textured_image(1024, 1024)))
    expect(frame.get_by_text("large.png was not added. A proxy in front")).to_be_visible()


def test_unshared_server_behind_proxy_shows_share_instructions(server, open_page):
    with run_cloud_proxy(server.url) as proxy:
        body = (
            open_page(proxy.url, should_wait_until_idle=False)
            .frame_locator("iframe")
            .locator("body")
        )
        expect(body).to_contain_text("-- --share")
        expect(body).to_contain_text("VIT_SHARE = true")
