import json
import os
import shutil
import tarfile
from pathlib import Path

import pytest

from pipelines.core.errors import InputError
from studies.ablation.origin import restore_fold
from studies.ablation.result import RESULT_FORMAT
from studies.ablation.result_store import find_latest_result, get_result_path, load_result, save_result
from studies.ablation.statistics.summary import build_document
from tests.studies.synthetic_results import make_result, replace_data

STORED = Path(__file__).parents[2] / "stored"
KEYS_NOT_IN_DOCUMENT = {"format", "provenance", "families", "by", "origin"}


def extract_stored_result(version, directory):
    with tarfile.open(STORED / f"format-{version}" / "folder.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return find_latest_result(directory / "runs")


@pytest.mark.parametrize("version", [1, 2, 3])
def test_earlier_formats_open_with_every_stored_value(version, tmp_path):
    path = extract_stored_result(version, tmp_path)
    stored = json.loads(path.read_bytes())
    result = load_result(path)
    document = build_document(result)
    for key in stored.keys() - KEYS_NOT_IN_DOCUMENT - {"cells"}:
        assert document[key] == stored[key], key
    assert [cell.counts for cell in result.cells] == [cell["counts"] for cell in stored["cells"]]
    assert [cell.accuracy for cell in result.cells] == [cell["accuracy"] for cell in stored["cells"]]
    assert result.data.duplicate_groups == stored.get("families", [])
    save_result(result, path)
    assert load_result(path) == result


def test_dataset_copy_of_format_3_is_restored(tmp_path):
    result = load_result(extract_stored_result(3, tmp_path))
    shutil.rmtree(tmp_path / "data")
    assert len(restore_fold(result, 0, tmp_path / "runs").fold.test) == result.cells[0].test_windows


@pytest.mark.parametrize("content", ["", "[]", '{"format": 3}', '{"format": 4, "cells": 1}', '{"format": "x"}'])
def test_damaged_result_is_rejected_and_does_not_prevent_saving(content, tmp_path):
    (tmp_path / "result.json").write_text(content)
    with pytest.raises(InputError, match="is not an ablation result"):
        load_result(tmp_path / "result.json")
    save_result(make_result({"none": 0}), tmp_path / "other.json")


def test_later_format_is_rejected(tmp_path):
    (tmp_path / "result.json").write_text(json.dumps({"format": RESULT_FORMAT + 1}))
    with pytest.raises(InputError, match="upgrade millitune"):
        load_result(tmp_path / "result.json")


@pytest.mark.parametrize("names", ["ab", "ba", "aba"])
def test_latest_result_does_not_depend_on_modification_times(names, tmp_path):
    for index, name in enumerate(names):
        path = get_result_path(tmp_path, name, "0")
        # A file name that is not UTF-8 is decoded to surrogates.
        save_result(replace_data(make_result({"none": 0}), name=f"{name}\udce9"), path)
        os.utime(path, (1000 - index, 1000 - index))
    assert load_result(find_latest_result(tmp_path)).data.name == f"{names[-1]}\udce9"
