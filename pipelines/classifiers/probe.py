"""The probe: shrinkage LDA on occupancy histograms, fast enough to train in every trial.

Its probabilities equal those of scikit-learn's `LinearDiscriminantAnalysis(solver="lsqr", shrinkage=...)`. It needs
one matrix product and one linear solve, and also accepts inputs with zero variance.

For balanced accuracy the priors are equal, and the fit is corrected for the sampling error of the class means. With
hundreds of features, that error adds to a rare class's distance from every sample, far more than its prior does.
"""

import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from typing import Self, cast

import numpy as np
from threadpoolctl import ThreadpoolController

from pipelines.classifiers.base import ModelSpec, TrainingData, softmax
from pipelines.classifiers.histograms import compute_histograms
from pipelines.core.class_balance import AccuracyMetric, compute_accuracy
from pipelines.core.ragged import Windows
from pipelines.core.types import Float32Array, Float64Array, FloatArray, IntArray, NamedArrays

MIN_RIDGE = 1e-8
ROWS_PER_BLOCK = 8192
ABSENT_CLASS_BIAS = -1e30
"""Gives a class without training samples a probability of 0."""
MAX_CLUSTERS_PER_CLASS = 32
"""Consecutive recordings are merged into at most this many clusters, to bound the cost of the linear solve."""
SINGLE_RECORDING_CLUSTERS = 3


@dataclass(frozen=True, eq=False)
class ClassMoments:
    """The sufficient statistics of LDA for a set of rows."""

    counts: IntArray
    """(classes,)."""
    means: Float32Array
    """(classes, width)."""
    scatter: Float64Array
    """(width, width): the within-class scatter matrix."""

    @classmethod
    def from_rows(cls, inputs: FloatArray, labels: IntArray, rows: IntArray, class_count: int) -> Self:
        width = inputs.shape[1]
        counts = np.bincount(labels[rows], minlength=class_count)
        means = np.zeros((class_count, width), np.float32)
        scatter = np.zeros((width, width))
        with _limit_blas_threads():
            for label in np.flatnonzero(counts):
                means[label] = inputs[rows[labels[rows] == label]].mean(axis=0, dtype=np.float64)
            for start in range(0, len(rows), ROWS_PER_BLOCK):
                block = rows[start : start + ROWS_PER_BLOCK]
                centred = inputs[block]
                centred -= means[labels[block]]
                scatter += centred.T @ centred
        return cls(counts, means, scatter)


@dataclass(frozen=True, eq=False)
class MeanErrors:
    """A cluster-robust estimate of the sampling covariance of each class mean, in factored form.

    The windows of a recording overlap and resemble one another, so a recording is one cluster. The rows of a class with
    only one recording are divided into consecutive parts.
    """

    factors: Float64Array
    """(clusters, width). The covariance of a class mean is the sum of the outer products of its clusters' factors."""
    labels: IntArray
    """(clusters,)."""

    @classmethod
    def from_rows(cls, inputs: FloatArray, labels: IntArray, rows: IntArray, recordings: IntArray | None) -> Self:
        factors = [np.empty((0, inputs.shape[1]))]
        factor_labels: list[int] = []
        for label in np.unique(labels[rows]).tolist():
            class_rows = rows[labels[rows] == label]
            clusters = _assign_clusters(np.zeros_like(class_rows) if recordings is None else recordings[class_rows])
            sizes = np.bincount(clusters)[:, None]
            if len(sizes) > 1:
                members = (class_rows[clusters == cluster] for cluster in range(len(sizes)))
                sums = np.array([inputs[cluster_rows].sum(axis=0, dtype=np.float64) for cluster_rows in members])
                fractions = sizes / len(class_rows)
                factors.append((sums - fractions * sums.sum(axis=0)) / len(class_rows) / np.sqrt(1 - fractions))
                factor_labels += [label] * len(sizes)
        return cls(np.concatenate(factors), np.array(factor_labels, np.int64))


def _assign_clusters(recordings: IntArray) -> IntArray:
    """Return each row's cluster, numbered from 0 without gaps."""
    unique_recordings, indices = np.unique(recordings, return_inverse=True)
    if len(unique_recordings) == 1:
        return np.arange(len(recordings)) * min(len(recordings), SINGLE_RECORDING_CLUSTERS) // len(recordings)
    return indices * min(len(unique_recordings), MAX_CLUSTERS_PER_CLASS) // len(unique_recordings)


