"""The cell of an ablation to deploy, and its scores. The ablation's statistics choose and estimate both."""

from dataclasses import dataclass

from pipelines.core.class_balance import AccuracyMetric
from pipelines.core.errors import InputError
from pipelines.core.names import NO_STRESS
from pipelines.inference.export_format import ExportScores
from pipelines.model_settings import MODELS
from studies.ablation.result import AblationResult, Cell, is_same_row
from studies.ablation.statistics.cell_score import CellScore, score_cell
from studies.ablation.statistics.scores import Entry
from studies.ablation.statistics.selection import select_cell


@dataclass(frozen=True)
class ExportCell:
    """One row and model of an ablation."""

    result: AblationResult
    stages: str
    model: str
    candidate_count: int
    """The number of rows and models from which it was selected."""
    recommended_entry: Entry | None
    """The row and model that the ablation recommends, if any."""

    @property
    def is_recommended(self) -> bool:
        return (self.stages, self.model) == self.recommended_entry

    @property
    def unstressed_cells(self) -> list[Cell]:
        """One for each fold and seed that did not fail."""
        key = (self.stages, self.model, NO_STRESS)
        return [cell for cell in self.result.cells if (cell.stages, cell.model, cell.stress) == key]

    def build_scores(self, held_out: str, is_final: bool) -> ExportScores:
        """Return the cross-validated scores, with the ablation's warnings."""
        result = self.result
        scores = {
            stress: score
            for stress in dict.fromkeys(cell.stress for cell in result.cells)
            if (score := score_cell(result, self.stages, self.model, stress))
        }
        clean = scores.pop(NO_STRESS)
        low = clean.score.low
        high = clean.score.high
        return ExportScores(
            dataset_name=result.data.name,
            is_simulated=result.data.is_simulated,
            split_kind=result.split.kind,
            held_out=held_out,
            is_final=is_final,
            is_cross_validated=True,
            fold_count=len({cell.fold for cell in self.unstressed_cells}),
            is_balanced=clean.metric == AccuracyMetric.BALANCED,
            accuracy=clean.accuracy.mean,
            balanced_accuracy=clean.balanced_accuracy.mean,
            interval=None if low is None or high is None else (low, high),
            macro_f1=clean.macro_f1,
            worst_class=clean.worst_class,
            worst_class_recall=clean.worst_class_recall,
            accuracy_by_stress={stress: score.accuracy.mean for stress, score in scores.items()},
            balanced_accuracy_by_stress={stress: score.balanced_accuracy.mean for stress, score in scores.items()},
            row_name=self.stages,
            is_recommended=self.is_recommended,
            candidate_count=self.candidate_count,
            warnings=[*result.warnings, *self._list_warnings(clean)],
            versions=result.versions,
        )

    def _list_warnings(self, clean: CellScore) -> list[str]:
        warnings = []
        if self.recommended_entry and not self.is_recommended:
            stages, model = self.recommended_entry
            warnings.append(f"This is not the recommended cell, which is {stages} with {model}.")
        if not clean.is_complete:
            warnings.append("This cell failed in some folds or seeds, so its scores cover only the others.")
        if not clean.beats_chance:
            warnings.append(f"This cell does not beat chance, which is {clean.chance:.1%}.")
        return warnings


def select_export_cell(result: AblationResult, stages: str | None = None, model: str | None = None) -> ExportCell:
    """Return the recommended cell if it matches `stages` and `model`, or else the same rule's choice among the matches.

    Without `model`, only built-in models match. A cell that failed in some folds, or does not beat chance, is returned
    only if `stages` is given and no other cell matches.
    """
    models = [model] if model else MODELS
    matches = {
        (cell.stages, cell.model)
        for cell in result.cells
        if cell.stress == NO_STRESS and cell.model in models and is_same_row(cell.stages, stages)
    }
    if not matches:
        row_names = ", ".join(dict.fromkeys(cell.stages for cell in result.cells))
        model_names = ", ".join(dict.fromkeys(cell.model for cell in result.cells))
        raise InputError(
            f"the ablation of {result.data.name} has no such cell (stages {stages or 'any'}, model "
            f"{model or 'any built-in'}): it has the stages {row_names} and the models {model_names}"
        )
    recommended = select_cell(result)
    entry = (recommended.stages, recommended.model) if recommended and recommended.beats_chance else None
    if recommended and entry in matches:
        return ExportCell(result, recommended.stages, recommended.model, recommended.candidate_count, entry)
    if stages and len(matches) == 1:
        return ExportCell(result, *matches.pop(), candidate_count=1, recommended_entry=entry)

    selection = select_cell(result, stages, models)
    if selection is None:
        raise InputError(
            f"every matching cell of the ablation of {result.data.name} failed in some folds: run the same `ablate` "
            "again, or name a cell with `stages` and `model`"
        )
    if not selection.beats_chance:
        raise InputError(
            f"no matching cell of the ablation of {result.data.name} beats chance: to use the highest one anyway, "
            f"give `stages` {selection.stages} and `model` {selection.model}"
        )
    return ExportCell(result, selection.stages, selection.model, selection.candidate_count, entry)
