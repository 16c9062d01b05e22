"""Step 6: selection of the subject's track."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from pipelines.core.errors import InputError
from pipelines.core.kernels import kernel
from pipelines.core.motion import MOTION_VOXEL, mark_moving_points
from pipelines.core.parameters import ParameterGroup, parameter
from pipelines.core.ragged import Windows, compute_offsets
from pipelines.core.segments import Segments
from pipelines.core.types import BoolArray, Float64Array, Int32Array, Int64Array
from pipelines.stages.association import UNMATCHED
from pipelines.stages.cluster import Clusters
from pipelines.stages.filter import StateEstimates

ORACLE = "oracle"

type SelectionRule = Literal["motion", "largest", "oracle"]


@dataclass(frozen=True, eq=False)
class Tracks:
    """Chains of associated clusters, numbered across all windows in the order in which they start."""

    clusters: Clusters
    estimates: StateEstimates
    cluster_track_ids: Int64Array
    """(clusters,): each cluster's track."""
    offsets: Int64Array
    """(windows + 1,): the index of each window's first track."""

    def sum_per_track(self, cluster_values: Float64Array | None = None) -> Float64Array:
        """Sum `cluster_values` over each track, or count each track's clusters if it is None."""
        sums = np.bincount(self.cluster_track_ids, cluster_values, minlength=self.offsets[-1])
        return sums.astype(np.float64, copy=False)

    @cached_property
    def window_indices(self) -> Int64Array:
        """(tracks,): each track's window."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    @cached_property
    def positions(self) -> Float64Array:
        """(tracks, 2): the mean x, y of each track's centroids."""
        lengths = self.sum_per_track()
        return np.stack([self.sum_per_track(self.clusters.centroids[:, axis]) / lengths for axis in range(2)], axis=1)

    @cached_property
    def rmse(self) -> Float64Array:
        """(tracks,): the root mean square prediction error, which is infinite for a track of one cluster."""
        squared_errors = np.nan_to_num(self.estimates.compute_squared_errors(self.clusters.centroids))
        prediction_counts = self.sum_per_track() - 1
        mean_squared_errors = self.sum_per_track(squared_errors) / np.maximum(prediction_counts, 1)
        return np.where(prediction_counts > 0, np.sqrt(mean_squared_errors), np.inf)


def build_tracks(clusters: Clusters, estimates: StateEstimates, segments: Segments) -> Tracks:
    tracks_started = compute_offsets(estimates.previous == UNMATCHED)
    offsets = tracks_started[clusters.offsets[segments.window_offsets]]
    return Tracks(clusters, estimates, _assign_track_ids(estimates.previous), offsets)


class Selection(ParameterGroup):
    prefix = "select"

    rule: SelectionRule = parameter(
        "motion", ("motion", "largest"), "How the subject's track is selected.", choices=("motion", "largest", ORACLE)
    )
    centring: float = parameter(
        0.0, (0.0, 40.0), "Higher values prefer a track on the radar's boresight, at any range.", limits=(0, 1000)
    )

    @property
    def needs_keypoints(self) -> bool:
        return self.rule == ORACLE

    def select_tracks(
        self, tracks: Tracks, windows: Windows, segments: Segments, penalty: Float64Array | float
    ) -> BoolArray:
        """Return the (tracks,) mask of the subject's tracks. `penalty` is subtracted from each track's log weight."""
        if self.needs_keypoints:
            if windows.anchors is None:
                raise InputError("select.rule=oracle needs keypoints, which this input lacks: use select.rule=motion")
            distances = np.linalg.norm(tracks.positions - windows.anchors[tracks.window_indices], axis=1)
            return select_oracle_tracks(tracks.rmse, distances, tracks.offsets)
        clusters = tracks.clusters
        weights = clusters.sizes
        if self.rule == "motion":
            is_moving = mark_moving_points(windows, MOTION_VOXEL, 1)
            moving_counts = _count_per_cluster(is_moving, clusters.labels, clusters.offsets, segments.offsets)
            # Size only breaks ties between tracks with equally many moving points.
            weights = moving_counts + weights / 2**20
        scores = np.log(tracks.sum_per_track(weights)) - penalty
        if self.centring:
            scores -= self.centring * _compute_boresight_angles(tracks.positions) ** 2
        return _mask_window_minima(-scores, tracks.offsets, np.ones(len(scores), np.bool_))


def _compute_boresight_angles(positions: Float64Array) -> Float64Array:
    """Return the angle in radians to the nearer of the x and y axes.

    One of them is the boresight, and the other is outside the field of view.
    """
    smaller, larger = np.sort(np.abs(positions), axis=1).T
    angles: Float64Array = np.arctan2(smaller, larger)
    return angles


def select_oracle_tracks(rmse: Float64Array, distances: Float64Array, offsets: Int64Array) -> BoolArray:
    """Apply the paper's rule: the track nearest to the keypoints, and of the others the one with the lowest RMSE."""
    is_nearest = _mask_window_minima(distances, offsets, np.ones(len(rmse), np.bool_))
    return is_nearest | _mask_window_minima(rmse, offsets, ~is_nearest)


@kernel
def _assign_track_ids(previous: Int64Array) -> Int64Array:
    track_ids = np.empty(len(previous), np.int64)
    track_count = 0
    for cluster in range(len(previous)):
        track_ids[cluster] = track_count if previous[cluster] == UNMATCHED else track_ids[previous[cluster]]
        track_count += previous[cluster] == UNMATCHED
    return track_ids


@kernel
def _mask_window_minima(values: Float64Array, offsets: Int64Array, is_eligible: BoolArray) -> BoolArray:
    """Mark the lowest eligible value of each window. Of equal values, the first is marked."""
    is_minimum = np.zeros(len(values), np.bool_)
    for window in range(len(offsets) - 1):
        best = -1
        for track in range(offsets[window], offsets[window + 1]):
            if is_eligible[track] and (best < 0 or values[track] < values[best]):
                best = track
        if best >= 0:
            is_minimum[best] = True
    return is_minimum


@kernel
def _count_per_cluster(
    mask: BoolArray, labels: Int32Array, cluster_offsets: Int64Array, offsets: Int64Array
) -> Int32Array:
    """Count the points of each cluster that are set in the aligned `mask`."""
    counts = np.zeros(cluster_offsets[-1] + 1, np.int32)
    for segment in range(len(offsets) - 1):
        segment_labels = labels[offsets[segment] : offsets[segment + 1]]
        segment_mask = mask[offsets[segment] :]
        # Counts are shifted by one slot, so a noise point adds zero to the preceding slot without a branch.
        slots = counts[cluster_offsets[segment] :]
        for point in range(len(segment_labels)):
            slots[np.uint64(segment_labels[point] + 1)] += segment_mask[point] & (segment_labels[point] >= 0)
    return counts[1:]
