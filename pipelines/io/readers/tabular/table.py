"""Converting blocks of a table's rows to recordings, for every tabular format."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from pipelines.core.errors import InputError
from pipelines.core.ragged import XYZ
from pipelines.core.types import BoolArray, IntArray
from pipelines.data.recording import CHANNELS, Recording
from pipelines.io.readers.rows import Column, build_recordings_from_rows, mark_run_starts
from pipelines.io.readers.tabular import cells
from pipelines.io.readers.tabular.columns import ColumnMapping

NAME_ROLES = ("label", "subject", "recording")
RUN_LENGTH_ROLES = (*NAME_ROLES, "time")
"""The points of a frame share these values, so they are run-length encoded and parsed once per run."""
UNNAMED_COLUMN_SAMPLE_ROWS = 100

type RowBlock = Mapping[int, Column]
"""Consecutive rows, as columns by index. It has at least the columns that `select_columns` returns."""


def select_columns(headers: Sequence[str], mapping: ColumnMapping) -> tuple[list[int], list[int]]:
    """Return the indices of the columns to read: those that must be numeric, and those that may be text."""
    text_indices = {index for role, index in mapping.indices.items() if role in RUN_LENGTH_ROLES}
    text_indices.update(_find_unnamed_columns(headers, mapping))
    numeric_indices = {*mapping.indices.values(), *mapping.clock_indices} - text_indices
    return sorted(numeric_indices), sorted(text_indices)


def build_recordings_from_table(
    headers: Sequence[str], blocks: Iterable[RowBlock], mapping: ColumnMapping, skipped: Sequence[str] = ()
) -> list[Recording]:
    """Build the table's recordings. `skipped` is read after `blocks` is exhausted, so their producer may extend it."""
    accumulator = _ColumnAccumulator(headers, mapping)
    for block in blocks:
        accumulator.add_block(block)
    columns = accumulator.build_columns()
    return build_recordings_from_rows(columns, accumulator.units, (*skipped, *accumulator.skipped))


class _ColumnAccumulator:
    """Parses a table block by block, so that its text is never all in memory."""

    def __init__(self, headers: Sequence[str], mapping: ColumnMapping) -> None:
        self.units = dict(mapping.units)
        self.skipped: list[str] = []
        self._headers = headers
        self._mapping = mapping
        self._clock_indices = {f"clock {part}": index for part, index in enumerate(mapping.clock_indices)}
        self._indices = mapping.indices | self._clock_indices
        self._point_count = 0
        self._chunks: dict[str, list[Column]] = {role: [] for role in self._indices}
        self._run_start_chunks: dict[str, list[IntArray]] = defaultdict(list)
        self._mark_checker = cells.DecimalMarkChecker()

    def add_block(self, block: RowBlock) -> None:
        if not self._point_count:
            self.skipped = list(self._describe_unnamed_columns(block))
        columns = {role: cells.strip_cells(block[index]) for role, index in self._indices.items()}
        is_point = self._mark_point_rows(columns)
        point_indices = self._point_count + np.arange(is_point.sum())
        if not len(point_indices):
            return
        has_only_points = is_point.all()
        for role, column in columns.items():
            self._add_column(role, column if has_only_points else column[is_point], point_indices)
        self._point_count += len(point_indices)

    def build_columns(self) -> dict[str, Column]:
        """Return the parsed columns by role, with one row per point. It consumes the accumulated blocks."""
        self._mark_checker.validate_marks()
        if not self._point_count:
            return {"x": np.empty(0)}
        columns = {role: np.concatenate(self._chunks.pop(role)) for role in self._indices}
        run_starts = {role: np.concatenate(chunks) for role, chunks in self._run_start_chunks.items()}
        run_values: dict[str, Column] = {
            role: cells.parse_names(columns.pop(role), role) for role in NAME_ROLES if role in columns
        }
        time_cells = columns.pop("time", None)
        if self._clock_indices:
            columns["time"] = cells.combine_clock_columns([columns.pop(role) for role in self._clock_indices])
            self.units["time"] = "s"
        elif time_cells is not None:
            try:
                run_values["time"], self.units["time"] = cells.parse_times(
                    time_cells, self._get_column_name("time"), self.units.get("time", ""), run_starts["time"]
                )
            except InputError as error:
                # With a frame counter, the recording is usable without its times.
                if "frame" not in columns:
                    raise
                self.skipped.append(f"its times, because {error}")
        for role, values in run_values.items():
            columns[role] = np.repeat(values, np.diff(run_starts[role], append=self._point_count))
        return columns

    def _add_column(self, role: str, column: Column, point_indices: IntArray) -> None:
        if role in RUN_LENGTH_ROLES:
            is_run_start = mark_run_starts(column)
            self._chunks[role].append(column[is_run_start])
            self._run_start_chunks[role].append(point_indices[is_run_start])
            return
        values = cells.parse_numbers(column, self._get_column_name(role), point_indices)
        self._mark_checker.record_marks(column, values, point_indices, is_coordinate=role in XYZ)
        # Points are stored as float32. Rounding early saves memory, unless a Doppler unit must be converted first.
        dtype = np.float32 if role in CHANNELS and "doppler" not in self.units else np.float64
        with np.errstate(over="ignore"):
            self._chunks[role].append(values.astype(dtype))

    def _get_column_name(self, role: str) -> str:
        """Return the column's header, or its position from 1 if the header is blank."""
        index = self._indices[role]
        return self._headers[index].strip() or str(index + 1)

    def _mark_point_rows(self, columns: dict[str, Column]) -> BoolArray:
        """Exclude empty rows, and the repeated headers of concatenated files."""
        key_columns = [columns[role] for role in (*XYZ, "frame", "time") if role in columns]
        is_point: BoolArray = np.any([cells.mark_nonempty_cells(column) for column in key_columns], axis=0)
        x_header = self._headers[self._indices["x"]].strip()
        if x_header and cells.is_text(columns["x"]):
            is_point &= columns["x"] != x_header
        return is_point

    def _describe_unnamed_columns(self, block: RowBlock) -> Iterator[str]:
        for index in _find_unnamed_columns(self._headers, self._mapping):
            if cells.mark_nonempty_cells(cells.strip_cells(block[index][:UNNAMED_COLUMN_SAMPLE_ROWS])).any():
                channel = _list_missing_channels(self._mapping)[-1]
                remedy = f"if it contains {channel}, give `columns` {channel}={index + 1}"
                yield f"its column {index + 1}, which has no name: {remedy}"


def _list_missing_channels(mapping: ColumnMapping) -> list[str]:
    return [channel for channel in CHANNELS if channel not in XYZ and channel not in mapping.indices]


def _find_unnamed_columns(headers: Sequence[str], mapping: ColumnMapping) -> list[int]:
    """Return the unnamed columns that may contain a missing channel. An unnamed first column is a row index."""
    if not any(headers) or not _list_missing_channels(mapping):
        return []
    return [
        index
        for index, header in enumerate(headers)
        if index > 0 and not header.strip() and index not in mapping.indices.values()
    ]
