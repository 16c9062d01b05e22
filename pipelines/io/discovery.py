"""Listing the files below a data path."""

import os
from collections.abc import Iterator
from pathlib import Path

from pipelines.core.errors import InputError
from pipelines.core.names import get_natural_sort_key
from pipelines.data.recording import prefix_errors

IGNORED_PREFIXES = (".", "~$", "__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini")
"""Of the metadata that archivers, editors and operating systems create."""
OUTPUT_MARKER = ".millitune-output"
"""A file that marks an output directory, so that its contents are never read as data."""

type FilesByName = dict[str, Path]
"""Absolute paths, by their POSIX paths relative to the data directory."""
type SkippedFiles = dict[str, str]
"""The reason for skipping each file, by the file's name."""


def find_files(data_path: Path, output_directory: Path | None) -> FilesByName:
    """Return the files at or below `data_path` in natural order, excluding `output_directory` and any marked one."""
    if data_path.is_file():
        return {data_path.name: data_path}
    if not data_path.is_dir():
        cause = "is not a file or a directory" if data_path.exists() else "does not exist"
        raise InputError(f"{data_path} {cause}: check `data`")
    paths = _walk_directory(data_path, excluded=(data_path.resolve(), output_directory))
    files = {path.relative_to(data_path).as_posix(): path for path in paths}
    # The inner sort breaks ties between names with the same natural key.
    return {name: files[name] for name in sorted(sorted(files), key=get_natural_sort_key)}


def find_output_directory(cache_directory: Path, data_path: Path) -> Path:
    """Return OUT for a cache at OUT/cache or OUT/cache/NAME, or the cache itself if the data is inside OUT."""
    cache_directory = cache_directory.resolve()
    candidates = (cache_directory, cache_directory.parent)
    output_directory = next((path.parent for path in candidates if path.name == "cache"), cache_directory)
    return cache_directory if data_path.resolve().is_relative_to(output_directory) else output_directory


def _walk_directory(directory: Path, excluded: tuple[Path | None, ...]) -> Iterator[Path]:
    """Yield files recursively. `excluded` accumulates the resolved ancestors, which breaks symbolic link cycles."""
    with prefix_errors(directory):
        entries = [entry for entry in os.scandir(directory) if not entry.name.startswith(IGNORED_PREFIXES)]
    for entry in entries:
        path = Path(entry.path)
        if entry.is_file():
            yield path
        elif entry.is_dir() and path.resolve() not in excluded and not any(path.glob(OUTPUT_MARKER)):
            yield from _walk_directory(path, (*excluded, path.resolve()))
        elif entry.is_symlink() and not path.exists():
            raise InputError(f"{path} is a link to a missing file: restore the file or remove the link")
