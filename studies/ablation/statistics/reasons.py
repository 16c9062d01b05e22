"""Why the recommended row and model were chosen, and why those that look better were not."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from studies.ablation.statistics.formatting import (
    format_bounds,
    format_condition,
    format_percent,
    format_row_name,
    format_signed,
    join_names,
)
from studies.ablation.statistics.model_ranking import rank_models
from studies.ablation.statistics.outcomes import (
    Comparison,
    Outcome,
    has_net_gain,
    list_entry_comparisons,
    list_raw_comparisons,
    select_outcome,
)
from studies.ablation.statistics.sample_size import describe_required_data
from studies.ablation.statistics.scores import RAW
from studies.ablation.statistics.selection import Candidate, CellRanking

OUTCOME_PHRASES = {
    Outcome.HELPS: "helps",
    Outcome.HURTS: "hurts",
    Outcome.NEGLIGIBLE: "makes a negligible difference",
    Outcome.NO_GAIN: "does not help",
    Outcome.INCONCLUSIVE: "shows no clear difference",
}


@dataclass(frozen=True)
class RowExplanation:
    reason: str
    """A clause that follows the name of the recommended cell."""
    outcome: Outcome | None = None
    details: list[str] = field(default_factory=list)


def explain_row(ranking: CellRanking, chosen: Candidate) -> RowExplanation:
    if chosen.stages == RAW:
        return _explain_raw_input(ranking, chosen)
    if chosen in ranking.helpful_candidates:
        return _explain_gain(ranking, chosen)
    result = ranking.tables[0].result
    if any(stages == RAW for stages, _ in ranking.complete_entries):
        return RowExplanation("it scores highest, and raw input does not beat chance")
    if any(record.stages == RAW for records in (result.cells, result.failures) for record in records):
        return RowExplanation("it scores highest, but raw input did not finish every fold")
    return RowExplanation("it scores highest, but raw input was not tested")


def _explain_gain(ranking: CellRanking, chosen: Candidate) -> RowExplanation:
    """Give the chosen model's own gain, and the evidence for the row if that gain is not significant."""
    tables = ranking.tables
    model_comparisons = list_raw_comparisons(tables, *chosen.entry)
    reason = "it scores highest"
    if model_comparisons:
        reason = f"against raw input, it {_describe_effects(model_comparisons)}"
    details = []
    if not select_outcome(model_comparisons, Outcome.HELPS):
        if gains := select_outcome(chosen.row_comparisons, Outcome.HELPS):
            details.append(f"On the mean over models, it {_describe_effects(gains)}.")
        else:
            raw = ranking.candidates[RAW]
            effects = _describe_effects(list_entry_comparisons(tables, chosen.entry, raw.entry))
            details.append(f"Against raw input with {raw.model}, it {effects}.")
    return RowExplanation(reason, Outcome.HELPS, details + _describe_higher_row(ranking, chosen))


def _describe_higher_row(ranking: CellRanking, chosen: Candidate) -> list[str]:
    """Explain why a helpful row with a higher mean over models and stresses was not chosen."""
    highest = max(ranking.helpful_candidates, key=lambda candidate: candidate.row_score)
    if highest.row_score <= chosen.row_score:
        return []
    if select_outcome(highest.row_comparisons, Outcome.HURTS):
        effects = _describe_effects(highest.row_comparisons)
        return [f"The row {highest.stages} averages higher, but is a trade-off: it {effects}."]
    return [f"The row {highest.stages} has a higher mean over models, but not with the best model."]


def _explain_raw_input(ranking: CellRanking, raw: Candidate) -> RowExplanation:
    if ranking.helpful_candidates:
        row = max(ranking.helpful_candidates, key=lambda candidate: candidate.row_score)
        losses = select_outcome(list_entry_comparisons(ranking.tables, row.entry, raw.entry), Outcome.HURTS)
        reason = f"{row.stages} helps on the mean over models, but its best model, {row.model}, scores lower"
        details = [f"Against raw input with {raw.model}, it {_describe_effects(losses)}."] if losses else []
        return RowExplanation(reason, Outcome.HURTS, details)
    rows = [candidate for candidate in ranking.candidates.values() if _differs_from_raw(candidate)]
    if rows:
        return _explain_absent_gain(ranking, sorted(rows, key=lambda candidate: -candidate.row_score))
    result = ranking.tables[0].result
    other_rows = {record.stages for records in (result.cells, result.failures) for record in records} - {RAW}
    if not other_rows:
        return RowExplanation("no other row was tested")
    if all(row in ranking.candidates and ranking.candidates[row].row_comparisons for row in other_rows):
        return RowExplanation("every other row keeps the same points", Outcome.NEGLIGIBLE)
    return RowExplanation("no row that keeps other points finished every fold and beats chance")


