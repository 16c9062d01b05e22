from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from pipelines.classifiers.people import BODY_RADIUS_METRES, MIN_POINT_FRACTION, PersonSamples
from pipelines.data.dataset import SUBJECT, UNLABELLED
from pipelines.pipeline import Pipeline
from tests.scenes import make_recording, merge_frames, simulate_person


class IdentityClassifier:
    """A stub whose input is the class that it predicts."""

    def predict_proba(self, inputs):
        return 0.1 + 0.7 * np.eye(3)[inputs]


def compute_reference_people(cloud, point_tracks):
    """Return each person's track ID and rows, by descending point count."""
    rows_by_track = {}
    centres = {}
    for track, _ in Counter(track for track in point_tracks.tolist() if track >= 0).most_common():
        rows = np.flatnonzero(point_tracks == track).tolist()
        centre = cloud[rows, :2].mean(axis=0)
        nearby_tracks = [other for other in centres if np.linalg.norm(centres[other] - centre) < BODY_RADIUS_METRES]
        if nearby_tracks:
            rows_by_track[max(nearby_tracks, key=lambda other: len(rows_by_track[other]))] += rows
        else:
            rows_by_track[track] = rows
            centres[track] = centre
    min_size = MIN_POINT_FRACTION * max(map(len, rows_by_track.values()), default=0)
    people = [(track, sorted(rows)) for track, rows in rows_by_track.items() if len(rows) >= min_size]
    return sorted(people, key=lambda person: -len(person[1])) or [(-1, [])]


@pytest.mark.parametrize(
    ("predictions", "actors", "is_correct"),
    [
        ([0], [SUBJECT], True),
        ([1], [SUBJECT], False),
        ([2, 0], [2, SUBJECT], True),
        ([0, 2], [2, SUBJECT], False),
        ([1, 0], [2, SUBJECT], False),
        ([0, 0], [SUBJECT, UNLABELLED], False),
        ([0, 1, 2], [SUBJECT, UNLABELLED, UNLABELLED], False),
    ],
)
def test_sample_is_correct_only_if_every_track_is_correct(predictions, actors, is_correct):
    count = len(predictions)
    people = PersonSamples(np.zeros(count, int), np.arange(count), np.array(predictions), np.array(actors))
    (probabilities,) = people.predict_sample_probabilities(IdentityClassifier(), np.array([0]))
    assert (probabilities.argmax() == 0) == is_correct
    assert probabilities.sum() == pytest.approx(1)
    assert people.mark_correct(IdentityClassifier(), np.array([0]), np.array([0])).tolist() == [is_correct]


def test_people_are_encoded_separately_and_independently_of_the_ground_truth():
    left = simulate_person(np.tile((-1, 3), (40, 1)), 12, 12)
    right = simulate_person(np.tile((1, 3), (40, 1)), 20, 20)
    recording = make_recording(merge_frames(left, right)[:40] + [np.array([[9.0, 9, 0, 1]])] * 10)
    windows = replace(recording, starts=np.array([10, 20, 40]), lengths=np.array([20, 20, 10]))

    def encode_x_sums(person_windows):
        return np.array([cloud[:, 0].sum() for cloud in person_windows])

    def split_people(actors):
        return PersonSamples.from_windows(Pipeline.of("track"), replace(windows, actors=actors), encode_x_sums)

    people = split_people(np.where(windows.points[:, 0] < 0, SUBJECT, 2))
    assert people.samples.tolist() == [0, 0, 1, 1, 2]
    assert people.tracks[-1] == -1
    assert np.sign(people.inputs).tolist() == [1, -1, 1, -1, 0]
    assert people.actors.tolist() == [2, SUBJECT, 2, SUBJECT, SUBJECT]
    np.testing.assert_array_equal(split_people(None).inputs, people.inputs)


@pytest.mark.parametrize("seed", range(40))
def test_limb_merging_and_small_track_removal_match_reference(seed):
    rng = np.random.default_rng(seed)
    # All subset sums of these sizes differ, so no tie has to be broken.
    sizes = rng.permutation([20, 31, 37, 40, 42, 43, 44])[: seed % 8]
    point_tracks = rng.permutation(np.repeat([-1, *rng.permutation(50)[: len(sizes)]], [60, *sizes]))
    cloud = rng.normal(rng.uniform(1, 4, (51, 3))[point_tracks], 0.05).astype(np.float32)
    windows, _, tracks, _ = PersonSamples.split_by_person(Pipeline.of("none"), make_recording([cloud]), point_tracks)
    expected = compute_reference_people(cloud, point_tracks)
    assert tracks.tolist() == [track for track, _ in expected]
    for person_cloud, (_, rows) in zip(windows, expected, strict=True):
        np.testing.assert_array_equal(person_cloud, cloud[rows])
