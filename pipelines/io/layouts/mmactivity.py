"""MMActivity (Singh et al., 2019): ROS text dumps in `Data/{Train,Test}/CLASS/`."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from pipelines.data.dataset import TEST, TRAIN
from pipelines.data.recording import Recording
from pipelines.data.source import Source
from pipelines.io.discovery import FilesByName, SkippedFiles
from pipelines.io.layouts.layout import DatasetLayout
from pipelines.io.readers.dispatch import read_files

FPS = 30.0
CLASSES = {"boxing", "jack", "jump", "squats", "walk"}
DUMP_FILE = re.compile(r".*/(Train|Test)/[^/]+/[^/]+\.txt")


def detect_layout(files: FilesByName) -> DatasetLayout | None:
    dumps = {name: path for name, path in files.items() if DUMP_FILE.fullmatch(path.as_posix())}
    if not dumps:
        return None
    classes = {path.parent.name for path in dumps.values()}
    # Other datasets have Train and Test directories too, so a subset of the classes also needs the parent `Data`.
    is_partial_copy = classes < CLASSES and all(path.parts[-4] == "Data" for path in dumps.values())
    if classes != CLASSES and not is_partial_copy:
        return None
    return DatasetLayout("MMActivity", list(dumps.values()), partial(_read_recordings, dumps), window=60, stride=10)


def _read_recordings(dumps: FilesByName, source: Source, skipped_files: SkippedFiles) -> Iterator[Recording]:
    for name, recording in read_files(dumps, source, skipped_files):
        subset, label = dumps[name].parts[-3:-1]
        yield replace(recording, labels=label, subsets=TEST if subset == "Test" else TRAIN, fps=FPS)
