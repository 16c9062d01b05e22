"""Offline smoothing of finished tracks. It uses future frames, so it cannot run on a live stream."""

import numpy as np

from pipelines.core.errors import InputError
from pipelines.core.types import FloatArray
from pipelines.stages.track import Track
from pipelines.stages.tracking.state import RecordArray


def smooth_tracks(rows: RecordArray, times: FloatArray, tracker: Track) -> RecordArray:
    """Return one recording's rows after Rauch-Tung-Striebel smoothing. `times` holds each frame's time in seconds."""
    from filterpy.common import Q_continuous_white_noise
    from filterpy.kalman import rts_smoother

    if not tracker.filter:
        raise InputError("smoothing needs the filter's covariances: set track.filter=true")
    rows = rows.copy()
    order = np.argsort(rows["track"], kind="stable")
    # A re-identified person has a new filter, so each tracklet is smoothed separately.
    for tracklet in filter(len, np.split(order, np.flatnonzero(rows["new"][order]))):
        time_steps = np.diff(times[rows["frame"][tracklet]], append=0).clip(0)
        transitions = [np.eye(4) + step * np.eye(4, k=2) for step in time_steps]
        noises = [Q_continuous_white_noise(2, step, tracker.acceleration, 2, order_by_dim=False) for step in time_steps]
        states, *_ = rts_smoother(rows["state"][tracklet], rows["covariance"][tracklet], transitions, noises)
        rows["state"][tracklet] = states
    return rows
