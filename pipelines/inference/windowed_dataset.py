"""A dataset cut into samples as a deployed model cuts it, regardless of its labels."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from pipelines.core.types import BoolArray, FloatArray
from pipelines.data.dataset import UNLABELLED, Dataset
from pipelines.data.timeline import get_pause_duration
from pipelines.data.windows import Samples, compute_frame_times
from pipelines.event_rules import EventRules
from pipelines.inference.event_scores import Action
from pipelines.inference.events import Event, EventDetector, SampleSpan
from pipelines.inference.prediction import Prediction
from pipelines.inference.windowing import RunSamples, WindowingConfig

SECONDS_PER_HOUR = 3600


@dataclass(frozen=True, eq=False)
class WindowedDataset:
    dataset: Dataset
    windowing: WindowingConfig
    frame_mask: BoolArray
    """The frames that are included."""

    @classmethod
    def from_dataset(cls, dataset: Dataset, windowing: WindowingConfig, frame_mask: BoolArray | None = None) -> Self:
        """Include the frames of `frame_mask`, or all. No run crosses an edge of the mask."""
        if frame_mask is None:
            frame_mask = np.ones(len(dataset.breaks), np.bool_)
        breaks = dataset.breaks | np.diff(frame_mask, prepend=frame_mask[0])
        return cls(replace(dataset, breaks=breaks), windowing, frame_mask)

    @property
    def samples(self) -> Samples:
        return self._run_samples.samples

    @property
    def in_long_runs(self) -> BoolArray:
        return self._run_samples.in_long_runs

    @property
    def has_times(self) -> bool:
        return self.dataset.times is not None or bool(self.dataset.fps)

    @cached_property
    def spans(self) -> list[SampleSpan]:
        first = self.samples.windows.starts
        last = first + self.samples.windows.lengths - 1
        numbers = self.dataset.frame_numbers
        columns = (numbers[first], numbers[last], self._frame_times[first], self._frame_times[last])
        return list(map(SampleSpan, *(column.tolist() for column in columns), strict=True))

    @cached_property
    def recording_names(self) -> list[str]:
        """By sample."""
        return [self.dataset.recordings[index].name for index in self.samples.recordings]

    @cached_property
    def hours(self) -> float | None:
        """The duration, including pauses. None if the frames have no times."""
        if not self.has_times:
            return None
        durations = np.diff(self._frame_times, prepend=0).clip(0)
        durations[self.dataset.recording_offsets[:-1]] = 1 / (self.dataset.fps or np.inf)
        return float(durations[self.frame_mask].sum()) / SECONDS_PER_HOUR

    def detect_events(self, predictions: Sequence[Prediction], rules: EventRules) -> list[Event]:
        """Return the finished events, given one prediction per sample."""
        pause_duration = get_pause_duration(self.dataset.fps, self.dataset.pause)
        strides_per_window = self.windowing.window / self.windowing.stride
        run_ends = np.diff(self._run_samples.run_indices, append=-1).astype(np.bool_).tolist()
        detector = None
        events = []
        for name, span, prediction, ends_run in zip(
            self.recording_names, self.spans, predictions, run_ends, strict=True
        ):
            detector = detector or EventDetector(name, rules, strides_per_window, pause_duration)
            events += detector.add_sample(span, prediction)
            if ends_run:
                events += detector.finish_run()
                detector = None
        return [event for event in events if event.end is not None]

    def list_actions(self, classes: Collection[str]) -> list[Action]:
        """Return the runs that are labelled with one of `classes`."""
        dataset = self.dataset
        starts, lengths = self.windowing.find_runs(dataset, labelled=True)
        recordings = np.searchsorted(dataset.recording_offsets, starts, side="right") - 1
        actions = []
        for first, last, recording in zip(starts, starts + lengths - 1, recordings, strict=True):
            label = dataset.labels[first]
            if self.frame_mask[first] and label != UNLABELLED and dataset.classes[label] in classes:
                start, end = self._frame_times[[first, last]].round(3).tolist()
                actions.append(Action(dataset.recordings[recording].name, dataset.classes[label], start, end))
        return actions

    @cached_property
    def _run_samples(self) -> RunSamples:
        samples, run_indices, in_long_runs = self.windowing.split_dataset(self.dataset)
        included = np.flatnonzero(self.frame_mask[samples.windows.starts])
        return RunSamples(samples[included], run_indices[included], in_long_runs[included])

    @cached_property
    def _frame_times(self) -> FloatArray:
        """Seconds from the start of the recording, or frames if the frame rate is unknown."""
        times = compute_frame_times(self.dataset if self.has_times else replace(self.dataset, fps=1.0))
        assert times is not None
        return times
