"""Escaping of users' text for Matplotlib's font."""

import re
import sys
from functools import cache

from matplotlib import font_manager

from pipelines.core.errors import sanitize_text

ESCAPE_SEQUENCE = re.compile(r"\\(?:u[0-9a-f]{4}|U[0-9a-f]{8})")


def escape_missing_glyphs(text: str) -> str:
    """Replace each character that the font lacks, and would draw as a box, with its Python escape sequence."""
    code_points = _get_code_points()
    return "".join(
        character if ord(character) in code_points else ascii(character)[1:-1] for character in sanitize_text(text)
    )


def restore_missing_glyphs(text: str) -> str:
    """Undo `escape_missing_glyphs`, for a browser, which can fall back on other fonts."""

    def restore_character(match: re.Match[str]) -> str:
        code_point = int(match[0][2:], 16)
        was_escaped = code_point <= sys.maxunicode and code_point not in _get_code_points()
        return chr(code_point) if was_escaped and chr(code_point).isprintable() else match[0]

    return ESCAPE_SEQUENCE.sub(restore_character, text)


@cache
def _get_code_points() -> frozenset[int]:
    font_path = font_manager.findfont(font_manager.FontProperties())
    return frozenset(font_manager.get_font(font_path).get_charmap())
