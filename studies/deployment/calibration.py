"""Fitting a recognizer's open-set detector and default thresholds on cross-validated scores."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pipelines.core.class_balance import AccuracyMetric
from pipelines.core.types import Float64Array, ParameterValues
from pipelines.data.body import measure_activity
from pipelines.data.windows import REPETITIONS, WINDOWS, Samples
from pipelines.inference.open_set.calibration import Calibration
from pipelines.inference.open_set.detector import CLARITY, OpenSetDetector, ScoreNormalizer
from pipelines.inference.recognizer import Recognizer
from pipelines.model_settings import PROBE
from studies.ablation.activity import compute_quiet_activity
from studies.deployment.validation import CrossValidation, ScoredSamples

MIN_CORRECT_SAMPLES = 5

MAX_ACTIVITY_SAMPLES = 2000
OCCUPIED_ACTIVITY_PERCENTILE = 0.3
EMPTY_ACTIVITY_PERCENTILE = 99.5

DEFAULT_UNFAMILIAR = 0.011
MIN_UNCLEAR = 0.002
MAX_UNCLEAR: dict[str, float] = {WINDOWS: 0.002, REPETITIONS: 0.04}
"""Higher for repetitions, since one sample is then enough for an event, and many runs are not actions."""
BACKGROUND_UNCLEAR_ALLOWANCE = 0.012
"""Added to that maximum to reject recorded background movement."""
LONG_RUN_UNCLEAR_FACTOR = 6
SYNTHETIC_REJECTION_TARGET = 0.99
BACKGROUND_REJECTION_TARGET = 0.999


def estimate_min_activity(default: float, training_set: Samples, empty_samples: Samples) -> float:
    """Raise `default` towards the activity of the empty scene, but never above that of the quietest actions."""
    if not len(empty_samples):
        return default
    occupied_low = compute_quiet_activity(training_set, OCCUPIED_ACTIVITY_PERCENTILE, MAX_ACTIVITY_SAMPLES)
    empty_activities = measure_activity(empty_samples.subsample(MAX_ACTIVITY_SAMPLES).windows)
    empty_high = float(np.percentile(empty_activities, EMPTY_ACTIVITY_PERCENTILE))
    return max(default, min(occupied_low, (occupied_low + empty_high) / 2))


def calibrate_recognizer(validation: CrossValidation) -> Recognizer:
    """Add a detector and thresholds. With under `MIN_CORRECT_SAMPLES` correct samples, return the model unchanged."""
    recognizer = validation.recognizer
    fold_models = validation.fold_models
    if not fold_models:
        return recognizer
    actions = _concatenate_samples([model.actions for model in fold_models])
    labels = np.concatenate([model.labels for model in fold_models])
    is_correct = actions.logits.argmax(axis=1) == labels
    if is_correct.sum() < MIN_CORRECT_SAMPLES:
        return recognizer
    normalizer = ScoreNormalizer.fit(
        actions.scores[is_correct],
        labels[is_correct],
        len(recognizer.classes),
        is_linear_model=recognizer.model.name == PROBE,
        is_imbalanced=validation.metric == AccuracyMetric.BALANCED,
    )
    calibration = Calibration.fit(actions.logits, _combine_scores(normalizer, actions)[:, CLARITY], labels)
    detector = OpenSetDetector(validation.fit_scorer(), normalizer, calibration)
    return replace(recognizer, detector=detector).with_rules(_choose_thresholds(validation, normalizer))


def _choose_thresholds(validation: CrossValidation, normalizer: ScoreNormalizer) -> ParameterValues:
    max_unclear = MAX_UNCLEAR[validation.recognizer.windowing.kind]
    synthetic = _concatenate_samples([model.synthetic_negatives for model in validation.fold_models])
    background = _concatenate_samples([model.background for model in validation.fold_models])
    synthetic_threshold = _find_clarity_threshold(normalizer, synthetic, SYNTHETIC_REJECTION_TARGET)
    background_threshold = _find_clarity_threshold(normalizer, background, BACKGROUND_REJECTION_TARGET)
    unclear = max(
        min(synthetic_threshold, max_unclear), min(background_threshold, max_unclear + BACKGROUND_UNCLEAR_ALLOWANCE)
    )
    return {
        "events.unclear": round(unclear, 4),
        "events.unclear_if_long": round(LONG_RUN_UNCLEAR_FACTOR * unclear, 4),
        "events.unfamiliar": DEFAULT_UNFAMILIAR,
    }


def _find_clarity_threshold(normalizer: ScoreNormalizer, negatives: ScoredSamples, rejected_fraction: float) -> float:
    """Return the clarity rank that rejects `rejected_fraction` of the negatives, with `MIN_UNCLEAR` as a margin."""
    ranks = normalizer.compute_ranks(_combine_scores(normalizer, negatives))[:, CLARITY]
    return float(np.quantile(ranks, rejected_fraction)) + MIN_UNCLEAR if len(ranks) else MIN_UNCLEAR


def _combine_scores(normalizer: ScoreNormalizer, samples: ScoredSamples) -> Float64Array:
    return normalizer.combine_scores(samples.scores, samples.logits.argmax(axis=1))


def _concatenate_samples(batches: Sequence[ScoredSamples]) -> ScoredSamples:
    return ScoredSamples(
        np.concatenate([batch.logits for batch in batches]), np.concatenate([batch.scores for batch in batches])
    )
