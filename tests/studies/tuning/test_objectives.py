import numpy as np
import pytest
from scipy.stats import multivariate_normal, spearmanr
from sklearn.metrics import matthews_corrcoef

from pipelines.combinations import FULL
from pipelines.data.arrays import from_arrays
from pipelines.data.dataset import PERSON
from pipelines.data.splits import make_validation_folds
from pipelines.data.windows import cut_windows
from pipelines.pipeline import Pipeline
from pipelines.simulation.simulator import simulate
from pipelines.stages.filter import Kalman
from studies.tuning import TuneRequest
from studies.tuning.executor import run_study
from studies.tuning.objectives import FILTER_OBJECTIVES, POINT_OBJECTIVES
from studies.tuning.objectives.agreement import Agreement
from studies.tuning.objectives.base import ValidationSet
from studies.workspace import Workspace
from tests import reference


@pytest.fixture(scope="module")
def validation():
    samples = cut_windows(simulate(subjects=4, seconds=6))
    return ValidationSet.from_folds(make_validation_folds(samples), Pipeline(), ("x", "y", "z"))


@pytest.fixture(scope="module")
def is_person(validation):
    """The simulator's ground truth, aligned with the samples' points."""
    return validation.samples.dataset.origins[validation.samples.windows.get_point_rows()] == PERSON


@pytest.mark.parametrize("name", POINT_OBJECTIVES)
def test_emptying_windows_lowers_the_score(validation, name):
    objective = POINT_OBJECTIVES[name](validation)
    scores = [objective(Pipeline.of("ds", {"dbscan.min_samples": count})) for count in (6, 50, 10_000)]
    assert [score.diagnostics["empty_windows"] > 0 for score in scores] == [False, True, True]
    assert scores[0].value > scores[1].value > scores[2].value
    assert scores[2].value <= (1 / 6 + 1e-9 if name == "accuracy" else 0)


@pytest.mark.parametrize("name", FILTER_OBJECTIVES)
def test_filter_objective_ignores_the_gate_and_the_clustering(validation, name):
    objective = FILTER_OBJECTIVES[name](validation)
    assert objective(Pipeline.of(FULL, {"gate.distance": 0.01, "dbscan.min_samples": 999})) == objective(Pipeline())


def test_agreement_equals_the_matthews_correlation(validation, is_person):
    pipeline = Pipeline.of("ds")
    windows = validation.samples.windows
    fold = validation.folds[0]
    is_tested = np.repeat(np.isin(np.arange(len(windows)), fold.test), windows.sizes)
    expected = matthews_corrcoef(is_person[is_tested], pipeline.keep(windows)[is_tested])
    assert Agreement(validation, is_person, ~is_person)(pipeline).groups[fold.name] == pytest.approx(expected)


@pytest.mark.parametrize("stages", ["ds", "ds+hg+km"])
def test_unsupervised_objective_ranks_configs_as_the_ground_truth_does(validation, is_person, stages):
    rng = np.random.default_rng(0)
    pipelines = [
        Pipeline.of(stages, {"dbscan.eps": 10 ** rng.uniform(-1.3, 0.3), "dbscan.min_samples": rng.integers(1, 16)})
        for _ in range(40)
    ]
    objectives = (POINT_OBJECTIVES["unsupervised"](validation), Agreement(validation, is_person, ~is_person))
    values = [[objective(pipeline).value for objective in objectives] for pipeline in pipelines]
    assert spearmanr(values).statistic > 0.9


def test_likelihood_equals_that_of_filterpy(validation):
    objective = FILTER_OBJECTIVES["likelihood"](validation)
    kalman = Kalman(q=0.01, r=0.02, p=0.1)
    fold = validation.folds[0]
    losses = []
    for window_index in fold.test:
        first_centroid, *later_centroids = objective.tracks.centroids[objective.tracks.window_indices == window_index]
        reference_filter = reference.create_filter(first_centroid, kalman)
        for centroid in later_centroids:
            reference_filter.predict()
            reference_filter.update(centroid[:2])
            losses.append(-multivariate_normal.logpdf(reference_filter.y, cov=reference_filter.S))
    assert objective(Pipeline.of(FULL, kalman.get_noise_values())).groups[fold.name] == pytest.approx(np.mean(losses))


def test_kalman_study_recovers_known_q_and_r(tmp_path):
    rng = np.random.default_rng(0)
    q = 0.002
    r = 0.03
    shape = (250, 50, 2)  # A fifth is held out, which leaves 200 tracks.
    velocities = rng.normal(0, q**0.5, shape).cumsum(axis=1)
    displacements = np.roll(velocities, 1, axis=1) * (np.arange(50) > 0)[:, None] + rng.normal(0, q**0.5, shape)
    measurements = displacements.cumsum(axis=1) + rng.normal(0, r**0.5, shape)
    recordings = np.concatenate([measurements, np.ones((250, 50, 1))], axis=2)[:, :, None]
    request = TuneRequest(fixed={"segments.count": 50, "dbscan.min_samples": 1, "gate.distance": 100})
    result = run_study(Workspace(from_arrays(recordings), window=50, out=tmp_path), "kalman", request)
    assert 1 / 1.5 < result.best.params["kalman.q"] / q < 1.5
    assert 1 / 1.5 < result.best.params["kalman.r"] / r < 1.5
    assert result.best.diagnostics["nis"] == pytest.approx(2, abs=0.1)


def test_caching_recording_stages_changes_no_score(validation):
    pipelines = [Pipeline.of("track+ds", values) for values in ({}, {"dbscan.eps": 0.2}, {"track.reach": 0.3}, {})]
    objective = POINT_OBJECTIVES["accuracy"](validation)
    kept_fractions = [objective(pipeline).diagnostics["points_kept"] for pipeline in pipelines]
    windows = validation.samples.windows
    expected = [
        np.concatenate([fitted.keep(windows[rows]) for rows, fitted in validation.fit_pipelines(pipeline)]).mean()
        for pipeline in pipelines
    ]
    assert kept_fractions == pytest.approx(expected)
    assert len(set(kept_fractions)) == 3


@pytest.mark.parametrize(
    ("options", "expected_names"),
    [
        ({}, set()),
        ({"stages": "+track"}, {"stages.track"}),
        ({"stress": ("passerby",)}, {"stages.track"}),
        ({"ranges": {"track.confirm": "10:30"}}, {"stages.track", "track.confirm"}),
    ],
)
def test_joint_study_tries_the_tracker_only_with_walkers_or_on_request(workspace, options, expected_names):
    result = run_study(workspace, "all", TuneRequest(trials=1, **options))
    assert {name for name in result.best.params if "track" in name} == expected_names
