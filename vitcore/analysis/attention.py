"""Attention metrics: rollout, mean attention distance and high-norm patches."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from vitcore.arrays import Array
from vitcore.errors import InputError
from vitcore.model import Model
from vitcore.model.forward import attention_weights
from vitcore.model.patches import Grid
from vitcore.model.readout import compute_pool_attention, pool
from vitcore.model.run import forward_sharded
from vitcore.model.steps import split_step_name
from vitcore.validation import (
    describe_value,
    validate_arguments,
    validate_array,
    validate_int,
    validate_shape,
)

HIGH_NORM_RATIO = 3  # relative to the median patch norm


def rollout(attention: Iterable[Array]) -> Array:
    """Return the (..., n, n) contribution of each input token to each output. Rows sum to 1.

    Abnar and Zuidema (2020): average the heads, average with the identity for the residual path,
    and multiply across the layers of `attention`, each (..., heads, n, n).
    """
    rollout_matrix = None
    for weights in attention if isinstance(attention, Iterable) else ():
        layer_weights = validate_array("attention[i]", weights)
        token_count = (layer_weights if rollout_matrix is None else rollout_matrix).shape[-1]
        validate_shape("attention[i]", layer_weights, "...", "heads", token_count, token_count)
        rollout_matrix = apply_rollout_layer(layer_weights, rollout_matrix)
    if rollout_matrix is None:
        raise InputError(
            "attention must contain at least one layer, like run.attention; "
            f"got {describe_value(attention)} with no layers."
        )
    return rollout_matrix


def apply_rollout_layer(weights: Array, rollout_matrix: Array | None) -> Array:
    """Return `rollout_matrix`, (..., n, n), after one layer's `weights`. None is the identity."""
    head_mean = weights.mean(axis=-3)
    if rollout_matrix is None:
        return (head_mean + np.eye(head_mean.shape[-1], dtype=head_mean.dtype)) / 2
    return (head_mean @ rollout_matrix + rollout_matrix) / 2


def compute_patch_distances(grid: Grid) -> Array:
    """Return the distances between patch centers in pixels, (patches, patches)."""
    y, x = (grid.coordinates.T * grid.patch_size).astype(np.float32)
    return np.hypot(y[:, None] - y, x[:, None] - x)


@validate_arguments
def attention_distance(attention: Array, grid: Grid) -> Array:
    """Return the mean query-to-key distance in pixels: (..., n, n) -> (...).

    CLS and registers have no position, so they are excluded and each row is renormalized.
    """
    validate_shape("attention", attention, "...", grid.token_count, grid.token_count)
    return compute_mean_distance(attention, grid, compute_patch_distances(grid))


def compute_mean_distance(attention: Array, grid: Grid, distances: Array) -> Array:
    patch_attention = attention[..., grid.first_patch_index :, grid.first_patch_index :]
    weighted_distances = np.einsum("...qk,qk->...q", patch_attention, distances)
    return (weighted_distances / np.maximum(patch_attention.sum(axis=-1), 1e-30)).mean(axis=-1)


@validate_arguments
def uniform_distance(grid: Grid) -> float:
    """Return the attention distance, in pixels, of uniform attention over `grid`."""
    return float(compute_patch_distances(grid).mean())


@validate_arguments
def high_norm_tiles(stream: Array, grid: Grid) -> list[int]:
    """Return the patch indices whose norm in `stream`, (n, D), exceeds 3 times the median."""
    validate_shape("stream", stream, grid.token_count, "width")
    norms = np.linalg.norm(stream[grid.first_patch_index :], axis=-1)
    return np.flatnonzero(norms > HIGH_NORM_RATIO * np.median(norms)).tolist()


def compute_readout_weights(model: Model, tokens: Array) -> Array:
    """Return the weight of each of the final `tokens` in the pooled embedding, (n,)."""
    weights = model.weights
    if weights.attention_pool:
        return compute_pool_attention(tokens, weights.attention_pool).mean(axis=0)[0]
    # Every other pooling is linear, so one-hot tokens give the weights of each concatenated part.
    one_hot_tokens = np.eye(len(tokens), dtype=model.dtype)
    part_weights = pool(one_hot_tokens, replace(weights, pooled_norm=None, neck=()))
    return part_weights.reshape(-1, len(tokens)).mean(axis=0)


@dataclass(frozen=True)
class WeightBreakdown:
    """The intermediate values in the computation of one attention weight."""

    query: Array
    key: Array
    dot_product: float
    score: float  # dot_product / √d
    max_score: float  # in this query's row
    exponential: float  # exp(score − max_score)
    row_sum: float
    weight: float


