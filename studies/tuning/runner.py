"""The one runner, which executes every study."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial

import msgspec
from optuna.trial import FrozenTrial

from studies.progress import monitor_progress
from studies.study_format import format_study_name, open_study
from studies.workspace import Workspace
from tuner.search import ReportCallback, Search, get_scored_trials
from tuner.space import TrialParams
from tuner.trial_queue import Direction, TrialQueue, TrialResult

type Evaluator = Callable[[TrialParams, ReportCallback | None], TrialResult]
"""Scores one trial. The callback is given only if the search has a pruner."""


class StudySpec(ABC):
    """What one study searches, and how it scores a trial. It is pickled for worker processes."""

    workspace: Workspace
    search: Search
    timeout: float | None
    """Seconds after which no trial starts."""

    def get_description(self) -> str:
        """Return the subclass's docstring as one paragraph, for the study's note in the dashboard."""
        return " ".join((self.__doc__ or "").split())

    @abstractmethod
    def get_title(self) -> str:
        """Return the readable part of the study's name."""

    @abstractmethod
    def build_key(self) -> msgspec.Struct:
        """Return every input of the objective and the sampler. Studies with equal keys resume one another."""

    @abstractmethod
    def get_directions(self) -> dict[str, Direction]:
        """Return the direction of each objective, by its name in the dashboard."""

    @abstractmethod
    def build_attributes(self) -> msgspec.Struct:
        """Return the attributes that are stored with the study, beside those that every study has."""

    @abstractmethod
    def create_evaluator(self, queue: TrialQueue) -> Evaluator:
        """Prepare to score trials. Each worker calls this once, and only if trials are missing."""


class StudyRunner:
    """Names, opens and runs the study of a spec."""

    def __init__(self, spec: StudySpec) -> None:
        self.spec = spec

    @cached_property
    def name(self) -> str:
        return format_study_name(self.spec.workspace.partition, self.spec.get_title(), self.spec.build_key())

    @cached_property
    def queue(self) -> TrialQueue:
        workspace = self.spec.workspace
        attributes = self.spec.build_attributes()
        return open_study(workspace.store, workspace.partition, self.name, self.spec.get_directions(), attributes)

    def __reduce__(self) -> tuple[type[StudyRunner], tuple[StudySpec]]:
        """Pickle only the spec. A worker opens its own database connection."""
        return StudyRunner, (self.spec,)

    def run(self) -> list[FrozenTrial]:
        """Run the missing trials on the workspace's workers, and return all completed and pruned trials."""
        search = self.spec.search
        deadline = time.time() + (self.spec.timeout or math.inf)
        if not search.is_finished(self.queue.get_trials()):
            with monitor_progress(self.name, search.expected_trial_count, lambda: len(self._get_scored_trials())):
                self.spec.workspace.workers.run(partial(self._run_worker, deadline))
        return self._get_scored_trials()

    def _get_scored_trials(self) -> list[FrozenTrial]:
        return get_scored_trials(self.queue.get_trials())

    def _run_worker(self, deadline: float, worker_index: int) -> None:
        self.spec.search.run(self.queue, self.spec.create_evaluator(self.queue), deadline)
