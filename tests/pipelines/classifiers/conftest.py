import numpy as np
import pytest

from pipelines.classifiers.training import schedules
from pipelines.core.ragged import Windows


@pytest.fixture(scope="session")
def arm_poses():
    """60 windows of 10 frames, and their labels: an arm extended to the left, to the right, or upwards."""
    rng = np.random.default_rng(0)
    labels = np.arange(60) % 3
    frame_sizes = rng.integers(0, 16, 600)
    points = rng.normal([0, 2, 0, 0, 40], [0.1, 0.1, 0.2, 0.5, 10], (frame_sizes.sum(), 5)).astype(np.float32)
    channels = ("x", "y", "z", "doppler", "intensity")
    windows = Windows.from_contiguous_frames(points, frame_sizes, np.full(60, 10), channels)
    arm_offsets = np.array([[-0.8, 0, 0], [0.8, 0, 0], [0, 0, 1.2]], np.float32)
    points[::4, :3] += arm_offsets[np.repeat(labels, windows.sizes)][::4]
    return windows, labels


@pytest.fixture
def set_steps_per_epoch(monkeypatch):
    """A function that sets the `quick` recipe to one epoch per phase, of the given number of steps."""
    return lambda steps: monkeypatch.setitem(schedules.MUON_SCHEDULES, "quick", schedules.Schedule(1, steps, steps))
