"""Settings that hold lists of patch indices or swaps as text."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, ClassVar

import streamlit as st

from vitui.app.state.coordinates import PatchCoordinates
from vitui.app.state.error_box import render_error
from vitui.app.state.number_lists import (
    ParsedList,
    parse_patches,
    parse_ranges,
    parse_swaps,
    remove_patches,
)
from vitui.app.state.setting_types import Setting

_MAX_CHARACTERS = 6000
_MAX_LISTED_ERRORS = 5
_MAX_ENTRY_CHARACTERS = 30


@dataclass(frozen=True)
class IntListSetting(Setting[str]):
    """A list of integers, edited in a text input or extended by selections in a figure."""

    is_image_specific = True
    separator: ClassVar[str] = " "

    def append_values(self, indices: list[int]) -> None:
        serialized_value = self.value.strip()
        # The comma separates an incomplete entry, such as "5 -", from the first appended index.
        delimiter = ", " if re.search("[^0-9,]$", serialized_value) else " "
        extended_text = (
            f"{serialized_value}{delimiter}{self.separator.join(map(str, indices))}".strip()
        )
        if indices and len(extended_text) <= _MAX_CHARACTERS:
            self.set_value(extended_text)

    def render_errors(self, errors: Mapping[str, str]) -> None:
        """Render the `errors` of a `ParsedList` as plain text, since they contain user input."""
        if not errors:
            return
        error_lines = [
            f"“{_truncate_entry(entry)}” {reason}."
            for entry, reason in islice(errors.items(), _MAX_LISTED_ERRORS)
        ]
        if omitted_error_count := len(errors) - len(error_lines):
            error_lines.append(f"And {omitted_error_count:,} more.")
        render_error(f"These entries in **{self.label}** are left out.", "\n".join(error_lines))

    def _render_text_input(self, **widget_options: Any) -> str:
        value = self._read_value(
            "", lambda serialized_value: len(serialized_value) <= _MAX_CHARACTERS
        )
        render_widget = partial(st.text_input, self.label, value, max_chars=_MAX_CHARACTERS)
        return self._bind_widget(render_widget, value, **widget_options)

    def _parse_text(self, serialized_value: str) -> str:
        # A text input cannot hold these characters.
        return re.sub(r"[\r\n\0]", " ", serialized_value)


@dataclass(frozen=True)
class PatchListSetting(IntListSetting):
    """A list of patch indices, remapped to the same image region on a new grid."""

    def render_input(self, patch_count: int) -> ParsedList[int]:
        return parse_patches(self._render_text_input(placeholder="such as 3 7 10-12"), patch_count)

    def append_values(self, indices: list[int]) -> None:
        """Add the patches of a paint stroke. An erasing stroke holds `~index` for each patch."""
        if removed_indices := {~index for index in indices if index < 0}:
            if len(list_text := remove_patches(self.value, removed_indices)) <= _MAX_CHARACTERS:
                self.set_value(list_text)
            return
        index_ranges = parse_ranges(self.value).values
        new_indices = {
            patch_index
            for patch_index in indices
            if not any(patch_index in index_range for index_range in index_ranges)
        }
        super().append_values(sorted(new_indices))

    def _remap_text(
        self, serialized_value: str, source: PatchCoordinates, target: PatchCoordinates
    ) -> str | None:
        parsed_patches = parse_patches(serialized_value, source.grid.patch_count)
        source_indices = set(parsed_patches.values)
        target_text = " ".join(
            str(patch_index)
            for patch_index in range(target.grid.patch_count)
            if target.map_patch_index(source, patch_index) in source_indices
        )
        return ", ".join(filter(None, [target_text, *parsed_patches.errors])) or None


@dataclass(frozen=True)
class SwapListSetting(IntListSetting):
    """A list of piece index pairs, reset when the shape of the piece grid changes."""

    separator = "-"

    def render_input(self, piece_count: int) -> ParsedList[tuple[int, int]]:
        serialized_value = self._render_text_input(placeholder="such as 0-5", width=150)
        return parse_swaps(serialized_value, piece_count)

    def _remap_text(
        self, serialized_value: str, source: PatchCoordinates, target: PatchCoordinates
    ) -> str | None:
        return (
            serialized_value
            if _get_piece_grid_shape(source) == _get_piece_grid_shape(target)
            else None
        )


def _get_piece_grid_shape(coordinates: PatchCoordinates) -> tuple[int, int]:
    grid, piece_size = coordinates.grid, coordinates.piece_size
    return grid.row_count // piece_size, grid.column_count // piece_size


def _truncate_entry(entry: str) -> str:
    if len(entry) > _MAX_ENTRY_CHARACTERS:
        return f"{entry[:_MAX_ENTRY_CHARACTERS]}…"
    return entry
