"""The tracker's kernels. `run_tracker` shows the entire algorithm.

A track's state is (x, y, vx, vy) under constant velocity. It is measured by the centroid of its points, along the
radar's line of sight u and across it, and by their mean Doppler, which is u·v. These three errors are independent, so
the update consists of three scalar updates.

Numba's cache detects edits only in a kernel's own file. So every kernel that `run_tracker` calls is in this module,
with the constants that it reads.
"""

import numpy as np

from pipelines.core.kernels import kernel
from pipelines.core.types import Float32Array, Float64Array, Int64Array
from pipelines.stages.tracking.state import FILTER_FIELDS, RecordArray, TrackerSettings

MAX_TRACKS = 48
MAX_GROUPS = 96
UNASSIGNED = -1
FORBIDDEN_COST = 1e6

# A track's status. A lost track is not reported, but a new track may inherit its ID.
TENTATIVE, CONFIRMED, LOST, DELETED = range(4)

# The constants below were fitted on overlays and in simulation, and have too little effect to be parameters.
# Distances are in metres, times in seconds, and speeds in metres per second.

# Grouping. The gates are in standard deviations, and weights are in points.
POINT_GATE = 3.2
GROUP_GATE = 3.9
HEIGHT_SPREAD = 0.7
GROUP_RADIUS = 0.5
MAX_POSITION_VARIANCE = 0.16
CLUTTER_LIKELIHOOD = 4.3
MIN_GROUP_WEIGHT = 0.45

# Static clutter: a point counts less if its voxel was occupied shortly before.
VOXEL_SIZE = 0.05
VOXEL_TIMEOUT = 2.0
STATIC_POINT_WEIGHT = 0.3

# Tentative tracks, relative to confirmed ones.
TENTATIVE_RATE_FACTOR = 0.3
TENTATIVE_REWARD_FACTOR = 0.6
TENTATIVE_TIMEOUT = 0.35
MIN_OBSERVATION_TIME = 0.8

# Fractions of a track's baseline point rate.
DETECTION_RATE_FRACTION = 0.125
DEPLETED_RATE_FRACTION = 0.3
MIN_EXPECTED_RATE_FRACTION = 0.75

# The time constants of the moving averages.
RATE_TIME_CONSTANT = 0.5
BASELINE_RATE_TIME_CONSTANT = 3.0
ROAM_TIME_CONSTANT = 1.5

# Coasting and re-identification.
MAX_EXTRAPOLATION_TIME = 0.8
MAX_STILL_SPEED = 0.5
WALKING_SPEED = 1.0
REIDENTIFICATION_RADIUS = 2.2

# Duplicate tracks and multipath ghosts.
DUPLICATE_RADIUS = 0.3
DUPLICATE_TIMEOUT = 1.6
LIMB_RADIUS = 1.15
GHOST_RANGE_MARGIN = 0.4
GHOST_SPEED_SCALE = 1.6
GHOST_TIMEOUT = 0.9

# Stationary people, and those who pass them.
STATIONARY_RADIUS = 0.3
MIN_STATIONARY_TIME = 2.2
STATIONARY_NOISE_FACTOR = 0.1
VELOCITY_DECAY_TIME_CONSTANT = 0.3
PASSING_RADIUS = 1.0
MIN_MOVING_SPEED = 0.2

GROUP_DTYPE = np.dtype(
    [
        ("weight", "f8"),
        ("dynamic_weight", "f8"),  # Without the points in recently occupied voxels.
        ("x", "f8"),
        ("y", "f8"),
        ("z", "f8"),
        ("doppler", "f8"),
        ("track", "i8"),
    ]
)
"""One measurement: the weighted mean of some of a frame's points."""

ROW_DTYPE = np.dtype(
    [("frame", "i8"), ("track", "i8"), *FILTER_FIELDS, ("roam", "f8"), ("seen", "?"), ("new", "?")], align=True
)
"""A confirmed track in one frame. `seen` is false while it coasts, and `new` is true where it was (re)confirmed."""


