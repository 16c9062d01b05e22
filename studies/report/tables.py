"""An ablation's tables as plain text, which each output format escapes and lays out."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import isnan

from pipelines.core.class_balance import AccuracyMetric
from studies.ablation.result import AblationResult, SuspectLabel
from studies.ablation.statistics.confusion import ConfusionMatrix
from studies.ablation.statistics.effects import estimate_effects
from studies.ablation.statistics.formatting import (
    format_bounds,
    format_milliseconds,
    format_percent,
    format_signed,
    join_names,
)
from studies.ablation.statistics.intervals import Estimate
from studies.ablation.statistics.outcomes import compare_with_raw
from studies.ablation.statistics.recommendation import Recommendation
from studies.ablation.statistics.scores import MEAN, RAW, ScoreTable
from studies.report.sections import StressSection
from studies.report.text import format_parameter_value, format_stress

INTERVAL_HEADER = "95% interval"
MAX_LISTED_RANGES = 2

# Table 2 of "Enhanced Sparse Point Cloud Data Processing for Privacy-aware Human Action Recognition".
PUBLISHED_HEADER = ["stages", "ms", "dgcnn", "pointformer", "pointnet2", "pointmlp"]
PUBLISHED_ROWS = [
    ["none", "", "13.61", "29.27", "34.45", "18.37"],
    ["km", "0.3", "98.45", "96.11", "98.48", "98.57"],
    ["ds", "2.4", "98.19", "96.14", "98.54", "98.42"],
    ["hg", "3.6", "72.47", "95.20", "98.10", "97.55"],
    ["hg+km", "3.8", "42.56", "44.62", "52.88", "47.06"],
    ["ds+hg", "4.2", "98.20", "95.64", "98.27", "98.23"],
    ["ds+km", "3.5", "43.78", "43.94", "51.42", "47.78"],
    ["ds+hg+km", "236.9", "95.26", "91.45", "95.67", "95.31"],
]


@dataclass(frozen=True)
class TableCell:
    text: str
    interval: str = ""
    """Shown below the text, by the formats that have space for it."""
    is_bold: bool = False


@dataclass(frozen=True)
class ReportTable:
    """A table whose first column names the row."""

    title: str
    header: list[str]
    rows: list[list[TableCell]]

    @property
    def columns(self) -> list[list[TableCell]]:
        return [[row[index] for row in self.rows] for index in range(len(self.header))]

    def select_columns(self, indices: Sequence[int]) -> ReportTable:
        rows = [[row[index] for index in indices] for row in self.rows]
        return ReportTable(self.title, [self.header[index] for index in indices], rows)


def build_published_table() -> ReportTable:
    rows = [_create_row(*row) for row in PUBLISHED_ROWS]
    return ReportTable("The paper's Table 2, as published: accuracy (%) on MiliPoint", PUBLISHED_HEADER, rows)


def build_recommendation_table(recommendation: Recommendation) -> ReportTable:
    """Return every score of the recommended cell, which must exist, under each stress."""
    metric = next(iter(recommendation.scores.values())).metric
    is_balanced = metric == AccuracyMetric.BALANCED
    other_metric = "plain accuracy" if is_balanced else AccuracyMetric.BALANCED.value
    rows = [
        _create_row(
            format_stress(stress),
            format_percent(score.score.mean),
            format_bounds(score.score),
            format_percent((score.accuracy if is_balanced else score.balanced_accuracy).mean),
            format_percent(score.macro_f1),
            score.worst_class,
            format_percent(score.worst_class_recall),
        )
        for stress, score in recommendation.scores.items()
    ]
    header = ["samples", metric.value, INTERVAL_HEADER, other_metric, "macro F1", "worst class", "its recall"]
    title = f"Scores of {recommendation.stages} with {recommendation.model} (%)"
    return _drop_empty_columns(ReportTable(title, header, rows))


def build_main_tables(section: StressSection) -> list[ReportTable]:
    """Return a section's tables for the text formats. With one model, scores and comparison share a table."""
    scores = section.scores
    score_table = build_score_table(scores)
    comparison_table = build_comparison_table(scores)
    if len(scores.models) > 1:
        tables = [score_table, comparison_table]
    else:
        header = score_table.header[:-1] + comparison_table.header[1:]
        rows = [left[:-1] + right[1:] for left, right in zip(score_table.rows, comparison_table.rows, strict=True)]
        tables = [ReportTable(score_table.title, header, rows)]
    if len(scores.models) > 1 and section.ranked_models:
        tables.append(build_model_table(section))
    if scores.is_balanced:
        tables.append(build_plain_accuracy_table(scores))
    return tables + [build_factor_table(section, factor) for factor in section.factor_scores]


