"""The charts of `tune window` and `tune events`."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from studies.report.figures.charts import VECTOR_SUFFIXES, add_legend, create_chart, use_chart_style, write_chart
from studies.report.figures.colors import GAIN_COLOR, LOSS_COLOR, MUTED_COLOR, TEXT_COLOR
from studies.report.figures.coordinates import get_event_coordinates

if TYPE_CHECKING:
    from studies.deployment.events import EventsResult
    from studies.tuning.result import WindowResult

SUFFIXES = (".png", *VECTOR_SUFFIXES)


def write_window_chart(result: WindowResult, directory: Path, name: str) -> list[Path]:
    """Write accuracy against delay as PNG, PDF and SVG."""
    with use_chart_style():
        return write_chart(draw_accuracy_against_delay(result), directory, name, SUFFIXES)


def write_events_chart(result: EventsResult, directory: Path, name: str) -> list[Path]:
    """Write recall against false alarms as PNG, PDF and SVG."""
    with use_chart_style():
        return write_chart(draw_recall_against_false_alarms(result), directory, name, SUFFIXES)


def draw_accuracy_against_delay(result: WindowResult) -> Figure:
    figure, axes = create_chart(2.2)
    delays = {score.frames: score.seconds or score.frames for score in result.lengths}
    accuracies = 100 * np.array([list(score.groups.values()) for score in result.lengths])
    group_lines = axes.plot(list(delays.values()), accuracies, color=MUTED_COLOR, alpha=0.3, linewidth=0.6)
    group_lines[0].set_label("validation group")
    axes.plot(list(delays.values()), accuracies.mean(axis=1), "o-", color=GAIN_COLOR, markersize=3, label="mean")
    label = f"{result.window} frames"
    axes.axvline(delays[result.window], color=MUTED_COLOR, linestyle="--", linewidth=0.8, label=label)
    axes.set(xlabel="delay (s)" if result.lengths[0].seconds else "delay (frames)", ylabel=f"{result.metric} (%)")
    add_legend(figure, axes)
    return figure


def draw_recall_against_false_alarms(result: EventsResult) -> Figure:
    figure, axes = create_chart(2.4)
    # Markers at zero false alarms lie on the axis, and must not be clipped.
    axes.plot(*get_event_coordinates(result.trials), ".", color=MUTED_COLOR, alpha=0.3, clip_on=False, label="trial")
    axes.step(*get_event_coordinates(result.front), where="post", color=GAIN_COLOR, clip_on=False, label="Pareto front")
    axes.plot(
        *get_event_coordinates([result.default]), "s", color=TEXT_COLOR, mfc="none", clip_on=False, label="default"
    )
    axes.plot(*get_event_coordinates([result.chosen]), "o", color=LOSS_COLOR, clip_on=False, label="chosen")
    axes.axvline(result.false_alarms, color=MUTED_COLOR, linestyle="--", linewidth=0.8)
    axes.set(xlabel="false alarms per hour", ylabel="recall (%)", xlim=(0, None))
    add_legend(figure, axes)
    return figure
