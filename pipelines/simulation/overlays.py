"""Multi-person scenes, synthesized by overlaying single-person recordings.

Each recording is mirrored and rotated about the radar, which preserves every point's range and Doppler.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from pipelines.core.errors import InputError
from pipelines.core.ragged import Windows, compute_offsets
from pipelines.core.types import Float32Array, Float64Array, Int64Array
from pipelines.data.body import locate_body_centres
from pipelines.data.sequences import compute_frame_slots, get_frame_period, merge_windows_by_recording

MAX_ROTATION = np.radians(30)
MIN_DENSITY_FRACTION = 0.6
MAX_SCENE_SECONDS = 60.0
MIN_CLIP_SECONDS = 1.0
POOLING_RADIUS_SECONDS = 0.2
MEDIAN_RADIUS_SECONDS = 0.5
# A clip ends where the estimated position jumps further, or is missing for longer.
MAX_JUMP_METRES = 0.5
MAX_ABSENCE_SECONDS = 5.0


@dataclass(frozen=True, eq=False)
class Scene:
    """A recording with the ground-truth path of each person."""

    recording: Windows
    """A single window."""
    paths: Float64Array
    """(frames, people, 2) x, y, or NaN while a person is absent."""


@dataclass(frozen=True, eq=False)
class PersonClip:
    """The points and the path of one person, in evenly spaced frames."""

    points: Float32Array
    frames: Int64Array
    """(points,) non-decreasing frame indices."""
    path: Float64Array
    """(frames, 2) x, y."""

    def __len__(self) -> int:
        return len(self.path)

    def slice_frames(self, start: int, stop: int) -> Self:
        rows = slice(*np.searchsorted(self.frames, [start, stop]))
        return replace(self, points=self.points[rows], frames=self.frames[rows] - start, path=self.path[start:stop])

    def drop_random_points(self, rng: np.random.Generator) -> Self:
        """Reduce the density, so that tuned values also suit people who reflect less than the recorded ones."""
        keep = rng.random(len(self.points)) < rng.uniform(MIN_DENSITY_FRACTION, 1)
        return replace(self, points=self.points[keep], frames=self.frames[keep])

    def rotate_randomly(
        self, rng: np.random.Generator, source_boresight: Float64Array, target_boresight: Float64Array
    ) -> Self:
        """Map one boresight unit vector to another, with a random mirror and a random rotation."""
        angle = rng.uniform(-MAX_ROTATION, MAX_ROTATION)
        mirror = np.diag([rng.choice([-1, 1]), 1])
        rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        matrix = _build_basis(source_boresight).T @ mirror @ rotation @ _build_basis(target_boresight)
        points = self.points.copy()
        points[:, :2] = points[:, :2] @ matrix
        return replace(self, points=points, path=self.path @ matrix)


def _build_basis(boresight: Float64Array) -> Float64Array:
    """Return the rightward and the forward unit vector, as rows."""
    return np.array([[boresight[1], -boresight[0]], boresight])


def infer_boresight(position: Float64Array) -> Float64Array:
    """Return the signed x or y unit vector closest to a person's typical position, since datasets' axes differ."""
    is_dominant_axis = np.arange(2) == np.abs(position).argmax()
    boresight: Float64Array = np.where(position < 0, -1.0, 1.0) * is_dominant_axis
    return boresight


def infer_clip_boresight(clips: Sequence[PersonClip]) -> Float64Array:
    return infer_boresight(np.median(np.concatenate([clip.path for clip in clips]), axis=0))


def compute_clip_probabilities(lengths: Int64Array, target_length: int) -> Float64Array:
    """Return sampling probabilities that favour the clips which can fill `target_length` frames."""
    weights = lengths * np.minimum(lengths, target_length).astype(float) ** 2
    probabilities: Float64Array = weights / weights.sum()
    return probabilities


def extract_person_clips(windows: Windows) -> list[PersonClip]:
    """Split the recordings of these windows into clips in which the person's path is continuous."""
    sequences = merge_windows_by_recording(windows)
    clips = [clip for index in range(len(sequences)) for clip in _split_sequence(sequences[index : index + 1])]
    if not clips:
        raise InputError(
            f"nobody moves for {MIN_CLIP_SECONDS:g} s in these recordings: give recordings of one moving person"
        )
    return clips


