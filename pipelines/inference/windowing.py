"""How a deployed model cuts runs of frames into samples: a short run is one sample, and a long one gets windows.

`WindowingConfig.split_dataset` cuts a dataset. `StreamWindower` cuts a stream into the same samples, and emits each
one as soon as it is complete.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple, Self

import numpy as np

from pipelines.core.ragged import count_by_range
from pipelines.core.types import BoolArray, Int64Array
from pipelines.data.dataset import Dataset
from pipelines.data.repetitions import find_repetitions, split_at_pauses
from pipelines.data.timeline import get_max_frame_step
from pipelines.data.windows import (
    MIN_RUN_FRAMES,
    REPETITIONS,
    WINDOWS,
    SampleKind,
    Samples,
    build_samples,
    compute_sliding_windows,
    find_runs,
)
from pipelines.stream import StreamFrame

MAX_RUN_FACTOR = 1.5
"""`max_run_frames` as a multiple of the 95th percentile of the training repetitions' lengths."""
STRIDES_PER_REPETITION = 8
MIN_SPEED = 0.05
"""The Doppler speed above which a point is moving, in metres per second."""
MIN_MOVING_POINTS = 2
MIN_MOVING_FRAME_FRACTION = 0.7
"""Runs are split at rests only if more than this fraction of the training frames has moving points."""


class RunSamples(NamedTuple):
    samples: Samples
    run_indices: Int64Array
    """By sample."""
    in_long_runs: BoolArray
    """By sample: whether its run is long, or was split from a long one."""


@dataclass(frozen=True)
class WindowingConfig:
    kind: SampleKind
    max_run_frames: int
    """The length of the longest run that is one sample."""
    window: int
    stride: int
    splits_at_rests: bool = False
    """Whether a longer run is first split wherever no point moves, since static clutter can hide a pause."""

    @classmethod
    def from_training_set(cls, training_set: Samples, channels: Sequence[str]) -> Self:
        """Derive the config. For repetitions, the window is their median length."""
        if training_set.kind == WINDOWS:
            return cls(WINDOWS, training_set.window, training_set.window, training_set.stride)
        median_length, upper_length = np.percentile(training_set.windows.lengths, [50, 95])
        splits_at_rests = False
        if "doppler" in channels:
            is_moving = _mark_moving_frames(training_set.dataset)[training_set.windows.get_frame_indices()]
            splits_at_rests = bool(is_moving.mean() > MIN_MOVING_FRAME_FRACTION)
        stride = max(1, round(median_length / STRIDES_PER_REPETITION))
        return cls(REPETITIONS, round(MAX_RUN_FACTOR * upper_length), round(median_length), stride, splits_at_rests)

    @property
    def min_run_frames(self) -> float:
        """The length below which a run is ignored."""
        return min(MIN_RUN_FRAMES, self.window / 2)

    def is_long(self, run_lengths: Int64Array | int) -> BoolArray | bool:
        """Return whether each run is longer than nearly all training repetitions, which suggests other movement."""
        return (MAX_RUN_FACTOR * run_lengths > self.max_run_frames + 1) & (self.kind == REPETITIONS)

    def find_runs(self, dataset: Dataset, labelled: bool = False) -> tuple[Int64Array, Int64Array]:
        """Return the first frame and the length of each run of at least `min_run_frames`."""
        find = find_repetitions if self.kind == REPETITIONS else find_runs
        starts, lengths = find(dataset, labelled)
        is_kept = lengths >= self.min_run_frames
        return starts[is_kept], lengths[is_kept]

    def split_dataset(self, dataset: Dataset) -> RunSamples:
        """Cut all frames into samples, regardless of their labels."""
        starts, lengths = self.find_runs(dataset)
        runs = np.array([starts, lengths, self.is_long(lengths)])
        is_oversized = lengths > self.max_run_frames
        if self.splits_at_rests and is_oversized.any():
            moving_frames = np.flatnonzero(_mark_moving_frames(dataset))
            max_step = get_max_frame_step(dataset.fps, dataset.pause)
            part_starts, part_lengths = split_at_pauses(
                starts[is_oversized], lengths[is_oversized], moving_frames, max_step
            )
            runs = np.hstack([runs[:, ~is_oversized], [part_starts, part_lengths, np.ones_like(part_starts)]])
            runs = runs[:, runs[1] >= self.min_run_frames]
        starts, lengths, is_long = runs[:, runs[0].argsort()]
        sample_starts, sample_lengths, run_indices = compute_sliding_windows(
            starts, lengths, np.where(lengths > self.max_run_frames, self.window, lengths), self.stride
        )
        samples = build_samples(dataset, sample_starts, sample_lengths, self.window, self.stride, 0, self.kind)
        return RunSamples(samples, run_indices, is_long[run_indices] > 0)


