import numpy as np
import pytest

from tests.pipelines.io.clips import (
    assert_frames_equal,
    get_load_error,
    load_content,
    make_clip,
    pad_frames,
    save_to_bytes,
)


def stack_newest_first(frames, window, stride):
    array = pad_frames(frames)
    return np.stack(
        [np.concatenate(array[index : index + window][::-1]) for index in range(0, len(array) - window + 1, stride)]
    )


@pytest.mark.parametrize("stride", [1, 3])
def test_overlapping_samples_merge_into_the_original_recording(tmp_path, stride):
    frames = make_clip(frames=20)
    dataset = load_content(tmp_path / "a.npy", save_to_bytes(np.save, stack_newest_first(frames, 5, stride)))
    assert_frames_equal(dataset, frames)
    assert len(dataset.recordings) == 1


def test_clips_are_recordings_with_their_labels_and_subjects(tmp_path):
    points = np.stack([pad_frames(make_clip(seed)) for seed in range(3)])
    dataset = load_content(
        tmp_path / "a.npz", save_to_bytes(np.savez, X=points, y=[10, 2, 10], subjects=["ann", "ann", "bob"])
    )
    assert_frames_equal(dataset, make_clip(0) + make_clip(1) + make_clip(2))
    assert (dataset.classes, dataset.labels[::6].tolist()) == (("2", "10"), [1, 0, 1])
    assert [recording.subject for recording in dataset.recordings] == ["ann", "ann", "bob"]


def test_labels_can_be_per_frame(tmp_path):
    dataset = load_content(
        tmp_path / "a.npz", save_to_bytes(np.savez, pad_frames(make_clip()), labels=[0, 0, -1, -1, 1, 1])
    )
    assert (len(dataset.recordings), dataset.labels.tolist()) == (1, [0, 0, -1, -1, 1, 1])


def test_zeroed_point_does_not_make_frames_look_like_samples(tmp_path):
    frames = make_clip()
    array = pad_frames(frames)
    array[2, 1] = 0
    frames[2] = np.delete(frames[2], 1, axis=0)
    assert_frames_equal(load_content(tmp_path / "a.npy", save_to_bytes(np.save, array)), frames)


@pytest.mark.parametrize(
    ("arrays", "message_part"),
    [
        ({"points": pad_frames(make_clip()), "labels": [0, 1]}, "labels of shape (2,) for 6"),
        ({"a": pad_frames(make_clip()), "b": pad_frames(make_clip(1))}, "name one of them 'points'"),
        ({"points": np.ones((10, 3))}, "contains (10, 3)"),
        ({"points": np.ones((4, 3, 22))}, "contains (4, 3, 22)"),
        ({"points": np.array([{}], object)}, "without pickles"),
    ],
)
def test_invalid_arrays_are_rejected(tmp_path, arrays, message_part):
    assert message_part in get_load_error(tmp_path / "a.npz", save_to_bytes(np.savez, **arrays))


def make_sparse_frames(frame_count, seed=0, size_limit=14):
    """Return frames like MiliPoint's: few points, on a grid, and some frames empty."""
    rng = np.random.default_rng(seed)
    return [rng.integers(1, 200, (size, 3)) / 64 for size in rng.integers(0, size_limit, frame_count)]


def pad_and_shuffle(frame, rows, rng):
    return rng.permutation(np.pad(frame, ((0, max(0, rows - len(frame))), (0, 0))))[:rows]


def stack_shuffled(frames, window, rows=22, stride=1):
    rng = np.random.default_rng(0)
    ends = range(window - 1, len(frames), stride)
    return np.array(
        [np.vstack([pad_and_shuffle(frames[end - age], rows, rng) for age in range(window)]) for end in ends]
    )


def sort_points(frames):
    return [sorted(frame.tolist()) for frame in frames]


def split_frames(dataset):
    return np.split(dataset.points, dataset.offsets[1:-1])


@pytest.mark.parametrize(("window", "rows", "stride"), [(50, 22, 1), (10, 22, 2), (5, 22, 1), (10, 16, 1), (6, 30, 1)])
def test_frames_are_recovered_from_padding_shuffled_per_sample(tmp_path, window, rows, stride):
    frames = make_sparse_frames(100)
    dataset = load_content(tmp_path / "a.npy", save_to_bytes(np.save, stack_shuffled(frames, window, rows, stride)))
    assert (len(dataset.recordings), sort_points(split_frames(dataset))) == (1, sort_points(frames))


@pytest.mark.parametrize("rows", [22, 16])
def test_frames_are_recovered_from_padding_shuffled_once(tmp_path, rows):
    frames = make_sparse_frames(40)
    rng = np.random.default_rng(0)
    shuffled_frames = [pad_and_shuffle(frame, rows, rng) for frame in frames]
    dataset = load_content(
        tmp_path / "a.npy",
        save_to_bytes(np.save, [np.vstack(shuffled_frames[index : index + 10][::-1]) for index in range(31)]),
    )
    assert sort_points(split_frames(dataset)) == sort_points(frames)


def test_frames_with_more_points_than_rows_do_not_split_the_recording(tmp_path):
    frames = make_sparse_frames(100, size_limit=30)
    dataset = load_content(tmp_path / "a.npy", save_to_bytes(np.save, stack_shuffled(frames, 20)))
    assert np.diff(dataset.offsets).tolist() == [min(22, len(frame)) for frame in frames]


def test_disjoint_samples_are_detected_from_their_padding(tmp_path):
    frames = make_sparse_frames(100)
    dataset = load_content(tmp_path / "a.npy", save_to_bytes(np.save, stack_shuffled(frames, 10, stride=10)))
    assert (len(dataset.recordings), sort_points(split_frames(dataset))) == (10, sort_points(frames))


def test_shared_frames_are_identical_when_samples_are_in_random_order(tmp_path):
    frames = [frame for frame in make_sparse_frames(60) if len(frame)]
    dataset = load_content(
        tmp_path / "a.npy", save_to_bytes(np.save, np.random.default_rng(0).permutation(stack_shuffled(frames, 10)))
    )
    assert len({frame.tobytes() for frame in split_frames(dataset)}) == len(frames)


@pytest.mark.parametrize(("rows", "stride", "size_limit"), [(220, 1, 14), (220, 10, 14), (220, 1, 4), (160, 1, 14)])
def test_stacks_without_time_order_are_rejected_and_the_remedy_works(tmp_path, rows, stride, size_limit):
    frames = make_sparse_frames(100, size_limit=size_limit)
    rng = np.random.default_rng(0)
    array = np.stack(
        [pad_and_shuffle(np.vstack(frames[index : index + 10]), rows, rng) for index in range(0, 90, stride)]
    )
    assert "per_stack" in get_load_error(tmp_path / "a.npy", save_to_bytes(np.save, array))
    assert len(load_content(tmp_path / "a.npy", save_to_bytes(np.save, array[None])).breaks) == len(array)


def test_frames_with_static_clutter_and_zeroed_points_are_not_stacks(tmp_path):
    rng = np.random.default_rng(0)
    array = np.zeros((50, 44, 3))
    array[:, :16] = rng.random((16, 3))
    array[:, 16:24] = rng.random((50, 8, 3)) * (rng.random((50, 8, 1)) < 0.6)
    assert len(load_content(tmp_path / "a.npy", save_to_bytes(np.save, array)).breaks) == 50
