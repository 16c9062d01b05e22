"""Every fold executes the same plan, and the user's edits to the config are kept."""

import tomllib
from contextlib import contextmanager
from dataclasses import replace

import optuna
import pytest
import tomli_w

from pipelines.core.errors import InputError
from studies.ablation.plan import AblationRequest
from studies.ablation.runner import run_ablation
from studies.deployment.export import export
from studies.tuning import TuneRequest
from studies.tuning.config_store import ConfigStore
from studies.tuning.executor import run_study
from studies.tuning.resolved_config import ResolvedConfig

QUICK_REQUEST = TuneRequest(trials=4, sampler="random")
TWO_FOLDS = AblationRequest(models=("probe",), stages=("ds+hg+km",), folds=2)


def make_eps_request(low, high):
    return replace(QUICK_REQUEST, ranges={"dbscan.eps": f"{low}:{high}"})


@contextmanager
def update_config(workspace):
    """Yield the first fold's file as a dictionary, and write it back."""
    path = ConfigStore(workspace).path
    table = tomllib.loads(path.read_text())
    yield table
    path.write_text(tomli_w.dumps(table))


def read_study_attribute(workspace, study_name, key):
    return optuna.load_study(study_name=study_name, storage=workspace.store.url).user_attrs[key]


def list_fold_values(workspace):
    return [cell.config for cell in run_ablation(workspace, TWO_FOLDS).cells]


def test_studies_inherit_in_order_and_later_ones_run_again(workspace):
    run_study(workspace, "kalman", QUICK_REQUEST)
    for low, high in ((0.5, 0.6), (0.3, 0.35)):
        eps = run_study(workspace, "dbscan", make_eps_request(low, high)).values["dbscan.eps"]
        dbscan, kalman = ConfigStore(workspace).step_results
        assert low <= read_study_attribute(workspace, kalman.study_name, "fixed")["dbscan.eps"] == eps <= high
        assert read_study_attribute(workspace, dbscan.study_name, "fixed")["kalman.q"] == 29.41


def test_callback_receives_every_study_that_runs(workspace):
    run_study(workspace, "gate", QUICK_REQUEST)
    studies = []
    result = run_study(workspace, "dbscan", make_eps_request(0.5, 0.6), 1, studies.append)
    assert [(study.result.study, study.result.fold, study.is_requested) for study in studies] == [
        ("dbscan", 0, True),
        ("gate", 0, False),
        ("dbscan", 1, False),
        ("gate", 1, False),
    ]
    assert studies[2].pipeline.config.dbscan.eps == result.values["dbscan.eps"]
    assert result.config.name.endswith("fold1.toml")


def test_joint_study_and_other_studies_use_separate_tables(workspace):
    run_study(workspace, "dbscan", make_eps_request(0.5, 0.6))
    run_study(workspace, "all", make_eps_request(0.2, 0.3))
    run_study(workspace, "gate", QUICK_REQUEST)
    file = ConfigStore(workspace).file
    assert file.create_pipeline("best").config.dbscan.eps <= 0.3
    assert file.create_pipeline("ds").config.dbscan.eps >= 0.5


def test_every_fold_is_tuned_and_scored_with_an_override(workspace):
    run_study(workspace, "dbscan", QUICK_REQUEST)
    with update_config(workspace) as table:
        table["segments"]["count"] = 15
    assert run_study(workspace, "dbscan", QUICK_REQUEST).overridden == ["segments.count"]
    result = run_ablation(workspace, TWO_FOLDS)
    assert [cell.config["segments.count"] for cell in result.cells] == [15, 15]
    fixed_values = [read_study_attribute(workspace, history.study, "fixed") for history in result.histories]
    assert [values["segments.count"] for values in fixed_values] == [15, 15]


def test_override_changes_only_its_value_until_its_line_is_deleted(workspace):
    run_study(workspace, "dbscan", make_eps_request(0.5, 0.6))
    tuned_values = list_fold_values(workspace)
    with update_config(workspace) as table:
        table["dbscan"]["eps"] = 0.25
    for _ in range(2):
        assert list_fold_values(workspace) == [values | {"dbscan.eps": 0.25} for values in tuned_values]
    with update_config(workspace) as table:
        del table["dbscan"]["eps"]
    assert list_fold_values(workspace) == tuned_values


