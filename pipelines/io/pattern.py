"""Extracting fields from a path with a pattern such as `{room}/{subject}/{label}_{take}.csv`."""

import re
import string

from pipelines.core.errors import InputError

BACKREFERENCED_FIELDS = ("label", "subject")
"""Where one of these occurs twice in a pattern, both occurrences must match the same text."""


class PathPattern:
    """A case-insensitive pattern, in which `{name}` and `*` each match within one path component.

    Only `{label}` is greedy, so `{subject}_{label}_{take}` finds the label `sit_down` in `ann_sit_down_2`.
    """

    def __init__(self, pattern: str) -> None:
        try:
            tokens = list(string.Formatter().parse(pattern.replace("\\", "/").removeprefix("./")))
        except ValueError:
            raise InputError(
                f"`pattern` {pattern!r} has an unpaired brace: write it as '{{label}}_{{take}}.csv'"
            ) from None
        self._field_names: list[str] = []
        regex = ""
        for literal, field_name, _, _ in tokens:
            follows_field = bool(regex) and not literal
            regex += re.escape(literal).replace(r"\*", "[^/]*?")
            if field_name is not None:
                regex += self._register_field(field_name, follows_field)
        self._regex = re.compile(regex, re.IGNORECASE)

    def match_path(self, path: str) -> dict[str, str] | None:
        """Return the value of each named field, or None if the path does not match."""
        match = self._regex.fullmatch(path)
        return None if match is None else dict(zip(self._field_names, match.groups(), strict=True))

    def _register_field(self, name: str, follows_field: bool) -> str:
        """Return the field's regex. Groups are named by index, because a field's name need not be an identifier."""
        value_regex = "[^/]+" if name == "label" else "[^/]+?"
        if follows_field:
            # Of two adjacent fields, as in `walk12`, the second is the trailing number.
            value_regex = r"(?<!\d)\d+"
        if name and name not in self._field_names:
            self._field_names.append(name)
            return f"(?P<field{self._field_names.index(name)}>{value_regex})"
        if name in BACKREFERENCED_FIELDS:
            return f"(?P=field{self._field_names.index(name)})"
        return value_regex
