"""Rotary position embeddings (Su et al., 2021) in two dimensions, as in EVA-02 and DINOv3.

Each pair of features in a query or a key is rotated by an angle that is linear in its patch's row
and column. The dot product of two patches then depends on their offset, not on where they are.
"""

from dataclasses import replace

import numpy as np

from vitcore.arrays import Array
from vitcore.model.kernels import swap_pairs
from vitcore.model.patches import get_grid_size
from vitcore.model.taps import Tap, identity_tap
from vitcore.model.weights import Block, Rotary, RotaryGrid, Weights

# DINOv3's coordinates are the patch centers, from −1 to 1 along each side at every resolution.
DINOV3_GRID = RotaryGrid(extent=(2, 2), offset=0.5, origin=-1)


def build_axial_frequencies(head_width: int, base: float, max_frequency: float = 1) -> Array:
    """Return `Rotary.frequencies`, (1, 2, d/2): d/4 pairs rotate with the row, then d/4 the column.

    Each half falls geometrically from `max_frequency`, 2π in DINOv3, toward 1/`base` of it.
    """
    band_count = head_width // 4
    bands = max_frequency * base ** -(np.arange(band_count) / band_count)
    return np.kron(np.eye(2), bands)[None].astype(np.float32)


def get_blocks(
    w: Weights, image_shape: tuple[int, ...], tap: Tap = identity_tap
) -> tuple[Block, ...]:
    """Return `w.blocks`. In a rotary model, each is given the token coordinates of the image."""
    if w.positions.rotary_grid is None:
        return w.blocks
    grid_size = get_grid_size(image_shape, w.patch_size)
    coordinates = compute_coordinates(w.positions.rotary_grid, grid_size, w.first_patch_index)
    coordinates = tap("coordinates", coordinates.astype(w.patch_embed.weight.dtype))
    return tuple(_bind_coordinates(block, coordinates) for block in w.blocks)


def slice_coordinates(block: Block, token_slice: slice) -> Block:
    """Return `block`, from `get_blocks`, for only the tokens in `token_slice`."""
    rotary = block.attention.rotary
    if rotary is None or rotary.coordinates is None:
        return block
    return _bind_coordinates(block, rotary.coordinates[token_slice])


def _bind_coordinates(block: Block, coordinates: Array) -> Block:
    assert block.attention.rotary
    rotary = replace(block.attention.rotary, coordinates=coordinates)
    return replace(block, attention=replace(block.attention, rotary=rotary))


def compute_coordinates(
    rotary_grid: RotaryGrid, grid_size: tuple[int, int], prefix_count: int
) -> Array:
    """Return each token's (row, column), (n, 2). CLS and registers get 0, so they do not rotate."""
    spacing = np.divide(rotary_grid.extent or grid_size, grid_size)
    patch_indices = np.indices(grid_size).reshape(2, -1).T
    coordinates = rotary_grid.origin + (patch_indices + rotary_grid.offset) * spacing
    return np.pad(coordinates, [(prefix_count, 0), (0, 0)])


def rotate(x: Array, rotary: Rotary | None) -> Array:
    """Rotate the feature pairs of `x`, (heads, n, d), or return `x` if `rotary` is None."""
    if rotary is None:
        return x
    assert rotary.coordinates is not None, "Rotary blocks must come from get_blocks."
    angles = rotary.coordinates @ rotary.frequencies  # (heads, n, d/2)
    cos, sin = np.cos(angles), np.sin(angles)
    pair_axis = -1 if rotary.is_interleaved else -2
    feature_shape = *angles.shape[:-1], x.shape[-1]
    cos = np.stack([cos, cos], pair_axis).reshape(feature_shape)  # (heads, n, d)
    sin = np.stack([-sin, sin], pair_axis).reshape(feature_shape)
    return x * cos + swap_pairs(x, rotary.is_interleaved) * sin  # (a, b) -> (a·c − b·s, b·c + a·s)
