"""Predictions and events from a stream of frames."""

from collections.abc import Callable

from pipelines.core.types import FloatArray
from pipelines.data.timeline import get_max_frame_step, get_pause_duration
from pipelines.data.windows import REPETITIONS
from pipelines.event_rules import EventRules
from pipelines.inference.events import Event, EventDetector, SampleSpan
from pipelines.inference.prediction import NOBODY, NOT_READY, Prediction
from pipelines.inference.windowing import StreamWindower, WindowingConfig
from pipelines.stream import FrameFeed, StreamFrame
from pipelines.trace import PipelineOutput

type SampleClassifier = Callable[[PipelineOutput, bool], Prediction]
"""Takes the pipeline's output for one sample, and whether the sample is in a long run."""


class LiveRecognizer:
    """The state of one stream. Create it with `Recognizer.live`, which has an example.

    Attributes:
        events: The events that the last frame ended.
        started: The events that the last frame confirmed and that are still in progress.
    """

    def __init__(
        self, feed: FrameFeed, windowing: WindowingConfig, rules: EventRules, classify: SampleClassifier, name: str
    ) -> None:
        self.events: list[Event] = []
        self.started: list[Event] = []
        self._feed = feed
        self._windowing = windowing
        self._classify = classify
        max_frame_step = get_max_frame_step(feed.fps, feed.pause)
        self._windower = StreamWindower(windowing, feed.channels, max_frame_step, self._handle_sample, self._finish_run)
        pause_duration = get_pause_duration(feed.fps, feed.pause)
        self._detector = EventDetector(name, rules, windowing.window / windowing.stride, pause_duration)
        self._has_times = bool(feed.fps)
        self._last_prediction: Prediction | None = None
        """For the last sample that the current frame completed."""
        self._last_predicted_frame: StreamFrame | None = None

    def push(self, points: FloatArray, frame_number: int | None = None, seconds: float | None = None) -> Prediction:
        """Process a frame, update `events` and `started`, and return the current prediction.

        Args:
            points: An (n, channels) array, with `Recognizer.channels` as its columns.
            frame_number: The radar's frame counter. A gap in it counts as lost frames or as a pause.
            seconds: The frame's timestamp. By default it follows from the frame rate.

        Returns:
            For a model of windows, the prediction for the window that ends at this frame. A model of repetitions
            predicts once per repetition, when a pause shows that it has ended. Until then the label is `not ready`.

        Raises:
            InputError: If `points` has the wrong shape, or `seconds` is not finite.
        """
        self.watch(points, frame_number, seconds)
        if self._windowing.kind == REPETITIONS:
            return self._last_prediction or Prediction(NOT_READY if self._windower.is_in_run else NOBODY, None)
        frames = self._windower.get_last_frames(self._windowing.window)
        if not frames:
            return Prediction(NOT_READY, None)
        if self._last_prediction and self._last_predicted_frame is frames[-1]:
            return self._last_prediction
        return self._classify(self._feed.run_window(frames), False)

    def watch(self, points: FloatArray, frame_number: int | None = None, seconds: float | None = None) -> list[Event]:
        """Process a frame as `push` does, with the same arguments, but classify only one window per stride.

        Returns:
            The events that this frame ended.
        """
        self._clear_events()
        self._last_prediction = None
        self._has_times |= seconds is not None
        for frame in self._feed.push(points, frame_number, seconds):
            self._windower.push(frame)
        return self.events

    def finish(self) -> list[Event]:
        """End the current run, because the stream has ended or was interrupted.

        Returns:
            The events that were in progress.
        """
        self._clear_events()
        self._windower.finish_run()
        return self.events

    def _clear_events(self) -> None:
        # The caller may still hold the previous lists.
        self.events = []
        self.started = []

    def _handle_sample(self, frames: list[StreamFrame], in_long_run: bool) -> None:
        first = frames[0]
        last = frames[-1]
        self._last_prediction = self._classify(self._feed.run_window(frames), in_long_run)
        self._last_predicted_frame = last
        span = SampleSpan(first.number, last.number, first.time, last.time)
        self._collect_events(self._detector.add_sample(span, self._last_prediction))

    def _finish_run(self) -> None:
        self._collect_events(self._detector.finish_run())

    def _collect_events(self, events: list[Event]) -> None:
        for event in events:
            destination = self.started if event.end is None else self.events
            destination.append(event if self._has_times else event.drop_times())
