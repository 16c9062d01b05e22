"""A small synthetic clip, its encodings in each file format, and assertions on what `load` returns."""

import io
import json
import os
import pickle
import struct
from pathlib import Path

import numpy as np
import pytest
from hypothesis import strategies as st

from pipelines.core.errors import InputError
from pipelines.data.source import Source
from pipelines.io.load import load
from tests.pipelines.io.packets import MAGIC_WORD

HEADER = ("frame", "x", "y", "z", "doppler", "intensity")
EMPTY_FRAME = np.empty((0, 5))


def make_clip(seed=0, frames=6):
    """Return frames of two to four points, with the channels x, y, z, Doppler and intensity."""
    rng = np.random.default_rng(seed)
    clouds = [rng.uniform((-1, 1, -1, -2, 5), (1, 3, 1, 2, 40), (2 + index % 3, 5)).round(4) for index in range(frames)]
    return [np.column_stack([cloud[:, :4], cloud[:, 4].round(1)]) for cloud in clouds]


def to_rows(frames, frame_keys=None):
    """Return one row per point. The first cell is its frame's key, such as a timestamp, or else the frame's index."""
    frame_keys = range(len(frames)) if frame_keys is None else frame_keys
    return [[key, *point] for key, frame in zip(frame_keys, frames, strict=True) for point in frame.tolist()]


def format_table(rows, header=HEADER, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in [header, *rows])


def pad_frames(frames, rows=4):
    return np.stack([np.pad(frame, ((0, rows - len(frame)), (0, 0))) for frame in frames])


def format_ros_echo(frames):
    return "".join(
        f"header: \n  seq: 1\n  stamp: \n    secs: 1700000000\n    nsecs: {frame_index * 10**8 + point_index:9}\n"
        f'  frame_id: "r"\npoint_id: {point_index}\nx: {x}\ny: {y}\nz: {z}\n'
        f"velocity: {doppler}\ndoppler_bin: 8\nintensity: {intensity}\n---\n"
        for frame_index, frame in enumerate(frames)
        for point_index, (x, y, z, doppler, intensity) in enumerate(frame.tolist())
    )


def format_replay(frames):
    """Return the JSON of a TI visualizer replay at 10 Hz."""
    entries = [
        {
            "frameData": {"frameNum": 7 + index, "pointCloud": [[*point, 0, 255] for point in frame.tolist()]},
            "timestamp": 1.7e12 + 100 * index,
        }
        for index, frame in enumerate(frames)
    ]
    return json.dumps({"cfg": ["frameCfg 0 2 96 0 100.00 1 0\n", "sensorPosition 2 0 15\n"], "data": entries})


def encode_uart_packet(frame_number, frame):
    """Return an SDK 3 packet with points, statistics and side information."""
    side_info = np.column_stack([np.round(frame[:, 4] * 10), np.ones(len(frame))]).astype("<i2")
    tlvs = [(1, frame[:, :4].astype("<f4").tobytes()), (6, bytes(24)), (7, side_info.tobytes())]
    body = b"".join(struct.pack("<II", tlv_type, len(payload)) + payload for tlv_type, payload in tlvs)
    body += bytes(-(40 + len(body)) % 32)
    header = struct.pack("<8I", 0x03060000, 40 + len(body), 0xA6843, frame_number, 0, len(frame), len(tlvs), 0)
    return MAGIC_WORD + header + body


def encode_uart_stream(frames):
    return b"".join(encode_uart_packet(number, frame) for number, frame in enumerate(frames))


def encode_milipoint_pickle(frames):
    return pickle.dumps([{"x": frame[:, :3], "y": np.full((18, 3), index)} for index, frame in enumerate(frames)], 4)


def save_to_bytes(save, *args, **kwargs):
    """Return the bytes that `save` writes to the file that is its first argument."""
    buffer = io.BytesIO()
    save(buffer, *args, **kwargs)
    return buffer.getvalue()


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def require_real_data(name):
    """Return the path of `name` below MILLITUNE_DATA, or skip the test. The repository has no real data."""
    path = Path(os.environ.get("MILLITUNE_DATA", "")) / name
    if "MILLITUNE_DATA" not in os.environ or not path.exists():
        pytest.skip(f"MILLITUNE_DATA does not name a directory that contains {name}")
    return path


def load_content(path, content, **options):
    return load(Source(write_file(path, content), **options))


def get_load_error(path, content, **options):
    """Return the message with which loading fails, after asserting that it is one line and names the file."""
    with pytest.raises(InputError) as error_info:
        load_content(path, content, **options)
    message = str(error_info.value)
    assert path.name in message and "\n" not in message
    return message


def assert_frames_equal(dataset, frames):
    assert np.diff(dataset.offsets).tolist() == [len(frame) for frame in frames]
    expected_points = np.concatenate(frames)[:, : len(dataset.channels)]
    np.testing.assert_allclose(dataset.points, expected_points, rtol=1e-6, atol=1e-7)


@st.composite
def corrupt_bytes(draw, content):
    """Replace one to four slices of `content` with up to four arbitrary bytes each."""
    corrupted = bytearray(content)
    for _ in range(draw(st.integers(1, 4))):
        start = draw(st.randoms(use_true_random=False)).randrange(len(corrupted) + 1)
        replacement = draw(st.binary(max_size=4))
        length = draw(st.sampled_from([0, 1, 1, 1, 4, 50, len(corrupted)]))
        corrupted[start : start + length] = replacement
    return bytes(corrupted)


def assert_valid_or_rejected(path):
    """Assert that the file loads as a consistent dataset, or fails with a printable message that names it."""
    try:
        dataset = load(Source(path))
    except InputError as error:
        assert str(error).isprintable() and path.name in str(error)
    else:
        assert np.isfinite(dataset.points).all() and dataset.offsets[-1] == len(dataset.points)
        assert len(dataset.offsets) - 1 == len(dataset.breaks) == len(dataset.labels) < 10_000
        assert dataset.times is None or np.isfinite(dataset.times).all()
