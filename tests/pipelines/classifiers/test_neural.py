import subprocess
import sys
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch

from pipelines.classifiers import create_classifier
from pipelines.classifiers.adapters import neural
from pipelines.classifiers.base import FEATURES, ModelSpec, TrainingData
from pipelines.classifiers.training.trainer import Trainer, sample_balanced_rows
from pipelines.core.errors import InputError
from pipelines.model_settings import NETWORKS

SPEC = ModelSpec("temporal", classes=3, features=FEATURES, epochs=2)
requires_cpu = pytest.mark.skipif(torch.cuda.is_available(), reason="CUDA sums gradients in a nondeterministic order")


def make_training_data(classifier, dataset, **options):
    windows, labels = dataset
    return TrainingData(classifier.encode(windows[:45]), labels[:45], np.arange(30), np.arange(30, 45), **options)


def train_without_restart(spec, dataset, **options):
    classifier = create_classifier(spec)
    with mock.patch.object(neural, "ACCURACY_TOLERANCE", 1):
        classifier.fit(make_training_data(classifier, dataset, **options))
    return classifier


def has_same_state(first, second):
    second_state = second.get_state()
    return all(np.array_equal(array, second_state[name]) for name, array in first.get_state().items())


@pytest.mark.parametrize("name", NETWORKS)
def test_network_learns_poses_and_predicts_windows_independently(name, arm_poses, set_steps_per_epoch):
    set_steps_per_epoch(25)
    windows, labels = arm_poses
    classifier = train_without_restart(ModelSpec(name, classes=4), arm_poses)
    inputs = classifier.encode(windows[45:])
    probabilities = classifier.predict_proba(inputs)
    assert np.mean(probabilities.argmax(axis=1) == labels[45:]) > 0.9
    assert probabilities.sum(axis=1) == pytest.approx(1, abs=1e-5)
    assert classifier.predict_proba(inputs[7:8]) == pytest.approx(probabilities[7:8], abs=1e-3)
    assert classifier.predict_proba(inputs[:0]).shape == (0, 4)


@pytest.mark.parametrize("name", NETWORKS)
def test_network_trains_on_windows_with_zero_or_one_point(name, arm_poses, set_steps_per_epoch):
    set_steps_per_epoch(2)
    windows, labels = arm_poses
    keep = np.zeros(windows.total_points, bool)
    keep[windows.aligned_offsets[:-1:2]] = True
    classifier = train_without_restart(replace(SPEC, name=name), (windows.compact(keep), labels))
    assert np.isfinite(classifier.predict_proba(classifier.encode(windows[:4]))).all()


@requires_cpu
def test_weights_depend_only_on_the_seed(arm_poses, set_steps_per_epoch):
    set_steps_per_epoch(2)
    classifier = train_without_restart(SPEC, arm_poses)
    torch.manual_seed(123)
    global_rng_state = torch.get_rng_state()
    assert has_same_state(classifier, train_without_restart(SPEC, arm_poses))
    assert not has_same_state(classifier, train_without_restart(replace(SPEC, seed=1), arm_poses))
    assert torch.equal(torch.get_rng_state(), global_rng_state)


@requires_cpu
@pytest.mark.parametrize(("name", "interrupted_epoch"), [("dgcnn", 1), ("temporal", 2), ("pointnet2", 3)])
def test_interrupted_run_resumes_to_the_same_weights(
    name, interrupted_epoch, arm_poses, set_steps_per_epoch, tmp_path, monkeypatch
):
    set_steps_per_epoch(2)
    spec = replace(SPEC, name=name)
    expected_curve = {}
    expected = train_without_restart(spec, arm_poses, on_epoch=expected_curve.__setitem__)
    train_epoch = Trainer.train_epoch
    epochs = []

    def train_and_interrupt_once(trainer, rows, epoch, step_count):
        train_epoch(trainer, rows, epoch, step_count)
        epochs.append(epoch)
        if len(epochs) == interrupted_epoch + 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(Trainer, "train_epoch", train_and_interrupt_once)
    checkpoint = tmp_path / "cell.pt"
    with pytest.raises(KeyboardInterrupt):
        train_without_restart(spec, arm_poses, checkpoint=checkpoint)
    resumed_curve = {}
    resumed = train_without_restart(spec, arm_poses, checkpoint=checkpoint, on_epoch=resumed_curve.__setitem__)
    assert has_same_state(expected, resumed)
    assert epochs == sorted([0, 1, 2, 3, interrupted_epoch])
    assert list(expected_curve) == [1, 2]
    assert resumed_curve == expected_curve


def test_validation_rows_are_trained_on_only_after_the_last_validation(arm_poses, monkeypatch):
    events = []
    monkeypatch.setattr(Trainer, "train_epoch", lambda _, rows, *__: events.append(rows.tolist()))
    train_without_restart(SPEC, arm_poses, on_epoch=lambda *_: events.append("validated"))
    fit_rows = list(range(30))
    all_rows = list(range(45))
    assert events == [fit_rows, "validated", fit_rows, "validated", all_rows, all_rows]


