"""Motion detection from x, y and z alone.

A static reflector occupies the same voxel in many frames. A moving body rarely occupies a voxel twice.
"""

import numpy as np
from numpy.typing import NDArray

from pipelines.core.kernels import kernel
from pipelines.core.ragged import Windows
from pipelines.core.types import BoolArray, Float32Array, Float64Array, Int64Array

MOTION_VOXEL = 0.05
"""The default voxel edge, in metres."""
COLUMN_RADIUS = 0.5
"""A physical constant: the radius in metres of a vertical cylinder that contains a person."""
MAX_CANDIDATE_CENTRES = 32
BITS_PER_AXIS = 21
FIBONACCI_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def mark_moving_points(windows: Windows, voxel_size: float, max_frames: int) -> BoolArray:
    """Return an aligned mask of the points whose voxel is occupied in at most `max_frames` frames of their window."""
    return _mark_moving_points(
        windows.points,
        windows.offsets,
        windows.starts,
        windows.lengths,
        windows.aligned_offsets,
        1 / voxel_size,
        int(max_frames),
    )


def find_densest_columns(windows: Windows, mask: BoolArray) -> Float64Array:
    """Return (windows, 3): x, y and point count of the vertical cylinder with the most points of an aligned mask.

    x and y are NaN for a window with no marked point.
    """
    return find_densest_columns_by_range(windows.points, windows.first_rows, windows.aligned_offsets, mask)


@kernel
def find_densest_columns_by_range(
    points: Float32Array, first_rows: Int64Array, offsets: Int64Array, mask: BoolArray
) -> Float64Array:
    """Apply `find_densest_columns` to ranges that start at `first_rows` in `points` and at `offsets` in `mask`."""
    columns = np.full((len(first_rows), 3), np.nan)
    for index in range(len(columns)):
        # Every point is written, and the cursor advances only past marked ones, hence the extra element.
        xy = np.empty((2, offsets[index + 1] - offsets[index] + 1), np.float32)
        marked_count = 0
        for point in range(xy.shape[1] - 1):
            xy[0, marked_count] = points[first_rows[index] + point, 0]
            xy[1, marked_count] = points[first_rows[index] + point, 1]
            marked_count += mask[offsets[index] + point]
        xs = xy[0, :marked_count]
        ys = xy[1, :marked_count]

        best = 0
        best_count = 0
        for candidate in range(0, marked_count, marked_count // MAX_CANDIDATE_CENTRES + 1):
            count = 0
            for point in range(marked_count):
                count += (xs[point] - xs[candidate]) ** 2 + (ys[point] - ys[candidate]) ** 2 <= COLUMN_RADIUS**2
            if count > best_count:
                best = candidate
                best_count = count

        sum_x = 0.0
        sum_y = 0.0
        for point in range(marked_count):
            is_inside = (xs[point] - xs[best]) ** 2 + (ys[point] - ys[best]) ** 2 <= COLUMN_RADIUS**2
            sum_x += is_inside * xs[point]
            sum_y += is_inside * ys[point]
        columns[index, 0] = sum_x / best_count
        columns[index, 1] = sum_y / best_count
        columns[index, 2] = best_count
    return columns


@kernel
def _mark_moving_points(
    points: Float32Array,
    offsets: Int64Array,
    starts: Int64Array,
    lengths: Int64Array,
    aligned_offsets: Int64Array,
    voxels_per_metre: float,
    max_frames: int,
) -> BoolArray:
    is_moving = np.empty(aligned_offsets[-1], np.bool_)
    max_size, table_bits = _choose_table_size(aligned_offsets)
    # One open-addressed hash table serves all windows, each of which clears the slots that it used.
    table_keys = np.zeros(1 << table_bits, np.uint64)
    last_frames = np.zeros(1 << table_bits, np.int32)
    frame_counts = np.zeros(1 << table_bits, np.int32)
    # Holds each point's voxel key, until that is replaced by its slot in the table.
    slots = np.empty(max_size, np.uint64)
    for window in range(len(starts)):
        first_row = offsets[starts[window]]
        window_mask = is_moving[aligned_offsets[window] : aligned_offsets[window + 1]]
        _compute_voxel_keys(points[first_row:], len(window_mask), voxels_per_metre, slots)
        for frame in range(lengths[window]):
            for row in range(offsets[starts[window] + frame], offsets[starts[window] + frame + 1]):
                key = slots[np.uint64(row - first_row)]
                slot = key * FIBONACCI_HASH_MULTIPLIER >> np.uint64(64 - table_bits)
                # The minimum is 0 if the slot is empty or holds this key, so one branch tests both.
                while min(table_keys[slot], table_keys[slot] ^ key):
                    slot = (slot + np.uint64(1)) & np.uint64((1 << table_bits) - 1)
                frame_counts[slot] += last_frames[slot] != frame + 1
                table_keys[slot] = key
                last_frames[slot] = frame + 1
                slots[np.uint64(row - first_row)] = slot
        for point in range(len(window_mask)):
            window_mask[point] = frame_counts[slots[point]] <= max_frames
        for point in range(len(window_mask)):
            slot = slots[point]
            table_keys[slot] = 0
            last_frames[slot] = 0
            frame_counts[slot] = 0
    return is_moving


@kernel
def _choose_table_size(aligned_offsets: Int64Array) -> tuple[int, int]:
    """Return the largest window's point count, and log2 of a table size that keeps the load factor at most 1/8."""
    max_size = 0
    for window in range(len(aligned_offsets) - 1):
        max_size = max(max_size, aligned_offsets[window + 1] - aligned_offsets[window])
    table_bits = 4
    while 1 << table_bits < 8 * max_size:
        table_bits += 1
    return max_size, table_bits


@kernel
def _compute_voxel_keys(points: Float32Array, count: int, voxels_per_metre: float, keys: NDArray[np.uint64]) -> None:
    """Pack the voxel indices of the first `count` points into `keys`. A leading 1 bit makes every key nonzero."""
    for point in range(count):
        key = np.int64(1)
        for axis in range(3):
            voxel_index = np.int64(np.floor(points[point, axis] * voxels_per_metre))
            key = (key << BITS_PER_AXIS) | (voxel_index & ((1 << BITS_PER_AXIS) - 1))
        keys[point] = key
