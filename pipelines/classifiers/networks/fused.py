"""The networks' costly operations, each in plain torch for CUDA and ONNX, and as a fused kernel for the CPU."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, linear

from pipelines.classifiers.networks import kernels
from pipelines.classifiers.networks.kernels import KernelArray
from pipelines.classifiers.networks.pooling import pool_groups, pool_points
from pipelines.core.types import Float32Array, IntArray

if TYPE_CHECKING:
    # PyG is slow to import, and `temporal` does not use it.
    from pipelines.classifiers.pyg import BatchNorm

MIN_CONVOLUTION_MULTIPLICATIONS = 2**27

type AutogradContext = Any
"""torch's `FunctionCtx` declares neither `saved_tensors` nor the attributes that a function sets on it."""


def uses_cpu_kernels(values: Tensor) -> bool:
    return values.device.type == "cpu" and values.dtype != torch.float64 and not torch.compiler.is_exporting()


def to_kernel_array(values: Tensor) -> KernelArray:
    """Return a contiguous NumPy array that shares memory if possible. bfloat16 is viewed as uint16."""
    values = values.detach().contiguous()
    return (values.view(torch.uint16) if values.dtype == torch.bfloat16 else values).numpy()


def apply_linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Apply a linear layer. A large float32 one runs as a 1×1 convolution, which is twice as fast on AMD CPUs."""
    if (
        not uses_cpu_kernels(rows)
        or torch.is_autocast_enabled("cpu")
        or len(rows) * weight.numel() < MIN_CONVOLUTION_MULTIPLICATIONS
    ):
        return linear(rows, weight, bias)
    image = rows.view(1, len(rows), 1, -1).permute(0, 3, 1, 2)
    return conv2d(image, weight[:, :, None, None], bias).permute(0, 2, 3, 1).reshape(len(rows), -1)


def apply_batch_norm(norm: BatchNorm, rows: Tensor) -> Tensor:
    """Apply PyG's `BatchNorm` to a data-dependent number of rows."""
    if torch.compiler.is_exporting():
        # PyG and torch both branch on the row count, which torch.export cannot trace.
        module = norm.module
        scale = module.weight * (module.running_var + module.eps).rsqrt()
        normalized: Tensor = rows * scale + (module.bias - module.running_mean * scale)
    else:
        normalized = norm(rows)
    return normalized


def normalize_edges(
    points: Tensor, anchors: Tensor, point_rows: Tensor, anchor_rows: Tensor, norm: BatchNorm
) -> Tensor:
    """Return relu(norm(points[point_rows] + anchors[anchor_rows])), with one row per edge."""
    points = points.flatten(0, -2)
    anchors = anchors.flatten(0, -2)
    if uses_cpu_kernels(points) and len(point_rows) > 1:
        module = norm.module
        edges: Tensor = _EdgeNorm.apply(points, anchors, module.weight, module.bias, point_rows, anchor_rows, module)
        return edges
    return apply_batch_norm(norm, points.index_select(0, point_rows) + anchors.index_select(0, anchor_rows)).relu_()


