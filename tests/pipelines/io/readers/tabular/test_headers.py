"""Tables with no header, or with a blank cell in it."""

import pytest

from pipelines.data.source import Source
from pipelines.io.load import load
from tests.pipelines.io.clips import (
    HEADER,
    assert_frames_equal,
    format_table,
    get_load_error,
    load_content,
    make_clip,
    to_rows,
    write_file,
)

COLUMN_POSITIONS = tuple(f"{name}={index + 1}" for index, name in enumerate(HEADER))


def format_headerless_table(frames, separator=","):
    first, *rest = to_rows(frames)
    return format_table(rest, first, separator)


@pytest.mark.parametrize(
    "content",
    [
        format_headerless_table(make_clip()),
        format_headerless_table(make_clip(), " "),
        format_headerless_table(make_clip(), ";").replace(".", ","),
        "Monday\n\n" + format_headerless_table(make_clip()).replace("\n", ",\n"),
        "".join("".join(f"{cell:9}" for cell in row) + "\n" for row in to_rows(make_clip())),
    ],
    ids=["commas", "spaces", "decimal commas", "title", "aligned"],
)
def test_single_headerless_table_needs_column_positions(tmp_path, content):
    assert "has no header: name its 6 columns by their positions" in get_load_error(tmp_path / "a.csv", content)
    assert "has no header" in get_load_error(tmp_path / "a.csv", content, columns=COLUMN_POSITIONS[:3])
    dataset = load_content(tmp_path / "a.csv", content, columns=COLUMN_POSITIONS)
    assert_frames_equal(dataset, make_clip())
    assert (len(dataset.channels), dataset.skipped_files) == (5, {})


def test_value_that_equals_a_position_is_not_a_header(tmp_path):
    dataset = load_content(tmp_path / "a.csv", "1,4,3,2\n1,5,6,7\n", columns=COLUMN_POSITIONS[:4])
    assert dataset.points.tolist() == [[4, 3, 2], [5, 6, 7]]


def test_pandas_default_column_numbers_are_names(tmp_path):
    dataset = load_content(tmp_path / "a.csv", "0,1,2,3\n9,5,6,7\n", columns=("frame=0", "x=1", "y=2", "z=3"))
    assert dataset.points.tolist() == [[5, 6, 7]]


@pytest.mark.parametrize("sibling", ["sit/b.csv", "walk/b.csv"])
@pytest.mark.parametrize(
    "content",
    [format_headerless_table(make_clip()), format_table(to_rows(make_clip()), [*HEADER[:5], ""])],
    ids=["none", "blank"],
)
def test_names_come_from_a_sibling(tmp_path, sibling, content):
    write_file(tmp_path / "sit/a.csv", content)
    write_file(tmp_path / sibling, format_table(to_rows(make_clip(1))))
    dataset = load(Source(tmp_path))
    assert_frames_equal(dataset, make_clip() + make_clip(1))
    assert (len(dataset.channels), dataset.skipped_files) == (5, {})


def test_nearest_siblings_take_precedence_and_conflicting_ones_are_ignored(tmp_path):
    write_file(tmp_path / "a/1.csv", format_headerless_table(make_clip()))
    write_file(tmp_path / "a/2.csv", format_table(to_rows(make_clip(1))))
    write_file(tmp_path / "b/1.csv", format_table([row[::-1] for row in to_rows(make_clip(2))], HEADER[::-1]))
    write_file(tmp_path / "c/1.csv", format_headerless_table(make_clip(3)))
    dataset = load(Source(tmp_path))
    assert_frames_equal(dataset, make_clip() + make_clip(1) + make_clip(2))
    assert dataset.skipped_files["c/1.csv"].startswith("has no header")


def test_headerless_table_of_other_data_is_skipped(tmp_path):
    write_file(tmp_path / "a.csv", format_table(to_rows(make_clip())))
    write_file(tmp_path / "calibration.csv", "0.5,1,2,3,4,5\n")
    assert "does not match that of the other tables" in load(Source(tmp_path)).skipped_files["calibration.csv"]


def test_trailing_delimiter_in_the_header_takes_no_sibling_name(tmp_path):
    write_file(tmp_path / "sit/a.csv", format_table(to_rows(make_clip()), [*HEADER, ""]))
    write_file(
        tmp_path / "sit/b.csv", format_table([[*row, "walk"] for row in to_rows(make_clip(1))], [*HEADER, "label"])
    )
    assert load(Source(tmp_path)).labels[::6].tolist() == [0, 1]


def test_unnamed_column_is_reported_with_a_working_remedy(tmp_path):
    content = format_table(to_rows(make_clip()), [*HEADER[:5], ""])
    assert load_content(tmp_path / "a.csv", content).skipped_files["part of a.csv"].endswith("`columns` intensity=6")
    dataset = load_content(tmp_path / "a.csv", content, columns=("intensity=6",))
    assert (len(dataset.channels), dataset.skipped_files) == (5, {})


def test_channel_missing_from_some_recordings_is_reported_with_a_working_remedy(tmp_path):
    write_file(tmp_path / "a.csv", format_table(to_rows(make_clip())))
    write_file(tmp_path / "b.csv", format_table(to_rows(make_clip(1)), [*HEADER[:5], "Pwr"]))
    reason = load(Source(tmp_path)).skipped_files["the channel intensity"]
    assert reason.startswith("is missing from b.csv,") and reason.endswith("`columns` intensity=N")
    assert len(load(Source(tmp_path, columns=("intensity=6",))).channels) == 5
