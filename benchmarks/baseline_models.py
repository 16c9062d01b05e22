"""The paper's four networks as they are usually written: on PyG's message passing, and PointMLP on Conv1d blocks.

A baseline layer has the weights of the dense layer that it is built from, so the tests also use it as an oracle. PyG's
neighbour search needs a compiled extension, so both use millitune's, and only the layers are compared.

Shapes: `features` is (clouds, points, channels), `xyz` is (clouds, points, 3), and `neighbours` is (clouds, anchors,
neighbours) with row indices into the flattened batch.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch_geometric import nn as pyg

from pipelines.classifiers.networks import dgcnn, pointformer, pointmlp, pointnet2
from pipelines.classifiers.networks.neighbours import gather


def build_edge_index(neighbours: Tensor) -> Tensor:
    """Return PyG's (2, edges) tensor of sources and targets."""
    targets = torch.arange(neighbours.shape[:2].numel(), device=neighbours.device)
    return torch.stack([neighbours.flatten(), targets.repeat_interleave(neighbours.shape[2])])


class BaselineEdgeConv(nn.Module):
    """DGCNN's layer on PyG's `EdgeConv`."""

    def __init__(self, dense_layer: dgcnn.EdgeConv) -> None:
        super().__init__()
        # PyG's constructors reinitialize the layers that they receive, so the layers are assigned afterwards.
        self.conv = pyg.EdgeConv(nn.Identity())
        self.conv.nn = dense_layer.layers

    def forward(self, features: Tensor, neighbours: Tensor) -> Tensor:
        output: Tensor = self.conv(features.flatten(0, 1), build_edge_index(neighbours))
        return torch.unflatten(output, 0, features.shape[:2])


class BaselineBallConv(nn.Module):
    """PointNet++'s layer on PyG's `PointNetConv`."""

    def __init__(self, dense_layer: pointnet2.BallConv) -> None:
        super().__init__()
        self.conv = pyg.PointNetConv(add_self_loops=False)
        self.conv.local_nn = dense_layer.layers

    def forward(self, features: Tensor, xyz: Tensor, anchors: Tensor, pairs: tuple[Tensor, Tensor]) -> Tensor:
        positions = (xyz.flatten(0, 1), anchors.flatten(0, 1))
        output: Tensor = self.conv((features.flatten(0, 1), None), positions, torch.stack(pairs[::-1]))
        return torch.unflatten(output, 0, anchors.shape[:2])


class BaselineAttention(nn.Module):
    """Point Transformer's layer on PyG's `PointTransformerConv`."""

    def __init__(self, dense_layer: pointformer.Attention) -> None:
        super().__init__()
        self.conv = pyg.PointTransformerConv(1, 1, add_self_loops=False)
        self.conv.lin_dst = dense_layer.query
        self.conv.lin_src = dense_layer.key
        self.conv.lin = dense_layer.value
        self.conv.pos_nn = dense_layer.position
        self.conv.attn_nn = dense_layer.score

    def forward(self, features: Tensor, xyz: Tensor, neighbours: Tensor) -> Tensor:
        output: Tensor = self.conv(features.flatten(0, 1), xyz.flatten(0, 1), build_edge_index(neighbours))
        return torch.unflatten(output, 0, features.shape[:2])


def convert_to_conv1d(linear: nn.Linear | pyg.Linear) -> nn.Conv1d:
    """Return the pointwise convolution that has the weights of a linear layer without bias."""
    output_channels, input_channels = linear.weight.shape
    conv = nn.Conv1d(input_channels, output_channels, kernel_size=1, bias=False)
    conv.weight = nn.Parameter(linear.weight.detach()[..., None])
    return conv


class BaselineResidualBlock(nn.Module):
    """PointMLP's residual block on (batch, channels, points)."""

    def __init__(self, dense_block: pointmlp.ResidualBlock) -> None:
        super().__init__()
        first_conv, second_conv = map(convert_to_conv1d, dense_block.layers.lins)
        self.layers = nn.Sequential(
            first_conv, dense_block.layers.norms[0].module, nn.ReLU(inplace=True), second_conv, dense_block.norm.module
        )

    def forward(self, features: Tensor) -> Tensor:
        residual: Tensor = self.layers(features)
        return (residual + features).relu_()


def convert_residual_blocks(blocks: nn.Sequential) -> nn.Sequential:
    return nn.Sequential(*(BaselineResidualBlock(cast(pointmlp.ResidualBlock, block)) for block in blocks))


class BaselinePointMLPStage(nn.Module):
    """PointMLP's geometric affine module and residual blocks, with each neighbourhood as a Conv1d batch item."""

    def __init__(self, dense_stage: pointmlp.PointMLPStage) -> None:
        super().__init__()
        self.gain = dense_stage.gain
        self.bias = dense_stage.bias
        self.transfer = nn.Sequential(
            convert_to_conv1d(dense_stage.transfer), dense_stage.norm.module, nn.ReLU(inplace=True)
        )
        self.blocks_before_pooling = convert_residual_blocks(dense_stage.before)
        self.blocks_after_pooling = convert_residual_blocks(dense_stage.after)

    def forward(self, features: Tensor, xyz: Tensor, neighbours: Tensor) -> Tensor:
        cloud_count, anchor_count, neighbour_count = neighbours.shape
        inputs = torch.cat([features, xyz], dim=-1)
        offsets = gather(inputs, neighbours) - inputs[:, :anchor_count, None]
        deviation = (offsets.square().mean(dim=(1, 2, 3), keepdim=True) + pointmlp.VARIANCE_EPSILON).sqrt()
        anchor_features = features[:, :anchor_count, None].expand(-1, -1, neighbour_count, -1)
        groups = torch.cat([self.gain * offsets / deviation + self.bias, anchor_features], dim=-1).flatten(0, 1).mT
        pooled = nn.functional.adaptive_max_pool1d(self.blocks_before_pooling(self.transfer(groups)), 1)
        output: Tensor = self.blocks_after_pooling(pooled.view(cloud_count, anchor_count, -1).mT)
        return output.mT


COUNTERPARTS: dict[type[nn.Module], Callable[[Any], nn.Module]] = {
    dgcnn.EdgeConv: BaselineEdgeConv,
    pointnet2.BallConv: BaselineBallConv,
    pointformer.Attention: BaselineAttention,
    pointmlp.PointMLPStage: BaselinePointMLPStage,
}
"""The baseline layer for each type of dense layer."""


def as_baseline(network: nn.Module) -> nn.Module:
    """Return a copy of `network` in which each dense layer is replaced by its baseline layer."""
    baseline = deepcopy(network)
    for name, layer in list(baseline.named_modules()):
        if type(layer) in COUNTERPARTS:
            baseline.set_submodule(name, COUNTERPARTS[type(layer)](layer))
    return baseline
