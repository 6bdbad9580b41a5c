"""Image decoding: open, downscale, convert to sRGB and apply the EXIF orientation."""

import io
import math
import os
from contextlib import suppress
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image

from vitcore.arrays import Array
from vitcore.errors import InputError
from vitcore.images import formats
from vitcore.images.bit_depth import (
    read_color_bit_depth,
    read_declared_bit_depth,
    rescale_color_samples,
)
from vitcore.images.color import read_color_profile, to_srgb
from vitcore.images.downscale import downscale_image
from vitcore.images.preprocess import to_rgb, to_uint8
from vitcore.validation import validate_array

MAX_SIDE_PIXELS = 2048
ImageLike = formats.FileSource | IO[bytes] | Image.Image | Array
_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class DecodedImage(np.ndarray):
    """An image array with the source file's properties that `check_input` requires.

    A derived array is a different image, so it inherits neither attribute.
    """

    original_size: tuple[int, int] | None = None  # upright (height, width) before downscaling
    raw_pixels: Array | None = None  # RGB or RGBA without color management, if different

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)


def read_image(source: formats.FileSource | IO[bytes]) -> Array:
    """Return the first frame of `source`, a path, bytes or a binary file, as (H, W, 3) uint8.

    The result is upright, in sRGB, composited on white, and at most 2048 pixels on each side.
    """
    return decode_image(formats.read_file(source))


def decode_image(file_bytes: bytes, max_side_pixels: int = MAX_SIDE_PIXELS) -> DecodedImage:
    """Return the result of `read_image`, with at most `max_side_pixels` on each side."""
    with formats.open_image(file_bytes) as image:
        stored_size = image.size
        reduction_factor = 2 ** max(0, int(math.log2(max(stored_size) / (0.75 * max_side_pixels))))
        draft_result = image.draft(
            None,
            (
                max(1, stored_size[0] // reduction_factor),
                max(1, stored_size[1] // reduction_factor),
            ),
        )
        image.load()
        rescale_color_samples(image, file_bytes)
        return _convert_image(
            image, stored_size if draft_result else image.size, max_side_pixels, file_bytes
        )


def to_image_array(source: ImageLike) -> Array:
    """Return an (H, W, 3) array from `source`: a path, file bytes, a PIL image or an array."""
    if isinstance(source, str | os.PathLike | bytes | bytearray | io.IOBase | formats.DeferredFile):
        return read_image(source)
    if isinstance(source, Image.Image):
        with formats.translate_decoder_errors():
            source.load()
            return _convert_image(source, source.size, max(source.size), b"")
    image = source if isinstance(source, DecodedImage) else validate_array("image", source)
    if image.ndim not in (2, 3) or image.shape[2:] not in [(), (1,), (3,), (4,)] or not image.size:
        raise InputError(
            f"image has shape {image.shape}; expected a nonempty (height, width, 3), "
            "grayscale or RGBA array."
        )
    is_unit_range = image.dtype.kind == "f" and image.min() >= 0 and image.max() <= 1
    if image.dtype != np.uint8 and not is_unit_range:
        raise InputError(
            f"image has dtype {image.dtype}; expected uint8, or floats that are all from 0 to 1."
        )
    if image.shape[2:] == (4,):
        return to_image_array(Image.fromarray(to_uint8(image)))
    return to_rgb(np.atleast_3d(image))


def estimate_decoding_bytes(file_bytes: bytes) -> int:
    """Return the approximate peak bytes of `read_image` for `file_bytes`, from its header."""
    with formats.open_image(formats.read_file(file_bytes)) as image:
        pixel_count = image.width * image.height
        downscale_bytes = 28 * min(pixel_count, MAX_SIDE_PIXELS**2)
        if formats.is_baseline_jpeg(image):
            return downscale_bytes
        low_byte_image_bytes = 4 * pixel_count if read_color_bit_depth(image, file_bytes) else 0
        return low_byte_image_bytes + max(
            pixel_count * formats.get_bytes_per_pixel(image), 4 * pixel_count + downscale_bytes
        )


def _convert_image(
    image: Image.Image, original_size: tuple[int, int], max_side_pixels: int, file_bytes: bytes
) -> DecodedImage:
    orientation = _get_orientation(image)

    def apply_orientation(stored_image: Image.Image) -> Array:
        return np.asarray(
            stored_image.transpose(_TRANSPOSE_BY_ORIENTATION[orientation])
            if orientation > 1
            else stored_image
        )

    downscaled_image, profile = (
        downscale_image(
            image, max_side_pixels, bit_depth=read_declared_bit_depth(image, file_bytes)
        ),
        read_color_profile(image, file_bytes),
    )
    decoded_image = apply_orientation(to_srgb(downscaled_image, profile)).view(DecodedImage)
    decoded_image.original_size = original_size if orientation > 4 else original_size[::-1]
    if downscaled_image.mode in ("LA", "RGBA") and (
        alpha := downscaled_image.getchannel("A")
    ).getextrema() != (
        255,
        255,
    ):
        # Downscaling with alpha would discard the colors of transparent pixels.
        raw_image = downscale_image(image, max_side_pixels, keep_alpha=False).convert("RGB")
        raw_image.putalpha(alpha)
        decoded_image.raw_pixels = apply_orientation(raw_image)
    elif profile:
        decoded_image.raw_pixels = apply_orientation(downscaled_image.convert("RGB"))
    return decoded_image


def _get_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation to apply, 1 to 8. The TIFF and HEIC decoders already apply it."""
    with suppress(Exception):  # invalid EXIF: keep the stored orientation
        orientation = int(image.getexif().get(ExifTags.Base.Orientation, 1))
        return orientation if orientation in _TRANSPOSE_BY_ORIENTATION else 1
    return 1
