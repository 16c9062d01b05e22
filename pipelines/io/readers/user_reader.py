"""Running a user's reader: a function from a path to a sequence of frames, a table of points, or None."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pipelines.core.errors import InputError
from pipelines.data.frames import build_recording
from pipelines.data.recording import NotARecordingError, Recording
from pipelines.data.source import Source
from pipelines.io.readers.rows import Column
from pipelines.io.readers.tabular.columns import match_columns
from pipelines.io.readers.tabular.table import build_recordings_from_table


def run_user_reader(reader: Callable[[Path], Any], path: Path, source: Source) -> list[Recording]:
    """Call `reader` on one file, and validate and convert what it returns."""
    try:
        result = reader(path)
        # A generator's body runs only when it is consumed, and its exceptions belong to the reader too.
        if isinstance(result, Iterator):
            result = list(result)
    except Exception as error:
        raise InputError(
            f"`reader` {source.reader} raised {type(error).__name__} ({error}): fix it, "
            "or if this file is not a recording, return None for it or exclude it with `pattern`"
        ) from error
    if result is None:
        raise NotARecordingError(f"is skipped by `reader` {source.reader}, which returned None")
    try:
        return _convert_table(result, source) if hasattr(result, "keys") else [build_recording(result)]
    except InputError as error:
        raise InputError(f"as returned by `reader` {source.reader}, {error}") from None


def _convert_table(table: Any, source: Source) -> list[Recording]:
    """Convert a dictionary of columns, or a data frame."""
    try:
        columns = {str(name): _convert_column(table[name]) for name in table}
        if nested_names := [name for name, column in columns.items() if column.ndim != 1]:
            raise ValueError(f"{nested_names[0]} contains lists")
        if len({len(column) for column in columns.values()}) > 1:
            raise ValueError("its columns differ in length")
    except (TypeError, ValueError) as error:
        raise InputError(f"is not a table ({error}): give columns of equal length, with one value per point") from None
    headers = list(columns)
    block = dict(enumerate(columns.values()))
    return build_recordings_from_table(headers, [block], match_columns(headers, source.columns))


def _convert_column(values: ArrayLike) -> Column:
    """Return the values as an array. Objects become text, in which None and NaN are empty."""
    column = np.asarray(values)
    if column.dtype != object:
        return column
    # Only NaN differs from itself.
    return np.array([str(cell) if cell is not None and cell == cell else "" for cell in column], object)
