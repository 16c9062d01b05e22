"""Reading a list of files, each with the reader of its format or with the user's reader."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from pipelines.core.errors import InputError
from pipelines.core.kernels import map_in_threads
from pipelines.core.plugins import import_object
from pipelines.data.recording import NotARecordingError, OtherFormatError, Recording, prefix_errors, validate_file_size
from pipelines.data.source import Source
from pipelines.io.discovery import FilesByName, SkippedFiles
from pipelines.io.readers.array.frame_files import group_frame_files, read_frame_files
from pipelines.io.readers.registry import FORMATS_BY_SUFFIX, FileFormat, get_formats, import_reader
from pipelines.io.readers.tabular.siblings import SiblingHeaders

BAG_CONVERSION_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet")

type ReadTask = Callable[[], list[Recording]]


def read_files(files: FilesByName, source: Source, skipped_files: SkippedFiles) -> Iterator[tuple[str, Recording]]:
    """Yield each recording with its file's name, and add the files that are not recordings to `skipped_files`."""
    if source.reader:
        tasks = _plan_user_reads(files, source.reader, source)
    else:
        tasks = _plan_format_reads(_exclude_converted_bags(files, skipped_files), source)

    def run_task(name: str) -> list[Recording] | str:
        """Return the file's recordings, or the reason for skipping it."""
        with prefix_errors(files[name]):
            try:
                return tasks[name]()
            except NotARecordingError as error:
                return str(error)

    # A user's reader may not be thread-safe.
    results = map(run_task, tasks) if source.reader else map_in_threads(run_task, list(tasks))
    for name, result in zip(tasks, results, strict=True):
        if isinstance(result, str):
            skipped_files[name] = result
            continue
        for recording in result:
            yield name, replace(recording, name=f"{name}#{recording.name}" if len(result) > 1 else name)


def import_user_reader(name: str) -> Callable[[Path], object]:
    """Import the function that `name` gives as `module:function`."""
    reader: Callable[[Path], object] = import_object(name)
    if not callable(reader):
        raise InputError(f"`reader` {name} is not a function: give module:function")
    return reader


def _plan_user_reads(files: FilesByName, reader_name: str, source: Source) -> dict[str, ReadTask]:
    from pipelines.io.readers.user_reader import run_user_reader

    reader = import_user_reader(reader_name)
    return {name: partial(run_user_reader, reader, path, source) for name, path in files.items()}


def _exclude_converted_bags(files: FilesByName, skipped_files: SkippedFiles) -> FilesByName:
    """Drop each bag that has a table of the same stem. The table's rounded points would evade duplicate detection."""
    bag_names = sorted(name for name, path in files.items() if FileFormat.ROS_BAG in get_formats(path))
    if not bag_names:
        return files
    tables_by_stem = {
        path.with_suffix(""): name for name, path in files.items() if path.suffix.lower() in BAG_CONVERSION_SUFFIXES
    }
    remaining_files = dict(files)
    for name in bag_names:
        if table_name := tables_by_stem.get(files[name].with_suffix("")):
            skipped_files[name] = (
                f"is assumed to be the source of {table_name}: to read the bag, rename or move that file"
            )
            del remaining_files[name]
    return remaining_files


def _plan_format_reads(files: FilesByName, source: Source) -> dict[str, ReadTask]:
    """Return one task per file. A directory with one file per frame is one task, under its first file's name."""
    sibling_headers = SiblingHeaders(files.values())
    frame_groups = group_frame_files(files.values())
    later_frame_files = {path for group in frame_groups.values() for path in group[1:]}
    tasks: dict[str, ReadTask] = {}
    # Known suffixes come first: if no file is a recording, the error quotes the first reason for skipping one.
    for name, path in sorted(files.items(), key=lambda item: not get_formats(item[1])):
        if path in frame_groups:
            tasks[name] = partial(read_frame_files, frame_groups[path])
        elif path not in later_frame_files:
            tasks[name] = partial(_read_file, path, source, sibling_headers)
    return tasks


def _read_file(path: Path, source: Source, sibling_headers: SiblingHeaders) -> list[Recording]:
    """Try each format of the file's suffix, and return the recordings of the first that accepts the file."""
    reasons = []
    for file_format in get_formats(path):
        size = path.stat().st_size
        if not size:
            raise NotARecordingError("is empty: record or copy it again")
        # A bag may be mostly video, so its reader applies the limit to the point clouds alone.
        if file_format is not FileFormat.ROS_BAG:
            validate_file_size(size)
        read_recordings = import_reader(file_format)
        try:
            if file_format is FileFormat.DELIMITED:
                return read_recordings(path, source, sibling_headers)
            return read_recordings(path, source)
        except OtherFormatError:
            continue
        except NotARecordingError as error:
            reasons.append(str(error))
    if reasons:
        raise NotARecordingError(reasons[0])
    raise NotARecordingError(
        f"is not in a known format ({', '.join(FORMATS_BY_SUFFIX)}): convert it, or read it with a custom `reader`"
    )
