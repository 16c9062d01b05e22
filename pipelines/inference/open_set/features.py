"""The open-set detector's features: the body's motion, followed by the probe's histograms.

The motion features have three blocks: the distribution of the values, their spectrum over time, and their histograms
by time step. The first two are the summary. All are computed from the moving points near the body, each with four
values: the radial and the tangential offset in metres, the height, and Doppler. None depends on the body's position.
"""

import numpy as np

from pipelines.classifiers.histograms import compute_histograms
from pipelines.core.kernels import kernel
from pipelines.core.motion import MOTION_VOXEL, find_densest_columns, mark_moving_points
from pipelines.core.ragged import Windows
from pipelines.core.types import BoolArray, Float32Array, Float64Array, FloatArray, Int64Array

BODY_RADIUS_METRES = 0.9
MIN_POINT_COUNT = 3
OCCUPIED_FRAME_COUNT = 2
VARIANCE_FLOOR = 1e-4

VALUE_COUNT = 4
RADIAL, TANGENTIAL, HEIGHT, DOPPLER, SPEED = range(VALUE_COUNT + 1)
"""The columns of `values`. Doppler is compressed with arcsinh, and the speed is its absolute value."""
SERIES_COUNT = 6
"""The series by frame: the mean of each column of `values`, and the point count."""

QUANTILE_LEVELS = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
QUANTILE_BIN_COUNT = 256
QUANTILE_BINS_PER_UNIT = 40.0
DOPPLER_BIN_EDGES = np.array([-1.5, -0.9, -0.5, -0.05, 0.05, 0.5, 0.9, 1.5])
"""In metres per second."""

LOW_COEFFICIENT_COUNT = 6
CORRELATED_COEFFICIENT_COUNT = 14
BAND_EDGES = np.array([1, 2, 3, 4, 6, 8, 11, 15, 21, 64])
"""Indices of cosine transform coefficients, which are half cycles per sample."""

TIME_STEP_COUNT = 6
HISTOGRAM_BIN_COUNT = 7
HISTOGRAM_BINS_PER_UNIT = np.array([8.0, 5.0, 4.0, 1.7])
"""By value."""

QUANTILES_OFFSET = 2
"""The median height and the mean speed precede the quantiles."""
DOPPLER_HISTOGRAM_OFFSET = QUANTILES_OFFSET + VALUE_COUNT * len(QUANTILE_LEVELS)
CORRELATIONS_OFFSET = DOPPLER_HISTOGRAM_OFFSET + len(DOPPLER_BIN_EDGES) + 1
DISTRIBUTION_FEATURE_COUNT = CORRELATIONS_OFFSET + (VALUE_COUNT + 1) * VALUE_COUNT // 2
SPECTRAL_FEATURE_COUNT = (
    SERIES_COUNT * (LOW_COEFFICIENT_COUNT + len(BAND_EDGES) - 1) + SERIES_COUNT * (SERIES_COUNT - 1) // 2
)
SUMMARY_FEATURE_COUNT = DISTRIBUTION_FEATURE_COUNT + SPECTRAL_FEATURE_COUNT
MOTION_FEATURE_COUNT = SUMMARY_FEATURE_COUNT + TIME_STEP_COUNT * (VALUE_COUNT * HISTOGRAM_BIN_COUNT + 1)


def extract_features(windows: Windows) -> Float32Array:
    """Return a (windows, features) array."""
    is_moving = mark_moving_points(windows, MOTION_VOXEL, OCCUPIED_FRAME_COUNT)
    doppler_column = windows.channels.index("doppler") if "doppler" in windows.channels else 0
    centres = find_densest_columns(windows, is_moving)
    motion = _extract_motion_features(
        windows.points, windows.offsets, windows.starts, windows.lengths, is_moving, centres, doppler_column
    )
    return np.concatenate([motion, compute_histograms(windows, (*windows.channels, "time"))], axis=1)


