from itertools import permutations

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

from pipelines.stages.tracking.scores import score_tracks
from tests.clouds import seeds


def score_rows(paths, rows):
    """Score rows of (frame, track ID, position)."""
    frames = np.array([frame for frame, _, _ in rows], np.int64)
    track_ids = np.array([track for _, track, _ in rows], np.int64)
    positions = np.array([position for _, _, position in rows], float).reshape(-1, 2)
    return score_tracks(paths, frames, track_ids, positions)


def count_true_positives(paths, rows, track_by_person):
    return sum(
        np.hypot(*(position - paths[frame, track_by_person.index(track)])) <= 0.7
        for frame, track, position in rows
        if track in track_by_person
    )


@hypothesis.given(seeds, st.integers(1, 3), st.integers(0, 4))
def test_idf1_equals_the_maximum_over_all_assignments(seed, person_count, track_count):
    rng = np.random.default_rng(seed)
    paths = np.where(rng.random((12, person_count, 1)) < 0.8, rng.uniform(0, 2, (12, person_count, 2)), np.nan)
    rows = [(frame, track, rng.uniform(0, 2, 2)) for frame, track in np.ndindex(12, track_count) if rng.random() < 0.7]
    assignments = permutations(range(max(person_count, track_count)), person_count)
    true_positives = max(count_true_positives(paths, rows, assignment) for assignment in assignments)
    expected = 2 * true_positives / (len(rows) + np.isfinite(paths).all(axis=2).sum())
    assert score_rows(paths, rows).idf1 == pytest.approx(expected)


def test_id_swap_counts_as_two_switches_and_an_extra_track_as_count_error():
    paths = np.tile([[0.0, 2.0], [3.0, 2.0]], (10, 1, 1))
    rows = [(frame, person if frame < 6 else 1 - person, paths[frame, person]) for frame, person in np.ndindex(10, 2)]
    counts = score_rows(paths, [*rows, (9, 2, (9, 9))])
    assert (counts.true_positives, counts.switches, counts.count_error) == (12, 2, 0.1)


def test_crossing_paths_cause_no_switch():
    paths = np.stack([np.linspace((-1, 2), (1, 2), 20), np.linspace((1, 2), (-1, 2), 20)], axis=1)
    rows = [(frame, person, paths[frame, person] + (0.3, 0)) for frame, person in np.ndindex(20, 2)]
    assert score_rows(paths, rows).switches == 0
