"""The study of `tune events`: a search over the event rules, for recall and false alarms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import msgspec
import numpy as np

from pipelines.config import PipelineConfig, get_qualified_parameters
from pipelines.core.errors import InputError
from pipelines.core.keys import CacheKey
from pipelines.core.types import ParameterValues
from pipelines.data.dataset import UNLABELLED
from pipelines.data.folds import Fold, mark_covered_frames
from pipelines.data.windows import WINDOWS
from pipelines.event_rules import EventRules
from pipelines.inference.documents import to_document
from pipelines.inference.event_scores import Action, EventScores
from pipelines.inference.events import Event
from pipelines.inference.model_outputs import CalibratedOutputs
from pipelines.inference.recognizer import Recognizer
from pipelines.inference.windowed_dataset import WindowedDataset
from pipelines.inference.windowing import WindowingConfig
from studies.deployment.validation import CrossValidation
from studies.tuning import TuneRequest
from studies.tuning.request_codec import encode_request
from studies.tuning.runner import Evaluator, StudySpec
from studies.tuning.specs.base import create_distribution
from tuner.search import Reparameterization, ReportCallback, Search
from tuner.space import TrialParams
from tuner.trial_queue import Direction, TrialQueue, TrialResult

STUDY_NAME = "events"
STUDY_VERSION = 1
DEFAULT_SAMPLER = "tpe"
DEFAULT_TRIAL_COUNT = 80
DIRECTIONS: dict[str, Direction] = {"recall": "maximize", "false alarms an hour": "minimize"}
INITIAL_THRESHOLDS = {"events.unclear": (0.005, 0.02, 0.05, 0.12, 0.2, 0.3), "events.unfamiliar": (0.002, 0.03, 0.1)}
"""Tried first, one at a time, so that the trials span the Pareto front before the sampler refines it."""


class EventsStudyKey(CacheKey, frozen=True):
    version: int
    model_key: str
    background_fingerprints: list[str]
    default_values: ParameterValues
    searched_names: list[str]
    sampler: str
    seed: int


class EventsStudyAttributes(msgspec.Struct, frozen=True):
    study: str = STUDY_NAME


class EventsTrialAttributes(msgspec.Struct, frozen=True):
    scores: EventScores


class EventsStudy(StudySpec):
    """Scores event rules on the validation folds of a model's training set."""

    def __init__(
        self, validation: CrossValidation, recognizer: Recognizer, model_key: str, request: TuneRequest
    ) -> None:
        """`recognizer` is calibrated, and its rules are the baseline."""
        self.workspace = validation.workspace
        self.timeout = request.timeout
        self.default_values = recognizer.rules.get_values()
        self.parameters = {
            name: parameter
            for name, parameter in get_qualified_parameters(EventRules).items()
            if name not in request.fixed
        }
        if recognizer.windowing.kind == WINDOWS:
            self.parameters.pop("events.unclear_if_long", None)
        if not self.parameters:
            raise InputError("`tune events` has nothing to search: all its parameters are fixed")
        self._validation = validation
        self._recognizer = recognizer
        self._model_key = model_key
        self._sampler_name = encode_request(request).sampler or DEFAULT_SAMPLER
        self.search = self._create_search(request)

    def get_title(self) -> str:
        return f"{STUDY_NAME} of {self._recognizer.model.name} after {self._recognizer.point_pipeline.stages}"

    def build_key(self) -> EventsStudyKey:
        return EventsStudyKey(
            version=STUDY_VERSION,
            model_key=self._model_key,
            background_fingerprints=[dataset.fingerprint for dataset in self._validation.background_datasets],
            default_values=self.default_values,
            searched_names=list(self.parameters),
            sampler=self._sampler_name,
            seed=self.search.seed,
        )

    def get_directions(self) -> dict[str, Direction]:
        return DIRECTIONS

    def build_attributes(self) -> EventsStudyAttributes:
        return EventsStudyAttributes()

    def create_evaluator(self, queue: TrialQueue) -> Evaluator:
        """Classify each validation sample once, so that a trial only applies its rules."""
        segments = _classify_segments(self._validation, self._recognizer)

        def evaluate(params: TrialParams, _: ReportCallback | None) -> TrialResult:
            rules = PipelineConfig(self.default_values | params).build_group(EventRules)
            scores = _score_rules(segments, self._recognizer.classes, rules)
            objective_values = [scores.recall or 0.0, scores.false_alarms_an_hour or 0.0]
            return TrialResult(objective_values, to_document(EventsTrialAttributes(scores)))

        return evaluate

    def _create_search(self, request: TuneRequest) -> Search:
        space = {
            name: create_distribution(parameter, parameter.search or ()) for name, parameter in self.parameters.items()
        }
        baseline = {name: self.default_values[name] for name in space}
        initial_points = [
            baseline | {name: threshold}
            for name, thresholds in INITIAL_THRESHOLDS.items()
            if name in space
            for threshold in thresholds
        ]
        return Search(
            space=space,
            baseline=baseline,
            reparameterization=Reparameterization(space, initial_points=initial_points),
            directions=list(DIRECTIONS.values()),
            sampler=request.sampler or DEFAULT_SAMPLER,
            seed=request.seed,
            trials=request.trials or DEFAULT_TRIAL_COUNT,
            baseline_name="the defaults",
        )


