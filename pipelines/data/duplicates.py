"""Detection of frames that occur in several recordings, as when overlapping windows were saved as separate files."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from pipelines.core.kernels import kernel
from pipelines.core.types import Int64Array, IntArray
from pipelines.data.dataset import Dataset, find_recording_indices

MIN_DUPLICATE_POINTS = 4
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@lru_cache(2)
def find_original_frames(dataset: Dataset) -> Int64Array:
    """Return, for each frame, the index of the first frame that has the same points in any order.

    Radars quantize their measurements, so a static scene can repeat a frame by chance. A frame therefore counts as a
    duplicate only if it has `MIN_DUPLICATE_POINTS` points and its content never recurs within one recording.
    """
    candidates = np.flatnonzero(np.diff(dataset.offsets) >= MIN_DUPLICATE_POINTS)
    hashes = _hash_frames(dataset.points.view(np.uint32), dataset.offsets)[candidates]
    order = np.argsort(hashes, kind="stable")
    frames = candidates[order]
    # Prepending the complement of the first hash makes the first frame start a group.
    starts_group = np.diff(hashes[order], prepend=~hashes[order[:1]]) != 0
    groups = np.cumsum(starts_group) - 1
    in_same_recording = np.diff(find_recording_indices(dataset, frames), prepend=-1) == 0
    is_distinctive = ~np.isin(groups, groups[~starts_group & in_same_recording])
    originals = np.arange(len(dataset.labels))
    originals[frames[is_distinctive]] = frames[starts_group][groups[is_distinctive]]
    return originals


@lru_cache(2)
def group_duplicate_recordings(dataset: Dataset) -> IntArray:
    """Return a group index for each recording. Recordings connected by duplicate frames share a group."""
    originals = find_original_frames(dataset)
    duplicates = np.flatnonzero(originals != np.arange(len(originals)))
    recording_count = len(dataset.recordings)
    if not len(duplicates):
        return np.arange(recording_count)
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    edges = (find_recording_indices(dataset, duplicates), find_recording_indices(dataset, originals[duplicates]))
    graph = coo_array((np.ones(len(duplicates)), edges), (recording_count, recording_count))
    groups: IntArray = connected_components(graph, directed=False)[1]
    return groups


@kernel
def _hash_frames(point_bits: NDArray[np.uint32], offsets: Int64Array) -> NDArray[np.uint64]:
    """Return the sum of each frame's point hashes, which does not depend on the order of the points."""
    hashes = np.zeros(len(offsets) - 1, np.uint64)
    for frame in range(len(hashes)):
        for row in range(offsets[frame], offsets[frame + 1]):
            point_hash = HASH_MULTIPLIER
            for channel in range(point_bits.shape[1]):
                point_hash = (point_hash ^ np.uint64(point_bits[row, channel])) * HASH_MULTIPLIER
                point_hash ^= point_hash >> np.uint64(29)
            hashes[frame] += point_hash
    return hashes
