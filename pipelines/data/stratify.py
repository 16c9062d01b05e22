"""Selection of samples and folds in which a rare class is not lost."""

from collections.abc import Sequence

import numpy as np

from pipelines.core.class_balance import select_by_class
from pipelines.data.folds import Fold
from pipelines.data.windows import Samples


def subsample_by_class(samples: Samples, max_count: int) -> Samples:
    """Return about `max_count` samples in their original order. The largest classes are reduced first."""
    return samples[select_by_class(samples.labels, max_count)]


def select_covering_folds(folds: Sequence[Fold], count: int) -> list[Fold]:
    """Greedily select `count` folds that together validate the most classes. Ties go to the earlier fold.

    A fold validates a class that is in both its training set and its test set.
    """
    remaining = {fold: _find_validated_classes(fold) for fold in folds}
    covered_classes: set[int] = set()
    while remaining and len(folds) - len(remaining) < count:
        best_fold = max(remaining, key=lambda fold: len(remaining[fold] - covered_classes))
        covered_classes |= remaining.pop(best_fold)
    return [fold for fold in folds if fold not in remaining]


def _find_validated_classes(fold: Fold) -> set[int]:
    labels = fold.samples.labels
    return set(np.intersect1d(labels[fold.train], labels[fold.test]).tolist())
