"""Assigning a role, such as `x`, `frame` or `label`, to the columns of a table by their headers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pipelines.core.errors import InputError, validate_choice
from pipelines.core.ragged import XYZ
from pipelines.data.recording import NotARecordingError

HEADER_NAMES = {
    **{axis: f"{axis} point{axis} {axis}coord {axis}coordinate" for axis in XYZ},
    "doppler": "doppler dopplervelocity radialvelocity velocity vel v vr speed",
    "intensity": "intensity snr power peakval peakvalue amplitude rcs",
    "frame": "frame framenumber framenum frameno framenr frameid frameidx frameindex framecount framecounter",
    "time": "timestamp time t ts datetime stamp",
    "point": "pointid pointidx pointindex detobj",
    "label": "label class action activity gesture",
    "subject": "subject subjectid participant participantid person user userid",
    "recording": "recording recordingid clip clipid take trial",
}
"""The recognized names of each role in order of preference, as `parse_header` normalizes them."""
OTHER_ROLES = ("start", "end", "topic")
"""`columns` also accepts these, for a table of spans and for a ROS bag."""
CLOCK_HEADERS = (["y", "m", "d", "h", "m", "s"], ["year", "month", "day", "hour", "minute", "second"])
"""Many research recorders write the time as six columns, where `y` is the year and not a coordinate."""
CLOCK_COLUMN_COUNT = 6
HEIGHT_LIKE_NAME = re.compile(r"^z(pos|val|axis|loc|$)|(?<!h)z$|height|elev")
NUMBERED_X_NAME = re.compile(r"[a-z]*(x\d+|\d+x)")
HEADER_WITH_UNIT = re.compile(
    r"(?P<name>.+?)(?:\s*[\[(]\s*(?P<bracketed>.*?)\s*[\])]|[ _/]+(?P<suffixed>m|cm|mm|s|sec|ms|us|ns|db|mps|m/s))"
)
MAX_LISTED_HEADERS = 20
MAX_HEADER_LENGTH = 40


@dataclass(frozen=True)
class ColumnMapping:
    indices: dict[str, int]
    """The column index of each role that the table has."""
    units: dict[str, str]
    """The units that the headers state, by role, in lower case."""
    clock_indices: range
    """The six columns from year to second, or an empty range."""


def match_columns(headers: Sequence[str], column_options: Sequence[str]) -> ColumnMapping:
    """Assign roles to the columns of a table of points.

    Args:
        headers: The header of each column.
        column_options: The user's NAME=HEADER overrides. HEADER may be a position from 1, or empty to disable a role.

    Raises:
        NotARecordingError: If a required role has no column.
        InputError: If several columns match one role.
    """
    headers = [header.strip() for header in headers]
    parsed_headers = [parse_header(header) for header in headers]
    names = [name for name, _ in parsed_headers]
    units = [unit for _, unit in parsed_headers]
    overrides = {role: header for role, header in parse_column_options(column_options).items() if role in HEADER_NAMES}
    clock_indices = _find_clock_columns(names)
    indices = {role: find_column(role, header, headers) for role, header in overrides.items() if header}
    candidates = {
        index: name for index, name in enumerate(names) if index not in clock_indices and index not in indices.values()
    }
    for role in HEADER_NAMES:
        if role not in overrides and (matches := _match_role(role, candidates)):
            indices[role] = _get_unique_match(role, matches, headers)
    if "time" in overrides or "time" in indices:
        clock_indices = range(0)

    # Only `columns` z=, or a real header with x and y, is evidence of a 2-D radar.
    is_z_optional = "z" in overrides or (any(headers) and {"x", "y"} <= set(indices))
    if missing_roles := _list_missing_roles(indices, is_z_optional, has_clock=bool(clock_indices)):
        raise NotARecordingError(_describe_missing_roles(headers, names, missing_roles))
    if "z" not in indices and "z" not in overrides:
        unused_names = {index: name for index, name in candidates.items() if index not in indices.values()}
        _reject_height_columns(unused_names, headers)
    return ColumnMapping(
        indices, {role: units[index] for role, index in indices.items() if units[index]}, clock_indices
    )


def parse_column_options(column_options: Sequence[str]) -> dict[str, str]:
    """Parse NAME=HEADER strings into headers by role."""
    overrides = {}
    for option in column_options:
        name, separator, header = option.partition("=")
        if not separator:
            raise InputError(f"`columns` takes NAME=HEADER, such as x=PosX, not {option!r}")
        role = name.strip().lower()
        validate_choice("`columns` name", role, [*HEADER_NAMES, *OTHER_ROLES])
        overrides[role] = header.strip()
    return overrides


def parse_header(header: str) -> tuple[str, str]:
    """Return a header's name, in lower case without punctuation, and its unit: `X [mm]` gives ("x", "mm")."""
    name = header.lower()
    unit = ""
    # The slice bounds the regex's backtracking.
    if match := HEADER_WITH_UNIT.fullmatch(header[:100].lower()):
        name = match["name"]
        unit = match["bracketed"] or match["suffixed"] or ""
    # `rostopic echo -p` prefixes every name with `field.`.
    return re.sub(r"[\W_]", "", name.removeprefix("field.")), unit