@kernel
def run_tracker(
    points: Float32Array,
    offsets: Int64Array,
    time_steps: Float64Array,
    tracks: RecordArray,
    scenes: RecordArray,
    unit_noise: Float64Array,
    settings: TrackerSettings,
) -> tuple[Int64Array, RecordArray]:
    """Track people through consecutive frames, updating `tracks` and `scenes[0]` in place.

    `time_steps` holds the seconds that elapse before each frame. Returns each point's track ID, or UNASSIGNED, and a
    ROW_DTYPE record per confirmed track and frame.
    """
    scene = scenes[0]
    groups = np.zeros(MAX_GROUPS, GROUP_DTYPE)
    track_ids = np.empty(offsets[-1] - offsets[0], np.int64)
    rows = np.empty(len(time_steps) + MAX_TRACKS, ROW_DTYPE)
    row_count = 0
    costs = np.empty((MAX_TRACKS, MAX_GROUPS + MAX_TRACKS))
    assignment = np.empty(MAX_TRACKS, np.int64)
    float_scratch = np.empty((3, MAX_GROUPS + MAX_TRACKS + 1))
    int_scratch = np.empty((3, MAX_GROUPS + MAX_TRACKS + 1), np.int64)
    for frame in range(len(time_steps)):
        cloud = points[offsets[frame] : offsets[frame + 1]]
        time_step = time_steps[frame]
        # This holds each point's group until _assign_points replaces it with the track ID.
        labels = track_ids[offsets[frame] - offsets[0] : offsets[frame + 1] - offsets[0]]
        _predict_tracks(tracks, scene, time_step, unit_noise, settings)
        group_count = _group_points(cloud, tracks, scene, groups, labels, settings)
        _compute_costs(tracks, scene.track_count, groups, group_count, costs, settings)
        if settings.hungarian:
            assign_optimally(
                costs, scene.track_count, group_count + scene.track_count, assignment, float_scratch, int_scratch
            )
        else:
            assign_greedily(costs, scene.track_count, group_count + scene.track_count, assignment)
        _update_tracks(tracks, scene, groups, group_count, assignment, time_step, settings)
        _start_tentative_tracks(tracks, scene, groups, group_count, settings)
        _update_statuses(tracks, scene, groups, settings)
        _assign_points(cloud, tracks, scene.track_count, groups, labels, settings)
        if row_count + scene.track_count > len(rows):
            rows = np.concatenate((rows, rows))
        row_count = _write_rows(tracks, scene.track_count, frame, rows, row_count)
    return track_ids, rows[:row_count]


@kernel
def predict_state(track: np.void, time_step: float, unit_noise: Float64Array, spectral_density: float) -> None:
    """Apply x ← Fx and P ← FPFᵀ + Q, where Q is `unit_noise`, the noise of one second, scaled to `time_step`."""
    state = track["state"]
    covariance = track["covariance"]
    for axis in range(2):
        state[axis] += time_step * state[axis + 2]
        for other in range(4):
            covariance[axis, other] += time_step * covariance[axis + 2, other]
    for axis in range(2):
        for other in range(4):
            covariance[other, axis] += time_step * covariance[other, axis + 2]
    for axis in range(2):
        covariance[axis, axis] += spectral_density * unit_noise[0, 0] * time_step**3
        covariance[axis, axis + 2] += spectral_density * unit_noise[0, 1] * time_step**2
        covariance[axis + 2, axis] += spectral_density * unit_noise[1, 0] * time_step**2
        covariance[axis + 2, axis + 2] += spectral_density * unit_noise[1, 1] * time_step


@kernel
def update_state(track: np.void, index: int, hx: float, hy: float, measurement: float, variance: float) -> None:
    """Apply the Kalman update for one scalar measurement of hx · state[index] + hy · state[index + 1]."""
    state = track["state"]
    covariance = track["covariance"]
    cross_covariance = (
        covariance[0, index] * hx + covariance[0, index + 1] * hy,
        covariance[1, index] * hx + covariance[1, index + 1] * hy,
        covariance[2, index] * hx + covariance[2, index + 1] * hy,
        covariance[3, index] * hx + covariance[3, index + 1] * hy,
    )
    innovation_precision = 1 / (cross_covariance[index] * hx + cross_covariance[index + 1] * hy + variance)
    innovation = measurement - hx * state[index] - hy * state[index + 1]
    for row in range(4):
        gain = cross_covariance[row] * innovation_precision
        state[row] += gain * innovation
        for column in range(4):
            covariance[row, column] -= gain * cross_covariance[column]


