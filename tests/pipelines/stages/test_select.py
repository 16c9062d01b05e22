"""Which points the selection rules and the simple stages keep, in scenes of Gaussian blobs."""

from typing import NamedTuple

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

from pipelines.config import PipelineConfig
from pipelines.core.errors import InputError
from pipelines.core.motion import mark_moving_points
from pipelines.core.ragged import Windows
from pipelines.preprocess import preprocess
from pipelines.stages.select import select_oracle_tracks
from tests import reference
from tests.clouds import make_drifting_blobs, make_windows, seeds, split_by_window

PAPER = PipelineConfig.paper()
CONFIG_WITH_ZONE = PAPER.with_values({"zone.x": 0, "zone.y": 2})


class GaussianBlob(NamedTuple):
    x: float
    y: float
    spread: float
    points_per_frame: int


def get_oracle_indices(rmse, distances):
    return np.flatnonzero(select_oracle_tracks(np.array(rmse), np.array(distances), np.array([0, len(rmse)]))).tolist()


def make_scene(*blobs):
    """Return a window of 20 frames, and the index of each point's blob."""
    rng = np.random.default_rng(0)
    frames = [
        np.vstack([rng.normal((blob.x, blob.y, 1), blob.spread, (blob.points_per_frame, 3)) for blob in blobs])
        for _ in range(20)
    ]
    blob_ids = np.repeat(np.arange(len(blobs)), [blob.points_per_frame for blob in blobs])
    return make_windows(frames), np.tile(blob_ids, 20)


def test_oracle_selects_tracks_0_and_3_in_table_1_of_the_paper():
    assert get_oracle_indices([0.9317, 1.3630, 1.0531, 0.7158], [0.0964, 1.4454, 1.0316, 0.4745]) == [0, 3]


def test_oracle_adds_the_second_lowest_rmse_when_one_track_is_best_by_both_criteria():
    assert get_oracle_indices([np.inf, 0.1, 0.5, 0.5], [1.0, 0.1, 2.0, 2.0]) == [1, 2]
    assert get_oracle_indices([np.inf], [1.0]) == [0]


def test_oracle_raises_without_keypoints():
    windows, _ = make_scene(GaussianBlob(0, 2, 0.1, 5))
    with pytest.raises(InputError, match="keypoints"):
        preprocess(windows, PAPER.with_values({"select.rule": "oracle"}))


def test_motion_rule_ignores_larger_static_clutter():
    windows, blob_ids = make_scene(GaussianBlob(2, 4, 0.005, 30), GaussianBlob(0, 2, 0.12, 5))
    assert set(blob_ids[preprocess(windows, PAPER)]) == {1}
    assert set(blob_ids[preprocess(windows, PAPER.with_values({"select.rule": "largest"}))]) == {0}


def test_zone_selects_the_person_near_its_centre():
    windows, blob_ids = make_scene(GaussianBlob(2, 2, 0.12, 12), GaussianBlob(0, 2, 0.12, 5))
    config = PAPER.with_values({"zone.x": 0.2, "zone.y": 2})
    assert set(blob_ids[preprocess(windows, config)]) == {0}
    assert set(blob_ids[preprocess(windows, config, "ds+hg+km+zone")]) == {1}


def test_rivals_drops_the_other_person_and_keeps_the_subjects_hand():
    hand = GaussianBlob(-0.8, 2, 0.02, 1)
    windows, blob_ids = make_scene(GaussianBlob(2, 2, 0.1, 12), GaussianBlob(0, 2, 0.1, 6), hand)
    np.testing.assert_array_equal(preprocess(windows, CONFIG_WITH_ZONE, "ds+hg+km+zone+rivals"), blob_ids > 0)
    assert not preprocess(windows, CONFIG_WITH_ZONE, "ds+hg+km+zone")[blob_ids == 2].any()


def test_crop_keeps_a_radius_and_thin_keeps_a_fraction():
    windows, blob_ids = make_scene(GaussianBlob(2, 2, 0.1, 50), GaussianBlob(0, 2, 0.1, 50))
    np.testing.assert_array_equal(preprocess(windows, CONFIG_WITH_ZONE, "crop"), blob_ids == 1)
    assert preprocess(windows, PAPER.with_values({"thin.share": 0.3}), "thin").mean() == pytest.approx(0.3, abs=0.03)


@hypothesis.given(seeds, st.floats(0.05, 0.5), st.integers(1, 4))
def test_moving_points_equal_reference(seed, voxel_size, max_frames):
    windows = make_drifting_blobs(seed)
    for index, is_moving in enumerate(split_by_window(windows, mark_moving_points(windows, voxel_size, max_frames))):
        frame_counts = reference.count_occupied_frames(reference.get_frames(windows, index), voxel_size)
        np.testing.assert_array_equal(is_moving, frame_counts <= max_frames)


@pytest.mark.parametrize("boresight_axis", ["x", "y"])
@pytest.mark.parametrize("distance", [1.5, 5])
def test_centring_selects_the_person_on_the_boresight_at_any_range(boresight_axis, distance):
    blobs = [GaussianBlob(-0.8 * distance, distance, 0.12, 12), GaussianBlob(0.1, distance, 0.12, 5)]
    if boresight_axis == "x":
        blobs = [blob._replace(x=blob.y, y=blob.x) for blob in blobs]
    windows, blob_ids = make_scene(*blobs)
    assert set(blob_ids[preprocess(windows, PAPER)]) == {0}
    assert set(blob_ids[preprocess(windows, PAPER.with_values({"select.centring": 10}))]) == {1}


@pytest.mark.parametrize("jitter", [0, 0.005, 0.03])
def test_static_keeps_a_motionless_person(jitter):
    rng = np.random.default_rng(0)
    body = rng.normal((0, 2, 1), (0.15, 0.1, 0.4), (12, 3))
    points = (body + rng.normal(0, jitter, (30, 12, 3))).reshape(-1, 3).astype(np.float32)
    windows = Windows.from_contiguous_frames(points, np.full(30, 12), np.array([30]))
    assert preprocess(windows, PAPER, "static").mean() > 0.95


def test_static_drops_clutter_beside_a_moving_person():
    windows, blob_ids = make_scene(GaussianBlob(0, 2, 0.2, 10), GaussianBlob(2.025, 3.025, 0.002, 10))
    keep = preprocess(windows, PAPER, "static")
    assert keep[blob_ids == 0].mean() > 0.98
    assert keep[blob_ids == 1].mean() < 0.1