def find_column(role: str, requested: str, headers: list[str]) -> int:
    """Return the index of the column that the user named: by exact header, else ignoring case, else by position."""
    matches = [index for index, header in enumerate(headers) if header == requested]
    if not matches:
        matches = [index for index, header in enumerate(headers) if header.lower() == requested.lower()]
    if matches:
        return _get_unique_match(role, matches, headers)
    if re.fullmatch(r"[0-9]{1,6}", requested) and 1 <= int(requested) <= len(headers):
        return int(requested) - 1
    raise NotARecordingError(
        f"has no column {requested!r}, only {_format_headers(headers)}: check `columns` {role}={requested}"
    )


def _find_clock_columns(names: list[str]) -> range:
    for start in range(len(names)):
        if names[start : start + CLOCK_COLUMN_COUNT] in CLOCK_HEADERS:
            return range(start, start + CLOCK_COLUMN_COUNT)
    return range(0)


def _match_role(role: str, candidates: dict[int, str]) -> list[int]:
    """Return the indices of the columns that have the role's most preferred name."""
    for expected_name in HEADER_NAMES[role].split():
        if matches := [index for index, name in candidates.items() if name == expected_name]:
            return matches
    return []


def _get_unique_match(role: str, matches: list[int], headers: list[str]) -> int:
    if len(matches) > 1:
        raise InputError(
            f"{role} could be any of the columns {_format_headers([headers[index] for index in matches])}: "
            f"choose one by its position, as in `columns` {role}={matches[0] + 1}"
        )
    return matches[0]


def _list_missing_roles(indices: dict[str, int], is_z_optional: bool, has_clock: bool) -> list[str]:
    required_axes = XYZ[:2] if is_z_optional else XYZ
    missing_roles = [axis for axis in required_axes if axis not in indices]
    if not has_clock and indices.keys().isdisjoint(("frame", "time", "point")):
        missing_roles.append("frame")
    return missing_roles


def _describe_missing_roles(headers: Sequence[str], names: Sequence[str], missing_roles: list[str]) -> str:
    numbered_headers = [
        header
        for header, name in zip(headers, names, strict=True)
        if NUMBERED_X_NAME.fullmatch(name[:MAX_HEADER_LENGTH])
    ]
    if "x" in missing_roles and len(numbered_headers) > 1:
        return (
            f"has many points in a row ({numbered_headers[0]}, {numbered_headers[1]} and so on), "
            "but a table must have one row per point: read it with a custom `reader`"
        )
    options = ", ".join(f"{role}=HEADER" for role in missing_roles)
    return (
        f"has the columns {_format_headers(headers)}, but a point cloud needs x, y, z (or only x, y) and a frame "
        f"number or a time: if it has them, give `columns` {options}; any other layout needs a custom `reader`"
    )


def _reject_height_columns(unused_names: dict[int, str], headers: list[str]) -> None:
    """Refuse to read a table as 2-D if an unused column may be z under an unrecognized name."""
    for index, name in unused_names.items():
        if HEIGHT_LIKE_NAME.search(name):
            raise NotARecordingError(
                f"has no column named z: give `columns` z={headers[index]} if that is the height of a point, "
                "or `columns` z= to read only x and y"
            )


def _format_headers(headers: Sequence[str]) -> str:
    listing = ", ".join(
        header if header.isprintable() and len(header) < MAX_HEADER_LENGTH else repr(header[:MAX_HEADER_LENGTH])
        for header in headers[:MAX_LISTED_HEADERS]
    )
    if len(headers) > MAX_LISTED_HEADERS:
        return f"{listing}, ..."
    return listing or "(none)"
