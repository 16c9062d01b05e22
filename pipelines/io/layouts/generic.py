"""The layout of any other dataset.

Labels and subjects come from `pattern`, else from a file's columns, else from directory names.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from pipelines.core.errors import InputError
from pipelines.data.dataset import TEST, TRAIN
from pipelines.data.recording import Recording, normalize_unicode
from pipelines.data.source import Source
from pipelines.io.discovery import FilesByName, SkippedFiles
from pipelines.io.layouts.layout import DatasetLayout
from pipelines.io.pattern import PathPattern
from pipelines.io.readers.dispatch import read_files
from pipelines.io.rotated_files import merge_rotated_files

SUBSET_BY_DIRECTORY = {
    **dict.fromkeys(("train", "training", "val", "valid", "validation"), TRAIN),
    **dict.fromkeys(("test", "testing"), TEST),
}
SUBJECT_DIRECTORY = re.compile(r"(subject|subj|participant|person|user|volunteer)[ _-]?\d+", re.IGNORECASE)
ROS2_BAG_FILE = re.compile(r"([^/]+)/\1_\d+\.(db3|mcap)$")
"""A ROS 2 bag is a directory. Its name is treated as a file name, so it is never a label."""
DIRECTORY_FACTOR = "folder"
"""The factor for directory levels that are not a label, a subject or a subset. They often identify people."""

type PathFields = dict[str, str]
"""What a path says about a recording: `label`, `subject` and any factors."""


def build_layout(files: FilesByName, data_path: Path) -> DatasetLayout:
    return DatasetLayout(data_path.name, list(files.values()), partial(_read_recordings, files))


def _read_recordings(files: FilesByName, source: Source, skipped_files: SkippedFiles) -> Iterator[Recording]:
    return merge_rotated_files(_read_annotated_files(files, source, skipped_files))


def _read_annotated_files(files: FilesByName, source: Source, skipped_files: SkippedFiles) -> Iterator[Recording]:
    pattern_fields: dict[str, PathFields] = {}
    if source.pattern:
        pattern_fields = _match_pattern(files, source.pattern, skipped_files)
        files = {name: files[name] for name in pattern_fields}
    for name, recording in read_files(files, source, skipped_files):
        directories = ROS2_BAG_FILE.sub(r"\1", normalize_unicode(name)).split("/")[:-1]
        if source.labels:
            # The labels come from the table of spans, so no directory may be taken for a class.
            recording = replace(recording, labels="")
        fields = dict(pattern_fields[name]) if source.pattern else _infer_fields(directories, recording)
        labels = fields.pop("label", recording.labels)
        subject = fields.pop("subject", recording.subject)
        yield replace(recording, labels=labels, subject=subject, factors=fields, subsets=_find_subset(directories))


def _is_subset_name(directory: str) -> bool:
    return directory.lower() in SUBSET_BY_DIRECTORY


def _find_subset(directories: list[str]) -> int | None:
    return next((SUBSET_BY_DIRECTORY[name.lower()] for name in directories if _is_subset_name(name)), None)


def _match_pattern(files: FilesByName, pattern: str, skipped_files: SkippedFiles) -> dict[str, PathFields]:
    """Return the fields of each matching file. The pattern may omit directories such as `train` and `test`."""
    path_pattern = PathPattern(normalize_unicode(pattern))
    fields_by_name = {}
    for name in files:
        path = normalize_unicode(name)
        fields = path_pattern.match_path("/".join(part for part in path.split("/") if not _is_subset_name(part)))
        if fields is None:
            fields = path_pattern.match_path(path)
        if fields is None:
            skipped_files[name] = f"does not match `pattern` {pattern!r}"
        else:
            fields_by_name[name] = fields
    if files and not fields_by_name:
        raise InputError(
            f"no file matches `pattern` {pattern!r}: it must match the full path below `data`, such as {min(files)!r}"
        )
    return fields_by_name


def _infer_fields(directories: list[str], recording: Recording) -> PathFields:
    """Return the fields that the directory names give and the file does not."""
    subjects = [name for name in directories if SUBJECT_DIRECTORY.fullmatch(name)]
    remaining = [name for name in directories if name not in subjects and not _is_subset_name(name)]
    fields = {}
    if subjects and not recording.subject:
        fields["subject"] = subjects[-1]
    if remaining and recording.labels is None:
        fields["label"] = remaining.pop()
    elif remaining and recording.labels is not None:
        # A directory that repeats one of the file's labels adds no information.
        labels = {str(label).casefold() for label in set(np.ravel(recording.labels))}
        remaining = [name for name in remaining if name.casefold() not in labels]
    if remaining:
        fields[DIRECTORY_FACTOR] = "/".join(remaining)
    return fields
