"""Grouping rows of points into frames and recordings.

Rows are never sorted: frame counters restart, so sorting by them would merge different frames.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipelines.core.errors import InputError
from pipelines.core.ragged import XYZ
from pipelines.core.types import BoolArray, Float64Array, FloatArray
from pipelines.data.recording import CHANNELS, NotARecordingError, Recording
from pipelines.data.source import METRES_PER_UNIT
from pipelines.data.timeline import convert_to_seconds

SECONDS_PER_UNIT = {"s": 1.0, "sec": 1.0, "seconds": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}
METRES_PER_SECOND_PER_UNIT = {"cm/s": 0.01, "mm/s": 0.001, "km/h": 1 / 3.6}
LENGTH_UNIT_ALIASES = dict.fromkeys(("meter", "meters", "metre", "metres"), "m")
MAX_FRAME_NUMBER = 2**53
"""Beyond this, float64 cannot represent every integer."""
MAX_TIMESTAMP = 1e20

type Column = NDArray[Any]
"""One column of a table. Its dtype is numeric, datetime or text, depending on the file."""
type ColumnsByRole = Mapping[str, Column]
"""Columns of equal length. A role is a key of `tabular.columns.HEADER_NAMES`, such as `x`, `frame` or `label`."""


def build_recordings_from_rows(
    columns: ColumnsByRole, units: Mapping[str, str] | None = None, skipped: tuple[str, ...] = ()
) -> list[Recording]:
    """Build one recording per distinct value of the `subject` and `recording` columns, or one if both are absent.

    Args:
        columns: One row per point.
        units: The units that the file states, by role.
        skipped: The parts of the file that were not read. They are attached to the first recording.
    """
    units = units or {}
    row_count = len(columns["x"])
    if not row_count:
        raise NotARecordingError("has no points: record or copy it again")
    key_columns = [columns[role] for role in ("subject", "recording") if role in columns]
    if not key_columns:
        return [_build_recording("", columns, units, skipped)]
    run_starts = np.flatnonzero(np.any([mark_run_starts(column) for column in key_columns], axis=0))
    runs_by_name: dict[str, list[NDArray[np.intp]]] = {}
    for run in np.split(np.arange(row_count), run_starts[1:]):
        runs_by_name.setdefault("/".join(column[run[0]] for column in key_columns), []).append(run)
    recordings: list[Recording] = []
    for name, runs in runs_by_name.items():
        row_indices = np.concatenate(runs)
        selected_columns = {role: column[row_indices] for role, column in columns.items()}
        recordings.append(_build_recording(name, selected_columns, units, () if recordings else skipped))
    return recordings


def build_recordings_from_frames(
    clouds: Sequence[FloatArray], frame_columns: ColumnsByRole, fps: float | None = None, skipped: tuple[str, ...] = ()
) -> list[Recording]:
    """Build a recording from one (points, channels) array per frame, keeping the channels that all frames have.

    `frame_columns` has one row per frame, with the roles `frame` and `time` where they are known.
    """
    channel_counts = {cloud.shape[1] for cloud in clouds if len(cloud)}
    channel_count = min([len(CHANNELS), *channel_counts])
    if channel_counts != {channel_count}:
        clouds = [cloud[:, :channel_count] for cloud in clouds]
    # An empty frame needs a row to carry its number and time. Rows of zeros are removed later as padding.
    padding = np.zeros((1, channel_count))
    clouds = [cloud if len(cloud) else padding for cloud in clouds]
    sizes = np.fromiter(map(len, clouds), np.int64)
    frame_columns = frame_columns or {"frame": np.arange(len(clouds))}
    columns = {role: np.repeat(column, sizes) for role, column in frame_columns.items()}
    with np.errstate(invalid="ignore"):
        points = np.concatenate([np.empty((0, channel_count)), *clouds])
    columns.update(zip(CHANNELS, points.T, strict=False))
    return [replace(recording, fps=fps) for recording in build_recordings_from_rows(columns, skipped=skipped)]


def mark_run_starts(column: Column) -> BoolArray:
    """Return a mask of the first row and of every row that differs from the previous one."""
    return np.append(True, column[1:] != column[:-1])


def _build_recording(
    name: str, columns: ColumnsByRole, units: Mapping[str, str], skipped: tuple[str, ...]
) -> Recording:
    _validate_frame_columns(columns)
    is_frame_start = _mark_frame_starts(columns)
    if "label" in columns:
        _validate_labels(columns["label"], is_frame_start)
    frame_starts = np.flatnonzero(is_frame_start)
    points, channels = _stack_channels(columns, units)
    timestamps = columns["time"][frame_starts] if "time" in columns else None
    subject = str(columns["subject"][0]) if "subject" in columns else ""
    return Recording(
        points=points,
        sizes=np.diff(frame_starts, append=len(points)),
        channels=channels,
        name=name,
        frame_numbers=columns["frame"][frame_starts].astype(np.int64) if "frame" in columns else None,
        times=None if timestamps is None else _convert_timestamps(timestamps, units.get("time", "")),
        timestamps=timestamps,
        labels=columns["label"][frame_starts] if "label" in columns else None,
        subject=subject or None,
        units=_get_length_unit(units),
        is_2d="z" not in columns,
        skipped=skipped,
    )


def _stack_channels(columns: ColumnsByRole, units: Mapping[str, str]) -> tuple[FloatArray, tuple[str, ...]]:
    """Return the (points, channels) array and its channels. An optional channel with no finite value is dropped."""
    if "z" not in columns:
        columns = {**columns, "z": np.zeros(len(columns["x"]))}
    channels = tuple(
        channel
        for channel in CHANNELS
        if channel in XYZ or (channel in columns and np.isfinite(columns[channel]).any())
    )
    points = np.stack([columns[channel] for channel in channels], axis=1)
    if units.get("doppler") in METRES_PER_SECOND_PER_UNIT and "doppler" in channels:
        points[:, channels.index("doppler")] *= METRES_PER_SECOND_PER_UNIT[units["doppler"]]
    return points, channels


def _validate_frame_columns(columns: ColumnsByRole) -> None:
    if "frame" in columns:
        frame_numbers = columns["frame"]
        is_integer = (np.abs(frame_numbers) < MAX_FRAME_NUMBER) & (frame_numbers == np.round(frame_numbers))
        _reject_invalid_rows("frame", frame_numbers, is_integer, "an integer")
    if "time" in columns:
        _reject_invalid_rows("time", columns["time"], np.abs(columns["time"]) < MAX_TIMESTAMP, "a number")


def _reject_invalid_rows(role: str, column: Column, is_valid: BoolArray, expected: str) -> None:
    if not is_valid.all():
        row_index = int(np.argmin(is_valid))
        value = "missing" if np.isnan(column[row_index]) else column[row_index]
        raise InputError(f"the {role} of point {row_index + 1:,} is {value}: give every point {expected} there")


def _validate_labels(labels: Column, is_frame_start: BoolArray) -> None:
    changes_within_frames = np.flatnonzero(mark_run_starts(labels) & ~is_frame_start)
    if len(changes_within_frames):
        row_index = changes_within_frames[0]
        raise InputError(
            f"its label changes within a frame, to {labels[row_index]!r} at point {row_index + 1:,}: "
            "give each frame one label, or ignore the column with `columns` label="
        )


def _mark_frame_starts(columns: ColumnsByRole) -> BoolArray:
    """Find frames by the frame number, else by restarts of the point index, else by changes of the time."""
    if "frame" in columns:
        return mark_run_starts(columns["frame"])
    time_changes = mark_run_starts(columns["time"]) if "time" in columns else None
    if "point" in columns:
        index_restarts = np.append(True, ~(columns["point"][1:] > columns["point"][:-1]))
        # An index that never restarts numbers the rows of the file, unless the file is a single frame.
        if time_changes is None or index_restarts.sum() > 1 or time_changes.all():
            return index_restarts
    if time_changes is None or (len(time_changes) > 1 and time_changes.all()):
        raise InputError("has no column that groups points into frames: name one with `columns` frame=HEADER")
    return time_changes


def _convert_timestamps(timestamps: Float64Array, unit: str) -> FloatArray:
    """Return seconds since the first timestamp. An unknown unit is inferred from the frame period."""
    elapsed: Float64Array = timestamps - timestamps[0]
    return elapsed * SECONDS_PER_UNIT[unit] if unit in SECONDS_PER_UNIT else convert_to_seconds(elapsed)


def _get_length_unit(units: Mapping[str, str]) -> str | None:
    length_units = {LENGTH_UNIT_ALIASES.get(units[axis], units[axis]) for axis in XYZ if axis in units}
    if len(length_units) > 1 or not length_units <= set(METRES_PER_UNIT):
        raise InputError(
            f"has x, y, z in {' and '.join(sorted(length_units))}: use one of {', '.join(METRES_PER_UNIT)} for all"
        )
    return length_units.pop() if length_units else None
