import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from pipelines.core.errors import InputError
from pipelines.core.files import write_text
from pipelines.inference.export_format import EXPORT_FORMAT
from pipelines.inference.recognizer import Recognizer

FORMAT_1_EXPORT = Path(__file__).parents[2] / "stored" / "format-1" / "probe"


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def update_manifest(directory, **values):
    path = directory / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


def assert_replaced_only_with_force(recognizer, directory, expected_reason):
    original_files = read_files(directory)
    with pytest.raises(InputError, match=f"{expected_reason}.*`force`"):
        recognizer.save(directory)
    assert read_files(directory) == original_files
    recognizer.save(directory, force=True)
    recognizer.save(directory.with_name("reference"))
    assert read_files(directory) == read_files(directory.with_name("reference"))


def test_load_and_save_reproduce_the_files(export_directory, tmp_path):
    Recognizer.load(export_directory).save(tmp_path / "copy")
    assert read_files(tmp_path / "copy") == read_files(export_directory)


def test_loading_never_runs_code(export_directory):
    model = json.loads((export_directory / "model.json").read_text())["model"]
    update_manifest(export_directory, model=model | {"name": "this:s"})
    with pytest.raises(InputError, match="never loads code"):
        Recognizer.load(export_directory)
    update_manifest(export_directory, model=model)
    np.savez(export_directory / "weights.npz", weights=np.array([print], object))
    with pytest.raises(InputError, match="allow_pickle"):
        Recognizer.load(export_directory)


@pytest.mark.parametrize(
    ("values", "expected_message"),
    [({"stride": 0}, "stride"), ({"fps": "fast"}, "fps"), ({"format": EXPORT_FORMAT + 1}, "upgrade millitune")],
)
def test_invalid_manifest_value_is_named(export_directory, values, expected_message):
    update_manifest(export_directory, **values)
    with pytest.raises(InputError, match=expected_message):
        Recognizer.load(export_directory)


@pytest.mark.parametrize("force", [False, True])
def test_directory_of_other_files_is_never_written(export_directory, tmp_path, force):
    with pytest.raises(InputError, match="holds other files"):
        Recognizer.load(export_directory).save(tmp_path, force)


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize("manifest", ['{"format": "layers-model"}', "[]", "not JSON"])
def test_model_of_another_tool_is_never_replaced(export_directory, tmp_path, manifest, force):
    contents = {"model.json": manifest, "config.toml": "mine = true"}
    for name, text in contents.items():
        write_text(tmp_path / "foreign" / name, text)
    with pytest.raises(InputError, match="holds other files"):
        Recognizer.load(export_directory).save(tmp_path / "foreign", force)
    assert {path.name: path.read_text() for path in (tmp_path / "foreign").iterdir()} == contents


def test_unmodified_export_of_the_same_data_is_replaced(export_directory):
    (export_directory / "notes.txt").write_text("deployed")
    Recognizer.load(export_directory).with_rules({"events.hold": 2}).save(export_directory)
    assert Recognizer.load(export_directory).rules.hold == 2
    assert (export_directory / "notes.txt").read_text() == "deployed"


def test_edited_config_loads_and_is_replaced_only_with_force(export_directory):
    recognizer = Recognizer.load(export_directory)
    path = export_directory / "config.toml"
    path.write_text(path.read_text().replace("hold = 0.5", "hold = 2.0"))
    assert Recognizer.load(export_directory).rules.hold == 2
    assert_replaced_only_with_force(recognizer, export_directory, "config.toml was modified")


def test_edited_manifest_loads_and_is_replaced_only_with_force(export_directory):
    recognizer = Recognizer.load(export_directory)
    update_manifest(export_directory, least_activity=7.0)
    assert Recognizer.load(export_directory).min_activity == 7
    assert_replaced_only_with_force(recognizer, export_directory, "model.json was modified")


def test_export_of_other_data_is_replaced_only_with_force(export_directory):
    recognizer = replace(Recognizer.load(export_directory), data_fingerprint="other")
    assert_replaced_only_with_force(recognizer, export_directory, "of other data")


def test_export_of_an_earlier_format_is_replaced_only_with_force(tmp_path):
    directory = shutil.copytree(FORMAT_1_EXPORT, tmp_path / "model")
    assert_replaced_only_with_force(Recognizer.load(directory), directory, "of format 1")


@pytest.mark.parametrize("name", ["model.json", "weights.npz"])
def test_remedy_for_a_truncated_file_works(export_directory, name):
    recognizer = Recognizer.load(export_directory)
    path = export_directory / name
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match="Export it again with `force`"):
        Recognizer.load(export_directory)
    assert_replaced_only_with_force(recognizer, export_directory, name)
