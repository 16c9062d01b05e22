"""MARS (An and Ogras, 2021): a MATLAB v7.3 file per subject and movement, and Kinect skeletons in CSV files."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from pipelines.core.errors import InputError
from pipelines.core.types import Float32Array, IntArray
from pipelines.data.recording import CHANNELS, Recording, prefix_errors, translate_decoder_errors, validate_file_size
from pipelines.data.source import Source
from pipelines.io.discovery import FilesByName, SkippedFiles
from pipelines.io.layouts.layout import DatasetLayout
from pipelines.io.readers.rows import build_recordings_from_rows

FPS = 10.0
JOINT_COUNT = 25
RADAR_FIELD_COUNT = 8
"""The rows of a radar file's matrix. Row 0 is the frame number, and rows 2 to 6 are CHANNELS."""
SKELETON_SUBSETS = ("train", "validate", "test")
MOVEMENTS = (
    "left upper limb extension",
    "right upper limb extension",
    "both upper limbs extension",
    "left front lunge",
    "right front lunge",
    "squat",
    "left side lunge",
    "right side lunge",
    "left limb extension",
    "right limb extension",
)
MOVEMENT_CORRECTIONS = {("4", 9): 10}
"""The true movement number, by subject and file number. In this file the Kinect track moves only the right ankle."""
RADAR_FILE = re.compile(r".*/subject\d+/radar_data([1-9]|10)\.mat")


def detect_layout(files: FilesByName) -> DatasetLayout | None:
    radar_files = {name: path for name, path in files.items() if RADAR_FILE.fullmatch(path.as_posix())}
    # The dataset's repository also has `wooutlier`, which holds filtered copies of the same recordings.
    radar_files = {name: path for name, path in radar_files.items() if path.parts[-3] != "wooutlier"} or radar_files
    if not radar_files:
        return None
    directories = sorted({path.parent for path in radar_files.values()})
    skeleton_paths = [_get_skeleton_path(directory, subset) for directory in directories for subset in SKELETON_SUBSETS]
    paths = [*radar_files.values(), *filter(Path.is_file, skeleton_paths)]
    return DatasetLayout("MARS", paths, partial(_read_recordings, radar_files), window=50, stride=5)


def _read_recordings(radar_files: FilesByName, _source: Source, skipped_files: SkippedFiles) -> Iterator[Recording]:
    for directory in dict.fromkeys(path.parent for path in radar_files.values()):
        recordings = [_read_movement(name, path) for name, path in radar_files.items() if path.parent == directory]
        skeletons = _read_skeletons(directory, [len(recording.sizes) for recording in recordings], skipped_files)
        for recording, keypoints in zip(recordings, skeletons, strict=True):
            yield replace(recording, keypoints=keypoints if np.isfinite(keypoints).any() else None)


def _read_movement(name: str, path: Path) -> Recording:
    import h5py

    with prefix_errors(path):
        with translate_decoder_errors("a MARS recording"), h5py.File(path, locking=False) as file:
            validate_file_size(file["radar_data_cropped"].nbytes)
            matrix = file["radar_data_cropped"][:].astype(np.float64)
        if matrix.ndim != 2 or len(matrix) != RADAR_FIELD_COUNT:
            raise InputError(f"has shape {matrix.shape}, but MARS has ({RADAR_FIELD_COUNT}, points): copy it again")
        (recording,) = build_recordings_from_rows({"frame": matrix[0], **dict(zip(CHANNELS, matrix[2:7], strict=True))})
    subject = path.parent.name.removeprefix("subject")
    file_number = int(path.stem.removeprefix("radar_data"))
    label = MOVEMENTS[MOVEMENT_CORRECTIONS.get((subject, file_number), file_number) - 1]
    return replace(recording, name=name, labels=label, subject=subject, fps=FPS)


def _get_skeleton_path(directory: Path, subset: str) -> Path:
    return directory / "timesplit" / f"kinect_data_{subset}.csv"


def _read_skeletons(directory: Path, frame_counts: list[int], skipped_files: SkippedFiles) -> list[Float32Array]:
    """Return the (frames, joints, 3) keypoints of each of a subject's movements, with NaN where they are unknown."""
    frame_subsets = np.concatenate([_assign_subsets(frame_count) for frame_count in frame_counts])
    keypoints = np.full((len(frame_subsets), JOINT_COUNT, 3), np.nan, np.float32)
    for subset_index, subset in enumerate(SKELETON_SUBSETS):
        path = _get_skeleton_path(directory, subset)
        if not path.is_file():
            continue
        with prefix_errors(path), translate_decoder_errors("a table of Kinect joints"):
            joints = np.loadtxt(path, np.float32, delimiter=",", skiprows=1).reshape(-1, 3, JOINT_COUNT)
        in_subset = frame_subsets == subset_index
        if len(joints) == in_subset.sum():
            keypoints[in_subset] = joints.transpose(0, 2, 1)
        else:
            reason = f"has {len(joints):,} skeletons for {in_subset.sum():,} frames, so they cannot be paired"
            skipped_files[path.relative_to(directory.parent).as_posix()] = reason
    return np.split(keypoints, np.cumsum(frame_counts)[:-1])


def _assign_subsets(frame_count: int) -> IntArray:
    """Return each frame's index in SKELETON_SUBSETS. A movement is split 60/20/20 in time order."""
    train_count = math.ceil(0.6 * frame_count)
    validation_count = math.ceil(0.2 * frame_count)
    return np.searchsorted([train_count, train_count + validation_count], np.arange(frame_count), side="right")
