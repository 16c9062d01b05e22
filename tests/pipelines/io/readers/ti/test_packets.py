import tracemalloc
from itertools import pairwise

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

from pipelines.io.readers.ti.packets import PacketParser
from tests.pipelines.io.clips import (
    assert_valid_or_rejected,
    corrupt_bytes,
    get_load_error,
    load_content,
    make_clip,
    write_file,
)
from tests.pipelines.io.packets import MAGIC_WORD, SENDERS, encode_out_of_box_packet, encode_packet_stream

FRAMES = [*make_clip(frames=3), np.empty((0, 5)), make_clip(1)[0][:1], *make_clip(2, 2)]
every_layout = pytest.mark.parametrize("layout", SENDERS)


def parse_chunks(chunks):
    parser = PacketParser()
    packets = [packet for chunk in chunks for packet in parser.feed(chunk)] + parser.feed(b"", last=True)
    return [(number, points.tobytes()) for number, points in packets], parser.corrupt_count, parser.unrecognized_count


@every_layout
def test_points_round_trip_within_the_layout_resolution(tmp_path, layout):
    dataset = load_content(tmp_path / "a.dat", encode_packet_stream(layout, FRAMES))
    assert (np.diff(dataset.offsets).tolist(), dataset.skipped_files) == ([len(frame) for frame in FRAMES], {})
    tolerance = (0.001, 0.001, 0.001, 0.5, 0.5) if "SDK 2" in layout else (0.02, 0.02, 0.02, 0.001, 0.13)
    assert (np.abs(dataset.points - np.concatenate(FRAMES)) <= tolerance).all()


@every_layout
def test_packet_is_returned_on_its_last_byte(layout):
    parser = PacketParser()
    for number, frame in enumerate(FRAMES):
        content = SENDERS[layout](number, frame)
        assert [len(parser.feed(bytes([byte]))) for byte in content] == [0] * (len(content) - 1) + [1]


@every_layout
@hypothesis.given(data=st.data())
def test_chunk_boundaries_do_not_change_the_output(layout, data):
    content = data.draw(corrupt_bytes(encode_packet_stream(layout, FRAMES)))
    boundaries = sorted(data.draw(st.lists(st.integers(0, len(content)), max_size=20)))
    chunks = [content[start:stop] for start, stop in pairwise([0, *boundaries, len(content)])]
    assert parse_chunks(chunks) == parse_chunks([content]) == parse_chunks(bytes([byte]) for byte in content)


@every_layout
@pytest.mark.parametrize("lost_byte_count", [1, 7, 8, 20])
def test_truncated_packet_loses_exactly_one_frame(layout, lost_byte_count):
    packets = [SENDERS[layout](number, frame) for number, frame in enumerate(FRAMES)]
    packets[1] = packets[1][:60] + packets[1][60 + lost_byte_count :]
    all_packets, _, _ = parse_chunks([encode_packet_stream(layout, FRAMES)])
    assert parse_chunks(bytes([byte]) for byte in b"".join(packets)) == ([all_packets[0], *all_packets[2:]], 1, 0)


@every_layout
@pytest.mark.filterwarnings("error")
@hypothesis.given(data=st.data())
def test_corrupt_bytes_give_a_valid_dataset_or_a_one_line_error(tmp_path_factory, layout, data):
    path = tmp_path_factory.getbasetemp() / "damaged" / "packets.dat"
    assert_valid_or_rejected(write_file(path, data.draw(corrupt_bytes(encode_packet_stream(layout, FRAMES)))))


@pytest.mark.parametrize("start", [b"", MAGIC_WORD + b"\xff" * 16, MAGIC_WORD + bytes([0, 0, 6, 3, 0, 0, 16, 0])])
def test_unbounded_noise_buffers_at_most_one_packet(start):
    parser = PacketParser()
    noise = b"\x55" * 2**16
    tracemalloc.start()
    for chunk in [start, *[noise] * 500]:
        assert not parser.feed(chunk)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 2**23 and len(parser.feed(encode_packet_stream("SDK 3", FRAMES))) == len(FRAMES)


@pytest.mark.parametrize(
    ("content", "message_part"),
    [
        (encode_out_of_box_packet(1, 5, {1010: bytes(112)}), "none contains points in a known layout"),
        (encode_out_of_box_packet(1, 0, {}), "has no points, only empty frames"),
    ],
    ids=["only tracks", "only empty frames"],
)
def test_packets_without_points_are_rejected_with_their_cause(tmp_path, content, message_part):
    assert message_part in get_load_error(tmp_path / "a.dat", content)
