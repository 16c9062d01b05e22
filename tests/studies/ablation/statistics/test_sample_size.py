from copy import replace

import pytest

from benchmarks.reliability import measure_advice
from studies.ablation.statistics.recommendation import recommend
from studies.ablation.statistics.sample_size import estimate_required_count
from studies.ablation.statistics.scores import ScoreTable
from studies.ablation.statistics.summary import summarize
from tests.studies.synthetic_results import PRECISE, make_result, replace_data, replace_split, with_predictions


def make_inconclusive_result(**options):
    """Return a result whose gain is 0.5 percentage points on average, and differs by 40 between recordings."""

    def predict(cell, recording, label, count):
        gain = 0.205 if (recording + cell.fold) % 2 else -0.195
        return round(count * (0.7 + gain if cell.stages == "ds" else 0.7))

    return with_predictions(make_result({"none": 0, "ds": 0}, windows=(1000, 1001), **options), predict)


def test_advised_subject_count_resolves_most_differences_of_the_hardest_gain():
    assert measure_advice(gain=0.005, subject_count=4, table_count=30).resolved_fraction >= 0.7


def test_smaller_count_is_given_for_a_large_estimated_gain():
    def predict(cell, recording, label, count):
        return count * (0.7 + (0.0, 0.03, 0.08, 0.13)[cell.fold] if cell.stages == "ds" else 0.7)

    result = with_predictions(make_result({"none": 0, "ds": 0}, **PRECISE), predict)
    count = estimate_required_count(ScoreTable(result, "none"), "ds", true_gain=0.06)
    # With the variance known, a t-test has 80% power at 10 subjects.
    assert 10 <= count <= 20
    assert f"If the gain is as large as estimated, about {count} subjects would." in recommend(result).text


def test_advised_count_exceeds_a_large_recording_count():
    result = make_inconclusive_result(subjects=1, recordings=260)
    required_count = summarize(result)["verdict"]["none"]["outcomes"]["ds"]["needed"]
    assert required_count > 260
    assert f"About {required_count:,} recordings in place of 260 would" in recommend(result).text


def test_advised_count_includes_recordings_that_are_only_trained_on():
    result = replace_split(make_inconclusive_result(subjects=1, recordings=20), kind="official")
    larger_result = replace_data(result, recordings=[f"take {index}" for index in range(100)], subjects=["s0"] * 100)
    counts = [estimate_required_count(ScoreTable(variant, "none"), "ds") for variant in (result, larger_result)]
    assert counts[1] == pytest.approx(5 * counts[0], rel=0.1)


def test_recordings_cannot_resolve_the_variance_between_seeds():
    result = make_inconclusive_result(subjects=1, recordings=20, models=("dgcnn",))
    assert estimate_required_count(ScoreTable(result, "none"), "ds") is None
    assert "raise `--seeds`" in recommend(result).text


@pytest.mark.parametrize(
    ("requested_count", "expected_text"),
    [(1, "run all 12 folds with `--folds all`"), (12, "run the same command again for the rest of its 12 folds")],
)
def test_remaining_folds_are_advised_in_place_of_more_data(requested_count, expected_text):
    fold_counts = {"requested_fold_count": requested_count, "total_fold_count": 12}
    summary = summarize(replace_split(make_inconclusive_result(subjects=1, recordings=20), **fold_counts))
    assert summary["verdict"]["none"]["outcomes"]["ds"]["needed"] is None
    assert summary["recommendation"]["text"].count(expected_text) == 1
    assert expected_text in summary["verdict"]["none"]["text"]
    conclusive_result = replace_split(make_result({"none": 0, "ds": 0.1}, subjects=1, **PRECISE), **fold_counts)
    assert expected_text in recommend(conclusive_result).text


def test_single_fold_of_an_older_result_gets_the_advice_to_run_the_others():
    result = make_result({"none": 0, "ds": 0})
    result = replace(result, folds=result.folds[:1], cells=[cell for cell in result.cells if cell.fold == 0])
    assert "run the other folds" in recommend(result).text
