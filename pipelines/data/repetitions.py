"""Repetitions, each a whole action between two pauses, and the choice between them and sliding windows."""

import numpy as np

from pipelines.core.errors import InputError
from pipelines.core.types import Int64Array
from pipelines.data.dataset import Dataset
from pipelines.data.timeline import get_max_frame_step
from pipelines.data.windows import (
    MIN_RUN_FRAMES,
    REPETITIONS,
    WINDOWS,
    SampleKind,
    Samples,
    build_samples,
    cut_windows,
    find_runs,
    mark_usable_runs,
    parse_sample_kind,
)

# Repetitions are the default if this fraction of the frames is in runs of at most this length.
MIN_REPETITION_FRACTION = 0.7
MAX_REPETITION_SECONDS = 5.0
MAX_REPETITION_FRAMES = 75


def cut_samples(
    dataset: Dataset,
    kind: str | None = None,
    window: int | None = None,
    stride: int | None = None,
    use_labels: bool = True,
) -> Samples:
    """Cut windows or repetitions. Without `kind`, `window` or `stride`, the run lengths determine the kind."""
    if kind is None and not (window or stride):
        sample_kind, reason = _choose_sample_kind(dataset)
    else:
        sample_kind = parse_sample_kind(kind or WINDOWS)
        reason = "as requested"
    if sample_kind == WINDOWS:
        return cut_windows(dataset, window, stride, use_labels, reason)
    if window or stride:
        raise InputError("`window` and `stride` do not apply to repetitions, each of which is one sample: omit them")
    starts, lengths = find_repetitions(dataset, use_labels)
    is_usable = mark_usable_runs(dataset, starts, lengths, MIN_RUN_FRAMES)
    max_length = int(lengths.max())
    return build_samples(
        dataset,
        starts[is_usable],
        lengths[is_usable],
        window=max_length,
        stride=max_length,
        short_run_count=int((~is_usable).sum()),
        kind=REPETITIONS,
        kind_reason=reason,
    )


def find_repetitions(dataset: Dataset, use_labels: bool) -> tuple[Int64Array, Int64Array]:
    """Return the first frame and length of each run, after splitting it where empty frames last as long as a pause."""
    starts, lengths = find_runs(dataset, use_labels and bool(dataset.classes))
    nonempty_frames = np.flatnonzero(np.diff(dataset.offsets))
    return split_at_pauses(starts, lengths, nonempty_frames, get_max_frame_step(dataset.fps, dataset.pause))


def split_at_pauses(
    starts: Int64Array, lengths: Int64Array, active_frames: Int64Array, max_step: float
) -> tuple[Int64Array, Int64Array]:
    """Split runs where consecutive `active_frames` are over `max_step` apart, and trim inactive frames at the ends."""
    if not len(starts):
        return starts, lengths
    run_indices = np.searchsorted(starts, active_frames, side="right") - 1
    is_in_run = (run_indices >= 0) & (active_frames < (starts + lengths)[run_indices])
    frames = active_frames[is_in_run]
    is_first = (np.diff(run_indices[is_in_run], prepend=-1) != 0) | (np.diff(frames, prepend=0) > max_step)
    first_indices = np.flatnonzero(is_first)
    first_frames = frames[first_indices]
    last_frames = np.append(frames[first_indices[1:] - 1], frames[-1:])
    return first_frames, last_frames - first_frames + 1


def _choose_sample_kind(dataset: Dataset) -> tuple[SampleKind, str]:
    """Return the default kind, and a clause that gives the reason."""
    if dataset.window:
        return WINDOWS, "as is conventional for this dataset"
    _, lengths = find_repetitions(dataset, use_labels=True)
    max_length = MAX_REPETITION_SECONDS * dataset.fps if dataset.fps else MAX_REPETITION_FRAMES
    limit = f"{MAX_REPETITION_SECONDS:g} s" if dataset.fps else f"{MAX_REPETITION_FRAMES} frames"
    fraction = lengths[(lengths >= MIN_RUN_FRAMES) & (lengths <= max_length)].sum() / max(int(lengths.sum()), 1)
    statistic = f"{fraction:.0%} of the frames are in clips"
    if fraction >= MIN_REPETITION_FRACTION:
        return REPETITIONS, f"because {statistic}, or runs between pauses, of up to {limit}"
    return WINDOWS, f"because only {statistic} or runs of {MIN_RUN_FRAMES} frames to {limit}"
