"""The study of the window length: accuracy against the delay before an answer."""

from dataclasses import replace
from typing import Self

import numpy as np
from optuna.distributions import CategoricalDistribution

from pipelines.classifiers.base import choose_features
from pipelines.combinations import RAW
from pipelines.config_file import ConfigFile
from pipelines.core.class_balance import choose_metric_for_labels
from pipelines.core.errors import InputError
from pipelines.core.names import NO_STRESS
from pipelines.data.folds import Fold
from pipelines.data.splits import make_validation_folds
from pipelines.data.windows import (
    DEFAULT_WINDOW_FRAMES,
    DEFAULT_WINDOW_SECONDS,
    MAX_WINDOW_FRAMES,
    WINDOWS,
    Samples,
    find_runs,
)
from pipelines.simulation.perturbations import Stress
from studies.checks import require_metres
from studies.partition import FoldId
from studies.tuning import WINDOW_STUDY, ObjectiveName, ParameterRange, TuneRequest, parse_ranges
from studies.tuning.objectives.accuracy import Accuracy
from studies.tuning.objectives.base import ValidationSet, subsample_for_tuning
from studies.tuning.runner import Evaluator, StudySpec
from studies.tuning.schema import WindowObjectiveKey, WindowStudyAttributes, WindowStudyKey
from studies.workspace import Workspace
from tuner.search import Reparameterization, ReportCallback, Search
from tuner.space import SearchSpace, TrialParams
from tuner.trial_queue import Direction, TrialQueue, TrialResult

WINDOW_PARAMETER = "window"
DEFAULT_LENGTH_COUNT = 10
MAX_LENGTH_COUNT = 100
MIN_SECONDS = 0.3
MAX_SECONDS = 6.0


class WindowStudy(StudySpec):
    """Scores the probe at several sample lengths, all on the same samples.

    Windows end at the same frames, and repetitions are truncated, so that a longer length gains nothing from having
    fewer or easier samples.
    """

    def __init__(self, workspace: Workspace, request: TuneRequest, fold_id: FoldId, inherited: ConfigFile) -> None:
        self._arguments = (workspace, request, fold_id, inherited)
        dataset = workspace.dataset
        require_metres(dataset)
        if requirement := Accuracy.find_missing_requirement(dataset):
            raise InputError(f"`tune window` needs {requirement}, which {dataset.name} lacks")
        self.request = request
        self.fold_id = fold_id
        self.timeout = request.timeout
        self.pipeline = inherited.create_pipeline(request.stages or str(RAW), request.fixed)
        self.lengths = _list_lengths(workspace.samples, request)
        if workspace.samples.kind == WINDOWS:
            workspace = workspace.with_options(window=self.lengths[-1], stride=workspace.samples.stride)
        self.workspace = workspace
        training_set = get_window_fold(workspace, fold_id).training_set
        self.validation = ValidationSet.from_folds(
            make_validation_folds(subsample_for_tuning(training_set, self.pipeline.stages)),
            self.pipeline,
            choose_features(request.features, dataset.channels),
            tuple(Stress.parse(name) for name in request.stress or () if name != NO_STRESS),
            request.seed,
            choose_metric_for_labels(training_set.labels),
        )
        space: SearchSpace = {WINDOW_PARAMETER: CategoricalDistribution(self.lengths)}
        self.search = Search(
            space=space,
            baseline={WINDOW_PARAMETER: self.lengths[-1]},
            reparameterization=Reparameterization(space),
            directions=["maximize"],
            sampler="grid",
            seed=0,
            trials=len(self.lengths),
        )

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        """Pickle only the arguments. A worker builds the validation set from its own copy of the data."""
        return type(self), self._arguments

    @property
    def value_name(self) -> str:
        """The name of a trial's value, in the dashboard and in histories."""
        return self.validation.metric.value

    def get_title(self) -> str:
        qualifier = f" by {self.validation.metric}" if self.validation.is_balanced else ""
        return f"{WINDOW_STUDY}{qualifier}, fold {self.fold_id}"

    def build_key(self) -> WindowStudyKey:
        validation = self.validation
        objective_key = WindowObjectiveKey(
            validation.samples_key, validation.fold_keys, self.pipeline.fingerprint, Accuracy.version
        )
        return WindowStudyKey(objective_key, self.lengths, validation.features, self.request.stress, self.request.seed)

    def get_directions(self) -> dict[str, Direction]:
        return {self.value_name: "maximize"}

    def build_attributes(self) -> WindowStudyAttributes:
        return WindowStudyAttributes(WINDOW_STUDY, ObjectiveName.ACCURACY, str(self.fold_id))

    def create_evaluator(self, queue: TrialQueue) -> Evaluator:
        return self._evaluate

    def _evaluate(self, params: TrialParams, report: ReportCallback | None) -> TrialResult:
        samples = _truncate_samples(self.validation.samples, params[WINDOW_PARAMETER])
        score = Accuracy(replace(self.validation, samples=samples))(self.pipeline)
        return TrialResult([score.value], score.to_attributes())


