"""Synthetic gestures separated by pauses, and movement that is none of them."""

import numpy as np

from pipelines.data.arrays import from_arrays

FPS = 10
POINTS_PER_FRAME = 9
GESTURE_DISPLACEMENTS = {"push": (0, -0.6, 0), "lift": (0, 0, 0.7), "swipe": (0.7, 0, 0)}
PAUSE_FRAMES = [np.empty((0, 5))] * 8


def simulate_movement(trajectory, rng, centre=(0, 2, 1)):
    """Return one frame per hand position in `trajectory`. Doppler is the hand's velocity along y."""
    velocities = FPS * np.gradient(trajectory[:, 1])
    return [
        np.column_stack(
            [
                rng.normal(centre + position, 0.06, (POINTS_PER_FRAME, 3)),
                rng.normal(velocity, 0.1, POINTS_PER_FRAME),
                rng.uniform(10, 20, POINTS_PER_FRAME),
            ]
        )
        for position, velocity in zip(trajectory, velocities, strict=True)
    ]


def simulate_gesture(label, rng, centre=(0, 2, 1)):
    progress = np.linspace(-0.5, 0.5, rng.integers(12, 17))
    trajectory = np.outer(progress, GESTURE_DISPLACEMENTS[label]) * rng.uniform(0.8, 1.2)
    return simulate_movement(trajectory, rng, centre)


def simulate_circling(rng, frame_count=14):
    angles = np.arange(frame_count) * 0.9 + rng.uniform(0, 6)
    return simulate_movement(0.3 * np.column_stack([np.cos(angles), np.sin(angles), np.zeros(frame_count)]), rng)


def join_with_pauses(runs):
    return [frame for run in runs for frame in (*run, *PAUSE_FRAMES)]


def make_gesture_dataset(subjects=4, repetitions=12, seed=0):
    """Return one recording per subject and gesture."""
    rng = np.random.default_rng(seed)
    takes = [(subject, label) for subject in range(subjects) for label in GESTURE_DISPLACEMENTS]
    clips = [join_with_pauses(simulate_gesture(label, rng) for _ in range(repetitions)) for _, label in takes]
    return make_clip_dataset(clips, [label for _, label in takes], [subject for subject, _ in takes])


def make_clip_dataset(clips, labels=None, subjects=None):
    return from_arrays(clips, labels, subjects, fps=FPS)
