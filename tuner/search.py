"""A search over a space, run on a trial queue.

Each of its trials has the attribute `sampled`: the point in the sampler's coordinates, or None if it has none there.
The baseline and enqueued trials also have `origin`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState

from tuner.errors import TunerError
from tuner.samplers import SampleFunction, SearchHistory, create_sampler, sample_new_point
from tuner.space import SearchSpace, TrialParams, can_represent, contains, count_points, expand_space
from tuner.trial_queue import Direction, RunningTrial, TrialCandidate, TrialQueue, TrialResult, is_open

type ReportCallback = Callable[[int, float], None]
"""Takes a step and the score so far. Raises `TrialPruned` to stop the trial."""


@dataclass(frozen=True)
class Reparameterization:
    """The sampler's coordinates, which may be easier to search than the parameters themselves."""

    space: SearchSpace
    to_params: Callable[[TrialParams], TrialParams] = dict
    initial_points: Sequence[TrialParams] = ()
    """Tried before any point is sampled."""


@dataclass(frozen=True)
class Search:
    space: SearchSpace
    baseline: TrialParams
    """The first trial, even if it lies outside the space. It is never pruned."""
    reparameterization: Reparameterization
    directions: Sequence[Direction]
    sampler: str | BaseSampler
    seed: int
    trials: int
    """The total, including earlier runs. Failed trials do not count, but this many failures end the search."""
    pruner: BasePruner | None = None
    baseline_name: str = "baseline"
    """The `origin` attribute of the first trial."""

    def __post_init__(self) -> None:
        _ = self._sample_function  # Rejects an invalid sampler before any trial runs.
        if self.pruner and len(self.directions) > 1:
            raise TunerError(f"`pruner` supports one objective, not {len(self.directions)}: omit it or `also`")

    @cached_property
    def _sample_function(self) -> SampleFunction:
        return create_sampler(self.sampler, self.reparameterization.space)

    @property
    def expected_trial_count(self) -> int:
        """The number of trials in a finished search, apart from enqueued ones."""
        extra_baseline_count = 0 if contains(self.space, self.baseline) else 1
        return int(min(self.trials, count_points(self.space) + extra_baseline_count))

    def run(
        self,
        queue: TrialQueue,
        evaluate: Callable[[TrialParams, ReportCallback | None], TrialResult],
        deadline: float = math.inf,
    ) -> None:
        """Run the missing trials. `evaluate` gets a report callback only if there is a pruner."""

        def evaluate_trial(trial: RunningTrial) -> TrialResult:
            if self.pruner is None:
                return evaluate(trial.params, None)
            pruner = None if trial.params == self.baseline else self.pruner
            return evaluate(trial.params, partial(queue.report, trial, pruner=pruner))

        queue.run_trials(self._propose, evaluate_trial, deadline=deadline, complete_enqueued=self._complete_enqueued)

    def is_finished(self, trials: list[FrozenTrial]) -> bool:
        return len(get_scored_trials(trials)) >= self.expected_trial_count and not any(map(is_open, trials))

    def rank_trials(self, trials: list[FrozenTrial]) -> list[FrozenTrial]:
        """Return the completed trials, best first. Ties go to the earliest.

        A baseline outside the search space is included only if it is the only completed trial.
        """
        completed = [trial for trial in get_scored_trials(trials) if trial.state == TrialState.COMPLETE]
        eligible = [trial for trial in completed if trial.params != self.baseline or contains(self.space, trial.params)]
        return sorted(eligible or completed, key=self._get_losses)

    def get_pareto_front(self, trials: list[FrozenTrial]) -> list[FrozenTrial]:
        """Return the non-dominated trials, sorted by the first objective. Supports at most two objectives."""
        front: list[FrozenTrial] = []
        for trial in self.rank_trials(trials):
            if not front or self._get_losses(trial)[-1] < self._get_losses(front[-1])[-1]:
                front.append(trial)
        return front

    def select_trial(self, trials: list[FrozenTrial], tolerance: float) -> FrozenTrial:
        """Return the best trial on the second objective, among those within `tolerance` of the best on the first."""
        front = self.get_pareto_front(trials)
        max_loss = self._get_losses(front[0])[0] + tolerance
        return [trial for trial in front if self._get_losses(trial)[0] <= max_loss][-1]

    def _propose(self, trials: list[FrozenTrial]) -> TrialCandidate | None:
        search_trials = [trial for trial in trials if "sampled" in trial.user_attrs]
        if not any(trial.params == self.baseline for trial in search_trials):
            return self._create_literal_candidate(self.baseline, self.baseline_name)
        failed_count = sum(trial.state == TrialState.FAIL for trial in search_trials)
        if max(len(search_trials) - failed_count, failed_count) >= self.trials:
            return None
        point = self._sample_point(trials)
        if point is None:
            return None
        params = self.reparameterization.to_params(point)
        return TrialCandidate(params, expand_space(self.space, params), {"sampled": point})

    def _complete_enqueued(self, trial: FrozenTrial, trials: list[FrozenTrial]) -> TrialCandidate | TrialResult | None:
        """Take the values that the user enqueued literally, and sample the others."""
        if "sampled" in trial.user_attrs:
            return None
        enqueued_params = trial.system_attrs.get("fixed_params", {}) | trial.params
        for name, value in enqueued_params.items():
            if name not in self.space or not can_represent(self.space[name], value):
                message = f"cannot try {name}={value!r}: this study has {', '.join(self.space)}"
                return TrialResult(None, {"error": message})
        point = self._sample_point(trials)
        params = (self.baseline if point is None else self.reparameterization.to_params(point)) | enqueued_params
        typed_params = {
            name: distribution.to_external_repr(distribution.to_internal_repr(params[name]))
            for name, distribution in self.space.items()
        }
        return self._create_literal_candidate(typed_params, "queued")

    def _create_literal_candidate(self, params: TrialParams, origin: str) -> TrialCandidate:
        """The sampler learns from `params` only if they are also a point in its coordinates."""
        space = self.reparameterization.space
        is_sampler_point = space.keys() <= params.keys() and contains(space, params)
        point = {name: params[name] for name in space} if is_sampler_point else None
        if point is not None and self.reparameterization.to_params(point) != params:
            point = None
        return TrialCandidate(params, expand_space(self.space, params), {"origin": origin, "sampled": point})

    def _sample_point(self, trials: list[FrozenTrial]) -> TrialParams | None:
        sampled_trials = [trial for trial in trials if trial.user_attrs.get("sampled") is not None]
        history = SearchHistory(
            space=self.reparameterization.space,
            points=[trial.user_attrs["sampled"] for trial in sampled_trials],
            losses=[self._get_observed_losses(trial) for trial in sampled_trials],
            objective_count=len(self.directions),
            study_seed=self.seed,
            trial_number=len(trials),
        )
        for point in self.reparameterization.initial_points:
            if contains(history.space, point) and point not in history.points:
                return point
        return sample_new_point(self._sample_function, history)

    def _get_losses(self, trial: FrozenTrial) -> list[float]:
        return [_to_loss(value, direction) for value, direction in zip(trial.values, self.directions, strict=True)]

    def _get_observed_losses(self, trial: FrozenTrial) -> list[float] | None:
        """Return the losses for the sampler. A pruned trial counts with its last intermediate value."""
        if trial.state == TrialState.PRUNED and trial.last_step is not None:
            return [_to_loss(trial.intermediate_values[trial.last_step], self.directions[0])]
        return self._get_losses(trial) if trial.state == TrialState.COMPLETE else None


def _to_loss(value: float, direction: Direction) -> float:
    return -value if direction == "maximize" else value


def get_scored_trials(trials: list[FrozenTrial]) -> list[FrozenTrial]:
    """Return the completed and pruned trials that a `Search` created."""
    scored_states = (TrialState.COMPLETE, TrialState.PRUNED)
    return [trial for trial in trials if trial.state in scored_states and "sampled" in trial.user_attrs]