def _differs_from_raw(candidate: Candidate) -> bool:
    return any(comparison.difference.low != 0 or comparison.difference.high for comparison in candidate.row_comparisons)


def _explain_absent_gain(ranking: CellRanking, rows: Sequence[Candidate]) -> RowExplanation:
    """`rows` are ordered by score, highest first, and none has a net gain."""
    tables = {table.stress: table for table in ranking.tables}
    for row in rows:
        possible_gains = [comparison for comparison in row.row_comparisons if comparison.is_possible_gain]
        if possible_gains and not select_outcome(row.row_comparisons, Outcome.HURTS):
            gain = max(possible_gains, key=lambda comparison: comparison.difference.mean)
            table = tables[gain.stress]
            basis = ", on the mean over models" if len(table.models) > 1 else ""
            details = [
                f"The likeliest is {row.stages} {_describe_difference(gain)}{basis}.",
                describe_required_data(table, row.stages),
            ]
            return RowExplanation("no stage is shown to help", Outcome.INCONCLUSIVE, details)
    for row in rows:
        if select_outcome(row.row_comparisons, Outcome.HELPS) and not has_net_gain(row.row_comparisons):
            detail = f"The row {row.stages} {_describe_effects(row.row_comparisons)}."
            return RowExplanation("no gain is shown to outweigh its loss", Outcome.HURTS, [detail])
    open_rows = [row for row in rows if not select_outcome(row.row_comparisons, Outcome.HURTS)]
    if not open_rows:
        return RowExplanation("every combination that was tried hurts", Outcome.HURTS)
    outcomes = {comparison.outcome for row in open_rows for comparison in row.row_comparisons}
    if Outcome.INCONCLUSIVE in outcomes:
        return RowExplanation("no stage is shown to help, and none scores higher without a loss", Outcome.INCONCLUSIVE)
    outcome = Outcome.NEGLIGIBLE if Outcome.NEGLIGIBLE in outcomes else Outcome.NO_GAIN
    return RowExplanation("no stage helps, since a gain of 1 percentage point is ruled out", outcome)


def explain_model(ranking: CellRanking, chosen: Candidate) -> list[str]:
    """Compare the chosen model with the others on clean samples, and give the reason if another scores higher."""
    table = ranking.tables[0]
    if len(table.models) == 1:
        return ["No other model was tried."]
    ranked_models = rank_models(table, chosen.stages, chosen.model)
    close_models = [ranked.model for ranked in ranked_models if ranked.difference and not ranked.difference.is_below(0)]
    if len(ranked_models) == 1:
        sentences = ["No other model finished every fold of that row."]
    elif close_models:
        sentences = [f"It is not shown to beat {join_names(close_models)}."]
    else:
        sentences = ["It beats every other model on that row."]
    entries = [entry for entry in table.entries if table.is_complete(*entry)]
    # A rival on the same row is preferred, since it is the one that the table of models shows.
    rival_entry = (chosen.stages, ranked_models[0].model)
    if table.compute_score(*rival_entry) > table.compute_score(*chosen.entry):
        sentences = []
    else:
        rival_entry = max([chosen.entry, *entries], key=lambda entry: table.compute_score(*entry))
    rival = Candidate(*rival_entry, ranking.tables)
    if rival.model != chosen.model:
        name = f"{format_row_name(rival.stages)} with {rival.model}"
        score = format_percent(table.compute_score(*rival.entry))
        objection = _describe_objection(ranking, chosen, rival)
        sentences.append(f"{format_condition(table.stress).capitalize()}, {name} has {score}%, but {objection}.")
    return sentences


def _describe_objection(ranking: CellRanking, chosen: Candidate, rival: Candidate) -> str:
    """Return why `rival`, which scores higher on clean samples, was not chosen."""
    if rival.entry not in ranking.complete_entries:
        return "it did not finish every fold under stress"
    if rival.score <= chosen.score:
        scores = f"{format_percent(rival.score)}% against {format_percent(chosen.score)}%"
        return f"its average over clean and perturbed samples is lower: {scores}"
    if rival.stages != RAW and not has_net_gain(rival.row_comparisons):
        return "its row is not shown to help"
    return "it is not shown to beat the recommended cell"


def _describe_effects(comparisons: Sequence[Comparison]) -> str:
    gains_first = sorted(comparisons, key=lambda comparison: comparison.outcome != Outcome.HELPS)
    return join_names(
        [f"{OUTCOME_PHRASES[comparison.outcome]} {_describe_difference(comparison)}" for comparison in gains_first]
    )


def _describe_difference(comparison: Comparison) -> str:
    amount = f"{format_signed(comparison.difference.mean)} percentage points"
    bounds = format_bounds(comparison.difference, difference=True)
    return f"{format_condition(comparison.stress)} ({amount}{f', {bounds}' if bounds else ''})"
