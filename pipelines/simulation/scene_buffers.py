"""Mutable copies of windows and recordings, which perturbations edit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pipelines.core.ragged import Windows, compute_offsets
from pipelines.core.types import BoolArray, Float32Array, Float64Array, Int32Array, Int64Array, IntArray
from pipelines.data.body import locate_body_centres
from pipelines.data.dataset import SUBJECT, UNLABELLED
from pipelines.data.sequences import compute_frame_slots, merge_windows_by_recording
from pipelines.data.windows import Samples
from pipelines.simulation.overlays import infer_boresight

PERSON_RADIUS = 1.0
"""A physical constant: the reach of a person's limbs from the body's axis, in metres."""
DEFAULT_POSITION = (0.0, 2.0)
"""The assumed x, y of the subject if nothing moves in any sample."""


@dataclass(eq=False)
class SceneBuffer:
    """The points of one window or one recording, in any order."""

    points: Float32Array
    frames: IntArray
    """(points,) frame indices within the scene."""
    actors: Int32Array
    """(points,) SUBJECT, the class index of another person's action, or UNLABELLED."""
    centre: Float64Array
    """The subject's x, y."""
    displacements: Float64Array
    """(frames, 2) offset of the subject from `centre`."""
    labels: Int32Array
    """(frames,) class indices."""

    @property
    def frame_count(self) -> int:
        return len(self.labels)

    def mark_near_subject(self) -> BoolArray:
        x = self.points[:, 0] - self.centre[0] - self.displacements[:, 0].take(self.frames)
        y = self.points[:, 1] - self.centre[1] - self.displacements[:, 1].take(self.frames)
        is_near: BoolArray = x**2 + y**2 <= PERSON_RADIUS**2
        return is_near

    def add_points(self, points: Float32Array, frames: IntArray, actors: Int32Array | int = UNLABELLED) -> None:
        self.points = np.concatenate([self.points, points])
        self.frames = np.concatenate([self.frames, frames])
        self.actors = np.concatenate([self.actors, np.broadcast_to(actors, frames.shape)], dtype=np.int32)

    def filter_points(self, keep: BoolArray) -> None:
        self.points = self.points[keep]
        self.frames = self.frames[keep]
        self.actors = self.actors[keep]


def concatenate_scenes(scenes: Sequence[SceneBuffer], template: Windows) -> Windows:
    """Return one window per scene, with the channels and the rate of `template`."""
    points = []
    actors = []
    for scene in scenes:
        order = np.argsort(scene.frames, kind="stable")
        points.append(scene.points.take(order, axis=0))
        actors.append(scene.actors[order])
    frame_sizes = np.concatenate([np.bincount(scene.frames, minlength=scene.frame_count) for scene in scenes])
    lengths = np.array([scene.frame_count for scene in scenes])
    windows = Windows.from_contiguous_frames(np.concatenate(points), frame_sizes, lengths, template.channels)
    return replace(windows, fps=template.fps, actors=np.concatenate(actors))


class SceneFactory:
    """Builds scene buffers from a training set or a test set."""

    def __init__(self, samples: Samples) -> None:
        self.samples = samples
        centres = locate_body_centres(samples.windows)
        is_located = np.isfinite(centres[:, 0])
        median_centre = np.median(centres[is_located], axis=0) if is_located.any() else np.array(DEFAULT_POSITION)
        self._centres = np.where(is_located[:, None], centres, median_centre)
        self.boresight = infer_boresight(median_centre)

    def build_scene(self, sample_index: int, whole_recording: bool) -> SceneBuffer:
        """Copy a sample, or its whole recording with the pauses as empty frames."""
        if whole_recording:
            return self._build_recording_scene(self._sequence_indices[sample_index])
        window = self.samples.windows[sample_index : sample_index + 1]
        length = window.lengths[0]
        return self._copy_window(window, np.arange(length), self._centres[sample_index], np.zeros((length, 2)))

    @cached_property
    def first_sample_indices(self) -> Int64Array:
        """(samples,) index of the first sample of the same recording."""
        return np.array([indices[0] for indices in self._samples_by_sequence])[self._sequence_indices]

    @cached_property
    def start_slots(self) -> Int64Array:
        """(samples,) first frame of each sample within the scene of its recording."""
        shifts = compute_offsets(self._sequences.lengths)[:-1] - self._sequences.starts
        return np.concatenate(self._slots_by_sequence)[self.samples.windows.starts + shifts[self._sequence_indices]]

    def _build_recording_scene(self, sequence_index: int) -> SceneBuffer:
        slots = self._slots_by_sequence[sequence_index]
        sample_indices = self._samples_by_sequence[sequence_index]
        middle_slots = self.start_slots[sample_indices] + self.samples.windows.lengths[sample_indices] / 2
        centres = self._centres[sample_indices]
        centre = np.median(centres, axis=0)
        frames = np.arange(slots[-1] + 1)
        displacements = np.column_stack([np.interp(frames, middle_slots, values) for values in (centres - centre).T])
        return self._copy_window(self._sequences[sequence_index : sequence_index + 1], slots, centre, displacements)

    def _copy_window(
        self, window: Windows, slots: Int64Array, centre: Float64Array, displacements: Float64Array
    ) -> SceneBuffer:
        labels = np.full(len(displacements), UNLABELLED, np.int32)
        labels[slots] = self.samples.dataset.labels[window.get_frame_indices()]
        frames = np.repeat(slots.astype(np.int32), window.get_frame_sizes())
        actors = np.full(len(frames), SUBJECT, np.int32)
        return SceneBuffer(window.cloud(0).copy(), frames, actors, centre, displacements, labels)

    @cached_property
    def _sequences(self) -> Windows:
        return merge_windows_by_recording(self.samples.windows)

    @cached_property
    def _sequence_indices(self) -> Int64Array:
        """(samples,) indices into `_sequences`."""
        return np.searchsorted(self._sequences.starts, self.samples.windows.starts, side="right") - 1

    @cached_property
    def _samples_by_sequence(self) -> list[Int64Array]:
        """The sample indices of each sequence, in time order."""
        return np.split(np.argsort(self.samples.windows.starts), np.cumsum(np.bincount(self._sequence_indices))[:-1])

    @cached_property
    def _slots_by_sequence(self) -> list[Int64Array]:
        breaks = self.samples.dataset.breaks
        return [
            compute_frame_slots(self._sequences[index : index + 1], breaks) for index in range(len(self._sequences))
        ]