@dataclass(frozen=True, eq=False)
class _ClassifiedSegment:
    """Held-out frames, with the outputs of the fold's model and the actions that it should detect."""

    windowed: WindowedDataset
    outputs: CalibratedOutputs | None
    """None if the frames hold no sample."""
    actions: list[Action]

    @classmethod
    def classify(cls, recognizer: Recognizer, windowed: WindowedDataset, actions: list[Action]) -> Self:
        if not len(windowed.samples):
            return cls(windowed, None, actions)
        return cls(
            windowed, recognizer.calibrate_outputs(recognizer.compute_outputs(windowed.samples.windows)), actions
        )

    def detect_events(self, classes: Sequence[str], rules: EventRules) -> list[Event]:
        if self.outputs is None:
            return []
        predictions = self.outputs.apply_thresholds(classes, rules, self.windowed.in_long_runs)
        return self.windowed.detect_events(predictions, rules)


def _classify_segments(validation: CrossValidation, recognizer: Recognizer) -> list[_ClassifiedSegment]:
    assert recognizer.detector
    segments = []
    for model in validation.fold_models:
        fold_recognizer = replace(model.recognizer, detector=replace(recognizer.detector, scorer=model.scorer))
        windowed = _select_validation_frames(model.fold, recognizer.windowing)
        actions = windowed.list_actions(recognizer.classes)
        segments.append(_ClassifiedSegment.classify(fold_recognizer, windowed, actions))
        segments += [_ClassifiedSegment.classify(fold_recognizer, segment, []) for segment in model.background_segments]
    return segments


def _select_validation_frames(fold: Fold, windowing: WindowingConfig) -> WindowedDataset:
    """Select the validation samples' frames, and the unlabelled frames of recordings without a training sample."""
    dataset = fold.samples.dataset
    held_out_recordings = np.setdiff1d(fold.test_set.recordings, fold.training_set.recordings)
    is_held_out = np.isin(np.arange(len(dataset.recordings)), held_out_recordings)
    is_background = np.repeat(is_held_out, np.diff(dataset.recording_offsets)) & (dataset.labels == UNLABELLED)
    return WindowedDataset.from_dataset(dataset, windowing, is_background | mark_covered_frames(fold.test_set))


def _score_rules(segments: Sequence[_ClassifiedSegment], classes: Sequence[str], rules: EventRules) -> EventScores:
    events: list[Event] = []
    actions: list[Action] = []
    for index, segment in enumerate(segments):
        # Recordings of different segments may share a name, so the index keeps their matches separate.
        events += [
            replace(event, recording=f"{index} {event.recording}") for event in segment.detect_events(classes, rules)
        ]
        actions += [replace(action, recording=f"{index} {action.recording}") for action in segment.actions]
    return EventScores.from_events(events, actions, sum(segment.windowed.hours or 0 for segment in segments))
