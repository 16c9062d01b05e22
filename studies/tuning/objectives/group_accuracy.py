"""The accuracy of each validation group, plain or balanced."""

from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from pipelines.core.class_balance import AccuracyMetric
from pipelines.core.types import BoolArray, IntArray
from studies.tuning.schema import GroupScores


@dataclass(frozen=True)
class GroupAccuracies:
    """Accumulates the predictions on validation groups.

    For balanced accuracy, a class that a group lacks counts there with its mean recall in the groups that have it. The
    mean over the groups then weights every class equally, however few groups have it.
    """

    metric: AccuracyMetric
    _accuracies: GroupScores = field(default_factory=dict, init=False)
    _recalls: dict[str, dict[int, float]] = field(default_factory=dict, init=False)
    """By group and by class."""

    def add_group(self, name: str, labels: IntArray, is_correct: BoolArray) -> None:
        self._accuracies[name] = float(np.mean(is_correct))
        if self.metric == AccuracyMetric.BALANCED:
            classes = np.unique(labels).tolist()
            self._recalls[name] = {label: float(np.mean(is_correct[labels == label])) for label in classes}

    def compute_scores(self) -> GroupScores:
        """Return the score of each group that has been added."""
        if self.metric == AccuracyMetric.PLAIN:
            return dict(self._accuracies)
        groups = self._recalls.values()
        classes = {label for recalls in groups for label in recalls}
        mean_recalls = {label: fmean(recalls[label] for recalls in groups if label in recalls) for label in classes}
        return {name: fmean((mean_recalls | recalls).values()) for name, recalls in self._recalls.items()}