@dataclass(frozen=True)
class AttentionSummary:
    """Attention statistics of one run, with queries and keys instead of the larger n×n weights."""

    grid: Grid
    queries: Array  # (layers, heads, n, d)
    keys: Array
    rollout: Array  # (n, n)
    distances: Array  # (layers, heads)
    high_norm_patches: tuple[list[int], ...]  # per layer, cumulative over the layer inputs
    readout_weights: Array  # (n,): each token's weight in the pooled embedding

    def compute_matrix(self, layer_number: int, head_number: int) -> Array:
        """Return the (n, n) attention weights of `layer_number` and `head_number`, both 1-based."""
        return attention_weights(*self._get_queries_and_keys(layer_number, head_number))

    def compute_row(self, token_index: int) -> Array:
        """Return the attention weights of query `token_index`, (layers, heads, n)."""
        self._validate_token_indices(token_index)
        return attention_weights(self.queries[:, :, token_index, None], self.keys)[:, :, 0]

    def compute_breakdown(
        self, layer_number: int, head_number: int, query_index: int, key_index: int
    ) -> WeightBreakdown:
        self._validate_token_indices(query_index, key_index)
        queries, keys = self._get_queries_and_keys(layer_number, head_number)
        query = queries[query_index]
        dot_products = keys @ query
        scores = dot_products / len(query) ** 0.5
        exponentials = np.exp(scores - scores.max())
        return WeightBreakdown(
            query=query,
            key=keys[key_index],
            dot_product=float(dot_products[key_index]),
            score=float(scores[key_index]),
            max_score=float(scores.max()),
            exponential=float(exponentials[key_index]),
            row_sum=float(exponentials.sum()),
            weight=float(exponentials[key_index] / exponentials.sum()),
        )

    def compute_high_norm_fraction(
        self, layer_number: int, head_number: int, query_index: int
    ) -> float:
        """Return the fraction of the patch attention of `query_index` on high-norm patches."""
        weights = self.compute_row(query_index)[self._get_head_index(layer_number, head_number)]
        patch_weights = weights[self.grid.first_patch_index :]
        high_norm_weight = patch_weights[self.high_norm_patches[layer_number - 1]].sum()
        return float(high_norm_weight / max(patch_weights.sum(), 1e-30))

    def _get_head_index(self, layer_number: int, head_number: int) -> tuple[int, int]:
        layer_count, head_count = self.distances.shape
        return validate_int("layer", layer_number, 1, layer_count) - 1, validate_int(
            "head", head_number, 1, head_count
        ) - 1

    def _get_queries_and_keys(self, layer_number: int, head_number: int) -> tuple[Array, Array]:
        layer_head_index = self._get_head_index(layer_number, head_number)
        return self.queries[layer_head_index], self.keys[layer_head_index]

    def _validate_token_indices(self, *token_indices: int) -> None:
        for token_index in token_indices:
            validate_int("token_index", token_index, 0, self.grid.token_count - 1)


@validate_arguments
def survey_attention(model: Model, pixels: Array) -> AttentionSummary:
    """Summarize the attention for `pixels` during one pass, without storing any n×n weights."""
    pixels = model.validate_pixels(pixels)
    grid = model.get_grid(pixels)
    patch_distances = compute_patch_distances(grid)
    distances, high_norm_patches, rollout_matrix = [], [], None
    high_norm_indices: set[int] = set()
    activations: dict[str, list[Array]] = {}

    def record_step(step_name: str, activation: Array) -> Array:
        nonlocal rollout_matrix
        match step_kind := split_step_name(step_name)[1]:
            case "attention.weights":
                rollout_matrix = apply_rollout_layer(activation, rollout_matrix)
                distances.append(compute_mean_distance(activation, grid, patch_distances))
            case "attention.skip":
                # Cumulative: a patch remains an attention sink after the median norm has grown.
                high_norm_indices.update(high_norm_tiles(activation, grid))
                high_norm_patches.append(sorted(high_norm_indices))
            case "attention.query" | "attention.key" | "final_norm":
                activations.setdefault(step_kind, []).append(activation)
        return activation

    patterns = ["*.query", "*.key", "*.weights", "*.attention.skip"]
    forward_sharded(pixels, model.weights, record_step, patterns)
    assert rollout_matrix is not None
    return AttentionSummary(
        grid,
        np.stack(activations.pop("attention.query")),
        np.stack(activations.pop("attention.key")),
        rollout_matrix,
        np.stack(distances),
        tuple(high_norm_patches),
        compute_readout_weights(model, activations["final_norm"][0]),
    )
