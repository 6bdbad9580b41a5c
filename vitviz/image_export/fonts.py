"""Metrics of the bundled fonts, which make an export independent of the installed ones."""

from functools import cache
from pathlib import Path

from PIL import ImageFont

FONT_DIRECTORY = Path(__file__).parents[1] / "static" / "fonts"
UNASSIGNED_CHARACTER = "\U0010fffd"  # fonts draw their missing-glyph box for it
_FILE_NAMES_BY_FACE = {
    "regular": "LiberationSans-Regular.ttf",
    "bold": "LiberationSans-Bold.ttf",
    "code": "LiberationMono-Regular.ttf",
}
_CJK_FILE_NAME = "DroidSansFallback.ttf"
_FONT_SIZE_PX = 256  # advances are rounded to pixels


def get_character_width(character: str, font_face: str = "regular") -> float | None:
    """Return the advance of `character` in em, or None if no bundled font has a glyph for it."""
    for file_name in (_FILE_NAMES_BY_FACE[font_face], _CJK_FILE_NAME):
        font = _load_font(file_name)
        if _get_metrics(font, character) != _get_metrics(font, UNASSIGNED_CHARACTER):
            return font.getlength(character) / _FONT_SIZE_PX
    return None


@cache
def _load_font(file_name: str) -> ImageFont.FreeTypeFont:
    return ImageFont.FreeTypeFont(
        FONT_DIRECTORY / file_name, _FONT_SIZE_PX, layout_engine=ImageFont.Layout.BASIC
    )


def _get_metrics(font: ImageFont.FreeTypeFont, character: str) -> tuple[float, ...]:
    """Return the advance and bounding box. Pillow does not expose a font's character map."""
    return font.getlength(character), *font.getbbox(character)
