"""Step 5 (`km`): a constant-velocity Kalman filter along each track, with one step per segment.

The state is (x, y, vx, vy) and the observation is (x, y), with Q = q·I, R = r·I and P₀ = p·I. The two axes are
independent and share one covariance [[a, b], [b, c]] of position and velocity, so the kernel updates three scalars:

    predict   a, b, c ← a + 2b + c + q, b + c, c + q
    update    s = a + r, gain = (a, b) / s, and a, b, c ← a·r/s, b·r/s, c − b²/s
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pipelines.core.kernels import kernel
from pipelines.core.parameters import parameter
from pipelines.core.segments import Segments
from pipelines.core.types import BoolArray, Float32Array, Float64Array, Int32Array, Int64Array
from pipelines.stages.association import UNMATCHED, has_tracks
from pipelines.stages.base import Stage
from pipelines.stages.cluster import Clusters

if TYPE_CHECKING:
    from filterpy.kalman import KalmanFilter

NOISE_PARAMETERS = ("kalman.q", "kalman.r", "kalman.p")
VARIANCE_LIMITS = (1e-15, 1e9)


class Kalman(Stage):
    """A Kalman filter estimates the trajectory and drops the points far from it."""

    name = "km"
    prefix = "kalman"

    # Accuracy is insensitive to these three, so they are fitted by maximum likelihood and have no search range.
    q: float = parameter(
        29.41, None, "Process noise. Higher values follow each centroid more closely.", limits=VARIANCE_LIMITS
    )
    r: float = parameter(0.081, None, "Measurement noise. Higher values smooth more.", limits=VARIANCE_LIMITS)
    p: float = parameter(
        14.64, None, "Initial variance. Higher values take the first step as the velocity.", limits=VARIANCE_LIMITS
    )
    radius: float = parameter(
        2.0,
        (0.3, 5.0),
        "Without `ds`, the radius in metres around the filtered position in which points are kept.",
        limits=(1e-4, 1e6),
        log=True,
    )

    @classmethod
    def get_dependencies(cls, combination: Collection[str]) -> tuple[str, ...]:
        return "segments", "gate", *NOISE_PARAMETERS, "select" if has_tracks(combination) else "kalman.radius"

    def get_noise_values(self) -> dict[str, float]:
        """Return q, r and p by dotted name."""
        return dict(zip(NOISE_PARAMETERS, (self.q, self.r, self.p), strict=True))


@dataclass(frozen=True, eq=False)
class StateEstimates:
    """The filter's output, with one row per cluster. Predictions and variances are NaN for a track's first cluster."""

    previous: Int64Array
    """(clusters,): each cluster's predecessor after gating, or UNMATCHED."""
    predicted: Float64Array
    """(clusters, 2): the prior x, y."""
    states: Float64Array
    """(clusters, 4): the posterior x, y, vx, vy."""
    variances: Float64Array
    """(clusters,): the innovation variance, which is the same on both axes."""

    def compute_squared_errors(self, centroids: Float64Array) -> Float64Array:
        """Return the squared distance in x and y from each prediction to its centroid."""
        return (self.predicted[:, 0] - centroids[:, 0]) ** 2 + (self.predicted[:, 1] - centroids[:, 1]) ** 2


def kalman_filter(kalman: Kalman, x: float, y: float) -> KalmanFilter:
    """Create the `km` stage's filter as a FilterPy object.

    Its state is (x, y, vx, vy), and its time step is one segment. Call `predict()` and then `update((x, y))` once per
    segment. Unlike the stage, it applies no gate.

    Args:
        kalman: The variances q, r and p, such as `pipeline.config.kalman`.
        x: The initial x in metres.
        y: The initial y in metres.

    Returns:
        A `filterpy.kalman.KalmanFilter` at (x, y), with zero velocity.

    Example:
        >>> import millitune
        >>> tracker = kalman_filter(millitune.Pipeline().config.kalman, x=0.0, y=2.0)
        >>> tracker.predict()
        >>> tracker.update((0.5, 2.0))
        >>> tracker.x[:2].round(2).tolist()
        [0.5, 2.0]
    """
    from filterpy.kalman import KalmanFilter

    result = KalmanFilter(dim_x=4, dim_z=2)
    result.x = np.array([x, y, 0.0, 0.0])
    result.F = np.eye(4) + np.eye(4, k=2)
    result.H = np.eye(2, 4)
    result.Q = kalman.q * np.eye(4)
    result.R = kalman.r * np.eye(2)
    result.P = kalman.p * np.eye(4)
    return result


