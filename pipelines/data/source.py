"""The location of recordings, and the options for reading them."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING

from pipelines.core.errors import InputError, validate_choice
from pipelines.core.files import PathLike, to_path
from pipelines.core.types import JsonValue

METRES_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001, "in": 0.0254, "ft": 0.3048}
MIN_FPS = 0.1
MAX_FPS = 500


@dataclass(frozen=True)
class SourceDefaults:
    """Values from an exported model, which apply unless the files or the options give others."""

    units: str = "m"
    fps: float | None = None
    target_fps: float | None = None
    """The rate to which substantially faster recordings are resampled."""


@dataclass(frozen=True)
class Source:
    """The location of recordings, and the options for reading them.

    A path may be a string or a `Path`, and a leading `~` is expanded.

    Attributes:
        path: A file or a directory. None selects the simulator.
        pattern: A template that takes factors from each file's path, such as `{subject}/{label}_{take}.csv`.
        columns: Assignments of table columns to roles, such as `x=PosX`.
        fps: The frame rate. It overrides the rate of the files.
        units: The unit of x, y, z: m, cm, mm, in or ft. The default is the files' unit, or else metres.
        height: The sensor's height above the floor, in metres.
        tilt: The sensor's downward tilt, in degrees.
        resample: The frame rate to which faster recordings are reduced, by dropping frames.
        encoding: The encoding of text files without a byte-order mark.
        reader: A `module:function` that reads every file instead of the built-in readers.
        labels: The path of a table that gives labels as time spans.
        pause: The seconds without points that end a run. The default is 0.5.
        boresight_axis: The axis along which the sensor points, x or y. The default is inferred from the points.
        defaults: Fallback values, which an exported model sets.

    Raises:
        InputError: If an option has the wrong type or is out of range.

    Example:
        >>> import millitune
        >>> source = millitune.Source("recordings", "{subject}/{label}.csv", columns=["x=PosX"], fps=10)
        >>> source.path.name, source.columns
        ('recordings', ('x=PosX',))
    """

    path: Path | None = None
    pattern: str | None = None
    columns: tuple[str, ...] = ()
    fps: float | None = None
    units: str | None = None
    height: float | None = None
    tilt: float | None = None
    resample: float | None = None
    encoding: str = "utf-8"
    reader: str | None = None
    labels: Path | None = None
    pause: float | None = None
    boresight_axis: str | None = None
    defaults: SourceDefaults = SourceDefaults()

    if TYPE_CHECKING:
        # The constructor accepts wider types than the fields hold, because `__post_init__` converts them.
        def __init__(
            self,
            path: PathLike | None = ...,
            pattern: PathLike | None = ...,
            columns: Sequence[str] = ...,
            fps: float | None = ...,
            units: str | None = ...,
            height: float | None = ...,
            tilt: float | None = ...,
            resample: float | None = ...,
            encoding: str = ...,
            reader: str | None = ...,
            labels: PathLike | None = ...,
            pause: float | None = ...,
            boresight_axis: str | None = ...,
            defaults: SourceDefaults = ...,
        ) -> None: ...

    def __post_init__(self) -> None:
        for name in ("path", "labels"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, to_path(value, name))
        if self.pattern is not None and not isinstance(self.pattern, str):
            object.__setattr__(self, "pattern", to_path(self.pattern, "pattern").as_posix())
        object.__setattr__(self, "columns", (self.columns,) if isinstance(self.columns, str) else tuple(self.columns))

        validate_choice("`units`", self.units or "m", METRES_PER_UNIT)
        validate_choice("boresight axis", self.boresight_axis or "y", ("x", "y"))
        _validate_encoding(self.encoding)
        _validate_range("fps", self.fps, MIN_FPS, MAX_FPS, "frames per second")
        _validate_range("resample", self.resample, MIN_FPS, MAX_FPS, "frames per second")
        _validate_range("pause", self.pause, 0.01, 60, "seconds")
        _validate_range("height", self.height, 0, 100, "metres")
        _validate_range("tilt", self.tilt, -90, 90, "degrees")

    def get_fingerprint_options(self) -> dict[str, JsonValue]:
        """Return the options that are part of a dataset's fingerprint. Numbers are floats, so 10 equals 10.0."""
        # Adding a key would invalidate every stored study. Other options enter through the arrays that they produce.
        return {
            "pattern": self.pattern,
            "columns": self.columns,
            "fps": _to_float(self.fps),
            "units": self.units or "m",
            "height": _to_float(self.height),
            "tilt": _to_float(self.tilt),
        }


def _to_float(value: float | None) -> float | None:
    return None if value is None else float(value)


def _validate_encoding(name: str) -> None:
    try:
        b"text".decode(name, "replace")
    except LookupError, ValueError:
        raise InputError(f"unknown `encoding` {name!r}: give one such as cp1252, utf-16-le, gbk or cp932") from None


def _validate_range(name: str, value: object, low: float, high: float, unit: str) -> None:
    if value is None:
        return
    if not isinstance(value, Real):
        raise InputError(f"`{name}` must be a number of {unit}, not {value!r}")
    if not low <= float(value) <= high:
        raise InputError(f"`{name}` must be from {low} to {high} {unit}, not {value}")
