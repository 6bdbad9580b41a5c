"""The single source of a session's setting values. The URL, widgets and figures mirror it."""

import secrets
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field

import streamlit as st

from vitui.app.state.coordinates import PatchCoordinates
from vitui.app.state.history import History

RemapFunction = Callable[[str, PatchCoordinates, PatchCoordinates], str | None]
_MAX_GENERATIONS = 20


@dataclass
class SettingsStore:
    serialized_values: dict[str, str] = field(default_factory=dict)  # chosen values only
    url_keys: tuple[str, ...] = ()  # the setting keys of the sidebar and the current page
    store_id: str = field(default_factory=secrets.token_hex)
    history: History = field(default_factory=History)
    _widget_generations: Counter[str] = field(default_factory=Counter)  # by setting key
    _widget_options: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # By widget key, including replaced widgets: the serialized value and its displayed text
    _widget_values: dict[str, tuple[str, str]] = field(default_factory=dict)
    # By setting key: the coordinates of the last read
    _current_coordinates: dict[str, PatchCoordinates] = field(default_factory=dict)
    # By setting key: the value and coordinates of the last write
    _original_values: dict[str, tuple[str, PatchCoordinates]] = field(default_factory=dict)
    _scopes: dict[str, dict[str, Hashable]] = field(default_factory=dict)  # by setting key
    _has_written_url: bool = False

    def set_value(self, setting_key: str, serialized_value: str | None) -> None:
        self._write_text(setting_key, serialized_value)
        self._original_values.pop(setting_key, None)
        if serialized_value is not None and setting_key in self._current_coordinates:
            self._original_values[setting_key] = (
                serialized_value,
                self._current_coordinates[setting_key],
            )

    def load_query_params(
        self, query_params: Mapping[str, str], setting_keys: Iterable[str]
    ) -> None:
        """Set each of `setting_keys` from `query_params`. Reset the keys that it lacks."""
        for setting_key in setting_keys:
            self._current_coordinates.pop(setting_key, None)
            self._scopes.pop(setting_key, None)
            self.set_value(setting_key, query_params.get(setting_key))

    def bind_scope(self, setting_key: str, scope: dict[str, Hashable]) -> None:
        previous_scope = self._scopes.setdefault(setting_key, {})
        if any(previous_scope.get(name, value) != value for name, value in scope.items()):
            self.set_value(setting_key, None)
        previous_scope |= scope

    def remap_value(
        self, setting_key: str, coordinates: PatchCoordinates, remap_text: RemapFunction
    ) -> None:
        """Convert the value of `setting_key` to `coordinates`, or reset it if the image changed.

        Conversion always starts from the original value, so rounding errors do not accumulate.
        """
        self._current_coordinates[setting_key] = coordinates
        if setting_key not in self._original_values:  # the value is from the URL, or is the default
            self.set_value(setting_key, self.serialized_values.get(setting_key))
            return
        original_value, original_coordinates = self._original_values[setting_key]
        if original_coordinates.image_key != coordinates.image_key:
            self.set_value(setting_key, None)
        elif original_coordinates == coordinates:
            self._write_text(setting_key, original_value)
        else:
            self._write_text(
                setting_key, remap_text(original_value, original_coordinates, coordinates)
            )

    def get_original_value(self, setting_key: str) -> tuple[str, PatchCoordinates] | None:
        return self._original_values.get(setting_key)

    @property
    def query_params(self) -> dict[str, str]:
        return {
            setting_key: self.serialized_values[setting_key]
            for setting_key in self.url_keys
            if setting_key in self.serialized_values
        }

    def update_url(self) -> None:
        """Give Streamlit `query_params`, for a hosting frame's URL and for a restarted server.

        After the first write, none is skipped, since the browser's copy may lag `st.query_params`.
        """
        self._has_written_url |= self.query_params != st.query_params.to_dict()
        if self._has_written_url:
            st.query_params.from_dict(self.query_params)

    def assign_widget_key(self, setting_key: str, serialized_value: str, text: str) -> str:
        """Return the key of a widget that displays `text` for `serialized_value`.

        The browser resends all widget values in every message, so a widget updated by the server
        would report its stale value as a change. A new key replaces the widget instead.
        """
        widget_value = serialized_value, text
        if self._widget_values.get(self._get_widget_key(setting_key), widget_value) != widget_value:
            self._widget_generations[setting_key] += 1
            self._widget_values.pop(self._get_widget_key(setting_key, -_MAX_GENERATIONS), None)
        widget_key = self._get_widget_key(setting_key)
        self._widget_values[widget_key] = widget_value
        return widget_key

    def record_widget_options(self, setting_key: str, options: tuple[str, ...]) -> None:
        """Assign a new widget key if `options` changed, because Streamlit then resets the value."""
        if self._widget_options.setdefault(setting_key, options) != options:
            self._widget_options[setting_key] = options
            self._widget_generations[setting_key] += 1

    def record_widget_value(self, widget_key: str, serialized_value: str, text: str) -> bool:
        """Record `serialized_value` for `widget_key`, and return True if it changed.

        Streamlit also fires callbacks for unchanged values.
        """
        if self._widget_values.get(widget_key, [serialized_value])[0] == serialized_value:
            return False
        self._widget_values[widget_key] = serialized_value, text
        return True

    def confirm_widget_value(self, setting_key: str, widget_key: str = "") -> None:
        """Store the default that `widget_key`, or else the current widget, displays."""
        widget_value = self._widget_values.get(widget_key or self._get_widget_key(setting_key))
        if widget_value and setting_key not in self.serialized_values:
            self.set_value(setting_key, widget_value[0])

    def get_widget_text(self, setting_key: str) -> str:
        return self._widget_values[self._get_widget_key(setting_key)][1]

    def get_acknowledged_values(self) -> dict[str, object]:
        """Return the widget and setting values. The browser dims the page until they match."""
        widget_states = {
            setting_key: {"key": widget_key, "text": self._widget_values[widget_key][1]}
            for setting_key in self.url_keys
            if (widget_key := self._get_widget_key(setting_key)) in self._widget_values
        }
        return {"widgets": widget_states, "values": self.serialized_values.copy()}

    def _get_widget_key(self, setting_key: str, generation_offset: int = 0) -> str:
        generation = self._widget_generations[setting_key] + generation_offset
        return f"{setting_key}--{generation}" if generation else setting_key

    def _write_text(self, setting_key: str, serialized_value: str | None) -> None:
        if serialized_value is None:
            self.serialized_values.pop(setting_key, None)
        else:
            self.serialized_values[setting_key] = serialized_value
