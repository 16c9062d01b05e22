"""mTransSee (doi:10.1145/3517231): a table for each subject, room, distance and gesture, with many repetitions."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from pipelines.data.recording import Recording
from pipelines.data.source import Source
from pipelines.io.discovery import FilesByName, SkippedFiles
from pipelines.io.layouts.layout import DatasetLayout
from pipelines.io.readers.dispatch import read_files

FPS = 10.0
COLUMNS = ("frame=1", "x=3", "y=4", "z=5", "doppler=6", "intensity=7")
"""By position, because a tenth of the tables have no header."""
TABLE_FILE = re.compile(
    r"(?P<subject>\d+)(_(?P<room>[a-z]+))?_positionFree/[^/]*_(?P<distance>[\d.]+m)_(?P<gesture>CR|KO|PL|PS|UP)\.csv",
    re.IGNORECASE,
)


def detect_layout(files: FilesByName) -> DatasetLayout | None:
    tables = {name: path for name, path in files.items() if _parse_path(path)}
    if not tables:
        return None
    return DatasetLayout("mTransSee", list(tables.values()), partial(_read_recordings, tables))


def _parse_path(path: Path) -> dict[str, str]:
    """Return the named groups of TABLE_FILE, or an empty dictionary if the path does not match."""
    match = TABLE_FILE.fullmatch("/".join(path.parts[-2:]))
    return match.groupdict(default="none") if match else {}


def _read_recordings(tables: FilesByName, source: Source, skipped_files: SkippedFiles) -> Iterator[Recording]:
    for name, recording in read_files(tables, replace(source, columns=(*COLUMNS, *source.columns)), skipped_files):
        fields = _parse_path(tables[name])
        factors = {"distance": fields["distance"], "room": fields["room"]}
        yield replace(recording, labels=fields["gesture"].upper(), subject=fields["subject"], factors=factors, fps=FPS)
