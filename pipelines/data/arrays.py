"""Construction of a dataset from arrays in memory."""

from collections.abc import Mapping, Sequence, Sized
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pipelines.core.errors import InputError
from pipelines.core.ragged import XYZ
from pipelines.core.types import FloatArray
from pipelines.data.assemble import assemble_dataset
from pipelines.data.dataset import Dataset
from pipelines.data.frames import build_recording
from pipelines.data.recording import CHANNELS, Recording, normalize_labels, prefix_errors
from pipelines.data.source import Source

type Frames = Sequence[ArrayLike] | FloatArray
type PerRecordingValues = Sequence[object] | NDArray[np.generic]


def from_arrays(
    recordings: Sequence[Frames] | FloatArray,
    labels: PerRecordingValues | None = None,
    subjects: PerRecordingValues | None = None,
    *,
    factors: Mapping[str, PerRecordingValues] | None = None,
    keypoints: Sequence[ArrayLike | None] | None = None,
    channels: Sequence[str] | None = None,
    fps: float | None = None,
    name: str = "arrays",
) -> Dataset:
    """Build a dataset from arrays. The input is copied and never modified.

    Args:
        recordings: For each recording, a list of (points, channels) frames or a zero-padded (frames, rows, channels)
            array. Coordinates are in metres, with z up.
        labels: For each recording, one label or one label per frame. -1 and None mean unlabelled.
        subjects: For each recording, the person who was recorded, or None.
        factors: For each factor, such as `room`, its value in each recording. A split can hold out any factor.
        keypoints: For each recording, a (frames, joints, 3) array or None.
        channels: The column names: x, y, z, then `doppler`, `intensity` or both in either order. By default the
            columns are a prefix of x, y, z, doppler, intensity.
        fps: The frame rate, if it is known.
        name: The name shown in reports.

    Returns:
        A dataset, which a `Workspace` accepts in place of a path. Duplicate and empty recordings are skipped.

    Raises:
        InputError: If there is no recording with points, an array has the wrong shape, or an argument does not have
            one entry per recording.

    Example:
        >>> import millitune
        >>> import numpy as np
        >>> recordings = np.random.default_rng(0).normal(2, 0.3, (4, 30, 8, 3))
        >>> dataset = millitune.from_arrays(recordings, ["sit", "wave"] * 2, ["ann", "ann", "bob", "bob"], fps=10)
        >>> dataset.classes, dataset.points.shape
        (('sit', 'wave'), (960, 3))
    """
    if not len(recordings):
        raise InputError("there are no recordings: give a list of recordings, each a list of frames")
    factors = factors or {}
    _validate_names(channels, factors)
    arguments = {"labels": labels, "subjects": subjects, "keypoints": keypoints}
    arguments |= {f"values of {factor}": values for factor, values in factors.items()}
    _validate_lengths(arguments, len(recordings))

    annotated_recordings = []
    for index, frames in enumerate(recordings):
        recording_name = f"recording {index}"
        with prefix_errors(recording_name):
            recording = _annotate_frames(
                build_recording(frames, channels),
                None if labels is None else labels[index],
                None if keypoints is None else keypoints[index],
            )
        subject = None if subjects is None or subjects[index] is None else str(subjects[index])
        factor_values = {factor: str(values[index]) for factor, values in factors.items() if values[index] is not None}
        annotated_recordings.append(replace(recording, name=recording_name, subject=subject, factors=factor_values))
    return assemble_dataset(name, annotated_recordings, Source(fps=fps), {})


def _validate_names(channels: Sequence[str] | None, factors: Mapping[str, object]) -> None:
    if channels is not None and (tuple(channels[:3]) != XYZ or len(set(channels) & set(CHANNELS)) != len(channels)):
        raise InputError(f"channels must be x, y, z and then doppler, intensity or both, not {', '.join(channels)}")
    for reserved_name in ("label", "subject"):
        if reserved_name in factors:
            raise InputError(f"a factor cannot be named {reserved_name}: give those values as {reserved_name}s")


def _validate_lengths(arguments: Mapping[str, Sized | None], recording_count: int) -> None:
    for name, values in arguments.items():
        if values is not None and len(values) != recording_count:
            raise InputError(
                f"there are {len(values):,} {name} for {recording_count:,} recordings: give one per recording"
            )


def _annotate_frames(recording: Recording, label: object, joints: ArrayLike | None) -> Recording:
    frame_count = len(recording.sizes)
    labels = np.asarray(label)
    if labels.shape not in ((), (frame_count,)):
        raise InputError(f"has {labels.size:,} labels for {frame_count:,} frames: give one label, or one per frame")
    keypoints = None if joints is None else np.asarray(joints, np.float32)
    if keypoints is not None and (keypoints.ndim != 3 or keypoints.shape[::2] != (frame_count, 3)):
        raise InputError(f"has keypoints of shape {keypoints.shape}: give ({frame_count}, joints, 3)")
    return replace(recording, labels=normalize_labels(labels.ravel()), keypoints=keypoints)
