import json
from itertools import pairwise

import h5py
import numpy as np
import pytest

from benchmarks.reading import parse_lines, write_milipoint
from pipelines.core.errors import InputError
from pipelines.data.dataset import TEST, UNLABELLED
from pipelines.data.source import Source
from pipelines.data.windows import cut_windows
from pipelines.io.load import load
from tests.pipelines.io.clips import (
    assert_frames_equal,
    encode_milipoint_pickle,
    format_ros_echo,
    format_table,
    make_clip,
    require_real_data,
    to_rows,
    write_file,
)


def write_movement(path, frames):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = np.array(to_rows(frames)).T
    with h5py.File(path, "w") as file:
        file["radar_data_cropped"] = np.vstack([rows[:1], rows[:1], rows[1:], rows[:1]])


@pytest.fixture
def mars_directory(tmp_path):
    """Write one subject's movements 2 and 10, of five frames each. Joints are at (frame, 1, 2)."""
    subject = tmp_path / "synced_data" / "woutlier" / "subject3"
    for movement in (2, 10):
        write_movement(subject / f"radar_data{movement}.mat", make_clip(movement, 5))
    write_movement(tmp_path / "synced_data" / "wooutlier" / "subject3" / "radar_data2.mat", make_clip())
    (subject / "timesplit").mkdir()
    for part, frames in {"train": [0, 1, 2, 5, 6, 7], "test": [4, 9]}.items():
        joints = [np.repeat([frame, 1, 2], 25) for frame in frames]
        np.savetxt(subject / "timesplit" / f"kinect_data_{part}.csv", joints, delimiter=",", header="joints")
    return subject


@pytest.mark.parametrize("levels_up", [0, 1, 2, 3])
def test_mars_is_detected_from_any_level_and_pairs_frames_with_skeletons(mars_directory, levels_up):
    dataset = load(Source([mars_directory, *mars_directory.parents][levels_up]))
    assert_frames_equal(dataset, make_clip(2, 5) + make_clip(10, 5))
    assert (dataset.name, dataset.recordings[0].subject, dataset.skipped_files) == ("MARS", "3", {})
    assert [dataset.classes[dataset.labels[index]] for index in (0, 5)] == [
        "right upper limb extension",
        "right limb extension",
    ]
    np.testing.assert_array_equal(dataset.keypoints[:, 7, 0], [0, 1, 2, np.nan, 4, 5, 6, 7, np.nan, 9])
    assert dataset.keypoints[1, 24].tolist() == [1, 1, 2]


def test_mars_skeletons_with_a_wrong_frame_count_are_skipped(mars_directory):
    (mars_directory / "radar_data10.mat").unlink()
    dataset = load(Source(mars_directory))
    assert dataset.keypoints is None
    assert "6 skeletons for 3 frames" in dataset.skipped_files["subject3/timesplit/kinect_data_train.csv"]


def test_corrupt_mars_file_is_named_in_the_error(mars_directory):
    write_file(mars_directory / "radar_data2.mat", (mars_directory / "radar_data2.mat").read_bytes()[:500])
    with pytest.raises(InputError, match=r"radar_data2\.mat: is cut short"):
        load(Source(mars_directory))


def test_real_mars_has_the_expected_counts_and_aligned_skeletons(mars_path):
    dataset = load(Source(mars_path))
    assert (len(dataset.recordings), len(dataset.classes), len(dataset.points)) == (39, 10, 1_519_819)
    assert np.count_nonzero(np.diff(dataset.offsets)) == 40_083
    keypoint_frames = np.flatnonzero(np.isfinite(dataset.keypoints[:, 0, 0]))[::50]
    centres = [
        np.median(dataset.points[dataset.offsets[index] : dataset.offsets[index + 1], :2], axis=0)
        for index in keypoint_frames
    ]
    skeleton_centres = np.median(dataset.keypoints[keypoint_frames, :, :2], axis=1)
    assert np.median(np.linalg.norm(centres - skeleton_centres, axis=1)) < 0.25


