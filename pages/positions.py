from dataclasses import replace

import streamlit as st

from vitcore import Answer
from vitcore.analysis import positions, rotation
from vitcore.model import rotary
from vitcore.model.position_table import get_position_table
from vitui.app.compute.page_context import PageContext
from vitui.app.layout import page
from vitui.app.rendering.figure_component import OptionBinding, render_figure
from vitui.app.rendering.glossary import render_markdown
from vitui.app.state import settings
from vitui.app.state.settings import (
    ATTENTION_HEAD,
    KEY_PATCH_INDEX,
    LAYER,
    PATCH_INDEX,
    TARGET_RESOLUTION,
)
from vitviz import paper_results
from vitviz.figures import positions as figures
from vitviz.figures.rotation import build_rotation_figure

context = page.begin_page()
model, grid = context.model, context.grid
saved_grid_size = model.weights.positions.grid_size
has_table, is_rotary = model.weights.positions.has_table, model.weights.positions.is_rotary
is_sinusoidal = positions.has_sinusoidal_table(model)


def describe_position_encoding() -> str:
    if is_rotary:
        opening = (
            "Besides adding position embeddings, this model has rotary positions."
            if has_table
            else "This model has rotary positions in place of position embeddings."
        )
        return (
            f"{opening} It reads the numbers of each query and key in pairs, like clock hands, and "
            "turns each hand by an angle that grows with the patch's row or column. A score "
            "depends on the angles *between* hands, so it sees the offset between two patches, and "
            "not their places."
        )
    if not has_table:
        return (
            "In the paper, each place in the sequence has its own position embedding. This model "
            "has none, so it cannot tell where a patch was, and only its patch embedding is shown."
        )
    if is_sinusoidal:
        return (
            "Each place in the sequence has its own position embedding. The paper learns them, but "
            "this model's follow a formula of sines and cosines."
        )
    return (
        "Each place in the sequence has its own position embedding. In the paper they start out "
        "random, and nothing tells the model that the places form a grid. So any order that they "
        "show after training was learned from photos."
    )


def render_rotation_tab() -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        layer_number = LAYER.render_input(model.depth)
        head_number = ATTENTION_HEAD.render_input(model.head_count)
    mean_features = context.run_job(rotation.compute_mean_features, model, context.pixels)
    rotation_result = context.run_job(
        rotation.rotate_over_grid, model, grid, mean_features, layer_number, head_number
    )
    query_patch_index = PATCH_INDEX.get_patch_index(context.coordinates)
    key_patch_index = KEY_PATCH_INDEX.get_patch_index(
        context.coordinates, max(grid.center_patch_index - 2, 0)
    )
    figure = build_rotation_figure(
        context.prepared_image,
        rotation_result,
        layer_number,
        head_number,
        query_patch_index,
        key_patch_index,
    )
    render_figure("rotation", figure, context, patch=PATCH_INDEX, key=KEY_PATCH_INDEX)
    render_markdown(
        "The query and the key are this attention head's averages over the photo's patches. They "
        "stay the same as you move them, so that only their places matter."
    )
    page.end_page(context, [rotary.compute_coordinates, rotary.rotate, rotation.rotate_over_grid])


def render_similarity_tab() -> None:
    cosines = context.run_job(
        positions.position_similarity, model, grid.row_count, grid.column_count, False
    )
    same_axis_cosine, off_axis_cosine, has_grid_structure = context.run_job(
        positions.measure_learned_structure, model
    )
    result_text = "Rows and columns have emerged." if has_grid_structure else "No grid has emerged."
    if is_sinusoidal:
        result_text = "This pattern comes from the formula."
    summary_text = (
        f"**{result_text}** In the model's own {saved_grid_size[0]}×{saved_grid_size[1]} grid, "
        f"places that share a row or a column have a mean cosine of {same_axis_cosine:.2f}, and "
        f"all others {off_axis_cosine:.2f}."
    )
    if saved_grid_size != (grid.row_count, grid.column_count):
        summary_text += (
            f" The maps show them resized to {grid.row_count}×{grid.column_count}, and resizing "
            "alone makes neighbours alike."
        )
    render_markdown(summary_text)
    figure = figures.build_position_similarity_figure(
        grid, cosines, PATCH_INDEX.get_patch_index(context.coordinates)
    )
    render_figure("similarity", figure, context, uses_input=False, patch=PATCH_INDEX)
    accuracy_text = ", ".join(
        f"{embedding_type} {accuracy:.3f}"
        for embedding_type, accuracy in paper_results.POSITION_ABLATION.items()
    )
    render_markdown(
        "The paper learns one vector for each place, and calls that 1-D. Its authors "
        "also trained their ViT-B/16 with vectors for rows and columns (2-D) and for distances "
        "(relative), and gained nothing. Their accuracies on ImageNet, from five examples of each "
        f"class, were: {accuracy_text} ({paper_results.CITATION}, Table 8)."
    )
    page.end_page(context, [positions.position_similarity, positions.measure_learned_structure])


