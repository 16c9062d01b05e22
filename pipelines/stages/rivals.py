"""The `rivals` stage: drop other people's points instead of keeping one track, which preserves the subject's limbs."""

from collections.abc import Collection

import numpy as np

from pipelines.core.kernels import kernel
from pipelines.core.parameters import parameter
from pipelines.core.segments import Segments
from pipelines.core.types import BoolArray, Float32Array, Float64Array, Int64Array
from pipelines.stages.association import require_tracks
from pipelines.stages.base import Stage
from pipelines.stages.select import Tracks


class Rivals(Stage):
    """Drops only the points that belong to other people."""

    name = prefix = "rivals"
    optional = True

    separation: float = parameter(
        0.9,
        (0.4, 1.5),
        "Distance in metres within which a cluster is a limb of the subject. Higher values keep more points.",
        limits=(0, 100),
    )
    reach: float = parameter(
        1.2, (0.5, 3.0), "Radius in metres around another person. Higher values drop more points.", limits=(0, 100)
    )

    @classmethod
    def get_dependencies(cls, combination: Collection[str]) -> tuple[str, ...]:
        require_tracks(cls.name, combination)
        return (cls.prefix,)


def exclude_rival_points(tracks: Tracks, is_selected: BoolArray, segments: Segments, rivals: Rivals) -> BoolArray:
    """Return the aligned keep mask: false within `reach` of another person, unless the subject is nearer."""
    return _exclude_rival_points(
        segments.points,
        segments.first_rows,
        segments.offsets,
        segments.window_offsets,
        tracks.clusters.offsets,
        tracks.clusters.centroids,
        tracks.cluster_track_ids,
        tracks.offsets,
        tracks.positions,
        is_selected,
        float(rivals.separation),
        float(rivals.reach),
    )


@kernel
def _exclude_rival_points(
    points: Float32Array,
    first_rows: Int64Array,
    offsets: Int64Array,
    window_offsets: Int64Array,
    cluster_offsets: Int64Array,
    centroids: Float64Array,
    cluster_track_ids: Int64Array,
    track_offsets: Int64Array,
    track_positions: Float64Array,
    is_selected: BoolArray,
    separation: float,
    reach: float,
) -> BoolArray:
    keep = np.ones(offsets[-1], np.bool_)
    for window in range(len(window_offsets) - 1):
        subject = _find_first_selected(is_selected, track_offsets[window], track_offsets[window + 1])
        if subject < 0:
            continue
        for segment in range(window_offsets[window], window_offsets[window + 1]):
            # The track's mean position applies in the segments in which the subject has no cluster.
            subject_x = track_positions[subject, 0]
            subject_y = track_positions[subject, 1]
            for cluster in range(cluster_offsets[segment], cluster_offsets[segment + 1]):
                if cluster_track_ids[cluster] == subject:
                    subject_x = centroids[cluster, 0]
                    subject_y = centroids[cluster, 1]
            cloud = points[first_rows[segment] :]
            segment_keep = keep[offsets[segment] : offsets[segment + 1]]
            for cluster in range(cluster_offsets[segment], cluster_offsets[segment + 1]):
                rival_x = centroids[cluster, 0]
                rival_y = centroids[cluster, 1]
                is_separate = (rival_x - subject_x) ** 2 + (rival_y - subject_y) ** 2 > separation**2
                if is_separate and not is_selected[cluster_track_ids[cluster]]:
                    for point in range(len(segment_keep)):
                        squared_to_rival = (cloud[point, 0] - rival_x) ** 2 + (cloud[point, 1] - rival_y) ** 2
                        squared_to_subject = (cloud[point, 0] - subject_x) ** 2 + (cloud[point, 1] - subject_y) ** 2
                        segment_keep[point] &= squared_to_rival > min(squared_to_subject, reach * reach)
    return keep


@kernel
def _find_first_selected(is_selected: BoolArray, start: int, stop: int) -> int:
    """Return the first index in [start, stop) that is set, or -1."""
    for track in range(start, stop):
        if is_selected[track]:
            return track
    return -1
