from copy import replace
from itertools import combinations

import pytest

from studies.ablation.result import StudyHistory
from studies.ablation.statistics.intervals import Estimate
from studies.report.figures.ablation import draw_accuracy_against_cost, draw_forest_plot, draw_tuning_history
from studies.report.figures.charts import use_chart_style
from studies.report.figures.fonts import escape_missing_glyphs, restore_missing_glyphs
from studies.report.sections import build_report
from studies.report.text import wrap_at_plus
from tests.studies.synthetic_results import make_result, with_duplicate_row

LONG_ROW_NAME = "track+outliers+background+static+crop+ds+hg+km+zone+rivals"


@pytest.fixture(autouse=True)
def chart_style():
    with use_chart_style():
        yield


def assert_texts_are_legible(figure, texts):
    """Assert that the texts lie within the figure, and do not overlap."""
    figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in texts]
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))


def test_cost_chart_labels_every_row_when_the_costs_are_equal():
    result = with_duplicate_row(make_result(), "ds", LONG_ROW_NAME)
    result = replace(result, cells=[replace(cell, ms_per_window=0.1) for cell in result.cells])
    figure = draw_accuracy_against_cost(build_report(result).sections[0].scores)
    labels = figure.legends[0].texts
    assert figure.axes[0].get_xlim() == pytest.approx((0.1, 1))
    assert len(labels) == 9
    assert_texts_are_legible(figure, labels)


def test_forest_plot_prints_each_value_and_fits_long_names():
    estimates = {"ds": Estimate(-0.123, -0.2, -0.05), LONG_ROW_NAME: Estimate(0.02), "km": Estimate(0.0, 0.0, 0.0)}
    figure = draw_forest_plot(estimates, f"difference from temporal on {LONG_ROW_NAME}")
    (axes,) = figure.axes
    assert [text.get_text() for text in axes.texts] == ["-12.3", "-20.0 to -5.0", "+2.0", "+0.0", "+0.0 to +0.0"]
    assert_texts_are_legible(figure, [*axes.texts, *axes.get_yticklabels(), axes.xaxis.label])


def test_history_follows_the_direction_and_skips_trials_without_a_value():
    history = StudyHistory("kalman", "likelihood", False, 0, [3.0, float("inf"), 4.0, 1.0])
    best_line = draw_tuning_history([history]).axes[0].lines[0]
    assert best_line.get_xydata().tolist() == [[0, 3], [2, 3], [3, 1]]


def test_history_draws_an_outlier_on_the_edge_of_the_axes():
    history = StudyHistory("dbscan", "accuracy", True, 0, [0.6, -9.0, 0.7, 0.65])
    (axes,) = draw_tuning_history([history]).axes
    assert axes.get_ylim() == pytest.approx((0.595, 0.705))
    assert axes.lines[1].get_ydata() == pytest.approx([0.595, 0.7, 0.65])


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        (StudyHistory("gym: dbscan by accuracy", "accuracy", True, 0, [0.6, -0.9]), "penalized score"),
        (StudyHistory("gym: dbscan by accuracy", "penalized score", True, 0, [0.6], False), "penalized score"),
        (StudyHistory("gym: dbscan by accuracy", "accuracy", True, 0, [0.6, -0.9], True), "penalized score"),
        (StudyHistory("gym: model of probe by accuracy", "accuracy", True, 0, [0.6]), "accuracy"),
        (StudyHistory("gym: window, fold 0", "balanced accuracy", True, 0, [0.6], False), "balanced accuracy"),
    ],
)
def test_history_never_labels_penalized_values_as_accuracy(history, expected):
    assert draw_tuning_history([history]).axes[0].get_ylabel() == expected


@pytest.mark.parametrize("text", ["é挥", "𠀀", r"\u0041", r"\udcff", r"\Uffffffff"])
def test_restoring_glyphs_reverses_escaping(text):
    assert restore_missing_glyphs(escape_missing_glyphs(text)) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ds+hg", ["ds+hg"]),
        ("static+ds+hg", ["static", "+ds+hg"]),
        ("ds × hg × km", ["ds × hg", "× km"]),
        ("pointformer", ["pointfor", "mer"]),
    ],
)
def test_names_are_wrapped_before_a_plus_sign_or_a_space(text, expected):
    assert wrap_at_plus(text, 8) == expected
