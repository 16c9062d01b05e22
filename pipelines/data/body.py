"""Estimates of the body's position that use no tuned parameter: from keypoints, or from the densest moving points."""

import numpy as np

from pipelines.core.kernels import kernel, map_in_threads
from pipelines.core.motion import MOTION_VOXEL, find_densest_columns, find_densest_columns_by_range, mark_moving_points
from pipelines.core.ragged import Windows, select_evenly
from pipelines.core.segments import segment_windows
from pipelines.core.types import BoolArray, Float32Array, Float64Array, Int64Array
from pipelines.data.dataset import Dataset

# Physical constants, in metres: the distance from a body's axis, and from a joint, within which its points lie.
BODY_RADIUS = 0.6
JOINT_RADIUS = 0.4
BODY_SEGMENTS = 3
MAX_POSITION_WINDOWS = 500


def locate_body_centres(windows: Windows, segment_count: int = 1) -> Float64Array:
    """Return (segments of all windows, 2): x, y of the body in each segment, or NaN if nothing moves."""

    def locate_in_chunk(chunk: slice) -> Float64Array:
        chunk_windows = windows[chunk]
        segments = segment_windows(chunk_windows, segment_count)
        is_moving = mark_moving_points(chunk_windows, MOTION_VOXEL, 1)
        return find_densest_columns_by_range(segments.points, segments.first_rows, segments.offsets, is_moving)[:, :2]

    return np.concatenate(list(map_in_threads(locate_in_chunk, windows.split_into_chunks())))


def measure_activity(windows: Windows) -> Float64Array:
    """Return (windows,) moving points per frame in the densest column. Clutter and scattered noise give almost 0."""
    return find_densest_columns(windows, mark_moving_points(windows, MOTION_VOXEL, 1))[:, 2] / windows.lengths


def mark_near_body(windows: Windows) -> BoolArray:
    """Return an aligned mask of the points within `BODY_RADIUS` of the body's x, y in their segment."""
    segment_sizes = segment_windows(windows, BODY_SEGMENTS).sizes
    centres = np.repeat(locate_body_centres(windows, BODY_SEGMENTS), segment_sizes, axis=0)
    squared_distances: Float64Array = ((windows.points[windows.get_point_rows(), :2] - centres) ** 2).sum(axis=1)
    return squared_distances <= BODY_RADIUS**2


def mark_near_skeleton(dataset: Dataset) -> tuple[BoolArray, BoolArray]:
    """Return masks of the dataset's points near a joint, and far from all. Both are false without keypoints."""
    assert dataset.keypoints is not None
    squared_distances = _compute_squared_joint_distances(dataset.points, dataset.offsets, dataset.keypoints)
    is_near = squared_distances <= JOINT_RADIUS**2
    return is_near, np.isfinite(squared_distances) & ~is_near


def locate_median_body_position(windows: Windows) -> Float64Array:
    """Return the median x, y of the body over evenly spaced windows, or the origin if nothing moves."""
    centres = locate_body_centres(windows[select_evenly(len(windows), MAX_POSITION_WINDOWS)])
    centres = centres[np.isfinite(centres[:, 0])]
    return np.median(centres, axis=0) if len(centres) else np.zeros(2)


@kernel
def _compute_squared_joint_distances(
    points: Float32Array, offsets: Int64Array, keypoints: Float32Array
) -> Float32Array:
    """Return each point's squared distance to the nearest joint of its frame, or infinity if there is none."""
    min_distances = np.full(len(points), np.inf, np.float32)
    for frame in range(len(keypoints)):
        for joint in range(keypoints.shape[1]):
            x = keypoints[frame, joint, 0]
            y = keypoints[frame, joint, 1]
            z = keypoints[frame, joint, 2]
            for row in range(offsets[frame], offsets[frame + 1]):
                distance = (points[row, 0] - x) ** 2 + (points[row, 1] - y) ** 2 + (points[row, 2] - z) ** 2
                if distance < min_distances[row]:
                    min_distances[row] = distance
    return min_distances
