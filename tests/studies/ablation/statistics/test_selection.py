from copy import replace
from statistics import fmean

import pytest
from hypothesis import event, given, settings

from studies.ablation.statistics.cell_score import score_cell
from studies.ablation.statistics.outcomes import Outcome, classify_difference
from studies.ablation.statistics.recommendation import recommend
from studies.ablation.statistics.scores import build_tables_by_stress
from studies.ablation.statistics.selection import select_cell
from studies.ablation.statistics.summary import summarize
from tests.studies.synthetic_results import PRECISE, make_result, random_results, with_failures, with_predictions

TWO_MODELS = ("probe", "temporal")
TWO_STRESSES = ("none", "ghosts")


class PrintedTables:
    """The scores and outcomes of `ablate --json`, read without the selection's code."""

    def __init__(self, result):
        self.summary = summarize(result)
        self.tables = build_tables_by_stress(result)
        self.stresses = list(self.summary["verdict"])
        self.scores = {
            (record["stages"], record["model"], record["stress"]): record["mean"]
            for record in self.summary["intervals"]
        }
        failed_entries = {(failure.stages, failure.model) for failure in result.failures}
        self.complete_entries = {(cell.stages, cell.model) for cell in result.cells} - failed_entries
        self.eligible_entries = {entry for entry in self.complete_entries if self.tables[0].beats_chance(*entry)}
        self.eligible_rows = {row for row, _ in self.eligible_entries}

    def get_outcomes(self, row):
        verdicts = self.summary["verdict"].values()
        return {verdict["outcomes"][row]["outcome"] for verdict in verdicts if row in verdict["outcomes"]}

    def list_safe_rows(self):
        """Return the rows that help somewhere and hurt nowhere."""
        outcomes = {row: self.get_outcomes(row) for row in self.eligible_rows}
        return [row for row in outcomes if Outcome.HELPS in outcomes[row] and Outcome.HURTS not in outcomes[row]]

    def get_scores(self, entry):
        return [self.scores[*entry, stress] for stress in self.stresses]

    def get_best_entry(self, row):
        entries = [entry for entry in self.eligible_entries if entry[0] == row]
        return max(entries, key=lambda entry: fmean(self.get_scores(entry)))

    def is_significantly_better(self, entry, other):
        outcomes = {classify_difference(table.estimate_entry_difference(entry, other)) for table in self.tables}
        is_higher = fmean(self.get_scores(entry)) > fmean(self.get_scores(other))
        return is_higher and Outcome.HELPS in outcomes and Outcome.HURTS not in outcomes

    def is_never_lower(self, entry, other):
        pairs = list(zip(self.get_scores(entry), self.get_scores(other), strict=True))
        return all(first >= second for first, second in pairs) and any(first > second for first, second in pairs)


@settings(max_examples=150)
@given(random_results())
def test_recommendation_agrees_with_the_tables(result):
    printed = PrintedTables(result)
    recommendation = printed.summary["recommendation"]
    row = recommendation["stages"]
    chosen = (row, recommendation["model"])
    selection = select_cell(result)
    event(f"outcome: {recommendation['outcome']}")
    if not printed.eligible_entries:
        assert row is None
        assert selection is None or not selection.beats_chance
        return

    assert (selection.stages, selection.model) == chosen
    assert chosen in printed.eligible_entries
    assert printed.get_scores(chosen) == printed.get_scores(printed.get_best_entry(row))
    assert [recommendation["scores"][stress]["mean"] for stress in printed.stresses] == printed.get_scores(chosen)

    safe_rows = printed.list_safe_rows()
    contenders = [printed.get_best_entry(name) for name in {*safe_rows, "none"} & printed.eligible_rows]
    assert not any(printed.is_significantly_better(entry, chosen) for entry in contenders)

    has_one_model = len(printed.tables[0].models) == 1
    if has_one_model:
        assert not any(printed.is_never_lower(printed.get_best_entry(name), chosen) for name in safe_rows)
        assert row != "none" or not safe_rows
    if row == "none":
        # Only the best model's significant loss outweighs a gain on the mean over models.
        assert not safe_rows or any(
            printed.is_significantly_better(chosen, printed.get_best_entry(name)) for name in safe_rows
        )
    elif row not in safe_rows and has_one_model:
        # A row with a loss is preferred only to those that the tables show to be beaten.
        helpful_entries = [
            entry for entry in printed.eligible_entries if Outcome.HELPS in printed.get_outcomes(entry[0])
        ]
        for entry in map(printed.get_best_entry, safe_rows):
            assert any(
                printed.is_significantly_better(other, entry) or printed.is_never_lower(other, entry)
                for other in helpful_entries
            )


def test_row_that_hurts_nowhere_is_preferred_to_a_trade_off():
    offsets = {("ds", "probe", "none"): -0.03, ("ds", "probe", "ghosts"): 0.2, ("km", "probe", "ghosts"): 0.1}
    result = make_result({"none": 0, "ds": 0, "km": 0}, stresses=TWO_STRESSES, offsets=offsets, **PRECISE)
    recommendation = recommend(result)
    assert recommendation.stages == "km"
    assert "The row ds averages higher, but is a trade-off: it helps under ghosts" in recommendation.text


