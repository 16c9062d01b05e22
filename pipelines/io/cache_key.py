"""The cache key of a parsed dataset."""

from collections.abc import Iterable
from pathlib import Path
from typing import Self, override

import msgspec

from pipelines.core.files import compute_digest
from pipelines.core.keys import CacheKey
from pipelines.core.plugins import compute_code_digest
from pipelines.data.recording import prefix_errors
from pipelines.data.source import Source
from pipelines.io.readers.dispatch import import_user_reader

PIPELINES_DIRECTORY = Path(__file__).parents[1]
PARSING_PACKAGES = ("core", "data", "io")
"""The packages of `pipelines` whose code runs between a file and a `Dataset`."""


class FileStamp(msgspec.Struct, frozen=True, array_like=True):
    """The metadata that identifies a version of a file without reading it."""

    path: str
    size: int
    mtime_ns: int
    ctime_ns: int
    """Detects an edit that kept the size and restored the modification time."""

    @classmethod
    def from_path(cls, path: Path) -> Self:
        with prefix_errors(path):
            status = path.stat()
        return cls(str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


class ParsedDataKey(CacheKey, frozen=True):
    """The inputs that determine the dataset that `load` returns."""

    source: Source
    """With all its fields, so that a new option is covered without a change here."""
    data_files: list[FileStamp]
    labels_file: FileStamp | None
    parser_files: list[FileStamp]
    """The modules of `PARSING_PACKAGES`."""
    user_reader_digest: str | None

    @classmethod
    def from_source(cls, source: Source, data_files: Iterable[Path]) -> Self:
        modules = [path for package in PARSING_PACKAGES for path in (PIPELINES_DIRECTORY / package).rglob("*.py")]
        return cls(
            source=source,
            data_files=[FileStamp.from_path(path) for path in dict.fromkeys(data_files)],
            labels_file=FileStamp.from_path(source.labels) if source.labels else None,
            parser_files=[FileStamp.from_path(path) for path in sorted(modules)],
            user_reader_digest=compute_code_digest(import_user_reader(source.reader)) if source.reader else None,
        )

    @property
    @override
    def digest(self) -> str:
        # A `Source` holds paths, and may hold NumPy scalars. Neither has a JSON form.
        return compute_digest(*msgspec.to_builtins(self, enc_hook=repr))