def get_window_fold(workspace: Workspace, fold_id: FoldId) -> Fold:
    """Return a fold that exists at the default window length. Short recordings may leave it empty at another."""
    try:
        return workspace.partition.get_fold(fold_id)
    except IndexError:
        raise InputError(
            f"{workspace.dataset.name} has no fold {fold_id} at a window of {workspace.samples.window} frames: "
            "narrow the range of window with `ranges`"
        ) from None


def _list_lengths(samples: Samples, request: TuneRequest) -> list[int]:
    """Return the lengths to score in frames, ascending and evenly spaced on a logarithmic scale."""
    ranges = parse_ranges(request.ranges)
    if unused_names := sorted(ranges.keys() - {WINDOW_PARAMETER}):
        raise InputError(f"`tune window` does not search {unused_names[0]}: it searches {WINDOW_PARAMETER}")
    low, high = _validate_bounds(ranges[WINDOW_PARAMETER]) if ranges else _compute_default_bounds(samples)
    count = min(request.trials or DEFAULT_LENGTH_COUNT, MAX_LENGTH_COUNT)
    lengths = np.geomspace(max(1, min(low, high / 2)), max(high, 2), count)
    return sorted(set(lengths.round().astype(int).tolist()))


def _validate_bounds(bounds: ParameterRange) -> tuple[float, float]:
    low = bounds.low
    high = bounds.high
    if not (isinstance(low, int) and isinstance(high, int) and 1 <= low < high <= MAX_WINDOW_FRAMES):
        raise InputError(
            f"the range of window must be LOW:HIGH in rising order, from 1 to {MAX_WINDOW_FRAMES:,} whole frames, "
            f"not '{bounds}'"
        )
    return low, high


def _compute_default_bounds(samples: Samples) -> tuple[float, float]:
    """Return the bounds in frames. The upper one is limited to a length that most runs can fill."""
    fps = samples.dataset.fps or DEFAULT_WINDOW_FRAMES / DEFAULT_WINDOW_SECONDS
    if samples.kind == WINDOWS:
        _, run_lengths = find_runs(samples.dataset, use_labels=True)
        max_length = max(float(np.median(run_lengths)) / 2, samples.window)
    else:
        max_length = float(np.percentile(samples.windows.lengths, 95))
    return MIN_SECONDS * fps, min(MAX_SECONDS * fps, max_length)


def _truncate_samples(samples: Samples, length: int) -> Samples:
    """Keep the last `length` frames of each window, or the first `length` frames of each repetition."""
    windows = samples.windows
    lengths = np.minimum(windows.lengths, length)
    starts = windows.starts + windows.lengths - lengths if samples.kind == WINDOWS else windows.starts
    return replace(samples, windows=replace(windows, starts=starts, lengths=lengths))
