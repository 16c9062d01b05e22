"""Listing the cells of an ablation, and estimating the time that the missing ones take."""

import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace

import msgspec
import numpy as np

from pipelines.classifiers import create_classifier
from pipelines.classifiers.base import ModelSpec
from pipelines.combinations import RAW
from pipelines.core.errors import InputError
from pipelines.core.kernels import get_thread_count, use_threads
from pipelines.core.names import NO_STRESS
from pipelines.core.types import JsonValue
from pipelines.data.folds import Fold
from studies.ablation.cells import CellQueue, choose_job_count
from studies.ablation.final_pipeline import FinalTuning
from studies.ablation.masks import MaskedWindows, measure_ms_per_window
from studies.ablation.plan import AblationPlan, AblationRequest, PlannedCell
from studies.ablation.result_store import try_load_result
from studies.ablation.training import build_training_data
from studies.workspace import Workspace

MODEL_TIMING_SAMPLE_COUNT = 200
ROW_TIMING_SAMPLE_COUNT = 4
CELL_OVERHEAD_SECONDS = 0.1
STUDY_OVERHEAD_SECONDS = 1.0
WORKER_STARTUP_SECONDS = 5.0
RETUNE_SECONDS_PER_ROW = 10.0


class CellPreview(msgspec.Struct, frozen=True):
    stages: str
    model: str
    stress: str
    fold: int
    seed: int
    is_finished: bool = msgspec.field(name="done")


class Preview(msgspec.Struct, frozen=True):
    data: str
    split: str
    config_source: str
    cells: list[CellPreview]
    missing_count: int = msgspec.field(name="missing")
    estimated_seconds: float
    """For tuning further folds, preprocessing and training, and for the studies on all the data."""
    final_study_count: int = msgspec.field(name="final_studies", default=0)
    """The studies to run on all the data. While cells are missing, it is the most that any recommendation needs."""

    def to_document(self) -> dict[str, JsonValue]:
        """Return the output of `ablate --dry-run --json`."""
        document: dict[str, JsonValue] = msgspec.to_builtins(self)
        return document


def preview_ablation(workspace: Workspace, request: AblationRequest) -> Preview:
    return preview_plan(AblationPlan(workspace, request))


def preview_plan(plan: AblationPlan) -> Preview:
    """List the cells without running any. A fold that is not tuned yet is listed with the first fold's values."""
    previews: list[CellPreview] = []
    missing_cells: list[PlannedCell] = []
    seconds = 0.0
    for fold_id in plan.fold_ids:
        if fold_plan := plan.find_cached_fold(fold_id):
            fold_missing_cells = CellQueue(fold_plan).list_missing()
        else:
            fold_plan = plan.approximate_fold(fold_id)
            fold_missing_cells = fold_plan.cells
            step_seconds = plan.config.list_step_seconds(plan.model_names)
            seconds += sum(step_seconds) + STUDY_OVERHEAD_SECONDS * len(step_seconds)
        if plan.request.retune:
            seconds += RETUNE_SECONDS_PER_ROW * len(plan.row_names)
        if not missing_cells:
            timed_plan = fold_plan
        missing_cells += fold_missing_cells
        missing_keys = {cell.key for cell in fold_missing_cells}
        previews += [_preview_cell(cell, is_finished=cell.key not in missing_keys) for cell in fold_plan.cells]
    workspace = plan.workspace
    if missing_cells:
        job_count = workspace.jobs or choose_job_count(timed_plan.cells)
        seconds += _estimate_cell_seconds(missing_cells, timed_plan.fold, job_count)
    final_seconds = _list_final_study_seconds(plan, has_missing_cells=bool(missing_cells))
    return Preview(
        data=workspace.dataset.name,
        split=workspace.partition.split.kind,
        config_source=plan.config_source,
        cells=previews,
        missing_count=len(missing_cells),
        estimated_seconds=float(seconds + sum(final_seconds)),
        final_study_count=len(final_seconds),
    )


