"""Consistency of page text, selections and exported files with the displayed run."""

import io

import numpy as np
import pytest

import vitcore
from tests.apps import find_widget, get_page_text, get_panels, parse_figure_payloads, run_page
from tests.browser import find_canvas, get_cell_center, get_query_params, wait_until_idle
from tests.helpers import CHECKPOINT_DIRECTORY, SAMPLE_DIRECTORY
from vitcore.model.taps import zero_out
from vitui.app.rendering import components
from vitui.server import live_training
from vitviz import formatting

# Records the text that is painted on any canvas, which includes a saved PNG's.
RECORD_CANVAS_TEXT_SCRIPT = """() => {
  const prototype = CanvasRenderingContext2D.prototype, fillText = prototype.fillText;
  window.paintedText = [];
  prototype.fillText = function (text, ...rest) {
    window.paintedText.push(text);
    fillText.call(this, text, ...rest);
  };
}"""


@pytest.fixture
def save_tensors(monkeypatch):
    """Return a function that clicks the save button and returns (label, filename, arrays)."""
    downloads = []
    monkeypatch.setattr(components, "send_download", lambda *download: downloads.append(download))

    def click_save(app):
        button_label = app.button(key="save-tensors").label
        assert not app.button(key="save-tensors").click().run().exception
        filename, npz_bytes, _ = downloads.pop()
        return button_label, filename, np.load(io.BytesIO(npz_bytes))

    return click_save


def get_figures(app):
    return [payload["figure"] for payload in parse_figure_payloads(app.main)]


def get_text_with_panels(app):
    return f"{get_page_text(app)}\n{get_panels(app)}"


def get_selected_captions(app):
    patch_index = get_figures(app)[0]["selections"]["patch"]
    return [
        panel["caption"][0]["values"][patch_index] for panel in get_panels(app) if panel["caption"]
    ]


def run_short_training(monkeypatch, **query):
    """Return the ViT vs CNN app after 5 training steps, which give one point per curve."""
    monkeypatch.setattr(live_training, "TRAINING_STEP_COUNT", 5)
    monkeypatch.setattr(live_training, "_STEPS_PER_EVALUATION", 5)
    app = run_page("vit_vs_cnn", examples="64", **query)
    next(button for button in app.button if button.label == "Train").click().run()
    assert "After 5 of" in get_page_text(app)
    return app


@pytest.mark.parametrize(
    ("target_resolution", "expected_caption"),
    [("384", "Row 19, column 21."), ("256", "Row 13, column 14."), ("224", "Row 11, column 12.")],
)
def test_resolution_tab_with_selection_from_similarity_marks_it_in_every_map(
    target_resolution, expected_caption
):
    app = run_page("positions", model="vit-tiny", tile=str(11 * 14 + 12), stretch=target_resolution)
    app.session_state.state.settings_store.set_value("table", "Another resolution")
    assert get_selected_captions(app.run()) == [
        "Row 11, column 12.",
        expected_caption,
        expected_caption,
    ]


def test_resolution_tab_click_on_native_map_survives_reload(server, open_page):
    page = open_page(f"{server.url}/positions?model=vit-tiny&table=Another+resolution")
    page.mouse.click(*get_cell_center(find_canvas(page, "At 224"), 11 * 14 + 12, 14))
    page.wait_for_url("**tile=*")
    assert get_query_params(page)["tile"] == str(19 * 24 + 21)
    page.reload()
    wait_until_idle(page)
    page.get_by_text("Row 11, column 12.").wait_for()
    assert page.get_by_text("Row 19, column 21.").count() == 2


