"""A count in a file must not cause a large allocation or a long loop. Cases run in a process with capped memory."""

import json
import subprocess
import sys

import numpy as np
import pytest

from tests.pipelines.io import bags, packets
from tests.pipelines.io.clips import make_clip, save_to_bytes, write_file

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on the address space")

CAPPED_SCRIPT = """
import json, resource, sys, time
from pathlib import Path

import psutil

from pipelines.core.errors import InputError
from pipelines.data.source import Source
from pipelines.io.load import load

def time_load(path):
    start_time = time.process_time()
    try:
        result = len(load(Source(path)).breaks)
    except InputError as error:
        result = str(error)
    return result, time.process_time() - start_time

for path in Path(sys.argv[1], "valid").iterdir():
    time_load(path)
cap = psutil.Process().memory_info().vms + 2**28
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
print(json.dumps({path.name: time_load(path) for path in Path(sys.argv[1], "oversized").iterdir()}))
"""
VALID_FILES = {
    **{f"{layout}.dat": encode(1, make_clip()[0]) for layout, encode in packets.SENDERS.items()},
    "a.bag": bags.encode_ros1_bag(make_clip(frames=1)),
    "a.mcap": bags.encode_ros2_bag(make_clip(frames=1), "MCAP"),
}
HUGE_INT32 = b"\xf0\xff\xff\x7f"


def load_with_memory_cap(directory, files):
    for name, content in VALID_FILES.items():
        write_file(directory / "valid" / name, content)
    for name, content in files.items():
        write_file(directory / "oversized" / name, content)
    results = json.loads(subprocess.check_output([sys.executable, "-c", CAPPED_SCRIPT, directory]))
    assert len(results) == len(files) and max(seconds for _, seconds in results.values()) < 2
    return {name: result for name, (result, _) in results.items()}


def test_huge_integer_at_any_offset_gives_the_frame_or_an_error(tmp_path):
    files = {
        f"{offset} {name}": content[:offset] + HUGE_INT32 + content[offset + 4 :]
        for name, content in VALID_FILES.items()
        for offset in range(len(content) - 3)
        # Lengths and counts are small numbers, and most of a bag is text or padding.
        if name.endswith(".dat") or (content[offset] and content[offset + 2 : offset + 4] == bytes(2))
    }
    assert {result for result in load_with_memory_cap(tmp_path, files).values() if not isinstance(result, str)} == {1}


def test_point_counts_beyond_the_file_size_are_rejected(tmp_path):
    files = {
        "width.bag": bags.encode_ros1_bag(make_clip(), width=2**31),
        "steps of zero.bag": bags.encode_ros1_bag(make_clip(), width=2**16, height=2**16, point_step=0, row_step=0),
        "points.dat": packets.encode_out_of_box_packet(1, 2**31, packets.encode_floats(make_clip()[0])),
        "shape.npy": save_to_bytes(np.save, np.ones((2, 220, 3))).replace(
            b"(2, 220, 3), }" + b" " * 9, b"(2000000000, 220, 3), }"
        ),
        "frame1.bin": np.ones((5000, 5)).tobytes(),
    }
    for name, result in load_with_memory_cap(tmp_path, files).items():
        assert name in result and "MemoryError" not in result and "allocate" not in result
