from dataclasses import replace

import streamlit as st

from vitcore import survey_attention
from vitcore.analysis.matching import (
    compute_foreground_mask,
    compute_joint_pca_colors,
    compute_patch_tokens,
)
from vitcore.arrays import Array
from vitui.app.compute.page_context import PageContext
from vitui.app.features import custom_labels, model_loading, preferred_model
from vitui.app.layout import page
from vitui.app.rendering.conditions import describe_run
from vitui.app.rendering.figure_component import render_figure
from vitui.app.rendering.glossary import render_markdown
from vitui.app.rendering.messages import catch_input_errors
from vitui.app.state import settings
from vitui.app.state.settings import COMPARE_PATCH_INDEX
from vitui.app.uploads import image_uploads
from vitui.server import options
from vitviz.figures import compare as figures
from vitviz.figures.attention import get_default_layer_number

context = page.begin_page()
source_objects = [compute_patch_tokens, compute_joint_pca_colors]
DINO_RESOLUTION_PIXELS = 518
IS_DINO = "dino" in context.model.name
is_dino_default = preferred_model.is_applicable(options.MATCHING_MODEL)
with st.container(key="default-model"):  # always rendered, so later elements keep their positions
    if is_dino_default and not IS_DINO:
        preferred_model.render_fallback_notice(options.MATCHING_MODEL, context.model_loader.name)


def build_comparison_item(
    display_name: str, item_context: PageContext, pca_colors: Array
) -> figures.ComparisonItem:
    return figures.ComparisonItem(
        display_name,
        item_context.model,
        item_context.prepared_image,
        item_context.answer,
        pca_colors,
    )


def compute_tokens(*contexts: PageContext) -> list[Array]:
    return [
        item_context.run_job(compute_patch_tokens, item_context.base_model, item_context.pixels)
        for item_context in contexts
    ]


def get_selected_patch_index(*contexts: PageContext) -> int:
    """Return the selected index into the concatenated patches, or else the first grid's center."""
    patch_index = COMPARE_PATCH_INDEX.bind_coordinates(contexts[0].coordinates).value
    if 0 <= patch_index < sum(item_context.grid.patch_count for item_context in contexts):
        return patch_index
    return contexts[0].grid.center_patch_index


def render_image_pair_tab() -> None:
    intro = (
        "In a trained model, a patch's last token says what that patch shows. So similar parts of "
        "two photos have similar tokens, wherever they lie."
    )
    if is_dino_default and IS_DINO:
        intro += " This page opens on DINOv2, a ViT that learned from photos with no labels."
    render_markdown(intro)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        second_image = image_uploads.select_second_image()
        is_masked = settings.MASK_BACKGROUND.render_toggle()
        high_resolution_context = replace(
            context.with_resolution(DINO_RESOLUTION_PIXELS), has_extended_token_limit=True
        )
        first_context = context
        if high_resolution_context.can_run_job() and settings.USE_HIGH_RESOLUTION.render_toggle():
            first_context = high_resolution_context
        if not IS_DINO and not is_dino_default:
            st.button(
                "Try DINOv2", on_click=settings.MODEL.set_value, args=[options.MATCHING_MODEL]
            )
    contexts = first_context, replace(first_context, image=second_image)
    with catch_input_errors():
        patch_tokens = compute_tokens(*contexts)
        grids = tuple(item_context.grid for item_context in contexts)
        [pca_colors] = context.run_jobs(
            compute_joint_pca_colors, [(grids, is_masked, *patch_tokens)]
        )
        image_names = [item_context.image.name for item_context in contexts]
        if image_names[0] == image_names[1]:
            image_names[1] += " (the other)"
        comparison_items = list(map(build_comparison_item, image_names, contexts, pca_colors))
        figure = figures.build_image_pair_figure(
            comparison_items, patch_tokens, get_selected_patch_index(*contexts), is_masked
        )
        conditions_text = f"beside “{second_image.name}”"
        if is_masked:
            conditions_text += ", background masked"
        render_figure(
            "photos",
            replace(figure, conditions=conditions_text),
            first_context,
            patch=COMPARE_PATCH_INDEX,
        )
    explanation = (
        "PCA finds the three directions in which the tokens differ most, and they are drawn as "
        "red, green and blue. "
    )
    if is_masked:
        explanation += "The background is guessed from each photo's first direction."
    render_markdown(explanation)
    page.end_page(
        context,
        [*source_objects, compute_foreground_mask] if is_masked else source_objects,
    )


def render_model_pair(
    contexts: tuple[PageContext, PageContext], layer_number: int, is_masked: bool
) -> None:
    pca_colors = [
        item_context.run_job(compute_joint_pca_colors, (item_context.grid,), is_masked, tokens)[0]
        for item_context, tokens in zip(contexts, compute_tokens(*contexts))
    ]
    attention_summaries = [
        item_context.run_job(survey_attention, item_context.base_model, item_context.pixels)
        for item_context in contexts
    ]
    layer_numbers = [
        max(1, round(layer_number * item_context.model.depth / context.model.depth))
        for item_context in contexts
    ]
    comparison_items = [
        build_comparison_item(item_context.model.name, item_context, item_pca_colors)
        for item_context, item_pca_colors in zip(contexts, pca_colors)
    ]
    coordinate_systems = [item_context.coordinates for item_context in contexts]
    patch_mappings = [
        coordinates.map_patches_from(*coordinate_systems) for coordinates in coordinate_systems
    ]
    figure = figures.build_model_pair_figure(
        comparison_items,
        attention_summaries,
        layer_numbers,
        patch_mappings,
        get_selected_patch_index(*contexts),
        is_masked,
    )
    conditions_text = "; ".join(map(describe_run, contexts))
    if is_masked:
        conditions_text += "; background masked"
    render_figure(
        "models",
        replace(figure, conditions=conditions_text),
        None,
        context.coordinates,
        patch=COMPARE_PATCH_INDEX,
    )


def render_model_pair_tab() -> None:
    render_markdown(
        "Two models can agree on a label and still look at different things. Point at a place in "
        "either picture to see where each model looks from there."
    )
    other_model_names = [
        model_name
        for model_name in options.get_model_specs()
        if model_name != context.model_loader.name
    ]
    with st.container(horizontal=True, vertical_alignment="bottom"):
        model_name = settings.SECOND_MODEL.render_selectbox(
            other_model_names, width=190, filter_mode=None
        )
        depth = context.model.depth
        layer_number = settings.COMPARE_LAYER.render_input(
            depth, default=get_default_layer_number(depth)
        )
        is_masked = settings.MASK_BACKGROUND.render_toggle()
    if model_loader := model_loading.wait_for_model(model_name):
        with catch_input_errors():
            second_context = replace(
                context, model_loader=model_loader, model_override=None, resolution=None
            )
            resized_context = second_context.with_resolution(context.resolution)
            if resized_context.can_run_job("record"):
                second_context = resized_context
            render_model_pair(
                (context, custom_labels.try_apply_labels(second_context)), layer_number, is_masked
            )
    page.end_page(context, [survey_attention, *source_objects])


tab_renderers = render_image_pair_tab, render_model_pair_tab
selected_tab = settings.COMPARE_TAB.render_tabs()
tab_renderers[settings.COMPARE_TAB.options.index(selected_tab)]()
