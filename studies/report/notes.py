"""The sentences that accompany an ablation's tables, shared by every output format."""

from collections import defaultdict
from collections.abc import Sequence

from pipelines.core.class_balance import AccuracyMetric
from pipelines.core.names import NO_STRESS
from studies.ablation.result import AblationResult, Cell, Failure, StudyHistory
from studies.ablation.statistics.agreement import compute_rank_agreement
from studies.ablation.statistics.effects import FACTORS
from studies.ablation.statistics.formatting import format_signed_interval, join_names
from studies.ablation.statistics.identical_rows import find_identical_rows
from studies.ablation.statistics.leakage import describe_leakage_scores
from studies.ablation.statistics.recommendation import get_final_pipeline
from studies.ablation.statistics.scores import RAW, ScoreTable
from studies.report.sections import AblationReport, StressSection
from studies.report.text import PENALIZED_SCORE, format_count, list_assignments

MAX_LISTED_NAMES = 6
RAW_ROW_DESCRIPTION = "Raw input: every point is kept. It is the baseline for the other rows."
TUNED_ROW_DESCRIPTION = "The combination that tuning chose on the training set."
BALANCED_ACCURACY_NOTE = (
    "The classes are imbalanced, so rows are ranked by balanced accuracy, which is the mean of the classes' recalls."
)
UNPENALIZED_STUDIES = ("model", "window")


def format_data_name(result: AblationResult) -> str:
    name = result.data.name
    if not result.data.is_simulated:
        return name
    return "simulated data" if name == "simulated" else f"{name} (simulated)"


def format_stress_heading(stress: str) -> str:
    return "Clean test samples" if stress == NO_STRESS else f"Under stress: {stress}"


def format_caption(section: StressSection) -> str:
    """Return the context and warnings that a table needs when it is copied into another document."""
    result = section.result
    context = f"{format_data_name(result)}, {result.split.kind} split, {result.training.config_source}."
    return " ".join([context, f"{format_stress_heading(section.scores.stress)}.", *result.warnings])


def describe_setup(result: AblationResult) -> dict[str, str]:
    """Return the data, split, config and training settings, by label."""
    setup = {
        "Data": f"{format_data_name(result)}, {len(result.data.classes)} classes",
        "Samples": _describe_samples(result),
        "Split": f"{result.split.kind}, testing {_describe_folds(result)}",
        "Config": result.training.config_source,
    }
    combinations = list(dict.fromkeys(stages for fold in result.folds for stages in fold.tuned_combinations))
    if combinations:
        setup["Row best"] = join_names(combinations) + (", depending on the fold" if len(combinations) > 1 else "")
    training = result.training
    seed_count = len({cell.seed for cell in result.cells})
    settings = [f"size {training.size}", f"recipe {training.recipe}", format_count(seed_count, "seed")]
    if training.epochs:
        settings.append(f"epochs {training.epochs}")
    setup["Models"] = f"{', '.join(settings)}; input {', '.join(training.features)}"
    return setup


def list_config_notes(report: AblationReport) -> list[str]:
    """Describe what the recommended config file sets beside the stages' values."""
    final_pipeline = get_final_pipeline(report.result, report.recommendation.stages)
    if final_pipeline is None:
        return []
    notes = []
    if report.result.split.sample_kind == "windows":
        notes.append(f"The config is for windows of {final_pipeline.window} frames at stride {final_pipeline.stride}.")
    for model, settings in final_pipeline.settings.items():
        if settings:
            notes.append(f"The settings of {model} are {', '.join(list_assignments(settings))}.")
    return notes


def get_value_name(histories: Sequence[StudyHistory]) -> str:
    """Return what the trial values of one study's folds are."""
    if any(map(_is_penalized, histories)):
        return PENALIZED_SCORE
    return " or ".join(dict.fromkeys(history.objective for history in histories))


def _is_penalized(history: StudyHistory) -> bool:
    if history.is_penalized is not None:
        return history.is_penalized or history.objective == PENALIZED_SCORE
    # Results before format 4 do not say. Their pipeline studies by accuracy all had the penalty.
    return history.objective == AccuracyMetric.PLAIN and not history.title.startswith(UNPENALIZED_STUDIES)


def describe_stages(result: AblationResult) -> dict[str, str]:
    """Return a description of each name that occurs in the rows."""
    raw_row = {cell.stages: RAW_ROW_DESCRIPTION for cell in result.cells if cell.stages == RAW}
    tuned_rows = [cell.stages for cell in result.cells if cell.combination not in ("", cell.stages)]
    return raw_row | result.stage_summaries | dict.fromkeys(tuned_rows, TUNED_ROW_DESCRIPTION)


def describe_leakage(result: AblationResult) -> str:
    audit = result.audit
    return (
        f"The training and test sets share {format_count(audit.shared_frames, 'frame')} and "
        f"{format_count(audit.shared_recordings, 'recording')}. {describe_leakage_scores(result)}"
    )


