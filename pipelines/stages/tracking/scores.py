"""Tracking metrics: IDF1, identity switches and the error in the number of people."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass
from typing import Self

import numpy as np

from pipelines.core.kernels import kernel
from pipelines.core.types import FloatArray, Int64Array, IntArray

MATCH_RADIUS = 0.7
"""The maximum distance in metres between a person and a track that detects them."""


@dataclass(frozen=True)
class TrackingCounts:
    """The counts from which the metrics are computed. They are additive over scenes."""

    true_positives: int = 0
    """(frame, person) pairs within MATCH_RADIUS of the person's assigned track."""
    predicted_count: int = 0
    """(frame, track) pairs."""
    ground_truth_count: int = 0
    """(frame, person) pairs."""
    switches: int = 0
    total_count_error: int = 0
    """The absolute difference between the numbers of tracks and people, summed over frames."""
    frame_count: int = 0

    @classmethod
    def aggregate(cls, counts: Iterable[Self]) -> Self:
        """Sum the counts of several scenes."""
        return cls(*map(sum, zip(*map(astuple, counts), strict=True)))

    @property
    def idf1(self) -> float:
        total = self.predicted_count + self.ground_truth_count
        return 2 * self.true_positives / total if total else 1.0

    @property
    def count_error(self) -> float:
        """The mean absolute difference between the numbers of tracks and people in a frame."""
        return self.total_count_error / max(self.frame_count, 1)


def score_tracks(paths: FloatArray, frames: IntArray, track_ids: IntArray, positions: FloatArray) -> TrackingCounts:
    """Compare tracks with the true `paths`, which are (frames, people, 2), with NaN where a person is absent.

    The other arrays have one row per track and frame, sorted by frame. IDF1 assigns one track to each person for the
    entire scene. A switch occurs when a person's track has left them, and they are near another, unmatched track.
    """
    from scipy.optimize import linear_sum_assignment

    track_count = int(track_ids.max(initial=-1)) + 1
    overlaps = _count_overlaps(paths, frames, track_ids, positions, track_count)
    people_per_frame = np.isfinite(paths[..., 0]).sum(axis=1)
    tracks_per_frame = np.bincount(frames, minlength=len(paths))
    return TrackingCounts(
        true_positives=int(overlaps[linear_sum_assignment(overlaps, maximize=True)].sum()),
        predicted_count=len(frames),
        ground_truth_count=int(people_per_frame.sum()),
        switches=_count_switches(paths, frames, track_ids, positions, track_count),
        total_count_error=int(np.abs(tracks_per_frame - people_per_frame).sum()),
        frame_count=len(paths),
    )


@kernel
def _count_overlaps(
    paths: FloatArray, frames: IntArray, track_ids: IntArray, positions: FloatArray, track_count: int
) -> Int64Array:
    """Return (people, tracks): the number of frames in which each pair is within MATCH_RADIUS."""
    overlaps = np.zeros((paths.shape[1], track_count), np.int64)
    for row in range(len(frames)):
        for person in range(paths.shape[1]):
            dx = positions[row, 0] - paths[frames[row], person, 0]
            dy = positions[row, 1] - paths[frames[row], person, 1]
            overlaps[person, track_ids[row]] += dx**2 + dy**2 <= MATCH_RADIUS**2
    return overlaps


@kernel
def _count_switches(
    paths: FloatArray, frames: IntArray, track_ids: IntArray, positions: FloatArray, track_count: int
) -> int:
    person_count = paths.shape[1]
    last_track = np.full(person_count, -1)
    frame_matched_by_person = np.full(person_count, -1)
    frame_matched_by_track = np.full(track_count, -1)
    switch_count = 0
    start = 0

    def compute_squared_distance(row: int, person: int) -> float:
        dx = positions[row, 0] - paths[frames[row], person, 0]
        dy = positions[row, 1] - paths[frames[row], person, 1]
        return float(dx**2 + dy**2)

    while start < len(frames):
        frame = frames[start]
        stop = start
        # An existing match continues while it is within the radius.
        while stop < len(frames) and frames[stop] == frame:
            track = track_ids[stop]
            for person in range(person_count):
                is_available = last_track[person] == track and frame_matched_by_track[track] != frame
                if is_available and compute_squared_distance(stop, person) <= MATCH_RADIUS**2:
                    frame_matched_by_person[person] = frame
                    frame_matched_by_track[track] = frame
            stop += 1
        # Every other person takes the nearest unmatched track.
        for person in range(person_count):
            nearest_track = -1
            min_squared_distance = MATCH_RADIUS**2
            for row in range(start, start if frame_matched_by_person[person] == frame else stop):
                squared_distance = compute_squared_distance(row, person)
                if frame_matched_by_track[track_ids[row]] != frame and squared_distance <= min_squared_distance:
                    nearest_track = track_ids[row]
                    min_squared_distance = squared_distance
            if nearest_track >= 0:
                switch_count += last_track[person] >= 0 and last_track[person] != nearest_track
                last_track[person] = nearest_track
                frame_matched_by_track[nearest_track] = frame
        start = stop
    return switch_count
