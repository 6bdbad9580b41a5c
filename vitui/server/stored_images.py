"""The one stored copy of an uploaded image, from which every result is computed.

It is the file itself if that is small. Otherwise it is a header line, then the decoded planes: the
RGB image, and the file's raw RGB and alpha planes if they differ from it.
"""

import io
import json

import numpy as np
from PIL import Image

from vitcore import InputError
from vitcore.arrays import Array
from vitcore.images import DecodedImage, formats
from vitcore.images.preprocess import Size
from vitcore.images.read import MAX_SIDE_PIXELS, decode_image

_HEADER_PREFIX = b"planes "
_MAX_UNMODIFIED_FILE_BYTES = 1_500_000
_MAX_LOSSLESS_PIXEL_COUNT = 600_000  # JPEG artifacts in a smaller image would affect the model


def encode_stored_copy(file_bytes: bytes) -> bytes:
    image = decode_image(file_bytes)
    if len(file_bytes) <= _MAX_UNMODIFIED_FILE_BYTES and image.shape[:2] == image.original_size:
        return file_bytes
    planes: list[Array] = [image]
    if (raw_pixels := image.raw_pixels) is not None:
        planes += [raw_pixels[..., :3], *np.moveaxis(raw_pixels[..., 3:], -1, 0)]
    encoded_planes = [_encode_plane(plane) for plane in planes]
    header = json.dumps([image.original_size, [len(plane) for plane in encoded_planes]])
    return b"".join([_HEADER_PREFIX, header.encode(), b"\n", *encoded_planes])


@formats.translate_decoder_errors()
def decode_stored_copy(
    stored_copy: bytes, max_side_pixels: int = MAX_SIDE_PIXELS, *, include_raw_pixels: bool = False
) -> DecodedImage:
    """Return the pixels of `stored_copy`, which is untrusted: a tab may have sent it."""
    planes, original_size = _split_planes(stored_copy, 3 if include_raw_pixels else 1)
    image, *raw_planes = (_decode_plane(plane_bytes, max_side_pixels) for plane_bytes in planes)
    image.original_size = original_size or image.original_size
    if raw_planes:
        image.raw_pixels = np.concatenate(raw_planes, axis=-1)[..., :4]
    return image


@formats.translate_decoder_errors()
def decode_thumbnail(stored_copy: bytes, max_side_pixels: int) -> DecodedImage:
    """Return a downscaled image whose `original_size` is the shape of `decode_stored_copy`'s."""
    [plane_bytes], _ = _split_planes(stored_copy, 1)
    return _decode_plane(plane_bytes, max_side_pixels)


def _split_planes(stored_copy: bytes, max_plane_count: int) -> tuple[list[bytes], Size | None]:
    """Return the encoded planes, and the uploaded file's size if `stored_copy` is not that file."""
    if not stored_copy.startswith(_HEADER_PREFIX):
        return [stored_copy], None
    stream = io.BytesIO(stored_copy)
    (height, width), plane_sizes = json.loads(stream.readline(200).removeprefix(_HEADER_PREFIX))
    planes = [stream.read(size) for size in plane_sizes[:max_plane_count]]
    return planes, (max(1, int(height)), max(1, int(width)))


def _encode_plane(plane: Array) -> bytes:
    buffer, image = io.BytesIO(), Image.fromarray(plane)
    if image.width * image.height <= _MAX_LOSSLESS_PIXEL_COUNT:
        image.save(buffer, "PNG", compress_level=1)
    else:
        image.save(buffer, "JPEG", quality=92, subsampling=0)
    return buffer.getvalue()


def _decode_plane(file_bytes: bytes, max_side_pixels: int) -> DecodedImage:
    with formats.open_image(file_bytes) as header_image:
        if max(header_image.size) > MAX_SIDE_PIXELS:  # a job reserves memory for no more
            raise InputError(
                f"The stored copy has size {header_image.size}; expected at most {MAX_SIDE_PIXELS}."
            )
    return decode_image(file_bytes, max_side_pixels)
