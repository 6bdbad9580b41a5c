"""Controls for a hypothetical ViT architecture, used by the Shape trace and Cost pages."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import streamlit as st

from vitcore import Design
from vitcore.analysis.design import MODEL_SIZES
from vitui.app.compute.page_context import PageContext
from vitui.app.state import settings
from vitui.app.state.settings import DESIGN_IMAGE_HEIGHT, DESIGN_IMAGE_WIDTH

SIDEBAR_MODEL_OPTION = "the sidebar's"


def build_design_settings(patch_size: int, image_size: tuple[int, int]) -> dict[Any, object]:
    """Return the setting values that select the sidebar's model at these sizes."""
    return {
        settings.DESIGN_PRESET: SIDEBAR_MODEL_OPTION,
        settings.DESIGN_PATCH_SIZE: patch_size,
        DESIGN_IMAGE_HEIGHT: image_size[0],
        DESIGN_IMAGE_WIDTH: image_size[1],
    }


def render_design_controls(context: PageContext, default: str) -> Callable[[], Design]:
    """Render the controls with the preset `default`, and return a factory for the `Design`.

    Construction is deferred so that an `InputError` cannot prevent a control from rendering.
    """
    preset_setting, size_settings = (
        settings.DESIGN_PRESET,
        (DESIGN_IMAGE_HEIGHT, DESIGN_IMAGE_WIDTH),
    )
    preset_names = [SIDEBAR_MODEL_OPTION, *MODEL_SIZES, "custom"]
    preset_name = preset_setting.get_valid_option(preset_names, default)
    input_size = context.preprocess_config.input_size
    if preset_name == SIDEBAR_MODEL_OPTION and input_size != tuple(
        s.default for s in size_settings
    ):
        preset_setting = replace(preset_setting, kept_settings=size_settings)
    with st.container(horizontal=True):
        preset_setting.render_buttons(preset_names, default)
        default_patch_size = default_height = default_width = None
        if preset_name == SIDEBAR_MODEL_OPTION:
            default_patch_size = context.model.patch_size
            default_height, default_width = input_size
        patch_size = settings.DESIGN_PATCH_SIZE.render_input(default=default_patch_size)
        height = DESIGN_IMAGE_HEIGHT.render_input(default=default_height, step=patch_size)
        width = DESIGN_IMAGE_WIDTH.render_input(default=default_width, step=patch_size)
    image_size = (
        max(patch_size, height - height % patch_size),
        max(patch_size, width - width % patch_size),
    )
    size_note = st.empty()  # always rendered, so that the inputs below keep their positions
    if image_size != (height, width):
        size_note.caption(
            "Only whole patches count, so this is for {}×{} pixels.".format(*image_size)
        )
    if preset_name == SIDEBAR_MODEL_OPTION:
        return partial(Design.from_model, context.model, patch_size, image_size)
    if preset_name != "custom":
        return partial(Design, *MODEL_SIZES[preset_name], patch_size, image_size)
    with st.container(horizontal=True):
        hidden_size = settings.DESIGN_WIDTH.render_input()
        depth = settings.DESIGN_DEPTH.render_input()
        head_count = settings.DESIGN_HEAD_COUNT.render_input()
    return partial(Design, hidden_size, depth, head_count, patch_size, image_size)
