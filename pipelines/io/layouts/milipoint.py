"""MiliPoint (Cui et al., 2023): numbered pickles of frames, and one array with the labels of all their frames."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from pipelines.core.errors import InputError
from pipelines.core.types import BoolArray, IntArray, StrArray
from pipelines.data.dataset import TEST, TRAIN
from pipelines.data.recording import (
    Recording,
    normalize_labels,
    prefix_errors,
    translate_decoder_errors,
    validate_file_size,
)
from pipelines.data.source import Source
from pipelines.io.discovery import FilesByName, SkippedFiles
from pipelines.io.layouts.layout import DatasetLayout

FPS = 24.0
JOINT_COUNT = 18
PICKLE_FILE = re.compile(r"[0-9]+\.pkl")
LABELS_FILE = "action_label.npy"
SUBJECTS_FILE = "id.json"
FILE_NUMBERS_BY_SUBJECT = ((0, 10, 17), (1, 4, 11, 15), (2, 12), (3,), (5, 16), (6,), (7,), (8,), (9, 18), (13,), (14,))
"""The contents of SUBJECTS_FILE, which the dataset's archive does not include."""


def detect_layout(files: FilesByName) -> DatasetLayout | None:
    pickles = {name: path for name, path in files.items() if PICKLE_FILE.fullmatch(path.name)}
    directories = sorted({path.parent for path in pickles.values()})
    if not directories:
        return None
    if len(directories) > 1:
        raise InputError(
            f"both {directories[0]} and {directories[1]} contain MiliPoint's pickles: set `data` to one of them"
        )
    sidecars = {path.name: path for path in files.values() if path.name in (LABELS_FILE, SUBJECTS_FILE)}
    read_recordings = partial(_read_recordings, pickles, sidecars)
    return DatasetLayout("MiliPoint", [*pickles.values(), *sidecars.values()], read_recordings, window=50, stride=1)


def _read_recordings(
    pickles: FilesByName, sidecars: dict[str, Path], _source: Source, skipped_files: SkippedFiles
) -> Iterator[Recording]:
    subjects = _read_subjects(sidecars.get(SUBJECTS_FILE))
    recordings = [
        replace(_read_pickle(path), name=name, subject=subjects.get(int(path.stem))) for name, path in pickles.items()
    ]
    if LABELS_FILE not in sidecars:
        skipped_files[LABELS_FILE] = "is not in the data directory, so no frame has a label"
        yield from recordings
        return
    frame_stops = np.cumsum([len(recording.sizes) for recording in recordings])
    all_labels = _read_labels(sidecars[LABELS_FILE], frame_stops[-1], len(recordings))
    labels_by_file = np.split(all_labels, frame_stops[:-1])
    subsets_by_file = np.split(_assign_official_subsets(all_labels != ""), frame_stops[:-1])
    for recording, labels, subsets in zip(recordings, labels_by_file, subsets_by_file, strict=True):
        yield replace(recording, labels=labels, subsets=subsets)


def _read_pickle(path: Path) -> Recording:
    from pipelines.io.readers.array.safe_pickle import load_pickle

    with prefix_errors(path):
        validate_file_size(path.stat().st_size)
        frames = load_pickle(path.read_bytes())
        with (
            translate_decoder_errors('a list of {"x": (n, 3) points, "y": (18, 3) keypoints}'),
            np.errstate(all="ignore"),
        ):
            clouds = [np.asarray(frame["x"]) for frame in frames]
            clouds = [cloud.reshape(len(cloud), 3) for cloud in clouds]
            validate_file_size(sum(cloud.nbytes for cloud in clouds))
            points = np.concatenate(clouds, dtype=np.float32)
            keypoints = np.stack([np.asarray(frame["y"]).reshape(JOINT_COUNT, 3) for frame in frames], dtype=np.float32)
    return Recording(points, np.array([len(cloud) for cloud in clouds]), fps=FPS, keypoints=keypoints)


def _read_labels(path: Path, frame_count: int, pickle_count: int) -> StrArray:
    with prefix_errors(path):
        with translate_decoder_errors("an array of labels"):
            labels = normalize_labels(np.lib.format.open_memmap(path, "r").ravel())
        if len(labels) != frame_count:
            raise InputError(
                f"has {len(labels):,} labels, but the {pickle_count} pickles have {frame_count:,} frames: "
                "keep all of MiliPoint's pickles in its directory"
            )
    return labels


def _read_subjects(path: Path | None) -> dict[int, str]:
    """Return the subject by pickle number."""
    if path is None:
        return {number: str(subject) for subject, numbers in enumerate(FILE_NUMBERS_BY_SUBJECT) for number in numbers}
    with prefix_errors(path), translate_decoder_errors("a mapping from subjects to lists of file numbers"):
        files_by_subject = json.loads(path.read_bytes())
        return {
            int(str(file).removesuffix(".pkl")): subject
            for subject in files_by_subject
            for file in files_by_subject[subject]
        }


def _assign_official_subsets(is_labelled: BoolArray) -> IntArray:
    """Split the labelled frames 80/10/10 in order, as the dataset's loader does. The validation part is TRAIN."""
    labelled_count = is_labelled.sum()
    train_count = int(0.8 * labelled_count) + int(0.1 * labelled_count)
    return np.where(np.cumsum(is_labelled) > train_count, TEST, TRAIN)
