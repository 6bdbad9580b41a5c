"""`Figure.save` to SVG and PNG, without a browser."""

import io
import json
import re
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import vitviz
from tests.helpers import ROOT_DIRECTORY, SAMPLE_DIRECTORY
from tests.model_variants import build_variant
from vitcore import InputError
from vitviz import panels
from vitviz.image_export.svg import create_context
from vitviz.panels.quantization import quantize_values
from vitviz.serialization import Bitmap

COFFEE_PATH = SAMPLE_DIRECTORY / "coffee.webp"
FIGURE_NAMES = sorted(set(vitviz.__all__) - {"Figure", "overlay"})
ADVERSE_CLASS_NAMES = [
    "</text><b a='&\">",
    "猫ねこ고양이" * 12,
    "a\0\x1b\x85\ud800\uffff\tb",
    "W" * 300,
]


def build_figure(figure_name, model):
    images = [COFFEE_PATH] * (2 if figure_name == "compare" else 1)
    return getattr(vitviz, figure_name)(model, *images)


def read_texts(svg_path):
    text_elements = ElementTree.parse(svg_path).iterfind(".//{*}text")
    return ["".join(element.itertext()) for element in text_elements]


def read_pixels(source):
    return np.asarray(Image.open(source).convert("RGB")).astype(int)


@pytest.fixture
def page(browser):
    with browser.new_context(device_scale_factor=2, offline=True) as browser_context:
        yield browser_context.new_page()


def test_export_bundle_every_panel_class_has_export_path():
    exported_kinds = json.loads(create_context().eval("JSON.stringify(listPanelKinds())"))
    panel_classes = {
        name
        for name, value in vars(panels).items()
        if isinstance(value, type) and issubclass(value, panels.Panel)
    }
    assert set(exported_kinds) == panel_classes - {"Panel"}


def test_svg_context_every_canvas_member_of_renderers_is_defined():
    script_directory = ROOT_DIRECTORY / "vitviz/js"
    browser_only_names = {"canvas_body.js", "png_export.js"}
    used_members = {
        member
        for path in script_directory.glob("*.js")
        if path.name not in browser_only_names
        for member in re.findall(r"\bcontext\.(\w+)", path.read_text("utf-8"))
    }
    context_source = "".join(
        (script_directory / "export" / name).read_text("utf-8")
        for name in ("svg_context.js", "svg_path.js")
    )
    defined_members = re.findall(r"^  (?:  this\.)?(\w+)(?:\(| =)", context_source, re.M)
    assert used_members - set(defined_members) == {"reset"}  # only `resetCanvas` calls it


@pytest.mark.parametrize(
    "figure_name, variant_name",
    [(name, "student") for name in FIGURE_NAMES]
    + [(name, "rotary headless") for name in FIGURE_NAMES if name != "evidence"],
)
def test_save_svg_any_figure_has_model_name_and_no_hint(figure_name, variant_name, tmp_path):
    figure = build_figure(figure_name, build_variant(variant_name))
    svg_path = figure.save(tmp_path / "slide.svg")
    text = " ".join(read_texts(svg_path))
    assert text.startswith(variant_name)
    assert not [panel.hint for panel in figure.leaf_panels if panel.hint and panel.hint in text]
    markup = re.sub(r'"data:[^"]*"', "", svg_path.read_text("utf-8"))
    assert not re.search("foreignObject|undefined|NaN|Infinity", markup)


@pytest.mark.parametrize("figure_name", FIGURE_NAMES)
def test_save_svg_adverse_class_names_keep_text_apart(figure_name, toy_model, page, tmp_path):
    labels = [f"{ADVERSE_CLASS_NAMES[index % 4]}{index}" for index in range(len(toy_model.labels))]
    figure = build_figure(figure_name, replace(toy_model, labels=tuple(labels)))
    page.goto(figure.save(tmp_path / "slide.svg").as_uri())
    problems = page.evaluate("""() => {
      const bounds = document.documentElement.getBoundingClientRect();
      const texts = [...document.querySelectorAll("text")];
      const boxes = texts.map((text) => text.getBoundingClientRect());
      const intersects = (a, b) =>
        Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1 &&
        Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 3;
      const isInvalid = (box) =>
        box.left < 0 || box.top < 0 || box.right > bounds.right || box.bottom > bounds.bottom ||
        boxes.some((other) => other !== box && intersects(box, other));
      return texts.filter((_, index) => isInvalid(boxes[index])).map((text) => text.textContent);
    }""")
    assert problems == [] and page.locator("parsererror").count() == 0


