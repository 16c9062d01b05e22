"""Running the cells of one fold as trials. Each stress has its own study, so a study's trials share a test set."""

import math
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Self

import msgspec
import numpy as np
import psutil
from optuna.distributions import CategoricalDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from pipelines.classifiers.base import Classifier
from pipelines.classifiers.people import PersonSamples, has_person_tracking
from pipelines.combinations import PAPER_COMBINATIONS
from pipelines.config import get_prefix
from pipelines.config_file import BEST
from pipelines.core.class_balance import AccuracyMetric, choose_metric_for_labels, compute_accuracy
from pipelines.core.errors import InputError
from pipelines.core.kernels import get_thread_count
from pipelines.core.names import NO_STRESS
from pipelines.core.ragged import Windows
from pipelines.core.types import FloatArray, IntArray
from pipelines.model_settings import MODELS, PROBE
from pipelines.pipeline import Pipeline
from pipelines.simulation.perturbations import SCORING, Perturber, Stress, get_stress_key
from studies.ablation.keys import AblationStudyKey, PerturbedPointsKey, PerturbedWindowsKey
from studies.ablation.masks import MaskedWindows, mask_fold, mask_windows
from studies.ablation.plan import FoldPlan, FoldSelection, PipelineVariant, PlannedCell
from studies.ablation.result import Cell, CellMetrics, Failure, StoredValues
from studies.ablation.suspect_labels import encode_predictions
from studies.ablation.training import EpochCallback, ModelTrainer
from studies.progress import log, monitor_progress
from studies.study_format import format_study_name, open_study
from studies.workspace import Workspace
from tuner.errors import TunerError
from tuner.space import SearchSpace
from tuner.trial_queue import RunningTrial, TrialCandidate, TrialQueue, TrialResult

MAX_JOBS = 8
BYTES_PER_JOB = 4 * 2**30
OTHER_CHOICE = "other"
"""The trial parameter of a row or model that is not among the choices. The trial's attributes give its name."""
CHOICES = {"stages": (*map(str, PAPER_COMBINATIONS), BEST, OTHER_CHOICE), "model": (*MODELS, OTHER_CHOICE)}

type AblationStudyCallback = Callable[[str, str, str], None]
"""Takes the study's name, what its fold holds out, and its stress."""


class AblationStudyAttributes(msgspec.Struct, frozen=True):
    """Of the study that holds one fold's cells under one stress."""

    fold: str
    held_out: str
    stress: str


class StartedCellAttributes(msgspec.Struct, frozen=True):
    """The attributes with which a cell's trial is created."""

    key: str
    summary: str = msgspec.field(name="cell")
    config: StoredValues


class FinishedCellAttributes(msgspec.Struct, frozen=True):
    """The attributes that a cell's trial gains when it succeeds."""

    metrics: CellMetrics = msgspec.field(name="measured")
    is_model_saved: bool = msgspec.field(name="model saved")
    counts: list[list[int]] = msgspec.field(name="window counts")
    predictions: str | None
    """From `encode_predictions`. None under a stress."""

    def compute_accuracy(self, metric: AccuracyMetric) -> float:
        _, labels, predicted, counts = np.array(self.counts).T
        return compute_accuracy(np.repeat(labels, counts), np.repeat(labels == predicted, counts), metric)


class FailedCellAttributes(msgspec.Struct, frozen=True):
    """The attribute that a cell's trial gains when it fails."""

    error: str = "not finished"


@dataclass(frozen=True)
class FoldScores:
    cells: list[Cell]
    failures: list[Failure]
    predictions: list[str]
    """From `encode_predictions`, for each cell without a stress."""


