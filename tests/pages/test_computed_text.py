"""Agreement of computed page text with the underlying numbers, across models and settings."""

import re
import threading
from itertools import product

import numpy as np
import pytest

import vitcore
from tests.apps import (
    PAGE_TAB_CASES,
    assert_rendered,
    find_widget,
    get_figure_text,
    get_page_text,
    get_panels,
    has_only_finite_numbers,
    parse_figure_payloads,
    run_page,
)
from tests.helpers import CHECKPOINT_DIRECTORY
from tests.vitcore.model.test_heads import keep_first_logit
from vitcore.analysis import evidence, jigsaw
from vitui.app.layout import page as page_module
from vitviz.figures.attention import build_rollout_figure
from vitviz.prepared_image import prepare_image

MODEL_QUERIES = [
    {"model": "toy"},
    {"model": "toy", "resolution": "224"},
    {"model": "vit-tiny"},
    {"model": "vit-tiny", "resolution": "128", "whole": "true"},
    {"model": "dinov2-small", "resolution": "64"},
]
parametrize_model_query = pytest.mark.parametrize(
    "query", MODEL_QUERIES, ids=lambda query: " ".join(query.values())
)


def extract_number(pattern, text):
    return float(re.search(pattern, text)[1].replace(",", ""))


def load_model_and_pixels(query, image):
    """Return the model and the input pixels that the URL parameters in `query` select."""
    model = vitcore.load(query["model"])
    requested_size = int(query.get("resolution", model.preprocess_config.input_size[0]))
    input_size = round(requested_size / model.patch_size) * model.patch_size
    return model, model.prepare(image, input_size, "whole" in query)


@pytest.mark.parametrize(
    "page_text", ["moved by **nan**.", "['nan', 'main']", "[NaN]", "nan%", "-inf×"]
)
def test_has_only_finite_numbers_with_nan_or_inf_returns_false(page_text):
    assert not has_only_finite_numbers(page_text) and has_only_finite_numbers("banana inference")


@parametrize_model_query
@pytest.mark.parametrize(
    "readout, positions_param, carry_param",
    list(product(["CLS", "mean", "one token"], ["true", "false"], ["true", "false"])),
)
def test_jigsaw_result_title_matches_displayed_scores(query, readout, positions_param, carry_param):
    app = run_page(
        "jigsaw", **query, readout=readout, positions=positions_param, carry=carry_param, piece="2"
    )
    panels = get_panels(app)
    original_scores, shuffled_scores = (
        [row["fraction"] for row in panel["rows"]]
        for panel in panels
        if panel["kind"] == "BarChart" and not panel["title"]
    )
    result_title = panels[0]["title"]
    assert ("can tell" not in result_title) == np.allclose(
        original_scores, shuffled_scores, rtol=2e-5, atol=0
    ), result_title
    assert "blind" not in result_title or positions_param == "false"
    page_text = get_page_text(app)
    assert ("blind to order" in page_text) == (positions_param == "false")
    assert ("embeddings are on" in page_text) == (positions_param == "true")
    assert "Both pictures get the same" not in page_text or "can tell" not in result_title


@pytest.mark.parametrize("piece_count", [2, 4, 9])
def test_find_next_seed_never_gives_identity_or_previous_order(piece_count):
    seed = 0
    for _ in range(60):
        previous_order = jigsaw.make_piece_order(piece_count, seed)
        seed = jigsaw.find_next_seed(piece_count, seed)
        assert jigsaw.make_piece_order(piece_count, seed) != list(range(piece_count))
        assert piece_count == 2 or jigsaw.make_piece_order(piece_count, seed) != previous_order


@pytest.mark.parametrize("swaps_text", ["0-49 3-4", "3-4 16-0", "7 3-4", "3 4"])
def test_swaps_with_invalid_entry_keeps_other_pairs(swaps_text):
    app = run_page("jigsaw", seed="0", swaps=swaps_text)
    piece_order = next(panel["order"] for panel in get_panels(app) if "order" in panel)
    assert piece_order == [0, 1, 2, 4, 3, *range(5, 16)]


def get_matrix_caption(app):
    """Return the caption of Cost's score matrix, at the selected patch size."""
    size_index = parse_figure_payloads(app.main)[0]["figure"]["selections"]["size"]
    segments = next(panel["caption"] for panel in get_panels(app) if panel["kind"] == "ScoreMatrix")
    return "".join(
        segment if isinstance(segment, str) else segment["values"][size_index]
        for segment in segments
    )


@parametrize_model_query
def test_cost_pair_and_parameter_counts_match_model(query, coffee_image):
    model, pixels = load_model_and_pixels(query, coffee_image)
    caption = get_matrix_caption(run_page("cost", **query))
    assert extract_number(r"= ([\d,]+) pairs", caption) == model.run(pixels).attention[0, 0].size
    if "resolution" not in query:
        memory_tab_text = get_page_text(run_page("cost", **query, cost="Will it fit?"))
        assert (
            extract_number(r"\*\*([\d,]+)\*\* parameters", memory_tab_text) == model.parameter_count
        )


def test_cost_above_token_limit_is_computed():
    assert "785² = 616,225 pairs" in get_matrix_caption(
        run_page("cost", model="vit-base", resolution="448")
    )


@pytest.mark.parametrize("gpu_memory_gib", [16, 24, 80])
def test_cost_fit_message_matches_required_memory(gpu_memory_gib):
    max_batch_size = vitcore.cost("S", job="training", precision="bf16").largest_batch(
        gpu_memory_gib
    )
    for batch_size in (max_batch_size, max_batch_size + 1):
        page_text = get_page_text(
            run_page(
                "cost",
                cost="Will it fit?",
                size="S",
                gpu=str(gpu_memory_gib),
                batch=str(batch_size),
            )
        )
        assert (
            ("It fits" in page_text)
            == (extract_number(r"needs ([\d.]+) GiB", page_text) <= gpu_memory_gib)
            == (batch_size == max_batch_size)
        )


