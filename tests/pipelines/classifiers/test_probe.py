import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from pipelines.classifiers.base import FEATURES, ModelSpec
from pipelines.classifiers.histograms import compute_histograms
from pipelines.classifiers.probe import ClassMoments, Probe
from pipelines.data.arrays import from_arrays
from pipelines.data.splits import Split
from pipelines.data.windows import cut_windows
from tests.clouds import make_windows


def test_probabilities_equal_sklearn():
    rng = np.random.default_rng(0)
    labels = rng.choice([0, 1, 3], 300, p=[0.5, 0.3, 0.2])
    inputs = rng.normal(labels[:, None] * 0.1, rng.uniform(0.5, 2, 40), (300, 40)).astype(np.float32)
    probe = Probe(ModelSpec("probe", 4))
    probe.fit_rows(inputs, labels, np.arange(300))
    lda = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=ModelSpec.shrinkage).fit(inputs.astype(float), labels)
    np.testing.assert_allclose(
        probe.predict_proba(inputs), np.insert(lda.predict_proba(inputs), 2, 0, axis=1), atol=1e-5
    )


def test_empty_windows_are_assigned_the_majority_class():
    probe = Probe(ModelSpec("probe", 2, ("x", "y", "z", "time")))
    labels = np.array([0, 1, 1])
    inputs = probe.encode(make_windows([[]], [[]], [[]]))
    probe.fit_rows(inputs, labels, np.arange(3))
    assert probe.predict_proba(inputs).argmax(axis=1).tolist() == [1, 1, 1]


def test_planes_equal_numpy_histograms_about_the_median():
    points = np.random.default_rng(0).normal((30, 2, 1), 0.5, (20_000, 3))
    centred = (points - np.median(points, axis=0)).clip(-0.99, 0.99)
    planes = [np.histogram2d(*centred[:, pair].T, 8, [(-1, 1)] * 2)[0] for pair in ([0, 1], [0, 2], [1, 2])]
    np.testing.assert_allclose(
        compute_histograms(make_windows([points]), FEATURES[:3])[0] ** 2, np.ravel(planes) / 20_000, atol=5e-4
    )


def test_permuted_labels_are_learnable_only_with_a_leaking_split():
    """Each recording has a distinct point distribution that is unrelated to its label."""
    rng = np.random.default_rng(0)
    recordings = [rng.normal(2, rng.uniform(0.1, 0.8, 3), (100, 10, 3)) for _ in range(40)]
    samples = cut_windows(from_arrays(recordings, subjects=np.arange(40) // 10), 40, 2)
    probe = Probe(ModelSpec("probe", 5))
    accuracies = {}
    inputs = probe.encode(samples.windows)
    for split in ("subject", "recording", "shuffled"):
        scores = []
        for fold in Split(samples, split).make_folds()[:5] * 20:
            labels = rng.permutation(np.arange(40) % 5)[samples.recordings]
            probe.fit_rows(inputs, labels, fold.train)
            rows_by_class = [fold.test[labels[fold.test] == label] for label in np.unique(labels[fold.test])]
            scores.append(np.mean([probe.compute_accuracy(inputs[rows], labels[rows]) for rows in rows_by_class]))
        accuracies[split] = np.mean(scores)
    assert max(accuracies["subject"], accuracies["recording"]) <= 0.23
    assert accuracies["shuffled"] > 0.8


def test_fit_from_partial_moments_equals_fit_from_all_rows():
    rng = np.random.default_rng(0)
    labels = np.sort(rng.integers(3, size=200))
    inputs = (rng.random((200, 12)) + labels[:, None]).astype(np.float32)
    expected = Probe(ModelSpec("probe", 4))
    expected.fit_rows(inputs, labels, np.arange(200))
    actual = Probe(expected.spec)
    actual.fit_moments([ClassMoments.from_rows(inputs, labels, rows, 4) for rows in np.split(np.arange(200), [1, 90])])
    np.testing.assert_allclose(actual.weights, expected.weights, rtol=1e-3)
