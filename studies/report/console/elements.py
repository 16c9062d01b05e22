"""Rich elements for text from users' files, which must be interpreted neither as markup nor as control sequences."""

from collections.abc import Iterable, Mapping, Sequence

from rich import box
from rich.table import Table
from rich.text import Text

from pipelines.core.errors import sanitize_text


def render_line(text: str, style: str = "") -> Text:
    return Text(sanitize_text(text), style, overflow="fold")


def render_unwrapped_line(text: str) -> Text:
    """Return a line that is never wrapped, so that a path in it can be copied."""
    return Text(sanitize_text(text), no_wrap=True, overflow="ignore")


def render_warnings(warnings: Iterable[str]) -> list[Text]:
    return [render_line(f"Warning: {warning}", "yellow") for warning in warnings]


def render_fields(fields: Mapping[str, str]) -> Table:
    """Return two columns: bold labels, and their values."""
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold")
    grid.add_column(overflow="fold")
    for label, value in fields.items():
        grid.add_row(render_line(label), render_line(value))
    return grid


def render_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """Return a table whose first column names the row. Floats get four significant digits, and None is blank."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    add_columns(table, header)
    for row in rows:
        table.add_row(*(render_line(_format_value(value)) for value in row))
    return table


def add_columns(table: Table, header: Sequence[str]) -> None:
    """Add a left-aligned column for the rows' names, and right-aligned ones after it."""
    for index, name in enumerate(header):
        table.add_column(render_line(name), justify="right" if index else "left", overflow="fold")


def _format_value(value: object) -> str:
    if value is None:
        return ""
    return f"{value:.4g}" if isinstance(value, float) else str(value)
