"""The objectives `keypoints` and `unsupervised`: how well the kept points agree with the points of the body.

The body is marked before the search, and the score is the Matthews correlation over all points of a group. Keeping
everything or nothing scores 0, and every body point of an emptied window counts as an error.
"""

import numpy as np

from pipelines.core.errors import InputError
from pipelines.core.types import BoolArray, Int64Array
from pipelines.data.body import mark_near_body, mark_near_skeleton
from pipelines.data.dataset import Dataset
from pipelines.pipeline import Pipeline
from studies.tuning.objectives.base import Objective, ValidationSet
from studies.tuning.objectives.diagnostics import run_with_diagnostics
from studies.tuning.schema import Score


class Agreement(Objective):
    title = "Matthews correlation"

    def __init__(self, validation: ValidationSet, is_body: BoolArray, is_other: BoolArray) -> None:
        """Both masks are aligned with the samples' points. A point in neither is unknown, and is not scored."""
        super().__init__(validation)
        self._masks = (is_body, is_other)
        self._total_counts = np.stack([validation.samples.windows.count_marked(mask) for mask in self._masks], axis=1)
        self._folds = [fold for fold in validation.folds if self._total_counts[fold.test].any()]
        if not self._folds:
            raise InputError("this `objective` can score no point of the training set: choose another")

    def __call__(self, pipeline: Pipeline) -> Score:
        windows = self.validation.samples.windows
        runs = self.recording_cache.prepare_runs(windows, self.validation.fit_pipelines(pipeline))
        chunks, diagnostics = run_with_diagnostics(lambda output: output.keep, runs)
        is_kept = np.concatenate(chunks)
        kept_counts = np.stack([windows.count_marked(is_kept & mask) for mask in self._masks], axis=1)
        groups = {
            fold.name: _compute_matthews(kept_counts[fold.test].sum(axis=0), self._total_counts[fold.test].sum(axis=0))
            for fold in self._folds
        }
        return Score(groups, diagnostics)


class KeypointAgreement(Agreement):
    meaning = "Matthews correlation with the points near the skeleton"

    def __init__(self, validation: ValidationSet) -> None:
        rows = validation.samples.windows.get_point_rows()
        is_body, is_other = mark_near_skeleton(validation.samples.dataset)
        super().__init__(validation, is_body[rows], is_other[rows])

    @classmethod
    def find_missing_requirement(cls, dataset: Dataset) -> str | None:
        return "keypoints" if dataset.keypoints is None else None


class UnsupervisedAgreement(Agreement):
    meaning = "Matthews correlation with the densest region of moving points"

    def __init__(self, validation: ValidationSet) -> None:
        is_body = mark_near_body(validation.samples.windows)
        super().__init__(validation, is_body, ~is_body)


def _compute_matthews(kept_counts: Int64Array, total_counts: Int64Array) -> float:
    """Compute the correlation from (body, other) counts. scikit-learn's function would need a pass over every point."""
    dropped_counts = total_counts.astype(float) - kept_counts
    denominator = np.sqrt(kept_counts.sum() * dropped_counts.sum() * total_counts[0] * total_counts[1])
    if not denominator:
        return 0.0
    return float((kept_counts[0] * dropped_counts[1] - kept_counts[1] * dropped_counts[0]) / denominator)