@dataclass(frozen=True, eq=False)
class CellQueue:
    """The trials of one fold's cells."""

    plan: FoldPlan

    def __reduce__(self) -> tuple[type[Self], tuple[FoldPlan]]:
        """Omit the open studies, since each worker has its own database connection."""
        return type(self), (self.plan,)

    @property
    def held_out(self) -> str:
        return self.plan.fold.name

    @cached_property
    def metric(self) -> AccuracyMetric:
        """The trials' value, for which the models are trained."""
        return choose_metric_for_labels(self.plan.fold.training_set.labels)

    @cached_property
    def queues(self) -> dict[str, TrialQueue]:
        """By stress."""
        return {stress: self._open_queue(stress) for stress in dict.fromkeys(cell.stress for cell in self.plan.cells)}

    def _open_queue(self, stress: str) -> TrialQueue:
        workspace = self.plan.workspace
        selection = self.plan.selection
        title = "ablation" if stress == NO_STRESS else f"ablation under {stress}"
        key = AblationStudyKey(selection.key, CHOICES)
        name = format_study_name(workspace.partition, f"{title}, fold {selection.fold_id}", key)
        attributes = AblationStudyAttributes(str(selection.fold_id), self.held_out, stress)
        return open_study(workspace.store, workspace.partition, name, {self.metric.value: "maximize"}, attributes)

    def get_trials(self) -> list[FrozenTrial]:
        """Return the trials that belong to any cell, including cells that this plan lacks."""
        return [trial for queue in self.queues.values() for trial in queue.get_trials() if _get_cell_key(trial)]

    def _get_completed_trials(self) -> dict[str | None, FrozenTrial]:
        return {_get_cell_key(trial): trial for trial in self.get_trials() if trial.state == TrialState.COMPLETE}

    def list_missing(self) -> list[PlannedCell]:
        """Return the cells to run. One whose model file is missing or damaged runs again, so it can be exported."""
        trials = self._get_completed_trials()
        return [cell for cell in self.plan.cells if cell.key not in trials or self._is_model_lost(trials[cell.key])]

    def _is_model_lost(self, trial: FrozenTrial) -> bool:
        attributes = msgspec.convert(trial.user_attrs, FinishedCellAttributes)
        path = self.plan.workspace.store.get_model_path(attributes.metrics.model_key)
        return attributes.is_model_saved and not zipfile.is_zipfile(path)

    def is_finished(self) -> bool:
        """Return whether every cell has succeeded or failed."""
        finished_keys = {_get_cell_key(trial) for trial in self.get_trials() if trial.state.is_finished()}
        return all(cell.key in finished_keys for cell in self.plan.cells)

    def run_missing(self, deadline: float = math.inf, on_study: AblationStudyCallback | None = None) -> None:
        """Run the missing cells, and start none after `deadline`. One that failed in an earlier run is retried once."""
        missing_cells = self.list_missing()
        if not missing_cells:
            return
        if on_study:
            for stress, queue in self.queues.items():
                on_study(queue.study.study_name, self.held_out, stress)
        workspace = self.plan.workspace
        keys = {cell.key for cell in self.plan.cells}
        past_trials = {(_get_cell_key(trial), trial.number) for trial in self.get_trials() if trial.state.is_finished()}
        label = f"{workspace.dataset.name}, fold {self.plan.selection.fold_id.number}: cells"
        with monitor_progress(label, len(keys), lambda: len(keys & self._get_completed_trials().keys())):
            if not workspace.scheduler:
                self._precompute_masks(missing_cells)
            task = partial(self._run_worker, missing_cells, past_trials, deadline)
            workspace.workers.run(task, partial(choose_job_count, self.plan.cells))

    def _precompute_masks(self, cells: list[PlannedCell]) -> None:
        """Use all cores for each mask. Otherwise all workers would wait for the one that computes it."""
        for row in dict.fromkeys(cell.row for cell in cells if cell.model.name != PROBE):
            # The row's cells report the error.
            with suppress(InputError):
                mask_fold(self.plan.workspace, row)

    def _run_worker(
        self, cells: list[PlannedCell], past_trials: set[tuple[str | None, int]], deadline: float, worker_index: int
    ) -> None:
        if worker_index and any(cell.model.name != PROBE for cell in cells):
            _select_gpu(worker_index)
        evaluator = CellEvaluator(self.plan.workspace)
        for stress, queue in self.queues.items():
            stress_cells = [cell for cell in cells if cell.stress == stress]
            _run_cells(queue, evaluator, stress_cells, self.metric, past_trials, deadline)

    def read_scores(self, fold_index: int) -> FoldScores:
        """Convert the trials to the records of a result, in which this fold has `fold_index`."""
        latest_trials = {_get_cell_key(trial): trial for trial in self.get_trials()}
        completed_trials = self._get_completed_trials()
        scores = FoldScores([], [], [])
        for cell in self.plan.cells:
            if trial := completed_trials.get(cell.key):
                attributes = msgspec.convert(trial.user_attrs, FinishedCellAttributes)
                scores.cells.append(self._build_cell(cell, fold_index, attributes))
                if attributes.predictions:
                    scores.predictions.append(attributes.predictions)
            else:
                user_attributes = latest_trials[cell.key].user_attrs if cell.key in latest_trials else {}
                error = msgspec.convert(user_attributes, FailedCellAttributes).error
                failure = Failure(cell.row.name, cell.model.name, cell.stress, fold_index, cell.model.seed, error)
                scores.failures.append(failure)
        return scores

    def _build_cell(self, cell: PlannedCell, fold_index: int, attributes: FinishedCellAttributes) -> Cell:
        samples = self.plan.workspace.samples
        values = self.plan.shared_values
        return Cell(
            stages=cell.row.name,
            combination=str(cell.row.pipeline.stages),
            model=cell.model.name,
            stress=cell.stress,
            fold=fold_index,
            seed=cell.model.seed,
            window=samples.window,
            stride=samples.stride,
            config=cell.row.pipeline.get_values(),
            settings={name: value for name, value in values.items() if get_prefix(name) == cell.model.name},
            counts=attributes.counts,
            **msgspec.structs.asdict(attributes.metrics),
        )


