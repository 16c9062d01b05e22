import json
from dataclasses import replace

import numpy as np
import optuna
import pytest

from pipelines.config import PipelineConfig
from pipelines.core.errors import InputError
from pipelines.data.arrays import from_arrays
from pipelines.simulation.simulator import simulate
from studies.partition import FoldId
from studies.tuning import TuneRequest
from studies.tuning.config_store import ConfigStore
from studies.tuning.executor import run_study
from studies.tuning.result import build_document
from studies.tuning.runner import StudyRunner
from studies.tuning.specs import STUDIES
from studies.workspace import Workspace
from tuner.errors import TunerError

PAPER_VALUES = PipelineConfig.paper().get_values()
QUICK_REQUEST = TuneRequest(trials=5, sampler="random")
DIAGNOSTIC_NAMES = {"points_kept", "empty_windows", "clusters_per_segment", "track_coverage", "nis", "ms_per_window"}


def create_spec(workspace, study, **options):
    return STUDIES[study](workspace, replace(QUICK_REQUEST, **options), FoldId(), PipelineConfig.paper())


def load_study(workspace, result):
    return optuna.load_study(study_name=result.name, storage=workspace.store.url)


@pytest.mark.parametrize("study", [name for name in STUDIES if name not in ("model", "track")])
def test_study_starts_at_the_paper_values_and_saves_the_chosen_ones(workspace, study):
    result = run_study(workspace, study, QUICK_REQUEST)
    trials = load_study(workspace, result).trials
    assert trials[0].params == {name: PAPER_VALUES.get(name, False) for name in trials[0].params}
    assert (result.trials, result.best.params) == (5, trials[result.trial].params)
    assert (result.trial == 0) == bool(result.kept_paper)
    assert trials[-1].user_attrs["diagnostics"].keys() >= DIAGNOSTIC_NAMES
    assert result.values.items() <= ConfigStore(workspace).file.create_pipeline().get_values().items()
    assert run_study(workspace, study, QUICK_REQUEST) == result


def test_fixed_value_is_saved_and_not_searched(workspace):
    request = replace(QUICK_REQUEST, fixed={"dbscan.alpha": "0.5"}, ranges={"dbscan.min_samples": "3:3"})
    result = run_study(workspace, "dbscan", request)
    assert list(result.best.params) == ["dbscan.eps"]
    assert (result.values["dbscan.alpha"], result.values["dbscan.min_samples"]) == (0.5, 3)


def test_range_of_q_is_taken_literally(workspace):
    result = run_study(workspace, "kalman", replace(QUICK_REQUEST, ranges={"kalman.q": "0.1:0.2"}))
    assert all(0.1 <= trial.params["kalman.q"] <= 0.2 for trial in load_study(workspace, result).trials[1:])


@pytest.mark.parametrize(("fixed", "expected"), [({}, 3), ({"dbscan.min_samples": 6}, 6)])
def test_min_samples_is_rescaled_with_the_segment_count_unless_fixed(workspace, fixed, expected):
    pipeline = create_spec(workspace, "segments", fixed=fixed).configure({"segments.count": 10})
    assert pipeline.config.dbscan.min_samples == expected


def test_disabled_step_and_parameter_at_a_bound_are_reported(workspace):
    ranges = {"dbscan.eps": "20:30", "dbscan.min_samples": "1:2"}
    result = run_study(workspace, "dbscan", replace(QUICK_REQUEST, stages="ds", ranges=ranges))
    assert result.turned_off
    assert "dbscan.min_samples" in result.at_bound


def test_second_objective_gives_a_pareto_front(workspace):
    result = run_study(workspace, "dbscan", replace(QUICK_REQUEST, also="points"))
    assert result.best in result.front
    kept_fractions = [point.diagnostics["points_kept"] for point in result.front]
    assert kept_fractions == sorted(set(kept_fractions), reverse=True)


def test_study_name_depends_on_exactly_its_inputs(workspace):
    def get_name(workspace, **options):
        return StudyRunner(create_spec(workspace, "dbscan", **options)).name

    name = get_name(workspace)
    assert name == get_name(workspace, trials=99, timeout=5) == get_name(workspace, fixed={"crop.radius": 2})
    workspace_changes = [
        {"window": 40},
        {"stride": 7},
        {"split": "recording"},
        {"data": simulate(seed=1, subjects=4, seconds=6)},
    ]
    request_changes = [
        {"seed": 1},
        {"sampler": "tpe"},
        {"also": "time"},
        {"stress": ("ghosts",)},
        {"fixed": {"segments.count": 4}},
    ]
    names = [
        name,
        *(get_name(replace(workspace, **change)) for change in workspace_changes),
        *(get_name(workspace, **change) for change in request_changes),
    ]
    assert len(set(names)) == len(names)


