"""Checks of a dataset and its split: errors where no score would be meaningful, and warnings to show beside scores."""

from collections.abc import Sequence

import numpy as np

from pipelines.core.errors import InputError
from pipelines.core.ragged import select_evenly
from pipelines.data.dataset import Dataset
from pipelines.data.folds import Fold
from pipelines.data.splits import LEAKAGE_WARNINGS, Split
from pipelines.data.windows import MIN_RUN_FRAMES

MIN_MEDIAN_RANGE = 0.2
MAX_MEDIAN_RANGE = 30.0
"""Metres. A median outside these bounds suggests another unit."""
MAX_CENTIMETRE_RANGE = 700
MAX_SAMPLED_POINTS = 100_000
MAX_LISTED_NAMES = 5


def format_names(names: Sequence[str]) -> str:
    """Join the first few names, and count the rest."""
    text = ", ".join(names[:MAX_LISTED_NAMES])
    omitted_count = len(names) - MAX_LISTED_NAMES
    return f"{text} and {omitted_count:,} more" if omitted_count > 0 else text


def compute_median_range(dataset: Dataset) -> float:
    """Return the median distance of the points from the origin."""
    points = dataset.points[select_evenly(len(dataset.points), MAX_SAMPLED_POINTS), :3]
    return float(np.median(np.linalg.norm(points, axis=1)))


def describe_unit_problem(dataset: Dataset) -> str | None:
    """Explain why the coordinates do not look like metres, or return None if they do."""
    median_range = compute_median_range(dataset)
    if MIN_MEDIAN_RANGE <= median_range <= MAX_MEDIAN_RANGE:
        return None
    if median_range < MIN_MEDIAN_RANGE:
        remedy = "check --units"
    else:
        remedy = "try --units mm" if median_range > MAX_CENTIMETRE_RANGE else "try --units cm"
    return f"median point is {median_range:,.4g} from the origin, which does not look like metres: {remedy}"


def require_metres(dataset: Dataset) -> None:
    """Reject coordinates that are too large for metres, in which every distance of the pipeline is given.

    Small ones are accepted, since points that were centred on the subject lie near the origin.
    """
    if compute_median_range(dataset) > MAX_MEDIAN_RANGE:
        raise InputError(f"{dataset.name}: its {describe_unit_problem(dataset)}")


def describe_subject_limitation(split: Split, folds: Sequence[Fold]) -> str | None:
    """Explain why the scores may not generalize to new subjects, or return None if they do."""
    if any(fold.find_shared_subjects() for fold in folds):
        cause = "The same people are in the training and test sets, so"
    elif all(fold.test_set.subjects.all() for fold in folds):
        return None
    elif split.kind == "folder":
        cause = "Directories are held out. Unless each holds one person,"
    else:
        cause = "It is not known who was recorded, so"
    return f"{cause} these scores may not generalize to new people."


def list_split_warnings(split: Split, folds: Sequence[Fold]) -> list[str]:
    dataset = split.samples.dataset
    warnings = []
    if split.kind in LEAKAGE_WARNINGS and dataset.classes:
        warnings.append(f"Split {split.kind}: {LEAKAGE_WARNINGS[split.kind]}.")
    factors = " or ".join(split.held_out_factors)
    treatments = ("only trained on", "neither trained on nor tested")
    for indices, treatment in zip(split.find_unassigned_recordings(), treatments, strict=True):
        if names := [dataset.recordings[index].name for index in indices]:
            warnings.append(f"No {factors} is known for {format_names(names)}, so that data is {treatment}.")
    if dataset.classes and (limitation := describe_subject_limitation(split, folds)):
        warnings.append(limitation)
    return warnings


def list_score_warnings(split: Split, folds: Sequence[Fold]) -> list[str]:
    """Return the warnings about the split, and about data that is not scored."""
    warnings = list_split_warnings(split, folds)
    if skipped_count := len(split.samples.dataset.skipped_files):
        warnings.append(f"{skipped_count:,} files or parts of files were skipped: `millitune inspect` lists them.")
    if short_run_count := split.samples.short_run_count:
        warnings.append(f"Runs of under {MIN_RUN_FRAMES} frames are not scored, and there are {short_run_count:,}.")
    return warnings
