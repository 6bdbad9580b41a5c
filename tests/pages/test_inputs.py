"""List inputs, extreme image shapes and memory-copy detection on the Patches page."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.apps import (
    PAGE_TAB_CASES,
    assert_rendered,
    find_widget,
    get_page_text,
    get_panels,
    run_page,
    submit_prediction,
    upload_file,
)
from tests.browser import find_canvas, get_cell_center, get_query_params, wait_until_idle
from tests.helpers import MARKUP_TEXT, encode_image, make_noise, make_textured_image
from vitcore.analysis.memory_layout import detect_copies
from vitcore.datasets.dataset import SampleLabel
from vitui.server import dataset_jobs, image_sets, models, source_images
from vitui.server.stored_images import encode_stored_copy

EXTREME_SHAPES = [(2, 6000), (6000, 2), (1, 1)]


def get_panel_value(app, key):
    return next(panel[key] for panel in get_panels(app) if key in panel)


@pytest.mark.parametrize(
    "width, expected_copy_flags", [(32, (False, False, True)), (8, (False,) * 3)]
)
def test_detect_copies_flatten_copies_unless_there_is_one_column(width, expected_copy_flags):
    assert detect_copies(make_noise(32, width), 8) == expected_copy_flags


def test_patches_show_me_selects_the_stage_that_copies():
    app = run_page("patches", stage="Cut", patch="4")
    assert submit_prediction(app, "copy")["correct_index"] == 2
    serialized_values = app.session_state.state.settings_store.serialized_values
    assert (serialized_values["stage"], serialized_values["patch"]) == ("Flatten", "8")
    captions = next(panel["caption"] for panel in get_panels(app) if "stages" in panel)
    assert (
        str(captions).count("A view") == 2 and "A copy" in str(captions).partition("patches =")[2]
    )


def test_patches_single_patch_claims_no_copy():
    app = run_page("patches", patch="32")
    assert_rendered(app)
    assert "A copy" not in str(get_panels(app))


@pytest.mark.parametrize("shape", [*EXTREME_SHAPES, (1, 801), (65_535, 1)], ids=str)
def test_source_image_with_extreme_shape_survives_storage_and_downscaling(toy_model, shape):
    stored_copy = encode_stored_copy(encode_image(make_textured_image(*shape)))
    uploaded_image = source_images.load_stored_copy(stored_copy)
    assert uploaded_image.decode_pixels().original_size == shape
    dataset_image = image_sets.DatasetImage(
        "a.png", "key", stored_copy, SampleLabel(None), is_private=True
    )
    assert np.isfinite(dataset_jobs.compute_features(toy_model, dataset_image).embedding).all()
    assert image_sets.create_thumbnail(dataset_image).shape == (
        image_sets.THUMBNAIL_SIZE_PIXELS,
        image_sets.THUMBNAIL_SIZE_PIXELS,
        3,
    )
    for source_image in (uploaded_image, image_sets.load_source_image(dataset_image)):
        assert source_image.preview.pixels.size > 0


@pytest.mark.parametrize(
    "shape, whole_param", [((2, 6000), "false"), ((6000, 2), "true"), ((1, 1), "false")], ids=str
)
def test_pages_with_extreme_image_shape_render(shape, whole_param):
    models.get_model_loader("vit-tiny").future.result()  # or Compare may show only a progress bar
    app = run_page("start", whole=whole_param)
    upload_file(app, "uploads", "a.png", encode_image(make_textured_image(*shape)))
    for page_slug, tab_query in PAGE_TAB_CASES:
        if tab_query.get("source") == "From words":  # it loads SigLIP
            continue
        query = tab_query | {"other_model": "vit-tiny"}
        app.session_state.state.settings_store.load_query_params(query, query)
        app.switch_page(f"pages/{page_slug}.py").run()
        if shape == (1, 1) and tab_query.get("check") == "My preprocessing":
            assert "use a color photo with detail" in get_page_text(app) and not app.success
        assert_rendered(app)
        assert find_widget(app.sidebar.selectbox, "photo").value == "upload 1"


def test_masked_patches_with_invalid_entries_applies_range_and_reports_plain_text():
    input_text = f"2-4, -3 99\t{MARKUP_TEXT}"
    app = run_page("why_this_label")
    find_widget(app.text_input, "greyed").set_value(input_text).run()
    assert get_panel_value(app, "masked_cells") == [2, 3, 4]
    assert find_widget(app.text_input, "greyed").value == input_text
    error_text = "\n".join(element.value for element in app.main.text)
    assert "“-3” is not a patch number" in error_text and "“**x**”" in error_text
    assert "**x**" not in "".join(element.value for element in (*app.markdown, *app.error))


def test_masked_patches_after_grid_change_keeps_rejected_entries():
    app = run_page("why_this_label", greyed="0 abc 99")
    assert "“99” is out of range: patches are numbered 0 to 15." in get_page_text(app)
    find_widget(app.sidebar.selectbox, "resolution").set_value("64").run()
    assert find_widget(app.text_input, "greyed").value == "0 1 8 9, abc, 99"


def test_swaps_with_invalid_entries_reports_them_and_applies_valid_ones():
    app = run_page("jigsaw", seed="0", swaps="0 1 2-16 7")
    assert get_panel_value(app, "order") == [1, 0, *range(2, 16)]
    assert "“2-16” is out of range" in get_page_text(app)
    assert "“7” has no second piece" in get_page_text(app)


@pytest.mark.parametrize(
    "input_text, expected_text, should_press_enter",
    [("5 10", "5 10 0-3", True), ("5 -", "5 -, 0-3", False)],
)
def test_swaps_gesture_after_typing_keeps_both(
    server, open_page, input_text, expected_text, should_press_enter
):
    page = open_page(f"{server.url}/jigsaw?model=toy&seed=0", has_latency=True)
    swaps_input = page.get_by_role("textbox", name="Swapped pieces")
    swaps_input.fill(input_text)
    if should_press_enter:
        swaps_input.press("Enter")
        page.wait_for_url("**swaps=*")
        wait_until_idle(page)
    page.mouse.move(*get_cell_center(find_canvas(page, "Shuffled"), 0, 4))
    page.mouse.down()
    page.mouse.move(*get_cell_center(find_canvas(page, "Shuffled"), 3, 4))
    page.mouse.up()
    expect(swaps_input).to_have_value(expected_text)
    wait_until_idle(page)
    assert get_query_params(page)["swaps"] == expected_text
