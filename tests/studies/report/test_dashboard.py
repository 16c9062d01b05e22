import json
import socket

import optuna
import pytest
from optuna.artifacts import get_all_artifact_meta
from optuna_dashboard import get_note, save_note

import millitune
from pipelines.core.errors import InputError
from studies.ablation.statistics.recommendation import recommend
from studies.report.dashboard.attributes import rewrite_study_response
from studies.report.dashboard.server import serve_dashboard
from studies.report.dashboard.storage import STATE_KEY, save_generated_note

TUNE_REQUEST = millitune.TuneRequest(trials=4, sampler="random")


def load_studies(workspace):
    url = workspace.store.url
    return [optuna.load_study(study_name=name, storage=url) for name in optuna.get_all_study_names(url)]


def get_trial_note(study, number):
    return get_note(optuna.Trial(study, study.trials[number]._trial_id))


def list_chosen_trials(study):
    return [trial.number for trial in study.trials if "was **chosen**" in get_trial_note(study, trial.number)]


def get_chart_title(study):
    attributes = study._storage.get_study_system_attrs(study._study_id)
    keys = [key for key in attributes if key.startswith("dashboard:plot_data:")]
    chunks = [attributes[key] for key in sorted(keys, key=lambda key: int(key.rpartition(":")[2]))]
    return json.loads("".join(chunks))["layout"]["title"]["text"]


def list_images(workspace):
    return [path.name for path in (workspace.out / "artifacts").iterdir()]


def build_response(study):
    """Return what `millitune dashboard` makes of the study."""
    trials = [{"number": trial.number, "user_attrs": []} for trial in study.trials]
    response = {"user_attrs": [], "trials": trials, "best_trials": [], "objective_names": ["accuracy"]}
    rewrite_study_response(response, study.user_attrs, study.trials)
    return response


def ablate_one_fold(workspace, stages):
    return millitune.ablate(workspace, millitune.AblationRequest(models=("probe",), stages=stages, folds=1))


def test_each_study_gets_a_note_and_its_baseline_and_chosen_trials_are_marked(workspace):
    result = millitune.tune(workspace, "dbscan", TUNE_REQUEST)
    (study,) = load_studies(workspace)
    assert all(phrase in get_note(study) for phrase in ("Higher is better", "dbscan.eps", "from the search: subject"))
    assert "the paper's values" in get_trial_note(study, 0)
    (image,) = get_all_artifact_meta(study)
    assert image.artifact_id in get_trial_note(study, result.trial)
    assert (workspace.out / "artifacts" / image.artifact_id).read_bytes()[1:4] == b"PNG"

    millitune.tune(workspace, "dbscan", TUNE_REQUEST)
    assert len(get_all_artifact_meta(study)) == 1

    millitune.tune(workspace, "kalman", TUNE_REQUEST)
    ablate_one_fold(workspace, ("none",))
    notes = " ".join(map(get_note, load_studies(workspace)))
    assert all(phrase in notes for phrase in ("Lower is better", "This is a table, not a search"))


def test_only_one_trial_is_chosen_after_more_trials(workspace):
    first_result = millitune.tune(workspace, "kalman", millitune.TuneRequest(trials=2, sampler="random", seed=4))
    result = millitune.tune(workspace, "kalman", millitune.TuneRequest(trials=5, sampler="random", seed=4))
    (study,) = load_studies(workspace)
    assert 0 < first_result.trial < result.trial
    assert list_chosen_trials(study) == [result.trial]
    assert get_trial_note(study, 0) == "This trial has **the paper's values**. It is the baseline."
    (image_id,) = list_images(workspace)
    assert image_id in get_trial_note(study, result.trial)
    assert f"Chosen: trial {result.trial}<" in get_chart_title(study)
    assert "`parts`" not in get_note(study)
    assert "penalized" not in get_note(study)


def test_stale_mark_of_an_earlier_release_is_cleared_unless_the_user_edited_it(workspace):
    result = millitune.tune(workspace, "kalman", TUNE_REQUEST)
    (study,) = load_studies(workspace)
    stale_number, edited_number = sorted({1, 2, 3} - {result.trial})[:2]
    save_generated_note(optuna.Trial(study, study.trials[stale_number]._trial_id), ["This trial was **chosen**."])
    save_note(optuna.Trial(study, study.trials[edited_number]._trial_id), "mine")
    study.set_user_attr(STATE_KEY, [result.trial, None, True])
    millitune.tune(workspace, "kalman", TUNE_REQUEST)
    assert list_chosen_trials(study) == [result.trial]
    assert get_trial_note(study, edited_number) == "mine"


