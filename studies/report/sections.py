"""The content of an ablation's report, which every output format reads. Statistics are computed on first use."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import isfinite

from pipelines.core.errors import InputError
from studies.ablation.result import AblationResult, StudyHistory, is_same_row
from studies.ablation.statistics.confusion import ConfusionMatrix
from studies.ablation.statistics.effects import estimate_effects
from studies.ablation.statistics.intervals import Estimate
from studies.ablation.statistics.model_ranking import RankedModel, rank_models
from studies.ablation.statistics.recommendation import Recommendation, recommend
from studies.ablation.statistics.scores import RAW, Entry, ScoreTable, build_tables_by_factor, build_tables_by_stress
from studies.ablation.statistics.selection import select_cell
from studies.ablation.statistics.verdict import Verdict, build_verdict

type FactorSeries = dict[str, dict[str, Estimate | None]]
"""Scores by the series' label, then by the factor's value."""


@dataclass(frozen=True, eq=False)
class StressSection:
    """The scores under one stress."""

    result: AblationResult
    scores: ScoreTable
    stages: str
    """With `model`, the entry that is shown in detail under every stress. It may have no scores under this one."""
    model: str

    @cached_property
    def verdict(self) -> Verdict:
        return build_verdict(self.scores)

    @cached_property
    def differences(self) -> dict[str, Estimate]:
        """From raw input, by row."""
        model = self.scores.headline_model
        estimates = {stages: self.scores.estimate_difference(stages, model) for stages in self.scores.rows}
        return {stages: estimate for stages, estimate in estimates.items() if estimate}

    @cached_property
    def effects(self) -> dict[str, Estimate]:
        return estimate_effects(self.scores, self.scores.headline_model)

    @cached_property
    def ranked_models(self) -> list[RankedModel]:
        return rank_models(self.scores, self.stages, self.model)

    @property
    def reference_model(self) -> str:
        """The model from which `model_differences` are measured: `model`, unless it did not complete the row."""
        return next((ranked.model for ranked in self.ranked_models if not ranked.difference), self.model)

    @property
    def model_differences(self) -> dict[str, Estimate]:
        return {ranked.model: ranked.difference for ranked in self.ranked_models if ranked.difference}

    @property
    def has_costs(self) -> bool:
        """Whether any row other than raw input has complete scores."""
        return bool(self.scores.pooled.keys() - {RAW})

    @cached_property
    def factor_scores(self) -> dict[str, dict[str, ScoreTable]]:
        """By factor, then by value. A factor with no tested value is omitted."""
        factors = self.result.breakdown_factors
        tables = {factor: build_tables_by_factor(self.result, self.scores.stress, factor) for factor in factors}
        return {factor: tables_by_value for factor, tables_by_value in tables.items() if tables_by_value}

    @property
    def factor_series(self) -> dict[str, FactorSeries]:
        """By factor: the detailed entry, and raw input with the same model. Empty if neither has scores."""
        rows = [row for row in dict.fromkeys([self.stages, RAW]) if (row, self.model) in self.scores.entries]
        return {
            factor: {
                f"{row} with {self.model}": {
                    value: scores.estimate_score(row, self.model) for value, scores in tables_by_value.items()
                }
                for row in rows
            }
            for factor, tables_by_value in self.factor_scores.items()
            if rows
        }

    @cached_property
    def confusion(self) -> ConfusionMatrix | None:
        """Of the detailed entry. None if it has no scores under this stress."""
        if (self.stages, self.model) not in self.scores.entries:
            return None
        return self.compute_confusion(self.stages, self.model)

    def compute_confusion(self, stages: str, model: str) -> ConfusionMatrix:
        return ConfusionMatrix.from_scores(self.scores, stages, model, len(self.result.data.classes))


@dataclass(frozen=True, eq=False)
class AblationReport:
    result: AblationResult
    recommendation: Recommendation
    sections: list[StressSection]
    """The section without stress comes first."""
    has_requested_cell: bool
    """Whether `stages` or `model` named the detailed entry."""

    @property
    def histories(self) -> dict[str, list[StudyHistory]]:
        """Each study's folds, by its title. A study in which no trial has a finite value is omitted."""
        histories: dict[str, list[StudyHistory]] = {}
        for history in self.result.histories:
            if any(map(isfinite, history.values)):
                # The window study's title has no objective, so it still ends in its fold.
                histories.setdefault(history.title.partition(", fold ")[0], []).append(history)
        return histories


def build_report(result: AblationResult, stages: str | None = None, model: str | None = None) -> AblationReport:
    """Arrange a result for output. `stages` and `model` choose the cell that is shown in detail under every stress."""
    tables = build_tables_by_stress(result)
    recommendation = recommend(result, tables)
    has_requested_cell = stages is not None or model is not None
    if recommendation.stages and recommendation.model and not has_requested_cell:
        entry = (recommendation.stages, recommendation.model)
    else:
        entry = _select_entry(result, tables, stages, model)
    sections = [StressSection(result, scores, *entry) for scores in tables]
    return AblationReport(result, recommendation, sections, has_requested_cell)


def _select_entry(result: AblationResult, tables: Sequence[ScoreTable], stages: str | None, model: str | None) -> Entry:
    """Return the cell that `export` takes for these arguments, or else the first incomplete one that matches them."""
    if selection := select_cell(result, stages, None if model is None else [model]):
        return selection.stages, selection.model
    for entry_stages, entry_model in tables[0].entries:
        if is_same_row(entry_stages, stages) and model in (None, entry_model):
            return entry_stages, entry_model
    raise InputError(
        f"the ablation of {result.data.name} has no such cell: choose `stages` from {', '.join(tables[0].rows)} and "
        f"`model` from {', '.join(tables[0].models)}"
    )
