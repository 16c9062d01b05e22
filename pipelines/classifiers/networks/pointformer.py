"""Point Transformer (Zhao et al., 2021), the paper's "Pointformer": vector attention among nearest neighbours."""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from pipelines.classifiers.networks.fused import apply_attention, apply_linear
from pipelines.classifiers.networks.layers import apply_pointwise, build_mlp
from pipelines.classifiers.networks.neighbours import count_sampled_points, find_nearest, gather, sort_farthest_first
from pipelines.classifiers.networks.pooling import pool_points
from pipelines.classifiers.networks.widths import scale_width, scale_widths

SAMPLING_RATIO = 0.25
HEAD_WIDTH = 64


@dataclass(frozen=True)
class PointTransformerArchitecture:
    level_widths: tuple[int, ...]
    neighbour_count: int
    hidden_width: int
    """Of the position and score MLPs."""


ARCHITECTURES = {
    "small": PointTransformerArchitecture(level_widths=(48, 96), neighbour_count=9, hidden_width=32),
    "paper": PointTransformerArchitecture(level_widths=(32, 64, 128, 256, 512), neighbour_count=16, hidden_width=64),
}


class Attention(nn.Module):
    """x_i ← Σ_j softmax_j(score(q_i − k_j + δ)) (v_j + δ), with δ = position(p_i − p_j).

    Equivalent to PyG's `PointTransformerConv`.
    """

    def __init__(self, width: int, hidden_width: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, width, bias=False)
        self.key = nn.Linear(width, width, bias=False)
        self.value = nn.Linear(width, width, bias=False)
        self.position = build_mlp(3, hidden_width, width, batch_norm=False, plain_last=False)
        self.score = build_mlp(width, hidden_width, width, batch_norm=False, plain_last=False)

    def forward(self, features: Tensor, xyz: Tensor, neighbours: Tensor) -> Tensor:
        deltas = self.position((xyz[:, :, None] - gather(xyz, neighbours)).flatten(0, 2))
        # The score's first layer is linear, so it is applied to queries and keys per point instead of per edge.
        first_layer, last_layer = self.score.lins
        queries = first_layer(self.query(features))
        negated_keys = linear(self.key(features), -first_layer.weight)
        differences = gather(negated_keys, neighbours) + queries[:, :, None]
        hidden = torch.addmm(differences.flatten(0, 2), deltas, first_layer.weight.T).relu_()
        scores = apply_linear(hidden, last_layer.weight, last_layer.bias)
        return apply_attention(scores, deltas, self.value(features), neighbours)


class TransformerBlock(nn.Module):
    def __init__(self, width: int, hidden_width: int, neighbour_count: int) -> None:
        super().__init__()
        self.neighbour_count = neighbour_count
        self.before = nn.Linear(width, width)
        self.after = nn.Linear(width, width)
        self.attention = Attention(width, hidden_width)

    def forward(self, features: Tensor, xyz: Tensor) -> Tensor:
        # Each point is its own nearest neighbour.
        neighbours = find_nearest(xyz, xyz, self.neighbour_count + 1)
        return torch.relu(self.after(self.attention(self.before(features).relu(), xyz, neighbours)))


class PointTransformer(nn.Module):
    def __init__(self, classes: int, channels: int, size: str, width: float = 1.0) -> None:
        super().__init__()
        architecture = ARCHITECTURES[size]
        level_widths = scale_widths(architecture.level_widths, width)
        hidden_width = scale_width(architecture.hidden_width, width)
        self.neighbour_count = architecture.neighbour_count
        self.widen = nn.ModuleList(build_mlp(*pair, plain_last=False) for pair in pairwise((channels, *level_widths)))
        self.blocks = nn.ModuleList(
            TransformerBlock(level_width, hidden_width, self.neighbour_count) for level_width in level_widths
        )
        self.head = build_mlp(level_widths[-1], HEAD_WIDTH, classes, batch_norm=False)

    def get_static_module(self) -> nn.Module:
        return self

    def forward(self, clouds: Tensor) -> Tensor:
        features = sort_farthest_first(clouds, SAMPLING_RATIO)
        xyz = features[..., :3]
        for level, (widen, block) in enumerate(zip(self.widen, self.blocks, strict=True)):
            features = apply_pointwise(widen, features)
            if level > 0:
                anchors = xyz[:, : count_sampled_points(xyz.shape[1], SAMPLING_RATIO)]
                features = pool_points(gather(features, find_nearest(anchors, xyz, self.neighbour_count)))
                xyz = anchors
            features = block(features, xyz)
        logits: Tensor = self.head(features.mean(dim=1))
        return logits
