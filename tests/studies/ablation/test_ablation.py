from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier

from pipelines.classifiers.probe import Probe
from pipelines.core.errors import InputError
from pipelines.simulation.simulator import simulate
from studies.ablation.cells import CellQueue
from studies.ablation.masks import mask_fold
from studies.ablation.origin import restore_fold
from studies.ablation.plan import AblationPlan, AblationRequest
from studies.ablation.preview import preview_ablation
from studies.ablation.result_store import find_latest_result, load_result
from studies.ablation.runner import AblationCallbacks, run_ablation
from studies.ablation.statistics.summary import summarize
from studies.partition import FoldId
from studies.tuning import TuneRequest
from studies.tuning.config_store import ConfigStore
from studies.tuning.executor import run_study
from studies.tuning.resolved_config import ResolvedConfig
from studies.workspace import Workspace

PROBE = AblationRequest(models=("probe",), folds=1)
TWO_ROWS = replace(PROBE, stages=("none", "ds"))
TWO_ROWS_ALL_FOLDS = replace(TWO_ROWS, folds=None)
SHORT_STUDY = TuneRequest(trials=4, sampler="random")
TINY_TIMEOUT = 1e-6


class FailingClassifier(DummyClassifier):
    is_failing = True

    def fit(self, inputs, labels):
        if FailingClassifier.is_failing:
            raise RuntimeError("injected failure")
        return super().fit(inputs, labels)


@pytest.fixture
def trained_specs(monkeypatch):
    """The spec of each probe that is trained."""
    specs = []
    original_fit = Probe.fit

    def record_fit(probe, data):
        specs.append(probe.spec)
        return original_fit(probe, data)

    monkeypatch.setattr(Probe, "fit", record_fit)
    return specs


def load_latest_result(workspace):
    return load_result(find_latest_result(workspace.out))


def test_eight_rows_are_scored_on_the_same_samples(workspace, trained_specs):
    result = run_ablation(workspace, PROBE)
    assert [cell.stages for cell in result.cells] == ["none", "km", "ds", "hg", "hg+km", "ds+hg", "ds+km", "ds+hg+km"]
    assert {cell.test_windows for cell in result.cells} == {len(workspace.partition.folds[0].test)}
    assert result.cells[0].points_kept == 1 > result.cells[-1].points_kept > 0
    assert (result.audit.shared_frames, result.audit.shared_recordings) == (0, 0)
    assert result.audit.probe_accuracy == result.cells[0].accuracy
    assert len(trained_specs) == len({cell.points_digest for cell in result.cells})
    queue = CellQueue(AblationPlan(workspace, PROBE).resolve_fold(FoldId()))
    assert [trial.value for trial in queue.get_trials()] == [cell.accuracy for cell in result.cells]
    for cell in result.cells:
        correct_count = sum(count for _, label, predicted, count in cell.counts if label == predicted)
        assert correct_count / cell.test_windows == cell.accuracy
    assert load_latest_result(workspace) == result


def test_only_missing_cells_are_trained(workspace, trained_specs):
    first_result = run_ablation(workspace, TWO_ROWS)
    assert run_ablation(workspace, TWO_ROWS) == first_result
    run_ablation(workspace, replace(TWO_ROWS, stress=("bystander", "dropout:2")))
    run_ablation(workspace, replace(TWO_ROWS, fixed={"kalman.q": 1}))
    assert len(trained_specs) == 2
    assert preview_ablation(workspace, replace(TWO_ROWS, seeds=2)).missing_count == 2
    trained_specs.clear()
    run_ablation(workspace, replace(TWO_ROWS, seeds=2))
    run_ablation(workspace, replace(TWO_ROWS, fixed={"dbscan.eps": 0.2}))
    assert [spec.seed for spec in trained_specs] == [1, 1, 0]


def test_rows_with_identical_points_share_one_training(workspace, trained_specs):
    result = run_ablation(workspace, replace(TWO_ROWS, fixed={"dbscan.min_samples": 1}))
    assert (len(result.cells), len(trained_specs)) == (2, 1)


def test_emptied_samples_are_still_scored(workspace):
    cell = run_ablation(workspace, replace(TWO_ROWS, fixed={"dbscan.min_samples": 9999})).cells[1]
    assert cell.empty_windows == cell.test_windows
    assert cell.accuracy == pytest.approx(1 / 6)


def test_failed_cell_is_recorded_and_retried_by_the_next_run(workspace, monkeypatch):
    request = replace(TWO_ROWS, models=(f"{__name__}:FailingClassifier", "probe"))
    result = run_ablation(workspace, request)
    assert [failure.error for failure in result.failures] == ["RuntimeError: injected failure"] * 2
    assert len(result.cells) == 2
    monkeypatch.setattr(FailingClassifier, "is_failing", False)
    assert len(run_ablation(workspace, request).cells) == 4


