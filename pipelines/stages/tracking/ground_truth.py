"""Ground truth for the tracker: CSV tables of positions, or only the number of people in each recording."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from pipelines.core.errors import InputError
from pipelines.core.types import Float64Array, Int64Array, IntArray
from pipelines.data.dataset import Dataset
from pipelines.data.recording import prefix_errors, translate_decoder_errors
from pipelines.data.sequences import merge_windows_by_recording
from pipelines.data.windows import Samples
from pipelines.simulation.overlays import Scene

COLUMN_TYPES = {"frame": pa.int64(), "person": pa.string(), "x": pa.float64(), "y": pa.float64()}
COUNT_FACTOR = "people"
MAX_POSITIONS = 50_000_000
"""The limit on frames × people in one recording."""


def find_ground_truth_tables(path: Path) -> list[Path]:
    """Return the CSV files below the directory `path`, or `path` itself if it is a file."""
    if not path.exists():
        raise InputError(f"{path} does not exist: expected a table of ground-truth positions, or a directory of tables")
    return sorted(path.rglob("*.csv")) if path.is_dir() else [path]


def load_ground_truth_scenes(samples: Samples, path: Path) -> dict[str, list[Scene]]:
    """Return the scenes of each recording, by recording name.

    A recording's table has the recording's name with the suffix .csv, and one row per person and frame.
    """
    dataset = samples.dataset
    if find_ground_truth_tables(path) == [path] and len(dataset.recordings) > 1:
        raise InputError(
            f"{path} is one table for {len(dataset.recordings)} recordings: pass a directory with a table for each"
        )
    sequences = merge_windows_by_recording(samples.windows)
    scenes: dict[str, list[Scene]] = {}
    for index, recording_index in enumerate(get_recording_indices(dataset, sequences.starts)):
        sequence = sequences[index : index + 1]
        name = dataset.recordings[recording_index].name
        table_path = (path / name).with_suffix(".csv") if path.is_dir() else path
        with prefix_errors(table_path):
            positions = _read_positions(table_path, dataset.frame_numbers[sequence.get_frame_indices()])
            scenes.setdefault(name, []).append(Scene(sequence, positions))
    return scenes


def get_recording_indices(dataset: Dataset, frames: IntArray) -> Int64Array:
    """Return the index of the recording that contains each of `frames`."""
    return np.searchsorted(dataset.recording_offsets, frames, side="right") - 1


def get_people_counts(dataset: Dataset) -> list[int] | None:
    """Return each recording's factor COUNT_FACTOR, or None unless it is an integer in all of them."""
    texts = [recording.factors.get(COUNT_FACTOR, "") for recording in dataset.recordings]
    return list(map(int, texts)) if all(map(str.isdecimal, texts)) else None


def _read_positions(path: Path, frame_numbers: IntArray) -> Float64Array:
    """Return (frames, people, 2) positions, with NaN where a person is absent. Rows of other frames are ignored."""
    with path.open("rb") as file, translate_decoder_errors(f"a table with the columns {', '.join(COLUMN_TYPES)}"):
        options = csv.ConvertOptions(column_types=COLUMN_TYPES, include_columns=list(COLUMN_TYPES))
        table = csv.read_csv(file, convert_options=options).drop_null()
    order = np.argsort(frame_numbers)
    if (np.diff(frame_numbers[order]) == 0).any():
        raise InputError("cannot be matched to a recording whose frame numbers repeat: split it where they restart")
    names, person_indices = np.unique(np.array(table["person"].to_pylist(), str), return_inverse=True)
    if len(names) * len(order) > MAX_POSITIONS:
        raise InputError(
            f"names {len(names):,} people in {len(order):,} frames, and the limit on their product is "
            f"{MAX_POSITIONS:,}: use one name per person for the entire recording"
        )
    row_frame_numbers = table["frame"].to_numpy()
    frame_indices = order[np.searchsorted(frame_numbers, row_frame_numbers, sorter=order).clip(max=len(order) - 1)]
    is_matched = frame_numbers[frame_indices] == row_frame_numbers
    row_positions = np.column_stack([table["x"].to_numpy(), table["y"].to_numpy()])
    positions = np.full((len(order), len(names), 2), np.nan)
    positions[frame_indices[is_matched], person_indices[is_matched]] = row_positions[is_matched]
    return positions
