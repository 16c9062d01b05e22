"""Conversion of zero-padded (samples, rows, channels) arrays to windows."""

import numpy as np

from pipelines.core.errors import InputError
from pipelines.core.kernels import kernel
from pipelines.core.ragged import MAX_PADDING_NORM, Windows
from pipelines.core.types import Float32Array, FloatArray, Int64Array


def unstack(array: FloatArray, frame_count: int, newest_first: bool) -> tuple[Windows, Int64Array]:
    """Return one window per sample, and each point's row among the rows of all samples.

    The rows of a sample are divided evenly into `frame_count` frames, which are reversed if `newest_first` is set.
    """
    sample_count, row_count, _ = array.shape
    frame_count = min(frame_count, row_count)
    edges = np.arange(frame_count + 1) * row_count // frame_count
    row_ranges = np.column_stack([edges[:-1], edges[1:]])
    if newest_first:
        row_ranges = row_ranges[::-1].copy()
    points, source_rows, frame_sizes = _remove_padding(np.require(array, np.float32, ["C", "W"]), row_ranges)
    if not np.isfinite(points).all():
        raise InputError("the array contains NaN or infinite coordinates: set those rows to zero, as padding")
    return Windows.from_contiguous_frames(points, frame_sizes, np.full(sample_count, frame_count)), source_rows


@kernel
def _remove_padding(array: Float32Array, row_ranges: Int64Array) -> tuple[Float32Array, Int64Array, Int64Array]:
    """Return x, y, z of the points that are not padding, their source rows, and the point count of each frame."""
    sample_count, row_count, _ = array.shape
    points = np.empty((sample_count * row_count, 3), np.float32)
    source_rows = np.empty(sample_count * row_count, np.int64)
    frame_sizes = np.empty(sample_count * len(row_ranges), np.int64)
    kept_count = 0
    for sample in range(sample_count):
        for frame in range(len(row_ranges)):
            frame_start = kept_count
            for row in range(np.uint64(row_ranges[frame, 0]), np.uint64(row_ranges[frame, 1])):
                x = array[sample, row, 0]
                y = array[sample, row, 1]
                z = array[sample, row, 2]
                cursor = np.uint64(kept_count)
                points[cursor, 0] = x
                points[cursor, 1] = y
                points[cursor, 2] = z
                source_rows[cursor] = sample * row_count + row
                # The negated comparison keeps NaN, so that the caller rejects it.
                kept_count += not x * x + y * y + z * z <= np.float32(MAX_PADDING_NORM) ** 2
            frame_sizes[sample * len(row_ranges) + frame] = kept_count - frame_start
    return points[:kept_count], source_rows[:kept_count], frame_sizes
