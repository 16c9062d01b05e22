from dataclasses import replace

import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from pipelines.classifiers import create_classifier
from pipelines.classifiers.adapters import neural
from pipelines.classifiers.adapters.estimator import EstimatorClassifier
from pipelines.classifiers.base import ModelSpec, TrainingData
from pipelines.classifiers.probe import MeanErrors, Probe
from pipelines.classifiers.training import thresholds
from pipelines.classifiers.training.normalized_network import NormalizedNetwork
from pipelines.classifiers.training.thresholds import LabelledLogits, fit_logit_offsets
from pipelines.classifiers.training.trainer import Trainer
from pipelines.core.class_balance import AccuracyMetric

PROBE_SPEC = ModelSpec("probe", 2)


def make_training_data(seed, recording_counts, width, window_count=10):
    """Make two classes whose means are 3 standard deviations apart. A recording's windows are nearly identical."""
    rng = np.random.default_rng(seed)
    recording_labels = np.repeat([0, 1], recording_counts)
    recording_means = rng.normal(size=(len(recording_labels), width))
    recording_means[:, 0] += 3 * recording_labels
    recordings = np.repeat(np.arange(len(recording_labels)), window_count)
    inputs = (recording_means[recordings] + rng.normal(0, 0.1, (len(recordings), width))).astype(np.float32)
    rows = np.arange(len(recordings))
    labels = recording_labels[recordings]
    return TrainingData(inputs, labels, rows, rows[:0], metric=AccuracyMetric.BALANCED, recordings=recordings)


def measure_recalls(classifier, training):
    classifier.fit(training)
    test = make_training_data(99, (500, 500), training.inputs.shape[1], window_count=1)
    predicted = classifier.predict_proba(test.inputs).argmax(axis=1)
    return [np.mean(predicted[test.labels == label] == label) for label in (0, 1)]


def test_probe_learns_a_class_of_few_recordings_in_many_dimensions():
    trainings = [make_training_data(seed, (400, 4), width=100) for seed in range(5)]
    balanced_recalls = np.mean([measure_recalls(Probe(PROBE_SPEC), training) for training in trainings], axis=0)
    plain_recalls = measure_recalls(Probe(PROBE_SPEC), replace(trainings[0], metric=AccuracyMetric.PLAIN))
    assert plain_recalls[1] < 0.1
    assert balanced_recalls.min() > 0.6


@pytest.mark.parametrize("recording_count", [4, 100])
def test_mean_errors_estimate_the_variance_of_the_mean_of_recordings(recording_count):
    training = make_training_data(0, (recording_count, recording_count), width=500)
    errors = MeanErrors.from_rows(training.inputs, training.labels, training.fit_rows, training.recordings)
    variances = np.bincount(errors.labels, np.mean(errors.factors**2, axis=1))
    np.testing.assert_allclose(variances, 1 / recording_count, rtol=0.1)


@pytest.mark.parametrize("labels", [[0], [0, 2], [0, 0, 0, 0], [0, 0, 0, 0, 2]])
@pytest.mark.parametrize("scale", [0, 1])
def test_balanced_probe_accepts_degenerate_training_sets(labels, scale):
    inputs = scale * np.random.default_rng(0).random((len(labels), 8), np.float32)
    probe = Probe(ModelSpec("probe", 3))
    probe.fit_rows(inputs, np.array(labels), np.arange(len(labels)), AccuracyMetric.BALANCED)
    probabilities = probe.predict_proba(inputs)
    assert np.isfinite(probabilities).all()
    assert (probabilities[:, 1] == 0).all()


@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(),
        GaussianNB(),
        LinearDiscriminantAnalysis(),
        make_pipeline(StandardScaler(), LogisticRegression()),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_estimator_weights_classes_equally(estimator):
    training = make_training_data(0, (5000, 50), width=2, window_count=1)
    classifier = EstimatorClassifier(PROBE_SPEC, estimator)
    assert measure_recalls(classifier, replace(training, metric=AccuracyMetric.PLAIN))[1] < 0.6
    assert min(measure_recalls(classifier, training)) > 0.85