def _mark_moving_frames(dataset: Dataset) -> BoolArray:
    speeds = abs(dataset.points[:, dataset.channels.index("doppler")])
    return count_by_range(speeds > MIN_SPEED, dataset.offsets) >= MIN_MOVING_POINTS


class StreamWindower:
    """Cuts a stream into samples. An active frame extends a run, and too many inactive ones end it."""

    def __init__(
        self,
        config: WindowingConfig,
        channels: Sequence[str],
        max_frame_step: float,
        on_sample: Callable[[list[StreamFrame], bool], None],
        on_run_end: Callable[[], None],
        is_nested: bool = False,
    ) -> None:
        """`on_sample` receives a sample's frames, and whether their run is long.

        A nested windower receives the frames of its parent's oversized runs, and only moving frames are active in it.
        """
        self._config = config
        self._max_frame_step = max_frame_step
        self._on_sample = on_sample
        self._on_run_end = on_run_end
        self._doppler_column = channels.index("doppler") if is_nested else None
        self._nested: StreamWindower | None = None
        if config.splits_at_rests:
            nested_config = replace(config, splits_at_rests=False)
            self._nested = StreamWindower(nested_config, channels, max_frame_step, on_sample, on_run_end, True)
        self._buffer: deque[StreamFrame] = deque(maxlen=config.max_run_frames + int(max_frame_step) + 2)
        self._received_count = 0
        """Frames since the run began."""
        self._run_length = 0
        """Frames up to the run's last active frame."""
        self._next_start = 0
        """The index in the run at which the next window starts."""

    @property
    def is_in_run(self) -> bool:
        if self._nested and self._is_sliding:
            return self._nested.is_in_run
        return self._run_length > 0

    def get_last_frames(self, count: int) -> list[StreamFrame]:
        """Return the run's last `count` frames, or an empty list if it is shorter."""
        return self._get_frames(self._run_length - count, self._run_length) if self._run_length >= count else []

    def push(self, frame: StreamFrame) -> None:
        if frame.after_pause:
            self.finish_run()
        is_active = self._is_active(frame)
        if is_active or self._run_length:
            self._buffer.append(frame)
            self._received_count += 1
        if is_active:
            self._run_length = self._received_count
            if self._is_sliding:
                self._advance_window()
        elif self._run_length and self._received_count - self._run_length + 1 > self._max_frame_step:
            self.finish_run()

    def finish_run(self) -> None:
        if self._nested:
            self._nested.finish_run()
        if not self._is_sliding and self._run_length >= self._config.min_run_frames:
            self._emit_sample(0, self._run_length)
        self._on_run_end()
        self._buffer.clear()
        self._received_count = 0
        self._run_length = 0
        self._next_start = 0

    def _is_active(self, frame: StreamFrame) -> bool:
        if self._doppler_column is not None:
            moving_count = np.count_nonzero(abs(frame.points[:, self._doppler_column]) > MIN_SPEED)
            return bool(moving_count >= MIN_MOVING_POINTS)
        return self._config.kind == WINDOWS or len(frame.points) > 0

    @property
    def _is_sliding(self) -> bool:
        """Whether the run is cut into windows. For a model of windows, that starts with the first complete one."""
        if self._config.kind == WINDOWS:
            return self._run_length >= self._config.max_run_frames
        return self._run_length > self._config.max_run_frames

    def _advance_window(self) -> None:
        if self._nested:
            for frame in self._get_frames(self._next_start, self._run_length):
                self._nested.push(frame)
            self._next_start = self._run_length
        while self._next_start + self._config.window <= self._run_length:
            self._emit_sample(self._next_start, self._next_start + self._config.window)
            self._next_start += self._config.stride

    def _get_frames(self, start: int, stop: int) -> list[StreamFrame]:
        evicted_count = self._received_count - len(self._buffer)
        return list(islice(self._buffer, start - evicted_count, stop - evicted_count))

    def _emit_sample(self, start: int, stop: int) -> None:
        in_long_run = self._doppler_column is not None or bool(self._config.is_long(self._run_length))
        self._on_sample(self._get_frames(start, stop), in_long_run)
