"""What a released format holds must open in every later release. Add files to tests/stored, and never change one.

Network weights there were rounded to keep the files small. Their stored scores are from before the rounding.
"""

import json
import tarfile
import tomllib
from pathlib import Path

import numpy as np
import optuna
import pytest

import millitune
from pipelines.config_file import ConfigFile
from pipelines.core.files import flatten_dict
from pipelines.core.ragged import Windows
from pipelines.io.load import load
from studies.partition import ALL_DATA
from studies.report.write import write_report
from tests.commands import get_json, get_output

STORED_DIRECTORY = Path(__file__).parent / "stored"
FORMAT_1 = STORED_DIRECTORY / "format-1"
BEST_ROW_REQUEST = millitune.AblationRequest(("probe",), ("best",), folds=1)


def extract_archive(format_number, directory):
    with tarfile.open(STORED_DIRECTORY / f"format-{format_number}" / "folder.tar.xz") as archive:
        archive.extractall(directory)


def read_trials(directory):
    url = f"sqlite:///{directory}/runs/studies.db"
    studies = (optuna.load_study(study_name=name, storage=url) for name in optuna.get_all_study_names(url))
    return {study.study_name: [(trial.params, trial.values) for trial in study.trials] for study in studies}


def read_fold_trials(directory):
    """Omit the studies on all the data, which no release before format 4 ran."""
    return {name: trials for name, trials in read_trials(directory).items() if f"fold {ALL_DATA}," not in name}


def load_only_result(directory):
    (path,) = directory.glob("runs/ablations/*.json")
    return millitune.load_result(path)


def predict_document(export_directory, data_path):
    recognizer = millitune.Recognizer.load(export_directory)
    return millitune.predict(recognizer, load(recognizer.configure_source(millitune.Source(data_path)))).to_document()


def assert_format_1_directory_opens(directory, predictions_by_export, predicted_data):
    """Check a directory with data/, runs/, and exports beside the files of their predictions."""
    trials_before = read_trials(directory)
    (config_path,) = directory.glob("runs/configs/*fold0.toml")
    stored_config = tomllib.loads(config_path.read_text())
    assert "report.html" in get_output("millitune report", directory)
    get_output("millitune export again", directory)
    for export_name, file_name in predictions_by_export.items():
        actual = get_json(f"millitune predict {export_name} --data {predicted_data}", directory)["windows"]
        expected = json.loads((directory / file_name).read_text())["windows"]
        assert [(window["label"], window["confidence"]) for window in actual] == [
            (window["label"], pytest.approx(window["confidence"], abs=1e-4)) for window in expected
        ]

    data_options = "--data data --samples windows"
    cells = get_json(f"ablate --models probe --stages ds+hg+km,best --folds 2 {data_options}", directory)["cells"]
    for cell, table in zip(cells, (stored_config, stored_config["best"]), strict=False):
        assert cell["config"].items() <= (flatten_dict(table) | {"select.centring": 0, "static.spare": 0.5}).items()
    assert set(cells[1]["combination"].split("+")) == set(stored_config["stages"].split("+"))
    get_output(f"tune gate --trials 3 {data_options}", directory)
    new_config = tomllib.loads(config_path.read_text())
    assert flatten_dict(stored_config["best"]).items() <= flatten_dict(new_config["best"]).items()
    assert not any(table.get("by_hand") for table in (new_config["recipe"], *new_config["recipe"]["steps"]))
    assert trials_before.items() <= read_trials(directory).items()


def test_format_1_config_survives_a_round_trip(tmp_path):
    config_file = ConfigFile.read(FORMAT_1 / "config.toml")
    assert [step.study for step in config_file.recipe.steps] == ["dbscan", "all"]
    config_file.write(tmp_path / "copy.toml")
    assert ConfigFile.read(tmp_path / "copy.toml") == config_file
    assert config_file.best != config_file.config


def test_format_1_result_gives_a_report(tmp_path):
    result = millitune.load_result(FORMAT_1 / "result.json")
    assert [cell.stages for cell in result.cells] == ["none", "none", "best", "best"]
    assert result.data.name in write_report(result, tmp_path)[0].read_text()


