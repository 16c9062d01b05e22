"""The base class of objectives, and the data that they score. An objective sees pipelines, and never a trial."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import ClassVar, Self

import numpy as np

from pipelines.combinations import RAW, Stages
from pipelines.core.class_balance import BALANCING_VERSION, AccuracyMetric, has_imbalanced_labels
from pipelines.core.errors import InputError
from pipelines.core.keys import CacheKey
from pipelines.core.ragged import compute_offsets
from pipelines.data.dataset import Dataset
from pipelines.data.folds import Fold
from pipelines.data.stratify import subsample_by_class
from pipelines.data.windows import Samples
from pipelines.fitting import Fitter
from pipelines.pipeline import Pipeline
from pipelines.simulation.perturbations import Stress
from studies.tuning.objectives.runs import RecordingStageCache
from studies.tuning.schema import Score
from tuner.search import ReportCallback

MIN_TUNING_SAMPLES = 600
MAX_TUNING_SAMPLES = 6000
MAX_TUNING_POINTS = 2_000_000
POINT_ASSOCIATION_COST_FACTOR = 10


class NothingToTuneError(InputError):
    """Under the inherited values, a study's parameters have no effect."""


class BalancedSamplesKey(CacheKey, frozen=True):
    samples_digest: str
    balancing_version: int


@dataclass(frozen=True, eq=False)
class ValidationSet:
    """The samples that an objective scores. Each fold tests one group, and the samples are ordered by group."""

    samples: Samples
    folds: list[Fold]
    pipeline: Pipeline
    """With the values that the search does not change."""
    features: tuple[str, ...]
    stresses: tuple[Stress, ...] = ()
    seed: int = 0
    metric: AccuracyMetric = AccuracyMetric.PLAIN
    """Follows from the class counts of the whole training set, and not from those of `samples`."""

    @classmethod
    def from_folds(
        cls,
        folds: list[Fold],
        pipeline: Pipeline,
        features: tuple[str, ...],
        stresses: tuple[Stress, ...] = (),
        seed: int = 0,
        metric: AccuracyMetric = AccuracyMetric.PLAIN,
    ) -> Self:
        test_indices = np.concatenate([fold.test for fold in folds])
        samples = folds[0].samples[np.append(test_indices, np.setdiff1d(folds[0].train, test_indices))]
        folds = [replace(fold, samples=samples) for fold in folds]
        return cls(samples, folds, pipeline, features, stresses, seed, metric)

    @property
    def is_balanced(self) -> bool:
        """Whether models are trained for balanced accuracy, and scored by it."""
        return self.metric == AccuracyMetric.BALANCED

    @property
    def samples_key(self) -> str:
        """Identifies the samples and the metric in a study's key."""
        if self.is_balanced:
            return BalancedSamplesKey(self.samples.digest, BALANCING_VERSION).digest
        return self.samples.digest

    @property
    def fold_keys(self) -> list[str]:
        return [fold.key for fold in self.folds]

    def fit_pipelines(self, pipeline: Pipeline) -> list[tuple[slice, Pipeline]]:
        """Return slices of the samples, each with `pipeline` fitted on the other groups."""
        if not pipeline.needs_fit:
            return [(slice(0, len(self.samples)), pipeline)]
        return [(rows, pipeline.fitted(fitter)) for rows, fitter in self._fitters]

    @cached_property
    def _fitters(self) -> list[tuple[slice, Fitter]]:
        group_offsets = compute_offsets(np.array([len(fold.test) for fold in self.folds])).tolist()
        # The last slice holds the samples that no fold tests. It shares the first fold's training set.
        bounds = pairwise([*group_offsets, len(self.samples)])
        fitters = []
        for (start, stop), fold in zip(bounds, (*self.folds, self.folds[0]), strict=True):
            if start < stop:
                training_indices = fold.train if len(fold.train) else fold.test
                fitters.append((slice(start, stop), Fitter(self.samples[training_indices])))
        return fitters


class Objective(ABC):
    title: ClassVar[str]
    """The metric's name in the dashboard."""
    meaning: ClassVar[str]
    maximize: ClassVar[bool] = True
    min_gain: ClassVar[float] = 0.005
    """A smaller gain does not replace the baseline, even if it is significant."""
    can_draw_new_data: ClassVar[bool] = False
    """Whether it implements `score_on_new_data`, on which a trial must win again to be chosen."""
    version: ClassVar[int] = 3
    """Increment it whenever the same pipeline would get another score."""

    def __init__(self, validation: ValidationSet) -> None:
        self.validation = validation
        self.recording_cache = RecordingStageCache()

    @classmethod
    def find_missing_requirement(cls, dataset: Dataset) -> str | None:
        """Describe what the objective needs and `dataset` lacks, or return None."""
        return None

    @abstractmethod
    def __call__(self, pipeline: Pipeline) -> Score: ...

    def score_with_reports(self, pipeline: Pipeline, report: ReportCallback) -> Score:
        """Score `pipeline`, and report the running mean after each group, so that a pruner can stop the trial."""
        score = self(pipeline)
        for step, total in enumerate(np.cumsum(list(score.groups.values())).tolist()):
            report(step, total / (step + 1))
        return score

    def score_on_new_data(self, pipeline: Pipeline) -> Score:
        """Score `pipeline` on newly drawn data, which the search has not seen."""
        raise NotImplementedError

    def score_raw(self) -> Score:
        """Score raw input. A score without groups means that the objective has no such reference."""
        return self(Pipeline(RAW))


def subsample_for_tuning(training_set: Samples, stages: Stages) -> Samples:
    """Select evenly spaced samples, few enough for a quick trial of `stages`. Imbalanced classes get equal quotas."""
    point_budget: float = MAX_TUNING_POINTS
    if "hg" in stages and "ds" not in stages:
        point_budget /= POINT_ASSOCIATION_COST_FACTOR
    sample_count = point_budget / max(training_set.windows.sizes.mean(), 1)
    max_count = int(np.clip(sample_count, MIN_TUNING_SAMPLES, MAX_TUNING_SAMPLES))
    if has_imbalanced_labels(training_set.labels):
        return subsample_by_class(training_set, max_count)
    return training_set.subsample(max_count)
