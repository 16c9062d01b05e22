"""Samples, and the sliding windows that are the default kind of sample.

A *run* is a maximal range of frames with no break and, if labels are used, with one label and one subset.
"""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Final, Literal, Self

import numpy as np

from pipelines.core.errors import InputError, validate_choice
from pipelines.core.keys import CacheKey
from pipelines.core.ragged import Windows, compute_offsets, concatenate_ranges, select_evenly
from pipelines.core.types import BoolArray, Float64Array, Int32Array, Int64Array, IntArray, StrArray
from pipelines.data.dataset import UNLABELLED, Dataset, find_recording_indices

type SampleKind = Literal["windows", "repetitions"]
WINDOWS: Final = "windows"
REPETITIONS: Final = "repetitions"

DEFAULT_WINDOW_SECONDS = 2.0
DEFAULT_WINDOW_FRAMES = 50
DEFAULT_STRIDES_PER_WINDOW = 5
MIN_RUN_FRAMES = 4
MAX_WINDOW_FRAMES = 10_000
MAX_WINDOW_POINTS = 200_000


def parse_sample_kind(text: str) -> SampleKind:
    validate_choice("kind of sample", text, (WINDOWS, REPETITIONS))
    return WINDOWS if text == WINDOWS else REPETITIONS


class _SamplesKey(CacheKey, frozen=True):
    dataset_fingerprint: str
    recording_factors: list[dict[str, str]]
    window: int
    array_digests: list[str | None]


@dataclass(frozen=True, eq=False)
class Samples:
    """Windows of a dataset, with their labels, recordings and subjects. A slice or an index array selects samples.

    Attributes:
        dataset: The dataset that the windows refer to.
        windows: The frame range of each sample.
        window: The window length in frames. For repetitions, the length of the longest.
        stride: The frames between the starts of consecutive windows.
        short_run_count: The number of runs that were skipped because they have too few frames.
        kind: `windows` or `repetitions`.
        kind_reason: A clause that explains the choice of `kind`.

    Example:
        >>> import millitune
        >>> samples = millitune.Workspace(millitune.simulate(subjects=1, seconds=3)).samples
        >>> len(samples), samples.window, samples[:4].labels.tolist()
        (18, 50, [0, 0, 0, 1])
    """

    dataset: Dataset
    windows: Windows
    window: int
    stride: int
    short_run_count: int
    kind: SampleKind = WINDOWS
    kind_reason: str = ""

    @property
    def slug(self) -> str:
        """The kind and the window length, for use in a file name."""
        return f"window{self.window}" if self.kind == WINDOWS else self.kind

    @property
    def description(self) -> str:
        """The count, kind and length of the samples, and the reason for that kind."""
        if self.kind == WINDOWS:
            summary = f"{len(self):,} windows of {self.window} frames at stride {self.stride}"
        else:
            summary = f"{len(self):,} repetitions of {self.windows.lengths.min()} to {self.window} frames"
        return f"{summary}, {self.kind_reason}" if self.kind_reason else summary

    def __len__(self) -> int:
        return len(self.windows)

    def __getitem__(self, index: slice | IntArray | BoolArray) -> Self:
        return replace(self, windows=self.windows[index])

    @cached_property
    def labels(self) -> Int32Array:
        """(samples,) indices into `dataset.classes`."""
        return self.dataset.labels[self.windows.starts]

    @cached_property
    def recordings(self) -> Int64Array:
        """(samples,) indices into `dataset.recordings`."""
        return find_recording_indices(self.dataset, self.windows.starts)

    @cached_property
    def subjects(self) -> StrArray:
        """(samples,) subject names, which are empty where unknown."""
        return np.array([recording.subject or "" for recording in self.dataset.recordings])[self.recordings]

    @cached_property
    def digest(self) -> str:
        """A hash that is equal only for the same windows of the same data."""
        arrays = (self.windows.starts, self.windows.lengths, self.windows.recording_starts, self.windows.anchors)
        return _SamplesKey(
            dataset_fingerprint=self.dataset.fingerprint,
            recording_factors=[recording.factors for recording in self.dataset.recordings],
            window=self.window,
            array_digests=[None if array is None else hashlib.sha256(array.tobytes()).hexdigest() for array in arrays],
        ).digest

    def subsample(self, max_count: int) -> Self:
        """Return at most `max_count` evenly spaced samples."""
        return self[select_evenly(len(self), max_count)]

    def with_anchors(self) -> Self:
        """Return these samples with `windows.anchors` set, as the oracle selection rule requires."""
        anchors = self.compute_median_keypoints(self.windows.starts, self.windows.starts + self.windows.lengths)
        return replace(self, windows=replace(self.windows, anchors=anchors))

    def filter_by_keypoints(self) -> Self:
        """Return the samples that have keypoints, with `windows.anchors` set."""
        samples = self.with_anchors()
        assert samples.windows.anchors is not None
        return samples[np.flatnonzero(np.isfinite(samples.windows.anchors[:, 0]))]

    def compute_median_keypoints(self, starts: IntArray, stops: IntArray) -> Float64Array:
        """Return (ranges, 2): x, y of the median joint, averaged over each frame range. NaN without keypoints."""
        if self.dataset.keypoints is None:
            raise InputError(f"{self.dataset.name} has no keypoints, which the oracle needs: use select.rule=motion")
        medians = np.median(self.dataset.keypoints[..., :2], axis=1)
        has_keypoints = np.isfinite(medians).all(axis=1)
        sums = np.zeros((len(medians) + 1, 2))
        np.cumsum(np.where(has_keypoints[:, None], medians, 0), axis=0, out=sums[1:])
        counts = compute_offsets(has_keypoints)
        with np.errstate(invalid="ignore"):
            return (sums[stops] - sums[starts]) / (counts[stops] - counts[starts])[:, None]


