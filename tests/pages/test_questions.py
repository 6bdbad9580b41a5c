"""The questions of "Try this": their verdicts, their settings, and when a verdict is reset."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from tests.apps import (
    find_widget,
    get_panels,
    get_question_payload,
    run_page,
    submit_prediction,
    upload_file,
)
from tests.helpers import REFERENCE_DIRECTORY, encode_image
from tests.model_variants import register_variants
from tests.pages.question_oracles import ORACLES, PageCase
from vitcore import Answer
from vitui.app.compute.page_context import PageContext
from vitui.app.questions import catalog
from vitui.app.questions.answer_change import classify_change
from vitui.server import models

# By page: a value for every setting that could hide or change a result.
CONFLICTING_QUERIES = {
    "start": "start_positions=false&open=2",
    "patches": "patch=5&stage=Cut",
    "shape_trace": "trace=What if&layer=2&as_table=true&size=custom&width=7&p=2&h=9&w=20",
    "jigsaw": "seed=0&piece=2&swaps=0-1&carry=true&readout=mean&positions=false&row=9",
    "cost": "cost=Will it fit?&side=8&cost_width=9&cost_patch=3&size=H&p=1&h=16&w=8&batch=1"
    "&job=inference&precision=fp32",
    "wrong_reshape": "bug=flat reshape",
    "attention": "attention=Rollout&attention_layer=2&head=2&query=0&key=3",
    "encoder_block": "block=The answer forms&layer=2&use_attention=false&tile=3",
    "positions": "table=Patch embedding&stretch=32&tile=1&key_patch=1&layer=2&head=2",
    "why_this_label": "label=class 1 #1&versus=class 2 #2&greyed=0-3&opacity=0&tile=5",
    "vit_vs_cnn": "shift=0&task=which texture",
    "your_labels": "source=From a file",
    "your_photos": "audit=Bugs&audit_page=3",
    "compare": "compare=Two models&other=rocket&other_model=toy&match=9",
    "check_my_code": "patchify=correct&layout=CHW&probe_patch=4&probe_image=12&probe_channels=1",
}
# The single cases add a second model for the questions that only some models have.
CASES = [
    *((page_slug, "vit-tiny") for page_slug in CONFLICTING_QUERIES),
    *((page_slug, "rotary headless") for page_slug in CONFLICTING_QUERIES),
    ("why_this_label", "toy"),
    ("why_this_label", "projection headless"),
    ("positions", "toy"),
    ("positions", "rotary"),
    ("check_my_code", "toy"),
]
RESOLUTION = 64
BLANK_IMAGE = encode_image(np.full((40, 40, 3), 200, np.uint8))


@pytest.fixture(autouse=True)
def serve_variants(monkeypatch):
    register_variants(monkeypatch)


def open_conflicting_page(page_slug, model_name):
    query = dict(item.split("=") for item in CONFLICTING_QUERIES[page_slug].split("&"))
    return run_page(page_slug, model=model_name, resolution=str(RESOLUTION), **query)


def assert_verdict_matches_oracle(app, model_name, question):
    result = submit_prediction(app, question["name"])
    model = models.get_model_loader(model_name).future.result()
    resolution = round(RESOLUTION / model.patch_size) * model.patch_size
    option_index, quoted_text = ORACLES[question["name"]](
        PageCase(app, model, resolution, question)
    )
    assert result["correct_index"] == option_index, result
    assert quoted_text in result["measurement"] and result["explanation"]
    figure_keys = [element.proto.id for element in app.get("bidi_component")]
    assert any(key.endswith(f"-figure {result['target']['figure_name']}") for key in figure_keys)
    panel_texts = [f"{panel.get('title')} {panel.get('alt')}" for panel in get_panels(app)]
    assert result["target"]["panel_text"] in str(panel_texts)
    assert question in get_question_payload(app)["questions"] and not app.error


@pytest.mark.parametrize("page_slug, model_name", CASES)
def test_verdict_from_conflicting_settings_matches_oracle(page_slug, model_name):
    questions = get_question_payload(open_conflicting_page(page_slug, model_name))["questions"]
    assert questions and all(2 <= len(question["options"]) <= 4 for question in questions)
    for question in questions:
        if question["name"] != "text-cosine":  # needs a text model
            app = open_conflicting_page(page_slug, model_name)
            assert_verdict_matches_oracle(app, model_name, question)


@pytest.mark.parametrize("model_name", ["siglip", "siglip-base"])
def test_verdict_on_text_labels_matches_oracle(restart_app, model_name):
    restart_app("--model", REFERENCE_DIRECTORY / "siglip")
    app = run_page("your_labels", model=model_name, source="From words", words="a cat, coffee")
    assert_verdict_matches_oracle(app, model_name, get_question_payload(app)["questions"][1])


def test_question_builders_cover_each_oracle_twice_and_run_no_job(monkeypatch):
    name_counts, builders = Counter(), dict(catalog.QUESTION_BUILDERS)

    def list_questions(context):
        """List the questions of each page that `CASES` pairs with the model of `context`."""
        with monkeypatch.context() as patch:
            patch.delattr(PageContext, "run_jobs")
            for page_slug, model_name in CASES:
                if model_name == context.model_loader.name:
                    name_counts.update(item.name for item in builders[page_slug](replace(context)))
        return []

    monkeypatch.setitem(catalog.QUESTION_BUILDERS, "patches", list_questions)
    for model_name in {model_name for _, model_name in CASES}:
        assert not run_page("patches", model=model_name, resolution=str(RESOLUTION)).exception
    assert set(name_counts) == set(ORACLES) and min(name_counts.values()) >= 2


@pytest.mark.parametrize(
    "change_page",
    [
        lambda app: find_widget(app.selectbox, "model").set_value("rotary").run(),
        lambda app: find_widget(app.selectbox, "photo").set_value("cat").run(),
        lambda app: find_widget(app.selectbox, "resolution").set_value("64").run(),
        lambda app: (
            next(button for button in app.button if button.label == "Put back").click().run()
        ),
        lambda app: upload_file(app, "uploads", "a.png", BLANK_IMAGE),
        lambda app: app.switch_page("pages/patches.py").run(),
    ],
    ids=["model", "photo", "resolution", "setting", "upload", "page"],
)
def test_verdict_after_change_is_reset(change_page):
    app = run_page("jigsaw")
    result = submit_prediction(app, "blind")
    assert result and get_question_payload(app.run())["result"] == result
    assert get_question_payload(change_page(app))["result"] is None
    assert "guess" not in app.query_params


def test_verdict_from_url_requires_its_settings():
    app = run_page("jigsaw")
    result, query = submit_prediction(app, "blind", 1), dict(app.query_params)
    assert (result["predicted_index"], result["correct_index"]) == (1, 0)
    assert get_question_payload(run_page("jigsaw", **query))["result"] == result
    for changes in ({"seed": "0"}, {"guess": "blind.3"}):
        assert get_question_payload(run_page("jigsaw", **query | changes))["result"] is None


def test_verdict_on_blank_upload_explains_unchanged_token():
    app = upload_file(run_page("jigsaw"), "uploads", "blank.png", BLANK_IMAGE)
    result = submit_prediction(app, "one-token")
    assert result["correct_index"] == 0 and "looks just like" in result["explanation"]


def test_verdict_on_untrained_model_credits_no_training():
    assert "untrained" in submit_prediction(run_page("attention"), "local-heads")["explanation"]


def test_classify_change_sigmoid_crossing_threshold_is_another_label(toy_model):
    reference, changed = (Answer(np.ones(2), np.array([logit]), "sigmoid") for logit in (0.1, -0.1))
    verdict = classify_change(toy_model, reference, changed, if_small="small", if_large="large")
    assert (verdict.option_index, verdict.explanation) == (2, "large")
