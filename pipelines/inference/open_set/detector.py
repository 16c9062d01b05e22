"""The open-set detector. It ranks a sample among the correctly classified validation samples.

A threshold on that rank is therefore the fraction of known actions that it rejects.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from pipelines.core.types import BoolArray, Float32Array, Float64Array, FloatArray, IntArray
from pipelines.inference.open_set.calibration import Calibration
from pipelines.inference.open_set.scorer import EMPTY_SCENE_MARGIN, MODEL_MARGIN, OpenSetScorer

CLARITY = 0
FAMILIARITY = 1
SCORE_WEIGHTS = np.array([[0, 0, 1, 1, 2, 0], [1, 1, 0, 1, 1, 0]], np.float64).T
"""(scores, 2). Clarity combines the margins, and familiarity includes the distances."""
QUANTILE_COUNT = 1001
PRIOR_SAMPLE_COUNT = 5
"""Copies of the overall median that are added to each class, so that a rare class has a stable median."""


@dataclass(frozen=True, eq=False)
class ScoreNormalizer:
    """The distribution of the scorer's outputs on validation samples."""

    medians: Float64Array
    """(classes, scores)."""
    scales: Float64Array
    """(scores,): the distance from the median down to the 10th percentile."""
    weights: Float64Array
    """(scores, 2)."""
    quantiles: Float64Array
    """(2, QUANTILE_COUNT): of clarity and of familiarity."""

    @classmethod
    def fit(
        cls,
        scores: Float64Array,
        labels: IntArray,
        class_count: int,
        is_linear_model: bool,
        is_imbalanced: bool = False,
    ) -> Self:
        """With `is_imbalanced`, the prior does not raise a class's median. A rare class scores low on every margin."""
        weights = SCORE_WEIGHTS.copy()
        if is_linear_model:
            # A linear model's margin grows with the distance from its training set, so it is no evidence.
            weights[MODEL_MARGIN] = 0
        prior = np.tile(np.median(scores, axis=0), (PRIOR_SAMPLE_COUNT, 1))
        medians = np.array([np.median([*scores[labels == label], *prior], axis=0) for label in range(class_count)])
        for label in np.unique(labels) if is_imbalanced else ():
            medians[label] = np.minimum(medians[label], np.median(scores[labels == label], axis=0))
        scales = np.maximum(-np.percentile(scores - medians[labels], 10, axis=0), 1e-6)
        combined = cls(medians, scales, weights, np.empty(0)).combine_scores(scores, labels)
        quantiles = np.quantile(combined, np.linspace(0, 1, QUANTILE_COUNT), axis=0).T.copy()
        return cls(medians, scales, weights, quantiles)

    def combine_scores(self, scores: Float64Array, predicted: IntArray) -> Float64Array:
        """Return the (samples, 2) clarity and familiarity. A NaN score gives -inf for both."""
        combined: Float64Array = np.fmax((scores - self.medians[predicted]) / self.scales @ self.weights, -np.inf)
        return combined

    def compute_ranks(self, combined: Float64Array) -> Float64Array:
        """Return the (samples, 2) fractions of validation samples with a lower clarity and a lower familiarity."""
        indices = [row.searchsorted(values) for row, values in zip(self.quantiles, combined.T, strict=True)]
        ranks: Float64Array = np.array(indices).T / QUANTILE_COUNT
        return ranks


class DetectorOutput(NamedTuple):
    probabilities: FloatArray
    """(samples, classes)."""
    ranks: Float64Array
    """(samples, 2): of clarity and familiarity, from 0 to 1."""
    is_empty_scene: BoolArray


@dataclass(frozen=True, eq=False)
class OpenSetDetector:
    scorer: OpenSetScorer
    normalizer: ScoreNormalizer
    calibration: Calibration

    def __call__(self, features: Float32Array, logits: FloatArray) -> DetectorOutput:
        scores = self.scorer(features, logits)
        combined = self.normalizer.combine_scores(scores, logits.argmax(axis=1))
        return DetectorOutput(
            self.calibration(logits, combined[:, CLARITY]),
            self.normalizer.compute_ranks(combined),
            scores[:, EMPTY_SCENE_MARGIN] > 0,
        )