@kernel
def _extract_motion_features(
    points: Float32Array,
    offsets: Int64Array,
    starts: Int64Array,
    lengths: Int64Array,
    is_moving: BoolArray,
    centres: FloatArray,
    doppler_column: int,
) -> Float32Array:
    """Return (windows, MOTION_FEATURE_COUNT) features. `doppler_column` is 0 for data without Doppler."""
    features = np.zeros((len(starts), MOTION_FEATURE_COUNT), np.float32)
    aligned_index = 0
    for window in range(len(starts)):
        start = starts[window]
        length = lengths[window]
        x = centres[window, 0]
        y = centres[window, 1]
        distance = max(np.hypot(x, y), 1e-6)
        size = offsets[start + length] - offsets[start]
        values = np.empty((size, VALUE_COUNT + 1))
        frames = np.empty(size, np.int64)
        count = 0
        for frame in range(length):
            for row in range(offsets[start + frame], offsets[start + frame + 1]):
                dx = points[row, 0] - x
                dy = points[row, 1] - y
                if is_moving[aligned_index] and dx * dx + dy * dy < BODY_RADIUS_METRES**2:
                    has_doppler = doppler_column != 0 and points[row, doppler_column] != 0
                    doppler = np.arcsinh(2.0 * points[row, doppler_column]) if has_doppler else 0.0
                    values[count, RADIAL] = (dx * x + dy * y) / distance
                    values[count, TANGENTIAL] = (dy * x - dx * y) / distance
                    values[count, HEIGHT] = points[row, 2]
                    values[count, DOPPLER] = doppler
                    values[count, SPEED] = abs(doppler)
                    frames[count] = frame
                    count += 1
                aligned_index += 1
        if count >= MIN_POINT_COUNT:
            _write_distribution(values[:count], features[window, :DISTRIBUTION_FEATURE_COUNT])
            coefficients = _transform_series(values[:count], frames[:count], length)
            _write_spectrum(coefficients, features[window, DISTRIBUTION_FEATURE_COUNT:])
            _write_step_histograms(values[:count], frames[:count], length, features[window, SUMMARY_FEATURE_COUNT:])
    return features


