"""The packet layouts of TI's mmWave demos.

Every packet starts with a magic word, a version, its length, a platform and a frame number. The rest of the header
depends on the layout, and is followed by TLV (type, length, value) items. All fields are little-endian.
"""

import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from pipelines.core.types import Float64Array, FloatArray

type TlvPayloads = Mapping[int, bytes]
"""The payloads of one packet, by TLV type."""
type PointDecoder = Callable[[bytes, TlvPayloads, int], FloatArray]
"""Takes the points' payload, all payloads and the header's point count.

It returns (points, channels) as x, y, z, Doppler and, if sent, intensity. It raises ValueError on a malformed payload.
"""

SIDE_INFO_TLV = 7
DECIBELS_PER_SNR_UNIT = np.float32(0.1)
MAX_FRACTION_BITS = 15
SCALE_HEADER_BYTES = 20
"""A compressed payload starts with the float32 scale of each field."""
FIXED_POINT_DTYPE = np.dtype([("range", "<u2"), ("doppler", "<i2"), ("peak", "<u2"), ("xyz", "<i2", 3)])
SCALED_SPHERICAL_DTYPE = np.dtype([("angles", "i1", 2), ("doppler", "<i2"), ("range", "<u2"), ("snr", "<u2")])
SCALED_CARTESIAN_DTYPE = np.dtype([("xyz", "<i2", 3), ("doppler", "<i2"), ("snr", "u1"), ("noise", "u1")])


@dataclass(frozen=True)
class PacketLayout:
    header: struct.Struct
    """The entire header. It unpacks to the point count, if the header has one, and the TLV count."""
    decoders: Mapping[int, PointDecoder]
    """By the type of the TLV that contains the points."""
    sdk_versions: range = range(256)
    """The major versions that send this layout."""
    tlv_length_overhead: int = 0
    """The bytes of a TLV's own header that its length field includes."""


def _decode_cartesian_floats(payload: bytes, payloads: TlvPayloads, point_count: int) -> FloatArray:
    return _append_snr(np.frombuffer(payload, "<f4").reshape(point_count, 4), payloads)


def _decode_spherical_floats(payload: bytes, payloads: TlvPayloads, _point_count: int) -> FloatArray:
    distance, azimuth, elevation, doppler = np.frombuffer(payload, "<f4").reshape(-1, 4).T
    return _append_snr(np.column_stack([*_convert_to_cartesian(distance, azimuth, elevation), doppler]), payloads)


def _decode_fixed_point(payload: bytes, _payloads: TlvPayloads, _point_count: int) -> FloatArray:
    """Doppler stays in bins, because the bin width is in the radar's configuration and not in the stream."""
    point_count, fraction_bits = np.frombuffer(payload, "<u2", 2).tolist()
    points = np.frombuffer(payload, FIXED_POINT_DTYPE, offset=4).reshape(point_count)
    if fraction_bits > MAX_FRACTION_BITS:
        raise ValueError(f"an int16 has at most {MAX_FRACTION_BITS} fraction bits, not {fraction_bits}")
    return np.column_stack([points["xyz"] / 2**fraction_bits, points["doppler"], points["peak"]])


def _decode_scaled_spherical(payload: bytes, _payloads: TlvPayloads, _point_count: int) -> FloatArray:
    # The scales are those of elevation, azimuth, Doppler, range and SNR.
    scales = _read_scales(payload, 5)
    points = np.frombuffer(payload, SCALED_SPHERICAL_DTYPE, offset=SCALE_HEADER_BYTES)
    elevation, azimuth = (points["angles"] * scales[:2]).T
    xyz = _convert_to_cartesian(points["range"] * scales[3], azimuth, elevation)
    return np.column_stack([*xyz, points["doppler"] * scales[2], points["snr"] * scales[4]])


def _decode_scaled_cartesian(payload: bytes, _payloads: TlvPayloads, _point_count: int) -> FloatArray:
    # The scales are those of position, Doppler, SNR and noise.
    scales = _read_scales(payload, 4)
    points = np.frombuffer(payload, SCALED_CARTESIAN_DTYPE, offset=SCALE_HEADER_BYTES)
    return np.column_stack([points["xyz"] * scales[0], points["doppler"] * scales[1], points["snr"] * scales[2]])


def _read_scales(payload: bytes, count: int) -> Float64Array:
    scales = np.frombuffer(payload, "<f4", count).astype(np.float64)
    if not np.isfinite(scales).all():
        raise ValueError("a scale is not finite")
    return scales


def _convert_to_cartesian(distance: FloatArray, azimuth: FloatArray, elevation: FloatArray) -> list[FloatArray]:
    """Return x, y and z. Angles are in radians, and azimuth is measured from the y axis."""
    horizontal_distance = distance * np.cos(elevation)
    return [horizontal_distance * np.sin(azimuth), horizontal_distance * np.cos(azimuth), distance * np.sin(elevation)]


def _append_snr(points: FloatArray, payloads: TlvPayloads) -> FloatArray:
    """Append the SNR in dB as the intensity channel, if the packet has side information."""
    if SIDE_INFO_TLV not in payloads:
        return points
    snr = np.frombuffer(payloads[SIDE_INFO_TLV], "<i2").reshape(len(points), 2)[:, :1]
    return np.concatenate([points, snr * DECIBELS_PER_SNR_UNIT], axis=1)


# A packet is decoded by the first layout in which its lengths are consistent. A one-point payload has 16 bytes in both
# SDK 2 and SDK 3, so those also need the version.
PACKET_LAYOUTS = {
    "SDK 1 and 2 on xWR14xx": PacketLayout(struct.Struct("<28xII"), {1: _decode_fixed_point}, sdk_versions=range(1, 3)),
    "SDK 1 and 2 on xWR16xx": PacketLayout(
        struct.Struct("<28xII4x"), {1: _decode_fixed_point}, sdk_versions=range(1, 3)
    ),
    "SDK 3 and later": PacketLayout(
        struct.Struct("<28xII4x"),
        {
            1: _decode_cartesian_floats,
            301: _decode_scaled_cartesian,
            1000: _decode_spherical_floats,
            1020: _decode_scaled_spherical,
        },
    ),
    "3D people counting": PacketLayout(struct.Struct("<44xH2x"), {6: _decode_scaled_spherical}, tlv_length_overhead=8),
}
