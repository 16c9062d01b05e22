import json

import numpy as np
import pytest

from pipelines.core.errors import InputError
from pipelines.data.arrays import from_arrays
from pipelines.data.source import Source
from pipelines.data.windows import cut_windows
from pipelines.io.load import load
from pipelines.simulation.simulator import simulate
from studies.inspection import inspect_samples
from studies.report.console.inspection import render_inspection
from tests.pipelines.io.clips import format_table, load_content, make_clip, to_rows, write_file
from tests.studies.report.rendering import print_to_string

DOCUMENT_KEYS = """
    name simulated recordings classes subjects factors frames empty_frames unlabelled_frames keypoint_frames fps pauses
    resets points_per_frame points channels mean_xyz usual_xyz median_distance samples samples_chosen windows window
    stride short_runs windows_by_class duplicate_share static_share split folds first_fold cautions left_out warnings
"""
FOLD_KEYS = ["held_out", "train_windows", "missing_from_train", "test_windows", "missing_from_test"]


def get_document(dataset, split=None):
    return json.loads(json.dumps(inspect_samples(cut_windows(dataset), split).to_document(), allow_nan=False))


def get_output(dataset):
    return print_to_string(render_inspection(inspect_samples(cut_windows(dataset))), width=200)


def get_warnings(dataset):
    return " ".join(get_document(dataset)["warnings"])


def test_simulated_data_is_summarized_and_marked_as_simulated():
    dataset = simulate(subjects=2, seconds=3)
    document = get_document(dataset)
    assert list(document) == DOCUMENT_KEYS.split()
    assert list(document["first_fold"]) == FOLD_KEYS
    assert (document["subjects"], document["split"], document["windows"]) == (["1", "2"], "subject", 36)
    assert document["windows_by_class"]["walk"] == {"1": 3, "2": 3}
    assert document["warnings"] == []
    assert "simulated" in get_output(dataset)


def test_frames_points_and_breaks_are_counted(tmp_path):
    frames = make_clip()
    document = get_document(load_content(tmp_path / "a.csv", format_table(to_rows(frames, [5, 7, 50, 51, 1, 2]))))
    expected = {"recordings": 1, "frames": 6, "empty_frames": 1, "points": 18, "pauses": 1, "resets": 1, "fps": None}
    assert {key: document[key] for key in expected} == expected
    assert document["points_per_frame"] == {"median": 3, "max": 4}
    np.testing.assert_allclose(document["mean_xyz"], np.concatenate(frames)[:, :3].mean(axis=0), atol=1e-6)


def test_impossible_split_is_an_error_only_if_it_was_requested():
    dataset = from_arrays([make_clip()])
    document = get_document(dataset)
    assert (document["windows"], document["classes"], document["split"]) == (1, [], None)
    assert "none is possible" in get_output(dataset)
    with pytest.raises(InputError, match=r"`split`.*subject"):
        get_document(dataset, "subject")


def test_duplicate_and_static_fractions():
    # Every frame has one static point and one moving point, and a segment has two frames.
    document = get_document(from_arrays([[[(1, 1, 1), (0, 2 + frame / 5, 0)] for frame in range(10)]]))
    assert (document["duplicate_share"], document["static_share"]) == (0.25, 0.5)


@pytest.mark.parametrize(("scale", "remedy"), [(1000, "--units mm"), (100, "--units cm"), (0.01, "check --units")])
def test_coordinates_that_are_not_in_metres_get_a_warning(scale, remedy):
    assert remedy in get_warnings(from_arrays([[frame * scale for frame in make_clip()]]))


def test_missing_misspelt_and_absent_labels_get_warnings():
    labels = ["squat", "pose 1", "squatt", "pose 2", None]
    warnings = get_warnings(from_arrays([make_clip(seed) for seed in range(5)], labels, ["a", "a", "b", "b", "b"]))
    assert "The training set has no sample of pose 2, squatt." in warnings
    assert "The test set has no sample of pose 1, squat." in warnings
    assert "spellings of one: squat and squatt." in warnings
    assert "there are no samples, in recording 4." in warnings


def test_names_are_printed_literally(tmp_path):
    directory = tmp_path / "{fps}"
    write_file(directory / "[bold]sit/a.csv", format_table(to_rows(make_clip())))
    write_file(directory / "[red]\x1b[2J.md", "notes")
    output = get_output(load(Source(directory)))
    assert all(name in output for name in ("{fps}", "[bold]sit", "[red] [2J.md"))
    assert "\x1b" not in output


def test_many_subjects_are_counted_instead_of_listed():
    subjects = [f"p{number}" for number in range(14)]
    dataset = from_arrays([make_clip(seed) for seed in range(14)], ["sit"] * 14, subjects)
    assert ["sit", "14", "14"] in [line.split() for line in get_output(dataset).splitlines()]


def test_many_skipped_files_are_counted_by_reason(tmp_path):
    write_file(tmp_path / "a.csv", format_table(to_rows(make_clip())))
    for number in range(300):
        write_file(tmp_path / f"{number}.png", "picture")
        write_file(tmp_path / f"notes{number}.csv", f"note {number},about {number}\n")
    write_file(tmp_path / "empty.csv", "")
    dataset = load(Source(tmp_path))
    listing = get_output(dataset).partition("Skipped")[2]
    assert len(get_document(dataset)["left_out"]) == 601
    assert len(listing.splitlines()) < 15
    assert all(text in listing for text in ("300 like 0.png", "300 like notes0.csv", "empty.csv: is empty"))