def test_each_fold_is_tuned_on_its_training_set(workspace):
    run_study(workspace, "all", SHORT_STUDY)
    result = run_ablation(workspace, replace(PROBE, stages=("none", "best"), folds="all"))
    assert [history.fold for history in result.histories] == [0, 1, 2, 3]
    for cell in result.cells[1::2]:
        assert cell.config.items() <= ConfigStore(workspace, FoldId(cell.fold)).file.best.get_values().items()
    assert AblationPlan(workspace, PROBE).row_names[-1] == "best"


def test_callbacks_receive_each_fold_and_study(workspace):
    run_study(workspace, "dbscan", SHORT_STUDY)
    results = []
    tuning_studies = []
    ablation_studies = []
    callbacks = AblationCallbacks(results.append, tuning_studies.append, lambda *study: ablation_studies.append(study))
    result = run_ablation(workspace, replace(TWO_ROWS, folds=2, stress=("ghosts",)), callbacks)
    assert [len(partial_result.folds) for partial_result in results] == [1, 2]
    assert [study.result.name for study in tuning_studies] == [result.histories[1].study]
    expected = [(fold.held_out, stress) for fold in result.folds for stress in ("none", "ghosts")]
    assert [(held_out, stress) for _, held_out, stress in ablation_studies] == expected


def test_config_that_was_tuned_on_a_test_set_is_rejected(workspace):
    run_study(workspace, "dbscan", SHORT_STUDY)
    request = replace(TWO_ROWS, config=str(ConfigStore(workspace).path))
    assert AblationPlan(workspace, request).config_source.startswith("the file")
    with pytest.raises(InputError, match="was tuned on"):
        AblationPlan(workspace, replace(request, folds=2))
    with pytest.raises(InputError, match="was tuned on"):
        AblationPlan(replace(workspace, split="time"), request)


def test_each_fold_is_scored_and_restored_with_its_window(workspace, monkeypatch):
    windows = [20, 30, 20, 40]
    original_resolve_fold = ResolvedConfig.resolve_fold

    def resolve_fold(config, fold_id, *args):
        fold_workspace = workspace.with_options(window=windows[fold_id.number])
        return replace(original_resolve_fold(config, fold_id, *args), workspace=fold_workspace)

    with monkeypatch.context() as patch:
        patch.setattr(ResolvedConfig, "resolve_fold", resolve_fold)
        result = run_ablation(workspace, TWO_ROWS_ALL_FOLDS)
    assert [(cell.window, cell.stride) for cell in result.cells[::2]] == [(window, 10) for window in windows]
    assert "20, 30, 20, 40 frames" in " ".join(result.warnings)
    raw_accuracy = np.mean([cell.accuracy for cell in result.cells[::2]])
    assert summarize(result)["intervals"][0]["mean"] == pytest.approx(raw_accuracy)
    assert result.audit.probe_accuracy == pytest.approx(raw_accuracy)
    reference = run_ablation(workspace.with_options(window=30), replace(TWO_ROWS, folds=2))
    assert result.cells[2:4] == reference.cells[2:4]
    restored = restore_fold(result, 1, workspace.out)
    assert (restored.workspace.samples.window, len(restored.fold.test)) == (30, result.cells[2].test_windows)


def test_retune_runs_one_study_for_each_row_with_parameters(workspace):
    result = run_ablation(workspace, replace(PROBE, stages=("none", "km", "ds"), retune=True, trials=4))
    assert [len(history.values) for history in result.histories] == [4, 4]
    assert "dbscan.eps" not in result.cells[1].config
    assert not ConfigStore(workspace).path.exists()


def test_paper_protocol_warns_and_excludes_samples_without_keypoints(workspace, small):
    keypoints = small.keypoints.copy()
    keypoints[: small.recording_offsets[1]] = np.nan
    dataset = replace(small, keypoints=keypoints)
    result = run_ablation(replace(workspace, data=dataset), replace(PROBE, protocol="paper"))
    assert (result.split.kind, result.training.size, result.training.features) == ("shuffled", "paper", ["x", "y", "z"])
    assert result.audit.shared_frames > 0
    assert "leaks" in result.warnings[0]
    assert f"{(workspace.samples.recordings == 0).sum()} windows without keypoints" in " ".join(result.warnings)
    assert len({cell.test_windows for cell in result.cells}) == 1


@pytest.mark.parametrize("stages", ["hg+km", "static+hg+km", "ds", "tests.pipelines.stages.examples:MovingCrop+hg+km"])
def test_cached_masks_equal_those_of_the_pipeline(workspace, stages):
    workspace = replace(workspace, split="recording")
    request = replace(PROBE, stages=(stages,), fixed={"gate.distance": 0.3, "kalman.radius": 0.5})
    (row,) = AblationPlan(workspace, request).resolve_fold(FoldId()).rows
    masked_fold = mask_fold(workspace, row)
    fold = workspace.partition.folds[0]
    np.testing.assert_array_equal(masked_fold.training_set.keep, row.pipeline.keep(fold.training_set.windows))
    np.testing.assert_array_equal(masked_fold.test_set.keep, row.pipeline.keep(fold.test_set.windows))


