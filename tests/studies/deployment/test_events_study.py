import shutil

import numpy as np
import pytest

from pipelines.core.errors import InputError
from studies.ablation.statistics.recommendation import recommend
from studies.deployment.events import EventsRequest, run_events_study
from studies.deployment.export import export
from tests.gestures import join_with_pauses, make_clip_dataset, simulate_gesture
from tests.studies.synthetic_results import make_result, replace_data


def test_best_recall_within_the_rate_is_chosen_and_exported(gesture_result, tmp_path):
    result, shared_directory = gesture_result
    output_directory = shutil.copytree(shared_directory, tmp_path / "runs")
    rng = np.random.default_rng(0)
    other = make_clip_dataset([join_with_pauses(simulate_gesture("lift", rng) for _ in range(12))])
    limited = run_events_study(result, output_directory, EventsRequest(15, other=other, trials=14))
    unlimited = run_events_study(result, output_directory, EventsRequest(1e6, other=other, trials=14))

    assert (unlimited.name, unlimited.trials) == (limited.name, limited.trials)
    assert unlimited.chosen.scores.recall == max(trial.scores.recall for trial in unlimited.trials)
    feasible_scores = [trial.scores for trial in limited.trials if trial.scores.false_alarms_an_hour <= 15]
    assert limited.reached == bool(feasible_scores)
    assert all(limited.chosen.scores.recall >= scores.recall for scores in feasible_scores)
    assert limited.chosen.scores.false_alarms < unlimited.chosen.scores.false_alarms
    assert unlimited.chosen.scores.actions == 108
    assert unlimited.table()["found"].to_pylist() == [trial.scores.true_positives for trial in unlimited.trials]
    assert export(result, output_directory, tmp_path / "model").rules.get_values() == unlimited.chosen.values
    assert unlimited.cell_scores.accuracy == recommend(result).scores["none"].accuracy.mean


def test_cell_that_does_not_beat_chance_is_refused(tmp_path):
    result = replace_data(make_result({"none": -0.66}), fps=10)
    with pytest.raises(InputError, match="beats chance"):
        run_events_study(result, tmp_path)
