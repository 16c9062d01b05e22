"""Tracking every person through whole recordings, and writing the tracks as a table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import csv, parquet

from pipelines.config import PipelineConfig
from pipelines.core.errors import escape_spreadsheet_text
from pipelines.core.kernels import map_in_threads
from pipelines.core.ragged import Windows
from pipelines.core.types import FloatArray, IntArray
from pipelines.data.dataset import Dataset
from pipelines.data.sequences import get_frame_period, merge_windows_by_recording
from pipelines.data.windows import MAX_WINDOW_FRAMES, partition_into_windows
from pipelines.inference.smoothing import smooth_tracks
from pipelines.stages.track import Track

TRACK_FILE_SUFFIXES = (".csv", ".parquet")


@dataclass(frozen=True, eq=False)
class TrackedRecording:
    name: str
    recording: Windows
    """All frames, as one window."""
    frame_numbers: IntArray
    times: FloatArray
    """Seconds, by frame. A recording without times gets an assumed frame rate."""
    rows: NDArray[np.void]
    """The tracker's structured output: one row per confirmed track and frame."""


def track_recordings(dataset: Dataset, config: PipelineConfig, smooth: bool = False) -> Iterator[TrackedRecording]:
    """Yield the tracks of each recording. With `smooth`, each position also uses the later frames."""
    recordings = merge_windows_by_recording(partition_into_windows(dataset, MAX_WINDOW_FRAMES))

    def track_recording(index: int) -> TrackedRecording:
        recording = recordings[index : index + 1]
        frames = recording.get_frame_indices()
        if recording.times is None:
            times = np.arange(len(frames)) * get_frame_period(recording)
        else:
            times = recording.times[frames]
        tracker = config.build_group(Track)
        rows = tracker.mark(recording).rows
        if smooth:
            rows = smooth_tracks(rows, times, tracker)
        return TrackedRecording(dataset.recordings[index].name, recording, dataset.frame_numbers[frames], times, rows)

    return map_in_threads(track_recording, range(len(recordings)))


def write_tracks(recordings: Sequence[TrackedRecording], path: Path) -> None:
    """Write one row per confirmed track and frame. The time is null for a recording without times."""
    is_csv = path.suffix.lower() == ".csv"
    table = pa.concat_tables([_build_track_table(tracked, is_csv) for tracked in recordings])
    if is_csv:
        csv.write_csv(table, path)
    else:
        parquet.write_table(table, path)


def _build_track_table(tracked: TrackedRecording, escape_formulas: bool) -> pa.Table:
    frames = tracked.rows["frame"]
    name = escape_spreadsheet_text(tracked.name) if escape_formulas else tracked.name
    is_time_missing = np.full(len(frames), tracked.recording.times is None)
    return pa.table(
        {
            "recording": pa.repeat(name, len(frames)),
            "frame": tracked.frame_numbers[frames],
            "time": pa.array(tracked.times[frames].round(6), mask=is_time_missing),
            "track": tracked.rows["track"],
            "x": tracked.rows["state"][:, 0].round(4),
            "y": tracked.rows["state"][:, 1].round(4),
        }
    )
