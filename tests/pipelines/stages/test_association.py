import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from pipelines.core.errors import InputError
from pipelines.core.segments import segment_windows
from pipelines.stages.association import MAX_ASSIGNMENT_SIZE, UNMATCHED, mask_matched_points, match_positions
from tests import reference
from tests.clouds import make_windows, seeds

point_counts = st.integers(0, 150)


@hypothesis.given(seeds, point_counts, point_counts, st.sampled_from([0, 1, 9]))
@hypothesis.example(0, 380, 401, 9)
@hypothesis.example(0, 64, 64, 0)
def test_total_cost_equals_scipy_even_with_ties(seed, source_count, target_count, decimals):
    rng = np.random.default_rng(seed)
    sources = rng.normal(size=(source_count, 3)).round(decimals)
    targets = rng.normal(size=(target_count, 3)).round(decimals)
    matches = match_positions(sources, targets, np.inf, True)
    matched_targets = np.flatnonzero(matches != UNMATCHED)
    assert len(set(matches[matched_targets])) == len(matched_targets) == min(source_count, target_count)
    costs = cdist(sources, targets)
    expected_cost = costs[linear_sum_assignment(costs)].sum()
    assert costs[matches[matched_targets], matched_targets].sum() == pytest.approx(expected_cost, abs=1e-5)


@hypothesis.given(seeds, st.integers(0, 20), st.integers(0, 20), st.booleans())
def test_gated_pairs_equal_reference(seed, source_count, target_count, optimal):
    positions = np.random.default_rng(seed).normal(size=(source_count + target_count, 3))
    sources, targets = np.split(positions, [source_count])
    matches = match_positions(sources, targets, 1.0, optimal)
    pairs = {(source, target) for target, source in enumerate(matches) if source != UNMATCHED}
    assert pairs == set(reference.match_pairs(sources, targets, 1.0, optimal))


def test_segment_above_the_size_limit_is_rejected():
    frame = np.ones((MAX_ASSIGNMENT_SIZE + 1, 3))
    with pytest.raises(InputError, match="4,097 points"):
        mask_matched_points(segment_windows(make_windows([frame, frame]), 2), 2.0)
