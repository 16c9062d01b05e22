"""Choosing the row and model to use. The recommendation and `export` both take this choice.

1. A cell is eligible if it finished every fold under every stress, and beats chance on clean samples.
2. Each row is represented by its eligible model with the highest score, averaged over the stresses.
3. The contenders are raw input and the rows with a significant net gain over it.
4. Of those that no other contender beats, a row that hurts nowhere comes first, then the highest average score.
"""

import copy
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from studies.ablation.result import AblationResult, is_same_row
from studies.ablation.statistics.outcomes import (
    Comparison,
    Outcome,
    has_net_gain,
    list_entry_comparisons,
    list_raw_comparisons,
    select_outcome,
)
from studies.ablation.statistics.scores import RAW, Entry, ScoreTable, build_tables_by_stress, get_row_complexity

CELL_COMPARISON_FACTOR = 10
"""Multiplies the Bonferroni divisor of a gain that one model shows and the mean over models does not."""


@dataclass(frozen=True)
class CellSelection:
    stages: str
    model: str
    candidate_count: int
    """The number of complete rows and models from which it was chosen."""
    beats_chance: bool
    """False if no candidate does. The selection is then merely the highest score."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """A row, with its best eligible model."""

    stages: str
    model: str
    tables: Sequence[ScoreTable]

    @property
    def entry(self) -> Entry:
        return self.stages, self.model

    @cached_property
    def score(self) -> float:
        """Of this model, averaged over the stresses."""
        return fmean(table.compute_score(*self.entry) for table in self.tables)

    @cached_property
    def row_score(self) -> float:
        """Of the mean over models, averaged over the stresses. It is 0 if a table has no such mean."""
        if not all(self.stages in table.pooled for table in self.tables):
            return 0.0
        return fmean(table.compute_score(self.stages, table.headline_model) for table in self.tables)

    @cached_property
    def row_comparisons(self) -> list[Comparison]:
        """With raw input, on the mean over models. They are the outcomes that the tables print."""
        return list_raw_comparisons(self.tables, self.stages)

    def beats_cell(self, other: Candidate) -> bool:
        """Return whether it averages higher, and is significantly better under some stress and worse under none."""
        if self.score <= other.score:
            return False
        outcomes = {comparison.outcome for comparison in list_entry_comparisons(self.tables, self.entry, other.entry)}
        return Outcome.HELPS in outcomes and Outcome.HURTS not in outcomes

    def beats_row(self, other: Candidate) -> bool:
        """Apply the test of `beats_cell` to the mean over models. Scoring no lower under any stress suffices too."""
        if not 0 < other.row_score < self.row_score:
            return False
        comparisons = [
            comparison
            for table in self.tables
            for comparison in list_entry_comparisons(
                [table], (self.stages, table.headline_model), (other.stages, table.headline_model)
            )
        ]
        outcomes = {comparison.outcome for comparison in comparisons}
        is_never_lower = all(comparison.difference.mean >= 0 for comparison in comparisons)
        return is_never_lower or (Outcome.HELPS in outcomes and Outcome.HURTS not in outcomes)


class CellRanking:
    """The candidates of one result. `tables` has one table for each stress, with the unperturbed one first."""

    def __init__(self, tables: Sequence[ScoreTable], stages: str | None = None) -> None:
        self.tables = tables
        self.complete_entries = [entry for entry in _list_complete_entries(tables) if is_same_row(entry[0], stages)]
        eligible_entries = [entry for entry in self.complete_entries if tables[0].beats_chance(*entry)]
        self.beats_chance = bool(eligible_entries)
        candidates_by_row = defaultdict(list)
        # The order breaks ties, which identical rows always have.
        for row, model in sorted(eligible_entries or self.complete_entries, key=_get_entry_complexity):
            candidates_by_row[row].append(Candidate(row, model, tables))
        self.candidates = {row: _find_highest(candidates) for row, candidates in candidates_by_row.items()}

    @cached_property
    def helpful_candidates(self) -> list[Candidate]:
        """Those with a significant net gain over raw input: on the mean over models, or else over its best model."""
        return [
            candidate
            for candidate in self.candidates.values()
            if has_net_gain(candidate.row_comparisons) or self._has_cell_gain(candidate)
        ]

    @cached_property
    def chosen(self) -> Candidate | None:
        if not self.candidates:
            return None
        contenders = [*self.helpful_candidates, *([self.candidates[RAW]] if RAW in self.candidates else [])]
        if not contenders or not self.beats_chance:
            return _find_highest(list(self.candidates.values()))

        def compute_penalties(candidate: Candidate) -> tuple[bool, bool, bool, bool, float, float]:
            return (
                any(other.beats_cell(candidate) for other in contenders),
                candidate.stages == RAW,
                any(other.beats_row(candidate) for other in self.helpful_candidates),
                not _helps_and_never_hurts(candidate.row_comparisons),
                -candidate.row_score,
                -candidate.score,
            )

        return min(contenders, key=compute_penalties)

    def _has_cell_gain(self, candidate: Candidate) -> bool:
        raw = self.candidates.get(RAW)
        model_count = len(self.tables[0].models)
        if raw is None or model_count == 1 or candidate.score <= raw.score:
            return False
        comparison_factor = CELL_COMPARISON_FACTOR * model_count
        return has_net_gain(list_entry_comparisons(self.tables, candidate.entry, raw.entry, comparison_factor))


def select_cell(
    result: AblationResult, stages: str | None = None, models: Collection[str] | None = None
) -> CellSelection | None:
    """Choose among the cells of the row `stages` and of `models`. By default that is the recommended cell.

    Return None if no matching cell finished every fold under every stress.
    """
    if models is not None:
        cells = [cell for cell in result.cells if cell.model in models]
        failures = [failure for failure in result.failures if failure.model in models]
        result = copy.replace(result, cells=cells, failures=failures)
    if not result.cells:
        return None
    ranking = CellRanking(build_tables_by_stress(result), stages)
    if ranking.chosen is None:
        return None
    return CellSelection(*ranking.chosen.entry, len(ranking.complete_entries), ranking.beats_chance)


def _list_complete_entries(tables: Sequence[ScoreTable]) -> list[Entry]:
    # A stress under which every cell failed has no table.
    if {failure.stress for failure in tables[0].result.failures} - {table.stress for table in tables}:
        return []
    return [entry for entry in tables[0].entries if all(table.is_complete(*entry) for table in tables)]


def _find_highest(candidates: Sequence[Candidate]) -> Candidate:
    return max(candidates, key=lambda candidate: candidate.score)


def _helps_and_never_hurts(comparisons: Sequence[Comparison]) -> bool:
    return bool(select_outcome(comparisons, Outcome.HELPS)) and not select_outcome(comparisons, Outcome.HURTS)


def _get_entry_complexity(entry: Entry) -> int:
    return get_row_complexity(entry[0])