@pytest.mark.parametrize("model", ["probe", "temporal"])
def test_format_1_export_gives_the_stored_probabilities(model):
    with np.load(FORMAT_1 / "windows.npz") as arrays:
        windows = Windows(**arrays, channels=("x", "y", "z", "doppler", "intensity"))
    expected = json.loads((FORMAT_1 / "probabilities.json").read_text())[model]
    actual = millitune.Recognizer.load(FORMAT_1 / model).predict_probabilities(windows)
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_format_1_output_directory_opens(tmp_path):
    extract_archive(1, tmp_path)
    assert_format_1_directory_opens(tmp_path, {"km-model": "km.json", "best-model": "best.json"}, "data/subject3")


def test_format_2_output_directory_opens(tmp_path):
    """Its clips have a stationary point within the body, which `static` dropped in that format."""
    extract_archive(2, tmp_path)
    trials_before = read_trials(tmp_path)
    assert "never answers unknown" in get_output("millitune export again --stages static", tmp_path)
    for export_name, name in {"static-model": "static", "best-model": "best", "again": "static"}.items():
        actual = predict_document(tmp_path / export_name, tmp_path / "data" / "subject3")["windows"]
        expected = json.loads((tmp_path / f"{name}.json").read_text())["windows"]
        assert actual == [pytest.approx(window) for window in expected]

    stored_result = load_only_result(tmp_path)
    new_result = millitune.ablate(millitune.Workspace(tmp_path / "data", out=tmp_path / "runs"), BEST_ROW_REQUEST)
    assert new_result.cells[0].config | {"static.spare": 0} == stored_result.cells[1].config | {"static.spare": 0}
    assert new_result.folds[0].tuned_combinations == stored_result.folds[0].tuned_combinations
    # No study is run again, which would replace the user's values.
    trials_after = read_fold_trials(tmp_path)
    assert trials_before == {name: trials[: len(trials_before.get(name, ()))] for name, trials in trials_after.items()}


def test_format_3_output_directory_opens(tmp_path):
    """Its export has an open-set detector, and a network that runs from its ONNX graph."""
    extract_archive(3, tmp_path)
    actual = predict_document(tmp_path / "network", tmp_path / "data" / "subject2")
    expected = json.loads((tmp_path / "network.json").read_text())
    for key in ("windows", "events"):
        assert actual[key] == [pytest.approx(entry, abs=1e-3) for entry in expected[key]]

    trials_before = read_trials(tmp_path)
    stored_result = load_only_result(tmp_path)
    (rules_path,) = tmp_path.glob("runs/configs/events-*")
    recognizer = millitune.export(stored_result, tmp_path / "runs", tmp_path / "again")
    assert recognizer.detector
    assert recognizer.rules.get_values().items() <= flatten_dict(tomllib.loads(rules_path.read_text())).items()
    new_result = millitune.ablate(millitune.Workspace(tmp_path / "data", out=tmp_path / "runs"), BEST_ROW_REQUEST)
    assert new_result.cells[0].config == stored_result.cells[0].config
    assert read_fold_trials(tmp_path).keys() == trials_before.keys()


@pytest.mark.parametrize("release_directory", ["338a8d6"], indirect=True)
def test_output_directory_of_release_0_1_0_opens(release_directory):
    predictions_by_export = {f"{model}-model": f"{model}.json" for model in ("probe", "temporal")}
    assert_format_1_directory_opens(release_directory, predictions_by_export, "data/subject4")


@pytest.mark.parametrize("release_directory", ["a838afd"], indirect=True)
def test_output_directory_of_release_0_3_1_resumes_without_new_trials(release_directory):
    trials_before = read_trials(release_directory)
    assert "report.html" in get_output("millitune report", release_directory)
    for model in ("probe", "temporal"):
        actual = get_json(f"millitune predict {model}-model --data data/subject4", release_directory)
        expected = json.loads((release_directory / f"{model}.json").read_text())
        for key in ("windows", "events"):
            assert actual[key] == [pytest.approx(entry, abs=1e-4) for entry in expected[key]]
    assert get_json("millitune export again --model probe", release_directory)["model"] == "probe"

    ablation = json.loads((release_directory / "ablation.json").read_text())
    *tune_commands, ablate_command = ablation["commands"]
    for command in tune_commands:
        get_output(command, release_directory)
    cells = json.loads(get_output(ablate_command, release_directory))["cells"]
    for cell, stored_cell in zip(cells, ablation["cells"], strict=True):
        assert stored_cell.items() <= cell.items()
    assert read_fold_trials(release_directory) == trials_before
