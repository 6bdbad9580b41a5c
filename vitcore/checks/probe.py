"""A probe image whose values equal their flat indices, for tracing a patchify function."""

from dataclasses import dataclass

import numpy as np

from vitcore.arrays import Array
from vitcore.checks.diagnosis import to_npy
from vitcore.errors import InputError
from vitcore.images.preprocess import Size
from vitcore.model.patches import get_grid_size
from vitcore.validation import validate_choice, validate_int

LAYOUTS = ("HWC", "CHW", "BHWC", "BCHW")
MAX_VALUE_COUNT = 2**24  # float32 represents integers exactly up to this value


def get_default_probe_size(patch_size: int, is_square: bool) -> Size:
    """Return (height, width) in pixels.

    The height is 224, which much code assumes, if `patch_size` divides it.
    """
    row_count = 224 // patch_size if 224 % patch_size == 0 and patch_size < 100 else 5
    return row_count * patch_size, (row_count if is_square else row_count + 2) * patch_size


@dataclass(frozen=True)
class PatchifyProbe:
    patch_size: int
    layout: str
    image_size: Size
    channel_count: int = 3
    batched_image_count: int = 2  # more than 1, to detect code that mixes images

    def __post_init__(self) -> None:
        validate_choice("layout", self.layout, LAYOUTS)
        validate_int("channels", self.channel_count, minimum=1)
        if min(self.grid_shape) < 2:
            raise InputError(
                f"image={self.image_size} and patch={self.patch_size} give the grid "
                f"{self.grid_shape}; expected at least (2, 2), since a smaller one hides bugs."
            )
        if self.value_count > MAX_VALUE_COUNT:
            raise InputError(
                f"image={self.image_size} and channels={self.channel_count} give a probe of "
                f"{self.value_count:,} values; expected at most {MAX_VALUE_COUNT:,}."
            )

    def __str__(self) -> str:
        return f"{self.layout} {self.shape}, patch size {self.patch_size}"

    @property
    def grid_shape(self) -> tuple[int, int]:
        return get_grid_size((*self.image_size, self.channel_count), self.patch_size)

    @property
    def batch_size(self) -> int:
        return self.batched_image_count if "B" in self.layout else 1

    @property
    def shape(self) -> tuple[int, ...]:
        axis_lengths = dict(zip("BHWC", (self.batch_size, *self.image_size, self.channel_count)))
        return tuple(axis_lengths[axis] for axis in self.layout)

    @property
    def value_count(self) -> int:
        return self.batch_size * self.image_size[0] * self.image_size[1] * self.channel_count

    @property
    def indices(self) -> Array:
        """Return the flat index of each value, shape (B, H, W, C)."""
        return np.arange(self.value_count).reshape(
            self.batch_size, *self.image_size, self.channel_count
        )

    @property
    def array(self) -> Array:
        """Return the probe as a float32 array in `layout`."""
        array = self.indices.transpose(0, 3, 1, 2) if "CHW" in self.layout else self.indices
        return np.ascontiguousarray(array if "B" in self.layout else array[0], np.float32)

    def to_npy_bytes(self) -> bytes:
        return to_npy(self.array)

    def compute_row_indices(self, output: Array) -> Array:
        """Return (H, W, C): the `output` row index of each value of the first image, or -1."""
        row_indices = np.full(self.indices[0].size, -1, np.int32)
        rows = self.reshape_to_rows(output)[0]
        is_valid = (rows >= 0) & (rows < len(row_indices))
        row_indices[rows[is_valid].astype(int)] = np.nonzero(is_valid)[0]
        return row_indices.reshape(self.indices.shape[1:])

    def reshape_to_rows(self, output: Array) -> Array:
        """Return `output` as (B, rows, values), flattening any grid or patch axes."""
        batch_size, row_length = self.batch_size, self.channel_count * self.patch_size**2
        if output.size == 0 or output.size % (batch_size * row_length):
            return output.reshape(1, -1, max(1, output.shape[-1] if output.ndim else 1))
        return output.reshape(batch_size, -1, row_length)
