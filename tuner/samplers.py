"""Samplers. The named ones are pure functions of a study's history, so a resumed study equals an uninterrupted one."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import optuna
from optuna.distributions import CategoricalDistribution, IntDistribution
from optuna.exceptions import ExperimentalWarning
from optuna.trial import TrialState

from tuner.errors import TunerError
from tuner.log_level import suppress_info_logs
from tuner.space import (
    MAX_GRID_SIZE,
    NumericDistribution,
    SearchSpace,
    TrialParams,
    build_grid,
    count_grid_levels,
    count_points,
)

STARTUP_TRIAL_COUNT = 5
MIN_GRID_LEVELS = 3


@dataclass(frozen=True)
class SearchHistory:
    """Everything that a sampler may depend on."""

    space: SearchSpace
    points: list[TrialParams]
    losses: list[Sequence[float] | None]
    """For each point, the objectives to minimize. None for a running or failed trial."""
    objective_count: int
    study_seed: int
    trial_number: int
    """Of the trial to be sampled."""

    @property
    def trial_seed(self) -> int:
        return int(np.random.SeedSequence([self.study_seed, self.trial_number]).generate_state(1)[0])


type SampleFunction = Callable[[SearchHistory], TrialParams | None]


class OptunaSampler:
    """Adapts any Optuna sampler, through an in-memory study that mirrors the stored one."""

    def __init__(self, sampler: optuna.samplers.BaseSampler) -> None:
        self._sampler = sampler
        self._study: optuna.Study | None = None
        self._pending_trials: list[optuna.Trial] = []
        self._mirrored_indices: set[int] = set()

    def __call__(self, history: SearchHistory) -> TrialParams:
        if self._study is None:
            self._study = optuna.create_study(sampler=self._sampler, directions=["minimize"] * history.objective_count)
        self._mirror_history(self._study, history)
        trial = self._study.ask(history.space)
        self._pending_trials.append(trial)
        return trial.params

    def _mirror_history(self, study: optuna.Study, history: SearchHistory) -> None:
        for index, (point, loss) in enumerate(zip(history.points, history.losses, strict=True)):
            matching_trials = [trial for trial in self._pending_trials if trial.params == point]
            if matching_trials and loss is not None:
                for trial in matching_trials:
                    self._pending_trials.remove(trial)
                    # An exhausted sampler calls Study.stop, which raises outside Study.optimize.
                    with suppress(RuntimeError):
                        study.tell(trial, list(loss))
            elif not matching_trials and index not in self._mirrored_indices:
                state = TrialState.RUNNING if loss is None else TrialState.COMPLETE
                study.add_trial(
                    optuna.create_trial(state=state, params=point, distributions=history.space, values=loss)
                )
            self._mirrored_indices.add(index)


def _sample_tpe(history: SearchHistory) -> TrialParams:
    return OptunaSampler(optuna.samplers.TPESampler(seed=history.trial_seed, multivariate=True))(history)


def _sample_gp(history: SearchHistory) -> TrialParams:
    from threadpoolctl import threadpool_limits

    sampler = optuna.samplers.GPSampler(seed=history.trial_seed, n_startup_trials=STARTUP_TRIAL_COUNT)
    # Its matrices are so small that more threads only add contention.
    with threadpool_limits(1):
        return OptunaSampler(sampler)(history)


def _sample_random(history: SearchHistory) -> TrialParams:
    return OptunaSampler(optuna.samplers.RandomSampler(seed=history.trial_seed))(history)


def _sample_skopt(history: SearchHistory) -> TrialParams:
    import skopt

    completed = [(point, loss) for point, loss in zip(history.points, history.losses, strict=True) if loss is not None]
    if len(completed) < STARTUP_TRIAL_COUNT:
        return _sample_random(history)
    dimensions = []
    for distribution in history.space.values():
        if isinstance(distribution, CategoricalDistribution):
            dimensions.append(skopt.space.Categorical(distribution.choices))
        elif isinstance(distribution, NumericDistribution):
            dimension_type = skopt.space.Integer if isinstance(distribution, IntDistribution) else skopt.space.Real
            prior = "log-uniform" if distribution.log else "uniform"
            dimensions.append(dimension_type(distribution.low, distribution.high, prior=prior))
    # skopt has one objective, so each trial scalarizes the standardized losses with random weights.
    losses = np.array([loss for _, loss in completed])
    weights = np.random.default_rng(history.trial_seed).dirichlet(np.ones(history.objective_count))
    scalar_losses = losses / np.maximum(losses.std(axis=0), 1e-12) @ weights
    # Given the name "GP", skopt sets n_jobs on the regressor, which scikit-learn 1.10 rejects.
    random = np.random.RandomState(history.trial_seed)
    regressor = skopt.utils.cook_estimator("GP", dimensions, random_state=random.randint(np.iinfo(np.int32).max))
    optimizer = skopt.Optimizer(
        dimensions, regressor, n_initial_points=0, acq_func="EI", acq_optimizer="sampling", random_state=random
    )
    optimizer.tell([[point[name] for name in history.space] for point, _ in completed], scalar_losses.tolist())
    return {name: np.asarray(value).item() for name, value in zip(history.space, optimizer.ask(), strict=True)}


def _sample_grid(history: SearchHistory) -> TrialParams | None:
    return next((point for point in build_grid(history.space, history.study_seed) if point not in history.points), None)


SAMPLERS: dict[str, SampleFunction] = {
    "tpe": _sample_tpe,
    "gp": _sample_gp,
    "skopt": _sample_skopt,
    "random": _sample_random,
    "grid": _sample_grid,
}


def create_sampler(sampler: str | optuna.samplers.BaseSampler, space: SearchSpace) -> SampleFunction:
    if not isinstance(sampler, str):
        return OptunaSampler(sampler)
    if sampler not in SAMPLERS:
        raise TunerError(f"unknown sampler {sampler!r}: choose from {', '.join(SAMPLERS)}")
    if sampler == "grid" and count_points(space) > MAX_GRID_SIZE and count_grid_levels(space) < MIN_GRID_LEVELS:
        raise TunerError(
            f"a grid over {len(space)} parameters would try only the bounds of each range: "
            "use `sampler` tpe, or fix some parameters"
        )
    return SAMPLERS[sampler]


def sample_new_point(sampler: SampleFunction, history: SearchHistory) -> TrialParams | None:
    """Return a point that has not been tried, or None if the space is exhausted."""
    point_count = count_points(history.space)
    if len(history.points) >= point_count:
        return None
    # A stateful sampler restarts when a study is resumed, and first repeats the points that were tried.
    attempt_count = len(history.points) + 1 if isinstance(sampler, OptunaSampler) else 1
    # Samplers give UserWarning for duplicate points and unconverged fits, neither of which a user can act on.
    with suppress_info_logs(), warnings.catch_warnings(action="ignore", category=UserWarning):
        warnings.simplefilter("ignore", ExperimentalWarning)
        for _ in range(attempt_count):
            point = sampler(history)
            if point not in history.points:
                return point
        return _sample_grid(history) if point_count <= MAX_GRID_SIZE else _sample_random(history)
