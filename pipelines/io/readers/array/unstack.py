"""Recovering the frames in an (entries, rows, channels) array, and the frames that overlapping samples share.

An entry is either one frame, or a sample whose frames are stacked along the rows. MiliPoint's loader also shuffles
each frame's points with its padding, independently for every sample. Frames are therefore compared by a hash that
does not depend on the order of their rows.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipelines.core.errors import InputError
from pipelines.core.types import BoolArray, IntArray

MILIPOINT_FRAME_ROWS = 22
MAX_INSPECTED_ROWS = 1_000_000
MAX_DISTINCT_FRACTION = 0.7
"""Frames count as repeated below this fraction of distinct points. Less overlap is detected from the padding alone."""
DISTINCT_COUNT_TOLERANCE = 1.1
MIN_Z_SCORE = 5
HASH_MULTIPLIERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9], np.uint64)
PADDING_HASH = 0
FULL_FRAME_HASH = 1

type PaddedPoints = NDArray[Any]
"""(..., rows, channels) in the file's own numeric dtype. A row with x = y = z = 0 is padding."""
type HashArray = NDArray[np.uint64]


def unstack_samples(entries: PaddedPoints) -> tuple[PaddedPoints, bool]:
    """Return (samples, frames, rows, channels) with the oldest frame first, and whether the rows are shuffled."""
    entry_count, entry_rows, channel_count = entries.shape
    is_point = _mark_points(entries)
    follows_padding = is_point[:, 1:] & ~is_point[:, :-1]
    # Unshuffled frames have their padding at the end, so a point after padding starts a frame.
    frame_rows = int(np.gcd.reduce([entry_rows, *(np.flatnonzero(follows_padding.any(axis=0)) + 1)]))
    is_shuffled = False
    if follows_padding.sum() < entry_count:
        # So few gaps are points that a filter has set to zero.
        frame_rows = entry_rows
    elif frame_rows == 1:
        inspected = slice(1 + MAX_INSPECTED_ROWS // entry_rows)
        frame_rows = _infer_shuffled_frame_rows(entries[inspected], is_point[inspected])
        is_shuffled = frame_rows < entry_rows
    return entries.reshape(entry_count, -1, frame_rows, channel_count)[:, ::-1], is_shuffled


def count_new_frames(samples: PaddedPoints, is_shuffled: bool) -> IntArray:
    """Return, for each sample, the number of trailing frames that the previous sample does not contain."""
    sample_count, sample_length = samples.shape[:2]
    new_frame_counts = np.full(sample_count, sample_length)
    if sample_length == 1:
        return new_frame_counts
    hashes = _hash_frames(samples)
    if is_shuffled:
        # A frame with more points than rows is subsampled differently in each sample, so full frames all match.
        hashes[_mark_points(samples).all(axis=-1)] = FULL_FRAME_HASH
    # The smallest matching shift is assigned last.
    for shift in range(sample_length - 1, 0, -1):
        overlap = hashes[1:, :-shift]
        is_match = (overlap == hashes[:-1, shift:]).all(axis=1)
        is_informative = (overlap > max(PADDING_HASH, FULL_FRAME_HASH)).any(axis=1)
        new_frame_counts[1:][is_match & is_informative] = shift
    return new_frame_counts


def sort_rows(frames: PaddedPoints) -> PaddedPoints:
    """Sort the rows of (frames, rows, channels) by hash, so that all shuffled copies of a frame become equal."""
    return np.take_along_axis(frames, np.argsort(_hash_rows(frames), axis=1)[..., None], axis=1)


def _mark_points(points: PaddedPoints) -> BoolArray:
    is_point: BoolArray = (points[..., 0] != 0) | (points[..., 1] != 0) | (points[..., 2] != 0)
    return is_point


def _hash_frames(frames: PaddedPoints) -> HashArray:
    """Hash the coordinates over the last two axes, ignoring row order. A frame of only padding gives PADDING_HASH."""
    with np.errstate(all="ignore"):
        bits = frames.astype(np.float32, copy=False)[..., :3].view(np.uint32)
    hashes: HashArray = np.einsum("...rc->...c", bits, dtype=np.uint64) @ HASH_MULTIPLIERS
    return hashes


def _hash_rows(points: PaddedPoints) -> HashArray:
    return _hash_frames(points[..., None, :])


def _infer_shuffled_frame_rows(entries: PaddedPoints, is_point: BoolArray) -> int:
    """Return the rows per frame, which is the rows per entry if there is no evidence that entries are stacks."""
    entry_rows: int = entries.shape[1]
    row_hashes = _hash_rows(entries)
    # Without this nonlinear step, different sets of points on a grid would often have equal sums.
    row_hashes = (row_hashes ^ (row_hashes >> np.uint64(29))) * HASH_MULTIPLIERS[0]
    if frame_rows := _find_repeated_frame_rows(row_hashes):
        return frame_rows
    if entry_rows > MILIPOINT_FRAME_ROWS and _has_uniform_padding(is_point):
        has_milipoint_shape = entry_rows % MILIPOINT_FRAME_ROWS == 0
        if has_milipoint_shape and _has_frame_structure(is_point, MILIPOINT_FRAME_ROWS):
            return MILIPOINT_FRAME_ROWS
        if has_milipoint_shape or 2 * len(np.unique(row_hashes[is_point])) < is_point.sum():
            raise InputError(
                "has padding shuffled across entire entries, as in MiliPoint's per_stack mode, so its points have no "
                "time order: stack with zero_padding='per_data_point', or if each entry is one frame, "
                "save the array as (1, frames, rows, channels)"
            )
    return entry_rows


def _find_repeated_frame_rows(row_hashes: HashArray) -> int | None:
    """Return the block length at which blocks of rows repeat across entries, or None if they repeat at none."""
    entry_rows = row_hashes.shape[1]
    permuted_hashes = np.random.default_rng(0).permuted(row_hashes, axis=1)
    divisors = np.flatnonzero(entry_rows % np.arange(2, entry_rows // 2 + 1) == 0) + 2
    distinct_counts = {}
    for block_rows in divisors.tolist():
        distinct_count = _count_distinct_points(row_hashes, block_rows)
        if distinct_count < MAX_DISTINCT_FRACTION * _count_baseline_points(row_hashes, permuted_hashes, block_rows):
            distinct_counts[block_rows] = distinct_count
    if not distinct_counts:
        return None
    # Ties are expected: parts of a frame repeat too if it was shuffled only once, and so do the frames of one stride.
    max_count = DISTINCT_COUNT_TOLERANCE * min(distinct_counts.values())
    candidates: list[int] = [block_rows for block_rows, count in distinct_counts.items() if count <= max_count]
    return MILIPOINT_FRAME_ROWS if MILIPOINT_FRAME_ROWS in candidates else max(candidates)


def _count_baseline_points(row_hashes: HashArray, permuted_hashes: HashArray, block_rows: int) -> int:
    """Count the distinct points if blocks repeated only by chance, or only at the same index as static clutter does."""
    block_indices = np.arange(row_hashes.shape[1] // block_rows, dtype=np.uint64)
    return min(
        _count_distinct_points(permuted_hashes, block_rows),
        _count_distinct_points(row_hashes, block_rows, salt=block_indices),
    )


def _count_distinct_points(row_hashes: HashArray, block_rows: int, salt: HashArray | int = 0) -> int:
    """Count the points in the distinct blocks of `block_rows` rows. `salt` is added to each block's hash."""
    blocks = row_hashes.reshape(len(row_hashes), -1, block_rows)
    _, first_indices = np.unique(blocks.sum(axis=2) + salt, return_index=True)
    return int(np.count_nonzero(blocks.reshape(-1, block_rows)[first_indices]))


def _has_uniform_padding(is_point: BoolArray) -> bool:
    """Return whether padding is about as frequent at the start of an entry as at its end, which implies a shuffle."""
    start_fraction = is_point[:, :3].mean()
    end_fraction = is_point[:, -3:].mean()
    return bool(abs(start_fraction - end_fraction) < max(start_fraction, end_fraction) / 2)


def _has_frame_structure(is_point: BoolArray, frame_rows: int) -> bool:
    """Test whether the variance of the points per frame differs from that of a shuffle of the entire entry.

    Under such a shuffle the counts are hypergeometric, and the ratio of observed to expected variance has a mean of 1.
    """
    entry_rows = is_point.shape[1]
    point_counts = is_point.reshape(len(is_point), -1, frame_rows).sum(axis=2)
    fraction = point_counts.mean(axis=1) / frame_rows
    expected_variance = frame_rows * fraction * (1 - fraction) * (entry_rows - frame_rows) / (entry_rows - 1)
    is_testable = expected_variance > 0
    variance_ratios = point_counts.var(axis=1)[is_testable] / expected_variance[is_testable]
    degrees_of_freedom = len(variance_ratios) * (point_counts.shape[1] - 1)
    if not degrees_of_freedom:
        return False
    return bool(abs(variance_ratios.mean() - 1) > MIN_Z_SCORE * np.sqrt(2 / degrees_of_freedom))
