import json
import subprocess
import sys

import numpy as np
import pytest

from pipelines.core.errors import InputError
from pipelines.data.source import Source
from pipelines.io.load import load
from tests.pipelines.io.clips import HEADER, assert_frames_equal, make_clip, require_real_data, to_rows, write_file

READER_MODULE = """
import csv
import json

import numpy as np


def read_log(path):
    return json.loads(path.read_text()) if path.suffix == ".log" else None


def read_json(path):
    return json.loads(path.read_text())


def read_frame_rows(path):
    with path.open(newline="") as file:
        for row in list(csv.reader(file))[1:]:
            yield np.array([cell for cell in row[10:] if cell], float).reshape(-1, 5)


number = 3
"""


@pytest.fixture(autouse=True)
def reader_module(tmp_path, monkeypatch):
    write_file(tmp_path / "my_logger.py", READER_MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("my_logger", None)


def write_json(path, content):
    return write_file(path, json.dumps(content, default=np.ndarray.tolist))


def test_reader_returns_frames_and_directories_still_give_labels(tmp_path):
    frames = [*make_clip(), [], *make_clip(1)]
    write_json(tmp_path / "data/subject1/walk/a.log", frames)
    write_file(tmp_path / "data/notes.csv", "Monday")
    dataset = load(Source(tmp_path / "data", reader="my_logger:read_log"))
    assert_frames_equal(dataset, [*make_clip(), np.empty((0, 5)), *make_clip(1)])
    assert (dataset.classes, dataset.recordings[0].subject, list(dataset.skipped_files)) == (
        ("walk",),
        "subject1",
        ["notes.csv"],
    )


def test_reader_returns_columns_with_times_and_labels(tmp_path):
    columns = dict(zip(HEADER, np.transpose(to_rows(make_clip())), strict=True))
    columns |= {"time": columns["frame"] / 20, "label": np.where(columns["frame"] < 2, "sit", "walk")}
    dataset = load(Source(write_json(tmp_path / "a.log", columns), reader="my_logger:read_log"))
    assert_frames_equal(dataset, make_clip())
    assert (dataset.fps, dataset.labels.tolist()) == (20, [0, 0, 1, 1, 1, 1])


def test_row_per_frame_table_is_rejected_until_a_reader_is_given():
    path = require_real_data("formats/more/row-per-frame.csv")
    with pytest.raises(InputError, match=r"many points in a row .* `reader`"):
        load(Source(path))
    dataset = load(Source(path, reader="my_logger:read_frame_rows"))
    assert (len(dataset.breaks), dataset.points.shape) == (30, (359, 5))
    np.testing.assert_allclose(dataset.points[:, :3].mean(axis=0), (0.0467, 1.7845, 0.3130), atol=1e-4)


@pytest.mark.parametrize(
    ("reader", "content", "message_part"),
    [
        ("my_logger:nothing", [], "cannot import my_logger:nothing"),
        ("my_logger:number", [], "is not a function"),
        (
            "my_logger:read_log",
            [[1, 2, 3]],
            r"a\.log: as returned by `reader` my_logger:read_log, has frames of shape \(3,\)",
        ),
        ("my_logger:read_log", 7, "is not a list of frames"),
        ("my_logger:read_log", {"x": [1], "y": [1, 2]}, "columns of equal length"),
        ("my_logger:read_log", {"frame": [0], "x": [[1]], "y": [[1]]}, "x contains lists"),
        ("my_logger:read_log", {"a": [1]}, "has the columns a"),
    ],
)
def test_invalid_readers_and_results_are_rejected(tmp_path, reader, content, message_part):
    with pytest.raises(InputError, match=message_part):
        load(Source(write_json(tmp_path / "a.log", content), reader=reader))


def test_reader_exception_is_reported_with_the_file_and_a_working_remedy(tmp_path):
    write_json(tmp_path / "data/a.log", make_clip())
    write_file(tmp_path / "data/notes.md", "Monday")
    with pytest.raises(
        InputError, match=r"notes\.md: `reader` my_logger:read_json raised JSONDecodeError .* `pattern`"
    ):
        load(Source(tmp_path / "data", reader="my_logger:read_json"))
    assert_frames_equal(load(Source(tmp_path / "data", "*.log", reader="my_logger:read_json")), make_clip())


def test_editing_the_reader_invalidates_the_cache(tmp_path):
    write_json(tmp_path / "a.log", make_clip())
    script = (
        "from pathlib import Path; from pipelines.data.source import Source; from pipelines.io.load import load;"
        "print(len(load(Source(Path('a.log'), reader='my_logger:read_json'), Path('runs/cache')).breaks))"
    )
    frame_counts = []
    for slice_suffix in ("", "[:4]"):
        write_file(tmp_path / "my_logger.py", READER_MODULE.replace("read_text())\n", f"read_text()){slice_suffix}\n"))
        frame_counts.append(int(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)))
    assert frame_counts == [6, 4]
