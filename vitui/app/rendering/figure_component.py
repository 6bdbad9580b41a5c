"""The figure component, with selections bound to settings. See `js/figure_component.js`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import streamlit as st

from vitui.app.compute.page_context import PageContext
from vitui.app.rendering import glossary
from vitui.app.rendering.components import build_noop_callbacks, register_component
from vitui.app.rendering.conditions import describe_head, describe_input
from vitui.app.state.coordinates import PatchCoordinates
from vitui.app.state.list_settings import IntListSetting
from vitui.app.state.session_state import FigureState, get_session_state, get_settings_store
from vitui.app.state.setting_types import IntSetting, Setting, serialize_value
from vitviz import Figure
from vitviz.html_export import read_sources
from vitviz.panels import Panel
from vitviz.serialization import serialize_delta

_FIGURE_CSS = read_sources()["figure.css"] + read_sources(Path(__file__).parents[1])["terms.css"]


@dataclass(frozen=True)
class OptionBinding:
    """A binding that sets `setting` to `values[index]` for a selected index."""

    setting: Setting[Any]
    values: Sequence[Any]


@dataclass(frozen=True)
class FigureVariant:
    """The figure for other values of some settings, which the browser shows without a round trip.

    Each setting's widget must precede the figure, and must display its value unformatted.
    """

    setting_values: Mapping[Any, object]  # by setting; only those that differ from this run's
    figure: Figure
    coordinates: PatchCoordinates | None = None  # if they differ from this run's


# An IntSetting is set to its `min_value` plus the selected index.
SelectionTarget = IntSetting | IntListSetting | OptionBinding


def render_figure(
    figure_name: str,
    figure: Figure,
    context: PageContext | None = None,
    coordinates: PatchCoordinates | None = None,
    variants: Sequence[FigureVariant] = (),
    /,
    *,
    uses_input: bool = True,
    client_selections: Collection[str] = (),
    **bindings: SelectionTarget | tuple[SelectionTarget, ...],
) -> None:
    """Render `figure`. `bindings` maps selection names to the settings that store their edits.

    An exported PNG names the model and head of `context` and, if `uses_input`, its image and
    resolution. `coordinates` defaults to `context.coordinates`. `figure` has data for every index
    of `client_selections`, so they follow their widgets with no round trip.
    """
    component_key = f"figure {figure_name}"
    targets_by_selection = {
        selection_name: targets if isinstance(targets, tuple) else (targets,)
        for selection_name, targets in bindings.items()
    }
    figure_state = get_session_state().figure_states.setdefault(component_key, FigureState())
    figure_state.coordinates = coordinates or (context.coordinates if context else None)
    figure_state.edit_handlers = {
        selection_name: [partial(_apply_edit, target) for target in targets]
        for selection_name, targets in targets_by_selection.items()
    }

    definitions = glossary.collect_new_terms(figure)
    widget_texts = {
        setting.key: get_settings_store().get_widget_text(setting.key)
        for variant in variants
        for setting in variant.setting_values
    }
    variant_payloads = [
        {
            "figure": _annotate_figure(variant.figure, context, uses_input, definitions),
            "coordinates_id": _compute_edit_context_id(
                variant.coordinates or figure_state.coordinates
            ),
            "widget_texts": widget_texts
            | {
                setting.key: serialize_value(value)
                for setting, value in variant.setting_values.items()
            },
        }
        for variant in variants
    ]
    previewable_selections = _find_previewable_selections(figure).union(client_selections)
    payload = {
        "figure": _annotate_figure(figure, context, uses_input, definitions),
        "coordinates_id": _compute_edit_context_id(figure_state.coordinates),
        "bindings": [
            _describe_binding(selection_name, target, selection_name in previewable_selections)
            for selection_name, targets in targets_by_selection.items()
            for target in targets
        ],
        "last_edit_number": figure_state.last_edit_number,
        "widget_texts": widget_texts,
        "variants": variant_payloads,
    }
    # The browser changes this value if it has skipped a payload, and so lacks its arrays.
    resend_id = st.session_state.get(component_key, {}).get("resend_id")
    known_digests = figure_state.sent_digests if resend_id == figure_state.resend_id else set()
    payload_bytes, digests = serialize_delta(payload | {"resend_id": resend_id}, known_digests)
    mount_component = register_component(
        "figure", html='<div class="figure-grid"></div>', css=_FIGURE_CSS
    )
    mount_component(
        key=component_key,
        data=payload_bytes,
        on_edits_change=partial(_apply_new_edits, component_key),
        **build_noop_callbacks("resend_id"),
    )
    figure_state.sent_digests, figure_state.resend_id = digests, resend_id
    # No callback fires for edits sent while the component was unmounted.
    if _apply_new_edits(component_key):
        st.rerun()


def _annotate_figure(
    figure: Figure, context: PageContext | None, uses_input: bool, definitions: dict[str, str]
) -> Figure:
    """Return `figure` with the model name, the run's conditions and the glossary `definitions`."""
    conditions = [
        describe_head(context) if context else "",
        describe_input(context) if context and uses_input else "",
        figure.conditions,
    ]
    return replace(
        figure,
        model=context.model.name if context else figure.model,
        conditions=", ".join(filter(None, conditions)),
        definitions=definitions,
    )


