"""Line charts: a specification in data values, and the panel that it is drawn as."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from vitviz.panels.axes import Axis, Scale
from vitviz.panels.panel import Panel

# Okabe-Ito palette: colorblind-safe on light and dark backgrounds.
BLUE, ORANGE, GREEN, PINK, GRAY = "#2b8ad6", "#e07b00", "#009e73", "#cc79a7", "#8a92a0"

Dash = Literal["solid", "dash", "dot"]
Mode = Literal["lines+markers", "lines", "markers"]


@dataclass(frozen=True)
class Series:
    name: str
    color: str
    dash: Dash
    mode: Mode
    points: list[list[float]]  # positions in [0, 1]: x, y, and the ends of an error bar, if any
    point_texts: list[str]  # shown on hover


@dataclass(frozen=True, kw_only=True)
class LineChart(Panel):
    series: list[Series]
    axis_labels: tuple[str, str]  # (x, y)
    x_ticks: list[tuple[float, str]]  # (position in [0, 1], label)
    y_ticks: list[tuple[float, str]]
    plot_height_px: int
    has_legend: bool
    selection: str | None  # indexes the points of the only series; the selected point is labeled


@dataclass(frozen=True, kw_only=True)
class ScoreMatrix(Panel):
    """An n×n matrix as a square, at one scale with two others. `selection` indexes the lists."""

    selection: str
    token_counts: list[int]
    labels: list[str]
    reference_index: int  # the matrix that tiles the others, as a unit of area
    outline_index: int  # the matrix that fills the panel, unless the selected one is larger


@dataclass(frozen=True)
class Line:
    name: str
    x: ArrayLike
    y: ArrayLike  # (points,), or (points, runs) to plot the mean with min-max error bars
    color: str
    _: KW_ONLY
    dash: Dash = "solid"
    mode: Mode = "lines+markers"

    def list_points(self, x_axis: Axis, y_axis: Axis) -> list[list[float]]:
        """Return [x, y] or [x, mean, min, max] for each point that the axes can display."""
        y = np.asarray(self.y)
        y_columns = [y.mean(axis=1), y.min(axis=1), y.max(axis=1)] if y.ndim > 1 else [y]
        return [
            [x, *y_values]
            for x, *y_values in np.column_stack([self.x, *y_columns]).tolist()
            if x_axis.can_display(x) and all(map(y_axis.can_display, y_values))
        ]


@dataclass(frozen=True)
class Chart:
    title: str
    lines: list[Line]
    x_axis: Axis
    y_axis: Axis
    _: KW_ONLY
    subtitle: str = ""  # the class, task or source that the data describes
    plot_height_px: int = 230
    has_legend: bool = True
    selection: str | None = None

    def to_panel(self, column_span: int = 12) -> LineChart:
        points_by_line = [line.list_points(self.x_axis, self.y_axis) for line in self.lines]
        all_points = [point for points in points_by_line for point in points]
        x_scale = self.x_axis.fit_scale([x for x, *_ in all_points])
        y_scale = self.y_axis.fit_scale(
            [y for _, *y_values in all_points for y in y_values], encloses_values=True
        )
        return LineChart(
            self.title,
            series=[
                _build_series(line, points, x_scale, y_scale)
                for line, points in zip(self.lines, points_by_line)
            ],
            axis_labels=(self.x_axis.title, self.y_axis.title),
            x_ticks=x_scale.list_ticks(),
            y_ticks=y_scale.list_ticks(),
            plot_height_px=self.plot_height_px,
            has_legend=self.has_legend and len(self.lines) > 1,
            selection=self.selection,
            caption=self.subtitle,
            column_span=column_span,
        )


def _build_series(line: Line, points: list[list[float]], x_scale: Scale, y_scale: Scale) -> Series:
    positions, point_texts = [], []
    for x, *y_values in points:
        positions.append([x_scale.compute_position(x), *map(y_scale.compute_position, y_values)])
        y_text, *range_texts = map(y_scale.axis.format_value, y_values)
        range_text = f" ({' to '.join(range_texts)})" if range_texts else ""
        x_line = f"{x_scale.axis.title}: {x_scale.axis.format_value(x)}"
        point_texts.append(f"{x_line}\n{y_scale.axis.title}: {y_text}{range_text}")
    return Series(line.name, line.color, line.dash, line.mode, positions, point_texts)
