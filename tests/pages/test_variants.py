"""Pages on models that differ from the paper's ViT."""

import pytest

from tests.apps import (
    PAGE_TAB_CASES,
    assert_rendered,
    find_widget,
    get_figure_text,
    get_page_text,
    get_panels,
    run_page,
)
from tests.model_variants import register_variants


@pytest.fixture(autouse=True)
def serve_variants(monkeypatch):
    register_variants(monkeypatch)


@pytest.mark.parametrize(
    "variant_name", ["rotary headless", "rotary and table", "student without positions"]
)
def test_pages_with_variant_render(variant_name):
    for page_slug, tab_query in PAGE_TAB_CASES:
        assert_rendered(run_page(page_slug, model=variant_name, **tab_query))


def test_jigsaw_rotary_switch_turns_rotation_off():
    app = run_page("jigsaw", model="rotary")
    assert app.toggle[0].label == "Rotary positions"
    assert get_panels(app)[0]["title"] == "The model can tell."
    assert "osition embedding" not in get_page_text(app) + get_figure_text(app)
    find_widget(app.toggle, "carry").set_value(True).run()
    assert get_panels(app)[0]["title"] == "The answer is the same."
    find_widget(app.toggle, "positions").set_value(False).run()
    assert get_panels(app)[0]["title"] == "The model is blind to order."


@pytest.mark.parametrize(
    "variant_name, expected_tabs",
    [
        ("rotary", ["Rotation", "Patch embedding"]),
        ("rotary and table", ["Rotation", "Similarity", "Another resolution", "Patch embedding"]),
        ("student without positions", ["Patch embedding"]),
    ],
)
def test_positions_by_variant_offers_applicable_tabs(variant_name, expected_tabs):
    assert [tab.label for tab in run_page("positions", model=variant_name).tabs] == expected_tabs


def test_positions_model_with_other_tabs_keeps_selected_tab():
    app = run_page("positions", model="rotary", table="Patch embedding")
    find_widget(app.selectbox, "model").set_value("toy").run()
    assert app.query_params["model"] == "toy" and "filters" in get_page_text(app)


def test_positions_sinusoidal_table_is_not_described_as_learned():
    page_text = get_page_text(run_page("positions", model="student"))
    assert "sines and cosines" in page_text and "emerged" not in page_text
