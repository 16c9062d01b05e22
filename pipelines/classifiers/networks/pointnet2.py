"""PointNet++ (Qi et al., 2017): small PointNets over ball neighbourhoods of successively fewer anchors."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from pipelines.classifiers.networks.layers import build_mlp, pool_edge_mlp, pool_remaining_layers
from pipelines.classifiers.networks.neighbours import count_sampled_points, find_within_radius, sort_farthest_first
from pipelines.classifiers.networks.widths import scale_widths

SAMPLING_RATIOS = (0.5, 0.25)


@dataclass(frozen=True)
class PointNet2Architecture:
    radii: tuple[float, float]
    """In metres, for the fine and the coarse level."""
    max_neighbours: int
    fine_widths: tuple[int, ...]
    coarse_widths: tuple[int, ...]
    global_widths: tuple[int, ...]
    head_widths: tuple[int, ...]
    dropout: float


ARCHITECTURES = {
    "small": PointNet2Architecture(
        radii=(0.3, 0.6),
        max_neighbours=16,
        fine_widths=(32, 32),
        coarse_widths=(64, 64),
        global_widths=(128, 128),
        head_widths=(64,),
        dropout=0.1,
    ),
    "paper": PointNet2Architecture(
        radii=(0.2, 0.4),
        max_neighbours=64,
        fine_widths=(64, 64, 128),
        coarse_widths=(128, 128, 256),
        global_widths=(256, 512, 1024),
        head_widths=(512, 256),
        dropout=0.5,
    ),
}


class FarthestPointSort(nn.Module):
    """`sort_farthest_first` as a module, so that it can be captured as a CUDA graph."""

    def forward(self, clouds: Tensor) -> Tensor:
        return sort_farthest_first(clouds, SAMPLING_RATIOS[0])


class BallConv(nn.Module):
    """x_i ← max over the ball's points j of MLP(x_j, p_j − p_i), equivalent to PyG's `PointNetConv`.

    Most balls of a radar cloud hold far fewer than `max_neighbours` points, so pairs are listed instead of padded.
    """

    def __init__(self, channels: int, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.layers = build_mlp(channels + 3, *widths)

    def forward(self, features: Tensor, xyz: Tensor, anchors: Tensor, pairs: tuple[Tensor, Tensor]) -> Tensor:
        first_layer = self.layers.lins[0]
        point_terms = first_layer(torch.cat([features, xyz], dim=-1))
        anchor_terms = linear(-anchors, first_layer.weight[:, -3:])
        return pool_edge_mlp(self.layers, point_terms, anchor_terms, pairs, is_ragged=True)


class PointNet2(nn.Module):
    def __init__(self, classes: int, channels: int, size: str, width: float = 1.0) -> None:
        super().__init__()
        architecture = ARCHITECTURES[size]
        fine_widths = scale_widths(architecture.fine_widths, width)
        coarse_widths = scale_widths(architecture.coarse_widths, width)
        global_widths = scale_widths(architecture.global_widths, width)
        head_widths = scale_widths(architecture.head_widths, width)
        self.radii = architecture.radii
        self.max_neighbours = architecture.max_neighbours
        self.sampling = FarthestPointSort()
        self.convs = nn.ModuleList([BallConv(channels, fine_widths), BallConv(fine_widths[-1], coarse_widths)])
        self.whole = build_mlp(coarse_widths[-1] + 3, *global_widths)
        self.head = build_mlp(global_widths[-1], *head_widths, classes, dropout=architecture.dropout, batch_norm=False)

    def get_static_module(self) -> nn.Module:
        """Return only the sampling, because the number of pairs in every later layer depends on the data."""
        return self.sampling

    def forward(self, clouds: Tensor) -> Tensor:
        features = self.sampling(clouds)
        xyz = features[..., :3]
        for conv, ratio, radius in zip(self.convs, SAMPLING_RATIOS, self.radii, strict=True):
            anchors = xyz[:, : count_sampled_points(xyz.shape[1], ratio)]
            features = conv(features, xyz, anchors, find_within_radius(anchors, xyz, radius, self.max_neighbours))
            xyz = anchors
        hidden = self.whole.norms[0](self.whole.lins[0](torch.cat([features, xyz], dim=-1).flatten(0, 1))).relu_()
        logits: Tensor = self.head(pool_remaining_layers(self.whole, hidden, clouds.shape[:1]))
        return logits
