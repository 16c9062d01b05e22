"""Decision thresholds for classes that a network fits but does not recognize in validation.

A network memorizes a class of a few recordings, and gives new samples of it only slightly higher logits than other
samples. Its own training samples then say nothing about the threshold, so that is fitted on the validation group.
"""

from typing import NamedTuple

import numpy as np

from pipelines.core.types import Float32Array, FloatArray, IntArray

MIN_VALIDATION_RECALL = 0.25
MIN_SEPARATION = 0.1
"""In standard deviations. It keeps a threshold finite where validation shows no separation."""
MIN_MARGIN_STD = 1e-6


class LabelledLogits(NamedTuple):
    logits: FloatArray
    """(rows, classes)."""
    labels: IntArray

    def compute_margins(self, label: int) -> tuple[FloatArray, FloatArray]:
        """Return the logit of `label` less the highest other one, for the rows of that class and for the others."""
        margins = self.logits[:, label] - np.delete(self.logits, label, axis=1).max(axis=1)
        return margins[self.labels == label], margins[self.labels != label]


def find_unlearned_classes(validation: LabelledLogits, fit_labels: IntArray) -> list[int]:
    """Return the classes of `fit_labels` whose validation recall is below MIN_VALIDATION_RECALL."""
    predicted = validation.logits.argmax(axis=1)
    return [
        label
        for label in np.intersect1d(validation.labels, fit_labels).tolist()
        if np.mean(predicted[validation.labels == label] == label) < MIN_VALIDATION_RECALL
    ]


def fit_logit_offsets(validation: LabelledLogits, training: LabelledLogits, classes: list[int]) -> Float32Array:
    """Return a nonnegative offset for each logit, which is 0 except for `classes`.

    A threshold maximizes balanced accuracy for normally distributed margins of equal variance. `validation` comes from
    the first training phase, so the threshold is carried over to the final network in standard deviations of the
    other classes' margins, which that network gives in `training`.
    """
    offsets = np.zeros(training.logits.shape[1], np.float32)
    other_class_count = len(np.unique(training.labels)) - 1
    for label in classes:
        positives, negatives = validation.compute_margins(label)
        _, training_negatives = training.compute_margins(label)
        if not len(negatives):
            continue
        deviation = max(float(negatives.std()), MIN_MARGIN_STD)
        separation = max(float(positives.mean() - negatives.mean()) / deviation, MIN_SEPARATION)
        threshold = separation / 2 + np.log(other_class_count) / separation
        offsets[label] = np.fmax(-(training_negatives.mean() + threshold * training_negatives.std()), 0)
    return offsets
