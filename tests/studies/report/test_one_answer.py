"""The terminal, the page and the table files give the recommendation and the scores of the JSON."""

import csv
import io
import re
from copy import replace

import pytest

from studies.ablation.result import StudyHistory
from studies.ablation.statistics.summary import summarize
from studies.report.console.ablation import render_ablation
from studies.report.sections import build_report
from studies.report.table_formats import render_table_files
from studies.report.write import write_report
from tests.studies.report.rendering import ParsedPage, normalize_whitespace, print_to_string
from tests.studies.report.results import CONFIG_PATH, with_final_pipeline, with_suspects
from tests.studies.synthetic_results import make_result, replace_data, with_failures

STRESSES = ("none", "ghosts")
MODELS = ("probe", "dgcnn")


@pytest.fixture(scope="module")
def result():
    """Imbalanced classes, on which `ds` is recommended."""
    result = make_result({"none": 0, "ds": 0.15}, models=MODELS, stresses=STRESSES, classes=3, imbalance=20)
    return with_suspects(with_final_pipeline(result, "ds"), 12)


@pytest.fixture(scope="module")
def directory(result, tmp_path_factory):
    return write_report(result, tmp_path_factory.mktemp("report"))[0].parent


@pytest.fixture(scope="module", params=["terminal", "report.html", "table.md"])
def text(request, result, directory):
    """The words of one output, without the markup of its tables."""
    if request.param == "terminal":
        content = print_to_string(render_ablation(result))
    elif request.param == "report.html":
        content = ParsedPage(re.sub("(?=<(td|th|small))", " ", read_file(directory, request.param))).text
    else:
        content = re.sub(r"[|*\\]", "", read_file(directory, request.param))
    return normalize_whitespace(content)


def read_file(directory, name):
    return (directory / name).read_text(encoding="utf-8")


def read_csv_rows(directory, name):
    return list(csv.DictReader(io.StringIO(read_file(directory, name))))


def format_percentages(*fractions):
    return " ".join(f"{100 * fraction:.1f}" for fraction in fractions)


def test_recommended_cell_has_the_scores_of_the_json_under_each_stress(result, text):
    recommendation = summarize(result)["recommendation"]
    assert summarize(result)["metric"] == "balanced_accuracy"
    assert "balanced accuracy 95% interval plain accuracy macro F1 worst class its recall" in text
    for stress, score in recommendation["scores"].items():
        expected = [
            "clean" if stress == "none" else stress,
            format_percentages(score["balanced_accuracy"], score["low"]),
            "to",
            format_percentages(score["high"], score["accuracy"], score["macro_f1"]),
            score["worst_class"],
            format_percentages(score["worst_class_recall"]),
        ]
        assert " ".join(expected) in text


def test_imbalanced_classes_lead_with_balanced_accuracy_and_keep_plain_accuracy(result, text):
    recommendation = summarize(result)["recommendation"]
    score = recommendation["scores"]["none"]
    assert format_percentages(score["accuracy"]) != format_percentages(score["balanced_accuracy"])
    _, balanced_part, plain_part = re.split(r"Balanced accuracy \(%\), milli|Plain accuracy \(%\)", text)[:3]
    assert format_percentages(score["balanced_accuracy"]) in balanced_part
    assert format_percentages(score["accuracy"]) in plain_part[:200]
    assert "The classes are imbalanced, so rows are ranked by balanced accuracy" in text


def test_even_classes_have_no_second_table():
    output = print_to_string(render_ablation(make_result({"none": 0, "ds": 0.15})))
    assert "Accuracy (%), milliseconds" in output
    assert not re.search("imbalanced|Plain accuracy", output)


def test_stages_values_and_config_file_are_shown(text):
    expected = ["ds+hg with dbscan.eps=0.1235", CONFIG_PATH, "24 frames at stride 6", "probe.shrinkage=0.25"]
    assert [phrase for phrase in expected if phrase not in text] == []


def test_suspect_labels_are_totals_by_recording(text):
    table_row = "action 0 action 1 17 of 20 85% 10–40, 60–90"
    sentence = "17 of 20 samples (85%) labelled action 0 are predicted as action 1. Frames: 10–40, 60–90."
    assert any(f"session/suspect0000.csv {details}" in text for details in (table_row, sentence))


def test_csv_files_mark_the_recommended_cell_and_have_every_suspect(result, directory):
    recommendation = summarize(result)["recommendation"]
    rows = [row for row in read_csv_rows(directory, "table.csv") if row["recommended"] == "True"]
    assert [row["stress"] for row in rows] == list(STRESSES)
    for row in rows:
        assert (row["stages"], row["model"]) == (recommendation["stages"], recommendation["model"])
        assert row["metric"] == "balanced_accuracy"
        for key in ("accuracy", "balanced_accuracy", "macro_f1"):
            assert float(row[key]) == pytest.approx(recommendation["scores"][row["stress"]][key], abs=1e-6)
    assert len(read_csv_rows(directory, "suspects.csv")) == 12
    values = {row["name"]: row["value"] for row in read_csv_rows(directory, "pipeline.csv")}
    assert (values["stages"], values["dbscan.eps"], values["config"]) == ("ds+hg", "0.123456789", CONFIG_PATH)


def test_requested_cell_is_shown_under_every_stress(tmp_path):
    result = make_result({"none": 0, "ds": 0.2, "km": -0.2}, models=MODELS, stresses=STRESSES, classes=3)
    result = replace(replace_data(result, factors={"room": ["hall", "lab"] * 20}), breakdown_factors=["room"])
    paths = write_report(result, tmp_path, "km", "dgcnn")
    names = {path.name for path in paths if path.name.startswith("confusion") and path.suffix == ".svg"}
    assert names == {"confusion-km-dgcnn.svg", "confusion-km-dgcnn-ghosts.svg"}
    page = ParsedPage(read_file(tmp_path, "report.html"))
    assert re.findall(r"(\S+ with \S+) \(%\)", page.text)[1:] == ["km with dgcnn"] * 2
    assert page.text.count("Models on km") == page.text.count("(%) of dgcnn by room") == 2
    assert "Use ds with" in page.text


def test_requested_cell_without_scores_under_a_stress_is_not_replaced_by_another(tmp_path):
    result = make_result({"none": 0, "km": 0}, models=MODELS, stresses=STRESSES, classes=3)
    result = with_failures(result, lambda cell: (cell.stages, cell.stress) == ("km", "ghosts"))
    write_report(result, tmp_path, "km", "dgcnn")
    page = ParsedPage(read_file(tmp_path, "report.html"))
    assert page.text.count("km with dgcnn has no scores on these samples") == 1
    assert "Models on km" in render_table_files(build_report(result, "km", "dgcnn"))["table.md"]


def test_folds_of_the_window_study_share_one_chart():
    histories = [
        StudyHistory(f"gym: window, fold {fold}, subject split", "accuracy", True, fold, [0.5]) for fold in (0, 1)
    ]
    assert build_report(make_result({"none": 0}, histories=histories)).histories == {"window": histories}
