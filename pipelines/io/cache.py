"""The stored format of a parsed dataset, and the entries of the cache that holds them.

A dataset is one uncompressed .npz archive, whose CRCs detect corruption. The member `fields` is the JSON of a
`StoredDataset`, and the other members are arrays.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from pipelines.core.errors import InputError
from pipelines.core.files import compute_digest, write_atomically
from pipelines.data.dataset import Dataset, RecordingInfo
from pipelines.data.recording import translate_decoder_errors

METADATA_MEMBER = "fields"


class StoredRecording(msgspec.Struct, array_like=True):
    name: str
    subject: str | None
    digest: str
    factors: dict[str, str]


class StoredDataset(msgspec.Struct, kw_only=True):
    """The fields of a `Dataset` other than its arrays.

    `int | float` keeps a number's type, because 2 and 2.0 have different digests in the keys that read it.
    """

    format: Literal[1] = 1
    """Absent in the archives of release 0.3."""
    name: str
    fingerprint: str
    channels: tuple[str, ...]
    classes: tuple[str, ...]
    recordings: list[StoredRecording]
    fps: int | float | None
    window: int | None
    stride: int | None
    simulated: bool
    pause: int | float | None
    sensor: dict[str, Any]
    skipped_files: dict[str, str] = msgspec.field(name="left_out")
    array_names: list[str] = msgspec.field(name="arrays")
    """The archive's other members. It distinguishes an array that is None from one lost to corruption."""


def save(path: Path, dataset: Dataset) -> None:
    """Write the dataset to `path` atomically."""
    arrays = _collect_arrays(dataset)
    stored = StoredDataset(
        name=dataset.name,
        fingerprint=dataset.fingerprint,
        channels=dataset.channels,
        classes=dataset.classes,
        recordings=[StoredRecording(info.name, info.subject, info.digest, info.factors) for info in dataset.recordings],
        fps=dataset.fps,
        window=dataset.window,
        stride=dataset.stride,
        simulated=dataset.simulated,
        pause=dataset.pause,
        sensor=dict(dataset.sensor),
        skipped_files=dataset.skipped_files,
        array_names=list(arrays),
    )
    # msgspec's own JSON codec rejects the surrogates that stand for a file name's non-UTF-8 bytes.
    metadata = json.dumps(msgspec.to_builtins(stored, enc_hook=_convert_numpy_scalar))
    arrays[METADATA_MEMBER] = np.frombuffer(metadata.encode(), np.uint8)
    with write_atomically(path) as temporary_path:
        np.savez(temporary_path, allow_pickle=False, **arrays)


def read(path: Path) -> Dataset | None:
    """Return the dataset that `save` wrote, or None if the file is missing, corrupt or in an unknown format."""
    try:
        with (
            translate_decoder_errors("a stored dataset"),
            path.open("rb") as file,
            np.load(file, allow_pickle=False) as archive,
        ):
            stored = msgspec.convert(json.loads(archive[METADATA_MEMBER].tobytes()), StoredDataset)
            return _build_dataset(stored, {name: archive[name] for name in stored.array_names})
    except InputError:
        return None


def get_entry_path(cache_directory: Path, data_path: Path, key_digest: str) -> Path:
    """Return the path of a cache entry. All entries of one `data_path` share the prefix before the hyphen."""
    return cache_directory / f"{compute_digest(str(data_path))}-{key_digest}.npz"


def replace_entry(entry_path: Path, dataset: Dataset) -> None:
    """Save a cache entry, and delete the other entries of the same data path."""
    save(entry_path, dataset)
    prefix = entry_path.name.partition("-")[0]
    for stale_path in set(entry_path.parent.glob(f"{prefix}-*.npz")) - {entry_path}:
        with suppress(OSError):
            stale_path.unlink()


def _collect_arrays(dataset: Dataset) -> dict[str, NDArray[Any]]:
    """Return the dataset's arrays by their stored names."""
    arrays: dict[str, NDArray[Any] | None] = {
        "points": dataset.points,
        "offsets": dataset.offsets,
        "frame_numbers": dataset.frame_numbers,
        "times": dataset.times,
        "breaks": dataset.breaks,
        "labels": dataset.labels,
        "recording_offsets": dataset.recording_offsets,
        "sides": dataset.subsets,
        "keypoints": dataset.keypoints,
        "origins": dataset.origins,
    }
    return {name: array for name, array in arrays.items() if array is not None}


def _build_dataset(stored: StoredDataset, arrays: dict[str, NDArray[Any]]) -> Dataset:
    return Dataset(
        name=stored.name,
        fingerprint=stored.fingerprint,
        channels=stored.channels,
        points=arrays["points"],
        offsets=arrays["offsets"],
        frame_numbers=arrays["frame_numbers"],
        times=arrays.get("times"),
        breaks=arrays["breaks"],
        labels=arrays["labels"],
        classes=stored.classes,
        recordings=tuple(
            RecordingInfo(info.name, info.subject, info.digest, info.factors) for info in stored.recordings
        ),
        recording_offsets=arrays["recording_offsets"],
        fps=stored.fps,
        subsets=arrays.get("sides"),
        keypoints=arrays.get("keypoints"),
        origins=arrays.get("origins"),
        window=stored.window,
        stride=stored.stride,
        simulated=stored.simulated,
        pause=stored.pause,
        sensor=stored.sensor,
        skipped_files=stored.skipped_files,
    )


def _convert_numpy_scalar(value: np.generic) -> object:
    return value.item()