def test_ninth_file_of_mars_subject_4_is_the_tenth_movement(tmp_path):
    for subject in (3, 4):
        write_movement(tmp_path / f"subject{subject}/radar_data9.mat", make_clip(subject))
    dataset = load(Source(tmp_path))
    assert [dataset.classes[index] for index in dataset.labels[::6]] == ["left limb extension", "right limb extension"]


def test_real_mars_limb_extensions_move_the_ankle_that_they_name(mars_path):
    dataset = load(Source(mars_path))
    ankles = {"left limb extension": (14, 18), "right limb extension": (18, 14)}
    is_named_ankle_moving = []
    for start, stop in pairwise(dataset.recording_offsets):
        if joints := ankles.get(dataset.classes[dataset.labels[start]]):
            named_motion, other_motion = np.nanstd(dataset.keypoints[start:stop, joints], axis=0).sum(axis=1)
            is_named_ankle_moving.append(named_motion > other_motion)
    assert is_named_ankle_moving == [True] * 7


def test_mmactivity_is_distinguished_from_other_ros_dumps(tmp_path):
    write_file(tmp_path / "Data/Train/walk/a.txt", format_ros_echo(make_clip(1)))
    write_file(tmp_path / "Data/Test/jump/a.txt", format_ros_echo(make_clip(2)))
    for path in (tmp_path, tmp_path / "Data"):
        dataset = load(Source(path))
        assert (dataset.name, dataset.window, dataset.classes) == ("MMActivity", 60, ("jump", "walk"))
        assert dataset.subsets[::6].tolist() == [1, 0]
    assert load(Source(tmp_path / "Data/Train/walk")).classes == ("walk",)
    write_file(tmp_path / "Data/Test/sit/a.txt", format_ros_echo(make_clip(3)))
    assert load(Source(tmp_path)).window is None


def test_real_mmactivity_has_the_expected_counts_and_points(mmactivity_path):
    dataset = load(Source(mmactivity_path))
    assert (len(dataset.recordings), len(dataset.breaks), len(dataset.points)) == (186, 111_902, 2_357_471)
    assert np.bincount(dataset.subsets[cut_windows(dataset).windows.starts]).tolist() == [7198, 3022]
    file = mmactivity_path / dataset.recordings[0].name
    assert_frames_equal(load(Source(file)), [np.array(frame) for frame in parse_lines(file)])


def test_mtranssee_paths_give_subjects_and_factors_and_headers_are_optional(tmp_path):
    rows = [[[row[0], 3, *row[1:]] for row in to_rows(make_clip(seed))] for seed in range(2)]
    header = ["Frame #", "# Obj", "X", "Y", "Z", "Doppler", "Intensity"]
    write_file(tmp_path / "plain/10_positionFree/10_1.2m_CR.csv", format_table(rows[0], header))
    headerless_path = write_file(
        tmp_path / "rooms/2_chair_PositionFree/2_chair_4.8m_UP.csv", format_table(rows[1][1:], rows[1][0])
    )
    dataset = load(Source(tmp_path))
    assert_frames_equal(dataset, make_clip(0) + make_clip(1))
    assert (dataset.name, dataset.classes, dataset.fps, dataset.window) == ("mTransSee", ("CR", "UP"), 10, None)
    assert [(recording.subject, recording.factors) for recording in dataset.recordings] == [
        ("10", {"distance": "1.2m", "room": "none"}),
        ("2", {"distance": "4.8m", "room": "chair"}),
    ]
    assert load(Source(headerless_path)).points.shape == (len(rows[1]), 5)


@pytest.mark.parametrize("pattern", [None, "*/*/*_{label}.csv"])
def test_real_mtranssee_equals_a_plain_parse(pattern):
    path = require_real_data("mTransSee")
    dataset = load(Source(path, pattern))
    assert (len(dataset.recordings), dataset.channels[-1]) == (440, "intensity")
    lines = (line.split(",") for file in path.rglob("*.csv") for line in file.read_text().splitlines())
    points = [float(cells[6]) for cells in lines if cells[0].isdigit() and any(map(float, cells[2:5]))]
    assert (len(dataset.points), dataset.points[:, 4].sum(dtype=float)) == (len(points), pytest.approx(sum(points)))