def test_each_subject_is_tested_once_in_at_most_five_default_folds(tmp_path):
    workspace = Workspace(simulate(subjects=7, seconds=3), out=tmp_path)
    result = run_ablation(workspace, AblationRequest(models=("probe",), stages=("none",)))
    assert len(result.cells) == 5
    assert sum(cell.test_windows for cell in result.cells) == len(workspace.samples)
    subjects_by_fold = [{result.data.subjects[entry[0]] for entry in cell.counts} for cell in result.cells]
    assert sorted(name for names in subjects_by_fold for name in names) == sorted(set(result.data.subjects))


def test_timeout_gives_the_first_fold_and_the_next_run_resumes(workspace):
    partial_result = run_ablation(workspace, replace(TWO_ROWS_ALL_FOLDS, timeout=TINY_TIMEOUT))
    assert {cell.fold for cell in partial_result.cells} == {0}
    assert "1 of" in " ".join(partial_result.warnings)
    assert run_ablation(workspace, TWO_ROWS_ALL_FOLDS).cells[:2] == partial_result.cells
    assert len(list((workspace.out / "ablations").iterdir())) == 1


@pytest.mark.parametrize(
    "options", [{}, {"retune": True, "trials": 2}, {"models": (f"{__name__}:FailingClassifier", "probe")}]
)
def test_finished_folds_count_despite_a_timeout(workspace, options):
    request = replace(TWO_ROWS, folds=3, **options)
    result = run_ablation(workspace, request)
    assert len(result.folds) == 3
    assert run_ablation(workspace, replace(request, timeout=TINY_TIMEOUT)) == result
    assert load_latest_result(workspace) == result


def test_no_tuning_study_starts_after_a_timeout(workspace):
    run_study(workspace, "dbscan", SHORT_STUDY)
    run_ablation(workspace, replace(TWO_ROWS, folds=2))
    tuning_studies = []
    request = replace(TWO_ROWS, folds=4, timeout=TINY_TIMEOUT)
    result = run_ablation(workspace, request, AblationCallbacks(on_tuning_study=tuning_studies.append))
    assert (len(result.folds), tuning_studies) == (2, [])


def test_interrupted_rerun_keeps_the_stored_folds(workspace):
    def raise_interrupt(result):
        raise KeyboardInterrupt

    result = run_ablation(workspace, TWO_ROWS_ALL_FOLDS)
    with pytest.raises(KeyboardInterrupt):
        run_ablation(workspace, TWO_ROWS_ALL_FOLDS, AblationCallbacks(on_fold=raise_interrupt))
    assert load_latest_result(workspace) == result


def test_wrong_label_is_the_first_suspect_and_is_still_scored(workspace, small):
    recording = len(small.recordings) - 2
    frames = slice(*small.recording_offsets[recording : recording + 2])
    labels = small.labels.copy()
    true_label = labels[frames][0]
    labels[frames] = (true_label + 3) % len(small.classes)
    result = run_ablation(replace(workspace, data=replace(small, labels=labels)), TWO_ROWS_ALL_FOLDS)
    suspect = result.suspect_labels[0]
    assert (suspect.recording, suspect.predicted) == (small.recordings[recording].name, small.classes[true_label])
    assert sum(cell.test_windows for cell in result.cells) == 2 * len(workspace.samples)


@pytest.mark.parametrize("damage_file", [lambda path: path.write_bytes(path.read_bytes()[:99]), Path.unlink])
def test_damaged_masks_and_models_are_recomputed(workspace, damage_file):
    first_result = run_ablation(workspace, TWO_ROWS)
    paths = [*workspace.out.glob("cache/rows/*.npz"), *workspace.out.glob("models/*.npz")]
    assert {path.parent.name for path in paths} == {"rows", "models"}
    for path in paths:
        damage_file(path)
    result = run_ablation(replace(workspace), replace(TWO_ROWS, stress=("bystander",)))
    assert not result.failures
    clean_counts = [cell.counts for cell in result.cells if cell.stress == "none"]
    assert clean_counts == [cell.counts for cell in first_result.cells]


def test_split_within_subjects_warns_about_new_people(workspace):
    result = run_ablation(replace(workspace, split="recording"), replace(TWO_ROWS, folds="all"))
    assert "new people" in " ".join(result.warnings)
    assert "recordings" in summarize(result)["verdict"]["none"]


def test_recording_that_several_folds_share_is_counted_once(workspace, small):
    result = run_ablation(replace(workspace, split="time", window=10), replace(PROBE, stages=("none",), folds="all"))
    assert (result.audit.shared_frames, result.audit.shared_recordings) == (0, len(small.recordings))
