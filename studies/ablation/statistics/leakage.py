"""The accuracies of the leakage audit, reconciled with the table."""

import copy

from pipelines.core.class_balance import AccuracyMetric
from pipelines.core.names import NO_STRESS
from pipelines.model_settings import PROBE
from studies.ablation.result import AblationResult, Audit
from studies.ablation.statistics.cell_score import CellScore, score_cell
from studies.ablation.statistics.counts import choose_ranking_metric
from studies.ablation.statistics.formatting import format_percent
from studies.ablation.statistics.scores import RAW


def reconcile_audit(result: AblationResult) -> Audit:
    """Return the audit with the table's plain accuracy of the probe on raw input, if the table has that cell.

    The stored value is an unweighted mean over folds, which differs from the table's estimate for the same cell.
    """
    score = _score_raw_probe(result)
    return copy.replace(result.audit, probe_accuracy=score.accuracy.mean) if score else result.audit


def describe_leakage_scores(result: AblationResult) -> str:
    score = _score_raw_probe(result)
    accuracy = format_percent(score.accuracy.mean if score else result.audit.probe_accuracy)
    metric = " plain accuracy" if choose_ranking_metric(result) == AccuracyMetric.BALANCED else ""
    basis = "" if score else " (the mean over folds of a run that is not in the table)"
    return (
        f"On raw input the probe scores {accuracy}%{metric} under this split{basis}, and "
        f"{format_percent(result.audit.probe_accuracy_shuffled)}% when overlapping windows are shuffled between the "
        "sets."
    )


def _score_raw_probe(result: AblationResult) -> CellScore | None:
    cells = [cell for cell in result.cells if (cell.stages, cell.model, cell.stress) == (RAW, PROBE, NO_STRESS)]
    if {cell.fold for cell in cells} != set(range(len(result.folds))):
        return None
    # The other cells do not affect this one's score.
    return score_cell(copy.replace(result, cells=cells), RAW, PROBE)
