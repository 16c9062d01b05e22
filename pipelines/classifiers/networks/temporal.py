"""The `temporal` network: a small PointNet per time step, followed by dilated convolutions over time."""

from dataclasses import dataclass
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn

from pipelines.classifiers.networks.fused import pool_linear
from pipelines.classifiers.networks.pooling import pool_points
from pipelines.classifiers.networks.widths import scale_width, scale_widths
from pipelines.classifiers.sampling import TIME_STEPS

DILATIONS = (1, 2, 4)
DROPOUT = 0.2
FOURIER_RADIANS_PER_METRE = (2.0, 5.0, 12.0)
"""Fourier features of position let a small network resolve limbs in a scene that is several metres deep."""
STATIC_FRACTION_REMOVED = 0.9
"""A window's mean feature is mostly static clutter. The remaining tenth is enough to distinguish postures."""


@dataclass(frozen=True)
class TemporalArchitecture:
    point_widths: tuple[int, ...]
    step_width: int


ARCHITECTURES = {
    "small": TemporalArchitecture(point_widths=(32, 64), step_width=96),
    "paper": TemporalArchitecture(point_widths=(64, 128, 256), step_width=256),
}


class TimeConv(nn.Module):
    """A residual convolution with kernel size 3, as one matrix product because `Conv1d` is slow at this size."""

    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.dilation = dilation
        self.mix = _build_dense_block(3 * width, width)

    def forward(self, steps: Tensor) -> Tensor:
        padded = nn.functional.pad(steps, (0, 0, self.dilation, self.dilation))
        taps = torch.cat([padded[:, :TIME_STEPS], steps, padded[:, -TIME_STEPS:]], dim=-1)
        residual: Tensor = self.mix(taps.flatten(0, 1))
        return steps + residual.view_as(steps)


class TemporalNetwork(nn.Module):
    """Expects the points in time order, with the same number in each of TIME_STEPS steps."""

    def __init__(self, classes: int, channels: int, size: str, width: float = 1.0) -> None:
        super().__init__()
        architecture = ARCHITECTURES[size]
        point_widths = scale_widths(architecture.point_widths, width)
        step_width = scale_width(architecture.step_width, width)
        # A sine and a cosine for each of 3 axes at each frequency.
        input_width = channels + 6 * len(FOURIER_RADIANS_PER_METRE)
        *hidden_shapes, output_shape = pairwise((input_width, *point_widths))
        self.point = nn.Sequential(
            *(_build_dense_block(*shape) for shape in hidden_shapes), nn.Linear(*output_shape, bias=False)
        )
        self.step = nn.Sequential(
            nn.BatchNorm1d(point_widths[-1]), nn.ReLU(inplace=True), _build_dense_block(point_widths[-1], step_width)
        )
        self.time = nn.Sequential(*(TimeConv(step_width, dilation) for dilation in DILATIONS))
        self.head = nn.Sequential(nn.Dropout(DROPOUT), nn.Linear(2 * step_width, classes))

    def get_static_module(self) -> nn.Module:
        return self

    def forward(self, clouds: Tensor) -> Tensor:
        steps = self._encode_steps(clouds)
        steps = steps - STATIC_FRACTION_REMOVED * steps.mean(dim=1, keepdim=True)
        steps = self.time(self.step(steps.flatten(0, 1)).unflatten(0, (-1, TIME_STEPS)))
        logits: Tensor = self.head(torch.cat([steps.mean(dim=1), pool_points(steps)], dim=-1))
        return logits

    def _encode_steps(self, clouds: Tensor) -> Tensor:
        """Return the (batch, steps, channels) PointNet features of each time step."""
        rows = clouds.flatten(0, 1)
        if torch.compiler.is_exporting():
            # ONNX Runtime runs one matrix product faster than slices and a concatenation.
            phases = rows @ _compute_phases(torch.eye(rows.shape[1]))
        else:
            phases = _compute_phases(rows)
        hidden = self.point[:-1](torch.cat([rows, phases.sin(), phases.cos()], dim=1))
        pooled = pool_linear(hidden, cast(nn.Linear, self.point[-1]), len(clouds) * TIME_STEPS)
        return pooled.view(len(clouds), TIME_STEPS, -1)


def _build_dense_block(input_width: int, output_width: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(input_width, output_width, bias=False), nn.BatchNorm1d(output_width), nn.ReLU(inplace=True)
    )


def _compute_phases(rows: Tensor) -> Tensor:
    return torch.cat([rows[:, :3] * frequency for frequency in FOURIER_RADIANS_PER_METRE], dim=1)
