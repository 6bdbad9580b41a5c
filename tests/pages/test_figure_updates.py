"""Figure variants, and arrays that are sent to the browser once."""

import re

import pytest
from playwright.sync_api import expect

from tests.apps import parse_figure_payloads, run_page
from tests.browser import find_canvas, get_query_params, navigate_to_page, wait_for_delayed_messages
from vitui.app.layout.navigation import PAGE_SPECS_BY_SLUG


def strip_transport_fields(figure):
    """Return `figure` as text, without its glossary and the positions of its arrays."""
    return re.sub(r", 'span': \[\d+, \d+\]", "", str(figure | {"definitions": {}}))


@pytest.mark.parametrize(
    ("page_slug", "query"),
    [("wrong_reshape", {}), ("patches", {"patch": "5"}), ("vit_vs_cnn", {})],
)
def test_figure_variants_equal_the_figures_of_their_settings(page_slug, query):
    app = run_page(page_slug, **query).run()  # Wrong reshape sends a bug once its answer is cached
    variants = parse_figure_payloads(app.main)[0]["variants"]
    assert variants
    for variant in variants:
        payload = parse_figure_payloads(run_page(page_slug, **variant["widget_texts"]).main)[0]
        assert strip_transport_fields(variant["figure"]) == strip_transport_fields(
            payload["figure"]
        )


def test_figure_on_rerun_omits_the_arrays_that_it_has_sent():
    app = run_page("patches")
    assert "'span'" in str(parse_figure_payloads(app.main))
    assert "'span'" not in str(parse_figure_payloads(app.run().main))


def test_cost_slider_and_table_when_disconnected_update_every_panel(server, open_page):
    page = open_page(f"{server.url}/cost?model=toy", has_latency=True)
    page.evaluate("window.isDisconnected = true")
    matrix_canvas = find_canvas(page, "The score matrix")
    page.get_by_role("slider").press("End")
    expect(page.get_by_text("2² = 4 pairs")).to_be_visible()
    expect(page.get_by_text("Pairs: 4", exact=True)).to_be_visible()
    expect(matrix_canvas).to_have_attribute("data-selected-index", "31")
    page.get_by_role("cell", name="4×4").click()
    expect(page.get_by_text("65² = 4,225 pairs")).to_be_visible()


def test_cost_chart_point_on_enter_stores_its_size(server, open_page):
    page = open_page(f"{server.url}/cost?model=toy")
    find_canvas(page, "Pairs of tokens").press("ArrowRight")
    page.keyboard.press("Enter")
    page.wait_for_url("**cost_patch=9*")
    expect(page.get_by_role("slider")).to_have_value("9")


def test_patches_variant_keeps_the_pin_at_its_image_position(server, open_page):
    page = open_page(f"{server.url}/patches?model=toy&patch=4&tile=63", has_latency=True)
    page.evaluate("window.isDisconnected = true")
    slider = page.get_by_role("slider")
    slider.press("ArrowRight")
    expect(page.get_by_text("Patch size 5 does not divide")).to_be_visible()
    page.evaluate("window.isDisconnected = false")
    slider.press("ArrowRight")
    page.wait_for_url("**patch=6*")
    wait_for_delayed_messages(page)
    page.evaluate("window.isDisconnected = true")
    slider.press("ArrowRight")
    slider.press("ArrowRight")
    expect(find_canvas(page, "The picture")).to_have_attribute("data-selected-index", "15")
    assert get_query_params(page)["patch"] == "6"


def test_trace_step_when_disconnected_shows_sample(server, open_page):
    page = open_page(f"{server.url}/shape_trace?model=toy", has_latency=True)
    page.evaluate("window.isDisconnected = true")
    page.get_by_role("combobox", name="Step").click()
    page.get_by_role("option", name="tokens").click()
    expect(find_canvas(page, "tokens (16,")).to_be_visible()


def test_figure_after_skipped_payload_requests_its_arrays(server, open_page):
    page = open_page(f"{server.url}/patches?model=toy&patch=12")  # no variant is valid
    page.evaluate("""() => {
      const mountFigure = vitComponents.figure;
      vitComponents.figure = (component) => {
        const header = new TextDecoder().decode(component.data);
        const isNewImage = header.includes("does not fit") && header.includes('"span"');
        if (isNewImage && header.includes('"resend_id":null')) window.hasSkipped = true;
        else mountFigure(component);
      };
    }""")
    page.get_by_role("combobox", name="Photo").click()
    page.get_by_role("option", name="rocket").click()
    page.wait_for_function("window.hasSkipped")
    page.get_by_role("button", name="Use 8").click()
    expect(find_canvas(page, "The picture")).to_be_visible()


def test_figures_after_returning_to_page_request_no_arrays(server, open_page):
    page = open_page(f"{server.url}/patches?model=toy")
    page.evaluate("""() => {
      const mountFigure = vitComponents.figure;
      window.stateNames = [];
      vitComponents.figure = (component) =>
        mountFigure({ ...component, setStateValue: (name) => stateNames.push(name) });
    }""")
    for page_slug, canvas_title in [("shape_trace", "Every tensor"), ("patches", "The picture")]:
        navigate_to_page(page, PAGE_SPECS_BY_SLUG[page_slug])
        expect(find_canvas(page, canvas_title)).to_be_visible()
    assert page.evaluate("stateNames") == []


def test_line_chart_point_selected_by_keyboard_shows_its_values(server, open_page):
    page = open_page(f"{server.url}/vit_vs_cnn?model=toy")
    find_canvas(page, "The larger ViT").press("ArrowRight")
    expect(page.get_by_text("ImageNet top-1, %: 77.91", exact=True)).to_be_visible()
