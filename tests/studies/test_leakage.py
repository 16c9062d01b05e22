"""Nothing is learned from the test set, and what is reported is what was measured."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import f1_score

from millitune import AblationRequest, Recognizer, TuneRequest, Workspace, ablate, export, tune
from pipelines.classifiers.probe import Probe
from studies.tuning.specs import STUDIES

SHORT_SEARCH = TuneRequest(trials=5, sampler="random")
PROBE_REQUEST = AblationRequest(models=("probe",), folds=1)
ROWS_THAT_LEARN = ("none", "crop", "ds+hg+km+zone")


@pytest.fixture
def scrambled_workspace(workspace, tmp_path):
    """The same data, but with other points, keypoints and labels in the test set of fold 0."""
    dataset = workspace.dataset
    is_test_frame = np.zeros(len(dataset.labels), bool)
    is_test_frame[workspace.partition.folds[0].test_set.windows.get_frame_indices()] = True
    is_test_point = np.repeat(is_test_frame, np.diff(dataset.offsets))
    points = dataset.points.copy()
    points[is_test_point] = np.random.default_rng(0).normal(4, 0.5, points[is_test_point].shape)
    labels = np.where(is_test_frame, (dataset.labels + 1) % len(dataset.classes), dataset.labels).astype(np.int32)
    keypoints = np.where(is_test_frame[:, None, None], dataset.keypoints + 3, dataset.keypoints)
    scrambled_dataset = replace(dataset, points=points, labels=labels, keypoints=keypoints)
    return replace(workspace, data=scrambled_dataset, out=tmp_path / "scrambled")


def load_weights(workspace, cell):
    with np.load(workspace.store.get_model_path(cell.model_key)) as arrays:
        return dict(arrays)


@pytest.mark.parametrize(
    ("study", "objective"),
    [*((name, None) for name in STUDIES), ("dbscan", "keypoints"), ("dbscan", "unsupervised"), ("kalman", "keypoints")],
)
def test_study_does_not_depend_on_the_test_set(workspace, scrambled_workspace, study, objective):
    request = replace(SHORT_SEARCH, objective=objective, model="probe" if study == "model" else None)
    expected = tune(workspace, study, request)
    actual = tune(scrambled_workspace, study, request)
    assert (actual.values, actual.stages) == (expected.values, expected.stages)
    assert actual.history == expected.history
    assert (actual.raw and actual.raw.groups) == (expected.raw and expected.raw.groups)


def test_window_study_does_not_depend_on_the_test_set(workspace, scrambled_workspace):
    request = TuneRequest(trials=5)
    assert tune(scrambled_workspace, "window", request).lengths == tune(workspace, "window", request).lengths


def test_paper_procedure_uses_the_test_set_only_to_report(workspace, scrambled_workspace):
    expected = tune(workspace, "paper", SHORT_SEARCH)
    actual = tune(scrambled_workspace, "paper", SHORT_SEARCH)
    assert actual.best.params == expected.best.params
    assert actual.best.value != expected.best.value


def test_values_learned_state_and_weights_do_not_depend_on_the_test_set(workspace, scrambled_workspace):
    def run_ablations(workspace):
        tune(workspace, "dbscan", SHORT_SEARCH)
        tune(workspace, "all", SHORT_SEARCH)
        requests = (
            replace(PROBE_REQUEST, stages=(*ROWS_THAT_LEARN, "best")),
            replace(PROBE_REQUEST, stages=("ds",), retune=True, trials=4),
            replace(PROBE_REQUEST, models=("temporal",), stages=("crop",), epochs=1),
        )
        return [cell for request in requests for cell in ablate(workspace, request).cells]

    cells = run_ablations(workspace)
    for cell, scrambled_cell in zip(cells, run_ablations(scrambled_workspace), strict=True):
        assert cell.config == scrambled_cell.config
        np.testing.assert_equal(load_weights(workspace, cell), load_weights(scrambled_workspace, scrambled_cell))
        assert cell.accuracy > scrambled_cell.accuracy
    assert "zone.x" in cells[1].config


def test_stress_affects_only_the_test_set(workspace):
    cells = ablate(workspace, replace(PROBE_REQUEST, stages=("none",), stress=("bystander:3", "dropout:4"))).cells
    assert len({cell.model_key for cell in cells}) == 1
    assert cells[0].accuracy > max(cell.accuracy for cell in cells[1:]) + 0.1
    assert cells[1].counts != cells[2].counts


def test_accuracy_and_macro_f1_equal_those_of_the_exported_model(workspace, tmp_path):
    result = ablate(workspace, replace(PROBE_REQUEST, stages=("thin+crop",), fixed={"thin.share": 0.05}))
    export(result, workspace.out, tmp_path / "model", stages="thin+crop")
    test_set = workspace.samples[workspace.partition.folds[0].test]
    predicted = Recognizer.load(tmp_path / "model").predict_probabilities(test_set.windows).argmax(axis=1)
    (cell,) = result.cells
    assert cell.accuracy == np.mean(predicted == test_set.labels) < 1
    assert cell.macro_f1 == pytest.approx(f1_score(test_set.labels, predicted, average="macro"))


def test_model_is_validated_on_a_subject_that_it_is_not_fitted_to(workspace, monkeypatch):
    recorded_data = []
    original_fit = Probe.fit
    monkeypatch.setattr(Probe, "fit", lambda self, data: recorded_data.append(data) or original_fit(self, data))
    ablate(workspace, replace(PROBE_REQUEST, stages=("none",)))
    subjects = workspace.partition.folds[0].training_set.subjects
    fit_subjects = set(subjects[recorded_data[0].fit_rows])
    validation_subjects = set(subjects[recorded_data[0].validation_rows])
    assert fit_subjects
    assert validation_subjects
    assert fit_subjects.isdisjoint(validation_subjects)


def test_study_scores_about_chance_on_permuted_labels(small, tmp_path):
    random = np.random.default_rng(0)
    class_count = len(small.classes)
    labels = np.concatenate([random.permutation(class_count) for _ in range(len(small.recordings) // class_count)])
    dataset = replace(small, labels=np.repeat(labels, np.diff(small.recording_offsets)).astype(np.int32))
    assert tune(Workspace(dataset, out=tmp_path), "dbscan", SHORT_SEARCH).best.value < 0.4
