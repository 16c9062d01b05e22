"""A direct implementation of the pipeline on scikit-learn, SciPy and FilterPy: the test oracle and speed baseline."""

from collections import defaultdict
from itertools import pairwise

import numpy as np
from filterpy.kalman import KalmanFilter
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn.cluster import DBSCAN


def get_frames(windows, index):
    offsets = windows.offsets[windows.starts[index] :][: windows.lengths[index] + 1]
    return [windows.points[start:stop, :3].astype(float) for start, stop in pairwise(offsets)]


def split_into_segments(frames, count):
    count = min(count, len(frames))
    return [np.concatenate(frames[k * len(frames) // count : (k + 1) * len(frames) // count]) for k in range(count)]


def compute_dbscan_labels(points, dbscan):
    if not len(points):
        return np.empty(0, int)
    return DBSCAN(eps=dbscan.eps, min_samples=dbscan.min_samples).fit_predict(points * [1, 1, dbscan.alpha])


def compute_centroids(points, labels):
    centroids = [points[labels == label].mean(axis=0) for label in range(labels.max(initial=-1) + 1)]
    return np.reshape(centroids, (-1, 3))


def match_pairs(sources, targets, gate, optimal=True):
    """Return the (source, target) index pairs of an optimal or greedy assignment that are within `gate`."""
    costs = cdist(sources, targets)
    if optimal:
        pairs = list(zip(*linear_sum_assignment(costs), strict=True))
    else:
        pairs = []
        for row, column in sorted(np.ndindex(costs.shape), key=lambda cell: costs[cell]):
            if all(row != used_row and column != used_column for used_row, used_column in pairs):
                pairs.append((row, column))
    return [(row, column) for row, column in pairs if costs[row, column] <= gate]


def create_filter(centroid, kalman):
    result = KalmanFilter(dim_x=4, dim_z=2)
    result.x = np.array([centroid[0], centroid[1], 0.0, 0.0])
    result.F = np.array([[1, 0, 1, 0], [0, 1, 0, 1], [0, 0, 1, 0], [0, 0, 0, 1.0]])
    result.H = np.array([[1, 0, 0, 0], [0, 1, 0, 0.0]])
    result.Q = np.eye(4) * kalman.q
    result.R = np.eye(2) * kalman.r
    result.P = np.eye(4) * kalman.p
    return result


class ReferenceTrack:
    def __init__(self, centroid, config, use_filter):
        self.config = config
        self.centroids = [centroid]
        self.errors = []
        self.point_indices = []
        self.filter = create_filter(centroid, config.kalman) if use_filter else None

    def try_append(self, centroid):
        """Append `centroid` and return True, unless it is beyond the gate from the filter's prediction."""
        if self.filter:
            self.filter.predict()
        prediction = self.filter.x if self.filter else self.centroids[-1]
        error = np.linalg.norm(centroid[:2] - prediction[:2])
        if self.filter:
            if error > self.config.gate.distance:
                return False
            self.filter.update(centroid[:2])
        self.centroids.append(centroid)
        self.errors.append(error)
        return True


def count_occupied_frames(frames, voxel_size):
    """Return, for each point, the number of frames in which its voxel is occupied."""
    voxels_by_frame = [list(map(tuple, np.floor(frame * (1 / voxel_size)).tolist())) for frame in frames]
    frames_by_voxel = defaultdict(set)
    for index, voxels in enumerate(voxels_by_frame):
        for voxel in voxels:
            frames_by_voxel[voxel].add(index)
    return np.array([len(frames_by_voxel[voxel]) for voxels in voxels_by_frame for voxel in voxels])


def select_tracks(tracks, frames, rule, anchor):
    if rule == "largest":
        return [max(tracks, key=lambda track: len(track.point_indices))]
    if rule == "motion":
        is_moving = count_occupied_frames(frames, 0.05) == 1
        return [max(tracks, key=lambda track: (is_moving[track.point_indices].sum(), len(track.point_indices)))]
    by_rmse = sorted(tracks, key=lambda track: np.mean(np.square(track.errors)) if track.errors else np.inf)
    nearest = min(tracks, key=lambda track: np.linalg.norm(np.mean(track.centroids, axis=0)[:2] - anchor))
    return by_rmse[:2] if by_rmse[0] is nearest else [by_rmse[0], nearest]


def mask_selected_tracks(frames, segments, labels, config, stages, anchor):
    tracks = []
    previous_tracks = []
    previous_centroids = np.empty((0, 3))
    point_count = 0
    for points, segment_labels in zip(segments, labels, strict=True):
        centroids = compute_centroids(points, segment_labels)
        pairs = match_pairs(previous_centroids, centroids, config.gate.distance, "hg" in stages)
        predecessors = {target: previous_tracks[source] for source, target in pairs}
        current_tracks = []
        for label, centroid in enumerate(centroids):
            track = predecessors.get(label)
            if track is None or not track.try_append(centroid):
                track = ReferenceTrack(centroid, config, "km" in stages)
                tracks.append(track)
            track.point_indices.extend(point_count + np.flatnonzero(segment_labels == label))
            current_tracks.append(track)
        previous_tracks = current_tracks
        previous_centroids = centroids
        point_count += len(points)
    keep = np.zeros(point_count, bool)
    if tracks:
        for track in select_tracks(tracks, frames, config.select.rule, anchor):
            keep[track.point_indices] = True
    return keep


def mask_matched_points(segments, gate):
    """Return one mask per segment."""
    masks = [np.full(len(points), len(segments) == 1) for points in segments]
    for index, (sources, targets) in enumerate(pairwise(segments)):
        costs = cdist(sources, targets)
        rows, columns = linear_sum_assignment(costs)
        within_gate = costs[rows, columns] <= gate
        masks[index][rows[within_gate]] = True
        masks[index + 1][columns[within_gate]] = True
    return masks


def apply_filter_radius(segments, masks, config):
    """Filter the centroids of the masked points, and clear the masks in place beyond `kalman.radius`."""
    track = None
    for points, mask in zip(segments, masks, strict=True):
        if not mask.any():
            track = None
            continue
        centroid = points[mask].mean(axis=0)
        if track is None or not track.try_append(centroid):
            track = ReferenceTrack(centroid, config, use_filter=True)
        mask &= np.linalg.norm(points[:, :2] - track.filter.x[:2], axis=1) <= config.kalman.radius


def compute_keep_mask(frames, config, stages="ds+hg+km", anchor=None):
    """Return the keep mask of one window, which is given as a list of frames."""
    stages = str(stages).split("+")
    segments = split_into_segments(frames, config.segments.count)
    if "ds" in stages:
        labels = [compute_dbscan_labels(points, config.dbscan) for points in segments]
        if stages == ["ds"]:
            return np.concatenate(labels) >= 0
        return mask_selected_tracks(frames, segments, labels, config, stages, anchor)
    if "hg" in stages:
        masks = mask_matched_points(segments, config.gate.distance)
    else:
        masks = [np.ones(len(points), bool) for points in segments]
    if "km" in stages:
        apply_filter_radius(segments, masks, config)
    return np.concatenate(masks)
