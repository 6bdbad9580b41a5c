"""Patch shuffling, and its effect on the final tokens and the model output."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from vitcore.analysis.positions import list_position_steps
from vitcore.arrays import Array
from vitcore.model import Model
from vitcore.model.answer import Answer
from vitcore.model.forward import classify
from vitcore.model.patches import Grid, shuffle
from vitcore.model.run import forward_sharded
from vitcore.model.steps import POSITION_STEPS
from vitcore.model.taps import Edits, make_edit_tap, make_recording_tap, zero_out


def make_piece_order(
    piece_count: int, seed: int, swaps: Iterable[tuple[int, int]] = ()
) -> list[int]:
    """Return a permutation from `seed` (the identity for 0), with the index `swaps` applied."""
    rng, identity_order = np.random.default_rng(seed), list(range(piece_count))
    order = identity_order.copy()
    while seed and piece_count > 1 and order == identity_order:  # a sample may be the identity
        order = rng.permutation(piece_count).tolist()
    for first_index, second_index in swaps:
        order[first_index], order[second_index] = order[second_index], order[first_index]
    return order


def find_next_seed(piece_count: int, seed: int) -> int:
    """Return the next seed after `seed` that gives a different order, or else `seed` + 1."""
    current_order = make_piece_order(piece_count, seed)
    return next(
        (
            candidate_seed
            for candidate_seed in range(seed + 1, seed + 50)
            if make_piece_order(piece_count, candidate_seed) != current_order
        ),
        seed + 1,
    )


def compute_patch_order(grid: Grid, piece_size: int, order: Sequence[int]) -> tuple[int, ...]:
    """Return the patch permutation that moves square pieces of `piece_size` patches by `order`.

    Patches outside the last complete row or column of pieces are not moved.
    """
    patch_indices = np.arange(grid.patch_count).reshape(grid.row_count, grid.column_count, 1)
    row_count = grid.row_count // piece_size * piece_size
    column_count = grid.column_count // piece_size * piece_size
    piece_region = patch_indices[:row_count, :column_count]
    piece_region[...] = shuffle(piece_region, piece_size, order)
    return tuple(patch_indices.ravel().tolist())


@dataclass(frozen=True)
class ShuffleSpec:
    grid: Grid
    piece_size: int  # side length in patches
    order: tuple[int, ...]  # the piece index at each position
    keeps_positions: bool = False  # whether each patch keeps its position embedding and rotation

    @property
    def patch_order(self) -> tuple[int, ...]:
        return compute_patch_order(self.grid, self.piece_size, self.order)

    @property
    def is_identity(self) -> bool:
        return list(self.order) == sorted(self.order)

    def get_run_arguments(self, use_positions: bool) -> tuple[tuple[int, ...], bool, bool]:
        """Return the last three arguments of `encode_shuffled`, equal for equivalent runs."""
        return (
            self.patch_order,
            use_positions,
            self.keeps_positions and use_positions and not self.is_identity,
        )


def encode_shuffled(
    model: Model,
    pixels: Array,
    order: Sequence[int],
    use_positions: bool,
    keep_positions: bool = False,
) -> Array:
    """Return the final tokens, (n, D), of `pixels` with the patches permuted by `order`.

    With `keep_positions`, each patch keeps its position embedding and its rotation.
    """
    first_patch_index = model.get_grid(pixels).first_patch_index
    token_order = [
        *range(first_patch_index),
        *(first_patch_index + patch_index for patch_index in order),
    ]
    moved_steps = list_position_steps(model) if keep_positions else ()
    edits: Edits = dict.fromkeys(moved_steps, lambda rows: rows[token_order])
    if not use_positions:
        edits = dict.fromkeys(POSITION_STEPS, zero_out)
    activations: dict[str, Array] = {}
    tap = make_recording_tap(activations, "final_norm", inner_tap=make_edit_tap(edits))
    shuffled_pixels = shuffle(model.validate_pixels(pixels), model.patch_size, order)
    forward_sharded(shuffled_pixels, model.weights, tap)
    return activations["final_norm"]


def compute_readouts(tokens: Array, grid: Grid, token_index: int) -> dict[str, Array]:
    """Return candidate head inputs by name, each (D,): CLS, the patch mean and `token_index`."""
    readouts = {"mean": tokens[grid.first_patch_index :].mean(axis=0), "row": tokens[token_index]}
    return {"CLS": tokens[0]} | readouts if "CLS" in grid.prefix_token_names else readouts


def compute_max_changes(
    original_tokens: Array, shuffled_tokens: Array, grid: Grid, token_index: int
) -> dict[str, float]:
    original_readouts, shuffled_readouts = (
        compute_readouts(original_tokens, grid, token_index),
        compute_readouts(shuffled_tokens, grid, token_index),
    )
    return {
        readout_name: float(
            np.abs(shuffled_readouts[readout_name] - original_readouts[readout_name]).max()
        )
        for readout_name in original_readouts
    }


def estimate_rounding_error(tokens: Array) -> float:
    """Estimate the maximum absolute error in `tokens` from a different summation order."""
    return float(100 * np.finfo(tokens.dtype).eps * np.abs(tokens).max())


def classify_as_cls(model: Model, vectors: Array) -> Answer:
    """Return the head's output with `vectors`, (..., D), substituted for every pooled token."""
    token_count = model.weights.first_patch_index + 1
    tokens = np.broadcast_to(vectors[..., None, :], (*vectors.shape[:-1], token_count, model.width))
    return classify(tokens, model.weights)


def classify_readout(
    model: Model, tokens: Array, grid: Grid, readout_name: str, token_index: int
) -> Answer:
    """Classify the readout `readout_name`, or use the model's pooling if there is no such key."""
    readouts = compute_readouts(tokens, grid, token_index)
    if readout_name in readouts:
        return classify_as_cls(model, readouts[readout_name])
    return classify(tokens, model.weights)


@dataclass(frozen=True)
class ShuffleComparison:
    uses_positions: bool
    readout_name: str  # the head's input: a key of `compute_readouts`
    token_index: int
    reference: Answer  # the unshuffled image, with position embeddings
    original: Answer
    shuffled: Answer
    max_changes: dict[str, float]
    rounding_error: float

    @property
    def readout_change(self) -> float:
        """Return the maximum absolute change in the head's input."""
        embedding_change = float(np.abs(self.shuffled.embedding - self.original.embedding).max())
        return self.max_changes.get(self.readout_name, embedding_change)

    @property
    def has_readout_changed(self) -> bool:
        is_token_readout = self.readout_name in self.max_changes
        tolerance = (
            self.rounding_error
            if is_token_readout
            else 10 * estimate_rounding_error(self.original.embedding)
        )
        return self.readout_change > tolerance


def compare_shuffled(
    model: Model,
    grid: Grid,
    reference_tokens: Array,
    original_tokens: Array,
    shuffled_tokens: Array,
    use_positions: bool,
    readout_name: str,
    token_index: int,
) -> ShuffleComparison:
    """Compare the outputs for three sets of final tokens, each (n, D).

    `reference_tokens` always uses position embeddings; the other two follow `use_positions`.
    """
    reference_answer, original_answer, shuffled_answer = (
        classify_readout(model, tokens, grid, readout_name, token_index)
        for tokens in (reference_tokens, original_tokens, shuffled_tokens)
    )
    max_changes = compute_max_changes(original_tokens, shuffled_tokens, grid, token_index)
    rounding_error = estimate_rounding_error(original_tokens)
    return ShuffleComparison(
        use_positions,
        readout_name,
        token_index,
        reference_answer,
        original_answer,
        shuffled_answer,
        max_changes,
        rounding_error,
    )
