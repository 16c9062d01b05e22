"""The output of `ablate --json`. Scores run from 0 to 1, and the model `mean` is the mean over models."""

import msgspec

from pipelines.core.class_balance import AccuracyMetric
from pipelines.core.types import JsonValue
from studies.ablation.result import AblationResult, Cell
from studies.ablation.statistics.agreement import compute_rank_agreement
from studies.ablation.statistics.cell_score import CellScore
from studies.ablation.statistics.counts import compute_pooled_score
from studies.ablation.statistics.effects import estimate_effects
from studies.ablation.statistics.identical_rows import find_identical_rows
from studies.ablation.statistics.intervals import Estimate
from studies.ablation.statistics.leakage import reconcile_audit
from studies.ablation.statistics.model_ranking import rank_models
from studies.ablation.statistics.outcomes import compare_with_raw
from studies.ablation.statistics.recommendation import Recommendation, get_final_pipeline, recommend
from studies.ablation.statistics.sample_size import estimate_required_count
from studies.ablation.statistics.scores import ScoreTable, build_tables_by_factor, build_tables_by_stress
from studies.ablation.statistics.verdict import build_verdict

FINAL_PIPELINE_KEYS = ("combination", "values", "window", "config_path", "is_tuned")

type JsonObject = dict[str, JsonValue]


def build_document(result: AblationResult) -> JsonObject:
    """Return the whole output of `ablate --json`."""
    return summarize(result) | _describe_result(result)


def _describe_result(result: AblationResult) -> JsonObject:
    """Return the stored values."""
    audit = msgspec.to_builtins(reconcile_audit(result))
    return {
        "data": result.data.name,
        "simulated": result.data.is_simulated,
        "fps": result.data.fps,
        "quiet_activity": result.data.quiet_activity,
        "pause": result.data.pause,
        "sensor": result.data.sensor,
        "channels": result.data.channels,
        "classes": result.data.classes,
        "recordings": result.data.recordings,
        "subjects": result.data.subjects,
        "factors": result.data.factors,
        "samples": result.split.sample_kind,
        "samples_chosen": result.split.sample_description,
        "window": result.folds[0].window,
        "stride": result.folds[0].stride,
        "split": result.split.kind,
        "new_people": result.split.tests_new_subjects,
        "held_out": [fold.held_out for fold in result.folds],
        "untrained": [fold.untrained_classes for fold in result.folds],
        "best_stages": [stages for fold in result.folds for stages in fold.tuned_combinations],
        "config_source": result.training.config_source,
        "size": result.training.size,
        "features": result.training.features,
        "recipe": result.training.recipe,
        "epochs": result.training.epochs,
        "paper_protocol": result.training.protocol == "paper",
        "cells": [_describe_cell(cell) for cell in result.cells],
        "failures": msgspec.to_builtins(result.failures),
        "audit": audit,
        **audit,
        "suspect_labels": msgspec.to_builtins(result.suspect_labels),
        "cautions": result.warnings,
        "histories": msgspec.to_builtins(result.histories),
        "meanings": result.stage_summaries,
        "commands": result.commands,
        "versions": result.versions,
    }


def _describe_cell(cell: Cell) -> JsonObject:
    """Return its fields, with its balanced accuracy in place of its confusion counts."""
    fields: JsonObject = msgspec.to_builtins(msgspec.structs.replace(cell, counts=[]))
    del fields["counts"]
    return fields | {"balanced_accuracy": compute_pooled_score([cell], AccuracyMetric.BALANCED)}


