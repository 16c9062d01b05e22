"""Step 4 (`hg`): assignment of clusters or points between adjacent segments. Pairs beyond the gate are discarded."""

from collections.abc import Collection

import numpy as np

from pipelines.core.errors import InputError
from pipelines.core.kernels import kernel
from pipelines.core.parameters import ParameterGroup, parameter
from pipelines.core.segments import Segments
from pipelines.core.types import BoolArray, Float32Array, Float64Array, Int32Array, Int64Array
from pipelines.stages.base import Stage
from pipelines.stages.cluster import Clusters
from pipelines.stages.segment import find_first_duplicates

UNMATCHED = -1
MAX_ASSIGNMENT_SIZE = 4096
MAX_COST = 2**28
"""Costs are integers up to this, which is finer than float32 coordinates. Their sums are exact and fit in int32."""
INFINITE_COST = 2**31 - 1
COLUMN_MULTIPLE = 64
"""Wide cost matrices are padded to a multiple of this, which avoids the scalar remainder of a vectorised loop."""


class Gate(ParameterGroup):
    prefix = "gate"

    distance: float = parameter(
        2.0,
        (0.1, 5.0),
        "Maximum distance of a match, in metres. Higher values break fewer tracks and join more unrelated ones.",
        limits=(1e-4, 1e6),
        log=True,
    )


class Hungarian(Stage):
    """Hungarian assignment matches points or clusters between consecutive segments."""

    name = prefix = "hg"

    @classmethod
    def get_dependencies(cls, combination: Collection[str]) -> tuple[str, ...]:
        if has_tracks(combination):
            return "segments", "gate", "select"
        return "segments", "gate"


def has_tracks(combination: Collection[str]) -> bool:
    """Return whether these stages chain clusters into tracks."""
    return "ds" in combination and ("hg" in combination or "km" in combination)


def require_tracks(stage_name: str, combination: Collection[str]) -> None:
    if not has_tracks(combination):
        raise InputError(f"{'+'.join(combination)} produces no tracks, which the {stage_name} stage needs: add ds+hg")


def associate_clusters(clusters: Clusters, segments: Segments, gate: float, optimal: bool = True) -> Int64Array:
    """Return each cluster's predecessor in the previous segment, or UNMATCHED. Matching is greedy unless `optimal`."""
    _validate_assignment_size(np.diff(clusters.offsets), "clusters", "raise dbscan.eps or dbscan.min_samples")
    return _match_clusters(clusters.centroids, clusters.offsets, segments.has_previous, float(gate), optimal)


def mask_matched_points(segments: Segments, gate: float) -> BoolArray:
    """Return the aligned mask of points with a match in an adjacent segment. A one-segment window keeps all points."""
    sizes = segments.sizes
    successors = np.flatnonzero(segments.has_previous)
    paired_sizes = sizes[np.union1d(successors - 1, successors)]
    _validate_assignment_size(paired_sizes, "points", "raise segments.count or add the ds stage")
    first_pairs = find_first_duplicates(segments.first_rows[successors - 1], sizes[successors - 1], sizes[successors])
    matched_backward, matched_forward = _match_points(
        segments.points, segments.first_rows, segments.offsets, successors, successors[first_pairs], float(gate), True
    )
    window_sizes = np.diff(segments.offsets[segments.window_offsets])
    in_only_segment: BoolArray = np.repeat(np.diff(segments.window_offsets) == 1, window_sizes)
    return matched_backward | matched_forward | in_only_segment


def _validate_assignment_size(counts: Int64Array, item_name: str, remedy: str) -> None:
    if counts.max(initial=0) > MAX_ASSIGNMENT_SIZE:
        raise InputError(
            f"a segment has {counts.max():,} {item_name} to assign and the limit is {MAX_ASSIGNMENT_SIZE:,}: {remedy}"
        )


