"""The types of a question and of its computed verdict. All texts are plain text."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from vitui.app.state.setting_types import serialize_value

type SettingValues = Mapping[Any, object]  # by setting; None resets


@dataclass(frozen=True)
class Verdict:
    option_index: int
    measurement: str  # the values that select the option, rounded as the page displays them
    explanation: str
    tied_indices: tuple[int, ...] = ()  # other options that are equally correct


@dataclass(frozen=True)
class Target:
    """The part of the page that displays a result."""

    figure_name: str  # as passed to `render_figure`
    panel_text: str = ""  # a substring of one panel's title or `alt`; empty for the whole figure
    is_result_last: bool = False  # if True, a panel taller than the viewport shows its end


@dataclass(frozen=True)
class Question:
    """A multiple-choice question. Constructing one must run no job."""

    name: str  # in the URL; unique across pages
    prompt: str
    options: tuple[str, ...]
    # Every setting that the result depends on, except the sidebar's. Callable if it needs a job.
    setting_values: SettingValues | Callable[[], SettingValues]
    target: Target
    # Called after the page has rendered with `setting_values`, so that its jobs are cached.
    # It returns a status message instead if the page does not have the result yet.
    compute_verdict: Callable[[], Verdict | str]
    requires_training: bool = False  # if True, the explanations apply only to trained weights

    def serialize_settings(self) -> dict[str, str | None]:
        """Return `setting_values` as the store holds them, by setting key."""
        values = self.setting_values() if callable(self.setting_values) else self.setting_values
        return {
            setting.key: None if value is None else serialize_value(value)
            for setting, value in values.items()
        }
