import numpy as np
import pytest
from PIL import Image, ImageOps

import vitcore
from tests.helpers import SAMPLE_DIRECTORY

IMAGENET_MEAN_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def preprocess_sample(
    image_name, mean=0.5, std=0.5, size=224, bleed=0.0, resample=Image.BICUBIC, is_squashed=False
):
    image = Image.open(SAMPLE_DIRECTORY / f"{image_name}.webp").convert("RGB")
    resized_image = (
        image.resize((size, size), resample)
        if is_squashed
        else ImageOps.fit(image, (size, size), resample, bleed)
    )
    return ((np.asarray(resized_image) / 255 - mean) / std).transpose(2, 0, 1)


PIPELINES_BY_FAULTS = {
    (): lambda image_name: preprocess_sample(image_name).astype(np.float32)[None],
    ("BGR",): lambda image_name: preprocess_sample(image_name)[::-1],
    ("statistics",): lambda image_name: preprocess_sample(image_name, *IMAGENET_MEAN_STD),
    ("0–255",): lambda image_name: preprocess_sample(image_name, 0, 1 / 255),
    ("BGR", "statistics"): lambda image_name: preprocess_sample(image_name, 0, 1)[::-1],
    ("layout",): lambda image_name: preprocess_sample(image_name).transpose(1, 2, 0),
    ("size",): lambda image_name: preprocess_sample(image_name, size=256),
    ("crop",): lambda image_name: preprocess_sample(image_name, bleed=0.06),
    ("crop", "statistics"): lambda image_name: preprocess_sample(
        image_name, *IMAGENET_MEAN_STD, bleed=0.06
    ),
    ("squash",): lambda image_name: preprocess_sample(image_name, is_squashed=True),
    ("flipped",): lambda image_name: preprocess_sample(image_name)[..., ::-1],
    ("rotated",): lambda image_name: np.rot90(preprocess_sample(image_name), axes=(1, 2)),
    ("transposed",): lambda image_name: preprocess_sample(image_name).swapaxes(1, 2),
    ("scrambled axes",): lambda image_name: (
        preprocess_sample(image_name).transpose(1, 2, 0).reshape(3, 224, 224)
    ),
    ("scrambled axes", "flipped"): lambda image_name: (
        preprocess_sample(image_name)[..., ::-1].transpose(1, 2, 0).reshape(3, 224, 224)
    ),
    ("detail",): lambda image_name: preprocess_sample(image_name, resample=Image.NEAREST),
    ("grey",): lambda image_name: preprocess_sample(image_name)[[1, 1, 1]],
    ("no match",): lambda image_name: preprocess_sample("astronaut"),
}


@pytest.mark.parametrize("image_name", ["cat", "rocket"])
@pytest.mark.parametrize("expected_faults", PIPELINES_BY_FAULTS, ids=str)
def test_compare_inputs_different_pipeline_reports_faults(image_name, expected_faults):
    diagnosis = vitcore.compare_inputs(
        preprocess_sample(image_name), PIPELINES_BY_FAULTS[expected_faults](image_name)
    )
    assert diagnosis.faults == expected_faults, diagnosis.summary


def test_compare_inputs_anti_transposed_tensor_reports_rotated():
    training_tensor = preprocess_sample("cat")
    serving_tensor = training_tensor[:, ::-1, ::-1].swapaxes(1, 2)
    assert vitcore.compare_inputs(training_tensor, serving_tensor).faults == ("rotated",)


def test_compare_inputs_missing_crop_reports_crop():
    serving_tensor = preprocess_sample("cat")
    assert vitcore.compare_inputs(serving_tensor[..., 32:-32], serving_tensor).faults == (
        "size",
        "crop",
    )


def test_compare_inputs_different_shapes_reports_squash():
    image = Image.open(SAMPLE_DIRECTORY / "coffee.webp")
    tensors = (np.asarray(image.resize(size)) for size in [(336, 224), (224, 224)])
    assert vitcore.compare_inputs(*tensors).faults == ("size", "squash")


def test_compare_inputs_clipped_training_tensor_names_training():
    serving_tensor = preprocess_sample("coffee")
    diagnosis = vitcore.compare_inputs(serving_tensor.clip(0, 1), serving_tensor)
    assert diagnosis.faults == ("clipped",) and diagnosis.summary.startswith("Training")


def test_compare_inputs_different_mean_std_names_both_presets():
    summary = vitcore.compare_inputs(
        preprocess_sample("cat", *IMAGENET_MEAN_STD), preprocess_sample("cat")
    ).summary
    assert "Training uses the ImageNet statistics, and serving uses the 0.5 statistics" in summary
