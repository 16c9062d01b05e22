"""Whenever a result changes, so does its key. One input is changed at a time."""

import sys
from dataclasses import dataclass, field, replace
from functools import cache, partial
from types import ModuleType

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import millitune
from pipelines.config import PARAMETERS, PipelineConfig
from studies.ablation.cells import CellEvaluator
from studies.ablation.plan import AblationPlan
from studies.partition import FoldId
from studies.tuning.runner import StudyRunner
from studies.tuning.specs import STUDIES

ALL_STAGES = "edited:near+outliers+background+static+crop+thin+ds+hg+km+zone+rivals"
STUDY_NAMES = ["all", "segments", "kalman", "gate"]


@dataclass(frozen=True)
class Inputs:
    stages: str
    data: int = 0
    """The simulator's seed."""
    source: millitune.Source | None = None
    """Files to read in place of the simulated data."""
    selection: dict = field(default_factory=dict)
    window: int = 20
    stride: int = 10
    split: str = "subject"
    fold: int = 0
    seed: int = 0
    features: tuple = ("x", "y", "z")
    stress: tuple = ("bystander",)
    code: float = 3.0
    """A constant in the source of the user's stage."""
    fixed: dict = field(default_factory=dict)


INPUT_CHANGES = {
    "data": 1,
    "window": 16,
    "stride": 7,
    "split": "recording",
    "fold": 1,
    "seed": 1,
    "code": 2.5,
    "features": ("x", "y", "z", "doppler"),
    "stress": ("ghosts",),
    "stages": "static+ds+km",
}
SOURCE_CHANGES = {
    "columns": ("x=y", "y=x"),
    "fps": 20,
    "height": 1.0,
    "pattern": "{subject}/{take}_{label}.csv",
    "pause": 2.0,
    "resample": 5,
    "tilt": 20.0,
    "units": "ft",
}
SELECTION_CHANGES = {"only": {"take": ["0"]}, "skip": {"take": ["0"]}, "rename": {"wave": "greeting"}}


def sample_other_value(name):
    parameter = PARAMETERS[name]
    values = parameter.choices[1:] if parameter.choices else parameter.search or (0.01, 0.9)
    return st.sampled_from(values).map(lambda value: {"fixed": {name: value}})


input_changes = st.sampled_from([{name: value} for name, value in INPUT_CHANGES.items()])
parameter_changes = st.sampled_from(sorted(PARAMETERS.keys() - {"background.cubes"})).flatmap(sample_other_value)
combinations = st.sampled_from(["km", "hg+km", "ds+km", "crop+km", "edited:near+km", ALL_STAGES])


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Recordings with a gap of one second, which `pause` decides about."""
    directory = tmp_path_factory.mktemp("recordings")
    random = np.random.default_rng(0)
    frame_numbers = np.repeat(np.r_[0:45, 55:100], 10)
    for subject in ("s1", "s2", "s3"):
        (directory / subject).mkdir()
        for label, spread in {"wave": (0.25, 0.2, 0.2), "jump": (0.2, 0.2, 0.25)}.items():
            for take in range(2):
                rows = np.c_[frame_numbers, random.normal((0, 2, 1), spread, (len(frame_numbers), 3))]
                np.savetxt(
                    directory / subject / f"{label}_{take}.csv", rows, "%.4g", ",", header="frame,x,y,z", comments=""
                )
    return millitune.Source(directory, "{subject}/{label}_{take}.csv", fps=10)


def create_workspace(inputs, directory):
    """Each workspace has its own directory, so no result comes from a cache."""
    module = ModuleType("edited")
    sys.modules["edited"] = module
    exec(f"def near(points): return points[:, 1] < {inputs.code}", vars(module))
    module.__file__ = str(directory / "edited.py")
    (directory / "edited.py").write_text(str(inputs.code))
    data = inputs.source or simulate_dataset(inputs.data)
    return millitune.Workspace(data, inputs.window, inputs.stride, inputs.split, directory, **inputs.selection)


@cache
def simulate_dataset(seed):
    return millitune.simulate(seed, subjects=3, seconds=2)


def evaluate_cell(inputs, directory):
    """Return the key and the result of a stressed cell."""
    request = millitune.AblationRequest(
        ("probe",), (inputs.stages,), inputs.stress, 2, seed=inputs.seed, features=inputs.features, fixed=inputs.fixed
    )
    fold_plan = AblationPlan(create_workspace(inputs, directory), request).resolve_fold(FoldId(inputs.fold))
    cell = fold_plan.cells[-1]
    attributes = CellEvaluator(fold_plan.workspace).evaluate(cell, print)
    return cell.key, (attributes.counts, attributes.metrics.points_kept)


def evaluate_baseline_trial(study, inputs, directory):
    """Return the digest in the study's name, and the result of its first trial."""
    request = millitune.TuneRequest(
        stages=inputs.stages, stress=inputs.stress, features=inputs.features, seed=inputs.seed
    )
    inherited = PipelineConfig.paper().with_values(inputs.fixed)
    spec = STUDIES[study](create_workspace(inputs, directory), request, FoldId(inputs.fold), inherited)
    score = spec.objective(spec.configure(spec.search.baseline))
    return StudyRunner(spec).name.rpartition("[")[2], (score.groups, score.diagnostics["points_kept"])


def compare_evaluations(evaluate, inputs, change, path_factory):
    """Return whether the change alters the key, and whether it alters the result."""
    key, result = evaluate(inputs, path_factory.mktemp("runs"))
    new_key, new_result = evaluate(replace(inputs, **change), path_factory.mktemp("runs"))
    return new_key != key, new_result != result


@settings(max_examples=80)
@given(combinations, input_changes | parameter_changes)
def test_cell_key_changes_when_result_changes(tmp_path_factory, stages, change):
    key_changed, result_changed = compare_evaluations(evaluate_cell, Inputs(stages), change, tmp_path_factory)
    assert key_changed or not result_changed


@pytest.mark.parametrize("study", STUDY_NAMES)
@settings(max_examples=30)
@given(combinations, input_changes | parameter_changes)
def test_study_name_changes_when_result_changes(tmp_path_factory, study, stages, change):
    evaluate = partial(evaluate_baseline_trial, study)
    try:
        key_changed, result_changed = compare_evaluations(evaluate, Inputs(stages), change, tmp_path_factory)
    except millitune.InputError:
        # A rejected input is no example. Hypothesis fails the test if it cannot find enough others.
        assume(False)
    assert key_changed or not result_changed


@pytest.mark.parametrize("step", ["cell", *STUDY_NAMES])
def test_key_changes_when_files_are_read_or_selected_differently(tmp_path_factory, source, step):
    evaluate = evaluate_cell if step == "cell" else partial(evaluate_baseline_trial, step)
    changes = {name: {"source": replace(source, **{name: value})} for name, value in SOURCE_CHANGES.items()}
    changes |= {name: {"selection": {name: value}} for name, value in SELECTION_CHANGES.items()}
    inputs = Inputs("ds+hg+km", source=source)
    effective_changes = set()
    for name, change in changes.items():
        key_changed, result_changed = compare_evaluations(evaluate, inputs, change, tmp_path_factory)
        assert key_changed or not result_changed, name
        if result_changed:
            effective_changes.add(name)
    assert effective_changes >= {"pause", "resample", "skip", "tilt", "units"}


def test_equal_inputs_give_equal_keys_and_results(tmp_path_factory):
    assert compare_evaluations(evaluate_cell, Inputs(ALL_STAGES), {}, tmp_path_factory) == (False, False)
