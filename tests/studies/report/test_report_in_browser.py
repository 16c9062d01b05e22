import re
import subprocess
from collections import Counter
from copy import replace

import pytest

from studies.report.write import write_report
from tests.studies.report.browser import DESKTOP_WIDTH, PHONE_WIDTH, find_program, get_page_width, open_page
from tests.studies.report.results import with_final_pipeline, with_suspects
from tests.studies.synthetic_results import SIX_MODELS, make_result, replace_data, with_duplicate_row

SUSPECT_COUNT = 1_020
PAPER_WIDTH_POINTS = {"A4": 595, "Letter": 612}
MARGIN_POINTS = 34
PIXELS_PER_POINT = 4 / 3
NUMBER = re.compile(r"\d+(?:\.\d+)?")


def make_wide_result():
    """Return a result with six models, a long row name, two stresses and ten values of a factor."""
    gains = {"none": 0, "ds": 0.1}
    result = make_result(
        gains, models=SIX_MODELS, stresses=("none", "bystander"), classes=2, imbalance=10, histories=[]
    )
    result = with_duplicate_row(result, "none", "track+outliers+background+static+crop+ds+hg+km+zone+rivals")
    rooms = [f"laboratory{number % 10}" for number in range(len(result.data.recordings))]
    result = replace(replace_data(result, factors={"room": rooms}), breakdown_factors=["room"])
    return with_final_pipeline(result, "ds")


def make_long_result():
    """Return a result with 49 classes, 20 folds and over a thousand suspect labels."""
    result = make_result({"none": 0, "ds": 0}, subjects=20, recordings=49, classes=49, histories=[])
    return with_suspects(result, SUSPECT_COUNT, directory="recordings_of_the_second_campaign_in_the_large_hall")


@pytest.fixture(scope="module", params=[make_wide_result, make_long_result])
def report_url(request, tmp_path_factory):
    return write_report(request.param(), tmp_path_factory.mktemp("report"))[0].as_uri()


@pytest.mark.parametrize("width", [DESKTOP_WIDTH, PHONE_WIDTH])
def test_page_fits_the_screen_and_starts_with_the_recommendation(browser, report_url, width):
    with open_page(browser, width) as page:
        page.goto(report_url)
        assert page.locator(".headline").inner_text().startswith("Use ")
        assert page.locator(".headline").bounding_box()["y"] < 300
        page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
        assert get_page_width(page) == width
        chart_widths = page.evaluate("[...document.querySelectorAll('svg')].map(svg => svg.clientWidth)")
        assert min(chart_widths) > 300


@pytest.mark.parametrize("paper", PAPER_WIDTH_POINTS)
def test_pdf_has_every_number_heading_and_suspect_within_the_margins(browser, report_url, paper, tmp_path):
    pdftotext = find_program("pdftotext")
    with open_page(browser, DESKTOP_WIDTH) as page:
        page.goto(report_url)
        assert page.locator("details:not([open])").count() >= 2
        cell_texts = page.evaluate("""[...document.querySelectorAll('td, th')]
            .flatMap(cell => [...cell.childNodes].map(node => node.textContent))""")
        headings = page.locator("h2, h3").all_text_contents()
        recordings = re.findall(r"suspect\d+", page.content())
        page.pdf(path=tmp_path / "report.pdf", format=paper)
        # Chromium shrinks a page that overflows, which would hide a table that is too wide.
        page.emulate_media(media="print")
        content_width = round((PAPER_WIDTH_POINTS[paper] - 2 * MARGIN_POINTS) * PIXELS_PER_POINT)
        page.set_viewport_size({"width": content_width, "height": 900})
        assert get_page_width(page) == content_width

    text = subprocess.check_output([pdftotext, "-raw", tmp_path / "report.pdf", "-"], text=True)
    unspaced_text = "".join(text.split())
    for heading, count in Counter(headings).items():
        assert unspaced_text.count("".join(heading.split())) >= count, heading
    expected_decimals = Counter(number for number in NUMBER.findall(" ".join(cell_texts)) if "." in number)
    assert not expected_decimals - Counter(NUMBER.findall(text))
    assert len(recordings) in (0, SUSPECT_COUNT)
    assert re.findall(r"suspect\d+", unspaced_text) == recordings
    words = subprocess.check_output([pdftotext, "-bbox", tmp_path / "report.pdf", "-"], text=True)
    assert max(map(float, re.findall(r'xMax="([\d.]+)"', words))) < PAPER_WIDTH_POINTS[paper] - MARGIN_POINTS + 2
