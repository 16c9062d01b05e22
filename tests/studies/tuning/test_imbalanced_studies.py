import numpy as np
import optuna
import pytest

from pipelines.core.class_balance import AccuracyMetric
from pipelines.data.arrays import from_arrays
from pipelines.data.splits import make_validation_folds
from pipelines.data.stratify import select_covering_folds
from pipelines.data.windows import cut_windows
from studies.ablation.keys import FoldKey
from studies.ablation.plan import AblationRequest
from studies.ablation.runner import run_ablation
from studies.tuning import TuneRequest
from studies.tuning.executor import run_study
from studies.tuning.objectives import base
from studies.tuning.objectives.group_accuracy import GroupAccuracies
from studies.workspace import Workspace

REQUESTS = {
    "dbscan": TuneRequest(trials=2, sampler="random", stress=("dropout",)),
    "window": TuneRequest(ranges={"window": "4:8"}, trials=2),
    "model": TuneRequest(model="probe", trials=1),
}


def make_dataset(walk_frames=400, fall_subjects="abcde", fall_height=0.2):
    """Make five subjects who walk. The falls last 40 frames, and differ from walks only in the cloud's height."""
    rng = np.random.default_rng(0)
    walks = [rng.normal((0, 2, 1), (0.1, 0.1, 0.2), (walk_frames, 12, 3)) for _ in "abcde"]
    falls = [rng.normal((0, 2, 1), (0.1, 0.1, fall_height), (40, 12, 3)) for _ in fall_subjects]
    labels = ["walk"] * len(walks) + ["fall"] * len(falls)
    return from_arrays(walks + falls, labels=labels, subjects=[*"abcde", *fall_subjects], fps=10)


def create_workspace(dataset, directory):
    return Workspace(dataset, window=8, stride=4, out=directory)


def load_study(workspace, name):
    return optuna.load_study(study_name=name, storage=workspace.store.database.storage)


def test_group_without_a_class_counts_that_class_at_its_mean_recall():
    accuracies = GroupAccuracies(AccuracyMetric.BALANCED)
    accuracies.add_group("a", np.array([0, 0, 0]), np.array([True, True, True]))
    accuracies.add_group("b", np.array([0, 0, 1]), np.array([True, False, False]))
    accuracies.add_group("c", np.array([0, 1, 1]), np.array([True, True, False]))
    assert accuracies.compute_scores() == {"a": 0.625, "b": 0.25, "c": 0.75}


def test_selected_folds_validate_the_rare_class():
    folds = make_validation_folds(cut_windows(make_dataset(fall_subjects="ab"), 8))
    assert [fold.name for fold in select_covering_folds(folds, 1)] == ["subject b"]
    assert [fold.name for fold in select_covering_folds(folds, 3)] == ["subject e", "subject d", "subject b"]
    assert select_covering_folds(folds, 9) == folds


def test_subsample_for_tuning_keeps_every_sample_of_a_rare_class(monkeypatch):
    monkeypatch.setattr(base, "MIN_TUNING_SAMPLES", 100)
    monkeypatch.setattr(base, "MAX_TUNING_SAMPLES", 100)
    samples = cut_windows(make_dataset(fall_subjects="ab"), 8, 4)
    assert np.bincount(base.subsample_for_tuning(samples, base.RAW).labels).tolist() == [18, 82]


@pytest.mark.parametrize(
    ("study", "expected_name"),
    [("dbscan", "penalized score"), ("window", "balanced accuracy"), ("model", "balanced accuracy")],
)
def test_indistinguishable_rare_class_scores_chance(study, expected_name, tmp_path):
    """Plain accuracy would be over 0.9, and half of the validation groups have no fall."""
    workspace = create_workspace(make_dataset(fall_subjects="ab"), tmp_path)
    result = run_study(workspace, study, REQUESTS[study])
    stored_study = load_study(workspace, result.name)
    for groups in stored_study.trials[0].user_attrs["parts"].values():
        assert np.mean(list(groups.values())) == pytest.approx(0.5, abs=0.15)
    assert " by balanced accuracy, " in result.name
    assert stored_study.metric_names == [expected_name]
    assert study == "window" or "balanced accuracy" in result.meaning


@pytest.mark.parametrize(
    ("study", "expected_name"), [("dbscan", "penalized score"), ("window", "accuracy"), ("model", "accuracy")]
)
def test_metric_name_on_balanced_classes(study, expected_name, tmp_path):
    workspace = create_workspace(make_dataset(walk_frames=40), tmp_path)
    result = run_study(workspace, study, REQUESTS[study])
    assert "balanced" not in result.name
    assert load_study(workspace, result.name).metric_names == [expected_name]


@pytest.mark.parametrize(("walk_frames", "has_original_key"), [(40, True), (400, False)])
def test_fold_key_changes_only_for_imbalanced_classes(walk_frames, has_original_key, tmp_path):
    fold = create_workspace(make_dataset(walk_frames), tmp_path).partition.folds[0]
    original_key = FoldKey(fold.training_set.digest, fold.test_set.digest)
    assert (FoldKey.from_fold(fold).digest == original_key.digest) == has_original_key


def test_ablation_learns_the_rare_class_and_stores_balanced_accuracy(tmp_path):
    workspace = create_workspace(make_dataset(walk_frames=4000, fall_height=0.24), tmp_path)
    result = run_ablation(workspace, AblationRequest(("probe",), ("none",), folds=1, config="paper"))
    _, labels, predicted, counts = np.array(result.cells[0].counts).T
    recalls = np.bincount(labels, counts * (labels == predicted)) / np.bincount(labels, counts)
    study = load_study(workspace, result.folds[0].study_names["none"])
    assert recalls.min() > 0.6
    assert study.metric_names == ["balanced accuracy"]
    assert study.trials[0].value == pytest.approx(recalls.mean())
    assert result.audit.probe_accuracy == result.cells[0].accuracy


def test_points_digest_under_a_stress_covers_the_perturbed_points(tmp_path):
    """The crop keeps every clean point, and removes some of the clutter."""
    workspace = create_workspace(make_dataset(walk_frames=40), tmp_path)
    request = AblationRequest(("probe",), ("none", "crop"), ("clutter",), folds=1, config="paper")
    digests = {(cell.stages, cell.stress): cell.points_digest for cell in run_ablation(workspace, request).cells}
    assert digests["none", "none"] == digests["crop", "none"]
    assert digests["none", "clutter"] != digests["crop", "clutter"]
