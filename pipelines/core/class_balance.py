"""The rule that decides whether classes are imbalanced, and the metric and weights that follow from it."""

from collections.abc import Sequence
from enum import StrEnum

import numpy as np

from pipelines.core.types import BoolArray, Float64Array, FloatArray, Int64Array, IntArray

MAX_BALANCED_RATIO = 3
"""Classes are imbalanced if the largest has over this many times the samples of the smallest."""
BALANCING_VERSION = 1
"""Part of the cache keys of imbalanced training sets only. Increment it when they are trained or scored differently."""


class AccuracyMetric(StrEnum):
    """How predictions are scored. The value is the name that is shown to users."""

    PLAIN = "accuracy"
    BALANCED = "balanced accuracy"
    """The mean recall of the classes that have samples."""


def is_imbalanced(class_counts: IntArray | FloatArray | Sequence[int]) -> bool:
    """Return whether the sample counts by class exceed MAX_BALANCED_RATIO. Classes without samples are ignored."""
    counts = np.asarray(class_counts)
    counts = counts[counts > 0]
    return bool(len(counts) and counts.max() > MAX_BALANCED_RATIO * counts.min())


def choose_metric(class_counts: IntArray | FloatArray | Sequence[int]) -> AccuracyMetric:
    return AccuracyMetric.BALANCED if is_imbalanced(class_counts) else AccuracyMetric.PLAIN


def choose_metric_for_labels(labels: IntArray) -> AccuracyMetric:
    return choose_metric(_count_classes(labels))


def has_imbalanced_labels(labels: IntArray) -> bool:
    """Apply `is_imbalanced` to class indices."""
    return is_imbalanced(_count_classes(labels))


def _count_classes(labels: IntArray) -> IntArray:
    """Count the samples by class index. A negative label marks an unlabelled sample."""
    return np.bincount(labels[labels >= 0])


def compute_balanced_weights(labels: IntArray) -> Float64Array:
    """Return a weight for each label, with a mean of 1 and the same sum for every class that occurs."""
    counts = np.bincount(labels)
    return len(labels) / (np.count_nonzero(counts) * counts[labels])


def compute_accuracy(labels: IntArray, is_correct: BoolArray, metric: AccuracyMetric) -> float:
    weights = compute_balanced_weights(labels) if metric == AccuracyMetric.BALANCED else None
    return float(np.average(is_correct, weights=weights))


def select_by_class(labels: IntArray, max_count: int) -> Int64Array:
    """Return at most `max_count` ascending indices into `labels`, or one for each class if that is more.

    Each class gets an equal quota of evenly spaced indices. The quota that a small class leaves goes to larger ones.
    """
    class_indices = sorted((np.flatnonzero(labels == label) for label in np.unique(labels)), key=len)
    is_selected = np.zeros(len(labels), np.bool_)
    for rank, indices in enumerate(class_indices):
        quota = (max_count - int(is_selected.sum())) // (len(class_indices) - rank)
        positions = np.linspace(0, len(indices) - 1, min(len(indices), max(quota, 1)))
        is_selected[indices[positions.round().astype(np.int64)]] = True
    return np.flatnonzero(is_selected)
