"""Step 3 (`ds`): DBSCAN per segment on (x, y, alpha·z), with the same labels as scikit-learn.

Sets of points are bit masks with 64 points per word, and one SIMD comparison yields a word of neighbours. At a
radar's point counts this is faster than a spatial index.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from pipelines.core.kernels import kernel
from pipelines.core.parameters import parameter
from pipelines.core.ragged import Windows, compute_offsets, count_by_range
from pipelines.core.segments import Segments
from pipelines.core.types import BoolArray, Float32Array, Float64Array, Int32Array, Int64Array
from pipelines.stages.base import Stage
from pipelines.stages.segment import PAPER_SEGMENT_COUNT, find_first_duplicates

NOISE = -1
WORD_BITS = 64

# Numba supplies an intrinsic's first argument and llvmlite is untyped, so intrinsics cannot be type-checked.
_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic


class Dbscan(Stage):
    """DBSCAN groups nearby points into clusters and drops the noise points."""

    name = "ds"
    prefix = "dbscan"

    eps: float = parameter(
        0.4,
        (0.05, 2.0),
        "Neighbourhood radius in metres. Higher values merge clusters and keep more points.",
        limits=(1e-4, 100),
        log=True,
    )
    min_samples: int = parameter(
        6,
        (1, 12),
        "Neighbours of a core point, including itself. Higher values label more points as noise.",
        limits=(1, 100_000),
        log=True,
    )
    alpha: float = parameter(
        0.25, (0.0, 1.0), "Weight of z in the distance. Higher values split a body vertically.", limits=(0, 100)
    )

    @classmethod
    def get_dependencies(cls, combination: Collection[str]) -> tuple[str, ...]:
        return "segments", "dbscan"

    @classmethod
    def get_search_ranges(cls, windows: Windows) -> dict[str, tuple[float, ...]]:
        """Extend the range of `min_samples` to a quarter of the mean point count of the paper's segments."""
        ranges = super().get_search_ranges(windows)
        low, high = ranges["min_samples"]
        quarter_segment_size = round(float(windows.sizes.mean()) / PAPER_SEGMENT_COUNT / 4)
        return ranges | {"min_samples": (low, max(int(high), quarter_segment_size))}


@dataclass(frozen=True, eq=False)
class Clusters:
    """The clusters of all segments, in segment order."""

    labels: Int32Array
    """Aligned: each point's cluster index within its segment, or NOISE."""
    offsets: Int64Array
    """(segments + 1,): the index of each segment's first cluster."""
    centroids: Float64Array
    """(clusters, 3): the mean of the unscaled points."""
    sizes: Float64Array
    """(clusters,): point counts."""

    @property
    def segment_indices(self) -> Int64Array:
        """(clusters,): each cluster's segment."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))


def cluster_segments(segments: Segments, dbscan: Dbscan) -> Clusters:
    """Run DBSCAN on every segment. A segment that overlapping windows share is clustered once."""
    first_duplicates = find_first_duplicates(segments.first_rows, segments.sizes)
    labels, cluster_counts = _label_segments(
        segments.points,
        segments.first_rows,
        segments.offsets,
        first_duplicates,
        np.float32(dbscan.eps**2),
        int(dbscan.min_samples),
        np.float32(dbscan.alpha),
    )
    return _build_clusters(segments, labels, cluster_counts, first_duplicates)


def cluster_by_segment(segments: Segments, keep: BoolArray) -> Clusters:
    """Make one cluster of each segment's kept points, for combinations without DBSCAN."""
    cluster_counts = count_by_range(keep, segments.offsets).clip(max=1)
    return _build_clusters(segments, keep.astype(np.int32) - 1, cluster_counts, np.arange(len(cluster_counts)))


def mask_cluster_points(is_selected: BoolArray, clusters: Clusters, segments: Segments) -> BoolArray:
    """Expand a (clusters,) mask to the aligned mask of those clusters' points."""
    return _mask_cluster_points(is_selected, clusters.labels, clusters.offsets, segments.offsets)


def _build_clusters(
    segments: Segments, labels: Int32Array, cluster_counts: Int64Array, first_duplicates: Int64Array
) -> Clusters:
    offsets = compute_offsets(cluster_counts)
    sums = _accumulate_points(segments.points, segments.first_rows, segments.offsets, first_duplicates, labels, offsets)
    return Clusters(labels, offsets, sums[:, :3] / sums[:, 3:], sums[:, 3])


