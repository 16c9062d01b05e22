import copy
import json
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from studies.ablation.statistics.leakage import describe_leakage_scores
from studies.ablation.statistics.summary import build_document, summarize
from tests.studies.synthetic_results import PAPER_ROWS, make_result, with_duplicate_row, with_failures


def find_estimate(records, **labels):
    (record,) = [record for record in records if labels.items() <= record.items()]
    return record["mean"], record["low"], record["high"]


def get_fold_accuracies(result, stages, model="probe"):
    cells = [cell for cell in result.cells if (cell.stages, cell.model) == (stages, model)]
    return np.array([np.mean([cell.accuracy for cell in cells if cell.fold == fold]) for fold in range(4)])


def test_seeds_are_averaged_and_then_subjects_are_paired():
    result = make_result({"none": 0, "ds": 0.03}, seeds=3)
    raw = get_fold_accuracies(result, "none")
    filtered = get_fold_accuracies(result, "ds")
    summary = summarize(result)
    interval = stats.ttest_1samp(filtered, 0).confidence_interval()
    assert find_estimate(summary["intervals"], stages="ds") == pytest.approx((filtered.mean(), *interval))
    interval = stats.ttest_rel(filtered, raw).confidence_interval()
    assert find_estimate(summary["differences"], stages="ds") == pytest.approx(((filtered - raw).mean(), *interval))


def test_effects_are_twice_the_coefficients_of_the_factorial_regression():
    gains = dict(zip(PAPER_ROWS, [0, 0.01, 0.1, -0.02, -0.03, 0.1, -0.2, 0.05], strict=True))
    result = make_result(gains | {"best": 0.2})
    effects = summarize(result)["effects"]
    terms = [record["term"] for record in effects]
    assert terms == ["ds", "hg", "km", "ds×hg", "ds×km", "hg×km", "ds×hg×km"]
    signs = {stage: np.array([1 if stage in row else -1 for row in PAPER_ROWS]) for stage in ("ds", "hg", "km")}
    columns = [np.prod([signs[stage] for stage in term.split("×")], axis=0) for term in terms]
    design = np.column_stack([np.ones(8), *columns])
    coefficients = np.linalg.solve(design, [get_fold_accuracies(result, row) for row in PAPER_ROWS])
    for term, by_subject in zip(terms, 2 * coefficients[1:], strict=True):
        interval = stats.ttest_1samp(by_subject, 0).confidence_interval(1 - 0.05 / len(terms))
        assert find_estimate(effects, term=term) == pytest.approx((by_subject.mean(), *interval))


def test_other_rows_get_differences_and_no_effects():
    summary = summarize(make_result({"none": 0, "ds": 0, "static+ds": 0, "best": 0}))
    assert [record["stages"] for record in summary["differences"]] == ["ds", "static+ds", "best"]
    assert summary["effects"] == []


def test_rank_agreement_equals_spearmanr_and_counts_identical_rows_once():
    result = make_result(models=("probe", "dgcnn"), spread=0.003)
    means = [[get_fold_accuracies(result, row, model).mean() for row in PAPER_ROWS] for model in ("probe", "dgcnn")]
    expected = stats.spearmanr(*means).statistic
    assert expected < 1
    for variant in (result, with_duplicate_row(result, "ds", "best")):
        assert summarize(variant)["rank_agreement"] == {"none": {"dgcnn": pytest.approx(expected)}}


def test_rows_with_identical_points_differ_by_exactly_zero():
    summary = summarize(with_duplicate_row(make_result({"none": 0, "ds": 0}), "none", "km"))
    assert summary["identical_points"] == [{"stages": ["none", "km"], "folds": [0, 1, 2, 3]}]
    assert find_estimate(summary["differences"], stages="km") == (0, 0, 0)


def test_entry_that_lacks_a_fold_is_shown_but_not_compared():
    result = make_result(models=("probe", "dgcnn"))
    summary = summarize(with_failures(result, lambda cell: (cell.stages, cell.model, cell.fold) == ("ds", "dgcnn", 2)))
    intervals = summary["intervals"]
    assert find_estimate(intervals, stages="ds", model="dgcnn")[1:] == (None, None)
    assert {record["model"] for record in summary["differences"] if record["stages"] == "ds"} == {"probe", "mean"}
    assert find_estimate(intervals, stages="km", model="mean") == find_estimate(intervals, stages="km", model="probe")
    assert summary["verdict"]["none"]["models"] == ["probe"]


def test_other_seeds_count_when_one_fails():
    result = with_failures(make_result(seeds=2), lambda cell: (cell.stages, cell.fold, cell.seed) == ("ds", 1, 0))
    mean, _, _ = find_estimate(summarize(result)["intervals"], stages="ds")
    assert mean == pytest.approx(get_fold_accuracies(result, "ds").mean())


def test_summary_has_a_verdict_for_each_stress_and_is_valid_json():
    summary = summarize(make_result(stresses=("ghosts", "none"), models=("probe", "dgcnn")))
    assert list(summary["verdict"]) == ["none", "ghosts"]
    assert json.loads(json.dumps(summary, allow_nan=False)) == summary


def test_loading_and_summarizing_a_result_imports_no_slow_library():
    slow_libraries = {"matplotlib", "scipy.stats", "sklearn", "jinja2", "optuna", "torch", "numba"}
    modules = "studies.ablation.result_store, studies.ablation.statistics.summary"
    code = f"import sys, {modules}; print({slow_libraries} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_audit_gives_the_tables_accuracy_of_the_probe():
    result = make_result({"none": 0.1, "ds": 0}, subjects=7, folds=3)
    document = build_document(result)
    accuracy, _, _ = find_estimate(document["intervals"], stages="none")
    assert document["probe_accuracy"] == document["audit"]["probe_accuracy"] == accuracy
    assert f"scores {100 * accuracy:.1f}% under this split, and 99.0%" in describe_leakage_scores(result)


def test_audit_says_when_the_table_lacks_its_cell():
    result = make_result({"none": 0.1})
    result = copy.replace(result, cells=[copy.replace(cell, model="dgcnn") for cell in result.cells])
    assert build_document(result)["probe_accuracy"] == 0.7
    assert "70.0% under this split (the mean over folds of a run that is not in" in describe_leakage_scores(result)
