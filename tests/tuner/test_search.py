"""The contract that every sampler satisfies."""

import optuna
import pytest
from optuna.distributions import FloatDistribution, IntDistribution

from tests.tuner import toy
from tuner.samplers import SAMPLERS
from tuner.space import contains, find_parameters_at_bounds
from tuner.trial_queue import TrialResult

SEVEN_INTEGERS = {"n": IntDistribution(1, 7)}


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_resumed_search_equals_uninterrupted_search(url, sampler):
    toy.run_trials(url, 7, sampler)
    resumed = toy.run_trials(url, 20, sampler)
    assert toy.summarize_trials(resumed) == toy.summarize_trials(toy.run_trials(url + "2", 20, sampler))
    assert resumed[0].params == toy.BASELINE
    assert all(contains(toy.SPACE, trial.params) for trial in resumed)
    assert len({str(trial.params) for trial in resumed}) == 20
    assert max(trial.value for trial in resumed) > -3


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_search_stops_when_a_finite_space_is_exhausted(url, sampler):
    trials = toy.run_trials(url, 50, sampler, lambda params: TrialResult([params["n"]]), SEVEN_INTEGERS)
    assert sorted(trial.params["n"] for trial in trials) == list(range(1, 8))


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_two_objectives_give_a_pareto_front_and_a_selected_trial(url, sampler):
    scores = {1: (0.5, 9), 2: (0.9, 9), 3: (0.895, 4), 4: (0.89, 5), 5: (0.7, 1), 6: (0.6, 1), 7: (0.9, 10)}
    search, trials = toy.run_search(
        url, 7, sampler, lambda params: TrialResult(scores[params["n"]]), SEVEN_INTEGERS, ("maximize", "minimize")
    )
    assert [trial.params["n"] for trial in search.get_pareto_front(trials)] == [2, 3, 5]
    assert search.select_trial(trials, 0.01).params["n"] == 3


def test_baseline_outside_the_range_runs_first_and_is_not_selected(url):
    space = {"a": FloatDistribution(1, 2)}
    search, trials = toy.run_search(url, 4, "tpe", lambda params: TrialResult([params["a"]]), space)
    assert trials[0].params == {"a": 5.0}
    assert search.select_trial(trials, 0).value <= 2


def test_only_the_baseline_runs_after_the_deadline(url):
    assert len(toy.run_trials(url, 9, deadline=0)) == 1


def test_distance_to_a_bound_uses_the_scale_of_the_distribution():
    assert find_parameters_at_bounds(toy.SPACE, {"a": 0.05, "n": 9, "kind": True}) == ["n"]


@pytest.mark.parametrize("sampler", ["tpe", "grid"])
def test_failed_trial_is_replaced_and_not_repeated(url, sampler):
    def fail_for_odd_primes(params):
        return TrialResult(None if params["n"] in (3, 5, 7) else [params["n"]])

    trials = toy.run_trials(url, 4, sampler, fail_for_odd_primes, SEVEN_INTEGERS)
    assert sorted(trial.params["n"] for trial in trials if trial.values) == [1, 2, 4, 6]
    assert len({trial.params["n"] for trial in trials}) == len(trials)


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
@pytest.mark.parametrize(
    "create_sampler",
    [
        lambda: optuna.samplers.QMCSampler(seed=0),
        lambda: optuna.samplers.NSGAIISampler(population_size=4, seed=0),
        lambda: optuna.samplers.TPESampler(seed=0, n_startup_trials=3),
        lambda: optuna.samplers.RandomSampler(seed=0),
    ],
)
def test_optuna_sampler_matches_plain_optuna_and_resumes_without_duplicates(url, create_sampler):
    reference = optuna.create_study(sampler=create_sampler())
    reference.add_trial(optuna.create_trial(params=toy.BASELINE, distributions=toy.SPACE, value=21.0))
    expected_params = reference.ask(toy.SPACE).params
    assert toy.run_trials(url, 6, create_sampler())[1].params == expected_params
    assert len({str(trial.params) for trial in toy.run_trials(url, 14, create_sampler())}) == 14


def test_grid_sampler_object_is_followed(url):
    space = {"a": FloatDistribution(0.01, 10)}
    sampler = optuna.samplers.GridSampler({"a": [1.0, 2.0, 3.0]})
    trials = toy.run_trials(url, 4, sampler, lambda _: TrialResult([0]), space)
    assert sorted(trial.params["a"] for trial in trials) == [1, 2, 3, 5]


def test_stored_trial_without_parameters_is_ignored(url):
    toy.run_trials(url, 2)
    study = optuna.load_study(study_name="toy", storage=url)
    study.add_trial(optuna.create_trial(value=99, user_attrs={"owner": None}))
    search, trials = toy.run_search(url, 4)
    assert len(trials) == 5
    assert search.select_trial(trials, 0).params
