"""The transform from radar coordinates to world coordinates. An export stores it, and applies it to new data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import msgspec
import numpy as np

from pipelines.core.types import FloatArray
from pipelines.data.dataset import SensorRecord
from pipelines.data.recording import CHANNELS
from pipelines.data.source import METRES_PER_UNIT, Source

STORED_COLUMN_ROLES = (*CHANNELS, "frame", "time")


class _StoredSensor(msgspec.Struct, forbid_unknown_fields=True):
    units: str = "m"
    height: int | float = 0.0
    tilt: int | float = 0.0
    boresight_axis: str = msgspec.field(default="y", name="ahead")
    fps: int | float | None = None
    columns: list[str] = []


@dataclass(frozen=True)
class Sensor:
    """The units and the mounting of a radar. The fields have the meanings that they have in `Source`."""

    units: str = "m"
    height: float = 0.0
    tilt: float = 0.0
    boresight_axis: str = "y"
    fps: float | None = None
    """The frame rate, if it was given as an option."""
    columns: tuple[str, ...] = ()
    """The column assignments for channels, frames and times. They can swap axes."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", tuple(self.columns))
        # Source validates the values.
        Source(units=self.units, height=self.height, tilt=self.tilt, boresight_axis=self.boresight_axis, fps=self.fps)

    @classmethod
    def from_source(cls, source: Source, points: FloatArray) -> Self:
        """Take the options of `source`, and infer the boresight axis from `points` if it is not among them."""
        # A radar detects nothing behind it. TI's tools point it along y, and ROS along x.
        inferred_axis = "x" if np.mean(points[:, 0] < 0) < np.mean(points[:, 1] < 0) else "y"
        columns = (column for column in source.columns if _get_role(column) in STORED_COLUMN_ROLES)
        return cls(
            units=source.units or source.defaults.units,
            height=source.height or 0.0,
            tilt=source.tilt or 0.0,
            boresight_axis=source.boresight_axis or inferred_axis,
            fps=source.fps,
            columns=tuple(columns),
        )

    @classmethod
    def from_record(cls, record: Mapping[str, object]) -> Self:
        """Parse the stored form. Raises `ValueError` if it is invalid."""
        stored = msgspec.convert(record, _StoredSensor)
        return cls(stored.units, stored.height, stored.tilt, stored.boresight_axis, stored.fps, tuple(stored.columns))

    def to_record(self) -> SensorRecord:
        """Return the stored form."""
        stored = _StoredSensor(self.units, self.height, self.tilt, self.boresight_axis, self.fps, list(self.columns))
        # The hook converts NumPy scalars.
        record: SensorRecord = msgspec.to_builtins(stored, enc_hook=lambda scalar: scalar.item())
        return record

    def apply_mounting(self, points: FloatArray) -> None:
        """Correct for the tilt and add the height, in place. The last axis starts with x, y, z in metres."""
        if not self.tilt and not self.height:
            return
        axis = "xy".index(self.boresight_axis)
        cosine = np.cos(np.radians(self.tilt))
        sine = np.sin(np.radians(self.tilt))
        forward = points[..., axis] * cosine + points[..., 2] * sine
        up = points[..., 2] * cosine - points[..., axis] * sine + self.height
        points[..., axis] = forward
        points[..., 2] = up

    def to_world_frame[Points: FloatArray](self, radar_points: Points) -> Points:
        """Return a copy of (points, channels) radar output in metres, corrected for the mounting."""
        points = radar_points.copy()
        points[:, :3] *= METRES_PER_UNIT[self.units]
        self.apply_mounting(points)
        return points


def _get_role(column_assignment: str) -> str:
    return column_assignment.partition("=")[0].strip().lower()


def rotate_to_boresight[Points: FloatArray](points: Points, source_axis: str, target_axis: str) -> Points:
    """Rotate by 90° about z, so that a radar that points along `source_axis` points along `target_axis`."""
    if source_axis == target_axis:
        return points
    sign = 1 if target_axis == "x" else -1
    rotated = points.copy()
    rotated[:, 0] = sign * points[:, 1]
    rotated[:, 1] = -sign * points[:, 0]
    return rotated
