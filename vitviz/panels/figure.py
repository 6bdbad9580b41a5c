"""The figure container: panels on a 12-column grid, with notebook display and file export."""

import os
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path

from vitcore.errors import InputError
from vitcore.validation import describe_value
from vitviz import html_export
from vitviz.formatting import make_file_stem
from vitviz.panels.panel import Panel, Stack, Text, resolve_text
lazy from vitviz import image_export


@dataclass(frozen=True, repr=False)
class Figure:
    panels: list[Panel | Stack]
    _: KW_ONLY
    selections: dict[str, int] = field(default_factory=dict)  # initial index of each selection
    model: str = ""
    subject: Text = ""  # the layer or class shown
    conditions: str = ""  # other settings that affect the result, printed in an exported image
    definitions: dict[str, str] = field(default_factory=dict)  # glossary of caption terms

    @property
    def name(self) -> str:
        return ", ".join(filter(None, [self.model, resolve_text(self.subject, self.selections)]))

    @property
    def leaf_panels(self) -> list[Panel]:
        """Return all panels, with stacks flattened."""
        panel_groups = (
            panel_or_stack.panels if isinstance(panel_or_stack, Stack) else (panel_or_stack,)
            for panel_or_stack in self.panels
        )
        return [panel for panel_group in panel_groups for panel in panel_group]

    def __repr__(self) -> str:
        return f"Figure({self.name!r})"

    def _repr_html_(self) -> str:
        return html_export.build_html_fragment(self)

    def save(self, path: str | os.PathLike[str] = ".") -> Path:
        """Write an .html, .svg or .png file, as the suffix of `path` says, and return its path.

        If `path` is a directory, the file is HTML, and its name is derived from `name`.
        """
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"path must be a file or directory path, not {describe_value(path)}.")
        output_path = Path(path).expanduser()
        if output_path.is_dir() or str(path).endswith(("/", os.sep)):
            output_path /= f"{make_file_stem(self.name)}.html"
        figure = replace(self, panels=[_remove_hints(panel) for panel in self.panels])
        match output_path.suffix.lower():
            case ".html" | ".htm":
                content = html_export.build_html_page(self.name, figure).encode(errors="replace")
            case ".svg":
                content = _build_svg(figure).encode()
            case ".png":
                content = image_export.render_png(_build_svg(figure))
            case _:
                raise InputError(
                    f"path is {str(path)!r}; expected a directory, or a file name that ends in "
                    ".html, .svg or .png."
                )
        output_path.parent.mkdir(parents=True, exist_ok=True)
        output_path.write_bytes(content)
        return output_path


def _build_svg(figure: Figure) -> str:
    panels = [item for item in figure.panels if isinstance(item, Stack) or item.is_in_saved_image]
    return image_export.build_svg(figure.name, replace(figure, panels=panels))


def _remove_hints(panel: Panel | Stack) -> Panel | Stack:
    if isinstance(panel, Stack):
        return replace(panel, panels=tuple(replace(child, hint="") for child in panel.panels))
    return replace(panel, hint="")
