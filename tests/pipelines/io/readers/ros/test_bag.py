import numpy as np
import pytest

from pipelines.data.source import Source
from pipelines.io.load import load
from tests.pipelines.io.bags import (
    FIELD_OFFSETS,
    ROS1_TYPESTORE,
    START_TIME_NS,
    build_cloud_message,
    encode_ros1_bag,
    encode_ros1_topics,
    encode_ros2_bag,
)
from tests.pipelines.io.clips import (
    assert_frames_equal,
    format_table,
    get_load_error,
    load_content,
    make_clip,
    to_rows,
    write_file,
)

TEXT_MESSAGE = ROS1_TYPESTORE.types["std_msgs/msg/String"]("recorded on Monday")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.bag"


def test_header_stamps_take_precedence_over_receive_times(path):
    messages = [
        build_cloud_message(ROS1_TYPESTORE, frame, START_TIME_NS + index * 5 * 10**7)
        for index, frame in enumerate(make_clip())
    ]
    assert load_content(path, encode_ros1_topics({"/radar": messages})).fps == 20
    assert load_content(path, encode_ros1_bag(make_clip())).fps == 10


def test_big_endian_fields_and_empty_clouds_are_read(path):
    frames = [*make_clip(), np.empty((0, 5)), *make_clip(1)]
    assert_frames_equal(load_content(path, encode_ros1_bag(frames, byte_order=">")), frames)


def test_organized_cloud_is_flattened(path):
    frame = make_clip()[2]
    assert_frames_equal(load_content(path, encode_ros1_bag([frame], height=2, width=2, row_step=64)), [frame])


def test_fields_are_matched_like_table_columns(path):
    content = encode_ros1_bag(make_clip(), offsets={"x": 0, "y": 4, "rate": 20})
    dataset = load_content(path, content, columns=("doppler=rate",))
    assert_frames_equal(dataset, [frame * (1, 1, 0, 1, 1) for frame in make_clip()])
    assert dataset.channels[-1] == "doppler"


def test_one_of_several_topics_must_be_chosen(path):
    topics = {
        f"/radar{seed}": [build_cloud_message(ROS1_TYPESTORE, frame) for frame in make_clip(seed)] for seed in range(2)
    }
    content = encode_ros1_topics(topics | {"/notes": [TEXT_MESSAGE]})
    assert "on /radar0, /radar1: choose one, as in `columns` topic=/radar0" in get_load_error(path, content)
    assert_frames_equal(load_content(path, content, columns=("topic=/radar1",)), make_clip(1))


def test_bag_without_clouds_lists_its_message_types(path):
    assert "no PointCloud2 messages, only std_msgs/msg/String" in get_load_error(
        path, encode_ros1_topics({"/notes": [TEXT_MESSAGE]})
    )


@pytest.mark.parametrize("overrides", [{"width": 5}, {"point_step": 2**31}, {"offsets": FIELD_OFFSETS | {"x": 999}}])
def test_cloud_that_exceeds_its_buffer_is_rejected(path, overrides):
    assert "damaged" in get_load_error(path, encode_ros1_bag(make_clip(), **overrides))


def test_ros_2_bag_directory_is_not_a_class(tmp_path):
    write_file(tmp_path / "walk/take1/take1_0.db3", encode_ros2_bag(make_clip()))
    assert load(Source(tmp_path)).classes == ("walk",)


def test_bag_beside_its_conversion_is_not_read_twice(tmp_path, path):
    write_file(path, encode_ros1_bag(make_clip()))
    table_path = write_file(tmp_path / "a.csv", format_table(to_rows([frame.round(2) for frame in make_clip()])))
    assert "the source of a.csv" in load(Source(tmp_path)).skipped_files["a.bag"]
    table_path.rename(tmp_path / "b.csv")
    assert len(load(Source(tmp_path)).recordings) == 2