def _get_cell_key(trial: FrozenTrial) -> str | None:
    """Return `StartedCellAttributes.key`, or None for a trial that a user added. It is called too often to decode."""
    return trial.user_attrs.get("key")


def _run_cells(
    queue: TrialQueue,
    evaluator: CellEvaluator,
    cells: list[PlannedCell],
    metric: AccuracyMetric,
    past_trials: set[tuple[str | None, int]],
    deadline: float,
) -> None:
    """Run one trial for each cell. `past_trials` has the cell key and number of trials that earlier runs finished."""
    cells_by_key = {cell.key: cell for cell in cells}

    def propose_trial(trials: list[FrozenTrial]) -> TrialCandidate | None:
        trial_ids = {(_get_cell_key(trial), trial.number) for trial in trials}
        started_keys = {key for key, _ in trial_ids - past_trials}
        return next((_build_candidate(cell) for cell in cells if cell.key not in started_keys), None)

    def evaluate_trial(trial: RunningTrial) -> TrialResult:
        cell = cells_by_key[msgspec.convert(trial.attrs, StartedCellAttributes).key]
        try:
            attributes = evaluator.evaluate(cell, partial(queue.report, trial))
        except OSError, TunerError:
            raise
        except Exception as error:
            log.debug("A cell failed.", exc_info=True)
            return TrialResult(None, msgspec.to_builtins(FailedCellAttributes(_format_error(error))))
        return TrialResult([attributes.compute_accuracy(metric)], msgspec.to_builtins(attributes))

    queue.run_trials(propose_trial, evaluate_trial, lambda trial: _get_cell_key(trial) in cells_by_key, deadline)


def _format_error(error: Exception) -> str:
    message = " ".join(str(error).split())
    return message if isinstance(error, InputError) else f"{type(error).__name__}: {message}"


def _build_candidate(cell: PlannedCell) -> TrialCandidate:
    pipeline = cell.row.pipeline
    model = cell.model
    names = {"stages": cell.row.name, "model": model.name}
    params = {parameter: name if name in CHOICES[parameter] else OTHER_CHOICE for parameter, name in names.items()}
    space: SearchSpace = {parameter: CategoricalDistribution(choices) for parameter, choices in CHOICES.items()}
    # With a wider range, the dashboard would rank a seed that never varies as important.
    space["seed"] = IntDistribution(model.seed, model.seed)
    attributes = StartedCellAttributes(
        key=cell.key,
        summary=f"{pipeline.stages}, {model.name} ({model.size}, {model.recipe}, {' '.join(model.features)})",
        config={name: value for name, value in pipeline.get_values().items() if not isinstance(value, list)},
    )
    return TrialCandidate({**params, "seed": model.seed}, space, msgspec.to_builtins(attributes))


