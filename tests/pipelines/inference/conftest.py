import shutil

import pytest

import millitune


@pytest.fixture(scope="session")
def shared_export_directory(small, tmp_path_factory):
    """An export of a probe for windows. Tests must not modify it."""
    workspace = millitune.Workspace(small, out=tmp_path_factory.mktemp("runs"))
    request = millitune.AblationRequest(folds=1, models=("probe",), stages=("none", "ds+hg+km+zone"))
    result = millitune.ablate(workspace, request)
    millitune.export(result, workspace.out, workspace.out / "model", stages="zone+ds+hg+km")
    return workspace.out / "model"


@pytest.fixture
def export_directory(shared_export_directory, tmp_path):
    return shutil.copytree(shared_export_directory, tmp_path / "model")
