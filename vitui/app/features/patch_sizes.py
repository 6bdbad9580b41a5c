"""The patch sizes that the Patches page offers."""

import math

from vitui.app.state.settings import PATCH_SIZE
from vitviz.figures.patches import MAX_PATCHES_PER_SIDE


def list_patch_sizes(height: int, width: int) -> range:
    """Return the selectable sizes for an input of `height` × `width`, including non-divisors."""
    min_size = max(PATCH_SIZE.min_value, math.ceil(max(height, width) / MAX_PATCHES_PER_SIDE))
    return range(min_size, min(PATCH_SIZE.max_value, height, width) + 1)
