"""Classifying a difference between two scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from studies.ablation.statistics.intervals import Estimate
from studies.ablation.statistics.scores import RAW, Entry, ScoreTable

MARGIN = 0.01
"""The smallest difference in score that matters."""
MIN_SHOWN_GAIN = 0.0005
"""A smaller difference is printed as +0.0 percentage points."""


class Outcome(StrEnum):
    """The values appear in `ablate --json`."""

    HELPS = "helps"
    HURTS = "hurts"
    NEGLIGIBLE = "makes no difference worth having"
    NO_GAIN = "does not help"
    """A gain of `MARGIN` is ruled out, and a loss is neither shown nor ruled out."""
    INCONCLUSIVE = "too few to tell"

    @property
    def label(self) -> str:
        """The short form, for a table."""
        return self.name.lower().replace("_", " ")


@dataclass(frozen=True)
class Comparison:
    """A difference under one stress."""

    outcome: Outcome
    difference: Estimate
    stress: str

    @classmethod
    def from_difference(cls, difference: Estimate, stress: str) -> Self:
        return cls(classify_difference(difference), difference, stress)

    @property
    def is_possible_gain(self) -> bool:
        """Whether the estimate is a gain that more data could confirm."""
        return self.outcome == Outcome.INCONCLUSIVE and self.difference.mean >= MIN_SHOWN_GAIN


def classify_difference(difference: Estimate) -> Outcome:
    if difference.is_above(-MARGIN) and difference.is_below(MARGIN):
        return Outcome.NEGLIGIBLE
    if difference.is_above(0):
        return Outcome.HELPS
    if difference.is_below(0):
        return Outcome.HURTS
    return Outcome.NO_GAIN if difference.is_below(MARGIN) else Outcome.INCONCLUSIVE


def compare_with_raw(table: ScoreTable, stages: str, model: str | None = None) -> Comparison | None:
    """Compare one model's scores, by default the headline's. None for raw input, and for an incomplete entry."""
    difference = table.estimate_difference(stages, model or table.headline_model)
    return None if difference is None else Comparison.from_difference(difference, table.stress)


def list_raw_comparisons(tables: Sequence[ScoreTable], stages: str, model: str | None = None) -> list[Comparison]:
    """Apply `compare_with_raw` under each stress where it is defined."""
    comparisons = [compare_with_raw(table, stages, model) for table in tables if stages != RAW]
    return [comparison for comparison in comparisons if comparison]


def list_entry_comparisons(
    tables: Sequence[ScoreTable], entry: Entry, baseline: Entry, comparison_factor: float = 1
) -> list[Comparison]:
    """Compare two entries under each stress where both are complete."""
    differences = {
        table.stress: table.estimate_entry_difference(entry, baseline, comparison_factor) for table in tables
    }
    return [Comparison.from_difference(difference, stress) for stress, difference in differences.items() if difference]


def select_outcome(comparisons: Sequence[Comparison], outcome: Outcome) -> list[Comparison]:
    return [comparison for comparison in comparisons if comparison.outcome == outcome]


def has_net_gain(comparisons: Sequence[Comparison]) -> bool:
    """Return whether the lower bounds of the significant gains outweigh the means of the significant losses."""
    gains = [comparison.difference.low or 0 for comparison in select_outcome(comparisons, Outcome.HELPS)]
    losses = [comparison.difference.mean for comparison in select_outcome(comparisons, Outcome.HURTS)]
    return sum(gains + losses) > 0