def find_runs(dataset: Dataset, use_labels: bool) -> tuple[Int64Array, Int64Array]:
    """Return the first frame and the length of each run. With `use_labels`, unlabelled runs are omitted."""
    is_start = dataset.breaks.copy()
    if use_labels:
        is_start[1:] |= np.diff(dataset.labels) != 0
        if dataset.subsets is not None:
            is_start[1:] |= np.diff(dataset.subsets) != 0
    starts = np.flatnonzero(is_start)
    lengths = np.diff(starts, append=len(is_start))
    if not use_labels:
        return starts, lengths
    is_labelled = dataset.labels[starts] != UNLABELLED
    return starts[is_labelled], lengths[is_labelled]


def choose_window_length(dataset: Dataset) -> int:
    """Return the dataset's conventional length, or else the default length limited to the median run."""
    if dataset.window:
        return dataset.window
    default_length = round(DEFAULT_WINDOW_SECONDS * dataset.fps) if dataset.fps else DEFAULT_WINDOW_FRAMES
    _, run_lengths = find_runs(dataset, use_labels=bool(dataset.classes))
    return max(1, min(default_length, int(np.median(run_lengths))))


def compute_frame_times(dataset: Dataset) -> Float64Array | None:
    """Return each frame's seconds since the start of its recording, from the clock or else the counter and rate."""
    if dataset.times is not None or not dataset.fps:
        return dataset.times
    steps = np.diff(dataset.frame_numbers, prepend=0)
    is_continuous = ~dataset.breaks
    # Some recorders keep every nth frame. A counter reset has an unknown duration, and counts as one frame.
    median_step = max(float(np.median(steps[is_continuous])), 1) if is_continuous.any() else 1
    elapsed_frames = np.cumsum(np.where(is_continuous, 1, np.maximum(steps / median_step, 1)))
    offsets = dataset.recording_offsets
    times: Float64Array = (elapsed_frames - np.repeat(elapsed_frames[offsets[:-1]], np.diff(offsets))) / dataset.fps
    return times


def _build_windows(dataset: Dataset, starts: Int64Array, lengths: Int64Array) -> Windows:
    return Windows(
        points=dataset.points,
        offsets=dataset.offsets,
        starts=starts,
        lengths=lengths,
        channels=dataset.channels,
        recording_starts=dataset.recording_offsets[:-1],
        times=compute_frame_times(dataset),
        fps=dataset.fps,
    )


def partition_into_windows(dataset: Dataset, window: int, boundaries: IntArray | None = None) -> Windows:
    """Return windows that contain every frame exactly once. One ends early at a break or at any of `boundaries`."""
    run_starts = np.flatnonzero(dataset.breaks)
    if boundaries is not None:
        run_starts = np.union1d(run_starts, boundaries)
    run_lengths = np.diff(run_starts, append=len(dataset.breaks))
    counts = (run_lengths + window - 1) // window
    starts = np.repeat(run_starts, counts) + window * concatenate_ranges(np.zeros_like(counts), counts)
    return _build_windows(dataset, starts, np.diff(starts, append=len(dataset.breaks)))