@kernel
def _write_distribution(values: Float64Array, output: Float32Array) -> None:
    """Write the quantiles, the Doppler histogram and the correlations. Subtracts the median height from `values`."""
    means = np.zeros(VALUE_COUNT + 1)
    for point in range(len(values)):
        for column in range(VALUE_COUNT + 1):
            means[column] += values[point, column] / len(values)

    scatter = np.zeros((VALUE_COUNT + 1, VALUE_COUNT + 1))
    counts = np.zeros((VALUE_COUNT, QUANTILE_BIN_COUNT))
    for point in range(len(values)):
        for column in range(VALUE_COUNT + 1):
            deviation = values[point, column] - means[column]
            for other in range(column + 1):
                scatter[column, other] += deviation * (values[point, other] - means[other])
            if column < VALUE_COUNT:
                position = deviation * QUANTILE_BINS_PER_UNIT + QUANTILE_BIN_COUNT / 2
                counts[column, int(min(max(position, 0), QUANTILE_BIN_COUNT - 1))] += 1
    _write_quantiles(counts, means, len(values), output[QUANTILES_OFFSET:])
    _write_doppler_histogram(values, output[DOPPLER_HISTOGRAM_OFFSET:])
    _write_correlations(scatter, output[CORRELATIONS_OFFSET:])

    height_quantiles = output[QUANTILES_OFFSET + HEIGHT * len(QUANTILE_LEVELS) :]
    median_height = height_quantiles[len(QUANTILE_LEVELS) // 2]
    output[0] = median_height
    output[1] = means[SPEED]
    for level in range(len(QUANTILE_LEVELS)):
        height_quantiles[level] -= median_height
    for point in range(len(values)):
        values[point, HEIGHT] -= median_height


@kernel
def _write_quantiles(counts: Float64Array, means: Float64Array, point_count: int, output: Float32Array) -> None:
    """Read each value's quantiles from its histogram, which is centred on its mean."""
    for column in range(VALUE_COUNT):
        index = 0
        cumulative_count = 0.0
        for level in range(len(QUANTILE_LEVELS)):
            while cumulative_count + counts[column, index] < QUANTILE_LEVELS[level] * point_count:
                cumulative_count += counts[column, index]
                index += 1
            deviation = (index + 0.5 - QUANTILE_BIN_COUNT / 2) / QUANTILE_BINS_PER_UNIT
            output[column * len(QUANTILE_LEVELS) + level] = means[column] + deviation


@kernel
def _write_doppler_histogram(values: Float64Array, output: Float32Array) -> None:
    """Write the square root of the fraction of points in each bin. `output` must be zero."""
    edges = np.arcsinh(2 * DOPPLER_BIN_EDGES)
    for point in range(len(values)):
        index = 0
        for edge in edges:
            index += values[point, DOPPLER] > edge
        output[index] += 1
    for index in range(len(edges) + 1):
        output[index] = np.sqrt(output[index] / len(values))


@kernel
def _transform_series(values: Float64Array, frames: Int64Array, length: int) -> Float64Array:
    """Return the (SERIES_COUNT, coefficients) cosine transform of the series by frame."""
    series = np.zeros((SERIES_COUNT, length))
    counts = np.zeros(length)
    totals = np.zeros(SERIES_COUNT)
    for point in range(len(values)):
        counts[frames[point]] += 1
        for column in range(SERIES_COUNT - 1):
            series[column, frames[point]] += values[point, column]
            totals[column] += values[point, column]
    mean_count = len(values) / length
    coefficients = np.zeros((SERIES_COUNT, BAND_EDGES[-1]))
    for frame in range(length):
        # The mean of a frame with few points is shrunk towards the sample's mean.
        for column in range(SERIES_COUNT - 1):
            series[column, frame] -= totals[column] / len(values) * counts[frame]
            series[column, frame] /= counts[frame] + mean_count / 2
        series[SERIES_COUNT - 1, frame] = np.sqrt(counts[frame] / mean_count) - 1
        # The Chebyshev recurrence gives cos(k * angle) for each k from a single cosine.
        first_cosine = np.cos(np.pi * (frame + 0.5) / length)
        previous_cosine = 1.0
        cosine = first_cosine
        for frequency in range(1, min(length, BAND_EDGES[-1])):
            for column in range(SERIES_COUNT):
                coefficients[column, frequency] += series[column, frame] * cosine * (2**0.5 / length)
            next_cosine = 2 * first_cosine * cosine - previous_cosine
            previous_cosine = cosine
            cosine = next_cosine
    return coefficients


@kernel
def _write_spectrum(coefficients: Float64Array, output: Float32Array) -> None:
    """Write each series' lowest coefficients and log amplitude by band, and then the correlations of the series."""
    index = 0
    scatter = np.zeros((SERIES_COUNT, SERIES_COUNT))
    for series in range(SERIES_COUNT):
        for frequency in range(1, LOW_COEFFICIENT_COUNT + 1):
            output[index] = coefficients[series, frequency]
            index += 1
        for band in range(len(BAND_EDGES) - 1):
            energy = 0.0
            for frequency in range(BAND_EDGES[band], BAND_EDGES[band + 1]):
                energy += coefficients[series, frequency] ** 2
            output[index] = np.log(np.sqrt(energy) + 0.002)
            index += 1
        for other in range(series + 1):
            for frequency in range(1, CORRELATED_COEFFICIENT_COUNT + 1):
                scatter[series, other] += coefficients[series, frequency] * coefficients[other, frequency]
    _write_correlations(scatter, output[index:])


@kernel
def _write_correlations(scatter: Float64Array, output: Float32Array) -> None:
    """Write the correlations below the diagonal, row by row."""
    index = 0
    for row in range(len(scatter)):
        for column in range(row):
            variance_product = (scatter[row, row] + VARIANCE_FLOOR) * (scatter[column, column] + VARIANCE_FLOOR)
            output[index] = scatter[row, column] / np.sqrt(variance_product)
            index += 1


@kernel
def _write_step_histograms(values: Float64Array, frames: Int64Array, length: int, output: Float32Array) -> None:
    """Write a histogram of each value at each time step. Points are interpolated linearly between bins and steps."""
    counts = np.zeros((TIME_STEP_COUNT + 1, VALUE_COUNT, HISTOGRAM_BIN_COUNT + 1))
    totals = np.zeros(TIME_STEP_COUNT + 1)
    for point in range(len(values)):
        time = min(max((frames[point] + 0.5) / length * TIME_STEP_COUNT - 0.5, 0.0), TIME_STEP_COUNT - 1.0)
        for step, weight in ((int(time), 1 - time % 1), (int(time) + 1, time % 1)):
            totals[step] += weight
            for column in range(VALUE_COUNT):
                position = values[point, column] * HISTOGRAM_BINS_PER_UNIT[column] + HISTOGRAM_BIN_COUNT // 2
                position = min(max(position, 0.0), HISTOGRAM_BIN_COUNT - 1.0)
                lower_bin = int(position)
                counts[step, column, lower_bin] += weight * (1 + lower_bin - position)
                counts[step, column, lower_bin + 1] += weight * (position - lower_bin)
    index = 0
    for step in range(TIME_STEP_COUNT):
        for column in range(VALUE_COUNT):
            for bin_index in range(HISTOGRAM_BIN_COUNT):
                output[index] = np.sqrt(counts[step, column, bin_index] / (totals[step] + 1))
                index += 1
        output[index] = np.sqrt(totals[step] / len(values))
        index += 1
