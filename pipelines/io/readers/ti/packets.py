"""Incremental parsing of the byte stream from a TI radar's data port."""

import struct
from functools import cache
from typing import NamedTuple

import numpy as np

from pipelines.core.types import FloatArray
from pipelines.io.readers.ti.packet_layouts import PACKET_LAYOUTS, PacketLayout

MAGIC_WORD = bytes([2, 1, 4, 3, 6, 5, 8, 7])
COMMON_HEADER = struct.Struct("<11xBI4xI")
"""The start of every layout. It unpacks to the SDK's major version, the packet length and the frame number."""
TLV_HEADER = struct.Struct("<II")
MAX_PACKET_BYTES = 2**22
"""The longest real packets contain heat maps, and have a few hundred kilobytes."""
PACKET_ALIGNMENT_BYTES = 32
BORESIGHT_AXIS = "y"


class Packet(NamedTuple):
    number: int
    """The radar's frame counter. The subframes of a frame share it."""
    points: FloatArray
    """(points, channels): x, y, z, Doppler and, if sent, intensity."""


class PacketParser:
    """Splits a byte stream into packets, and resynchronizes at the next magic word after corruption.

    The output does not depend on how the stream is chunked, and at most one packet is buffered between calls.

    Attributes:
        corrupt_count: Packets that were truncated or had an invalid length.
        unrecognized_count: Complete packets that matched no layout.
    """

    def __init__(self) -> None:
        self.corrupt_count = 0
        self.unrecognized_count = 0
        self._buffer = bytearray()
        # No second magic word starts before this offset in the buffer, so the search resumes from here.
        self._search_offset = 0

    def feed(self, chunk: bytes, last: bool = False) -> list[Packet]:
        """Return the packets that `chunk` completes. With `last`, the stream ends after it."""
        self._buffer += chunk
        packets = []
        with np.errstate(all="ignore"):
            while (content := self._pop_packet(last)) is not None:
                if packet := _decode_packet(content):
                    packets.append(packet)
                else:
                    self.unrecognized_count += 1
        return packets

    def _pop_packet(self, is_end_of_stream: bool) -> bytes | None:
        """Remove and return the next complete packet, or return None if more bytes are needed."""
        buffer = self._buffer
        while (start := buffer.find(MAGIC_WORD)) >= 0:
            if start:
                del buffer[:start]
            length = COMMON_HEADER.unpack_from(buffer)[1] if len(buffer) >= COMMON_HEADER.size else COMMON_HEADER.size
            # A packet that lost bytes has the next packet's magic word within its stated length.
            is_intact = (
                COMMON_HEADER.size <= length <= MAX_PACKET_BYTES
                and buffer.find(MAGIC_WORD, max(1, self._search_offset), length + len(MAGIC_WORD) - 1) < 0
            )
            if is_intact and not is_end_of_stream and (len(buffer) < length or _has_partial_magic_word(buffer, length)):
                self._search_offset = len(buffer) - len(MAGIC_WORD)
                return None
            self._search_offset = 0
            if is_intact and len(buffer) >= length:
                content = bytes(buffer[:length])
                del buffer[:length]
                return content
            self.corrupt_count += 1
            del buffer[: len(MAGIC_WORD)]
        # The last bytes may be the start of a magic word.
        del buffer[: 1 - len(MAGIC_WORD)]
        return None


def _has_partial_magic_word(buffer: bytearray, packet_length: int) -> bool:
    """Return whether the buffer ends in a prefix of the magic word that starts inside the packet."""
    first_start = len(buffer) - len(MAGIC_WORD) + 1
    return any(MAGIC_WORD.startswith(buffer[start:]) for start in range(first_start, packet_length))


def _decode_packet(content: bytes) -> Packet | None:
    sdk_version, _, frame_number = COMMON_HEADER.unpack_from(content)
    for layout in _get_layouts(sdk_version):
        try:
            return Packet(frame_number, _decode_points(content, layout))
        except ValueError, struct.error:
            continue
    return None


@cache
def _get_layouts(sdk_version: int) -> list[PacketLayout]:
    return [layout for layout in PACKET_LAYOUTS.values() if sdk_version in layout.sdk_versions]


def _decode_points(content: bytes, layout: PacketLayout) -> FloatArray:
    """Return the packet's points. Raise ValueError or struct.error if the packet is not in this layout."""
    counts = layout.header.unpack_from(content)
    point_count = counts[0] if len(counts) > 1 else 0
    tlv_count = counts[-1]
    payloads = {}
    offset = layout.header.size
    for _ in range(tlv_count):
        tlv_type, tlv_length = TLV_HEADER.unpack_from(content, offset)
        payload_start = offset + TLV_HEADER.size
        offset = payload_start + tlv_length - layout.tlv_length_overhead
        if not payload_start <= offset <= len(content):
            raise ValueError("a TLV extends beyond its packet")
        payloads[tlv_type] = content[payload_start:offset]
    for tlv_type, decode in layout.decoders.items():
        if tlv_type in payloads:
            return decode(payloads[tlv_type], payloads, point_count)
    if point_count or len(content) - offset >= PACKET_ALIGNMENT_BYTES:
        raise ValueError("the packet has points or trailing data that this layout does not describe")
    return np.empty((0, 4))