def summarize(result: AblationResult) -> JsonObject:
    """Return every statistic of `result`."""
    tables = build_tables_by_stress(result)
    columns = [(table, model) for table in tables for model in table.by_unit]
    recommendation = recommend(result, tables)
    return {
        "recommendation": _summarize_recommendation(result, recommendation),
        "metric": _get_metric_key(tables[0].metric),
        "verdict": {table.stress: _summarize_verdict(table) for table in tables},
        "chance": tables[0].chance,
        "intervals": _list_intervals(tables),
        "differences": [
            _build_record(table, model, difference, stages=stages)
            for table, model in columns
            for stages in table.rows
            if (difference := table.estimate_difference(stages, model))
        ],
        "model_differences": [
            record
            for table in tables
            for stages in table.rows
            for record in _list_model_differences(table, stages, recommendation.model)
        ],
        "by": {factor: _list_intervals_by_value(result, tables, factor) for factor in result.breakdown_factors},
        "effects": [
            _build_record(table, model, effect, term=term)
            for table, model in columns
            for term, effect in estimate_effects(table, model).items()
        ],
        "rank_agreement": {table.stress: compute_rank_agreement(table) for table in tables},
        "identical_points": [
            {"stages": list(rows), "folds": folds} for rows, folds in find_identical_rows(result).items()
        ],
    }


def _get_metric_key(metric: AccuracyMetric) -> str:
    """Return the key under which a record holds that metric."""
    return metric.replace(" ", "_")


def _summarize_recommendation(result: AblationResult, recommendation: Recommendation) -> JsonObject:
    final_pipeline = get_final_pipeline(result, recommendation.stages)
    return {
        "stages": recommendation.stages,
        "model": recommendation.model,
        "text": recommendation.text,
        "outcome": recommendation.outcome,
        "scores": {stress: _summarize_score(score) for stress, score in recommendation.scores.items()},
        **{key: getattr(final_pipeline, key) if final_pipeline else None for key in FINAL_PIPELINE_KEYS},
    }


def _summarize_score(score: CellScore) -> JsonObject:
    return {
        "mean": score.score.mean,
        "low": score.score.low,
        "high": score.score.high,
        "accuracy": score.accuracy.mean,
        "balanced_accuracy": score.balanced_accuracy.mean,
        "macro_f1": score.macro_f1,
        "chance": score.chance,
        "worst_class": score.worst_class,
        "worst_class_recall": score.worst_class_recall,
    }


def _build_record(table: ScoreTable, model: str, estimate: Estimate, **labels: str) -> JsonObject:
    return {
        **labels,
        "model": model,
        "stress": table.stress,
        "mean": estimate.mean,
        "low": estimate.low,
        "high": estimate.high,
    }


def _list_intervals(tables: list[ScoreTable]) -> list[JsonObject]:
    return [
        _build_record(table, model, score, stages=stages)
        | {"samples": round(table.units.sample_counts.sum())}
        | _list_scores_by_metric(table, stages, model)
        for table in tables
        for model in table.by_unit
        for stages in table.rows
        if (score := table.estimate_score(stages, model))
    ]


def _list_scores_by_metric(table: ScoreTable, stages: str, model: str) -> JsonObject:
    estimates = {metric: table.estimate_score(stages, model, metric) for metric in AccuracyMetric}
    return {_get_metric_key(metric): estimate.mean for metric, estimate in estimates.items() if estimate}


def _list_intervals_by_value(result: AblationResult, tables: list[ScoreTable], factor: str) -> JsonObject:
    tables_by_stress = [build_tables_by_factor(result, table.stress, factor) for table in tables]
    return {
        value: _list_intervals([by_value[value] for by_value in tables_by_stress if value in by_value])
        for value in tables_by_stress[0]
    }


def _list_model_differences(table: ScoreTable, stages: str, recommended_model: str | None) -> list[JsonObject]:
    ranking = rank_models(table, stages, recommended_model)
    reference = next((entry.model for entry in ranking if entry.difference is None), "")
    return [
        _build_record(table, entry.model, entry.difference, stages=stages, against=reference)
        for entry in ranking
        if entry.difference
    ]


def _summarize_verdict(table: ScoreTable) -> JsonObject:
    verdict = build_verdict(table)
    return {
        "text": verdict.text,
        "best": verdict.best,
        "highest": verdict.highest,
        "cheapest": verdict.cheapest,
        "gains": verdict.gains,
        "losses": verdict.losses,
        "comparisons": verdict.comparison_count,
        "outcomes": {
            stages: {"outcome": comparison.outcome, "needed": estimate_required_count(table, stages)}
            for stages in table.rows
            if (comparison := compare_with_raw(table, stages))
        },
        "models": table.pooled_models,
        f"{table.units.kind}s": len(table.units.names),
    }
