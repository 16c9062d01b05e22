"""The output of `millitune inspect`."""

import re
from collections import defaultdict
from collections.abc import Mapping

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table

from studies.checks import MAX_LISTED_NAMES, format_names
from studies.inspection import Inspection, SplitSummary
from studies.report.console.elements import render_fields, render_line, render_warnings

MAX_SUBJECT_COLUMNS = 12
REASON_PREFIX_WORDS = 3
"""Reasons that start with the same words differ only in the names and numbers that they quote."""


def render_inspection(inspection: Inspection) -> RenderableType:
    parts: list[RenderableType] = [render_fields(_describe_data(inspection))]
    if inspection.dataset.classes:
        parts += ["", _render_class_table(inspection)]
    if inspection.skipped_files:
        parts += ["", render_line("Skipped", "bold"), *map(render_line, _list_skipped_files(inspection.skipped_files))]
    if inspection.warnings:
        parts += ["", *render_warnings(inspection.warnings)]
    return Group(*parts)


def _describe_data(inspection: Inspection) -> dict[str, str]:
    dataset = inspection.dataset
    frames = inspection.frames
    points = inspection.points
    samples = inspection.samples
    means = (f"{axis} {mean:.2f}" for axis, mean in zip("xyz", points.mean_xyz, strict=True))
    ranges = (f"{axis} {low:.2f} to {high:.2f}" for axis, (low, high) in zip("xyz", points.central_ranges, strict=True))
    class_count = len(dataset.classes)
    fields = {
        "Data": "simulated recordings (give --data for your own)" if dataset.is_simulated else dataset.name,
        "Recordings": f"{dataset.recording_count:,}; classes: {class_count}; subjects: {len(dataset.subjects)}",
        "Frames": f"{frames.nonempty_count:,} with points, {frames.empty_count:,} empty or lost",
        "Annotation": f"{frames.unlabelled_count:,} frames without a label, {frames.annotated_count:,} with keypoints",
        "Frame rate": f"{frames.fps:g} Hz" if frames.fps else "unknown (give --fps)",
        "Breaks": f"pauses: {frames.pause_count:,}; counter resets: {frames.reset_count:,}",
        "Points": f"{points.count:,}; per frame, median {frames.sizes.median:g} and at most {frames.sizes.max:,}",
        "Channels": ", ".join(points.channels),
        "Mean": f"{', '.join(means)} m",
        "Middle 90%": f"{', '.join(ranges)} m",
        "Duplicates": f"{samples.duplicate_fraction:.0%} of points repeat another in their segment",
        "Static clutter": f"{samples.static_fraction:.0%} of points lie in voxels that are occupied repeatedly",
        "Samples": f"{samples.description}; runs too short to use: {samples.short_run_count:,}",
        "Split": _describe_split(inspection.split),
    }
    if dataset.factors:
        fields["Factors"] = "; ".join(f"{name} ({format_names(values)})" for name, values in dataset.factors.items())
    return fields


def _describe_split(split: SplitSummary) -> str:
    fold = split.first_fold
    if fold is None:
        return "none is possible"
    return (
        f"{split.kind}: {fold.training_sample_count:,} training and {fold.test_sample_count:,} test samples, "
        f"holding out {fold.held_out}; folds: {split.fold_count}"
    )


def _render_class_table(inspection: Inspection) -> Table:
    """Return each class's sample count by subject, or its number of subjects if there are many."""
    subjects = inspection.dataset.subjects
    has_many_subjects = len(subjects) > MAX_SUBJECT_COLUMNS
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    table.add_column("Samples by subject" if subjects and not has_many_subjects else "Samples", overflow="fold")
    for header in ["Subjects", "All"] if has_many_subjects else [*subjects, "All"]:
        table.add_column(render_line(header), justify="right")
    for class_name, counts in inspection.samples.counts_by_class.items():
        row = [len(counts)] if has_many_subjects else [counts.get(subject, 0) for subject in subjects]
        row.append(sum(counts.values()))
        table.add_row(render_line(class_name), *(f"{count:,}" for count in row))
    return table


def _list_skipped_files(reasons: Mapping[str, str]) -> list[str]:
    """Return one line for each file, or one line for all files that share a frequent reason."""
    names_by_prefix = defaultdict(list)
    for name, reason in reasons.items():
        words = re.findall(r"[^\W\d]+", reason)
        names_by_prefix[tuple(words[:REASON_PREFIX_WORDS])].append(name)
    lines = []
    for names in sorted(names_by_prefix.values(), key=len, reverse=True):
        if len(names) <= MAX_LISTED_NAMES:
            lines += [f"{name}: {reasons[name]}" for name in names]
        else:
            lines.append(f"{len(names):,} like {names[0]}: {reasons[names[0]]} (--json lists them all)")
    return lines
