from tests.apps import get_figure_text, parse_figure_payloads, run_page
from vitui.app.compute.page_context import PageContext
from vitui.app.layout import sidebar
from vitui.app.rendering import figure_component


def test_jigsaw_slow_model_renders_first_prediction_before_second(restart_app, monkeypatch):
    restart_app()
    figures, render_figure = [], sidebar.render_figure  # the sidebar keeps the original

    def record_figure(figure_name, figure, *arguments, **options):
        figures.append(figure)
        render_figure(figure_name, figure, *arguments, **options)

    monkeypatch.setattr(PageContext, "is_lightweight_job", lambda *arguments: False)
    monkeypatch.setattr(figure_component, "render_figure", record_figure)
    app = run_page("jigsaw")
    partial_panels, complete_panels = figures[0].leaf_panels, figures[1].leaf_panels
    assert partial_panels[0].title == "Working…" and "can tell" in get_figure_text(app)
    assert partial_panels[2].rows == complete_panels[2].rows
    assert not any(bar.label for bar in partial_panels[4].rows)


def test_jigsaw_readout_variant_matches_server_figure():
    [payload] = parse_figure_payloads(run_page("jigsaw").main)
    [expected_payload] = parse_figure_payloads(run_page("jigsaw", readout="mean").main)
    [variant] = [item for item in payload["variants"] if "mean" in item["widget_texts"].values()]
    assert variant["figure"]["panels"][0] == expected_payload["figure"]["panels"][0]
    assert variant["figure"]["conditions"].endswith("read-out: mean")
