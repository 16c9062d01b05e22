"""The `background` stage: a voxel map of the static clutter, learned from the training set.

`static` uses only the current window, so it can also drop a motionless person. This map is the same for every window.
"""

import numpy as np

from pipelines.core.errors import InputError
from pipelines.core.kernels import kernel
from pipelines.core.parameters import learned, parameter
from pipelines.core.ragged import Windows
from pipelines.core.types import BoolArray, Float32Array, Int64Array, IntArray
from pipelines.stages.base import Stage, StageOutput

BITS_PER_AXIS = 20
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
"""2⁶⁴ divided by the golden ratio, for Fibonacci hashing."""
HASH_BITS = 16


class Background(Stage):
    """Drops points in voxels that were frequently occupied in the training recordings."""

    name = prefix = "background"
    optional = True

    voxel: float = parameter(
        0.05, (0.03, 0.3), "Voxel edge in metres. Higher values drop more points.", limits=(1e-3, 10), log=True
    )
    share: float = parameter(
        0.1,
        (0.01, 0.6),
        "A voxel that is occupied in more than this fraction of frames is clutter. Higher values keep more points.",
        limits=(0, 1),
        log=True,
    )
    cubes: Int64Array | None = learned("The clutter voxels, each as its three indices packed into one integer.")

    def fit(self, windows: Windows, labels: IntArray) -> None:
        point_voxels = self._compute_voxel_keys(windows)
        frame_count = windows.lengths.sum()
        threshold = self.share * frame_count
        voxels, point_counts = np.unique(point_voxels, return_counts=True)
        # A voxel's point count bounds its frame count, so frames are counted for only a few candidates.
        candidates = voxels[point_counts > threshold]
        in_candidate = ~_mask_absent_keys(point_voxels, candidates)
        point_frames = np.repeat(np.arange(frame_count), windows.get_frame_sizes())
        candidate_indices = np.searchsorted(candidates, point_voxels[in_candidate])
        frame_voxel_pairs = np.unique(point_frames[in_candidate] * len(candidates) + candidate_indices)
        frame_counts = np.bincount(frame_voxel_pairs % max(len(candidates), 1), minlength=len(candidates))
        self.cubes = candidates[frame_counts > threshold]

    def mark(self, windows: Windows) -> StageOutput:
        if self.cubes is None:
            raise InputError("the background stage is not fitted: call Pipeline.fitted with the training set first")
        clutter_voxels = np.sort(self.cubes.astype(np.int64), axis=None)
        return StageOutput(_mask_absent_keys(self._compute_voxel_keys(windows), clutter_voxels))

    def _compute_voxel_keys(self, windows: Windows) -> Int64Array:
        return _pack_voxel_indices(windows.points, windows.first_rows, windows.aligned_offsets, 1 / self.voxel)


@kernel
def _pack_voxel_indices(
    points: Float32Array, first_rows: Int64Array, offsets: Int64Array, voxels_per_metre: float
) -> Int64Array:
    """Return each point's three voxel indices packed into one integer, aligned with the windows."""
    keys = np.empty(offsets[-1], np.int64)
    for window in range(len(first_rows)):
        cloud = points[first_rows[window] :]
        window_keys = keys[offsets[window] : offsets[window + 1]]
        for point in range(len(window_keys)):
            key = np.int64(0)
            for axis in range(3):
                voxel_index = np.int64(np.floor(cloud[point, axis] * voxels_per_metre))
                key = (key << BITS_PER_AXIS) | (voxel_index & ((1 << BITS_PER_AXIS) - 1))
            window_keys[point] = key
    return keys


@kernel
def _mask_absent_keys(keys: Int64Array, sorted_keys: Int64Array) -> BoolArray:
    """Compute `~np.isin(keys, sorted_keys)`. A Bloom filter with one hash avoids most of the binary searches."""
    bloom_filter = np.zeros(1 << HASH_BITS, np.bool_)
    shift = np.uint64(64 - HASH_BITS)
    for key in sorted_keys:
        bloom_filter[np.uint64(key) * HASH_MULTIPLIER >> shift] = True
    is_absent = np.ones(len(keys), np.bool_)
    for index, key in enumerate(keys):
        if bloom_filter[np.uint64(key) * HASH_MULTIPLIER >> shift]:
            is_absent[index] = sorted_keys[np.searchsorted(sorted_keys[:-1], key)] != key
    return is_absent
