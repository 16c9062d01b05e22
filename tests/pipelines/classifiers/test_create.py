import subprocess
import sys

import numpy as np
import pytest

from pipelines.classifiers import build, create_classifier
from pipelines.classifiers.base import ModelSpec, TrainingData
from pipelines.core.errors import InputError

USER_MODULE_SOURCE = """
import torch

class Net(torch.nn.Module):
    def __init__(self, classes, channels):
        super().__init__()
        self.point = torch.nn.Sequential(torch.nn.Linear(channels, 32), torch.nn.ReLU(), torch.nn.Linear(32, classes))

    def forward(self, clouds):
        return self.point(clouds).amax(dim=1)

instance = Net(2, 3)
"""


@pytest.fixture
def user_modules(tmp_path, monkeypatch):
    (tmp_path / "my_networks.py").write_text(USER_MODULE_SOURCE)
    (tmp_path / "my_typo.py").write_text("class")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [directory for directory in sys.path if directory])


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (ModelSpec("resnet", 2), "unknown model 'resnet': choose from dgcnn, .*temporal"),
        (ModelSpec("dgcnn", 2, size="huge"), "small, paper"),
        (ModelSpec("dgcnn", 2, recipe="slow"), "quick, long"),
        (ModelSpec("dgcnn", 2, epochs=0), "1 or more, not 0"),
        (ModelSpec("no_such_module:Net", 2), "cannot import .*No module named"),
        (ModelSpec("my_networks:Nett", 2), "cannot import .*Nett"),
        (ModelSpec("my_typo:Net", 2), "cannot import .*SyntaxError"),
        (ModelSpec("my_networks:instance", 2), "name its class"),
        (ModelSpec("pathlib:Path", 2), "is not a model"),
        (ModelSpec("torch.nn:Linear", 2), "`classes` and `channels`"),
        (ModelSpec("sklearn.ensemble:VotingClassifier", 2), "no arguments"),
    ],
)
def test_invalid_spec_is_rejected_with_its_cause(spec, message, user_modules):
    with pytest.raises(InputError, match=message):
        create_classifier(spec)


def test_build_rejects_the_probe():
    with pytest.raises(InputError, match="unknown network 'probe'"):
        build("probe", classes=2)


@pytest.mark.parametrize("name", ["my_networks:Net", "sklearn.ensemble:ExtraTreesClassifier", "sklearn.svm:LinearSVC"])
def test_user_model_learns_and_predicts_a_column_for_every_class(name, arm_poses, user_modules):
    windows, poses = arm_poses
    labels = 2 * poses
    model = create_classifier(ModelSpec(name, classes=6))
    inputs = model.encode(windows)
    training = TrainingData(inputs[:45], labels[:45], np.arange(30), np.arange(30, 45))
    assert model.estimate_seconds(training, 1000)[0] > 0
    model.fit(training)
    probabilities = model.predict_proba(inputs[45:])
    assert probabilities.shape == (15, 6)
    assert np.mean(probabilities.argmax(axis=1) == labels[45:]) > 0.9
    assert (model.get_state() is None) == name.startswith("sklearn")


def test_probe_and_estimators_do_not_import_torch():
    script = """
import sys
from pipelines.classifiers import ModelSpec, create_classifier
create_classifier(ModelSpec("probe", 2))
create_classifier(ModelSpec("sklearn.svm:SVC", 2))
assert "torch" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
