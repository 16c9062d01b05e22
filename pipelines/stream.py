"""The pipeline on a live stream: each incoming frame yields the cleaned window that ends with it."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pipelines.combinations import FULL, Stages
from pipelines.config import PipelineConfig
from pipelines.core.errors import InputError
from pipelines.core.ragged import XYZ, Windows, is_measurement
from pipelines.core.types import Float32Array
from pipelines.data.sensor import Sensor
from pipelines.data.timeline import classify_steps
from pipelines.pipeline import Pipeline
from pipelines.stages.base import StageOutput
from pipelines.trace import PipelineOutput, run_stages


class StreamFrame(NamedTuple):
    points: Float32Array
    recording_output: StageOutput | None
    """The combined output of the recording-scope stages, if there are any."""
    number: int
    time: float
    """Seconds since the first frame, or frames if the frame rate is unknown."""
    after_pause: bool


class FrameFeed:
    """Prepares live frames as loading a file would: removes padding, inserts lost frames and detects pauses.

    It also runs the recording-scope stages on each frame.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        channels: Sequence[str] = XYZ,
        fps: float | None = None,
        pause: float | None = None,
        sensor: Sensor | None = None,
    ) -> None:
        self.pipeline = pipeline
        self.channels = tuple(channels)
        self.fps = fps
        self.pause = pause
        self._sensor = sensor or Sensor()
        self._recording_stages = pipeline.create_recording_stages()
        self._last_number: int | None = None
        self._start_seconds: float | None = None
        self._last_seconds: float | None = None
        self._frame_index = -1
        """Of the latest frame, counting lost frames and those that a pause skipped."""

    def push(self, points: ArrayLike, number: int | None = None, seconds: float | None = None) -> list[StreamFrame]:
        """Return an empty frame for each one lost since the last call, followed by this frame.

        Without `seconds`, times are derived from the frame rate.
        """
        cloud = self._validate_points(points)
        if seconds is not None:
            seconds = self._to_relative_time(seconds)
        step = 1 if number is None or self._last_number is None else number - self._last_number
        elapsed = None if seconds is None or self._last_seconds is None else seconds - self._last_seconds
        self._last_number = number
        self._last_seconds = seconds

        frames = []
        after_pause = False
        if step != 1 or elapsed is not None:
            elapsed_array = None if elapsed is None else np.asarray(elapsed)
            is_break, lost_count = classify_steps(step, elapsed_array, self.fps, self.pause)
            for offset in range(int(lost_count), 0, -1):
                lost_seconds = None if seconds is None else seconds - (elapsed or 0) * offset / step
                frames.append(self._process_frame(cloud[:0], (number or 0) - offset, lost_seconds, False))
            after_pause = bool(is_break)
            if after_pause:
                self._frame_index += max(step, 1) - 1
        measurements = cloud[np.isfinite(cloud).all(axis=1) & is_measurement(cloud)]
        frames.append(self._process_frame(self._sensor.to_world_frame(measurements), number, seconds, after_pause))
        return frames

    def run_window(self, frames: Sequence[StreamFrame]) -> PipelineOutput:
        """Run the sample-scope stages on `frames` as one window."""
        window = self._build_window([frame.points for frame in frames])
        outputs = [frame.recording_output for frame in frames if frame.recording_output]
        if not outputs:
            return self.pipeline.run_sample_stages(window, [])
        keep = np.concatenate([output.keep for output in outputs])
        # An empty frame may have no track IDs even though its stage assigns them.
        track_ids = [output.track_ids for output in outputs if output.track_ids is not None]
        combined = StageOutput(keep, np.concatenate(track_ids) if track_ids else None)
        return self.pipeline.run_sample_stages(window, [combined])

    def _validate_points(self, points: ArrayLike) -> Float32Array:
        cloud = np.asarray(points, np.float32)
        if not cloud.size:
            return np.empty((0, len(self.channels)), np.float32)
        if cloud.ndim != 2 or cloud.shape[1] != len(self.channels):
            raise InputError(
                f"points must be a 2-D array with the columns {', '.join(self.channels)}, not of shape {cloud.shape}"
            )
        return cloud

    def _to_relative_time(self, seconds: float) -> float:
        if not np.isfinite(seconds):
            raise InputError(f"a frame's time in seconds must be finite, not {seconds}")
        if self._start_seconds is None:
            self._start_seconds = seconds
        return seconds - self._start_seconds

    def _process_frame(
        self, points: Float32Array, number: int | None, seconds: float | None, after_pause: bool
    ) -> StreamFrame:
        self._frame_index += 1
        time = self._frame_index / (self.fps or 1) if seconds is None else seconds
        recording_output = None
        if self._recording_stages:
            times = np.array([time], np.float64) if self.fps or seconds is not None else None
            window = replace(self._build_window([points]), times=times, fps=self.fps)
            output = run_stages(self._recording_stages, window)
            recording_output = StageOutput(output.keep, output.get_track_ids())
        frame_number = self._frame_index if number is None else int(number)
        return StreamFrame(points, recording_output, frame_number, time, after_pause)

    def _build_window(self, clouds: Sequence[Float32Array]) -> Windows:
        sizes = np.fromiter(map(len, clouds), np.int64, len(clouds))
        return Windows.from_contiguous_frames(np.concatenate(clouds), sizes, np.array([len(sizes)]), self.channels)


