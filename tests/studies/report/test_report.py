import csv
import io
import re
from copy import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt
from sklearn.metrics import precision_recall_fscore_support

from pipelines.core.errors import InputError
from studies.ablation.statistics.summary import summarize
from studies.report.console.ablation import render_ablation
from studies.report.notes import describe_setup
from studies.report.sections import build_report
from studies.report.table_formats import render_table_files
from studies.report.tables import build_config_table
from studies.report.write import write_report
from tests.studies.report.rendering import ParsedPage, normalize_whitespace, print_to_string
from tests.studies.synthetic_results import (
    SIX_MODELS,
    make_result,
    replace_data,
    replace_split,
    replace_training,
    with_duplicate_row,
    with_failures,
)

MARKUP_NAME = r"=1+1 <i>a</i> [/b] [c](d) | *e* `f` $g_h$ 5% & \k {m} #n ~ ^ :smile:"
pytestmark = pytest.mark.filterwarnings("error:constrained_layout")

MAIN_FILE_NAMES = ("report.html", "table.csv", "table.md", "table.tex")


def get_output(result, width=80):
    return print_to_string(render_ablation(result), width)


def write_main_files(result, directory):
    """Write the report, and return the text of its page and main tables by file name."""
    write_report(result, directory)
    return {name: (directory / name).read_text(encoding="utf-8") for name in MAIN_FILE_NAMES}


def read_csv_rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def replace_folds(result, **fields):
    return replace(result, folds=[replace(fold, **fields) for fold in result.folds])


@pytest.fixture(scope="module")
def markup_result():
    """A result in which every name from the user contains markup."""
    result = make_result(models=("probe", MARKUP_NAME), classes=2, warnings=[MARKUP_NAME], commands=[MARKUP_NAME])
    rooms = ["走廊" if number % 2 else MARKUP_NAME for number in range(len(result.data.recordings))]
    result = replace_data(
        result,
        name=MARKUP_NAME,
        classes=[MARKUP_NAME, '"><i>'],
        subjects=[f"{MARKUP_NAME}{subject}" for subject in result.data.subjects],
        factors={"room": rooms},
    )
    return replace_folds(replace(result, breakdown_factors=["room"]), held_out="\x1b[2J\n# \udcff")