@pytest.mark.parametrize("design_query", [{"h": "225"}, {"size": "custom", "heads": "7"}])
def test_cost_with_non_divisible_design_keeps_controls(design_query):
    app = run_page("cost", cost="Will it fit?", **design_query)
    assert app.number_input("batch") and bool(app.error) == ("heads" in design_query)


@parametrize_model_query
def test_positions_grid_structure_is_reported_only_for_trained_model(query):
    assert ("Rows and columns have emerged" in get_page_text(run_page("positions", **query))) == (
        query["model"] != "toy"
    )


@pytest.mark.parametrize("target_resolution", ["224", "128"])
def test_positions_resize_is_reported_only_for_different_grid(target_resolution):
    app = run_page(
        "positions", model="vit-tiny", table="Another resolution", stretch=target_resolution
    )
    assert ("must be resized" in get_page_text(app)) == (target_resolution != "224")


def test_bug_ranking_with_changed_class_shows_its_probability(coffee_image):
    model, pixels = load_model_and_pixels({"model": "vit-tiny"}, coffee_image)
    answer_with_bug = model.answer(vitcore.unpatchify(pixels.reshape(196, -1), 16, pixels.shape))
    rows = get_panels(run_page("wrong_reshape", model="vit-tiny"))[-1]["rows"]
    row_label = next(row["label"] for row in rows if row["label"].startswith("flat reshape"))
    assert (
        f"{model.labels[answer_with_bug.label]} ({answer_with_bug.probabilities.max():.2f})"
        in row_label
    )


@pytest.mark.parametrize("model_name", ["dinov2-small", "vit-small"])
def test_rollout_color_scale_ignores_outlier_patch(model_name, coffee_image):
    model = vitcore.load(model_name)
    prepared_image = prepare_image(model, coffee_image, None, False)
    figure = build_rollout_figure(
        prepared_image, vitcore.survey_attention(model, prepared_image.pixels), 0, 0
    )
    assert np.median(figure.panels[0].heatmap.levels[0]) > 0.1 * 255


@pytest.mark.parametrize(
    "model_name, page_slug",
    [("toy", "start"), ("vit-base", "attention"), ("vit-base", "why_this_label")],
)
def test_resolution_above_limit_falls_back_to_highest_option(model_name, page_slug, monkeypatch):
    # Every point of a deletion curve is a pass of the same size, so one is computed per curve.
    list_deletion_steps = evidence.list_deletion_steps
    monkeypatch.setattr(
        evidence,
        "list_deletion_steps",
        lambda patch_scores, fractions: (
            list_deletion_steps(patch_scores, fractions[:1]) * len(fractions)
        ),
    )
    app = run_page(page_slug, model=model_name, resolution="512")
    assert_rendered(app)
    assert find_widget(app.selectbox, "resolution").value == "512"
    assert "512×512" not in get_figure_text(app)
    assert "cannot run this model at 512" in get_page_text(app)


@pytest.mark.parametrize(
    "checkpoint_overrides, expected_phrase",
    [
        ({"tensors": keep_first_logit, "id2label": {"0": "defect"}}, "yes or no"),
        ({"problem_type": "multi_label_classification"}, "need not sum to 1"),
        ({"problem_type": "regression"}, "regression head gives"),
    ],
)
def test_pages_with_custom_head_omit_imagenet_labels(
    restart_app, copy_checkpoint, checkpoint_overrides, expected_phrase
):
    restart_app("--model", copy_checkpoint("hf_vit", **checkpoint_overrides))
    assert expected_phrase in get_figure_text(run_page("start", model="hf_vit"))
    for page_slug, tab_query in PAGE_TAB_CASES:
        app = run_page(page_slug, model="hf_vit", **tab_query)
        assert_rendered(app)
        # The sample dataset and the second model use ImageNet class names.
        has_imagenet_labels = page_slug == "your_photos" or "Two models" in tab_query.values()
        assert has_imagenet_labels or not re.search(
            "espresso|tabby|is first from", get_page_text(app) + get_figure_text(app)
        )


def test_pages_with_one_channel_model_omit_color_bugs(restart_app):
    restart_app("--model", CHECKPOINT_DIRECTORY / "hf_vit_one_channel")
    assert "BGR" not in get_figure_text(run_page("wrong_reshape", model="hf_vit_one_channel"))
    assert "8×8×1 = **64 numbers" in get_page_text(run_page("patches", model="hf_vit_one_channel"))


@pytest.mark.parametrize(
    "page_slug, tab_query",
    [
        (page_slug, tab_query)
        for page_slug, tab_query in PAGE_TAB_CASES
        if page_slug != "vit_vs_cnn"
    ],
    ids=str,
)
def test_code_expander_lists_only_executed_code(restart_app, monkeypatch, page_slug, tab_query):
    executed_names, displayed_objects = set(), []
    monkeypatch.setattr(
        page_module,
        "end_page",
        lambda context, source_objects, run=None: displayed_objects.extend(source_objects),
    )
    restart_app()
    threading.setprofile(lambda frame, event, _: executed_names.add(frame.f_code.co_qualname))
    try:
        run_page(page_slug, **tab_query)
    finally:
        threading.setprofile(None)
    executed_names |= {
        qualified_name.partition(".")[0] for qualified_name in executed_names
    }  # add each executed method's class
    assert (
        displayed_objects
        and {source_object.__qualname__ for source_object in displayed_objects} <= executed_names
    )