class CellEvaluator:
    """Trains and scores cells. It caches the points that consecutive cells share."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._trainer = ModelTrainer(workspace.store)
        self._get_masked_fold = lru_cache(1)(partial(mask_fold, workspace))
        self._get_perturbed_windows = lru_cache(4)(self._perturb_test_set)
        self._get_perturbed_points = lru_cache(4)(self._mask_perturbed_test_set)

    def evaluate(self, cell: PlannedCell, on_epoch: EpochCallback) -> FinishedCellAttributes:
        fold = cell.row.selection.get_fold(self._workspace)
        masked_fold = self._get_masked_fold(cell.row)
        model = self._trainer.train_or_load(cell.model, fold.training_set, masked_fold.training_set, on_epoch)
        if cell.stress == NO_STRESS:
            test_points = masked_fold.test_set
            points_digest = masked_fold.points_digest
        else:
            test_points = self._get_perturbed_points(cell.row, cell.stress, cell.model.seed)
            points_digest = PerturbedPointsKey(masked_fold.points_digest, test_points.digest).digest
        labels = fold.test_set.labels
        probabilities = _predict_probabilities(model.classifier, cell.row.pipeline, test_points, labels)
        predicted = probabilities.argmax(axis=1)
        kept_counts = test_points.windows.count_marked(test_points.keep)
        metrics = CellMetrics(
            accuracy=float(np.mean(labels == predicted)),
            macro_f1=_compute_macro_f1(labels, predicted),
            test_windows=len(labels),
            empty_windows=int((kept_counts == 0).sum()),
            points_kept=float(kept_counts.sum() / max(test_points.windows.total_points, 1)),
            ms_per_window=masked_fold.ms_per_window,
            points_digest=points_digest,
            model_key=model.key,
            restarts=model.record.restarts,
            converged=model.record.converged,
        )
        triples, counts = np.unique([fold.test_set.recordings, labels, predicted], axis=1, return_counts=True)
        return FinishedCellAttributes(
            metrics=metrics,
            is_model_saved=model.is_saved,
            counts=np.vstack([triples, counts]).T.tolist(),
            predictions=encode_predictions(probabilities) if cell.stress == NO_STRESS else None,
        )

    def _mask_perturbed_test_set(self, row: PipelineVariant, stress: str, seed: int) -> MaskedWindows:
        # A stage with state across samples needs a perturbation that persists across samples.
        is_persistent = bool(row.pipeline.create_recording_stages())
        windows = self._get_perturbed_windows(row.selection, stress, seed, is_persistent)
        key = PerturbedWindowsKey(row.selection.key, get_stress_key(stress), seed)
        return mask_windows(self._workspace, key.digest, windows, row.pipeline)

    def _perturb_test_set(self, selection: FoldSelection, stress: str, seed: int, is_persistent: bool) -> Windows:
        test_set = selection.get_fold(self._workspace).test_set
        return Perturber(test_set).perturb(Stress.parse(stress), np.arange(len(test_set)), seed, SCORING, is_persistent)


def _predict_probabilities(
    classifier: Classifier, pipeline: Pipeline, points: MaskedWindows, labels: IntArray
) -> FloatArray:
    if has_person_tracking(pipeline):
        people = PersonSamples.from_windows(pipeline, points.windows, classifier.encode)
        return people.predict_sample_probabilities(classifier, labels)
    return classifier.predict_proba(points.encode(classifier))


def _compute_macro_f1(labels: IntArray, predicted: IntArray) -> float:
    # Imported here, so that an ablation whose cells are all finished does not load scikit-learn.
    from sklearn.metrics import f1_score

    return float(f1_score(labels, predicted, average="macro", zero_division=0))


def choose_job_count(cells: list[PlannedCell]) -> int:
    """Return one job for each GPU, or else for each core, since a small network cannot keep several cores busy.

    Finished cells count too. A resumed run then uses the same thread count, and so gives the same floating-point sums.
    """
    training_count = sum(cell.model.name != PROBE and cell.stress == NO_STRESS for cell in cells)
    if training_count < 2:
        return 1
    import torch

    memory_limit = max(1, int(psutil.virtual_memory().total) // BYTES_PER_JOB)
    return min(training_count, torch.cuda.device_count() or get_thread_count(), memory_limit, MAX_JOBS)


def _select_gpu(worker_index: int) -> None:
    import torch

    if torch.cuda.device_count() > 1:
        torch.cuda.set_device(worker_index % torch.cuda.device_count())
