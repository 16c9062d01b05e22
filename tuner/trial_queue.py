"""A crash-safe Optuna study that any number of workers share.

A trial is written with its parameters and its owner in one transaction. If the owner dies, another worker reclaims
the same trial, so an interrupted study ends with the trials of an uninterrupted one. `Study.optimize` would fail that
trial and sample another, so trials are written through the public methods of Optuna's storage instead.
"""

import math
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Literal

import optuna
from optuna.exceptions import ExperimentalWarning, UpdateFinishedTrialError
from optuna.pruners import BasePruner
from optuna.trial import FrozenTrial, TrialState

from tuner import owner
from tuner.cancellation import raise_if_cancelled
from tuner.log_level import suppress_info_logs
from tuner.space import SearchSpace, TrialParams
from tuner.storage import DATABASE_ERRORS, Database

POLL_INTERVAL_SECONDS = 0.2

type Direction = Literal["maximize", "minimize"]
type UserAttributes = Mapping[str, object]
"""Optuna's user attributes: JSON values by name. Callers declare their schemas."""


@dataclass(frozen=True)
class TrialCandidate:
    """A trial to be created."""

    params: TrialParams
    distributions: SearchSpace
    attrs: UserAttributes = field(default_factory=dict)


@dataclass(frozen=True)
class RunningTrial:
    """A trial that this worker owns."""

    trial_id: int
    params: TrialParams
    attrs: UserAttributes


@dataclass(frozen=True)
class TrialResult:
    values: Sequence[float] | None
    """None for a failed trial."""
    attrs: UserAttributes = field(default_factory=dict)


type ProposeCallback = Callable[[list[FrozenTrial]], TrialCandidate | None]
"""Takes all trials, and returns the next one or None."""
type CompleteEnqueuedCallback = Callable[[FrozenTrial, list[FrozenTrial]], TrialCandidate | TrialResult | None]
"""Takes an open trial and all trials. Returns its parameters, its failure, or None if it already has parameters."""


