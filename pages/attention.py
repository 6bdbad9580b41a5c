import streamlit as st

from vitcore import survey_attention
from vitcore.analysis import attention
from vitcore.model import forward, rotary
from vitui.app.layout import page
from vitui.app.layout.page import DisplayedRun
from vitui.app.rendering.charts import render_chart
from vitui.app.rendering.conditions import describe_run
from vitui.app.rendering.figure_component import render_figure
from vitui.app.rendering.glossary import render_markdown
from vitui.app.state import settings
from vitui.app.state.settings import (
    ATTENTION_HEAD,
    ATTENTION_LAYER,
    KEY_TOKEN_INDEX,
    QUERY_TOKEN_INDEX,
)
from vitviz import formatting
from vitviz.figures import attention as figures

context = page.begin_page()
model, grid = context.model, context.grid
selected_tab = settings.ATTENTION_TAB.render_tabs()
attention_summary = context.run_job(survey_attention, model, context.pixels)
source_objects: list[object] = [forward.attention, forward.attention_weights]
is_rotary = model.weights.positions.is_rotary
if is_rotary:
    source_objects.append(rotary.rotate)


def render_head_inputs() -> tuple[int, int]:
    layer_number = ATTENTION_LAYER.render_input(
        model.depth, default=figures.get_default_layer_number(model.depth)
    )
    return layer_number, ATTENTION_HEAD.render_input(model.head_count)


def render_token_inputs() -> tuple[int, int]:
    query_index = QUERY_TOKEN_INDEX.bind_coordinates(context.coordinates).render_input(
        grid.token_count - 1
    )
    key_index = KEY_TOKEN_INDEX.bind_coordinates(context.coordinates).render_input(
        grid.token_count - 1, default=grid.first_patch_index + grid.center_patch_index
    )
    return query_index, key_index


def describe_high_norm_tokens(layer_number: int, head_number: int, query_index: int) -> str:
    high_norm_patch_indices = attention_summary.high_norm_patches[layer_number - 1]
    if not high_norm_patch_indices:
        description = "No token has an outsized norm in this layer."
        high_norm_layer_numbers = [
            str(candidate_layer_number)
            for candidate_layer_number, patch_indices in enumerate(
                attention_summary.high_norm_patches, 1
            )
            if patch_indices
        ]
        if high_norm_layer_numbers:
            description += (
                f" Layers {', '.join(high_norm_layer_numbers)} have some, which are ringed."
            )
        return description
    token_count_text = formatting.format_quantity(len(high_norm_patch_indices), "high-norm token")
    attention_fraction = attention_summary.compute_high_norm_fraction(
        layer_number, head_number, query_index
    )
    return (
        f"**The rings mark {token_count_text}**, which grew to over {attention.HIGH_NORM_RATIO} "
        f"times the median length. They take **{attention_fraction:.0%}** of what "
        f"{grid.get_token_name(query_index)} gives to patches here. Such a token often works as "
        "a sink for spare attention, so the colour scale ignores it."
    )


def render_head_tab() -> None:
    with st.container(horizontal=True):
        layer_number, head_number = render_head_inputs()
        query_index, key_index = render_token_inputs()
    figure = figures.build_head_figure(
        context.prepared_image, attention_summary, layer_number, head_number, query_index, key_index
    )
    render_figure(
        "head",
        figure,
        context,
        query=QUERY_TOKEN_INDEX,
        key=KEY_TOKEN_INDEX,
        layer=ATTENTION_LAYER,
        head=ATTENTION_HEAD,
    )
    render_markdown(describe_high_norm_tokens(layer_number, head_number, query_index))
    page.end_page(context, source_objects, DisplayedRun(context))


def render_weight_tab() -> None:
    with st.container(horizontal=True):
        figure = figures.build_weight_figure(
            context.prepared_image, attention_summary, *render_head_inputs(), *render_token_inputs()
        )
    render_figure("weight", figure, context, query=QUERY_TOKEN_INDEX, key=KEY_TOKEN_INDEX)
    render_markdown(
        r"The weight is $\text{softmax}(q \cdot k / \sqrt{d})$, where $q$ is one token's query, "
        "$k$ is another's key, and each has $d$ numbers. Dividing by the root of $d$ keeps the "
        "scores small."
        + (" Rotary positions have already turned the $q$ and $k$ shown." if is_rotary else "")
    )
    page.end_page(
        context,
        [*source_objects, attention.AttentionSummary.compute_breakdown],
        DisplayedRun(context),
    )


def render_rollout_tab() -> None:
    with st.container(horizontal=True):
        figure = figures.build_rollout_figure(
            context.prepared_image, attention_summary, *render_token_inputs()
        )
    render_figure("rollout", figure, context, query=QUERY_TOKEN_INDEX, key=KEY_TOKEN_INDEX)
    render_markdown(
        "Rollout follows attention through every layer. It averages the heads, mixes the result "
        "half and half with the residual path, and multiplies the layers together. The top 2% of "
        "the weights share the brightest colour, or one patch could black out the rest."
    )
    page.end_page(context, [*source_objects, attention.apply_rollout_layer], DisplayedRun(context))


def render_distance_tab() -> None:
    first_layer_distances = attention_summary.distances[0]
    uniform_distance = attention.uniform_distance(grid)
    subject_phrase = "heads look" if model.head_count > 1 else "one head looks"
    min_distance_text, max_distance_text = (
        f"{first_layer_distances.min():.0f}",
        f"{first_layer_distances.max():.0f}",
    )
    distance_range_text = min_distance_text
    if max_distance_text != min_distance_text:
        distance_range_text += f" to {max_distance_text}"
    render_markdown(
        f"In layer 1, the {subject_phrase} **{distance_range_text} pixels** away on average. A "
        f"head that looked everywhere equally would score {uniform_distance:.0f}. A stack of 3×3 "
        f"convolutions sees one pixel further with each layer, so it needs {max_distance_text} "
        "layers to reach as far."
    )
    render_chart(figures.build_distance_chart(attention_summary), describe_run(context))
    caption = "As in the paper's Figure 7, on this photo."
    if grid.prefix_token_names:
        caption += (
            f" Tokens with no place ({', '.join(grid.prefix_token_names)}) are left out, and each "
            "query's weights are rescaled to sum to 1."
        )
    st.caption(caption)
    page.end_page(
        context,
        [*source_objects, attention.compute_mean_distance],
        DisplayedRun(context),
    )


tab_renderers = {
    "One head": render_head_tab,
    "One weight": render_weight_tab,
    "Rollout": render_rollout_tab,
    "Distance": render_distance_tab,
}
tab_renderers[selected_tab]()
