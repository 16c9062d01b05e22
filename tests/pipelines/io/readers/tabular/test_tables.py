from datetime import datetime, timedelta

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest

from pipelines.core.errors import InputError
from pipelines.data.dataset import UNLABELLED
from pipelines.data.source import Source
from pipelines.io.load import load
from tests.pipelines.io.clips import (
    HEADER,
    assert_frames_equal,
    format_table,
    get_load_error,
    load_content,
    make_clip,
    save_to_bytes,
    to_rows,
    write_file,
)

ROWS = to_rows(make_clip())
PLAIN_TABLE = format_table(ROWS)
TIMESTAMPS = [datetime(2024, 1, 31, 23, 59, 59, 800_000) + timedelta(seconds=index / 10) for index in range(6)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "clip.csv"


TABLE_VARIANTS = {
    "decimal commas": format_table(ROWS, separator=";").replace(".", ","),
    "quoted decimal commas": format_table([[f'"{cell}"'.replace(".", ",") for cell in row] for row in ROWS]),
    "tabs": PLAIN_TABLE.replace(",", "\t"),
    "spaces after commas": PLAIN_TABLE.replace(",", ", "),
    "upper case": PLAIN_TABLE.upper(),
    "byte-order mark": "\ufeff" + PLAIN_TABLE,
    "CRLF": PLAIN_TABLE.replace("\n", "\r\n"),
    "empty rows": "\n" + PLAIN_TABLE.replace("\n", "\n\n,,,,,\n \n"),
    "title": 'Radar export, "room 2"; 2024\n\n' + PLAIN_TABLE,
    "savetxt": "# " + PLAIN_TABLE.replace(",", " "),
    "aligned": "# frame x y z v snr\n" + "".join("".join(f"{cell:9}" for cell in row) + "\n" for row in ROWS),
    "UTF-16": PLAIN_TABLE.replace("\n", "\r\n").encode("utf-16"),
    "big-endian UTF-16": ("\ufeff" + PLAIN_TABLE).encode("utf-16-be"),
    "rows end in a separator": PLAIN_TABLE.replace("\n", ",\n").replace(",\n", "\n", 1),
    "header ends in a separator": PLAIN_TABLE.replace("\n", ",\n", 1),
    "no last newline": PLAIN_TABLE.rstrip(),
    "joined files": format_table([*ROWS[:5], HEADER, *ROWS[5:]]),
    "comment": format_table([*ROWS[:5], ["# moved the chair"], *ROWS[5:]]),
    "blank header": format_table([[index, *row] for index, row in enumerate(ROWS)], ["", *HEADER]),
    "other order": format_table([row[::-1] for row in ROWS], HEADER[::-1]),
    "rostopic -p": format_table(ROWS, [f"field.{name}" for name in HEADER]),
    "Windows-1252": format_table([[*row, 0] for row in ROWS], [*HEADER, "angle °"]).encode("cp1252"),
}


@pytest.mark.parametrize("variant", TABLE_VARIANTS)
def test_table_variants_give_the_same_dataset(path, variant):
    dataset = load_content(path, TABLE_VARIANTS[variant])
    assert (dataset.fingerprint, dataset.skipped_files) == (load_content(path, PLAIN_TABLE).fingerprint, {})


@pytest.mark.parametrize(
    ("content", "message_part"),
    [
        (PLAIN_TABLE.replace(".", ","), "decimal mark is a comma"),
        ("frame;x;y;z\n0;1,5;2.5;1\n", "one decimal mark"),
        ("frame;x;y;z\n0;450;1,577;-20\n", "thousands"),
        ("frame;x;y;z\n0;450;1.577;-20\n", "thousands"),
        ("frame,x,y,z\n0,1,2,1\n0,1,2 m,1\n", "point 2 has '2 m' in the column y"),
        ("title\nframe,x,y,z\n0,1,2,1\n\n0,1,2\n1,1,2,1\n", "line 5 ('0,1,2') has 3 cells"),
        ("frame,x,y,z\n0,1,2,1\n" + "1,1,2,1,1,2,2\n" * 20, "and 19 more differ: read it with a custom `reader`"),
        ("frame,x,y,z\n0,1,2,1\n,1,2,1\n", "frame of point 2 is missing"),
        ("frame,x,y,z\n0.5,1,2,1\n", "an integer"),
        ("frame,x,y,Y,z\n0,1,2,3,1\n", "y could be any of the columns y, Y"),
        ("frame,x,z\n0,1,2\n", "has the columns frame, x, z, but"),
        ("x1,y1,z1,x2,y2,z2\n0,1,2,0,1,2\n", "has many points in a row (x1, x2 and so on)"),
        ('frame,x,y,z\n0,"[1, 2]","[1, 2]","[1, 2]"\n', "a list in a cell needs a custom `reader`"),
        ("x,y,z\n1,2,1\n", "a frame number or a time"),
        ("time,x,y,z\n0.001,1,2,1\n0.002,1,2,2\n", "no column that groups points into frames"),
        ("time,x,y,z\n1.7E+12,1,2,1\n1.7E+12,1,2,2\n", "rounded"),
        ("time,x,y,z\n01/02/2024 10:00,1,2,1\n", "write times as"),
        ("frame,x [m],y [mm],z [m]\n0,1,2,1\n", "in m and mm"),
        ("frame,x,y,z,label\n0,1,2,1,arm\n0,1,2,2,leg\n", "changes within a frame"),
        ("frame,x,y,z\n", "has no points"),
        ("frame,x,y,z\n0,0,0,0\n", "has no point"),
        ("", "is empty"),
        ("frame,x,y,z\n" + "0,1,2,1\n" * 4097, "4,097 points and the limit is 4,096"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_ambiguous_or_malformed_table_is_rejected_with_its_cause(path, content, message_part):
    assert message_part in get_load_error(path, content)


def test_columns_can_be_named_and_disabled(path):
    content = format_table(ROWS, ["n", "PosX", "PosY", "x", "v", "snr"])
    dataset = load_content(path, content, columns=("frame=n", "x=posx", "Y=PosY", "z=x", "intensity="))
    assert_frames_equal(dataset, make_clip())
    assert dataset.channels == ("x", "y", "z", "doppler")
    assert "has no column 'Nope'" in get_load_error(path, PLAIN_TABLE, columns=("x=Nope",))
    assert "NAME=HEADER" in get_load_error(path, PLAIN_TABLE, columns=("x",))
    assert "unknown `columns` name 'w'" in get_load_error(path, PLAIN_TABLE, columns=("w=x",))


def test_units_come_from_the_header_or_the_option_and_apply_once(path):
    rows = to_rows([frame * (1000, 1000, 1000, 100, 1) for frame in make_clip()])
    table_with_units = format_table(rows, ["frame", "x_mm", "Y (mm)", "z [mm]", "Doppler [cm/s]", "SNR [dB]"])
    assert_frames_equal(load_content(path, table_with_units), make_clip())
    assert_frames_equal(load_content(path, table_with_units, units="mm"), make_clip())
    assert_frames_equal(
        load_content(path, format_table([row[:4] for row in rows], HEADER[:4]), units="mm"), make_clip()
    )
    assert "`units` is cm" in get_load_error(path, table_with_units, units="cm")


@pytest.mark.parametrize(
    "times",
    [
        [1.7e9 + index / 10 for index in range(6)],
        [100 * index for index in range(6)],
        [17 * 10**14 + index * 10**5 for index in range(6)],
        [17 * 10**17 + index * 10**8 for index in range(6)],
        TIMESTAMPS,
        [f"{timestamp.isoformat()}Z" for timestamp in TIMESTAMPS],
        [f"10:00:00.{index}" for index in range(6)],
    ],
    ids=["s", "ms", "us", "ns", "date", "ISO", "time of day"],
)
def test_timestamps_alone_delimit_frames(path, times):
    dataset = load_content(path, format_table(to_rows(make_clip(), times), ["timestamp", *HEADER[1:]]))
    assert_frames_equal(dataset, make_clip())
    np.testing.assert_allclose(dataset.times, np.arange(6) / 10, atol=1e-5)


def test_six_clock_columns_are_a_time_and_their_y_is_not_a_coordinate(path):
    clocks = [[*time.timetuple()[:5], time.second + time.microsecond / 1e6] for time in TIMESTAMPS]
    dataset = load_content(path, format_table([[*row, *clocks[row[0]]] for row in ROWS], [*HEADER, *"ymdhms"]))
    assert_frames_equal(dataset, make_clip())
    assert (dataset.fps, dataset.breaks.sum()) == (10, 1)


def test_unparsable_times_are_skipped_when_a_counter_delimits_frames(path):
    dataset = load_content(path, format_table([[*row, "1.7E+12"] for row in ROWS], [*HEADER, "time"]))
    assert_frames_equal(dataset, make_clip())
    assert dataset.times is None and "rounded" in dataset.skipped_files["part of clip.csv"]


def test_row_of_zeros_is_an_empty_frame(path):
    dataset = load_content(path, "frame,x,y,z\n0,1,2,1\n1,0,0,0\n2,1,2,2\n")
    assert (dataset.offsets.tolist(), dataset.skipped_files) == ([0, 1, 1, 2], {})


def test_columns_give_labels_subjects_and_recordings(path):
    annotations = [
        ("ann", 1, "sit"),
        ("ann", 1, ""),
        ("bob", 1, "None"),
        ("bob", 2, 3.0),
        ("ann", 1, -1),
        ("ann", 1, 3),
    ]
    dataset = load_content(
        path, format_table([[*row, *annotations[row[0]]] for row in ROWS], [*HEADER, "Subject", "Take", "Activity"])
    )
    assert [(recording.name, recording.subject) for recording in dataset.recordings] == [
        ("clip.csv#ann/1", "ann"),
        ("clip.csv#bob/1", "bob"),
        ("clip.csv#bob/2", "bob"),
    ]
    assert dataset.classes == ("3", "None", "sit")
    assert dataset.labels[np.diff(dataset.offsets) > 0].tolist() == [2, UNLABELLED, UNLABELLED, 0, 1, 0]


def test_every_sheet_with_points_is_a_recording(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["notes"])
    for seed in (1, 2):
        sheet = workbook.create_sheet(f"take {seed}")
        for row in [["time", *HEADER[1:]], *to_rows(make_clip(seed), TIMESTAMPS)]:
            sheet.append(row)
    dataset = load_content(tmp_path / "a.xlsx", save_to_bytes(workbook.save))
    assert_frames_equal(dataset, make_clip(1) + make_clip(2))
    assert [recording.name for recording in dataset.recordings] == ["a.xlsx#take 1", "a.xlsx#take 2"]
    assert dataset.fps == 10 and "'Sheet'" in dataset.skipped_files["part of a.xlsx#take 1"]


def test_parquet_keeps_its_types(tmp_path):
    columns = dict(zip(["time", *HEADER[1:]], zip(*to_rows(make_clip(), TIMESTAMPS), strict=True), strict=True))
    columns["label"] = pa.array(["walk"] * len(ROWS)).dictionary_encode()
    pyarrow.parquet.write_table(pa.table(columns), tmp_path / "a.parquet")
    dataset = load(Source(tmp_path / "a.parquet"))
    assert_frames_equal(dataset, make_clip())
    assert (dataset.fps, dataset.classes) == (10, ("walk",))

    pyarrow.parquet.write_table(pa.table({"frame": [0], "x": [[1]], "y": [[1]], "z": [[1]]}), tmp_path / "a.parquet")
    with pytest.raises(InputError, match="one row per point"):
        load(Source(tmp_path / "a.parquet"))


@pytest.mark.parametrize(
    ("encoding", "label"), [("cp1252", "flexión"), ("gbk", "挥手"), ("cp932", "歩く"), ("utf-16-le", "flexión")]
)
def test_undetectable_encoding_is_rejected_until_it_is_given(path, encoding, label):
    content = format_table([[*row, label] for row in ROWS], [*HEADER, "label"]).encode(encoding)
    assert "give its `encoding`" in get_load_error(path, content)
    assert load_content(path, content, encoding=encoding).classes == (label,)


def test_byte_order_mark_overrides_the_given_encoding(path):
    content = format_table([[*row, "flexión"] for row in ROWS], [*HEADER, "label"]).encode("utf-8-sig")
    assert load_content(path, content, encoding="cp1252").classes == ("flexión",)


def test_two_spaces_enclose_an_empty_cell_in_unaligned_columns(path):
    dataset = load_content(path, "frame label x y z\n0  1 2 3\n1 sit 1 2 4\n")
    assert (dataset.points.tolist(), dataset.labels.tolist()) == ([[1, 2, 3], [1, 2, 4]], [UNLABELLED, 0])


def test_duplicate_column_name_is_resolved_by_position(path):
    content = "frame,x,y,y,z\n0,1,2,3,4\n"
    assert "`columns` y=3" in get_load_error(path, content)
    assert load_content(path, content, columns=("y=3",)).points.tolist() == [[1, 2, 4]]


FLAT_FRAMES = [frame * (1, 1, 0, 1, 1) for frame in make_clip()]
TABLE_WITHOUT_Z = format_table([[*row[:3], *row[4:]] for row in ROWS], [*HEADER[:3], *HEADER[4:]])


def test_table_without_z_is_2d(path):
    assert_frames_equal(load_content(path, TABLE_WITHOUT_Z), FLAT_FRAMES)


@pytest.mark.parametrize("name", ["PosZ", "z_pos", "Height"])
def test_possible_z_column_is_rejected_until_it_is_named_or_disabled(path, name):
    content = PLAIN_TABLE.replace("z", name, 1)
    assert f"`columns` z={name} if that is the height of a point, or `columns` z= " in get_load_error(path, content)
    assert_frames_equal(load_content(path, content, columns=(f"z={name}",)), make_clip())
    assert_frames_equal(load_content(path, content, columns=("z=",)), FLAT_FRAMES)


def test_2d_tables_are_skipped_among_3d_tables_unless_z_is_disabled(tmp_path):
    write_file(tmp_path / "a.csv", TABLE_WITHOUT_Z)
    write_file(tmp_path / "b.csv", format_table(to_rows(make_clip(1))))
    dataset = load(Source(tmp_path))
    assert_frames_equal(dataset, make_clip(1))
    assert "`columns` z= " in dataset.skipped_files["a.csv"]
    assert len(load(Source(tmp_path, columns=("z=",))).recordings) == 2


@pytest.mark.parametrize("variant", TABLE_VARIANTS)
@pytest.mark.parametrize("block_bytes", [7, 90])
def test_block_size_does_not_change_the_dataset(path, variant, block_bytes, monkeypatch):
    expected = load_content(path, PLAIN_TABLE).fingerprint
    monkeypatch.setattr("pipelines.io.readers.tabular.text.BLOCK_BYTES", block_bytes)
    monkeypatch.setattr("pipelines.io.readers.tabular.header.HEADER_SEARCH_ROWS", 6)
    assert load_content(path, TABLE_VARIANTS[variant]).fingerprint == expected


@pytest.mark.parametrize(
    ("malformed_line", "message_part"),
    [("9;1,5;2;1", "one decimal mark"), ("9;1_0;2;1", "point 301 has '1_0'"), ("9;1;2", "line 302 ('9;1;2')")],
)
def test_error_in_a_later_block_reports_its_position(path, malformed_line, message_part, monkeypatch):
    monkeypatch.setattr("pipelines.io.readers.tabular.text.BLOCK_BYTES", 200)
    assert message_part in get_load_error(
        path, "frame;x;y;z\n" + "0;0.5;2;1\n" * 300 + f"{malformed_line}\n" + "9;0.5;2;1\n" * 50
    )


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32"])
def test_encoding_that_needs_a_missing_byte_order_mark_is_reported(tmp_path, encoding):
    (tmp_path / "a.csv").write_bytes("frame,x,y,z\n0,1,2,3\n".encode(f"{encoding}-le"))
    with pytest.raises(InputError, match=rf"a\.csv.* cannot be decoded with `encoding` {encoding}"):
        load(Source(tmp_path / "a.csv", encoding=encoding))