def test_window_study_marks_the_trial_of_the_chosen_length(workspace):
    result = millitune.tune(workspace, "window", millitune.TuneRequest(trials=3))
    (study,) = load_studies(workspace)
    (number,) = list_chosen_trials(study)
    assert study.trials[number].params == {"window": result.window}
    assert f"{result.window} frames" in get_chart_title(study)
    assert len(list_images(workspace)) == 1


def test_events_study_marks_the_trial_for_the_latest_false_alarm_rate(workspace):
    ablation = ablate_one_fold(workspace, ("none",))
    numbers = []
    for false_alarms in (1e6, 0):
        result = millitune.tune_events(ablation, workspace.out, millitune.EventsRequest(false_alarms, trials=7))
        study = optuna.load_study(study_name=result.name, storage=workspace.store.url)
        (number,) = list_chosen_trials(study)
        assert study.trials[number].params.items() <= result.chosen.values.items()
        assert f"**Trial {number} was chosen**: {result.chosen.scores.recall:.1%} recall" in get_note(study)
        numbers.append(number)
    assert numbers[0] != numbers[1]
    assert len(list_images(workspace)) == 1


def test_each_step_of_the_papers_procedure_shows_its_chosen_trial(workspace):
    result = millitune.tune(workspace, "paper", millitune.TuneRequest(trials=2, sampler="random"))
    for step in result.steps:
        study = optuna.load_study(study_name=step.name, storage=workspace.store.url)
        assert list_chosen_trials(study) == [step.trial]
        assert f"Chosen: trial {step.trial}" in get_chart_title(study)
        assert "tuned config" not in get_note(study)


def test_ablation_studies_mark_the_recommended_cell_of_the_latest_ablation(workspace):
    for stages in (("none",), ("ds",)):
        request = millitune.AblationRequest(models=("probe",), stages=stages, folds=2, stress=("ghosts",))
        recommendation = recommend(millitune.ablate(workspace, request))
        studies = load_studies(workspace)
        assert len(studies) == 4
        for study in studies:
            (number,) = list_chosen_trials(study)
            assert study.trials[number].params["stages"] == recommendation.stages == stages[0]
            score = recommendation.scores[study.user_attrs["stress"]].score
            assert f"{stages[0]} with probe</b><br>{score.mean:.1%} accuracy" in get_chart_title(study)
            assert "intermediate" not in get_note(study)


def test_stored_attributes_are_shown_as_scalars_and_a_penalized_value_is_renamed():
    study = optuna.create_study()
    attributes = {
        "owner": {"pid": 1},
        "sampled": {"kalman.q/r": 2.0},
        "groups": {"a": 0.5, "b": 0.7},
        "parts": {"none": {"a": 0.8, "b": 0.9}, "ghosts": {"a": 0.2, "b": 0.5}},
        "diagnostics": {"points_kept": 0.123456, "nis": None},
    }
    study.add_trial(optuna.create_trial(value=0.6, user_attrs=attributes))
    study.add_trial(optuna.create_trial(value=0.1, user_attrs={"groups": "the user's", "list": [1]}))
    response = build_response(study)
    columns = [column["key"] for column in response["union_user_attrs"] if column["sortable"]]
    shown = {attribute["key"]: attribute["value"] for attribute in response["trials"][0]["user_attrs"]}
    assert {key: shown[key] for key in columns} == {
        "parts.none": "0.85",
        "parts.ghosts": "0.35",
        "sampled.kalman.q/r": "2",
        "diagnostics.points_kept": "0.1235",
    }
    assert (shown["groups.a"], shown["groups.ghosts.a"]) == ("0.5", "0.2")
    assert response["objective_names"] == ["accuracy"]

    study.add_trial(optuna.create_trial(value=-0.9, user_attrs=attributes))
    assert build_response(study)["objective_names"] == ["penalized score"]


def test_note_written_by_the_user_is_not_replaced(workspace):
    ablate_one_fold(workspace, ("none",))
    save_note(load_studies(workspace)[0], "mine")
    ablate_one_fold(workspace, ("none", "ds"))
    assert [get_note(study) for study in load_studies(workspace)] == ["mine"]


def test_port_in_use_raises_before_any_output(workspace, capfd):
    assert workspace.store.database
    with socket.create_server(("127.0.0.1", 0)) as server, pytest.raises(InputError, match="another --port"):
        serve_dashboard(workspace.store, server.getsockname()[1])
    assert capfd.readouterr() == ("", "")