@kernel
def assign_optimally(  # noqa: C901 (the textbook algorithm, whose loops share all their state)
    costs: Float64Array,
    row_count: int,
    column_count: int,
    assignment: Int64Array,
    float_scratch: Float64Array,
    int_scratch: Int64Array,
) -> None:
    """Write each row's column to `assignment`, by the Hungarian method with augmenting paths.

    Requires `row_count` ≤ `column_count`. The scratch arrays have a shape of at least (3, column_count + 1).
    """
    row_potential = float_scratch[0]
    column_potential = float_scratch[1]
    slack = float_scratch[2]
    row_by_column = int_scratch[0]
    parent_column = int_scratch[1]
    visited = int_scratch[2]
    for column in range(column_count + 1):
        row_potential[column] = 0.0
        column_potential[column] = 0.0
        row_by_column[column] = UNASSIGNED
    for new_row in range(row_count):
        # The extra column holds the row that is being inserted.
        current = column_count
        row_by_column[current] = new_row
        for column in range(column_count + 1):
            slack[column] = np.inf
            visited[column] = 0
        while row_by_column[current] != UNASSIGNED:
            visited[current] = 1
            row = row_by_column[current]
            min_slack = np.inf
            nearest = 0
            for column in range(column_count):
                if not visited[column]:
                    reduced_cost = costs[row, column] - row_potential[row] - column_potential[column]
                    if reduced_cost < slack[column]:
                        slack[column] = reduced_cost
                        parent_column[column] = current
                    if slack[column] < min_slack:
                        min_slack = slack[column]
                        nearest = column
            for column in range(column_count + 1):
                if visited[column]:
                    row_potential[row_by_column[column]] += min_slack
                    column_potential[column] -= min_slack
                else:
                    slack[column] -= min_slack
            current = nearest
        while current != column_count:
            row_by_column[current] = row_by_column[parent_column[current]]
            current = parent_column[current]
    for column in range(column_count):
        if row_by_column[column] != UNASSIGNED:
            assignment[row_by_column[column]] = column


@kernel
def assign_greedily(costs: Float64Array, row_count: int, column_count: int, assignment: Int64Array) -> None:
    """Write each row's column to `assignment`, taking the cheapest free pair first. Overwrites `costs`."""
    for _ in range(row_count):
        row, column = divmod(np.argmin(costs[:row_count, :column_count]), column_count)
        assignment[row] = column
        costs[row, :column_count] = np.inf
        costs[:row_count, column] = np.inf


@kernel
def _estimate_doppler_scale(scene: np.void) -> float:
    """Return the range rate per unit of Doppler, whose sign and unit differ between radars. The prior is 1."""
    return float((scene["doppler_range_sum"] + 0.3) / (scene["doppler_squared_sum"] + 0.3))


@kernel
def _predict_tracks(
    tracks: RecordArray, scene: np.void, time_step: float, unit_noise: Float64Array, settings: TrackerSettings
) -> None:
    """Advance every track by `time_step`, and remove those that were deleted or have timed out."""
    scene["time"] += time_step
    track_count = 0
    for index in range(scene["track_count"]):
        track = tracks[index]
        # A gap between frames counts as time without detections.
        missed_time = track.missed_time + max(time_step - 1.5 * settings.period, 0.0)
        if track.status == CONFIRMED and missed_time > _get_coast_timeout(track, settings):
            track.status = LOST
        if track.status == DELETED or (track.status == TENTATIVE and missed_time > TENTATIVE_TIMEOUT):
            continue
        if track.status == LOST and missed_time > _get_coast_timeout(track, settings) + settings.memory:
            continue
        if _is_stationary(track):
            for axis in (2, 3):
                track.state[axis] *= np.exp(-time_step / VELOCITY_DECAY_TIME_CONSTANT)
            motion_time = min(time_step, settings.period) if track.missed_time == 0 else 0.0
            predict_state(track, motion_time, unit_noise, STATIONARY_NOISE_FACTOR * settings.acceleration)
        elif track.status != LOST:
            motion_time = min(time_step, max(MAX_EXTRAPOLATION_TIME - track.missed_time, 0.0))
            predict_state(track, motion_time, unit_noise, settings.acceleration)
        track.missed_time += time_step
        # An established track whose points vanish without motion is stationary immediately.
        has_vanished = missed_time > settings.period and track.age > MIN_OBSERVATION_TIME
        stationary_time = max(track.stationary_time, MIN_STATIONARY_TIME if has_vanished else 0.0) + time_step
        track.stationary_time = stationary_time if track.squared_roam < STATIONARY_RADIUS**2 else 0.0
        if track.missed_time > MAX_EXTRAPOLATION_TIME:
            track.state[2] = track.state[3] = 0.0
        _update_point_distribution(track, settings)
        if track_count != index:
            tracks[track_count] = track
        track_count += 1
    scene["track_count"] = track_count


