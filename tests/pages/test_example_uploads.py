"""Adding and removing examples on the Your labels page, in Chromium."""

import struct

import pytest
from playwright.sync_api import expect

import vitcore
from tests.browser import (
    choose_option,
    click_button,
    download_file,
    expect_classes,
    navigate_to_page,
    upload_directory,
    upload_files,
    wait_for_delayed_messages,
    wait_until_idle,
)
from tests.helpers import MARKUP_TEXT
from tests.upload_files import COLORS_BY_CLASS, make_files, make_image_bytes, make_zip, write_files
from vitui.app.layout.navigation import PAGE_SPECS_BY_SLUG


@pytest.fixture
def page(server, open_page):
    return open_page(f"{server.url}/your_labels?model=toy", has_latency=True)


def test_class_directory_with_subdirectory_is_one_class(page, tmp_path):
    write_files(tmp_path, make_files("{label}/{index}.png"))
    write_files(tmp_path, {"ants/more/0.png": make_image_bytes("more", COLORS_BY_CLASS["ants"])})
    upload_directory(page, tmp_path / "ants")
    upload_directory(page, tmp_path / "bees")
    expect_classes(page, "ants: 7", "bees: 6")
    expect(page.get_by_text("% (95% interval: ")).to_be_visible()


def test_typed_class_name_applies_to_directory_and_stays_text(page, tmp_path):
    write_files(tmp_path, make_files("{label}/{index}.png", 2))
    page.get_by_label("Class of the next photos").fill(MARKUP_TEXT)
    upload_directory(page, tmp_path / "ants")
    expect_classes(page, f"{MARKUP_TEXT}: 2")
    expect(page.locator(".count-table th[scope=col]")).to_have_text([MARKUP_TEXT])


def test_images_added_after_class_removal_form_new_class(page):
    for image_count, prefix in enumerate("12", 1):  # before the page has answered
        upload_files(page, make_files(prefix + "{index}.png", image_count, ["ants"]))
    expect_classes(page, "class 1: 1", "class 2: 2")
    click_button(page, "Remove class class 1")
    expect_classes(page, "class 2: 2")
    upload_files(page, make_files("3{index}.png", 3, ["bees"]))
    expect_classes(page, "class 2: 2", "class 3: 3")


def test_images_removed_by_quick_clicks_and_keyboard_stay_removed(page):
    upload_files(page, {"data.zip": make_zip(make_files("{label}/{index}.png"))})
    page.get_by_role("button", name="Remove data/ants/0.png").dblclick()
    click_button(page, "Remove data/ants/3.png")
    page.get_by_role("button", name="Remove data/bees/0.png").press("Enter")
    page.keyboard.press("Enter")  # the focus has moved to the next image
    expect_classes(page, "ants: 4", "bees: 4")
    expect(page.get_by_role("button", name="Remove data/bees/2.png")).to_be_focused()
    wait_for_delayed_messages(page)
    click_button(page, "Remove data/bees/2.png")
    navigate_to_page(page, PAGE_SPECS_BY_SLUG["compare"])
    page.wait_for_url("**/compare*")
    page.go_back()
    expect_classes(page, "ants: 4", "bees: 3")
    page.reload()
    expect_classes(page, "ants: 4", "bees: 3")


def test_image_removed_by_touch_is_removed(server, open_page):
    viewport = {"width": 390, "height": 800}
    page = open_page(f"{server.url}/your_labels?model=toy", viewport=viewport, has_touch=True)
    upload_files(page, make_files("{index}.png", 3, ["ants"]))
    page.get_by_role("button", name="Remove 1.png").tap()
    expect_classes(page, "class 1: 2")


def test_head_is_fitted_to_training_split_and_saved_with_its_hashes(page, tmp_path):
    files = make_files("data/train/{label}/{index}.png") | {
        "data/test/ants/0.png": make_image_bytes("correct", COLORS_BY_CLASS["ants"]),
        "data/test/bees/0.png": make_image_bytes("incorrect", COLORS_BY_CLASS["ants"]),
    }
    write_files(tmp_path, files | {"data/test/bees/copy.png": files["data/train/bees/0.png"]})
    upload_directory(page, tmp_path / "data")
    expect(page.get_by_text("Accuracy: 50% (95% interval: 9% to 91%)")).to_be_visible()
    expect(page.get_by_text("1 of 2 photos in “test”. That leaves out 1 copy")).to_be_visible()
    wait_for_delayed_messages(page)
    head_path = tmp_path / "head.safetensors"
    head_path.write_bytes(download_file(page, "Save this head").read_bytes())
    model = vitcore.load(head_path)
    assert len(model.training_hashes) == 12
    assert vitcore.evaluate(model, tmp_path / "data/train", progress=False).accuracy is None