@pytest.fixture(scope="module")
def markup_directory(markup_result, tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    write_report(markup_result, directory)
    return directory


@pytest.fixture(scope="module")
def markup_html(markup_directory):
    return (markup_directory / "report.html").read_text(encoding="utf-8")


def test_six_models_fit_80_columns_without_wrapping_a_number():
    result = with_duplicate_row(make_result(models=SIX_MODELS), "ds", "static+ds+hg+km+zone+rivals")
    lines = [line.split() for line in get_output(result).splitlines()]
    assert ["stages", "ms", "kept", *SIX_MODELS] in lines
    means = [record["mean"] for record in summarize(result)["intervals"] if record["stages"] == "ds+hg+km"]
    assert ["ds+hg+km", "0.64", "65%", *(f"{100 * mean:.1f}" for mean in means[:6])] in lines


def test_one_model_fits_80_columns_without_wrapping_an_outcome():
    result = with_duplicate_row(make_result(), "ds", "static+ds+hg+km+zone+rivals")
    rows = [line.split() for line in get_output(result).splitlines() if line.startswith("ds+hg+km ")]
    assert (len(rows[0]), rows[0][-1]) == (12, "inconclusive")


def test_every_format_names_simulated_data_and_gives_the_warnings(tmp_path):
    result = make_result({"none": 0, "ds": 0}, warnings=["Train and test share frames."])
    result = replace_split(replace_data(result, is_simulated=True), kind="shuffled")
    for text in [get_output(result), *write_main_files(result, tmp_path).values()]:
        assert all(phrase in text for phrase in ("simulated", "shuffled", "Train and test share frames."))


def test_terminal_and_page_give_the_same_notes_and_verdict(tmp_path):
    result = replace_training(make_result(models=("probe", "dgcnn")), protocol="paper")
    result = with_duplicate_row(replace_folds(result, tuned_combinations=["ds"]), "ds", "best")
    result = with_failures(result, lambda cell: (cell.stages, cell.model) == ("km", "dgcnn"))
    cells = [replace(cell, empty_windows=3 if cell.stages == "hg" else 0) for cell in result.cells]
    result = replace(result, cells=cells)
    expected = ["trained once: ds and best.", "out of memory", "12 under hg", "98.45", "99.0% when overlapping"]
    for text in (get_output(result, width=400), ParsedPage(write_main_files(result, tmp_path)["report.html"]).text):
        assert all(phrase in text for phrase in expected)
        assert summarize(result)["verdict"]["none"]["text"] in normalize_whitespace(text)


@pytest.mark.parametrize(
    "result",
    [
        make_result({"ds": 0}, subjects=1, recordings=1, classes=1, histories=[]),
        make_result({"none": 0.5}, subjects=1),
        make_result({"km": 0, "best": 0}, stresses=("ghosts", "shift"), seeds=2),
        make_result(subjects=1, recordings=3, models=("probe", "dgcnn")),
        make_result({"none": 0, "ds": 0}, classes=49, recordings=30),
        with_failures(make_result(models=("probe", "dgcnn")), lambda cell: cell.model == "probe"),
        with_failures(make_result({"none": 0, "ds": 0}), lambda cell: cell.fold == (cell.stages == "ds")),
    ],
)
def test_any_subset_of_cells_is_reported(result, tmp_path):
    files = write_main_files(result, tmp_path)
    for text in (get_output(result), *files.values()):
        assert not re.search(r"\b(nan|None|inf)\b", text)
    entries = {(row["stress"], row["stages"], row["model"]) for row in read_csv_rows(files["table.csv"])}
    assert entries == {(cell.stress, cell.stages, cell.model) for cell in result.cells}


def test_csv_has_the_numbers_of_the_json_summary():
    result = make_result({"none": 0, "ds": -0.1})
    _, row = read_csv_rows(render_table_files(build_report(result))["table.csv"])
    (difference,) = summarize(result)["differences"]
    numbers = [float(row[column]) for column in ("difference", "difference_low", "difference_high")]
    assert numbers == pytest.approx([difference[key] for key in ("mean", "low", "high")], abs=1e-6)


def test_names_are_literal_in_the_terminal(markup_result):
    output = get_output(markup_result, width=400)
    assert f"Warning: {MARKUP_NAME}" in output
    assert re.search(f"probe +{re.escape(MARKUP_NAME)}", output)
    assert "\x1b" not in output


def test_names_are_literal_in_a_page_without_external_resources(markup_html):
    page = ParsedPage(markup_html)
    assert not page.tags & {"i", "script", "img", "image"}
    assert all(link.startswith(("#", "data:")) for link in page.links)
    assert all(text in page.text for text in (f"help on {MARKUP_NAME}?", f"1. {MARKUP_NAME}", f"{MARKUP_NAME}s3"))


def test_page_embeds_each_chart_with_its_own_ids(markup_html):
    page = ParsedPage(markup_html)
    references = {link[1:] for link in page.links if link.startswith("#")} | set(
        re.findall(r"url\(#(.*?)\)", markup_html)
    )
    assert markup_html.count("<svg") == 6
    assert markup_html.count("<style") == 1
    assert len(page.ids) == len(set(page.ids))
    assert references
    assert references <= set(page.ids)


def test_embedded_chart_shows_names_that_the_font_lacks_and_follows_the_theme(markup_html):
    chart = re.search(r'<svg[^>]*aria-label="Accuracy by room".*?</svg>', markup_html, re.DOTALL)[0]
    assert all(name in ParsedPage(chart).text for name in ("走廊", MARKUP_NAME))
    assert not re.search("#000000|#ffffff", chart)


@pytest.mark.parametrize("separator", [",", ";"])
@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@a", "\t=1", "a;=1", 'a;"=1'])
def test_names_are_not_formulas_in_a_spreadsheet(name, separator):
    result = replace_data(make_result({"none": 0}, models=(name,)), name=name)
    text = render_table_files(build_report(result))["table.csv"]
    cells = [cell for row in csv.reader(io.StringIO(text), delimiter=separator) for cell in row]
    assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))]


def test_names_are_literal_in_markdown(markup_directory):
    markdown = (markup_directory / "table.md").read_text(encoding="utf-8")
    page = ParsedPage(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown))
    assert page.tags == {"h2", "p", "table", "thead", "tbody", "tr", "th", "td", "strong"}
    assert f"\nprobe\n{MARKUP_NAME}\n" in page.text