@kernel
def _is_stationary(track: np.void) -> bool:
    """Return whether the person stays in one position. Doppler then measures their limbs, and not their velocity."""
    return bool(track["status"] == CONFIRMED and track["stationary_time"] > MIN_STATIONARY_TIME)


@kernel
def _has_passer_by(tracks: RecordArray, track_count: int, index: int) -> bool:
    """Return whether a moving person is nearby, whose points would drag a stationary track along."""
    x = tracks[index].state[0]
    y = tracks[index].state[1]
    for other in tracks[:track_count]:
        is_near = (other.state[0] - x) ** 2 + (other.state[1] - y) ** 2 < PASSING_RADIUS**2
        is_moving = other.squared_roam > STATIONARY_RADIUS**2 and other.speed > MIN_MOVING_SPEED
        if is_near and is_moving and other.status == CONFIRMED:
            return True
    return False


@kernel
def _get_coast_timeout(track: np.void, settings: TrackerSettings) -> float:
    """Return the seconds without a detection after which the track is lost.

    A radar does not detect a motionless person, so a slow track gets a longer timeout, in proportion to its age.
    """
    if track["speed"] < MAX_STILL_SPEED or _is_stationary(track):
        return max(settings.coast, min(settings.linger, 5 * float(track["age"])))
    return settings.coast


@kernel
def _update_point_distribution(track: np.void, settings: TrackerSettings) -> None:
    """Set the Gaussian from which the track's points are expected: the body's spread plus the filter's variance."""
    x = track["state"][0]
    y = track["state"][1]
    p = track["covariance"]
    distance = np.sqrt(x * x + y * y)
    ux = x / distance if distance > 0 else 0.0
    uy = y / distance if distance > 0 else 1.0
    radial_variance = ux * ux * p[0, 0] + 2 * ux * uy * p[0, 1] + uy * uy * p[1, 1]
    tangential_variance = p[0, 0] + p[1, 1] - radial_variance
    track["range"] = distance
    track["ux"] = ux
    track["uy"] = uy
    track["radial_precision"] = 1 / (settings.spread**2 + min(radial_variance, MAX_POSITION_VARIANCE))
    track["tangential_precision"] = 1 / (
        settings.spread**2 + (settings.angle * distance) ** 2 + min(tangential_variance, MAX_POSITION_VARIANCE)
    )
    track["radial_velocity"] = ux * track["state"][2] + uy * track["state"][3]
    if track["status"] == CONFIRMED:
        rate = max(track["rate"], MIN_EXPECTED_RATE_FRACTION * track["baseline_rate"])
    else:
        rate = TENTATIVE_RATE_FACTOR * track["rate"]
    track["peak_density"] = rate * np.sqrt(track["radial_precision"] * track["tangential_precision"])


@kernel
def _compute_squared_mahalanobis(track: np.void, x: float, y: float) -> float:
    dx = x - track["state"][0]
    dy = y - track["state"][1]
    radial = dx * track["ux"] + dy * track["uy"]
    tangential = dy * track["ux"] - dx * track["uy"]
    return float(radial**2 * track["radial_precision"] + tangential**2 * track["tangential_precision"])


