import struct

import hypothesis
import pytest
from hypothesis import strategies as st

from pipelines.core.errors import InputError
from pipelines.data.source import Source
from pipelines.io.load import load
from tests.pipelines.io.clips import (
    EMPTY_FRAME,
    assert_frames_equal,
    assert_valid_or_rejected,
    corrupt_bytes,
    encode_uart_packet,
    make_clip,
    write_file,
)


def pack_frame(frame, type_code="d"):
    return struct.pack(f"<{frame.size}{type_code}", *frame.flat)


def write_frame_files(path, contents):
    for number, content in enumerate(contents, start=1):
        write_file(path / f"frame{number}.bin", content)
    return path


def test_directory_is_one_recording_where_empty_missing_and_truncated_files_are_empty_frames(tmp_path):
    frames = make_clip(frames=12)
    directory = write_frame_files(tmp_path / "walk", map(pack_frame, frames))
    write_file(directory / "frame3.bin", b"")
    write_file(directory / "frame5.bin", pack_frame(frames[4])[:-3])
    (directory / "frame7.bin").unlink()
    dataset = load(Source(tmp_path))
    assert_frames_equal(dataset, [EMPTY_FRAME if index in (2, 4, 6) else frame for index, frame in enumerate(frames)])
    assert (dataset.classes, dataset.skipped_files) == (
        ("walk",),
        {"part of walk/frame1.bin": "1 of its frames, truncated"},
    )


@pytest.mark.parametrize("pack", [lambda frame: pack_frame(frame, "f"), lambda frame: pack_frame(frame[:, :3])])
def test_frames_in_another_binary_layout_are_rejected(tmp_path, pack):
    with pytest.raises(InputError, match="do not contain five float64 values"):
        load(Source(write_frame_files(tmp_path, map(pack, make_clip()))))


def test_ti_packets_with_frame_file_names_are_read_as_packets(tmp_path):
    dataset = load(Source(write_frame_files(tmp_path, (encode_uart_packet(*item) for item in enumerate(make_clip())))))
    assert_frames_equal(dataset, make_clip())
    assert len(dataset.recordings) == 1


@pytest.mark.filterwarnings("error")
@hypothesis.given(data=st.data())
def test_corrupt_bytes_give_a_valid_dataset_or_a_one_line_error(tmp_path_factory, data):
    directory = write_frame_files(
        tmp_path_factory.getbasetemp() / "frames", [data.draw(corrupt_bytes(pack_frame(make_clip()[2])))]
    )
    assert_valid_or_rejected(directory / "frame1.bin")
