"""Finding a table's header among its first rows, or detecting that it has none."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import mode

from pipelines.data.recording import NotARecordingError
from pipelines.io.readers.tabular.columns import ColumnMapping, match_columns

HEADER_SEARCH_ROWS = 100
NUMERIC_CELL = re.compile(r"\s*[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?\s*")
MAX_NUMBER_LENGTH = 50
MIN_NUMERIC_CELLS = 3

type Cells = Sequence[str]
type NameFiller = Callable[[Cells], Cells]
"""Returns a header's names with the blank ones filled in, where another source has them."""


@dataclass(frozen=True)
class TableHeader:
    names: Cells
    mapping: ColumnMapping
    row_index: int
    """Of the header, or of the first data row if the file has no header."""
    is_in_file: bool = True

    @property
    def first_data_row(self) -> int:
        return self.row_index + 1 if self.is_in_file else self.row_index


def find_header(rows: Iterable[Cells], column_options: Sequence[str], fill_names: NameFiller = list) -> TableHeader:
    """Return the first row that names the columns of a point cloud. Titles and notes may precede it.

    A table of numbers without such a row gets its columns from `fill_names` or from positions in `column_options`.
    """
    nonempty_rows = ((index, row) for index, row in enumerate(islice(rows, HEADER_SEARCH_ROWS)) if count_cells(row))
    data_row_widths: dict[int, int] = {}
    # The widest rejected row is the most likely header, so its error is the one to report.
    max_rejected_width = 0
    rejection = NotARecordingError("is empty: record or copy it again")
    for row_index, row in nonempty_rows:
        if _is_data_row(row, can_be_header=not data_row_widths):
            data_row_widths[row_index] = count_cells(row)
            continue
        try:
            mapping = match_columns(row, column_options)
        except NotARecordingError as error:
            width = sum(map(bool, row))
            if width > max_rejected_width:
                max_rejected_width = width
                rejection = error
            continue
        if _has_unnamed_column(row, nonempty_rows):
            names = fill_names(row)
            return TableHeader(names, match_columns(names, column_options), row_index)
        return TableHeader(row, mapping, row_index)
    # A text row over half as wide as the data is a header with the wrong names, and not a title.
    if not data_row_widths or 2 * max_rejected_width > mode(data_row_widths.values()):
        raise rejection
    return _build_implicit_header(data_row_widths, column_options, fill_names)


def count_cells(row: Cells) -> int:
    """Return the number of cells, excluding trailing blank ones."""
    return max((index + 1 for index, cell in enumerate(row) if cell.strip()), default=0)


def _is_data_row(row: Cells, can_be_header: bool) -> bool:
    numbers = [cell.strip() for cell in row if NUMERIC_CELL.fullmatch(cell[:MAX_NUMBER_LENGTH])]
    # pandas gives unnamed columns the headers 0, 1, 2 and so on.
    if can_be_header and numbers == [str(index) for index in range(len(numbers))]:
        return False
    return len(numbers) >= MIN_NUMERIC_CELLS and 2 * len(numbers) >= sum(map(bool, row))


def _has_unnamed_column(header: Cells, following_rows: Iterator[tuple[int, Cells]]) -> bool:
    """Return whether a blank name has a value below it. A header whose only blank is the first has an index column."""
    if all(name.strip() for name in header[1:]):
        return False
    _, first_row = next(following_rows, (0, ()))
    return any(cell.strip() and not name.strip() for name, cell in zip(header, first_row, strict=False))


def _build_implicit_header(
    data_row_widths: dict[int, int], column_options: Sequence[str], fill_names: NameFiller
) -> TableHeader:
    column_count = mode(data_row_widths.values())
    names = fill_names([""] * column_count)
    first_row_index = next(index for index, width in data_row_widths.items() if width == column_count)
    try:
        return TableHeader(names, match_columns(names, column_options), first_row_index, is_in_file=False)
    except NotARecordingError:
        raise NotARecordingError(
            f"has no header: name its {column_count:,} columns by their positions from 1, "
            "with `columns` frame=N, x=N, y=N and z=N, or read it with a custom `reader`"
        ) from None
