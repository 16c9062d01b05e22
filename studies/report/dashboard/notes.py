"""What the dashboard shows of each kind of tuning study: its note, its chosen trial and its pictures."""

from collections.abc import Mapping
from functools import cache, partial
from typing import TYPE_CHECKING

from pipelines.core.types import ParameterValues
from studies.report.dashboard import charts
from studies.report.dashboard.annotation import Annotation, save_annotation
from studies.report.dashboard.charts import ChartTitle
from studies.report.dashboard.storage import load_study
from studies.report.markdown import escape_markdown, join_table_rows
from studies.report.text import PENALIZED_SCORE, format_count, format_parameter_value, list_assignments
from studies.sample_trace import SampleTrace, trace_sample
from studies.store import Store
from studies.tuning import ObjectiveName
from studies.tuning.result import CompletedStudy, TuningResult, WindowResult
from studies.tuning.selection import REGRESSION_WEIGHT
from studies.tuning.specs.window import WINDOW_PARAMETER
from tuner.search import get_scored_trials

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from studies.deployment.events import EventsResult

MODEL_STUDY = "model"
TRACK_STUDY = "track"


def annotate_tuning_study(completed: CompletedStudy) -> None:
    """Show the result of a study that has run or resumed. This is a `StudyCallback`."""
    with completed.queue.database.translate_errors():
        match completed.result:
            case WindowResult() as result:
                annotation = _build_window_annotation(completed, result)
            case TuningResult() as result:
                annotation = _build_search_annotation(completed, result)
        save_annotation(completed.store, completed.queue.study, annotation)


def annotate_events_study(store: Store, result: EventsResult) -> None:
    with store.database.translate_errors():
        study = load_study(store, result.name)
        chosen_trial = get_scored_trials(study.get_trials(deepcopy=False))[result.trials.index(result.chosen)]
        save_annotation(store, study, _build_events_annotation(result, chosen_trial.number))