@pytest.mark.parametrize("estimator", [LogisticRegression(class_weight={0: 1, 1: 2}), KNeighborsClassifier()])
def test_estimator_with_its_own_weights_or_without_any_is_fitted_unchanged(estimator):
    training = make_training_data(0, (500, 20), width=2, window_count=1)
    classifier = EstimatorClassifier(PROBE_SPEC, estimator)
    expected = measure_recalls(classifier, replace(training, metric=AccuracyMetric.PLAIN))
    assert measure_recalls(classifier, training) == expected


@pytest.fixture
def network(monkeypatch):
    """A network that always predicts class 0, and is not trained."""
    monkeypatch.setattr(Trainer, "train_epoch", lambda *_: None)
    monkeypatch.setattr(NormalizedNetwork, "predict_logits", lambda _, inputs, *__: np.tile([1, 0], (len(inputs), 1)))
    return create_classifier(ModelSpec("temporal", 2, epochs=1))


def make_network_data(network, windows):
    """Make 1,000 rows, of which one fit row and one validation row are of class 1."""
    labels = np.isin(np.arange(1000), [1, 501]).astype(np.int64)
    inputs = np.repeat(network.encode(windows[:1]), 1000, axis=0)
    return TrainingData(inputs, labels, np.arange(500), np.arange(500, 1000), metric=AccuracyMetric.BALANCED)


def test_network_that_ignores_the_rare_class_is_restarted_and_reported(network, arm_poses):
    record = network.fit(replace(make_network_data(network, arm_poses[0]), reference_accuracy=0.8))
    assert record.curve == pytest.approx((0.5,))
    assert (record.restarts, record.converged) == (1, False)


@pytest.mark.parametrize("class_count", [2, 10])
def test_threshold_is_carried_over_to_rescaled_logits(class_count):
    """Class 0 is one standard deviation above the others in validation, and is memorized in training."""
    labels = np.arange(20_000) % class_count
    logits = np.zeros((len(labels), class_count))
    logits[:, 0] = np.random.default_rng(0).normal(labels == 0)
    training_logits = np.zeros_like(logits)
    training_logits[:, 0] = np.where(labels == 0, 10, 2 * logits[:, 0] - 8)
    offsets = fit_logit_offsets(LabelledLogits(logits, labels), LabelledLogits(training_logits, labels), [0])
    assert offsets[0] == pytest.approx(8 - 2 * (0.5 + np.log(class_count - 1)), abs=0.2)
    assert not offsets[1:].any()


def test_overfitted_class_gets_an_offset_that_is_saved_and_resumed(
    arm_poses, set_steps_per_epoch, monkeypatch, tmp_path
):
    set_steps_per_epoch(2)
    monkeypatch.setattr(neural, "ACCURACY_TOLERANCE", 1)
    monkeypatch.setattr(thresholds, "MIN_VALIDATION_RECALL", 2)
    monkeypatch.setattr(neural, "fit_logit_offsets", lambda *_: np.array([0, 0, 100], np.float32))
    windows, labels = arm_poses
    spec = ModelSpec("temporal", 3)
    trained = create_classifier(spec)
    inputs = trained.encode(windows)
    rows = np.split(np.arange(60), [45])
    training = TrainingData(inputs, labels, *rows, checkpoint=tmp_path / "cell.pt", metric=AccuracyMetric.BALANCED)
    assert trained.fit(training).restarts == 1
    assert (trained.predict_logits(inputs).argmax(axis=1) == 2).all()

    loaded = create_classifier(spec)
    loaded.load_state(trained.get_state())
    np.testing.assert_array_equal(loaded.predict_logits(inputs), trained.predict_logits(inputs))

    monkeypatch.delattr(Trainer, "train_epoch")
    resumed = create_classifier(spec)
    resumed.fit(training)
    np.testing.assert_array_equal(resumed.predict_logits(inputs), trained.predict_logits(inputs))
