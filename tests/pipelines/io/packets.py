"""Encoders of TI's packets. They pack field by field with `struct`, independently of the decoders' NumPy dtypes."""

import math
import struct

MAGIC_WORD = struct.pack("<4H", 0x0102, 0x0304, 0x0506, 0x0708)
RANGE_PROFILE_TLV = {2: bytes(range(64))}


def convert_to_spherical(x, y, z):
    """Return range, azimuth and elevation."""
    return math.hypot(x, y, z), math.atan2(x, y), math.atan2(z, math.hypot(x, y))


def encode_fixed_point(frame):
    points = (
        struct.pack("<HhH3h", 9, round(doppler), round(snr), *(round(coordinate * 512) for coordinate in xyz))
        for *xyz, doppler, snr in frame
    )
    return {1: struct.pack("<HH", len(frame), 9) + b"".join(points)}


def encode_side_info(frame):
    return {7: b"".join(struct.pack("<hh", round(10 * snr), 5) for *_, snr in frame)}


def encode_floats(frame):
    return {1: b"".join(struct.pack("<4f", *point[:4]) for point in frame)} | encode_side_info(frame)


def encode_spherical_floats(frame):
    points = (struct.pack("<4f", *convert_to_spherical(*xyz), doppler) for *xyz, doppler, _ in frame)
    return {1000: b"".join(points)} | encode_side_info(frame)


def encode_scaled_spherical(frame, tlv_type=1020):
    payload = struct.pack("<5f", 0.007, 0.008, 0.001, 0.00025, 0.04)
    for *xyz, doppler, snr in frame:
        distance, azimuth, elevation = convert_to_spherical(*xyz)
        values = (elevation / 0.007, azimuth / 0.008, doppler / 0.001, distance / 0.00025, snr / 0.04)
        payload += struct.pack("<bbhHH", *map(round, values))
    return {tlv_type: payload}


def encode_scaled_cartesian(frame):
    payload = struct.pack("<4f2h", 0.00025, 0.001, 0.25, 1, len(frame), 0)
    for *xyz, doppler, snr in frame:
        position = (round(coordinate * 4000) for coordinate in xyz)
        payload += struct.pack("<4hBB", *position, round(doppler * 1000), round(snr * 4), 3)
    return {301: payload}


def encode_out_of_box_packet(frame_number, point_count, payloads, version=0x03060000, has_subframe_field=True):
    """Return a packet of the out-of-box demo, from its payloads by TLV type."""
    body = b"".join(struct.pack("<II", tlv_type, len(payload)) + payload for tlv_type, payload in payloads.items())
    header_length = 40 if has_subframe_field else 36
    packet_length = math.ceil((header_length + len(body)) / 32) * 32
    fields = struct.pack("<8I", version, packet_length, 0xA6843, frame_number, 123456, point_count, len(payloads), 0)
    return ((MAGIC_WORD + fields)[:header_length] + body).ljust(packet_length, b"\x0f")


def encode_people_counting_packet(frame_number, frame):
    payloads = encode_scaled_spherical(frame, tlv_type=6) | {8: bytes(len(frame))} if len(frame) else {}
    body = b"".join(struct.pack("<II", tlv_type, 8 + len(payload)) + payload for tlv_type, payload in payloads.items())
    fields = (0x03050004, 48 + len(body), 0xA6843, frame_number, 0, 71, 9000, 310, 42, len(payloads), 0)
    return MAGIC_WORD + struct.pack("<9I2H", *fields) + body


def _make_packet_encoder(encode_points, **header_options):
    def encode_packet(frame_number, frame):
        # A radar omits the points' TLV when a frame is empty.
        payloads = encode_points(frame) if len(frame) else {}
        return encode_out_of_box_packet(frame_number, len(frame), payloads | RANGE_PROFILE_TLV, **header_options)

    return encode_packet


SENDERS = {
    "SDK 2 on xWR14xx": _make_packet_encoder(encode_fixed_point, version=0x02010004, has_subframe_field=False),
    "SDK 2 on xWR16xx": _make_packet_encoder(encode_fixed_point, version=0x02010004),
    "SDK 3": _make_packet_encoder(encode_floats),
    "type 301": _make_packet_encoder(encode_scaled_cartesian, version=0x05040001),
    "type 1000": _make_packet_encoder(encode_spherical_floats),
    "type 1020": _make_packet_encoder(encode_scaled_spherical),
    "people counting": encode_people_counting_packet,
}
"""For each layout, a function from a frame number and a frame to a packet."""


def encode_packet_stream(layout, frames):
    return b"".join(SENDERS[layout](number, frame) for number, frame in enumerate(frames))
