"""Data augmentation for a network with time steps: simulates a longer range and multipath reflections.

A radar's range and Doppler errors barely depend on range, but its angular error grows into a larger position error.
So at longer range, points blur laterally and vertically, weak points disappear, and whole frames are lost. Stronger
settings than these gain a little accuracy at unseen ranges and lose a little at the trained ones.
"""

import math

import torch
from torch import Tensor

UNCHANGED_FRACTION = 0.23
"""The fraction of samples that stay at their recorded range."""
MAX_DROPPED_POINT_FRACTION = 0.4
MAX_DROPPED_FRAME_FRACTION = 0.15
MAX_GHOST_FRACTION = 0.15
INTENSITY_NOISE_STD = 0.7
POINT_BLUR_STD_METRES = 0.125
FRAME_SHIFT_STD_METRES = 0.1
HEIGHT_SHIFT_STD_METRES = 0.075
GHOST_OFFSET_METRES = 0.8
LOG_SCALE_STD = 0.125
STEPS_PER_FRAME = 2


def augment_range(
    clouds: Tensor, step_count: int, intensity_column: int | None, boresight: Tensor, strength: float
) -> Tensor:
    """Augment standardized (batch, steps * points, features) clouds. `boresight` is a horizontal unit 3-vector."""
    uniform = torch.rand(len(clouds), 1, 1, device=clouds.device)
    severity = ((uniform - UNCHANGED_FRACTION) / (1 - UNCHANGED_FRACTION)).clamp(0) * strength
    by_step = _drop_weak_points(clouds.unflatten(1, (step_count, -1)), intensity_column, severity)
    by_step = _drop_frames(by_step, severity)
    vertical = torch.tensor([0.0, 0.0, 1.0], device=clouds.device)
    by_step = _add_angular_noise(by_step, boresight, vertical, severity, strength)
    return _add_ghosts(by_step.flatten(1, 2), intensity_column, boresight, vertical, strength)


def _drop_weak_points(by_step: Tensor, intensity_column: int | None, severity: Tensor) -> Tensor:
    """Replace the weakest points of each step with repeats of the others."""
    point_count = by_step.shape[2]
    intensities = INTENSITY_NOISE_STD * torch.randn(by_step.shape[:3], device=by_step.device)
    if intensity_column is not None:
        intensities += by_step[..., intensity_column]
    kept_counts = (point_count * (1 - MAX_DROPPED_POINT_FRACTION * severity)).round().clamp(1).long()
    ranks = (torch.arange(point_count, device=by_step.device) % kept_counts).expand(by_step.shape[:3])
    return by_step.take_along_dim(intensities.argsort(dim=2, descending=True).gather(2, ranks)[..., None], dim=2)


def _drop_frames(by_step: Tensor, severity: Tensor) -> Tensor:
    """Replace the steps of random frames with the last kept step, as the sampler fills empty steps from neighbours."""
    batch_size, step_count = by_step.shape[:2]
    uniform = torch.rand(batch_size, math.ceil(step_count / STEPS_PER_FRAME), device=by_step.device)
    is_frame_kept = uniform >= MAX_DROPPED_FRAME_FRACTION * severity[:, 0]
    is_step_kept = is_frame_kept.repeat_interleave(STEPS_PER_FRAME, dim=1)[:, :step_count]
    source_steps = (torch.arange(step_count, device=by_step.device) * is_step_kept).cummax(dim=1).values
    return by_step.take_along_dim(source_steps[..., None, None], dim=1)


def _add_angular_noise(
    by_step: Tensor, boresight: Tensor, vertical: Tensor, severity: Tensor, strength: float
) -> Tensor:
    """Scale, shift and blur the points along the two axes that are perpendicular to `boresight`."""
    step_count = by_step.shape[1]
    xyz = by_step[..., :3]
    axes = torch.stack([torch.linalg.cross(boresight, vertical), vertical])
    displacements = xyz @ axes.T * ((LOG_SCALE_STD * strength * _draw_normal(xyz, 1, 1, 2)).exp() - 1)
    frame_shifts = _draw_normal(xyz, math.ceil(step_count / STEPS_PER_FRAME), 1, 2)
    step_shifts = frame_shifts.repeat_interleave(STEPS_PER_FRAME, dim=1)[:, :step_count]
    noise = POINT_BLUR_STD_METRES * torch.randn_like(displacements) + FRAME_SHIFT_STD_METRES * step_shifts
    displacements += severity[..., None] * noise
    xyz = xyz + displacements @ axes + HEIGHT_SHIFT_STD_METRES * strength * _draw_normal(xyz, 1, 1, 1) * vertical
    return torch.cat([xyz, by_step[..., 3:]], dim=-1)


def _add_ghosts(
    clouds: Tensor, intensity_column: int | None, boresight: Tensor, vertical: Tensor, strength: float
) -> Tensor:
    """Replace random points with multipath ghosts: weaker copies of the same sample, mostly behind the person.

    Ghosts from another sample would teach the network to ignore weak moving points, which in a cluttered room belong
    to the person.
    """
    ghosts = clouds.clone()
    ghosts[..., :3] += GHOST_OFFSET_METRES * (_draw_normal(clouds, 1, 3) * (1 - vertical) + boresight)
    if intensity_column is not None:
        ghosts[..., intensity_column] -= INTENSITY_NOISE_STD
    ghost_fractions = MAX_GHOST_FRACTION * strength * torch.rand(len(clouds), 1, 1, device=clouds.device)
    return torch.where(torch.rand(*clouds.shape[:2], 1, device=clouds.device) < ghost_fractions, ghosts, clouds)


def _draw_normal(batch: Tensor, *shape: int) -> Tensor:
    """Return (len(batch), *shape) standard normal values, on the device of `batch`."""
    return torch.randn(len(batch), *shape, device=batch.device)
