"""The built-in dataset: a sparse radar's view of people who exercise in a furnished room.

The radar is at the origin, one metre above the floor, and points along y.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pipelines.core.errors import InputError
from pipelines.core.types import Float64Array, Int64Array
from pipelines.data.assemble import assemble_dataset
from pipelines.data.dataset import CLUTTER, GHOST, NOISE, PERSON, Dataset
from pipelines.data.recording import CHANNELS, Recording
from pipelines.data.source import Source
from pipelines.simulation.skeleton import ACTIONS, BONES, SimulatedAction, compute_joints

FPS = 24.0
RADAR_HEIGHT = 1.0
WALL_X = 2.2
ROOM_BOUNDS = ((-2.5, 0.5, -1.0), (2.5, 6.0, 1.5))
REFLECTOR_COUNT = 3
POINTS_PER_FRAME = {PERSON: 4.0, NOISE: 0.6, GHOST: 0.4, CLUTTER: 1.0}
INTENSITY_DB = {PERSON: 34.0, NOISE: 26.0, GHOST: 30.0, CLUTTER: 36.0}

# Measurement noise, in metres, radians and metres per second.
RANGE_STD = 0.03
AZIMUTH_STD = np.radians(1.5)
ELEVATION_STD = np.radians(3.0)
DOPPLER_RESOLUTION = 0.12
CLUTTER_NOISE_SCALE = 0.1
"""Scales the noise of static reflectors, whose returns barely vary."""

# Variation between recordings of one action. Angles are in radians.
AMPLITUDE_RANGE = (0.55, 1.0)
FATIGUE_DEPTH = 0.4
ARM_JITTER_AMPLITUDE = 0.4
HEADING_STD = 0.5


class _Reflections(NamedTuple):
    """The frame, true position and true velocity of each radar return."""

    frames: Int64Array
    positions: Float64Array
    velocities: Float64Array


@dataclass(frozen=True)
class _SimulatedSubject:
    name: str
    stature: float
    speed_scale: float
    amplitude_scale: float
    reflectors: Float64Array
    """(reflectors, 3) positions of the furniture, which differ between subjects."""


def simulate(seed: int = 0, subjects: int = 5, seconds: float = 18.5) -> Dataset:
    """Simulate one recording of each of six actions by each subject, at 24 frames per second.

    Frames contain points of the person, random noise, multipath ghosts and static clutter.

    Args:
        seed: The seed that determines the whole dataset.
        subjects: The number of subjects.
        seconds: The duration of each recording.

    Returns:
        A labelled dataset with Doppler, intensity, keypoints and the true origin of every point.

    Raises:
        InputError: If there would be no subject, or fewer than two frames per recording.

    Example:
        >>> import millitune
        >>> dataset = millitune.simulate(subjects=2, seconds=1)
        >>> dataset.classes
        ('box', 'jumping jack', 'side step', 'squat', 'walk', 'wave')
        >>> len(dataset.recordings)
        12
    """
    frame_count = round(seconds * FPS)
    if subjects < 1:
        raise InputError(f"subjects must be 1 or more, not {subjects}")
    if frame_count < 2:
        raise InputError(f"seconds must give 2 or more frames at {FPS:g} Hz, not {seconds}")
    recordings = []
    for index in range(subjects):
        rng = np.random.default_rng([seed, index])
        stature, speed_scale, amplitude_scale = rng.uniform((1.55, 0.8, 0.75), (1.92, 1.2, 1.1))
        reflectors = rng.uniform((-2.0, 1.0, -0.8), (2.0, 5.0, 0.6), (REFLECTOR_COUNT, 3))
        subject = _SimulatedSubject(str(index + 1), stature, speed_scale, amplitude_scale, reflectors)
        recordings += [_simulate_recording(subject, action_name, frame_count, rng) for action_name in ACTIONS]
    return replace(assemble_dataset("simulated", recordings, Source(), {}), window=50, stride=10, simulated=True)


def _simulate_recording(
    subject: _SimulatedSubject, action_name: str, frame_count: int, rng: np.random.Generator
) -> Recording:
    joints = _simulate_joints(subject, ACTIONS[action_name], frame_count, rng)
    counts = {origin: rng.poisson(rate * frame_count) for origin, rate in POINTS_PER_FRAME.items()}
    by_origin = {
        PERSON: _sample_body(joints, counts[PERSON], rng),
        NOISE: _sample_noise(frame_count, counts[NOISE], rng),
        GHOST: _mirror_in_wall(_sample_body(joints, counts[GHOST], rng)),
        CLUTTER: _sample_clutter(subject.reflectors, frame_count, counts[CLUTTER], rng),
    }
    reflections = _Reflections(*map(np.concatenate, zip(*by_origin.values(), strict=True)))
    origins = np.repeat(list(by_origin), [counts[origin] for origin in by_origin])
    points = _measure_reflections(reflections, origins, rng)
    # Sorting each frame by range, as a radar does, keeps the order from revealing the origins.
    order = np.lexsort((np.linalg.norm(points[:, :3], axis=1), reflections.frames))
    return Recording(
        points=points[order],
        sizes=np.bincount(reflections.frames, minlength=frame_count),
        channels=CHANNELS,
        name=f"subject{subject.name}/{action_name}",
        frame_numbers=np.arange(frame_count),
        times=np.arange(frame_count) / FPS,
        labels=action_name,
        subject=subject.name,
        fps=FPS,
        keypoints=joints,
        origins=origins[order],
    )


def _simulate_joints(
    subject: _SimulatedSubject, action: SimulatedAction, frame_count: int, rng: np.random.Generator
) -> Float64Array:
    """Return (frames, joints, 3) positions in the radar's frame."""
    times = np.arange(frame_count)[:, None] / FPS
    swing_phase, drift_phase, path_phase = rng.uniform(0, 2 * np.pi, 3)
    tempo_drift = 0.6 * np.sin(0.5 * times + drift_phase)
    swing = np.sin(2 * np.pi * action.frequency * subject.speed_scale * times + swing_phase + tempo_drift)
    fatigue = FATIGUE_DEPTH * (1 + np.sin(0.6 * times + path_phase)) / 2
    amplitude = subject.amplitude_scale * rng.uniform(*AMPLITUDE_RANGE) * (1 - fatigue)
    pose = action.make_pose(amplitude * swing, amplitude * (1 + swing) / 2)
    jitter_frequencies = rng.uniform(1, 4, (2, 1, 2))
    jitter = ARM_JITTER_AMPLITUDE * np.sin(jitter_frequencies * times + rng.uniform(0, 2 * np.pi, (2, 1, 2)))
    pose = replace(pose, arm_flexion=pose.arm_flexion + jitter[0], arm_abduction=np.abs(pose.arm_abduction + jitter[1]))
    joints = compute_joints(pose, subject.stature, frame_count)

    # Floor positions are complex numbers, so that a rotation is a multiplication.
    path_angle = path_phase + subject.speed_scale * times
    radius_x, radius_y = np.multiply(action.path_radii, rng.uniform(*AMPLITUDE_RANGE))
    centre = complex(*rng.normal((0.0, 2.6), (0.3, 0.4))) + 0.04 * np.exp(1j * (0.7 * times + drift_phase))
    tangent = -radius_x * np.sin(path_angle) + 1j * radius_y * np.cos(path_angle)
    heading = np.angle(tangent) if action.faces_heading else -np.pi / 2
    rotation = np.exp(1j * (heading - np.pi / 2 + rng.normal(0, HEADING_STD)))
    xy = (joints[..., 0] + 1j * joints[..., 1]) * rotation + centre
    xy = xy + radius_x * np.cos(path_angle) + 1j * radius_y * np.sin(path_angle)
    return np.stack([xy.real, xy.imag, joints[..., 2] - RADAR_HEIGHT], axis=-1)


