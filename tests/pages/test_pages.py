"""Rendering, uploads and guided questions of all pages, run with Streamlit's AppTest."""

import gc
import re

import numpy as np
import pytest

from tests.apps import (
    PAGE_TAB_CASES,
    SETTING_KEYS,
    assert_rendered,
    find_widget,
    get_figure_text,
    get_page_text,
    get_question_payload,
    run_page,
    upload_file,
)
from tests.helpers import CHECKPOINT_DIRECTORY, MARKUP_TEXT, SAMPLE_DIRECTORY, encode_image
from vitcore import InputError, patchify
from vitcore.checks.diagnosis import to_npy
from vitcore.checks.logits import compute_probe_output
from vitcore.checks.model_bugs import MODEL_BUGS
from vitui.app.compute.page_context import PageContext
from vitui.app.layout.navigation import PAGE_SPECS
from vitui.server import models
from vitui.server.memory import get_memory_budget


@pytest.mark.parametrize("page_slug, tab_query", PAGE_TAB_CASES, ids=str)
@pytest.mark.parametrize(
    "query",
    [
        {"photo": "gradient"},
        {"model": "vit-small"},
        {"model": "dinov2-small", "whole": "true", "resolution": "64"},
        {"model": "vit-tiny", "resolution": "32", "whole": "true"},
    ],
    ids=["toy", "default", "no head, non-square", "two patches"],
)
def test_page_with_builtin_model_renders(page_slug, tab_query, query):
    assert_rendered(run_page(page_slug, **tab_query, **query))


@pytest.mark.parametrize(
    "checkpoint_name",
    [
        "hf_dinov2_registers_head",
        "timm_no_cls",
        "timm_mean_pool",
        "timm_oblong",
        "hf_vit_one_channel",
    ],
)
def test_pages_with_custom_checkpoint_render(restart_app, checkpoint_name):
    restart_app("--model", CHECKPOINT_DIRECTORY / checkpoint_name)
    for page_slug, tab_query in PAGE_TAB_CASES:
        assert_rendered(run_page(page_slug, model=checkpoint_name, resolution="32", **tab_query))


@pytest.mark.parametrize("invalid_value", ["-1", "0", "99999999999", "nan", "3.5", MARKUP_TEXT, ""])
def test_pages_with_invalid_query_values_render(invalid_value):
    for page_slug, tab_query in PAGE_TAB_CASES:
        query = dict.fromkeys(SETTING_KEYS, invalid_value) | tab_query | {"model": "toy"}
        assert get_question_payload(run_page(page_slug, **query))["questions"]


@pytest.mark.parametrize("page_slug, tab_query", PAGE_TAB_CASES, ids=str)
def test_page_context_after_run_is_garbage_collected(page_slug, tab_query):
    app = run_page(page_slug, **tab_query)
    gc.collect()
    assert get_question_payload(app)
    assert not any(type(instance) is PageContext for instance in gc.get_objects())


@pytest.mark.parametrize("page_slug, tab_query", PAGE_TAB_CASES, ids=str)
def test_page_widgets_all_have_url_keys(page_slug, tab_query):
    settings_store = run_page(
        page_slug, **tab_query, size="custom"
    ).session_state.state.settings_store
    # Several widgets share a setting by keys of the form "<setting key> <suffix>".
    setting_keys = {key.partition(" ")[0] for key in settings_store._widget_values}
    assert setting_keys and setting_keys <= set(settings_store.url_keys)


def test_setting_keys_are_unique():
    assert len(SETTING_KEYS) == len(set(SETTING_KEYS))


def test_toy_button_click_shows_reference_values():
    app = run_page("jigsaw", model="vit-small")
    next(button for button in app.sidebar.button if "Toy" in button.label).click().run()
    assert "0.0495" in get_figure_text(app) and "untrained" in get_page_text(app)
    app.toggle("positions").set_value(False).run()
    assert "blind to order." in get_figure_text(app) and "'1.47'" in get_figure_text(app)
    assert "img[8:16, 8:16]\\npatches[5] =\\n0.258  0.258  0.000  0.290" in get_figure_text(
        app.switch_page("pages/patches.py").run()
    )


def test_cost_table_at_224_matches_reference():
    figure_text = get_figure_text(run_page("cost", side="224"))
    assert all(
        expected_text in figure_text
        for expected_text in (
            "2,517,630,976",
            "65,536×",
            "9,834,496",
            "38,416",
            "0.06×",
            "0.0002× the pairs",
        )
    )


def test_patches_with_non_divisor_size_shows_error_and_valid_sizes():
    app = run_page("patches", patch="5")
    assert "does not divide" in get_page_text(app)
    assert "equal the image exactly" in get_page_text(
        next(button for button in app.button if button.label == "Use 8").click().run()
    )


def test_image_upload_when_rejected_keeps_image_and_settings():
    app = run_page("jigsaw", seed="7")
    upload_file(app, "uploads", f"{MARKUP_TEXT}.png", encode_image(np.zeros((9, 9, 3), np.uint8)))
    with pytest.raises(InputError, match="is a PDF"):
        upload_file(app, "uploads", "b.jpg", b"%PDF")
    assert find_widget(app.run().selectbox, "photo").value == "upload 1"
    assert find_widget(app.selectbox, "photo").options[0] == f"{MARKUP_TEXT}.png"
    assert app.number_input("seed").value == 7