@pytest.mark.parametrize(("correct_counts", "expected_epoch"), [((5, 15, 9), 1), ((15, 15, 15), 2)])
def test_second_phase_starts_from_the_latest_epoch_near_the_best(
    correct_counts, expected_epoch, arm_poses, monkeypatch
):
    initial_markers = []
    remaining_counts = iter(correct_counts)

    def mark_weights_with_epoch(trainer, _, epoch, __):
        initial_markers.append(int(trainer.model.mean[0]))
        trainer.model.mean[0] = epoch

    monkeypatch.setattr(Trainer, "train_epoch", mark_weights_with_epoch)
    monkeypatch.setattr(Trainer, "compute_accuracy", lambda *_, **__: next(remaining_counts, 15) / 15)
    train_without_restart(replace(SPEC, epochs=3), arm_poses)
    assert initial_markers[3] == expected_epoch


@pytest.mark.parametrize(("failure_count", "restarts", "converged"), [(0, 0, True), (1, 1, True), (2, 1, False)])
def test_diverged_run_is_restarted_and_reported(
    failure_count, restarts, converged, arm_poses, set_steps_per_epoch, monkeypatch
):
    set_steps_per_epoch(15)
    run = Trainer.run
    trainers = []

    def run_and_diverge(trainer):
        run(trainer)
        trainers.append(trainer)
        if len(trainers) <= failure_count:
            trainer.model.mean[:] = torch.nan

    monkeypatch.setattr(Trainer, "run", run_and_diverge)
    classifier = create_classifier(SPEC)
    training = make_training_data(classifier, arm_poses, reference_accuracy=0.9)
    record = classifier.fit(training)
    assert (record.restarts, record.converged) == (restarts, converged)
    assert np.isfinite(classifier.predict_proba(training.inputs)).all() == converged


@requires_cpu
def test_corrupt_checkpoint_is_ignored(arm_poses, set_steps_per_epoch, tmp_path):
    set_steps_per_epoch(2)
    checkpoint = tmp_path / "cell.pt"
    checkpoint.write_bytes(b"PK half a file")
    expected = train_without_restart(SPEC, arm_poses)
    assert has_same_state(expected, train_without_restart(SPEC, arm_poses, checkpoint=checkpoint))


def test_network_trains_without_validation_rows(arm_poses, set_steps_per_epoch):
    set_steps_per_epoch(2)
    classifier = create_classifier(SPEC)
    curve = {}
    training = make_training_data(classifier, arm_poses, on_epoch=curve.__setitem__)
    classifier.fit(replace(training, validation_rows=np.arange(0)))
    assert not curve
    assert not has_same_state(classifier, create_classifier(SPEC))


def test_saved_state_gives_identical_predictions_in_a_new_process(arm_poses, set_steps_per_epoch, tmp_path):
    set_steps_per_epoch(3)
    classifier = train_without_restart(SPEC, arm_poses)
    inputs = classifier.encode(arm_poses[0][45:])
    np.savez(tmp_path / "state.npz", **classifier.get_state())
    np.save(tmp_path / "inputs.npy", inputs)
    script = f"""
import numpy as np, sys
from pipelines.classifiers import ModelSpec, create_classifier
classifier = create_classifier({SPEC!r})
classifier.load_state(dict(np.load(sys.argv[1] + "/state.npz")))
np.save(sys.argv[1] + "/probabilities.npy", classifier.predict_proba(np.load(sys.argv[1] + "/inputs.npy")))
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    assert np.array_equal(np.load(tmp_path / "probabilities.npy"), classifier.predict_proba(inputs))


@pytest.mark.parametrize(("name", "channel_count"), [("temporal", 5), ("dgcnn", 6)])
def test_only_temporal_omits_the_time_channel(name, channel_count, arm_poses):
    assert create_classifier(replace(SPEC, name=name)).encode(arm_poses[0][:1]).shape[-1] == channel_count


def test_state_of_a_different_architecture_is_rejected():
    with pytest.raises(InputError, match="do not fit temporal"):
        create_classifier(SPEC).load_state(create_classifier(replace(SPEC, classes=7)).get_state())


def test_time_estimate_grows_with_window_count_and_leaves_weights_unchanged(arm_poses):
    classifier = create_classifier(SPEC)
    training = make_training_data(classifier, arm_poses)
    assert 0 < classifier.estimate_seconds(training, 45)[0] < classifier.estimate_seconds(training, 10**6)[0]
    assert has_same_state(classifier, create_classifier(SPEC))


def test_classes_are_sampled_in_proportion_to_the_square_root_of_their_size():
    labels = np.repeat([0, 2], [900, 100])
    indices = sample_balanced_rows(5 + np.arange(1000), labels, 4000, np.random.default_rng(0)) - 5
    assert np.mean(labels[indices] == 2) == pytest.approx(10 / (30 + 10), abs=0.01)
    assert len(set(indices)) == 1000
