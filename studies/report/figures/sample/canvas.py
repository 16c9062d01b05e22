"""The layout, axes and track styles that the figures of a sample share."""

from collections.abc import Sequence
from dataclasses import dataclass
from textwrap import fill
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import MaxNLocator

from pipelines.core.types import FloatArray, IntArray
from studies.report.figures.colors import MUTED_COLOR, SERIES_COLORS
from studies.report.figures.fonts import escape_missing_glyphs
from studies.sample_trace import SampleTrace

MAX_DRAWN_SEGMENTS = 10
MAX_DRAWN_TRACKS = len(SERIES_COLORS)
MIN_WIDTH_INCHES = 8.0
CAPTION_CHARACTERS_PER_INCH = 12

type Projection = Literal[1, 2]
"""The channel on the vertical axis. The horizontal axis is x."""
TOP_VIEW: Projection = 1
FRONT_VIEW: Projection = 2
PROJECTIONS = (TOP_VIEW, FRONT_VIEW)


@dataclass(frozen=True, eq=False)
class DrawnTrack:
    track_id: int
    is_selected: bool
    cluster_indices: IntArray
    """In the order of their segments."""
    segment_indices: IntArray
    color: str

    @property
    def label(self) -> str:
        return f"track {self.track_id} (selected)" if self.is_selected else f"track {self.track_id}"


def list_drawn_tracks(trace: SampleTrace) -> list[DrawnTrack]:
    """Return the selected tracks and then the largest, as many as there are colours."""
    ranked_ids = np.lexsort((-trace.track_sizes, ~trace.is_track_selected)).tolist()
    tracks = []
    for track_id, color in zip(ranked_ids, SERIES_COLORS, strict=False):
        cluster_indices = np.flatnonzero(trace.tracks.cluster_track_ids == track_id)
        segment_indices = trace.clusters.segment_indices[cluster_indices]
        is_selected = bool(trace.is_track_selected[track_id])
        tracks.append(DrawnTrack(track_id, is_selected, cluster_indices, segment_indices, color))
    return tracks


def create_figure(trace: SampleTrace, title: str, width: float = MIN_WIDTH_INCHES, height: float = 4.5) -> Figure:
    """Return an empty figure with a title, and the sample's description as its caption. Sizes are in inches."""
    width = max(width, MIN_WIDTH_INCHES)
    figure = Figure((width, height), layout=ConstrainedLayoutEngine(compress=True, w_pad=0.08, h_pad=0.08))
    figure.suptitle(title, fontweight="bold", wrap=True)
    caption = fill(escape_missing_glyphs(trace.description), int(width * CAPTION_CHARACTERS_PER_INCH), max_lines=2)
    figure.supxlabel(caption, fontsize=9, color=MUTED_COLOR, parse_math=False)
    return figure


def draw_placeholder(trace: SampleTrace, title: str, reason: str) -> Figure:
    """Return a figure that only explains why there is nothing to draw."""
    figure = create_figure(trace, title, height=1.8)
    figure.text(0.5, 0.5, reason, ha="center", va="center")
    return figure


def draw_no_clusters_placeholder(trace: SampleTrace, title: str) -> Figure:
    if len(trace.segmented_points):
        return draw_placeholder(trace, title, "No clusters: raise dbscan.eps or lower dbscan.min_samples.")
    return draw_placeholder(trace, title, "This window has no points to cluster.")


def format_truncation(drawn_count: int, total_count: int, noun: str) -> str:
    """Return a title's suffix such as ` (10 of 15 segments)`, or nothing if all are drawn."""
    return f" ({drawn_count} of {total_count:,} {noun})" if drawn_count < total_count else ""


def configure_spatial_axes(axes: Axes, trace: SampleTrace, projection: Projection) -> None:
    """Set equal scales, and limits that cover the raw point cloud."""
    points = trace.raw_points[:, [0, projection]] if len(trace.raw_points) else np.zeros((1, 2))
    low = points.min(axis=0)
    high = points.max(axis=0)
    center_x, center_y = (low + high) / 2
    half_width = 0.55 * max((high - low).max(), 1)
    axes.set_xlim(center_x - half_width, center_x + half_width)
    axes.set_ylim(center_y - half_width, center_y + half_width)
    axes.set(aspect="equal", xlabel="x (m)", ylabel="top view: y (m)" if projection == TOP_VIEW else "height: z (m)")
    axes.grid(alpha=0.25)


def configure_segment_axes(axes: Axes, trace: SampleTrace, ylabel: str) -> None:
    axes.set(xlabel="segment", ylabel=ylabel, xlim=(-0.4, trace.segment_count - 0.6))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.grid(alpha=0.25)


def draw_points(
    axes: Axes,
    points: FloatArray,
    projection: Projection,
    color: str | Sequence[str],
    size: float = 8,
    alpha: float = 1,
) -> None:
    axes.scatter(points[:, 0], points[:, projection], s=size, color=color, alpha=alpha, linewidths=0)


def draw_anchor(axes: Axes, trace: SampleTrace) -> None:
    """Mark the median keypoint in a top view, if there is one."""
    if trace.anchor is not None:
        axes.plot(*trace.anchor, "*", ms=13, mfc="gold", mec="black", mew=0.7, zorder=5, label="median keypoint")


def add_side_legend(axes: Axes, source_axes: Axes) -> None:
    """Put the legend of `source_axes` to the right of `axes`."""
    axes.legend(*source_axes.get_legend_handles_labels(), loc="upper left", bbox_to_anchor=(1.02, 1), frameon=False)
