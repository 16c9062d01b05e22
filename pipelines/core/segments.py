"""Division of windows into segments of consecutive frames."""

from dataclasses import dataclass

import numpy as np

from pipelines.core.ragged import Windows, compute_offsets, concatenate_ranges
from pipelines.core.types import BoolArray, Float32Array, Int64Array


@dataclass(frozen=True, eq=False)
class Segments:
    """The segments of every window, in order."""

    points: Float32Array
    frames: Int64Array
    """(2, segments) first frame and exclusive last frame."""
    first_rows: Int64Array
    """(segments,) row in `points` at which each segment starts."""
    offsets: Int64Array
    """(segments + 1,) index at which each segment starts in an aligned array."""
    window_offsets: Int64Array
    """(windows + 1,) index of each window's first segment."""
    count: int
    """The requested segments per window. A window with fewer frames has one segment per frame."""

    @property
    def sizes(self) -> Int64Array:
        """(segments,) point counts."""
        return np.diff(self.offsets)

    @property
    def has_previous(self) -> BoolArray:
        """(segments,) mask that is false for the first segment of each window."""
        mask = np.ones(len(self.first_rows), np.bool_)
        mask[self.window_offsets[:-1]] = False
        return mask


def segment_windows(windows: Windows, count: int) -> Segments:
    """Divide each window of F frames so that segment k starts at frame floor(k·F / count)."""
    counts = np.minimum(windows.lengths, count)
    indices_in_window = concatenate_ranges(np.zeros_like(counts), counts)
    edge_indices = indices_in_window + np.array([[0], [1]])
    frames_into_window = edge_indices * np.repeat(windows.lengths, counts) // np.repeat(counts, counts)
    frames = np.repeat(windows.starts, counts) + frames_into_window
    first_rows, stop_rows = windows.offsets[frames]
    return Segments(
        points=windows.points,
        frames=frames,
        first_rows=first_rows,
        offsets=compute_offsets(stop_rows - first_rows),
        window_offsets=compute_offsets(counts),
        count=count,
    )
