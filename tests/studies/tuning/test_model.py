from dataclasses import replace

import optuna

from studies.ablation.plan import AblationRequest
from studies.ablation.runner import run_ablation
from studies.tuning import TuneRequest
from studies.tuning.executor import run_study


def test_model_settings_join_the_plan_of_every_fold(workspace):
    request = TuneRequest(model="probe", trials=12, sampler="random", fixed={"probe.shrinkage": 0.9})
    result = run_study(workspace, "model", request)
    study = optuna.load_study(study_name=result.name, storage=workspace.store.url)
    assert {trial.state.name for trial in study.trials} == {"COMPLETE", "PRUNED"}

    ablation_request = AblationRequest(models=("probe",), stages=("none",), folds=2)
    tuned = run_ablation(workspace, ablation_request)
    untuned = run_ablation(workspace, replace(ablation_request, config="paper"))
    assert [cell.settings["probe.shrinkage"] for cell in tuned.cells] == [0.9, 0.9]
    assert [history.fold for history in tuned.histories] == [0, 1]
    assert tuned.cells[0].accuracy != untuned.cells[0].accuracy


def test_network_study_starts_at_the_default_settings(workspace, monkeypatch):
    from pipelines.classifiers.training.schedules import MUON_SCHEDULES, Schedule

    monkeypatch.setitem(MUON_SCHEDULES, "quick", Schedule(1, 10, 10))
    result = run_study(workspace, "model", TuneRequest(trials=2, sampler="random", pruner="none"))
    assert {"temporal.rate": 1, "temporal.width": 1, "temporal.augmentation": 1}.items() <= result.paper.params.items()
    assert result.history[0]["value"] != result.history[1]["value"]
