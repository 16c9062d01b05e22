"""`tune events`: choosing the event rules with the highest recall within a false alarm rate."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial

from pipelines.config_file import RecipeTable
from pipelines.core.errors import InputError
from pipelines.core.files import to_path
from pipelines.core.types import ParameterValues
from pipelines.data.source import Source
from pipelines.inference.documents import JsonDocument, to_document
from pipelines.inference.event_scores import EventScores
from pipelines.inference.export_format import ExportScores
from pipelines.inference.recognizer import Recognizer
from studies.ablation.result import AblationResult
from studies.deployment.calibration import calibrate_recognizer
from studies.deployment.candidate import ExportCandidate, Recordings
from studies.deployment.events_study import STUDY_NAME, EventsStudy, EventsTrialAttributes
from studies.tables import ArrowTable, as_table
from studies.tuning import TuneRequest, validate_request
from studies.tuning.runner import StudyRunner

DEFAULT_FALSE_ALARMS_PER_HOUR = 10.0


@dataclass(frozen=True)
class EventsRequest:
    """The options of `tune_events`.

    Attributes:
        false_alarms: The maximum number of false alarms per hour. The default is 10.
        stages: The row of the ablation. By default the one that `export` selects.
        model: The model of the ablation. By default the one that `export` selects.
        other: Recordings of movement that is none of the actions. They need no labels.
        empty: Recordings of the empty scene.
        sampler: `tpe` (the default), `gp`, `skopt`, `random`, `grid`, or an Optuna sampler.
        trials: The total number of trials, including those of earlier runs. The default is 80.
        timeout: The seconds after which no further trial starts.
        fixed: Values of `events` parameters that are not searched, by dotted name.
        seed: The sampler's seed.

    Example:
        >>> EventsRequest(5, fixed={"events.hold": 1}).false_alarms
        5
    """

    false_alarms: float | None = None
    stages: str | None = None
    model: str | None = None
    other: Recordings = None
    empty: Recordings = None
    sampler: str | BaseSampler | None = None
    trials: int | None = None
    timeout: float | None = None
    fixed: ParameterValues = field(default_factory=dict)
    seed: int = 0


@dataclass(frozen=True)
class OperatingPoint:
    """One set of event rules, and its scores on the validation folds.

    Attributes:
        values: All `events` parameters, by dotted name.
        scores: The recall, false alarms and delay.
    """

    values: ParameterValues
    scores: EventScores


@dataclass(frozen=True)
class EventsResult:
    """The result of `tune_events`.

    Attributes:
        study: Always `events`.
        name: The study's name in the database.
        data: The dataset's name.
        model: The model's name.
        stages: The stages before the model.
        groups: The names of the validation folds.
        false_alarms: The requested maximum of false alarms per hour.
        reached: Whether any trial is within that maximum.
        chosen: The trial with the highest recall within it, or else the one with the fewest false alarms.
        default: The rules that `export` uses without this study.
        front: The non-dominated trials, by ascending false alarm rate.
        trials: All scored trials, in order.
        config: The file from which `export` reads the chosen values.
        parameter_descriptions: The help text of each searched parameter.
        cell_scores: The cross-validated scores of the ablation's cell, as `export` states them.

    Example:
        >>> import millitune
        >>> workspace = millitune.Workspace(millitune.simulate(subjects=3, seconds=3))
        >>> ablation = millitune.ablate(workspace, millitune.AblationRequest(("probe",), ("none",), folds=1))
        >>> result = millitune.tune_events(ablation, workspace.out, millitune.EventsRequest(5, trials=3))
        >>> result.chosen in result.front, result.table().num_rows
        (True, 3)
    """

    study: str
    name: str
    data: str
    model: str
    stages: str
    groups: list[str]
    false_alarms: float
    reached: bool
    chosen: OperatingPoint
    default: OperatingPoint
    front: list[OperatingPoint]
    trials: list[OperatingPoint]
    config: Path
    parameter_descriptions: dict[str, str]
    cell_scores: ExportScores

    def table(self) -> ArrowTable:
        """Return an Arrow table with each trial's values and scores."""
        return as_table([{**trial.values, **to_document(trial.scores)} for trial in self.trials])

    def to_document(self) -> JsonDocument:
        """Return the document that `--json` prints, without the paths of the figures."""
        document = to_document(self)
        del document["parameter_descriptions"]
        return document


def run_events_study(
    result: AblationResult, out: Path | str, request: EventsRequest | None = None, storage: str | None = None
) -> EventsResult:
    """Search the event rules of the model that `export` would select, and store them for its next export."""
    request = request or EventsRequest()
    search_request = TuneRequest(
        sampler=request.sampler, trials=request.trials, timeout=request.timeout, fixed=request.fixed, seed=request.seed
    )
    validate_request(STUDY_NAME, search_request)
    if not result.data.fps:
        raise InputError(
            f"{result.data.name} has no frame rate, so false alarms per hour are undefined: ablate with `fps`"
        )
    candidate = ExportCandidate.select(result, out, request.stages, request.model)
    validation = candidate.prepare_validation(other=request.other, empty=request.empty, storage=storage)
    recognizer = calibrate_recognizer(validation).with_rules(request.fixed)
    if not recognizer.detector:
        raise InputError(f"{result.data.name} is too small to cross-validate the thresholds: add recordings")

    spec = EventsStudy(validation, recognizer, candidate.cell.model_key, search_request)
    runner = StudyRunner(spec)
    trials = runner.run()
    points = [_read_operating_point(trial, spec.default_values) for trial in trials]
    front = [_read_operating_point(trial, spec.default_values) for trial in spec.search.get_pareto_front(trials)][::-1]
    max_rate = DEFAULT_FALSE_ALARMS_PER_HOUR if request.false_alarms is None else request.false_alarms
    feasible = [point for point in front if (point.scores.false_alarms_an_hour or 0) <= max_rate]
    chosen = feasible[-1] if feasible else front[0]
    _write_events_config(recognizer.with_rules(chosen.values), request, candidate.events_config_path)
    return EventsResult(
        study=STUDY_NAME,
        name=runner.name,
        data=result.data.name,
        model=recognizer.model.name,
        stages=str(recognizer.point_pipeline.stages),
        groups=[model.fold.name for model in validation.fold_models],
        false_alarms=max_rate,
        reached=bool(feasible),
        chosen=chosen,
        default=points[0],
        front=front,
        trials=points,
        config=candidate.events_config_path,
        parameter_descriptions={name: parameter.meaning for name, parameter in spec.parameters.items()},
        cell_scores=recognizer.scores,
    )


def _read_operating_point(trial: FrozenTrial, default_values: ParameterValues) -> OperatingPoint:
    return OperatingPoint(
        default_values | trial.params, msgspec.convert(trial.user_attrs, EventsTrialAttributes).scores
    )


def _write_events_config(recognizer: Recognizer, request: EventsRequest, path: Path) -> None:
    recipe = RecipeTable(other=_get_absolute_path(request.other), empty=_get_absolute_path(request.empty))
    config_file = replace(recognizer.pipeline, recipe=recipe)
    config_file.write(path, "`millitune export` uses the values of [events] for this model.")


def _get_absolute_path(recordings: Recordings) -> str | None:
    """Return None for in-memory recordings."""
    path = recordings.path if isinstance(recordings, Source) else recordings
    return str(to_path(path).absolute()) if isinstance(path, Path | str) else None
