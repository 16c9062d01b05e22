"""Synthetic people on known paths, as observed by a radar at the origin at 10 frames per second."""

import numpy as np

from pipelines.data.arrays import from_arrays
from pipelines.data.windows import partition_into_windows
from pipelines.stages.track import Track

FPS = 10


def make_straight_path(start, end, frame_count):
    return np.linspace(start, end, frame_count)


def make_pacing_path(start, end, frame_count, period_frames=80):
    """Return a sinusoidal path that goes from `start` to `end` and back in each period."""
    fraction = (1 - np.cos(2 * np.pi * np.arange(frame_count) / period_frames))[:, None] / 2
    return np.add(start, fraction * np.subtract(end, start))


def simulate_person(path, seed=0, mean_point_count=14, sign=1, height=0.0):
    """Return frames of x, y, z and Doppler, which is multiplied by `sign`. A frame is empty where `path` is NaN."""
    rng = np.random.default_rng(seed)
    path = np.asarray(path, float)
    range_rates = np.nan_to_num(np.gradient(np.linalg.norm(path, axis=1)) * FPS)
    point_counts = rng.poisson(mean_point_count, len(path)) * np.isfinite(path[:, 0])
    frames = [
        rng.normal((*np.nan_to_num(position), height, range_rate), (0.1, 0.1, 0.3, 0.3), (point_count, 4))
        for position, range_rate, point_count in zip(path, range_rates, point_counts, strict=True)
    ]
    return [frame * (1, 1, 1, sign) for frame in frames]


def merge_frames(*sequences):
    return [np.concatenate(frames) for frames in zip(*sequences, strict=True)]


def make_recording(frames):
    """Return one window that spans all of `frames`."""
    return partition_into_windows(from_arrays([frames], fps=FPS), len(frames))


def track_frames(frames, **values):
    """Return the tracker's rows for `frames`, with the parameter `values`."""
    return Track(**values).mark(make_recording(frames)).rows