def _list_final_study_seconds(plan: AblationPlan, has_missing_cells: bool) -> list[float]:
    """Estimate each study on all the data: of the recommended cell if it is known, or else of the costliest one."""
    first_fold = None if has_missing_cells else plan.find_cached_fold(plan.fold_ids[0])
    stored_result = try_load_result(plan.get_result_path(first_fold)) if first_fold else None
    if stored_result and len(stored_result.folds) == len(plan.fold_ids):
        recommended = FinalTuning.from_result(plan, stored_result)
        tunings = [recommended] if recommended else []
    else:
        rows = [name for name in plan.row_names if name != str(RAW)]
        tunings = [FinalTuning(plan, row, model) for row in rows for model in sorted(plan.model_names)]

    def list_seconds(tuning: FinalTuning) -> list[float]:
        seconds = [step_seconds + STUDY_OVERHEAD_SECONDS for step_seconds in tuning.list_missing_step_seconds()]
        return [*seconds, RETUNE_SECONDS_PER_ROW] if tuning.is_retuned else seconds

    return max(map(list_seconds, tunings), key=sum, default=[])


def _preview_cell(cell: PlannedCell, is_finished: bool) -> CellPreview:
    fold_number = cell.row.selection.fold_id.number
    return CellPreview(cell.row.name, cell.model.name, cell.stress, fold_number, cell.model.seed, is_finished)


def _estimate_cell_seconds(cells: list[PlannedCell], fold: Fold, job_count: int) -> float:
    """Extrapolate from a short measurement of each model and row on `fold`, with the threads of one job."""
    with use_threads(max(1, get_thread_count() // job_count)):
        seconds = _estimate_model_seconds(cells, fold) + _estimate_row_seconds(cells, fold)
    seconds = (seconds + CELL_OVERHEAD_SECONDS * len(cells)) / job_count
    if job_count > 1:
        seconds += WORKER_STARTUP_SECONDS * len({cell.row.selection for cell in cells})
    return seconds


def _estimate_model_seconds(cells: list[PlannedCell], fold: Fold) -> float:
    cell_counts = Counter(replace(cell.model, seed=0) for cell in cells)
    training_counts = Counter(replace(cell.model, seed=0) for cell in cells if cell.stress == NO_STRESS)
    seconds = 0.0
    for spec, cell_count in cell_counts.items():
        # A model that fails here also fails in its cells, which report the error.
        with suppress(Exception):
            training_seconds, seconds_per_sample = _time_model(spec, fold)
            seconds += training_counts[spec] * training_seconds + cell_count * len(fold.test) * seconds_per_sample
    return seconds


def _time_model(spec: ModelSpec, fold: Fold) -> tuple[float, float]:
    """Return the seconds to encode and train on the fold's training set, and to encode and classify one sample."""
    classifier = create_classifier(spec)
    samples = fold.training_set.subsample(MODEL_TIMING_SAMPLE_COUNT)
    points = MaskedWindows(samples.windows, np.ones(samples.windows.total_points, np.bool_))
    data = build_training_data(classifier, samples, points)
    start_time = time.perf_counter()
    points.encode(classifier)
    encoding_seconds = (time.perf_counter() - start_time) / len(samples)
    training_seconds, inference_seconds = classifier.estimate_seconds(data, len(fold.train))
    return training_seconds + encoding_seconds * len(fold.train), inference_seconds + encoding_seconds


def _estimate_row_seconds(cells: list[PlannedCell], fold: Fold) -> float:
    windows = fold.training_set.subsample(MODEL_TIMING_SAMPLE_COUNT).subsample(ROW_TIMING_SAMPLE_COUNT).windows
    seconds_per_sample = {}
    for name, pipeline in {cell.row.name: cell.row.pipeline for cell in cells}.items():
        with suppress(InputError):
            seconds_per_sample[name] = measure_ms_per_window(windows, pipeline) / 1000 / get_thread_count()
    seconds = 0.0
    for row, stress in {(cell.row, cell.stress) for cell in cells}:
        sample_count = len(fold.train) + len(fold.test) if stress == NO_STRESS else len(fold.test)
        seconds += seconds_per_sample.get(row.name, 0) * sample_count
    return seconds
