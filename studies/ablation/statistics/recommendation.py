"""The chosen row and model in words: why, how well they score, and how certain that is."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from pipelines.core.class_balance import AccuracyMetric
from pipelines.core.types import ParameterValue
from studies.ablation.result import AblationResult, FinalPipeline
from studies.ablation.statistics.cell_score import CellScore
from studies.ablation.statistics.formatting import format_bounds, format_condition, format_percent, format_row_name
from studies.ablation.statistics.intervals import CONFIDENCE
from studies.ablation.statistics.outcomes import Outcome
from studies.ablation.statistics.reasons import explain_model, explain_row
from studies.ablation.statistics.sample_size import describe_remaining_folds
from studies.ablation.statistics.scores import RAW, ScoreTable, build_tables_by_stress
from studies.ablation.statistics.selection import CellRanking


@dataclass(frozen=True)
class Recommendation:
    """`stages` and `model` are None if no cell finished every fold and beats chance."""

    stages: str | None
    model: str | None
    sentences: list[str]
    """The first one names the cell, and gives the reason."""
    outcome: Outcome | None = None
    """Of the recommended row against raw input. If raw input is recommended, of the best other row."""
    scores: dict[str, CellScore] = field(default_factory=dict)
    """Of the recommended cell, by stress."""

    @property
    def text(self) -> str:
        return " ".join(self.sentences)


def recommend(result: AblationResult, tables: Sequence[ScoreTable] | None = None) -> Recommendation:
    """Describe the cell that `select_cell` chooses. `tables` are the result's, if they have already been built."""
    tables = tables or build_tables_by_stress(result)
    ranking = CellRanking(tables)
    chosen = ranking.chosen
    if chosen is None:
        return Recommendation(None, None, ["No recommendation: no combination finished on every fold."])
    if not ranking.beats_chance:
        chance = f"{format_percent(tables[0].chance)}% {tables[0].metric}"
        return Recommendation(None, None, [f"No recommendation: nothing beats chance, which is {chance}."])

    scores = {table.stress: CellScore.from_table(table, *chosen.entry) for table in tables}
    explanation = explain_row(ranking, chosen)
    sentences = [
        f"Use {_describe_row(result, chosen.stages)} with {chosen.model}: {explanation.reason}.",
        *explanation.details,
        *_describe_scores(scores[tables[0].stress], tables[0].stress, *chosen.entry),
        *explain_model(ranking, chosen),
        *_describe_values(result, chosen.stages),
    ]
    advice = describe_remaining_folds(result)
    if advice and not any(advice in sentence for sentence in sentences):
        sentences.append(f"Part of the data is untested: {advice}.")
    if tables[0].units.has_interval:
        sentences.append(f"Ranges are {CONFIDENCE:.0%} intervals.")
    return Recommendation(chosen.stages, chosen.model, sentences, explanation.outcome, scores)


def get_final_pipeline(result: AblationResult, stages: str | None) -> FinalPipeline | None:
    """Return the stored stages and values, if they belong to the row `stages`."""
    final_pipeline = result.final_pipeline
    return final_pipeline if final_pipeline and final_pipeline.stages == stages else None


def _describe_row(result: AblationResult, stages: str) -> str:
    """Name the row. For a tuned one add its stages: those tuned on all the data, or else those of most folds."""
    combinations = Counter(cell.combination for cell in result.cells if cell.stages == stages and cell.combination)
    if set(combinations) <= {stages}:
        return format_row_name(stages)
    if final_pipeline := get_final_pipeline(result, stages):
        return f"{stages} ({format_row_name(final_pipeline.combination)})"
    combination, cell_count = combinations.most_common(1)[0]
    if len(combinations) == 1:
        return f"{stages} ({combination})"
    if 2 * cell_count > combinations.total():
        return f"{stages} (mostly {combination})"
    return f"{stages} ({' or '.join(combinations)}, depending on the fold)"


def _describe_scores(score: CellScore, stress: str, stages: str, model: str) -> list[str]:
    bounds = format_bounds(score.score)
    sentence = f"With {format_row_name(stages)}, {model} has {format_percent(score.score.mean)}% {score.metric}"
    sentence += f" ({bounds})" if bounds else ""
    sentences = [f"{sentence} {format_condition(stress)}."]
    if score.metric == AccuracyMetric.BALANCED:
        sentences.append(
            f"The classes are imbalanced, so all scores and gains are {score.metric}; "
            f"plain accuracy is {format_percent(score.accuracy.mean)}%."
        )
    if score.worst_class_recall < 1:
        recall = format_percent(score.worst_class_recall)
        sentences.append(f"The worst class is {score.worst_class}, with {recall}% recall.")
    return sentences


def _describe_values(result: AblationResult, stages: str) -> list[str]:
    final_pipeline = get_final_pipeline(result, stages)
    if final_pipeline is None:
        return []
    values = ", ".join(f"{name}={_format_value(value)}" for name, value in final_pipeline.values.items())
    pipeline = final_pipeline.combination + (f" with {values}" if values else "")
    if final_pipeline.combination == RAW:
        sentence = "Tuning on all the data chose no stage, although the folds chose some."
    elif final_pipeline.is_tuned:
        sentence = f"Tuned on all the data, the pipeline is {pipeline}."
    else:
        sentence = f"The pipeline is {pipeline}, as in every fold."
    return [sentence, f"Its config file is {final_pipeline.config_path}."]


def _format_value(value: ParameterValue) -> str:
    if isinstance(value, list):
        return f"({len(value):,} learned values)"
    return f"{value:.4g}" if isinstance(value, float) else str(value)
