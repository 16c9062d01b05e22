"""The stored format of a dataset, and the key of a cache entry."""

import json
import os
import sys
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest

from pipelines.data.dataset import Dataset, RecordingInfo
from pipelines.data.source import Source, SourceDefaults
from pipelines.io import cache, cache_key
from pipelines.io.cache_key import ParsedDataKey
from pipelines.io.load import load
from tests.pipelines.io.clips import format_table, make_clip, require_real_data, to_rows, write_file

STORED_ARRAYS = {
    "points": np.array([[1, 2, 3], [4, 5, 6]], np.float32),
    "offsets": np.array([0, 1, 2]),
    "frame_numbers": np.array([7, 8]),
    "times": np.array([0, 0.1]),
    "breaks": np.array([True, False]),
    "labels": np.array([0, -1], np.int32),
    "recording_offsets": np.array([0, 2]),
    "sides": np.array([0, 1], np.int8),
    "keypoints": np.ones((2, 1, 3), np.float32),
    "origins": np.array([2, 3], np.int8),
}
RELEASE_0_3_METADATA = {
    "name": "data",
    "fingerprint": "0123456789abcdef",
    "channels": ["x", "y", "z"],
    "classes": ["sit"],
    "recordings": [["sit/1.csv", "ann", "fedcba9876543210", {"room": "hall"}]],
    "fps": 10.0,
    "window": 50,
    "stride": 5,
    "simulated": True,
    "pause": 2,
    "sensor": {"units": "m", "height": 1, "tilt": 0.0, "ahead": "y", "fps": None, "columns": []},
    "left_out": {"notes.txt": "is empty"},
    "arrays": list(STORED_ARRAYS),
}
NON_DEFAULT_SOURCE = Source(
    path=Path("other"),
    pattern="{label}.csv",
    columns=("z=",),
    fps=20,
    units="cm",
    height=1,
    tilt=5,
    resample=5,
    encoding="cp1252",
    reader="json:loads",
    labels=Path(__file__),
    pause=2,
    boresight_axis="x",
    defaults=SourceDefaults(units="mm"),
)


def write_archive(path, metadata=RELEASE_0_3_METADATA, arrays=STORED_ARRAYS):
    np.savez(path, fields=np.frombuffer(json.dumps(metadata).encode(), np.uint8), **arrays)
    return path


def compute_key_digest(source):
    return ParsedDataKey.from_source(source, []).digest


def test_release_0_3_archive_sets_every_dataset_field(tmp_path):
    dataset = cache.read(write_archive(tmp_path / "old.npz"))
    assert dataset.recordings == (RecordingInfo("sit/1.csv", "ann", "fedcba9876543210", {"room": "hall"}),)
    assert (dataset.channels, dataset.classes) == (("x", "y", "z"), ("sit",))
    assert (dataset.subsets.tolist(), dataset.skipped_files) == ([0, 1], {"notes.txt": "is empty"})
    # This fails for a field that is added to Dataset and not to the stored format.
    for field in fields(Dataset):
        assert getattr(dataset, field.name) is not field.default, field.name


def test_save_keeps_the_stored_names_values_and_number_types(tmp_path):
    cache.save(tmp_path / "new.npz", cache.read(write_archive(tmp_path / "old.npz")))
    with np.load(tmp_path / "new.npz") as archive:
        arrays = dict(archive)
    assert arrays.pop("fields").tobytes().decode() == json.dumps({"format": 1} | RELEASE_0_3_METADATA)
    assert arrays.keys() == STORED_ARRAYS.keys()
    for name, expected in STORED_ARRAYS.items():
        np.testing.assert_array_equal(arrays[name], expected, strict=True)


def test_dataset_stored_by_release_0_3_equals_its_source_files():
    directory = require_real_data("stored-a838afd")
    (path,) = directory.glob("runs/datasets/*.npz")
    np.testing.assert_equal(vars(cache.read(path)), vars(load(Source(directory / "data"))))


@pytest.mark.parametrize(
    ("overrides", "missing_array"),
    [({"format": 2}, None), ({"classes": 3}, None), ({}, "times"), ({"arrays": []}, None)],
    ids=["later format", "wrong type", "lost optional array", "no required array"],
)
def test_read_returns_none_for_an_invalid_archive(tmp_path, overrides, missing_array):
    arrays = {name: array for name, array in STORED_ARRAYS.items() if name != missing_array}
    assert cache.read(write_archive(tmp_path / "a.npz", RELEASE_0_3_METADATA | overrides, arrays)) is None


def test_numpy_scalar_options_are_cached(tmp_path):
    path = write_file(tmp_path / "a.csv", format_table(to_rows(make_clip())))
    load(Source(path, fps=np.float64(10), height=np.float32(1)), tmp_path / "runs/cache")
    (entry_path,) = (tmp_path / "runs/cache").iterdir()
    assert cache.read(entry_path).sensor["height"] == 1


@pytest.mark.skipif(sys.platform != "linux", reason="other systems require file names to be valid Unicode")
def test_non_utf8_file_name_is_cached(tmp_path):
    name = os.fsdecode(b"caf\xe9.csv")
    load(Source(write_file(tmp_path / name, format_table(to_rows(make_clip())))), tmp_path / "runs/cache")
    (entry_path,) = (tmp_path / "runs/cache").iterdir()
    assert cache.read(entry_path).recordings[0].name == name


@pytest.mark.parametrize("option", [field.name for field in fields(Source)])
def test_key_changes_with_every_source_option(option):
    source = Source(Path("data"))
    assert compute_key_digest(source) == compute_key_digest(Source(Path("data")))
    changed_source = replace(source, **{option: getattr(NON_DEFAULT_SOURCE, option)})
    assert compute_key_digest(source) != compute_key_digest(changed_source)


@pytest.mark.parametrize("module", ["io/readers/ti/uart.py", "data/assemble.py", "core/ragged.py"])
def test_key_changes_with_the_parsing_code(tmp_path, monkeypatch, module):
    assert (cache_key.PIPELINES_DIRECTORY / module).is_file()
    monkeypatch.setattr(cache_key, "PIPELINES_DIRECTORY", tmp_path)
    write_file(tmp_path / module, "")
    original_digest = compute_key_digest(Source(Path("data")))
    write_file(tmp_path / module, "# edited")
    assert compute_key_digest(Source(Path("data"))) != original_digest
