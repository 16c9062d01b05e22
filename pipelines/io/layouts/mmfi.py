"""MM-Fi (Yang et al., 2023): `ENVIRONMENT/SUBJECT/ACTION/mmwave/` holds a file for each frame."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from pipelines.data.recording import Recording
from pipelines.data.source import Source
from pipelines.io.discovery import FilesByName, SkippedFiles
from pipelines.io.layouts.layout import DatasetLayout
from pipelines.io.readers.dispatch import read_files

FPS = 10.0
FRAME_FILE = re.compile(r"E\d\d/S\d\d/A\d\d/mmwave/frame\d+\.bin")


def detect_layout(files: FilesByName) -> DatasetLayout | None:
    frame_files = {name: path for name, path in files.items() if FRAME_FILE.fullmatch("/".join(path.parts[-5:]))}
    if not frame_files:
        return None
    return DatasetLayout("MM-Fi", list(frame_files.values()), partial(_read_recordings, frame_files))


def _read_recordings(frame_files: FilesByName, source: Source, skipped_files: SkippedFiles) -> Iterator[Recording]:
    for name, recording in read_files(frame_files, source, skipped_files):
        environment, subject, action = frame_files[name].parts[-5:-2]
        yield replace(recording, labels=action, subject=subject, factors={"room": environment}, fps=FPS)
