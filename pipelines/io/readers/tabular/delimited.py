"""CSV, TSV and other delimited text with one row per point."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from itertools import chain, islice
from pathlib import Path

import numpy as np

from pipelines.core.errors import InputError
from pipelines.core.ragged import XYZ
from pipelines.data.recording import NotARecordingError, Recording, translate_decoder_errors
from pipelines.data.source import Source
from pipelines.io.readers.tabular.cells import MAX_QUOTED_LENGTH, TEXT_DTYPE
from pipelines.io.readers.tabular.header import HEADER_SEARCH_ROWS, TableHeader, count_cells, find_header
from pipelines.io.readers.tabular.siblings import SiblingHeaders
from pipelines.io.readers.tabular.table import RowBlock, build_recordings_from_table, select_columns
from pipelines.io.readers.tabular.text import decode_text, iter_line_blocks

DELIMITERS = ",\t;| "
NUMERIC_LINE_DELIMITERS = "\t;|, "
"""In order of preference. In a line of numbers a comma may be a decimal mark, so it comes late."""
MAX_HEADER_LINE_LENGTH = 10_000
MAX_FIXABLE_LINES = 10
"""With more malformed lines than this, the error suggests a custom reader instead of an edit."""


def read_recordings(path: Path, source: Source, sibling_headers: SiblingHeaders) -> list[Recording]:
    blocks = read_line_blocks(path, source.encoding)
    first_lines: list[str] = []
    for block in blocks:
        first_lines += block
        if len(first_lines) > HEADER_SEARCH_ROWS:
            break
    fill_names = partial(sibling_headers.fill_names, path, partial(_read_header_names, source))
    header = find_header(map(split_line, first_lines), source.columns, fill_names)
    try:
        parser = _BodyParser(first_lines, header)
        row_blocks = parser.parse_blocks(chain([first_lines[header.first_data_row :]], blocks))
        return build_recordings_from_table(parser.names, row_blocks, header.mapping, parser.skipped)
    except InputError as error:
        if header.is_in_file or not any(header.names):
            raise
        # The names came from sibling files, so this file may be a table of something other than points.
        raise NotARecordingError(f"has no header, and does not match that of the other tables: {error}") from None


def read_line_blocks(path: Path, encoding: str) -> Iterator[list[str]]:
    """Return an iterator over blocks of lines, after checking that the file starts as text in `encoding`."""
    blocks = iter_line_blocks(path, encoding)
    first_block = next(blocks)
    if any("\0" in line for line in first_block[:HEADER_SEARCH_ROWS]):
        raise InputError(f"is not text in {encoding.upper()}: give its `encoding`, such as utf-16-le")
    return chain([first_block], blocks)


def split_line(line: str, delimiter: str | None = None) -> list[str]:
    """Split a line that may be a header into cells. By default the delimiter is detected from the line itself."""
    delimiter = delimiter or detect_delimiter(line)
    # `numpy.savetxt` writes its header as a comment.
    text = line[:MAX_HEADER_LINE_LENGTH].removeprefix("# ")
    return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])


def detect_delimiter(line: str) -> str:
    text = line[:MAX_HEADER_LINE_LENGTH]
    if re.match(r" *[+-]?\d", line):
        return next((delimiter for delimiter in NUMERIC_LINE_DELIMITERS if delimiter in text), ",")
    return _detect_header_delimiter(text)


# `csv.Sniffer` is slow, and the files of a dataset usually share one header.
@lru_cache(maxsize=64)
def _detect_header_delimiter(line: str) -> str:
    try:
        return csv.Sniffer().sniff(line, DELIMITERS).delimiter
    except csv.Error:
        return ","


def _read_header_names(source: Source, path: Path) -> tuple[str, ...]:
    """Return a sibling's column names, or none on any error. The error is reported when that file is read."""
    try:
        with path.open("rb") as file:
            text = decode_text(file.read(4 * MAX_HEADER_LINE_LENGTH), source.encoding)
        header = find_header(map(split_line, text.replace("\0", "").split("\n")), source.columns)
    except InputError, OSError:
        return ()
    return tuple(name.strip() for name in header.names)


