"""A search on a toy objective. As a script, it takes URL TRIAL_COUNT SECONDS_PER_TRIAL LOG_PATH."""

import signal
import sys
import time
from pathlib import Path

from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from tuner.search import Reparameterization, Search
from tuner.storage import Database
from tuner.trial_queue import TrialQueue, TrialResult

SPACE = {
    "a": FloatDistribution(0.01, 10, log=True),
    "n": IntDistribution(1, 9),
    "kind": CategoricalDistribution((False, True)),
}
BASELINE = {"a": 5.0, "n": 1, "kind": False}


def score_params(params):
    return TrialResult([-((params["a"] - 1) ** 2) - abs(params["n"] - 6) + params["kind"]])


def run_search(
    url, trial_count, sampler="random", evaluate=score_params, space=SPACE, directions=("maximize",), **options
):
    """Return the search and its trials."""
    queue = TrialQueue(Database(url), "toy", dict(zip("ab", directions, strict=False)), {})
    baseline = {name: BASELINE[name] for name in space}
    search = Search(space, baseline, Reparameterization(space), directions, sampler, 0, trial_count)
    search.run(queue, lambda params, report: evaluate(params), **options)
    return search, queue.get_trials()


def run_trials(*arguments, **options):
    return run_search(*arguments, **options)[1]


def summarize_trials(trials):
    return [(trial.number, trial.state.name, trial.params, trial.values) for trial in trials]


def score_with_delay(params):
    with Path(sys.argv[4]).open("a") as log:
        print(params, file=log)
    time.sleep(float(sys.argv[3]))
    return score_params(params)


if __name__ == "__main__":
    # A shell starts background jobs, and so possibly these tests, with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    run_search(sys.argv[1], int(sys.argv[2]), evaluate=score_with_delay)
