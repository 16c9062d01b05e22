"""The charts of an ablation. The report writes each one as files, and embeds the same SVG in its page."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import cycle
from math import floor, log10
from typing import Literal, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from pipelines.core.class_balance import AccuracyMetric
from pipelines.core.names import NO_STRESS
from studies.ablation.result import StudyHistory
from studies.ablation.statistics.confusion import ConfusionMatrix
from studies.ablation.statistics.formatting import format_bounds, format_signed
from studies.ablation.statistics.intervals import Estimate
from studies.ablation.statistics.scores import RAW, ScoreTable
from studies.report.figures.charts import COLUMN_WIDTH_INCHES, add_legend, create_chart
from studies.report.figures.colors import GAIN_COLOR, LOSS_COLOR, MUTED_COLOR, SERIES_COLORS, get_series_color
from studies.report.figures.fonts import escape_missing_glyphs
from studies.report.notes import get_value_name
from studies.report.sections import AblationReport, FactorSeries, StressSection
from studies.report.text import wrap_at_plus

FOREST_ROW_INCHES = 0.3
FOREST_LABEL_CHARACTERS = 14
LABEL_LINE_INCHES = 0.13
CHARACTER_INCHES = 0.06
MAX_LABEL_CHARACTERS = 150
"""A figure grows with its labels up to this length."""
MIN_MILLISECONDS = 1e-4
"""Times are raised to this, since the cost axis is logarithmic."""
MARKERS = "osD^vP<X>"
MAX_ANNOTATED_CLASSES = 20
MAX_HORIZONTAL_LABEL_CHARACTERS = 40

type ChartKind = Literal["differences", "effects", "models", "cost", "by", "confusion", "tuning"]


class ChartId(NamedTuple):
    kind: ChartKind
    stress: str = NO_STRESS
    subject: str = ""
    """The factor, cell or study, for the kinds that have several."""

    @property
    def file_stem(self) -> str:
        stress = "" if self.stress == NO_STRESS else self.stress
        return "-".join(filter(None, (self.kind, self.subject, stress)))


def list_charts(report: AblationReport) -> dict[ChartId, Callable[[], Figure]]:
    """Return a function that draws each chart, so that only one figure is in memory at a time."""
    charts: dict[ChartId, Callable[[], Figure]] = {}
    for section in report.sections:
        charts |= _list_section_charts(section)
    for title, histories in report.histories.items():
        charts[ChartId("tuning", subject=title)] = partial(draw_tuning_history, histories)
    return charts


def _list_section_charts(section: StressSection) -> dict[ChartId, Callable[[], Figure]]:
    stress = section.scores.stress
    metric = section.scores.metric
    reference_cell = f"{section.reference_model} on {section.stages}"
    forests = {
        ChartId("differences", stress): (section.differences, "difference from raw input"),
        ChartId("effects", stress): (section.effects, f"effect on {metric}"),
        ChartId("models", stress): (section.model_differences, f"difference from {reference_cell}"),
    }
    charts: dict[ChartId, Callable[[], Figure]] = {
        chart_id: partial(draw_forest_plot, estimates, quantity)
        for chart_id, (estimates, quantity) in forests.items()
        if estimates
    }
    if section.has_costs:
        charts[ChartId("cost", stress)] = partial(draw_accuracy_against_cost, section.scores)
    for factor, series in section.factor_series.items():
        charts[ChartId("by", stress, factor)] = partial(draw_accuracy_by_factor, factor, series, metric)
    if section.confusion:
        confusion_id = ChartId("confusion", stress, f"{section.stages}-{section.model}")
        charts[confusion_id] = partial(draw_confusion_matrix, section.confusion, section.result.data.classes)
    return charts


def draw_forest_plot(estimates: Mapping[str, Estimate], quantity: str) -> Figure:
    """Draw differences of accuracy with their intervals, and print the values beside them."""
    labels = [_wrap_label(name, FOREST_LABEL_CHARACTERS) for name in estimates]
    line_count = max(label.count("\n") + 1 for label in labels)
    row_height = max(FOREST_ROW_INCHES, LABEL_LINE_INCHES * line_count)
    figure, axes = create_chart(0.65 + row_height * len(estimates))
    axes.axvline(0, color=MUTED_COLOR, linewidth=0.8)
    for row, estimate in enumerate(estimates.values()):
        color = _get_difference_color(estimate)
        axes.errorbar(100 * estimate.mean, row, xerr=_get_error_bar(estimate), fmt="o", markersize=3.5, color=color)
        _print_estimate(axes, row, estimate)
    axes.set_yticks(range(len(labels)), labels)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.grid(axis="x")
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.set_xlabel(f"{_wrap_label(quantity, MAX_HORIZONTAL_LABEL_CHARACTERS)}\n(percentage points)")
    return figure


def draw_accuracy_against_cost(scores: ScoreTable) -> Figure:
    """Draw each row at its time per sample. Raw input takes no time, so it is a horizontal line."""
    figure, axes = create_chart(2.3)
    model = scores.headline_model
    accuracies = {stages: score for stages in scores.pooled if (score := scores.estimate_score(stages, model))}
    if raw_accuracy := accuracies.pop(RAW, None):
        axes.axhline(100 * raw_accuracy.mean, color=MUTED_COLOR, linestyle="--", linewidth=0.8, label="raw input")
    costs = {stages: max(scores.rows[stages].ms_per_window, MIN_MILLISECONDS) for stages in accuracies}
    for (stages, accuracy), marker, color in zip(accuracies.items(), cycle(MARKERS), cycle(SERIES_COLORS)):
        label = escape_missing_glyphs(stages)
        axes.plot(costs[stages], 100 * accuracy.mean, marker, markersize=4.5, color=color, label=label, clip_on=False)
        _draw_vertical_interval(axes, costs[stages], accuracy, color)
    # Whole decades, so that the axis has at least two labelled ticks.
    limits = (10.0 ** floor(log10(min(costs.values()))), 10.0 ** (floor(log10(max(costs.values()))) + 1))
    axes.set(xscale="log", xlim=limits, xlabel="milliseconds per sample (log scale)", ylabel=f"{scores.metric} (%)")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_locator(NullLocator())
    axes.grid()
    add_legend(figure, axes)
    return figure


def draw_accuracy_by_factor(factor: str, series: FactorSeries, metric: AccuracyMetric) -> Figure:
    labels = [escape_missing_glyphs(value) for value in next(iter(series.values()))]
    longest_label = max(map(len, labels))
    is_rotated = longest_label * len(labels) > MAX_HORIZONTAL_LABEL_CHARACTERS
    height = 2.2 + (CHARACTER_INCHES * min(longest_label, MAX_LABEL_CHARACTERS) if is_rotated else 0)
    figure, axes = create_chart(height, max(COLUMN_WIDTH_INCHES, 0.6 + LABEL_LINE_INCHES * len(labels)))
    for index, (name, estimates) in enumerate(series.items()):
        offset = 0.15 * (index - (len(series) - 1) / 2)
        color = get_series_color(index)
        points = {position + offset: estimate for position, estimate in enumerate(estimates.values()) if estimate}
        means = [100 * estimate.mean for estimate in points.values()]
        axes.plot(list(points), means, MARKERS[index], markersize=4, color=color, label=escape_missing_glyphs(name))
        for position, estimate in points.items():
            _draw_vertical_interval(axes, position, estimate, color)
    if is_rotated:
        axes.set_xticks(range(len(labels)), labels, rotation=90, rotation_mode="anchor", ha="right", va="center")
    else:
        axes.set_xticks(range(len(labels)), labels)
    axes.set(xlabel=escape_missing_glyphs(factor), ylabel=f"{metric} (%)", xlim=(-0.5, len(labels) - 0.5))
    axes.grid(axis="y")
    add_legend(figure, axes)
    return figure


def draw_confusion_matrix(confusion: ConfusionMatrix, classes: Sequence[str]) -> Figure:
    """Draw the row-normalized matrix, with each class's recall and precision in the margins."""
    labels = [escape_missing_glyphs(name) for name in classes]
    positions = range(len(labels))
    size = min(0.32 * len(labels), 12) + 0.9 + CHARACTER_INCHES * min(max(map(len, labels)), MAX_LABEL_CHARACTERS)
    figure, axes = create_chart(size + 0.2, size + 0.6)
    axes.imshow(confusion.fractions, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    if len(labels) <= MAX_ANNOTATED_CLASSES:
        for (true_class, predicted_class), fraction in np.ndenumerate(confusion.fractions):
            if fraction >= 0.005:
                color = "white" if fraction > 0.55 else "black"
                axes.text(predicted_class, true_class, f"{100 * fraction:.0f}", ha="center", va="center", color=color)
    axes.set_xticks(positions, labels, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(positions, labels)
    axes.set(xlabel="predicted class", ylabel="true class")
    recall_axis = axes.secondary_yaxis("right", ylabel="recall (%)")
    precision_axis = axes.secondary_xaxis("top", xlabel="precision (%)")
    for axis, scores in ((recall_axis, confusion.recall), (precision_axis, confusion.precision)):
        axis.set_ticks(positions, ["" if np.isnan(score) else f"{100 * score:.1f}" for score in scores], size=7)
    return figure


def draw_tuning_history(histories: Sequence[StudyHistory]) -> Figure:
    """Draw one study on each fold: a dot for each trial, and a line for the best value so far."""
    figure, axes = create_chart(2.0)
    low, high = _compute_history_limits(histories)
    for history, color in zip(histories, cycle(SERIES_COLORS)):
        values = np.array(history.values, float)
        trial_numbers = np.flatnonzero(np.isfinite(values))
        values = values[trial_numbers]
        best_values = (np.maximum if history.maximize else np.minimum).accumulate(values)
        axes.step(trial_numbers, best_values, where="post", linewidth=1.2, color=color, label=f"fold {history.fold}")
        heights = values.clip(low, high)
        axes.plot(trial_numbers[1:], heights[1:], ".", markersize=3, color=color, alpha=0.5, clip_on=False)
        axes.plot(trial_numbers[0], heights[0], "o", markersize=4, color=color, fillstyle="none", clip_on=False)
    value_name = escape_missing_glyphs(get_value_name(histories))
    axes.set(xlabel="trial (0 is the baseline)", ylabel=value_name, ylim=(low, high))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.grid(axis="y")
    add_legend(figure, axes)
    return figure


def _compute_history_limits(histories: Sequence[StudyHistory]) -> tuple[float, float]:
    """Cover each baseline and the best three quarters of the trials, since outliers would flatten the rest."""
    covered_values = []
    for history in histories:
        values = [value for value in history.values if np.isfinite(value)]
        ranked_values = sorted(values, reverse=history.maximize)
        covered_values += [values[0], *ranked_values[: len(values) - len(values) // 4]]
    margin = max(0.05 * (max(covered_values) - min(covered_values)), 0.005)
    return min(covered_values) - margin, max(covered_values) + margin


def _print_estimate(axes: Axes, row: int, estimate: Estimate) -> None:
    """Print the mean to the right of the axes, above its interval if it has one."""
    transform = axes.get_yaxis_transform()
    bounds = format_bounds(estimate, difference=True)
    axes.text(1.03, row, format_signed(estimate.mean), transform=transform, va="baseline" if bounds else "center")
    if bounds:
        axes.text(1.03, row + 0.07, bounds, transform=transform, va="top", fontsize=7, color=MUTED_COLOR)


def _get_difference_color(difference: Estimate) -> str:
    if difference.is_above(0):
        return GAIN_COLOR
    return LOSS_COLOR if difference.is_below(0) else MUTED_COLOR


def _get_error_bar(estimate: Estimate) -> list[list[float]] | None:
    """Return the (2, 1) distances from the mean to the bounds, in percentage points."""
    if estimate.low is None or estimate.high is None:
        return None
    distances = (estimate.mean - estimate.low, estimate.high - estimate.mean)
    return [[100 * max(distance, 0)] for distance in distances]


def _draw_vertical_interval(axes: Axes, position: float, estimate: Estimate, color: str) -> None:
    if estimate.low is not None and estimate.high is not None:
        axes.plot([position, position], [100 * estimate.low, 100 * estimate.high], color=color, alpha=0.7, linewidth=1)


def _wrap_label(text: str, width: int) -> str:
    return "\n".join(map(escape_missing_glyphs, wrap_at_plus(text, width)))
