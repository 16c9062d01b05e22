import numpy as np
import pytest

from pipelines.core.errors import InputError
from pipelines.data.arrays import from_arrays
from tests.pipelines.io.clips import assert_frames_equal, make_clip, pad_frames


def test_ragged_and_padded_recordings_keep_their_annotations():
    padded_recording = pad_frames(make_clip(1))
    dataset = from_arrays(
        [[*make_clip(0), []], padded_recording],
        ["walk", ["sit", "sit", None, -1, "walk", "walk"]],
        [7, "bob"],
        keypoints=[None, np.ones((6, 2, 3))],
        fps=10,
    )
    assert_frames_equal(dataset, [*make_clip(0), np.empty((0, 5)), *make_clip(1)])
    assert dataset.classes == ("sit", "walk")
    assert dataset.labels.tolist() == [1] * 7 + [0, 0, -1, -1, 1, 1]
    assert [recording.subject for recording in dataset.recordings] == ["7", "bob"]
    assert np.isfinite(dataset.keypoints).all(axis=(1, 2)).tolist() == [False] * 7 + [True] * 6
    np.testing.assert_array_equal(padded_recording, pad_frames(make_clip(1)))


def test_factors_are_strings_and_do_not_change_fingerprint():
    recordings = [make_clip(0), make_clip(1)]
    dataset = from_arrays(recordings, factors={"distance": [1.5, 3], "room": ["hall", None]})
    factors = [recording.factors for recording in dataset.recordings]
    assert factors == [{"distance": "1.5", "room": "hall"}, {"distance": "3"}]
    assert dataset.fingerprint == from_arrays(recordings).fingerprint


def test_two_column_frames_get_zero_z():
    dataset = from_arrays([[frame[:, :2] for frame in make_clip()]])
    assert_frames_equal(dataset, [frame * (1, 1, 0, 0, 0) for frame in make_clip()])


def test_named_channels_are_reordered():
    swapped = pad_frames(make_clip())[..., [0, 1, 2, 4, 3]]
    assert_frames_equal(from_arrays([swapped], channels=["x", "y", "z", "intensity", "doppler"]), make_clip())


@pytest.mark.parametrize(
    ("recordings", "options", "message"),
    [
        ([], {}, "no recordings"),
        (make_clip(), {}, "recording 0: has frames of shape"),
        ([[np.ones((2, 3)), np.ones((2, 4))]], {}, "frames of shape"),
        ([[["a"]]], {}, "array of numbers"),
        ([[]], {}, "has no point"),
        ([make_clip()], {"labels": [0, 1]}, "2 labels for 1 recordings"),
        ([make_clip()], {"labels": [[0, 1]]}, "2 labels for 6 frames"),
        ([make_clip()], {"factors": {"room": ["a", "b"]}}, "2 values of room for 1 recordings"),
        ([make_clip()], {"factors": {"subject": ["a"]}}, "give those values as subjects"),
        ([make_clip()], {"keypoints": [np.ones((5, 2, 3))]}, "keypoints of shape"),
        ([make_clip()], {"channels": ["x", "y", "z", "snr"]}, "channels must be"),
    ],
)
def test_invalid_arguments_are_rejected(recordings, options, message):
    with pytest.raises(InputError, match=message):
        from_arrays(recordings, **options)
