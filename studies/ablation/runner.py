"""Running an ablation fold by fold, and saving its result."""

import copy
import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from pipelines.core.errors import InputError
from pipelines.core.names import NO_STRESS
from studies.ablation import description
from studies.ablation.audit import LeakageAuditor
from studies.ablation.cells import AblationStudyCallback, CellQueue
from studies.ablation.final_pipeline import FinalTuning
from studies.ablation.plan import AblationPlan, AblationRequest, FoldPlan
from studies.ablation.preview import preview_plan
from studies.ablation.result import AblationResult, Cell, Failure, FoldRecord, StudyHistory, SuspectLabel
from studies.ablation.result_store import save_result, try_load_result
from studies.ablation.suspect_labels import find_suspect_labels, rank_suspect_labels
from studies.partition import FoldId
from studies.progress import format_duration, log
from studies.study_format import get_library_versions
from studies.tuning.result import StudyCallback
from studies.workspace import Workspace


@dataclass(frozen=True)
class AblationCallbacks:
    on_fold: Callable[[AblationResult], None] | None = None
    """Called after each fold, with the result so far."""
    on_tuning_study: StudyCallback | None = None
    """Called after each tuning study, of a fold or of all the data."""
    on_ablation_study: AblationStudyCallback | None = None
    """Called for each of a fold's studies, before its missing cells run."""


def run_ablation(
    workspace: Workspace, request: AblationRequest | None = None, callbacks: AblationCallbacks | None = None
) -> AblationResult:
    """Run the missing cells of each fold, tune the recommended row on all the data, and save the result.

    Folds and studies that are finished count despite a timeout.
    """
    callbacks = callbacks or AblationCallbacks()
    plan = AblationPlan(workspace, request or AblationRequest())
    deadline = time.time() + (plan.request.timeout or math.inf)
    _log_estimate(plan)

    first_fold = CellQueue(plan.resolve_fold(plan.fold_ids[0], callbacks.on_tuning_study))
    first_fold.run_missing(math.inf, callbacks.on_ablation_study)
    path = plan.get_result_path(first_fold.plan)
    stored_result = try_load_result(path)
    stored_fold_count = len(stored_result.folds) if stored_result else 0
    builder = ResultBuilder(plan, first_fold.plan)

    def add_fold(queue: CellQueue) -> AblationResult:
        result = builder.add_fold(queue)
        tuning = FinalTuning.from_result(plan, result)
        # Values that need no study are added before saving, so that an interrupted rerun does not remove them.
        if tuning and tuning.is_finished(stored_result):
            result = _add_final_pipeline(result, tuning, callbacks)
            tuning = None
        # A rerun that is interrupted must not replace the stored result with fewer folds.
        if len(result.folds) >= stored_fold_count:
            save_result(result, path)
        if callbacks.on_fold:
            callbacks.on_fold(result)
        if tuning and time.time() <= deadline:
            log.info(f"Tuning {tuning.row_name} on all the data, for the values to use. No score depends on this.")
            result = _add_final_pipeline(result, tuning, callbacks)
            save_result(result, path)
        return result

    result = add_fold(first_fold)
    for index, fold_id in enumerate(plan.fold_ids[1:], start=1):
        if time.time() <= deadline:
            queue = _run_fold(plan, fold_id, deadline, callbacks)
        else:
            queue = _find_finished_fold(plan, fold_id, is_stored=index < stored_fold_count)
        if queue:
            result = add_fold(queue)
    if len(result.folds) < stored_fold_count:
        # The stored folds are out of date: their studies were deleted, or they now have other parameter values.
        save_result(result, path)
    return result


def _add_final_pipeline(result: AblationResult, tuning: FinalTuning, callbacks: AblationCallbacks) -> AblationResult:
    """An `InputError` becomes a warning, since the scores are valid without these values."""
    try:
        return copy.replace(result, final_pipeline=tuning.run(callbacks.on_tuning_study))
    except InputError as error:
        warning = f"The values of {tuning.row_name} could not be chosen on all the data: {error}."
        return copy.replace(result, warnings=[*result.warnings, warning])


