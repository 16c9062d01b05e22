"""JSON replays saved by TI's Industrial Visualizer.

A point is x, y, z, Doppler, SNR, noise and track index. The mounting in `cfg` is not applied, because the visualizer
may have rotated the points already.
"""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pipelines.core.errors import InputError
from pipelines.core.types import Float64Array
from pipelines.data.recording import NotARecordingError, Recording, translate_decoder_errors
from pipelines.data.source import MAX_FPS, MIN_FPS, Source
from pipelines.io.readers.rows import Column, build_recordings_from_frames
from pipelines.io.readers.ti.packets import BORESIGHT_AXIS

FRAME_CONFIG_WORD_COUNT = 8
"""Of the `frameCfg` command that is understood. Other radar families have other arguments."""
FRAME_PERIOD_WORD_INDEX = 5

type JsonObject = dict[str, Any]
"""Unvalidated JSON. It is accessed only within `translate_decoder_errors`."""


def read_recordings(path: Path, source: Source) -> list[Recording]:
    content = path.read_bytes()
    # Removing zero bytes lets the search find the key in UTF-16 too.
    if b'"frameData"' not in content.replace(b"\0", b""):
        raise NotARecordingError(
            "has no frameData, so it is not a TI visualizer replay: "
            "if it contains points, read it with a custom `reader`"
        )
    with translate_decoder_errors("a TI visualizer replay"):
        replay = json.loads(content)
        entries = replay["data"] if isinstance(replay, dict) else replay
        valid_entries = {index: entry for index, entry in enumerate(entries) if _is_valid_entry(entry)}
        clouds = [_parse_cloud(entry["frameData"]) for entry in valid_entries.values()]
        frame_columns = _collect_frame_columns(valid_entries)
        fps = _parse_frame_rate(replay.get("cfg") or []) if isinstance(replay, dict) else None
    corrupt_count = len(entries) - len(valid_entries)
    if corrupt_count and not valid_entries:
        raise NotARecordingError("has only frames that the visualizer marked as corrupt: record it again")
    skipped = (f"{corrupt_count:,} of its frames, which the visualizer marked as corrupt",) if corrupt_count else ()
    recordings = build_recordings_from_frames(clouds, frame_columns, fps, skipped)
    return [replace(recording, units=source.units or "m", boresight_axis=BORESIGHT_AXIS) for recording in recordings]


def _is_valid_entry(entry: JsonObject) -> bool:
    """For a corrupt packet, the visualizer writes empty frame data, or an error code with arbitrary values."""
    return bool(entry["frameData"]) and not entry["frameData"].get("error")


def _parse_cloud(frame: JsonObject) -> Float64Array:
    cloud = np.array(frame.get("pointCloud") or np.empty((0, 3)), np.float64)
    if cloud.ndim != 2 or cloud.shape[1] < 3:
        raise InputError(f"has a pointCloud of shape {cloud.shape}, not rows of x, y, z: export it again")
    return cloud


def _collect_frame_columns(entries: dict[int, JsonObject]) -> dict[str, Column]:
    """Return the frame numbers and timestamps that are present. Without either, an entry's index is its number."""
    columns = {
        "frame": _collect_numbers([entry["frameData"] for entry in entries.values()], "frameNum"),
        "time": _collect_numbers(list(entries.values()), "timestamp"),
    }
    columns = {role: column for role, column in columns.items() if not np.isnan(column).all()}
    return columns or {"frame": np.array(list(entries))}


def _collect_numbers(objects: list[JsonObject], key: str) -> Float64Array:
    return np.array([np.nan if item.get(key) is None else float(item[key]) for item in objects])


def _parse_frame_rate(config_lines: list[str]) -> float | None:
    """Return the frame rate from the period in milliseconds that `frameCfg` sets, if it is plausible."""
    for words in map(str.split, config_lines):
        if len(words) == FRAME_CONFIG_WORD_COUNT and words[0] == "frameCfg":
            fps = 1000 / float(words[FRAME_PERIOD_WORD_INDEX])
            return fps if MIN_FPS <= fps <= MAX_FPS else None
    return None