def test_deleting_the_config_resets_every_fold(workspace):
    run_study(workspace, "dbscan", make_eps_request(0.5, 0.6))
    run_ablation(workspace, TWO_FOLDS)
    ConfigStore(workspace).path.unlink()
    run_study(workspace, "gate", QUICK_REQUEST)
    result = run_ablation(workspace, TWO_FOLDS)
    assert [cell.config["dbscan.eps"] for cell in result.cells] == [0.4, 0.4]
    assert ["gate" in history.study for history in result.histories] == [True, True]


def test_overrides_of_best_survive_the_joint_study(workspace):
    run_study(workspace, "all", QUICK_REQUEST)
    zone_values = {"x": 0.5, "y": 2.5, "radius": 0.77}
    with update_config(workspace) as table:
        table["best"]["zone"] = zone_values
        table["stages"] = "ds+hg+zone"
    run_study(workspace, "all", QUICK_REQUEST)
    for cell in run_ablation(workspace, replace(TWO_FOLDS, stages=("best",))).cells:
        assert cell.combination == "ds+hg+zone"
        assert {name: cell.config[f"zone.{name}"] for name in zone_values} == zone_values


def test_override_that_best_does_not_use_is_reported(workspace):
    run_study(workspace, "all", QUICK_REQUEST)
    with update_config(workspace) as table:
        table["dbscan"]["eps"] = 0.123
    for choice in (None, ConfigStore(workspace).path):
        resolved = ResolvedConfig.resolve(workspace, choice)
        _, source = resolved.fit_pipeline(None, {})
        assert "dbscan.eps at the top of the config is not used" in source
        pipeline, _ = resolved.fit_pipeline("ds", {})
        assert pipeline.config.dbscan.eps == 0.123


def test_other_folds_are_tuned_at_the_requested_stride(workspace):
    run_study(replace(workspace, stride=7), "gate", QUICK_REQUEST)
    histories = run_ablation(workspace, TWO_FOLDS).histories
    assert [read_study_attribute(workspace, history.study, "stride") for history in histories] == [7, 7]


def test_config_file_sets_the_window_of_the_ablation(workspace, tmp_path):
    path = tmp_path / "custom.toml"
    path.write_text("window = 20")
    result = run_ablation(workspace, replace(TWO_FOLDS, config=str(path)))
    assert [fold.window for fold in result.folds] == [20, 20]
    assert "could not be audited" in " ".join(result.warnings)


def test_exported_config_is_rejected_on_its_training_subjects(workspace, tmp_path):
    run_study(workspace, "dbscan", QUICK_REQUEST)
    export(run_ablation(workspace, TWO_FOLDS), workspace.out, tmp_path / "model")
    request = replace(TWO_FOLDS, config=str(tmp_path / "model" / "config.toml"))
    assert run_ablation(workspace, replace(request, folds=1)).cells
    with pytest.raises(InputError, match="was tuned on"):
        run_ablation(workspace, request)


def test_step_with_nothing_to_tune_saves_no_values_and_stops_no_fold(workspace):
    run_study(workspace, "kalman", QUICK_REQUEST)
    run_study(workspace, "segments", replace(QUICK_REQUEST, ranges={"segments.count": "2:3"}))
    with update_config(workspace) as table:
        table["segments"]["count"] = 1
    run_study(workspace, "dbscan", QUICK_REQUEST)
    assert [result.values for result in ConfigStore(workspace).step_results if result.step_name == "kalman"] == [{}]
    assert len(run_ablation(workspace, TWO_FOLDS).cells) == 2
    with pytest.raises(InputError, match="nothing to filter"):
        run_study(workspace, "kalman", QUICK_REQUEST)


def test_step_without_a_result_is_reported(workspace):
    run_study(workspace, "dbscan", QUICK_REQUEST)
    with update_config(workspace) as table:
        del table["tuned"]["found"]
    with pytest.raises(InputError, match=r"cannot use its recipe .*dbscan has no entry"):
        ConfigStore(workspace)