@kernel
def _group_points(  # noqa: C901 (the per-point loop, which is kept free of calls that pass arrays)
    cloud: Float32Array,
    tracks: RecordArray,
    scene: np.void,
    groups: RecordArray,
    labels: Int64Array,
    settings: TrackerSettings,
) -> int:
    """Divide each point among the tracks by likelihood, and cluster the points outside every gate.

    Group i belongs to track i, and the clusters follow. Writes each point's most likely group to `labels`, and returns
    the number of groups.
    """
    track_count: int = scene["track_count"]
    group_count = track_count
    for index in range(track_count):
        _clear_group(groups[index])
    doppler_scale = _estimate_doppler_scale(scene)
    doppler_precision = 1 / settings.doppler_spread**2
    for point in range(len(cloud)):
        x = np.float64(cloud[point, 0])
        y = np.float64(cloud[point, 1])
        z = np.float64(cloud[point, 2])
        doppler = np.float64(cloud[point, settings.doppler_column]) if settings.doppler_column >= 0 else 0.0
        novelty = 1.0 if doppler != 0 else _visit_voxel(x, y, z, scene)
        total_likelihood = 0.0
        max_likelihood = 0.0
        label = UNASSIGNED
        for index in range(track_count):
            track = tracks[index]
            squared_distance = _compute_squared_mahalanobis(track, x, y)
            track.likelihood = 0.0
            if squared_distance < POINT_GATE**2 and track.status != LOST:
                squared_distance += ((z - track.height) / HEIGHT_SPREAD) ** 2
                track.likelihood = track.peak_density * np.exp(-squared_distance / 2)
                if settings.doppler_column >= 0:
                    expected = track.radial_velocity if settings.filter else doppler_scale * track.doppler
                    track.likelihood /= (1 + (doppler_scale * doppler - expected) ** 2 * doppler_precision) ** 2
                total_likelihood += track.likelihood
                if track.likelihood > max_likelihood:
                    max_likelihood = track.likelihood
                    label = index
        if label != UNASSIGNED:
            normalizer = 1 / (total_likelihood + CLUTTER_LIKELIHOOD)
            for index in range(track_count):
                if tracks[index].likelihood > 0:
                    _add_to_group(groups[index], tracks[index].likelihood * normalizer, novelty, x, y, z, doppler)
        else:
            label = track_count
            while label < group_count and not _is_near_group(groups[label], x, y, z):
                label += 1
            if label == MAX_GROUPS:
                label = UNASSIGNED
            else:
                if label == group_count:
                    _clear_group(groups[label])
                    group_count += 1
                _add_to_group(groups[label], 1.0, novelty, x, y, z, doppler)
        labels[point] = label
    for index in range(group_count):
        _normalize_group(groups[index])
    return group_count


@kernel
def _visit_voxel(x: float, y: float, z: float, scene: np.void) -> float:
    """Record that the point's voxel is occupied. Return 0 if it was within VOXEL_TIMEOUT, as for clutter, else 1."""
    i = np.int64(np.floor(x / VOXEL_SIZE))
    j = np.int64(np.floor(y / VOXEL_SIZE))
    k = np.int64(np.floor(z / VOXEL_SIZE))
    key = (i * 2053 + j) * 2081 + k
    slot = ((key * 40503) >> 4) & (len(scene["voxel_keys"]) - 1)
    is_repeated = scene["voxel_keys"][slot] == key and scene["time"] - scene["voxel_times"][slot] < VOXEL_TIMEOUT
    scene["voxel_keys"][slot] = key
    scene["voxel_times"][slot] = scene["time"]
    return 0.0 if is_repeated else 1.0


@kernel
def _clear_group(group: np.void) -> None:
    group["weight"] = 0.0
    group["dynamic_weight"] = 0.0
    group["x"] = 0.0
    group["y"] = 0.0
    group["z"] = 0.0
    group["doppler"] = 0.0
    group["track"] = UNASSIGNED


@kernel
def _add_to_group(group: np.void, weight: float, novelty: float, x: float, y: float, z: float, doppler: float) -> None:
    group["dynamic_weight"] += weight * novelty
    weight *= max(novelty, STATIC_POINT_WEIGHT)
    group["weight"] += weight
    group["x"] += weight * x
    group["y"] += weight * y
    group["z"] += weight * z
    group["doppler"] += weight * doppler


@kernel
def _normalize_group(group: np.void) -> None:
    """Convert the weighted sums to means."""
    normalizer = 1 / max(group["weight"], 1e-300)
    group["x"] *= normalizer
    group["y"] *= normalizer
    group["z"] *= normalizer
    group["doppler"] *= normalizer


@kernel
def _is_near_group(group: np.void, x: float, y: float, z: float) -> bool:
    """Return whether the point is within GROUP_RADIUS of a group that is not yet normalised, with z weighted by 1/3."""
    weight = group["weight"]
    squared_distance = (
        (x * weight - group["x"]) ** 2 + (y * weight - group["y"]) ** 2 + (z * weight - group["z"]) ** 2 / 9
    )
    return bool(squared_distance < (GROUP_RADIUS * weight) ** 2)


