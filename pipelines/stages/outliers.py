"""The `outliers` stage: statistical outlier removal.

A point's spacing is its mean distance to its nearest neighbours in the same frame. The point is dropped if its spacing
exceeds the window's mean by more than `deviations` standard deviations. The only point of a frame is always kept.
"""

import numpy as np

from pipelines.core.kernels import kernel
from pipelines.core.parameters import parameter
from pipelines.core.ragged import Windows
from pipelines.core.types import BoolArray, Float32Array, Float64Array, Int64Array
from pipelines.stages.base import Stage, StageOutput


class Outliers(Stage):
    """Statistical outlier removal drops points that lie unusually far from their neighbours."""

    name = prefix = "outliers"
    optional = True

    neighbours: int = parameter(
        4, (1, 8), "Number of nearest neighbours. Higher values drop larger groups.", limits=(1, 256), log=True
    )
    deviations: float = parameter(
        2.0, (0.5, 4.0), "Standard deviations above the mean spacing. Higher values keep more points.", limits=(0, 100)
    )

    def mark(self, windows: Windows) -> StageOutput:
        # Overlapping windows share frames, and each frame is measured once.
        frames, inverse = np.unique(windows.get_frame_indices(), return_inverse=True)
        spacings, frame_offsets = _compute_spacings(windows.points, windows.offsets, frames, self.neighbours)
        first_frames = np.cumsum(windows.lengths) - windows.lengths
        window_starts = frame_offsets[inverse[first_frames]]
        return StageOutput(_mask_inliers(spacings, window_starts, windows.aligned_offsets, self.deviations))


@kernel
def _measure_frames(offsets: Int64Array, frames: Int64Array) -> tuple[Int64Array, int]:
    """Return the offsets of `frames` if they were contiguous, and the point count of the largest."""
    frame_offsets = np.zeros(len(frames) + 1, np.int64)
    max_size = 0
    for index, frame in enumerate(frames):
        frame_offsets[index + 1] = frame_offsets[index] + offsets[frame + 1] - offsets[frame]
        max_size = max(max_size, offsets[frame + 1] - offsets[frame])
    return frame_offsets, max_size


@kernel
def _compute_spacings(
    points: Float32Array, offsets: Int64Array, frames: Int64Array, neighbour_count: int
) -> tuple[Float64Array, Int64Array]:
    """Return the spacing of each point of `frames`, NaN for a frame's only point, and each frame's offset in them."""
    frame_offsets, max_size = _measure_frames(offsets, frames)
    spacings = np.zeros(frame_offsets[-1])
    axes = np.empty((3, max_size), np.float32)
    nearest = np.empty((neighbour_count + 1, max_size), np.float32)
    pending = np.empty(max_size, np.float32)
    for index, frame in enumerate(frames):
        frame_spacings = spacings[frame_offsets[index] : frame_offsets[index + 1]]
        point_count = len(frame_spacings)
        rank_count = min(neighbour_count + 1, point_count)
        for point in range(point_count):
            for axis in range(3):
                axes[axis, point] = points[offsets[frame] + point, axis]
        nearest[:rank_count, :point_count] = np.inf
        # A branchless insertion sort, vectorised over the points. Rank 0 is each point's zero distance to itself.
        for other in range(point_count):
            x = axes[0, other]
            y = axes[1, other]
            z = axes[2, other]
            for point in range(point_count):
                pending[point] = (axes[0, point] - x) ** 2 + (axes[1, point] - y) ** 2 + (axes[2, point] - z) ** 2
            for rank in range(rank_count):
                for point in range(point_count):
                    current = nearest[rank, point]
                    candidate = pending[point]
                    nearest[rank, point] = min(current, candidate)
                    pending[point] = max(current, candidate)
        for point in range(point_count):
            for rank in range(rank_count):
                frame_spacings[point] += np.sqrt(nearest[rank, point])
            frame_spacings[point] /= rank_count - 1
    return spacings, frame_offsets


@kernel
def _mask_inliers(
    spacings: Float64Array, window_starts: Int64Array, offsets: Int64Array, deviations: float
) -> BoolArray:
    keep = np.empty(offsets[-1], np.bool_)
    for window in range(len(window_starts)):
        window_spacings = spacings[window_starts[window] :][: offsets[window + 1] - offsets[window]]
        threshold = np.nanmean(window_spacings) + deviations * np.nanstd(window_spacings)
        for point in range(len(window_spacings)):
            # The negated comparison keeps a point whose spacing is NaN.
            keep[offsets[window] + point] = not window_spacings[point] > threshold
    return keep
