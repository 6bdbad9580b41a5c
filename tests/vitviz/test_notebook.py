"""The public figure API: offline HTML export and notebook display."""

import io
import re
from dataclasses import replace

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient
from PIL import Image
from playwright.sync_api import expect

import vitcore
import vitviz
from tests.browser import find_canvas, get_cell_center
from tests.helpers import CHECKPOINT_DIRECTORY, MARKUP_TEXT, ROOT_DIRECTORY, SAMPLE_DIRECTORY
from vitcore import InputError
from vitviz.figures import attention
from vitviz.panels import ImagePanel

COFFEE_PATH = SAMPLE_DIRECTORY / "coffee.webp"
FIGURE_BUILDERS = [vitviz.attention, vitviz.patches, vitviz.evidence]


@pytest.fixture
def open_figure(browser, tmp_path):
    """Yield a function that saves a figure and returns an offline page that displays the file."""
    browser_context = browser.new_context(offline=True, viewport={"width": 1100, "height": 800})

    def save_and_open(figure):
        page = browser_context.new_page()
        page.goto(figure.save(tmp_path).as_uri())
        page.wait_for_selector("canvas, [role=alert]")
        return page

    yield save_and_open
    browser_context.close()


def capture_pixels(locator):
    return np.asarray(Image.open(io.BytesIO(locator.screenshot())).convert("RGB")).astype(int)


@pytest.mark.parametrize("build_figure", FIGURE_BUILDERS)
def test_figure_any_image_input_type_gives_identical_html(build_figure, toy_model, coffee_image):
    images = [
        COFFEE_PATH,
        str(COFFEE_PATH),
        COFFEE_PATH.read_bytes(),
        Image.open(COFFEE_PATH),
        coffee_image,
    ]
    assert len({build_figure(toy_model, image)._repr_html_() for image in images}) == 1


@pytest.mark.parametrize("build_figure", FIGURE_BUILDERS)
@pytest.mark.parametrize(
    "checkpoint_name", ["timm_no_cls", "hf_dinov2_registers_head", "hf_vit_one_channel"]
)
def test_saved_figure_offline_renders_without_hints(open_figure, build_figure, checkpoint_name):
    page = open_figure(
        build_figure(vitcore.load(CHECKPOINT_DIRECTORY / checkpoint_name), COFFEE_PATH)
    )
    expect(page.locator("canvas")).to_have_count(3)
    assert checkpoint_name.replace("_", "-") in page.url
    expect(page.get_by_text(re.compile("Point at|Click|undefined|NaN"))).to_have_count(0)


def test_prepare_grayscale_or_rgba_array_matches_pil_image(toy_model):
    for mode in ("L", "RGBA"):
        image = Image.open(COFFEE_PATH).convert(mode)
        assert np.array_equal(toy_model.prepare(np.asarray(image)), toy_model.prepare(image))


def test_saved_figure_head_selection_displays_selected_weights(
    open_figure, small_model, coffee_image
):
    page = open_figure(vitviz.attention(small_model, coffee_image))
    thumbnail_grid = find_canvas(page, "Every head")
    thumbnail_grid.focus()
    for key in ["ArrowUp"] * 7 + ["ArrowRight"] * 3 + ["Enter"]:
        page.keyboard.press(key)
    page.mouse.click(*get_cell_center(find_canvas(page, "Layer 3, head 4"), 52, 14))
    expect(page.get_by_text("vit-small, attention from patch 52, layer 3, head 4")).to_be_visible()
    expected_weights = small_model.run(small_model.prepare(coffee_image)).attention[2, 3, 53]
    expect(
        page.get_by_text(f"Where patch 52 looks. {expected_weights[0]:.0%} goes to CLS")
    ).to_be_visible()
    pixels = capture_pixels(find_canvas(page, "Layer 3"))
    cell_centers = ((np.arange(14) + 0.5) * pixels.shape[1] / 14).astype(int)
    assert (
        pixels[cell_centers][:, cell_centers].sum(axis=-1).argmax() == expected_weights[1:].argmax()
    )


def test_png_export_file_name_includes_model_and_class(open_figure, small_model, coffee_image):
    page = open_figure(vitviz.evidence(small_model, coffee_image, "espresso"))
    with page.expect_download() as download_info:
        page.get_by_label("Save as PNG: Evidence").click()
    assert download_info.value.suggested_filename == "vit-small-why-espresso-evidence.png"


