import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

from pipelines.classifiers import sampling
from pipelines.classifiers.base import FEATURES
from pipelines.classifiers.sampling import PointSampler
from pipelines.core.errors import InputError
from pipelines.core.ragged import XYZ, Windows


def make_window(frame_sizes):
    """Return one window whose point i is at (i + 1, 0, 0)."""
    points = np.zeros((sum(frame_sizes), 3), np.float32)
    points[:, 0] = 1 + np.arange(len(points))
    return Windows.from_contiguous_frames(points, np.array(frame_sizes), np.array([len(frame_sizes)]))


@hypothesis.given(
    st.lists(st.integers(0, 9), min_size=1, max_size=8).filter(any), st.integers(1, 40), st.integers(-5, 2**70)
)
def test_points_repeat_only_when_all_are_drawn(frame_sizes, point_count, seed):
    windows = make_window(frame_sizes)
    sampled = PointSampler(point_count).encode(windows, XYZ, seed)[0, :, 0] + np.median(windows.points[:, 0])
    values, counts = np.unique(sampled, return_counts=True)
    assert set(values) <= set(windows.points[:, 0])
    assert len(values) == min(point_count, sum(frame_sizes))
    assert np.ptp(counts) <= 1


def test_points_are_sampled_uniformly():
    sampled = [PointSampler(3).encode(make_window([4, 5]), XYZ, seed)[0, :, 0] for seed in range(900)]
    assert np.unique(sampled, return_counts=True)[1] == pytest.approx([300] * 9, abs=50)


@pytest.mark.parametrize("sampler", [PointSampler(8, views=2), PointSampler(4, steps=7)])
def test_encoding_depends_only_on_the_window_and_the_seed(arm_poses, sampler, monkeypatch):
    windows, _ = arm_poses
    rows = sampler.encode(windows, FEATURES, 1)
    monkeypatch.setattr(sampling, "WINDOWS_PER_CHUNK", 2)
    indices = np.array([41, 3, 17])
    assert np.array_equal(sampler.encode(windows[indices].compact(), FEATURES, 1), rows[indices])
    assert not np.array_equal(sampler.encode(windows, FEATURES, 2), rows)


def test_time_is_the_frame_position_including_empty_frames():
    row = PointSampler(2).encode(make_window([1, 0, 0, 1]), (*XYZ, "time"), 0)[0]
    assert sorted(row.tolist()) == [[-0.5, 0, 0, -0.75], [0.5, 0, 0, 0.75]]


def test_steps_are_ordered_and_empty_steps_use_the_nearest_frame():
    row = PointSampler(1, steps=6).encode(make_window([1, 0, 0, 1, 1, 0]), XYZ, 0)[0]
    assert row[:, 0].tolist() == [-1, -1, 0, 0, 1, 1]


def test_empty_window_is_encoded_as_zeros():
    assert not PointSampler(4, steps=3).encode(make_window([0, 0]), (*XYZ, "time"), 0).any()


def test_channels_are_selected_by_name_and_large_values_stay_finite():
    points = np.array([[1e9, 0, 0, 1e9], [0, 0, 1, 1e7]], np.float32)
    windows = Windows.from_contiguous_frames(points, np.array([2]), np.array([1]), (*XYZ, "intensity"))
    row = PointSampler(2).encode(windows, (*XYZ, "time", "intensity"), 0)[0]
    assert np.isfinite(row).all()
    assert sorted(row[:, 4]) == pytest.approx([-np.log(10), np.log(10)], rel=1e-3)
    with pytest.raises(InputError, match="'doppler': choose from x, y, z, intensity, time"):
        PointSampler(2).encode(windows, (*XYZ, "doppler"), 0)
