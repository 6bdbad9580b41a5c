import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageOps
from PIL.PngImagePlugin import PngInfo

import vitcore
from tests.helpers import CHECKPOINT_DIRECTORY, SAMPLE_DIRECTORY, encode_image
from vitcore import InputError, check_input
from vitcore.checks.bugs import PIPELINE_BUGS, inject_bug

IMAGENET_MEAN_STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


@pytest.fixture(scope="module", params=["coffee", "rocket"])
def image(request):
    return vitcore.read_image(SAMPLE_DIRECTORY / f"{request.param}.webp")


def resize_and_crop(image, short_side_length=248, resample=Image.Resampling.BICUBIC):
    """Return (224, 224, 3) values in [0, 1], resized and cropped without vitcore."""
    height, width = (
        round(side_length * short_side_length / min(image.shape[:2]))
        for side_length in image.shape[:2]
    )
    resized_pixels = np.asarray(Image.fromarray(image).resize((width, height), resample))
    crop_top, crop_left = (height - 224) // 2, (width - 224) // 2
    return resized_pixels[crop_top : crop_top + 224, crop_left : crop_left + 224] / 255


def squash_image(image):
    return np.asarray(Image.fromarray(image).resize((224, 224))) / 255


def normalize_pixels(pixels):
    return (pixels - 0.5) / 0.5


@pytest.mark.parametrize(
    "resample", [Image.Resampling.BOX, Image.Resampling.BILINEAR, Image.Resampling.LANCZOS]
)
@pytest.mark.parametrize("short_side_length", [248, 249, 256])
def test_check_input_equivalent_resize_passes(small_model, image, resample, short_side_length):
    tensor = (
        normalize_pixels(resize_and_crop(image, short_side_length, resample))
        .transpose(2, 0, 1)[None]
        .astype(np.float16)
    )
    assert check_input(tensor, image, small_model).faults == ()


@pytest.mark.parametrize(
    "pipeline, expected_faults",
    [
        (lambda image: normalize_pixels(resize_and_crop(image)[..., ::-1]), {"BGR"}),
        (
            lambda image: (resize_and_crop(image) * 255).astype(np.uint8),
            {"0–255", "not normalised"},
        ),
        (lambda image: normalize_pixels(resize_and_crop(image) * 255), {"0–255"}),
        (resize_and_crop, {"not normalised"}),
        (
            lambda image: normalize_pixels(normalize_pixels(resize_and_crop(image))),
            {"normalised twice"},
        ),
        (lambda image: normalize_pixels(resize_and_crop(image) / 255), {"rescaled twice"}),
        (
            lambda image: (resize_and_crop(image) - IMAGENET_MEAN_STD[0]) / IMAGENET_MEAN_STD[1],
            {"statistics"},
        ),
        (
            lambda image: normalize_pixels(resize_and_crop(image)).reshape(3, 224, 224),
            {"scrambled axes"},
        ),
        (
            lambda image: (
                normalize_pixels(resize_and_crop(image)).transpose(2, 0, 1).reshape(224, 224, 3)
            ),
            {"scrambled axes"},
        ),
        (lambda image: normalize_pixels(resize_and_crop(image)).T, {"transposed"}),
        (lambda image: normalize_pixels(resize_and_crop(image))[:, ::-1], {"flipped"}),
        (lambda image: normalize_pixels(resize_and_crop(np.rot90(image))), {"rotated"}),
        (lambda image: normalize_pixels(squash_image(image)), {"squashed"}),
        (lambda image: normalize_pixels(resize_and_crop(image, 224)), {"crop"}),
        (lambda image: normalize_pixels(squash_image(image[..., ::-1])), {"BGR", "squashed"}),
        (lambda image: squash_image(np.rot90(image)) * 2 - 1, {"rotated", "squashed"}),
        (
            lambda image: (
                (resize_and_crop(image)[..., ::-1] - IMAGENET_MEAN_STD[0]) / IMAGENET_MEAN_STD[1]
            ),
            {"BGR", "statistics"},
        ),
        (
            lambda image: resize_and_crop(image).reshape(3, 224, 224),
            {"scrambled axes", "not normalised"},
        ),
        (
            lambda image: (
                (resize_and_crop(image) - IMAGENET_MEAN_STD[0]) / IMAGENET_MEAN_STD[1]
            ).reshape(3, 224, 224),
            {"scrambled axes", "statistics"},
        ),
        (
            lambda image: normalize_pixels(
                resize_and_crop(image).mean(axis=-1, keepdims=True).repeat(3, -1)
            ),
            {"grey"},
        ),
        (
            lambda image: normalize_pixels(resize_and_crop(image, 256, Image.Resampling.NEAREST)),
            {"resize filter"},
        ),
        (
            lambda image: normalize_pixels(
                resize_and_crop(vitcore.read_image(encode_image(image, "JPEG", quality=10)))
            ),
            {"compressed"},
        ),
        (
            lambda image: normalize_pixels(
                resize_and_crop(np.asarray(Image.fromarray(image).reduce(8)))
            ),
            {"blurred"},
        ),
        (lambda image: normalize_pixels(resize_and_crop(image, min(image.shape[:2]))), {"crop"}),
        (
            lambda image: normalize_pixels(
                np.asarray(ImageOps.pad(Image.fromarray(image), (224, 224))) / 255
            ),
            {"letterboxed"},
        ),
        (
            lambda image: (
                np.asarray(
                    ImageOps.pad(Image.fromarray(image), (224, 224), color="grey", centering=(0, 0))
                )[..., ::-1]
                / 127.5
                - 1
            ),
            {"letterboxed", "BGR"},
        ),
        (lambda image: normalize_pixels(resize_and_crop(image)).astype(int), {"integer cast"}),
        (
            lambda image: (
                (resize_and_crop(image) - IMAGENET_MEAN_STD[0]) / IMAGENET_MEAN_STD[1]
            ).astype(np.int8),
            {"integer cast"},
        ),
        (lambda image: normalize_pixels(resize_and_crop(image))[..., :1], {"channels"}),
        (lambda image: normalize_pixels(np.minimum(resize_and_crop(image) * 257, 1)), {"clipped"}),
        (lambda image: normalize_pixels(resize_and_crop(image[:150, :150])), {"no match"}),
        (lambda image: normalize_pixels(resize_and_crop(image[-300:, -300:])), {"crop"}),
        (lambda image: np.full((224, 224, 3), np.nan), {"not finite"}),
    ],
)
def test_check_input_buggy_pipeline_reports_faults(small_model, image, pipeline, expected_faults):
    assert set(check_input(pipeline(image), image, small_model).faults) == expected_faults


