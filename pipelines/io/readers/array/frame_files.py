"""A directory with one file per frame, as in MM-Fi. `frame001.bin` contains five float64 values per point."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from pipelines.data.recording import CHANNELS, NotARecordingError, Recording, prefix_errors, validate_file_size
from pipelines.io.readers.rows import build_recordings_from_frames
from pipelines.io.readers.ti.packets import MAGIC_WORD

FRAME_FILE = re.compile(r"frame[_-]?([0-9]{1,9})\.bin", re.IGNORECASE)
POINT_BYTES = 8 * len(CHANNELS)
MIN_VALID_SIZE_FRACTION = 0.8
"""With three float64 or five float32 values per point, a fifth or a half of the files have a valid size by chance."""
MAGIC_WORD_SEARCH_BYTES = 2**16


def group_frame_files(paths: Iterable[Path]) -> dict[Path, list[Path]]:
    """Return each directory's frame files in order, by the first of them. TI packets with such names are excluded."""
    paths_by_directory: dict[Path, list[Path]] = {}
    for path in paths:
        if FRAME_FILE.fullmatch(path.name):
            paths_by_directory.setdefault(path.parent, []).append(path)
    groups = [sorted(group, key=_parse_frame_number) for group in paths_by_directory.values()]
    return {group[0]: group for group in groups if not _contains_packets(group[0])}


def read_frame_files(paths: list[Path]) -> list[Recording]:
    """Read one directory's frame files as one recording."""
    validate_file_size(sum(path.stat().st_size for path in paths))
    clouds = []
    frame_numbers = []
    for path in paths:
        content = path.read_bytes()
        if len(content) % POINT_BYTES == 0:
            clouds.append(np.frombuffer(content, "<f8").reshape(-1, len(CHANNELS)))
            frame_numbers.append(_parse_frame_number(path))
    if len(clouds) < MIN_VALID_SIZE_FRACTION * len(paths):
        raise NotARecordingError(
            "and the other frame files in its directory do not contain five float64 values per point: "
            "convert them, or read them with a custom `reader`"
        )
    truncated_count = len(paths) - len(clouds)
    skipped = (f"{truncated_count:,} of its frames, truncated",) if truncated_count else ()
    return build_recordings_from_frames(clouds, {"frame": np.array(frame_numbers, np.float64)}, skipped=skipped)


def _parse_frame_number(path: Path) -> int:
    return int(FRAME_FILE.sub(r"\1", path.name))


def _contains_packets(path: Path) -> bool:
    with prefix_errors(path), path.open("rb") as file:
        return MAGIC_WORD in file.read(MAGIC_WORD_SEARCH_BYTES)
