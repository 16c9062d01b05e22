"""The chart of a study's result on its History page. It is stored in the database, and needs no artifact directory."""

import json
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING

from pipelines.core.ragged import select_evenly
from pipelines.core.types import JsonValue
from studies.report.figures.colors import GAIN_COLOR, LOSS_COLOR, MUTED_COLOR
from studies.report.figures.coordinates import get_event_coordinates

if TYPE_CHECKING:
    from studies.deployment.events import EventsResult
    from studies.sample_trace import SampleTrace
    from studies.tuning.result import TuningResult, WindowResult

MAX_CHART_POINTS = 600
DROPPED_COLOR = "#b5bcc7"
TITLE_LINE_CHARACTERS = 40
"""What fits across a phone."""
MAX_TITLE_LINES = 4
TITLE_LINE_PIXELS = 16

type JsonObject = Mapping[str, JsonValue]


@dataclass(frozen=True)
class ChartTitle:
    headline: str
    details: str


@dataclass(frozen=True)
class PlotlyFigure:
    """The one method of a Plotly figure that the dashboard calls, so that Plotly is not a dependency."""

    title: ChartTitle
    series: Sequence[JsonObject]
    layout: JsonObject

    def to_json(self) -> str:
        lines = [f"<b>{escape(line, False)}</b>" for line in _wrap_title(self.title.headline)]
        lines += [escape(line, False) for line in _wrap_title(self.title.details)]
        layout = {
            "title": {"text": "<br>".join(lines), "font": {"size": 12}, "x": 0, "y": 0.96, "yanchor": "top"},
            "margin": {"l": 10, "r": 10, "t": TITLE_LINE_PIXELS * (len(lines) + 1), "b": 10},
            "legend": {"orientation": "h", "x": 0, "y": 0, "yref": "container", "yanchor": "bottom"},
            "showlegend": True,
        }
        return json.dumps({"data": self.series, "layout": layout | dict(self.layout)})


def build_axis(title: str, **properties: JsonValue) -> JsonObject:
    return {"title": {"text": escape(title, False), "standoff": 6}, "automargin": True, **properties}


def build_markers(
    name: str, x: Sequence[JsonValue], y: Sequence[JsonValue], color: str, size: int = 8, symbol: str = "circle"
) -> dict[str, JsonValue]:
    marker: JsonValue = {"color": color, "size": size, "symbol": symbol}
    return {"name": escape(name, False), "x": x, "y": y, "mode": "markers", "marker": marker, "cliponaxis": False}


def build_sample_chart(title: ChartTitle, trace: SampleTrace) -> PlotlyFigure:
    """Draw one sample from above and from the front, with the kept points in colour."""
    indices = select_evenly(len(trace.raw_points), MAX_CHART_POINTS)
    points = trace.raw_points[indices].astype(float).round(2)
    is_kept = trace.output.keep[indices]
    series: list[JsonObject] = [
        build_markers(name, points[mask, 0].tolist(), points[mask, channel].tolist(), color, size=5)
        | {"yaxis": f"y{channel}", "showlegend": channel == 1}
        for channel in (1, 2)
        for name, color, mask in (("dropped", DROPPED_COLOR, ~is_kept), ("kept", GAIN_COLOR, is_kept))
    ]
    layout = {
        "xaxis": build_axis("x (m), of one sample", anchor="y2", zeroline=False),
        "yaxis": build_axis("top view: y (m)", domain=[0.53, 1], zeroline=False),
        "yaxis2": build_axis("height: z (m)", domain=[0, 0.47], zeroline=False),
    }
    return PlotlyFigure(title, series, layout)


def build_group_chart(title: ChartTitle, result: TuningResult, score_name: str) -> PlotlyFigure:
    """Draw the scores of the chosen trial and of the baseline in each validation group."""
    groups = [escape(group, False) for group in result.best.groups]
    baseline_scores = [result.paper.groups[group] for group in result.best.groups]
    series = [
        build_markers("baseline", groups, baseline_scores, MUTED_COLOR, size=13, symbol="square-open"),
        build_markers("chosen", groups, list(result.best.groups.values()), LOSS_COLOR),
    ]
    layout = {"xaxis": build_axis("validation group", type="category"), "yaxis": build_axis(score_name)}
    return PlotlyFigure(title, series, layout)


def build_window_chart(title: ChartTitle, result: WindowResult) -> PlotlyFigure:
    percentages = {score.frames: 100 * score.accuracy for score in result.lengths}
    series = [
        build_markers("trial", list(percentages), list(percentages.values()), GAIN_COLOR) | {"mode": "lines+markers"},
        build_markers("chosen", [result.window], [percentages[result.window]], LOSS_COLOR, size=13),
    ]
    layout = {"xaxis": build_axis("window (frames)"), "yaxis": build_axis(f"{result.metric} (%)")}
    return PlotlyFigure(title, series, layout)


def build_events_chart(title: ChartTitle, result: EventsResult) -> PlotlyFigure:
    front_style: dict[str, JsonValue] = {"mode": "lines", "line": {"shape": "hv", "color": GAIN_COLOR}}
    series = [
        build_markers("trial", *get_event_coordinates(result.trials), DROPPED_COLOR, size=6),
        build_markers("Pareto front", *get_event_coordinates(result.front), GAIN_COLOR) | front_style,
        build_markers("default", *get_event_coordinates([result.default]), MUTED_COLOR, size=15, symbol="square-open"),
        build_markers("chosen", *get_event_coordinates([result.chosen]), LOSS_COLOR, size=11),
    ]
    layout = {"xaxis": build_axis("false alarms per hour", rangemode="tozero"), "yaxis": build_axis("recall (%)")}
    return PlotlyFigure(title, series, layout)


def _wrap_title(text: str) -> list[str]:
    return textwrap.wrap(text, TITLE_LINE_CHARACTERS, max_lines=MAX_TITLE_LINES, placeholder=" … (see Note)")
