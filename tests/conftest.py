import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

import millitune
from pipelines.io.load import load
from tests.gestures import make_gesture_dataset

# Tests run in parallel, and threads that compete for a busy core are very slow.
os.environ.setdefault("MILLITUNE_THREADS", "1")

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def find_real_data(name):
    """Return the directory `name` below MILLITUNE_DATA, or skip the test."""
    root = os.environ.get("MILLITUNE_DATA")
    if not root or not (Path(root) / name).is_dir():
        pytest.skip(f"MILLITUNE_DATA does not name a directory that contains {name}")
    return Path(root) / name


@pytest.fixture(scope="session")
def mars_path():
    return find_real_data("MARS")


@pytest.fixture(scope="session")
def mmactivity_path():
    return find_real_data("RadHAR")


@pytest.fixture(scope="session")
def formats_path():
    return find_real_data("formats")


@pytest.fixture(scope="session")
def mars(mars_path):
    return load(millitune.Source(mars_path))


@pytest.fixture(scope="session")
def mmactivity(mmactivity_path):
    return load(millitune.Source(mmactivity_path / "Data" / "Train" / "boxing"))


@pytest.fixture(scope="session")
def mtranssee():
    return load(millitune.Source(find_real_data("mTransSee")))


@pytest.fixture
def release_directory(request, tmp_path):
    """A copy of the data, output directory and exports that the release in `request.param` wrote."""
    return shutil.copytree(find_real_data(f"stored-{request.param}"), tmp_path / "stored")


@pytest.fixture(scope="session")
def small():
    """A simulated dataset of four subjects and a few hundred windows."""
    return millitune.simulate(subjects=4, seconds=6)


@pytest.fixture
def workspace(small, tmp_path):
    return millitune.Workspace(small, out=tmp_path / "runs")


@pytest.fixture(scope="session")
def gesture_result(tmp_path_factory):
    """An ablation of synthetic gestures, and its output directory."""
    workspace = millitune.Workspace(make_gesture_dataset(), out=tmp_path_factory.mktemp("gestures"))
    return millitune.ablate(workspace, millitune.AblationRequest(("probe",), ("none",), folds=2)), workspace.out


@pytest.fixture(scope="session")
def gesture_model(gesture_result):
    result, output_directory = gesture_result
    millitune.export(result, output_directory, output_directory / "model")
    return output_directory / "model"
