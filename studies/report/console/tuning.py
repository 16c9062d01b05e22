"""The output of `tune`, for every study but `events`."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from rich.console import Group, RenderableType

from pipelines.core.class_balance import AccuracyMetric
from studies.report.console.elements import render_line, render_table, render_unwrapped_line, render_warnings
from studies.report.console.tracker_scores import render_tracker_scores
from studies.report.text import format_count, format_stress
from studies.tuning import ObjectiveName
from studies.tuning.result import PaperResult, ScoredParams, TuningResult, WindowResult
from studies.tuning.specs.paper import POINTS_PER_SEGMENT

DIAGNOSTIC_LABELS = {
    "points_kept": "fraction of points kept",
    "empty_windows": "empty windows",
    "clusters_per_segment": "clusters per segment",
    "track_coverage": "track coverage",
    "prediction_error": "prediction error (m)",
    "nis": "NIS (ideally 2)",
    "ms_per_window": "ms per window",
}
BIAS_NOTE = "The search optimised these scores, so they are optimistically biased."


def render_tuning(result: TuningResult) -> RenderableType:
    """Render the chosen trial beside the baseline, for any study that searches pipeline or model parameters."""
    parts = _render_pipeline_study(result) if result.held_out_scores is None else _render_tracker_study(result)
    if result.config:
        parts.append(render_unwrapped_line(f"Saved in {result.config}"))
    return Group(*parts)


def render_window(result: WindowResult, chart_paths: Sequence[Path]) -> RenderableType:
    rows = [
        (score.frames, score.seconds, f"{score.accuracy:.1%}", "chosen" if score.frames == result.window else "")
        for score in result.lengths
    ]
    title = f"tune window on {result.data}: the probe after {result.stages}, on the same {result.scored:,} samples"
    parts: list[RenderableType] = [
        render_line(title, "bold"),
        render_line(f"Scored on validation groups. Held out from the search: {result.held_out}."),
        *_render_metric_note(result.metric),
        *render_warnings(result.cautions),
        render_table(("frames", "delay (s)", result.metric.value, ""), rows),
        render_line(f"Chosen: {result.window} frames, the shortest length that is not significantly less accurate."),
    ]
    if result.config:
        parts.append(render_line("The other commands now use it, and `ablate` chooses it again in each fold."))
        parts.append(render_unwrapped_line(f"Saved in {result.config}"))
    else:
        parts.append(render_line("The samples are whole repetitions, so no config was changed."))
    return Group(*parts, render_unwrapped_line(f"Wrote {chart_paths[0]}"))


def render_paper(result: PaperResult) -> RenderableType:
    step = result.steps[0]
    segment_rows = [(count, points, POINTS_PER_SEGMENT[count]) for count, points in result.points_per_segment.items()]
    columns = (result.paper, result.best, result.raw)
    pipeline_rows: list[Sequence[object]] = [
        *((name, result.paper.params[name], value, None) for name, value in result.best.params.items()),
        (f"{_get_objective_label(result)} on {step.held_out}", *(scored.value for scored in columns)),
        (DIAGNOSTIC_LABELS["points_kept"], *(scored.diagnostics["points_kept"] for scored in columns)),
    ]
    filter_rows = [
        (name, *map(scored.params.get, "qrp"), scored.value, *map(scored.diagnostics.get, ("prediction_error", "nis")))
        for name, scored in result.filters.items()
    ]
    title = f"tune paper on {step.data}: segments, DBSCAN, the filter, then the gate ({result.trials} trials)"
    return Group(
        render_line(title, "bold"),
        render_line(f"The paper names an objective only for the filter. The other steps use {step.meaning}."),
        *_render_metric_note(result.metric),
        *render_warnings(step.cautions),
        render_table(("segments", "mean points per segment", "in the paper"), segment_rows),
        render_table(("full pipeline", "paper", "tuned", "raw input"), pipeline_rows),
        render_line(f"At a bound of its range: {', '.join(result.at_bound) or 'no parameter'}."),
        render_table(("filter", "q", "r", "p", "residual", "error", "NIS"), filter_rows),
        render_line(
            f"In metres, on {step.held_out}. The paper minimises the residual. It falls as q grows and r shrinks, to "
            "the corner of the bounds, where the filter copies each measurement. The error of the next prediction "
            "shows whether a filter is useful, and NIS should be 2."
        ),
        render_line("The tuned config was not changed."),
    )


def _render_pipeline_study(result: TuningResult) -> list[RenderableType]:
    pruned_note = f" ({result.pruned} pruned)" if result.pruned else ""
    stress_note = f", half clean and half under {' and '.join(result.stress)}" if len(result.best.parts) > 1 else ""
    parts: list[RenderableType] = [
        render_line(f"{_format_title(result)}{pruned_note}, stages {result.stages}", "bold"),
        render_line(f"Score: {result.meaning}{stress_note}. {'Higher' if result.maximize else 'Lower'} is better."),
        render_line(f"Samples: {result.samples_description}."),
        render_line(f"Split: {result.split}. Held out from the search: {result.held_out}."),
        *_render_metric_note(result.metric),
        *render_warnings(result.cautions),
        _render_comparison(result),
    ]
    if result.kept_paper:
        parts.append(render_line(f"{result.baseline.capitalize()} are kept: {result.kept_paper}.", "bold"))
    else:
        parts += _render_gains(result)
    if result.overridden:
        parts.append(render_line(f"Overridden in the config, and so not searched: {', '.join(result.overridden)}."))
    if result.front:
        parts += _render_pareto_front(result)
    parts += _render_bound_warnings(result)
    if result.turned_off:
        warning = "The chosen values effectively disable the stage: about the same points are kept without it."
        parts.append(render_line(warning, "yellow"))
    if result.saved_value is not None:
        parts.append(render_line(f"With q, r and p fitted by likelihood, the config scores {result.saved_value:.4g}."))
    return parts


def _render_tracker_study(result: TuningResult) -> list[RenderableType]:
    rows: list[Sequence[object]] = [
        (name, value, result.paper.params.get(name)) for name, value in result.values.items()
    ]
    rows.append(("score", result.best.value, result.paper.value))
    for name, default_value in result.paper.diagnostics.items():
        if name != "points_kept":
            rows.append((name, result.best.diagnostics[name], default_value))
    parts: list[RenderableType] = [
        render_line(_format_title(result), "bold"),
        render_line(f"Score: {result.meaning}. Higher is better."),
        render_table(("", "chosen", "default"), rows),
    ]
    if result.kept_paper:
        parts.append(render_line("The default values are kept: no trial was significantly better."))
    parts += _render_bound_warnings(result)
    parts.append(render_line(BIAS_NOTE))
    if result.held_out_scores:
        parts.append(render_line(f"Held out from the search ({result.held_out}):"))
        parts.append(render_tracker_scores(result.held_out_scores))
    return parts


def _render_metric_note(metric: AccuracyMetric) -> list[RenderableType]:
    if metric == AccuracyMetric.PLAIN:
        return []
    return [render_line("The classes are imbalanced, so every accuracy is balanced: the mean of the classes' recalls.")]


def _get_objective_label(result: TuningResult | PaperResult) -> str:
    return result.metric.value if result.objective == ObjectiveName.ACCURACY else result.objective


def _format_title(result: TuningResult) -> str:
    return f"tune {result.study} on {result.data}: {format_count(result.trials, 'trial')} by {result.sampler}"


def _get_references(result: TuningResult) -> dict[str, ScoredParams]:
    """Return what the chosen trial is compared with, by name."""
    references = {result.baseline: result.paper}
    if result.raw:
        references["no filter" if result.study.endswith("kalman") else "raw input"] = result.raw
    return references


def _render_comparison(result: TuningResult) -> RenderableType:
    """Return the values, scores and diagnostics of the chosen trial and of each reference."""
    references = _get_references(result)
    columns = [result.best, *references.values()]
    rows: list[Sequence[object]] = [
        (name, value, result.paper.params.get(name))
        for name, value in result.values.items()
        if not isinstance(value, list)
    ]
    if not result.best.parts:
        rows.append((result.objective, *(scored.value for scored in columns)))
    for stress in result.best.parts:
        accuracies = (fmean(scored.parts[stress].values()) for scored in columns)
        rows.append((f"{result.metric}, {format_stress(stress)}", *(f"{accuracy:.1%}" for accuracy in accuracies)))
    for key, label in DIAGNOSTIC_LABELS.items():
        if result.best.diagnostics.get(key) is not None:
            rows.append((label, *(scored.diagnostics.get(key) for scored in columns)))
    return render_table(("", "chosen", *(name.removeprefix("the ") for name in references)), rows)


def _render_gains(result: TuningResult) -> list[RenderableType]:
    """Return the gain in each validation group, by stress, so that a gain under one cannot hide a loss in another."""
    stresses: dict[str, str | None] = {format_stress(stress): stress for stress in result.best.parts}
    stresses = stresses or {result.objective: None}
    columns = [
        [f"{gain:+z.4f}" for gain in _compute_gains(result, result.paper, stress)] for stress in stresses.values()
    ]
    rows = zip(result.best.groups, *columns, strict=True)
    parts: list[RenderableType] = [render_table((f"gain over {result.baseline}", *stresses), rows)]
    for label, stress in stresses.items():
        comparisons = ", and ".join(
            f"than {name} in {sum(gain > 0 for gain in _compute_gains(result, reference, stress))}"
            for name, reference in _get_references(result).items()
        )
        parts.append(render_line(f"{label.capitalize()}: better {comparisons}, of {len(result.best.groups)} groups."))
    if len(result.served) > 1:
        accuracy_rows = [
            (row.stages, *(f"{row.best[stress]:.1%} ({row.paper[stress]:.1%})" for stress in row.best))
            for row in result.served
        ]
        header = (f"{result.metric} (baseline)", *map(format_stress, result.served[0].best))
        parts.append(render_table(header, accuracy_rows))
    parts.append(render_line(f"{BIAS_NOTE} `ablate` scores on held-out data."))
    return parts


def _compute_gains(result: TuningResult, reference: ScoredParams, stress: str | None) -> list[float]:
    """Return the chosen trial's improvement in each group: of accuracy under `stress`, or else of the objective."""
    chosen_scores = result.best.parts[stress] if stress else result.best.groups
    reference_scores = reference.parts[stress] if stress else reference.groups
    sign = 1 if result.maximize else -1
    return [sign * (score - reference_scores[group]) for group, score in chosen_scores.items()]


def _render_pareto_front(result: TuningResult) -> list[RenderableType]:
    cost_key = "points_kept" if result.also == "points" else "ms_per_window"
    rows = [
        (scored.value, scored.diagnostics[cost_key], "chosen" if scored == result.best else "")
        for scored in result.front
    ]
    return [
        render_table((f"Pareto front: {_get_objective_label(result)}", DIAGNOSTIC_LABELS[cost_key], ""), rows),
        render_line("Chosen: the cheapest trial that scores within 0.01 of the best."),
    ]


def _render_bound_warnings(result: TuningResult) -> list[RenderableType]:
    if not result.at_bound:
        return []
    warning = f"At a bound of its range: {', '.join(result.at_bound)}. `--range NAME=LOW:HIGH` widens a range."
    return [render_line(warning, "yellow")]
