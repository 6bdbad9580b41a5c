"""Samples of 8 to 15 bits that are stored unscaled in a 16-bit PNG or TIFF.

Neither format's metadata proves that the samples are unscaled, so they are checked as well:

- PNG's sBIT is the source's bit depth, but encoders must scale the samples to 16 bits. Some do not.
- TIFF's MaxSampleValue and SMaxSampleValue are statistics, so only 2ⁿ − 1 is read as a bit depth.
"""

import sys
from collections.abc import Iterable, Iterator

import numpy as np
from PIL import ExifTags, Image, ImageFile

from vitcore.arrays import Array
from vitcore.errors import InputError
from vitcore.images import formats, png

_BIT_DEPTH_BY_MAX_VALUE = {2**bit_depth - 1: bit_depth for bit_depth in range(8, 16)}
_PNG_BIT_DEPTH_OFFSET = 24  # in IHDR, which is always the first chunk
_STRIP_PIXEL_COUNT = 1 << 18
_OPPOSITE_BYTE_ORDERS = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def read_declared_bit_depth(image: Image.Image, file_bytes: bytes) -> int | None:
    """Return the bit depth, 8 to 15, that a 16-bit file declares for its samples, or None."""
    if significant_bits := png.read_chunk(file_bytes, b"sBIT"):
        bit_depth = max(significant_bits[: 3 if len(significant_bits) > 2 else 1])  # not alpha's
        is_16_bit = file_bytes[_PNG_BIT_DEPTH_OFFSET] == 16
        return bit_depth if is_16_bit and bit_depth in _BIT_DEPTH_BY_MAX_VALUE.values() else None
    tags = getattr(image, "tag_v2", {})
    if tags.get(ExifTags.Base.BitsPerSample, (1,))[0] == 16:
        for tag in (ExifTags.Base.MaxSampleValue, ExifTags.Base.SMaxSampleValue):
            if (max_values := tags.get(tag)) and max_values[0] in _BIT_DEPTH_BY_MAX_VALUE:
                return _BIT_DEPTH_BY_MAX_VALUE[max_values[0]]
    return None


def is_unscaled(image: Image.Image, strips: Iterable[Array], bit_depth: int) -> bool:
    """Return whether `strips`, the uint16 samples of `image`, are unscaled `bit_depth`-bit values.

    A dark but conforming PNG also fits in `bit_depth` bits. In that range, linear scaling, bit
    replication and zero filling all leave at most 1 in the padding bits, and 0 in a single bit.
    """
    padding_mask = 2 ** (16 - bit_depth) - 1
    may_be_scaled = image.format == "PNG"
    for samples in strips:
        if samples.max(initial=0) >= 2**bit_depth:
            return False
        if may_be_scaled:
            may_be_scaled = (samples & padding_mask).max(initial=0) < min(2, padding_mask)
    return not may_be_scaled


def read_color_bit_depth(image: Image.Image, file_bytes: bytes) -> int | None:
    """Return the declared bit depth if Pillow decodes only the high bytes of `image`, or None."""
    return read_declared_bit_depth(image, file_bytes) if image.mode in ("RGB", "RGBA") else None


def rescale_color_samples(image: Image.Image, file_bytes: bytes) -> None:
    """Scale the loaded color `image` to 0-255 in place, if `file_bytes` has unscaled samples."""
    bit_depth = read_color_bit_depth(image, file_bytes)
    if bit_depth is None:
        return
    max_value = 2**bit_depth - 1
    *_, channel_maxima = np.transpose(image.getextrema())
    is_channel_in_range = channel_maxima <= max_value >> 8
    if not is_channel_in_range[:3].all():
        return
    with formats.open_image(file_bytes) as low_byte_image:
        channel_indices = _select_low_bytes(low_byte_image)
        strip_height = max(1, _STRIP_PIXEL_COUNT // image.width)
        top_offsets = range(0, image.height, strip_height)

        def iter_strips() -> Iterator[Array]:
            for top_offset in top_offsets:
                box = (0, top_offset, image.width, min(top_offset + strip_height, image.height))
                low_bytes = np.asarray(low_byte_image.crop(box))[..., channel_indices]
                yield np.asarray(image.crop(box)).astype(np.uint16) << 8 | low_bytes

        if not is_unscaled(image, (samples[..., :3] for samples in iter_strips()), bit_depth):
            return
        scales = 255 / np.where(is_channel_in_range, max_value, 65535)  # alpha may use all 16 bits
        for top_offset, samples in zip(top_offsets, iter_strips()):
            strip = Image.fromarray(np.rint(samples * scales).astype(np.uint8))
            image.paste(strip, (0, top_offset))


def _select_low_bytes(image: ImageFile.ImageFile) -> list[int]:
    """Make the unloaded 16-bit `image` decode to its low bytes. Return their channel indices."""
    is_planar = getattr(image, "tag_v2", {}).get(ExifTags.Base.PlanarConfiguration) == 2
    if is_planar and image.tile[0].codec_name == "libtiff":  # which ignores the raw mode
        raise InputError(
            "This compressed TIFF stores each color as a separate plane of 8 to 15 bits, of which "
            "the low 8 cannot be decoded. Save it interleaved, uncompressed or as PNG."
        )
    if image.tile[0].args == "LA;16B":  # Pillow has no LA;16L, so all four bytes are decoded
        image.tile = [image.tile[0]._replace(args="RGBA")]
        return [1, 1, 1, 3]
    for tile_index, tile in enumerate(image.tile):
        assert tile.args
        raw_mode, *other_args = (tile.args,) if isinstance(tile.args, str) else tile.args
        swapped_mode = raw_mode[:-1] + _OPPOSITE_BYTE_ORDERS[raw_mode[-1]]
        image.tile[tile_index] = tile._replace(args=(swapped_mode, *other_args))
    return list(range(len(image.getbands())))
