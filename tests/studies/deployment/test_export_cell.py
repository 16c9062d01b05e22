"""Which cell an export takes, and which scores it states."""

import copy

import pytest
from hypothesis import given

from pipelines.core.errors import InputError
from studies.ablation.statistics.recommendation import recommend
from studies.ablation.statistics.selection import select_cell
from studies.deployment.export_cell import select_export_cell
from tests.studies.synthetic_results import PRECISE, make_result, random_results, with_failures, with_predictions


@given(random_results())
def test_export_takes_the_recommended_cell_and_states_its_scores(result):
    recommendation = recommend(result)
    if recommendation.stages is None:
        with pytest.raises(InputError, match=r"beats chance|failed in some folds"):
            select_export_cell(result)
        return
    expected = (recommendation.stages, recommendation.model)
    for names in ((None, None), (expected[0], None), (None, expected[1]), expected):
        cell = select_export_cell(result, *names)
        assert (cell.stages, cell.model, cell.is_recommended) == (*expected, True)
    assert expected not in {(failure.stages, failure.model) for failure in result.failures}

    scores = cell.build_scores("subject s0", is_final=False)
    clean = recommendation.scores["none"]
    stressed = {stress: score for stress, score in recommendation.scores.items() if stress != "none"}
    assert (scores.balanced_accuracy if scores.is_balanced else scores.accuracy) == clean.score.mean
    assert (scores.interval or (None, None)) == (clean.score.low, clean.score.high)
    assert (scores.accuracy, scores.macro_f1) == (clean.accuracy.mean, clean.macro_f1)
    assert (scores.worst_class, scores.worst_class_recall) == (clean.worst_class, clean.worst_class_recall)
    assert scores.accuracy_by_stress == {stress: score.accuracy.mean for stress, score in stressed.items()}


@given(random_results())
def test_any_named_cell_with_a_clean_score_can_be_exported(result):
    failed_cells = {(failure.stages, failure.model) for failure in result.failures}
    last_cell = [cell for cell in result.cells if cell.stress == "none"][-1]
    scored_cells = {(cell.stages, cell.model) for cell in result.cells if cell.stress == "none"}
    for stages, model in (failed_cells & scored_cells) | {(last_cell.stages, last_cell.model)}:
        scores = select_export_cell(result, stages, model).build_scores("subject s0", is_final=False)
        assert scores.row_name == stages


def test_row_that_is_higher_by_noise_is_not_exported():
    result = make_result({"none": 0, "outliers": 0.003}, **PRECISE)
    assert select_export_cell(result).stages == "none"
    assert not select_export_cell(result, "outliers").is_recommended


def test_scores_are_over_all_folds():
    result = with_predictions(
        make_result({"none": 0}, subjects=2, windows=(100, 101)),
        lambda cell, recording, label, count: (90, 50)[cell.fold],
    )
    scores = select_export_cell(result).build_scores("subject s0", is_final=False)
    assert (scores.accuracy, scores.fold_count, scores.is_cross_validated) == (pytest.approx(0.7), 2, True)


def test_one_name_leaves_the_other_to_the_rule_of_the_recommendation():
    offsets = {("ds", "temporal", "none"): 0.2, ("km", "probe", "none"): 0.1, ("none", "probe", "none"): 0.02}
    gains = {"none": 0, "ds": 0, "km": 0}
    result = make_result(gains, models=("probe", "temporal"), offsets=offsets, **PRECISE)
    cells = [select_export_cell(result, *names) for names in ((None, None), (None, "probe"), ("none", None))]
    assert [(cell.stages, cell.model) for cell in cells] == [("ds", "temporal"), ("km", "probe"), ("none", "probe")]


def test_row_that_failed_in_some_folds_is_exported_only_if_it_is_named():
    result = with_failures(
        make_result({"none": 0, "ds": 0.2}, **PRECISE), lambda cell: cell.stages == "ds" and cell.fold < 3
    )
    assert select_export_cell(result).stages == select_export_cell(result, model="probe").stages == "none"
    scores = select_export_cell(result, "ds").build_scores("subject s3", is_final=False)
    assert scores.fold_count == 1
    assert "failed in some folds" in scores.warnings[-1]
    only_failed = copy.replace(result, cells=[cell for cell in result.cells if cell.stages == "ds"])
    with pytest.raises(InputError, match="failed in some folds"):
        select_export_cell(only_failed, model="probe")


def test_cell_that_does_not_beat_chance_is_exported_only_if_it_is_named():
    result = make_result({"none": -0.66, "ds": -0.65}, models=("probe", "temporal"), **PRECISE)
    highest = select_cell(result)
    for names in ((None, None), ("ds", None), (None, highest.model)):
        with pytest.raises(InputError, match=r"beats chance.*`stages` \w+ and `model` \w+"):
            select_export_cell(result, *names)
    scores = select_export_cell(result, highest.stages, highest.model).build_scores("subject s0", is_final=False)
    assert "does not beat chance" in scores.warnings[-1]


def test_model_that_never_predicts_the_rare_class_is_refused_and_not_called_accurate():
    result = with_predictions(
        make_result({"none": 0}, classes=2, recordings=2, windows=(1000, 1001), imbalance=100),
        lambda cell, recording, label, count: label * count,
    )
    with pytest.raises(InputError, match="beats chance"):
        select_export_cell(result)
    scores = select_export_cell(result, "none").build_scores("subject s0", is_final=False)
    assert (scores.is_balanced, scores.balanced_accuracy, scores.accuracy) == (True, 0.5, pytest.approx(0.99, abs=1e-3))
    assert (scores.worst_class, scores.worst_class_recall) == ("action 0", 0)


def test_recommended_custom_model_gives_way_to_a_built_in_one():
    result = make_result({"none": 0}, models=("probe", "mine:Net"), offsets={("none", "mine:Net", "none"): 0.2})
    cell = select_export_cell(result)
    assert (recommend(result).model, cell.model, cell.is_recommended) == ("mine:Net", "probe", False)
    assert "none with mine:Net" in cell.build_scores("subject s0", is_final=False).warnings[-1]