def list_section_notes(section: StressSection) -> list[str]:
    """Return every note on a section's tables, for the formats that have no charts."""
    notes = list_score_notes(section.scores)
    if section.effects:
        effects = ", ".join(f"{stage} {format_signed_interval(section.effects[stage])}" for stage in FACTORS)
        notes.append(f"Main effects, in percentage points: {effects}.")
    return notes + list_agreement_notes(section.scores)


def list_score_notes(scores: ScoreTable) -> list[str]:
    """Explain the intervals, and any empty samples or incomplete entries."""
    notes = [BALANCED_ACCURACY_NOTE] if scores.is_balanced else []
    notes.append(scores.units.describe())
    if scores.units.has_interval and len(scores.distinct_rows) > 2:
        notes.append("The intervals of the differences are widened for multiple comparisons.")
    if rows := [row for row in scores.rows.values() if row.empty_windows]:
        counts = ", ".join(f"{row.empty_windows:,} under {row.stages}" for row in rows)
        notes.append(f"Samples with no kept points, which are still scored: {counts} (of {rows[0].test_windows:,}).")
    if scores.incomplete:
        notes.append("A score marked ? lacks a fold or did not converge, so it is not compared.")
    if len(scores.pooled_models) < len(scores.models):
        notes.append(f"The mean is over {join_names(scores.pooled_models)}: other models lack cells.")
    return notes


def list_agreement_notes(scores: ScoreTable) -> list[str]:
    correlations = ", ".join(f"{model} {value:.2f}" for model, value in compute_rank_agreement(scores).items())
    if not correlations:
        return []
    return [f"Spearman correlation with the probe's ranking (1 is the same order): {correlations}."]


def list_identical_row_notes(result: AblationResult) -> list[str]:
    fold_count = len({cell.fold for cell in result.cells})
    notes = []
    for rows, folds in find_identical_rows(result).items():
        scope = "" if len(folds) == fold_count else f" (in {len(folds)} of {fold_count} folds)"
        notes.append(f"Identical points, so trained once: {join_names(rows)}{scope}.")
    return notes


def list_stress_notes(section: StressSection) -> list[str]:
    if section.scores.stress == NO_STRESS:
        return []
    note = "The trained models are the same. The perturbation is synthesized from the recordings."
    if section.result.histories:
        note += " Tuning may have used other random draws of it."
    return [note]


def list_problems(result: AblationResult) -> list[str]:
    """Describe the cells and classes that are excluded from the comparison, or were retrained."""
    problems = _list_failures(result.failures)
    untrained_classes = {result.data.classes[label] for fold in result.folds for label in fold.untrained_classes}
    if untrained_classes:
        names = _join_first_names(sorted(untrained_classes))
        problems.append(f"Absent from a fold's training set, and excluded from that fold's scores: {names}.")
    clean_cells = [cell for cell in result.cells if cell.stress == NO_STRESS]
    if retrained_cells := [_describe_cell(cell) for cell in clean_cells if cell.restarts and cell.converged]:
        problems.append(f"Retrained for convergence or for a rare class: {_join_first_names(retrained_cells)}.")
    if unconverged_cells := [_describe_cell(cell) for cell in clean_cells if not cell.converged]:
        names = _join_first_names(unconverged_cells)
        problems.append(f"Did not converge in either training, and is excluded from the verdict: {names}.")
    return problems


def _list_failures(failures: Sequence[Failure]) -> list[str]:
    """Return one sentence for each distinct model and error."""
    cell_names = defaultdict(list)
    for failure in failures:
        cell_names[failure.model, failure.error].append(f"{failure.stages} (fold {failure.fold}, seed {failure.seed})")
    return [
        f"{model} failed on {_join_first_names(list(dict.fromkeys(names)))}, and is retried on the next run: {error}"
        for (model, error), names in cell_names.items()
    ]


def _describe_cell(cell: Cell) -> str:
    return f"{cell.model} on {cell.stages} (fold {cell.fold}, seed {cell.seed})"


def _describe_samples(result: AblationResult) -> str:
    windows = [str(fold.window) for fold in result.folds]
    if result.split.sample_kind == "windows" and len(set(windows)) > 1:
        return f"windows whose length was tuned in each fold: {join_names(windows)} frames"
    return result.split.sample_description or f"windows of {windows[0]} frames at stride {result.folds[0].stride}"


def _describe_folds(result: AblationResult) -> str:
    names = [fold.held_out for fold in result.folds]
    # The name of a fold that tests several subjects contains commas itself.
    return _join_first_names([f"({name})" if len(names) > 1 and "," in name else name for name in names])


def _join_first_names(names: Sequence[str]) -> str:
    omitted_count = len(names) - MAX_LISTED_NAMES
    return join_names([*names[:MAX_LISTED_NAMES], f"{omitted_count} more"] if omitted_count > 1 else names)
