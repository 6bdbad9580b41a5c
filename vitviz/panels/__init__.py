"""Figure and panel types. Each panel class has a renderer of the same name in `js/`."""

from vitviz.panels.charts import LineChart, ScoreMatrix, Series
from vitviz.panels.figure import Figure
from vitviz.panels.flow import FlowLane, FlowStage, ModelFlow
from vitviz.panels.heatmaps import (
    EncoderBlocks,
    MatrixPanel,
    SmallMultiples,
    TensorBox,
    TensorDiagram,
)
from vitviz.panels.images import (
    Card,
    Gallery,
    ImagePanel,
    MaskPanel,
    MatchPanel,
    PatchZoom,
    ReshapePanel,
    ShufflePanel,
    TokenPixels,
)
from vitviz.panels.panel import DynamicText, Panel, Stack, Text
from vitviz.panels.summaries import (
    Bar,
    BarChart,
    DialPanel,
    FlowDiagram,
    GuidedTour,
    Headline,
    Paragraph,
    Table,
    TourStep,
)

__all__ = [
    "Bar",
    "BarChart",
    "Card",
    "DialPanel",
    "DynamicText",
    "EncoderBlocks",
    "Figure",
    "FlowDiagram",
    "FlowLane",
    "FlowStage",
    "Gallery",
    "GuidedTour",
    "Headline",
    "ImagePanel",
    "LineChart",
    "MaskPanel",
    "MatchPanel",
    "MatrixPanel",
    "ModelFlow",
    "Panel",
    "Paragraph",
    "PatchZoom",
    "ReshapePanel",
    "ScoreMatrix",
    "Series",
    "ShufflePanel",
    "SmallMultiples",
    "Stack",
    "Table",
    "TensorBox",
    "TensorDiagram",
    "Text",
    "TokenPixels",
    "TourStep",
]
