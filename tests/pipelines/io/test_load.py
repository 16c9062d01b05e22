"""`load`: options, fingerprints and cache invalidation."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from pipelines.core.errors import InputError
from pipelines.data.source import Source
from pipelines.io import load as load_module
from pipelines.io.load import load
from tests.pipelines.io.clips import HEADER, format_table, load_content, make_clip, to_rows, write_file


@pytest.fixture
def source(tmp_path):
    for seed, name in enumerate(["sit/a.csv", "walk/a.csv"]):
        write_file(tmp_path / "data" / name, format_table(to_rows(make_clip(seed))))
    write_file(tmp_path / "data/notes.md", "notes")
    return Source(tmp_path / "data")


@pytest.fixture
def cache_directory(tmp_path):
    return tmp_path / "runs" / "cache"


def test_cache_hit_returns_the_same_dataset_without_parsing(source, cache_directory, monkeypatch):
    original = load(source, cache_directory)
    monkeypatch.delattr(load_module, "assemble_dataset")
    cached = load(source, cache_directory)
    np.testing.assert_equal(vars(cached), vars(original))
    assert cached.points.flags.writeable and (type(cached.classes), type(cached.channels)) == (tuple, tuple)


def edit_preserving_mtime(path):
    status = path.stat()
    write_file(path, path.read_text().replace("1", "2"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize(
    "change",
    [
        lambda data: edit_preserving_mtime(data / "sit/a.csv"),
        lambda data: write_file(data / "sit/b.csv", format_table(to_rows(make_clip(5)))),
        lambda data: (data / "sit/a.csv").unlink(),
        lambda data: (data / "sit").rename(data / "squat"),
    ],
    ids=["edit", "add", "remove", "relabel"],
)
def test_changed_recordings_replace_the_cache_entry(source, cache_directory, change):
    original = load(source, cache_directory).fingerprint
    change(source.path)
    assert original != load(source, cache_directory).fingerprint == load(source).fingerprint
    assert len(list(cache_directory.iterdir())) == 1


def test_every_option_changes_the_fingerprint(source, cache_directory):
    options = {"pattern": "{subject}/*", "columns": ("doppler=",), "fps": 20, "units": "cm", "height": 1, "tilt": 5}
    sources = [source, *(replace(source, **{name: value}) for name, value in options.items())]
    assert len({load(variant, cache_directory).fingerprint for variant in sources}) == len(set(sources)) == 7


def test_fingerprint_ignores_the_data_path_and_number_types(source, tmp_path):
    copy = shutil.copytree(source.path, tmp_path / "elsewhere", copy_function=shutil.copy)
    assert load(Source(copy, fps=10, height=1)).fingerprint == load(replace(source, fps=10.0, height=1.0)).fingerprint


@pytest.mark.parametrize(
    "corrupt", [lambda data: b"", lambda data: data[:-40], lambda data: data.replace(b"\x80\x3f", b"\x81\x3f")]
)
def test_corrupt_cache_entry_is_rebuilt(tmp_path, cache_directory, corrupt):
    source = Source(write_file(tmp_path / "a.csv", "frame,x,y,z\n0,1,1,1\n"))
    load(source, cache_directory)
    (entry_path,) = cache_directory.iterdir()
    corrupted_content = write_file(entry_path, corrupt(entry_path.read_bytes())).read_bytes()
    assert load(source, cache_directory).points.tolist() == [[1, 1, 1]]
    assert entry_path.read_bytes() != corrupted_content


def test_concurrent_loads_return_their_own_datasets(source, cache_directory):
    sources = [replace(source, fps=10 + index % 2) for index in range(12)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda variant: load(variant, cache_directory).fps, sources)) == [10, 11] * 6


def test_unwritable_cache_logs_one_warning(source, tmp_path, monkeypatch):
    warnings = []
    monkeypatch.setattr(load_module.log, "warning", lambda *args: warnings.append(args))
    assert len(load(source, write_file(tmp_path / "a file", "") / "cache").recordings) == 2
    assert len(warnings) == 1


def test_output_directories_inside_the_data_are_not_read(source):
    original = load(source, source.path / "runs/cache/data")
    write_file(source.path / "runs/cleaned.csv", format_table(to_rows(make_clip(9))))
    for cache_directory in (source.path / "runs/cache/data", source.path / "other/cache", source.path / "cache", None):
        dataset = load(source, cache_directory)
        assert (dataset.fingerprint, dataset.skipped_files) == (original.fingerprint, original.skipped_files)


def test_cache_hit_imports_no_reader_library(source, cache_directory):
    load(source, cache_directory)
    script = (
        "import sys, pathlib; from pipelines.data.source import Source; from pipelines.io.load import load;"
        "load(Source(pathlib.Path(sys.argv[1])), pathlib.Path(sys.argv[2]));"
        "print({'pyarrow', 'h5py', 'python_calamine'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, source.path, cache_directory], text=True)
    assert output.strip() == "set()"


@pytest.mark.parametrize("boresight_index", [0, 1])
def test_height_and_tilt_convert_points_to_the_world_frame(tmp_path, boresight_index):
    """A sensor at a height of 2 m is tilted 30° down, at a point on the floor that is 4 m away."""
    measured = np.zeros((2, 3))
    expected = np.zeros((2, 3))
    measured[:, 1 - boresight_index] = expected[:, 1 - boresight_index] = (-0.5, 0.5)
    measured[:, boresight_index] = 4
    expected[:, boresight_index] = 12**0.5
    dataset = load_content(tmp_path / "a.csv", format_table(to_rows([measured]), HEADER[:4]), height=2, tilt=30)
    np.testing.assert_allclose(dataset.points, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message_part"),
    [
        ({"fps": 0}, "`fps` must be"),
        ({"fps": float("nan")}, "`fps` must be"),
        ({"tilt": 120}, "`tilt` must be"),
        ({"height": -1}, "`height` must be"),
        ({"units": "yards"}, "choose from m, cm"),
        ({"encoding": "hex"}, "unknown `encoding`"),
        ({"resample": 0}, "`resample` must be"),
        ({"fps": 10}, "`fps` is an option for reading files.* add `data`"),
        ({}, "has no path: add `data`"),
    ],
)
def test_invalid_options_are_rejected(options, message_part):
    with pytest.raises(InputError, match=message_part):
        load(Source(**options))


def test_missing_path_empty_directory_and_broken_link_are_rejected(tmp_path):
    with pytest.raises(InputError, match="nowhere does not exist"):
        load(Source(tmp_path / "nowhere"))
    with pytest.raises(InputError, match="holds no recordings"):
        load(Source(tmp_path))
    (tmp_path / "a.csv").symlink_to(tmp_path / "gone")
    with pytest.raises(InputError, match=r"a\.csv is a link"):
        load(Source(tmp_path))


def test_fingerprint_equals_that_of_stored_studies(tmp_path):
    for seed, name in enumerate(["hall/subject1/sit/1.csv", "hall/subject2/walk/1.csv"]):
        rows = [[index, index / 10, seed, 2 + index / 4, point / 2] for index in range(12) for point in range(3)]
        write_file(tmp_path / name, format_table(rows, ["frame", "time", "x", "y", "z"]))
    assert load(Source(tmp_path)).fingerprint == "c5138a6637ce0666"
    source = Source(tmp_path, "{room}/{subject}/{label}/{take}.csv", fps=20, height=1)
    assert load(source).fingerprint == "07b4e3eb8032abab"
