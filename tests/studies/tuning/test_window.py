from dataclasses import replace

import numpy as np
import optuna
import pytest

from pipelines.core.errors import InputError
from pipelines.data.arrays import from_arrays
from studies.ablation.plan import AblationRequest
from studies.ablation.runner import run_ablation
from studies.partition import FoldId
from studies.tuning import TuneRequest
from studies.tuning.config_store import ConfigStore
from studies.tuning.executor import run_study
from studies.tuning.resolved_config import ResolvedConfig
from studies.workspace import Workspace

WINDOW_REQUEST = TuneRequest(ranges={"window": "4:32"}, trials=4)
DBSCAN_REQUEST = TuneRequest(trials=2, sampler="random", stress=())
TWO_FOLDS = AblationRequest(models=("probe",), stages=("none",), folds=2)


def make_periodic_dataset(period_by_subject):
    """Make two classes that differ in one frame per period, so that a shorter window often has to guess."""
    rng = np.random.default_rng(0)
    recordings = []
    for period in period_by_subject.values():
        for height_offset in (0.6, -0.6):
            recording = rng.normal((0, 2, 1), 0.05, (600, 8, 3))
            recording[::period, :3, 2] += height_offset
            recordings.append(recording)
    subjects = np.repeat(list(period_by_subject), 2).tolist()
    return from_arrays(recordings, labels=["up", "down"] * len(period_by_subject), subjects=subjects, fps=10)


@pytest.fixture
def workspace(tmp_path):
    """Only subject d, whom fold 0 tests, needs more than 8 frames."""
    return Workspace(make_periodic_dataset({"a": 7, "b": 7, "c": 7, "d": 13}), stride=3, out=tmp_path)


def test_shortest_window_that_contains_the_action_is_chosen(tmp_path):
    workspace = Workspace(make_periodic_dataset(dict.fromkeys("abcd", 13)), stride=3, out=tmp_path)
    result = run_study(workspace, "window", WINDOW_REQUEST)
    assert [(score.frames, score.seconds) for score in result.lengths] == [(4, 0.4), (8, 0.8), (16, 1.6), (32, 3.2)]
    assert result.window == 16
    expected = [(1 + min(score.frames / 13, 1)) / 2 for score in result.lengths]
    assert [score.accuracy for score in result.lengths] == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("bounds", ["9:3", "3:3", "0:5", "2.5:9"])
def test_range_must_rise_in_whole_frames(workspace, bounds):
    with pytest.raises(InputError, match="rising order"):
        run_study(workspace, "window", TuneRequest(ranges={"window": bounds}))


def test_each_fold_chooses_its_window_on_its_own_training_set(workspace):
    assert run_study(workspace, "window", WINDOW_REQUEST).window == 8
    assert ResolvedConfig.resolve(workspace, None).workspace.samples.window == 8
    result = run_ablation(workspace, TWO_FOLDS)
    assert [cell.window for cell in result.cells] == [8, 16]
    assert not any("window of" in warning for warning in result.warnings)


@pytest.mark.parametrize("order", [("window", "dbscan"), ("dbscan", "window")])
def test_other_steps_run_at_the_window_of_their_fold(workspace, order):
    for study in order:
        run_study(workspace, study, WINDOW_REQUEST if study == "window" else DBSCAN_REQUEST)
    resolved = ResolvedConfig.resolve(workspace, None)
    assert resolved.find_cached_fold(FoldId(1), ["probe"]) is None
    for number, window in enumerate((8, 16)):
        fold_config = resolved.resolve_fold(FoldId(number), ["probe"])
        _, dbscan_name = fold_config.study_names
        assert optuna.load_study(study_name=dbscan_name, storage=workspace.store.url).user_attrs["window"] == window
        assert fold_config.workspace.samples.window == window
        assert resolved.find_cached_fold(FoldId(number), ["probe"]).study_names == fold_config.study_names


def test_requested_window_that_was_tuned_on_a_test_subject_gives_a_warning(workspace):
    run_study(workspace, "window", WINDOW_REQUEST)

    def list_warnings(window, fold_count):
        result = run_ablation(replace(workspace, window=window), replace(TWO_FOLDS, folds=fold_count))
        assert {cell.window for cell in result.cells} == {window}
        return [warning for warning in result.warnings if "window of" in warning]

    (warning,) = list_warnings(8, fold_count=2)
    assert "window of 8 frames was tuned on" in warning
    assert "fold 1" in warning
    assert list_warnings(8, fold_count=1) == list_warnings(12, fold_count=2) == []


def test_edited_window_is_rejected(workspace):
    path = run_study(workspace, "window", WINDOW_REQUEST).config
    path.write_text(path.read_text().replace("window = 8", "window = 9", 1))
    with pytest.raises(InputError, match="window of 8, not 9"):
        ConfigStore(workspace)


def test_timeout_scores_fewer_lengths_and_a_second_run_completes_them(workspace):
    partial_result = run_study(workspace, "window", replace(WINDOW_REQUEST, timeout=1e-9))
    assert [score.frames for score in partial_result.lengths] == [32]
    result = run_study(workspace, "window", WINDOW_REQUEST)
    assert (result.name, result.window) == (partial_result.name, 8)
    assert ConfigStore(workspace).file.window == 8


def test_length_of_repetitions_is_not_saved(workspace):
    repetitions = replace(workspace, stride=None, sample_kind="repetitions")
    result = run_study(repetitions, "window", WINDOW_REQUEST)
    assert (result.samples, result.config) == ("repetitions", None)
    assert not list(workspace.out.glob("configs/*.toml"))
