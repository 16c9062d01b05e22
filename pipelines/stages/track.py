"""The `track` stage: multi-person tracking over an entire recording."""

from dataclasses import dataclass

import numpy as np

from pipelines.core.parameters import parameter
from pipelines.core.ragged import Windows
from pipelines.core.types import Float64Array, IntArray
from pipelines.data.sequences import get_frame_period
from pipelines.stages.base import DROPPED, Stage, StageOutput
from pipelines.stages.tracking.kernel import MAX_TRACKS, run_tracker
from pipelines.stages.tracking.state import SCENE_DTYPE, TRACK_DTYPE, RecordArray, TrackerSettings

UNLIMITED_ROAM = 1000.0
MIN_LEARNED_ROAM = 0.35
ROAM_MARGIN_FACTOR = 3.0
SEARCHED_BY_ACCURACY = ("reach", "confirm")
UNIT_NOISE = np.array([[1 / 3, 1 / 2], [1 / 2, 1.0]])
"""FilterPy's continuous white noise for position and velocity on one axis, over one second."""
SPREAD_LIMITS = (1e-3, 100)
DURATION_LIMITS = (0, 1e6)


@dataclass(frozen=True, eq=False, kw_only=True)
class TrackOutput(StageOutput):
    rows: RecordArray
    """A ROW_DTYPE record per confirmed track and frame. Frames count from the start of the window."""