def _run_fold(plan: AblationPlan, fold_id: FoldId, deadline: float, callbacks: AblationCallbacks) -> CellQueue | None:
    """Tune the fold and run its cells. Return None if `deadline` left some of them without a trial."""
    queue = CellQueue(plan.resolve_fold(fold_id, callbacks.on_tuning_study))
    queue.run_missing(deadline, callbacks.on_ablation_study)
    return queue if time.time() <= deadline or queue.is_finished() else None


def _find_finished_fold(plan: AblationPlan, fold_id: FoldId, is_stored: bool) -> CellQueue | None:
    """Return the fold if all its cells are finished. No cell is run."""
    if plan.request.retune:
        # Retuned values are read from their studies, which are complete if the stored result has this fold.
        fold_plan = plan.resolve_fold(fold_id) if is_stored else None
    else:
        fold_plan = plan.find_cached_fold(fold_id)
    if fold_plan is None:
        return None
    queue = CellQueue(fold_plan)
    return queue if queue.is_finished() else None


class ResultBuilder:
    """Accumulates finished folds into a result."""

    def __init__(self, plan: AblationPlan, first_fold: FoldPlan) -> None:
        self._plan = plan
        self._data = description.describe_data(first_fold)
        self._auditor = LeakageAuditor(len(self._data.classes), plan.models[0].features)
        self._fold_plans: list[FoldPlan] = []
        self._folds: list[FoldRecord] = []
        self._cells: list[Cell] = []
        self._failures: list[Failure] = []
        self._histories: list[StudyHistory] = []
        self._suspect_labels: list[SuspectLabel] = []

    def add_fold(self, queue: CellQueue) -> AblationResult:
        """Return the result of this fold and the previous ones."""
        plan = self._plan
        fold_plan = queue.plan
        fold_index = len(self._folds)
        scores = queue.read_scores(fold_index)
        self._cells += scores.cells
        self._failures += scores.failures
        if not self._cells:
            raise InputError(f"every cell failed. The first, {self._failures[0].model}: {self._failures[0].error}")
        self._fold_plans.append(fold_plan)
        self._folds.append(description.describe_fold(plan, queue))
        self._histories += description.load_histories(fold_plan, fold_index)
        self._suspect_labels += find_suspect_labels(fold_plan.fold.test_set, scores.predictions)
        pipelines = [row.pipeline for finished_plan in self._fold_plans for row in finished_plan.rows]
        result = AblationResult(
            data=self._data,
            split=description.describe_split(plan, self._fold_plans),
            folds=list(self._folds),
            training=description.describe_training(plan),
            cells=list(self._cells),
            failures=list(self._failures),
            audit=self._auditor.add_fold(fold_plan.workspace.samples, fold_plan.fold, queue.queues[NO_STRESS]),
            suspect_labels=list(self._suspect_labels),
            warnings=description.list_warnings(plan, self._fold_plans),
            histories=list(self._histories),
            breakdown_factors=list(plan.request.by),
            stage_summaries={
                stage.name: stage.get_summary() for pipeline in pipelines for stage in pipeline.stages.stage_types
            },
            commands=[command for command in (*plan.config.commands, plan.workspace.command) if command],
            versions=get_library_versions(),
        )
        return copy.replace(result, suspect_labels=rank_suspect_labels(result))


def _log_estimate(plan: AblationPlan) -> None:
    if not log.isEnabledFor(logging.INFO):
        return
    preview = preview_plan(plan)
    if not preview.missing_count:
        return
    duration = format_duration(preview.estimated_seconds)
    if len(plan.fold_ids) == 1:
        log.info(f"{preview.missing_count} cells to run in 1 fold, which will take about {duration}.")
    else:
        log.info(
            f"{preview.missing_count} cells to run in {len(plan.fold_ids)} folds, which will take about {duration}. "
            "Ctrl-C or --timeout gives the table of the finished folds, and --folds 1 runs only the first."
        )