def _compute_edit_context_id(coordinates: PatchCoordinates | None) -> str:
    """Return an ID that changes with the session or coordinates, to detect stale edits."""
    return str(hash((get_settings_store().store_id, coordinates)))


def _find_previewable_selections(figure: Figure) -> set[str]:
    """Return the server selections for which the browser has a placeholder to display."""
    panels = [panel for panel in figure.panels if isinstance(panel, Panel) and panel.placeholder]
    return {selection_name for panel in panels for selection_name in panel.server_selections}


def _describe_binding(
    selection_name: str, target: SelectionTarget, follows_widget: bool
) -> dict[str, Any]:
    """Return how the indices of `selection_name` map to the texts of the widget of `target`."""
    option_values = target.values if isinstance(target, OptionBinding) else ()
    return {
        "selection": selection_name,
        "key": _get_setting(target).key,
        "min_value": target.min_value if isinstance(target, IntSetting) else None,
        "texts": list(map(serialize_value, option_values)),
        "follows_widget": follows_widget,
    }


def _get_setting(target: SelectionTarget) -> Setting[Any]:
    return target.setting if isinstance(target, OptionBinding) else target


def _apply_new_edits(component_key: str) -> bool:
    """Apply the pending edits of `component_key` in order. Return True if there were any."""
    figure_state = get_session_state().figure_states[component_key]
    previous_edit_number = figure_state.last_edit_number
    edit_message = st.session_state[component_key].get("edits")
    if not edit_message or not figure_state.coordinates:
        return False
    if edit_message["coordinates_id"] != _compute_edit_context_id(figure_state.coordinates):
        return False
    for edit in edit_message["edits"]:
        if edit["number"] > figure_state.last_edit_number:
            figure_state.last_edit_number = edit["number"]
            for handle_edit in figure_state.edit_handlers.get(edit["selection"], ()):
                handle_edit(figure_state.coordinates, edit["value"])
    return figure_state.last_edit_number != previous_edit_number


def _apply_edit(target: SelectionTarget, coordinates: PatchCoordinates, edit_value: Any) -> None:
    _get_setting(target).bind_coordinates(coordinates)
    match target, edit_value:
        case IntListSetting(), [*selected_indices] if all(
            type(selected_index) is int for selected_index in selected_indices
        ):
            target.append_values(selected_indices)
        case IntSetting(), int(selected_index):
            target.set_value(target.min_value + selected_index)
        case OptionBinding(), int(selected_index) if 0 <= selected_index < len(target.values):
            target.setting.set_value(target.values[selected_index])
