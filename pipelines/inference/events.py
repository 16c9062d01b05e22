"""Merging the predictions for consecutive samples into events, each with a start and an end."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from pipelines.event_rules import EventRules
from pipelines.inference.documents import JsonDocument, to_document
from pipelines.inference.prediction import Prediction

EDGE_FRACTION = 0.2
"""The fraction of its length by which an action's first window starts early, and its last window ends late."""

type _StreakKey = tuple[int | None, str]
"""A track ID and a label."""


class SampleSpan(NamedTuple):
    """A sample's extent. `start` and `end` are in seconds, or in frames if the frame rate is unknown."""

    first_frame: int
    last_frame: int
    start: float
    end: float


@dataclass(frozen=True)
class Event:
    """One action of one person. Times are seconds from the recording's first frame, or None without a frame rate.

    Attributes:
        recording: The name of the recording or of the port.
        track: The track ID, if the pipeline tracks people.
        label: The class.
        start: When the action started.
        end: When it ended. None while it is in progress.
        confidence: The mean confidence of its samples.
        detected: When it was confirmed.
        first_frame: The frame number at `start`.
        last_frame: The frame number at `end`.

    Example:
        >>> Event("a.csv", None, "push", 2.1, 3.3, 0.96, 3.8, 21, 33).to_document()["label"]
        'push'
    """

    recording: str
    track: int | None
    label: str
    start: float | None
    end: float | None
    confidence: float
    detected: float | None
    first_frame: int
    last_frame: int

    def drop_times(self) -> Self:
        """Return a copy with frame numbers only."""
        return replace(self, start=None, end=None, detected=None)

    def to_document(self) -> JsonDocument:
        """Return the object that `millitune live` prints."""
        return to_document(self)


class _Position(NamedTuple):
    time: float
    frame: int


@dataclass(eq=False)
class _Streak:
    """The samples that gave one track one label."""

    first_span: SampleSpan
    last_span: SampleSpan
    starts_run: bool
    last_sample_number: int = 0
    sample_count: int = 0
    confidence_sum: float = 0.0
    confirmation_time: float | None = None


class EventDetector:
    """Detects the events of one recording or stream. It takes samples in order, one run at a time."""

    def __init__(self, recording: str, rules: EventRules, strides_per_window: float, pause_duration: float) -> None:
        """`pause_duration` is the time from a run's last frame until the run is known to have ended."""
        self._recording = recording
        self._pause_duration = pause_duration
        self._min_sample_count = 1 + round(rules.hold * strides_per_window)
        self._max_gap = round(rules.gap * strides_per_window)
        self._streaks: dict[_StreakKey, _Streak] = {}
        self._sample_count = 0
        self._last_end_by_track: dict[int | None, _Position] = {}

    def add_sample(self, span: SampleSpan, prediction: Prediction) -> list[Event]:
        """Return the events that this sample ends, and those that it confirms, whose `end` is None."""
        self._sample_count += 1
        events = []
        for person in (prediction, *prediction.others):
            if person.is_action:
                events += self._extend_streak(span, person)
        expired_keys = [
            key
            for key, streak in self._streaks.items()
            if self._sample_count - streak.last_sample_number > self._max_gap
        ]
        return events + self._close_streaks(expired_keys)

    def finish_run(self) -> list[Event]:
        """End all events. A run shorter than `events.hold`, such as one repetition, counts if all its samples agree."""
        for streak in self._streaks.values():
            if streak.confirmation_time is None and streak.sample_count == self._sample_count:
                streak.confirmation_time = streak.last_span.end + self._pause_duration
        events = self._close_streaks(list(self._streaks), is_run_finished=True)
        self._sample_count = 0
        self._last_end_by_track = {}
        return events

    def _extend_streak(self, span: SampleSpan, prediction: Prediction) -> list[Event]:
        """Add the sample to its streak. Confirming a streak closes the track's other streaks."""
        key = (prediction.track, prediction.label)
        streak = self._streaks.setdefault(key, _Streak(span, span, self._sample_count == 1))
        streak.last_span = span
        streak.last_sample_number = self._sample_count
        streak.sample_count += 1
        streak.confidence_sum += prediction.confidence or 0.0
        if streak.sample_count != self._min_sample_count:
            return []
        events = self._close_streaks([other for other in self._streaks if other[0] == key[0] and other != key])
        streak.confirmation_time = span.end
        return [*events, replace(self._create_event(key, streak), end=None)]

    def _close_streaks(self, keys: Sequence[_StreakKey], is_run_finished: bool = False) -> list[Event]:
        events = []
        for key in keys:
            streak = self._streaks.pop(key)
            if streak.confirmation_time is None:
                continue
            ends_run = is_run_finished and streak.last_sample_number == self._sample_count
            event = self._create_event(key, streak, ends_run)
            events.append(event)
            # Only a track with an open streak can have an overlapping event. Dropping the others bounds the memory.
            active_tracks = {track for track, _ in self._streaks}
            self._last_end_by_track = {
                track: end for track, end in self._last_end_by_track.items() if track in active_tracks
            }
            self._last_end_by_track[event.track] = _Position(event.end or 0.0, event.last_frame)
        return events

    def _create_event(self, key: _StreakKey, streak: _Streak, ends_run: bool = False) -> Event:
        track, label = key
        first = streak.first_span
        last = streak.last_span
        trim_fraction = min(EDGE_FRACTION, (last.start - first.start) / 2 / max(first.end - first.start, 1e-9))
        start = _interpolate_span(first, 0.0 if streak.starts_run else trim_fraction)
        end = _interpolate_span(last, 1.0 if ends_run else 1 - trim_fraction)
        previous_end = self._last_end_by_track.get(track, _Position(start.time, 0))
        start = min(max(start, previous_end), end)
        return Event(
            recording=self._recording,
            track=track,
            label=label,
            start=start.time,
            end=end.time,
            confidence=round(streak.confidence_sum / streak.sample_count, 4),
            detected=round(streak.confirmation_time or 0.0, 3),
            first_frame=start.frame,
            last_frame=end.frame,
        )


def _interpolate_span(span: SampleSpan, fraction: float) -> _Position:
    frame = span.first_frame + round(fraction * (span.last_frame - span.first_frame))
    return _Position(round(span.start + fraction * (span.end - span.start), 3), frame)
