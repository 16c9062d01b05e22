"""`rostopic echo` dumps: one message per point, one `key: value` per line, and `---` after each message."""

import re
from pathlib import Path

import numpy as np

from pipelines.core.errors import InputError
from pipelines.core.types import Float64Array
from pipelines.data.recording import CHANNELS, NotARecordingError, OtherFormatError, Recording
from pipelines.data.source import Source
from pipelines.io.readers.ros.echo_scanner import hash_key, scan_messages
from pipelines.io.readers.rows import build_recordings_from_rows
from pipelines.io.readers.tabular.columns import match_columns
from pipelines.io.readers.tabular.text import decode_text

PREVIEW_BYTES = 8192
"""The format and the message's keys are detected from this many bytes at the start of the file."""
MIN_KEY_COUNT = 3
MAX_QUOTED_BYTES = 60
STAMP_KEYS = (("secs", "nsecs"), ("sec", "nanosec"))
"""The keys below `header.stamp`, in ROS 1 and in ROS 2."""
NUMERIC_ROLES = (*CHANNELS, "frame", "time", "point")


def read_recordings(path: Path, source: Source) -> list[Recording]:
    content = path.read_bytes()
    keys_by_role = _match_keys(decode_text(content[:PREVIEW_BYTES], source.encoding), source)
    # The scanner reads single bytes. That suffices for ASCII digits in every encoding except UTF-16 and UTF-32.
    if b"\0" in content[:PREVIEW_BYTES]:
        content = decode_text(content, source.encoding).encode()
    values, skipped = _parse_messages(content, list(keys_by_role.values()))
    columns = dict(zip(keys_by_role, values.T, strict=True))
    if "seconds" not in columns:
        return build_recordings_from_rows(columns, skipped=skipped)
    with np.errstate(invalid="ignore"):
        # Subtracting the first second keeps nanosecond precision in a float64.
        columns["time"] = columns["seconds"] - columns["seconds"][:1] + columns["nanoseconds"] * 1e-9
    return build_recordings_from_rows(columns, {"time": "s"}, skipped)


def _match_keys(preview: str, source: Source) -> dict[str, str]:
    """Return the message key of each role. A header stamp gives `seconds` and `nanoseconds` instead of `time`."""
    top_level_keys = list(dict.fromkeys(re.findall(r"^(\w+): *\S", preview, re.MULTILINE | re.ASCII)))
    if len(top_level_keys) < MIN_KEY_COUNT or not re.search(r"^---\s*$", preview, re.MULTILINE):
        raise OtherFormatError("is not a ROS text dump")
    if "point_step" in top_level_keys:
        raise NotARecordingError(
            "is an echo of PointCloud2 messages, whose points are packed: record the topic as a bag"
        )
    stamp_keys = next((keys for keys in STAMP_KEYS if f"  {keys[0]}: " in preview), None)
    headers = [*top_level_keys, "stamp"] if stamp_keys else top_level_keys
    indices = match_columns(headers, source.columns).indices
    keys_by_role = {role: headers[index] for role, index in indices.items() if role in NUMERIC_ROLES}
    if stamp_keys and keys_by_role.get("time") == "stamp":
        del keys_by_role["time"]
        keys_by_role["seconds"], keys_by_role["nanoseconds"] = stamp_keys
    return keys_by_role


def _parse_messages(content: bytes, keys: list[str]) -> tuple[Float64Array, tuple[str, ...]]:
    """Return the (messages, keys) values of the complete messages, and a note if any was truncated.

    A dump can start and stop anywhere, so only its first and last message may be incomplete.
    """
    complete_lines = np.frombuffer(content, np.uint8, content.rfind(b"\n") + 1)
    key_hashes = np.array([hash_key(np.frombuffer(f"{key}:".encode(), np.uint8), 0)[0] for key in keys])
    values, field_counts, error_offset = scan_messages(complete_lines, key_hashes)
    if error_offset >= 0:
        line_number = content.count(b"\n", 0, error_offset) + 1
        line = content[error_offset : error_offset + MAX_QUOTED_BYTES].splitlines()[0].decode(errors="replace")
        raise InputError(
            f"line {line_number:,} ({line!r}) repeats a field or is not a number: fix or remove that message"
        )
    is_complete = field_counts == len(keys)
    if not is_complete[1:-1].all():
        message_number = int(np.argmin(is_complete[1:-1])) + 2
        raise InputError(f"message {message_number:,} lacks one of {', '.join(keys)}: fix or remove that message")
    skipped = () if is_complete.all() else ("a truncated message",)
    return values[is_complete], skipped
