"""Rendering of a single chart as a figure."""

from dataclasses import replace

from vitui.app.rendering.figure_component import render_figure
from vitviz import Figure
from vitviz.panels.charts import Chart


def render_chart(chart: Chart, subtitle_prefix: str = "", key: str | None = None) -> None:
    """Render `chart`. `subtitle_prefix`, such as a model name, is also in the PNG's filename."""
    subtitle = ", ".join(filter(None, [subtitle_prefix, chart.subtitle]))
    # A PNG omits the hint, and has the subject under its title.
    panel = replace(chart.to_panel(), caption="", hint=subtitle)
    render_figure(key or chart.title, Figure([panel], subject=subtitle))