@pytest.mark.parametrize(("directory", "expected_count"), [("walkers/alone", 4), ("everyday", 6)])
def test_every_real_table_is_read_with_its_intensity(directory, expected_count):
    dataset = load(Source(require_real_data(directory)))
    assert (len(dataset.recordings), dataset.channels[3:]) == (expected_count, ("doppler", "intensity"))


@pytest.fixture
def milipoint_directory(tmp_path):
    directory = tmp_path / "data" / "raw"
    for number in (0, 2, 10):
        write_file(directory / f"{number}.pkl", encode_milipoint_pickle([*make_clip(number, 9), np.empty((0, 5))]))
    np.save(directory / "action_label.npy", np.repeat([0, -1, 48, -1, 7], [5, 5, 5, 5, 10]))
    return directory


def test_milipoint_labels_follow_the_numeric_file_order(milipoint_directory):
    dataset = load(Source(milipoint_directory.parent.parent))
    assert (dataset.name, dataset.fps, dataset.classes) == ("MiliPoint", 24, ("0", "7", "48"))
    assert dataset.labels[::5].tolist() == [0, UNLABELLED, 2, UNLABELLED, 1, 1]
    assert dataset.keypoints[:, 0, 0].tolist() == list(range(10)) * 3
    assert np.flatnonzero(dataset.subsets == TEST).tolist() == [28, 29]


def test_milipoint_subjects_come_from_the_sidecar_or_the_default(milipoint_directory):
    assert [recording.subject for recording in load(Source(milipoint_directory)).recordings] == ["0", "2", "0"]
    write_file(milipoint_directory / "id.json", json.dumps({"5": [0, 2], "6": ["10"]}))
    assert [recording.subject for recording in load(Source(milipoint_directory)).recordings] == ["5", "5", "6"]


def test_milipoint_label_count_must_equal_the_frame_count(milipoint_directory):
    (milipoint_directory / "2.pkl").unlink()
    with pytest.raises(InputError, match=r"action_label\.npy: has 30 labels, but the 2 pickles have 20 frames"):
        load(Source(milipoint_directory))
    (milipoint_directory / "action_label.npy").unlink()
    dataset = load(Source(milipoint_directory))
    assert dataset.classes == () and "action_label.npy" in dataset.skipped_files


def test_no_window_of_a_generated_milipoint_spans_an_unlabelled_frame(tmp_path):
    write_milipoint(tmp_path, frames=5000)
    dataset = load(Source(tmp_path))
    assert np.mean(dataset.labels == UNLABELLED) == pytest.approx(0.61, abs=0.01)
    assert len({recording.subject for recording in dataset.recordings}) == 11
    assert UNLABELLED not in dataset.labels[cut_windows(dataset).windows.get_frame_indices()]


def test_two_datasets_in_one_directory_are_rejected(tmp_path, mars_directory, milipoint_directory):
    with pytest.raises(InputError, match="contains MARS and MiliPoint"):
        load(Source(tmp_path))


def test_mmfi_has_one_recording_per_directory_of_radar_frames(tmp_path):
    for seed, action in enumerate(["E01/S03/A02", "E04/S31/A27"]):
        for number, frame in enumerate(make_clip(seed), start=1):
            write_file(tmp_path / action / f"mmwave/frame{number:03}.bin", frame.tobytes())
            write_file(tmp_path / action / f"lidar/frame{number:03}.bin", np.ones((5, 3)).tobytes())
    dataset = load(Source(tmp_path))
    assert_frames_equal(dataset, make_clip(0) + make_clip(1))
    assert (dataset.name, dataset.fps, dataset.classes) == ("MM-Fi", 10, ("A02", "A27"))
    assert [(recording.subject, recording.factors["room"]) for recording in dataset.recordings] == [
        ("S03", "E01"),
        ("S31", "E04"),
    ]
