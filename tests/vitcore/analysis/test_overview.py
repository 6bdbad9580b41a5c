import numpy as np
import pytest

from tests.helpers import make_noise
from vitcore.analysis.overview import compute_overview


@pytest.mark.parametrize("use_positions", [True, False])
def test_compute_overview_matches_run_activations(mini_model, use_positions):
    pixels = make_noise(24, 40)
    overview, run = (
        compute_overview(mini_model, pixels, use_positions),
        mini_model.run(pixels, use_positions),
    )
    assert np.allclose(overview.attention_maps, run.grid.to_map(run.attention.mean(axis=1)))
    assert np.allclose(overview.layer_answers[-1].logits, run.logits)
    assert overview.block_activations[1, -1, 0, 0] == run["2.mlp.sum"][0, 0]
    assert overview.positions.any() == use_positions
    head_mean = run.attention.mean(axis=1)
    lane_indices = overview.lane_token_indices
    assert np.allclose(overview.weights_to_lanes, head_mean[..., lane_indices])
    assert np.allclose(overview.weights_from_lanes, head_mean[:, lane_indices])
    assert np.allclose(overview.self_weights, head_mean.diagonal(axis1=1, axis2=2))


def test_compute_overview_large_grid_pools_and_preserves_attention_sum(toy_model):
    pixels = make_noise(8 * 17, 8 * 33)
    overview = compute_overview(toy_model, pixels)
    attention_weights = toy_model.run(pixels).attention.mean(axis=1)
    assert overview.attention_maps.shape[2:] == (6, 11)
    assert np.allclose(
        overview.attention_maps.sum(axis=(2, 3)), attention_weights[..., 1:].sum(axis=-1)
    )
