"""PNG export: resvg rasterizes the SVG export."""

import io
import warnings

import numpy as np
import resvg_py
from PIL import Image

from vitviz.image_export.fonts import FONT_DIRECTORY, UNASSIGNED_CHARACTER, get_character_width
from vitviz.image_export.svg import PIXEL_RATIO

_CELL_SIZE_PX = 24


def render_png(svg: str) -> bytes:
    """Return `svg` as a PNG. System fonts are loaded only if the bundled fonts lack a character."""
    characters = sorted(
        character
        for character in set(svg)
        if not character.isascii() and get_character_width(character) is None
    )
    if missing_characters := characters and _find_missing_characters(characters):
        warnings.warn(
            f"No installed font has the characters {''.join(missing_characters)!r}, so the PNG "
            "has boxes in their place. Install a font for them, or save the figure as .svg.",
            stacklevel=3,
        )
    return _rasterize_svg(svg, PIXEL_RATIO, uses_system_fonts=bool(characters))


def _rasterize_svg(svg: str, zoom: int, uses_system_fonts: bool) -> bytes:
    return resvg_py.svg_to_bytes(
        svg, zoom=zoom, font_dirs=[str(FONT_DIRECTORY)], skip_system_fonts=not uses_system_fonts
    )


def _find_missing_characters(characters: list[str]) -> list[str]:
    """Return the `characters` that resvg draws as a missing-glyph box, even with system fonts."""
    text_elements = [
        f'<text x="4" y="{(index + 0.75) * _CELL_SIZE_PX}">{character}</text>'
        for index, character in enumerate([UNASSIGNED_CHARACTER, *characters])
    ]
    svg = (
        '<svg xmlns="http://www.w3.org/2000/svg" font-family="Liberation Sans" font-size="12" '
        f'width="{_CELL_SIZE_PX}" height="{len(text_elements) * _CELL_SIZE_PX}">'
        f"{''.join(text_elements)}</svg>"
    )
    pixels = np.asarray(Image.open(io.BytesIO(_rasterize_svg(svg, 1, uses_system_fonts=True))))
    box_cell, *cells = np.split(pixels, len(text_elements))
    return [character for character, cell in zip(characters, cells) if (cell == box_cell).all()]
