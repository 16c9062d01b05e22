"""`millitune inspect`: statistics of a dataset, its samples and its split, with warnings about likely mistakes."""

import difflib
import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import combinations

import msgspec
import numpy as np
from msgspec import Struct, field

from pipelines.config import PipelineConfig
from pipelines.core.errors import InputError
from pipelines.core.motion import mark_moving_points
from pipelines.core.names import get_natural_sort_key
from pipelines.core.segments import segment_windows
from pipelines.core.types import IntArray, JsonValue
from pipelines.data.dataset import UNLABELLED, Dataset
from pipelines.data.selection import FactorFilter, build_factor_table
from pipelines.data.splits import Split
from pipelines.data.windows import MIN_RUN_FRAMES, Samples
from studies.checks import compute_median_range, describe_unit_problem, format_names, list_split_warnings

MAX_SAMPLED_POINTS = 400_000
MAX_COMPARED_CLASSES = 200
MIN_MATCHING_CHARACTERS = 4


class DatasetSummary(Struct, frozen=True, kw_only=True):
    name: str
    is_simulated: bool = field(name="simulated")
    recording_count: int = field(name="recordings")
    classes: list[str]
    subjects: list[str]
    factors: dict[str, list[str]]
    """The distinct values of each factor."""


class FrameSizes(Struct, frozen=True):
    """Points per frame, over the frames that have any."""

    median: float
    max: int


class FrameSummary(Struct, frozen=True, kw_only=True):
    nonempty_count: int = field(name="frames")
    empty_count: int = field(name="empty_frames")
    unlabelled_count: int = field(name="unlabelled_frames")
    annotated_count: int = field(name="keypoint_frames")
    """Frames with keypoints."""
    fps: float | None
    pause_count: int = field(name="pauses")
    reset_count: int = field(name="resets")
    """How often the frame counter restarts within a recording."""
    sizes: FrameSizes = field(name="points_per_frame")


class PointSummary(Struct, frozen=True, kw_only=True):
    count: int = field(name="points")
    channels: list[str]
    mean_xyz: list[float]
    central_ranges: list[list[float]] = field(name="usual_xyz")
    """The 5th and 95th percentiles of x, y and z."""
    median_range: float = field(name="median_distance")


class SampleSummary(Struct, frozen=True, kw_only=True):
    kind: str = field(name="samples")
    description: str = field(name="samples_chosen")
    count: int = field(name="windows")
    window: int
    stride: int
    short_run_count: int = field(name="short_runs")
    counts_by_class: dict[str, dict[str, int]] = field(name="windows_by_class")
    """By class, then by subject."""
    duplicate_fraction: float = field(name="duplicate_share")
    """Of the points: those that equal another point of their segment."""
    static_fraction: float = field(name="static_share")


class FoldSummary(Struct, frozen=True, kw_only=True):
    held_out: str
    training_sample_count: int = field(name="train_windows")
    classes_missing_from_training: list[str] = field(name="missing_from_train")
    test_sample_count: int = field(name="test_windows")
    classes_missing_from_test: list[str] = field(name="missing_from_test")


class SplitSummary(Struct, frozen=True, kw_only=True):
    """The defaults mean that no split is possible."""

    kind: str | None = field(name="split", default=None)
    fold_count: int = field(name="folds", default=0)
    first_fold: FoldSummary | None = None
    warnings: list[str] = field(name="cautions", default_factory=list)


class Inspection(Struct, frozen=True, kw_only=True):
    dataset: DatasetSummary
    frames: FrameSummary
    points: PointSummary
    samples: SampleSummary
    split: SplitSummary
    skipped_files: dict[str, str]
    """The reason, by the name of the file or of a part of it."""
    warnings: list[str]

    def to_document(self) -> dict[str, JsonValue]:
        """Return the `--json` document, which has the fields of all summaries at its top level."""
        document: dict[str, JsonValue] = {}
        for summary in (self.dataset, self.frames, self.points, self.samples, self.split):
            document |= msgspec.to_builtins(summary)
        return document | {"left_out": self.skipped_files, "warnings": self.warnings}