@kernel
def _compute_costs(
    tracks: RecordArray,
    track_count: int,
    groups: RecordArray,
    group_count: int,
    costs: Float64Array,
    settings: TrackerSettings,
) -> None:
    """Write each track's cost for each group, followed by `track_count` zeros that represent a missed detection."""
    for index in range(track_count):
        track = tracks[index]
        for column in range(group_count):
            group = groups[column]
            squared_distance = _compute_squared_mahalanobis(track, group.x, group.y)
            costs[index, column] = FORBIDDEN_COST
            if track.status != LOST and group.weight > MIN_GROUP_WEIGHT and squared_distance < GROUP_GATE**2:
                # Large groups take priority over single points, and confirmed tracks over tentative ones.
                reward = np.sqrt(group.weight) * (1.0 if track.status == CONFIRMED else TENTATIVE_REWARD_FACTOR)
                costs[index, column] = -reward / (1 + squared_distance / 4)
        for column in range(group_count, group_count + track_count):
            costs[index, column] = 0.0


@kernel
def _update_tracks(
    tracks: RecordArray,
    scene: np.void,
    groups: RecordArray,
    group_count: int,
    assignment: Int64Array,
    time_step: float,
    settings: TrackerSettings,
) -> None:
    """Correct each track with its assigned group, and update its moving averages."""
    period = settings.period
    rate_gain = 1 - np.exp(-period / RATE_TIME_CONSTANT)
    baseline_gain = 1 - np.exp(-period / BASELINE_RATE_TIME_CONSTANT)
    roam_gain = 1 - np.exp(-time_step / ROAM_TIME_CONSTANT)
    for index in range(scene["track_count"]):
        track = tracks[index]
        track.group = assignment[index] if assignment[index] < group_count else UNASSIGNED
        weight = 0.0
        if track.group != UNASSIGNED:
            group = groups[track.group]
            group.track = index
            # Static clutter must not gain a high rate, or a person would be classified as its ghost.
            weight = group.dynamic_weight if track.status == TENTATIVE else group.weight
            if _is_stationary(track) and _has_passer_by(tracks, scene["track_count"], index):
                track.state[2] = track.state[3] = 0.0
                continue
            _correct_track(track, group, scene, time_step, settings)
            if track.status == TENTATIVE or weight > DETECTION_RATE_FRACTION * track.baseline_rate * period:
                track.age += period
                track.missed_time = 0.0
                track.last_x = track.state[0]
                track.last_y = track.state[1]
                track.speed = np.sqrt(track.state[2] ** 2 + track.state[3] ** 2)
                track.baseline_rate += max(baseline_gain, period / track.age) * (weight / period - track.baseline_rate)
        track.rate += max(rate_gain, period / (track.age + track.missed_time)) * (weight / period - track.rate)
        dx = track.state[0] - track.mean_x
        dy = track.state[1] - track.mean_y
        track.mean_x += roam_gain * dx
        track.mean_y += roam_gain * dy
        track.squared_roam += roam_gain * (dx * dx + dy * dy - track.squared_roam)


@kernel
def _correct_track(track: np.void, group: np.void, scene: np.void, time_step: float, settings: TrackerSettings) -> None:
    """Apply one group as a measurement to the track's state and height, and to the scene's Doppler scale."""
    ux = track["ux"]
    uy = track["uy"]
    weight = group["weight"]
    distance = np.sqrt(group["x"] ** 2 + group["y"] ** 2)
    if track["status"] == CONFIRMED and track["missed_time"] == time_step and time_step < 1.5 * settings.period:
        doppler = (group["doppler"] + track["doppler"]) / 2
        scene["doppler_range_sum"] += doppler * (distance - track["last_range"])
        scene["doppler_squared_sum"] += doppler * doppler * time_step
    track["last_range"] = distance
    track["doppler"] = group["doppler"]
    track["height"] += weight / (weight + 20) * (group["z"] - track["height"])
    if not settings.filter:
        track["state"][0] = group["x"]
        track["state"][1] = group["y"]
        track["covariance"][:] = 0.0
        return
    # The points of a frame are correlated, so their centroid's variance is higher than their count implies.
    radial_variance = settings.position_noise**2 + 2 * settings.spread**2 / weight
    tangential_variance = radial_variance + (settings.angle * track["range"]) ** 2 * (2 / weight + 1 / 6)
    update_state(track, 0, ux, uy, ux * group["x"] + uy * group["y"], radial_variance)
    update_state(track, 0, -uy, ux, ux * group["y"] - uy * group["x"], tangential_variance)
    if settings.doppler_column >= 0 and not _is_stationary(track):
        doppler_variance = settings.doppler_noise**2 + settings.doppler_spread**2 / weight
        update_state(track, 2, ux, uy, _estimate_doppler_scale(scene) * group["doppler"], doppler_variance)