def run_filter(centroids: Float64Array, previous: Int64Array, kalman: Kalman, gate: float = np.inf) -> StateEstimates:
    """Filter along the links in `previous`. A centroid farther than `gate` from its prediction starts a new track."""
    return StateEstimates(
        *_filter_centroids(centroids, previous, float(kalman.q), float(kalman.r), float(kalman.p), float(gate))
    )


def predict_last_centroid(centroids: Float64Array, previous: Int64Array) -> StateEstimates:
    """Predict each cluster's position as its predecessor's centroid, for combinations without the filter."""
    predicted = np.where((previous == UNMATCHED)[:, None], np.nan, centroids[previous, :2])
    states = np.zeros((len(centroids), 4))
    states[:, :2] = centroids[:, :2]
    return StateEstimates(previous, predicted, states, np.full(len(centroids), np.nan))


def mask_points_near_estimates(
    estimates: StateEstimates, clusters: Clusters, segments: Segments, radius: float
) -> BoolArray:
    """Return the aligned mask of clustered points within `radius`, in x and y, of their cluster's filtered position."""
    return _mask_points_near_states(
        segments.points,
        segments.first_rows,
        segments.offsets,
        clusters.labels,
        clusters.offsets,
        estimates.states,
        radius,
    )


@kernel
def _filter_centroids(
    centroids: Float64Array, previous: Int64Array, q: float, r: float, p: float, gate: float
) -> tuple[Int64Array, Float64Array, Float64Array, Float64Array]:
    """Return the fields of StateEstimates. The symbols are those of the module docstring."""
    cluster_count = len(centroids)
    gated_previous = previous.copy()
    variances = np.full(cluster_count, np.nan)
    predicted = np.full((cluster_count, 2), np.nan)
    states = np.zeros((cluster_count, 4))
    covariances = np.empty((cluster_count, 3))
    for cluster in range(cluster_count):
        predecessor = previous[cluster]
        if predecessor != UNMATCHED:
            vx = states[predecessor, 2]
            vy = states[predecessor, 3]
            x = states[predecessor, 0] + vx
            y = states[predecessor, 1] + vy
            dx = centroids[cluster, 0] - x
            dy = centroids[cluster, 1] - y
            if dx * dx + dy * dy <= gate * gate:
                a = covariances[predecessor, 0]
                b = covariances[predecessor, 1]
                c = covariances[predecessor, 2]
                a = a + 2 * b + c + q
                b = b + c
                c = c + q
                s = a + r
                predicted[cluster, 0] = x
                predicted[cluster, 1] = y
                variances[cluster] = s
                states[cluster, 0] = x + a / s * dx
                states[cluster, 1] = y + a / s * dy
                states[cluster, 2] = vx + b / s * dx
                states[cluster, 3] = vy + b / s * dy
                covariances[cluster, 0] = a / s * r
                covariances[cluster, 1] = b / s * r
                covariances[cluster, 2] = c - b / s * b
                continue
        gated_previous[cluster] = UNMATCHED
        states[cluster, 0] = centroids[cluster, 0]
        states[cluster, 1] = centroids[cluster, 1]
        covariances[cluster, 0] = p
        covariances[cluster, 1] = 0.0
        covariances[cluster, 2] = p
    return gated_previous, predicted, states, variances


@kernel
def _mask_points_near_states(
    points: Float32Array,
    first_rows: Int64Array,
    offsets: Int64Array,
    labels: Int32Array,
    cluster_offsets: Int64Array,
    states: Float64Array,
    radius: float,
) -> BoolArray:
    keep = np.zeros(len(labels), np.bool_)
    for segment in range(len(first_rows)):
        cloud = points[first_rows[segment] :]
        start = offsets[segment]
        for point in range(offsets[segment + 1] - start):
            if labels[start + point] >= 0:
                cluster = cluster_offsets[segment] + labels[start + point]
                dx = cloud[point, 0] - states[cluster, 0]
                dy = cloud[point, 1] - states[cluster, 1]
                keep[start + point] = dx**2 + dy**2 <= radius * radius
    return keep
