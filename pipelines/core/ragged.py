"""Ragged point clouds: one flat array of points, an offset per frame, and windows as ranges of frames."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from pipelines.core.kernels import kernel
from pipelines.core.types import BoolArray, Float32Array, FloatArray, Int32Array, Int64Array, IntArray

XYZ = ("x", "y", "z")
MAX_PADDING_NORM = 0.001
CHUNK_POINTS = 400_000


def compute_offsets(counts: IntArray | BoolArray) -> Int64Array:
    """Return the cumulative sum of `counts`, with a leading 0."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def concatenate_ranges(starts: IntArray, lengths: IntArray) -> Int64Array:
    """Concatenate `range(start, start + length)` for each start and length."""
    offsets = compute_offsets(lengths)
    indices: Int64Array = np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
    return indices


def select_evenly(count: int, max_count: int) -> Int64Array:
    """Return at most `max_count` evenly spaced indices into `range(count)`."""
    return np.linspace(0, count - 1, min(count, max_count)).round().astype(np.int64)


def is_measurement(points: FloatArray) -> BoolArray:
    """Return False for each padding point, whose norm is at most 0.001. The last axis starts with x, y, z."""
    xyz = points[..., :3]
    squared_norms: FloatArray = np.einsum("...i,...i->...", xyz, xyz)
    return squared_norms > np.float32(MAX_PADDING_NORM) ** 2


@dataclass(frozen=True, eq=False)
class Windows:
    """A batch of samples, each a range of frames. Overlapping windows share their points, and there is no padding.

    An array is *aligned* if it has one entry per point of the first window, then of the second, and so on.
    Iteration yields each window's (points, channels) array. A slice or an index array selects windows.

    Attributes:
        points: (points, channels) in C order, starting with x, y, z.
        offsets: (frames + 1,). Frame f is `points[offsets[f]:offsets[f + 1]]`.
        starts: (windows,) first frame of each window.
        lengths: (windows,) frame count of each window.
        channels: The names of the columns of `points`.
        anchors: (windows, 2) x, y of the median keypoint, or NaN. Only the oracle selection rule reads them.
        recording_starts: The frames at which a recording-scoped stage resets its state. If None, each window is a
            recording.
        times: (frames,) seconds, including pauses. Only differences within a recording are meaningful.
        fps: The frame rate, if it is known.
        actors: (points,) ground-truth source of each point, after a perturbation. Only scoring reads it.

    Example:
        >>> points = np.arange(18, dtype=np.float32).reshape(6, 3)
        >>> windows = Windows.from_contiguous_frames(points, np.array([1, 2, 3]), np.array([2, 1]))
        >>> [cloud.shape for cloud in windows]
        [(3, 3), (3, 3)]
        >>> windows.compact(points[:, 0] > 0).cloud(0).shape
        (2, 3)
    """

    points: Float32Array
    offsets: Int64Array
    starts: Int64Array
    lengths: Int64Array
    channels: tuple[str, ...] = XYZ
    anchors: FloatArray | None = None
    recording_starts: Int64Array | None = None
    times: FloatArray | None = None
    fps: float | None = None
    actors: Int32Array | None = None

    @classmethod
    def from_contiguous_frames(
        cls, points: Float32Array, frame_sizes: IntArray, lengths: Int64Array, channels: tuple[str, ...] = XYZ
    ) -> Self:
        """Build consecutive windows that do not overlap.

        Args:
            points: (points, channels) of all frames, in order.
            frame_sizes: (frames,) point count of each frame.
            lengths: (windows,) frame count of each window.
            channels: The names of the columns of `points`.

        Returns:
            Windows that reference `points` without copying it.
        """
        return cls(points, compute_offsets(frame_sizes), compute_offsets(lengths)[:-1], lengths, channels)

    def __len__(self) -> int:
        return len(self.starts)

    def __iter__(self) -> Iterator[Float32Array]:
        return map(self.cloud, range(len(self)))

    def __getitem__(self, index: slice | IntArray | BoolArray) -> Self:
        return replace(
            self,
            starts=np.ascontiguousarray(self.starts[index]),
            lengths=np.ascontiguousarray(self.lengths[index]),
            anchors=None if self.anchors is None else np.ascontiguousarray(self.anchors[index]),
        )

    @cached_property
    def first_rows(self) -> Int64Array:
        """(windows,) row in `points` at which each window starts."""
        return self.offsets[self.starts]

    @cached_property
    def sizes(self) -> Int64Array:
        """(windows,) point count of each window."""
        stop_rows: Int64Array = self.offsets[self.starts + self.lengths]
        return stop_rows - self.first_rows

    @cached_property
    def aligned_offsets(self) -> Int64Array:
        """(windows + 1,) index at which each window starts in an aligned array."""
        return compute_offsets(self.sizes)

    @property
    def total_points(self) -> int:
        """The length of an aligned array."""
        return int(self.aligned_offsets[-1])

    def cloud(self, window: int) -> Float32Array:
        """Return the point cloud of one window.

        Args:
            window: The index of the window.

        Returns:
            A (points, channels) view of `points`.
        """
        return self.points[self.first_rows[window] :][: self.sizes[window]]

    def iter_frames(self) -> Iterator[Float32Array]:
        """Yield the (points, channels) array of each frame of each window."""
        return (self.points[self.offsets[frame] : self.offsets[frame + 1]] for frame in self.get_frame_indices())

    def get_point_rows(self) -> Int64Array:
        """Return each point's row in `points`, as an aligned array."""
        return concatenate_ranges(self.first_rows, self.sizes)

    def get_frame_indices(self) -> Int64Array:
        """Return the frame indices of all windows, concatenated."""
        return concatenate_ranges(self.starts, self.lengths)

    def get_frame_sizes(self) -> Int64Array:
        """Return the point count of each frame in `get_frame_indices()`."""
        frames = self.get_frame_indices()
        return self.offsets[frames + 1] - self.offsets[frames]

    def count_marked(self, mask: BoolArray) -> Int64Array:
        """Return the number of true entries of an aligned mask in each window."""
        return count_by_range(mask, self.aligned_offsets)

    def compact(self, keep: BoolArray | None = None) -> Self:
        """Copy the points that a mask keeps.

        Args:
            keep: An aligned mask, such as the result of `Pipeline.keep`. None keeps every point.

        Returns:
            The same windows with those points only. No two of them share a frame.
        """
        if keep is None:
            keep = np.ones(self.total_points, np.bool_)
        points, offsets = _gather_kept_points(self.points, self.offsets, self.starts, self.lengths, keep)
        return replace(
            self,
            points=points,
            offsets=offsets,
            starts=compute_offsets(self.lengths)[:-1],
            recording_starts=None,
            times=None if self.times is None else self.times[self.get_frame_indices()],
            actors=None,
        )

    def select_channels(self, channels: tuple[str, ...]) -> Self:
        """Return these windows with exactly the named channels, in that order."""
        if channels == self.channels:
            return self
        columns = [self.channels.index(name) for name in channels]
        return replace(self, points=self.points.take(columns, axis=1), channels=channels)

    def split_into_chunks(self) -> list[slice]:
        """Return consecutive ranges of windows whose points fit in the CPU cache."""
        chunk_indices = compute_offsets(self.sizes + self.lengths)[:-1] // CHUNK_POINTS
        edges = [0, *(np.flatnonzero(np.diff(chunk_indices)) + 1).tolist(), len(self)]
        return [slice(start, stop) for start, stop in pairwise(edges)]


