"""Grouping cells, and summing their confusion counts by class and by unit."""

import copy
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pipelines.core.class_balance import AccuracyMetric, choose_metric
from pipelines.core.types import FloatArray, IntArray
from studies.ablation.result import AblationResult, Cell
from studies.ablation.statistics.intervals import UnitKind, Units, UnitScores, sum_by_index


class CountColumns(NamedTuple):
    """The columns of `Cell.counts`."""

    recordings: IntArray
    true_classes: IntArray
    predicted_classes: IntArray
    sample_counts: FloatArray

    @property
    def correct_counts(self) -> FloatArray:
        return np.where(self.true_classes == self.predicted_classes, self.sample_counts, 0.0)


def group_cells[Key: Hashable](cells: Iterable[Cell], key: Callable[[Cell], Key]) -> dict[Key, list[Cell]]:
    groups = defaultdict(list)
    for cell in cells:
        groups[key(cell)].append(cell)
    return dict(groups)


def group_by_fold(cells: Iterable[Cell]) -> list[list[Cell]]:
    return list(group_cells(cells, lambda cell: cell.fold).values())


def select_one_cell_per_fold(cells: Iterable[Cell]) -> list[Cell]:
    """Return cells that count each test sample once: all cells of a fold have the same test samples."""
    return [fold_cells[0] for fold_cells in group_by_fold(cells)]


def stack_counts(cells: Iterable[Cell]) -> CountColumns:
    """Concatenate the cells' counts. A fold's seeds are averaged."""
    blocks = [
        np.array(cell.counts, float).reshape(-1, 4) / [1, 1, 1, len(fold_cells)]
        for fold_cells in group_by_fold(cells)
        for cell in fold_cells
    ]
    columns = np.concatenate(blocks).T
    recordings, true_classes, predicted_classes = columns[:3].astype(int)
    return CountColumns(recordings, true_classes, predicted_classes, columns[3])


def select_comparable_cells(
    result: AblationResult, cells: Iterable[Cell], recordings: Collection[int] | None = None
) -> list[Cell]:
    """Return `cells` with the counts of `recordings` only, and without classes that their fold did not train."""
    comparable_cells = []
    for cell in cells:
        untrained_classes = result.folds[cell.fold].untrained_classes
        counts = cell.counts
        if untrained_classes or recordings is not None:
            counts = [
                entry
                for entry in counts
                if entry[1] not in untrained_classes and (recordings is None or entry[0] in recordings)
            ]
        if counts:
            comparable_cells.append(copy.replace(cell, counts=counts))
    return comparable_cells


def choose_ranking_metric(result: AblationResult) -> AccuracyMetric:
    """Return the metric of every table of `result`, from the class counts of all its tested samples."""
    columns = stack_counts(select_comparable_cells(result, select_one_cell_per_fold(result.cells)))
    return choose_metric(sum_by_index(columns.true_classes, columns.sample_counts))


def compute_pooled_score(cells: Iterable[Cell], metric: AccuracyMetric) -> float:
    """Return the score over all test samples of `cells`, regardless of their units."""
    columns = stack_counts(cells)
    strata = columns.true_classes if metric == AccuracyMetric.BALANCED else np.zeros_like(columns.true_classes)
    tested_counts = sum_by_index(strata, columns.sample_counts)
    is_tested = tested_counts > 0
    return float(np.mean(sum_by_index(strata, columns.correct_counts)[is_tested] / tested_counts[is_tested]))


def compute_pooled_macro_f1(cells: Iterable[Cell], class_count: int) -> float:
    """Return the mean F1 score of the classes that are tested or predicted, over all test samples of `cells`."""
    columns = stack_counts(cells)
    correct_counts = sum_by_index(columns.true_classes, columns.correct_counts, class_count)
    totals = sum_by_index(columns.true_classes, columns.sample_counts, class_count)
    totals += sum_by_index(columns.predicted_classes, columns.sample_counts, class_count)
    return float(np.mean(2 * correct_counts[totals > 0] / totals[totals > 0]))


def compute_unit_scores(cells: Iterable[Cell], units: Units) -> UnitScores:
    """Return the scores in the metric of `units`. `cells` must cover every fold."""
    columns = stack_counts(cells)
    if units.class_counts is None:
        unit_indices = units.members[columns.recordings]
        return sum_by_index(unit_indices, columns.correct_counts) / sum_by_index(unit_indices, columns.sample_counts)
    tested_counts = _sum_by_unit_and_class(columns, columns.sample_counts, units)
    return _sum_by_unit_and_class(columns, columns.correct_counts, units) / np.maximum(tested_counts, 1)


def build_units(result: AblationResult, one_cell_per_fold: list[Cell]) -> dict[AccuracyMetric, Units]:
    """Return the tested units, weighted for each metric."""
    data = result.data
    fold_columns = [stack_counts([cell]) for cell in one_cell_per_fold]
    counts_by_fold = np.array(
        [sum_by_index(columns.recordings, columns.sample_counts, len(data.recordings)) for columns in fold_columns]
    )
    kind: UnitKind = "subject"
    subjects: Sequence[str | None] = data.subjects
    if not result.split.tests_new_subjects:
        if result.split.kind == "folder":
            kind = "folder"
            subjects = data.factors["folder"]
        else:
            subjects = [None] * len(data.recordings)
    units = Units.from_recordings(data.recordings, subjects, counts_by_fold.sum(axis=0), kind, data.duplicate_groups)
    units = replace(units, folds=np.array([units.sum_by_unit(counts) for counts in counts_by_fold]).argmax(axis=0))
    columns = stack_counts(one_cell_per_fold)
    class_counts = _sum_by_unit_and_class(columns, columns.sample_counts, units)
    return {AccuracyMetric.PLAIN: units, AccuracyMetric.BALANCED: replace(units, class_counts=class_counts)}


def _sum_by_unit_and_class(columns: CountColumns, values: FloatArray, units: Units) -> FloatArray:
    """Return (units, tested classes)."""
    tested_classes, class_indices = np.unique(columns.true_classes, return_inverse=True)
    shape = (len(units.names), len(tested_classes))
    flat_indices = units.members[columns.recordings] * shape[1] + class_indices
    return sum_by_index(flat_indices, values, shape[0] * shape[1]).reshape(shape)
