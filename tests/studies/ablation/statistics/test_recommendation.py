from copy import replace

import numpy as np
import pytest
from scipy import stats

from studies.ablation.result import FinalPipeline
from studies.ablation.statistics.formatting import format_bounds, format_percent, format_signed
from studies.ablation.statistics.intervals import Estimate
from studies.ablation.statistics.outcomes import Outcome, classify_difference, compare_with_raw
from studies.ablation.statistics.recommendation import recommend
from studies.ablation.statistics.scores import ScoreTable
from studies.ablation.statistics.summary import summarize
from tests.studies.synthetic_results import (
    PRECISE,
    make_result,
    replace_folds,
    with_duplicate_row,
    with_failures,
    with_predictions,
)


def merge_results(first, second, **changes):
    return replace(first, cells=first.cells + [replace(cell, **changes) for cell in second.cells])


def test_outcomes_are_distinguished():
    precise_table = ScoreTable(make_result({"none": 0, "ds": 0.05, "km": -0.05, "hg": 0.002}, **PRECISE), "none")
    outcomes = [compare_with_raw(precise_table, row).outcome for row in ("ds", "km", "hg")]
    assert outcomes == [Outcome.HELPS, Outcome.HURTS, Outcome.NEGLIGIBLE]
    noisy_table = ScoreTable(make_result({"none": 0, "ds": 0.02}, spread=0.05), "none")
    assert compare_with_raw(noisy_table, "ds").outcome == Outcome.INCONCLUSIVE


@pytest.mark.parametrize(
    ("gains", "options", "expected_stages", "expected_text"),
    [
        ({"none": 0, "km": 0.05, "ds": 0.1}, PRECISE, "ds", "Use ds with probe: against raw input, it helps"),
        ({"none": 0, "ds": -0.1}, PRECISE, "none", "every combination that was tried hurts"),
        ({"none": 0, "ds": 0.003}, PRECISE, "none", "a gain of 1 percentage point is ruled out"),
        ({"none": 0, "ds": 0.02}, {"spread": 0.05}, "none", "no stage is shown to help. The likeliest is ds"),
        ({"none": -0.7, "ds": -0.68}, {}, None, "nothing beats chance"),
    ],
)
def test_recommendation_states_the_row_and_its_certainty(gains, options, expected_stages, expected_text):
    recommendation = recommend(make_result(gains, **options))
    assert recommendation.stages == expected_stages
    assert expected_text in recommendation.text


@pytest.mark.parametrize(("clean_gain", "expected_stages"), [(0.0, "ds"), (-0.02, "ds"), (-0.2, "none")])
def test_gain_under_stress_must_outweigh_a_loss_on_clean_samples(clean_gain, expected_stages):
    clean_result = make_result({"none": 0, "ds": clean_gain}, **PRECISE)
    stressed_result = make_result({"none": -0.3, "ds": -0.2}, **PRECISE)
    assert recommend(merge_results(clean_result, stressed_result, stress="ghosts")).stages == expected_stages


@pytest.mark.parametrize("same_point_count", [False, True])
def test_row_that_differs_from_raw_input_only_under_stress_is_recommended(same_point_count):
    clean_result = with_duplicate_row(make_result({"none": 0}, **PRECISE), "none", "best")
    stressed_cells = [
        replace(cell, stress="bystander", points_digest=f"none {cell.fold}")
        for cell in make_result({"none": -0.4, "best": 0}, **PRECISE).cells
    ]
    if same_point_count:
        stressed_cells = [replace(cell, points_kept=0.5) for cell in stressed_cells]
    summary = summarize(replace(clean_result, cells=clean_result.cells + stressed_cells))
    assert (summary["recommendation"]["stages"], summary["recommendation"]["outcome"]) == ("best", Outcome.HELPS)
    assert summary["identical_points"] == []


def test_rows_that_are_identical_under_every_stress_are_merged():
    summary = summarize(with_duplicate_row(make_result({"none": 0}, stresses=("none", "bystander")), "none", "best"))
    assert summary["recommendation"]["stages"] == "none"
    assert summary["identical_points"] == [{"stages": ["none", "best"], "folds": [0, 1, 2, 3]}]


