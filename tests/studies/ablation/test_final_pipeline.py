"""The stages and values to use come from tuning on all the data, and no score depends on them."""

import copy
from dataclasses import replace
from pathlib import Path

import optuna
import pytest

import millitune
from pipelines.config_file import ConfigFile
from pipelines.core.errors import InputError
from pipelines.pipeline import Pipeline
from studies.ablation.final_pipeline import FinalTuning
from studies.ablation.preview import preview_ablation
from studies.ablation.result_store import find_latest_result
from studies.partition import ALL_DATA
from studies.tuning.specs.joint import JointStudy

SHORT_SEARCH = millitune.TuneRequest(trials=3)
BEST_REQUEST = millitune.AblationRequest(("probe",), ("best",), folds=2)


def count_all_data_trials(workspace):
    summaries = optuna.get_all_study_summaries(workspace.store.database.storage, include_best_trial=False)
    return [summary.n_trials for summary in summaries if summary.user_attrs.get("fold") == str(ALL_DATA)]


def load_latest_result(workspace):
    return millitune.load_result(find_latest_result(workspace.out))


@pytest.fixture
def tuned_workspace(workspace):
    millitune.tune(workspace, "all", SHORT_SEARCH)
    return workspace


def test_recommended_row_is_tuned_on_every_subject_and_its_file_is_refused_on_that_data(tuned_workspace, monkeypatch):
    subjects_by_fold = {}
    build_key = JointStudy.build_key

    def record_subjects(spec):
        subjects_by_fold[spec.fold_id] = set(spec.validation.samples.subjects)
        return build_key(spec)

    monkeypatch.setattr(JointStudy, "build_key", record_subjects)
    result = millitune.ablate(tuned_workspace, BEST_REQUEST)
    final = result.final_pipeline
    assert (final.stages, final.is_tuned) == ("best", True)
    assert subjects_by_fold[ALL_DATA] == set(tuned_workspace.samples.subjects)
    assert load_latest_result(tuned_workspace) == result
    assert ConfigFile.read(Path(final.config_path)).create_pipeline() == Pipeline.of(final.combination, final.values)
    for folds in (1, "all"):
        with pytest.raises(InputError, match="was tuned on"):
            millitune.ablate(tuned_workspace, replace(BEST_REQUEST, config=final.config_path, folds=folds))

    other_workspace = replace(tuned_workspace, data=millitune.simulate(subjects=2, seconds=4, seed=5))
    (cell,) = millitune.ablate(other_workspace, replace(BEST_REQUEST, config=final.config_path, folds=1)).cells
    assert (cell.combination, cell.config) == (final.combination, final.values)


