"""Real recordings of other people, for the `overlay` stress."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from pipelines.core.errors import InputError
from pipelines.core.ragged import Windows, concatenate_ranges
from pipelines.core.types import Float32Array, Float64Array, Int64Array
from pipelines.data.sequences import get_frame_period
from pipelines.data.source import Source
from pipelines.data.windows import MAX_WINDOW_FRAMES, partition_into_windows
from pipelines.io.load import load
from pipelines.simulation.overlays import (
    PersonClip,
    compute_clip_probabilities,
    extract_person_clips,
    infer_clip_boresight,
)


@dataclass(frozen=True, eq=False)
class OverlaySource:
    name: str
    fingerprint: str
    clips: list[PersonClip]
    boresight: Float64Array
    channels: tuple[str, ...]
    frame_period: float

    def draw_points(
        self, template: Windows, frame_count: int, boresight: Float64Array, rng: np.random.Generator
    ) -> tuple[Float32Array, Int64Array]:
        """Return points and their frames, with one person at a time, in the channels and at the rate of `template`."""
        for channel in template.channels:
            if channel not in self.channels:
                raise InputError(f"{self.name} has no {channel}, so it cannot be overlaid on recordings that have it")
        columns = [self.channels.index(channel) for channel in template.channels]
        source_frames = np.round(np.arange(frame_count) * get_frame_period(template) / self.frame_period)
        source_frames = source_frames.astype(np.int64)
        points, point_frames = self._concatenate_random_clips(source_frames[-1] + 1, columns, boresight, rng)
        first_rows, stop_rows = np.searchsorted(point_frames, [source_frames, source_frames + 1])
        frame_sizes = stop_rows - first_rows
        return points[concatenate_ranges(first_rows, frame_sizes)], np.repeat(np.arange(frame_count), frame_sizes)

    def _concatenate_random_clips(
        self, frame_count: int, columns: list[int], boresight: Float64Array, rng: np.random.Generator
    ) -> tuple[Float32Array, Int64Array]:
        lengths = np.array([len(clip) for clip in self.clips])
        points = []
        frames = []
        filled_count = 0
        while filled_count < frame_count:
            remaining_count = frame_count - filled_count
            clip = self.clips[rng.choice(len(lengths), p=compute_clip_probabilities(lengths, remaining_count))]
            start = int(rng.integers(max(len(clip) - remaining_count, 0) + 1))
            excerpt = clip.slice_frames(start, start + remaining_count).rotate_randomly(rng, self.boresight, boresight)
            points.append(excerpt.points[:, columns])
            frames.append(excerpt.frames + filled_count)
            filled_count += len(excerpt)
        return np.concatenate(points), np.concatenate(frames)


@lru_cache(4)
def load_overlay_source(path: Path) -> OverlaySource:
    dataset = load(Source(path))
    windows = partition_into_windows(dataset, MAX_WINDOW_FRAMES)
    clips = extract_person_clips(windows)
    return OverlaySource(
        name=str(path),
        fingerprint=dataset.fingerprint,
        clips=clips,
        boresight=infer_clip_boresight(clips),
        channels=dataset.channels,
        frame_period=get_frame_period(windows),
    )
