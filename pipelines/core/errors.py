"""The exception for invalid input, and escaping for text that comes from a user's files."""

import re
from collections.abc import Collection


class InputError(ValueError):
    """An invalid option, file or argument. The message is one line that gives the cause and the remedy.

    Example:
        >>> import millitune
        >>> try:
        ...     millitune.Source("recordings", fps=0)
        ... except millitune.InputError as error:
        ...     print(error)
        `fps` must be from 0.1 to 500 frames per second, not 0
    """


def validate_choice(kind: str, name: str, choices: Collection[str]) -> None:
    """Raise an `InputError` that lists `choices`, unless `name` is one of them."""
    if name not in choices:
        raise InputError(f"unknown {kind} {name!r}: choose from {', '.join(choices)}")


def sanitize_text(text: str) -> str:
    """Replace line breaks and other control characters with spaces."""
    return "".join(character if character.isprintable() else " " for character in text)


def escape_spreadsheet_text(text: str) -> str:
    """Prefix an apostrophe wherever a spreadsheet would parse a formula.

    That includes the position after a semicolon, which is the cell separator in some locales.
    """
    return re.sub(r'(^|;)(?=[ "]*[=+\-@])', r"\1'", sanitize_text(text))