@pytest.mark.parametrize(
    ("page_slug", "query", "zeroed_steps", "expected_filename"),
    [
        ("start", {}, [], "toy-run.npz"),
        ("start", {"start_positions": "false"}, ["positions"], "toy-without-positions-run.npz"),
        ("encoder_block", {"use_mlp": "false"}, ["1.mlp.out"], "toy-without-1-mlp-out-run.npz"),
    ],
)
def test_save_tensors_with_zeroed_step_exports_displayed_run(
    save_tensors, toy_model, page_slug, query, zeroed_steps, expected_filename
):
    app = run_page(page_slug, **query)
    top_bar = next(
        panel for panel in get_panels(app) if panel["kind"] in ("BarChart", "ModelFlow")
    )["rows"][0]
    button_label, filename, arrays = save_tensors(app)
    expected_run = toy_model.run(arrays["pixels"], tap=dict.fromkeys(zeroed_steps, zero_out))
    assert (button_label, filename) == ("Save this run's tensors (.npz)", expected_filename)
    assert arrays["logits"] == pytest.approx(expected_run.logits)
    assert top_bar["fraction"] == pytest.approx(expected_run.answer.probabilities.max())


def test_save_tensors_on_your_labels_exports_fitted_head(save_tensors):
    assert save_tensors(run_page("your_labels"))[2]["logits"].shape == (3,)


@pytest.mark.parametrize(
    ("page_slug", "query"),
    [
        ("jigsaw", {"positions": "false"}),
        ("wrong_reshape", {}),
        ("positions", {"table": "Another resolution"}),
        ("encoder_block", {"block": "What mixes tokens"}),
    ],
)
def test_save_tensors_with_several_runs_names_unmodified_run(
    save_tensors, toy_model, page_slug, query
):
    button_label, _, arrays = save_tensors(run_page(page_slug, **query))
    pixels = toy_model.prepare(vitcore.read_image(SAMPLE_DIRECTORY / "coffee.webp"))
    assert "sidebar's photo and model, unmodified" in button_label
    assert arrays["logits"] == pytest.approx(toy_model.run(pixels).logits)


@pytest.mark.parametrize(
    ("page_slug", "query", "expected_phrases"),
    [
        ("attention", {"resolution": "64", "photo": "cat"}, ["“cat” at 64×64"]),
        ("start", {"whole": "true", "labels": "sample textures"}, ["no crop", "brick / grass"]),
        ("encoder_block", {"use_mlp": "false"}, ["MLP off"]),
        ("positions", {"table": "Another resolution", "stretch": "64"}, ["32×32 to 64×64"]),
        ("shape_trace", {"trace": "What if", "p": "32"}, ["width 768", "patches of 32"]),
        ("compare", {"mask": "true", "other": "cat"}, ["“cat”", "background masked"]),
        ("jigsaw", {"seed": "7", "swaps": "0-5", "readout": "mean"}, ["seed 7", "1 swap", "mean"]),
        ("check_my_code", {"pipeline": "BGR"}, ["“BGR”"]),
    ],
)
def test_figure_with_changed_setting_names_it(page_slug, query, expected_phrases):
    figure = get_figures(run_page(page_slug, **query))[0]
    heading = f"{figure['subject']} {figure['conditions']}"
    assert [phrase for phrase in expected_phrases if phrase not in heading] == []


@pytest.mark.parametrize(
    ("url_path", "panel_title", "expected_phrases"),
    [
        ("?start_positions=false&resolution=64", "Block by block", ["embeddings off", "at 64×64"]),
        ("positions?table=Another+resolution", "", ["Stretched as a 1-D list", "“coffee”"]),
    ],
)
def test_png_with_changed_setting_prints_it(
    server, open_page, url_path, panel_title, expected_phrases
):
    page = open_page(f"{server.url}/{url_path}&model=toy")
    page.evaluate(RECORD_CANVAS_TEXT_SCRIPT)
    with page.expect_download():
        page.get_by_test_id("stMain").get_by_label(f"Save as PNG: {panel_title}").last.click()
    painted_text = " ".join(page.evaluate("window.paintedText"))
    assert [phrase for phrase in expected_phrases if phrase not in painted_text] == []


def test_training_after_task_change_shows_run_only_under_its_task(monkeypatch):
    app = run_short_training(monkeypatch)
    assert "Which shape, 64 examples, after 5 steps" in get_figures(app)[-1]["conditions"]
    find_widget(app.button_group, "task").set_value("which is left").run()
    assert "After 5 of" not in get_page_text(app) and get_panels(app)[-1]["title"] == "Examples"
    find_widget(app.button_group, "task").set_value("which shape").run()
    assert get_panels(app)[-1]["title"] == "The ViT's position embeddings"


