"""The built-in perturbations. Each edits a scene in place, and distances are in metres."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pipelines.core.types import Float32Array, Float64Array, Int32Array, Int64Array
from pipelines.simulation.scene_buffers import SceneBuffer, SceneFactory

MAX_AZIMUTH = np.radians(60)
POSITION_CANDIDATE_COUNT = 32
PERSON_CANDIDATE_COUNT = 256
OTHER_PERSON_DISTANCES = (1.2, 2.5)
CLUTTER_DUTY_CYCLES = (1.0, 1.0, 0.3, 0.3)
"""The fraction of frames in which each static reflector is detected."""


@dataclass(frozen=True, eq=False)
class PerturbationContext:
    """The inputs of one perturbation of one scene."""

    factory: SceneFactory
    sample_index: int
    rng: np.random.Generator
    strength: float
    whole_recording: bool

    def draw_position(self, origin: Float64Array, min_distance: float, max_distance: float) -> Float64Array:
        """Return a random x, y around `origin`: the first candidate in the field of view, or else the closest to it."""
        angles = self.rng.uniform(0, 2 * np.pi, POSITION_CANDIDATE_COUNT)
        distances = self.rng.uniform(min_distance, max_distance, (POSITION_CANDIDATE_COUNT, 1))
        candidates = origin + distances * np.stack([np.cos(angles), np.sin(angles)], axis=1)
        azimuth_cosines = candidates @ self.factory.boresight / np.linalg.norm(candidates, axis=1)
        position: Float64Array = candidates[np.minimum(azimuth_cosines, np.cos(MAX_AZIMUTH)).argmax()]
        return position

    def draw_other_person(self, frame_count: int) -> tuple[Float32Array, Int64Array, Int32Array]:
        """Return the points, frames and labels of another sample's subject, centred on the origin.

        At strength 1, a random 40 to 100% of the points are kept.
        """
        scene = self.factory.build_scene(self._draw_other_sample(), self.whole_recording)
        keep = self.rng.random(len(scene.points)) < self.strength * self.rng.uniform(0.4, 1)
        keep &= scene.mark_near_subject()
        scene.points[:, :2] -= scene.centre
        # A shorter recording is looped, so that the person is present throughout.
        loop_starts = np.arange(0, frame_count if self.whole_recording else 1, scene.frame_count)
        frames = (loop_starts[:, None] + scene.frames[keep]).ravel()
        is_in_range = frames < frame_count
        rows = np.tile(np.flatnonzero(keep), len(loop_starts))[is_in_range]
        return scene.points.take(rows, axis=0), frames[is_in_range], scene.labels[scene.frames[rows]]

    def _draw_other_sample(self) -> int:
        """Return a random sample's index, preferring another class, and then another recording."""
        samples = self.factory.samples
        candidates = self.rng.integers(len(samples), size=PERSON_CANDIDATE_COUNT)
        priorities = 2 * (samples.labels[candidates] != samples.labels[self.sample_index])
        priorities += samples.recordings[candidates] != samples.recordings[self.sample_index]
        return int(candidates[priorities.argmax()])


def _shift_subject(scene: SceneBuffer, context: PerturbationContext) -> None:
    position = context.draw_position(scene.centre, 0.3 * context.strength, context.strength)
    is_subject = scene.mark_near_subject()
    for axis in range(2):
        scene.points[:, axis] += is_subject * (position - scene.centre)[axis]
    scene.centre = position


def _add_ghosts(scene: SceneBuffer, context: PerturbationContext) -> None:
    """Add a sparser mirror image of the subject, as multipath from a wall produces."""
    image_centre = context.draw_position(scene.centre, 1.5, 3.0)
    wall_normal = (image_centre - scene.centre) / np.linalg.norm(image_centre - scene.centre)
    wall_position = (image_centre + scene.centre) / 2
    is_mirrored = scene.mark_near_subject() & (context.rng.random(len(scene.points)) < 0.4 * context.strength)
    points = scene.points[is_mirrored]
    points[:, :2] -= 2 * np.outer((points[:, :2] - wall_position) @ wall_normal, wall_normal)
    scene.add_points(points, scene.frames[is_mirrored])


def _add_bystander(scene: SceneBuffer, context: PerturbationContext) -> None:
    points, frames, labels = context.draw_other_person(scene.frame_count)
    points[:, :2] += context.draw_position(scene.centre, *OTHER_PERSON_DISTANCES)
    scene.add_points(points, frames, labels)


def _add_passerby(scene: SceneBuffer, context: PerturbationContext) -> None:
    """Add a person who passes the subject once per sample length, and walks back and forth in a longer scene."""
    points, frames, labels = context.draw_other_person(scene.frame_count)
    midpoint = context.draw_position(scene.centre, *OTHER_PERSON_DISTANCES)
    offset = midpoint - scene.centre
    heading = offset[::-1] * [1, -1] * context.rng.choice([-1, 1]) / np.linalg.norm(offset)
    phase = frames / context.factory.samples.windows.lengths[context.sample_index] % 2
    progress = np.minimum(phase, 2 - phase) - 0.5
    points[:, :2] += midpoint + np.outer(progress, heading) * context.rng.uniform(1.5, 3.0)
    scene.add_points(points, frames, labels)


def _add_clutter(scene: SceneBuffer, context: PerturbationContext) -> None:
    """Add static reflectors, whose heights and other channels are drawn from the scene's points."""
    source_points = scene.points
    if not len(source_points):
        return
    rng = context.rng
    channels = context.factory.samples.windows.channels
    points_per_frame = 0.2 * context.strength * len(source_points) / scene.frame_count
    for duty_cycle in CLUTTER_DUTY_CYCLES:
        active_frames = np.flatnonzero(rng.random(scene.frame_count) < duty_cycle)
        frames = np.repeat(active_frames, rng.poisson(points_per_frame, len(active_frames)))
        points = source_points[rng.integers(len(source_points), size=len(frames))]
        xy = context.draw_position(scene.centre, 0.8, 3.0)
        z = source_points[rng.integers(len(source_points)), 2]
        points[:, :3] = np.append(xy, z) + rng.normal(0, 0.015, (len(frames), 3))
        if "doppler" in channels:
            points[:, channels.index("doppler")] = 0
        scene.add_points(points, frames)


def _drop_points(scene: SceneBuffer, context: PerturbationContext) -> None:
    keep_frame = context.rng.random(scene.frame_count) < 0.8**context.strength
    keep_point = context.rng.random(len(scene.points)) < 0.6**context.strength
    scene.filter_points(keep_frame[scene.frames] & keep_point)


# Perturbations are applied in this order. Each one's index is part of its seed, and the overlay's is their count.
PERTURBATIONS: dict[str, Callable[[SceneBuffer, PerturbationContext], None]] = {
    "shift": _shift_subject,
    "ghosts": _add_ghosts,
    "bystander": _add_bystander,
    "passerby": _add_passerby,
    "clutter": _add_clutter,
    "dropout": _drop_points,
}