@kernel
def _start_tentative_tracks(
    tracks: RecordArray, scene: np.void, groups: RecordArray, group_count: int, settings: TrackerSettings
) -> None:
    """Start a track at each unassigned group that has more dynamic points than noise produces."""
    min_weight = max(settings.rate * settings.period, 0.9)
    for index in range(group_count):
        group = groups[index]
        if group.track != UNASSIGNED or group.dynamic_weight < min_weight or scene["track_count"] == MAX_TRACKS:
            continue
        group.track = scene["track_count"]
        scene["track_count"] += 1
        track = tracks[group.track]
        track.status = TENTATIVE
        track.id = UNASSIGNED
        track.group = index
        track.state[:] = 0.0
        track.state[0] = track.last_x = track.mean_x = group.x
        track.state[1] = track.last_y = track.mean_y = group.y
        track.covariance[:] = 0.0
        track.covariance[0, 0] = track.covariance[1, 1] = settings.spread**2
        track.covariance[2, 2] = track.covariance[3, 3] = 0.5
        track.height = group.z
        track.rate = track.baseline_rate = group.dynamic_weight / settings.period
        track.age = settings.period
        track.missed_time = 0.0
        track.stationary_time = 0.0
        track.ghost_time = 0.0
        track.duplicate_time = 0.0
        track.evidence = 0.0
        track.speed = 0.0
        track.squared_roam = 0.0
        _update_point_distribution(track, settings)
        _correct_track(track, group, scene, 0.0, settings)


@kernel
def _update_statuses(tracks: RecordArray, scene: np.void, groups: RecordArray, settings: TrackerSettings) -> None:
    """Confirm tentative tracks whose points exceed noise and ghosts, and mark ghosts and duplicates as lost."""
    period = settings.period
    for index in range(scene["track_count"]):
        track = tracks[index]
        if track.status >= LOST:
            continue
        ghost_rate, is_duplicate = _estimate_ghost_rate(tracks, scene["track_count"], index, False, settings)
        if track.status == TENTATIVE:
            dynamic_weight = groups[track.group].dynamic_weight if track.group != UNASSIGNED else 0.0
            track.evidence += dynamic_weight - max(settings.rate, ghost_rate) * period
            if track.evidence < -settings.confirm / 2 or is_duplicate:
                track.status = DELETED
            elif track.evidence >= settings.confirm and track.age > 1.5 * period:
                max_ghost_rate = _estimate_ghost_rate(tracks, scene["track_count"], index, True, settings)[0]
                if track.rate > max_ghost_rate or track.age > MIN_OBSERVATION_TIME:
                    _confirm_track(tracks, scene, groups, index, settings)
        elif track.missed_time == 0:
            is_weak = track.baseline_rate < ghost_rate if _is_stationary(track) else track.rate < ghost_rate / 2
            track.ghost_time = max(track.ghost_time + (period if is_weak else -period), 0.0)
            track.duplicate_time = track.duplicate_time + period if is_duplicate else 0.0
            is_ghost = track.ghost_time > min(GHOST_TIMEOUT, track.age / 2)
            if is_ghost or track.duplicate_time > min(DUPLICATE_TIMEOUT, track.age / 2):
                track.status = LOST


@kernel
def _estimate_ghost_rate(
    tracks: RecordArray, track_count: int, index: int, ignore_speed: bool, settings: TrackerSettings
) -> tuple[float, bool]:
    """Return the point rate that another track's multipath ghost could have here, and whether this is a duplicate.

    A ghost has a longer range than its source, and a similar radial velocity. `ignore_speed` gives an upper bound,
    for a track whose speed is not yet reliable.
    """
    track = tracks[index]
    max_rate = 0.0
    is_duplicate = False
    for other in range(track_count):
        source = tracks[other]
        if other == index or source.status >= LOST:
            continue
        squared_distance = (source.state[0] - track.state[0]) ** 2 + (source.state[1] - track.state[1]) ** 2
        if squared_distance < DUPLICATE_RADIUS**2 and source.status == CONFIRMED:
            is_source_older = source.age > track.age or (source.age == track.age and other < index)
            is_duplicate |= track.status == TENTATIVE or is_source_older
        # The ghost of a walking person is rarely motionless.
        speed_ratio = (track.speed + MIN_MOVING_SPEED) / max(source.speed, MIN_MOVING_SPEED)
        similarity = min(1.0, max(settings.still_ghost, speed_ratio))
        if _is_stationary(track) and source.squared_roam > STATIONARY_RADIUS**2:
            similarity = settings.still_ghost
        if ignore_speed:
            similarity = 1.0
        if squared_distance < LIMB_RADIUS**2:
            max_rate = max(max_rate, similarity * source.rate)
        elif source.range < track.range + GHOST_RANGE_MARGIN:
            velocity_mismatch = (source.radial_velocity - track.radial_velocity) / GHOST_SPEED_SCALE
            max_rate = max(max_rate, similarity * source.rate / (1 + velocity_mismatch**2))
    return settings.ghost * max_rate, is_duplicate


