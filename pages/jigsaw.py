from dataclasses import replace
from functools import partial

import streamlit as st

from vitcore import shuffle as shuffle_patches
from vitcore.analysis import jigsaw
from vitcore.analysis.descriptions import describe_positions
from vitcore.model import forward, rotary
from vitui.app.compute.shuffling import (
    SINGLE_TOKEN_OPTION,
    build_pass_arguments,
    compare_shuffle,
    get_default_readout,
)
from vitui.app.features.position_controls import render_position_toggle
from vitui.app.layout import page
from vitui.app.rendering.figure_component import FigureVariant, render_figure
from vitui.app.rendering.glossary import render_markdown
from vitui.app.state import callbacks, settings
from vitui.app.state.session_state import get_session_state
from vitviz import Figure, formatting
from vitviz.figures import jigsaw as figures
from vitviz.panels import Paragraph

context = page.begin_page()
model, grid = context.model, context.grid
output_name = "answer" if model.labels else "final embedding"
position_name, is_rotary = describe_positions(model.weights), model.weights.positions.is_rotary
intro_text = "This model has no position embeddings to say where each patch was."
if position_name:
    intro_text = (
        f"Only the {position_name} say where each patch was. Shuffle the patches, and then switch "
        f"the {position_name} off."
    )
render_markdown(f"Attention treats the tokens as a set, with no order. {intro_text}")
readout_setting = settings.READOUT
if not model.labels:
    readout_setting = replace(
        readout_setting,
        label="The embedding is read from",
        help_text="Take the final embedding from the CLS token, the mean of the patch tokens, or "
        "any one token.",
    )

with st.container(horizontal=True, vertical_alignment="center"):
    with st.container(key="main-switch", width="content"):
        is_position_toggle_on = render_position_toggle(settings.JIGSAW_USE_POSITIONS, model)
    button_container = st.container(horizontal=True, width="content")
    keeps_positions = bool(position_name) and settings.PERMUTE_POSITIONS.render_toggle()
