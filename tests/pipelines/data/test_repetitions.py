from itertools import groupby

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

from pipelines.core.errors import InputError
from pipelines.data.arrays import from_arrays
from pipelines.data.repetitions import cut_samples
from pipelines.data.source import Source
from pipelines.data.windows import compute_frame_times
from pipelines.io.load import load

# Each run is its length and the step to the next run, in frames.
run_lists = st.lists(st.tuples(st.integers(1, 45), st.integers(6, 40)), min_size=2, max_size=8).filter(
    lambda runs: any(length >= 4 for length, _ in runs)
)


def make_points(*shape, seed=0):
    return np.random.default_rng(seed).normal(2, 0.3, (*shape, 3))


def write_frames(path, frame_numbers):
    rows = np.column_stack([frame_numbers, make_points(len(frame_numbers))])
    np.savetxt(path, rows, "%.6g", ",", header="frame,x,y,z", comments="")
    return path


@hypothesis.given(run_lists, st.booleans())
def test_each_run_is_one_sample_whether_pauses_are_missing_or_empty_frames(tmp_path_factory, runs, omit_empty_frames):
    has_points = np.concatenate([[True] * length + [False] * (step - 1) for length, step in runs])
    if omit_empty_frames:
        path = write_frames(tmp_path_factory.mktemp("data") / "a.csv", np.flatnonzero(has_points))
        dataset = load(Source(path, fps=10))
    else:
        dataset = from_arrays([make_points(len(has_points), 1) * has_points[:, None, None]], fps=10)
    samples = cut_samples(dataset, "repetitions")
    assert samples.windows.lengths.tolist() == [length for length, _ in runs if length >= 4]
    assert samples.short_run_count == sum(length < 4 for length, _ in runs)
    times = compute_frame_times(dataset)[np.diff(dataset.offsets) > 0]
    np.testing.assert_allclose(times, np.flatnonzero(has_points) / 10)


@pytest.mark.parametrize(("pause", "expected_lengths"), [(0.3, [5, 5, 5]), (None, [13, 5]), (2, [27])])
def test_pause_sets_repetition_boundaries(tmp_path, pause, expected_lengths):
    path = write_frames(tmp_path / "a.csv", [*range(5), *range(8, 13), *range(22, 27)])
    samples = cut_samples(load(Source(path, fps=10, pause=pause)), "repetitions")
    assert samples.windows.lengths.tolist() == expected_lengths


def test_pause_requires_frame_rate(tmp_path):
    with pytest.raises(InputError, match="give `fps`"):
        load(Source(write_frames(tmp_path / "a.csv", range(5)), pause=1))


def test_default_kind_depends_on_run_lengths():
    short_recordings = from_arrays(make_points(3, 25, 2), fps=10)
    long_recordings = from_arrays(make_points(3, 200, 2), fps=10)
    assert cut_samples(short_recordings).kind == "repetitions"
    assert "100% of the frames are in clips" in cut_samples(short_recordings).description
    assert cut_samples(long_recordings).kind == "windows"
    assert cut_samples(short_recordings, window=10).kind == "windows"
    with pytest.raises(InputError, match="do not apply to repetitions"):
        cut_samples(short_recordings, kind="repetitions", window=10)


def test_runs_shorter_than_window_are_still_samples():
    lengths = range(10, 51)
    frames = np.concatenate([make_points(length, 2, seed=length) for length in lengths])
    samples = cut_samples(from_arrays([frames], [np.repeat(np.arange(41) % 2, lengths)]), window=40)
    assert len(list(groupby(samples.labels))) == 41
    assert samples.short_run_count == 0


def test_mtranssee_is_cut_into_repetitions(mtranssee):
    samples = cut_samples(mtranssee)
    assert samples.kind == "repetitions"
    assert 15 < len(samples) / len(mtranssee.recordings) < 20
