"""Sequences: windows that each span a whole recording, for the tracker and for persistent perturbations."""

from dataclasses import replace

import numpy as np

from pipelines.core.ragged import Windows, compute_offsets
from pipelines.core.types import BoolArray, Int64Array

DEFAULT_FRAME_PERIOD = 0.1
"""The seconds between frames if the rate is unknown."""
MAX_FILLED_SECONDS = 10.0
MAX_UNFILLED_PERIODS = 3


def merge_windows_by_recording(windows: Windows) -> Windows:
    """Return one window per recording that has any, from its entry in `recording_starts` to its last covered frame."""
    starts = windows.starts if windows.recording_starts is None else windows.recording_starts
    recording_indices = np.searchsorted(starts, windows.starts, side="right") - 1
    stops = starts.copy()
    np.maximum.at(stops, recording_indices, windows.starts + windows.lengths)
    return replace(windows, starts=starts, lengths=stops - starts, anchors=None)[np.flatnonzero(stops > starts)]


def get_frame_period(windows: Windows) -> float:
    """Return the seconds between frames."""
    return 1 / windows.fps if windows.fps else DEFAULT_FRAME_PERIOD


def compute_frame_slots(sequence: Windows, breaks: BoolArray | None = None) -> Int64Array:
    """Return each frame's index in a single window after its pauses are filled with empty frames.

    If the dataset's `breaks` are given, only the pauses at those frames are filled.
    """
    if sequence.times is None:
        return np.arange(sequence.lengths[0])
    frames = sequence.get_frame_indices()
    periods = np.diff(sequence.times[frames]).clip(max=MAX_FILLED_SECONDS) / get_frame_period(sequence)
    is_pause = periods > MAX_UNFILLED_PERIODS
    if breaks is not None:
        is_pause &= breaks[frames[1:]]
    return compute_offsets(np.where(is_pause, periods.round(), 1).astype(np.int64))