@kernel
def _match_clusters(
    centroids: Float64Array, offsets: Int64Array, has_previous: BoolArray, gate: float, optimal: bool
) -> Int64Array:
    predecessors = np.full(len(centroids), UNMATCHED, np.int64)
    for segment in range(len(has_previous)):
        if has_previous[segment]:
            previous_start = offsets[segment - 1]
            start = offsets[segment]
            stop = offsets[segment + 1]
            matches = match_positions(centroids[previous_start:start], centroids[start:stop], gate, optimal)
            for index in range(len(matches)):
                if matches[index] != UNMATCHED:
                    predecessors[start + index] = previous_start + matches[index]
    return predecessors


@kernel
def _match_points(
    points: Float32Array,
    first_rows: Int64Array,
    offsets: Int64Array,
    successors: Int64Array,
    first_duplicates: Int64Array,
    gate: float,
    optimal: bool,
) -> tuple[BoolArray, BoolArray]:
    """Match each segment in `successors` with the one before it, and return the aligned masks for both directions."""
    matched_backward = np.zeros(offsets[-1], np.bool_)
    matched_forward = np.zeros(offsets[-1], np.bool_)
    for pair in range(len(successors)):
        segment = successors[pair]
        original = first_duplicates[pair]
        previous_start = offsets[segment - 1]
        start = offsets[segment]
        stop = offsets[segment + 1]
        if original != segment:
            for position in range(previous_start, stop):
                matched = matched_forward if position < start else matched_backward
                matched[position] = matched[position - start + offsets[original]]
            continue
        xyz = np.empty((stop - previous_start, 3))
        for index in range(len(xyz)):
            for axis in range(3):
                xyz[index, axis] = points[first_rows[segment - 1] + index, axis]
        matches = match_positions(xyz[: start - previous_start], xyz[start - previous_start :], gate, optimal)
        for index in range(len(matches)):
            if matches[index] != UNMATCHED:
                matched_backward[start + index] = True
                matched_forward[previous_start + matches[index]] = True
    return matched_backward, matched_forward


@kernel
def match_positions(sources: Float64Array, targets: Float64Array, gate: float, optimal: bool) -> Int64Array:
    """Return the index in `sources` that is matched with each of `targets`, or UNMATCHED. Both are (n, 3)."""
    matches = np.full(len(targets), UNMATCHED, np.int64)
    # The solver needs at least as many columns as rows.
    is_transposed = len(targets) < len(sources)
    row_positions = targets if is_transposed else sources
    column_positions = sources if is_transposed else targets
    if len(row_positions) == 0:
        return matches
    costs = _compute_costs(row_positions, column_positions)
    if optimal and len(row_positions) > 1:
        columns = _assign_optimally(costs, len(column_positions))
    else:
        columns = _assign_greedily(costs)
    for row in range(len(row_positions)):
        source = columns[row] if is_transposed else row
        target = row if is_transposed else columns[row]
        squared_distance = 0.0
        for axis in range(3):
            squared_distance += (sources[source, axis] - targets[target, axis]) ** 2
        if squared_distance <= gate * gate:
            matches[target] = source
    return matches


@kernel
def _compute_costs(row_positions: Float64Array, column_positions: Float64Array) -> Int32Array:
    """Return the pairwise distances as integers, scaled to at most MAX_COST, which is also the cost of padding."""
    column_count = len(column_positions)
    padded_count = column_count
    if column_count >= COLUMN_MULTIPLE // 8:
        padded_count = (column_count + COLUMN_MULTIPLE - 1) // COLUMN_MULTIPLE * COLUMN_MULTIPLE
    axes = np.empty((3, padded_count))
    half_extent = 1e-9
    for positions in (row_positions, column_positions):
        for index in range(len(positions)):
            for axis in range(3):
                half_extent = max(half_extent, abs(positions[index, axis] - row_positions[0, axis]))
    for column in range(padded_count):
        for axis in range(3):
            axes[axis, column] = column_positions[min(column, column_count - 1), axis]
    scale = MAX_COST / (2 * 3**0.5 * half_extent)
    costs = np.empty((len(row_positions), padded_count), np.int32)
    for row in range(len(row_positions)):
        x = row_positions[row, 0]
        y = row_positions[row, 1]
        z = row_positions[row, 2]
        for column in range(padded_count):
            squared_distance = (axes[0, column] - x) ** 2 + (axes[1, column] - y) ** 2 + (axes[2, column] - z) ** 2
            costs[row, column] = np.int32(np.sqrt(squared_distance) * scale if column < column_count else MAX_COST)
    return costs


