"""Dividing a table that is wider than a printed page into several."""

from collections.abc import Sequence
from dataclasses import replace

from studies.report.tables import ReportTable, TableCell

PAGE_CHARACTERS = 116
"""The digits that fit across A4 or Letter at the print size of tables, and across the page's body on a screen."""
PADDING_CHARACTERS = 2
MAX_UNBROKEN_CHARACTERS = 14
"""A longer text may wrap at any character. No number is that long."""
WRAPPED_COLUMN_CHARACTERS = 18
INTERVAL_FONT_SCALE = 0.7


def split_table(table: ReportTable) -> list[ReportTable]:
    """Return tables that each fit a page and repeat the first column, and that together have every column."""
    name_width, *widths = map(_estimate_width, table.header, table.columns, strict=True)
    index_groups = [[0]]
    total_width = name_width
    for index, width in enumerate(widths, start=1):
        if total_width + width > PAGE_CHARACTERS:
            index_groups.append([0])
            total_width = name_width
        index_groups[-1].append(index)
        total_width += width
    first_table, *other_tables = map(table.select_columns, index_groups)
    return [first_table, *(replace(other, title=f"{table.title}, continued") for other in other_tables)]


def _estimate_width(header: str, cells: Sequence[TableCell]) -> float:
    """Return a column's width in characters. A header can wrap between its words."""
    widths = [
        *map(len, header.split()),
        *(max(len(cell.text), INTERVAL_FONT_SCALE * len(cell.interval)) for cell in cells),
    ]
    return min(max(widths, default=0), WRAPPED_COLUMN_CHARACTERS) + PADDING_CHARACTERS
