"""Label-preserving data augmentation for all networks.

Nothing is mirrored or reversed in time, because left and right, or sitting down and standing up, may be different
classes. x and y are treated alike, because radars differ in which one is the boresight axis.
"""

import math

import torch
from torch import Tensor

from pipelines.classifiers.sampling import PointSampler

# Each MAX_ value is the half-width of a uniform distribution.
MAX_ROTATION_RADIANS = math.radians(10)
MAX_ISOTROPIC_SCALE = 0.15
MAX_AXIS_SCALE = 0.1
MAX_SHIFT_METRES = 0.1
MAX_CHANNEL_GAIN = 0.2
MAX_CHANNEL_OFFSET = 0.2
MAX_SPEED_CHANGE = 0.25
JITTER_STD_METRES = 0.01


def sample_view(inputs: Tensor, sampler: PointSampler) -> Tensor:
    """Return a random view of each encoded window, at a random speed and delay: (batch, steps * points, features)."""
    batch_size = len(inputs)
    slot_count = sampler.views * sampler.points
    middle_step = (sampler.steps - 1) / 2
    centred_steps = torch.arange(sampler.steps, device=inputs.device) - middle_step
    speed = 1 + _draw_uniform(inputs, MAX_SPEED_CHANGE, 1)
    delay = _draw_uniform(inputs, MAX_SPEED_CHANGE * middle_step, 1)
    steps = (centred_steps * speed + delay + middle_step).round().clamp(0, sampler.steps - 1).long()
    # The sampler has shuffled each step, so consecutive slots are a random sample without replacement.
    first_slots = torch.randint(slot_count, (batch_size, sampler.steps, 1), device=inputs.device)
    slots = (first_slots + torch.arange(sampler.points, device=inputs.device)) % slot_count
    return inputs.take_along_dim((steps[..., None] * slot_count + slots).view(batch_size, -1, 1), dim=1)


def augment_clouds(clouds: Tensor, strength: float = 1.0) -> Tensor:
    """Scale, rotate, shift and jitter x, y, z, and scale and shift the other channels, which must be standardized."""

    def draw(half_width: float, *shape: int) -> Tensor:
        return _draw_uniform(clouds, strength * half_width, *shape)

    scale = (1 + draw(MAX_ISOTROPIC_SCALE, 1, 1)) * (1 + draw(MAX_AXIS_SCALE, 1, 3))
    rotations = _build_rotations(draw(MAX_ROTATION_RADIANS))
    xyz = clouds[..., :3] @ (rotations * scale) + draw(MAX_SHIFT_METRES, 1, 3)
    xyz = xyz + strength * JITTER_STD_METRES * torch.randn_like(xyz)
    channel_count = clouds.shape[-1] - 3
    gain = 1 + draw(MAX_CHANNEL_GAIN, 1, channel_count)
    channels = clouds[..., 3:] * gain + draw(MAX_CHANNEL_OFFSET, 1, channel_count)
    return torch.cat([xyz, channels], dim=-1)


def _draw_uniform(batch: Tensor, half_width: float, *shape: int) -> Tensor:
    """Return (len(batch), *shape) values between -half_width and half_width, on the device of `batch`."""
    return torch.empty(len(batch), *shape, device=batch.device).uniform_(-half_width, half_width)


def _build_rotations(angles: Tensor) -> Tensor:
    """Return (batch, 3, 3) rotation matrices about the z axis."""
    cos = angles.cos()
    sin = angles.sin()
    zero = torch.zeros_like(angles)
    return torch.stack([cos, sin, zero, -sin, cos, zero, zero, zero, zero + 1], dim=1).view(-1, 3, 3)
