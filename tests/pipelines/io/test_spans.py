import hypothesis
import pytest
from hypothesis import strategies as st

from pipelines.core.errors import InputError
from pipelines.data.source import Source
from pipelines.io.load import load
from tests.pipelines.io.clips import (
    HEADER,
    corrupt_bytes,
    encode_uart_packet,
    format_table,
    make_clip,
    require_real_data,
    to_rows,
    write_file,
)

SPANS = "file,start,end,label\nS01/a,0,0.3,A\nS01/a,0.3,0.5,B\nS01/a,0.7,9,A\nb,0.1,0.2,B\n"
EXPECTED_LABELS = "AAABB..AAA" + ".B........"


def write_recordings(directory):
    for seed, name in enumerate(["S01/a.csv", "S02/b.csv"]):
        rows = [[*row, 1.7e9 + row[0] / 10] for row in to_rows(make_clip(seed, 10))]
        write_file(directory / name, format_table(rows, [*HEADER, "time"]))
    return directory


@pytest.fixture
def data_directory(tmp_path):
    return write_recordings(tmp_path / "data")


def load_with_spans(data_directory, spans, cache_directory=None, **options):
    return load(
        Source(data_directory, labels=write_file(data_directory / "spans.csv", spans), **options), cache_directory
    )


def format_frame_labels(dataset):
    return "".join((*dataset.classes, ".")[label] for label in dataset.labels)


def test_span_is_half_open_and_directories_are_not_classes(data_directory):
    dataset = load_with_spans(data_directory, SPANS)
    assert (format_frame_labels(dataset), dataset.skipped_files) == (EXPECTED_LABELS, {})
    assert [recording.factors for recording in dataset.recordings] == [{"folder": "S01"}, {"folder": "S02"}]


@pytest.mark.parametrize(
    "spans",
    [
        SPANS.replace(",", ";").replace(".", ","),
        SPANS.replace("\n", "\r\n\r\n").encode("utf-16"),
        SPANS.replace("S01/a", r"S01\a.csv"),
        SPANS.replace("S01/a", "s01"),
        SPANS.replace(",0.", ",0:00."),
        "Labels for Monday\n\n" + SPANS,
        "Session ID,Activity,Onset [ms],end_time_ms\na,A,0,300\na,B,300,500\na,A,700,9000\nb,B,100,200\n",
    ],
    ids=["decimal commas", "UTF-16", "Windows path", "directory", "minutes", "title", "milliseconds"],
)
def test_span_table_variants_give_the_same_labels(data_directory, spans):
    assert format_frame_labels(load_with_spans(data_directory, spans)) == EXPECTED_LABELS


def test_unrecognized_columns_are_rejected_until_named(data_directory):
    spans = SPANS.replace("file,start,end,label", "which,a,b,pose")
    with pytest.raises(InputError, match="give `columns` start=HEADER, end=HEADER, label=HEADER"):
        load_with_spans(data_directory, spans)
    assert (
        format_frame_labels(
            load_with_spans(data_directory, spans, columns=("recording=which", "start=a", "end=b", "label=pose"))
        )
        == EXPECTED_LABELS
    )


def test_recording_without_times_needs_fps_and_lost_frames_count(tmp_path):
    write_file(
        tmp_path / "a.dat", b"".join(map(encode_uart_packet, [10, 11, 14, 15, 16, 17], make_clip(), strict=True))
    )
    with pytest.raises(InputError, match=r"a\.dat has no times: give `fps`"):
        load_with_spans(tmp_path, "start,end,label\n0.5,0.7,A\n")
    assert format_frame_labels(load_with_spans(tmp_path, "start,end,label\n0.5,0.7,A\n", fps=10)) == ".....AA."


def test_unknown_recording_name_is_listed_as_skipped(data_directory):
    assert list(load_with_spans(data_directory, SPANS + "c,0,1,A\n").skipped_files) == ["c in spans.csv"]


def test_editing_the_spans_invalidates_the_cache_and_moving_them_keeps_the_fingerprint(data_directory, tmp_path):
    original = load_with_spans(data_directory, SPANS, tmp_path / "runs/cache")
    assert load_with_spans(data_directory, SPANS.replace(",B", ",C"), tmp_path / "runs/cache").classes == ("A", "C")
    assert (
        load(Source(data_directory, labels=write_file(tmp_path / "moved.csv", SPANS))).fingerprint
        == original.fingerprint
    )


@pytest.mark.parametrize(
    ("spans", "message_part"),
    [
        ("", "has no spans"),
        ("start,end,label\n0,1,A\n", "could refer to S01/a.csv, S02/b.csv"),
        ("file,start,end,label\nc,0,1,A\n", "such as 'c', but they are named S01/a.csv"),
        ("file,start,end,label\na,1.7e9,1.8e9,A\n", "count seconds from its first frame"),
        (SPANS + "b,0,0.15,A\n", "line 6 overlaps a span of 'B'"),
        (SPANS + "b,1,0.5,A\n", "line 6 does not end after its start"),
        (SPANS + "b,soon,1,A\n", "line 6 has 'soon' in the column start"),
        (SPANS + "b,0,5,0,7,A\n", "line 6 has 6 cells"),
        ((SPANS + "b,0.5,1,é\n").encode("cp1252"), "`encoding`"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_invalid_span_tables_are_rejected(data_directory, spans, message_part):
    with pytest.raises(InputError, match=rf"spans\.csv: .*{message_part}"):
        load_with_spans(data_directory, spans)


@hypothesis.given(draws=st.data())
def test_corrupt_bytes_give_labels_or_a_one_line_error(tmp_path_factory, draws):
    try:
        dataset = load_with_spans(
            write_recordings(tmp_path_factory.getbasetemp() / "spans"), draws.draw(corrupt_bytes(SPANS.encode()))
        )
    except InputError as error:
        assert str(error).isprintable() and "spans.csv" in str(error)
    else:
        assert len(dataset.labels) == 20


def test_sample_span_table_labels_its_clip():
    directory = require_real_data("formats/more/spans")
    dataset = load(Source(directory, columns=("label=expected_pose",), labels=directory / "clip_segments.csv"))
    assert format_frame_labels(dataset) == "A" * 12 + "." * 6 + "B" * 12
