"""Sample and uploaded images, stored compressed and decoded on demand."""

import hashlib
import io
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from PIL import Image

import vitcore
from vitcore import Diagnosis, Model
from vitcore.arrays import Array
from vitcore.checks.examples import run_pipeline_example
from vitcore.images.preprocess import Size, to_uint8
from vitui.server.stored_images import decode_stored_copy, decode_thumbnail
from vitviz.prepared_image import PreparedImage, prepare_image
from vitviz.serialization import Bitmap

SAMPLE_DIRECTORY = Path(__file__).parents[1] / "samples"
SAMPLE_CREDITS = {
    "coffee": "Photo by Rachel Michetti, CC0.",
    "cat": "Photo by Stefan van der Walt, CC0.",
    "rocket": "Photo by SpaceX, public domain.",
    "astronaut": "Eileen Collins, by NASA, public domain.",
    "cat and coffee": "Photos by Stefan van der Walt and Rachel Michetti, CC0.",
    "gradient": "Computed: red is x, green is y, blue marks patches.",
}
_MAX_THUMBNAIL_SIDE_PIXELS = 400


@dataclass(frozen=True, eq=False)
class SourceImage:
    name: str
    content_key: str  # a sample's name, or a digest of `stored_copy`
    size: Size
    stored_copy: bytes  # empty for the gradient, which is computed
    thumbnail_jpeg: bytes
    is_bundled: bool = False  # True for a crop of a bundled image

    @property
    def preview(self) -> Bitmap:
        return Bitmap.from_jpeg(self.thumbnail_jpeg)

    @property
    def is_sample(self) -> bool:
        return self.content_key in SAMPLE_CREDITS or self.is_bundled

    def decode_pixels(self, *, include_raw_pixels: bool = False) -> Array:
        if not self.stored_copy:
            return vitcore.toy_image()
        return decode_stored_copy(self.stored_copy, include_raw_pixels=include_raw_pixels)


def load_stored_copy(stored_copy: bytes) -> SourceImage:
    """Return the unnamed `SourceImage` of `stored_copy`."""
    if stored_copy:
        thumbnail: Array = decode_thumbnail(stored_copy, _MAX_THUMBNAIL_SIDE_PIXELS)
    else:
        thumbnail = to_uint8(vitcore.toy_image())
    size = getattr(thumbnail, "original_size", thumbnail.shape[:2])
    buffer = io.BytesIO()
    Image.fromarray(thumbnail).save(buffer, "JPEG", quality=95, subsampling=0)
    content_key = hashlib.sha256(stored_copy).hexdigest()
    return SourceImage("", content_key, size, stored_copy, buffer.getvalue())


@cache
def load_sample(name: str) -> SourceImage:
    path = SAMPLE_DIRECTORY / f"{name.replace(' ', '_')}.webp"
    image = load_stored_copy(b"" if name == "gradient" else path.read_bytes())
    return replace(image, name=name, content_key=name)


# Job functions that decode a SourceImage. Pages never reference the decoded pixels.


def prepare_source_image(
    model: Model, source_image: SourceImage, size: int | None, is_uncropped: bool
) -> PreparedImage:
    return prepare_image(model, source_image.decode_pixels(), size, is_uncropped)


def build_example_tensor(model: Model, source_image: SourceImage, example_name: str) -> Array:
    pixels = source_image.decode_pixels(include_raw_pixels=True)
    return run_pipeline_example(model, pixels, example_name)


def check_input_tensor(model: Model, source_image: SourceImage, tensor: Array) -> Diagnosis:
    return vitcore.check_input(tensor, source_image.decode_pixels(include_raw_pixels=True), model)
