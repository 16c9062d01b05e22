"""The output of `tune events`."""

from collections.abc import Sequence
from math import ceil
from pathlib import Path

from rich.console import Group, RenderableType

from studies.deployment.events import EventsResult, OperatingPoint
from studies.report.console.deployment import describe_cell_scores
from studies.report.console.elements import render_fields, render_line, render_table, render_unwrapped_line
from studies.report.text import format_count

MAX_FRONT_ROWS = 12


def render_events(result: EventsResult, chart_paths: Sequence[Path]) -> RenderableType:
    scores = result.chosen.scores
    rows = [_format_row(result, point) for point in _select_listed_points(result)]
    limit = f"{result.false_alarms:g} false alarms per hour"
    if result.reached:
        outcome = render_line(f"Chosen: the highest recall within {limit}.")
    else:
        outcome = render_line(f"No trial is within {limit}, so the one with the fewest is chosen.", "yellow")
    trial_count = format_count(len(result.trials), "trial")
    minutes = 60 * (scores.hours or 0)
    return Group(
        render_line(f"tune events on {result.data}: {trial_count} for {result.model} after {result.stages}", "bold"),
        render_line(f"In the ablation: {describe_cell_scores(result.cell_scores)}"),
        render_line(f"Scored on {scores.actions:,} actions in {minutes:,.0f} minutes of held-out recordings."),
        render_table(("false alarms per hour", "recall", "delay (s)", ""), rows),
        outcome,
        render_fields({name: f"{value:.2g}" for name, value in result.chosen.values.items()}),
        render_line(f"On this data, one false alarm counts as {1 / (scores.hours or 1):.1f} per hour."),
        render_line("The search optimised these scores, so they are optimistically biased."),
        render_unwrapped_line(f"Wrote {chart_paths[0]}"),
        render_unwrapped_line(f"Saved in {result.config}"),
        render_line("`millitune export` now uses these values for this model."),
    )


def _select_listed_points(result: EventsResult) -> list[OperatingPoint]:
    """Return evenly spaced points of the Pareto front, with the chosen and the default point, by false alarms."""
    step = ceil(len(result.front) / MAX_FRONT_ROWS)
    points = [point for index, point in enumerate(result.front) if index % step == 0 or point == result.chosen]
    if result.default not in points:
        points.append(result.default)
    return sorted(points, key=lambda point: point.scores.false_alarms)


def _format_row(result: EventsResult, point: OperatingPoint) -> tuple[str, str, str, str]:
    scores = point.scores
    marker = ""
    if point == result.chosen:
        marker = "chosen"
    elif point == result.default:
        marker = "default"
    delay = "" if scores.delay is None else f"{scores.delay:.1f}"
    return f"{scores.false_alarms_an_hour:.1f}", f"{scores.recall or 0:.1%}", delay, marker
