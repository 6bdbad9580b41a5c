"""Chart axes: ranges, ticks, and the mapping from values to positions."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

_PADDING_FRACTION = 0.05
_MAX_TICK_INTERVALS = 7
_MIN_LOG_TICK_COUNT = 3
_DECIMAL_TICK_RANGE = (
    0.001,
    50_000,
)  # a log axis with a tick outside it is labeled in powers of 10
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


@dataclass(frozen=True)
class Axis:
    title: str
    ticks: Sequence[float] = ()  # if empty, round values are chosen
    _: KW_ONLY
    is_log: bool = False
    is_percent: bool = False
    limits: tuple[float, float] | None = None
    starts_at_zero: bool = False
    is_reversed: bool = False

    def can_display(self, value: float) -> bool:
        return math.isfinite(value) and (value > 0 or not self.is_log)

    def format_value(self, value: float) -> str:
        if self.is_percent:
            return f"{100 * value:.3g}%"
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"

    def transform_value(self, value: float) -> float:
        return math.log10(value) if self.is_log else value

    def fit_scale(self, values: Sequence[float], encloses_values: bool = False) -> Scale:
        """Return the scale that spans `limits`, or else `values` with padding.

        If `encloses_values`, the range extends to the nearest tick on each side of `values`.
        """
        extent = [self.transform_value(value) for value in self.limits or values or [1]]
        low, high = min(extent), max(extent)
        if self.starts_at_zero:
            low = min(low, 0)
        padding = 0 if self.limits else _PADDING_FRACTION * (high - low) or 1
        is_integer = all(value == int(value) for value in values) and not self.is_percent
        bounds = [low - padding, high + padding]
        ticks = self.ticks or self._list_round_values(bounds[0], bounds[1], is_integer)
        if encloses_values and not self.limits:
            coordinates = list(map(self.transform_value, ticks))
            tolerance = 1e-9 * padding
            bounds.append(max((c for c in coordinates if c <= low + tolerance), default=low))
            bounds.append(min((c for c in coordinates if c >= high - tolerance), default=high))
        low, high = min(bounds), max(bounds)
        if self._count_ticks(ticks, low, high) < 2:  # one tick does not define a scale
            ticks = self._list_round_values(low, high, is_integer)
        return Scale(self, low, high, ticks)

    def _count_ticks(self, ticks: Sequence[float], low: float, high: float) -> int:
        return sum(low <= self.transform_value(tick) <= high for tick in ticks)

    def _list_round_values(self, low: float, high: float, is_integer: bool) -> list[float]:
        """Return ticks that cover `low` to `high`, which are exponents on a log axis."""
        if not self.is_log:
            return _list_multiples(low, high, is_integer)
        powers = [10.0**exponent for exponent in _list_multiples(low, high, is_integer=True)]
        subdivisions = [factor * power for power in powers for factor in (1, 2, 5)]
        for ticks in (powers, subdivisions):
            if self._count_ticks(ticks, low, high) >= _MIN_LOG_TICK_COUNT:
                return ticks
        zero_substitute = max(tick for tick in subdivisions if math.log10(tick) <= low)
        return [tick or zero_substitute for tick in _list_multiples(10**low, 10**high, is_integer)]


@dataclass(frozen=True)
class Scale:
    """An axis with a range. On a log axis, `low` and `high` are base-10 exponents."""

    axis: Axis
    low: float
    high: float
    ticks: Sequence[float]  # may extend beyond the range

    def compute_position(self, value: float) -> float:
        """Return the position of `value`, from 0 at the axis's start to 1 at its end."""
        position = (self.axis.transform_value(value) - self.low) / (self.high - self.low)
        return round(1 - position if self.axis.is_reversed else position, 4)

    def list_ticks(self) -> list[tuple[float, str]]:
        """Return the (position, label) of each tick within the range, all in one notation."""
        ticks = [tick for tick in self.ticks if 0 <= self.compute_position(tick) <= 1]
        min_decimal, max_decimal = _DECIMAL_TICK_RANGE
        uses_powers = self.axis.is_log and not all(
            min_decimal <= tick <= max_decimal for tick in ticks
        )
        format_tick = format_power_of_ten if uses_powers else self.axis.format_value
        return [(self.compute_position(tick), format_tick(tick)) for tick in ticks]


def format_power_of_ten(value: float, digit_count: int = 4) -> str:
    """Return the positive `value` in scientific notation, such as "10⁴" or "2×10⁻³"."""
    mantissa, exponent = f"{value:.{digit_count - 1}e}".split("e")
    power_text = "10" + str(int(exponent)).translate(_SUPERSCRIPTS)
    return power_text if float(mantissa) == 1 else f"{float(mantissa):g}×{power_text}"


def _list_multiples(low: float, high: float, is_integer: bool) -> list[float]:
    """Return the multiples of a round step, from at most `low` to at least `high`."""
    min_step = max((high - low) / _MAX_TICK_INTERVALS, 1 if is_integer else 0)
    magnitude = 10.0 ** math.floor(math.log10(min_step))
    step = magnitude * next((factor for factor in (1, 2, 5) if factor * magnitude >= min_step), 10)
    return [index * step for index in range(math.floor(low / step), math.ceil(high / step) + 1)]