def compute_interpolation_result(
    run_context: PageContext, answer: Answer, is_1d_resize: bool = False
) -> figures.InterpolationResult:
    cosines = run_context.run_job(
        positions.position_similarity,
        model,
        run_context.grid.row_count,
        run_context.grid.column_count,
        is_1d_resize,
    )
    return figures.InterpolationResult(run_context.grid, cosines, answer)


def render_resolution_tab() -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        resolution_options = [
            option
            for option in TARGET_RESOLUTION.options
            if context.with_resolution(int(option)).can_run_job()
        ]
        default_resolution = (
            TARGET_RESOLUTION.default
            if TARGET_RESOLUTION.default in resolution_options
            else resolution_options[len(resolution_options) // 2]
        )
        resolution = int(
            TARGET_RESOLUTION.render_selectbox(resolution_options, default_resolution, width=130)
        )
        resized_context = context.with_resolution(resolution)
        native_context = context.with_resolution(None)
        resized_grid_size = resized_context.grid.row_count, resized_context.grid.column_count
        if saved_grid_size == resized_grid_size:
            comparison_text = "both ways leave them as they are. Pick another size."
        else:
            comparison_text = "they must be resized."
        render_markdown(
            "The model has position embeddings for "
            f"{saved_grid_size[0]}×{saved_grid_size[1]} patches. This run needs "
            f"**{resized_grid_size[0]}×{resized_grid_size[1]}**, so {comparison_text}"
        )
    answer_with_1d_resize = resized_context.run_job(
        positions.predict_with_1d_resize, model, resized_context.pixels
    )
    interpolation_results = (
        compute_interpolation_result(native_context, native_context.answer),
        compute_interpolation_result(resized_context, resized_context.answer),
        compute_interpolation_result(resized_context, answer_with_1d_resize, is_1d_resize=True),
    )
    native_coordinates = resized_context.coordinates.with_grid(native_context.grid)
    native_patch_indices = native_coordinates.map_patches_from(
        native_coordinates, resized_context.coordinates
    )
    resized_patch_indices = resized_context.coordinates.map_patches_from(
        native_coordinates, resized_context.coordinates
    )
    patch_index = PATCH_INDEX.get_patch_index(resized_context.coordinates)
    figure = figures.build_interpolation_figure(
        model, *interpolation_results, native_patch_indices, resized_patch_indices, patch_index
    )
    render_figure(
        "resolution",
        figure,
        native_context,
        resized_context.coordinates,
        patch=OptionBinding(PATCH_INDEX, resized_patch_indices.tolist()),
    )
    if is_rotary:
        render_markdown(
            "Rotary positions need no resizing: a formula gives their angles on any grid."
        )
    page.end_page(context, [get_position_table, positions.resize_patch_positions])


def render_patch_embedding_tab() -> None:
    filters, variance_fractions = context.run_job(positions.embedding_filters, model)
    render_markdown(
        f"The patch embedding is a matrix, $E$, of {model.width} filters, each the shape of a "
        "patch. A token says how well its patch matches each. These are their first "
        f"{len(filters)} principal components, which carry **{sum(variance_fractions):.0%}** of "
        "their variance."
    )
    render_figure(
        "filters",
        figures.build_filter_figure(filters, variance_fractions),
        context,
        uses_input=False,
    )
    page.end_page(context, [positions.embedding_filters])


tab_renderers = {"Rotation": render_rotation_tab} if is_rotary else {}
if has_table:
    tab_renderers["Similarity"] = render_similarity_tab
    tab_renderers["Another resolution"] = render_resolution_tab
tab_renderers["Patch embedding"] = render_patch_embedding_tab
render_markdown(describe_position_encoding())
tab_setting = replace(
    settings.POSITIONS_TAB, default=next(iter(tab_renderers)), options=(*tab_renderers,)
)
tab_renderers[tab_setting.render_tabs()]()
