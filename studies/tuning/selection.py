"""The rules for when a trial is good enough to replace the baseline."""

from collections.abc import Sequence

import numpy as np

from studies.tuning.schema import Score

SHIFT_STRESS = "shift:2"
"""Moves the subject by 0.6 to 2 m."""
REGRESSION_TOLERANCE = 0.005
SHIFT_REGRESSION_TOLERANCE = 0.02
"""The shift is meant to catch a pipeline that depends on the subject's position, which loses far more than this."""
REGRESSION_WEIGHT = 10
MIN_STANDARD_ERRORS = 2


def compute_regressions(score: Score, baseline: Score) -> dict[str, float]:
    """Return, for each stress under which accuracy is below the baseline's, the loss in excess of the tolerance."""
    accuracies = score.mean_by_stress
    regressions = {}
    for stress, baseline_accuracy in baseline.mean_by_stress.items():
        tolerance = SHIFT_REGRESSION_TOLERANCE if stress == SHIFT_STRESS else REGRESSION_TOLERANCE
        excess_loss = baseline_accuracy - accuracies[stress] - tolerance
        if excess_loss > 0:
            regressions[stress] = excess_loss
    return regressions


def compute_penalized_value(score: Score, baselines: Sequence[Score]) -> float:
    """Subtract a penalty for regressions, so that the sampler does not trade accuracy between stresses."""
    if not baselines:
        return score.value
    regressions = [compute_regressions(score, baseline) for baseline in baselines]
    total_loss = sum(max(losses.get(stress, 0.0) for losses in regressions) for stress in score.groups_by_stress)
    value = score.value - REGRESSION_WEIGHT * total_loss
    # A monotonic map to values above -1, so that very poor trials do not flatten the dashboard's charts.
    return value / (1 - min(value, 0))


def is_significant(gains: Sequence[float], min_gain: float) -> bool:
    """Return whether the mean of the groups' gains exceeds both `min_gain` and two standard errors."""
    standard_error = np.std(gains, ddof=1) / np.sqrt(len(gains)) if len(gains) > 1 else 0.0
    return bool(np.mean(gains) > max(min_gain, MIN_STANDARD_ERRORS * standard_error))