def test_models_are_compared_by_a_paired_interval():
    result = merge_results(make_result({"none": 0}, **PRECISE), make_result({"none": 0.1}, **PRECISE), model="temporal")
    summary = summarize(result)
    assert summary["chance"] < 0.15
    assert summary["recommendation"]["model"] == "temporal"
    assert "beats every other model" in summary["recommendation"]["text"]
    (difference,) = summary["model_differences"]
    probe, temporal = np.reshape([cell.accuracy for cell in result.cells], (2, 4))
    expected = stats.ttest_rel(probe, temporal).confidence_interval()
    assert (difference["low"], difference["high"]) == pytest.approx(expected)


def test_unconverged_training_does_not_affect_the_recommendation():
    result = make_result({"none": 0, "ds": 0.1}, models=("probe", "pointformer"), **PRECISE)
    bad_cell = replace(make_result({"ds": -0.6}, models=("pointformer",), **PRECISE).cells[0], converged=False)
    other_cells = [cell for cell in result.cells if (cell.stages, cell.model, cell.fold) != ("ds", "pointformer", 0)]
    recommendation = recommend(replace(result, cells=[*other_cells, bad_cell]))
    assert (recommendation.stages, recommendation.model, recommendation.outcome) == ("ds", "probe", Outcome.HELPS)


def test_untrained_class_is_excluded_from_the_scores():
    result = replace_folds(make_result({"none": 0}, subjects=1, classes=2), untrained_classes=[1])
    (cell,) = result.cells
    counts = [
        [recording, label, 0 if label else predicted, count] for recording, label, predicted, count in cell.counts
    ]
    table = ScoreTable(replace(result, cells=[replace(cell, counts=counts)]), "none")
    assert table.estimate_accuracy("none", "probe").mean > 0.6


@pytest.mark.parametrize(("subjects", "folds"), [(4, 4), (12, 5)])
def test_seed_variance_is_rarely_reported_as_a_gain(subjects, folds):
    options = {"subjects": subjects, "folds": folds, "recordings": 1, "seed_deviation": 0.02, "spread": 0.01}
    outcomes = [recommend(make_result(random_seed=seed, **options)).outcome for seed in range(300)]
    assert outcomes.count(Outcome.HELPS) / len(outcomes) <= 0.05


@pytest.mark.parametrize(
    ("stages_by_fold", "expected_text"),
    [("aaaa", "(a)"), ("aaab", "(mostly a)"), ("aabc", "(a or b or c, depending on the fold)")],
)
def test_tuned_row_is_named_by_the_stages_of_most_folds(stages_by_fold, expected_text):
    result = make_result({"none": 0, "best": 0.1}, **PRECISE)
    cells = [
        replace(cell, combination=stages_by_fold[cell.fold]) if cell.stages == "best" else cell for cell in result.cells
    ]
    assert expected_text in recommend(replace(result, cells=cells)).text


@pytest.mark.parametrize(("low", "high"), [(-0.047, 0.0), (-0.016, 0.002)])
def test_interval_that_rules_out_a_gain_does_not_help(low, high):
    assert classify_difference(Estimate((low + high) / 2, low, high)) == Outcome.NO_GAIN


@pytest.mark.parametrize(
    ("losses", "expected_outcome"),
    [((0.0, 0.02, 0.03, 0.04), Outcome.NO_GAIN), ((-0.05, 0.0, 0.05, 0.1), Outcome.INCONCLUSIVE)],
)
def test_row_below_raw_input_is_never_the_likeliest_to_help(losses, expected_outcome):
    def predict(cell, recording, label, count):
        return count * (0.8 - (losses[cell.fold] if cell.stages == "ds" else 0))

    summary = summarize(with_predictions(make_result({"none": 0, "ds": 0}, **PRECISE), predict))
    assert summary["verdict"]["none"]["outcomes"]["ds"]["outcome"] == expected_outcome
    for text in (summary["recommendation"]["text"], summary["verdict"]["none"]["text"]):
        assert "likeliest" not in text
        assert "About" not in text


