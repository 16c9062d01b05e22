"""Max pooling over sets of points."""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, max_pool2d


def pool_points(values: Tensor) -> Tensor:
    """Reduce (..., points, channels) to (..., channels) by the maximum."""
    if torch.compiler.is_exporting():
        return values.amax(dim=-2)
    # On the CPU, pooling a channels-last image is vectorized and several times as fast as `Tensor.max`.
    *batch_shape, point_count, channel_count = values.shape
    image = values.reshape(-1, 1, point_count, channel_count).permute(0, 3, 1, 2)
    return max_pool2d(image, (1, point_count)).permute(0, 2, 3, 1).reshape(*batch_shape, channel_count)


def pool_groups(values: Tensor, group_indices: Tensor, group_count: int) -> Tensor:
    """Reduce (rows, channels) to (groups, channels) by the maximum. `group_indices` is sorted and omits no group."""
    if torch.compiler.is_exporting():
        maxima = torch.full((group_count, values.shape[1]), -torch.inf)
        return maxima.scatter_reduce(0, group_indices[:, None].expand_as(values), values, "amax")
    starts = torch.searchsorted(group_indices, torch.arange(group_count, device=values.device))
    return embedding_bag(torch.arange(len(values), device=values.device), values, starts, mode="max")
