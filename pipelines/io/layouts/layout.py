"""The interface between a directory layout and `load`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from pipelines.data.recording import Recording
from pipelines.data.source import Source
from pipelines.io.discovery import SkippedFiles


@dataclass(frozen=True)
class DatasetLayout:
    """A dataset that was detected in a directory. No file has been parsed yet."""

    name: str
    files: list[Path]
    """Every file that `read_recordings` opens. The cache key covers them."""
    read_recordings: Callable[[Source, SkippedFiles], Iterable[Recording]]
    """Yields the recordings, and adds the files that it skips to its second argument."""
    window: int | None = None
    """The window length that the dataset's publications use, in frames."""
    stride: int | None = None
