"""The `static` stage: static clutter removal within one window."""

import numpy as np

from pipelines.core.kernels import kernel
from pipelines.core.motion import MOTION_VOXEL, find_densest_columns, mark_moving_points
from pipelines.core.parameters import parameter
from pipelines.core.ragged import Windows
from pipelines.core.types import BoolArray, Float32Array, FloatArray, Int64Array, ParameterValues
from pipelines.stages.base import Stage, StageOutput

MIN_MOVING_POINTS_PER_FRAME = 1.0
"""At the body's position. With fewer, a motionless person is indistinguishable from clutter, so all points are kept."""
DEFAULTS_BEFORE_FORMAT_3: ParameterValues = {"static.spare": 0}
"""The values with which the models in older exports and results were trained."""


class Static(Stage):
    """Drops points that recur in the same voxel, such as returns from furniture, unless they may be the person."""

    name = prefix = "static"
    optional = True
    version = 2

    voxel: float = parameter(
        MOTION_VOXEL, (0.02, 0.15), "Voxel edge in metres. Higher values drop more points.", limits=(1e-3, 10), log=True
    )
    frames: int = parameter(
        2,
        (1, 8),
        "A voxel that is occupied in more frames of a window is static. Higher values keep more points.",
        limits=(1, 10_000),
        log=True,
    )
    spare: float = parameter(
        0.5, None, "Radius in metres around the moving body in which all points stay. 0 disables it.", limits=(0, 100)
    )

    def mark(self, windows: Windows) -> StageOutput:
        keep = mark_moving_points(windows, self.voxel, self.frames)
        if self.spare:
            bodies = find_densest_columns(windows, keep)
            radii = np.where(bodies[:, 2] < MIN_MOVING_POINTS_PER_FRAME * windows.lengths, np.inf, self.spare)
            _keep_points_near_body(windows.points, windows.first_rows, windows.aligned_offsets, bodies, radii, keep)
        return StageOutput(keep)


@kernel
def _keep_points_near_body(
    points: Float32Array,
    first_rows: Int64Array,
    offsets: Int64Array,
    bodies: FloatArray,
    radii: FloatArray,
    keep: BoolArray,
) -> None:
    """Set `keep` in place for the points within each window's radius of its body, in x and y."""
    for window in range(len(first_rows)):
        cloud = points[first_rows[window] :]
        window_keep = keep[offsets[window] : offsets[window + 1]]
        x = bodies[window, 0]
        y = bodies[window, 1]
        squared_radius = radii[window] ** 2
        for point in range(len(window_keep)):
            # The negated comparison keeps every point if the body's position is NaN.
            window_keep[point] |= not (cloud[point, 0] - x) ** 2 + (cloud[point, 1] - y) ** 2 > squared_radius
