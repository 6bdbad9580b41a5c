from dataclasses import replace

import streamlit as st

from vitcore import patchify
from vitcore.analysis.descriptions import describe_activation, describe_positions
from vitcore.analysis.overview import compute_overview
from vitcore.analysis.positions import list_position_steps
from vitcore.model import forward
from vitui.app.compute.explanations import prefetch_explanation
from vitui.app.features.position_controls import render_position_toggle
from vitui.app.layout import page
from vitui.app.layout.navigation import PAGE_SPECS
from vitui.app.layout.page import DisplayedRun
from vitui.app.rendering.figure_component import OptionBinding, render_figure
from vitui.app.rendering.glossary import render_markdown
from vitui.app.state import settings
from vitui.app.state.settings import START_LAYER, START_TOKEN_INDEX, START_USE_POSITIONS
from vitui.server import source_images
from vitviz import formatting
from vitviz.figures.attention import get_default_layer_number
from vitviz.figures.overview import BLOCK_PART_NAMES, DETAIL_PAGES, build_overview_figure
from vitviz.figures.previews import build_embedding_panel

context = page.begin_page()
model, grid = context.model, context.grid
position_name = describe_positions(model.weights)

intro_column, toggle_column = st.columns([7, 3], vertical_alignment="center")
with intro_column:
    render_markdown(
        "A ViT reads a picture as a language model reads a sentence. It turns patches into tokens, "
        "lets them inform each other through attention, and "
        + ("hands one embedding to the head." if model.weights.head else "ends in one embedding.")
    )
with toggle_column:
    has_positions = render_position_toggle(START_USE_POSITIONS, model)
    overview = context.run_job(compute_overview, model, context.pixels, has_positions)

embedding_panel = None
if not model.weights.head:
    other_sample_names = [
        sample_name
        for sample_name in source_images.SAMPLE_CREDITS
        if sample_name != context.image.content_key
    ][:4]
    sample_answers = {
        sample_name: replace(context, image=source_images.load_sample(sample_name)).answer
        for sample_name in other_sample_names
    }
    reference = None
    if position_name and not has_positions:
        reference = context.run_job(compute_overview, model, context.pixels, True).answer
    embedding_panel = build_embedding_panel(overview.answer, sample_answers, reference)
patch_index = settings.PATCH_INDEX.get_patch_index(context.coordinates)
token_index = START_TOKEN_INDEX.bind_coordinates(context.coordinates).get_bounded_value(
    grid.first_patch_index + patch_index, grid.token_count - 1
)
layer_number = START_LAYER.get_bounded_value(get_default_layer_number(model.depth), model.depth)
figure = build_overview_figure(
    model,
    context.prepared_image,
    overview,
    token_index,
    layer_number,
    embedding_panel,
    has_page_links=True,
)
part_index = BLOCK_PART_NAMES.index(settings.START_BLOCK_PART.get_valid_option())
figure = replace(figure, selections={**figure.selections, "part": part_index})
if position_name and not has_positions:
    figure = replace(figure, subject=f"{figure.subject}, {position_name} off")
    if embedding_panel:
        figure = replace(figure, conditions=f"the other samples keep their {position_name}")
# A prefix token, such as CLS, has no patch, so pinning one keeps `patch_index`.
patch_indices = [patch_index] * grid.first_patch_index + [*range(grid.patch_count)]
render_figure(
    "start",
    figure,
    context,
    token=(
        START_TOKEN_INDEX,
        settings.QUERY_TOKEN_INDEX,
        OptionBinding(settings.PATCH_INDEX, patch_indices),
    ),
    layer=(START_LAYER, settings.ATTENTION_LAYER, settings.LAYER),
    part=OptionBinding(settings.START_BLOCK_PART, BLOCK_PART_NAMES),
)
with st.container(key="invisible-links"):  # hidden; the figure's links click these
    for page_spec in PAGE_SPECS:
        if page_spec.title in DETAIL_PAGES:
            st.page_link(page_spec.path, label=page_spec.title)

if not model.labels:
    prediction_note = "This model has no classes, so there are no guesses to follow."
elif formatting.is_trained(model):
    prediction_note = "The head is made to read the last block, so its early guesses can be noise."
else:
    prediction_note = "This model is untrained, so its guesses are noise."
rotation_text = ""
if model.weights.positions.is_rotary and has_positions:
    rotation_text = " Rotary positions turn each patch's Q and K before they are scored."
explanation = (
    "Inside each block, LayerNorm comes first. Each token then makes a query (Q), a key (K) and a "
    f"value (V), and softmax turns their scores into weights.{rotation_text} The MLP follows, with "
    f"{describe_activation(model.weights.blocks[0].mlp)} inside. "
    f"Both add to the residual stream. {prediction_note}"
)
if grid.first_patch_index > 1:
    explanation += (
        f" The first {grid.first_patch_index} tokens are learned "
        f"({', '.join(grid.prefix_token_names)}), so the patches' tokens are numbered after them."
    )
elif "CLS" in grid.prefix_token_names:
    explanation += " The CLS token is token 0, so the patches' tokens are numbered after it."
render_markdown(explanation)
is_switched_off = position_name and not has_positions
displayed_run = DisplayedRun(context, list_position_steps(model) if is_switched_off else ())
page.end_page(context, [patchify, forward.forward, forward.embed, forward.block], displayed_run)
is_explainable = model.labels and not is_switched_off and context.can_run_job("gradient")
if is_explainable and not context.image.is_sample:  # the warm-up covers the default sample
    prefetch_explanation(context, overview.answer.label)
