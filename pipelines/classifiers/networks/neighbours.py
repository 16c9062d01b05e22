"""Neighbour search and farthest-point sampling on dense batches, on the CPU or on CUDA.

Clouds are (batch, points, channels). A point is identified by its row in the flattened (batch * points, channels) view.
"""

import math

import torch
from torch import Tensor

from pipelines.classifiers.networks import kernels
from pipelines.classifiers.networks.fused import to_kernel_array, uses_cpu_kernels


@torch.no_grad()
def sort_farthest_first(clouds: Tensor, ratio: float) -> Tensor:
    """Reorder each cloud so that it starts with the `ratio` of its points that farthest-point sampling selects.

    Sampling that prefix again would select points in the same order, so every coarser level is a prefix too.
    """
    batch_size, point_count = clouds.shape[:2]
    sample_count = count_sampled_points(point_count, ratio)
    xyz = clouds[..., :3]
    distances = _compute_squared_distances(xyz, xyz)
    if uses_cpu_kernels(clouds):
        return gather(clouds, torch.from_numpy(kernels.sort_farthest_first(to_kernel_array(distances), sample_count)))
    indices = torch.arange(point_count, device=clouds.device)
    # A distance of -inf to itself marks a point as selected, even among duplicates.
    distances = distances.masked_fill(indices == indices[:, None], -math.inf)
    distances_by_row = distances.flatten(0, 1)
    first_rows = _get_first_rows(clouds)
    min_distances = distances[:, 0]
    selected = [torch.zeros_like(first_rows)]
    for _ in range(1, sample_count):
        selected.append(min_distances.argmax(dim=1))
        min_distances = torch.minimum(min_distances, distances_by_row.index_select(0, selected[-1] + first_rows))
    sort_keys = indices + point_count * (min_distances == -math.inf)
    remaining = sort_keys.topk(point_count - sample_count, largest=False).indices
    return gather(clouds, torch.cat([torch.stack(selected, dim=1), remaining], dim=1) + first_rows.view(batch_size, 1))


def count_sampled_points(point_count: int, ratio: float) -> int:
    return math.ceil(point_count * ratio)


def find_nearest(anchors: Tensor, points: Tensor, count: int) -> Tensor:
    """Return the (batch, anchors, count) rows of the nearest points, unsorted. `count` is capped at the cloud size."""
    count = min(count, points.shape[1])
    if uses_cpu_kernels(points):
        distances = _compute_squared_distances(points, anchors)
        return torch.from_numpy(kernels.find_nearest(to_kernel_array(distances), count))
    indices = _compute_squared_distances(anchors, points).topk(count, largest=False, sorted=False).indices
    return indices + _get_first_rows(points).view(-1, 1, 1)


def find_within_radius(anchors: Tensor, points: Tensor, radius: float, max_count: int) -> tuple[Tensor, Tensor]:
    """Return the anchor rows and point rows of each anchor's first `max_count` pairs within `radius`, by anchor."""
    distances = _compute_squared_distances(anchors, points)
    if uses_cpu_kernels(points):
        anchor_rows, point_rows = kernels.find_within_radius(to_kernel_array(distances), radius**2, max_count)
        return torch.from_numpy(anchor_rows), torch.from_numpy(point_rows)
    is_pair = distances <= radius**2
    is_pair = is_pair & (is_pair.int().cumsum(dim=-1, dtype=torch.int32) <= max_count)
    cloud_indices, anchor_indices, point_indices = is_pair.nonzero(as_tuple=True)
    return cloud_indices * anchors.shape[1] + anchor_indices, cloud_indices * points.shape[1] + point_indices


def get_anchor_rows(neighbours: Tensor) -> Tensor:
    """Return the anchor row of each element of `neighbours.flatten()`."""
    batch_size, anchor_count, neighbour_count = neighbours.shape
    rows = torch.arange(batch_size * anchor_count, device=neighbours.device)
    return rows[:, None].expand(-1, neighbour_count).flatten()


def gather(values: Tensor, rows: Tensor) -> Tensor:
    """Select `rows` from (batch, points, channels) `values`, giving (*rows.shape, channels)."""
    return values.flatten(0, 1).index_select(0, rows.flatten()).view(*rows.shape, -1)


def _get_first_rows(clouds: Tensor) -> Tensor:
    return torch.arange(len(clouds), device=clouds.device) * clouds.shape[1]


@torch.no_grad()
def _compute_squared_distances(anchors: Tensor, points: Tensor) -> Tensor:
    """Return (batch, anchors, points) distances in float32, because bfloat16 is too coarse to rank neighbours."""
    with torch.autocast(points.device.type, enabled=False):
        anchors = anchors.float()
        points = points.float()
        distances = torch.baddbmm(points.square().sum(dim=-1)[:, None], anchors, points.transpose(1, 2), alpha=-2)
        return distances.add_(anchors.square().sum(dim=-1, keepdim=True))
