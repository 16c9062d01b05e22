"""The paper's steps, fused into one stage.

`ds`, `hg`, `km`, `zone` and `rivals` are declared separately. They run together here because they share clusters and
tracks, and because the behaviour of each depends on which of the others are enabled.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from pipelines.core.parameters import ParameterGroup
from pipelines.core.ragged import Windows
from pipelines.core.segments import Segments, segment_windows
from pipelines.core.types import BoolArray, Int64Array
from pipelines.stages.association import Gate, Hungarian, associate_clusters, has_tracks, mask_matched_points
from pipelines.stages.base import DROPPED, Stage, StageConfig, StageOutput
from pipelines.stages.cluster import NOISE, Clusters, Dbscan, cluster_by_segment, cluster_segments, mask_cluster_points
from pipelines.stages.filter import Kalman, mask_points_near_estimates, predict_last_centroid, run_filter
from pipelines.stages.rivals import Rivals, exclude_rival_points
from pipelines.stages.segment import Segmentation
from pipelines.stages.select import Selection, Tracks, build_tracks
from pipelines.stages.zone import Zone

PAPER_STAGES = (Dbscan, Hungarian, Kalman, Zone, Rivals)
PAPER_PARAMETER_GROUPS: tuple[type[ParameterGroup], ...] = (Segmentation, Dbscan, Kalman, Gate, Selection)


@dataclass(frozen=True, eq=False, kw_only=True)
class PaperOutput(StageOutput):
    """The intermediate result of each step, or None if the combination lacks that step."""

    segments: Segments
    clusters: Clusters | None = None
    links: Int64Array | None = None
    """(clusters,): each cluster's predecessor, before the filter's gate."""
    tracks: Tracks | None = None
    selected: BoolArray | None = None
    """(tracks,): whether each track is the subject's."""

    def get_track_ids(self) -> Int64Array | None:
        if self.clusters is None or self.tracks is None:
            return None
        labels = self.clusters.labels
        cluster_indices = np.repeat(self.clusters.offsets[:-1], self.segments.sizes) + labels
        # Noise points index the appended entry.
        return np.append(self.tracks.cluster_track_ids, DROPPED)[np.where(labels == NOISE, -1, cluster_indices)]


class PaperSteps(Stage):
    """Runs those of PAPER_STAGES whose names are in `stage_names`."""

    def __init__(self, stage_names: Collection[str], config: StageConfig) -> None:
        self.config = config
        self._stage_names = stage_names
        self._segment_count = config.build_group(Segmentation).count
        self._gate = config.build_group(Gate).distance
        self._dbscan = config.build_group(Dbscan)
        self._kalman = config.build_group(Kalman)
        self._selection = config.build_group(Selection)
        self._zone = config.build_group(Zone) if "zone" in stage_names else None
        self._rivals = config.build_group(Rivals) if "rivals" in stage_names else None

    @property
    def needs_keypoints(self) -> bool:
        return has_tracks(self._stage_names) and self._selection.needs_keypoints

    def mark(self, windows: Windows) -> PaperOutput:
        segments = segment_windows(windows, self._segment_count)
        if "ds" not in self._stage_names:
            return PaperOutput(self._mask_without_clustering(windows, segments), segments=segments)

        clusters = cluster_segments(segments, self._dbscan)
        if not has_tracks(self._stage_names):
            return PaperOutput(clusters.labels != NOISE, segments=segments, clusters=clusters)

        links = associate_clusters(clusters, segments, self._gate, optimal="hg" in self._stage_names)
        if "km" in self._stage_names:
            estimates = run_filter(clusters.centroids, links, self._kalman, self._gate)
        else:
            estimates = predict_last_centroid(clusters.centroids, links)
        tracks = build_tracks(clusters, estimates, segments)

        penalty = self._zone.compute_penalty(tracks.positions) if self._zone else 0.0
        selected = self._selection.select_tracks(tracks, windows, segments, penalty)
        if self._rivals:
            keep = exclude_rival_points(tracks, selected, segments, self._rivals)
        else:
            keep = mask_cluster_points(selected[tracks.cluster_track_ids], clusters, segments)
        return PaperOutput(keep, segments=segments, clusters=clusters, links=links, tracks=tracks, selected=selected)

    def _mask_without_clustering(self, windows: Windows, segments: Segments) -> BoolArray:
        """Run `hg` on individual points, and `km` on the centroid of each segment's remaining points."""
        if "hg" in self._stage_names:
            keep = mask_matched_points(segments, self._gate)
        else:
            keep = np.ones(windows.total_points, np.bool_)
        if "km" not in self._stage_names:
            return keep
        clusters = cluster_by_segment(segments, keep)
        links = associate_clusters(clusters, segments, np.inf)
        estimates = run_filter(clusters.centroids, links, self._kalman, self._gate)
        return mask_points_near_estimates(estimates, clusters, segments, self._kalman.radius)
