"""The style and the files of charts: figures that fit one column of a paper, and whose text stays text."""

import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from pipelines.core.files import write_atomically
from studies.report.figures.colors import GRID_COLOR

VECTOR_SUFFIXES = (".pdf", ".svg")
COLUMN_WIDTH_INCHES = 3.5
RASTER_DPI = 200
LEGEND_LINE_CHARACTERS = 50
"""What fits across a column. A legend's handle takes the space of `LEGEND_HANDLE_CHARACTERS`."""
LEGEND_HANDLE_CHARACTERS = 5
LEGEND_ROW_INCHES = 0.17


def use_chart_style() -> AbstractContextManager[None]:
    """Return the context in which a chart must be both drawn and written."""
    return rc_context(
        {
            "font.size": 8,
            "pdf.fonttype": 42,
            "svg.fonttype": "none",
            "svg.hashsalt": "0",
            "text.parse_math": False,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.axisbelow": True,
            "grid.color": GRID_COLOR,
            "grid.linewidth": 0.6,
            "legend.frameon": False,
            "legend.columnspacing": 1,
            "legend.handlelength": 1.4,
            "legend.handletextpad": 0.5,
        }
    )


def create_chart(height: float, width: float = COLUMN_WIDTH_INCHES) -> tuple[Figure, Axes]:
    """Return a figure of this size in inches, and its only axes."""
    figure = Figure((width, height), layout=ConstrainedLayoutEngine())
    return figure, figure.add_subplot()


def add_legend(figure: Figure, axes: Axes) -> None:
    """Put the legend above the axes in as many columns as fit, and enlarge the figure by its height."""
    handles, labels = axes.get_legend_handles_labels()
    if not labels:
        return
    widths = [len(label) + LEGEND_HANDLE_CHARACTERS for label in labels]
    fitting_counts = (
        count
        for count in range(1, len(labels) + 1)
        if sum(column.max() for column in np.array_split(widths, count)) <= LEGEND_LINE_CHARACTERS
    )
    column_count = max(fitting_counts, default=1)
    row_count = -(-len(labels) // column_count)
    figure.set_figheight(figure.get_figheight() + LEGEND_ROW_INCHES * row_count)
    figure.set_figwidth(figure.get_figwidth() * max(max(widths) / LEGEND_LINE_CHARACTERS, 1))
    figure.legend(handles, labels, loc="outside upper center", ncols=column_count)


def write_chart(figure: Figure, directory: Path, name: str, suffixes: Sequence[str] = VECTOR_SUFFIXES) -> list[Path]:
    """Write one file for each suffix, and return the paths in that order."""
    stem = re.sub(r"[^A-Za-z0-9_+.]+", "-", name)
    paths = [directory / f"{stem}{suffix}" for suffix in suffixes]
    for path in paths:
        # Without a date, the same result gives the same bytes.
        metadata = {"CreationDate" if path.suffix == ".pdf" else "Date": None}
        with write_atomically(path) as temporary_path:
            figure.savefig(temporary_path, dpi=RASTER_DPI, metadata=metadata)
        # The layout takes most of the time, and the other formats can reuse it.
        figure.set_layout_engine(None)
    return paths