def test_check_input_unknown_mean_std_reports_estimate(small_model, coffee_image):
    summary = check_input(
        (resize_and_crop(coffee_image) - [0.3, 0.4, 0.6]) / 0.2, coffee_image, small_model
    ).summary
    assert "mean (0.3, 0.4, 0.6) and deviation (0.2, 0.2, 0.2)" in summary


def test_check_input_non_image_shape_raises(small_model, coffee_image):
    with pytest.raises(InputError, match="shape"):
        check_input(np.zeros((196, 768)), coffee_image, small_model)


def test_score_recipes_incorrect_config_finds_mean_std(tmp_path, coffee_image):
    model = vitcore.load("vit-tiny")
    misconfigured_model = replace(
        model, preprocess_config=replace(model.preprocess_config, mean=(0, 0, 0), std=(0.05,) * 3)
    )
    (tmp_path / "Espresso").mkdir()
    (tmp_path / "Espresso/a.png").write_bytes(encode_image(coffee_image))
    (tmp_path / "Espresso/Thumbs.db").write_bytes(b"junk")
    with pytest.warns(UserWarning, match="Thumbs.db"):
        scores = {
            score.name: score
            for score in vitcore.score_recipes(tmp_path, misconfigured_model, progress=False)
        }
    assert scores["0.5 statistics, cropped"].accuracy == 1
    assert scores["the checkpoint's statistics, cropped"].accuracy == 0
    (tmp_path / "unicorn").mkdir()
    (tmp_path / "unicorn/a.png").write_bytes(encode_image(coffee_image))
    with pytest.raises(InputError, match="unicorn"):
        vitcore.score_recipes(tmp_path, model)


def encode_wide_gamut(image):
    png_info = PngInfo()
    png_info.add(b"cICP", bytes([12, 13, 0, 1]))
    return encode_image(image, pnginfo=png_info)


def encode_with_alpha(image):
    alpha = np.linspace(-200, 455, image.shape[1]).clip(0, 255).astype(np.uint8)
    return encode_image(np.dstack([image, np.broadcast_to(alpha, image.shape[:2])]))


@pytest.mark.parametrize(
    "encode_file, expected_note",
    [(encode_wide_gamut, "unconverted"), (encode_with_alpha, "transparency")],
)
def test_check_input_pillow_decoding_passes_with_note(
    small_model, coffee_image, encode_file, expected_note
):
    file_bytes = encode_file(coffee_image)
    pixels = resize_and_crop(np.asarray(Image.open(io.BytesIO(file_bytes)).convert("RGB")))
    for image in (file_bytes, vitcore.read_image(file_bytes)):
        diagnosis = check_input(normalize_pixels(pixels), image, small_model)
        assert diagnosis.ok and expected_note in diagnosis.summary
        assert check_input(normalize_pixels(pixels * 255), image, small_model).faults == ("0–255",)
        assert (
            "matches the config"
            in check_input(small_model.prepare(image), image, small_model).summary
        )


