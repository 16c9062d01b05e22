"""The cross-validated scores of one row and model, as every output reports them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pipelines.core.class_balance import AccuracyMetric
from pipelines.core.names import NO_STRESS
from studies.ablation.result import AblationResult
from studies.ablation.statistics.confusion import ConfusionMatrix
from studies.ablation.statistics.intervals import Estimate
from studies.ablation.statistics.scores import ScoreTable


@dataclass(frozen=True, kw_only=True)
class CellScore:
    """The scores of one row and model under one stress, over all folds and seeds."""

    metric: AccuracyMetric
    """The one that ranks the rows."""
    accuracy: Estimate
    balanced_accuracy: Estimate
    macro_f1: float
    chance: float
    """In `metric`."""
    beats_chance: bool
    is_complete: bool
    """Whether it has a converged cell in every fold. Otherwise the estimates have no interval."""
    worst_class: str
    """The tested class with the lowest recall."""
    worst_class_recall: float

    @classmethod
    def from_table(cls, table: ScoreTable, stages: str, model: str) -> Self:
        """Raise `KeyError` if the table has no cell of this row and model."""
        accuracy = table.estimate_accuracy(stages, model)
        balanced_accuracy = table.estimate_balanced_accuracy(stages, model)
        if accuracy is None or balanced_accuracy is None:
            raise KeyError((stages, model))
        classes = table.result.data.classes
        recall = ConfusionMatrix.from_scores(table, stages, model, len(classes)).recall
        worst_index = int(np.nanargmin(recall))
        return cls(
            metric=table.metric,
            accuracy=accuracy,
            balanced_accuracy=balanced_accuracy,
            macro_f1=table.compute_macro_f1(stages, model),
            chance=table.chance,
            beats_chance=table.beats_chance(stages, model),
            is_complete=table.is_complete(stages, model),
            worst_class=classes[worst_index],
            worst_class_recall=float(recall[worst_index]),
        )

    @property
    def score(self) -> Estimate:
        """The estimate in `metric`."""
        return self.balanced_accuracy if self.metric == AccuracyMetric.BALANCED else self.accuracy


def score_cell(result: AblationResult, stages: str, model: str, stress: str = NO_STRESS) -> CellScore | None:
    """Return None if the row and model have no scored cell under `stress`."""
    if not any((cell.stages, cell.model, cell.stress) == (stages, model, stress) for cell in result.cells):
        return None
    table = ScoreTable(result, stress)
    return CellScore.from_table(table, stages, model) if (stages, model) in table.entries else None
