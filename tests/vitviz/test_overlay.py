"""Placement of an overlay on the image region that its map was computed from."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import vitcore
import vitviz
from tests.helpers import CHECKPOINT_DIRECTORY, make_textured_image
from vitcore import InputError
from vitviz.panels import ImagePanel, ModelFlow

SQUARE_IMAGE, LANDSCAPE_IMAGE = make_textured_image(200, 200), make_textured_image(200, 400)


@pytest.fixture(scope="module")
def model(toy_model):
    """Return a 32×32 model whose crop is the central half of the short side."""
    return replace(
        toy_model,
        preprocess_config=replace(
            toy_model.preprocess_config, resize_size=(64, 64), is_squashed=False
        ),
    )


def compute_map(model, image, **options):
    return vitcore.explain(model, model.prepare(image, **options), 0)


def assert_covers_region(overlay_image, heatmap, region):
    assert np.array_equal(overlay_image, vitviz.overlay(region, np.array(heatmap), whole=True))


@pytest.mark.parametrize("input_size", [None, 48])
@pytest.mark.parametrize("should_pass_model", [True, False])
@pytest.mark.parametrize(
    "image, whole, expected_region",
    [
        (SQUARE_IMAGE, True, SQUARE_IMAGE),
        (SQUARE_IMAGE, False, SQUARE_IMAGE[50:150, 50:150]),
        (LANDSCAPE_IMAGE, True, LANDSCAPE_IMAGE),
        (LANDSCAPE_IMAGE, False, LANDSCAPE_IMAGE[50:150, 150:250]),
    ],
    ids=["square whole", "square cropped", "landscape whole", "landscape cropped"],
)
def test_overlay_explain_map_covers_explained_region(
    model, image, whole, expected_region, should_pass_model, input_size
):
    heatmap = compute_map(model, image, size=input_size, whole=whole)
    assert_covers_region(
        vitviz.overlay(image, heatmap, model if should_pass_model else None),
        heatmap,
        expected_region,
    )
    assert_covers_region(
        vitviz.overlay(image, np.array(heatmap), model, whole=whole), heatmap, expected_region
    )


@pytest.mark.parametrize("input_size", [None, 48])
@pytest.mark.parametrize(
    "whole, expected_region", [(True, LANDSCAPE_IMAGE), (False, LANDSCAPE_IMAGE[50:150, 150:250])]
)
def test_overlay_plain_array_with_unique_grid_requires_only_model(
    model, whole, expected_region, input_size
):
    heatmap = np.array(compute_map(model, LANDSCAPE_IMAGE, size=input_size, whole=whole))
    assert_covers_region(vitviz.overlay(LANDSCAPE_IMAGE, heatmap, model), heatmap, expected_region)


def test_overlay_plain_array_from_model_without_crop_requires_only_model(toy_model):
    heatmap = np.array(compute_map(toy_model, SQUARE_IMAGE))
    assert_covers_region(vitviz.overlay(SQUARE_IMAGE, heatmap, toy_model), heatmap, SQUARE_IMAGE)


def test_overlay_explain_map_on_model_input_covers_whole_input(model):
    heatmap, cropped_image = (
        compute_map(model, SQUARE_IMAGE),
        model.preprocess_config.resize_and_crop(SQUARE_IMAGE),
    )
    assert_covers_region(vitviz.overlay(cropped_image, heatmap), heatmap, cropped_image)


def test_overlay_non_square_crop_without_model_is_verified_or_rejected():
    model = vitcore.load(CHECKPOINT_DIRECTORY / "timm_oblong")
    image = make_textured_image(
        *(8 * side_length for side_length in model.preprocess_config.input_size)
    )
    heatmap = compute_map(model, image)
    expected = vitviz.overlay(image, np.array(heatmap), model, whole=False)
    assert np.array_equal(vitviz.overlay(image, heatmap), expected)
    with pytest.raises(InputError, match="whole=True"):
        vitviz.overlay(image, np.array(heatmap))


@pytest.mark.parametrize(
    "derive_map",
    [np.array, np.abs, np.transpose, lambda heatmap: pickle.loads(pickle.dumps(heatmap))],
)
@pytest.mark.parametrize("should_pass_model", [True, False])
def test_overlay_derived_map_on_square_image_requires_whole_argument(
    model, derive_map, should_pass_model
):
    heatmap = derive_map(compute_map(model, SQUARE_IMAGE))
    with pytest.raises(InputError, match="whole=True"):
        vitviz.overlay(SQUARE_IMAGE, heatmap, model if should_pass_model else None)


def test_overlay_map_of_another_image_is_not_verified(model):
    with pytest.raises(InputError, match="whole=True or whole=False"):
        vitviz.overlay(SQUARE_IMAGE[::-1], compute_map(model, SQUARE_IMAGE), model)


@pytest.mark.parametrize("whole", [True, False])
def test_overlay_whole_contradicting_provenance_raises(model, whole):
    with pytest.raises(InputError, match=f"computed with whole={whole}"):
        vitviz.overlay(
            SQUARE_IMAGE, compute_map(model, SQUARE_IMAGE, whole=whole), model, whole=not whole
        )


def test_overlay_invalid_placement_arguments_raise(model):
    with pytest.raises(InputError, match="or the model"):
        vitviz.overlay(SQUARE_IMAGE, np.eye(4), whole=False)
    with pytest.raises(InputError, match="no crop of toy gives that grid"):
        vitviz.overlay(SQUARE_IMAGE, np.eye(3, 9), model)
    with pytest.raises(InputError, match="whole must be"):
        vitviz.overlay(SQUARE_IMAGE, np.eye(4), model, whole="no")
    with pytest.raises(InputError, match="model must be"):
        vitviz.overlay(SQUARE_IMAGE, np.eye(4), "toy")


@pytest.mark.parametrize("shape", [(2, 6000), (6000, 2), (1, 1)])
@pytest.mark.parametrize("whole", [True, False])
def test_overlay_extreme_shape_keeps_min_cell_size(model, shape, whole):
    heatmap = compute_map(model, make_textured_image(*shape), whole=whole)
    overlay_image = vitviz.overlay(make_textured_image(*shape), heatmap)
    assert (
        overlay_image.height >= 8 * heatmap.shape[0] and overlay_image.width >= 8 * heatmap.shape[1]
    )


@pytest.mark.parametrize("whole", [True, False])
@pytest.mark.parametrize(
    "build_figure",
    [
        vitviz.attention,
        vitviz.patches,
        vitviz.evidence,
        vitviz.overview,
        lambda model, image, **options: vitviz.compare(model, image, image, **options),
    ],
)
def test_figure_image_matches_model_input_region(model, build_figure, whole):
    gradient_image = np.asarray(Image.fromarray(make_textured_image(3, 3)).resize((400, 400)))
    expected = model.preprocess_config.denormalize(
        model.prepare(gradient_image, size=96, whole=whole)
    )
    panels = build_figure(model, gradient_image, size=96, whole=whole).panels
    panels = [child_panel for panel in panels for child_panel in getattr(panel, "panels", [panel])]
    image_panel = next(
        panel for panel in panels if isinstance(panel, ImagePanel | ModelFlow) and panel.image
    )
    overlay_image = Image.fromarray(image_panel.image.pixels).resize((96, 96))
    assert np.abs(np.asarray(overlay_image, float) - expected).mean() < 2
