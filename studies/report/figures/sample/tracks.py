"""Figure 5 and Table 1: the tracks, and the statistics by which one is selected."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from studies.report.figures.colors import FAINT_COLOR
from studies.report.figures.sample.canvas import (
    TOP_VIEW,
    DrawnTrack,
    add_side_legend,
    configure_segment_axes,
    configure_spatial_axes,
    create_figure,
    draw_anchor,
    draw_no_clusters_placeholder,
    draw_points,
    format_truncation,
    list_drawn_tracks,
)
from studies.sample_trace import SampleTrace

HEADER_COLOR = "#f2f6fa"


def draw_track_paths(trace: SampleTrace) -> Figure:
    tracks = list_drawn_tracks(trace)
    if not tracks:
        return draw_no_clusters_placeholder(trace, "Tracks")
    figure = create_figure(trace, _format_title(trace, tracks), 12, 5)
    path_axes, timeline_axes = figure.subplots(1, 2)
    _draw_paths(path_axes, trace, tracks)
    _draw_timeline(timeline_axes, trace, tracks)
    add_side_legend(timeline_axes, path_axes)
    return figure


def draw_track_table(trace: SampleTrace) -> Figure:
    tracks = list_drawn_tracks(trace)
    if not tracks:
        return draw_no_clusters_placeholder(trace, "Tracks")
    rows = [_build_table_row(trace, track) for track in tracks]
    header = list(rows[0])
    title = f"{_format_title(trace, tracks)}, with select.rule={trace.pipeline.config.select.rule}"
    figure = create_figure(trace, title, 10, 1.4 + 0.32 * len(rows))
    axes = figure.subplots()
    axes.set_axis_off()
    table = axes.table([list(row.values()) for row in rows], colLabels=header, cellLoc="center", bbox=Bbox.unit())
    table.auto_set_font_size(False)
    table.auto_set_column_width(range(len(header)))
    is_row_bold = [True, *(track.is_selected for track in tracks)]
    for (row_index, _), cell in table.get_celld().items():
        cell.set(edgecolor=FAINT_COLOR, facecolor="white" if row_index else HEADER_COLOR)
        cell.set_text_props(fontweight="bold" if is_row_bold[row_index] else "normal")
    return figure


def _format_title(trace: SampleTrace, tracks: Sequence[DrawnTrack]) -> str:
    return "Tracks" + format_truncation(len(tracks), len(trace.track_sizes), "tracks: the selected and the largest")


def _draw_paths(axes: Axes, trace: SampleTrace, tracks: Sequence[DrawnTrack]) -> None:
    configure_spatial_axes(axes, trace, TOP_VIEW)
    axes.set_title("Points and centroid paths", fontsize=10)
    draw_points(axes, trace.segmented_points, TOP_VIEW, FAINT_COLOR, size=6)
    for track in tracks:
        points = trace.segmented_points[trace.point_track_ids == track.track_id]
        draw_points(axes, points, TOP_VIEW, track.color, alpha=0.4)
        x, y = trace.clusters.centroids[track.cluster_indices, :2].T
        axes.plot(x, y, "o-", color=track.color, ms=5, mec="black", mew=0.5, label=track.label)
    draw_anchor(axes, trace)


def _draw_timeline(axes: Axes, trace: SampleTrace, tracks: Sequence[DrawnTrack]) -> None:
    configure_segment_axes(axes, trace, "track")
    axes.set_title("Lifetime. Marker area shows the point count", fontsize=10)
    marker_areas = 10 + 400 * trace.clusters.sizes / trace.clusters.sizes.max()
    for row, track in enumerate(tracks):
        rows = np.full(len(track.segment_indices), row)
        axes.plot(track.segment_indices, rows, color=track.color)
        axes.scatter(track.segment_indices, rows, marker_areas[track.cluster_indices], color=track.color)
    axes.set_yticks(range(len(tracks)), [str(track.track_id) for track in tracks])
    axes.set(ylim=(len(tracks) - 0.5, -0.5), box_aspect=1)


def _build_table_row(trace: SampleTrace, track: DrawnTrack) -> dict[str, str]:
    segments = track.segment_indices
    position = trace.tracks.positions[track.track_id]
    rmse = trace.tracks.rmse[track.track_id]
    row = {
        "track": str(track.track_id),
        "segments": f"{segments[0]} to {segments[-1]}" if len(segments) > 1 else str(segments[0]),
        "points": f"{trace.track_sizes[track.track_id]:,.0f}",
        "x, y (m)": f"{position[0]:.2f}, {position[1]:.2f}",
        "RMSE (m)": f"{rmse:.4f}" if np.isfinite(rmse) else "no prediction",
    }
    if trace.anchor is not None:
        row["to keypoints (m)"] = f"{np.linalg.norm(position - trace.anchor):.4f}"
    row["selected"] = "yes" if track.is_selected else ""
    return row
