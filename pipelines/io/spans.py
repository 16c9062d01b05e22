"""Labelling frames from a table of time spans."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np

from pipelines.core.errors import InputError
from pipelines.core.types import StrArray
from pipelines.data.recording import Recording, format_name_list, normalize_unicode, prefix_errors
from pipelines.data.source import Source
from pipelines.data.timeline import compute_elapsed_seconds
from pipelines.io.discovery import SkippedFiles
from pipelines.io.layouts.layout import DatasetLayout
from pipelines.io.readers.tabular.span_table import LabelSpan, read_spans

TIME_TOLERANCE_SECONDS = 1e-4
"""A frame at 1.2 s belongs to the span that starts at 1.2 s, even if its time was rounded down."""


def read_labelled_recordings(
    layout: DatasetLayout, table_path: Path, source: Source, skipped_files: SkippedFiles
) -> Iterator[Recording]:
    """Yield the layout's recordings, in which only the frames within a span's [start, end) have a label."""
    spans, recording_columns = read_spans(table_path, source)
    recordings = list(layout.read_recordings(replace(source, columns=recording_columns), skipped_files))
    if not recordings:
        return
    with prefix_errors(table_path):
        names = [recording.name for recording in recordings]
        spans_by_name = _group_spans(spans, names, table_path.name, skipped_files)
        labelled_recordings = [
            replace(recording, labels=_label_frames(recording, spans_by_name.get(recording.name, []), source))
            for recording in recordings
        ]
    yield from labelled_recordings


def _group_spans(
    spans: list[LabelSpan], recording_names: list[str], table_name: str, skipped_files: SkippedFiles
) -> dict[str, list[LabelSpan]]:
    """Return the spans by the name of the recording that they refer to."""
    # A span that names no recording matches all of them, which is unambiguous only if there is one.
    names_by_alias: dict[str, list[str]] = {"": recording_names}
    for name in recording_names:
        for alias in _list_aliases(normalize_unicode(name).casefold()):
            names_by_alias.setdefault(alias, []).append(name)
    spans_by_name: dict[str, list[LabelSpan]] = {}
    for span in spans:
        alias = normalize_unicode(span.recording).casefold().replace("\\", "/").removeprefix("./")
        matches = names_by_alias.get(alias, [])
        if len(matches) > 1:
            raise InputError(
                f"the span on line {span.line_number:,} could refer to {format_name_list(matches)}: "
                "write the recording's full path in a column named file"
            )
        if matches:
            spans_by_name.setdefault(matches[0], []).append(span)
        else:
            skipped_files[f"{span.recording} in {table_name}"] = "is not the name of a recording that was read"
    if not spans_by_name:
        raise InputError(
            f"names recordings such as {spans[0].recording!r}, but they are named {format_name_list(recording_names)}: "
            "use those names, or select the column that has them with `columns` recording=HEADER"
        )
    return spans_by_name


def _list_aliases(recording_name: str) -> set[str]:
    """Return the names by which a table may refer to a recording.

    These are the trailing components of its path, with or without the file suffix, those of its directory's path,
    and its name within the file, which follows `#`.
    """
    file_name, _, inner_name = recording_name.partition("#")
    path = PurePosixPath(file_name)
    variants = (path.parts, (*path.parent.parts, path.stem), path.parent.parts, PurePosixPath(recording_name).parts)
    aliases = {"/".join(parts[start:]) for parts in variants for start in range(len(parts))}
    return (aliases | {inner_name}) - {""}


def _label_frames(recording: Recording, spans: list[LabelSpan], source: Source) -> StrArray | str:
    """Return the label of each frame, or one empty label if there is no span."""
    if not spans:
        return ""
    seconds = compute_elapsed_seconds(recording, source.fps or recording.fps)
    if seconds is None:
        raise InputError(f"its spans are in seconds, but {recording.name} has no times: give `fps`")
    labels = np.full(len(seconds), "", object)
    for span in spans:
        start, stop = np.searchsorted(seconds + TIME_TOLERANCE_SECONDS, [span.start, span.end])
        if other_labels := set(labels[start:stop]) - {"", span.label}:
            raise InputError(
                f"the span on line {span.line_number:,} overlaps a span of {min(other_labels)!r}: "
                "give each frame one label"
            )
        labels[start:stop] = span.label
    if all(span.start > seconds[-1] or span.end < 0 for span in spans):
        raise InputError(
            f"no span lies within the {seconds[-1]:,.1f} s of {recording.name}: count seconds from its first frame"
        )
    return labels.astype(str)
