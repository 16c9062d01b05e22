"""Conversion of frames from a user's code to a recording."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from pipelines.core.errors import InputError
from pipelines.core.ragged import XYZ
from pipelines.core.types import Float64Array
from pipelines.data.recording import CHANNELS, Recording

CHANNEL_COUNT_2D = 2


def build_recording(frames: Iterable[ArrayLike], channels: Sequence[str] | None = None) -> Recording:
    """Concatenate (points, channels) frames. The default channels are a prefix of x, y, z, Doppler, intensity."""
    try:
        clouds = [np.asarray(frame, np.float64) for frame in frames]
    except TypeError, ValueError:
        raise InputError("is not a list of frames: give each frame as a (points, channels) array of numbers") from None
    nonempty_clouds = [cloud for cloud in clouds if cloud.size] or [np.empty((0, len(channels or XYZ)))]
    _validate_shapes(nonempty_clouds, [len(channels)] if channels else range(CHANNEL_COUNT_2D, len(CHANNELS) + 1))
    points = np.concatenate(nonempty_clouds)
    sizes = np.array([len(cloud) if cloud.size else 0 for cloud in clouds], np.int64)
    if points.shape[1] == CHANNEL_COUNT_2D:
        return Recording(np.pad(points, ((0, 0), (0, 1))), sizes, is_2d=True)
    return Recording(points, sizes, tuple(channels or CHANNELS[: points.shape[1]]))


def _validate_shapes(clouds: Sequence[Float64Array], valid_channel_counts: Sequence[int]) -> None:
    point_shapes = {cloud.shape[1:] for cloud in clouds}
    if any(point_shapes == {(count,)} for count in valid_channel_counts):
        return
    example_shapes = list(dict.fromkeys(cloud.shape for cloud in clouds))[:3]
    raise InputError(
        f"has frames of shape {', '.join(map(str, example_shapes))}: give each recording as a list of "
        f"(points, channels) frames that all have {' or '.join(map(str, valid_channel_counts))} channels"
    )