@_intrinsic
def _find_neighbours(_: Any, blocks: Any, word: Any, x: Any, y: Any, z: Any, squared_eps: Any) -> Any:
    """Return a word whose bit i is set if point i of `blocks[word]`, (3, 64) float32, is within eps of (x, y, z)."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector_type = ir.VectorType(ir.FloatType(), WORD_BITS)
        int64 = ir.IntType(64)

        def expand_to_vector(scalar: Any) -> Any:
            first_lane = builder.insert_element(vector_type(None), scalar, int64(0))
            return builder.shuffle_vector(first_lane, first_lane, ir.VectorType(ir.IntType(32), WORD_BITS)(None))

        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        block = builder.gep(data, [builder.mul(arguments[1], int64(3 * WORD_BITS))])
        squares = []
        for axis in range(3):
            address = builder.bitcast(builder.gep(block, [int64(axis * WORD_BITS)]), vector_type.as_pointer())
            difference = builder.fsub(builder.load(address, align=4), expand_to_vector(arguments[2 + axis]))
            squares.append(builder.fmul(difference, difference))
        squared_distances = builder.fadd(builder.fadd(squares[0], squares[1]), squares[2])
        return builder.bitcast(builder.fcmp_ordered("<=", squared_distances, expand_to_vector(arguments[5])), int64)

    return types.uint64(blocks, types.int64, types.float32, types.float32, types.float32, types.float32), generate_code


@_intrinsic
def _count_bits(_: Any, bits: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


@kernel
def _label_segments(
    points: Float32Array,
    first_rows: Int64Array,
    offsets: Int64Array,
    first_duplicates: Int64Array,
    squared_eps: np.float32,
    min_samples: int,
    alpha: np.float32,
) -> tuple[Int32Array, Int64Array]:
    """Return the aligned labels, and the number of clusters in each segment."""
    labels = np.empty(offsets[-1], np.int32)
    cluster_counts = np.zeros(len(first_rows), np.int64)
    max_size = 0
    for segment in range(len(first_rows)):
        max_size = max(max_size, offsets[segment + 1] - offsets[segment])
    # The second half of `blocks` holds the points that are still unlabelled, once they are few.
    blocks = np.empty((2 * (max_size // WORD_BITS + 1), 3, WORD_BITS), np.float32)
    unlabelled = np.empty(len(blocks), np.uint64)
    point_by_slot = np.arange(len(blocks) * WORD_BITS)
    queue = np.empty(max_size + 1, np.int64)
    for segment in range(len(first_rows)):
        segment_labels = labels[offsets[segment] : offsets[segment + 1]]
        size = len(segment_labels)
        original = first_duplicates[segment]
        if original != segment:
            original_labels = labels[offsets[original] :]
            for point in range(size):
                segment_labels[point] = original_labels[point]
            cluster_counts[segment] = cluster_counts[original]
            continue
        cloud = points[first_rows[segment] :]
        for point in range(size):
            blocks[point // WORD_BITS, 0, point % WORD_BITS] = cloud[point, 0]
            blocks[point // WORD_BITS, 1, point % WORD_BITS] = cloud[point, 1]
            blocks[point // WORD_BITS, 2, point % WORD_BITS] = cloud[point, 2] * alpha
            segment_labels[point] = NOISE
        # The unused lanes of the last word lie at infinity, where they are no point's neighbours.
        for lane in range(size % WORD_BITS, WORD_BITS):
            blocks[size // WORD_BITS, 0, lane] = np.inf
            blocks[size // WORD_BITS, 1, lane] = 0
            blocks[size // WORD_BITS, 2, lane] = 0
        cluster_counts[segment] = _expand_clusters(
            blocks, segment_labels, squared_eps, min_samples, unlabelled, point_by_slot, queue
        )
    return labels, cluster_counts


@kernel
def _expand_clusters(  # noqa: C901 (the innermost loop of DBSCAN, which is kept free of calls that pass arrays)
    blocks: Float32Array,
    labels: Int32Array,
    squared_eps: np.float32,
    min_samples: int,
    unlabelled: NDArray[np.uint64],
    point_by_slot: Int64Array,
    queue: Int64Array,
) -> int:
    """Expand a cluster from each unlabelled core point by breadth-first search, and return the cluster count.

    A border point joins the first cluster that reaches it.
    """
    word_count = (len(labels) + WORD_BITS - 1) // WORD_BITS
    one = np.uint64(1)
    for word in range(word_count):
        unlabelled[word] = ~np.uint64(0)
    first_word = 0
    stop_word = word_count
    cluster_count = 0
    unlabelled_count = len(labels)
    for seed in range(len(labels)):
        if labels[seed] != NOISE:
            continue
        queue[0] = seed
        head = 0
        tail = 1
        while head < tail and unlabelled_count > 0:
            if stop_word - first_word > 1 and 2 * unlabelled_count <= (stop_word - first_word) * WORD_BITS:
                first_word, stop_word = _pack_unlabelled(blocks, labels, unlabelled, point_by_slot)
            word = queue[head] // WORD_BITS
            lane = queue[head] % WORD_BITS
            head += 1
            x = blocks[word, 0, lane]
            y = blocks[word, 1, lane]
            z = blocks[word, 2, lane]
            neighbour_count = 0
            for search_word in range(first_word, stop_word):
                reached = unlabelled[search_word] & _find_neighbours(blocks, search_word, x, y, z, squared_eps)
                if not reached:
                    continue
                # The core test is deferred until the point is known to have an unlabelled neighbour.
                for count_word in range(word_count):
                    if neighbour_count >= min_samples:
                        break
                    neighbour_count += _count_bits(_find_neighbours(blocks, count_word, x, y, z, squared_eps))
                if neighbour_count < min_samples:
                    break
                unlabelled[search_word] ^= reached
                while reached:
                    lowest_bit = _count_bits(~reached & (reached - one))
                    point = point_by_slot[search_word * WORD_BITS + lowest_bit]
                    reached &= reached - one
                    labels[point] = cluster_count
                    queue[tail] = point
                    tail += 1
                    unlabelled_count -= 1
        if labels[seed] != NOISE:
            cluster_count += 1
    return cluster_count


@kernel
def _pack_unlabelled(
    blocks: Float32Array, labels: Int32Array, unlabelled: NDArray[np.uint64], point_by_slot: Int64Array
) -> tuple[int, int]:
    """Pack the unlabelled points into the second half of `blocks`, and return the range of words that they occupy."""
    first_word = len(blocks) // 2
    stop_slot = first_word * WORD_BITS
    for point in range(len(labels)):
        point_by_slot[stop_slot] = point
        stop_slot += labels[point] == NOISE
    for slot in range(first_word * WORD_BITS, stop_slot):
        point = point_by_slot[slot]
        for axis in range(3):
            blocks[slot // WORD_BITS, axis, slot % WORD_BITS] = blocks[point // WORD_BITS, axis, point % WORD_BITS]
    for word in range(first_word, stop_slot // WORD_BITS):
        unlabelled[word] = ~np.uint64(0)
    unlabelled[stop_slot // WORD_BITS] = (np.uint64(1) << np.uint64(stop_slot % WORD_BITS)) - np.uint64(1)
    return first_word, (stop_slot + WORD_BITS - 1) // WORD_BITS


@kernel
def _accumulate_points(
    points: Float32Array,
    first_rows: Int64Array,
    offsets: Int64Array,
    first_duplicates: Int64Array,
    labels: Int32Array,
    cluster_offsets: Int64Array,
) -> Float64Array:
    """Return (clusters, 4): the sums of x, y and z, and the point count."""
    sums = np.zeros((cluster_offsets[-1], 4))
    for segment in range(len(first_rows)):
        first_cluster = cluster_offsets[segment]
        original = first_duplicates[segment]
        if original != segment:
            for label in range(cluster_offsets[segment + 1] - first_cluster):
                for column in range(4):
                    sums[first_cluster + label, column] = sums[cluster_offsets[original] + label, column]
            continue
        cloud = points[first_rows[segment] :]
        segment_labels = labels[offsets[segment] : offsets[segment + 1]]
        for point in range(len(segment_labels)):
            if segment_labels[point] != NOISE:
                cluster = np.uint64(first_cluster + segment_labels[point])
                for axis in range(3):
                    sums[cluster, axis] += cloud[point, axis]
                sums[cluster, 3] += 1
    return sums


@kernel
def _mask_cluster_points(
    is_selected: BoolArray, labels: Int32Array, cluster_offsets: Int64Array, offsets: Int64Array
) -> BoolArray:
    keep = np.zeros(len(labels), np.bool_)
    for segment in range(len(offsets) - 1):
        segment_labels = labels[offsets[segment] : offsets[segment + 1]]
        segment_keep = keep[offsets[segment] :]
        for label in range(cluster_offsets[segment + 1] - cluster_offsets[segment]):
            if is_selected[cluster_offsets[segment] + label]:
                for point in range(len(segment_labels)):
                    segment_keep[point] |= segment_labels[point] == label
    return keep
