"""PointMLP (Ma et al., 2022): residual MLPs over neighbourhoods that are normalized about their anchor."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from pipelines.classifiers.networks.fused import apply_linear, normalize_edges
from pipelines.classifiers.networks.layers import apply_pointwise, build_mlp
from pipelines.classifiers.networks.neighbours import (
    count_sampled_points,
    find_nearest,
    gather,
    get_anchor_rows,
    sort_farthest_first,
)
from pipelines.classifiers.networks.pooling import pool_points
from pipelines.classifiers.networks.widths import scale_width, scale_widths
from pipelines.classifiers.pyg import BatchNorm

SAMPLING_RATIO = 0.5
VARIANCE_EPSILON = 1e-3
"""Added to the variance, to bound the gradients of a cloud of identical points."""


@dataclass(frozen=True)
class PointMLPArchitecture:
    embedding_width: int
    stage_count: int
    neighbour_count: int
    block_count: int
    """The number of residual blocks before the pooling of each stage, and again after it."""
    head_widths: tuple[int, ...]
    dropout: float


ARCHITECTURES = {
    "small": PointMLPArchitecture(
        embedding_width=16, stage_count=3, neighbour_count=6, block_count=1, head_widths=(64,), dropout=0.1
    ),
    "paper": PointMLPArchitecture(
        embedding_width=64, stage_count=4, neighbour_count=12, block_count=2, head_widths=(512, 256), dropout=0.5
    ),
}


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = build_mlp(width, width, width, bias=False)
        self.norm = BatchNorm(width, allow_single_element=True)

    def forward(self, rows: Tensor) -> Tensor:
        first_layer, last_layer = self.layers.lins
        hidden = self.layers.norms[0](apply_linear(rows, first_layer.weight)).relu_()
        residual: Tensor = self.norm(apply_linear(hidden, last_layer.weight))
        return residual.add_(rows).relu_()


class PointMLPStage(nn.Module):
    """Pools each anchor's neighbourhood and doubles the width.

    With g = (x, p), neighbour j of anchor i enters as transfer(gain (g_j − g_i) / std + bias, x_i).
    """

    def __init__(self, channels: int, block_count: int) -> None:
        super().__init__()
        width = 2 * channels
        self.gain = nn.Parameter(torch.ones(channels + 3))
        self.bias = nn.Parameter(torch.zeros(channels + 3))
        self.transfer = nn.Linear(2 * channels + 3, width, bias=False)
        self.norm = BatchNorm(width, allow_single_element=True)
        self.before = nn.Sequential(*(ResidualBlock(width) for _ in range(block_count)))
        self.after = nn.Sequential(*(ResidualBlock(width) for _ in range(block_count)))

    def forward(self, features: Tensor, xyz: Tensor, neighbours: Tensor) -> Tensor:
        points, anchors = self._apply_transfer(features, xyz, neighbours)
        edges = normalize_edges(points, anchors, neighbours.flatten(), get_anchor_rows(neighbours), self.norm)
        pooled = pool_points(self.before(edges).unflatten(0, neighbours.shape))
        return apply_pointwise(self.after, pooled)

    def _apply_transfer(self, features: Tensor, xyz: Tensor, neighbours: Tensor) -> tuple[Tensor, Tensor]:
        """Return the point terms and anchor terms of the linear `transfer`, whose sum is its output for an edge."""
        anchor_count = neighbours.shape[1]
        inputs = torch.cat([features, xyz.to(features.dtype)], dim=-1)
        variance = (gather(inputs, neighbours) - inputs[:, :anchor_count, None]).square().mean(dim=(1, 2, 3))
        difference_weight, anchor_weight = self.transfer.weight.split([len(self.gain), features.shape[-1]], dim=1)
        normalized = inputs * (variance + VARIANCE_EPSILON).rsqrt().view(-1, 1, 1)
        points = linear(normalized, difference_weight * self.gain)
        anchors = linear(features[:, :anchor_count], anchor_weight, difference_weight @ self.bias)
        return points, anchors - points[:, :anchor_count]


class PointMLP(nn.Module):
    def __init__(self, classes: int, channels: int, size: str, width: float = 1.0) -> None:
        super().__init__()
        architecture = ARCHITECTURES[size]
        embedding_width = scale_width(architecture.embedding_width, width)
        head_widths = scale_widths(architecture.head_widths, width)
        self.neighbour_count = architecture.neighbour_count
        self.embed = build_mlp(channels, embedding_width, plain_last=False, bias=False)
        self.stages = nn.ModuleList(
            PointMLPStage(embedding_width * 2**index, architecture.block_count)
            for index in range(architecture.stage_count)
        )
        output_width = embedding_width * 2**architecture.stage_count
        self.head = build_mlp(output_width, *head_widths, classes, dropout=architecture.dropout)

    def get_static_module(self) -> nn.Module:
        return self

    def forward(self, clouds: Tensor) -> Tensor:
        clouds = sort_farthest_first(clouds, SAMPLING_RATIO)
        features = apply_pointwise(self.embed, clouds)
        xyz = clouds[..., :3]
        for stage in self.stages:
            anchors = xyz[:, : count_sampled_points(xyz.shape[1], SAMPLING_RATIO)]
            features = stage(features, xyz, find_nearest(anchors, xyz, self.neighbour_count))
            xyz = anchors
        logits: Tensor = self.head(pool_points(features))
        return logits