def test_save_png_matches_svg_in_browser(toy_model, page, tmp_path):
    figure = vitviz.attention(toy_model, COFFEE_PATH)
    actual = read_pixels(figure.save(tmp_path / "new/slide.PNG"))
    page.goto(figure.save(tmp_path / "slide.svg").as_uri())
    expected = read_pixels(io.BytesIO(page.locator("svg").screenshot()))
    assert actual.shape[1] >= 1600
    assert (np.abs(actual - expected).max(axis=-1) > 32).mean() < 0.02


def test_save_png_heatmap_cells_have_no_intermediate_colors(tmp_path):
    heatmap = quantize_values(np.eye(3), "", palette=("#ff0000", "#0000ff"))
    figure = vitviz.Figure([panels.MatrixPanel(heatmap=heatmap)])
    colors = np.unique(read_pixels(figure.save(tmp_path / "a.png"))[::7].reshape(-1, 3), axis=0)
    assert colors.tolist() == [[0, 0, 255], [255, 0, 0], [255, 255, 255]]


@pytest.mark.parametrize("figure_name", ["overview", "positions"])
def test_save_svg_portrait_image_gives_landscape_slide(figure_name, toy_model, tmp_path):
    figure = getattr(vitviz, figure_name)(
        toy_model, np.zeros((180, 100, 3), np.uint8), size=128, whole=True
    )
    root = ElementTree.parse(figure.save(tmp_path / "slide.svg")).getroot()
    assert float(root.get("height")) < 0.75 * float(root.get("width"))


def test_save_svg_table_and_gallery_contain_every_text(tmp_path):
    table = panels.Table(header=["Size", "Pairs"], rows=[["8×8", "616,225"]], numeric_columns=(1,))
    gallery = panels.Gallery(
        image=Bitmap(np.zeros((8, 8, 3), np.uint8)), cards=[panels.Card(0, "a.jpg", "cat", "0.9")]
    )
    svg_path = vitviz.Figure([table, gallery]).save(tmp_path / "slide.svg")
    assert read_texts(svg_path) == ["Size", "Pairs", "8×8", "616,225", "cat", "0.9"]


def test_save_svg_text_above_line_limit_ends_with_ellipsis(tmp_path):
    texts = read_texts(vitviz.Figure([], model="line\n" * 1000).save(tmp_path / "slide.svg"))
    assert texts == ["line"] * 24 + ["…"]


@pytest.mark.filterwarnings("error")
def test_save_png_warns_only_for_character_without_font(tmp_path):
    vitviz.Figure([], model="猫ねこ고양이 кот").save(tmp_path / "cjk.png")
    with pytest.warns(UserWarning, match=r"characters '\\U0010abcd',"):
        vitviz.Figure([], model="猫\U0010abcd").save(tmp_path / "private.png")


def test_save_render_error_keeps_existing_file(tmp_path):
    (svg_path := tmp_path / "slide.svg").write_text("previous")
    with pytest.raises(Exception, match="TypeError"):
        vitviz.Figure([panels.ImagePanel(grid=(2, 2), heatmap="invalid")]).save(svg_path)
    assert svg_path.read_text() == "previous"


def test_import_vitviz_does_not_load_export_dependencies():
    script = "import sys, vitviz; print({'quickjs', 'resvg_py'} & set(sys.modules))"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT_DIRECTORY, text=True)
    assert output.strip() == "set()"


@pytest.mark.parametrize(
    "uses_positions, expected_title",
    [(True, "The model can tell."), (False, "The model is blind to order.")],
)
def test_jigsaw_positions_argument_sets_verdict(toy_model, uses_positions, expected_title):
    assert vitviz.jigsaw(toy_model, COFFEE_PATH, uses_positions).panels[0].title == expected_title


@pytest.mark.parametrize(
    "figure_name, variant_name, arguments, expected_message",
    [
        ("evidence", "rotary headless", {}, "has no classes"),
        ("jigsaw", "student", {"seed": 0}, "seed must be at least 1"),
        ("jigsaw", "student", {"piece": 3}, "gives 1 piece on a 4×4 grid"),
        ("wrong_reshape", "student", {"bug": "channels first"}, "'wrong axes'; got"),
        ("wrong_reshape", "student", {"index": 16}, "index must be from 0 to 15"),
        ("cost", "student", {"patch": 29}, "patch must be from 1 to 28"),
        ("cost", "student", {"size": 70_000}, "size must be from 7 to 4096"),
        ("positions", "student", {"size": 7 * 49}, "size must be from 7 to 336"),
        ("positions", "student without positions", {}, "neither position embeddings nor"),
        ("positions", "rotary", {"image": None}, "Pass image="),
    ],
)
def test_figure_function_invalid_argument_raises_input_error(
    figure_name, variant_name, arguments, expected_message
):
    with pytest.raises(InputError, match=expected_message):
        getattr(vitviz, figure_name)(
            build_variant(variant_name), **{"image": COFFEE_PATH} | arguments
        )
