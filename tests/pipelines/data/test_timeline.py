import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

from pipelines.core.errors import InputError
from pipelines.data.recording import Recording
from pipelines.data.timeline import build_timeline, classify_steps


def make_timeline(frame_numbers=None, times=None):
    frame_count = len(times if frame_numbers is None else frame_numbers)
    recording = Recording(
        points=np.ones((frame_count, 3)),
        sizes=np.ones(frame_count, int),
        frame_numbers=None if frame_numbers is None else np.array(frame_numbers),
        times=None if times is None else np.array(times),
    )
    return build_timeline(recording, 0)


@pytest.mark.parametrize(
    ("step", "seconds", "fps", "is_break", "lost_count"),
    [
        (1, None, None, False, 0),
        (5, None, None, False, 4),
        (6, None, None, True, 0),
        (0, None, None, True, 0),
        (-900, 0.1, 10, True, 0),
        (15, 0.5, 30, False, 14),
        (1, 0.51, 30, True, 0),
        (10**12, 0.03, 30, True, 0),
        (1, -3600, 30, True, 0),
        (1, 1.0, 1, False, 0),
    ],
)
def test_classify_steps(step, seconds, fps, is_break, lost_count):
    assert classify_steps(step, seconds, fps) == (is_break, lost_count)


@hypothesis.given(st.lists(st.integers(-3, 8) | st.just(10**12), max_size=9))
def test_timeline_matches_reference_loop(steps):
    expected_numbers = [0]
    expected_breaks = [True]
    for step in steps:
        is_break = not 1 <= step <= 5
        increments = [step] if is_break else range(1, step + 1)
        expected_numbers += [expected_numbers[-1] + increment for increment in increments]
        expected_breaks += [is_break] * len(increments)
    timeline = make_timeline(np.cumsum([0, *steps]))
    assert timeline.frame_numbers.tolist() == expected_numbers
    assert timeline.breaks.tolist() == expected_breaks


def test_timestamps_distinguish_lost_from_delayed_frames():
    timeline = make_timeline(times=[0, 0.1, 0.2, 0.37, 0.4, 0.5, 0.8, 0.9, 5.0, 5.1])
    assert timeline.slots.tolist() == [0, 1, 2, 3, 4, 5, 8, 9, 10, 11]
    assert np.flatnonzero(timeline.breaks).tolist() == [0, 10]
    assert timeline.fps == pytest.approx(10)
    assert timeline.times[6] == pytest.approx(0.6)


def test_clock_with_one_second_resolution_is_ignored():
    timeline = make_timeline(range(30), np.arange(30) // 10 * 1.0)
    assert timeline.times is None
    assert timeline.breaks.sum() == 1


def test_constant_counter_step_means_no_lost_frames():
    timeline = make_timeline(np.arange(20) * 10)
    assert len(timeline) == 20
    assert timeline.breaks.sum() == 1


def test_frame_rate_limit():
    with pytest.raises(InputError, match="1,000 frames per second"):
        make_timeline(times=[0, 0.001, 0.002])


def test_frame_count_limit(monkeypatch):
    monkeypatch.setattr("pipelines.data.timeline.MAX_FRAMES", 10)
    assert len(make_timeline([0, 5, 9])) == 10
    with pytest.raises(InputError, match="limit of 10 frames"):
        make_timeline([0, 5, 10])