class _BodyParser:
    """Parses the lines below the header into blocks of columns, ignoring blank lines and comments.

    Attributes:
        names: The header's names, padded or truncated to the number of cells that every row must have.
        skipped: The parts of the file that were not read. It is complete once `parse_blocks` is exhausted.
    """

    def __init__(self, first_lines: list[str], header: TableHeader) -> None:
        self._first_row = header.first_data_row
        self._delimiter = detect_delimiter(first_lines[header.row_index])
        self._is_aligned = self._delimiter == " " and _has_aligned_columns(
            first_lines[self._first_row : HEADER_SEARCH_ROWS], len(header.names)
        )
        self.names = self._resize_names(first_lines, header)
        self.skipped: list[str] = []
        self._numeric_indices, self._text_indices = select_columns(self.names, header.mapping)
        self._coordinate_indices = [
            index for role, index in header.mapping.indices.items() if role in XYZ and index in self._numeric_indices
        ]
        self._malformed_count = 0
        self._first_malformed_line = ""
        self._is_last_line_truncated = False

    def parse_blocks(self, line_blocks: Iterable[list[str]]) -> Iterator[RowBlock]:
        line_number = self._first_row + 1
        for lines in line_blocks:
            yield self._parse_with_numpy(lines) or self._parse_as_text(lines, line_number)
            line_number += len(lines)
        if self._malformed_count > MAX_FIXABLE_LINES:
            raise InputError(
                f"{self._first_malformed_line}, and {self._malformed_count - 1:,} more differ: "
                "read it with a custom `reader`"
            )
        # An interrupted recorder leaves a truncated last line. Any other malformed line is an error.
        if self._malformed_count == 1 and self._is_last_line_truncated:
            self.skipped.append("its last line, which is truncated")
        elif self._malformed_count:
            raise InputError(f"{self._first_malformed_line}: fix or remove it")

    def _resize_names(self, first_lines: list[str], header: TableHeader) -> list[str]:
        """Match the names to the first data row. Some recorders end the header, or every row, with a delimiter."""
        names = list(header.names)
        data_lines = (line for line in islice(first_lines, self._first_row, None) if re.match(r"[^#]*\d", line))
        first_line = next(data_lines, None)
        cells = self._split_cells(first_line) if first_line else names
        column_count = max(count_cells(names), len(cells), max(header.mapping.indices.values()) + 1)
        if count_cells(cells) > len(names):
            raise InputError(
                f"its header has {len(names)} cells and its first row has {column_count}: name every column, "
                "and if the decimal mark is a comma, separate cells with semicolons"
            )
        return names[:column_count] + [""] * (column_count - len(names))

    def _parse_with_numpy(self, lines: list[str]) -> RowBlock | None:
        """Parse on the fast path. Return None unless every row is complete and its numbers are unambiguous."""
        if not any(map(str.strip, lines)):
            return None
        dtypes = dict.fromkeys(self._numeric_indices, "f8") | dict.fromkeys(self._text_indices, "O")
        # Unused columns are parsed too, as one character, so that NumPy checks the length of every row.
        row_dtype = [(str(index), dtypes.get(index, "U1")) for index in range(len(self.names))]
        delimiter = None if self._is_aligned else self._delimiter
        with suppress(ValueError):
            rows = np.loadtxt(lines, row_dtype, comments=None, delimiter=delimiter, quotechar='"', ndmin=1)
            block = {index: rows[str(index)] for index in dtypes}
            # Without a coordinate such as 0.45, only the text shows whether 1.577 may have a thousands separator.
            magnitudes = np.abs(np.concatenate([block[index] for index in self._coordinate_indices]))
            if ((magnitudes > 0) & (magnitudes < 1)).any() or not any("." in line for line in lines):
                self._is_last_line_truncated = False
                return block
        return None

    def _parse_as_text(self, lines: list[str], first_line_number: int) -> RowBlock:
        rows = []
        column_count = len(self.names)
        for line_number, line in enumerate(lines, first_line_number):
            cells = self._split_cells(line)
            if len(cells) == column_count:
                rows.append(cells)
                self._is_last_line_truncated = False
            elif line.strip(DELIMITERS) and not line.startswith("#"):
                self._record_malformed_line(line, line_number, len(cells))
        indices = (*self._numeric_indices, *self._text_indices)
        return {index: np.array([row[index] for row in rows], TEXT_DTYPE) for index in indices}

    def _record_malformed_line(self, line: str, line_number: int, cell_count: int) -> None:
        if not self._malformed_count:
            self._first_malformed_line = (
                f"line {line_number:,} ({line[:MAX_QUOTED_LENGTH]!r}) has {cell_count} cells "
                f"where {len(self.names)} are expected"
            )
        self._malformed_count += 1
        self._is_last_line_truncated = cell_count < len(self.names)

    def _split_cells(self, line: str) -> list[str]:
        if '"' not in line:
            return line.split(None if self._is_aligned else self._delimiter)
        with translate_decoder_errors("a table"):
            return next(csv.reader([line], delimiter=self._delimiter, skipinitialspace=self._is_aligned))


def _has_aligned_columns(lines: list[str], column_count: int) -> bool:
    """Return whether a run of spaces is one delimiter. Otherwise two spaces enclose an empty cell."""
    return any(line.rstrip().count(" ") >= column_count for line in lines if not line.startswith("#"))
