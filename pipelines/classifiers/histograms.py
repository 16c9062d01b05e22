"""The probe's features: square roots of normalized occupancy histograms, centred on a window's median point.

The xy, xz and yz planes are always present. Each optional feature appends a block, in this order:

- `doppler`: each axis against 5 velocity bins.
- `intensity`: each axis against intensity below or above the window's mean.
- `time`: the standard deviation of each axis's occupancy over 10 time steps.
"""

import numpy as np

from pipelines.core.kernels import kernel
from pipelines.core.ragged import Windows
from pipelines.core.types import Float32Array, FloatArray, IntArray

BINS_PER_AXIS = 8
BINS_PER_METRE = 4
INNER_VELOCITY_EDGE = 0.05
OUTER_VELOCITY_EDGE = 0.5
"""The Doppler bin edges are ± these two values, in m/s."""
VELOCITY_BINS = 5
TIME_STEPS = 10
MEDIAN_BINS_PER_METRE = 50
MEDIAN_BINS = 1024


def compute_histograms(windows: Windows, features: tuple[str, ...]) -> Float32Array:
    """Return (windows, bins) features. An empty window gives zeros."""
    # Column 0 is x, so the kernels read a column index of 0 as "not used".
    doppler_column = windows.channels.index("doppler") if "doppler" in features else 0
    intensity_column = windows.channels.index("intensity") if "intensity" in features else 0
    uses_time = "time" in features
    return _compute_histograms(
        windows.points, windows.offsets, windows.starts, windows.lengths, doppler_column, intensity_column, uses_time
    )


@kernel
def _compute_histograms(
    points: FloatArray,
    offsets: IntArray,
    starts: IntArray,
    lengths: IntArray,
    doppler_column: int,
    intensity_column: int,
    uses_time: bool,
) -> Float32Array:
    uses_doppler = doppler_column > 0
    uses_intensity = intensity_column > 0
    width = 3 * BINS_PER_AXIS * (BINS_PER_AXIS + VELOCITY_BINS * uses_doppler + 2 * uses_intensity + uses_time)
    histograms = np.zeros((len(starts), width), np.float32)
    for window in range(len(starts)):
        frame_offsets = offsets[starts[window] : starts[window] + lengths[window] + 1]
        point_count = frame_offsets[-1] - frame_offsets[0]
        if point_count > 0:
            planes, by_return, by_step = _count_points(points, frame_offsets, doppler_column, intensity_column)
            _write_blocks(histograms[window], planes, by_return, by_step, uses_doppler, uses_intensity, uses_time)
            for column in range(width):
                histograms[window, column] = np.sqrt(histograms[window, column] / np.float32(point_count))
    return histograms


