"""Merging the numbered files that a recorder's file rotation makes of one session.

As separate recordings, parts of one session could fall into both the training set and the test set.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from pipelines.data.recording import CHANNELS, Recording, format_name_list
from pipelines.data.timeline import PAUSE_FRAMES, convert_to_seconds

# TI's visualizers and ROS rotate their files. Numbered tables are excluded: they are deliberately cut clips.
ROTATED_NAME = re.compile(
    r"(?P<prefix>.*?)(?P<number>[0-9]+)(?P<suffix>\.(?:json|bin|dat|bag|db3|mcap))", re.IGNORECASE | re.DOTALL
)
MAX_LISTED_NOTES = 3


def merge_rotated_files(recordings: Iterable[Recording]) -> Iterator[Recording]:
    """Yield the recordings with each session's parts concatenated. The input is in the natural order of its names."""
    for _, series in groupby(recordings, _get_name_prefix):
        sessions: list[list[Recording]] = []
        last_session_by_suffix: dict[str, list[Recording]] = {}
        for recording in series:
            match = ROTATED_NAME.fullmatch(recording.name)
            if match is None:
                yield recording
                continue
            session = last_session_by_suffix.get(match["suffix"], [])
            is_compatible = bool(session) and _has_same_annotations(session[-1], recording)
            if is_compatible and _is_cumulative(session[-1], recording):
                session[-1] = recording
            elif is_compatible and _is_continuation(session[-1], recording):
                session.append(recording)
            else:
                sessions.append([recording])
                last_session_by_suffix[match["suffix"]] = sessions[-1]
        yield from map(_concatenate_parts, sessions)


def _get_name_prefix(recording: Recording) -> str | None:
    match = ROTATED_NAME.fullmatch(recording.name)
    return match["prefix"] if match else None


def _has_same_annotations(previous: Recording, current: Recording) -> bool:
    if isinstance(previous.labels, np.ndarray) or isinstance(current.labels, np.ndarray):
        return False
    previous_annotations = (previous.labels, previous.subject, previous.subsets, previous.is_2d)
    return previous_annotations == (current.labels, current.subject, current.subsets, current.is_2d)


def _is_cumulative(previous: Recording, current: Recording) -> bool:
    """Return whether `current` starts with all of `previous`, as some versions of TI's visualizer write them."""
    return (
        len(current.sizes) > len(previous.sizes)
        and np.array_equal(previous.sizes, current.sizes[: len(previous.sizes)])
        and np.array_equal(previous.points, current.points[: len(previous.points)], equal_nan=True)
    )


def _is_continuation(previous: Recording, current: Recording) -> bool:
    """Return whether the frame counter or the clock advances by at most PAUSE_FRAMES median steps between files."""
    # Single-frame files have no step to measure. A counter's is then 1, and a clock's is unknown.
    sequences = ((previous.frame_numbers, current.frame_numbers, 1), (previous.timestamps, current.timestamps, 0))
    for previous_values, current_values, default_step in sequences:
        if previous_values is not None and current_values is not None:
            steps = np.concatenate([np.diff(previous_values), np.diff(current_values)])
            median_step = np.median(steps) if len(steps) else default_step
            if 0 < current_values[0] - previous_values[-1] <= PAUSE_FRAMES * median_step:
                return True
    return False


def _concatenate_parts(parts: list[Recording]) -> Recording:
    """Return one recording with the channels that all parts have, named like `replay_1..12.json`."""
    if len(parts) == 1:
        return parts[0]
    channels = tuple(channel for channel in CHANNELS if all(channel in part.channels for part in parts))
    timestamps = _concatenate_optional([part.timestamps for part in parts])
    last_number = ROTATED_NAME.sub(r"\g<number>", parts[-1].name)
    notes = [f"{note} ({part.name.rpartition('/')[2]})" for part in parts for note in part.skipped]
    return replace(
        parts[0],
        name=ROTATED_NAME.sub(rf"\g<prefix>\g<number>..{last_number}\g<suffix>", parts[0].name),
        points=np.concatenate([part.points[:, list(map(part.channels.index, channels))] for part in parts]),
        sizes=np.concatenate([part.sizes for part in parts]),
        channels=channels,
        frame_numbers=_concatenate_optional([part.frame_numbers for part in parts]),
        timestamps=timestamps,
        times=None if timestamps is None else convert_to_seconds(timestamps - timestamps[0]),
        skipped=(format_name_list(notes, MAX_LISTED_NOTES),) if notes else (),
    )


def _concatenate_optional[T: np.generic](arrays: list[NDArray[T] | None]) -> NDArray[T] | None:
    """Return the concatenation, or None if any array is None."""
    present = [array for array in arrays if array is not None]
    return np.concatenate(present) if len(present) == len(arrays) else None
