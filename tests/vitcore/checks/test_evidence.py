"""A check passes only with evidence, and reads every image of a batch."""

import numpy as np
import pytest
from PIL import Image

import vitcore
from tests.helpers import SAMPLE_DIRECTORY, encode_image
from vitcore import InputError, check_input, compare_inputs
from vitcore.checks.logits import diagnose_output


@pytest.fixture(scope="module")
def images(coffee_image):
    return [coffee_image, vitcore.read_image(SAMPLE_DIRECTORY / "cat.webp")]


@pytest.fixture(scope="module")
def batch(images, small_model):
    return np.stack([small_model.prepare(image) for image in images])


@pytest.mark.parametrize(
    "transform_image, expected_text",
    [
        (lambda image: image[..., [1, 1, 1]], "BGR"),
        (lambda image: np.hstack([image, image[:, ::-1]]), "mirror"),
        (lambda image: np.vstack([image, image[::-1, ::-1]]), "half turn"),
        (lambda image: np.full_like(image, (200, 90, 30)), "flat"),
    ],
)
def test_checks_uninformative_image_are_inconclusive(
    small_model, coffee_image, transform_image, expected_text
):
    image = transform_image(coffee_image)
    pixels = small_model.prepare(image)
    for diagnosis in (check_input(pixels, image, small_model), compare_inputs(pixels, pixels)):
        assert diagnosis.status == "inconclusive" and expected_text in diagnosis.summary
    assert check_input(pixels * 255, image, small_model).status == "failed"


@pytest.mark.parametrize(
    "transform_pixels, expected_fault",
    [
        (lambda pixels: pixels * np.nan, "not finite"),
        (lambda pixels: pixels + np.inf, "not finite"),
        (lambda pixels: pixels * 0 + 0.3, "constant"),
        (lambda pixels: pixels[:, ::-1], "flipped"),
    ],
)
def test_checks_faulty_second_image_report_its_index(
    small_model, images, batch, transform_pixels, expected_fault
):
    faulty_batch = np.stack([batch[0], transform_pixels(batch[1])])
    for diagnosis in (
        check_input(faulty_batch, images, small_model),
        compare_inputs(batch, faulty_batch),
    ):
        assert diagnosis.faults == (expected_fault,) and "batch index 1" in diagnosis.summary


def test_check_input_batch_requires_image_for_each_index(small_model, images, batch):
    assert check_input(batch, images, small_model).ok
    assert check_input(batch[[0, 0]], images[0], small_model).ok
    assert check_input(batch, images[0], small_model).status == "inconclusive"
    with pytest.raises(InputError, match="batch size 2"):
        check_input(batch, images * 2, small_model)
    with pytest.raises(InputError, match="nonempty"):
        check_input(batch[:0], images[0], small_model)


def test_compare_inputs_unpaired_images_do_not_pass(batch):
    assert compare_inputs(batch, batch[0]).status == "inconclusive"
    assert compare_inputs(batch, batch[::-1]).faults == ("batch order",)


def test_compare_inputs_many_faulty_images_stops_early(batch):
    training_batch = batch[[0] * 20, ::7, ::7]
    diagnosis = compare_inputs(training_batch, training_batch[..., ::-1])
    assert diagnosis.faults == ("BGR",) and "stopped after batch index 3" in diagnosis.summary


def test_checks_one_changed_value_fail(small_model, images, batch):
    pixels = batch[0].copy()
    pixels[5, 7, 0] += 1
    for diagnosis in (
        check_input(pixels, images[0], small_model),
        compare_inputs(batch[0], pixels),
    ):
        assert diagnosis.faults == ("detail",) and "y=5, x=7" in diagnosis.summary


def test_check_input_large_image_nearest_filter_fails(small_model, coffee_image):
    image = Image.fromarray(coffee_image).resize((2700, 1800))
    crop = image.resize((372, 248), Image.Resampling.NEAREST).crop((74, 12, 298, 236))
    file_bytes = encode_image(np.asarray(image), "JPEG", quality=95)
    diagnosis = check_input(np.float32(crop) / 127.5 - 1, file_bytes, small_model)
    assert diagnosis.faults == ("resize filter",)


def test_diagnose_output_indistinguishable_bug_is_inconclusive(toy_model):
    logits = np.linspace(-3, 3, 10)
    outputs_by_bug = {"": logits, "tanh GELU": logits + 1e-5}
    assert diagnose_output(toy_model, logits, outputs_by_bug).ok
    for actual_logits in (logits + 5e-6, logits.astype(np.float16)):
        assert diagnose_output(toy_model, actual_logits, outputs_by_bug).status == "inconclusive"