def inspect_samples(
    samples: Samples,
    split: str | None = None,
    test: FactorFilter | None = None,
    format_reason: Callable[[str], str] = str,
) -> Inspection:
    """Summarize the samples and their dataset.

    `split=None` selects the strictest split that the data allows. `format_reason` rewrites why a file was skipped.
    """
    dataset = samples.dataset
    frame_summary = _summarize_frames(dataset)
    split_summary = _summarize_split(Split(samples, split, test or {}))
    return Inspection(
        dataset=_summarize_dataset(dataset),
        frames=frame_summary,
        points=_summarize_points(dataset),
        samples=_summarize_samples(samples),
        split=split_summary,
        skipped_files={name: format_reason(reason) for name, reason in dataset.skipped_files.items()},
        warnings=[
            *_iterate_data_warnings(dataset, frame_summary, split_summary),
            *_iterate_class_warnings(dataset, split_summary.first_fold),
        ],
    )


def _summarize_dataset(dataset: Dataset) -> DatasetSummary:
    subjects = {recording.subject for recording in dataset.recordings if recording.subject}
    return DatasetSummary(
        name=dataset.name,
        is_simulated=dataset.simulated,
        recording_count=len(dataset.recordings),
        classes=list(dataset.classes),
        subjects=sorted(subjects, key=get_natural_sort_key),
        factors={
            factor: sorted(set(values.tolist()) - {""}, key=get_natural_sort_key)
            for factor, values in build_factor_table(dataset).items()
            if any(values)
        },
    )


def _summarize_frames(dataset: Dataset) -> FrameSummary:
    sizes = np.diff(dataset.offsets)
    inner_breaks = np.setdiff1d(np.flatnonzero(dataset.breaks), dataset.recording_offsets)
    reset_count = int(np.sum(dataset.frame_numbers[inner_breaks] <= dataset.frame_numbers[inner_breaks - 1]))
    keypoints = dataset.keypoints
    return FrameSummary(
        nonempty_count=int(np.sum(sizes > 0)),
        empty_count=int(np.sum(sizes == 0)),
        unlabelled_count=int(np.sum(dataset.labels == UNLABELLED)),
        annotated_count=0 if keypoints is None else int(np.isfinite(keypoints).any(axis=(1, 2)).sum()),
        fps=dataset.fps,
        pause_count=len(inner_breaks) - reset_count,
        reset_count=reset_count,
        sizes=FrameSizes(float(np.median(sizes[sizes > 0])), int(sizes.max())),
    )