def test_row_that_scores_higher_everywhere_is_preferred_despite_a_significant_loss():
    clean_losses = {"none": (0, 0, 0, 0), "ds": (0.02, 0.02, 0.02, 0.02), "km": (-0.05, 0.0, 0.08, 0.12)}
    stressed_scores = {"none": 0.4, "ds": 0.7, "km": 0.6}

    def predict(cell, recording, label, count):
        is_clean = cell.stress == "none"
        return count * (0.8 - clean_losses[cell.stages][cell.fold] if is_clean else stressed_scores[cell.stages])

    result = make_result(dict.fromkeys(clean_losses, 0), stresses=TWO_STRESSES, **PRECISE)
    assert select_cell(with_predictions(result, predict)).stages == "ds"


def test_row_that_hurts_the_best_model_is_not_recommended():
    offsets = {("none", "probe", "none"): -0.3, ("none", "temporal", "none"): 0.2, ("ds", "temporal", "none"): 0.1}
    recommendation = recommend(make_result({"none": 0, "ds": 0}, models=TWO_MODELS, offsets=offsets, **PRECISE))
    assert (recommendation.stages, recommendation.model) == ("none", "temporal")
    assert "ds helps on the mean over models, but its best model, temporal, scores lower" in recommendation.text


def test_row_that_helps_only_the_best_model_is_recommended():
    offsets = {("ds", "probe", "none"): -0.1, ("ds", "temporal", "none"): 0.1}
    selection = select_cell(make_result({"none": 0, "ds": 0}, models=TWO_MODELS, offsets=offsets, **PRECISE))
    assert (selection.stages, selection.model) == ("ds", "temporal")


def test_insignificant_gain_is_not_selected():
    result = make_result({"none": 0, "outliers": 0.003}, **PRECISE)
    assert select_cell(result).stages == "none"
    assert select_cell(result, stages="outliers").stages == "outliers"


def test_cell_that_failed_in_one_fold_under_stress_is_not_selected():
    result = make_result({"none": 0, "ds": 0.2}, stresses=TWO_STRESSES, **PRECISE)
    result = with_failures(result, lambda cell: (cell.stages, cell.stress, cell.fold) == ("ds", "ghosts", 2))
    assert select_cell(result).stages == "none"
    assert select_cell(result, stages="ds") is None
    assert score_cell(result, "ds", "probe").is_complete
    assert not score_cell(result, "ds", "probe", "ghosts").is_complete


@pytest.mark.parametrize("has_failed", [lambda cell: cell.fold == 2, lambda cell: cell.stress == "ghosts"])
def test_nothing_is_selected_if_every_cell_of_a_fold_or_stress_failed(has_failed):
    assert select_cell(with_failures(make_result({"none": 0}, stresses=TWO_STRESSES), has_failed)) is None


def test_models_that_failed_under_different_stresses_leave_no_cell():
    result = make_result({"none": 0}, models=TWO_MODELS, stresses=TWO_STRESSES)
    failed_cells = {("probe", "none", 0), ("temporal", "ghosts", 1)}
    assert (
        recommend(with_failures(result, lambda cell: (cell.model, cell.stress, cell.fold) in failed_cells)).stages
        is None
    )


def test_selection_can_be_restricted_to_models():
    offsets = {("ds+hg", "probe", "none"): -0.2, ("ds+hg", "temporal", "none"): 0.2}
    result = make_result({"none": 0, "ds+hg": 0}, models=TWO_MODELS, offsets=offsets, **PRECISE)
    assert (select_cell(result, models=["probe"]).stages, select_cell(result).stages) == ("none", "ds+hg")
    assert select_cell(result, stages="hg+ds", models=["probe"]).candidate_count == 1
    assert select_cell(result, models=["dgcnn"]) is None


def test_score_within_the_noise_of_chance_does_not_beat_it():
    result = make_result({"none": 0}, windows=(200, 201))
    guessed_result = with_predictions(result, lambda cell, recording, label, count: count * (recording % 9 == 0))
    score = score_cell(guessed_result, "none", "probe")
    assert score.score.mean > score.chance
    assert not select_cell(guessed_result).beats_chance
    assert recommend(guessed_result).stages is None


def test_high_score_beats_chance_although_few_subjects_make_its_interval_wide():
    result = make_result({"none": 0}, subjects=3)
    result = with_predictions(result, lambda cell, recording, label, count: count * (0.35, 0.6, 0.95)[cell.fold])
    score = score_cell(result, "none", "probe")
    assert score.score.low < score.chance
    assert score.beats_chance


def test_unconverged_seed_is_excluded_from_every_score():
    result = make_result({"none": 0}, seeds=2)
    bad_cells = with_predictions(result, lambda cell, recording, label, count: 0).cells
    cells = [replace(bad_cells[0], converged=False, macro_f1=0.0), *result.cells[1:]]
    expected = score_cell(replace(result, cells=cells[1:]), "none", "probe")
    assert score_cell(replace(result, cells=cells), "none", "probe") == expected
