"""Sampling of a fixed number of points from each ragged window, as input for a network."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pipelines.core.errors import validate_choice
from pipelines.core.kernels import kernel
from pipelines.core.ragged import Windows
from pipelines.core.types import Float32Array, FloatArray, IntArray

WINDOWS_PER_CHUNK = 256
TIME_STEPS = 30
TIME_COLUMN = -1
"""The column index of the `time` feature, which is computed and not stored."""
MAX_MAGNITUDE = 1000.0
"""Values are clipped to this, so that they stay finite in float16."""


@dataclass(frozen=True)
class PointSampler:
    """Divides a window into `steps` equal time spans, and draws `views * points` points from each.

    A network processes one view at a time: `steps * points` points, in step order. Training uses a random view, and
    prediction averages the logits of all views.
    """

    points: int
    views: int = 1
    steps: int = 1

    @property
    def points_per_window(self) -> int:
        return self.steps * self.views * self.points

    def select_features(self, features: tuple[str, ...]) -> tuple[str, ...]:
        """Drop `time` if there are several steps: their order already encodes it, so it only invites overfitting."""
        return tuple(name for name in features if name != "time" or self.steps == 1)

    def encode(self, windows: Windows, features: tuple[str, ...], seed: int) -> NDArray[np.float16]:
        """Return (windows, points_per_window, features) values. An empty window gives zeros.

        x and y are in metres from the window's median, because a person's position does not identify the action.
        z stays absolute, because height does. Time runs from -1 to 1.
        """
        for feature in features:
            validate_choice("feature", feature, (*windows.channels, "time"))
        columns = np.array([TIME_COLUMN if name == "time" else windows.channels.index(name) for name in features])
        encoded = np.empty((len(windows), self.points_per_window, len(features)), np.float16)
        for start in range(0, len(windows), WINDOWS_PER_CHUNK):
            chunk = slice(start, start + WINDOWS_PER_CHUNK)
            starts = windows.starts[chunk]
            lengths = windows.lengths[chunk]
            sampled = np.zeros((len(starts), self.steps, self.views * self.points, len(features)), np.float32)
            _sample_points(sampled, windows.points, windows.offsets, starts, lengths, columns, np.uint64(seed % 2**64))
            _normalize_channels(sampled, features)
            encoded[chunk] = sampled.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE).reshape(encoded[chunk].shape)
        return encoded


CLOUD_SAMPLERS = {"small": PointSampler(points=64, views=4), "paper": PointSampler(points=300)}
TEMPORAL_SAMPLERS = {
    "small": PointSampler(points=16, views=2, steps=TIME_STEPS),
    "paper": PointSampler(points=32, steps=TIME_STEPS),
}


def get_point_sampler(model_name: str, size: str) -> PointSampler:
    samplers = TEMPORAL_SAMPLERS if model_name == "temporal" else CLOUD_SAMPLERS
    return samplers[size]


def _normalize_channels(sampled: Float32Array, features: tuple[str, ...]) -> None:
    """Compress Doppler and intensity with arcsinh, and centre each window's intensity, in place.

    Units differ widely between radars, and a window's mean intensity identifies the person and not the action.
    """
    for column, feature in enumerate(features):
        values = sampled[..., column]
        if feature in ("doppler", "intensity"):
            np.arcsinh(values, out=values)
        if feature == "intensity":
            _subtract_window_means(sampled.reshape(len(sampled), -1, len(features)), column)


@kernel
def _subtract_window_means(sampled: Float32Array, column: int) -> None:
    for window in sampled:
        total = 0.0
        for point in range(len(window)):
            total += window[point, column]
        for point in range(len(window)):
            window[point, column] -= total / len(window)


@kernel
def _sample_points(
    output: Float32Array,
    points: FloatArray,
    offsets: IntArray,
    starts: IntArray,
    lengths: IntArray,
    columns: IntArray,
    seed: np.uint64,
) -> None:
    """Fill `output`, of shape (windows, steps, slots, features). A step with too few points cycles through them."""
    step_count, slot_count = output.shape[1:3]
    for window in range(len(starts)):
        frame_offsets = offsets[starts[window] : starts[window] + lengths[window] + 1] - offsets[starts[window]]
        cloud = points[offsets[starts[window]] :][: frame_offsets[-1]]
        if len(cloud) == 0:
            continue
        times = _compute_point_times(frame_offsets)
        centre = _compute_centre(cloud, len(columns))
        random_state = _seed_from_content(cloud, seed)
        for step in range(step_count):
            start, stop = _find_step_rows(frame_offsets, step, step_count)
            rows = np.arange(start, stop)
            random_state = _shuffle_prefix(rows, slot_count, random_state)
            for slot in range(slot_count):
                row = rows[slot if slot < len(rows) else slot % len(rows)]
                for feature, column in enumerate(columns):
                    value = times[row] if column == TIME_COLUMN else cloud[row, column]
                    output[window, step, slot, feature] = value - centre[feature]


@kernel
def _compute_point_times(frame_offsets: IntArray) -> Float32Array:
    """Return the midpoint of each point's frame, on a scale where the window runs from -1 to 1."""
    frame_count = len(frame_offsets) - 1
    times = np.empty(frame_offsets[-1], np.float32)
    for frame in range(frame_count):
        times[frame_offsets[frame] : frame_offsets[frame + 1]] = (2 * frame + 1) / frame_count - 1
    return times


@kernel
def _compute_centre(cloud: FloatArray, feature_count: int) -> Float32Array:
    """Return the median of x and y, followed by zeros."""
    centre = np.zeros(feature_count, np.float32)
    for axis in range(2):
        centre[axis] = np.median(cloud[:, axis])
    return centre


@kernel
def _find_step_rows(frame_offsets: IntArray, step: int, step_count: int) -> tuple[int, int]:
    """Return the row range of one time step. An empty step grows in both directions until it contains a point."""
    frame_count = len(frame_offsets) - 1
    start = step * frame_count // step_count
    stop = max(start + 1, (step + 1) * frame_count // step_count)
    while frame_offsets[start] == frame_offsets[stop]:
        start = max(start - 1, 0)
        stop = min(stop + 1, frame_count)
    return frame_offsets[start], frame_offsets[stop]


@kernel
def _advance_generator(state: np.uint64) -> np.uint64:
    """Advance Knuth's 64-bit linear congruential generator. Only its high bits are of good quality."""
    return state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)


@kernel
def _seed_from_content(cloud: FloatArray, seed: np.uint64) -> np.uint64:
    """Hash the x values into `seed`, so that a window gets the same points in any batch, chunk or stream."""
    state = _advance_generator(seed)
    for row in range(len(cloud)):
        state = _advance_generator(state ^ np.uint64(np.float32(cloud[row, 0]).view(np.uint32)))
    return state


@kernel
def _shuffle_prefix(rows: IntArray, count: int, state: np.uint64) -> np.uint64:
    """Run the first `count` steps of a Fisher-Yates shuffle in place, and return the generator's new state."""
    for index in range(min(count, len(rows))):
        state = _advance_generator(state)
        other = index + (np.int64(state >> np.uint64(33)) * (len(rows) - index) >> 31)
        rows[index], rows[other] = rows[other], rows[index]
    return state