def _split_sequence(sequence: Windows) -> list[PersonClip]:
    """Estimate the path by smoothing the body's centres, so that it is independent of the tracker being scored."""
    from scipy.ndimage import median_filter, uniform_filter1d

    period = get_frame_period(sequence)
    pooling_radius = max(1, round(POOLING_RADIUS_SECONDS / period))
    median_radius = max(1, round(MEDIAN_RADIUS_SECONDS / period))
    full_clip = _build_unsmoothed_clip(sequence, pooling_radius)
    detected_frames = np.flatnonzero(np.isfinite(full_clip.path[:, 0]))
    if not len(detected_frames):
        return []
    positions = median_filter(full_clip.path[detected_frames], (2 * median_radius + 1, 1), mode="nearest")
    is_break = np.linalg.norm(np.diff(positions, axis=0), axis=1) > MAX_JUMP_METRES
    is_break |= np.diff(detected_frames) * period > MAX_ABSENCE_SECONDS
    clips = []
    for start, stop in pairwise([0, *np.flatnonzero(is_break) + 1, len(detected_frames)]):
        known_frames = detected_frames[start:stop]
        frames = np.arange(known_frames[0], known_frames[-1] + 1)
        path = np.column_stack([np.interp(frames, known_frames, values) for values in positions[start:stop].T])
        smoothed_path = uniform_filter1d(path, 2 * pooling_radius + 1, axis=0, mode="nearest")
        clips.append(replace(full_clip.slice_frames(frames[0], frames[-1] + 1), path=smoothed_path))
    return [clip for clip in clips if len(clip) * period >= MIN_CLIP_SECONDS]


def _build_unsmoothed_clip(sequence: Windows, pooling_radius: int) -> PersonClip:
    """Fill the pauses, and locate the body within `pooling_radius` of each frame. The path may contain NaN."""
    slots = compute_frame_slots(sequence)
    frame_count = slots[-1] + 1
    point_frames = np.repeat(slots, sequence.get_frame_sizes())
    offsets = compute_offsets(np.bincount(point_frames, minlength=frame_count))
    frames = np.arange(frame_count)
    starts = (frames - pooling_radius).clip(0)
    stops = (frames + pooling_radius + 1).clip(max=frame_count)
    points = sequence.cloud(0)
    return PersonClip(points, point_frames, locate_body_centres(Windows(points, offsets, starts, stops - starts)))


def synthesize_scenes(
    clips: Sequence[PersonClip], template: Windows, person_count: int, min_frame_count: int, rng: np.random.Generator
) -> list[Scene]:
    """Overlay random clips until the scenes total `min_frame_count` frames. `template` gives the channels and rate."""
    boresight = infer_clip_boresight(clips)
    lengths = np.array([len(clip) for clip in clips])
    max_length = round(MAX_SCENE_SECONDS / get_frame_period(template))
    # A scene ends with its shortest clip.
    probabilities = compute_clip_probabilities(lengths, max_length)
    scenes = []
    frame_count = 0
    while frame_count < min_frame_count:
        indices = rng.choice(len(clips), person_count, p=probabilities)
        length = min(max_length, *lengths[indices])
        starts = rng.integers(lengths[indices] - length + 1)
        excerpts = [
            clips[index].slice_frames(start, start + length) for index, start in zip(indices, starts, strict=True)
        ]
        layers = [clip.drop_random_points(rng).rotate_randomly(rng, boresight, boresight) for clip in excerpts]
        scenes.append(_merge_clips(layers, template))
        frame_count += length
    return scenes


def _merge_clips(clips: Sequence[PersonClip], template: Windows) -> Scene:
    frames = np.concatenate([clip.frames for clip in clips])
    points = np.vstack([clip.points for clip in clips])
    length = len(clips[0])
    # Sorting each frame by range, as a radar does, keeps the order from revealing which person a point belongs to.
    order = np.argsort(frames + np.linalg.norm(points[:, :3], axis=1).clip(max=999) / np.float64(1000))
    frame_sizes = np.bincount(frames, minlength=length)
    recording = Windows.from_contiguous_frames(points[order], frame_sizes, np.array([length]), template.channels)
    recording = replace(recording, times=np.arange(length) * get_frame_period(template), fps=template.fps)
    return Scene(recording, np.stack([clip.path for clip in clips], axis=1))
