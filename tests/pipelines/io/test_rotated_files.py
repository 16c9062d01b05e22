import json

import numpy as np
import pytest

from pipelines.data.source import Source
from pipelines.io.load import load
from tests.pipelines.io import bags
from tests.pipelines.io.clips import (
    assert_frames_equal,
    encode_uart_packet,
    format_table,
    make_clip,
    to_rows,
    write_file,
)

FRAMES = make_clip(frames=36)


def encode_packets(frame_numbers):
    return b"".join(encode_uart_packet(number, FRAMES[number]) for number in frame_numbers)


def format_partial_replay(frame_numbers, counter_key="frameNum", clock_key="timestamp"):
    frames = [{counter_key: number, "pointCloud": FRAMES[number].tolist()} for number in frame_numbers]
    return json.dumps(
        {"data": [{"frameData": frame, clock_key: 1.7e12 + 100 * frame[counter_key]} for frame in frames]}
    )


ENCODERS = {
    "packets.bin": encode_packets,
    "replay.json": format_partial_replay,
    "counter.json": lambda frame_numbers: format_partial_replay(frame_numbers, clock_key="other"),
    "clock.json": lambda frame_numbers: format_partial_replay(frame_numbers, counter_key="other"),
    "split.bag": lambda frame_numbers: bags.encode_ros1_bag(
        [FRAMES[index] for index in frame_numbers], bags.START_TIME_NS + frame_numbers[0] * 10**8
    ),
}


def write_rotated_files(directory, file_name, *parts):
    for number, part in enumerate(parts, start=1):
        write_file(directory / file_name.replace(".", f"_{number}."), ENCODERS[file_name](part))
    return directory


@pytest.mark.parametrize("file_name", ENCODERS)
def test_session_in_twelve_files_equals_the_session_in_one(tmp_path, file_name):
    parts = [range(start, start + 3) for start in range(0, 36, 3)]
    rotated = load(Source(write_rotated_files(tmp_path / "rotated", file_name, *parts)))
    single = load(Source(write_rotated_files(tmp_path / "single", file_name, range(36))))
    assert_frames_equal(rotated, FRAMES)
    assert [recording.name for recording in rotated.recordings] == [file_name.replace(".", "_1..12.")]
    assert rotated.fingerprint == single.fingerprint


@pytest.mark.parametrize("file_name", ENCODERS)
def test_files_merge_across_a_lost_frame_but_not_a_pause_or_a_restart(tmp_path, file_name):
    dataset = load(Source(write_rotated_files(tmp_path, file_name, range(3, 6), range(7, 10), range(20, 23), range(3))))
    assert np.diff(dataset.recording_offsets).tolist() == [7, 3, 3]


def test_single_frame_files_keep_their_frame_rate(tmp_path):
    dataset = load(Source(write_rotated_files(tmp_path, "replay.json", *([index] for index in range(6)))))
    assert (len(dataset.recordings), dataset.fps) == (1, 10)


def test_cumulative_files_are_read_once(tmp_path):
    write_rotated_files(tmp_path, "replay.json", range(3), range(6), range(9))
    assert_frames_equal(load(Source(tmp_path)), FRAMES[:9])


def test_two_formats_with_one_prefix_merge_separately(tmp_path):
    for number, part in enumerate([range(3), range(3, 6)]):
        write_file(tmp_path / f"a{number}.bin", encode_packets(part))
        write_file(tmp_path / f"a{number}.json", format_partial_replay([index + 6 for index in part]))
    assert [recording.name for recording in load(Source(tmp_path)).recordings] == ["a0..1.bin", "a0..1.json"]


@pytest.mark.parametrize(
    ("names", "pattern", "expected_count"),
    [
        (("sit/a1.bin", "walk/a2.bin"), None, 2),
        (("sit_1.bin", "walk_2.bin"), None, 2),
        (("a_1.bin", "a_2.bin"), "a_{label}.bin", 2),
        (("a_1.bin", "a_2.bin"), "a_{subject}.bin", 2),
        (("a_1.bin", "a_2.bin"), "{label}_{take}.bin", 1),
    ],
)
def test_files_with_different_labels_or_subjects_are_not_merged(tmp_path, names, pattern, expected_count):
    write_file(tmp_path / names[0], encode_packets(range(3)))
    write_file(tmp_path / names[1], encode_packets(range(3, 6)))
    assert len(load(Source(tmp_path, pattern)).recordings) == expected_count


def test_numbered_tables_are_not_merged_even_if_the_counter_continues(tmp_path):
    for take in range(3):
        write_file(tmp_path / f"walk_{take}.csv", format_table(to_rows(make_clip(take), range(6 * take, 6 * take + 6))))
    assert len(load(Source(tmp_path)).recordings) == 3
