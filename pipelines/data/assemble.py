"""Assembly of recordings into a dataset."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pipelines.core.errors import InputError
from pipelines.core.keys import CacheKey
from pipelines.core.names import sort_unique_names
from pipelines.core.ragged import compute_offsets
from pipelines.core.types import Float32Array, FloatArray, Int8Array, Int32Array, JsonValue
from pipelines.data.cleaning import clean_recording
from pipelines.data.dataset import UNLABELLED, Dataset, RecordingInfo
from pipelines.data.rates import RATE_TOLERANCE, resample_recording, validate_frame_rates
from pipelines.data.recording import CHANNELS, NotARecordingError, Recording, format_name_list, prefix_errors
from pipelines.data.sensor import Sensor, rotate_to_boresight
from pipelines.data.source import Source
from pipelines.data.timeline import Timeline, build_timeline


@dataclass(frozen=True, eq=False)
class _PreparedRecording:
    recording: Recording
    timeline: Timeline
    digest: str


class _DatasetKey(CacheKey, frozen=True):
    array_digests: dict[str, str]
    subjects: list[str | None]
    channels: tuple[str, ...]
    classes: tuple[str, ...]
    fps: float | None
    source_options: dict[str, JsonValue]


def assemble_dataset(
    name: str, recordings: Iterable[Recording], source: Source, skipped_files: dict[str, str]
) -> Dataset:
    """Clean, deduplicate and concatenate recordings.

    This function adds to `skipped_files`, and so may the iteration over `recordings`.
    """
    parts = _drop_2d_recordings(_prepare_recordings(recordings, source, skipped_files), skipped_files)
    if not parts:
        raise InputError(_format_no_recordings_error(name, skipped_files))
    timelines = [part.timeline for part in parts]
    if not source.resample:
        validate_frame_rates({part.recording.name: part.timeline for part in parts})
    elif not any(timeline.fps for timeline in timelines):
        raise InputError(f"{name} has no timestamps, and `resample` needs its frame rate: give that as `fps`")

    channels = _find_shared_channels([part.recording for part in parts], skipped_files)
    points = np.concatenate([_select_channels(part.recording, channels) for part in parts], dtype=np.float32)
    keypoints = _concatenate_keypoints(parts)
    sensor = Sensor.from_source(source, points)
    sensor.apply_mounting(points)
    if keypoints is not None:
        sensor.apply_mounting(keypoints)
    classes, labels = _encode_labels(parts)
    frame_sizes = np.concatenate([part.timeline.fill_constant(part.recording.sizes, 0) for part in parts])
    dataset = Dataset(
        name=name,
        fingerprint="",
        channels=channels,
        points=points,
        offsets=compute_offsets(frame_sizes),
        frame_numbers=np.concatenate([timeline.frame_numbers for timeline in timelines]),
        times=_concatenate_if_complete([timeline.times for timeline in timelines], np.float64),
        breaks=np.concatenate([timeline.breaks for timeline in timelines]),
        labels=labels,
        classes=classes,
        recordings=_collect_metadata(parts),
        recording_offsets=compute_offsets(np.array([len(timeline) for timeline in timelines])),
        fps=_choose_fps(timelines, source),
        subsets=_concatenate_subsets(parts),
        keypoints=keypoints,
        origins=_concatenate_if_complete([part.recording.origins for part in parts], np.int8),
        pause=source.pause,
        sensor=sensor.to_record(),
        skipped_files=skipped_files,
    )
    return replace(dataset, fingerprint=_compute_fingerprint(dataset, source))


def _prepare_recordings(
    recordings: Iterable[Recording], source: Source, skipped_files: dict[str, str]
) -> list[_PreparedRecording]:
    """Clean each recording. Duplicates are skipped, since they could leak from a training set into a test set."""
    parts_by_digest: dict[str, _PreparedRecording] = {}
    frame_count = 0
    for raw in recordings:
        with prefix_errors(raw.name):
            recording = replace(raw, fps=source.fps or raw.fps, pause=source.pause)
            try:
                recording = clean_recording(recording, source.units, source.defaults.units)
            except NotARecordingError as error:
                skipped_files[raw.name] = str(error)
                continue
            digest = _hash_array(recording.points[:, :3])
            if digest in parts_by_digest:
                skipped_files[raw.name] = f"has the same points as {parts_by_digest[digest].recording.name}"
                continue
            recording, timeline = _align_with_source(recording, source, frame_count)
        parts_by_digest[digest] = _PreparedRecording(recording, timeline, digest)
        frame_count += len(timeline)
        if recording.skipped:
            skipped_files[f"part of {raw.name}"] = "; ".join(recording.skipped)
    return list(parts_by_digest.values())


def _align_with_source(recording: Recording, source: Source, preceding_frame_count: int) -> tuple[Recording, Timeline]:
    """Rotate and resample a recording to the boresight axis and the frame rate of `source`."""
    if recording.boresight_axis and source.boresight_axis:
        points = rotate_to_boresight(recording.points, recording.boresight_axis, source.boresight_axis)
        recording = replace(recording, points=points)
    timeline = build_timeline(recording, preceding_frame_count, source.defaults.fps)
    if source.resample:
        return resample_recording(recording, timeline, source.resample)
    target_fps = source.defaults.target_fps
    if target_fps and timeline.fps and timeline.fps > (1 + RATE_TOLERANCE) * target_fps:
        return resample_recording(recording, timeline, target_fps)
    return recording, timeline


def _drop_2d_recordings(parts: list[_PreparedRecording], skipped_files: dict[str, str]) -> list[_PreparedRecording]:
    """Skip tables without z if other recordings have it, since those usually hold tracks and not point clouds."""
    parts_3d = [part for part in parts if not part.recording.is_2d]
    if not parts_3d:
        return parts
    for part in parts:
        if part.recording.is_2d:
            skipped_files[part.recording.name] = (
                "has no z, which other recordings have: give `columns` z= to read all without it"
            )
    return parts_3d


def _find_shared_channels(recordings: Sequence[Recording], skipped_files: dict[str, str]) -> tuple[str, ...]:
    shared_channels = []
    for channel in CHANNELS:
        missing_from = [recording.name for recording in recordings if channel not in recording.channels]
        if not missing_from:
            shared_channels.append(channel)
        elif len(missing_from) < len(recordings):
            skipped_files[f"the channel {channel}"] = (
                f"is missing from {format_name_list(missing_from)}, so it is dropped from all recordings: "
                f"if their tables have such a column, give its 1-based position with `columns` {channel}=N"
            )
    return tuple(shared_channels)


def _select_channels(recording: Recording, channels: tuple[str, ...]) -> FloatArray:
    if recording.channels == channels:
        return recording.points
    return recording.points.take([recording.channels.index(channel) for channel in channels], axis=1)


def _choose_fps(timelines: Sequence[Timeline], source: Source) -> float | None:
    """Return the rate given as an option, or else the median rate rounded to two decimals."""
    rates = [timeline.fps for timeline in timelines if timeline.fps]
    if source.resample:
        return float(source.resample)
    if source.fps and source.fps in rates:
        return float(source.fps)
    return round(float(np.median(rates)), 2) if rates else None


def _collect_metadata(parts: Sequence[_PreparedRecording]) -> tuple[RecordingInfo, ...]:
    # `Bob` and `bob` take the first spelling. Otherwise one person could be in both the training and the test set.
    spellings: dict[tuple[str, str], str] = {}

    def normalize_case(factor: str, value: str) -> str:
        return spellings.setdefault((factor, value.casefold()), str(value))

    return tuple(
        RecordingInfo(
            name=part.recording.name,
            subject=None if part.recording.subject is None else normalize_case("subject", part.recording.subject),
            digest=part.digest,
            factors={str(factor): normalize_case(factor, value) for factor, value in part.recording.factors.items()},
        )
        for part in parts
    )


def _format_no_recordings_error(name: str, skipped_files: dict[str, str]) -> str:
    if not skipped_files:
        return f"{name} holds no recordings: set `data` to a recording, or to a directory of recordings"
    file, reason = next(iter(skipped_files.items()))
    if len(skipped_files) == 1:
        return f"{file}: {reason}"
    return f"{file}: {reason} (and none of the other {len(skipped_files) - 1:,} in {name} is a recording)"


def _concatenate_if_complete[Scalar: np.generic](
    arrays: Sequence[NDArray[np.generic] | None], dtype: type[Scalar]
) -> NDArray[Scalar] | None:
    """Concatenate the arrays, or return None if any of them is None."""
    present_arrays = [array for array in arrays if array is not None]
    return np.concatenate(present_arrays).astype(dtype) if len(present_arrays) == len(arrays) else None


def _concatenate_subsets(parts: Sequence[_PreparedRecording]) -> Int8Array | None:
    subsets = [
        None if part.recording.subsets is None else part.timeline.fill_forward(part.recording.subsets) for part in parts
    ]
    return _concatenate_if_complete(subsets, np.int8)


def _encode_labels(parts: Sequence[_PreparedRecording]) -> tuple[tuple[str, ...], Int32Array]:
    """Return the class names, and the class index of every frame."""
    factorized_labels = [
        np.unique("" if part.recording.labels is None else part.recording.labels, return_inverse=True) for part in parts
    ]
    classes = sort_unique_names(str(name) for names, _ in factorized_labels for name in names)
    codes = {"": UNLABELLED} | {name: index for index, name in enumerate(classes)}
    labels = [
        part.timeline.fill_forward(np.array([codes[name] for name in names], np.int32)[inverse])
        for (names, inverse), part in zip(factorized_labels, parts, strict=True)
    ]
    return tuple(classes), np.concatenate(labels, dtype=np.int32)


def _concatenate_keypoints(parts: Sequence[_PreparedRecording]) -> Float32Array | None:
    shapes = {part.recording.keypoints.shape[1:] for part in parts if part.recording.keypoints is not None}
    if len(shapes) > 1:
        raise InputError(f"recordings have keypoints of shapes {sorted(shapes)}: give all of them the same joints")
    if not shapes:
        return None
    missing_keypoints = np.full((1, *shapes.pop()), np.nan, np.float32)
    arrays = []
    for part in parts:
        keypoints = missing_keypoints if part.recording.keypoints is None else part.recording.keypoints
        arrays.append(part.timeline.fill_constant(keypoints, np.nan))
    return np.concatenate(arrays, dtype=np.float32)


def _hash_array(array: NDArray[np.generic]) -> str:
    return hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()[:16]


def _compute_fingerprint(dataset: Dataset, source: Source) -> str:
    # These keys are part of every stored fingerprint, and do not follow the field names.
    arrays: dict[str, NDArray[np.generic] | None] = {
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
    return _DatasetKey(
        array_digests={name: _hash_array(array) for name, array in arrays.items() if array is not None},
        subjects=[recording.subject for recording in dataset.recordings],
        channels=dataset.channels,
        classes=dataset.classes,
        fps=dataset.fps,
        source_options=source.get_fingerprint_options(),
    ).digest
