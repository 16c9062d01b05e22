import hypothesis
import numpy as np

from pipelines.stages.filter import Kalman, kalman_filter, run_filter
from tests import reference
from tests.clouds import configs, seeds


@hypothesis.given(seeds, configs)
def test_states_equal_filterpy(seed, config):
    centroids = np.random.default_rng(seed).normal(size=(12, 3)).cumsum(axis=0)
    estimates = run_filter(centroids, np.arange(12) - 1, config.kalman)
    oracles = [reference.create_filter(centroids[0], config.kalman), kalman_filter(config.kalman, *centroids[0, :2])]
    for oracle in oracles:
        for step in range(1, 12):
            oracle.predict()
            np.testing.assert_allclose(estimates.predicted[step], oracle.x[:2], atol=1e-8)
            oracle.update(centroids[step, :2])
            np.testing.assert_allclose(estimates.states[step], oracle.x, atol=1e-8)
            np.testing.assert_allclose(estimates.variances[step] * np.eye(2), oracle.S, rtol=1e-8, atol=1e-12)


def test_centroid_beyond_the_gate_starts_a_track_with_zero_velocity():
    centroids = np.array([[0, 0, 0], [0.1, 0, 0], [5, 0, 0], [5.1, 0, 0]])
    estimates = run_filter(centroids, np.arange(4) - 1, Kalman(), gate=2.0)
    assert estimates.previous.tolist() == [-1, 0, -1, 2]
    assert estimates.states[2].tolist() == [5, 0, 0, 0]