@kernel
def _count_points(
    points: FloatArray, frame_offsets: IntArray, doppler_column: int, intensity_column: int
) -> tuple[Float32Array, Float32Array, Float32Array]:
    """Count one window's points by (plane, bin, bin), by (axis bin, velocity, intensity) and by (step, axis bin)."""
    planes = np.zeros((3, BINS_PER_AXIS, BINS_PER_AXIS), np.float32)
    by_return = np.zeros((3 * BINS_PER_AXIS, VELOCITY_BINS, 2), np.float32)
    by_step = np.zeros((TIME_STEPS, 3 * BINS_PER_AXIS), np.float32)
    frame_count = len(frame_offsets) - 1
    x, y, z, mean_intensity = _compute_centre(points[frame_offsets[0] : frame_offsets[-1]], intensity_column)
    for frame in range(frame_count):
        rows = points[frame_offsets[frame] : frame_offsets[frame + 1]]
        step_counts = by_step[frame * TIME_STEPS // frame_count]
        # Unsigned indices spare Numba the check for negative ones.
        for row in range(len(rows)):
            x_bin = _get_position_bin(rows[row, 0] - x)
            y_bin = _get_position_bin(rows[row, 1] - y)
            z_bin = _get_position_bin(rows[row, 2] - z)
            velocity = rows[row, np.uint64(doppler_column)]
            velocity_bin = np.uint64(
                (velocity >= -OUTER_VELOCITY_EDGE)
                + (velocity >= -INNER_VELOCITY_EDGE)
                + (velocity >= INNER_VELOCITY_EDGE)
                + (velocity >= OUTER_VELOCITY_EDGE)
            )
            intensity_bin = np.uint64(rows[row, np.uint64(intensity_column)] > mean_intensity)
            planes[0, x_bin, y_bin] += np.float32(1)
            planes[1, x_bin, z_bin] += np.float32(1)
            planes[2, y_bin, z_bin] += np.float32(1)
            for axis_bin in (x_bin, y_bin + np.uint64(BINS_PER_AXIS), z_bin + np.uint64(2 * BINS_PER_AXIS)):
                by_return[axis_bin, velocity_bin, intensity_bin] += np.float32(1)
                step_counts[axis_bin] += np.float32(1)
    return planes, by_return, by_step


@kernel
def _write_blocks(
    output: Float32Array,
    planes: Float32Array,
    by_return: Float32Array,
    by_step: Float32Array,
    uses_doppler: bool,
    uses_intensity: bool,
    uses_time: bool,
) -> None:
    """Write the blocks of the selected features into the zeroed row `output`."""
    doppler_start = planes.size
    intensity_start = doppler_start + uses_doppler * VELOCITY_BINS * len(by_return)
    time_start = intensity_start + uses_intensity * 2 * len(by_return)
    for index, count in enumerate(planes.flat):
        output[index] = count
    for axis_bin in range(len(by_return)):
        for velocity_bin in range(VELOCITY_BINS):
            for intensity_bin in range(2):
                count = by_return[axis_bin, velocity_bin, intensity_bin]
                if uses_doppler:
                    output[doppler_start + axis_bin * VELOCITY_BINS + velocity_bin] += count
                if uses_intensity:
                    output[intensity_start + axis_bin * 2 + intensity_bin] += count
        if uses_time:
            output[time_start + axis_bin] = by_step[:, axis_bin].std() * (TIME_STEPS / 4)


@kernel
def _get_position_bin(offset: float) -> np.uint64:
    """Return the bin of an offset from the centre, in metres. The outer bins are unbounded."""
    return np.uint64(np.int64(min(max(offset * BINS_PER_METRE + BINS_PER_AXIS / 2, 0.0), BINS_PER_AXIS - 1.0)))


@kernel
def _compute_centre(rows: FloatArray, intensity_column: int) -> tuple[float, float, float, float]:
    """Return the median x, y and z, interpolated in histograms of 2 cm bins, and the mean intensity."""
    counts = np.zeros((3, MEDIAN_BINS), np.int32)
    origins = np.empty(3)
    for axis in range(3):
        # The median of three points centres the histogram, even if one of them is an outlier.
        first = rows[0, axis]
        middle = rows[len(rows) // 2, axis]
        last = rows[len(rows) - 1, axis]
        pivot = max(min(first, middle), min(max(first, middle), last))
        origins[axis] = np.floor(pivot * MEDIAN_BINS_PER_METRE) - MEDIAN_BINS // 2
    intensity_sum = 0.0
    for row in range(len(rows)):
        intensity_sum += rows[row, np.uint64(intensity_column)]
        for axis in range(3):
            position = min(max(rows[row, axis] * MEDIAN_BINS_PER_METRE - origins[axis], 0.0), MEDIAN_BINS - 1.0)
            counts[axis, np.uint64(np.int64(position))] += 1
    medians = np.empty(3)
    for axis in range(3):
        median_bin = 0
        count_below = 0
        while 2 * (count_below + counts[axis, median_bin]) < len(rows):
            count_below += counts[axis, median_bin]
            median_bin += 1
        bin_fraction = (len(rows) / 2 - count_below) / counts[axis, median_bin]
        medians[axis] = (origins[axis] + median_bin + bin_fraction) / MEDIAN_BINS_PER_METRE
    return medians[0], medians[1], medians[2], intensity_sum / len(rows)
