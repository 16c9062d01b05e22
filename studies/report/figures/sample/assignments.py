"""Figure 4: the cost matrices between the clusters of adjacent segments, and the assigned pairs."""

from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator
from scipy.spatial.distance import cdist

from pipelines.core.types import FloatArray
from pipelines.stages.association import UNMATCHED
from studies.report.figures.colors import MUTED_COLOR
from studies.report.figures.sample.canvas import (
    MAX_DRAWN_SEGMENTS,
    create_figure,
    draw_no_clusters_placeholder,
    draw_placeholder,
    format_truncation,
)
from studies.sample_trace import SampleTrace

TITLE = "Distances between centroids (m), with links outlined in red"
MAX_COLUMNS = 4
PANEL_INCHES = 3.9
MAX_ANNOTATED_CLUSTERS = 12
COLOR_SCALE_FACTOR = 1.6
"""The colour scale extends to this multiple of the largest distance, so that black text stays legible."""


def draw_assignments(trace: SampleTrace) -> Figure:
    if not len(trace.track_sizes):
        return draw_no_clusters_placeholder(trace, TITLE)
    if trace.segment_count == 1:
        return draw_placeholder(trace, TITLE, "With one segment there is nothing to link.")
    centroids_by_segment = np.split(trace.clusters.centroids, trace.clusters.offsets[1:-1])[:MAX_DRAWN_SEGMENTS]
    matrices = [cdist(previous, following) for previous, following in pairwise(centroids_by_segment)]
    max_distance = max(matrix.max(initial=0.1) for matrix in matrices)
    row_count = -(-len(matrices) // MAX_COLUMNS)
    column_count = min(len(matrices), MAX_COLUMNS)
    title = TITLE + format_truncation(len(centroids_by_segment), trace.segment_count, "segments")
    figure = create_figure(trace, title, PANEL_INCHES * column_count + 0.8, PANEL_INCHES * row_count + 0.6)
    norm = Normalize(0, COLOR_SCALE_FACTOR * max_distance)
    for segment, matrix in enumerate(matrices):
        axes = figure.add_subplot(row_count, column_count, segment + 1, box_aspect=1)
        axes.set(ylabel=f"cluster in segment {segment}", xlabel=f"cluster in segment {segment + 1}")
        if matrix.size:
            axes.imshow(matrix, cmap="Blues", norm=norm, aspect="auto")
            _annotate_matrix(axes, matrix)
            _draw_links(axes, trace, segment)
        else:
            axes.set(xticks=[], yticks=[])
            axes.text(0.5, 0.5, "a segment has no clusters", ha="center", color=MUTED_COLOR)
    colorbar = figure.colorbar(ScalarMappable(norm, "Blues"), ax=figure.axes, shrink=0.8, pad=0.02)
    colorbar.ax.set_ylim(0, max_distance)
    return figure


def _annotate_matrix(axes: Axes, matrix: FloatArray) -> None:
    is_small = max(matrix.shape) <= MAX_ANNOTATED_CLUSTERS
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(MAX_ANNOTATED_CLUSTERS if is_small else 5, integer=True, min_n_ticks=1))
    if is_small:
        font_size = min(10, 70 / max(matrix.shape))
        for (row, column), distance in np.ndenumerate(matrix):
            axes.text(column, row, f"{distance:.2f}", ha="center", va="center", fontsize=font_size)


def _draw_links(axes: Axes, trace: SampleTrace, segment: int) -> None:
    """Outline the cells that link a cluster of `segment` to one of the next segment."""
    row_start, column_start, column_stop = trace.clusters.offsets[segment : segment + 3]
    for column, predecessor in enumerate(trace.links[column_start:column_stop]):
        if predecessor != UNMATCHED:
            corner = (column - 0.5, predecessor - row_start - 0.5)
            axes.add_patch(Rectangle(corner, 1, 1, fill=False, edgecolor="red", linewidth=1.6, clip_on=False, zorder=3))
