"""MLP helpers that the paper's four networks share."""

import math

import torch
from torch import Tensor, nn

from pipelines.classifiers.networks.fused import apply_batch_norm, apply_linear, normalize_edges, pool_linear
from pipelines.classifiers.pyg import MLP


def build_mlp(
    *widths: int, dropout: float = 0.0, batch_norm: bool = True, plain_last: bool = True, bias: bool = True
) -> MLP:
    """Build PyG's MLP with a batch norm that accepts a batch of one. `plain_last` leaves the last layer linear."""
    return MLP(
        list(widths),
        dropout=dropout,
        act_kwargs={"inplace": True},
        norm="batch_norm" if batch_norm else None,
        norm_kwargs={"allow_single_element": True},
        plain_last=plain_last,
        bias=bias,
    )


def apply_pointwise(layers: nn.Module, values: Tensor) -> Tensor:
    """Apply `layers` to the last axis, with batch statistics over all other axes."""
    rows: Tensor = layers(values.flatten(0, -2))
    return rows.view(*values.shape[:-1], -1)


def pool_edge_mlp(
    mlp: MLP, points: Tensor, anchors: Tensor, pairs: tuple[Tensor, Tensor], *, is_ragged: bool
) -> Tensor:
    """Return, for each anchor, the maximum of `mlp` over its (anchor row, point row) `pairs`.

    The first layer is linear, so the caller has applied it to `points` and `anchors` instead of to every pair.
    `is_ragged` says that anchors differ in their number of pairs.
    """
    anchor_rows, point_rows = pairs
    edges = normalize_edges(points, anchors, point_rows, anchor_rows, mlp.norms[0])
    return pool_remaining_layers(mlp, edges, anchors.shape[:2], anchor_rows if is_ragged else None)


def pool_remaining_layers(
    mlp: MLP, hidden: Tensor, group_shape: torch.Size, group_indices: Tensor | None = None
) -> Tensor:
    """Apply the layers of `mlp` after the first, and return the (*group_shape, channels) maximum of each group."""
    for layer, norm in zip(mlp.lins[1:-1], mlp.norms[1:], strict=False):
        hidden = apply_batch_norm(norm, apply_linear(hidden, layer.weight, layer.bias)).relu_()
    return pool_linear(hidden, mlp.lins[-1], math.prod(group_shape), group_indices).view(*group_shape, -1)