class Probe:
    """A `Classifier` whose logits are `inputs @ weights + biases`."""

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        self.weights: FloatArray = np.empty(0)
        self.biases: FloatArray = np.empty(0)

    def encode(self, windows: Windows) -> Float32Array:
        return compute_histograms(windows, self.spec.features)

    def fit(self, training: TrainingData) -> None:
        rows = np.arange(len(training.labels))
        self.fit_rows(training.inputs, training.labels, rows, training.metric, training.recordings)

    def fit_rows(
        self,
        inputs: FloatArray,
        labels: IntArray,
        rows: IntArray,
        metric: AccuracyMetric = AccuracyMetric.PLAIN,
        recordings: IntArray | None = None,
    ) -> None:
        """Fit on `inputs[rows]` without copying all of them at once. `recordings` is indexed like `labels`."""
        errors = MeanErrors.from_rows(inputs, labels, rows, recordings) if metric == AccuracyMetric.BALANCED else None
        self.fit_moments([ClassMoments.from_rows(inputs, labels, rows, self.spec.classes)], errors)

    def fit_moments(self, parts: Sequence[ClassMoments], errors: MeanErrors | None = None) -> None:
        """Fit on the union of disjoint row sets, so that overlapping folds can reuse the moments of shared rows.

        With the `errors` of that union, the fit is for balanced accuracy.
        """
        counts = np.sum([part.counts for part in parts], axis=0)
        means = sum(part.counts[:, None] * part.means for part in parts) / np.maximum(counts, 1)[:, None]
        row_count = int(np.sum(counts))
        with _limit_blas_threads():
            # The pooled scatter is the scatter of the parts' class means plus the scatter within each part.
            deviations = np.concatenate([np.sqrt(part.counts)[:, None] * (part.means - means) for part in parts])
            scatter = deviations.T @ deviations
            for part in parts:
                scatter += part.scatter
            if errors is None:
                self.weights = np.linalg.solve(_estimate_covariance(scatter, row_count, self.spec.shrinkage), means.T)
                offsets = np.log(np.maximum(counts, 1) / row_count)
            else:
                self.weights, offsets = _solve_balanced(scatter, counts, means, errors, self.spec.shrinkage)
        self.biases = np.where(counts, offsets - (means.T * self.weights).sum(axis=0) / 2, ABSENT_CLASS_BIAS)

    def predict_proba(self, inputs: FloatArray) -> FloatArray:
        return softmax(self.predict_logits(inputs))

    def predict_logits(self, inputs: FloatArray) -> FloatArray:
        with _limit_blas_threads():
            return inputs @ self.weights + self.biases

    def predict_labels(self, inputs: FloatArray) -> IntArray:
        labels: IntArray = self.predict_logits(inputs).argmax(axis=1)
        return labels

    def compute_accuracy(
        self, inputs: FloatArray, labels: IntArray, metric: AccuracyMetric = AccuracyMetric.PLAIN
    ) -> float:
        return compute_accuracy(labels, self.predict_labels(inputs) == labels, metric)

    def estimate_seconds(self, training: TrainingData, window_count: int) -> tuple[float, float]:
        start = time.perf_counter()
        self.fit(training)
        # On a small sample the linear solve dominates, and its cost does not depend on the window count.
        return (time.perf_counter() - start) * (1 + window_count / training.inputs.shape[1] / 4), 0.0

    def get_state(self) -> NamedArrays:
        return {"weights": self.weights, "biases": self.biases}

    def load_state(self, state: NamedArrays) -> None:
        self.weights = cast(FloatArray, state["weights"])
        self.biases = cast(FloatArray, state["biases"])


def _estimate_covariance(scatter: FloatArray, row_count: int, shrinkage: float) -> FloatArray:
    """Return the pooled covariance, shrunk towards a multiple of the identity with the same trace."""
    width = len(scatter)
    covariance = scatter * ((1 - shrinkage) / row_count)
    covariance.flat[:: width + 1] += max(shrinkage * np.trace(scatter) / width / row_count, MIN_RIDGE)
    return covariance


def _solve_balanced(
    scatter: FloatArray, counts: IntArray, means: FloatArray, errors: MeanErrors, min_shrinkage: float
) -> tuple[FloatArray, FloatArray]:
    """Return the weights, and the offset of each logit that cancels the expected sampling error of its class mean.

    The shrinkage is raised to the fraction of the squared distance between two class means that is sampling error,
    averaged over the pairs of classes, because whitening amplifies that error.
    """

    def solve_weights(shrinkage: float) -> tuple[FloatArray, FloatArray]:
        """Also return the expected squared Mahalanobis norm of each class mean's error."""
        covariance = _estimate_covariance(scatter, int(counts.sum()), shrinkage)
        solution = np.linalg.solve(covariance, np.concatenate([means, errors.factors]).T)
        weights, solved_factors = np.hsplit(solution, [len(means)])
        squared_norms = (errors.factors.T * solved_factors).sum(axis=0)
        return np.ascontiguousarray(weights), np.bincount(errors.labels, squared_norms, len(means))

    weights, squared_errors = solve_weights(min_shrinkage)
    error_fraction = _compute_error_fraction(means @ weights, squared_errors, np.flatnonzero(counts))
    if error_fraction > min_shrinkage:
        weights, squared_errors = solve_weights(error_fraction)
    return weights, squared_errors / 2


def _compute_error_fraction(products: FloatArray, squared_errors: FloatArray, classes: IntArray) -> float:
    """`products` is (classes, classes): the inner products of the whitened class means."""
    if len(classes) < 2:
        return 0.0
    first, second = classes[np.array(np.triu_indices(len(classes), 1))]
    squared_distances = products[first, first] + products[second, second] - 2 * products[first, second]
    pair_errors = squared_errors[first] + squared_errors[second]
    return float(np.mean(pair_errors / np.maximum(squared_distances, pair_errors).clip(min=MIN_RIDGE)))


def _limit_blas_threads() -> AbstractContextManager[object]:
    """Run BLAS on one thread. Idle BLAS threads spin on the pipeline's cores, and one thread sums in a fixed order."""
    limiter: AbstractContextManager[object] = _get_blas_controller().limit(limits=1)
    return limiter


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
