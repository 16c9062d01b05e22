"""A sample's Doppler and coordinates over time."""

import numpy as np
from matplotlib.figure import Figure

from studies.report.figures.colors import FAINT_COLOR, SERIES_COLORS
from studies.report.figures.sample.canvas import create_figure
from studies.sample_trace import SampleTrace

AXIS_LABELS = {"doppler": "Doppler (m/s)", "x": "x (m)", "y": "y (m)", "z": "z (m)"}


def draw_time_series(trace: SampleTrace) -> Figure:
    windows = trace.output.windows
    frame_indices = windows.get_frame_indices()
    frame_times = frame_indices if windows.times is None else windows.times[frame_indices]
    point_times = np.repeat(frame_times - frame_times[0], windows.get_frame_sizes())
    channels = [channel for channel in AXIS_LABELS if channel in windows.channels]
    figure = create_figure(trace, "Points over time, with dropped points in grey", height=1.2 + 1.5 * len(channels))
    panels = figure.subplots(len(channels), sharex=True)
    for axes, channel in zip(panels, channels, strict=True):
        values = trace.raw_points[:, windows.channels.index(channel)]
        for mask, color in ((~trace.output.keep, FAINT_COLOR), (trace.output.keep, SERIES_COLORS[0])):
            axes.scatter(point_times[mask], values[mask], s=9, color=color, alpha=0.7, linewidths=0)
        axes.set_ylabel(AXIS_LABELS[channel])
        axes.grid(alpha=0.25)
    panels[-1].set_xlabel("frame" if windows.times is None else "time (s)")
    return figure
