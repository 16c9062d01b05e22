"""Converting the cells of a table to numbers, times and names.

Functions take `point_indices`, the zero-based index of each cell's point in the file, for their error messages.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipelines.core.errors import InputError
from pipelines.core.types import BoolArray, Float64Array, IntArray
from pipelines.data.recording import normalize_labels
from pipelines.io.readers.rows import Column

TEXT_DTYPE = np.dtypes.StringDType()
MISSING_VALUES = frozenset(("", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None"))
FLOAT_LITERAL = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)", re.IGNORECASE | re.ASCII)
THOUSANDS_LITERAL = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
"""A number whose mark could be a thousands separator, such as 1,577."""
ROUNDED_TIMESTAMP = re.compile(r"\d([.,]\d{1,5})?E\+1\d")
"""A long timestamp after a spreadsheet has saved it, such as 1.7E+12."""
TIME_OF_DAY = re.compile(r"\d\d:\d\d:")
MAX_QUOTED_LENGTH = 40
"""The characters of a cell or a line that an error message quotes."""


def is_text(column: Column) -> bool:
    return column.dtype.kind == "T"


def strip_cells(column: Column) -> Column:
    """Return a numeric or datetime column unchanged, and any other as text without surrounding whitespace."""
    if column.dtype.kind in "iufM":
        return column
    stripped: np.ndarray[Any, Any] = np.strings.strip(column.astype(TEXT_DTYPE, copy=False))
    return stripped


def mark_nonempty_cells(column: Column) -> BoolArray:
    is_nonempty: BoolArray = column != "" if is_text(column) else ~np.isnan(column)
    return is_nonempty


def parse_numbers(column: Column, header: str, point_indices: IntArray) -> Float64Array:
    """Parse a column as floats. A comma is a decimal mark, and each of MISSING_VALUES is NaN."""
    if not is_text(column):
        return column.astype(np.float64, copy=False)
    cells = column.tolist()
    # String operations on the joined column are much faster than one call per cell.
    joined = "\n".join(cells)
    literals = cells
    if "," in joined and joined.count("\n") < len(cells):
        literals = joined.replace(",", ".").split("\n")
    if not MISSING_VALUES.isdisjoint(literals):
        literals = ["nan" if literal in MISSING_VALUES else literal for literal in literals]
    # `float` would also accept 1_000 and non-ASCII digits.
    if joined.isascii() and "_" not in joined:
        with suppress(ValueError):
            return np.fromiter(map(float, literals), np.float64, len(literals))
    index = next(index for index, literal in enumerate(literals) if not FLOAT_LITERAL.fullmatch(literal))
    cell = cells[index][:MAX_QUOTED_LENGTH]
    remedy = "a list in a cell needs a custom `reader`" if cell[0] in "[{" else "replace it with a plain number"
    raise InputError(f"point {point_indices[index] + 1:,} has {cell!r} in the column {header}: {remedy}")


class DecimalMarkChecker:
    """Collects evidence across the blocks of a table that its commas and periods are ambiguous."""

    def __init__(self) -> None:
        self._example_by_mark: dict[str, str] = {}
        self._has_three_digit_integer = False
        self._can_be_thousands = True
        self._marked_coordinate = ""

    def record_marks(self, column: Column, values: Float64Array, point_indices: IntArray, is_coordinate: bool) -> None:
        """Record the decimal marks in a column, where `values` is its parsed form."""
        is_fractional = np.floor(values) < values
        for mark in {",", "."} - self._example_by_mark.keys():
            # A column that is already numeric was parsed with a decimal point.
            has_mark = np.strings.find(column, mark) >= 0 if is_text(column) else is_fractional & (mark == ".")
            if has_mark.any():
                index = has_mark.argmax()
                cell = str(column[index])[:MAX_QUOTED_LENGTH]
                self._example_by_mark[mark] = f"{cell!r} (point {point_indices[index] + 1:,})"
        if is_coordinate and self._can_be_thousands:
            self._record_coordinates(column, values, is_fractional)

    def validate_marks(self) -> None:
        """Raise InputError if the table mixes decimal marks, or if its mark may be a thousands separator.

        Coordinates such as 450 and 1,577, with none such as 0,45, are probably millimetres.
        """
        if len(self._example_by_mark) > 1:
            raise InputError(
                f"has numbers such as {self._example_by_mark[',']} and {self._example_by_mark['.']}: "
                "save it with one decimal mark and no thousands separator"
            )
        if self._has_three_digit_integer and self._can_be_thousands and self._marked_coordinate:
            raise InputError(
                f"{self._marked_coordinate!r} may have a thousands separator: save it without thousands separators"
            )

    def _record_coordinates(self, column: Column, values: Float64Array, is_fractional: BoolArray) -> None:
        magnitudes = np.abs(values)
        self._has_three_digit_integer |= bool((~is_fractional & (magnitudes >= 100) & (magnitudes < 1000)).any())
        if not is_text(column):
            self._can_be_thousands = not is_fractional.any()
            return
        marked_cells = [cell for cell in column.tolist() if "." in cell or "," in cell]
        self._can_be_thousands = all(map(THOUSANDS_LITERAL.fullmatch, marked_cells))
        if marked_cells and not self._marked_coordinate:
            self._marked_coordinate = marked_cells[0]


def parse_names(column: Column, role: str) -> NDArray[np.object_]:
    """Parse a column of labels, subjects or recording names."""
    names = normalize_labels(np.array(column.tolist(), object))
    validate_decoded_text(set(names.tolist()), role)
    return names.astype(object)


def validate_decoded_text(texts: Iterable[str], role: str) -> None:
    """Raise InputError if a text has bytes that its encoding could not decode."""
    if invalid_texts := [text for text in texts if "\N{REPLACEMENT CHARACTER}" in text]:
        raise InputError(
            f"its {role} {min(invalid_texts)!r} is not in UTF-8 or the given encoding: "
            "give its `encoding`, such as cp1252"
        )


def parse_times(column: Column, header: str, unit: str, point_indices: IntArray) -> tuple[Float64Array, str]:
    """Return the timestamps and their unit. Plain numbers keep `unit`, which is empty if the header states none."""
    if not mark_nonempty_cells(column).all():
        raise InputError(f"the column {header} has empty cells: give every point a time")
    if column.dtype.kind == "M":
        return column.astype("datetime64[ns]").astype(np.float64), "ns"
    if is_text(column) and len(column) and all(map(ROUNDED_TIMESTAMP.fullmatch, column)):
        raise InputError(f"the column {header} was rounded to {column[0]}: export it with all its digits")
    if is_text(column) and (np.strings.find(column, ":") >= 0).any():
        return np.array([_parse_iso_time(text, header) for text in column]), "s"
    return parse_numbers(column, header, point_indices), unit


def _parse_iso_time(text: str, header: str) -> float:
    """Return the POSIX timestamp of an ISO 8601 date and time, or of a time of day. The default zone is UTC."""
    try:
        time = datetime.fromisoformat(f"2000-01-01 {text}" if TIME_OF_DAY.match(text) else text)
    except ValueError:
        raise InputError(
            f"the column {header} has {text[:MAX_QUOTED_LENGTH]!r}: write times as numbers or as 2024-01-31 13:45:10.25"
        ) from None
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()


def combine_clock_columns(clock_columns: Iterable[Float64Array]) -> Float64Array:
    """Return POSIX timestamps from the six columns year, month, day, hour, minute and second."""
    year, month, day, hour, minute, second = clock_columns
    with np.errstate(invalid="ignore", over="ignore"):
        epoch_months = np.nan_to_num((year - 1970) * 12 + month - 1).clip(-1e6, 1e6).astype(np.int64)
        epoch_days = epoch_months.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64) + day - 1
        seconds: Float64Array = ((epoch_days * 24 + hour) * 60 + minute) * 60 + second
    return seconds
