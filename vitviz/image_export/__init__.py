"""Export of a figure as SVG and PNG without a browser. The app never imports this package."""

from vitviz.image_export.png import render_png
from vitviz.image_export.svg import build_svg

__all__ = ["build_svg", "render_png"]