@kernel
def _assign_optimally(costs: Int32Array, unpadded_column_count: int) -> Int64Array:
    """Return each row's column in a minimum-cost assignment, by shortest augmenting paths. Requires rows ≤ columns.

    The column scans are branchless, so that they vectorise: `difference >> 31` is all ones if `difference` is negative,
    and `closed` is INFINITE_COST for a column that is excluded from the search.
    """
    row_count, column_count = costs.shape
    column_by_row = np.empty(row_count, np.int64)
    row_potential = np.zeros(row_count, np.int32)
    visited = np.empty(row_count, np.int64)
    column_potential = np.zeros(column_count, np.int32)
    distance = np.empty(column_count, np.int32)
    parent_row = np.zeros(column_count, np.int32)
    closed = np.empty(column_count, np.int32)
    row_by_column = np.empty(column_count, np.int32)
    tie_rank = np.empty(column_count, np.int32)
    for column in range(column_count):
        row_by_column[column] = UNMATCHED
        tie_rank[column] = column
    for start_row in range(row_count):
        for column in range(column_count):
            distance[column] = INFINITE_COST
            closed[column] = INFINITE_COST * (column >= unpadded_column_count)
        row = np.int32(start_row)
        min_distance = np.int32(0)
        visited_count = 0
        while row != UNMATCHED:
            base = np.int32(min_distance - row_potential[row])
            min_distance = np.int32(INFINITE_COST)
            for column in range(column_count):
                candidate = np.int32(base + costs[np.uint64(row), column] - column_potential[column])
                current = distance[column]
                parent_row[column] ^= np.int32((parent_row[column] ^ row) & (np.int32(candidate - current) >> 31))
                current = min(candidate, current)
                distance[column] = current
                min_distance = min(min_distance, np.int32(current | closed[column]))
            best_rank = np.int32(INFINITE_COST)
            for column in range(column_count):
                is_farther = np.int32(min_distance - (distance[column] | closed[column])) >> 31
                best_rank = min(best_rank, np.int32(tie_rank[column] | (is_farther & INFINITE_COST)))
            end_column = best_rank - column_count if best_rank >= column_count else best_rank
            row = row_by_column[end_column]
            closed[end_column] = INFINITE_COST
            visited[visited_count] = end_column
            visited_count += 1
        row_potential[start_row] += min_distance
        for step in range(visited_count - 1):
            slack = min_distance - distance[visited[step]]
            row_potential[row_by_column[visited[step]]] += slack
            column_potential[visited[step]] -= slack
        # Among equidistant columns a free one ends the search, so assigned columns rank last.
        tie_rank[end_column] += column_count
        while row != start_row:
            row = parent_row[end_column]
            row_by_column[end_column] = row
            column_by_row[row], end_column = end_column, column_by_row[row]
    return column_by_row


@kernel
def _assign_greedily(costs: Int32Array) -> Int64Array:
    """Return each row's column when the cheapest free pair is assigned repeatedly. Overwrites `costs`."""
    row_count = len(costs)
    column_by_row = np.full(row_count, UNMATCHED, np.int64)
    cheapest_columns = np.empty(row_count, np.int64)
    for row in range(row_count):
        cheapest_columns[row] = _find_argmin(costs[row])
    for _ in range(row_count):
        best_row = 0
        min_cost = INFINITE_COST
        for row in range(row_count):
            if column_by_row[row] == UNMATCHED and costs[row, cheapest_columns[row]] < min_cost:
                best_row = row
                min_cost = costs[row, cheapest_columns[row]]
        column = cheapest_columns[best_row]
        column_by_row[best_row] = column
        for row in range(row_count):
            costs[row, column] = INFINITE_COST
            if column_by_row[row] == UNMATCHED and cheapest_columns[row] == column:
                cheapest_columns[row] = _find_argmin(costs[row])
    return column_by_row


@kernel
def _find_argmin(values: Int32Array) -> int:
    best = 0
    for index in range(len(values)):
        if values[index] < values[best]:
            best = index
    return best
