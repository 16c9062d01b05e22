"""Figures 6 and 7: the Kalman filter's states along each track, and its prediction errors."""

import numpy as np
from matplotlib.figure import Figure

from studies.report.figures.sample.canvas import (
    DrawnTrack,
    add_side_legend,
    configure_segment_axes,
    create_figure,
    draw_no_clusters_placeholder,
    draw_placeholder,
    list_drawn_tracks,
)
from studies.sample_trace import SampleTrace


def draw_filter_states(trace: SampleTrace) -> Figure:
    title = "Kalman filter states"
    tracks = _list_tracks_with_predictions(trace)
    if not tracks:
        return _draw_no_predictions_placeholder(trace, title)
    figure = create_figure(trace, title, 13, 4.3)
    *position_panels, change_axes = figure.subplots(1, 3)
    estimates = trace.tracks.estimates
    for channel, axes in enumerate(position_panels):
        configure_segment_axes(axes, trace, f"{'xy'[channel]} (m)")
        axes.set_title("filtered (line), measured (dot), predicted (cross)", fontsize=10)
        for track in tracks:
            segments = track.segment_indices
            axes.plot(segments, estimates.states[track.cluster_indices, channel], color=track.color)
            axes.plot(segments, trace.clusters.centroids[track.cluster_indices, channel], "o", ms=4, color=track.color)
            axes.plot(segments, estimates.predicted[track.cluster_indices, channel], "x", color=track.color)

    configure_segment_axes(change_axes, trace, "change of (x, y, vx, vy)")
    change_axes.set_title("norm of the state's change in each step", fontsize=10)
    for track in tracks:
        changes = np.linalg.norm(np.diff(estimates.states[track.cluster_indices], axis=0), axis=1)
        change_axes.plot(track.segment_indices[1:], changes, "o-", ms=4, color=track.color, label=track.label)
    change_axes.set_ylim(bottom=0)
    add_side_legend(change_axes, change_axes)
    return figure


def draw_prediction_errors(trace: SampleTrace) -> Figure:
    predictor = "the Kalman filter" if "km" in trace.pipeline.stages else "the last centroid"
    title = f"Prediction error of {predictor}"
    tracks = _list_tracks_with_predictions(trace)
    if not tracks:
        return _draw_no_predictions_placeholder(trace, title)
    figure = create_figure(trace, title)
    axes = figure.subplots()
    configure_segment_axes(axes, trace, "distance to the centroid in x, y (m)")
    errors = np.sqrt(trace.tracks.estimates.compute_squared_errors(trace.clusters.centroids))
    for track in tracks:
        axes.plot(track.segment_indices, errors[track.cluster_indices], "o-", color=track.color, label=track.label)
    axes.set_ylim(bottom=0)
    add_side_legend(axes, axes)
    return figure


def _list_tracks_with_predictions(trace: SampleTrace) -> list[DrawnTrack]:
    return [track for track in list_drawn_tracks(trace) if len(track.cluster_indices) > 1]


def _draw_no_predictions_placeholder(trace: SampleTrace, title: str) -> Figure:
    if not len(trace.track_sizes):
        return draw_no_clusters_placeholder(trace, title)
    return draw_placeholder(trace, title, "None of the largest tracks spans two segments, so there is no prediction.")