def test_one_unlabelled_clip_is_tuned_without_supervision(tmp_path):
    dataset = from_arrays([np.random.default_rng(0).normal(2, 0.3, (30, 10, 3))])
    workspace = Workspace(dataset, out=tmp_path / "runs")
    for objective, requirement in (("accuracy", "labels"), ("keypoints", "keypoints")):
        with pytest.raises(InputError, match=f"needs {requirement}"):
            run_study(workspace, "dbscan", replace(QUICK_REQUEST, objective=objective))
    assert not workspace.out.exists()
    assert run_study(workspace, "all", QUICK_REQUEST).objective == "unsupervised"


def test_paper_objective_is_minimal_at_the_corner_of_its_bounds(workspace):
    request = TuneRequest(trials=3, ranges={"dbscan.eps": "0.3:0.5"}, fixed={"select.rule": "motion"})
    result = run_study(workspace, "paper", request)
    assert [step.trials for step in result.steps] == [3, 3, 20, 3]
    assert result.filters["corner"].value <= result.filters["found"].value < result.filters["paper"].value
    assert result.filters["corner"].diagnostics["nis"] < 0.01
    assert result.points_per_segment[2] == pytest.approx(5 * result.points_per_segment[10])
    assert not ConfigStore(workspace).path.exists()
    assert "config" not in json.loads(json.dumps(build_document(result)))["steps"][0]


def test_several_jobs_complete_one_study(workspace):
    result = run_study(replace(workspace, jobs=2), "dbscan", replace(QUICK_REQUEST, trials=12))
    assert [trial.state.name for trial in load_study(workspace, result).trials] == ["COMPLETE"] * 12


def test_filter_study_name_depends_on_the_values_that_form_its_tracks(workspace):
    tight, loose = (
        run_study(workspace, "kalman", replace(QUICK_REQUEST, stages="km", fixed={"dbscan.eps": eps}))
        for eps in (0.15, 1.5)
    )
    assert tight.name != loose.name
    assert tight.best.value != loose.best.value


def test_oracle_study_scores_only_samples_with_keypoints_and_has_another_name(workspace):
    dataset = workspace.dataset
    keypoints = dataset.keypoints.copy()
    keypoints[: dataset.recording_offsets[1]] = np.nan
    workspace = replace(workspace, data=replace(dataset, keypoints=keypoints))
    default_spec = create_spec(workspace, "dbscan")
    oracle_spec = create_spec(workspace, "dbscan", fixed={"select.rule": "oracle"})
    assert StudyRunner(default_spec).name != StudyRunner(oracle_spec).name
    assert len(default_spec.validation.samples) > len(oracle_spec.validation.samples)


@pytest.mark.parametrize(
    ("study_name", "enqueued_params"),
    [
        ("dbscan", {"dbscan.eps": 0.31}),
        ("kalman", {"kalman.q": 0.01, "kalman.r": 0.02}),
        ("all", {"dbscan.min_samples": 99}),
    ],
)
def test_enqueued_trial_runs_next_and_is_taken_literally(workspace, study_name, enqueued_params):
    study = load_study(workspace, run_study(workspace, study_name, QUICK_REQUEST))
    study.enqueue_trial(enqueued_params)
    study.enqueue_trial({"no.such": 1})
    assert run_study(workspace, study_name, QUICK_REQUEST).trials == 6
    assert enqueued_params.items() <= study.trials[5].params.items()
    assert study.trials[5].params.keys() == study.trials[0].params.keys()
    assert "no.such" in study.trials[6].user_attrs["error"]
    assert run_study(workspace, study_name, replace(QUICK_REQUEST, trials=8)).trials == 8


def test_grid_over_all_parameters_is_rejected(workspace):
    with pytest.raises(TunerError, match="only the bounds"):
        run_study(workspace, "all", TuneRequest(sampler="grid"))


def test_sampler_and_pruner_objects_serve_every_fold(workspace):
    request = TuneRequest(
        trials=12,
        sampler=optuna.samplers.NSGAIISampler(population_size=4, seed=0),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=1),
    )
    for fold in (0, 1):
        result = run_study(workspace, "dbscan", request, fold)
        states = [trial.state.name for trial in load_study(workspace, result).trials]
        assert (len(states), states[0], set(states)) == (12, "COMPLETE", {"COMPLETE", "PRUNED"})
        assert "NSGAIISampler" in result.name
    assert result.table().num_rows == states.count("COMPLETE")


def test_fold_index_out_of_range_is_rejected(workspace):
    with pytest.raises(InputError, match="from 0 to 3 under this split, not 4"):
        run_study(workspace, "dbscan", QUICK_REQUEST, fold=4)


def test_coordinates_that_are_not_metres_are_rejected(workspace):
    dataset = replace(workspace.dataset, points=workspace.dataset.points * 1000)
    with pytest.raises(InputError, match=r"units.? mm"):
        run_study(replace(workspace, data=dataset), "dbscan", QUICK_REQUEST)