@kernel
def count_by_range(mask: BoolArray, offsets: IntArray) -> Int64Array:
    """Count the true entries of `mask` between each pair of consecutive offsets."""
    counts = np.zeros(len(offsets) - 1, np.int64)
    for index in range(len(counts)):
        range_mask = mask[offsets[index] : offsets[index + 1]]
        count = 0
        for position in range(len(range_mask)):
            count += range_mask[position]
        counts[index] = count
    return counts


@kernel
def _gather_kept_points(
    points: Float32Array, offsets: Int64Array, starts: Int64Array, lengths: Int64Array, keep: BoolArray
) -> tuple[Float32Array, Int64Array]:
    """Return the kept points of all windows and their frame offsets."""
    # Every row is written, and the cursor advances only past kept ones, which avoids an unpredictable branch.
    # Unsigned indices skip Numba's handling of negative ones.
    kept_rows = np.empty(np.count_nonzero(keep) + 1, np.uint64)
    kept_offsets = np.zeros(lengths.sum() + 1, np.int64)
    aligned_index = 0
    kept_count = 0
    frame_count = 0
    for window in range(len(starts)):
        for frame in range(starts[window], starts[window] + lengths[window]):
            for row in range(offsets[frame], offsets[frame + 1]):
                kept_rows[np.uint64(kept_count)] = row
                kept_count += keep[np.uint64(aligned_index)]
                aligned_index += 1
            frame_count += 1
            kept_offsets[frame_count] = kept_count
    kept_points = np.empty((kept_count, points.shape[1]), np.float32)
    for channel in range(points.shape[1]):
        for index in range(kept_count):
            kept_points[index, channel] = points[kept_rows[index], channel]
    return kept_points, kept_offsets
