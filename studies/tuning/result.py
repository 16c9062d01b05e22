"""The results of studies. Their field names are the keys of the JSON output."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Self

import msgspec

from pipelines.core.class_balance import AccuracyMetric
from pipelines.core.types import JsonValue, ParameterValues
from pipelines.data.windows import Samples
from pipelines.pipeline import Pipeline
from studies.store import Store
from studies.tables import ArrowTable, as_table
from studies.tuning import SecondObjective
from studies.tuning.schema import Diagnostics, GroupScores, Score, encode_scalar
from studies.tuning.tracking.comparison import TrackerScores
from tuner.trial_queue import TrialQueue


class BaselineReason(StrEnum):
    """Why a study keeps the baseline's values. Each value completes the sentence "The values stay: ..."."""

    NO_SIGNIFICANT_GAIN = "no trial beat them by more than noise without losing accuracy"
    REGRESSION = "the trials that beat them would cost accuracy in a row that takes these values"


@dataclass(frozen=True)
class ScoredParams:
    """One set of parameter values, with its score.

    Attributes:
        params: The searched values, by dotted name.
        value: The mean of the objective over the groups.
        groups: The objective by validation group.
        diagnostics: Statistics by name, such as `points_kept`. One that the combination cannot have is None.
        parts: Only for accuracy: the accuracy by stress, and then by group.
    """

    params: ParameterValues
    value: float
    groups: GroupScores
    diagnostics: Diagnostics
    parts: dict[str, GroupScores]

    @classmethod
    def from_score(cls, params: ParameterValues, score: Score) -> Self:
        return cls(params, score.value, score.groups, score.diagnostics, score.groups_by_stress)


@dataclass(frozen=True)
class RowAccuracy:
    """The probe's accuracy in an ablation row that uses the tuned values.

    Attributes:
        stages: The row's combination.
        best: The accuracy by stress with the chosen values.
        paper: The accuracy by stress with the paper's values.
    """

    stages: str
    best: dict[str, float]
    paper: dict[str, float]


@dataclass(frozen=True)
class TuningResult:
    """The result of a study of the pipeline, the tracker or a model, on the training set of one fold.

    Attributes:
        study: The kind of study, such as `dbscan`.
        name: The study's name in the database and the dashboard.
        data: The dataset's name.
        simulated: Whether the data is simulated.
        split: What the folds hold out.
        fold: The fold's number, or -1 for the study on all the data that follows an ablation.
        held_out: The fold's test set, which the search did not see.
        cautions: Warnings about the split and the data.
        objective: The objective's name.
        meaning: What the objective measures.
        maximize: Whether a higher value is better.
        also: The second objective, if any.
        stress: The perturbations under which half of the score was measured.
        sampler: The sampler's name.
        trials: The number of completed and pruned trials.
        pruned: The number of pruned trials.
        baseline: What `paper` holds, in words.
        seconds: The total duration of the trials.
        stages: The chosen trial's combination.
        trial: The chosen trial's number.
        best: The chosen trial. The search optimized its score, which is therefore optimistically biased.
        paper: The baseline trial, which has the paper's or the default values.
        raw: The score of raw input, if the objective has one.
        kept_paper: Why the baseline was chosen, if it was.
        served: The accuracy of each ablation row that uses the values.
        at_bound: The parameters whose chosen values lie at a bound of their range.
        turned_off: Whether the pipeline keeps and scores about the same without the tuned step.
        front: The Pareto front, if there is a second objective.
        values: The values that the study adds to the config, including fitted and fixed ones.
        saved_value: The score after fitting, if that changed any of the chosen trial's values.
        history: The number, value and parameters of each completed trial.
        samples_description: How the samples were cut.
        config: The tuned config in which the values were saved.
        overridden: The parameters that were not searched because the user has edited them in that config.
        held_out_scores: Only if the tracker was tuned by another objective than accuracy: its scores on the test set
            with the default and the tuned values. Empty if IDF1 cannot be measured there.
        metric: The metric of every accuracy in this result.
        value_name: What the values of `history` are, such as `accuracy` or `penalized score`.

    Example:
        >>> import millitune
        >>> workspace = millitune.Workspace(millitune.simulate(subjects=3, seconds=4))
        >>> result = millitune.tune(workspace, "dbscan", millitune.TuneRequest(trials=2))
        >>> result.trials, sorted(result.best.params)
        (2, ['dbscan.alpha', 'dbscan.eps', 'dbscan.min_samples'])
    """

    study: str
    name: str
    data: str
    simulated: bool
    split: str
    fold: int
    held_out: str
    cautions: list[str]
    objective: str
    meaning: str
    maximize: bool
    also: SecondObjective | None
    stress: list[str]
    sampler: str
    trials: int
    pruned: int
    baseline: str
    seconds: float
    stages: str
    trial: int
    best: ScoredParams
    paper: ScoredParams
    raw: ScoredParams | None
    kept_paper: BaselineReason | None
    served: list[RowAccuracy]
    at_bound: list[str]
    turned_off: bool
    front: list[ScoredParams]
    values: ParameterValues
    saved_value: float | None
    history: list[ParameterValues]
    samples_description: str = ""
    config: Path | None = None
    overridden: list[str] = field(default_factory=list)
    held_out_scores: list[TrackerScores] | None = None
    metric: AccuracyMetric = AccuracyMetric.PLAIN
    value_name: str = ""

    def table(self) -> ArrowTable:
        """Return the history as a table.

        Returns:
            An Arrow table with a row for each completed trial: its number, its value and its parameters.
        """
        return as_table(self.history)


