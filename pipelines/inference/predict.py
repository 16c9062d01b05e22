"""`millitune predict`: the events in new recordings, and the prediction for every sample."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypedDict

import numpy as np

from pipelines.core.errors import InputError
from pipelines.data.dataset import Dataset
from pipelines.data.rates import RATE_TOLERANCE
from pipelines.inference.documents import JsonDocument, to_document
from pipelines.inference.event_scores import EventScores
from pipelines.inference.events import Event
from pipelines.inference.prediction import Prediction
from pipelines.inference.recognizer import Recognizer
from pipelines.inference.windowed_dataset import WindowedDataset

TIMED_FRAME_COUNT = 200


class LatencySummary(TypedDict):
    median: float
    p99: float


@dataclass(frozen=True)
class WindowPrediction:
    """The prediction for one person in one sample.

    Attributes:
        recording: The recording's name.
        first_frame: The number of the sample's first frame.
        last_frame: The number of its last frame.
        start_seconds: The time of its first frame from the recording's start, or None without a frame rate.
        end_seconds: The time of its last frame.
        label: A class, `nobody present` or `unknown`.
        confidence: The calibrated probability of a class. Otherwise None.
        track: The track ID, if the pipeline tracks people.
    """

    recording: str
    first_frame: int
    last_frame: int
    start_seconds: float | None
    end_seconds: float | None
    label: str
    confidence: float | None
    track: int | None = None


@dataclass(frozen=True)
class PredictResult:
    """The result of `predict`. The attribute names are the keys of its JSON document.

    Attributes:
        data: The dataset's name.
        simulated: Whether the dataset is simulated.
        windows: The prediction for each person in each sample.
        events: The detected actions.
        hours: The duration of the recordings, or None without a frame rate.
        scores: The events scored against the labels, or None if no label is a class of the model.
        latency_ms: The `median` and `p99` time of the pipeline and the model per frame of a live stream.

    Example:
        >>> event = Event("a.csv", None, "push", 2.1, 3.3, 0.96, 3.8, 21, 33)
        >>> result = PredictResult("a.csv", False, [], [event], 0.01, None, {"median": 0.4, "p99": 0.8})
        >>> [(event.label, event.start, event.end) for event in result.events]
        [('push', 2.1, 3.3)]
    """

    data: str
    simulated: bool
    windows: list[WindowPrediction]
    events: list[Event]
    hours: float | None
    scores: EventScores | None
    latency_ms: LatencySummary

    def to_document(self) -> JsonDocument:
        """Return the JSON document that the command prints."""
        return to_document(self)


def predict(recognizer: Recognizer, dataset: Dataset, stride: int | None = None) -> PredictResult:
    """Detect the actions in recordings, and score them if the recordings have labels.

    Args:
        recognizer: The model, from `export` or `Recognizer.load`.
        dataset: The recordings, in metres and with the sensor's mounting applied.
        stride: Frames between the starts of windows. By default the model's stride.

    Returns:
        The events, the prediction for each sample, and the scores.

    Raises:
        InputError: If the dataset's frame rate differs from the model's, or it lacks a channel that the model needs.

    Example:
        >>> import millitune
        >>> workspace = millitune.Workspace(millitune.simulate(subjects=2, seconds=3))
        >>> result = millitune.ablate(workspace, millitune.AblationRequest(("probe",), ("none",), folds=1))
        >>> recognizer = millitune.export(result, workspace.out, "model")
        >>> millitune.predict(recognizer, millitune.simulate(seed=1, subjects=1, seconds=3)).scores.actions
        6
    """
    windowed = prepare_dataset(recognizer, dataset, stride)
    predictions = recognizer.predict(windowed.samples.windows, windowed.in_long_runs)
    events = windowed.detect_events(predictions, recognizer.rules)
    actions = windowed.list_actions(recognizer.classes)
    return PredictResult(
        data=dataset.name,
        simulated=dataset.simulated,
        windows=_list_window_predictions(windowed, predictions),
        events=events if windowed.has_times else [event.drop_times() for event in events],
        hours=windowed.hours,
        scores=EventScores.from_events(events, actions, windowed.hours) if actions else None,
        latency_ms=measure_latency_ms(recognizer, windowed.dataset),
    )


def prepare_dataset(recognizer: Recognizer, dataset: Dataset, stride: int | None = None) -> WindowedDataset:
    """Check that the dataset suits the model, and cut it into the model's samples."""
    if recognizer.fps and dataset.fps and abs(dataset.fps / recognizer.fps - 1) > RATE_TOLERANCE:
        raise InputError(
            f"the model was trained at {recognizer.fps:.3g} frames per second, but {dataset.name} has "
            f"{dataset.fps:.3g}: train with `resample`, or correct a wrong frame rate with `fps`"
        )
    recognizer.require_channels(dataset.channels)
    dataset = replace(dataset, fps=dataset.fps or recognizer.fps, pause=dataset.pause or recognizer.pause)
    return WindowedDataset.from_dataset(dataset, replace(recognizer.windowing, stride=stride or recognizer.stride))


def measure_latency_ms(
    recognizer: Recognizer, dataset: Dataset, frame_count: int = TIMED_FRAME_COUNT
) -> LatencySummary:
    """Time `push` on `frame_count` frames, after enough others to fill the window."""
    live = recognizer.live(in_world_frame=True)
    columns = [dataset.channels.index(name) for name in recognizer.channels]
    warm_up_count = min(recognizer.windowing.max_run_frames, 10 * frame_count)
    durations_ms = []
    for frame in np.arange(warm_up_count + frame_count) % len(dataset.breaks):
        points = dataset.points[dataset.offsets[frame] : dataset.offsets[frame + 1], columns]
        start_time = time.perf_counter()
        live.push(points)
        durations_ms.append(1000 * (time.perf_counter() - start_time))
    median, p99 = np.percentile(durations_ms[warm_up_count:], [50, 99]).tolist()
    return {"median": median, "p99": p99}


def _list_window_predictions(windowed: WindowedDataset, predictions: Sequence[Prediction]) -> list[WindowPrediction]:
    rows = []
    for name, span, prediction in zip(windowed.recording_names, windowed.spans, predictions, strict=True):
        start = round(span.start, 3) if windowed.has_times else None
        end = round(span.end, 3) if windowed.has_times else None
        rows += [
            WindowPrediction(
                name, span.first_frame, span.last_frame, start, end, person.label, person.confidence, person.track
            )
            for person in (prediction, *prediction.others)
        ]
    return rows
