"""Confidence intervals over independent units. Overlapping windows are dependent, but subjects and recordings are not.

With scores x, weights w and the weighted mean m, let m(i) be the mean without unit i. Then

    se² = (n − 1) / n · Σ (m(i) − mean of the m(i))²        the jackknife
    df  = (Σ w)² / Σ w² − 1                                 Kish's effective sample size, minus one

and the interval is m ± t(df) · se. With equal weights, as subjects have, that is exactly Student's interval.

For balanced accuracy, m is the mean over classes of each class's weighted mean recall, over the units that have the
class. A rare class may be in few units, so df is then at most the Welch–Satterthwaite value over the classes.

The units of one fold are scored by the same trained models, so they share those models' seed variance. If a fold has
several units, the interval is therefore also computed over whole folds, and the wider one is used.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
from scipy.special import expit, logit, stdtrit

from pipelines.core.class_balance import AccuracyMetric
from pipelines.core.types import FloatArray, IntArray

CONFIDENCE = 0.95
MIN_SUBJECTS = 3
MIN_RECORDINGS = 5
MIN_FOLDS = 3

type UnitKind = Literal["subject", "folder", "recording"]
type UnitScores = FloatArray
"""(units,) accuracies, or for balanced accuracy (units, classes) recalls. A difference of two has the same shape."""


@dataclass(frozen=True)
class Estimate:
    """A mean with its confidence interval. The bounds are None if there are too few units."""

    mean: float
    low: float | None = None
    high: float | None = None

    def is_above(self, value: float) -> bool:
        return self.low is not None and self.low > value

    def is_below(self, value: float) -> bool:
        return self.high is not None and self.high < value


@dataclass(frozen=True)
class StandardError:
    value: float
    degrees_of_freedom: float

    def compute_half_width(self, comparison_count: float) -> float:
        return float(stdtrit(self.degrees_of_freedom, get_quantile_level(comparison_count)) * self.value)


@dataclass(frozen=True, eq=False)
class Units:
    """The tested subjects, or the tested recordings if subjects are too few, unknown or also trained on."""

    kind: UnitKind
    names: list[str]
    members: IntArray
    """(recordings,): each recording's unit, or `len(names)` if it was not tested."""
    sample_counts: FloatArray
    """(units,): test samples."""
    folds: IntArray | None = None
    """(units,): the fold that tested most of each unit's samples."""
    class_counts: FloatArray | None = None
    """(units, tested classes): test samples. Given only if the metric is balanced accuracy."""

    @classmethod
    def from_recordings(
        cls,
        recordings: Sequence[str],
        subjects: Sequence[str | None],
        sample_counts: FloatArray,
        kind: UnitKind = "subject",
        duplicate_groups: Sequence[int] = (),
    ) -> Self:
        """Group the tested recordings into units. Each sequence has one entry for each recording."""
        tested = np.flatnonzero(sample_counts).tolist()
        keys: list[Hashable] = [subjects[recording] for recording in tested]
        labels = [str(key) for key in keys]
        if not all(keys) or len(set(keys)) < MIN_SUBJECTS:
            kind = "recording"
            keys = [duplicate_groups[recording] if duplicate_groups else recording for recording in tested]
            labels = [recordings[recording] for recording in tested]
        name_by_key: dict[Hashable, str] = {}
        for key, label in zip(keys, labels, strict=True):
            name_by_key.setdefault(key, label)
        index_by_key = {key: index for index, key in enumerate(name_by_key)}
        members = np.full(len(recordings), len(index_by_key))
        members[tested] = [index_by_key[key] for key in keys]
        return cls(kind, list(name_by_key.values()), members, sum_by_index(members[tested], sample_counts[tested]))

    @property
    def metric(self) -> AccuracyMetric:
        return AccuracyMetric.PLAIN if self.class_counts is None else AccuracyMetric.BALANCED

    @property
    def by_subject(self) -> bool:
        """Whether the units are subjects, or directories that stand for subjects."""
        return self.kind != "recording"

    @property
    def has_interval(self) -> bool:
        return self.by_subject or len(self.names) >= MIN_RECORDINGS

    @property
    def _counts(self) -> FloatArray:
        """(units, strata): test samples. The strata are the classes, and plain accuracy has a single one."""
        return self.sample_counts[:, None] if self.class_counts is None else self.class_counts

    @cached_property
    def _weights(self) -> FloatArray:
        """(units, strata): within a stratum, subjects count equally, and recordings by their samples."""
        return (self._counts > 0).astype(np.float64) if self.by_subject else self._counts

    @property
    def _resolution(self) -> float:
        """The change of the score if one sample of the smallest stratum is classified differently."""
        stratum_counts = self._counts.sum(axis=0)
        return float(1 / (len(stratum_counts) * stratum_counts.min()))

    def sum_by_unit(self, values_by_recording: FloatArray) -> FloatArray:
        return sum_by_index(self.members, values_by_recording)[: len(self.names)]

    def compute_mean(self, scores: UnitScores) -> float:
        weights = self._weights
        return float(np.mean((weights * scores.reshape(weights.shape)).sum(axis=0) / weights.sum(axis=0)))

    def compute_unit_means(self, scores: UnitScores) -> FloatArray:
        """Return (units,): each unit's own score, over the classes that it has."""
        return np.asarray(np.mean(scores.reshape(self._counts.shape), axis=1, where=self._counts > 0))

    def estimate(self, scores: UnitScores, comparison_count: float = 1, seed_error: float = 0.0) -> Estimate:
        """Estimate the mean of the units' scores, with a Bonferroni correction for `comparison_count`.

        `seed_error` is the standard error that is due to the training seed, if the folds are too few to show it.
        """
        mean = self.compute_mean(scores)
        if not self.has_interval:
            return Estimate(mean)
        errors = self.list_standard_errors(scores, seed_error)
        half_width = max(error.compute_half_width(comparison_count) for error in errors)
        return Estimate(mean, max(mean - half_width, -1.0), min(mean + half_width, 1.0))

    def estimate_accuracy(self, scores: UnitScores) -> Estimate:
        """Estimate a mean that lies between 0 and 1."""
        estimate = self.estimate(scores)
        if estimate.low is None or estimate.high is None:
            return estimate
        mean = estimate.mean
        low = estimate.low
        high = estimate.high
        if not self.by_subject and 0 < mean < 1:
            # Most recordings score near 100%, and a few far below. The logit scale allows for that skew.
            logit_half_width = (mean - low) / max(mean * (1 - mean), self._resolution)
            low = min(low, float(expit(logit(mean) - logit_half_width)))
            high = max(high, float(expit(logit(mean) + logit_half_width)))
        return Estimate(mean, max(low, 0.0), high)

    def list_standard_errors(self, scores: UnitScores, seed_error: float = 0.0) -> list[StandardError]:
        """Return the mean's standard error over units, then that over folds if a fold has several units."""
        weights = self._weights
        weighted_scores = weights * scores.reshape(weights.shape)
        errors = [self._compute_jackknife_error(weighted_scores, weights, seed_error)]
        if self.folds is not None:
            is_in_fold = np.unique(self.folds)[:, None] == self.folds
            if MIN_FOLDS <= len(is_in_fold) < len(scores):
                errors.append(self._compute_jackknife_error(is_in_fold @ weighted_scores, is_in_fold @ weights, 0.0))
        return errors

    def _compute_jackknife_error(
        self, weighted_scores: FloatArray, weights: FloatArray, seed_error: float
    ) -> StandardError:
        """Both arrays are (units or folds, strata). Without its only unit, a stratum is omitted from the mean."""
        total_scores = weighted_scores.sum(axis=0)
        total_weights = weights.sum(axis=0)
        remaining_weights = total_weights - weights
        has_other_units = remaining_weights > 0
        stratum_means = (total_scores - weighted_scores) / np.where(has_other_units, remaining_weights, 1)
        leave_one_out_means = np.mean(stratum_means, axis=1, where=has_other_units)
        value = np.sqrt((len(weights) - 1) * leave_one_out_means.var() + seed_error**2)

        degrees_of_freedom = _count_degrees_of_freedom((weights / total_weights).sum(axis=1))
        variances = np.sum((stratum_means - total_scores / total_weights) ** 2, axis=0, where=has_other_units)
        if len(variances) > 1 and variances.sum() > np.finfo(float).eps:
            pooled_degrees = variances.sum() ** 2 / (variances**2 / _count_degrees_of_freedom(weights)).sum()
            degrees_of_freedom = np.minimum(degrees_of_freedom, pooled_degrees)
        # Units that agree by chance cannot resolve the mean to less than one sample.
        return StandardError(max(float(value), self._resolution), float(degrees_of_freedom))

    def describe(self) -> str:
        count = len(self.names)
        intervals = f"{CONFIDENCE:.0%} intervals"
        if self.by_subject:
            sentence = f"{self.metric.capitalize()} is the mean over {count} tested {self.kind}s"
            sentence += f", with {intervals} over them."
        elif self.has_interval:
            sentence = f"The {intervals} are over {count} recordings, and hold for these subjects only."
        else:
            sentence = f"Too few test recordings for any interval: {count}, and {MIN_RECORDINGS} are needed."
        if self.metric == AccuracyMetric.PLAIN:
            return sentence
        return f"The classes are imbalanced, so scores are {self.metric}: the mean recall of the classes. {sentence}"


def sum_by_index(indices: IntArray, values: FloatArray, min_length: int = 0) -> FloatArray:
    """Return the sum of `values` for each index."""
    return np.bincount(indices, values, min_length).astype(np.float64, copy=False)


def get_quantile_level(comparison_count: float) -> float:
    """Return the upper quantile of a two-sided interval, with a Bonferroni correction."""
    return 1 - (1 - CONFIDENCE) / (2 * comparison_count)


def _count_degrees_of_freedom(weights: FloatArray) -> FloatArray:
    """Return Kish's effective sample size minus one, along the first axis."""
    return np.asarray(np.maximum(weights.sum(axis=0) ** 2 / (weights**2).sum(axis=0) - 1, 1))
