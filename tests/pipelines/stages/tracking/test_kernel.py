import hypothesis
import numpy as np
import pytest
from filterpy.common import Q_continuous_white_noise, kinematic_kf
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from pipelines.stages.track import UNIT_NOISE
from pipelines.stages.tracking.kernel import assign_greedily, assign_optimally, predict_state, update_state
from pipelines.stages.tracking.state import TRACK_DTYPE
from tests.clouds import seeds


@hypothesis.given(seeds)
def test_states_equal_filterpy_with_uneven_time_steps(seed):
    rng = np.random.default_rng(seed)
    oracle = kinematic_kf(2, 1, order_by_dim=False)
    oracle.dim_z = 3
    oracle.x = rng.normal(size=4)
    track = np.zeros(1, TRACK_DTYPE)[0]
    track["state"] = oracle.x
    track["covariance"] = oracle.P
    for time_step in rng.uniform(0.01, 0.6, 12):
        noise = Q_continuous_white_noise(2, time_step, 0.7, block_size=2, order_by_dim=False)
        oracle.predict(F=kinematic_kf(2, 1, time_step, order_by_dim=False).F, Q=noise)
        predict_state(track, time_step, UNIT_NOISE, 0.7)

        angle = rng.uniform(0, 7)
        measurements = rng.normal(size=3)
        variances = rng.uniform(0.01, 1, 3)
        ux = np.cos(angle)
        uy = np.sin(angle)
        oracle.update(measurements, np.diag(variances), np.array([[ux, uy, 0, 0], [-uy, ux, 0, 0], [0, 0, ux, uy]]))
        update_state(track, 0, ux, uy, measurements[0], variances[0])
        update_state(track, 0, -uy, ux, measurements[1], variances[1])
        update_state(track, 2, ux, uy, measurements[2], variances[2])
        np.testing.assert_allclose(track["state"], oracle.x, atol=1e-9)
        np.testing.assert_allclose(track["covariance"], oracle.P, atol=1e-9)


@hypothesis.given(seeds, st.integers(0, 8), st.integers(0, 6), st.booleans())
def test_assignment_cost_equals_scipy(seed, row_count, extra_column_count, has_ties):
    costs = np.random.default_rng(seed).normal(size=(row_count, row_count + extra_column_count))
    if has_ties:
        costs = costs.round()
    assignment = np.empty(row_count, np.int64)
    assign_optimally(costs, *costs.shape, assignment, np.empty((3, 15)), np.empty((3, 15), np.int64))
    assert len(set(assignment)) == row_count
    assert costs[np.arange(row_count), assignment].sum() == pytest.approx(costs[linear_sum_assignment(costs)].sum())


def test_greedy_assignment_takes_the_cheapest_pair_regardless_of_total_cost():
    assignment = np.empty(2, np.int64)
    assign_greedily(np.array([[2.0, 100.0], [1.0, 2.0]]), 2, 2, assignment)
    assert assignment.tolist() == [1, 0]
