"""The cells of one stress, reduced to one score for each row, model and unit."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np
from scipy.special import ndtri

from pipelines.core.class_balance import AccuracyMetric
from pipelines.core.errors import InputError
from pipelines.core.names import NO_STRESS, sort_unique_names
from pipelines.core.types import FloatArray
from pipelines.model_settings import PROBE
from studies.ablation.result import AblationResult, Cell
from studies.ablation.statistics import counts
from studies.ablation.statistics.counts import group_by_fold, group_cells
from studies.ablation.statistics.identical_rows import group_identical_rows
from studies.ablation.statistics.intervals import CONFIDENCE, MIN_FOLDS, Estimate, UnitScores

RAW = "none"
"""The row without stages."""
MEAN = "mean"
"""The column of the mean over models."""
DEFAULT_SEED_DEVIATION = 0.01
"""The standard deviation of a network's score between seeds, which is assumed if there is only one seed."""

type Entry = tuple[str, str]
"""A row and a model, which may be `MEAN`."""


@dataclass(frozen=True)
class RowSummary:
    """The cost of a row and the points that it keeps, which do not depend on the model."""

    stages: str
    ms_per_window: float
    points_kept: float
    empty_windows: int
    test_windows: int
    points_digests: frozenset[tuple[int, str, float]]
    """The fold, `points_digest` and `points_kept` of its cells."""

    @classmethod
    def from_cells(cls, cells: list[Cell]) -> RowSummary:
        folds = group_by_fold(cells)
        return cls(
            stages=cells[0].stages,
            ms_per_window=fmean(fmean(cell.ms_per_window for cell in fold) for fold in folds),
            points_kept=fmean(fmean(cell.points_kept for cell in fold) for fold in folds),
            empty_windows=sum(fold[0].empty_windows for fold in folds),
            test_windows=sum(fold[0].test_windows for fold in folds),
            points_digests=frozenset((cell.fold, cell.points_digest, cell.points_kept) for cell in cells),
        )


