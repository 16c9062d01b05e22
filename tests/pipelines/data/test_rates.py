import re

import numpy as np
import pytest

from pipelines.core.errors import InputError
from pipelines.data.source import Source
from pipelines.io.load import load
from tests.pipelines.io.clips import HEADER, assert_frames_equal, format_table, make_clip, to_rows, write_file


def write_recording(path, seed, fps, frame_numbers=range(30)):
    """Write a table with times and labels, and return its frames."""
    frames = make_clip(seed, len(frame_numbers))
    rows = [[*row, row[0] / fps, f"class {row[0] // 15}"] for row in to_rows(frames, frame_numbers)]
    write_file(path, format_table(rows, [*HEADER, "time", "label"]))
    return frames


def test_mixed_rates_are_rejected_and_suggested_rate_works(tmp_path):
    slow_frames = write_recording(tmp_path / "0.csv", 0, 10) + write_recording(tmp_path / "1.csv", 1, 10)
    fast_frames = write_recording(tmp_path / "2.csv", 2, 30)
    write_file(tmp_path / "without times.csv", format_table(to_rows(make_clip(9))))
    with pytest.raises(InputError, match=r"0\.csv has 10 Hz, but 2\.csv has 30 Hz") as error:
        load(Source(tmp_path))
    suggested_fps = float(re.search(r"`resample` (\S+)", str(error.value))[1])
    dataset = load(Source(tmp_path, resample=suggested_fps))
    assert_frames_equal(dataset, slow_frames + fast_frames[::3] + make_clip(9))
    assert dataset.fps == 10
    assert dataset.breaks.sum() == 4
    assert dataset.labels[60:70].tolist() == [0] * 5 + [1] * 5
    np.testing.assert_allclose(load(Source(tmp_path / "2.csv", resample=10)).times, np.arange(10) / 10)


def test_nearly_equal_rates_are_not_resampled(tmp_path):
    frames = []
    for seed, fps in enumerate([9.6, 10, 10.7]):
        frames += write_recording(tmp_path / f"{seed}.csv", seed, fps)
    assert_frames_equal(load(Source(tmp_path)), frames)
    assert_frames_equal(load(Source(tmp_path, resample=10)), frames)


def test_resampling_takes_nearest_frames_and_keeps_lost_frames_and_pauses(tmp_path):
    write_recording(tmp_path / "a.csv", 0, 24, [*range(5), *range(6, 13), *range(101, 111)])
    dataset = load(Source(tmp_path, resample=10))
    assert dataset.frame_numbers.tolist() == [0, 2, 5, 7, 10, 12, 101, 103, 106, 108]
    assert np.flatnonzero(np.diff(dataset.offsets) == 0).tolist() == [2]
    assert np.flatnonzero(dataset.breaks).tolist() == [0, 6]


def test_resampling_requires_known_rate_and_never_upsamples(tmp_path):
    write_recording(tmp_path / "a.csv", 0, 10)
    with pytest.raises(InputError, match=r"a\.csv: has 10 Hz, .* give `resample` 10"):
        load(Source(tmp_path, resample=20))
    with pytest.raises(InputError, match="give that as `fps`"):
        load(Source(tmp_path, columns=("time=",), resample=5))
    assert len(load(Source(tmp_path, columns=("time=",), resample=5, fps=10)).breaks) == 15
