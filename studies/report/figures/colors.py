"""The colours of all figures."""

TEXT_COLOR = "#000000"
MUTED_COLOR = "#5b6675"
FAINT_COLOR = "#c9ced6"
GRID_COLOR = "#e1e5ea"
GAIN_COLOR = "#1769aa"
LOSS_COLOR = "#c4500c"
SERIES_COLORS = ("#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#bcbd22", "#17becf")
"""Matplotlib's tab10 without grey, which marks dropped points."""


def get_series_color(index: int) -> str:
    return SERIES_COLORS[index % len(SERIES_COLORS)]
