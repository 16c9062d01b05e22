import shutil
import sys
from dataclasses import fields, replace

import numpy as np
import pytest

from pipelines.core.errors import InputError
from pipelines.data.source import Source
from studies.ablation.origin import restore_fold
from studies.ablation.plan import AblationRequest
from studies.ablation.result_store import find_latest_result, load_result
from studies.ablation.runner import run_ablation
from studies.workspace import Workspace

REQUEST = AblationRequest(models=("probe",), stages=("none",), folds=1)
PATTERN = "{subject}/{label}.csv"
FPS = 10


@pytest.fixture
def project(tmp_path):
    """A directory whose recordings each have four repetitions, with 1 s or 3 s of empty frames between them."""
    rng = np.random.default_rng(0)
    frames = np.arange(82).repeat(5)
    is_empty = ~np.isin(frames, [np.arange(start, start + 8) for start in (0, 18, 56, 74)])
    for subject in ("ann", "bob", "cy", "di"):
        (tmp_path / "project" / "data" / subject).mkdir(parents=True)
        for height, label in enumerate(("low", "mid", "high")):
            points = rng.normal([0, 2, height / 2], 0.1, (len(frames), 3))
            points[is_empty] = np.nan
            path = tmp_path / "project" / "data" / subject / f"{label}.csv"
            np.savetxt(path, np.column_stack([frames, points]), "%g", ",", header="frame,x,y,z", comments="")
    return tmp_path / "project"


def make_workspace(project, **source_options):
    return Workspace(Source(project / "data", PATTERN, fps=FPS, **source_options), out=project / "runs")


def restore_latest(output_directory):
    return restore_fold(load_result(find_latest_result(output_directory)), 0, output_directory)


def test_files_are_read_again_with_every_option_and_are_not_copied(project):
    options = {"columns": ("x=x",), "units": "m", "height": 1, "tilt": 5, "resample": 10, "encoding": "ascii"}
    workspace = replace(
        make_workspace(project, pause=2, boresight_axis="y", **options),
        only={"subject": ["ann", "bob", "cy"]},
        skip={"subject": "cy"},
        rename={"mid": "low"},
        test={"subject": "bob"},
        window=6,
        stride=2,
    )
    run_ablation(workspace, REQUEST)
    restored = restore_latest(workspace.out)
    assert restored.workspace.data == workspace.data
    assert restored.fold.training_set.digest == workspace.partition.folds[0].training_set.digest
    assert restored.fold.test_set.digest == workspace.partition.folds[0].test_set.digest
    assert not (workspace.out / "datasets").exists()


def test_stored_source_has_every_field_of_source(project):
    source = run_ablation(make_workspace(project), REQUEST).data.origin.source
    assert len(source.__struct_fields__) == len(fields(Source)) - 1 + len(fields(Source().defaults))


@pytest.mark.parametrize("is_in_memory", [False, True])
def test_each_ablation_restores_the_samples_of_its_pause(project, is_in_memory):
    workspaces = [make_workspace(project, pause=pause) for pause in (0.5, 2)]
    assert workspaces[0].dataset.fingerprint == workspaces[1].dataset.fingerprint
    if is_in_memory:
        workspaces = [replace(workspace, data=workspace.dataset) for workspace in workspaces]
    results = [run_ablation(workspace, REQUEST) for workspace in workspaces]
    assert [len(restore_fold(result, 0, project / "runs").workspace.samples) for result in results] == [48, 24]


def test_data_that_moved_with_the_output_directory_is_found(project, tmp_path):
    run_ablation(make_workspace(project), REQUEST)
    project.rename(tmp_path / "moved")
    assert restore_latest(tmp_path / "moved" / "runs").workspace.path == tmp_path / "moved" / "data"


def test_changed_data_is_rejected(project):
    run_ablation(make_workspace(project), REQUEST)
    (project / "data" / "bob" / "low.csv").unlink()
    with pytest.raises(InputError, match="has changed since the ablation"):
        restore_latest(project / "runs")


def test_deleted_data_is_rejected(project):
    run_ablation(make_workspace(project), REQUEST)
    shutil.rmtree(project / "data")
    with pytest.raises(InputError, match="no longer exists"):
        restore_latest(project / "runs")


def test_missing_copy_of_in_memory_data_is_rejected(workspace):
    run_ablation(workspace, REQUEST)
    shutil.rmtree(workspace.out / "datasets")
    with pytest.raises(InputError, match="missing or damaged"):
        restore_latest(workspace.out)


@pytest.mark.parametrize(
    ("name", "message"), [("outside:read", "give `allow` outside:read"), ("outside.read", "cannot")]
)
def test_stored_reader_outside_the_working_directory_is_not_imported(project, monkeypatch, name, message):
    run_ablation(make_workspace(project), REQUEST)
    path = find_latest_result(project / "runs")
    path.write_text(path.read_text().replace('"reader": null', f'"reader": "{name}"'))
    (project / "outside.py").write_text("def read(path): ...")
    monkeypatch.syspath_prepend(project)
    with pytest.raises(InputError, match=message):
        restore_latest(project / "runs")
    assert "outside" not in sys.modules
