"""The figure of `millitune track`: a recording's tracks, from above and over time."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pipelines.core.ragged import select_evenly
from pipelines.inference.tracks import TrackedRecording
from studies.report.figures.colors import FAINT_COLOR, MUTED_COLOR, SERIES_COLORS, get_series_color
from studies.report.figures.files import write_png
from studies.report.figures.fonts import escape_missing_glyphs
from studies.report.text import format_count

DPI = 110
MAX_DRAWN_POINTS = 20_000
MAX_DRAWN_TRACKS = 50


def write_track_figures(recordings: Mapping[Path, TrackedRecording]) -> list[Path]:
    """Write each recording's figure as a PNG file at its path."""
    return [write_png(draw_tracks(tracked), path, DPI) for path, tracked in recordings.items()]


def draw_tracks(tracked: TrackedRecording) -> Figure:
    figure = Figure((13, 5.5), layout="constrained")
    panels = figure.subplot_mosaic([["top", "x"], ["top", "y"]], width_ratios=[1, 1.7])
    _draw_points(panels, tracked)
    track_ids, row_counts = np.unique(tracked.rows["track"], return_counts=True)
    longest_track_ids = track_ids[np.argsort(-row_counts, kind="stable")[:MAX_DRAWN_TRACKS]]
    for rank, track_id in enumerate(longest_track_ids):
        _draw_track(panels, tracked, track_id, rank)

    has_times = tracked.recording.times is not None
    panels["top"].set(xlabel="x (m)", ylabel="y (m)", title="Top view")
    panels["top"].set_aspect("equal", adjustable="datalim")
    panels["x"].set(ylabel="x (m)", title="Position over time")
    panels["y"].set(ylabel="y (m)", xlabel="time (s)" if has_times else "time (s), assuming 10 frames per second")
    figure.legend(loc="outside right upper", frameon=False)
    title = f"{escape_missing_glyphs(tracked.name)}: {format_count(len(track_ids), 'track')}"
    figure.suptitle(title, fontweight="bold", parse_math=False)
    figure.supxlabel("Grey: radar points. Dotted: the track coasts without points.", fontsize=9, color=MUTED_COLOR)
    return figure


def _draw_points(panels: Mapping[str, Axes], tracked: TrackedRecording) -> None:
    cloud = tracked.recording.cloud(0)
    indices = select_evenly(len(cloud), MAX_DRAWN_POINTS)
    x, y = cloud[indices, :2].T
    times = np.repeat(tracked.times, tracked.recording.get_frame_sizes())[indices]
    for name, horizontal, vertical in (("top", x, y), ("x", times, x), ("y", times, y)):
        panels[name].scatter(horizontal, vertical, s=3, color=FAINT_COLOR, linewidths=0)
    panels["top"].plot(0, 0, "^", color="black", label="radar")


def _draw_track(panels: Mapping[str, Axes], tracked: TrackedRecording, track_id: int, rank: int) -> None:
    rows = tracked.rows[tracked.rows["track"] == track_id]
    color = get_series_color(rank)
    label = f"track {track_id}" if rank < len(SERIES_COLORS) else None
    columns = np.column_stack([rows["state"][:, :2], tracked.times[rows["frame"]], rows["seen"]])
    # A row of NaN breaks the line where the track was lost.
    x, y, times, is_measured = np.insert(columns, np.flatnonzero(rows["new"]), np.nan, axis=0).T
    panels["top"].plot(x, y, color=color, linewidth=1.2, label=label)
    for name, positions in (("x", x), ("y", y)):
        panels[name].plot(times, positions, ":", color=color, linewidth=1.2)
        panels[name].plot(times, np.where(is_measured == 1, positions, np.nan), color=color, linewidth=1.8)
