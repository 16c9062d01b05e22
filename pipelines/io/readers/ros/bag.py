"""`PointCloud2` messages in a ROS 1 bag (`.bag`) or a ROS 2 bag (`.db3`, `.mcap`)."""

from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from pipelines.core.errors import InputError
from pipelines.core.ragged import XYZ
from pipelines.core.types import Float64Array
from pipelines.data.recording import (
    CHANNELS,
    NotARecordingError,
    Recording,
    format_name_list,
    translate_decoder_errors,
    validate_file_size,
)
from pipelines.data.source import Source
from pipelines.io.readers.rows import Column
from pipelines.io.readers.tabular.columns import match_columns, parse_column_options

POINT_CLOUD_TYPE = "sensor_msgs/msg/PointCloud2"
FIELD_DTYPES = dict(enumerate(("i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8"), start=1))
"""By `PointField.datatype`."""
TYPESTORE_LOCK = Lock()
"""A type store builds its deserializers on first use, which is not thread-safe."""

type PointCloudMessage = Any
"""rosbags generates the message classes at run time."""


def read_recordings(path: Path, source: Source) -> list[Recording]:
    clouds = []
    header_times = []
    receive_times = []
    total_bytes = 0
    with TYPESTORE_LOCK, translate_decoder_errors("a ROS bag"), np.errstate(all="ignore"):
        for receive_time_ns, message in _iter_messages(path, source):
            total_bytes += len(message.data)
            validate_file_size(total_bytes)
            clouds.append(_extract_channels(message, source.columns))
            header_times.append(message.header.stamp.sec + message.header.stamp.nanosec * 1e-9)
            receive_times.append(receive_time_ns * 1e-9)
        columns = _concatenate_shared_channels(clouds)
    is_2d = "z" not in columns
    if is_2d:
        columns["z"] = np.zeros(len(columns["x"]))
    channels = tuple(channel for channel in CHANNELS if channel in columns)
    # Some drivers leave the header stamp at zero.
    has_header_times = min(header_times) > 0 and (np.diff(header_times) > 0).all()
    timestamps = np.array(header_times if has_header_times else receive_times)
    points = np.column_stack([columns[channel] for channel in channels])
    sizes = np.array([len(cloud.get("x", ())) for cloud in clouds])
    return [Recording(points, sizes, channels, times=timestamps - timestamps[0], timestamps=timestamps, is_2d=is_2d)]


def _concatenate_shared_channels(clouds: list[dict[str, Column]]) -> dict[str, Float64Array]:
    nonempty_clouds = [cloud for cloud in clouds if cloud]
    if not nonempty_clouds:
        raise NotARecordingError("has no points: record it again")
    return {
        channel: np.concatenate([cloud[channel] for cloud in nonempty_clouds], dtype=np.float64)
        for channel in CHANNELS
        if all(channel in cloud for cloud in nonempty_clouds)
    }


def _iter_messages(path: Path, source: Source) -> Iterator[tuple[int, PointCloudMessage]]:
    """Yield each message of the selected topic, after the time in nanoseconds at which it was recorded."""
    is_ros1 = path.suffix.lower() == ".bag"
    with rosbag1.Reader(path) if is_ros1 else rosbag2.Reader(path) as bag:
        topic = _select_topic({connection.topic: connection.msgtype for connection in bag.connections}, source)
        connections = [connection for connection in bag.connections if connection.topic == topic]
        for _, receive_time_ns, content in bag.messages(connections):
            yield receive_time_ns, _get_deserializer(is_ros1)(content, POINT_CLOUD_TYPE)


@cache
def _get_deserializer(is_ros1: bool) -> Callable[[Any, str], PointCloudMessage]:
    # Only the standard definitions are used: rosbags would compile and run Python code from the bag's own.
    typestore = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
    return typestore.deserialize_ros1 if is_ros1 else typestore.deserialize_cdr


def _select_topic(types_by_topic: dict[str, str], source: Source) -> str:
    topics = [topic for topic, message_type in types_by_topic.items() if message_type == POINT_CLOUD_TYPE]
    requested_topic = parse_column_options(source.columns).get("topic")
    if not topics:
        contents = format_name_list(sorted(set(types_by_topic.values()))) or "an index"
        raise NotARecordingError(
            f"has no PointCloud2 messages, only {contents}: "
            "save a topic that has one message per point with rostopic echo, or read the bag with a custom `reader`"
        )
    if requested_topic in topics:
        return requested_topic
    if not requested_topic and len(topics) == 1:
        return topics[0]
    raise InputError(f"has point clouds on {format_name_list(topics)}: choose one, as in `columns` topic={topics[0]}")


def _extract_channels(message: PointCloudMessage, column_options: tuple[str, ...]) -> dict[str, Column]:
    """Return each channel's values, or no channels for an empty cloud."""
    point_count = message.height * message.width
    if not point_count:
        return {}
    # NumPy rejects a view that exceeds its buffer, but with zero strides any point count would fit.
    if point_count * len(XYZ) > len(message.data):
        raise ValueError(f"a message states {point_count:,} points in {len(message.data):,} bytes")
    shape = (message.height, message.width)
    strides = (message.row_step, message.point_step)
    byte_order = ">" if message.is_bigendian else "<"
    columns: dict[str, Column] = {}
    for channel, index in _match_fields(tuple(field.name for field in message.fields), column_options).items():
        field = message.fields[index]
        dtype = byte_order + FIELD_DTYPES[field.datatype]
        columns[channel] = np.ndarray(shape, dtype, message.data, field.offset, strides).ravel()
    return columns


@cache
def _match_fields(field_names: tuple[str, ...], column_options: tuple[str, ...]) -> dict[str, int]:
    """Return the field index of each channel. The message's stamp satisfies the requirement for a time column."""
    indices = match_columns([*field_names, "stamp"], column_options).indices
    return {role: index for role, index in indices.items() if role in CHANNELS}