def cut_windows(
    dataset: Dataset,
    window: int | None = None,
    stride: int | None = None,
    use_labels: bool = True,
    kind_reason: str = "",
) -> Samples:
    """Cut a dataset into sliding windows, none of which spans a pause or the end of a recording.

    A run that is shorter than `window` gives one shorter window. It is skipped if it has under 4 frames and under
    half of `window`, unless it is a whole recording.

    Args:
        dataset: The recordings.
        window: The length in frames. The default is the dataset's conventional length. If there is none, it is 2 s,
            or 50 frames at an unknown rate, and at most the median run length.
        stride: The frames between windows. The default is the dataset's conventional stride, or a fifth of `window`.
        use_labels: Whether to skip unlabelled frames, and to end runs where the label changes.
        kind_reason: A clause to append to the result's `description`.

    Returns:
        The samples, in frame order.

    Raises:
        InputError: If `window` or `stride` is out of range, no run is long enough, or a window has over 200,000 points.

    Example:
        >>> import millitune
        >>> dataset = millitune.simulate(subjects=1, seconds=2)
        >>> cut_windows(dataset, window=24, stride=12).description
        '18 windows of 24 frames at stride 12'
    """
    if window is None:
        window = choose_window_length(dataset)
    if stride is None:
        stride = dataset.stride or max(1, window // DEFAULT_STRIDES_PER_WINDOW)
    if not 1 <= window <= MAX_WINDOW_FRAMES:
        raise InputError(f"`window` must be from 1 to {MAX_WINDOW_FRAMES:,} frames, not {window}")
    if stride < 1:
        raise InputError(f"`stride` must be 1 or more, not {stride}")

    run_starts, run_lengths = find_runs(dataset, use_labels and bool(dataset.classes))
    is_usable = mark_usable_runs(dataset, run_starts, run_lengths, min(MIN_RUN_FRAMES, window / 2))
    run_starts = run_starts[is_usable]
    run_lengths = run_lengths[is_usable]
    starts, lengths, _ = compute_sliding_windows(run_starts, run_lengths, np.minimum(run_lengths, window), stride)
    return build_samples(dataset, starts, lengths, window, stride, int((~is_usable).sum()), WINDOWS, kind_reason)


def mark_usable_runs(dataset: Dataset, starts: Int64Array, lengths: Int64Array, min_length: float) -> BoolArray:
    """Mark the runs that have `min_length` frames or are a whole recording. Raise an `InputError` if none does."""
    recording_lengths = np.diff(dataset.recording_offsets)[find_recording_indices(dataset, starts)]
    is_usable: BoolArray = (lengths >= min_length) | (lengths == recording_lengths)
    if not is_usable.any():
        raise InputError(f"no run of {dataset.name} has {MIN_RUN_FRAMES} frames: give a longer `pause`")
    return is_usable


def compute_sliding_windows(
    run_starts: Int64Array, run_lengths: Int64Array, window_lengths: Int64Array, stride: int
) -> tuple[Int64Array, Int64Array, Int64Array]:
    """Return the first frame, length and run index of each window. `window_lengths` has one entry per run."""
    counts = (run_lengths - window_lengths) // stride + 1
    run_indices = np.repeat(np.arange(len(counts)), counts)
    starts = run_starts[run_indices] + stride * concatenate_ranges(np.zeros_like(counts), counts)
    return starts, window_lengths[run_indices], run_indices


def build_samples(
    dataset: Dataset,
    starts: Int64Array,
    lengths: Int64Array,
    window: int,
    stride: int,
    short_run_count: int,
    kind: SampleKind = WINDOWS,
    kind_reason: str = "",
) -> Samples:
    """Build samples from frame ranges, and enforce the limits on their size."""
    windows = _build_windows(dataset, starts, lengths)
    if windows.sizes.max(initial=0) > MAX_WINDOW_POINTS or lengths.max(initial=0) > MAX_WINDOW_FRAMES:
        raise InputError(
            f"a sample of {dataset.name} has {windows.sizes.max():,} points in {lengths.max():,} frames, and "
            f"the limits are {MAX_WINDOW_POINTS:,} and {MAX_WINDOW_FRAMES:,}: give a smaller `window`"
        )
    return Samples(dataset, windows, window, stride, short_run_count, kind, kind_reason)
