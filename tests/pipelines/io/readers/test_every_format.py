"""The contract that every reader meets."""

import hypothesis
import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import strategies as st

from pipelines.core.errors import InputError
from pipelines.data import recording
from pipelines.data.source import Source
from pipelines.io.load import load
from tests.pipelines.io import bags, clips
from tests.pipelines.io.clips import (
    HEADER,
    assert_frames_equal,
    get_load_error,
    load_content,
    make_clip,
    save_to_bytes,
    to_rows,
)


def encode_workbook(frames):
    workbook = openpyxl.Workbook()
    for row in [["Session 1"], [], HEADER, *to_rows(frames)]:
        workbook.active.append(row)
    return save_to_bytes(workbook.save)


def encode_parquet(frames):
    table = pa.table(list(np.array(to_rows(frames)).T), names=HEADER)
    return save_to_bytes(lambda file: pyarrow.parquet.write_table(table, file))


ENCODERS = {
    "a.csv": lambda frames: clips.format_table(to_rows(frames)).encode(),
    "a.TSV": lambda frames: clips.format_table(to_rows(frames), separator="\t").encode(),
    "table.txt": lambda frames: clips.format_table(to_rows(frames), separator=" ").encode(),
    "ros.txt": lambda frames: clips.format_ros_echo(frames).encode(),
    "a.json": lambda frames: clips.format_replay(frames).encode(),
    "a.dat": clips.encode_uart_stream,
    "a.bag": bags.encode_ros1_bag,
    "a.db3": bags.encode_ros2_bag,
    "a.mcap": lambda frames: bags.encode_ros2_bag(frames, "MCAP"),
    "a.xlsx": encode_workbook,
    "a.parquet": encode_parquet,
    "a.npy": lambda frames: save_to_bytes(np.save, clips.pad_frames(frames)),
    "a.npz": lambda frames: save_to_bytes(np.savez_compressed, points=clips.pad_frames(frames)),
    "0.pkl": clips.encode_milipoint_pickle,
}
VALID_CONTENTS = {name: encode(make_clip()) for name, encode in ENCODERS.items()}
every_format = pytest.mark.parametrize("name", ENCODERS)


@every_format
def test_points_round_trip(tmp_path, name):
    dataset = load_content(tmp_path / name, VALID_CONTENTS[name])
    assert_frames_equal(dataset, make_clip())
    assert len(dataset.channels) == (3 if name == "0.pkl" else 5)
    assert dataset.points.dtype == np.float32 and dataset.points.flags.c_contiguous and dataset.points.flags.writeable


@pytest.mark.parametrize("name", sorted(set(ENCODERS) - {"a.xlsx"}))
@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e30])
def test_non_finite_point_is_dropped_and_counted(tmp_path, name, value):
    frames = make_clip()
    frames[2][1, 1] = value
    dataset = load_content(tmp_path / name, ENCODERS[name](frames))
    frames[2] = np.delete(frames[2], 1, axis=0)
    assert_frames_equal(dataset, frames)
    assert dataset.skipped_files[f"part of {name}"].startswith("1 of its points")


