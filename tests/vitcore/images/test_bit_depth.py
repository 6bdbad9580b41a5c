"""16-bit files that declare a lower bit depth."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, TiffImagePlugin

from tests.helpers import encode_image
from vitcore import InputError, read_image
from vitcore.images import estimate_decoding_bytes, png, to_image_array

MAX_SAMPLE_VALUE_TAG, S_MAX_SAMPLE_VALUE_TAG = 281, 341


def make_samples(max_value, channel_count=1, size=(20, 30)):
    return np.random.default_rng(0).integers(0, max_value + 1, (*size, channel_count), np.uint16)


def encode_png(samples, bit_depth):
    """Return a 16-bit PNG of `samples`, (H, W, C), with `bit_depth` in its sBIT chunk."""
    height, width, channel_count = samples.shape
    color_type = {1: 0, 2: 4, 3: 2, 4: 6}[channel_count]
    chunks = [
        b"IHDR" + struct.pack(">II5B", width, height, 16, color_type, 0, 0, 0),
        b"sBIT" + bytes([bit_depth] * channel_count),
        b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in samples.astype(">u2"))),
        b"IEND",
    ]
    return png.SIGNATURE + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


def encode_tiff(samples, tags, byte_order="<", is_compressed=False, is_planar=False):
    """Return a 16-bit TIFF of `samples`, (H, W, C). Pillow cannot write 16-bit color."""
    height, width, channel_count = samples.shape
    planes = np.moveaxis(samples, -1, 0) if is_planar else [samples]
    strips = [plane.astype(f"{byte_order}u2").tobytes() for plane in planes]
    strips = [zlib.compress(strip, 0) for strip in strips] if is_compressed else strips
    header = (b"II" if byte_order == "<" else b"MM") + struct.pack(f"{byte_order}HI", 42, 8)
    directory = TiffImagePlugin.ImageFileDirectory_v2(header)
    directory.update(
        {
            256: width,
            257: height,
            258: (16,) * channel_count,
            259: 8 if is_compressed else 1,
            262: 1 if channel_count == 1 else 2,
            273: tuple(len(strips[0]) * index for index in range(len(strips))),
            277: channel_count,
            278: height,
            279: tuple(map(len, strips)),
            284: 2 if is_planar else 1,
            **tags,
        }
    )
    return header + directory.tobytes(8) + b"".join(strips)


def assert_white_level(image, samples, white_level, tolerance=0.51):
    expected = np.broadcast_to(samples / white_level * 255, image.shape)
    np.testing.assert_allclose(np.asarray(image), expected, atol=tolerance)


@pytest.mark.parametrize("channel_count", [1, 3])
@pytest.mark.parametrize("bit_depth", [8, 10, 12, 14, 15])
def test_read_image_unscaled_png_uses_sbit(bit_depth, channel_count):
    samples = make_samples(2**bit_depth - 1, channel_count)
    assert_white_level(read_image(encode_png(samples, bit_depth)), samples, 2**bit_depth - 1)


def test_read_image_unscaled_png_with_several_strips_is_not_stretched():
    samples = make_samples(2000, 3, (700, 500))
    assert_white_level(read_image(encode_png(samples, 12)), samples, 4095)


@pytest.mark.parametrize("opaque_value", [4095, 65535])
@pytest.mark.parametrize("channel_count", [2, 4])
def test_read_image_unscaled_png_with_alpha_stays_opaque(channel_count, opaque_value):
    samples = make_samples(4095, channel_count)
    samples[..., -1] = opaque_value
    assert_white_level(read_image(encode_png(samples, 12)), samples[..., :-1], 4095)


@pytest.mark.parametrize("channel_count", [1, 3])
@pytest.mark.parametrize("max_value", [255, 4095], ids=["dark", "bright"])
@pytest.mark.parametrize(
    "scale_samples",
    [
        lambda samples: np.rint(samples / 4095 * 65535),
        lambda samples: samples << 4 | samples >> 8,
        lambda samples: samples << 4,
    ],
    ids=["linear", "bit replication", "zero fill"],
)
def test_read_image_conforming_png_is_not_scaled_again(scale_samples, max_value, channel_count):
    samples = scale_samples(make_samples(max_value, channel_count))
    assert_white_level(read_image(encode_png(samples, 12)), samples, 65535, tolerance=1)


@pytest.mark.parametrize("bit_depth", [0, 16, 200])
def test_read_image_full_or_invalid_sbit_is_ignored(bit_depth):
    samples = make_samples(4095)
    assert_white_level(read_image(encode_png(samples, bit_depth)), samples, 65535)


@pytest.mark.parametrize("channel_count, is_planar", [(1, False), (3, False), (3, True)])
@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("tag", [MAX_SAMPLE_VALUE_TAG, S_MAX_SAMPLE_VALUE_TAG])
def test_read_image_unscaled_tiff_uses_max_sample_value(
    tag, byte_order, is_compressed, channel_count, is_planar
):
    samples = make_samples(4095, channel_count)
    tags = {tag: (4095,) * channel_count}
    file_bytes = encode_tiff(samples, tags, byte_order, is_compressed, is_planar)
    if is_compressed and is_planar:
        with pytest.raises(InputError, match="separate plane"):
            read_image(file_bytes)
    else:
        assert_white_level(read_image(file_bytes), samples, 4095)


@pytest.mark.parametrize("channel_count", [1, 3])
@pytest.mark.parametrize(
    "max_value, tag_value", [(3000, 3000), (65535, 4095)], ids=["statistic", "exceeded"]
)
def test_read_image_max_sample_value_that_is_no_bit_depth_is_ignored(
    max_value, tag_value, channel_count
):
    samples = make_samples(max_value, channel_count)
    file_bytes = encode_tiff(samples, {MAX_SAMPLE_VALUE_TAG: (tag_value,) * channel_count})
    assert_white_level(read_image(file_bytes), samples, 65535, tolerance=1)


def test_read_image_unscaled_color_tiff_applies_orientation():
    samples = make_samples(4095, 3)
    file_bytes = encode_tiff(samples, {MAX_SAMPLE_VALUE_TAG: (4095,) * 3, 274: 6})
    assert_white_level(read_image(file_bytes), np.rot90(samples, -1), 4095)


def test_read_image_nodata_value_above_bit_depth_is_black():
    samples = make_samples(4095)
    samples[0] = 65535
    tags = {MAX_SAMPLE_VALUE_TAG: 4095, 42113: "65535"}
    file_bytes = encode_image(samples[..., 0], "TIFF", tiffinfo=tags)
    samples[0] = 0
    assert_white_level(read_image(file_bytes), samples, 4095)


def test_to_image_array_pgm_uses_maxval():
    samples = make_samples(1000)
    image = Image.open(io.BytesIO(b"P5 30 20 4095 " + samples.astype(">u2").tobytes()))
    assert_white_level(to_image_array(image), samples, 4095)


def test_estimate_decoding_bytes_declared_color_depth_counts_second_decode():
    declared_bytes, full_depth_bytes = (
        estimate_decoding_bytes(encode_png(make_samples(4095, 3), bit_depth))
        for bit_depth in (12, 16)
    )
    assert declared_bytes - full_depth_bytes == 4 * 20 * 30
