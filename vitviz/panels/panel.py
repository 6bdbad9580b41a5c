"""The panel base class, panel stacks and selection-dependent text.

A selection is a named index, such as "patch" or "layer", shared by all panels of a figure. Hovering
changes it, and the browser redraws every panel that uses it.
"""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from vitcore.arrays import Array


@dataclass(frozen=True)
class DynamicText:
    """Selection-dependent text: a list for one selection, or an array with one axis for each."""

    selection_names: tuple[str, ...]
    values: list[str] | Array
    decimal_count: int | None = None  # if set, `values` are numbers, formatted with this precision

    def get_value(self, selection_indices: dict[str, int]) -> str:
        value_index = tuple(
            selection_indices.get(selection_name, 0) for selection_name in self.selection_names
        )
        value = np.asarray(self.values)[value_index]
        return str(value) if self.decimal_count is None else f"{value:.{self.decimal_count}f}"


Text = str | tuple[str | DynamicText, ...]


def make_dynamic_text(selection_name: str, texts: list[str]) -> Text:
    """Return text that displays `texts[i]` when the selection `selection_name` has index `i`."""
    return (DynamicText((selection_name,), texts),)


def resolve_text(text: Text, selection_indices: dict[str, int]) -> str:
    return "".join(
        text_segment if isinstance(text_segment, str) else text_segment.get_value(selection_indices)
        for text_segment in text
    )


@dataclass(frozen=True)
class Panel:
    title: Text = ""
    _: KW_ONLY
    caption: Text = ""
    hint: str = ""  # usage instruction, omitted from exported files
    alt: str = ""
    detail_page: str = ""  # title of the app page that the panel links to
    is_code: bool = False  # whether the caption is formatted as code
    is_in_saved_image: bool = True  # if False, `Figure.save` omits it from an SVG or PNG
    column_span: int = 4  # of 12 columns
    mobile_span: int = 12  # `column_span` on a narrow viewport
    # Selections that require a server response; the panel is dimmed until it arrives.
    server_selections: tuple[str, ...] = ()
    scroll_trigger: str = ""  # selection whose change scrolls to this panel on a narrow viewport
    placeholder: Panel | None = None  # same class; drawn while `server_selections` are pending


@dataclass(frozen=True)
class Stack:
    """A vertical stack of panels."""

    panels: tuple[Panel, ...]
    _: KW_ONLY
    column_span: int = 4
    mobile_span: int = 12
    is_mobile_row: bool = False  # whether the layout is horizontal on a narrow viewport
