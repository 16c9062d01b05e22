"""Scores and fitted values that are computed once, and then kept among the attributes of a study."""

from collections.abc import Callable

from pipelines.core.types import ParameterValues
from pipelines.pipeline import Pipeline
from studies.tuning.schema import Score
from tuner.trial_queue import TrialQueue

FINGERPRINT_LENGTH = 8


class ScoreCache:
    """Lets a finished study give its result without reading any points."""

    def __init__(self, queue: TrialQueue) -> None:
        self._queue = queue

    def get_score(self, objective_name: str, pipeline: Pipeline, compute: Callable[[], Score]) -> Score:
        key = f"{objective_name} of {pipeline.stages} [{pipeline.fingerprint[:FINGERPRINT_LENGTH]}]"
        return self._get_or_compute(key, compute)

    def get_raw_score(self, compute: Callable[[], Score]) -> Score:
        return self._get_or_compute("raw input", compute)

    def get_fitted_values(self, trial_number: int, compute: Callable[[], ParameterValues]) -> ParameterValues:
        return self._queue.get_or_compute(f"values of trial {trial_number}", compute)

    def _get_or_compute(self, key: str, compute: Callable[[], Score]) -> Score:
        return Score.from_attributes(self._queue.get_or_compute(key, lambda: compute().to_attributes()))