class Track(Stage):
    """A tracker follows each person through the recording, and drops noise, multipath ghosts and passers-by."""

    name = prefix = "track"
    scope = "recording"
    optional = True
    tracks_people = True

    spread: float = parameter(
        0.11,
        (0.06, 0.3),
        "Standard deviation of a torso's points, in metres. Higher values merge adjacent people.",
        limits=SPREAD_LIMITS,
        log=True,
    )
    angle: float = parameter(0.02, (0.005, 0.08), "The radar's azimuth error, in radians.", limits=(0, 1), log=True)
    doppler_spread: float = parameter(
        1.1,
        (0.3, 2.5),
        "Standard deviation of Doppler over a body, in m/s. Higher values give each point less weight.",
        limits=SPREAD_LIMITS,
        log=True,
    )
    acceleration: float = parameter(
        0.32, (0.08, 2.0), "Process noise, in m²/s³. Higher values follow sharper turns.", limits=(1e-6, 1e3), log=True
    )
    position_noise: float = parameter(
        0.04,
        (0.015, 0.2),
        "Measurement noise of a body's centroid, in metres. Higher values smooth more.",
        limits=SPREAD_LIMITS,
        log=True,
    )
    doppler_noise: float = parameter(
        0.34,
        (0.1, 1.0),
        "Measurement noise of a body's mean Doppler, in m/s. Higher values give it less weight.",
        limits=SPREAD_LIMITS,
        log=True,
    )
    confirm: float = parameter(
        18.0,
        (5.0, 50.0),
        "Points in excess of noise that confirm a track. Higher values confirm later, with fewer false tracks.",
        limits=(0.1, 1e6),
        log=True,
    )
    rate: float = parameter(
        11.0, (3.0, 60.0), "Points per second that noise can produce at one position.", limits=(0, 1e6), log=True
    )
    ghost: float = parameter(
        0.4, (0.15, 0.7), "Maximum point rate of a multipath ghost, as a fraction of its source's.", limits=(0, 1)
    )
    still_ghost: float = parameter(0.6, (0.1, 1.0), "Multiplies track.ghost for a motionless ghost.", limits=(0, 1))
    coast: float = parameter(
        1.1, (0.3, 3.0), "Seconds that a moving track lasts without detections.", limits=DURATION_LIMITS, log=True
    )
    linger: float = parameter(
        10.0, None, "Seconds that a stationary track lasts without detections.", limits=DURATION_LIMITS
    )
    memory: float = parameter(8.0, None, "Seconds in which a lost person can regain their ID.", limits=DURATION_LIMITS)
    reach: float = parameter(
        0.9, (0.3, 1.5), "Radius in metres in which unassigned points join a track, as limbs.", limits=(0, 100)
    )
    roam: float | None = parameter(
        None,
        None,
        "A track farther than this from its mean position, in metres, is a passer-by, whose points are dropped.",
        limits=(0, UNLIMITED_ROAM),
    )
    hungarian: bool = parameter(True, None, "Assign groups to tracks at minimum total cost instead of greedily.")
    filter: bool = parameter(True, None, "Predict with the Kalman filter instead of the last position.")
    doppler: bool = parameter(True, None, "Use Doppler if the data has it.")

    def __init__(self, **values: object) -> None:
        super().__init__(**values)
        self._tracks = np.zeros(MAX_TRACKS, TRACK_DTYPE)
        self._scene = np.zeros(1, SCENE_DTYPE)
        self._last_time: float | None = None

    @classmethod
    def get_search_ranges(cls, windows: Windows) -> dict[str, tuple[float, ...]]:
        """Return the ranges for a search by accuracy, which is insensitive to the rest. Those are searched by IDF1."""
        ranges = super().get_search_ranges(windows)
        return {name: bounds for name, bounds in ranges.items() if name in SEARCHED_BY_ACCURACY}

    def fit(self, windows: Windows, labels: IntArray) -> None:
        """Set `roam` to a multiple of the largest per-class median: a person who moves farther performs no class."""
        self.roam = UNLIMITED_ROAM
        classes = np.unique(labels)
        if len(classes) <= 1:
            return
        values = {name: getattr(self, name) for name in self.parameters}
        outputs = (Track(**values).mark(windows[index : index + 1]) for index in range(len(windows)))
        roams = np.array([output.rows["roam"].max(initial=0) for output in outputs])
        max_median = max(np.median(roams[labels == label]) for label in classes)
        self.roam = round(float(np.clip(ROAM_MARGIN_FACTOR * max_median, MIN_LEARNED_ROAM, UNLIMITED_ROAM)), 2)

    def mark(self, windows: Windows) -> TrackOutput:
        first_frame = windows.starts[0]
        stop_frame = first_frame + windows.lengths[0]
        track_ids, rows = run_tracker(
            windows.points,
            windows.offsets[first_frame : stop_frame + 1],
            self._advance_clock(windows, first_frame, stop_frame),
            self._tracks,
            self._scene,
            UNIT_NOISE,
            self._build_settings(windows),
        )
        return TrackOutput(track_ids != DROPPED, track_ids, rows=rows)

    def _advance_clock(self, windows: Windows, first_frame: int, stop_frame: int) -> Float64Array:
        """Return the seconds that elapse before each frame, continuing from the previous call."""
        period = get_frame_period(windows)
        time_steps = np.full(stop_frame - first_frame, period)
        if windows.times is not None:
            times = windows.times[first_frame:stop_frame]
            time_steps[1:] = times[1:] - times[:-1]
            if self._last_time is not None:
                time_steps[0] = times[0] - self._last_time
            # A timestamp that decreases gives no duration.
            time_steps[time_steps < 0] = period
            self._last_time = times[-1]
        return time_steps

    def _build_settings(self, windows: Windows) -> TrackerSettings:
        uses_doppler = self.doppler and "doppler" in windows.channels
        # An int in place of a float would make Numba compile another specialisation.
        return TrackerSettings(
            spread=float(self.spread),
            angle=float(self.angle),
            doppler_spread=float(self.doppler_spread),
            acceleration=float(self.acceleration),
            position_noise=float(self.position_noise),
            doppler_noise=float(self.doppler_noise),
            confirm=float(self.confirm),
            rate=float(self.rate),
            ghost=float(self.ghost),
            still_ghost=float(self.still_ghost),
            coast=float(self.coast),
            linger=float(self.linger),
            memory=float(self.memory),
            reach=float(self.reach),
            roam=UNLIMITED_ROAM if self.roam is None else float(self.roam),
            hungarian=bool(self.hungarian),
            filter=bool(self.filter),
            period=get_frame_period(windows),
            doppler_column=windows.channels.index("doppler") if uses_doppler else -1,
        )
