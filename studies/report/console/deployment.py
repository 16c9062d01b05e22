"""The output of `export`, `predict` and `apply`. The small install uses this module, so it imports only Rich."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Group, RenderableType

from pipelines.core.names import NO_STRESS
from pipelines.inference.prediction import NOBODY, UNKNOWN
from studies.report.console.elements import render_line, render_table, render_unwrapped_line, render_warnings
from studies.report.text import format_count, format_stress

if TYPE_CHECKING:
    from pipelines.inference.event_scores import EventScores
    from pipelines.inference.events import Event
    from pipelines.inference.export_format import ExportScores
    from pipelines.inference.predict import PredictResult, WindowPrediction
    from pipelines.inference.recognizer import Recognizer
    from studies.deployment.apply import ApplyResult

ACTION = "an action"


def render_export(recognizer: Recognizer, directory: Path) -> RenderableType:
    parts = [
        render_line(f"Exported {recognizer.model.name} after {recognizer.pipeline.stages} to {directory}", "bold"),
        render_line(describe_cell_scores(recognizer.scores)),
        *_render_stress_scores(recognizer.scores),
        render_line(_describe_origin(recognizer.scores)),
    ]
    if recognizer.detector:
        rules = recognizer.rules
        parts.append(
            render_line(
                f"It answers {UNKNOWN} to a sample that is less clear than {1 - rules.unclear:.1%} of the held-out "
                f"actions, or less familiar than {1 - rules.unfamiliar:.1%} of them."
            )
        )
    return Group(*parts, *render_warnings(recognizer.scores.warnings))


def render_predictions(result: PredictResult) -> RenderableType:
    duration = f" in {60 * result.hours:,.1f} minutes" if result.hours else ""
    parts: list[RenderableType] = [
        render_line(f"{result.data}: {format_count(len(result.events), 'event')}{duration}", "bold")
    ]
    for recording, events in groupby(result.events, lambda event: event.recording):
        parts += [render_unwrapped_line(recording), _render_event_table(events)]
    parts.append(render_line(_describe_answers(result.windows)))
    if result.scores:
        parts.append(render_line(_describe_event_scores(result.scores), "bold"))
    median_ms = result.latency_ms["median"]
    p99_ms = result.latency_ms["p99"]
    parts.append(render_line(f"Latency per frame: {median_ms:.2f} ms median, {p99_ms:.2f} ms at the 99th percentile."))
    return Group(*parts)


def render_written_points(result: ApplyResult) -> RenderableType:
    pipeline = f"{result.stages} with {result.config_source}"
    return Group(
        render_line(f"{result.dataset_name}: {pipeline} kept {result.kept_fraction:.1%} of the points."),
        render_unwrapped_line(f"Wrote {result.path}"),
    )


def describe_cell_scores(scores: ExportScores) -> str:
    """Give the primary metric first, then macro F1 and the worst class."""
    interval = f" (95% interval {scores.interval[0]:.1%} to {scores.interval[1]:.1%})" if scores.interval else ""
    if scores.is_balanced:
        text = (
            f"Balanced accuracy {scores.balanced_accuracy:.1%}{interval}, which leads because the classes are "
            f"imbalanced. Plain accuracy {scores.accuracy:.1%}"
        )
    else:
        text = f"Accuracy {scores.accuracy:.1%}{interval}"
        if scores.balanced_accuracy is not None:
            text += f", balanced accuracy {scores.balanced_accuracy:.1%}"
    text += f", macro F1 {scores.macro_f1:.1%}."
    if scores.worst_class is None:
        return text
    return f"{text} The worst class is {scores.worst_class}, with {scores.worst_class_recall:.1%} recall."


def _render_stress_scores(scores: ExportScores) -> list[RenderableType]:
    if not scores.accuracy_by_stress.keys() - {NO_STRESS}:
        return []
    columns = {"accuracy": scores.accuracy_by_stress}
    if scores.is_balanced:
        columns = {"balanced accuracy": scores.balanced_accuracy_by_stress, "plain accuracy": scores.accuracy_by_stress}
    rows = [
        (format_stress(stress), *(f"{column[stress]:.1%}" for column in columns.values()))
        for stress in scores.accuracy_by_stress
    ]
    return [render_table(("samples", *columns), rows)]


def _describe_origin(scores: ExportScores) -> str:
    """Say on what the model was trained and scored, and how its cell was chosen."""
    name = scores.dataset_name
    if scores.is_final:
        text = (
            f"It was trained on all of {name}, so it has no test score. These scores are cross-validated, from models "
            f"that were trained the same way without {scores.held_out}."
        )
    elif scores.fold_count > 1:
        text = (
            f"These scores are cross-validated over {scores.fold_count} folds of {name}. The exported model is that of "
            f"the fold that held out {scores.held_out}."
        )
    else:
        text = f"These scores are on {scores.held_out} of {name}."
    if scores.is_recommended:
        text += " It is the ablation's recommendation."
    if scores.candidate_count > 1:
        text += f" It was chosen among {scores.candidate_count} by these scores, which are thus optimistically biased."
    return text


def _render_event_table(events: Iterable[Event]) -> RenderableType:
    rows = [
        (
            event.label if event.track is None else f"{event.label}, track {event.track}",
            f"{event.first_frame}–{event.last_frame}",
            None if event.start is None else f"{event.start:.1f}–{event.end:.1f}",
            f"{event.confidence:.0%}",
        )
        for event in events
    ]
    return render_table(("action", "frames", "seconds", "confidence"), rows)


def _describe_answers(predictions: Sequence[WindowPrediction]) -> str:
    counts = Counter(prediction.label if prediction.confidence is None else ACTION for prediction in predictions)
    fractions = (f"{counts[answer] / max(len(predictions), 1):.0%} {answer}" for answer in (ACTION, UNKNOWN, NOBODY))
    return f"Of {format_count(len(predictions), 'sample')}: {', '.join(fractions)}."


def _describe_event_scores(scores: EventScores) -> str:
    metrics = [f"recall {scores.recall:.1%}"]
    if scores.precision is not None:
        metrics.append(f"precision {scores.precision:.1%}")
    if scores.delay is not None:
        metrics.append(f"median delay {scores.delay:.1f} s")
    rate = "" if scores.false_alarms_an_hour is None else f", or {scores.false_alarms_an_hour:.1f} per hour"
    return (
        f"Found {scores.true_positives:,} of {scores.actions:,} labelled actions: {', '.join(metrics)}. "
        f"False alarms: {scores.false_alarms:,}{rate}."
    )
