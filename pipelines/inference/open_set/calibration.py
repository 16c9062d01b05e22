"""Calibration of logits into probabilities that match the observed accuracy."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pipelines.classifiers.base import softmax
from pipelines.core.kernels import kernel
from pipelines.core.types import Float64Array, FloatArray, IntArray

LOG_TEMPERATURES = np.arange(-3, 10, 0.1)
EPSILON = 1e-6
MIN_CLARITY = -20.0


@dataclass(frozen=True, eq=False)
class Calibration:
    """Temperature scaling, followed by a logistic regression for the probability of the predicted class.

    The regression reads that class's log odds and the sample's clarity. The predicted class never changes.
    """

    temperature: Float64Array
    """A scalar."""
    coefficients: Float64Array
    """(3,): the weights of the log odds and of the clarity, and the bias."""

    def __call__(self, logits: FloatArray, clarity: FloatArray) -> Float64Array:
        """Return the (samples, classes) probabilities."""
        return _calibrate_logits(
            logits.astype(np.float64), np.ascontiguousarray(clarity), float(self.temperature), self.coefficients
        )

    @classmethod
    def fit(cls, logits: FloatArray, clarity: FloatArray, labels: IntArray) -> Self:
        """Fit on validation samples. Targets are smoothed as in Platt's method, so no probability reaches 1."""
        from sklearn.linear_model import LogisticRegression

        class_count = logits.shape[1]
        smoothing = 1 / (len(labels) + 2)
        targets = (1 - smoothing) * np.eye(class_count)[labels] + smoothing / class_count

        # The Brier score is bounded, so a few wrong labels affect it less than they would the likelihood.
        def compute_brier_score(temperature: float) -> float:
            return float(np.square(softmax(logits / temperature) - targets).sum())

        temperature = min(np.exp(LOG_TEMPERATURES), key=compute_brier_score)
        log_odds = _compute_log_odds(softmax(logits / temperature).max(axis=1))
        inputs = np.column_stack([log_odds, np.fmax(clarity, MIN_CLARITY)])
        # A soft target is expressed as one positive and one negative sample, with complementary weights.
        correct_weights = np.where(logits.argmax(axis=1) == labels, 1 - smoothing, smoothing)
        weights = np.append(correct_weights, 1 - correct_weights)
        outcomes = np.repeat([1, 0], len(labels))
        regression = LogisticRegression().fit(np.tile(inputs, (2, 1)), outcomes, weights)
        return cls(np.array(temperature), np.append(regression.coef_, regression.intercept_))


@kernel
def _calibrate_logits(
    logits: Float64Array, clarity: FloatArray, temperature: float, coefficients: Float64Array
) -> Float64Array:
    """Set the predicted class's probability, and divide the remainder among the others in their softmax proportions."""
    probabilities = np.empty_like(logits)
    for sample in range(len(logits)):
        predicted = logits[sample].argmax()
        proportions = np.exp((logits[sample] - logits[sample, predicted]) / temperature)
        log_odds = _compute_log_odds(1 / proportions.sum())
        clipped_clarity = np.fmax(clarity[sample], MIN_CLARITY)
        proportions += EPSILON**2 * proportions.sum()
        proportions[predicted] = 0
        proportions /= proportions.sum()
        confidence = 1 / (1 + np.exp(-log_odds * coefficients[0] - clipped_clarity * coefficients[1] - coefficients[2]))
        # The lower bound keeps the predicted class above the second most probable one.
        confidence = max(confidence, proportions.max() / (1 + proportions.max()) + EPSILON)
        probabilities[sample] = proportions * (1 - confidence)
        probabilities[sample, predicted] = confidence
    return probabilities


@kernel
def _compute_log_odds(probability: float | FloatArray) -> float | FloatArray:
    return np.log((probability + 1e-3) / (1 - probability + 1e-3))
