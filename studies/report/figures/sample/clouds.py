"""Figures 3 and 8: the point cloud, in a top view and a front view."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pipelines.core.types import FloatArray
from pipelines.stages.cluster import NOISE
from studies.report.figures.colors import FAINT_COLOR, SERIES_COLORS, get_series_color
from studies.report.figures.sample.canvas import (
    MAX_DRAWN_SEGMENTS,
    PROJECTIONS,
    TOP_VIEW,
    Projection,
    configure_spatial_axes,
    create_figure,
    draw_anchor,
    draw_points,
    format_truncation,
)
from studies.report.text import format_count
from studies.sample_trace import SampleTrace

PANEL_INCHES = 2.7


def draw_clusters(trace: SampleTrace) -> Figure:
    segment_count = min(trace.segment_count, MAX_DRAWN_SEGMENTS)
    truncation = format_truncation(segment_count, trace.segment_count, "segments")
    figure, columns = _create_panels(trace, f"Clusters in each segment{truncation}, with noise in black", segment_count)
    for segment, panels in enumerate(columns):
        is_in_segment = trace.point_segment_indices == segment
        points = trace.segmented_points[is_in_segment]
        labels = trace.clusters.labels[is_in_segment]
        is_noise = labels == NOISE
        cluster_count = int(labels.max(initial=NOISE)) + 1
        summary = f"{format_count(cluster_count, 'cluster')}, {is_noise.sum():,} of {len(points):,} noise"
        panels[TOP_VIEW].set_title(f"segment {segment}\n{summary}", fontsize=10)
        colors = [get_series_color(label) for label in labels[~is_noise].tolist()]
        for projection, axes in panels.items():
            draw_points(axes, points[is_noise], projection, "black", size=6)
            draw_points(axes, points[~is_noise], projection, colors, size=12)
    return figure


def draw_before_and_after(trace: SampleTrace) -> Figure:
    clouds = _collect_clouds(trace)
    title = "Before and after, with the other points in grey"
    if trace.anchor is not None:
        title += " and a star at the median keypoint"
    figure, columns = _create_panels(trace, title, len(clouds))
    for (name, points), panels in zip(clouds.items(), columns, strict=True):
        panels[TOP_VIEW].set_title(f"{name}\n{format_count(len(points), 'point')}", fontsize=10)
        draw_anchor(panels[TOP_VIEW], trace)
        for projection, axes in panels.items():
            draw_points(axes, trace.raw_points, projection, FAINT_COLOR)
            draw_points(axes, points, projection, SERIES_COLORS[0])
    return figure


def _collect_clouds(trace: SampleTrace) -> dict[str, FloatArray]:
    """Return the points that remain after each step, by panel title."""
    clouds = {"raw": trace.raw_points}
    if len(trace.segmented_points) < len(trace.raw_points):
        clouds["before segmentation"] = trace.segmented_points
    if trace.pipeline.stages.selects_track:
        clouds["in a cluster"] = trace.segmented_points[trace.clusters.labels != NOISE]
        if len(trace.track_sizes):
            track_id = np.argmax(trace.track_sizes)
            clouds[f"largest track ({track_id})"] = trace.segmented_points[trace.point_track_ids == track_id]
    clouds["kept"] = trace.raw_points[trace.output.keep]
    return clouds


def _create_panels(trace: SampleTrace, title: str, column_count: int) -> tuple[Figure, list[dict[Projection, Axes]]]:
    """Return a figure, and the axes of each of its columns."""
    figure = create_figure(trace, title, PANEL_INCHES * column_count + 0.7, 2 * PANEL_INCHES + 1.3)
    grid = figure.subplots(len(PROJECTIONS), column_count, squeeze=False)
    columns = [dict(zip(PROJECTIONS, column, strict=True)) for column in grid.T]
    for panels in columns:
        for projection, axes in panels.items():
            configure_spatial_axes(axes, trace, projection)
            axes.label_outer()
    return figure, columns
