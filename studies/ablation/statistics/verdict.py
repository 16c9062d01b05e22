"""The conclusion from one table, in words."""

from dataclasses import dataclass, field

from studies.ablation.statistics.formatting import (
    format_bounds,
    format_condition,
    format_milliseconds,
    format_percent,
    format_row_name,
    join_names,
)
from studies.ablation.statistics.outcomes import MARGIN, Outcome, compare_with_raw
from studies.ablation.statistics.sample_size import describe_required_data
from studies.ablation.statistics.scores import RAW, ScoreTable

OUTCOME_TITLES = {
    Outcome.HELPS: "Also helps",
    Outcome.HURTS: "Hurts",
    Outcome.NEGLIGIBLE: "Negligible difference",
    Outcome.NO_GAIN: "No gain",
    Outcome.INCONCLUSIVE: "Inconclusive",
}


@dataclass(frozen=True)
class Verdict:
    headline: str
    details: list[str] = field(default_factory=list)
    best: str | None = None
    """The most accurate of the rows that help."""
    highest: str | None = None
    """The row with the highest score, whether or not its gain is significant."""
    cheapest: str | None = None
    """The cheapest row that is non-inferior to `best`, or else to `highest`. It may be that row itself."""
    gains: list[str] = field(default_factory=list)
    losses: list[str] = field(default_factory=list)
    comparison_count: int = 0

    @property
    def text(self) -> str:
        return " ".join([self.headline, *self.details])


class _RowRanking:
    """The distinct rows of a table, cheapest first, compared on the mean over models."""

    def __init__(self, table: ScoreTable) -> None:
        self.table = table
        self.means = {row: table.units.compute_mean(table.pooled[row]) for row in table.distinct_rows}
        self.comparison_count = max(len(self.means) - 1, 0)
        self.comparisons = {row: comparison for row in self.means if (comparison := compare_with_raw(table, row))}

    def list_rows(self, outcome: Outcome) -> list[str]:
        return [row for row, comparison in self.comparisons.items() if comparison.outcome == outcome]

    def find_most_accurate(self, rows: list[str]) -> str | None:
        return max(rows, key=self.means.__getitem__, default=None)

    def find_cheapest_non_inferior(self, reference: str) -> str:
        for row in self.means:
            difference = self.table.estimate_difference(row, self.table.headline_model, reference)
            if difference is None or difference.is_above(-MARGIN):
                return row
        return reference

    def format_score(self, row: str) -> str:
        return f"{format_row_name(row)} at {format_percent(self.means[row])}%"


def build_verdict(table: ScoreTable) -> Verdict:
    ranking = _RowRanking(table)
    highest = ranking.find_most_accurate(list(ranking.means))
    if highest is None:
        return Verdict("No verdict: no combination finished on every fold.")
    if not any(table.beats_chance(*entry) for entry in table.entries if table.is_complete(*entry)):
        headline = f"No verdict: no combination beats chance, which is {format_percent(table.chance)}%."
        return Verdict(headline, highest=highest, comparison_count=ranking.comparison_count)
    gains = ranking.list_rows(Outcome.HELPS)
    best = ranking.find_most_accurate(gains)
    reference = best or highest
    cheapest = ranking.find_cheapest_non_inferior(reference)
    headline, *details = _describe_obstacle(ranking, highest) or _describe_gain(ranking, best, highest)
    if ranking.comparison_count and table.units.has_interval:
        details += _describe_other_rows(ranking, best)
        if cheapest != reference:
            details.append(_describe_cost(ranking, reference, cheapest))
        details.append(_describe_basis(ranking))
    losses = ranking.list_rows(Outcome.HURTS)
    return Verdict(headline, details, best, highest, cheapest, gains, losses, ranking.comparison_count)


def _describe_obstacle(ranking: _RowRanking, highest: str) -> list[str]:
    """Explain why no gain can be measured. Return no sentence if it can."""
    table = ranking.table
    score = ranking.format_score(highest)
    if not ranking.comparison_count:
        if len(table.pooled) == 1:
            return [f"Nothing to compare: the only combination is {score}."]
        return [f"No difference {format_condition(table.stress)}: every combination keeps the same points as {score}."]
    if not table.units.has_interval:
        return ["No verdict: too few test recordings to tell a gain from chance.", f"The highest score is {score}."]
    if not ranking.comparisons:
        return [f"The highest score is {score}.", f"A gain cannot be measured without raw input: add the {RAW} row."]
    return []


def _describe_gain(ranking: _RowRanking, best: str | None, highest: str) -> list[str]:
    highest_score = ranking.format_score(highest)
    possible_gains = [row for row, comparison in ranking.comparisons.items() if comparison.is_possible_gain]
    row = best or ranking.find_most_accurate(possible_gains)
    if row is None:
        finding = "is shown to help" if ranking.list_rows(Outcome.INCONCLUSIVE) else "helps"
        return [f"No combination {finding}.", f"The highest score is {highest_score}."]
    difference = ranking.comparisons[row].difference
    gain = (
        f"{format_percent(difference.mean)} percentage points ({format_bounds(difference, difference=True)}) "
        f"above {ranking.format_score(RAW)}"
    )
    if best is None:
        return [
            "No combination is shown to help.",
            f"The likeliest to help is {ranking.format_score(row)}, which is {gain}.",
            describe_required_data(ranking.table, row),
        ]
    sentences = [f"The row {ranking.format_score(best)} helps: it is {gain}."]
    if best != highest:
        sentences.append(f"The highest score is {highest_score}, but its gain is not significant.")
    return sentences


def _describe_other_rows(ranking: _RowRanking, best: str | None) -> list[str]:
    sentences = []
    for outcome, title in OUTCOME_TITLES.items():
        if rows := [row for row in ranking.list_rows(outcome) if row != best]:
            sentences.append(f"{title}: {join_names(rows)}.")
    return sentences


def _describe_cost(ranking: _RowRanking, reference: str, cheapest: str) -> str:
    cheapest_cost = format_milliseconds(ranking.table.rows[cheapest].ms_per_window)
    reference_cost = format_milliseconds(ranking.table.rows[reference].ms_per_window)
    return (
        f"The cheapest that is as good is {ranking.format_score(cheapest)}, for {cheapest_cost} ms a window "
        f"instead of {reference_cost}: a loss of over {100 * MARGIN:g} percentage point is ruled out."
    )


def _describe_basis(ranking: _RowRanking) -> str:
    units = ranking.table.units
    models = ranking.table.pooled_models
    column = models[0] if len(models) == 1 else f"the mean of {len(models)} models"
    basis = f"the {ranking.table.metric} of {column}" if ranking.table.is_balanced else column
    sentence = f"Based on {basis} over {len(units.names)} {units.kind}s"
    if not units.by_subject:
        sentence += " (these subjects only)"
    if ranking.comparison_count > 1:
        sentence += f", corrected for {ranking.comparison_count} comparisons"
    return f"{sentence}."