def _build_search_annotation(completed: CompletedStudy, result: TuningResult) -> Annotation:
    is_baseline = result.trial == completed.baseline_trial
    headline = f"Chosen: trial {result.trial}" + (", the baseline" if is_baseline else "")
    title = ChartTitle(headline, ", ".join(list_assignments(result.best.params)))

    @cache
    def get_trace() -> SampleTrace:
        samples = completed.samples
        return trace_sample(samples, len(samples) // 2, completed.pipeline.fitted(samples))

    def build_chart() -> charts.PlotlyFigure:
        if result.study not in (MODEL_STUDY, TRACK_STUDY):
            return charts.build_sample_chart(title, get_trace())
        score_name = result.metric.value if result.objective == ObjectiveName.ACCURACY else result.objective
        return charts.build_group_chart(title, result, score_name)

    def draw_image() -> Figure:
        from studies.report.figures.sample.clouds import draw_before_and_after

        return draw_before_and_after(get_trace())

    trial_notes = {completed.baseline_trial: [f"This trial has **{result.baseline}**. It is the baseline."]}
    trial_notes.setdefault(result.trial, []).append(f"This trial was **chosen**{_describe_destination(completed)}.")
    return Annotation(
        study_note=_describe_search(completed, result),
        chosen_trial=result.trial,
        trial_notes=trial_notes,
        build_chart=build_chart,
        # A model's settings change no point.
        draw_image=None if result.study == MODEL_STUDY else draw_image,
        requires_image=completed.is_requested and completed.is_saved,
        baseline_reason=result.kept_paper,
    )


def _describe_search(completed: CompletedStudy, result: TuningResult) -> list[str]:
    outcome = f"**Trial {result.trial} was chosen**{_describe_destination(completed)}."
    if result.kept_paper:
        outcome += f" {result.baseline.capitalize()} are kept: {result.kept_paper}."
    elif reason := _explain_choice(completed, result):
        outcome += f" {reason}"
    return [
        f"## tune {result.study} on {escape_markdown(result.data)}",
        outcome,
        _render_parameter_table(completed.parameter_descriptions, result.best.params, result.paper.params),
        completed.description,
        f"{_describe_objective(result)} {'Higher' if result.maximize else 'Lower'} is better. "
        f"Held out from the search: {escape_markdown(result.held_out)}.",
        f"Trial {completed.baseline_trial} is the baseline, with {result.baseline}. {_describe_attributes(result)} "
        "The History page has a picture of the chosen trial.",
    ]


def _explain_choice(completed: CompletedStudy, result: TuningResult) -> str:
    """Explain why the dashboard's "Best Trial" is not the chosen one. Return an empty string if it is."""
    if result.also:
        return "It is the cheapest trial that scores within 0.01 of the best."
    trials = completed.queue.get_trials()
    numbers = {record["trial"] for record in result.history}
    values = {trial.number: trial.values[0] for trial in trials if trial.number in numbers}
    best_trial = (max if result.maximize else min)(values, key=values.__getitem__)
    if values[best_trial] == values[result.trial] or best_trial == completed.baseline_trial:
        return ""
    return (
        f"Trial {best_trial} has the best value, but a trial must also beat the baseline significantly, and must not "
        "reduce the accuracy of any row that takes its values."
    )


def _describe_objective(result: TuningResult) -> str:
    text = f"A trial's score is {result.meaning}, averaged over validation groups of the training set."
    if len(result.best.parts) > 1:
        stresses = escape_markdown(" and ".join(result.stress))
        text += f" Clean samples have half the weight, and those under {stresses} the other half."
    if result.value_name == PENALIZED_SCORE:
        text += (
            f" The plotted value is a **{PENALIZED_SCORE}**, which is not an accuracy and can be negative: any loss "
            f"against the baseline beyond a tolerance is subtracted {REGRESSION_WEIGHT} times."
        )
    return text


def _describe_attributes(result: TuningResult) -> str:
    """Describe the trial attributes that are not empty in this study."""
    descriptions = ["`groups` has the score in each validation group"]
    if len(result.best.parts) > 1:
        descriptions.append(f"`parts` has the {result.metric} under each stress")
    if result.best.diagnostics:
        descriptions.append("`diagnostics` has statistics of the run")
    return f"Of a trial's attributes, {'; '.join(descriptions)}."


def _describe_destination(completed: CompletedStudy) -> str:
    return ", and its values are in the tuned config" if completed.is_saved else ""


def _build_window_annotation(completed: CompletedStudy, result: WindowResult) -> Annotation:
    trials = get_scored_trials(completed.queue.get_trials())
    chosen_trial = next(trial.number for trial in trials if trial.params[WINDOW_PARAMETER] == result.window)
    score = next(score for score in result.lengths if score.frames == result.window)
    delay = f" ({score.seconds:g} s)" if score.seconds else ""
    choice = f"{format_count(result.window, 'frame')}{delay}, with {score.accuracy:.1%} {result.metric}"
    destination = _describe_destination(completed)
    study_note = [
        f"## tune window on {escape_markdown(result.data)}",
        f"**Trial {chosen_trial} was chosen**{destination}: {choice}. It is the shortest length that is not "
        "significantly less accurate than the best, since a longer window adds delay.",
        f"Each of the {len(result.lengths)} trials is one window length, in frames. Its score is the probe's "
        f"{result.metric} on validation groups of the training set, with the same samples for every length. Higher is "
        f"better. Held out from the search: {escape_markdown(result.held_out)}.",
        "A trial's `groups` attribute has its score in each validation group. The History page has the whole curve.",
    ]

    def draw_image() -> Figure:
        from studies.report.figures.charts import use_chart_style
        from studies.report.figures.tuning import draw_accuracy_against_delay

        with use_chart_style():
            return draw_accuracy_against_delay(result)

    return Annotation(
        study_note=study_note,
        chosen_trial=chosen_trial,
        trial_notes={chosen_trial: [f"This trial was **chosen**{destination}."]},
        build_chart=partial(charts.build_window_chart, ChartTitle(f"Chosen: trial {chosen_trial}", choice), result),
        draw_image=draw_image,
        requires_image=completed.is_requested,
    )


def _build_events_annotation(result: EventsResult, chosen_trial: int) -> Annotation:
    scores = result.chosen.scores
    choice = f"{scores.recall or 0:.1%} recall, with {scores.false_alarms_an_hour or 0:.1f} false alarms per hour"
    limit = f"{result.false_alarms:g} false alarms per hour"
    reason = f"It has the highest recall within {limit}."
    if not result.reached:
        reason = f"No trial is within {limit}, and this one has the fewest."
    study_note = [
        f"## tune events on {escape_markdown(result.data)}",
        f"**Trial {chosen_trial} was chosen**: {choice}. {reason} `millitune export` uses its values for "
        f"{escape_markdown(result.model)} after {escape_markdown(result.stages)}.",
        _render_parameter_table(result.parameter_descriptions, result.chosen.values, result.default.values),
        f"Each of the {len(result.trials)} trials is one set of thresholds and smoothing parameters, scored on "
        "validation groups of the training set. Higher recall and fewer false alarms are better.",
        "A trial's `scores` attribute also has its precision and delay. The History page has a picture of the chosen "
        "trial on the Pareto front.",
    ]

    def draw_image() -> Figure:
        from studies.report.figures.charts import use_chart_style
        from studies.report.figures.tuning import draw_recall_against_false_alarms

        with use_chart_style():
            return draw_recall_against_false_alarms(result)

    return Annotation(
        study_note=study_note,
        chosen_trial=chosen_trial,
        trial_notes={chosen_trial: ["This trial was **chosen**, and `millitune export` uses its values."]},
        build_chart=partial(charts.build_events_chart, ChartTitle(f"Chosen: trial {chosen_trial}", choice), result),
        draw_image=draw_image,
    )


def _render_parameter_table(
    descriptions: Mapping[str, str], chosen_values: ParameterValues, baseline_values: ParameterValues
) -> str:
    rows = [("Parameter", "Chosen", "Baseline", "Meaning"), (":--", "--:", "--:", ":--")]
    for name in dict.fromkeys([*descriptions, *chosen_values]):
        chosen_text, baseline_text = (
            escape_markdown(format_parameter_value(values[name])) if name in values else ""
            for values in (chosen_values, baseline_values)
        )
        rows.append((escape_markdown(name), chosen_text, baseline_text, descriptions.get(name, "")))
    return join_table_rows(rows)
