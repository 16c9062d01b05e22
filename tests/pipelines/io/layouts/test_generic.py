import pytest

from pipelines.core.errors import InputError
from pipelines.data.dataset import TEST, TRAIN
from pipelines.data.source import Source
from pipelines.io.load import load
from pipelines.io.pattern import PathPattern
from tests.pipelines.io.clips import HEADER, format_table, make_clip, to_rows, write_file


def write_clips(path, *names):
    for seed, name in enumerate(names):
        write_file(path / name, format_table(to_rows(make_clip(seed))))
    return path


def list_labels_and_subjects(dataset):
    labels = dataset.labels[dataset.recording_offsets[:-1]]
    return [
        ((*dataset.classes, None)[index], recording.subject)
        for index, recording in zip(labels, dataset.recordings, strict=True)
    ]


@pytest.mark.parametrize(
    ("pattern", "name", "fields"),
    [
        ("{subject}/{label}_{take}.csv", "ann/sit_down_2.CSV", {"subject": "ann", "label": "sit_down", "take": "2"}),
        ("{subject}_{label}_{take}.csv", "ann_sit_down_2.csv", {"subject": "ann", "label": "sit_down", "take": "2"}),
        ("{label}{take}.csv", "walk12.csv", {"label": "walk", "take": "12"}),
        ("{day}/{label} (*).*", "mon/walk (2).txt", {"day": "mon", "label": "walk"}),
        ("{the room}/{n}-{n}.csv", "hall/1-2.csv", {"the room": "hall", "n": "1"}),
        (r".\{label}\{label}-{}.csv", "walk/walk-1.csv", {"label": "walk"}),
        ("{label}/{label}-{n}.csv", "walk/wlak-1.csv", None),
        ("{label}.csv", "old/walk.csv", None),
    ],
)
def test_pattern_extracts_fields(pattern, name, fields):
    assert PathPattern(pattern).match_path(name) == fields


def test_pattern_gives_labels_and_subjects_and_lists_unmatched_files(tmp_path):
    write_clips(tmp_path, "ann/sit_1.csv", "bob/walk_1.csv", "stray.csv")
    dataset = load(Source(tmp_path, "{subject}/{label}_{take}.csv"))
    assert list_labels_and_subjects(dataset) == [("sit", "ann"), ("walk", "bob")]
    assert list(dataset.skipped_files) == ["stray.csv"]
    for pattern, message_part in {"{label}.txt": "no file matches .* 'ann/sit_1.csv'", "{label.csv": "brace"}.items():
        with pytest.raises(InputError, match=message_part):
            load(Source(tmp_path, pattern))


def test_directories_give_classes_and_subjects(tmp_path):
    dataset = load(Source(write_clips(tmp_path, "a.csv", "sit/Subject_2/a.csv", "user1/wa\u0308lk/a.csv")))
    assert list_labels_and_subjects(dataset) == [(None, None), ("sit", "Subject_2"), ("wälk", "user1")]


@pytest.mark.parametrize("pattern", [None, "{label}/{take}.csv", "{side}/{label}/{take}.csv"])
def test_train_and_test_directories_give_subsets(tmp_path, pattern):
    dataset = load(Source(write_clips(tmp_path, "test/sit/a.csv", "Train/sit/a.csv", "val/walk/a.csv"), pattern))
    subsets = dict(zip([recording.name[0] for recording in dataset.recordings], dataset.subsets[::6], strict=True))
    assert (dataset.classes, subsets) == (("sit", "walk"), {"t": TEST, "T": TRAIN, "v": TRAIN})


def test_label_precedence_is_pattern_then_column_then_directory(tmp_path):
    write_file(
        tmp_path / "directory/file.csv",
        format_table([[*row, "column"] for row in to_rows(make_clip())], [*HEADER, "label"]),
    )
    assert load(Source(tmp_path)).classes == ("column",)
    assert load(Source(tmp_path, "*/{label}.csv")).classes == ("file",)


def test_other_files_and_duplicates_are_listed_and_metadata_files_are_ignored(tmp_path):
    write_clips(tmp_path, "test/a.csv", ".git/a.csv", "__MACOSX/a.csv", "~$a.csv")
    write_file(tmp_path / "train/copy.tsv", format_table([row[:4] for row in to_rows(make_clip(0))], HEADER[:4], "\t"))
    for name, content in {"notes.txt": "Recorded on Monday", "a.png": b"\x89PNG", "empty.csv": ""}.items():
        write_file(tmp_path / name, content)
    (tmp_path / "loop").symlink_to(tmp_path)
    dataset = load(Source(tmp_path))
    assert [recording.name for recording in dataset.recordings] == ["test/a.csv"]
    assert set(dataset.skipped_files) == {"train/copy.tsv", "notes.txt", "a.png", "empty.csv"}
    assert dataset.skipped_files["train/copy.tsv"] == "has the same points as test/a.csv"


def test_corrupt_recording_fails_the_load(tmp_path):
    write_file(write_clips(tmp_path, "a.csv") / "b.csv", "frame,x,y,z\n0,1,oops,1\n")
    with pytest.raises(InputError, match=r"b\.csv: point 1 has 'oops'"):
        load(Source(tmp_path))


def test_channels_are_those_that_every_recording_has(tmp_path):
    rows = [[*row[:4], row[5]] for row in to_rows(make_clip(1))]
    write_file(write_clips(tmp_path, "a.csv") / "b.csv", format_table(rows, [*HEADER[:4], "snr"]))
    dataset = load(Source(tmp_path))
    assert dataset.channels == ("x", "y", "z", "intensity")
    assert dataset.points[0, 3] == pytest.approx(make_clip(0)[0][0, 4])


def list_factors(dataset):
    return [recording.factors for recording in dataset.recordings]


def test_other_pattern_fields_are_factors_and_are_cached(tmp_path):
    source = Source(write_clips(tmp_path / "data", "hall/ann/2m_sit.csv"), "{room}/{subject}/{distance}_{label}.csv")
    for _ in range(2):
        assert list_factors(load(source, tmp_path / "runs/cache")) == [{"room": "hall", "distance": "2m"}]


def test_unrecognized_directory_levels_are_a_factor(tmp_path):
    write_clips(tmp_path, "test/S01/sit/a.csv", "train/S02/mon/user1/sit/a.csv", "train/sit/a.csv")
    assert list_factors(load(Source(tmp_path))) == [{"folder": "S01"}, {"folder": "S02/mon"}, {}]


def test_with_a_label_column_a_directory_is_a_factor_unless_it_repeats_the_label(tmp_path):
    for seed, name in enumerate(["S01/a.csv", "S02/Sit/a.csv"]):
        write_file(
            tmp_path / name, format_table([[*row, "sit"] for row in to_rows(make_clip(seed))], [*HEADER, "label"])
        )
    assert list_factors(load(Source(tmp_path))) == [{"folder": "S01"}, {"folder": "S02"}]


def test_names_that_differ_only_in_case_are_one_subject(tmp_path):
    write_clips(tmp_path, "test/Bob/sit/a.csv", "train/ann/sit/a.csv", "train/bob/sit/a.csv")
    pattern_dataset = load(Source(tmp_path, "{subject}/{label}/*"))
    assert [recording.subject for recording in pattern_dataset.recordings] == ["Bob", "ann", "Bob"]
    assert [factors["folder"] for factors in list_factors(load(Source(tmp_path)))] == ["Bob", "ann", "Bob"]
