"""Figures of the reshape from an image to a matrix with one row per patch."""

from dataclasses import replace
from itertools import compress

import numpy as np

from vitcore import Grid, InputError, patchify, unpatchify
from vitcore.analysis.memory_layout import detect_copies
from vitviz import formatting
from vitviz.panels import Figure, ImagePanel, Paragraph, PatchZoom, ReshapePanel
from vitviz.panels.panel import make_dynamic_text
from vitviz.prepared_image import PreparedImage

RESHAPE_STAGES = ("Image", "Cut", "Group", "Flatten")
MAX_PATCHES_PER_SIDE = 64


def find_copying_stages(image: PreparedImage, patch_size: int) -> list[str]:
    """Return the `RESHAPE_STAGES` whose output shares no memory with their input."""
    return list(compress(RESHAPE_STAGES[1:], detect_copies(image.pixels, patch_size)))


def build_reshape_figure(
    image: PreparedImage, grid: Grid, patch_index: int, selected_stage: str = RESHAPE_STAGES[-1]
) -> Figure:
    grid_shape = grid.row_count, grid.column_count
    patch_size, channel_count = grid.patch_size, image.crop.shape[-1]
    if max(grid_shape) > MAX_PATCHES_PER_SIDE:
        raise InputError(
            f"patch={patch_size} gives a {grid.row_count}×{grid.column_count} grid; expected at "
            f"most {MAX_PATCHES_PER_SIDE} patches per side. Use a larger patch size."
        )
    patch_matrix = patchify(image.pixels, patch_size)
    split_shape = (grid.row_count, patch_size, grid.column_count, patch_size, channel_count)
    grouped_shape = (*grid_shape, patch_size, patch_size, channel_count)
    stage_captions = [
        f"img\n→ {image.crop.shape}",
        f"cut = img.reshape{split_shape}\n→ {split_shape}",
        f"grouped = cut.transpose(0, 2, 1, 3, 4)\n→ {grouped_shape}",
        f"patches = grouped.reshape({grid.patch_count}, -1)\n→ {patch_matrix.shape}",
    ]
    copying_stages = find_copying_stages(image, patch_size)
    for stage_index, stage_name in enumerate(RESHAPE_STAGES[1:], start=1):
        stage_captions[stage_index] += (
            "\nA copy: the numbers move to new memory."
            if stage_name in copying_stages
            else "\nA view: no number moves in memory."
        )
    patch_captions = [
        f"{grid.format_patch_slice(cell_index)}\npatches[{cell_index}] =\n"
        f"{formatting.format_values(patch_values, 8)}"
        for cell_index, patch_values in enumerate(patch_matrix)
    ]
    lossless_bitmap = image.lossless_bitmap
    image_panel = ImagePanel(
        "The picture",
        image=image.display_bitmap,
        grid=grid_shape,
        has_grid_lines=True,
        mobile_span=7,
        hint="Point at any patch, or at any row. Click to pin it.",
        alt="the photo under a grid",
    )
    zoom_panel = PatchZoom(
        "One patch",
        image=lossless_bitmap,
        grid=grid_shape,
        caption=make_dynamic_text("patch", patch_captions),
        is_code=True,
        column_span=3,
        mobile_span=5,
        alt="the patch, enlarged",
    )
    reshape_panel = ReshapePanel(
        "One row for each patch",
        image=lossless_bitmap,
        grid=grid_shape,
        stages=RESHAPE_STAGES,
        caption=make_dynamic_text("stage", stage_captions),
        is_code=True,
        column_span=5,
        alt="the patch matrix",
    )
    return Figure(
        [image_panel, zoom_panel, reshape_panel],
        selections={"patch": patch_index, "stage": RESHAPE_STAGES.index(selected_stage)},
        subject=f"patches of {patch_size}×{patch_size}",
    )


def build_patch_size_figure(
    image: PreparedImage, grid: Grid, patch_index: int, selected_stage: str
) -> Figure:
    """Return the reshape figure, below a sentence about its patches."""
    pixels, patch_size = image.pixels, grid.patch_size
    channel_count = pixels.shape[-1]
    restored_pixels = unpatchify(patchify(pixels, patch_size), patch_size, pixels.shape)
    is_lossless = np.array_equal(restored_pixels, pixels)
    summary = Paragraph(
        caption=f"**{grid.patch_count:,} patches** of {patch_size}×{patch_size}×{channel_count} = "
        f"**{channel_count * patch_size * patch_size:,} numbers** each. Put back together, they "
        f"{'equal the image exactly: nothing is lost' if is_lossless else 'differ from the image'}."
    )
    figure = build_reshape_figure(image, grid, patch_index, selected_stage)
    return replace(figure, panels=[summary, *figure.panels])


def build_partial_grid_figure(image: PreparedImage, patch_size: int, error: InputError) -> Figure:
    height, width = image.crop.shape[:2]
    summary = Paragraph(
        caption="**This is the good failure:** it is loud, and it comes before the model runs."
    )
    traceback = Paragraph(caption=f"patchify(img, {patch_size})\nInputError: {error}", is_code=True)
    image_panel = ImagePanel(
        "The grid does not fit",
        image=image.display_bitmap,
        grid=(height / patch_size, width / patch_size),
        selection=None,
        has_grid_lines=True,
        caption="The last patches are cut short.",
    )
    return Figure(
        [summary, image_panel, replace(traceback, column_span=8)],
        subject=f"patches of {patch_size}×{patch_size}",
    )
