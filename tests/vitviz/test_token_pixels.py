"""The wrong reshape figure, whose pixels the browser reorders, against the bugs' NumPy code."""

import base64
import io

import numpy as np
import pytest
from PIL import Image

import vitcore
from tests.browser import find_canvas
from tests.helpers import CHECKPOINT_DIRECTORY
from vitcore.checks.bugs import RESHAPE_BUGS
from vitviz.figures.bugs import build_wrong_reshape_figure
from vitviz.panels.panel import resolve_text
from vitviz.prepared_image import prepare_image

DISPLAYED_BUG_NAMES = [name for name, bug in RESHAPE_BUGS.items() if bug.code_snippets]


def build_figure(model, image, bug_name, patch_index):
    answer = model.answer(image.pixels)
    return build_wrong_reshape_figure(model, image, bug_name, answer, answer, patch_index)


def read_canvas(page, title):
    data_url = find_canvas(page, title).evaluate("canvas => canvas.toDataURL()")
    return Image.open(io.BytesIO(base64.b64decode(data_url.partition(",")[2]))).convert("RGB")


@pytest.mark.parametrize("checkpoint_name", ["hf_dinov2_registers_head", "hf_vit_one_channel"])
def test_scrambled_panel_for_each_bug_equals_the_model_input(
    checkpoint_name, browser, tmp_path, coffee_image
):
    model = vitcore.load(CHECKPOINT_DIRECTORY / checkpoint_name)
    image = prepare_image(model, coffee_image, 5 * model.patch_size, whole=True)
    assert image.grid.row_count != image.grid.column_count
    with browser.new_page() as page:
        for bug_name in DISPLAYED_BUG_NAMES:
            page.goto(build_figure(model, image, bug_name, 0).save(tmp_path).as_uri())
            canvas_image = read_canvas(page, "So the model sees")
            actual = canvas_image.resize(image.crop.shape[1::-1], Image.Resampling.NEAREST)
            scrambled = RESHAPE_BUGS[bug_name].scramble_image(image.pixels, model.patch_size)
            errors = np.asarray(actual, int) - model.preprocess_config.denormalize(scrambled)
            assert abs(errors[model.patch_size + 1 :]).max() <= 2  # below the highlighted patch


def test_flat_reshape_at_384_is_outlined_on_an_undimmed_image(toy_model, browser, tmp_path):
    image = prepare_image(toy_model, np.full((384, 384, 3), 200, np.uint8), 384, whole=False)
    with browser.new_page() as page:
        page.goto(build_figure(toy_model, image, "flat reshape", 1205).save(tmp_path).as_uri())
        canvas_image = read_canvas(page, "Wrong")
    column = np.asarray(canvas_image, int)[:, round(0.9 * canvas_image.width)]
    assert (column[:, 0] - column[:, 2] > 80).sum() >= 3  # yellow pixel rows
    assert np.median(column) == pytest.approx(200, abs=2)


def test_row_captions_for_toy_patch_5_match_reference(toy_model):
    image = prepare_image(toy_model, vitcore.toy_image(), None, whole=False)
    figure = build_figure(toy_model, image, "flat reshape", 5)
    correct_text, incorrect_text = (
        resolve_text(panel.caption, figure.selections) for panel in figure.panels[:2]
    )
    assert "row 5: 0.258  0.258  0.000  0.290  0.258  0.000  0.323  0.258 …" in correct_text
    assert "row 5: 0.000  0.323  1.000  0.032  0.323  1.000  0.065  0.323 …" in incorrect_text
