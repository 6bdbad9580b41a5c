"""Downsampled activations of one forward pass, for the diagram of the whole model."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from vitcore.analysis.attention import high_norm_tiles
from vitcore.arrays import Array
from vitcore.model import Model
from vitcore.model.answer import Answer
from vitcore.model.forward import read_out
from vitcore.model.layers import merge_heads
from vitcore.model.run import forward_sharded
from vitcore.model.steps import POSITION_STEPS, split_step_name
from vitcore.model.taps import zero_out

FEATURE_COUNT = 10  # evenly spaced features stored per token
SAMPLE_SIZE = 27  # rows and columns sampled from each activation in a block
BLOCK_STEPS = (
    *(
        f"attention.{step_name}"
        for step_name in ("norm", "query", "key", "value", "weights", "mixed")
    ),
    *("mlp.gelu", "mlp.sum"),
)
_PATCH_LANE_COUNT = 8
_LANE_OFFSET_STEP = 0.382  # a fraction of a lane's length
_MAX_CELLS_PER_SIDE = 16  # larger grids are sum-pooled


@dataclass(frozen=True)
class Overview:
    answer: Answer
    tokens: Array  # (n, FEATURE_COUNT), before the position embeddings are added
    uses_positions: bool
    # (n, FEATURE_COUNT): the position embeddings; with rotation only, the sines of the angles
    positions: Array
    attention_maps: Array  # (layers, n, rows, cols): the mean over heads
    # Consecutive token ranges. The diagram draws a lane for each, with one of its tokens.
    lane_ranges: tuple[range, ...]
    lane_token_indices: list[int]
    # Attention weights, as the mean over heads
    weights_to_lanes: Array  # (layers, n, lanes): the keys are `lane_token_indices`
    weights_from_lanes: Array  # (layers, lanes, n): the queries are `lane_token_indices`
    self_weights: Array  # (layers, n): each token is its own key
    high_norm_masks: Array  # (layers, rows, cols): True where a cell contains a high-norm patch
    layer_answers: tuple[Answer, ...]  # the head's output after each layer
    block_activations: Array  # (layers, len(BLOCK_STEPS), SAMPLE_SIZE, SAMPLE_SIZE)
    block_shapes: tuple[tuple[int, ...], ...]  # the full shape of each of BLOCK_STEPS


def compute_overview(model: Model, pixels: Array, use_positions: bool = True) -> Overview:
    grid = model.get_grid(pixels)
    embeddings, block_shapes = {}, {}
    attention_maps, high_norm_masks, layer_answers, block_samples = [], [], [], []
    lane_ranges = _split_into_lanes(model, grid.token_count)
    # The offset varies, since a constant one can take every patch from the same column.
    lane_indices = [
        tokens[int(len(tokens) * (lane_index * _LANE_OFFSET_STEP % 1))]
        for lane_index, tokens in enumerate(lane_ranges)
    ]
    weights_to_lanes, weights_from_lanes, self_weights = [], [], []
    is_high_norm = np.zeros(grid.token_count)
    stride = math.ceil(max(grid.row_count, grid.column_count) / _MAX_CELLS_PER_SIDE)

    def sum_pool(token_values: Array) -> Array:
        pooled_rows = np.add.reduceat(
            grid.to_map(token_values), np.arange(0, grid.row_count, stride), axis=-2
        )
        return np.add.reduceat(pooled_rows, np.arange(0, grid.column_count, stride), axis=-1)

    def record_step(step_name: str, activation: Array) -> Array:
        step_kind = split_step_name(step_name)[1]
        if step_kind in POSITION_STEPS and not use_positions:
            activation = zero_out(activation)
        if step_kind == "coordinates" and not model.weights.positions.has_table:
            rotary = model.weights.blocks[0].attention.rotary
            assert rotary
            embeddings["positions"] = _sample_features(np.sin(activation @ rotary.frequencies[0]))
        elif step_kind in ("+CLS", "positions"):
            embeddings[step_kind] = _sample_features(activation)
        elif step_kind == "attention.weights":
            head_mean = activation.mean(axis=0)
            attention_maps.append(sum_pool(head_mean) if stride > 1 else grid.to_map(head_mean))
            weights_to_lanes.append(head_mean[:, lane_indices])
            weights_from_lanes.append(head_mean[lane_indices])
            self_weights.append(head_mean.diagonal().copy())
        elif step_kind == "attention.skip":
            is_high_norm[grid.first_patch_index :][high_norm_tiles(activation, grid)] = 1
            high_norm_masks.append(sum_pool(is_high_norm) > 0)
        elif step_kind == "mlp.sum":
            layer_answers.append(read_out(activation, model.weights))
        if step_kind in BLOCK_STEPS:
            block_samples.append(_sample_activation(step_kind, activation))
            block_shapes[step_kind] = activation.shape
        return activation

    patterns = [f"*.{step_kind}" for step_kind in (*BLOCK_STEPS, "attention.skip")]
    answer = forward_sharded(model.validate_pixels(pixels), model.weights, record_step, patterns)
    return Overview(
        answer,
        embeddings["+CLS"],
        use_positions,
        embeddings["positions"],
        np.stack(attention_maps),
        lane_ranges,
        lane_indices,
        np.stack(weights_to_lanes),
        np.stack(weights_from_lanes),
        np.stack(self_weights),
        np.stack(high_norm_masks),
        tuple(layer_answers),
        np.reshape(block_samples, (model.depth, len(BLOCK_STEPS), SAMPLE_SIZE, SAMPLE_SIZE)),
        tuple(block_shapes.values()),
    )


def _split_into_lanes(model: Model, token_count: int) -> tuple[range, ...]:
    """Return a range per CLS or distillation token, one for all registers, and the patches'."""
    patch_bounds = np.linspace(model.weights.first_patch_index, token_count, _PATCH_LANE_COUNT + 1)
    bounds = {*range(len(model.weights.cls) + 1), *patch_bounds.astype(int).tolist()}
    return tuple(itertools.starmap(range, itertools.pairwise(sorted(bounds))))


def _sample_features(token_values: Array) -> Array:
    """Return evenly spaced columns of `token_values`, (n, FEATURE_COUNT)."""
    return token_values[:, np.arange(FEATURE_COUNT) * token_values.shape[1] // FEATURE_COUNT]


def _sample_activation(step_kind: str, activation: Array) -> Array:
    """Return evenly spaced rows and columns of `activation`, (SAMPLE_SIZE, SAMPLE_SIZE)."""
    if step_kind == "attention.weights":
        activation = activation[0]  # the first head
    elif activation.ndim == 3:
        activation = merge_heads(activation)
    indices = (np.arange(SAMPLE_SIZE) * length // SAMPLE_SIZE for length in activation.shape)
    return activation[np.ix_(*indices)]