def test_check_input_upscaled_image_reports_only_nearest_filter(small_model, image):
    small_image = np.asarray(Image.fromarray(image).resize((32, 32)))
    assert check_input(
        normalize_pixels(resize_and_crop(small_image, 248, Image.Resampling.BILINEAR)),
        small_image,
        small_model,
    ).ok
    diagnosis = check_input(
        normalize_pixels(resize_and_crop(small_image, 248, Image.Resampling.NEAREST)),
        small_image,
        small_model,
    )
    assert diagnosis.faults == ("resize filter",) and "nearest" in diagnosis.summary


def test_check_input_downscaled_file_uses_original_size(small_model, coffee_image):
    large_image = np.asarray(Image.fromarray(np.tile(coffee_image, (2, 2, 1))).resize((4000, 3000)))
    image = vitcore.read_image(encode_image(large_image, "JPEG", quality=95))
    assert check_input(normalize_pixels(resize_and_crop(large_image)), image, small_model).ok
    assert (
        "no resize"
        in check_input(
            normalize_pixels(resize_and_crop(large_image, 3000)), image, small_model
        ).summary
    )


@pytest.mark.parametrize(
    "model_source", [*vitcore.MODELS, CHECKPOINT_DIRECTORY / "hf_vit_one_channel"]
)
def test_check_input_prepared_pixels_pass(model_source, coffee_image):
    model = vitcore.load(model_source)
    for image in (vitcore.toy_image(), coffee_image):
        assert check_input(model.prepare(image), image, model).faults == ()


@pytest.mark.parametrize("bug_name", PIPELINE_BUGS)
def test_check_input_catalog_bug_reports_catalog_faults(bug_name, small_model, coffee_image):
    tensor = inject_bug(
        small_model.prepare(coffee_image),
        small_model.preprocess_config,
        small_model.patch_size,
        bug_name,
    )
    assert set(vitcore.check_input(tensor, coffee_image, small_model).faults) == set(
        PIPELINE_BUGS[bug_name].faults
    )


@pytest.mark.parametrize("crop_fraction", [0.9, 0.875])
@pytest.mark.parametrize("image_name", ["coffee", "cat", "rocket", "astronaut"])
def test_check_input_crop_before_resize_passes(small_model, image_name, crop_fraction):
    image = Image.open(SAMPLE_DIRECTORY / f"{image_name}.webp").convert("RGB")
    crop_size = round(min(image.size) * crop_fraction)
    crop_left, crop_top = ((side_length - crop_size) // 2 for side_length in image.size)
    tensor = np.float32(
        image.crop((crop_left, crop_top, crop_left + crop_size, crop_top + crop_size)).resize(
            (224, 224)
        )
    )
    assert vitcore.check_input(tensor / 127.5 - 1, image, small_model).ok


def test_check_input_erased_square_reports_detail(small_model, coffee_image):
    tensor = small_model.prepare(coffee_image)
    tensor[60:76, 100:116] = -1
    assert vitcore.check_input(tensor, coffee_image, small_model).faults == ("detail",)


@pytest.mark.parametrize(
    ("min_level", "max_level", "expected_faults"),
    [(0, 255, ()), (0, 252, ("statistics",)), (1, 254, ("statistics",))],
)
def test_check_input_min_max_scaling_fails_unless_identical(
    small_model, coffee_image, min_level, max_level, expected_faults
):
    levels = resize_and_crop(coffee_image) * 255
    tensor = normalize_pixels((levels - min_level) / (max_level - min_level))
    assert check_input(tensor, coffee_image, small_model).faults == expected_faults


def test_check_input_division_by_128_passes(small_model, coffee_image):
    assert check_input(resize_and_crop(coffee_image) * 255 / 128 - 1, coffee_image, small_model)


@pytest.mark.parametrize("angle_degrees", [1, -3])
def test_checks_small_rotation_report_rotated(small_model, image, angle_degrees):
    rotated_image = np.asarray(Image.fromarray(image).rotate(angle_degrees, Image.BICUBIC))
    expected, actual = (normalize_pixels(resize_and_crop(item)) for item in (image, rotated_image))
    assert check_input(actual, image, small_model).faults == ("rotated",)
    assert vitcore.compare_inputs(expected, actual).faults == ("rotated",)


def test_check_input_zero_batch_row_reports_constant(small_model, coffee_image):
    tensor = normalize_pixels(resize_and_crop(coffee_image))
    diagnosis = check_input(np.stack([tensor, 0 * tensor]), coffee_image, small_model)
    assert diagnosis.faults == ("constant",) and "batch index 1" in diagnosis.summary
