"""How much more data would resolve an inconclusive difference.

A power calculation that takes the observed gain and variance as true gives too few units: the likeliest row was picked
for its high estimate. So this one assumes the gain that is hardest to resolve, which every inconclusive interval
contains, and uses assurance: the power, averaged over the posterior distribution of the variance.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri, ndtr, stdtrit

from pipelines.core.types import FloatArray
from studies.ablation.result import AblationResult
from studies.ablation.statistics.intervals import MIN_FOLDS, MIN_RECORDINGS, StandardError, get_quantile_level
from studies.ablation.statistics.outcomes import MARGIN, Outcome, compare_with_raw
from studies.ablation.statistics.scores import ScoreTable

TARGET_ASSURANCE = 0.8
HARDEST_GAIN = MARGIN / 2
"""As far from a shown gain as from one that is ruled out."""
MAX_GROWTH = 1000
"""The largest multiple of the present data that is considered."""
GROWTH_STEP_COUNT = 100
QUANTILE_LEVELS = (np.arange(12) + 0.5) / 12
"""The midpoint rule's nodes for the expectation over a variance."""
SINGLE_FOLD_SPLITS = ("official", "explicit")


@dataclass(frozen=True)
class _Design:
    """The present experiment, from which a larger one is predicted."""

    true_gain: float
    error: StandardError
    comparison_count: float
    max_degrees_of_freedom: float
    """Finite if the larger experiment has the same number of folds."""
    seed_error: float
    """The part of the standard error that more units do not reduce."""

    def compute_assurance(self, growth: FloatArray) -> FloatArray:
        """Return the probability of a conclusive outcome, for each multiple of the present number of units."""
        # Axes: growth, the true variance, and the variance that the larger experiment observes.
        growth = growth[:, None, None]
        present_degrees = self.error.degrees_of_freedom
        variance = self.error.value**2 * present_degrees / chdtri(present_degrees, QUANTILE_LEVELS[:, None])
        future_variance = variance / growth + self.seed_error**2
        degrees = np.minimum((present_degrees + 1) * growth - 1, self.max_degrees_of_freedom)
        observed_error = np.sqrt(future_variance * chdtri(degrees, QUANTILE_LEVELS) / degrees)
        half_width = stdtrit(degrees, get_quantile_level(self.comparison_count)) * observed_error
        # The outcome is inconclusive if the future mean lies between MARGIN - half_width and half_width.
        bounds = (np.stack([MARGIN - half_width, half_width]) - self.true_gain) / np.sqrt(future_variance)
        inconclusive = ndtr(bounds[1]) - ndtr(bounds[0])
        return np.asarray(1 - np.maximum(inconclusive, 0).mean(axis=(1, 2)))


def estimate_required_count(table: ScoreTable, stages: str, true_gain: float = HARDEST_GAIN) -> int | None:
    """Return how many units the dataset needs to resolve a row's difference from raw input. It exceeds what it has.

    Return None if the outcome is conclusive, if folds remain, if there is no interval, or if no number suffices.
    """
    comparison = compare_with_raw(table, stages)
    differences = table.compute_paired_differences(stages, table.headline_model)
    if comparison is None or differences is None or comparison.outcome != Outcome.INCONCLUSIVE:
        return None
    if describe_remaining_folds(table.result) or not table.units.has_interval:
        return None
    errors = table.units.list_standard_errors(differences)
    has_fixed_folds = not _has_fold_per_unit(table)
    seed_error = table.compute_seed_deviation(table.headline_model) * math.sqrt(2 / table.fold_count)
    design = _Design(
        true_gain=true_gain,
        error=StandardError(max(error.value for error in errors), errors[0].degrees_of_freedom),
        comparison_count=table.count_comparisons(stages),
        max_degrees_of_freedom=table.fold_count - 1 if has_fixed_folds and table.fold_count >= MIN_FOLDS else math.inf,
        seed_error=seed_error if has_fixed_folds else 0.0,
    )
    available_count = count_available_units(table)
    unit_counts = np.geomspace(available_count + 1, MAX_GROWTH * available_count, GROWTH_STEP_COUNT)
    sufficient_counts = unit_counts[design.compute_assurance(unit_counts / available_count) >= TARGET_ASSURANCE]
    return _round_up_to_two_digits(sufficient_counts[0]) if len(sufficient_counts) else None


def count_available_units(table: ScoreTable) -> int:
    """Return the dataset's subjects, directories or recordings, including those that are only trained on."""
    data = table.result.data
    if not table.units.by_subject:
        return len(data.recordings)
    names = data.subjects if table.units.kind == "subject" else data.factors["folder"]
    return len({name for name in names if name})


def describe_remaining_folds(result: AblationResult) -> str | None:
    """Return the advice to run the other folds, or None if every sample has been tested."""
    split = result.split
    finished_count = len(result.folds)
    if finished_count < split.requested_fold_count:
        return f"run the same command again for the rest of its {split.requested_fold_count} folds"
    if finished_count < split.total_fold_count:
        return f"run all {split.total_fold_count} folds with `--folds all`"
    # Results before format 4 lack the fold counts.
    if not split.total_fold_count and finished_count == 1 and _has_untested_recordings(result):
        return "run the other folds with `--folds all`"
    return None


def describe_required_data(table: ScoreTable, stages: str) -> str:
    """Return the advice on what would resolve a row's inconclusive difference from raw input."""
    if advice := describe_remaining_folds(table.result):
        return f"To resolve that, first {advice}."
    units = table.units
    if not units.has_interval:
        return f"An interval needs {MIN_RECORDINGS} test recordings, and there are only {len(units.names)}."
    required_count = estimate_required_count(table, stages)
    option = ", with `--folds all`," if _has_fold_per_unit(table) else ""
    if required_count:
        counts = f"{required_count:,} {units.kind}s in place of {count_available_units(table):,}"
        sentence = f"About {counts}{option} would probably resolve that, whatever the true gain."
    elif table.compute_seed_deviation(table.headline_model) and not _has_fold_per_unit(table):
        sentence = f"More {units.kind}s alone may not resolve that, since training varies too: raise `--seeds`."
    else:
        sentence = f"Even {MAX_GROWTH:,} times as many {units.kind}s may not resolve that."
    difference = table.estimate_difference(stages, table.headline_model)
    confirming_count = difference and estimate_required_count(table, stages, difference.mean)
    if confirming_count and 2 * confirming_count <= (required_count or math.inf):
        sentence += f" If the gain is as large as estimated, about {confirming_count:,} {units.kind}s would."
    return sentence


def _has_fold_per_unit(table: ScoreTable) -> bool:
    """Return whether `--folds all` tests each unit with its own models, so that seed variance averages out too."""
    return table.result.split.kind == table.units.kind and table.units.by_subject


def _has_untested_recordings(result: AblationResult) -> bool:
    tested_recordings = {entry[0] for entry in result.cells[0].counts}
    return result.split.kind not in SINGLE_FOLD_SPLITS and len(tested_recordings) < len(result.data.recordings)


def _round_up_to_two_digits(count: float) -> int:
    step = int(10 ** max(math.floor(math.log10(count)) - 1, 0))
    return math.ceil(round(count / step, 6)) * step
