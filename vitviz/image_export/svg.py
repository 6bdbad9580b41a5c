"""SVG export: the renderers in `js/` run in QuickJS, on a context that records SVG elements."""

import base64
from pathlib import Path

import quickjs

from vitviz.image_export.fonts import get_character_width
from vitviz.image_export.image_layers import encode_image_layer, get_jpeg_size
from vitviz.serialization import serialize_payload

PIXEL_RATIO = 2  # pixels per SVG unit, in embedded images and in a PNG
_BUNDLE_PATH = Path(__file__).parents[1] / "static" / "export.min.js"


def create_context() -> quickjs.Context:
    """Return a JavaScript context with the export bundle. It is valid only in this thread."""
    context = quickjs.Context()
    context.add_callable("getCharacterWidth", get_character_width)
    context.add_callable("getJpegSize", get_jpeg_size)
    context.add_callable("encodeImageLayer", encode_image_layer)
    context.module(_BUNDLE_PATH.read_text("utf-8"))
    return context


def build_svg(heading: str, figure: object) -> str:
    """Return an SVG document of `figure` at its initial selections, below `heading`."""
    payload = serialize_payload({"figure": figure, "heading": heading, "pixel_ratio": PIXEL_RATIO})
    context = create_context()
    get_svg = context.get("loadPayload")(base64.b64encode(payload).decode())
    while context.execute_pending_job():
        pass
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{get_svg()}\n'