def build_score_table(scores: ScoreTable) -> ReportTable:
    """Return each row's cost, and its score with each model, as in the paper's Table 2."""
    rows = [
        _create_row(stages, format_milliseconds(row.ms_per_window), f"{row.points_kept:.0%}")
        + [_create_score_cell(scores, stages, model) for model in scores.models]
        for stages, row in scores.rows.items()
    ]
    rows.append(_create_row("chance", "", "", *(format_percent(scores.chance) for _ in scores.models)))
    title = f"{scores.metric.capitalize()} (%), milliseconds per sample, and the fraction of points kept"
    return ReportTable(title, ["stages", "ms", "kept", *scores.models], rows)


def build_plain_accuracy_table(scores: ScoreTable) -> ReportTable:
    """Return the accuracies that accompany a table of balanced accuracy. None is bold, since they rank nothing."""
    rows = [
        [TableCell(stages)]
        + [_format_estimate(scores, stages, model, scores.estimate_accuracy(stages, model)) for model in scores.models]
        for stages in scores.rows
    ]
    return ReportTable("Plain accuracy (%), which favours the frequent classes", ["stages", *scores.models], rows)


def build_comparison_table(scores: ScoreTable) -> ReportTable:
    """Return each row's mean over the models, and its difference from raw input. Empty columns are omitted."""
    model = scores.headline_model
    header = ["stages", model, INTERVAL_HEADER, "vs none", INTERVAL_HEADER, ""]
    rows = []
    for stages in scores.rows:
        score = _create_score_cell(scores, stages, model)
        difference = _create_difference_cell(scores.estimate_difference(stages, model))
        comparison = compare_with_raw(scores, stages)
        outcome = comparison.outcome.label if comparison else ""
        row = [TableCell(stages), TableCell(score.text, is_bold=score.is_bold)]
        rows.append(row + _create_row(score.interval, difference.text, difference.interval, outcome))
    rows.append(_create_row("chance", format_percent(scores.chance), "", "", "", ""))
    title = f"Mean {scores.metric} over models (%), and its difference from raw input (percentage points)"
    return _drop_empty_columns(ReportTable(title, header, rows))


def build_model_table(section: StressSection) -> ReportTable:
    """Return the models that completed the section's row, of which there must be one."""
    rows = []
    for ranked in section.ranked_models:
        difference = _create_difference_cell(ranked.difference)
        score_texts = (format_percent(ranked.score.mean), format_bounds(ranked.score))
        rows.append(_create_row(ranked.model, *score_texts, difference.text, difference.interval))
    rows.append(_create_row("chance", format_percent(section.scores.chance), "", "", ""))
    header = ["model", section.scores.metric.value, INTERVAL_HEADER, f"vs {section.reference_model}", INTERVAL_HEADER]
    return ReportTable(f"Models on {section.stages} (%), and their differences (percentage points)", header, rows)


def build_factor_table(section: StressSection, factor: str) -> ReportTable:
    """Return the score of the section's model at each value of `factor`."""
    tables = section.factor_scores[factor]
    rows = [
        [TableCell(stages), *(_create_score_cell(scores, stages, section.model) for scores in tables.values())]
        for stages in section.scores.rows
    ]
    rows.append(_create_row("samples", *(f"{scores.units.sample_counts.sum():,.0f}" for scores in tables.values())))
    title = f"{section.scores.metric.capitalize()} (%) of {section.model} by {factor}"
    return ReportTable(title, ["stages", *tables], rows)


def build_class_table(confusion: ConfusionMatrix, classes: Sequence[str]) -> ReportTable:
    records = zip(classes, confusion.counts.sum(axis=1), confusion.precision, confusion.recall, strict=True)
    rows = [
        _create_row(name, f"{count:,.0f}", *("" if isnan(score) else format_percent(score) for score in class_scores))
        for name, count, *class_scores in records
    ]
    title = f"{confusion.stages} with {confusion.model} (%)"
    return ReportTable(title, ["class", "samples", "precision", "recall"], rows)


def build_suspect_table(result: AblationResult, start: int = 0, stop: int | None = None) -> ReportTable:
    """Return `result.suspect_labels[start:stop]`, with one row for each recording and label."""
    rows = [
        _create_row(
            suspect.recording,
            suspect.label,
            suspect.predicted,
            f"{suspect.sample_count:,} of {suspect.tested_count:,}" if suspect.tested_count else "",
            f"{suspect.fraction:.0%}",
            format_frame_ranges(suspect),
        )
        for suspect in result.suspect_labels[start:stop]
    ]
    total_count = len(result.suspect_labels)
    ranks = f" ({start + 1:,} to {start + len(rows):,} of {total_count:,})" if len(rows) < total_count else ""
    header = ["recording", "label", "predicted", "samples", "fraction", "frames"]
    return _drop_empty_columns(ReportTable(f"Suspect labels by recording{ranks}, which are still scored", header, rows))


