"""Single-pass CPU kernels for the operations between the networks' matrix products.

Arrays are (rows, channels) unless noted. Numba has no bfloat16, so such arrays are passed as uint16 and accessed
through `_to_float32` and `_cast_like`. Indices are cast to uint64, which spares Numba the check for negative ones and
lets the inner loops vectorize.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipelines.core.kernels import kernel
from pipelines.core.types import Float32Array, Int32Array, Int64Array, IntArray

type KernelArray = NDArray[Any]
"""A tensor's data, whose dtype is known only at run time: float32, bfloat16 as uint16, or int64."""

LOG2_E = np.float32(1.4426950408889634)
MIN_EXPONENT = np.float32(-100)
EXP2_COEFFICIENTS = tuple(map(np.float32, (0.0018762329, 0.008992584, 0.055823605, 0.24015453, 0.69315296, 0.99999994)))
"""A polynomial that approximates 2^x on [0, 1] to float32 precision, highest degree first."""


@kernel
def _to_float32(value: np.floating | np.uint16) -> np.floating:
    if isinstance(value, np.uint16):
        return np.uint32(np.uint32(value) << np.uint32(16)).view(np.float32)
    return value


@kernel
def _cast_like(example: np.floating | np.uint16, value: np.float32) -> np.number:
    """Round `value` to bfloat16 if `example` is one."""
    if isinstance(example, np.uint16):
        return np.uint16(np.uint32(np.float32(value).view(np.uint32) + np.uint32(0x8000)) >> np.uint32(16))
    return value


@kernel
def _compute_exp(value: np.float32) -> np.float32:
    """Return e^value for value <= 0. Unlike `np.exp`, this vectorizes."""
    exponent = max(value * LOG2_E, MIN_EXPONENT)
    integer_part = np.floor(exponent)
    x = exponent - integer_part
    a, b, c, d, e, f = EXP2_COEFFICIENTS
    power_of_two = np.int32(np.int32(np.int32(integer_part) + np.int32(127)) << np.int32(23)).view(np.float32)
    result: np.float32 = (((((a * x + b) * x + c) * x + d) * x + e) * x + f) * power_of_two
    return result


@kernel
def find_nearest(distances: Float32Array, count: int) -> Int64Array:
    """Return the (batch, anchors, count) rows of the nearest points, from (batch, points, anchors) squared distances.

    A point's index replaces the lowest bits of its distance, so a branch-free insertion sort handles all anchors at
    once.
    """
    batch_size, point_count, anchor_count = distances.shape
    distance_bits = distances.view(np.int32)
    rows = np.empty((batch_size, anchor_count, count), np.int64)
    index_mask = np.int32(1)
    while index_mask < point_count - 1:
        index_mask = np.int32(2 * index_mask + 1)
    sorted_keys = np.empty((count, anchor_count), np.int32)
    pending_keys = np.empty(anchor_count, np.int32)
    for cloud in range(batch_size):
        sorted_keys[:] = np.iinfo(np.int32).max
        for point in range(point_count):
            for anchor in range(anchor_count):
                bits = max(distance_bits[cloud, point, anchor], np.int32(0))
                pending_keys[anchor] = bits & ~index_mask | np.int32(point)
            for rank in range(min(count, point + 1)):
                for anchor in range(anchor_count):
                    current = sorted_keys[rank, anchor]
                    pending = pending_keys[anchor]
                    sorted_keys[rank, anchor] = min(current, pending)
                    pending_keys[anchor] = max(current, pending)
        for anchor in range(anchor_count):
            for rank in range(count):
                rows[cloud, anchor, rank] = cloud * point_count + (sorted_keys[rank, anchor] & index_mask)
    return rows


@kernel
def sort_farthest_first(distances: Float32Array, count: int) -> Int64Array:
    """Return each cloud's rows: `count` by farthest-point sampling, and then the rest in their original order.

    `distances` holds (batch, points, points) squared distances.
    """
    batch_size, point_count, _ = distances.shape
    order = np.empty((batch_size, point_count), np.int64)
    min_distances = np.empty(point_count, np.float32)
    for cloud in range(batch_size):
        min_distances[:] = np.inf
        farthest = 0
        for position in range(count):
            order[cloud, position] = cloud * point_count + farthest
            min_distances[farthest] = -np.inf
            selected_distances = distances[cloud, farthest]
            farthest = 0
            max_distance = np.float32(-np.inf)
            for point in range(point_count):
                distance = min(min_distances[point], selected_distances[point])
                min_distances[point] = distance
                if distance > max_distance:
                    farthest = point
                    max_distance = distance
        position = count
        for point in range(point_count):
            if min_distances[point] != -np.inf and position < point_count:
                order[cloud, position] = cloud * point_count + point
                position += 1
        # Positions remain unfilled only if some distances are not finite.
        order[cloud, position:] = cloud * point_count
    return order


