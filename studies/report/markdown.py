"""Markdown helpers, for the table files and the dashboard's notes."""

import re
from collections.abc import Iterable, Sequence

from pipelines.core.errors import sanitize_text


def escape_markdown(text: str) -> str:
    """Escape inline markup and a leading list marker, so that `text` is rendered literally."""
    escaped_text = re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", sanitize_text(text).strip())
    return re.sub(r"^(\d*)([-+.)])(?= )", r"\1\\\2", escaped_text)


def join_table_rows(rows: Iterable[Sequence[str]]) -> str:
    """Join escaped cells into a table. The second row must be the alignment row."""
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