def test_dataset_with_two_readings_shows_no_result_until_chosen(page):
    files = make_files("day/{label}/{index}.png", 5) | make_files("night/{label}/{index}.png", 5)
    upload_files(page, {"data.zip": make_zip(files)})
    expect(page.get_by_text("There are 2 ways to read “data”")).to_be_visible()
    wait_for_delayed_messages(page)
    expect(
        page.locator(".count-table, .example-gallery, [data-testid=stMain] figure")
    ).to_have_count(0)
    choose_option(page, "Reading", "ants, bees")
    expect_classes(page, "ants: 10", "bees: 10")
    expect(page.get_by_text("Accuracy: ")).to_have_count(0)
    wait_for_delayed_messages(page)
    choose_option(page, "Fit the head to", "day")
    expect(page.get_by_text("fitted to “day” and")).to_be_visible()
    page.reload()
    expect(page.get_by_text("fitted to “day” and")).to_be_visible()


def test_class_with_only_broken_files_shows_error_and_no_result(page):
    files = make_files("{label}/{index}.png") | {"flies/0.png": b"x"}
    upload_files(page, {"data.zip": make_zip(files)})
    expect(page.get_by_text("Every file of “flies” failed")).to_be_visible()
    wait_until_idle(page)
    expect(page.get_by_text("Accuracy: ")).to_have_count(0)
    click_button(page, "Continue without it")
    expect(page.get_by_text("Accuracy: ")).to_be_visible()


def test_class_absent_from_training_split_suggests_renaming(page):
    files = make_files("train/{label}/{index}.png", 2) | make_files("test/{label}_2/{index}.png", 1)
    upload_files(page, {"data.zip": make_zip(files)})
    expect(page.get_by_text("rename its folder to match")).to_be_visible()


def set_member_field(zip_bytes, member_name, field_offset, value):
    """Overwrite a 16-bit field in the central directory record of `member_name`."""
    patched_bytes = bytearray(zip_bytes)
    record_offset = zip_bytes.rindex(member_name.encode()) - 46
    struct.pack_into("<H", patched_bytes, record_offset + field_offset, value)
    return bytes(patched_bytes)


def test_zip_from_any_system_reads_like_its_directory(server, open_page, tmp_path):
    page = open_page(f"{server.url}/your_labels?model=toy")
    files = make_files("data/{label}/{image_id}.png", 2, ["ants", "café"])

    def read_and_remove_examples():
        expect_classes(page, "ants: 2", "café: 2")
        wait_until_idle(page)
        buttons = page.get_by_role("button", name=".png")
        names = buttons.evaluate_all("buttons => buttons.map((button) => button.ariaLabel)")
        click_button(page, "Remove all")
        expect(page.get_by_role("button", name="Remove all")).to_have_count(0)
        return names

    def rename_files(old_text, new_text):
        return {path.replace(old_text, new_text): content for path, content in files.items()}

    write_files(tmp_path, files)
    upload_directory(page, tmp_path / "data")
    expected_names = read_and_remove_examples()
    assert expected_names == [f"Remove {path}" for path in files]
    # Names are replaced in the archive's bytes, since zipfile would set the UTF-8 flag.
    macos_files = rename_files("é", "###") | {"__MACOSX/data/._ants": b"x", "data/.DS_Store": b"x"}
    windows_files = {path.replace("/", "\\"): item for path, item in rename_files("é", "#").items()}
    for zip_bytes in [
        make_zip(macos_files).replace(b"caf###", "cafe\u0301".encode()),
        make_zip(windows_files).replace(b"caf#", "café".encode("cp437")),
        make_zip(rename_files("data/", "")),
    ]:
        upload_files(page, {"data.zip": zip_bytes})
        assert read_and_remove_examples() == expected_names

    table = b"file,label\n0.png,ants\n1.png,ants\n2.png,caf\xc3\xa9\n3.png,caf\xc3\xa9\n"
    table_files = make_files("{image_id}.png", 2) | {"labels.csv": table}
    upload_files(page, {"data.zip": make_zip(table_files)})
    assert len(read_and_remove_examples()) == 4

    invalid_paths = [f"data/ants/{name}.png" for name in ("encrypted", "truncated", "corrupt")]
    zip_bytes = make_zip(files | {path: make_image_bytes(path) for path in invalid_paths})
    zip_bytes = set_member_field(zip_bytes, invalid_paths[0], 8, 1)  # the flags
    zip_bytes = set_member_field(zip_bytes, invalid_paths[1], 20, 100)  # the compressed size
    stream_offset = zip_bytes.index(invalid_paths[2].encode()) + len(invalid_paths[2])
    zip_bytes = zip_bytes[:stream_offset] + b"\xff" + zip_bytes[stream_offset + 1 :]
    upload_files(page, {"data.zip": zip_bytes})
    page.get_by_text("3 files were skipped").click()
    for path in invalid_paths:
        expect(page.get_by_text(f"{path}: It is encrypted, corrupt")).to_be_visible()
    for zip_bytes, expected_text in [(b"text", "is not a zip file"), (make_zip({}), "no files")]:
        upload_files(page, {"other.zip": zip_bytes})
        expect(page.locator(".uploader [role=alert]:visible")).to_contain_text(expected_text)
    assert read_and_remove_examples() == expected_names