def _summarize_points(dataset: Dataset) -> PointSummary:
    xyz = dataset.points[:, :3]
    sampled_xyz = xyz[:: len(xyz) // MAX_SAMPLED_POINTS + 1]
    return PointSummary(
        count=len(xyz),
        channels=list(dataset.channels),
        mean_xyz=xyz.mean(axis=0, dtype=np.float64).tolist(),
        central_ranges=np.percentile(sampled_xyz, [5, 95], axis=0).T.tolist(),
        median_range=compute_median_range(dataset),
    )


def _summarize_samples(samples: Samples) -> SampleSummary:
    classes = samples.dataset.classes
    counts_by_class: dict[str, dict[str, int]] = {name: {} for name in classes}
    for (label, subject), count in Counter(
        zip(samples.labels.tolist(), samples.subjects.tolist(), strict=True)
    ).items():
        if label != UNLABELLED:
            counts_by_class[classes[label]][subject] = count
    duplicate_fraction, static_fraction = _measure_clutter(samples)
    return SampleSummary(
        kind=samples.kind,
        description=samples.description,
        count=len(samples),
        window=samples.window,
        stride=samples.stride,
        short_run_count=samples.short_run_count,
        counts_by_class=counts_by_class,
        duplicate_fraction=duplicate_fraction,
        static_fraction=static_fraction,
    )


def _measure_clutter(samples: Samples) -> tuple[float, float]:
    """Return the fractions of duplicate points and of static points, in evenly spaced samples."""
    config = PipelineConfig.paper()
    windows = samples.subsample(1 + MAX_SAMPLED_POINTS // (1 + int(samples.windows.sizes.mean()))).windows
    point_count = max(1, windows.total_points)
    segment_sizes = segment_windows(windows, config.segments.count).sizes
    segment_indices = np.repeat(np.arange(len(segment_sizes)), segment_sizes)
    rows = np.column_stack([segment_indices, windows.points[windows.get_point_rows(), :3]])
    duplicate_count = len(rows) - len(np.unique(rows, axis=0))
    static_count = int(np.sum(~mark_moving_points(windows, config.static.voxel, config.static.frames)))
    return duplicate_count / point_count, static_count / point_count


def _summarize_split(split: Split) -> SplitSummary:
    try:
        folds = split.make_folds()
    except InputError:
        if split.requested_kind or split.test:
            raise
        return SplitSummary()
    fold = folds[0]
    if not len(fold.test):
        return SplitSummary()
    first_fold = FoldSummary(
        held_out=fold.name,
        training_sample_count=len(fold.train),
        classes_missing_from_training=_list_missing_classes(split.samples, fold.train),
        test_sample_count=len(fold.test),
        classes_missing_from_test=_list_missing_classes(split.samples, fold.test),
    )
    warnings = list_split_warnings(split, folds)
    return SplitSummary(kind=split.kind, fold_count=len(folds), first_fold=first_fold, warnings=warnings)


def _list_missing_classes(samples: Samples, indices: IntArray) -> list[str]:
    labels = set(samples.labels[indices].tolist())
    return [name for label, name in enumerate(samples.dataset.classes) if label not in labels]


def _iterate_data_warnings(dataset: Dataset, frames: FrameSummary, split: SplitSummary) -> Iterator[str]:
    if unit_problem := describe_unit_problem(dataset):
        yield f"The {unit_problem}."
    if frames.sizes.max == 1:
        yield "No frame has more than one point: name the column of frame numbers with --column frame=HEADER."
    if MIN_RUN_FRAMES * (frames.pause_count + frames.reset_count) > frames.nonempty_count:
        yield f"Most runs have under {MIN_RUN_FRAMES} frames: check that the rows are in chronological order."
    if split.kind is None:
        yield "There are too few windows for a test set: add recordings, or give a smaller --window."
    yield from split.warnings


def _iterate_class_warnings(dataset: Dataset, fold: FoldSummary | None) -> Iterator[str]:
    if len(dataset.classes) < 2:
        yield "An ablation needs two or more classes: give them by directory names, a label column or --pattern."
        return
    has_labels = np.logical_or.reduceat(dataset.labels != UNLABELLED, dataset.recording_offsets[:-1])
    if unlabelled_names := [dataset.recordings[index].name for index in np.flatnonzero(~has_labels)]:
        yield f"No frame has a label, so there are no samples, in {format_names(unlabelled_names)}."
    class_pairs = combinations(dataset.classes[:MAX_COMPARED_CLASSES], 2)
    if similar_pairs := [" and ".join(pair) for pair in class_pairs if _is_spelling_variant(*pair)]:
        yield f"Some classes may be two spellings of one: {format_names(similar_pairs)}."
    if fold and fold.classes_missing_from_training:
        yield f"The training set has no sample of {format_names(fold.classes_missing_from_training)}."
    if fold and fold.classes_missing_from_test:
        yield f"The test set has no sample of {format_names(fold.classes_missing_from_test)}."


def _is_spelling_variant(first_name: str, second_name: str) -> bool:
    """Return whether two names have the same numbers, and differ only by case, punctuation or about one letter."""
    first, second = (re.sub(r"[\W_]", "", name.lower()) for name in (first_name, second_name))
    if re.findall(r"\d+", first) != re.findall(r"\d+", second):
        return False
    matching_count = sum(block.size for block in difflib.SequenceMatcher(None, first, second).get_matching_blocks())
    return first == second or matching_count >= max(MIN_MATCHING_CHARACTERS, len(first) - 1, len(second) - 1)
