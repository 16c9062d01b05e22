from copy import replace

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import balanced_accuracy_score, f1_score

from studies.ablation.statistics.cell_score import score_cell
from studies.ablation.statistics.intervals import Units
from studies.ablation.statistics.scores import ScoreTable, build_tables_by_factor
from studies.ablation.statistics.summary import build_document
from tests.studies.synthetic_results import PRECISE, make_result, replace_data, with_predictions

RECALLS = {"none": (0.0, 1.0, 1.0, 1.0), "ds": (0.8, 0.96, 0.96, 0.96)}
"""By class. The first class is rare."""


def make_rare_class_result(**options):
    result = make_result(dict.fromkeys(RECALLS, 0), classes=4, imbalance=50, **PRECISE, **options)
    return with_predictions(result, lambda cell, recording, label, count: round(count * RECALLS[cell.stages][label]))


def compute_reference(cells):
    _, labels, predicted, counts = np.concatenate([cell.counts for cell in cells]).T
    return balanced_accuracy_score(labels, predicted, sample_weight=counts)


@pytest.mark.parametrize("subjects", [1, 4])
def test_imbalanced_classes_are_ranked_by_balanced_accuracy(subjects):
    document = build_document(make_rare_class_result(subjects=subjects, recordings=20))
    recommendation = document["recommendation"]
    score = recommendation["scores"]["none"]
    assert (document["metric"], document["chance"], recommendation["stages"]) == ("balanced_accuracy", 0.25, "ds")
    assert (score["mean"], score["accuracy"]) == pytest.approx((0.92, 0.959), abs=0.001)
    assert (score["worst_class"], score["worst_class_recall"]) == ("action 0", pytest.approx(0.8, abs=0.001))
    assert "92.0% balanced accuracy" in recommendation["text"]
    assert "plain accuracy is 95.9%. The worst class is action 0, with 80.0% recall." in recommendation["text"]
    raw = next(record for record in document["intervals"] if record["stages"] == "none")
    assert (raw["mean"], raw["balanced_accuracy"], raw["accuracy"]) == pytest.approx((0.75, 0.75, 0.993), abs=0.001)


def test_balanced_classes_are_ranked_by_plain_accuracy():
    document = build_document(make_result({"none": 0}))
    (record,) = document["intervals"]
    assert (document["metric"], record["mean"]) == ("accuracy", record["accuracy"])
    assert "balanced" not in document["recommendation"]["text"]


def test_balanced_accuracy_of_each_cell_equals_scikit_learns():
    result = make_result({"none": 0, "ds": 0.1}, imbalance=10)
    expected = [compute_reference([cell]) for cell in result.cells]
    assert [cell["balanced_accuracy"] for cell in build_document(result)["cells"]] == pytest.approx(expected)


def test_macro_f1_of_imbalanced_classes_is_pooled_over_folds():
    result = make_result({"none": 0}, imbalance=10)
    _, labels, predicted, counts = np.concatenate([cell.counts for cell in result.cells]).T
    expected = f1_score(labels, predicted, average="macro", sample_weight=counts)
    assert score_cell(result, "none", "probe").macro_f1 == pytest.approx(expected)


def test_recordings_of_one_class_each_give_the_mean_recall():
    result = make_result({"none": 0}, subjects=2, recordings=13, classes=4, imbalance=10, spread=0.1)
    assert score_cell(result, "none", "probe").score.mean == pytest.approx(compute_reference(result.cells))


def test_subjects_with_every_class_get_students_interval_of_their_balanced_accuracies():
    result = make_result({"none": 0}, imbalance=10)
    scores = [compute_reference([cell]) for cell in result.cells]
    estimate = score_cell(result, "none", "probe").score
    expected = (np.mean(scores), *stats.ttest_1samp(scores, 0).confidence_interval())
    assert (estimate.mean, estimate.low, estimate.high) == pytest.approx(expected)


def test_subjects_without_the_rare_class_do_not_raise_the_score():
    result = make_rare_class_result(recordings=4)
    cells = [
        replace(cell, counts=[entry for entry in cell.counts if entry[1] or cell.fold == 0]) for cell in result.cells
    ]
    table = ScoreTable(replace(result, cells=cells), "none")
    assert table.estimate_score("none", "probe").mean == pytest.approx(0.75)
    assert table.compute_unit_scores("none") == pytest.approx([0.75, 1, 1, 1])


def test_table_of_one_factor_value_keeps_the_results_metric():
    result = make_rare_class_result(recordings=4)
    result = replace_data(result, factors={"room": ["hall", "lab", "lab", "lab"] * 4})
    assert all(table.is_balanced for table in build_tables_by_factor(result, "none", "room").values())


@pytest.mark.parametrize(("rare_count", "common_count"), [(5, 60), (12, 12)])
def test_intervals_cover_when_few_recordings_have_the_rare_class(rare_count, common_count):
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(4), [rare_count, *[common_count] * 3])
    class_counts = np.eye(4)[labels] * np.where(labels == 0, 20, 200)[:, None]
    names = list(map(str, range(len(labels))))
    units = replace(
        Units.from_recordings(names, [None] * len(names), class_counts.sum(axis=1)), class_counts=class_counts
    )
    true_recalls = np.array([0.6, 0.95, 0.95, 0.9])
    coverage_counts = np.zeros(2)
    for _ in range(1000):
        first, second = rng.beta(6 * true_recalls, 6 * (1 - true_recalls), (2, *class_counts.shape))
        score = units.estimate_accuracy(first)
        difference = units.estimate(first - second)
        coverage_counts += [score.low <= true_recalls.mean() <= score.high, difference.low <= 0 <= difference.high]
    assert all((coverage_counts >= 920) & (coverage_counts <= 985)), coverage_counts
