"""End-to-end tests of user-defined stages and models on the command line."""

import pytest

from tests.commands import CLIPS, get_json, get_output, run_command, write_clips

PLUGIN_SOURCE = '''
import numpy as np
import millitune
from sklearn.ensemble import ExtraTreesClassifier
from limits import RADIUS, TREE_COUNT


def near(points):
    """Keeps the points near the median."""
    return np.linalg.norm(points[:, :2] - np.median(points[:, :2], axis=0), axis=1) < RADIUS


class Ceiling(millitune.Stage):
    margin = millitune.parameter(0.1, (0.0, 1.0))
    top = millitune.learned()

    def fit(self, windows, labels):
        self.top = np.percentile(windows.points[:, 2], 80)

    def keep(self, points):
        return points[:, 2] < self.top + self.margin


class Trees(ExtraTreesClassifier):
    def __init__(self):
        super().__init__(TREE_COUNT, random_state=0)
'''
ONE_FOLD = f"--folds 1 {CLIPS}"


@pytest.fixture
def directory(tmp_path):
    write_clips(tmp_path)
    (tmp_path / "mine.py").write_text(PLUGIN_SOURCE)
    (tmp_path / "limits.py").write_text("RADIUS = 0.5\nTREE_COUNT = 2")
    return tmp_path


def test_function_stage_is_ablated_reported_and_exported_and_an_edit_invalidates_its_cells(directory):
    command = f"ablate --models probe,mine:Trees --stages none,mine:near,mine:near+ds+hg {ONE_FOLD}"
    old_cells = get_json(command, directory)["cells"]
    assert [cell["stages"] for cell in old_cells[::2]] == ["none", "mine:near", "mine:near+ds+hg"]
    (directory / "limits.py").write_text("RADIUS = 0.25\nTREE_COUNT = 20")
    new_cells = get_json(command, directory)["cells"]
    assert [old == new for old, new in zip(old_cells, new_cells, strict=True)] == [True] + [False] * 5
    assert 1 > old_cells[2]["points_kept"] > new_cells[2]["points_kept"]

    report_path = directory / get_json("millitune report", directory)["files"][0]
    assert "Keeps the points near the median." in report_path.read_text()
    get_output("millitune export model --stages mine:near", directory)
    assert "--allow mine:near" in run_command("millitune predict model --data clips/s3", directory).stderr
    assert get_json("millitune predict model --data clips/s3 --allow mine:near", directory)["windows"]


@pytest.mark.parametrize("stages", ["mine:Ceiling+ds+hg", "+mine:Ceiling"])
def test_class_stage_is_tuned_by_tune_all_and_an_edit_starts_a_new_study(directory, stages):
    command = f"tune all --trials 10 --stages {stages} {CLIPS}"
    study = get_json(command, directory)
    assert len({trial["mine:Ceiling.margin"] for trial in study["history"]}) > 1
    ablation = get_json(f"ablate --models probe --stages best --folds 2 --jobs 2 {CLIPS}", directory)
    if not stages.startswith("+"):
        assert len({cell["config"]["mine:Ceiling.top"] for cell in ablation["cells"]}) == 2
        assert "mine:Ceiling" in get_output(f"millitune apply {CLIPS}", directory)

    (directory / "mine.py").write_text(PLUGIN_SOURCE.replace(", 80)", ", 60.0)"))
    new_ablation = get_json(f"ablate --models probe --stages best {ONE_FOLD}", directory)
    assert study["name"] != new_ablation["histories"][0]["study"] == get_json(command, directory)["name"]