def test_png_export_draws_model_and_caption_without_hint(browser, toy_model):
    page = browser.new_page()
    page.evaluate("""() => {
      window.drawnTexts = [];
      CanvasRenderingContext2D.prototype.fillText = (text) => drawnTexts.push(text);
    }""")
    page.set_content(vitviz.attention(toy_model, COFFEE_PATH)._repr_html_())
    expect(page.get_by_text("Point at a patch")).to_be_visible()
    assert page.evaluate("drawnTexts") == []  # on-screen labels are DOM text, not canvas text
    page.get_by_label("Save as PNG: Layer 1").click()
    drawn_text = " ".join(page.evaluate("drawnTexts"))
    assert "Layer 1, head 1 toy" in drawn_text and "Where CLS looks" in drawn_text
    assert "Point at" not in drawn_text
    page.close()


def test_saved_figure_markup_in_class_name_is_escaped(open_figure, toy_model):
    class_name = f"{MARKUP_TEXT}</script></title><img src=x>"
    page = open_figure(
        vitviz.evidence(
            replace(toy_model, labels=(class_name, *toy_model.labels[1:])), COFFEE_PATH, 0
        )
    )
    expect(page.get_by_text(class_name)).to_have_count(2)
    expect(page.locator("img")).to_have_count(0)


def test_saved_figure_render_error_displays_alert(open_figure):
    page = open_figure(vitviz.Figure([ImagePanel(grid=(2, 2), heatmap="invalid heatmap")]))
    expect(page.get_by_role("alert")).to_contain_text("could not be drawn")


def test_attention_above_weight_limit_omits_unselected_layers(
    small_model, coffee_image, monkeypatch
):
    monkeypatch.setattr(attention, "MAX_WEIGHT_COUNT", 3 * 6 * 197**2)
    thumbnail_grid = vitviz.attention(small_model, coffee_image, layer=5).panels[-1]
    assert (
        thumbnail_grid.ticks[0] == ["1", "5", "12"] and "3 of the 12" in thumbnail_grid.caption[-1]
    )


@pytest.mark.parametrize(
    "invalid_call, expected_message",
    [
        (lambda toy_model: vitviz.attention(toy_model, COFFEE_PATH, layer=2), "layer must be"),
        (lambda toy_model: vitviz.attention(COFFEE_PATH, toy_model), "must be a Model"),
        (lambda toy_model: vitviz.patches(toy_model, COFFEE_PATH, 5), "does not divide"),
        (lambda toy_model: vitviz.evidence(toy_model, COFFEE_PATH, "clas 1"), "Did you mean"),
        (lambda toy_model: vitviz.patches(toy_model, COFFEE_PATH).save("a.pdf"), ".svg or .png"),
        (lambda toy_model: vitviz.overlay(COFFEE_PATH, np.ones(196)), "must have the shape"),
        (lambda toy_model: vitviz.overlay(COFFEE_PATH, np.full((4, 4), np.nan)), "NaN"),
    ],
)
def test_figure_api_invalid_argument_raises_input_error(toy_model, invalid_call, expected_message):
    with pytest.raises(InputError, match=expected_message):
        invalid_call(toy_model)


def test_overlay_colors_match_rendered_figure(open_figure, small_model, coffee_image):
    heatmap = vitcore.explain(small_model, small_model.prepare(coffee_image), "espresso")
    expected = capture_pixels(
        find_canvas(open_figure(vitviz.evidence(small_model, coffee_image)), "Evidence")
    )
    width = expected.shape[1]
    actual = vitviz.overlay(coffee_image, heatmap, small_model).resize((width, width))
    assert np.median(np.abs(np.asarray(actual) - expected[:width])) <= 2


def test_example_notebook_execution_renders_all_figures(browser, tmp_path):
    notebook = nbformat.read(ROOT_DIRECTORY / "examples/figures.ipynb", 4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert {path.name for path in tmp_path.iterdir()} == {"jigsaw.png", "jigsaw.svg"}
    outputs = [
        output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])
    ]
    page = browser.new_page()
    page.set_content("".join(output.get("text/html", "") for output in outputs))
    expect(page.locator("vit-figure:has(canvas)")).to_have_count(7)
    assert any("image/png" in output for output in outputs)
    page.close()