class Stream:
    """Runs a pipeline on a sliding window of live frames, keeping the same points as on a recorded file.

    The window is shorter until `window` frames have arrived, both at the start and after each pause.

    Args:
        config: The parameter values, including any learned ones, such as `Pipeline().config`.
        window: The window length in frames.
        stages: Stage names joined by `+`.
        channels: The names of each frame's columns. The first three are x, y and z in metres.
        fps: The frame rate, if it is known.
        pause: The longest gap between frames, in seconds, that does not start a new window. It needs `fps`.

    Raises:
        InputError: `window` is less than 1, or `stages` is invalid.

    Example:
        >>> import millitune
        >>> stream = Stream(millitune.Pipeline().config, window=2, stages="ds")
        >>> frame = [(0.0, 2.0, 1.0)] * 6 + [(3.0, 5.0, 1.0)]
        >>> [stream.push(frame).shape for _ in range(3)]
        [(6, 3), (12, 3), (12, 3)]
    """

    def __init__(
        self,
        config: PipelineConfig,
        window: int,
        stages: Stages | str = FULL,
        channels: tuple[str, ...] = XYZ,
        fps: float | None = None,
        pause: float | None = None,
    ) -> None:
        if window < 1:
            raise InputError(f"window must be at least 1 frame, not {window}")
        self._feed = FrameFeed(Pipeline(Stages.parse(stages), config), channels, fps, pause)
        self._frames: deque[StreamFrame] = deque(maxlen=window)

    def push(self, points: ArrayLike, frame_number: int | None = None, seconds: float | None = None) -> Float32Array:
        """Append a frame, and clean the window that ends with it.

        Args:
            points: The frame's (points, channels) array, which may be empty. Padding and rows that are not finite are
                ignored.
            frame_number: The radar's frame counter. A small gap inserts empty frames for the lost ones. A large gap, or
                a counter that does not increase, starts a new window.
            seconds: The frame's timestamp, with any origin. By default it is derived from `fps`.

        Returns:
            The window's kept points as a (points, channels) float32 array, oldest first.

        Raises:
            InputError: `points` does not have one column per channel, or `seconds` is not finite.
        """
        return self.advance(points, frame_number, seconds).get_kept_windows().cloud(0)

    def advance(
        self, points: ArrayLike, frame_number: int | None = None, seconds: float | None = None
    ) -> PipelineOutput:
        """Append a frame as `push` does, with the same arguments and errors.

        Returns:
            The pipeline's output for the window: its input points, the keep mask and every stage's output.
        """
        for frame in self._feed.push(points, frame_number, seconds):
            if frame.after_pause:
                self._frames.clear()
            self._frames.append(frame)
        return self._feed.run_window(self._frames)