def build_difference_table(scores: ScoreTable) -> ReportTable:
    """Return each model's differences from raw input."""
    rows = [
        [TableCell(stages)]
        + [_create_difference_cell(scores.estimate_difference(stages, model)) for model in scores.models]
        for stages in scores.rows
        if stages != RAW
    ]
    return ReportTable("Difference from raw input (percentage points)", ["stages", *scores.models], rows)


def build_effect_table(section: StressSection) -> ReportTable:
    """Return each model's main effects and interactions."""
    models = section.scores.models
    effects_by_model = [estimate_effects(section.scores, model) for model in models]
    rows = [
        [TableCell(term), *(_create_difference_cell(effects.get(term)) for effects in effects_by_model)]
        for term in section.effects
    ]
    return ReportTable(f"Effect on {section.scores.metric} (percentage points)", ["effect", *models], rows)


def build_unit_table(scores: ScoreTable) -> ReportTable:
    """Return the score on each tested subject or recording."""
    units = scores.units
    columns = map(scores.compute_unit_scores, scores.pooled)
    rows = [
        _create_row(name, f"{sample_count:,.0f}")
        + [TableCell(format_percent(score), is_bold=score == max(unit_scores)) for score in unit_scores]
        for name, sample_count, *unit_scores in zip(units.names, units.sample_counts, *columns, strict=True)
    ]
    return ReportTable(f"{scores.metric.capitalize()} (%)", [units.kind, "samples", *scores.pooled], rows)


def build_config_table(result: AblationResult) -> ReportTable:
    """Return each parameter's value by fold. A parameter has several rows if combinations were tuned separately."""
    folds = sorted({cell.fold for cell in result.cells})
    # By parameter, then by row, then by fold.
    texts: dict[str, dict[str, dict[int, str]]] = defaultdict(lambda: defaultdict(dict))
    for cell in result.cells:
        for name, value in (cell.config | cell.settings).items():
            texts[name][cell.stages][cell.fold] = format_parameter_value(value)
    rows = []
    for name, texts_by_stages in texts.items():
        stages_by_texts = defaultdict(list)
        for stages, texts_by_fold in texts_by_stages.items():
            stages_by_texts[tuple(texts_by_fold.get(fold, "") for fold in folds)].append(stages)
        for row_texts, stage_names in stages_by_texts.items():
            label = name if len(stages_by_texts) == 1 else f"{name} for {join_names(stage_names)}"
            rows.append(_create_row(label, *row_texts))
    return ReportTable("Parameter values", ["parameter", *(f"fold {fold}" for fold in folds)], rows)


def format_frame_ranges(suspect: SuspectLabel) -> str:
    frame_ranges = suspect.frame_ranges or [[suspect.first_frame, suspect.last_frame]]
    if len(frame_ranges) > MAX_LISTED_RANGES:
        return f"{len(frame_ranges):,} runs in {suspect.first_frame}–{suspect.last_frame}"
    return ", ".join(f"{first_frame}–{last_frame}" for first_frame, last_frame in frame_ranges)


def _drop_empty_columns(table: ReportTable) -> ReportTable:
    indices = [index for index, cells in enumerate(table.columns) if any(cell.text for cell in cells)]
    return table.select_columns(indices)


def _create_row(*texts: str) -> list[TableCell]:
    return [TableCell(text) for text in texts]


def _create_difference_cell(difference: Estimate | None) -> TableCell:
    if difference is None:
        return TableCell("")
    return TableCell(format_signed(difference.mean), format_bounds(difference, difference=True))


def _create_score_cell(scores: ScoreTable, stages: str, model: str) -> TableCell:
    """Return an entry's score in the table's metric, in bold if it is the model's highest."""
    cell = _format_estimate(scores, stages, model, scores.estimate_score(stages, model))
    if not scores.is_complete(stages, model):
        return cell
    max_score = max(scores.compute_score(row, model) for row in scores.by_unit[model])
    return replace(cell, is_bold=scores.compute_score(stages, model) == max_score)


def _format_estimate(scores: ScoreTable, stages: str, model: str, estimate: Estimate | None) -> TableCell:
    if estimate is None:
        return TableCell("-" if model == MEAN else "failed")
    if (stages, model) in scores.incomplete:
        return TableCell(f"{format_percent(estimate.mean)}?")
    return TableCell(format_percent(estimate.mean), format_bounds(estimate))
