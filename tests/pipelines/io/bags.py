"""Encoders of ROS bags."""

import struct
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

POINT_CLOUD_TYPE = "sensor_msgs/msg/PointCloud2"
ROS1_TYPESTORE = get_typestore(Stores.ROS1_NOETIC)
ROS2_TYPESTORE = get_typestore(Stores.ROS2_HUMBLE)
FIELD_OFFSETS = {"x": 0, "y": 4, "z": 8, "velocity": 20, "intensity": 16}
FLOAT32_DATATYPE = 7
START_TIME_NS = 17 * 10**17
FRAME_PERIOD_NS = 10**8


def build_cloud_message(typestore, frame, stamp_ns=0, byte_order="<", offsets=FIELD_OFFSETS, **overrides):
    """Return a PointCloud2 message with PCL's padding between fields. `overrides` replace the message's fields."""
    data = b"".join(
        struct.pack(f"{byte_order}3f4x2f8x", x, y, z, intensity, doppler) for x, y, z, doppler, intensity in frame
    )
    stamp = typestore.types["builtin_interfaces/msg/Time"](*divmod(stamp_ns, 10**9))
    sequence_field = {"seq": 0} if typestore is ROS1_TYPESTORE else {}
    point_field = typestore.types["sensor_msgs/msg/PointField"]
    fields = {
        "header": typestore.types["std_msgs/msg/Header"](**sequence_field, stamp=stamp, frame_id="radar"),
        "height": 1,
        "width": len(frame),
        "fields": [point_field(name, offset, FLOAT32_DATATYPE, 1) for name, offset in offsets.items()],
        "is_bigendian": byte_order == ">",
        "point_step": 32,
        "row_step": len(data),
        "data": np.frombuffer(data, np.uint8),
        "is_dense": True,
    }
    return typestore.types[POINT_CLOUD_TYPE](**fields | overrides)


def encode_ros1_topics(messages_by_topic, start_time_ns=START_TIME_NS):
    """Return a ROS 1 bag in which each topic's messages were received at 10 Hz."""
    with TemporaryDirectory() as directory:
        path = Path(directory, "a.bag")
        with rosbag1.Writer(path) as bag:
            for topic, messages in messages_by_topic.items():
                connection = bag.add_connection(topic, messages[0].__msgtype__, typestore=ROS1_TYPESTORE)
                for index, message in enumerate(messages):
                    content = ROS1_TYPESTORE.serialize_ros1(message, message.__msgtype__)
                    bag.write(connection, start_time_ns + index * FRAME_PERIOD_NS, content)
        return path.read_bytes()


def encode_ros1_bag(frames, start_time_ns=START_TIME_NS, **message_options):
    messages = [build_cloud_message(ROS1_TYPESTORE, frame, **message_options) for frame in frames]
    return encode_ros1_topics({"/radar": messages}, start_time_ns)


def encode_ros2_bag(frames, storage="SQLITE3"):
    """Return the storage file of a ROS 2 bag, without its metadata file."""
    with TemporaryDirectory() as directory:
        path = Path(directory, "a")
        with rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[storage]) as bag:
            connection = bag.add_connection("/radar", POINT_CLOUD_TYPE, typestore=ROS2_TYPESTORE)
            for index, frame in enumerate(frames):
                content = ROS2_TYPESTORE.serialize_cdr(build_cloud_message(ROS2_TYPESTORE, frame), POINT_CLOUD_TYPE)
                bag.write(connection, START_TIME_NS + index * FRAME_PERIOD_NS, content)
        return next(file for file in path.iterdir() if file.suffix != ".yaml").read_bytes()