def test_training_without_positions_shows_no_position_embeddings(monkeypatch):
    app = run_short_training(monkeypatch, lab_positions="false")
    assert get_panels(app)[-1]["title"] == "Examples" and "none to show" in get_page_text(app)


def test_mixing_counts_include_cls_token():
    app = run_page("encoder_block", block="What mixes tokens")
    labels_with_attention, labels_without_attention = (
        panel["top_labels"] for panel in get_panels(app)[1:]
    )
    assert labels_with_attention == ["input: 1", "attention 1: 17", "MLP 1: 17"]
    assert labels_without_attention == ["input: 1", "attention 1: 1", "MLP 1: 1"]


@pytest.mark.parametrize(
    ("model_name", "page_slug", "query", "false_phrases"),
    [
        ("toy", "start", {}, ["was trained", "Learned", "learned token"]),
        ("toy", "start", {"start_positions": "false"}, ["is added to each token"]),
        ("toy", "encoder_block", {}, ["a trained model"]),
        ("toy", "encoder_block", {"block": "The answer forms"}, ["was trained"]),
        ("toy", "positions", {}, ["model learns", "Its accuracies", "before any training"]),
        ("toy", "positions", {"table": "Another resolution"}, ["were learned"]),
        ("toy", "attention", {"attention": "Distance"}, ["heads look", "registers"]),
        ("dinov2-small", "start", {"resolution": "32"}, ["he head", "true embedding"]),
        ("dinov2-small", "encoder_block", {"block": "The answer forms"}, ["he head"]),
    ],
)
def test_page_text_for_model_omits_false_claims(model_name, page_slug, query, false_phrases):
    page_text = get_text_with_panels(run_page(page_slug, model=model_name, **query))
    assert [phrase for phrase in false_phrases if phrase in page_text] == []


@pytest.mark.parametrize(
    ("query", "expected_phrase"),
    [
        ({}, "becomes a different token"),
        ({"carry": "true"}, "only reorders the tokens. Both pictures get the same answer."),
        ({"positions": "false"}, "only reorders its tokens. Both pictures get the same answer."),
        ({"positions": "false", "readout": "one token"}, "Token 6 can still change"),
    ],
)
def test_jigsaw_paragraph_for_each_state_describes_it(query, expected_phrase):
    assert expected_phrase in get_page_text(run_page("jigsaw", **query))


@pytest.mark.parametrize(
    ("head_query", "expected_label"),
    [({}, "The embedding is read from"), ({"labels": "sample textures"}, "The head reads")],
)
def test_jigsaw_readout_label_mentions_head_only_if_model_has_one(
    restart_app, head_query, expected_label
):
    restart_app("--model", CHECKPOINT_DIRECTORY / "timm_no_head")
    app = run_page("jigsaw", model="timm_no_head", readout="mean", **head_query)
    widget = find_widget(app.button_group, "readout")
    assert widget.label == expected_label
    assert ("head" in widget.help) == bool(head_query)
    assert (widget.options, widget.value) == (["CLS", "mean", "one token"], "mean")
    widget.set_value("one token").run()
    assert app.session_state.state.settings_store.query_params["readout"] == "one token"


def test_describe_classes_for_imagenet_names_its_person_classes(small_model):
    person_classes = small_model.labels[981:984]
    assert person_classes == ("ballplayer", "groom", "scuba diver")
    assert all(
        class_name in formatting.describe_classes(small_model) for class_name in person_classes
    )


def test_jigsaw_small_swap_does_not_claim_a_change_between_equal_probabilities():
    app = run_page("jigsaw", model="vit-small", seed="0", swaps="5-100 15-165")
    panel_text = str(get_panels(app))
    assert "The model can tell." in panel_text and "too little to move “espresso”" in panel_text