def test_names_are_literal_in_latex(markup_directory):
    latex = (markup_directory / "table.tex").read_text(encoding="utf-8")
    escaped_name = (
        r"=1+1 \textless{}i\textgreater{}a\textless{}/i\textgreater{} {[}/b{]} {[}c{]}(d) \textbar{} {*}e{*} `f` "
        r"\$g\_h\$ 5\% \& \textbackslash{}k \{m\} \#n \textasciitilde{} \textasciicircum{} :smile:"
    )
    assert rf"stages & ms & kept & probe & {escaped_name} \\" in latex
    assert MARKUP_NAME not in latex


def test_every_chart_is_written_as_pdf_and_as_svg_with_literal_names(markup_directory):
    paths = list((markup_directory / "figures").iterdir())
    kinds = {path.stem.split("-")[0] for path in paths}
    assert kinds == {"differences", "effects", "models", "cost", "by", "confusion", "tuning"}
    assert all(path.with_suffix(".pdf").read_bytes().startswith(b"%PDF") for path in paths)
    assert MARKUP_NAME in "".join(ElementTree.parse(markup_directory / "figures" / "by-room.svg").getroot().itertext())


def test_precision_and_recall_of_any_cell_match_scikit_learn():
    result = make_result({"none": 0.2, "km": -0.2, "ds": 0}, classes=4, recordings=3)
    assert build_report(result).sections[0].confusion.stages == "none"
    counts = np.concatenate([cell.counts for cell in result.cells if cell.stages == "km"])
    _, true_classes, predicted_classes, weights = counts.T
    expected = precision_recall_fscore_support(
        true_classes, predicted_classes, average=None, sample_weight=weights, zero_division=np.nan
    )
    confusion = build_report(result, "km", "probe").sections[0].confusion
    np.testing.assert_allclose([confusion.precision, confusion.recall], expected[:2])
    assert sorted(record[:2] for record in confusion.list_top_confusions()) == [(0, 1), (1, 2), (2, 3)]
    with pytest.raises(InputError, match="no such cell"):
        build_report(result, "hg")


def test_a_difference_has_one_interval_and_the_recommendation_comes_first(tmp_path):
    result = make_result({"none": 0, "km": 0, "ds": 0.2})
    summary = summarize(result)
    difference = next(record for record in summary["differences"] if record["stages"] == "ds")
    expected_interval = f"{100 * difference['low']:+.1f} to {100 * difference['high']:+.1f}"
    output = normalize_whitespace(get_output(result, width=400))
    page_text = normalize_whitespace(ParsedPage(write_main_files(result, tmp_path)["report.html"]).text)
    for text in (output, page_text):
        assert set(re.findall(r"\+1\d\.\d to \+2\d\.\d", text)) == {expected_interval}
    assert output.startswith("Use ds with probe")
    assert output.endswith(summary["recommendation"]["text"])
    assert summary["recommendation"]["text"] in page_text
    assert next(iter(summary)) == "recommendation"


def test_scores_by_factor_use_only_the_recordings_with_that_value():
    result = replace_data(make_result({"none": 0}, breakdown_factors=["room"]), factors={"room": ["hall", "lab"] * 20})
    counts_by_fold = np.array([cell.counts for cell in result.cells]).reshape(4, -1, 4)
    lab_counts_by_fold = [counts[counts[:, 0] % 2 == 1] for counts in counts_by_fold]
    expected = np.mean(
        [np.average(counts[:, 1] == counts[:, 2], weights=counts[:, 3]) for counts in lab_counts_by_fold]
    )
    assert summarize(result)["by"]["room"]["lab"][0]["mean"] == pytest.approx(expected)
    _, row = read_csv_rows(render_table_files(build_report(result))["factors.csv"])
    assert (row["value"], float(row["accuracy"])) == ("lab", pytest.approx(expected, abs=1e-6))


def test_config_table_has_a_row_for_each_separately_tuned_value():
    result = make_result({"ds": 0, "ds+hg": 0}, subjects=1)
    cells = [replace(cell, config={"dbscan.eps": len(cell.stages), "segments.count": 5}) for cell in result.cells]
    rows = [[cell.text for cell in row] for row in build_config_table(replace(result, cells=cells)).rows]
    assert rows == [["dbscan.eps for ds", "2"], ["dbscan.eps for ds+hg", "5"], ["segments.count", "5"]]


def test_setup_lists_the_window_of_each_fold_if_they_differ():
    result = make_result({"none": 0}, subjects=2)
    assert describe_setup(result)["Samples"] == "windows of 20 frames at stride 4"
    result = replace(result, folds=[result.folds[0], replace(result.folds[1], window=30)])
    assert describe_setup(result)["Samples"].endswith("in each fold: 20 and 30 frames")