@kernel
def find_within_radius(distances: Float32Array, squared_radius: float, max_count: int) -> tuple[Int64Array, Int64Array]:
    """Return the anchor rows and point rows of close pairs, from (batch, anchors, points) squared distances."""
    batch_size, anchor_count, point_count = distances.shape
    pairs = np.empty((2, batch_size * anchor_count * max_count + 1), np.int64)
    pair_count = 0
    for cloud in range(batch_size):
        for anchor in range(anchor_count):
            limit = pair_count + max_count
            # To avoid a branch, every pair is written, and a rejected one is overwritten by the next.
            for point in range(point_count):
                pairs[0, pair_count] = cloud * anchor_count + anchor
                pairs[1, pair_count] = cloud * point_count + point
                pair_count += (distances[cloud, anchor, point] <= np.float32(squared_radius)) & (pair_count < limit)
    return pairs[0, :pair_count], pairs[1, :pair_count]


@kernel
def sum_edges(
    points: Float32Array, anchors: Float32Array, point_rows: Int64Array, anchor_rows: Int64Array
) -> tuple[Float32Array, Float32Array]:
    """Sum the edges point + anchor by point and by anchor."""
    point_sums = np.zeros_like(points)
    anchor_sums = np.zeros_like(anchors)
    for edge in range(len(point_rows)):
        point = np.uint64(point_rows[edge])
        anchor = np.uint64(anchor_rows[edge])
        for channel in range(points.shape[1]):
            value = points[point, channel] + anchors[anchor, channel]
            point_sums[point, channel] += value
            anchor_sums[anchor, channel] += value
    return point_sums, anchor_sums


@kernel
def compute_relu_edges(
    points: Float32Array, anchors: Float32Array, point_rows: Int64Array, anchor_rows: Int64Array, output: KernelArray
) -> None:
    """Write relu(point + anchor) of each edge to `output`."""
    example = output[0, 0]
    for edge in range(len(point_rows)):
        point = np.uint64(point_rows[edge])
        anchor = np.uint64(anchor_rows[edge])
        for channel in range(points.shape[1]):
            value = max(points[point, channel] + anchors[anchor, channel], np.float32(0))
            output[edge, channel] = _cast_like(example, value)


@kernel
def compute_relu_edges_gradient(
    points: Float32Array, anchors: Float32Array, point_rows: Int64Array, anchor_rows: Int64Array, gradient: KernelArray
) -> tuple[Float32Array, Float32Array]:
    """Return the gradients of `compute_relu_edges` with respect to `points` and `anchors`."""
    point_gradient = np.zeros_like(points)
    anchor_gradient = np.zeros_like(anchors)
    for edge in range(len(point_rows)):
        point = np.uint64(point_rows[edge])
        anchor = np.uint64(anchor_rows[edge])
        for channel in range(points.shape[1]):
            relu_slope = np.float32(points[point, channel] + anchors[anchor, channel] > 0)
            value = _to_float32(gradient[edge, channel]) * relu_slope
            point_gradient[point, channel] += value
            anchor_gradient[anchor, channel] += value
    return point_gradient, anchor_gradient


@kernel
def find_group_maxima(values: KernelArray, offsets: IntArray) -> tuple[Float32Array, Int32Array]:
    """Return the (groups, channels) maxima of the non-empty row ranges in `offsets`, and the rows that hold them."""
    group_count = len(offsets) - 1
    channel_count = values.shape[1]
    maxima = np.empty((group_count, channel_count), np.float32)
    argmax_rows = np.empty((group_count, channel_count), np.int32)
    for group in range(group_count):
        for channel in range(channel_count):
            maxima[group, channel] = _to_float32(values[offsets[group], channel])
            argmax_rows[group, channel] = offsets[group]
        for row in range(offsets[group] + 1, offsets[group + 1]):
            for channel in range(channel_count):
                value = _to_float32(values[np.uint64(row), channel])
                maximum = maxima[group, channel]
                argmax_row = argmax_rows[group, channel]
                # A bit mask selects the row, because a branch would prevent vectorization.
                mask = np.int32(-np.int32(value > maximum))
                maxima[group, channel] = max(value, maximum)
                argmax_rows[group, channel] = argmax_row ^ (argmax_row ^ np.int32(row)) & mask
    return maxima, argmax_rows


