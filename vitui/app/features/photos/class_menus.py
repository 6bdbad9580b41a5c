"""Menus that map a dataset's unmatched class names to the model's classes.

`settings.CLASS_CHOICES` holds the choices as `digest:index` items. The digest covers the name and
the model's labels, so the URL has no user text, and a choice never applies to another head.
"""

import re
from collections.abc import Sequence

import streamlit as st

from vitcore import Model
from vitcore.datasets.class_mapping import ClassMapping, match_classes
from vitui.app.features.photos.controls import select_page
from vitui.app.state import settings
from vitui.app.state.session_state import get_settings_store
from vitui.server.image_sets import ImageSet, compute_digest

_MENUS_PER_PAGE = 6
_NOT_SCORED, _NO_CLASS = -2, -1  # the options before the class indices


def select_class_mapping(image_set: ImageSet, model: Model) -> ClassMapping:
    """Return the exact matches and the user's choices, and render a menu for each other name."""
    class_names = sorted({*filter(None, (i.sample_label.class_name for i in image_set.images))})
    class_mapping = dict(match_classes(class_names, model))
    labels_digest = compute_digest(repr(model.labels).encode())
    digests_by_name = {
        name: compute_digest(f"{labels_digest} {name!r}".encode())[:8]
        for name in class_names
        if name not in class_mapping
    }
    if not digests_by_name:
        return class_mapping
    no_class_options = [_NO_CLASS] if model.weights.output == "sigmoid" else []
    options = [_NOT_SCORED, *no_class_options, *range(len(model.labels))]
    choices = {digest: option for digest, option in _read_choices().items() if option in options}
    st.caption(
        "No class of the model has these names. Choose the class that each one means (type to "
        "search), and its photos are scored."
    )
    with st.container(horizontal=True, vertical_alignment="bottom"):
        for name in select_page(list(digests_by_name), _MENUS_PER_PAGE, settings.CLASS_MENU_PAGE):
            digest = digests_by_name[name]
            with st.container(width=130, gap="xxsmall"):
                st.text(name)  # a widget's label would be rendered as Markdown
                _render_menu(digest, options, choices.get(digest, _NOT_SCORED), model.labels)
    for name, digest in digests_by_name.items():
        if (choice := choices.get(digest, _NOT_SCORED)) != _NOT_SCORED:
            class_mapping[name] = None if choice == _NO_CLASS else choice
    return class_mapping


def _read_choices() -> dict[str, int]:
    items = re.findall("([0-9a-f]{8}):(-?[0-9]{1,9})", settings.CLASS_CHOICES.value)
    return {digest: int(option) for digest, option in items}


def _render_menu(digest: str, options: list[int], choice: int, labels: Sequence[str]) -> None:
    def format_option(option: int) -> str:
        special_texts = {_NOT_SCORED: "not scored", _NO_CLASS: "none of the classes"}
        return special_texts.get(option) or f"{labels[option]} #{option}"

    menu_key = f"{settings.CLASS_CHOICES.key} {digest}"
    widget_key = get_settings_store().assign_widget_key(menu_key, str(choice), "")

    def on_change() -> None:
        _store_choice(widget_key, digest)

    st.selectbox(
        "The model's class",
        options,
        options.index(choice),
        format_option,
        key=widget_key,
        on_change=on_change,
        label_visibility="collapsed",
    )
    if _store_choice(widget_key, digest):  # no callback fires for a change sent while unmounted
        st.rerun()


def _store_choice(widget_key: str, digest: str) -> bool:
    """Copy the menu's value to `settings.CLASS_CHOICES`, and return True if it changed."""
    choice = st.session_state.get(widget_key)
    if choice is None or not get_settings_store().record_widget_value(widget_key, str(choice), ""):
        return False
    choices = _read_choices() | {digest: choice}
    items = [f"{key}:{option}" for key, option in choices.items() if option != _NOT_SCORED]
    get_settings_store().set_value(settings.CLASS_CHOICES.key, ",".join(items) or None)
    return True