def test_study_on_all_data_resumes_and_changes_nothing_else_in_the_result(tuned_workspace, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(FinalTuning, "from_result", lambda plan, result: None)
        scores_only = millitune.ablate(tuned_workspace, BEST_REQUEST)
    assert preview_ablation(tuned_workspace, BEST_REQUEST).final_study_count == 1
    result = millitune.ablate(tuned_workspace, BEST_REQUEST)
    assert result.final_pipeline
    assert copy.replace(result, final_pipeline=None) == scores_only
    assert millitune.ablate(tuned_workspace, replace(BEST_REQUEST, timeout=1e-6)) == result
    assert count_all_data_trials(tuned_workspace) == [SHORT_SEARCH.trials]
    preview = preview_ablation(tuned_workspace, BEST_REQUEST)
    assert (preview.final_study_count, preview.estimated_seconds) == (0, 0)


@pytest.mark.parametrize("fold_count", [1, 2])
def test_timeout_starts_no_study_on_all_data(tuned_workspace, fold_count):
    result = millitune.ablate(tuned_workspace, replace(BEST_REQUEST, folds=fold_count, timeout=1e-6))
    assert result.final_pipeline is None
    assert not count_all_data_trials(tuned_workspace)
    assert (len(result.folds), result.split.requested_fold_count, result.split.total_fold_count) == (1, fold_count, 4)


def test_interrupt_keeps_the_scores_and_finished_values(tuned_workspace):
    def interrupt(result):
        raise KeyboardInterrupt

    request = replace(BEST_REQUEST, folds=1)
    with pytest.raises(KeyboardInterrupt):
        millitune.ablate(tuned_workspace, request, interrupt)
    assert load_latest_result(tuned_workspace).final_pipeline is None
    assert not count_all_data_trials(tuned_workspace)
    result = millitune.ablate(tuned_workspace, request)
    with pytest.raises(KeyboardInterrupt):
        millitune.ablate(tuned_workspace, request, interrupt)
    assert load_latest_result(tuned_workspace) == result


def test_raw_input_and_untuned_rows_run_no_study_on_all_data(tuned_workspace):
    assert preview_ablation(tuned_workspace, BEST_REQUEST).final_study_count == 1
    raw_request = replace(BEST_REQUEST, stages=("none",), folds=1)
    assert preview_ablation(tuned_workspace, raw_request).final_study_count == 0
    assert millitune.ablate(tuned_workspace, raw_request).final_pipeline is None

    request = replace(raw_request, stages=("ds",), fixed={"dbscan.eps": 0.45})
    result = millitune.ablate(tuned_workspace, request)
    final = result.final_pipeline
    assert (final.is_tuned, final.provenance, final.values) == (False, None, result.cells[0].config)
    assert ConfigFile.read(Path(final.config_path)).create_pipeline() == Pipeline.of("ds", request.fixed)
    assert not count_all_data_trials(tuned_workspace)


def test_learned_values_are_fitted_to_all_data(workspace):
    request = replace(BEST_REQUEST, stages=("crop",), folds=1)
    result = millitune.ablate(workspace, request)
    final = result.final_pipeline
    assert final.values == Pipeline.of("crop").fitted(workspace.samples).get_values() != result.cells[0].config
    with pytest.raises(InputError, match="was tuned on"):
        millitune.ablate(workspace, replace(request, config=final.config_path))


def test_retuned_row_is_retuned_on_all_data(workspace):
    request = replace(BEST_REQUEST, stages=("ds",), folds=1, retune=True, trials=3)
    result = millitune.ablate(workspace, request)
    assert result.final_pipeline.is_tuned
    assert count_all_data_trials(workspace) == [3]
    assert millitune.ablate(workspace, replace(request, timeout=1e-6)) == result


def test_shared_values_and_the_oracle_are_tuned_on_all_data(workspace):
    oracle = {"select.rule": "oracle"}
    millitune.tune(workspace, "dbscan", replace(SHORT_SEARCH, fixed=oracle))
    final = millitune.ablate(workspace, replace(BEST_REQUEST, stages=("ds+hg+km",), folds=1)).final_pipeline
    assert final.is_tuned
    assert oracle.items() <= final.values.items()


def test_final_export_has_the_window_and_the_pipeline_of_all_data(workspace, tmp_path):
    millitune.tune(workspace, "window", millitune.TuneRequest(trials=2))
    result = millitune.ablate(workspace, replace(BEST_REQUEST, stages=("crop",), folds=1))
    assert result.final_pipeline.is_tuned
    assert result.final_pipeline.window == ConfigFile.read(Path(result.final_pipeline.config_path)).window
    # Values that no fold has show which ones are exported.
    final = copy.replace(result.final_pipeline, window=7, stride=3, settings={"probe": {"probe.shrinkage": 0.5}})
    result = copy.replace(result, final_pipeline=final)
    millitune.export(result, workspace.out, tmp_path / "model", final=True)
    recognizer = millitune.Recognizer.load(tmp_path / "model")
    assert recognizer.point_pipeline == Pipeline.of(final.combination, final.values)
    assert (recognizer.window, recognizer.stride, recognizer.pipeline.window) == (7, 3, 7)
    assert recognizer.model.shrinkage == 0.5

    fold_recognizer = millitune.export(result, workspace.out, tmp_path / "model")
    assert fold_recognizer.point_pipeline.get_values() == result.cells[0].config != final.values
    assert any("--final" in warning for warning in fold_recognizer.scores.warnings)


def test_failed_tuning_on_all_data_is_a_warning(workspace, monkeypatch):
    def fail(tuning, on_study):
        raise InputError("too many points")

    monkeypatch.setattr(FinalTuning, "run", fail)
    result = millitune.ablate(workspace, replace(BEST_REQUEST, stages=("ds",), folds=1))
    assert result.final_pipeline is None
    assert result.warnings[-1] == "The values of ds could not be chosen on all the data: too many points."
