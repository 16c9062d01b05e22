"""Zero-padded arrays in `.npy` or `.npz` files.

- (frames, rows, channels) is one recording.
- (samples, frames, rows, channels) is one clip per sample, oldest frame first.
- (samples, frames × rows, channels) is the output of MiliPoint's loader, newest frame first.
"""

import zipfile
from itertools import pairwise
from pathlib import Path

import numpy as np

from pipelines.core.errors import InputError
from pipelines.core.ragged import XYZ
from pipelines.core.types import NamedArrays, StrArray
from pipelines.data.recording import (
    CHANNELS,
    NotARecordingError,
    Recording,
    normalize_labels,
    translate_decoder_errors,
    validate_file_size,
)
from pipelines.data.source import Source
from pipelines.io.readers.array.unstack import PaddedPoints, count_new_frames, sort_rows, unstack_samples

POINT_KEYS = ("points", "x", "data")
LABEL_KEYS = ("labels", "label", "y")
SUBJECT_KEYS = ("subjects", "subject")


def read_recordings(path: Path, _source: Source) -> list[Recording]:
    arrays = _load_arrays(path)
    points = _select_points(arrays)
    labels = _select_names(arrays, LABEL_KEYS, len(points))
    subjects = _select_names(arrays, SUBJECT_KEYS, len(points))
    samples, is_shuffled = (points, False) if points.ndim == 4 else unstack_samples(points)
    sample_count, sample_length, row_count, channel_count = samples.shape
    new_frame_counts = count_new_frames(samples, is_shuffled)
    # Overlapping samples are merged, or a split could put the same frames in the training set and the test set.
    is_boundary = subjects[1:] != subjects[:-1]
    if sample_length > 1:
        is_boundary |= new_frame_counts[1:] == sample_length
    is_new_frame = np.arange(sample_length) >= sample_length - new_frame_counts[:, None]
    has_labels = (labels != "").any()
    recordings = []
    for start, stop in pairwise([0, *(np.flatnonzero(is_boundary) + 1), sample_count]):
        frames = samples[start:stop][is_new_frame[start:stop]]
        if is_shuffled:
            frames = sort_rows(frames)
        recording = Recording(
            points=frames.reshape(-1, channel_count),
            sizes=np.full(len(frames), row_count),
            channels=CHANNELS[:channel_count],
            name=str(start),
            labels=np.repeat(labels[start:stop], new_frame_counts[start:stop]) if has_labels else None,
            subject=str(subjects[start]) or None,
        )
        recordings.append(recording)
    return recordings


def _load_arrays(path: Path) -> NamedArrays:
    """Return the file's arrays by lower-case name."""
    with translate_decoder_errors("a NumPy file of plain numbers, without pickles"):
        if path.suffix.lower() == ".npy":
            return {"points": np.asarray(np.lib.format.open_memmap(path, "r"))}
        with zipfile.ZipFile(path) as archive:
            validate_file_size(sum(member.file_size for member in archive.infolist()))
        with np.load(path, allow_pickle=False) as arrays:
            return {name.lower(): np.asarray(arrays[name]) for name in arrays.files}


def _select_points(arrays: NamedArrays) -> PaddedPoints:
    candidates = {name: array for name, array in arrays.items() if _can_be_points(array)}
    matches = [array for name, array in candidates.items() if name in POINT_KEYS] or list(candidates.values())
    if not matches:
        shapes = ", ".join(f"{array.shape} of {array.dtype.name}" for array in arrays.values()) or "nothing"
        raise NotARecordingError(
            f"contains {shapes}: points must be zero-padded numbers of shape (frames, rows, 3 to 5), "
            "or be read with a custom `reader`"
        )
    if len(matches) > 1:
        raise InputError(
            f"any of its arrays {', '.join(map(repr, candidates))} could be the points: name one of them 'points'"
        )
    return matches[0]


def _can_be_points(array: PaddedPoints) -> bool:
    has_valid_shape = array.ndim in (3, 4) and len(XYZ) <= array.shape[-1] <= len(CHANNELS)
    return has_valid_shape and array.size > 0 and array.dtype.kind in "fiu"


def _select_names(arrays: NamedArrays, keys: tuple[str, ...], entry_count: int) -> StrArray:
    """Return one name per frame or sample from the first of `keys` that is present, or else empty strings."""
    # With three or more dimensions, `y` holds keypoints and not labels.
    key = next((key for key in keys if key in arrays and (key != "y" or arrays[key].ndim < 3)), None)
    values = np.array("") if key is None else arrays[key]
    if values.size != 1 and values.shape not in ((entry_count,), (entry_count, 1)):
        raise InputError(
            f"has {key} of shape {values.shape} for {entry_count:,} frames or samples: "
            "give one value for each, or one for all"
        )
    with translate_decoder_errors("a file with names or numbers as labels"):
        return np.broadcast_to(normalize_labels(values.ravel()), entry_count)
