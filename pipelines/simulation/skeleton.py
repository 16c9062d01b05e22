"""The simulator's articulated body and its actions.

In the body frame, x points sideways, y forwards and z up from the floor. Angles are in radians, and the angles of a
pair of limbs have the shape (frames, 2).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pipelines.core.types import Float64Array

# Joint indices. A plural name is the first of two consecutive joints, one for each side.
PELVIS = 0
NECK = 1
HEAD = 2
SHOULDERS = 3
ELBOWS = 5
WRISTS = 7
HIPS = 9
KNEES = 11
ANKLES = 13

SIDE_SIGNS = np.array([-1.0, 1.0])

type PoseValue = Float64Array | float


class Bone(NamedTuple):
    proximal_joint: int
    distal_joint: int
    radius: float
    """In metres."""
    area: float
    """The reflecting area, relative to that of the head."""


LIMB_BONES = (
    Bone(SHOULDERS, ELBOWS, 0.04, 0.7),
    Bone(ELBOWS, WRISTS, 0.03, 0.7),
    Bone(HIPS, KNEES, 0.07, 1.2),
    Bone(KNEES, ANKLES, 0.05, 0.7),
)
BONES = (
    Bone(PELVIS, NECK, 0.13, 5.0),
    Bone(NECK, HEAD, 0.07, 1.0),
    *(
        Bone(bone.proximal_joint + side, bone.distal_joint + side, bone.radius, bone.area)
        for bone in LIMB_BONES
        for side in (0, 1)
    ),
)


@dataclass(frozen=True)
class Pose:
    """Joint angles, each constant or per frame. The defaults are a standing pose."""

    arm_flexion: PoseValue = 0.0
    arm_abduction: PoseValue = 0.1
    elbow_flexion: PoseValue = 0.2
    leg_flexion: PoseValue = 0.0
    leg_abduction: PoseValue = 0.05
    knee_flexion: PoseValue = 0.05
    trunk_flexion: PoseValue = 0.0
    jump_height: PoseValue = 0.0
    """In metres."""


@dataclass(frozen=True)
class SimulatedAction:
    frequency: float
    """Repetitions per second."""
    make_pose: Callable[[Float64Array, Float64Array], Pose]
    """Takes one oscillation in two ranges: `swing` from -1 to 1, and `effort` from 0 to 1. Both are (frames, 1)."""
    path_radii: tuple[float, float] = (0.0, 0.0)
    """The x and y semi-axes, in metres, of the ellipse along which the body moves."""
    faces_heading: bool = False
    """Whether the body faces its direction of travel instead of the radar."""


def _make_walk_pose(swing: Float64Array, _: Float64Array) -> Pose:
    step = swing * SIDE_SIGNS
    return Pose(arm_flexion=-0.4 * step, leg_flexion=0.45 * step, knee_flexion=0.35 - 0.25 * step, trunk_flexion=0.05)


def _make_side_step_pose(_: Float64Array, effort: Float64Array) -> Pose:
    return Pose(
        arm_abduction=0.15 + 0.3 * effort, leg_abduction=0.05 + 0.3 * effort, leg_flexion=0.15, knee_flexion=0.3
    )


def _make_squat_pose(_: Float64Array, effort: Float64Array) -> Pose:
    return Pose(
        arm_flexion=1.4 * effort, leg_flexion=1.3 * effort, knee_flexion=1.9 * effort, trunk_flexion=0.5 * effort
    )


def _make_jumping_jack_pose(swing: Float64Array, effort: Float64Array) -> Pose:
    return Pose(arm_abduction=0.2 + 2.5 * effort, leg_abduction=0.05 + 0.3 * effort, jump_height=0.08 * (1 - swing**2))


def _make_box_pose(swing: Float64Array, _: Float64Array) -> Pose:
    punch = np.maximum(swing * SIDE_SIGNS, 0)
    return Pose(
        arm_flexion=0.5 + punch,
        elbow_flexion=2.0 * (1 - punch),
        leg_flexion=0.1 + 0.15 * SIDE_SIGNS,
        knee_flexion=0.25,
        trunk_flexion=0.1,
    )


def _make_wave_pose(swing: Float64Array, _: Float64Array) -> Pose:
    return Pose(arm_abduction=np.where(SIDE_SIGNS > 0, 2.2 + 0.5 * swing, 0.1))


ACTIONS = {
    "box": SimulatedAction(0.9, _make_box_pose),
    "jumping jack": SimulatedAction(0.8, _make_jumping_jack_pose),
    "side step": SimulatedAction(0.9, _make_side_step_pose, path_radii=(0.7, 0.1)),
    "squat": SimulatedAction(0.4, _make_squat_pose),
    "walk": SimulatedAction(0.9, _make_walk_pose, path_radii=(0.5, 0.8), faces_heading=True),
    "wave": SimulatedAction(1.1, _make_wave_pose),
}


def compute_joints(pose: Pose, stature: float, frame_count: int) -> Float64Array:
    """Return (frames, 15, 3) joint positions in the body frame, with the lower foot at `jump_height`."""
    # Adding these zeros broadcasts constant angles. Segment lengths are fractions of the stature.
    pair_zeros = np.zeros((frame_count, 2))
    zeros = np.zeros((frame_count, 1))
    lateral = SIDE_SIGNS[:, None] * [1.0, 0.0, 0.0]
    arm_abduction = pose.arm_abduction + pair_zeros
    leg_abduction = pose.leg_abduction + pair_zeros

    trunk = np.stack([zeros, np.sin(pose.trunk_flexion + zeros), np.cos(pose.trunk_flexion + zeros)], axis=-1)
    pelvis = 0 * trunk
    neck = 0.30 * trunk
    head = 0.45 * trunk
    shoulders = neck + 0.12 * lateral
    elbows = shoulders + 0.18 * _compute_direction(pose.arm_flexion + pair_zeros, arm_abduction)
    wrists = elbows + 0.19 * _compute_direction(pose.arm_flexion + pose.elbow_flexion + pair_zeros, arm_abduction)
    hips = pair_zeros[..., None] + 0.06 * lateral
    knees = hips + 0.245 * _compute_direction(pose.leg_flexion + pair_zeros, leg_abduction)
    ankles = knees + 0.265 * _compute_direction(pose.leg_flexion - pose.knee_flexion + pair_zeros, leg_abduction)
    joints: Float64Array = stature * np.concatenate(
        [pelvis, neck, head, shoulders, elbows, wrists, hips, knees, ankles], axis=1
    )
    joints[..., 2] += pose.jump_height - joints[:, ANKLES:, 2].min(axis=1, keepdims=True)
    return joints


def _compute_direction(flexion: Float64Array, abduction: Float64Array) -> Float64Array:
    """Return (frames, 2, 3) unit vectors along a pair of limbs, which point down when both angles are 0."""
    x = SIDE_SIGNS * np.sin(abduction) * np.cos(flexion)
    z = -np.cos(abduction) * np.cos(flexion)
    return np.stack([x, np.sin(flexion), z], axis=-1)