@dataclass(frozen=True)
class WindowScore:
    """The probe's accuracy at one window length.

    Attributes:
        frames: The length in frames.
        seconds: The length in seconds, which is the delay before an answer. None if the frame rate is unknown.
        accuracy: The mean over the validation groups.
        groups: The accuracy by validation group.
    """

    frames: int
    seconds: float | None
    accuracy: float
    groups: GroupScores


@dataclass(frozen=True)
class WindowResult:
    """The result of the window study on the training set of one fold.

    Attributes:
        study: Always `window`.
        name: The study's name in the database and the dashboard.
        data: The dataset's name.
        held_out: The fold's test set, which the search did not see.
        cautions: Warnings about the split and the data.
        stages: The combination that ran before the probe.
        samples: The sample kind: `windows` or `repetitions`.
        scored: The number of scored samples, which is the same for every length.
        lengths: The score of each length, shortest first.
        window: The shortest length, in frames, that is not significantly worse than the best.
        seconds: The total duration of the trials.
        config: The tuned config in which the length was saved. None for repetitions, which are never cut.
        metric: The metric of the accuracies in `lengths`.

    Example:
        >>> import millitune
        >>> workspace = millitune.Workspace(millitune.simulate(subjects=3, seconds=4))
        >>> request = millitune.TuneRequest(trials=3, ranges={"window": "4:16"})
        >>> [length.frames for length in millitune.tune(workspace, "window", request).lengths]
        [4, 8, 16]
    """

    study: str
    name: str
    data: str
    held_out: str
    cautions: list[str]
    stages: str
    samples: str
    scored: int
    lengths: list[WindowScore]
    window: int
    seconds: float = 0.0
    config: Path | None = None
    metric: AccuracyMetric = AccuracyMetric.PLAIN

    def table(self) -> ArrowTable:
        """Return the accuracy of each length.

        Returns:
            An Arrow table with the columns `frames`, `seconds` and `accuracy`.
        """
        return as_table(
            [{"frames": score.frames, "seconds": score.seconds, "accuracy": score.accuracy} for score in self.lengths]
        )


@dataclass(frozen=True)
class PaperResult:
    """The result of the paper's tuning procedure, scored on the test set of one fold.

    Attributes:
        study: Always `paper`.
        objective: The objective of every step but the filter's. The paper names none for those.
        trials: The total number of trials.
        best: The full pipeline with the values that were found.
        paper: The full pipeline with the paper's values.
        raw: Raw input.
        at_bound: The parameters whose chosen values lie at a bound of their range.
        points_per_segment: The mean number of points per segment, by segment count.
        filters: The paper's Kalman objective for several filters. The diagnostics have the prediction error.
        steps: The result of each of the four studies, on the training set.
        metric: The metric of every accuracy in this result.

    Example:
        >>> import millitune
        >>> result = millitune.tune(millitune.Workspace(), "paper")  # doctest: +SKIP
        >>> len(result.steps)  # doctest: +SKIP
        4
    """

    study: str
    objective: str
    trials: int
    best: ScoredParams
    paper: ScoredParams
    raw: ScoredParams
    at_bound: list[str]
    points_per_segment: dict[int, float]
    filters: dict[str, ScoredParams]
    steps: list[TuningResult]
    metric: AccuracyMetric = AccuracyMetric.PLAIN


@dataclass(frozen=True)
class CompletedStudy:
    """A study that has just run or resumed, with what the dashboard's notes and pictures need."""

    result: TuningResult | WindowResult
    queue: TrialQueue
    store: Store
    description: str
    """One paragraph on what the study searches."""
    parameter_descriptions: dict[str, str]
    baseline_trial: int
    samples: Samples
    """The validation samples."""
    pipeline: Pipeline
    """With the chosen values. A stage that learns may not be fitted yet."""
    is_requested: bool
    """Whether the user requested this very study, as opposed to one that repeats a step of the plan."""
    is_saved: bool
    """Whether its values go into a tuned config."""


type StudyCallback = Callable[[CompletedStudy], None]

_OPTIONAL_KEYS = ("config", "held_out_scores")


def build_document(result: TuningResult | WindowResult | PaperResult) -> dict[str, JsonValue]:
    """Convert a result to JSON values. `config` and `held_out_scores` are omitted where they are None."""
    document: dict[str, JsonValue] = msgspec.to_builtins(result, enc_hook=_encode_value, str_keys=True)
    if isinstance(result, PaperResult):
        document["steps"] = [build_document(step) for step in result.steps]
    return {key: value for key, value in document.items() if value is not None or key not in _OPTIONAL_KEYS}


def _encode_value(value: object) -> object:
    return str(value) if isinstance(value, Path) else encode_scalar(value)
