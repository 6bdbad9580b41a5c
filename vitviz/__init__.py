"""Vision Transformer figures for notebooks, slides and the app. Independent of Streamlit."""

from vitviz.notebook import (
    attention,
    compare,
    cost,
    evidence,
    jigsaw,
    overview,
    patches,
    positions,
    wrong_reshape,
)
from vitviz.panels import Figure
from vitviz.static_overlay import overlay

__all__ = [
    "Figure",
    "attention",
    "compare",
    "cost",
    "evidence",
    "jigsaw",
    "overlay",
    "overview",
    "patches",
    "positions",
    "wrong_reshape",
]