@pytest.mark.parametrize(
    "name", ["a.json", "a.bag", "a.db3", "a.mcap", "a.xlsx", "a.parquet", "a.npy", "a.npz", "0.pkl"]
)
def test_truncated_container_is_rejected(tmp_path, name):
    assert "cut short" in get_load_error(tmp_path / name, VALID_CONTENTS[name][: len(VALID_CONTENTS[name]) // 2])


@pytest.mark.parametrize(("name", "removed_bytes"), [("a.csv", 20), ("ros.txt", 50), ("a.dat", 30)])
def test_truncated_stream_keeps_its_complete_records(tmp_path, name, removed_bytes):
    dataset = load_content(tmp_path / name, VALID_CONTENTS[name][:-removed_bytes])
    assert_frames_equal(dataset, make_clip()[:-1] if name == "a.dat" else [*make_clip()[:-1], make_clip()[-1][:-1]])
    assert "truncated" in dataset.skipped_files[f"part of {name}"]


@every_format
def test_file_over_the_size_limit_is_rejected(tmp_path, monkeypatch, name):
    monkeypatch.setattr(recording, "MAX_FILE_BYTES", 100)
    assert "the limit is 100" in get_load_error(tmp_path / name, VALID_CONTENTS[name])


@every_format
@pytest.mark.filterwarnings("error")
@hypothesis.settings(max_examples=80)
@hypothesis.given(data=st.data())
def test_corrupt_bytes_give_a_valid_dataset_or_a_one_line_error(tmp_path_factory, name, data):
    path = tmp_path_factory.getbasetemp() / "damaged" / name
    clips.assert_valid_or_rejected(clips.write_file(path, data.draw(clips.corrupt_bytes(VALID_CONTENTS[name]))))


@pytest.mark.parametrize(
    ("name", "channel_count", "fps"),
    [
        ("plain.csv", 3, None),
        ("frame-hash.csv", 5, None),
        ("counter-reset.csv", 5, None),
        ("clock-columns.csv", 5, 10),
        ("det-obj.csv", 5, None),
        ("units-in-header.csv", 4, 10),
        ("timestamp-only.csv", 5, 10),
        ("ros-point-id.txt", 5, 10),
        ("ros-frame-num.txt", 5, 10),
        ("ti-visualizer.json", 5, 10),
        ("ti-uart.dat", 5, None),
    ],
)
def test_formats_seen_in_public_recordings_give_the_same_clip(formats_path, name, channel_count, fps):
    dataset = load(Source(formats_path / name))
    assert (np.count_nonzero(np.diff(dataset.offsets)), dataset.points.shape) == (30, (359, channel_count))
    np.testing.assert_allclose(dataset.points[:, :3].mean(axis=0), (0.0467, 1.7845, 0.3130), atol=1e-4)
    assert dataset.fps == fps


@pytest.mark.parametrize(
    ("name", "column_options", "channel_count", "fps"),
    [
        ("no-header.csv", ("frame=1", "x=3", "y=4", "z=5", "doppler=6", "intensity=7"), 5, None),
        ("no-z.csv", (), 5, None),
        ("blank-header-cell.csv", ("intensity=7",), 5, None),
        ("aligned.txt", (), 3, None),
        ("utf16.txt", (), 3, None),
        ("ti-replay-lost-frames.json", (), 5, 10),
        ("rolling-replay", (), 5, 10),
        ("rolling-bin", (), 5, None),
        ("ti-sdk2-xwr14.dat", (), 5, None),
        ("ti-sdk2-xwr16.dat", (), 5, None),
        ("ti-tlv6.dat", (), 5, None),
        ("ti-tlv1020.dat", (), 5, None),
        ("ti-tlv301.dat", (), 5, None),
        ("ros1-pointcloud2.bag", (), 5, 10),
        ("bin-per-frame", (), 5, None),
        ("stacked-shuffled-padding.npy", (), 3, None),
    ],
)
def test_further_formats_give_the_same_clip(formats_path, name, column_options, channel_count, fps):
    dataset = load(Source(formats_path / "more" / name, columns=column_options))
    assert (len(dataset.recordings), np.count_nonzero(np.diff(dataset.offsets))) == (1, 30)
    assert (dataset.points.shape, dataset.fps, dataset.breaks.sum()) == ((359, channel_count), fps, 1)
    expected = (0.0467, 1.7845, 0 if name == "no-z.csv" else 0.3130)
    np.testing.assert_allclose(dataset.points[:, :3].mean(axis=0), expected, atol=0.002)


def test_tracker_output_is_rejected(formats_path):
    with pytest.raises(InputError, match=r"not-points\.csv: has the columns timestamp, xpos, .* needs x, y, z"):
        load(Source(formats_path / "not-points.csv"))
