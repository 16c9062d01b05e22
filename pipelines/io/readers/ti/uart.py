"""A raw capture of a TI radar's data port."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from pipelines.core.errors import InputError
from pipelines.data.recording import NotARecordingError, Recording
from pipelines.data.source import Source
from pipelines.io.readers.rows import build_recordings_from_frames
from pipelines.io.readers.ti.packets import BORESIGHT_AXIS, MAGIC_WORD, PacketParser


def read_recordings(path: Path, source: Source) -> list[Recording]:
    content = path.read_bytes()
    if MAGIC_WORD not in content:
        raise NotARecordingError(
            "has no packet of TI's UART stream: if it contains points in another layout, read it with a custom "
            "`reader`, and if it contains raw ADC samples, convert them to points first"
        )
    parser = PacketParser()
    packets = parser.feed(content, last=True)
    if parser.unrecognized_count > len(packets) and not any(len(packet.points) for packet in packets):
        raise InputError(
            f"has {parser.unrecognized_count:,} packets of a TI radar, but none contains points in a known layout: "
            "record with the demo's point cloud output enabled, or read it with a custom `reader`"
        )
    if not packets:
        raise NotARecordingError("has no complete packet of TI's UART stream: record or copy it again")
    lost_count = parser.corrupt_count + parser.unrecognized_count
    if not content.startswith(MAGIC_WORD):
        # The capture began in the middle of a packet.
        lost_count += 1
    skipped = (f"{lost_count:,} of its packets, truncated or corrupt",) if lost_count else ()
    frame_numbers, clouds = zip(*packets, strict=True)
    recordings = build_recordings_from_frames(clouds, {"frame": np.array(frame_numbers, np.float64)}, skipped=skipped)
    return [replace(recording, units=source.units or "m", boresight_axis=BORESIGHT_AXIS) for recording in recordings]
