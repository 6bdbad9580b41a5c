"""Panels that render an image and its patches."""

from dataclasses import dataclass

from vitcore.arrays import Array
from vitviz.panels.panel import Panel
from vitviz.panels.quantization import QuantizedHeatmap
from vitviz.serialization import Bitmap

Transpose = tuple[tuple[int, ...], tuple[int, ...]]  # `array.reshape(shape).transpose(axes)`
GridShape = tuple[float, float]  # (rows, cols); a fractional part is a margin without cells


@dataclass(frozen=True, kw_only=True)
class ImagePanel(Panel):
    """An image, a heatmap, or a heatmap over an image. Hovering over a cell sets `selection`."""

    image: Bitmap | None = None
    grid: GridShape | None = None
    selection: str | None = "patch"
    secondary_selection: str | None = None  # marked in addition to `selection`
    button_labels: tuple[str, ...] = ()  # one button per selection index before the first cell
    first_index: int = 0  # selection index of the first cell, if the selection spans images
    marked_cells: Array | None = None  # cell index to mark per selection index, or -1
    heatmap: QuantizedHeatmap | None = None
    has_grid_lines: bool = False
    # (H, W, 3): pixels with a value that equals the selected index are outlined.
    pixel_row_indices: Array | None = None
    circled_cells: tuple[tuple[int, ...], ...] = ()  # one set, or one per `circle_selection` index
    circle_selection: str = "layer"
    selectable_grids: tuple[GridShape, ...] = ()  # one grid per selection index
    # (left, top, right, bottom) as fractions of the image size; the outside is dimmed.
    crop_box: tuple[float, ...] | None = None
    aspect_ratio: float | None = None  # height / width; the image is center-cropped to it
    height_ratio: float = 1  # maximum height / width


@dataclass(frozen=True, kw_only=True)
class MatchPanel(ImagePanel):
    """An image with each patch's cosine similarity to the patch selected in another image."""

    tokens: Array  # int8, (patch count of all images, D)


@dataclass(frozen=True)
class Card:
    id: int  # selection index
    name: str
    label: str
    detail: str
    is_incorrect: bool = False


@dataclass(frozen=True, kw_only=True)
class Gallery(Panel):
    """Square thumbnails, concatenated vertically in `image`. Clicking sets `selection`."""

    image: Bitmap
    cards: list[Card]
    selection: str | None = None
    min_card_width_px: int = 88


@dataclass(frozen=True, kw_only=True)
class ShufflePanel(Panel):
    """An image with permuted pieces. Selecting two pieces emits a "swap" edit."""

    image: Bitmap
    grid: GridShape
    order: tuple[int, ...]  # source piece index per grid position
    selection: str = "patch"


@dataclass(frozen=True, kw_only=True)
class MaskPanel(Panel):
    """An image with masked cells. A stroke emits a "paint" edit, where `~index` unmasks a cell."""

    image: Bitmap
    grid: GridShape
    masked_cells: tuple[int, ...]
    selection: str = "patch"


@dataclass(frozen=True, kw_only=True)
class PatchZoom(Panel):
    """The selected patch, enlarged and flattened."""

    image: Bitmap
    grid: GridShape
    selection: str = "patch"


@dataclass(frozen=True, kw_only=True)
class ReshapePanel(Panel):
    """An animation from the image to the patch matrix, controlled by the "stage" selection."""

    image: Bitmap
    grid: GridShape
    stages: tuple[str, ...]
    selection: str = "patch"


@dataclass(frozen=True, kw_only=True)
class TokenPixels(Panel):
    """The pixels that the selected token holds: outlined on `image`, and enlarged in an inset.

    The browser applies `transposes` to `values` to get the patch matrix, so the panels of all
    reshapes share one array.
    """

    image: Bitmap
    grid: GridShape
    values: Array  # uint8, (H, W, C): the model's input before normalization
    mean: tuple[float, ...]
    std: tuple[float, ...]
    transposes: tuple[Transpose, ...]
    is_reassembled: bool = False  # if True, every token is drawn at its grid position instead
    selection: str = "patch"
