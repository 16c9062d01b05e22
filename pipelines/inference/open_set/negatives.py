"""Synthetic negatives for the open-set detector: corrupted actions, and scenes with the person removed."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pipelines.core.ragged import Windows, concatenate_ranges
from pipelines.core.segments import segment_windows
from pipelines.core.types import FloatArray, Int64Array
from pipelines.data.body import BODY_SEGMENTS, locate_body_centres

DRIFT_METRES = 0.5
REMOVAL_RADIUS_RANGE_METRES = (0.6, 1.4)
CROP_FRACTION_RANGE = (0.2, 0.5)
SPLICE_FRACTION_RANGE = (0.3, 0.7)


def synthesize_negatives(windows: Windows, count: int) -> list[tuple[Int64Array, Windows]]:
    """Return, for each corruption, the indices of `count` random windows and their corrupted copies."""
    rng = np.random.default_rng(0)
    source_indices = rng.integers(len(windows), size=(len(CORRUPTIONS), count))
    return [
        (indices, corrupt(windows[indices].compact(), rng))
        for indices, corrupt in zip(source_indices, CORRUPTIONS, strict=True)
    ]


def synthesize_empty_scenes(raw_windows: Windows, count: int) -> tuple[Int64Array, Windows]:
    """Return the indices of `count` random windows, and copies that keep only clutter and multipath ghosts."""
    rng = np.random.default_rng(0)
    indices = rng.integers(len(raw_windows), size=count)
    return indices, remove_person(raw_windows[indices], rng.uniform(*REMOVAL_RADIUS_RANGE_METRES, count))


def remove_person(windows: Windows, radii: FloatArray) -> Windows:
    """Drop the points within each window's radius, in metres, of the body's centre."""
    segment_sizes = segment_windows(windows, BODY_SEGMENTS).sizes
    centres = np.repeat(locate_body_centres(windows, BODY_SEGMENTS), segment_sizes, axis=0)
    distances = np.linalg.norm(windows.points[windows.get_point_rows(), :2] - centres, axis=1)
    # The distance is NaN where no body was located, and those points are kept.
    return windows.compact(~(distances <= np.repeat(radii, windows.sizes)))


def _permute_within_groups(group_sizes: Int64Array, rng: np.random.Generator) -> Int64Array:
    return np.argsort(np.repeat(np.arange(len(group_sizes)), group_sizes) + rng.random(group_sizes.sum()))


def _shuffle_frames(windows: Windows, rng: np.random.Generator) -> Windows:
    order = _permute_within_groups(windows.lengths, rng)
    frame_sizes = windows.get_frame_sizes()[order]
    points = windows.points[concatenate_ranges(windows.offsets[order], frame_sizes)]
    return Windows.from_contiguous_frames(points, frame_sizes, windows.lengths, windows.channels)


def _shuffle_points(windows: Windows, rng: np.random.Generator) -> Windows:
    return replace(windows, points=windows.points[_permute_within_groups(windows.sizes, rng)])


def _shuffle_each_channel(windows: Windows, rng: np.random.Generator) -> Windows:
    columns = [column[_permute_within_groups(windows.sizes, rng)] for column in windows.points.T]
    return replace(windows, points=np.column_stack(columns))


def _add_drift(windows: Windows, rng: np.random.Generator) -> Windows:
    """Add a random walk with a constant heading, which is zero at each window's middle frame."""
    lengths = np.repeat(windows.lengths, windows.lengths)[:, None]
    heading = np.repeat(rng.normal(size=(len(windows), 3)), windows.lengths, axis=0)
    drift = np.cumsum(DRIFT_METRES * (rng.normal(size=heading.shape) / np.sqrt(lengths) + heading / lengths), axis=0)
    drift -= np.repeat(drift[windows.starts + windows.lengths // 2], windows.lengths, axis=0)
    points = windows.points.copy()
    points[:, :3] += np.repeat(drift, windows.get_frame_sizes(), axis=0)
    return replace(windows, points=points)


def _crop_in_time(windows: Windows, rng: np.random.Generator) -> Windows:
    lengths = np.ceil(windows.lengths * rng.uniform(*CROP_FRACTION_RANGE, len(windows))).astype(np.int64)
    return replace(windows, starts=windows.starts + rng.integers(windows.lengths - lengths + 1), lengths=lengths)


def _join_tail_to_head(windows: Windows, rng: np.random.Generator) -> Windows:
    """Follow each window's last frames with another's first frames, as in movement without pauses."""
    splits = (windows.lengths * rng.uniform(*SPLICE_FRACTION_RANGE, len(windows))).astype(np.int64)
    tail_lengths = windows.lengths - splits
    head_lengths = np.roll(splits, 1)
    frames = concatenate_ranges(
        np.column_stack([windows.starts + splits, np.roll(windows.starts, 1)]).ravel(),
        np.column_stack([tail_lengths, head_lengths]).ravel(),
    )
    frame_sizes = np.diff(windows.offsets)[frames]
    # Both parts are centred before they are joined, so that the body does not jump between them.
    centres = np.nan_to_num(locate_body_centres(windows))
    centred_points = windows.points.copy()
    centred_points[:, :2] -= np.repeat(centres, windows.sizes, axis=0)
    points = centred_points[concatenate_ranges(windows.offsets[frames], frame_sizes)]
    joined = Windows.from_contiguous_frames(points, frame_sizes, tail_lengths + head_lengths, windows.channels)
    points[:, :2] += np.repeat(centres, joined.sizes, axis=0)
    return joined


def _invert_doppler(windows: Windows, rng: np.random.Generator) -> Windows:
    """Make Doppler contradict the motion. Without that channel, mirror the height about its mean."""
    points = windows.points.copy()
    if "doppler" in windows.channels:
        points[:, windows.channels.index("doppler")] *= -1
    else:
        height_sums = np.bincount(np.repeat(np.arange(len(windows)), windows.sizes), points[:, 2], len(windows))
        points[:, 2] = 2 * np.repeat(height_sums / windows.sizes.clip(1), windows.sizes) - points[:, 2]
    return replace(windows, points=points)


CORRUPTIONS: tuple[Callable[[Windows, np.random.Generator], Windows], ...] = (
    _shuffle_frames,
    _shuffle_points,
    _shuffle_each_channel,
    _add_drift,
    _crop_in_time,
    _join_tail_to_head,
    _invert_doppler,
)
