from copy import replace

import pytest

from studies.ablation.result import SuspectLabel
from studies.ablation.suspect_labels import rank_suspect_labels
from tests.studies.synthetic_results import make_result, replace_folds

SAMPLE_COUNT = 17


def make_runs(recording, run_count, predicted="action 9", confidence=0.9):
    """Return runs of one sample each, as earlier formats stored them."""
    label = f"action {recording % 10}"
    return [
        SuspectLabel(f"take {recording}", 30 * run, 30 * run + 19, label, predicted, 1, 1 / SAMPLE_COUNT, confidence)
        for run in range(run_count)
    ]


def make_suspect_result(runs, **options):
    return make_result({"none": 0}, windows=(SAMPLE_COUNT, SAMPLE_COUNT + 1), suspect_labels=runs, **options)


def test_runs_are_totalled_and_ranked_by_recording():
    runs = [*make_runs(3, 2, confidence=1.0), *make_runs(4, 9), *make_runs(25, SAMPLE_COUNT)]
    totals = rank_suspect_labels(make_suspect_result(runs))
    assert [(total.recording, total.sample_count) for total in totals] == [
        ("take 25", 17),
        ("take 4", 9),
        ("take 3", 2),
    ]
    assert (totals[0].fraction, totals[0].tested_count, totals[0].confidence) == (1, 17, 0.9)
    assert (totals[2].first_frame, totals[2].last_frame, totals[2].frame_ranges) == (0, 49, [[0, 19], [30, 49]])


def test_consistent_predictions_rank_above_scattered_ones():
    scattered_runs = [replace(run, predicted=f"action {5 + index % 3}") for index, run in enumerate(make_runs(1, 17))]
    totals = rank_suspect_labels(make_suspect_result([*scattered_runs, *make_runs(2, 16)]))
    assert [total.recording for total in totals] == ["take 2", "take 1"]


def test_ranking_totals_again_changes_nothing():
    result = make_suspect_result([*make_runs(1, 5), *make_runs(1, 2, predicted="action 2"), *make_runs(12, 17)])
    totals = rank_suspect_labels(result)
    assert rank_suspect_labels(replace(result, suspect_labels=totals)) == totals


def test_class_that_the_models_miss_everywhere_is_not_suspect():
    runs = [run for recording in (0, 10, 20, 30) for run in make_runs(recording, 15)]
    totals = rank_suspect_labels(make_suspect_result([*runs, *make_runs(1, 3)]))
    assert [total.recording for total in totals] == ["take 1"]


@pytest.mark.parametrize("is_ever_predicted", [False, True])
def test_only_recording_of_a_class_is_suspect_if_a_model_predicts_that_class(is_ever_predicted):
    result = make_suspect_result(make_runs(0, SAMPLE_COUNT), subjects=1)
    counts = [[0, 0, 9, SAMPLE_COUNT], [9, 9, 0 if is_ever_predicted else 9, SAMPLE_COUNT]]
    totals = rank_suspect_labels(replace(result, cells=[replace(result.cells[0], counts=counts)]))
    assert len(totals) == is_ever_predicted


def test_untrained_class_is_not_suspect():
    assert rank_suspect_labels(replace_folds(make_suspect_result(make_runs(0, 17)), untrained_classes=[0])) == []
