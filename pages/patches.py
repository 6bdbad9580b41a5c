import streamlit as st

from vitcore import Grid, InputError, patchify, unpatchify
from vitcore.model.patches import find_nearest_patch_sizes, get_grid_size
from vitui.app.features.patch_sizes import list_patch_sizes
from vitui.app.layout import page
from vitui.app.rendering.figure_component import FigureVariant, OptionBinding, render_figure
from vitui.app.rendering.glossary import render_markdown
from vitui.app.state import settings
from vitviz.figures import patches as figures

VARIANT_RADIUS = 3  # sizes within this many slider steps are sent in advance
MAX_VARIANT_PATCH_COUNT = 1100  # each patch has a caption, which takes time to format

context = page.begin_page()
image, pixels = context.prepared_image, context.pixels
height, width, channel_count = pixels.shape

patch_sizes = list_patch_sizes(height, width)
min_patch_size, max_patch_size = patch_sizes.start, patch_sizes.stop - 1
with st.container(horizontal=True, vertical_alignment="center"):
    with st.container(width=300):
        patch_size = settings.PATCH_SIZE.render_slider(
            max_patch_size, default=context.model.patch_size, min_value=min_patch_size
        )
    is_divisible = height % patch_size == 0 and width % patch_size == 0
    for valid_size in () if is_divisible else find_nearest_patch_sizes(height, width, patch_size):
        if valid_size in patch_sizes:
            st.button(
                f"Use {valid_size}", on_click=settings.PATCH_SIZE.set_value, args=[valid_size]
            )


def build_variant(size: int) -> FigureVariant:
    setting_values = {settings.PATCH_SIZE: size}
    try:
        grid = Grid(*get_grid_size(pixels.shape, size), size)
    except InputError as error:
        return FigureVariant(
            setting_values,
            figures.build_partial_grid_figure(image, size, error),
            context.coordinates,
        )
    coordinates = context.coordinates.with_grid(grid)
    default_index = 5 if grid.patch_count == 16 else grid.center_patch_index
    if size == patch_size:
        patch_index = settings.PATCH_INDEX.get_patch_index(coordinates, default_index)
    else:
        patch_index = settings.PATCH_INDEX.predict_patch_index(coordinates, default_index)
    figure = figures.build_patch_size_figure(
        image, grid, patch_index, settings.PATCHIFY_STAGE.get_valid_option()
    )
    return FigureVariant(setting_values, figure, coordinates)


current_variant = build_variant(patch_size)
render_figure(
    "patches",
    current_variant.figure,
    context,
    current_variant.coordinates,
    [
        build_variant(size)
        for size in patch_sizes
        if 0 < abs(size - patch_size) <= VARIANT_RADIUS
        and height * width <= MAX_VARIANT_PATCH_COUNT * size**2
    ],
    patch=settings.PATCH_INDEX,
    stage=OptionBinding(settings.PATCHIFY_STAGE, settings.PATCHIFY_STAGE.options),
)

render_markdown(
    "The numbers are the patch's pixels in reading order, each as its red, green and blue. They "
    "are normalised, as the model expects, so they lie near 0 and may be negative."
    if channel_count == 3
    else "The numbers are the patch's grey values in reading order, and they are normalised."
)
page.end_page(context, [patchify, unpatchify] if is_divisible else [get_grid_size])
