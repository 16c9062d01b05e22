"""The confusion matrix of one entry, from the cells' counts."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pipelines.core.types import FloatArray
from studies.ablation.statistics.counts import stack_counts
from studies.ablation.statistics.scores import ScoreTable

TOP_CONFUSION_COUNT = 3


@dataclass(frozen=True, eq=False)
class ConfusionMatrix:
    """Its metrics equal scikit-learn's, whose import would slow down every report."""

    stages: str
    model: str
    counts: FloatArray
    """(true class, predicted class): test samples, summed over folds and averaged over seeds."""

    @classmethod
    def from_scores(cls, table: ScoreTable, stages: str, model: str, class_count: int) -> Self:
        _, true_classes, predicted_classes, sample_counts = stack_counts(table.list_scored_cells(stages, model))
        counts = np.zeros((class_count, class_count))
        np.add.at(counts, (true_classes, predicted_classes), sample_counts)
        return cls(stages, model, counts)

    @property
    def fractions(self) -> FloatArray:
        """The counts, normalized so that each tested class's row sums to 1."""
        return np.nan_to_num(_divide_or_nan(self.counts, self.counts.sum(axis=1, keepdims=True)))

    @property
    def recall(self) -> FloatArray:
        """By class. NaN for one that was not tested."""
        return _divide_or_nan(self.counts.diagonal(), self.counts.sum(axis=1))

    @property
    def precision(self) -> FloatArray:
        """By class. NaN for one that was never predicted."""
        return _divide_or_nan(self.counts.diagonal(), self.counts.sum(axis=0))

    def list_top_confusions(self) -> list[tuple[int, int, float]]:
        """Return the largest off-diagonal entries as (true class, predicted class, fraction)."""
        confusions = [
            (true_class, predicted_class, float(fraction))
            for (true_class, predicted_class), fraction in np.ndenumerate(self.fractions)
            if true_class != predicted_class and fraction
        ]
        return sorted(confusions, key=lambda confusion: -confusion[2])[:TOP_CONFUSION_COUNT]


def _divide_or_nan(numerator: FloatArray, denominator: FloatArray) -> FloatArray:
    return numerator / np.where(denominator > 0, denominator, np.nan)
