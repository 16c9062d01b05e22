"""The tracker's settings, and the structured dtypes that hold its state between calls.

These types are kernel arguments, so Numba recompiles the kernels when they change.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

type RecordArray = NDArray[np.void]
"""A structured array."""

VOXEL_TABLE_SIZE = 4096
"""A power of two."""

FILTER_FIELDS = [("state", "f8", (4,)), ("covariance", "f8", (4, 4))]
"""The Kalman filter's x, y, vx, vy, and their covariance."""

TRACK_DTYPE = np.dtype(
    [
        *FILTER_FIELDS,
        ("status", "i8"),
        ("id", "i8"),
        ("group", "i8"),  # The group that is assigned in this frame.
        # Exponential moving averages.
        ("height", "f8"),
        ("rate", "f8"),  # Points per second, in the short term.
        ("baseline_rate", "f8"),  # Points per second, in the long term.
        ("mean_x", "f8"),
        ("mean_y", "f8"),
        ("squared_roam", "f8"),  # The squared distance from (mean_x, mean_y).
        # Durations in seconds.
        ("age", "f8"),  # The total time for which it was detected.
        ("missed_time", "f8"),  # Since the last detection.
        ("stationary_time", "f8"),
        ("ghost_time", "f8"),  # For which it has resembled a multipath ghost.
        ("duplicate_time", "f8"),  # For which it has coincided with an older track.
        # As of the last detection.
        ("last_x", "f8"),
        ("last_y", "f8"),
        ("speed", "f8"),
        ("doppler", "f8"),
        ("last_range", "f8"),
        ("evidence", "f8"),  # A tentative track's points in excess of noise and ghosts.
        # The distribution of its points in this frame.
        ("range", "f8"),
        ("ux", "f8"),  # (ux, uy) is the unit vector along the line of sight.
        ("uy", "f8"),
        ("radial_precision", "f8"),
        ("tangential_precision", "f8"),
        ("peak_density", "f8"),
        ("radial_velocity", "f8"),
        ("likelihood", "f8"),  # Scratch space: that of the current point.
    ]
)

SCENE_DTYPE = np.dtype(
    [
        ("track_count", "i8"),
        ("next_id", "i8"),
        ("time", "f8"),
        # The sums of a least-squares fit of range rate to Doppler.
        ("doppler_range_sum", "f8"),
        ("doppler_squared_sum", "f8"),
        # A direct-mapped hash table of the recently occupied voxels.
        ("voxel_keys", "i8", (VOXEL_TABLE_SIZE,)),
        ("voxel_times", "f8", (VOXEL_TABLE_SIZE,)),
    ]
)


class TrackerSettings(NamedTuple):
    """The parameters of the `track` stage, which documents them, and two properties of the recording."""

    spread: float
    angle: float
    doppler_spread: float
    acceleration: float
    position_noise: float
    doppler_noise: float
    confirm: float
    rate: float
    ghost: float
    still_ghost: float
    coast: float
    linger: float
    memory: float
    reach: float
    roam: float
    hungarian: bool
    filter: bool
    period: float
    """The nominal frame period in seconds."""
    doppler_column: int
    """The index of the Doppler channel, or -1 if it is absent or disabled."""