@kernel
def compute_linear_max_gradient(
    gradient: Float32Array, argmax_rows: Int32Array, inputs: KernelArray, weight: Float32Array
) -> tuple[Float32Array, Float32Array]:
    """Return the gradients of the group maxima of `inputs @ weight.T` with respect to `inputs` and `weight`."""
    input_gradient = np.zeros(inputs.shape, np.float32)
    weight_gradient = np.zeros_like(weight)
    for group in range(len(argmax_rows)):
        for channel in range(argmax_rows.shape[1]):
            row = np.uint64(argmax_rows[group, channel])
            value = gradient[group, channel]
            for column in range(inputs.shape[1]):
                input_gradient[row, column] += value * weight[channel, column]
                weight_gradient[channel, column] += value * _to_float32(inputs[row, column])
    return input_gradient, weight_gradient


@kernel
def _compute_softmax(scores: KernelArray, first_edge: int, weights: Float32Array, statistics: Float32Array) -> None:
    """Compute the softmax of relu(scores) over one anchor's edges, as `weights * statistics[0]`.

    `weights` is (neighbours, channels). `statistics` is (2, channels), and its second row is a buffer for the maxima.
    """
    neighbour_count, channel_count = weights.shape
    maxima = statistics[1]
    for channel in range(channel_count):
        statistics[0, channel] = 0
        maxima[channel] = 0
    for rank in range(neighbour_count):
        for channel in range(channel_count):
            maxima[channel] = max(maxima[channel], _to_float32(scores[np.uint64(first_edge + rank), channel]))
    for rank in range(neighbour_count):
        for channel in range(channel_count):
            score = max(_to_float32(scores[np.uint64(first_edge + rank), channel]), np.float32(0))
            weight = _compute_exp(score - maxima[channel])
            weights[rank, channel] = weight
            statistics[0, channel] += weight
    for channel in range(channel_count):
        statistics[0, channel] = 1 / statistics[0, channel]


@kernel
def compute_attention(
    scores: KernelArray, deltas: KernelArray, values: Float32Array, neighbours: Int64Array
) -> Float32Array:
    """Return Σ_j softmax_j(relu(score)) (value_j + delta). `scores` and `deltas` have one row per edge."""
    anchor_count, neighbour_count = neighbours.shape
    channel_count = values.shape[1]
    outputs = np.zeros((anchor_count, channel_count), np.float32)
    weights = np.empty((neighbour_count, channel_count), np.float32)
    statistics = np.empty((2, channel_count), np.float32)
    for anchor in range(anchor_count):
        _compute_softmax(scores, anchor * neighbour_count, weights, statistics)
        for rank in range(neighbour_count):
            edge = np.uint64(anchor * neighbour_count + rank)
            point = np.uint64(neighbours[anchor, rank])
            for channel in range(channel_count):
                message = values[point, channel] + _to_float32(deltas[edge, channel])
                outputs[anchor, channel] += weights[rank, channel] * statistics[0, channel] * message
    return outputs


@kernel
def compute_attention_gradient(
    scores: KernelArray,
    deltas: KernelArray,
    values: Float32Array,
    neighbours: Int64Array,
    outputs: Float32Array,
    gradient: Float32Array,
) -> tuple[KernelArray, KernelArray, Float32Array]:
    """Return the gradients of `compute_attention` with respect to `scores`, `deltas` and `values`."""
    anchor_count, neighbour_count = neighbours.shape
    channel_count = values.shape[1]
    example = scores[0, 0]
    score_gradient = np.empty_like(scores)
    delta_gradient = np.empty_like(deltas)
    value_gradient = np.zeros_like(values)
    weights = np.empty((neighbour_count, channel_count), np.float32)
    statistics = np.empty((2, channel_count), np.float32)
    for anchor in range(anchor_count):
        _compute_softmax(scores, anchor * neighbour_count, weights, statistics)
        for rank in range(neighbour_count):
            edge = np.uint64(anchor * neighbour_count + rank)
            point = np.uint64(neighbours[anchor, rank])
            # Each weight is overwritten with the gradient of its message.
            for channel in range(channel_count):
                message_gradient = weights[rank, channel] * statistics[0, channel] * gradient[anchor, channel]
                weights[rank, channel] = message_gradient
                delta_gradient[edge, channel] = _cast_like(example, message_gradient)
            for channel in range(channel_count):
                value_gradient[point, channel] += weights[rank, channel]
            for channel in range(channel_count):
                deviation = values[point, channel] + _to_float32(deltas[edge, channel]) - outputs[anchor, channel]
                relu_slope = np.float32(_to_float32(scores[edge, channel]) > 0)
                score_gradient[edge, channel] = _cast_like(example, weights[rank, channel] * deviation * relu_slope)
    return score_gradient, delta_gradient, value_gradient