@kernel
def _confirm_track(
    tracks: RecordArray, scene: np.void, groups: RecordArray, index: int, settings: TrackerSettings
) -> None:
    """Confirm a track, with the ID of the nearest lost or unreliable track within walking distance, or a new ID."""
    track = tracks[index]
    predecessor = UNASSIGNED
    min_cost = np.inf
    for other_index in range(scene["track_count"]):
        other = tracks[other_index]
        distance = np.sqrt((other.last_x - track.state[0]) ** 2 + (other.last_y - track.state[1]) ** 2)
        depleted_rate = DEPLETED_RATE_FRACTION * other.baseline_rate
        is_depleted = other.rate < depleted_rate and other.speed > MAX_STILL_SPEED
        # A person who accelerates from rest leaves the old track behind, with few points or none.
        remaining_weight = groups[other.group].weight if other.group != UNASSIGNED else 0.0
        is_abandoned = distance < LIMB_RADIUS and remaining_weight < depleted_rate * settings.period
        is_unreliable = is_depleted or is_abandoned or other.duplicate_time > 0 or other.ghost_time > 0
        if other.status == LOST or (other.status == CONFIRMED and is_unreliable):
            cost = distance - min(other.age, 3.0) / 10
            if distance < REIDENTIFICATION_RADIUS + WALKING_SPEED * other.missed_time and cost < min_cost:
                predecessor = other_index
                min_cost = cost
    track.status = CONFIRMED
    if predecessor == UNASSIGNED:
        track.id = scene["next_id"]
        scene["next_id"] += 1
    else:
        track.id = tracks[predecessor].id
        track.age += tracks[predecessor].age
        tracks[predecessor].status = DELETED
        if track.speed > MAX_STILL_SPEED:
            track.squared_roam = max(track.squared_roam, tracks[predecessor].squared_roam)


@kernel
def _assign_points(
    cloud: Float32Array,
    tracks: RecordArray,
    track_count: int,
    groups: RecordArray,
    labels: Int64Array,
    settings: TrackerSettings,
) -> None:
    """Replace each point's group in `labels` with a track ID.

    A track follows the torso, so other points within `reach` go to the nearest confirmed track, as its limbs.
    """
    for point in range(len(labels)):
        owner = groups[labels[point]].track if labels[point] != UNASSIGNED else UNASSIGNED
        if owner == UNASSIGNED or tracks[owner].status != CONFIRMED:
            owner = UNASSIGNED
            min_squared_distance = settings.reach**2
            for index in range(track_count):
                track = tracks[index]
                squared_distance = (cloud[point, 0] - track.state[0]) ** 2 + (cloud[point, 1] - track.state[1]) ** 2
                if squared_distance < min_squared_distance and track.status == CONFIRMED:
                    owner = index
                    min_squared_distance = squared_distance
        is_kept = owner != UNASSIGNED and tracks[owner].squared_roam <= settings.roam**2
        labels[point] = tracks[owner].id if is_kept else UNASSIGNED


@kernel
def _write_rows(tracks: RecordArray, track_count: int, frame: int, rows: RecordArray, row_count: int) -> int:
    """Append a row per confirmed track, and return the new row count."""
    for index in range(track_count):
        track = tracks[index]
        if track.status == CONFIRMED:
            row = rows[row_count]
            row.frame = frame
            row.track = track.id
            row.roam = np.sqrt(track.squared_roam)
            row.seen = track.missed_time == 0
            # Only a track that was confirmed in this frame still has evidence.
            row.new = track.evidence > 0
            track.evidence = 0.0
            for axis in range(4):
                row.state[axis] = track.state[axis]
                for other in range(4):
                    row.covariance[axis, other] = track.covariance[axis, other]
            row_count += 1
    return row_count