def test_text_gives_the_gain_of_the_recommended_model():
    offsets = {("ds", "probe", "none"): 0.1}
    result = make_result({"none": 0, "ds": 0.1}, models=("probe", "dgcnn"), offsets=offsets, **PRECISE)
    table = ScoreTable(result, "none")
    gain = table.estimate_difference("ds", "probe")
    score = table.estimate_score("ds", "probe")
    text = recommend(result).text
    assert gain.mean == pytest.approx(0.2, abs=0.005)
    assert f"({format_signed(gain.mean)} percentage points, {format_bounds(gain, difference=True)})" in text
    assert f"probe has {format_percent(score.mean)}% accuracy ({format_bounds(score)}) on clean samples" in text
    assert "Ranges are 95% intervals." in text


def test_text_explains_a_model_that_is_not_the_best_on_clean_samples():
    offsets = {("none", "temporal", "none"): 0.05, ("none", "temporal", "ghosts"): -0.2}
    options = {"models": ("probe", "temporal"), "stresses": ("none", "ghosts"), "offsets": offsets}
    result = make_result({"none": 0}, **options, **PRECISE)
    score = format_percent(ScoreTable(result, "none").estimate_score("none", "temporal").mean)
    recommendation = recommend(result)
    assert recommendation.model == "probe"
    assert f"temporal has {score}%, but its average over clean and perturbed samples is lower" in recommendation.text
    failed_result = with_failures(
        result, lambda cell: (cell.model, cell.stress, cell.fold) == ("temporal", "ghosts", 1)
    )
    assert f"temporal has {score}%, but it did not finish every fold" in recommend(failed_result).text


def test_text_names_the_stages_values_and_config_file():
    final_pipeline = FinalPipeline(
        stages="best",
        combination="static+ds",
        values={"dbscan.eps": 0.412345, "dbscan.min_samples": 6},
        is_tuned=True,
        window=20,
        stride=4,
        config_path="runs/configs/gym.toml",
    )
    result = make_result({"none": 0, "best": 0.1}, final_pipeline=final_pipeline, **PRECISE)
    cells = [replace(cell, combination="km") if cell.stages == "best" else cell for cell in result.cells]
    recommendation = summarize(replace(result, cells=cells))["recommendation"]
    assert recommendation["text"].startswith("Use best (static+ds) with probe")
    assert (
        "all the data, the pipeline is static+ds with dbscan.eps=0.4123, dbscan.min_samples=6."
        in (recommendation["text"])
    )
    assert "runs/configs/gym.toml" in recommendation["text"]
    assert (recommendation["combination"], recommendation["values"]) == ("static+ds", final_pipeline.values)


def test_rows_that_both_failed_under_a_stress_are_not_identical():
    result = make_result({"none": 0, "ds": 0}, stresses=("none", "ghosts"))
    result = with_duplicate_row(result, "ds", "km")
    result = with_failures(result, lambda cell: cell.stress == "ghosts" and cell.stages != "none" and cell.fold == 1)
    assert summarize(result)["identical_points"] == [{"stages": ["ds", "km"], "folds": [0, 2, 3]}]


def test_rows_with_equal_scores_and_other_perturbed_points_are_not_identical():
    result = with_duplicate_row(make_result({"none": 0}, stresses=("none", "ghosts")), "none", "km")
    cells = [
        replace(cell, points_digest="other") if (cell.stages, cell.stress) == ("km", "ghosts") else cell
        for cell in result.cells
    ]
    assert summarize(replace(result, cells=cells))["identical_points"] == []


def test_identical_rows_have_the_same_interval():
    result = with_duplicate_row(make_result({"none": 0, "ds": 0.05, "km": 0, "hg": 0}), "ds", "best")
    cells = [replace(cell, combination="ds") if cell.stages == "best" else cell for cell in result.cells]
    table = ScoreTable(replace(result, cells=cells), "none")
    assert table.estimate_difference("best", "probe") == table.estimate_difference("ds", "probe")
