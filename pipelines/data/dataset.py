"""A set of recordings, concatenated into flat arrays."""

from dataclasses import dataclass, field

import numpy as np

from pipelines.core.types import BoolArray, Float32Array, Float64Array, Int8Array, Int32Array, Int64Array, IntArray

UNLABELLED = -1
SUBJECT = -2
"""In `Windows.actors`, marks the points of the person whom the sample's label describes."""

# Subset codes.
TRAIN = 0
TEST = 1

# Origin codes of simulated points.
PERSON = 0
NOISE = 1
GHOST = 2
CLUTTER = 3

type SensorRecord = dict[str, str | float | list[str] | None]
"""The stored form of a `Sensor`."""


@dataclass(frozen=True)
class RecordingInfo:
    """The metadata of one recording.

    Attributes:
        name: The path relative to the data directory, with forward slashes.
        subject: The person who was recorded, if known.
        digest: A hash of the coordinates alone, which identifies a renamed duplicate.
        factors: Other metadata, such as the room or the distance. A split can hold out any factor.
    """

    name: str
    subject: str | None
    digest: str
    factors: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Dataset:
    """Recordings with their frames in time order. A lost frame is stored as an empty frame.

    There is no padding, and every value is finite. Arrays are writable and in C order, as the kernels require.

    Attributes:
        name: The name shown in reports.
        fingerprint: A hash of the content that can change a result.
        channels: x, y, z, then `doppler` and `intensity` if every recording has them.
        points: (points, channels), in metres with z up.
        offsets: (frames + 1,). Frame f is `points[offsets[f]:offsets[f + 1]]`.
        frame_numbers: (frames,) values of the radar's frame counter.
        times: (frames,) seconds since the start of the recording, if every recording has timestamps.
        breaks: (frames,) true at the start of a recording, and after a pause or a counter reset.
        labels: (frames,) indices into `classes`, or -1 for an unlabelled frame.
        classes: The class names, in natural order.
        recordings: The metadata of each recording.
        recording_offsets: (recordings + 1,) first frame of each recording.
        fps: The frame rate, if it is known.
        subsets: (frames,) TRAIN or TEST, if the dataset has an official split.
        keypoints: (frames, joints, 3), NaN in frames without keypoints.
        origins: (points,) PERSON, NOISE, GHOST or CLUTTER, for simulated data.
        window: The conventional window length of a public dataset, in frames.
        stride: The conventional stride of a public dataset, in frames.
        simulated: Whether the simulator produced the data.
        pause: The seconds without points that end a run. None means the default.
        sensor: The geometry that was applied when the files were read.
        skipped_files: The reason for each file, part or channel that was skipped, by its name.

    Example:
        >>> import millitune
        >>> dataset = millitune.simulate(subjects=1, seconds=1)
        >>> dataset.channels
        ('x', 'y', 'z', 'doppler', 'intensity')
        >>> dataset.recordings[0].name
        'subject1/box'
    """

    name: str
    fingerprint: str
    channels: tuple[str, ...]
    points: Float32Array
    offsets: Int64Array
    frame_numbers: Int64Array
    times: Float64Array | None
    breaks: BoolArray
    labels: Int32Array
    classes: tuple[str, ...]
    recordings: tuple[RecordingInfo, ...]
    recording_offsets: Int64Array
    fps: float | None
    subsets: Int8Array | None = None
    keypoints: Float32Array | None = None
    origins: Int8Array | None = None
    window: int | None = None
    stride: int | None = None
    simulated: bool = False
    pause: float | None = None
    sensor: SensorRecord = field(default_factory=dict)
    skipped_files: dict[str, str] = field(default_factory=dict)


def find_recording_indices(dataset: Dataset, frames: IntArray) -> Int64Array:
    """Return the index into `dataset.recordings` of each frame."""
    return np.searchsorted(dataset.recording_offsets, frames, side="right") - 1
