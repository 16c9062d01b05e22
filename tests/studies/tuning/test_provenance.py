"""A config file is never scored on the recordings or the subjects that it was tuned on."""

import tomllib
from dataclasses import replace

import numpy as np
import pytest
import tomli_w

from pipelines.core.errors import InputError
from pipelines.data.arrays import from_arrays
from pipelines.data.source import Source
from studies.ablation.plan import AblationRequest
from studies.ablation.runner import run_ablation
from studies.tuning import TuneRequest
from studies.tuning.executor import run_study
from studies.tuning.provenance import compute_content_digests
from studies.workspace import Workspace
from tests.commands import write_clips

PATTERN = "{subject}/{label}_{take}.csv"
REQUEST = TuneRequest(trials=1, stress=())


@pytest.fixture
def workspace(tmp_path):
    write_clips(tmp_path)
    return Workspace(Source(tmp_path / "clips", PATTERN), out=tmp_path / "runs")


def ablate_with_config(workspace, path, folds="all"):
    return run_ablation(workspace, AblationRequest(("probe",), ("none",), folds=folds, config=str(path)))


def test_other_recordings_of_a_tuned_subject_are_rejected(workspace):
    path = run_study(replace(workspace, only={"take": ["0", "1"]}), "dbscan", REQUEST).config
    other_takes = replace(workspace, only={"take": ["2", "3"]})
    assert not any("tuned on" in warning for warning in ablate_with_config(other_takes, path, folds=1).warnings)
    with pytest.raises(InputError, match="was tuned on recordings of the subject s2, which fold 1 tests"):
        ablate_with_config(other_takes, path)
    # This split holds out no subject, so the model itself trains on all of them.
    assert ablate_with_config(replace(other_takes, split="take"), path).cells


@pytest.mark.parametrize("options", [{"units": "ft"}, {"height": 1.5, "tilt": 20}])
def test_tuned_recordings_are_recognized_in_other_coordinates(workspace, options):
    path = run_study(workspace, "dbscan", REQUEST).config
    converted = replace(workspace, data=replace(workspace.data, **options))
    assert ablate_with_config(converted, path, folds=1).cells
    with pytest.raises(InputError, match=r"was tuned on s2/.*fold 1 tests"):
        ablate_with_config(converted, path)


def test_equal_subject_names_in_other_data_give_only_a_warning(workspace):
    path = run_study(workspace, "dbscan", REQUEST).config
    recordings = np.random.default_rng(1).normal(2, 0.3, (6, 30, 10, 3))
    dataset = from_arrays(recordings, labels=["up", "down"] * 3, subjects=["s1", "s1", "s2", "s2", "s9", "s9"])
    result = ablate_with_config(replace(workspace, data=dataset), path)
    assert any("names of test subjects here (s2, s1)" in warning for warning in result.warnings)


def test_config_of_format_3_is_checked_by_its_recording_digests(workspace, tmp_path):
    first_takes = replace(workspace, only={"take": ["0", "1"]})
    table = tomllib.loads(run_study(first_takes, "dbscan", REQUEST).config.read_text())
    del table["tuned"]["subjects"], table["tuned"]["contents"]
    path = tmp_path / "old.toml"
    path.write_text(tomli_w.dumps(table | {"format": 3}))
    assert ablate_with_config(replace(workspace, only={"take": ["2", "3"]}), path).cells
    with pytest.raises(InputError, match="was tuned on s2/"):
        ablate_with_config(workspace, path)


def test_content_digests_are_distinct_and_invariant_to_similarity_transforms():
    # Coordinates on a coarse grid, as a radar quantizes them, give many equal distances.
    recordings = np.random.default_rng(0).integers(1, 12, (200, 20, 10, 3)) * 0.05
    rotation, _ = np.linalg.qr(np.random.default_rng(1).normal(size=(3, 3)))
    digests = compute_content_digests(from_arrays(recordings))
    assert len(set(digests)) == 200
    assert compute_content_digests(from_arrays(0.3048 * recordings @ rotation + 1.5)) == digests
