"""Loading a `Dataset` from the files that a `Source` describes."""

import logging
import os
from collections.abc import Iterable
from dataclasses import fields, replace
from pathlib import Path

from pipelines.core.errors import InputError
from pipelines.core.files import compute_digest
from pipelines.data.assemble import assemble_dataset
from pipelines.data.dataset import Dataset
from pipelines.data.recording import Recording
from pipelines.data.source import Source
from pipelines.io import cache
from pipelines.io.cache_key import ParsedDataKey
from pipelines.io.discovery import OUTPUT_MARKER, FilesByName, SkippedFiles, find_files, find_output_directory
from pipelines.io.layouts.layout import DatasetLayout
from pipelines.io.layouts.registry import select_layout
from pipelines.io.readers.registry import get_formats

log = logging.getLogger("millitune")


def load(source: Source, cache_directory: Path | None = None) -> Dataset:
    """Read the recordings at `source.path` into one dataset.

    Args:
        source: The file or directory, and the options for reading it.
        cache_directory: Where to cache the parsed dataset. A cached dataset is returned until a file, an option or
            the parsing code changes. None disables the cache.

    Returns:
        The dataset, which also lists each skipped file with the reason.

    Raises:
        InputError: If `source` has no path, the path holds no recording, or a recording is corrupt or ambiguous.
    """
    if source.path is None:
        raise InputError(_describe_missing_path(source))
    data_path = _make_absolute(source.path)
    source = replace(source, path=data_path, labels=_make_absolute(source.labels) if source.labels else None)
    output_directory = None if cache_directory is None else find_output_directory(cache_directory, data_path)
    files = {name: path for name, path in find_files(data_path, output_directory).items() if path != source.labels}
    layout = select_layout(files, data_path, source)
    if cache_directory is None or output_directory is None:
        return _parse_dataset(layout, files, source)

    key = ParsedDataKey.from_source(source, [*files.values(), *layout.files])
    entry_path = cache.get_entry_path(cache_directory, data_path, key.digest)
    dataset = cache.read(entry_path)
    if dataset is None:
        dataset = _parse_dataset(layout, files, source)
        try:
            cache.replace_entry(entry_path, dataset)
            (output_directory / OUTPUT_MARKER).touch()
        except OSError as error:
            log.warning(
                "Could not cache the parsed data in %s (%s), so it will be read again.", cache_directory, error.strerror
            )
    return dataset


def _describe_missing_path(source: Source) -> str:
    default_source = Source()
    for option in fields(source):
        if getattr(source, option.name) != getattr(default_source, option.name):
            return f"`{option.name}` is an option for reading files, but no path is given: add `data`"
    return "the source has no path: add `data`, a recording or a directory of recordings"


def _make_absolute(path: Path) -> Path:
    # `Path.resolve` would follow symbolic links, and lose the directory names from which labels are read.
    return Path(os.path.abspath(path))  # noqa: PTH100


def _parse_dataset(layout: DatasetLayout, files: FilesByName, source: Source) -> Dataset:
    layout_files = set(layout.files)
    skipped_files = {
        name: f"is not one of {layout.name}'s recordings"
        for name, path in files.items()
        if path not in layout_files and get_formats(path)
    }
    dataset = assemble_dataset(layout.name, _read_recordings(layout, source, skipped_files), source, skipped_files)
    fingerprint = compute_digest(dataset.fingerprint, layout.window, layout.stride)
    return replace(dataset, fingerprint=fingerprint, window=layout.window, stride=layout.stride)


def _read_recordings(layout: DatasetLayout, source: Source, skipped_files: SkippedFiles) -> Iterable[Recording]:
    if source.labels is None:
        return layout.read_recordings(source, skipped_files)
    from pipelines.io.spans import read_labelled_recordings

    return read_labelled_recordings(layout, source.labels, source, skipped_files)