def _sample_body(joints: Float64Array, count: int, rng: np.random.Generator) -> _Reflections:
    proximal_joints, distal_joints, radii, areas = map(np.array, zip(*BONES, strict=True))
    joint_velocities = np.gradient(joints, axis=0) * FPS
    # A radar detects a moving bone more often than a static one.
    weights = areas * (0.4 + np.minimum(np.linalg.norm(joint_velocities[:, distal_joints], axis=-1), 1.5))
    frames, bones = np.divmod(rng.choice(weights.size, count, p=weights.ravel() / weights.sum()), len(BONES))
    fractions = rng.random((count, 1))

    def interpolate_along_bones(values: Float64Array) -> Float64Array:
        proximal_values: Float64Array = values[frames, proximal_joints[bones]]
        distal_values: Float64Array = values[frames, distal_joints[bones]]
        return (1 - fractions) * proximal_values + fractions * distal_values

    positions = interpolate_along_bones(joints) + rng.normal(0, 0.6, (count, 3)) * radii[bones, None]
    return _Reflections(frames, positions, interpolate_along_bones(joint_velocities))


def _mirror_in_wall(reflections: _Reflections) -> _Reflections:
    mirror = np.array([-1.0, 1.0, 1.0])
    translation = np.array([2 * WALL_X, 0.0, 0.0])
    return _Reflections(
        reflections.frames, reflections.positions * mirror + translation, reflections.velocities * mirror
    )


def _sample_noise(frame_count: int, count: int, rng: np.random.Generator) -> _Reflections:
    return _Reflections(
        frames=rng.integers(frame_count, size=count),
        positions=rng.uniform(*ROOM_BOUNDS, (count, 3)),
        velocities=rng.normal(0, 0.6, (count, 3)),
    )


def _sample_clutter(reflectors: Float64Array, frame_count: int, count: int, rng: np.random.Generator) -> _Reflections:
    indices = rng.choice(REFLECTOR_COUNT, count, p=rng.dirichlet(np.full(REFLECTOR_COUNT, 2.0)))
    return _Reflections(rng.integers(frame_count, size=count), reflectors[indices], np.zeros((count, 3)))


def _measure_reflections(reflections: _Reflections, origins: Int64Array, rng: np.random.Generator) -> Float64Array:
    """Return (points, 5) measurements. Noise is added in spherical coordinates, so it grows with range."""
    _, positions, velocities = reflections
    ranges = np.linalg.norm(positions, axis=1)
    noise_scale = np.where(origins == CLUTTER, CLUTTER_NOISE_SCALE, 1.0)
    doppler = rng.normal(np.sum(positions * velocities, axis=1) / ranges, noise_scale * DOPPLER_RESOLUTION / 4)
    azimuth = rng.normal(np.arctan2(positions[:, 0], positions[:, 1]), noise_scale * AZIMUTH_STD)
    elevation = rng.normal(np.arcsin(positions[:, 2] / ranges), noise_scale * ELEVATION_STD)
    intensity = rng.normal(np.array([INTENSITY_DB[origin] for origin in sorted(INTENSITY_DB)])[origins], 4.0)
    intensity -= 20 * np.log10(ranges)
    measured_ranges = rng.normal(ranges, noise_scale * RANGE_STD)
    ground_ranges = measured_ranges * np.cos(elevation)
    x = ground_ranges * np.sin(azimuth)
    y = ground_ranges * np.cos(azimuth)
    z = measured_ranges * np.sin(elevation)
    return np.stack([x, y, z, DOPPLER_RESOLUTION * np.round(doppler / DOPPLER_RESOLUTION), intensity], axis=1)
