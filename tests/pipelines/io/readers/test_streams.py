"""ROS dumps, and TI's replays and UART streams."""

import json

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

from pipelines.data.source import Source
from pipelines.io.readers.ros import echo
from tests.pipelines.io.clips import (
    EMPTY_FRAME,
    assert_frames_equal,
    encode_uart_packet,
    encode_uart_stream,
    format_replay,
    format_ros_echo,
    get_load_error,
    load_content,
    make_clip,
    write_file,
)

DUMP = format_ros_echo(make_clip())


@pytest.mark.parametrize(
    "text",
    [
        DUMP.replace("\n", "\r\n"),
        "\ufeff" + DUMP,
        DUMP.replace("---\n", "---\n\n"),
        DUMP.removesuffix("---\n"),
        DUMP.removesuffix("\n---\n") + "\n-",
        DUMP.encode("utf-16"),
        "WARNING: no messages received yet\n" + DUMP,
        DUMP.replace(" secs", " sec").replace("nsecs", "nanosec"),
    ],
    ids=[
        "CRLF",
        "byte-order mark",
        "blank lines",
        "no last separator",
        "truncated separator",
        "UTF-16",
        "warning",
        "ROS 2",
    ],
)
def test_dump_variants_give_the_same_dataset(tmp_path, text):
    dataset = load_content(tmp_path / "a.txt", text)
    assert_frames_equal(dataset, make_clip())
    assert (dataset.fps, dataset.skipped_files) == (10, {})


@hypothesis.given(st.lists(st.floats(-1e30, 1e30), min_size=1), st.sampled_from(["", ".12g", "+.3f", ".6E"]))
def test_ros_numbers_equal_python_floats(tmp_path_factory, values, format_spec):
    texts = [format(value, format_spec) for value in values]
    dump = "".join(f"point_id: 0\nx: {text}\ny: 1\nz: 1\n---\n" for text in texts)
    (recording,) = echo.read_recordings(write_file(tmp_path_factory.getbasetemp() / "numbers.txt", dump), Source())
    np.testing.assert_allclose(recording.points[:, 0], [float(text) for text in texts], rtol=1e-14, atol=1e-280)


@pytest.mark.parametrize(
    ("text", "message_part"),
    [
        (DUMP.replace("z: ", "z: 1,", 1), "line 10 ('z: 1,"),
        (DUMP.replace("z: ", "z: no idea ", 1), "line 10"),
        (DUMP.replace("---\n", "", 1), "repeats a field"),
        (DUMP.replace("point_id: 1\n", "", 1), "message 2 lacks"),
        (DUMP.replace("\nx:", "\nposX:"), "has the columns point_id, posX, y, z"),
        ("height: 1\nwidth: 2\npoint_step: 32\ndata: [0, 0]\n---\n", "an echo of PointCloud2 messages"),
        (DUMP.encode("utf-16-le"), "`encoding`"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_malformed_dump_is_rejected(tmp_path, text, message_part):
    assert message_part in get_load_error(tmp_path / "a.txt", text)


def test_ros_fields_can_be_named(tmp_path):
    assert_frames_equal(
        load_content(tmp_path / "a.txt", DUMP.replace("\nx:", "\nposX:"), columns=("x=posX",)), make_clip()
    )


def test_replay_keeps_empty_frames_and_ignores_the_mounting(tmp_path):
    content = json.loads(format_replay([*make_clip(), EMPTY_FRAME, EMPTY_FRAME]))
    del content["data"][-1]["frameData"]["pointCloud"]
    assert_frames_equal(
        load_content(tmp_path / "a.json", json.dumps(content)), [*make_clip(), EMPTY_FRAME, EMPTY_FRAME]
    )


def test_replay_without_times_uses_the_configured_frame_rate(tmp_path):
    dataset = load_content(
        tmp_path / "a.json", format_replay(make_clip()).replace("timestamp", "other").replace("100.00", "50")
    )
    assert (dataset.times, dataset.fps) == (None, 20)


@pytest.mark.parametrize("present_keys", [("frameNum", "timestamp"), ("frameNum",), ("timestamp",), ()])
def test_replay_entry_with_an_error_is_a_lost_frame(tmp_path, present_keys):
    frames = make_clip(frames=8)
    content = json.loads(format_replay(make_clip(frames=8)))
    content["data"][2]["frameData"] = {}
    content["data"][5]["frameData"] |= {"error": 3, "frameNum": 10**9}
    text = json.dumps(content)
    for absent_key in {"frameNum", "timestamp"} - set(present_keys):
        text = text.replace(absent_key, "other")
    dataset = load_content(tmp_path / "a.json", text)
    assert_frames_equal(dataset, [EMPTY_FRAME if index in (2, 5) else frame for index, frame in enumerate(frames)])
    assert dataset.skipped_files["part of a.json"].startswith("2 of its frames")


def test_other_json_and_binary_files_are_rejected(tmp_path):
    assert "not a TI visualizer replay" in get_load_error(tmp_path / "a.json", '{"data": []}')
    assert "raw ADC" in get_load_error(tmp_path / "a.bin", bytes(range(256)))
    assert "no complete packet" in get_load_error(tmp_path / "a.bin", encode_uart_stream(make_clip())[:60])


def test_truncated_packet_is_a_lost_frame(tmp_path):
    frames = make_clip()
    packets = [encode_uart_packet(number, frame) for number, frame in enumerate(frames)]
    packets[2] = packets[2][:50] + packets[2][53:]
    dataset = load_content(tmp_path / "a.dat", b"".join(packets))
    assert_frames_equal(dataset, [*frames[:2], EMPTY_FRAME, *frames[3:]])
    assert dataset.skipped_files["part of a.dat"].startswith("1 of its packets")


def test_subframes_are_one_frame(tmp_path):
    first, second, third = make_clip(frames=3)
    dataset = load_content(
        tmp_path / "a.dat",
        encode_uart_packet(5, first)
        + encode_uart_packet(5, second)
        + encode_uart_packet(6, EMPTY_FRAME)
        + encode_uart_packet(7, third),
    )
    assert_frames_equal(dataset, [np.concatenate([first, second]), EMPTY_FRAME, third])
