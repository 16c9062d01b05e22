"""The result of a file reader, and the errors that a reader raises."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pipelines.core.errors import InputError, sanitize_text
from pipelines.core.ragged import XYZ
from pipelines.core.types import FloatArray, IntArray, StrArray

CHANNELS = (*XYZ, "doppler", "intensity")
MAX_FILE_BYTES = 2**30
MAX_CAUSE_LENGTH = 120


class NotARecordingError(InputError):
    """The file holds something else. In a directory it is listed and skipped, whereas other errors stop the load."""


class OtherFormatError(NotARecordingError):
    """The file belongs to the next reader of its suffix, whose error then takes precedence."""


@dataclass(frozen=True, eq=False)
class Recording:
    """The frames of a file, before any point is dropped, any frame is filled in or any unit is converted."""

    points: FloatArray
    """(points, channels)."""
    sizes: IntArray
    """(frames,) point counts."""
    channels: tuple[str, ...] = XYZ
    name: str = ""
    """A reader sets it only to distinguish the recordings within one file."""
    frame_numbers: IntArray | None = None
    """(frames,) values of the radar's frame counter."""
    times: FloatArray | None = None
    """(frames,) seconds."""
    timestamps: FloatArray | None = None
    """(frames,) raw clock values, which continue from one file of a session to the next."""
    labels: StrArray | str | None = None
    """One class name, or (frames,) names, where an empty string means unlabelled."""
    subject: str | None = None
    factors: dict[str, str] = field(default_factory=dict)
    """Other metadata, such as the room."""
    subsets: IntArray | int | None = None
    """TRAIN or TEST, for the recording or per frame."""
    fps: float | None = None
    """The frame rate that the format or the file states."""
    pause: float | None = None
    """The seconds without a frame that end a run. None means the default."""
    units: str | None = None
    """The unit of length that the file states."""
    boresight_axis: str | None = None
    """The axis along which the radar points, if the format defines one."""
    is_2d: bool = False
    """Whether the file has no z, in which case z is 0."""
    keypoints: FloatArray | None = None
    """(frames, joints, 3)."""
    origins: IntArray | None = None
    """(points,) origin codes of simulated points."""
    skipped: tuple[str, ...] = ()
    """A description of each part of the file that was not read, with the reason."""


def normalize_labels(values: NDArray[np.generic]) -> StrArray:
    """Convert labels to strings. 3.0 becomes `3`, and -1, NaN and None become the empty string."""
    if values.dtype == object:
        values = np.array(["" if value is None else str(value) for value in values], str)
    distinct_values, inverse = np.unique(values.astype(str), return_inverse=True)
    names = [normalize_unicode(re.sub(r"^(-?\d+)\.0$", r"\1", text)) for text in distinct_values]
    return np.array(["" if name in ("-1", "nan") else name for name in names], str)[inverse]


def normalize_unicode(name: str) -> str:
    """Compose accents. macOS stores them as separate code points, so equal names would otherwise differ."""
    return unicodedata.normalize("NFC", name)


def format_name_list(names: Sequence[str], max_count: int = 5) -> str:
    """Join the first `max_count` names into one line, followed by the number of names omitted."""
    text = ", ".join(names[:max_count])
    if len(names) > max_count:
        text += f" and {len(names) - max_count:,} more"
    return sanitize_text(text)


def validate_file_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"holds {size:,} bytes and the limit is {MAX_FILE_BYTES:,}: split it into shorter recordings")


@contextmanager
def prefix_errors(file: Path | str) -> Iterator[None]:
    """Prefix each `InputError` with the file's name and reduce it to one line. An `OSError` is converted too."""
    try:
        yield
    except InputError as error:
        raise type(error)(sanitize_text(f"{file}: {error}")) from None
    except OSError as error:
        raise InputError(f"{file}: cannot be read ({error.strerror}): check the path and its permissions") from None


@contextmanager
def translate_decoder_errors(format_name: str) -> Iterator[None]:
    """Convert any exception to an `InputError`, since a library's decoder can raise any type on corrupt input."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = str(error).strip()[:MAX_CAUSE_LENGTH] or type(error).__name__
        raise InputError(f"is cut short, damaged or not {format_name} ({cause}): copy or export it again") from None