figure_container = st.container()
with st.container(horizontal=True):
    piece_size = settings.PIECE_SIZE.render_input(
        max_value=min(grid.row_count, grid.column_count) // 2
    )
    seed = settings.SHUFFLE_SEED.render_input()
    default_readout = get_default_readout(model)
    readout_options = ["mean", SINGLE_TOKEN_OPTION]
    if "CLS" in grid.prefix_token_names:
        readout_options.insert(0, "CLS")
    if default_readout not in ("CLS", "mean"):
        readout_options.append(default_readout)
    readout_option = readout_setting.render_buttons(readout_options, default_readout)
    token_index = settings.READOUT_TOKEN_INDEX.render_input(
        max_value=grid.token_count - 1, min_value=grid.first_patch_index
    )
    piece_coordinates = replace(context.coordinates, piece_size=piece_size)
    piece_count = (grid.row_count // piece_size) * (grid.column_count // piece_size)
    parsed_swaps = settings.PIECE_SWAPS.bind_coordinates(piece_coordinates).render_input(
        piece_count
    )
settings.PIECE_SWAPS.render_errors(parsed_swaps.errors)
button_container.button(
    "Shuffle", type="primary", on_click=callbacks.shuffle_pieces, args=[piece_count]
)
button_container.button("Put back", on_click=callbacks.reset_shuffle)

piece_order = jigsaw.make_piece_order(piece_count, seed, parsed_swaps.values)
shuffle_spec = jigsaw.ShuffleSpec(grid, piece_size, tuple(piece_order), keeps_positions)
identity_spec = replace(shuffle_spec, order=tuple(range(piece_count)))
get_job_arguments = partial(build_pass_arguments, context)


def is_pass_cached(spec: jigsaw.ShuffleSpec, uses_positions: bool) -> bool:
    arguments = get_job_arguments(spec, uses_positions)
    return context.get_cached_result(jigsaw.encode_shuffled, *arguments) is not None


def describe_position_state(uses_positions: bool, readout_option: str) -> str:
    """Return the sentences that explain a shuffle under these settings."""
    subject = position_name.capitalize()
    if uses_positions and not keeps_positions:
        effects = []
        if model.weights.positions.has_table:
            effects.append(
                "is given the position embedding of its new place, and becomes a different token"
            )
        if is_rotary:
            effects.append(
                "has its query and key rotated for its new place, and scores differently against "
                "the others"
            )
        return (
            f"{subject} are on, so a patch that moves {'. It also '.join(effects)}. Switch them "
            "off to see whether the model can still tell."
        )
    if uses_positions:
        description = (
            f"{subject} are on, but each patch takes its own along, so a shuffle only reorders "
            "the tokens."
        )
    else:
        state_text = f"{subject} are off" if position_name else "There are no position embeddings"
        description = (
            f"{state_text}, so the model is **blind to order**: a shuffle only reorders its tokens."
        )
    if readout_option == SINGLE_TOKEN_OPTION:
        description += (
            f" But here the {output_name} is read from one token, and not as the model reads it. "
            f"Token {token_index} can still change, if another patch takes its place."
        )
    else:
        description += f" Both pictures get the same {output_name}."
    if position_name and not uses_positions and formatting.is_trained(model):
        description += (
            f" A model that was trained with {position_name} is usually poor without them."
        )
    return description


def build_figure(uses_positions: bool, readout_option: str, is_partial: bool = False) -> Figure:
    """Return the figure, without the shuffled pass if `is_partial`."""
    spec = identity_spec if is_partial else shuffle_spec
    comparison = compare_shuffle(context, spec, uses_positions, readout_option, token_index)
    readout_name = comparison.readout_name
    conditions = [f"seed {seed}, pieces of {piece_size}×{piece_size} patches"]
    if parsed_swaps.values:
        conditions.append(formatting.format_quantity(len(parsed_swaps.values), "swap"))
    if keeps_positions:
        conditions.append("patches take their positions along")
    conditions.append(
        f"read-out: token {token_index}" if readout_name == "row" else f"read-out: {readout_name}"
    )
    figure = figures.build_jigsaw_figure(
        model, context.prepared_image, shuffle_spec, comparison, is_partial
    )
    explanation = Paragraph(caption=describe_position_state(uses_positions, readout_option))
    return replace(figure, panels=[*figure.panels, explanation], conditions=", ".join(conditions))


def is_toggled_state_cached() -> bool:
    return all(
        is_pass_cached(spec, not is_position_toggle_on) for spec in (identity_spec, shuffle_spec)
    )


# A new input needs two passes. If they are slow, the first is shown while the second runs.
input_key = context.model_loader.name, context.coordinates
is_partial = (
    get_session_state().jigsaw_input_key != input_key
    and not context.is_lightweight_job()
    and not shuffle_spec.is_identity
    and not is_pass_cached(shuffle_spec, is_position_toggle_on)
)
figure = build_figure(is_position_toggle_on, readout_option, is_partial)
variants = [
    FigureVariant({readout_setting: option}, build_figure(is_position_toggle_on, option))
    for option in readout_options
    if option != readout_option and not is_partial
]
needs_toggled_figure = bool(position_name) and not is_partial
if needs_toggled_figure and is_toggled_state_cached():
    toggled_figure = build_figure(not is_position_toggle_on, readout_option)
    variants.append(
        FigureVariant({settings.JIGSAW_USE_POSITIONS: not is_position_toggle_on}, toggled_figure)
    )
    needs_toggled_figure = False
with figure_container:
    render_figure("jigsaw", figure, context, piece_coordinates, variants, swap=settings.PIECE_SWAPS)
get_session_state().jigsaw_input_key = input_key

rotary_sources = [rotary.get_blocks, rotary.rotate] if is_rotary else []
page.end_page(context, [shuffle_patches, jigsaw.encode_shuffled, forward.embed, *rotary_sources])
if is_partial:
    context.run_job(jigsaw.encode_shuffled, *get_job_arguments(shuffle_spec, is_position_toggle_on))
    st.rerun()
if not context.session.is_headless:
    next_order = jigsaw.make_piece_order(piece_count, jigsaw.find_next_seed(piece_count, seed))
    next_passes = [(replace(shuffle_spec, order=tuple(next_order)), is_position_toggle_on)]
    if position_name:
        next_passes += [(spec, not is_position_toggle_on) for spec in (identity_spec, shuffle_spec)]
    context.prefetch_jobs(
        partial(jigsaw.encode_shuffled, *get_job_arguments(*next_pass)) for next_pass in next_passes
    )
    if needs_toggled_figure:
        page.rerun_when_ready(is_toggled_state_cached)