def test_results_from_upload_stay_out_of_shared_cache(restart_app):
    restart_app()
    app = run_page("start")
    upload_file(app, "uploads", "upload.webp", (SAMPLE_DIRECTORY / "cat.webp").read_bytes())
    for page_spec in PAGE_SPECS:
        assert_rendered(app.switch_page(page_spec.path).run())
    session_state = app.session_state.state
    [content_key] = session_state.upload_store.list_file_keys()
    session_cache_entries = session_state.result_cache.entries
    assert content_key not in str(list(get_memory_budget().shared_cache.entries))
    assert sum(content_key in str(key) for key in session_cache_entries) > 10


def test_model_load_failure_falls_back_to_toy_and_allows_retry(restart_app, monkeypatch):
    def raise_hub_error(*arguments, **options):
        raise InputError("The hub is unreachable.")

    restart_app()
    with monkeypatch.context() as patch_context:
        patch_context.setattr(models, "resolve_checkpoint", raise_hub_error)
        app = run_page("start", model="vit-tiny")
    assert "The hub is unreachable." in get_page_text(app) and "class 3" in get_figure_text(app)
    next(button for button in app.button if button.label == "Try again").click().run()
    models.get_model_loader("vit-tiny").future.result()
    assert "espresso" in get_figure_text(app.run())


def test_job_over_memory_budget_is_rejected_with_reason(restart_app):
    restart_app("--memory-mb", 60)
    assert "--memory-mb" in get_page_text(run_page("start", model="vit-small"))


def upload_array(app, array, category="tensor"):
    return upload_file(app, category, "out.npy", to_npy(array))


@pytest.mark.parametrize(
    "tab_name, category",
    [("My preprocessing", "tensor"), ("My patchify", "patches"), ("My model", "logits")],
)
@pytest.mark.parametrize(
    "array",
    [
        np.zeros(0),
        np.float32(3),
        np.full((3, 32, 32), np.inf),
        np.ones((3, 1, 9000)),
        np.zeros((4, 0)),
        np.arange(768 * 5.0),
        np.full((8, 8, 3), 1e300),
    ],
    ids=lambda array: str(array.shape),
)
def test_check_my_code_with_degenerate_array_shows_message(tab_name, category, array):
    app = run_page("check_my_code", check=tab_name)
    upload_array(app, array, category)
    assert (
        "Found: " in get_page_text(app)
        or "not used" in get_page_text(app)
        or "this file holds" in get_page_text(app)
    )


def test_check_input_with_flipped_upload_reports_flip(toy_model, coffee_image):
    app = run_page("check_my_code")
    upload_array(app, toy_model.prepare(coffee_image)[:, ::-1])
    assert "Failed. Found: flipped" in app.error[0].value


def test_check_input_with_uploaded_batch_reads_each_image(toy_model, coffee_image):
    app, pixels = run_page("check_my_code"), toy_model.prepare(coffee_image)
    upload_array(app, np.stack([pixels, pixels * np.nan]))
    assert not app.success and "batch index 1" in app.error[0].value


def click_button(app, button_label):
    return next(button for button in app.button if button.label == button_label).click().run()


def test_check_input_after_each_upload_names_tensor_source(toy_model, coffee_image):
    app = run_page("check_my_code")
    assert "An example" in get_page_text(app) and "Found:" not in get_page_text(app)
    upload_array(app, np.zeros((196, 768)))
    assert "was not used" in get_page_text(app) and "BGR" not in get_page_text(app)
    upload_array(app, toy_model.prepare(coffee_image))
    assert "Your file" in get_page_text(app) and "matches the config" in app.success[0].value
    upload_array(app, np.zeros((196, 768)))
    assert not app.success and click_button(app, "Back to my last file").success
    assert "An example" in get_page_text(click_button(app, "Remove")) and not app.success


def test_check_patchify_after_probe_change_uses_original_probe():
    app = run_page(
        "check_my_code", check="My patchify", probe_patch="7", probe_image="28", probe_channels="1"
    )
    upload_array(app, patchify(np.arange(784.0).reshape(28, 28, 1), 7), "patches")
    assert not app.success and "Inconclusive" in app.warning[0].value
    assert app.toggle("fixed_size").set_value(True).run().success
    app.number_input("probe_patch").set_value(4).run()
    assert app.success and "another probe" in get_page_text(app)
    assert "Found: " in get_page_text(click_button(app, "My file was made from that probe"))


def test_check_input_with_two_tensors_compares_them(toy_model, coffee_image):
    app, tensor = run_page("check_my_code"), toy_model.prepare(coffee_image)[::-1] * 3
    upload_array(app, tensor, "training")
    assert "Now add the other" in get_page_text(app)
    assert upload_array(app, tensor).success
    assert "Found: layout" in get_page_text(upload_array(app, tensor.transpose(2, 0, 1)))
    assert "Found: BGR" in get_page_text(upload_array(app, tensor[..., ::-1]))


def test_check_model_with_uploaded_logits_names_bug(toy_model):
    app = run_page("check_my_code", check="My model")
    assert "Found: residual" in get_page_text(
        upload_array(app, compute_probe_output(toy_model, "no residual around the MLP"), "logits")
    )
    upload_array(app, compute_probe_output(toy_model, ""), "logits")
    assert "rounding" in app.success[0].value


@pytest.mark.parametrize("bug_name", MODEL_BUGS)
def test_check_model_with_injected_bug_renders(bug_name):
    assert_rendered(
        run_page("check_my_code", check="My model", model="vit-tiny", model_bug=bug_name)
    )


def test_glossary_terms_are_defined_once_and_outside_code_and_math():
    markdown_text = "".join(element.value for element in run_page("shape_trace").markdown)
    definitions = re.findall('data-definition="(.*?)"', markdown_text)
    assert len(definitions) == len(set(definitions)) > 8
    literal_spans = re.findall(r"\$[^$]*\$|`[^`]*`", markdown_text)
    assert literal_spans and not any("<dfn" in span for span in literal_spans)