class TrialQueue:
    def __init__(
        self, database: Database, name: str, directions: Mapping[str, Direction], attrs: UserAttributes
    ) -> None:
        """Open or create the study. `directions` is keyed by metric name. Stored attributes are not overwritten."""
        self.database = database
        self._storage = database.storage
        with database.translate_errors(), database.lock(), suppress_info_logs():
            self.study = optuna.create_study(
                storage=self._storage,
                study_name=name,
                directions=list(directions.values()),
                sampler=optuna.samplers.RandomSampler(),
                load_if_exists=True,
            )
            self.study_id = self._storage.get_study_id_from_name(name)
            if self.study.metric_names != list(directions):
                with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
                    self.study.set_metric_names(list(directions))
            for key in attrs.keys() - self.study.user_attrs.keys():
                self.study.set_user_attr(key, attrs[key])

    def get_trials(self) -> list[FrozenTrial]:
        with self.database.translate_errors():
            return self.study.get_trials(deepcopy=False)

    def get_trial_id(self, trial: FrozenTrial) -> int:
        return self._storage.get_trial_id_from_study_id_trial_number(self.study_id, trial.number)

    def get_or_compute[T](self, key: str, compute: Callable[[], T]) -> T:
        """Return the study attribute `key`. If it is missing, store `compute()`, which must be a JSON value."""
        with self.database.translate_errors():
            if key not in self.study.user_attrs:
                self.study.set_user_attr(key, compute())
            value: T = self.study.user_attrs[key]
        return value

    def report(self, trial: RunningTrial, step: int, value: float, pruner: BasePruner | None = None) -> None:
        """Store an intermediate value, and raise `TrialPruned` if `pruner` stops the trial."""
        raise_if_cancelled()
        with self.database.translate_errors(), suppress(UpdateFinishedTrialError):
            self._storage.set_trial_intermediate_value(trial.trial_id, step, value)
            if pruner and pruner.prune(self.study, self._storage.get_trial(trial.trial_id)):
                raise optuna.TrialPruned

    def run_trials(
        self,
        propose: ProposeCallback,
        evaluate: Callable[[RunningTrial], TrialResult],
        is_relevant: Callable[[FrozenTrial], bool] = lambda trial: True,
        deadline: float = math.inf,
        complete_enqueued: CompleteEnqueuedCallback = lambda trial, trials: None,
    ) -> None:
        """Run trials until `propose` returns None and no relevant trial is open.

        After `deadline`, a Unix timestamp, no trial starts if at least one is complete.
        """
        with self.database.translate_errors():
            while True:
                raise_if_cancelled()
                with self.database.lock():
                    trials = self.get_trials()
                    if time.time() > deadline and any(trial.state == TrialState.COMPLETE for trial in trials):
                        return
                    open_trials = [trial for trial in trials if is_open(trial) and is_relevant(trial)]
                    running_trial = self._reclaim_stale_trial(open_trials, trials, complete_enqueued)
                    if running_trial is None and (candidate := propose(trials)):
                        running_trial = self._create_trial(candidate)
                if running_trial:
                    self._run_trial(running_trial, evaluate)
                elif open_trials:
                    time.sleep(POLL_INTERVAL_SECONDS)
                else:
                    return

    def _reclaim_stale_trial(
        self, open_trials: list[FrozenTrial], trials: list[FrozenTrial], complete_enqueued: CompleteEnqueuedCallback
    ) -> RunningTrial | None:
        """Take ownership of the first open trial that has no live owner."""
        for trial in open_trials:
            if owner.is_alive(trial.user_attrs.get("owner")):
                continue
            # Its owner may have finished it and exited since it was read.
            with suppress(UpdateFinishedTrialError):
                running_trial = RunningTrial(self.get_trial_id(trial), trial.params, trial.user_attrs)
                completion = complete_enqueued(trial, trials)
                self._set_owner(running_trial, owner.describe_current_process())
                self._storage.set_trial_state_values(running_trial.trial_id, TrialState.RUNNING)
                match completion:
                    case None:
                        return running_trial
                    case TrialCandidate():
                        return self._set_params(running_trial, completion)
                    case TrialResult():
                        self._finish_trial(running_trial, completion)
        return None

    def _set_params(self, trial: RunningTrial, candidate: TrialCandidate) -> RunningTrial:
        for name, distribution in candidate.distributions.items():
            if name not in trial.params:
                internal_value = distribution.to_internal_repr(candidate.params[name])
                self._storage.set_trial_param(trial.trial_id, name, internal_value, distribution)
        self._set_attributes(trial, candidate.attrs)
        return RunningTrial(trial.trial_id, candidate.params, candidate.attrs)

    def _create_trial(self, candidate: TrialCandidate) -> RunningTrial:
        template = optuna.create_trial(
            state=TrialState.RUNNING,
            params=candidate.params,
            distributions=candidate.distributions,
            user_attrs={**candidate.attrs, "owner": owner.describe_current_process()},
        )
        trial_id = self._storage.create_new_trial(self.study_id, template)
        return RunningTrial(trial_id, candidate.params, template.user_attrs)

    def _run_trial(self, trial: RunningTrial, evaluate: Callable[[RunningTrial], TrialResult]) -> None:
        try:
            with self._run_heartbeat(trial):
                result = evaluate(trial)
            self._finish_trial(trial, result)
        except optuna.TrialPruned:
            with suppress(UpdateFinishedTrialError):
                self._storage.set_trial_state_values(trial.trial_id, TrialState.PRUNED)
        except BaseException:
            # Release the trial, since this process may stay alive.
            with suppress(UpdateFinishedTrialError, *DATABASE_ERRORS):
                self._storage.set_trial_state_values(trial.trial_id, TrialState.WAITING)
                self._set_owner(trial, None)
            raise

    def _finish_trial(self, trial: RunningTrial, result: TrialResult) -> None:
        state = TrialState.FAIL if result.values is None else TrialState.COMPLETE
        # If this worker was presumed dead, another may have finished the trial.
        with suppress(UpdateFinishedTrialError):
            self._set_attributes(trial, result.attrs)
            self._storage.set_trial_state_values(trial.trial_id, state, result.values)

    def _set_attributes(self, trial: RunningTrial, attrs: UserAttributes) -> None:
        for key, value in attrs.items():
            self._storage.set_trial_user_attr(trial.trial_id, key, value)

    def _set_owner(self, trial: RunningTrial, trial_owner: owner.TrialOwner | None) -> None:
        self._set_attributes(trial, {"owner": trial_owner})

    @contextmanager
    def _run_heartbeat(self, trial: RunningTrial) -> Iterator[None]:
        stop_event = threading.Event()

        def update_heartbeat() -> None:
            while not stop_event.wait(owner.HEARTBEAT_INTERVAL_SECONDS):
                with suppress(UpdateFinishedTrialError, *DATABASE_ERRORS):
                    self._set_owner(trial, owner.describe_current_process())

        thread = threading.Thread(target=update_heartbeat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop_event.set()
            thread.join()


def is_open(trial: FrozenTrial) -> bool:
    """Return whether the trial is enqueued or owned by a worker. One that the user's code is running is neither."""
    return trial.state == TrialState.WAITING or (trial.state == TrialState.RUNNING and "owner" in trial.user_attrs)
