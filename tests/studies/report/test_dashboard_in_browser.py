import json
import re
from urllib.request import urlopen

import pytest

import millitune
from tests.studies.report.browser import DESKTOP_WIDTH, PHONE_WIDTH, get_page_width, open_page, run_dashboard

MAX_ROW_PIXELS = 70
CHART = '[id^="user-defined-plot"]'
STUDY_TITLES = ("dbscan by", "window,", "events of", "model of", "track by", "ablation,")


@pytest.fixture(scope="module")
def dashboard_url(browser, tmp_path_factory):
    dataset = millitune.simulate(subjects=3, seconds=3)
    workspace = millitune.Workspace(dataset, out=tmp_path_factory.mktemp("runs"))
    ablation = millitune.ablate(workspace, millitune.AblationRequest(("probe",), ("none", "ds"), folds=1))
    millitune.tune_events(ablation, workspace.out, millitune.EventsRequest(5, trials=4))
    millitune.tune(workspace, "window", millitune.TuneRequest(trials=2))
    millitune.tune(workspace, "dbscan", millitune.TuneRequest(trials=4))
    millitune.tune(workspace, "track", millitune.TuneRequest(trials=2))
    millitune.tune(workspace, "model", millitune.TuneRequest(trials=2, model="probe"))
    with run_dashboard(workspace.out) as url:
        yield url


def get_json(url):
    with urlopen(url) as response:
        return json.load(response)


def find_study_id(dashboard_url, title):
    summaries = get_json(f"{dashboard_url}/api/studies")["study_summaries"]
    return next(summary["study_id"] for summary in summaries if f": {title}" in summary["study_name"])


def open_tab(page, study_id, tab):
    """Follow the link, since loading the URL would parse the dashboard's 6 MB script again."""
    page.locator(f'a[href="/dashboard/studies/{study_id}/{tab}"]').first.dispatch_event("click")


@pytest.mark.parametrize("width", [DESKTOP_WIDTH, PHONE_WIDTH])
def test_every_study_shows_its_one_chosen_trial_with_a_chart(browser, dashboard_url, width):
    with open_page(browser, width) as page:
        page.goto(f"{dashboard_url}/dashboard")
        for title in STUDY_TITLES:
            study_id = find_study_id(dashboard_url, title)
            trials = get_json(f"{dashboard_url}/api/studies/{study_id}")["trials"]
            (chosen_trial,) = [trial["number"] for trial in trials if "was **chosen**" in trial["note"]["body"]]
            page.locator(f'a[href="/dashboard/studies/{study_id}"]').dispatch_event("click")
            page.locator(f"{CHART} .scatterlayer .point").first.wait_for(state="attached")
            (chart_title,) = page.locator(f"{CHART} .gtitle").all_text_contents()
            assert chart_title.startswith("Chosen: " if title == "ablation," else f"Chosen: trial {chosen_trial}")
            chart_box = page.locator(CHART).bounding_box()
            title_box = page.locator(f"{CHART} .gtitle").bounding_box()
            assert title_box["x"] + title_box["width"] <= chart_box["x"] + chart_box["width"] <= width
            assert chart_box["width"] > 250

            open_tab(page, study_id, "note")
            page.get_by_text(re.compile(rf"[Tt]rial {chosen_trial}( was chosen)?$")).first.wait_for()
            assert get_page_width(page) == width
            page.locator('a[href="/dashboard/"]').first.dispatch_event("click")


@pytest.mark.parametrize(("title", "width"), [("dbscan by", DESKTOP_WIDTH), ("ablation,", PHONE_WIDTH)])
def test_rows_of_the_trial_table_are_one_line_without_json(browser, dashboard_url, title, width):
    with open_page(browser, width) as page:
        page.goto(f"{dashboard_url}/dashboard/studies/{find_study_id(dashboard_url, title)}/smartSelection")
        page.get_by_role("cell", name="yes", exact=True).wait_for()
        rows = page.locator("tbody tr")
        assert max(rows.evaluate_all("rows => rows.map(row => row.offsetHeight)")) <= MAX_ROW_PIXELS
        assert not re.search(r"[{}]", "".join(rows.all_text_contents()))


@pytest.mark.parametrize(("title", "width"), [("dbscan by", PHONE_WIDTH), ("events of", DESKTOP_WIDTH)])
def test_chosen_trial_has_an_image_that_fits_the_screen(browser, dashboard_url, title, width):
    study_id = find_study_id(dashboard_url, title)
    trials = get_json(f"{dashboard_url}/api/studies/{study_id}")["trials"]
    (number,) = [trial["number"] for trial in trials if "/artifacts/" in trial["note"]["body"]]
    with open_page(browser, width) as page:
        page.goto(f"{dashboard_url}/dashboard/studies/{study_id}/trials?numbers={number}")
        image = page.get_by_alt_text("The chosen trial's picture")
        assert image.evaluate("image => image.decode().then(() => image.naturalWidth)") > 500
        box = image.bounding_box()
        assert 250 < box["width"] <= width - box["x"]


def test_penalized_values_are_not_named_accuracy(dashboard_url):
    study = get_json(f"{dashboard_url}/api/studies/{find_study_id(dashboard_url, 'dbscan by')}")
    assert study["objective_names"] == ["penalized score"]
    assert "not an accuracy" in study["note"]["body"]