def pool_linear(values: Tensor, layer: nn.Linear, group_count: int, group_indices: Tensor | None = None) -> Tensor:
    """Return the (groups, channels) maximum of `layer(values)` over each group of consecutive rows.

    `group_indices` gives each row's group, in ascending order. Without it, all groups have the same size.
    """
    if not uses_cpu_kernels(values):
        outputs = layer(values)
        if group_indices is None:
            return pool_points(outputs.view(group_count, -1, outputs.shape[-1]))
        # CUDA has no bfloat16 gradient for the ragged maximum.
        return pool_groups(outputs.to(layer.weight.dtype), group_indices, group_count)
    if group_indices is None:
        offsets = np.arange(group_count + 1) * (len(values) // group_count)
    else:
        offsets = np.searchsorted(group_indices.numpy(), np.arange(group_count + 1))
    maxima: Tensor = _LinearMaxPool.apply(values, layer.weight, offsets)
    return maxima if layer.bias is None else maxima + layer.bias


def apply_attention(scores: Tensor, deltas: Tensor, values: Tensor, neighbours: Tensor) -> Tensor:
    """Return Σ_j softmax_j(relu(score)) (value_j + delta), as (batch, anchors, channels).

    `scores` and `deltas` have one row per element of the (batch, anchors, neighbours) tensor `neighbours`.
    """
    values = values.flatten(0, 1)
    if uses_cpu_kernels(values):
        outputs: Tensor = _VectorAttention.apply(scores, deltas, values, neighbours.flatten(0, 1))
        return outputs.view(*neighbours.shape[:2], -1)
    edge_shape = (*neighbours.shape, -1)
    messages = values.index_select(0, neighbours.flatten()) + deltas
    return (scores.relu().view(edge_shape).softmax(dim=2) * messages.view(edge_shape)).sum(dim=2)


class _EdgeNorm(torch.autograd.Function):
    """Batch norm and ReLU of the edges point + anchor, without materializing their input.

    The batch statistics and their gradients follow from sums per point and per anchor, which are far fewer than edges.
    Each pair in this class is ordered (points, anchors).
    """

    @staticmethod
    def forward(
        context: AutogradContext,
        points: Tensor,
        anchors: Tensor,
        gain: Tensor,
        bias: Tensor,
        point_rows: Tensor,
        anchor_rows: Tensor,
        norm: nn.BatchNorm1d,
    ) -> Tensor:
        assert norm.running_mean is not None and norm.running_var is not None and norm.momentum is not None
        edge_count = len(point_rows)
        rows = (to_kernel_array(point_rows), to_kernel_array(anchor_rows))
        endpoints = (to_kernel_array(points.float()), to_kernel_array(anchors.float()))
        running_mean = to_kernel_array(norm.running_mean)
        running_variance = to_kernel_array(norm.running_var)
        if norm.training:
            edge_sums = kernels.sum_edges(*endpoints, *rows)
            mean = _sum_columns(edge_sums[1]) / edge_count
            variance = np.maximum(_sum_products(edge_sums, endpoints) / edge_count - mean**2, 0)
            # These arrays share memory with the module's buffers.
            running_mean += norm.momentum * (mean - running_mean)
            running_variance += norm.momentum * (variance * edge_count / (edge_count - 1) - running_variance)
        else:
            edge_sums = None
            mean = running_mean
            variance = running_variance
        inverse_std = 1 / np.sqrt(variance + np.float32(norm.eps))
        scale: KernelArray = to_kernel_array(gain) * inverse_std
        normalized = (endpoints[0] * scale, endpoints[1] * scale + (to_kernel_array(bias) - mean * scale))
        edges = points.new_empty(edge_count, points.shape[1])
        kernels.compute_relu_edges(*normalized, *rows, to_kernel_array(edges))
        context.saved = (rows, endpoints, normalized, edge_sums, mean, inverse_std, scale)
        return edges

    @staticmethod
    def backward(context: AutogradContext, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, endpoints, normalized, edge_sums, mean, inverse_std, scale = context.saved
        normalized_gradients = kernels.compute_relu_edges_gradient(
            normalized[0], normalized[1], rows[0], rows[1], to_kernel_array(gradient)
        )
        bias_gradient = _sum_columns(normalized_gradients[1])
        gain_gradient = (_sum_products(normalized_gradients, endpoints) - mean * bias_gradient) * inverse_std
        endpoint_gradients = [normalized_gradient * scale for normalized_gradient in normalized_gradients]
        if edge_sums is not None:
            # The batch statistics add slope * edge + offset to the gradient of every edge.
            slope = -scale * inverse_std * gain_gradient / len(gradient)
            offset = -scale * bias_gradient / len(gradient) - slope * mean
            for endpoint_gradient, edge_sum, endpoint_rows in zip(endpoint_gradients, edge_sums, rows, strict=True):
                degrees = np.bincount(endpoint_rows, minlength=len(edge_sum)).astype(np.float32)
                endpoint_gradient += edge_sum * slope + degrees[:, None] * offset
        return *map(torch.from_numpy, (*endpoint_gradients, gain_gradient, bias_gradient)), None, None, None


def _sum_columns(values: Float32Array) -> Float32Array:
    sums: Float32Array = np.einsum("ij->j", values)
    return sums


def _sum_products(left: tuple[Float32Array, Float32Array], right: tuple[Float32Array, Float32Array]) -> Float32Array:
    """Return the column sums of left[0] * right[0] plus those of left[1] * right[1]."""
    sums: Float32Array = np.einsum("ij,ij->j", left[0], right[0]) + np.einsum("ij,ij->j", left[1], right[1])
    return sums


class _LinearMaxPool(torch.autograd.Function):
    """A linear layer without bias and a maximum per group. The backward pass visits only the maximal rows."""

    @staticmethod
    def forward(context: AutogradContext, values: Tensor, weight: Tensor, offsets: IntArray) -> Tensor:
        maxima, context.argmax_rows = kernels.find_group_maxima(to_kernel_array(apply_linear(values, weight)), offsets)
        context.save_for_backward(values, weight)
        return torch.from_numpy(maxima)

    @staticmethod
    def backward(context: AutogradContext, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        values, weight = map(to_kernel_array, context.saved_tensors)
        value_gradient, weight_gradient = kernels.compute_linear_max_gradient(
            to_kernel_array(gradient), context.argmax_rows, values, weight
        )
        return torch.from_numpy(value_gradient), torch.from_numpy(weight_gradient), None


class _VectorAttention(torch.autograd.Function):
    """The CPU form of `apply_attention`. The backward pass recomputes the softmax instead of storing it."""

    @staticmethod
    def forward(context: AutogradContext, scores: Tensor, deltas: Tensor, values: Tensor, neighbours: Tensor) -> Tensor:
        context.inputs = tuple(map(to_kernel_array, (scores, deltas, values.float(), neighbours)))
        outputs = torch.from_numpy(kernels.compute_attention(*context.inputs))
        context.save_for_backward(outputs)
        return outputs

    @staticmethod
    def backward(context: AutogradContext, gradient: Tensor) -> tuple[Tensor | None, ...]:
        scores, deltas, values, neighbours = context.inputs
        outputs = to_kernel_array(context.saved_tensors[0])
        gradients = kernels.compute_attention_gradient(
            scores, deltas, values, neighbours, outputs, to_kernel_array(gradient)
        )
        return *map(_from_kernel_array, gradients), None


def _from_kernel_array(array: KernelArray) -> Tensor:
    values = torch.from_numpy(array)
    return values.view(torch.bfloat16) if values.dtype == torch.uint16 else values
