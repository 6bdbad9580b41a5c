import math

import numpy as np
import pytest

from vitviz.panels.axes import Axis
from vitviz.panels.charts import BLUE, Chart, Line


@pytest.mark.parametrize(
    ("axis", "values", "expected_labels"),
    [
        (Axis(""), [0, 1, 2], ["0", "1", "2"]),
        (Axis(""), [0.11, 0.42], ["0.1", "0.15", "0.2", "0.25", "0.3", "0.35", "0.4"]),
        (Axis(""), [5], ["4", "5", "6"]),
        (Axis("", starts_at_zero=True), [90, 100], ["0", "20", "40", "60", "80", "100"]),
        (Axis("", is_percent=True, limits=(0, 0.3)), [], [f"{n}%" for n in range(0, 31, 5)]),
        (Axis("", is_log=True), [1e-16, 2], ["10⁻¹⁵", "10⁻¹⁰", "10⁻⁵", "10⁰"]),
        (Axis("", is_log=True), [50, 2e4], ["100", "1,000", "10,000"]),
        (Axis("", is_log=True), [50, 2e5], ["10²", "10³", "10⁴", "10⁵"]),
        (Axis("", is_log=True), [1.5e5, 1.5e6], ["2×10⁵", "5×10⁵", "10⁶"]),
        (Axis("", is_log=True), [2.4, 4.4], ["2.5", "3", "3.5", "4", "4.5"]),
        (Axis("", [1, 100], is_log=True), [1, 6], ["1", "2", "5"]),
        (Axis("", is_log=True), [0.4, 3], ["0.5", "1", "2"]),
        (Axis("", [1, 16, 64], is_log=True), [1, 32], ["1", "16"]),
    ],
)
def test_scale_ticks_for_each_axis_kind_are_round_and_in_range(axis, values, expected_labels):
    assert [label for _, label in axis.fit_scale(values).list_ticks()] == expected_labels


@pytest.mark.parametrize("is_log", [False, True])
def test_chart_for_any_range_has_distinct_ticks_that_enclose_the_data(is_log):
    rng = np.random.default_rng(0)
    for _ in range(300):
        low = 10 ** rng.uniform(-17, 9)
        line = Line("", [0, 1], [low, low * 10 ** (10 ** rng.uniform(-1.7, 1.3))], BLUE)
        panel = Chart("", [line], Axis(""), Axis("", is_log=is_log)).to_panel()
        positions, labels = zip(*panel.y_ticks)
        assert 3 <= len(set(labels)) == len(labels) <= 12
        assert all(positions[0] <= y <= positions[-1] for _, y in panel.series[0].points)


def test_chart_with_runs_on_reversed_log_axes_has_expected_positions_and_text():
    x_axis = Axis("x", is_log=True, limits=(1, 100))
    y_axis = Axis("y", is_reversed=True, limits=(0, 10))
    [series] = Chart("", [Line("", [10], [[1, 2, 6]], BLUE)], x_axis, y_axis).to_panel().series
    assert series.points == [[0.5, 0.7, 0.9, 0.4]]
    assert series.point_texts == ["x: 10\ny: 3 (1 to 6)"]


def test_chart_with_undisplayable_values_omits_their_points():
    line = Line("", [1, 2, 3], [0, math.nan, 7], BLUE)
    [series] = Chart("", [line], Axis("x"), Axis("y", is_log=True)).to_panel().series
    assert series.point_texts == ["x: 3\ny: 7"]
