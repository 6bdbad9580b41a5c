"""Text, table, bar chart and diagram panels."""

from dataclasses import dataclass
from typing import Literal

from vitcore.arrays import Array
from vitviz.panels.panel import Panel


@dataclass(frozen=True)
class Bar:
    label: str
    fraction: float  # from 0 to 1
    text: str
    tone: Literal["main", "warn", "quiet"] = "main"


@dataclass(frozen=True, kw_only=True)
class BarChart(Panel):
    rows: list[Bar]
    ticks: list[tuple[float, str]] | None = None  # (position in [0, 1], label)
    noise_threshold: float | None = None  # position in [0, 1] of the rounding error bound


@dataclass(frozen=True, kw_only=True)
class Table(Panel):
    """A table. Hovering over a row sets `selection`."""

    header: list[str]
    rows: list[list[str]]
    numeric_columns: tuple[int, ...] = ()  # indices of right-aligned columns
    desktop_columns: tuple[int, ...] = ()  # indices of columns hidden on a narrow viewport
    selection: str | None = None
    selection_indices: list[int] | None = None  # for each row; by default, the row's own index


@dataclass(frozen=True, kw_only=True)
class DialPanel(Panel):
    """Dials with two hands: one follows the "patch" selection, and the other follows "key"."""

    query_angles: Array  # float32, (patches, dials), in radians
    key_angles: Array
    labels: list[str]  # one per dial


@dataclass(frozen=True, kw_only=True)
class FlowDiagram(Panel):
    """A sequence of nodes with optional skip connections."""

    nodes: list[tuple[str, str, bool]]  # (name, shape, is_enabled)
    skip_connections: list[tuple[int, int]]


@dataclass(frozen=True, kw_only=True)
class Headline(Panel):
    """One line of text: `title` in bold, followed by `caption`."""

    column_span: int = 12


@dataclass(frozen=True, kw_only=True)
class Paragraph(Panel):
    """Prose that changes with its figure: `caption`, in which `**` delimits bold text."""

    column_span: int = 12


@dataclass(frozen=True)
class TourStep:
    text: str
    stage_index: int  # into `ModelFlow.flow_stages`
    animated_layer_count: int = 0  # layers to animate during this step


@dataclass(frozen=True, kw_only=True)
class GuidedTour(Panel):
    """A step-by-step tour of the stages of its figure's `ModelFlow`."""

    steps: list[TourStep]
    intro_text: str
