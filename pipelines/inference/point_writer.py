"""Writing the points that a pipeline keeps, as a table or as padded arrays."""

import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

from pipelines.classifiers.people import has_person_tracking
from pipelines.core.errors import InputError, escape_spreadsheet_text
from pipelines.core.files import write_atomically_if_unmodified
from pipelines.core.ragged import Windows, concatenate_ranges
from pipelines.core.types import Float32Array, IntArray
from pipelines.data.dataset import UNLABELLED, Dataset
from pipelines.data.windows import REPETITIONS, Samples, partition_into_windows
from pipelines.pipeline import Pipeline
from pipelines.trace import PipelineOutput

POINT_FILE_SUFFIXES = (".parquet", ".csv", ".npz")
MILIPOINT_ROWS_PER_FRAME = 22
PADDED_CHUNK_ROWS = 1_000_000


class WrittenPoints(NamedTuple):
    window_count: int
    kept_fraction: float


def write_kept_points(
    samples: Samples, pipeline: Pipeline, output_path: Path, output_directory: Path, source_path: Path | None = None
) -> WrittenPoints:
    """Write the format that the suffix selects. A table has disjoint windows, and `.npz` has every window.

    `output_directory` records the digests of written files, so that no other file is ever replaced.
    """
    validate_output_path(output_path, POINT_FILE_SUFFIXES, source_path, output_directory)
    is_table = output_path.suffix.lower() != ".npz"
    if is_table:
        boundaries = samples.windows.starts if samples.kind == REPETITIONS else None
        samples = replace(samples, windows=partition_into_windows(samples.dataset, samples.window, boundaries))
    if pipeline.needs_keypoints:
        samples = samples.with_anchors()
        if samples.windows.anchors is None or np.isnan(samples.windows.anchors).any():
            raise InputError(f"the oracle needs keypoints in every window of {samples.dataset.name}: use another rule")
    write_file = _write_table if is_table else _write_padded_arrays
    with write_atomically_if_unmodified(output_path, output_directory / "receipts") as temporary_path:
        kept_count = write_file(samples, pipeline, temporary_path)
    return WrittenPoints(len(samples), kept_count / max(samples.windows.total_points, 1))


def validate_output_path(
    output_path: Path, suffixes: Sequence[str], source_path: Path | None, output_directory: Path
) -> None:
    """Reject an unknown suffix, and a path that would replace a recording or be read as one."""
    if output_path.suffix.lower() not in suffixes:
        raise InputError(f"`to` must end with {' or '.join(suffixes)}, not {output_path}")
    if source_path is None:
        return
    source_path = source_path.resolve()
    output_directory = output_directory.resolve()
    resolved_path = output_path.resolve()
    # Readers skip an output directory that lies inside the data directory.
    is_skipped = source_path in output_directory.parents and resolved_path.is_relative_to(output_directory)
    if resolved_path.is_relative_to(source_path) and not is_skipped:
        raise InputError(
            f"{output_path} is among the recordings, and would replace one or be read as one: "
            f"`to` must be outside {source_path}"
        )


def _write_table(samples: Samples, pipeline: Pipeline, path: Path) -> int:
    """Write one row per kept point, and return the row count."""
    is_csv = path.suffix.lower() == ".csv"

    def build_table(rows: IntArray, track_ids: IntArray) -> pa.Table:
        table = _build_point_table(samples.dataset, rows, is_csv)
        if has_person_tracking(pipeline):
            table = table.append_column("track", pa.array(track_ids, pa.int64()))
        return table

    def convert_output(output: PipelineOutput) -> pa.Table:
        return build_table(output.windows.get_point_rows()[output.keep], output.get_person_ids()[output.keep])

    schema = build_table(np.arange(0), np.arange(0)).schema
    writer_type = csv.CSVWriter if is_csv else parquet.ParquetWriter
    row_count = 0
    with writer_type(path, schema) as writer:
        for table in pipeline.map_chunks(convert_output, samples.windows):
            writer.write_table(table)
            row_count += len(table)
    return row_count


def _build_point_table(dataset: Dataset, rows: IntArray, escape_formulas: bool) -> pa.Table:
    frames = np.searchsorted(dataset.offsets, rows, side="right") - 1
    recordings = np.searchsorted(dataset.recording_offsets, frames, side="right") - 1

    def build_text_column(names: list[str], indices: IntArray) -> pa.Array:
        return pa.array(list(map(escape_spreadsheet_text, names)) if escape_formulas else names).take(indices)

    columns = {"recording": build_text_column([recording.name for recording in dataset.recordings], recordings)}
    subjects = [recording.subject or "" for recording in dataset.recordings]
    if any(subjects):
        columns["subject"] = build_text_column(subjects, recordings)
    if dataset.classes:
        columns["label"] = build_text_column(["", *dataset.classes], dataset.labels[frames] - UNLABELLED)
    columns["frame"] = dataset.frame_numbers[frames]
    if dataset.times is not None:
        columns["time"] = dataset.times[frames]
    return pa.table(columns | {name: dataset.points[rows, column] for column, name in enumerate(dataset.channels)})


def _write_padded_arrays(samples: Samples, pipeline: Pipeline, path: Path) -> int:
    """Write MiliPoint's layout, and return the number of kept points."""
    dataset = samples.dataset
    windows = samples.windows
    keep = pipeline.keep(windows)
    offsets = windows.aligned_offsets
    _write_sample_metadata(samples, path)
    rows_per_frame = max(MILIPOINT_ROWS_PER_FRAME, int(np.diff(dataset.offsets).max()))
    chunk_size = max(1, PADDED_CHUNK_ROWS // (samples.window * rows_per_frame))
    columns_by_name: dict[str, slice | int] = {"points": slice(0, 3)}
    columns_by_name |= {name: column for column, name in enumerate(dataset.channels) if column > 2}
    # Padding makes these arrays many times larger than the data, so they are streamed into the archive in chunks.
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, columns in columns_by_name.items():
            shape = (len(windows), samples.window * rows_per_frame, *dataset.points[0, columns].shape)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": shape})
                for start in range(0, len(windows), chunk_size):
                    chunk = windows[start : start + chunk_size]
                    chunk = chunk.compact(keep[offsets[start] : offsets[start + len(chunk)]])
                    member.write(_pad_windows(chunk, columns, samples.window, rows_per_frame).data)
    return int(keep.sum())


def _write_sample_metadata(samples: Samples, path: Path) -> None:
    dataset = samples.dataset
    windows = samples.windows
    ages = np.arange(samples.window)
    frames = (windows.starts + windows.lengths - 1)[:, None] - ages
    np.savez(
        path,
        frame_numbers=np.where(ages < windows.lengths[:, None], dataset.frame_numbers[frames.clip(0)], -1),
        labels=samples.labels,
        classes=np.array(dataset.classes, str),
        subjects=samples.subjects,
        recordings=np.array([recording.name for recording in dataset.recordings])[samples.recordings],
    )


def _pad_windows(windows: Windows, columns: slice | int, frames_per_window: int, rows_per_frame: int) -> Float32Array:
    """Return the rows of compact windows, with the newest frame first and each frame padded with zeros."""
    values = windows.points[:, columns]
    slots = np.repeat(np.arange(len(windows)) * frames_per_window + windows.lengths - 1, windows.lengths)
    slots -= concatenate_ranges(np.zeros_like(windows.lengths), windows.lengths)
    padded = np.zeros((len(windows) * frames_per_window * rows_per_frame, *values.shape[1:]), "<f4")
    padded[concatenate_ranges(slots * rows_per_frame, windows.get_frame_sizes())] = values
    return padded
