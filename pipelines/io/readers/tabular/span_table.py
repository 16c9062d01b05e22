"""A table of labels as time spans. Each row has a start, an end, a label and, optionally, a recording."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipelines.core.errors import InputError
from pipelines.data.recording import format_name_list, normalize_labels, prefix_errors, validate_file_size
from pipelines.data.source import Source
from pipelines.io.readers.rows import SECONDS_PER_UNIT
from pipelines.io.readers.tabular.cells import MAX_QUOTED_LENGTH, validate_decoded_text
from pipelines.io.readers.tabular.columns import (
    HEADER_NAMES,
    MAX_LISTED_HEADERS,
    find_column,
    parse_column_options,
    parse_header,
)
from pipelines.io.readers.tabular.delimited import detect_delimiter, read_line_blocks, split_line
from pipelines.io.readers.tabular.header import HEADER_SEARCH_ROWS

SPAN_HEADER_NAMES = {
    "start": "start starttime begin begintime onset from tstart",
    "end": "end endtime stop stoptime offset to tend",
    "label": HEADER_NAMES["label"],
    "recording": f"file filename path session sessionid {HEADER_NAMES['recording']}",
}
REQUIRED_ROLES = ("start", "end", "label")


@dataclass(frozen=True)
class LabelSpan:
    recording: str
    """Empty if the table has no such column."""
    start: float
    """In seconds from the recording's first frame."""
    end: float
    label: str
    line_number: int


def read_spans(path: Path, source: Source) -> tuple[list[LabelSpan], tuple[str, ...]]:
    """Return the spans, and the `columns` options that remain for the recordings, whose label column is disabled."""
    with prefix_errors(path):
        rows = _read_rows(path, source.encoding)
        if len(rows) < 2:
            raise InputError("has no spans: give `labels` a header, and a row with a start, an end and a label")
        headers = rows.pop(min(rows))
        overrides = parse_column_options(source.columns)
        # A table of points may have a recording column too, so that option applies here only if its header is here.
        span_roles = [*REQUIRED_ROLES, "recording"] if overrides.get("recording") in headers else REQUIRED_ROLES
        indices = _match_span_columns(headers, {role: overrides[role] for role in span_roles if role in overrides})
        spans = [_parse_span(row, line_number, headers, indices) for line_number, row in rows.items()]
    remaining_options = [f"{role}={header}" for role, header in overrides.items() if role not in span_roles]
    return spans, (*remaining_options, "label=")


def _read_rows(path: Path, encoding: str) -> dict[int, list[str]]:
    """Return the nonempty rows by line number, starting at the header. Any title above it is dropped."""
    validate_file_size(path.stat().st_size)
    lines = [line for block in read_line_blocks(path, encoding) for line in block]
    header_index = next((index for index, line in enumerate(lines[:HEADER_SEARCH_ROWS]) if _is_header(line)), 0)
    delimiter = detect_delimiter(lines[header_index])
    rows = ([cell.strip() for cell in split_line(line, delimiter)] for line in lines[header_index:])
    return {line_number: row for line_number, row in enumerate(rows, start=header_index + 1) if any(row)}


def _is_header(line: str) -> bool:
    names = {parse_header(cell.strip())[0] for cell in split_line(line)}
    return all(names.intersection(SPAN_HEADER_NAMES[role].split()) for role in ("start", "end"))


def _match_span_columns(headers: list[str], overrides: dict[str, str]) -> dict[str, int]:
    """Return the column index of each role."""
    names = [parse_header(header)[0] for header in headers]
    indices = {role: find_column(role, header, headers) for role, header in overrides.items() if header}
    for role, expected_names in SPAN_HEADER_NAMES.items():
        matches = [names.index(name) for name in expected_names.split() if name in names]
        if matches:
            indices.setdefault(role, matches[0])
    if missing_roles := [role for role in REQUIRED_ROLES if role not in indices]:
        options = ", ".join(f"{role}=HEADER" for role in missing_roles)
        raise InputError(
            f"has the columns {format_name_list(headers, MAX_LISTED_HEADERS)}, "
            f"but `labels` needs a start, an end and a label: give `columns` {options}"
        )
    return indices


def _parse_span(row: Sequence[str], line_number: int, headers: list[str], indices: dict[str, int]) -> LabelSpan:
    if len(row) <= max(indices.values()) or any(row[len(headers) :]):
        raise InputError(
            f"line {line_number:,} has {len(row)} cells where {len(headers)} are expected: fix or remove it"
        )
    start = _parse_seconds(row[indices["start"]], headers[indices["start"]], line_number)
    end = _parse_seconds(row[indices["end"]], headers[indices["end"]], line_number)
    if end <= start:
        raise InputError(f"the span on line {line_number:,} does not end after its start: fix or remove it")
    label = str(normalize_labels(np.array([row[indices["label"]]]))[0])
    validate_decoded_text([label], "label")
    recording = row[indices["recording"]] if "recording" in indices else ""
    return LabelSpan(recording, start, end, label, line_number)


def _parse_seconds(cell: str, header: str, line_number: int) -> float:
    """Parse [[hours:]minutes:]seconds, or a plain number in the header's unit."""
    value = 0.0
    try:
        for part in cell.replace(",", ".").split(":"):
            value = 60 * value + float(part)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(
            f"line {line_number:,} has {cell[:MAX_QUOTED_LENGTH]!r} in the column {header}: "
            "write a time as 62.5 or 1:02.5"
        )
    _, unit = parse_header(header)
    return value if ":" in cell else value * SECONDS_PER_UNIT.get(unit, 1)
