"""Compositing of the `drawImage` calls that `js/export/image_layer.js` records."""

import base64
import io
import json
from typing import Any

from PIL import Image


def get_jpeg_size(base64_data: str) -> str:
    """Return [width, height] as JSON."""
    return json.dumps(Image.open(io.BytesIO(base64.b64decode(base64_data))).size)


def encode_image_layer(layer_json: str) -> str:
    """Return a data URL of the layer: a JPEG if it is an opaque photograph, and otherwise a PNG."""
    layer = json.loads(layer_json)
    image = _composite_draws(layer)
    is_photograph = (
        all(source["encoding"] == "jpeg" for source in layer["sources"])
        and all(draw["is_smooth"] for draw in layer["draws"])
        and _is_opaque(image)
    )
    if layer["is_grayscale"]:
        image = image.convert("LA").convert("RGBA")
    buffer = io.BytesIO()
    if is_photograph:
        image.convert("RGB").save(buffer, "JPEG", quality=92, subsampling=0)
    else:
        image.save(buffer, "PNG", compress_level=3)
    encoded_image = base64.b64encode(buffer.getvalue()).decode()
    return f"data:image/{'jpeg' if is_photograph else 'png'};base64,{encoded_image}"


def _is_opaque(image: Image.Image) -> bool:
    return image.getchannel("A").getextrema() == (255, 255)


def _decode_source(source: dict[str, Any]) -> Image.Image:
    """Return an opaque source as RGB, because Pillow premultiplies RGBA in every `resize`."""
    source_bytes = base64.b64decode(source["data"])
    if source["encoding"] == "jpeg":
        return Image.open(io.BytesIO(source_bytes))
    image = Image.frombytes("RGBA", source["size"], source_bytes)
    return image.convert("RGB") if _is_opaque(image) else image


def _composite_draws(layer: dict[str, Any]) -> Image.Image:
    sources = [*map(_decode_source, layer["sources"])]
    layer_left, layer_top, layer_right, layer_bottom = layer["bounds"]
    image = Image.new("RGBA", (layer_right - layer_left, layer_bottom - layer_top))
    for draw in layer["draws"]:
        source = sources[draw["source_index"]]
        left, top, right, bottom = draw["target"]
        # Rounding can put a source edge slightly outside the image, which Pillow rejects.
        source_box: Any = tuple(
            min(max(edge, 0), length) for edge, length in zip(draw["source"], 2 * source.size)
        )
        resampling = Image.Resampling.BILINEAR if draw["is_smooth"] else Image.Resampling.NEAREST
        region = source.resize((right - left, bottom - top), resampling, source_box)
        image.alpha_composite(region.convert("RGBA"), (left - layer_left, top - layer_top))
    return image
