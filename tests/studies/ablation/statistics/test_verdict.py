import pytest

from studies.ablation.statistics.scores import ScoreTable
from studies.ablation.statistics.verdict import build_verdict
from tests.studies.synthetic_results import PRECISE, make_result, with_duplicate_row, with_failures


def get_verdict(result):
    return build_verdict(ScoreTable(result, "none"))


def test_verdict_names_the_best_and_the_cheapest_non_inferior_row():
    verdict = get_verdict(make_result({"none": 0, "km": -0.1, "hg": 0.08, "ds": 0.097, "ds+hg": 0.1}, **PRECISE))
    assert (verdict.best, verdict.cheapest) == ("ds+hg", "ds")
    assert (verdict.gains, verdict.losses) == (["hg", "ds", "ds+hg"], ["km"])
    assert verdict.headline.startswith("The row ds+hg at")
    assert "The cheapest that is as good is ds at" in verdict.text
    assert "corrected for 4 comparisons" in verdict.text


def test_insignificant_loss_does_not_imply_non_inferiority():
    verdict = get_verdict(make_result({"none": 0, "ds": 0.2, "ds+hg": 0.21}, spread=0.01))
    assert (verdict.best, verdict.cheapest) == ("ds+hg", "ds+hg")
    assert "cheapest" not in verdict.text


def test_gain_below_the_margin_is_negligible():
    verdict = get_verdict(make_result({"none": 0, "ds": 0.005}, **PRECISE))
    assert (verdict.best, verdict.cheapest) == (None, "none")


def test_identical_rows_are_one_comparison_under_the_shorter_name():
    verdict = get_verdict(with_duplicate_row(make_result({"none": 0, "ds": 0.1}, **PRECISE), "ds", "ds+hg"))
    assert (verdict.best, verdict.comparison_count) == ("ds", 1)


@pytest.mark.parametrize(
    ("result", "expected_text"),
    [
        (make_result({"none": 0, "ds": -0.2}), "The highest score is raw input"),
        (make_result({"ds": 0, "km": 0.2}), "cannot be measured without raw input"),
        (make_result({"ds": 0}), "Nothing to compare"),
        (with_duplicate_row(make_result({"none": 0}), "none", "km"), "every combination keeps the same points"),
        (make_result({"none": 0, "ds": 0.2}, subjects=1, recordings=4), "too few test recordings"),
        (make_result({"none": 0, "ds": 0}, subjects=2), "these subjects only"),
        (
            with_failures(make_result({"none": 0, "ds": 0.2}), lambda cell: cell.fold == (cell.stages == "ds")),
            "no combination finished on every fold",
        ),
    ],
)
def test_verdict_claims_no_unsupported_gain(result, expected_text):
    verdict = get_verdict(result)
    assert verdict.best is None
    assert expected_text in verdict.text