class ScoreTable:
    """The scores under one stress, in `metric`. An entry is a row with a model.

    An entry that lacks a converged cell in some fold cannot be paired with others, so it is shown but not compared.
    """

    def __init__(self, result: AblationResult, stress: str, recordings: Collection[int] | None = None) -> None:
        cells = _select_cells(result, stress, recordings)
        if not cells:
            raise InputError(
                f"no tested class of {result.data.name} is in the training set: record each class more than once"
            )
        self.result = result
        self.stress = stress
        self.stress_count = len({cell.stress for cell in result.cells})
        self.tests_new_subjects = result.split.tests_new_subjects
        self.tuned_rows = {cell.stages for cell in cells if cell.combination not in ("", cell.stages)}
        cells_by_row = group_cells(cells, lambda cell: cell.stages)
        self.rows = {stages: RowSummary.from_cells(row_cells) for stages, row_cells in cells_by_row.items()}
        failures = [failure for failure in result.failures if failure.stress == stress]
        self.models = list(dict.fromkeys(record.model for records in (cells, failures) for record in records))
        self.entries = group_cells(cells, lambda cell: (cell.stages, cell.model))

        self._one_cell_per_fold = counts.select_one_cell_per_fold(cells)
        self.fold_count = len(self._one_cell_per_fold)
        self.metric = counts.choose_ranking_metric(result)
        self._units_by_metric = counts.build_units(result, self._one_cell_per_fold)
        self.units = self._units_by_metric[self.metric]

        # A fold in which every cell failed has no cell here.
        required_folds = {cell.fold for cell in cells} | {failure.fold for failure in failures if recordings is None}
        self.by_unit: dict[str, dict[str, UnitScores]] = {model: {} for model in self.models}
        """By model, then row. It has only the complete entries."""
        self.incomplete: set[Entry] = set()
        for (stages, model), entry_cells in self.entries.items():
            if {cell.fold for cell in entry_cells if cell.converged} == required_folds:
                self.by_unit[model][stages] = self._compute_entry_scores(stages, model, self.metric)
            else:
                self.incomplete.add((stages, model))
        self._seed_deviations: dict[str, float] = {}
        if len(self.models) > 1:
            self.by_unit[MEAN] = self.pooled

    @property
    def is_balanced(self) -> bool:
        """Whether the metric is balanced accuracy, as it is for imbalanced classes."""
        return self.metric == AccuracyMetric.BALANCED

    @cached_property
    def chance(self) -> float:
        """The score of always predicting the most frequent test class."""
        class_counts = self._class_counts.sum(axis=0)
        return 1 / len(class_counts) if self.is_balanced else float(class_counts.max() / class_counts.sum())

    @property
    def _class_counts(self) -> FloatArray:
        """(units, tested classes): test samples."""
        return np.asarray(self._units_by_metric[AccuracyMetric.BALANCED].class_counts)

    @cached_property
    def pooled_models(self) -> list[str]:
        """The models with the largest set of complete rows, so that every row's mean is over the same models."""
        largest_row_set = max((self.by_unit[model].keys() for model in self.models), key=len)
        return [model for model in self.models if self.by_unit[model].keys() == largest_row_set]

    @cached_property
    def pooled(self) -> dict[str, UnitScores]:
        """By row: the units' scores, averaged over `pooled_models`."""
        columns = [self.by_unit[model] for model in self.pooled_models]
        return {stages: np.mean([column[stages] for column in columns], axis=0) for stages in columns[0]}

    @property
    def headline_model(self) -> str:
        """The column on which the verdict is based."""
        return MEAN if len(self.models) > 1 else self.models[0]

    @cached_property
    def representatives(self) -> dict[str, str]:
        """By row of `pooled`: the simplest row that is identical to it under this stress."""
        rows = sorted(self.pooled, key=get_row_complexity)
        cells = [cell for row in rows for model in self.pooled_models for cell in self.entries[row, model]]
        return {row: group[0] for group in group_identical_rows(cells) for row in group}

    @cached_property
    def distinct_rows(self) -> list[str]:
        """The rows that differ under this stress: raw input first, then by cost."""
        rows = dict.fromkeys(self.representatives.values())
        return sorted(rows, key=lambda row: (row != RAW, self.rows[row].ms_per_window))

    def is_complete(self, stages: str, model: str) -> bool:
        return stages in self.by_unit.get(model, ())

    def compute_score(self, stages: str, model: str) -> float:
        """Return the mean of `estimate_score` for a complete entry."""
        return self.units.compute_mean(self.by_unit[model][stages])

    def compute_unit_scores(self, stages: str) -> FloatArray:
        """Return (units,): each unit's score on a row of `pooled`."""
        return self.units.compute_unit_means(self.pooled[stages])

    def estimate_score(self, stages: str, model: str, metric: AccuracyMetric | None = None) -> Estimate | None:
        """Estimate an entry's score, by default in the table's metric. Every output reports this estimate.

        Return None for an entry without cells. An incomplete one has no interval.
        """
        metric = metric or self.metric
        if (stages, model) in self.incomplete:
            return Estimate(counts.compute_pooled_score(self.entries[stages, model], metric))
        if not self.is_complete(stages, model):
            return None
        if metric == self.metric:
            return self.units.estimate_accuracy(self.by_unit[model][stages])
        models = self.pooled_models if model == MEAN else [model]
        scores = np.mean([self._compute_entry_scores(stages, name, metric) for name in models], axis=0)
        return self._units_by_metric[metric].estimate_accuracy(scores)

    def estimate_accuracy(self, stages: str, model: str) -> Estimate | None:
        """Estimate plain accuracy, whatever the table's metric is."""
        return self.estimate_score(stages, model, AccuracyMetric.PLAIN)

    def estimate_balanced_accuracy(self, stages: str, model: str) -> Estimate | None:
        return self.estimate_score(stages, model, AccuracyMetric.BALANCED)

    def list_scored_cells(self, stages: str, model: str) -> list[Cell]:
        """Return the cells behind an entry's score. Those of a complete entry have all converged."""
        cells = self.entries[stages, model]
        return cells if (stages, model) in self.incomplete else [cell for cell in cells if cell.converged]

    def _compute_entry_scores(self, stages: str, model: str, metric: AccuracyMetric) -> UnitScores:
        return counts.compute_unit_scores(self.list_scored_cells(stages, model), self._units_by_metric[metric])

    def beats_chance(self, stages: str, model: str) -> bool:
        """Return whether an entry's interval lies above chance, or its score exceeds what guessing can reach."""
        score = self.estimate_score(stages, model)
        return score is not None and (score.is_above(self.chance) or score.mean > self._max_guessing_score)

    @cached_property
    def _max_guessing_score(self) -> float:
        """The one-sided 95% bound of a model that guesses once for each class of each recording.

        It decides where few subjects make the interval wide. It is at most halfway from chance to a perfect score.
        """
        columns = counts.stack_counts(self._one_cell_per_fold)
        class_count = len(self.result.data.classes)
        keys, key_indices = np.unique(columns.recordings * class_count + columns.true_classes, return_inverse=True)
        weights = np.bincount(key_indices, columns.sample_counts)
        if self.is_balanced:
            weights = weights / np.bincount(keys % class_count, weights)[keys % class_count]
        variance = self.chance * (1 - self.chance) * (weights**2).sum() / weights.sum() ** 2
        return float(min(self.chance + ndtri(CONFIDENCE) * np.sqrt(variance), (self.chance + 1) / 2))

    def count_comparisons(self, stages: str) -> float:
        """Return the Bonferroni divisor of this row's interval. Identical rows are one comparison.

        Tuned rows were chosen on the training set, so they are the primary comparison and get half of the error rate.
        """
        rows = set(self.distinct_rows)
        tuned_rows = ({self.representatives.get(row) for row in self.tuned_rows} & rows) - {RAW}
        other_count = len(rows) - 1 - len(tuned_rows)
        count = len(tuned_rows) if self.representatives.get(stages) in tuned_rows else other_count
        if tuned_rows and other_count > 0:
            count *= 2
        return max(count, 1) * max(self.stress_count / 2, 1)

    def compute_paired_differences(self, stages: str, model: str, baseline: str = RAW) -> UnitScores | None:
        """Return the units' scores minus those of `baseline`, or None unless they are two complete rows."""
        if stages == baseline or not self.is_complete(stages, model) or not self.is_complete(baseline, model):
            return None
        return self.by_unit[model][stages] - self.by_unit[model][baseline]

    def estimate_difference(self, stages: str, model: str, baseline: str = RAW) -> Estimate | None:
        """Estimate how much higher `stages` scores than `baseline` with the same model."""
        return None if stages == baseline else self.estimate_entry_difference((stages, model), (baseline, model))

    def estimate_entry_difference(self, entry: Entry, baseline: Entry, comparison_factor: float = 1) -> Estimate | None:
        """Estimate how much higher `entry` scores than `baseline`, paired by unit. None unless both are complete.

        `comparison_factor` multiplies the Bonferroni divisor.
        """
        if not self.is_complete(*entry) or not self.is_complete(*baseline):
            return None
        stages, model = entry
        baseline_stages, baseline_model = baseline
        differences = self.by_unit[model][stages] - self.by_unit[baseline_model][baseline_stages]
        has_same_points = self.rows[stages].points_digests == self.rows[baseline_stages].points_digests
        if has_same_points and model == baseline_model and not differences.any():
            return Estimate(0.0, 0.0, 0.0)
        divisors = [self.count_comparisons(row) for row in (stages, baseline_stages) if row != RAW]
        seed_error = float(np.hypot(self.compute_seed_error(model), self.compute_seed_error(baseline_model)))
        return self.units.estimate(differences, comparison_factor * max(divisors, default=1), seed_error)

    def compute_seed_error(self, model: str) -> float:
        """Return an entry's standard error from the training seed, or 0 if there are enough folds to include it."""
        return 0.0 if self.fold_count >= MIN_FOLDS else self.compute_seed_deviation(model) / self.fold_count**0.5

    def compute_seed_deviation(self, model: str) -> float:
        """Return the standard deviation that training adds to one fold's score, after its seeds are averaged."""
        if model not in self._seed_deviations:
            self._seed_deviations[model] = self._measure_seed_deviation(model)
        return self._seed_deviations[model]

    def _measure_seed_deviation(self, model: str) -> float:
        if model == MEAN:
            deviations = [self.compute_seed_deviation(name) for name in self.pooled_models]
            return float(np.linalg.norm(deviations)) / len(deviations)
        seed_groups = [
            fold_cells
            for (_, entry_model), cells in self.entries.items()
            if entry_model == model
            for fold_cells in group_by_fold(cells)
        ]
        variances = [
            np.var([counts.compute_pooled_score([cell], self.metric) for cell in cells], ddof=1)
            for cells in seed_groups
            if len(cells) > 1
        ]
        default_variance = 0.0 if model == PROBE else DEFAULT_SEED_DEVIATION**2
        variance = np.mean(variances) if variances else default_variance
        return float(np.sqrt(variance / min(map(len, seed_groups), default=1)))

    def compute_macro_f1(self, stages: str, model: str) -> float:
        """Return the mean over folds. For imbalanced classes the folds are pooled, since one may lack a rare class."""
        cells = self.list_scored_cells(stages, model)
        if self.is_balanced:
            return counts.compute_pooled_macro_f1(cells, len(self.result.data.classes))
        return fmean(fmean(cell.macro_f1 for cell in fold) for fold in group_by_fold(cells))


def get_row_complexity(stages: str) -> int:
    """Return the number of names in a row, which is 0 for raw input. Of two equal rows, the simpler is preferred."""
    return 0 if stages == RAW else stages.count("+") + 1


def build_tables_by_stress(result: AblationResult) -> list[ScoreTable]:
    """Return one table for each stress, with the unperturbed one first."""
    stresses = dict.fromkeys(cell.stress for cell in result.cells)
    return [ScoreTable(result, stress) for stress in sorted(stresses, key=lambda stress: stress != NO_STRESS)]


def build_tables_by_factor(result: AblationResult, stress: str, factor: str) -> dict[str, ScoreTable]:
    """Return one table for each tested value of `factor`."""
    recordings_by_value = defaultdict(set)
    for recording, value in enumerate(result.data.factors[factor]):
        recordings_by_value[value].add(recording)
    return {
        value: ScoreTable(result, stress, recordings_by_value[value])
        for value in sort_unique_names(recordings_by_value)
        if _select_cells(result, stress, recordings_by_value[value])
    }


def _select_cells(result: AblationResult, stress: str, recordings: Collection[int] | None = None) -> list[Cell]:
    return counts.select_comparable_cells(result, (cell for cell in result.cells if cell.stress == stress), recordings)
