"""DGCNN (Wang et al., 2019): edge convolutions over a neighbour graph that is rebuilt from each layer's features."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from pipelines.classifiers.networks.fused import pool_linear
from pipelines.classifiers.networks.layers import build_mlp, pool_edge_mlp
from pipelines.classifiers.networks.neighbours import find_nearest, get_anchor_rows
from pipelines.classifiers.networks.widths import scale_widths

LAYER_COUNT = 3


@dataclass(frozen=True)
class DGCNNArchitecture:
    neighbour_count: int
    edge_widths: tuple[int, ...]
    head_widths: tuple[int, ...]
    dropout: float


ARCHITECTURES = {
    "small": DGCNNArchitecture(neighbour_count=8, edge_widths=(32, 32), head_widths=(128, 64), dropout=0.1),
    "paper": DGCNNArchitecture(
        neighbour_count=30, edge_widths=(32, 32, 32), head_widths=(1024, 1024, 256, 128), dropout=0.5
    ),
}


class EdgeConv(nn.Module):
    """x_i ← max over neighbours j of MLP(x_i, x_j − x_i), equivalent to PyG's `EdgeConv`."""

    def __init__(self, channels: int, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.layers = build_mlp(2 * channels, *widths)

    def forward(self, features: Tensor, neighbours: Tensor) -> Tensor:
        first_layer = self.layers.lins[0]
        anchor_weight, difference_weight = first_layer.weight.chunk(2, dim=1)
        points = linear(features, difference_weight)
        anchors = linear(features, anchor_weight - difference_weight, first_layer.bias)
        pairs = (get_anchor_rows(neighbours), neighbours.flatten())
        return pool_edge_mlp(self.layers, points, anchors, pairs, is_ragged=False)


class DGCNN(nn.Module):
    def __init__(self, classes: int, channels: int, size: str, width: float = 1.0) -> None:
        super().__init__()
        architecture = ARCHITECTURES[size]
        edge_widths = scale_widths(architecture.edge_widths, width)
        head_widths = scale_widths(architecture.head_widths, width)
        self.neighbour_count = architecture.neighbour_count
        self.convs = nn.ModuleList(
            EdgeConv(channels if layer == 0 else edge_widths[-1], edge_widths) for layer in range(LAYER_COUNT)
        )
        self.join = nn.Linear(LAYER_COUNT * edge_widths[-1], head_widths[0])
        self.head = build_mlp(*head_widths, classes, dropout=architecture.dropout, batch_norm=False)

    def get_static_module(self) -> nn.Module:
        return self

    def forward(self, clouds: Tensor) -> Tensor:
        features = clouds
        coordinates = clouds[..., :3]
        layer_outputs = []
        for conv in self.convs:
            features = conv(features, find_nearest(coordinates, coordinates, self.neighbour_count))
            coordinates = features
            layer_outputs.append(features)
        logits: Tensor = self.head(pool_linear(torch.cat(layer_outputs, dim=-1).flatten(0, 1), self.join, len(clouds)))
        return logits
