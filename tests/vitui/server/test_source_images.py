"""Samples, and the stored copy of an uploaded image."""

import numpy as np
import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

import vitcore
from tests.helpers import SAMPLE_DIRECTORY, encode_image, make_textured_image
from vitcore import InputError
from vitui.server import source_images
from vitui.server.stored_images import decode_stored_copy, encode_stored_copy


def make_large_image(mode="RGB"):
    image = Image.open(SAMPLE_DIRECTORY / "cat.webp").convert(mode).resize((4032, 3024))
    if mode == "RGBA":
        image.paste((255, 0, 0, 0), (0, 0, 1500, 1500))
    return image


def encode_p3_png(image):
    png_info = PngInfo()
    png_info.add(b"cICP", bytes([12, 13, 0, 1]))
    return encode_image(image, pnginfo=png_info)


def encode_transparent_png(image):
    return encode_image(np.dstack([image, image[::-1, :, 0]]))


@pytest.mark.parametrize("side_pixels, is_unmodified", [(32, True), (750, False)])
def test_stored_copy_small_image_is_lossless(side_pixels, is_unmodified):
    image = make_textured_image(side_pixels, side_pixels)
    stored_copy = encode_stored_copy(file_bytes := encode_image(image))
    assert (stored_copy is file_bytes) == is_unmodified
    assert np.array_equal(decode_stored_copy(stored_copy), image)


@pytest.mark.parametrize("size", [(8, 8), (8, 2100)], ids=["unmodified", "downscaled"])
@pytest.mark.parametrize("encode_file", [encode_p3_png, encode_transparent_png])
def test_stored_copy_display_p3_or_transparent_image_keeps_raw_planes(encode_file, size):
    file_bytes = encode_file(make_textured_image(*size))
    expected_image = vitcore.read_image(file_bytes)
    actual_image = decode_stored_copy(encode_stored_copy(file_bytes), include_raw_pixels=True)
    assert actual_image.original_size == size
    assert np.array_equal(actual_image, expected_image)
    assert np.array_equal(actual_image.raw_pixels, expected_image.raw_pixels)
    assert not np.array_equal(actual_image.raw_pixels[..., :3], actual_image)


@pytest.mark.parametrize("mode, image_format", [("RGB", "JPEG"), ("RGBA", "TIFF")])
def test_stored_copy_large_image_compresses_without_changing_results(
    small_model, mode, image_format
):
    file_bytes = encode_image(large_image := make_large_image(mode), image_format)
    source_image = source_images.load_stored_copy(encode_stored_copy(file_bytes))
    assert len(source_image.stored_copy) < 1_500_000
    actual_answer, expected_answer = (
        small_model.answer(small_model.prepare(image))
        for image in (source_image.decode_pixels(), file_bytes)
    )
    assert actual_answer.probabilities == pytest.approx(expected_answer.probabilities, abs=0.02)
    reference_crop = large_image.convert("RGB").resize((330, 248)).crop((53, 12, 277, 236))
    assert source_images.check_input_tensor(
        small_model, source_image, np.float32(reference_crop) / 127.5 - 1
    ).ok


@pytest.mark.parametrize("has_header", [False, True])
def test_decode_stored_copy_forged_oversized_copy_raises_input_error(has_header):
    file_bytes = encode_image(np.zeros((1, 2049, 3), np.uint8))
    header = b"planes [[1, 1], [%d]]\n" % len(file_bytes) if has_header else b""
    with pytest.raises(InputError, match="expected at most 2048"):
        decode_stored_copy(header + file_bytes)


@pytest.mark.parametrize(
    "stored_copy",
    [b"", b"{}", b"planes x", b"planes [1, 2]", b"planes [[1, 1], []]", b"planes [[1, 1], [1]]\nx"],
)
def test_decode_stored_copy_malformed_copy_raises_input_error(stored_copy):
    with pytest.raises(InputError):
        decode_stored_copy(stored_copy)


def test_load_sample_size_matches_decoded_pixels():
    for sample_name in source_images.SAMPLE_CREDITS:
        sample_image = source_images.load_sample(sample_name)
        assert sample_image.size == sample_image.decode_pixels().shape[:2]
    assert np.array_equal(
        source_images.load_sample("gradient").decode_pixels(), vitcore.toy_image()
    )
