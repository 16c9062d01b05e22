"""Normalization of one recording's points: float32 metres, without padding or non-finite values."""

from dataclasses import replace

import numpy as np

from pipelines.core.errors import InputError
from pipelines.core.ragged import compute_offsets, is_measurement
from pipelines.core.types import BoolArray
from pipelines.data.recording import NotARecordingError, Recording
from pipelines.data.source import METRES_PER_UNIT

MAX_FRAME_POINTS = 4096
MAX_RANGE_METRES = 1e6


def clean_recording(recording: Recording, units: str | None, default_units: str = "m") -> Recording:
    """Convert to float32 metres, and drop padding and invalid points.

    The unit that the file states takes precedence over `units`, which takes precedence over `default_units`.
    """
    if recording.units and units not in (None, "m", recording.units):
        raise InputError(f"states the unit {recording.units}, but `units` is {units}: give `units` {recording.units}")
    scale = METRES_PER_UNIT[recording.units or units or default_units]
    with np.errstate(over="ignore", invalid="ignore"):
        points = recording.points.astype(np.float32, order="C")
        if scale != 1:
            points[:, :3] *= scale
        keypoints = None if recording.keypoints is None else (recording.keypoints * scale).astype(np.float32)
        is_measured = is_measurement(points)
        is_valid = np.einsum("ij,ij->i", points[:, :3], points[:, :3]) < MAX_RANGE_METRES**2
        is_valid &= np.isfinite(points[:, 3:]).all(axis=1) | ~is_measured
    recording = replace(recording, points=points, keypoints=keypoints)
    invalid_count = len(is_valid) - int(np.count_nonzero(is_valid))
    if invalid_count:
        note = f"{invalid_count:,} of its points, with a value that is missing, infinite or out of range"
        recording = replace(recording, skipped=(*recording.skipped, note))
    recording = filter_points(recording, is_measured & is_valid)
    _validate_point_counts(recording, invalid_count)
    return recording


def filter_points(recording: Recording, keep: BoolArray) -> Recording:
    """Return the recording with the points that `keep` marks. Every frame remains."""
    if keep.all():
        return recording
    return replace(
        recording,
        points=recording.points[keep],
        sizes=np.diff(compute_offsets(keep)[compute_offsets(recording.sizes)]),
        origins=None if recording.origins is None else recording.origins[keep],
    )


def _validate_point_counts(recording: Recording, invalid_count: int) -> None:
    if not len(recording.points):
        content = "values that are missing, infinite or out of range" if invalid_count else "empty frames"
        raise NotARecordingError(f"has no points, only {content}: check how it was recorded")
    if recording.sizes.max() > MAX_FRAME_POINTS:
        raise InputError(
            f"has a frame of {recording.sizes.max():,} points and the limit is {MAX_FRAME_POINTS:,}: "
            "check the column that identifies frames, or subsample the points"
        )
