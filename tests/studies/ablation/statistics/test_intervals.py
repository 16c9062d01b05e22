import numpy as np
import pytest
from scipy import stats

from studies.ablation.statistics.intervals import Estimate, Units
from studies.ablation.statistics.scores import ScoreTable
from tests.studies.synthetic_results import make_result


def make_recording_units(sample_counts):
    names = [f"take {number}" for number in range(len(sample_counts))]
    return Units.from_recordings(names, [None] * len(names), np.array(sample_counts))


def contains(estimate, true_value):
    return estimate.low <= true_value <= estimate.high


@pytest.mark.parametrize(("subjects", "recordings"), [(4, 10), (1, 10), (1, 5)])
def test_intervals_cover_a_known_effect(subjects, recordings):
    coverage_counts = np.zeros(2)
    for seed in range(1000):
        result = make_result({"none": 0, "ds": 0.05}, subjects=subjects, recordings=recordings, random_seed=seed)
        table = ScoreTable(result, "none")
        coverage_counts[0] += contains(table.estimate_difference("ds", "probe"), 0.05)
        coverage_counts[1] += contains(table.estimate_accuracy("ds", "probe"), 0.75)
    assert all((coverage_counts >= 920) & (coverage_counts <= 985))


def test_intervals_cover_when_recordings_are_skewed_and_of_very_unequal_length():
    rng = np.random.default_rng(0)
    coverage_counts = np.zeros(2)
    for _ in range(1000):
        sample_counts = np.ceil(200 * rng.lognormal(0, 1, 10)).astype(int)
        first, second = rng.binomial(sample_counts, rng.beta(4.5, 0.5, (2, 10))) / sample_counts
        units = make_recording_units(sample_counts)
        coverage_counts[0] += contains(units.estimate_accuracy(first), 0.9)
        coverage_counts[1] += contains(units.estimate(first - second), 0)
    assert all(coverage_counts >= 920)


@pytest.mark.parametrize("comparison_count", [1, 7])
def test_subjects_get_students_interval_regardless_of_sample_counts(comparison_count):
    units = Units.from_recordings(list("abcd"), list("ABCD"), np.array([100, 900, 250, 4000]))
    scores = np.array([0.02, 0.05, -0.01, 0.04])
    estimate = units.estimate(scores, comparison_count)
    expected = stats.ttest_1samp(scores, 0).confidence_interval(1 - 0.05 / comparison_count)
    assert (estimate.mean, estimate.low, estimate.high) == pytest.approx((scores.mean(), *expected))


def test_recordings_get_a_jackknife_interval_weighted_by_sample_count():
    weights = np.array([50, 80, 400, 120, 90, 200])
    scores = np.array([0.1, 0.0, 0.05, -0.1, 0.02, 0.2])
    leave_one_out = [np.average(np.delete(scores, index), weights=np.delete(weights, index)) for index in range(6)]
    degrees_of_freedom = weights.sum() ** 2 / (weights**2).sum() - 1
    mean = np.average(scores, weights=weights)
    expected = stats.t.interval(0.95, degrees_of_freedom, mean, 5 * stats.sem(leave_one_out))
    estimate = make_recording_units(weights).estimate(scores)
    assert (estimate.low, estimate.high) == pytest.approx(expected)
    assert "these subjects only" in make_recording_units(weights).describe()


@pytest.mark.parametrize(
    ("subjects", "by_subject"), [("AABBCC", True), ("AAABBB", False), (["A", "B", "C", None, "A", "B"], False)]
)
def test_subject_units_require_three_known_subjects(subjects, by_subject):
    assert Units.from_recordings(list("abcdef"), list(subjects), np.ones(6)).by_subject == by_subject


def test_untested_subjects_are_not_units():
    units = Units.from_recordings(list("abcd"), list("ABCD"), np.array([0, 5, 0, 7]))
    assert units.names == ["b", "d"]
    assert units.sum_by_unit(np.array([0, 4, 0, 6])).tolist() == [4, 6]


def test_four_recordings_give_no_interval():
    units = make_recording_units([10, 10, 10, 10])
    assert units.estimate_accuracy(np.array([1, 1, 0.5, 0.5])) == Estimate(0.75)
    assert "Too few test recordings" in units.describe()


def test_perfect_score_on_few_samples_has_a_wide_interval():
    estimate = make_recording_units([10] * 5).estimate_accuracy(np.ones(5))
    assert estimate.low < 0.95
    assert estimate.high == 1


def test_mean_within_one_sample_of_perfect_has_a_narrow_interval():
    scores = np.array([1, 1, 1, 1, 1, 1 - 1 / 240])
    assert make_recording_units([40] * 6).estimate_accuracy(scores).low > 0.98
