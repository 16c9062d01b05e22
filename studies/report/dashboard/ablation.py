"""What the dashboard shows of an ablation, in the study of each fold and stress."""

from collections.abc import Sequence
from html import escape

import optuna
from optuna.trial import TrialState

from pipelines.core.names import NO_STRESS
from pipelines.core.types import JsonValue
from studies.ablation.result import AblationResult, Cell
from studies.ablation.statistics.formatting import format_percent
from studies.ablation.statistics.intervals import Estimate
from studies.ablation.statistics.recommendation import Recommendation, recommend
from studies.ablation.statistics.scores import ScoreTable, build_tables_by_stress
from studies.report.dashboard.annotation import Annotation, save_annotation
from studies.report.dashboard.charts import ChartTitle, PlotlyFigure, build_axis, build_markers
from studies.report.dashboard.storage import load_study, read_annotation_attributes, save_generated_note
from studies.report.figures.colors import LOSS_COLOR, get_series_color
from studies.report.markdown import escape_markdown
from studies.report.text import format_count, wrap_at_plus
from studies.store import Store

ROW_LABEL_CHARACTERS = 12
ROW_HEIGHT_FRACTION = 0.6
"""The part of a row's height over which its models are spread."""


def annotate_ablation_study(store: Store, study_name: str, data_name: str, held_out: str, stress: str) -> None:
    """Explain the study of one fold and stress while its cells run. The result of an earlier ablation is kept."""
    with store.database.translate_errors():
        study = load_study(store, study_name)
        if read_annotation_attributes(study).state is None:
            outcome = "For intervals and a recommendation over the finished folds, run `millitune report`."
            save_generated_note(study, _describe_study(study, data_name, held_out, stress, outcome))


def annotate_ablation(store: Store, result: AblationResult) -> None:
    """Show the recommendation in each of the result's studies, and mark the recommended cell's trial."""
    tables = build_tables_by_stress(result)
    recommendation = recommend(result, tables)
    with store.database.translate_errors():
        for table in tables:
            chart = _build_score_chart(table, recommendation)
            for fold_index, fold in enumerate(result.folds):
                study = load_study(store, fold.study_names[table.stress])
                annotation = _build_annotation(study, table, fold_index, recommendation, chart)
                save_annotation(store, study, annotation)


def _build_annotation(
    study: optuna.Study, table: ScoreTable, fold_index: int, recommendation: Recommendation, chart: PlotlyFigure
) -> Annotation:
    entry_cells = table.entries.get((recommendation.stages or "", recommendation.model or ""), [])
    chosen_trial = _find_trial(study, [cell for cell in entry_cells if cell.fold == fold_index])
    outcome = f"**The latest ablation's recommendation, over all its folds.** {escape_markdown(recommendation.text)}"
    trial_notes = {}
    if chosen_trial is not None:
        outcome += f" In this fold, that cell is **trial {chosen_trial}**."
        cell_name = escape_markdown(f"{recommendation.stages} with {recommendation.model}")
        trial_notes[chosen_trial] = [f"This trial was **chosen**: it is {cell_name}, which the ablation recommends."]
    result = table.result
    return Annotation(
        study_note=_describe_study(study, result.data.name, result.folds[fold_index].held_out, table.stress, outcome),
        chosen_trial=chosen_trial,
        trial_notes=trial_notes,
        build_chart=lambda: chart,
        chart_inputs=chart.to_json(),
    )


def _find_trial(study: optuna.Study, cells: Sequence[Cell]) -> int | None:
    """Return the trial of the first seed. Rows with identical points share a model, but not a measured time."""
    identities = [(cell.model_key, cell.ms_per_window) for cell in cells[:1]]
    for trial in reversed(study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])):
        metrics = trial.user_attrs.get("measured", {})
        if (metrics.get("model_key"), metrics.get("ms_per_window")) in identities:
            return trial.number
    return None


def _describe_study(study: optuna.Study, data_name: str, held_out: str, stress: str, outcome: str) -> list[str]:
    condition = "clean" if stress == NO_STRESS else f"perturbed by {escape_markdown(stress)}"
    metric = (study.metric_names or ["accuracy"])[0]
    paragraphs = [
        f"## One fold of an ablation on {escape_markdown(data_name)}",
        outcome,
        "This is a table, not a search. Each trial is one model, trained on one combination of stages and tested on "
        f"{escape_markdown(held_out)}, with the test samples {condition}. Its `cell` attribute has both names in full.",
        f"A trial's value is its {metric} on this fold's test set. The dashboard's best trial has the highest value on "
        "this fold alone, which may be due to chance.",
    ]
    if any(trial.intermediate_values for trial in study.get_trials(deepcopy=False)):
        paragraphs.append(f"A network's intermediate values are its {metric} on a validation group after each epoch.")
    return paragraphs


def _build_score_chart(table: ScoreTable, recommendation: Recommendation) -> PlotlyFigure:
    """Draw every cell's score over all folds with its interval, and circle the recommended one."""
    series = []
    for model_index, model in enumerate(table.models):
        offset = ROW_HEIGHT_FRACTION * ((model_index + 0.5) / len(table.models) - 0.5)
        estimates = {
            (stages, row_index + offset): estimate
            for row_index, stages in enumerate(table.rows)
            if (estimate := table.estimate_score(stages, model))
        }
        means = [100 * estimate.mean for estimate in estimates.values()]
        markers = build_markers(model, means, [position for _, position in estimates], get_series_color(model_index))
        series.append(markers | {"error_x": _build_error_bars(list(estimates.values()))})
        for (stages, position), mean in zip(estimates, means, strict=True):
            if (stages, model) == (recommendation.stages, recommendation.model):
                series.append(build_markers("recommended", [mean], [position], LOSS_COLOR, 18, "circle-open"))
    labels = [
        "<br>".join(escape(line, False) for line in wrap_at_plus(stages, ROW_LABEL_CHARACTERS)) for stages in table.rows
    ]
    row_range = [len(labels) - 0.5, -0.5]
    layout = {
        "xaxis": build_axis(f"{table.metric} (%)"),
        "yaxis": build_axis("", tickvals=list(range(len(labels))), ticktext=labels, range=row_range, zeroline=False),
    }
    return PlotlyFigure(_build_title(table, recommendation), series, layout)


def _build_title(table: ScoreTable, recommendation: Recommendation) -> ChartTitle:
    condition = "on clean samples" if table.stress == NO_STRESS else f"under {table.stress}"
    scope = f"{condition}, over {format_count(table.fold_count, 'fold')}"
    if table.stress not in recommendation.scores:
        return ChartTitle("No recommendation", f"Scores {scope}")
    score = format_percent(recommendation.scores[table.stress].score.mean)
    return ChartTitle(
        f"Chosen: {recommendation.stages} with {recommendation.model}", f"{score}% {table.metric} {scope}"
    )


def _build_error_bars(estimates: Sequence[Estimate]) -> JsonValue:
    upper_lengths = [0 if estimate.high is None else 100 * (estimate.high - estimate.mean) for estimate in estimates]
    lower_lengths = [0 if estimate.low is None else 100 * (estimate.mean - estimate.low) for estimate in estimates]
    return {"array": upper_lengths, "arrayminus": lower_lengths, "symmetric": False, "width": 0, "thickness": 1}
