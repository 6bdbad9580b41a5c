"""The `Setting` base class and the scalar settings, with widgets. `SettingsStore` holds values."""

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, Self

import streamlit as st

from vitui.app.state.coordinates import PatchCoordinates
from vitui.app.state.session_state import get_session_state, get_settings_store

_INTEGER_PATTERN = "[0-9]{1,99}"


def serialize_value(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


@dataclass(frozen=True)
class Setting[T]:
    key: str  # also the URL query key
    label: str
    default: T
    help_text: str = field(default="", kw_only=True)  # the widget's tooltip
    # The settings whose displayed defaults become choices when the user changes this widget
    kept_settings: tuple[Setting[Any], ...] = field(default=(), kw_only=True)
    is_image_specific: ClassVar[bool] = False  # if True, it is reset when the image changes

    @property
    def value(self) -> T:
        return self._read_value(self.default)

    def set_value(self, value: T) -> None:
        get_settings_store().set_value(self.key, serialize_value(value))

    def reset_value(self) -> None:
        get_settings_store().set_value(self.key, None)

    def bind_coordinates(self, coordinates: PatchCoordinates) -> Self:
        """Remap an image-specific value to `coordinates`, and return this setting."""
        if self.is_image_specific:
            get_settings_store().remap_value(self.key, coordinates, self._remap_text)
        return self

    def bind_scope(self, **scope: Hashable) -> None:
        """Reset the value if an item of `scope`, the data that it refers to, has changed."""
        get_settings_store().bind_scope(self.key, scope)

    def _remap_text(
        self, serialized_value: str, source: PatchCoordinates, target: PatchCoordinates
    ) -> str | None:
        """Return `serialized_value` converted from `source` to `target`. None resets."""
        return serialized_value

    def _parse_text(self, serialized_value: str) -> Any:
        return serialized_value

    def _read_value(self, default: T, is_valid: Callable[[T], bool] = lambda value: True) -> T:
        """Return the stored value, or `default` if it is unset. Reset an invalid value.

        A URL or a model change can leave a value that fails parsing or `is_valid`.
        """
        serialized_value = get_settings_store().serialized_values.get(self.key)
        if serialized_value is None:
            return default
        value = self._parse_text(serialized_value)
        if value is not None and is_valid(value):
            return value
        self.reset_value()
        return default

    def _bind_widget(self, render_widget: Callable[..., Any], value: T, **options: Any) -> T:
        """Call `render_widget` with a key, a change callback and `options`, and return `value`."""
        format_text = options.get("format_func", serialize_value)
        widget_key = get_settings_store().assign_widget_key(
            self.key, serialize_value(value), format_text(value)
        )
        store_value = partial(self._store_widget_value, widget_key, format_text)
        help_options = {"help": self.help_text} if self.help_text else {}
        render_widget(key=widget_key, on_change=store_value, **help_options, **options)
        if store_value():  # no callback fires for a change sent while the widget was unmounted
            st.rerun()
        return value

    def _store_widget_value(self, widget_key: str, format_text: Callable[[T], str]) -> bool:
        """Copy the widget's value to the store, and return True if it changed."""
        value, store = st.session_state.get(widget_key), get_settings_store()
        if value is None:
            return False
        serialized_value = serialize_value(value)
        if has_changed := store.record_widget_value(
            widget_key, serialized_value, format_text(value)
        ):
            store.set_value(self.key, serialized_value)
            for setting in self.kept_settings:
                store.confirm_widget_value(setting.key)
        return has_changed


@dataclass(frozen=True)
class BoolSetting(Setting[bool]):
    def render_toggle(self, default: bool | None = None) -> bool:
        value = self._read_value(self.default if default is None else default)
        return self._bind_widget(partial(st.toggle, self.label, value), value)

    def _parse_text(self, serialized_value: str) -> bool | None:
        return {"true": True, "false": False}.get(serialized_value.lower())


@dataclass(frozen=True)
class IntSetting(Setting[int]):
    min_value: int = 0
    max_value: int = 9999

    def render_input(
        self,
        max_value: int | None = None,
        default: int | None = None,
        min_value: int | None = None,
        step: int = 1,
    ) -> int:
        min_value, max_value, value = self._resolve_range(min_value, max_value, default)
        render_widget = partial(st.number_input, self.label, min_value, max_value, value, step)
        return self._bind_widget(render_widget, value, width=130)

    def get_bounded_value(self, default: int, max_value: int) -> int:
        """Return the value, or `default` if it is unset or out of range. Render no widget."""
        *_, value = self._resolve_range(None, max_value, default)
        return value

    def render_slider(
        self, max_value: int, default: int | None = None, min_value: int | None = None
    ) -> int:
        min_value, max_value, value = self._resolve_range(min_value, max_value, default)
        if max_value == min_value:  # st.slider rejects an empty range
            return max_value
        return self._bind_widget(partial(st.slider, self.label, min_value, max_value, value), value)

    def _resolve_range(
        self, min_value: int | None, max_value: int | None, default: int | None
    ) -> tuple[int, int, int]:
        """Return the effective minimum, maximum and value. None selects the field."""
        effective_min_value = self.min_value if min_value is None else min_value
        effective_max_value = (
            self.max_value if max_value is None else max(effective_min_value, max_value)
        )
        default = self.default if default is None else default
        default = min(max(default, effective_min_value), effective_max_value)
        value = self._read_value(
            default, lambda value: effective_min_value <= value <= effective_max_value
        )
        return effective_min_value, effective_max_value, value

    def _parse_text(self, serialized_value: str) -> int | None:
        return int(serialized_value) if re.fullmatch(_INTEGER_PATTERN, serialized_value) else None


@dataclass(frozen=True)
class ClickedIndexSetting(IntSetting):
    """An index setting that distinguishes a click from a value loaded from the URL."""

    def set_value(self, value: int) -> None:
        super().set_value(value)
        get_session_state().clicked_setting_keys.add(self.key)

    def consume_click(self) -> bool:
        """Return True if `set_value` was called since the previous call."""
        clicked_keys = get_session_state().clicked_setting_keys
        was_clicked = self.key in clicked_keys
        clicked_keys.discard(self.key)
        return was_clicked


@dataclass(frozen=True)
class TextLabelsSetting(Setting[str]):
    """A comma-separated list of labels."""

    MAX_LABELS: ClassVar[int] = 20
    _MAX_CHARACTERS: ClassVar[int] = 1000

    @staticmethod
    def split_labels(serialized_value: str) -> tuple[str, ...]:
        """Return the distinct, non-empty labels in `serialized_value`, in order."""
        labels = (label.strip() for label in re.split("[,，、]", serialized_value))
        return tuple(dict.fromkeys(label for label in labels if label))

    def render_input(self) -> None:
        render_widget = partial(st.text_input, self.label, self.value)
        self._bind_widget(render_widget, self.value, max_chars=self._MAX_CHARACTERS)

    def _parse_text(self, serialized_value: str) -> str:
        return re.sub(r"[\r\n]", " ", serialized_value[: self._MAX_CHARACTERS])


@dataclass(frozen=True)
class ChoiceSetting(Setting[str]):
    options: tuple[str, ...] = ()

    def get_valid_option(self, options: Sequence[str] = (), default: str = "") -> str:
        """Return the value, or `default` if it is not in `options`. Empty selects the field."""
        options = options or self.options
        default = default or (self.default if self.default in options else options[0])
        return self._read_value(default, lambda option: option in options)

    def render_selectbox(
        self, options: Sequence[str] = (), default: str = "", **widget_options: Any
    ) -> str:
        """Render a menu. A `format_func` must return a distinct text for each option."""
        options, value = options or self.options, self.get_valid_option(options, default)
        render_widget = partial(st.selectbox, self.label, options, options.index(value))
        return self._bind_widget(render_widget, value, **widget_options)

    def render_buttons(
        self, options: Sequence[str] = (), default: str = "", **widget_options: Any
    ) -> str:
        value = self.get_valid_option(options, default)
        render_widget = partial(st.segmented_control, self.label, options or self.options)
        return self._bind_widget(
            render_widget, value, default=value, required=True, **widget_options
        )

    def render_tabs(self) -> str:
        """Render an empty tab bar, and return the selected tab. The caller renders its content."""
        value = self.get_valid_option()
        get_settings_store().record_widget_options(self.key, self.options)

        def render_widget(key: str, **widget_options: Any) -> None:
            st.session_state.setdefault(key, value)  # `default=` would change the widget's ID
            st.tabs(self.options, key=key, **widget_options)

        return self._bind_widget(render_widget, value)


@dataclass(frozen=True)
class ClassSetting(ChoiceSetting):
    """A class selection, which is reset when the image changes."""

    is_image_specific = True
