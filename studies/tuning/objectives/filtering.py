"""The objectives of the Kalman filter, which score q, r and p: `likelihood`, `residual` and `keypoints`.

The filter runs along each window's selected `ds+hg` track. The tracks are fixed before the search and the gate is off,
so no trial can drop the steps that are hard to predict.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np

from pipelines.core.ragged import compute_offsets
from pipelines.core.segments import segment_windows
from pipelines.core.types import BoolArray, Float64Array, Int64Array
from pipelines.data.dataset import Dataset
from pipelines.data.windows import Samples
from pipelines.pipeline import Pipeline
from pipelines.stages.association import UNMATCHED
from pipelines.stages.filter import Kalman, StateEstimates, predict_last_centroid, run_filter
from pipelines.trace import PipelineOutput
from studies.tuning.objectives.base import NothingToTuneError, Objective, ValidationSet
from studies.tuning.objectives.diagnostics import run_with_diagnostics
from studies.tuning.objectives.runs import PipelineRun
from studies.tuning.schema import Diagnostics, Score

AXIS_COUNT = 2
RATIO_RANGE = (1e-5, 1e3)
"""Of q/r and of p/r."""
RATIO_GRID_SIZE = 17
MIN_VARIANCE = 1e-10


@dataclass(frozen=True, eq=False)
class FixedTracks:
    """The centroids of one track per window. Every array has one row per centroid."""

    centroids: Float64Array
    """(centroids, 3), in metres."""
    previous: Int64Array
    """The row of the track's previous centroid, or UNMATCHED."""
    window_indices: Int64Array
    frame_ranges: Int64Array
    """(centroids, 2): the first frame of its segment, and the frame after its last."""

    @classmethod
    def from_output(cls, output: PipelineOutput) -> Self:
        """Extract the selected tracks."""
        paper_output = output.paper_output
        assert paper_output is not None and paper_output.tracks is not None and paper_output.selected is not None
        tracks = paper_output.tracks
        is_selected = paper_output.selected[tracks.cluster_track_ids]
        previous = tracks.estimates.previous[is_selected]
        segments = segment_windows(output.windows, paper_output.segments.count)
        return cls(
            centroids=tracks.clusters.centroids[is_selected],
            previous=np.where(previous == UNMATCHED, UNMATCHED, compute_offsets(is_selected)[previous]),
            window_indices=tracks.window_indices[tracks.cluster_track_ids[is_selected]],
            frame_ranges=segments.frames.T[tracks.clusters.segment_indices[is_selected]],
        )

    @classmethod
    def concatenate(cls, chunks: list[Self], first_windows: list[int]) -> Self:
        """Join the tracks of consecutive chunks. `first_windows` has the index of each chunk's first window."""
        first_rows = compute_offsets(np.array([len(chunk.previous) for chunk in chunks]))[:-1]
        previous = [
            np.where(chunk.previous == UNMATCHED, UNMATCHED, chunk.previous + first_row)
            for chunk, first_row in zip(chunks, first_rows, strict=True)
        ]
        window_indices = [chunk.window_indices + offset for chunk, offset in zip(chunks, first_windows, strict=True)]
        return cls(
            centroids=np.concatenate([chunk.centroids for chunk in chunks]),
            previous=np.concatenate(previous),
            window_indices=np.concatenate(window_indices),
            frame_ranges=np.concatenate([chunk.frame_ranges for chunk in chunks]),
        )

    @cached_property
    def is_predicted(self) -> BoolArray:
        """Whether each centroid has a predecessor."""
        return np.not_equal(self.previous, UNMATCHED)

    @property
    def has_predictions(self) -> bool:
        return bool(self.is_predicted.any())

    def compute_innovations(self, kalman: Kalman) -> tuple[Float64Array, Float64Array]:
        """Return the squared prediction error and its variance per axis, for each centroid that is predicted."""
        estimates = run_filter(self.centroids, self.previous, kalman)
        squared_errors = estimates.compute_squared_errors(self.centroids)
        return squared_errors[self.is_predicted], estimates.variances[self.is_predicted]

    def solve_noise_scale(self, q_over_r: float, p_over_r: float) -> Kalman:
        """Return the maximum-likelihood filter with these ratios. Predictions depend only on the ratios."""
        squared_errors, variances = self.compute_innovations(Kalman(q=q_over_r, r=1.0, p=p_over_r))
        r = max(float(np.mean(squared_errors / variances)) / AXIS_COUNT, MIN_VARIANCE)
        return Kalman(q=q_over_r * r, r=r, p=p_over_r * r)

    def fit_kalman(self) -> Kalman:
        """Return the maximum-likelihood filter on a grid of both ratios, in steps of a factor of about three."""
        ratios = np.geomspace(*RATIO_RANGE, RATIO_GRID_SIZE).tolist()
        candidates = (self.solve_noise_scale(*pair) for pair in product(ratios, ratios))
        return min(
            candidates, key=lambda kalman: compute_negative_log_likelihood(*self.compute_innovations(kalman)).mean()
        )


def find_tracks(samples: Samples, pipeline: Pipeline) -> tuple[FixedTracks, Diagnostics]:
    """Select a track per sample by `ds+hg`, together with the other stages of `pipeline` that help find the subject."""
    stages = pipeline.stages.with_changes(removed=("km", "rivals"), added=("ds", "hg"))
    run = PipelineRun(Pipeline(stages, pipeline.config).fitted(samples), samples.windows)
    chunks, diagnostics = run_with_diagnostics(FixedTracks.from_output, [run])
    first_windows = [chunk.start for chunk in samples.windows.split_into_chunks()]
    return FixedTracks.concatenate(chunks, first_windows), diagnostics


def compute_negative_log_likelihood(squared_errors: Float64Array, variances: Float64Array) -> Float64Array:
    """Evaluate an isotropic two-dimensional Gaussian: log(2 pi s) + |e|^2 / (2 s), with s the variance per axis."""
    losses: Float64Array = np.log(2 * np.pi * variances) + squared_errors / (2 * variances)
    return losses


class FilterObjective(Objective):
    maximize = False

    def __init__(self, validation: ValidationSet) -> None:
        super().__init__(validation)
        self.tracks, self._diagnostics = find_tracks(validation.samples, validation.pipeline)
        is_scored = self._mark_scored_centroids()
        self._rows_by_group: dict[str, Int64Array] = {}
        for fold in validation.folds:
            rows = np.flatnonzero(is_scored & np.isin(self.tracks.window_indices, fold.test))
            if len(rows):
                self._rows_by_group[fold.name] = rows
        if not self._rows_by_group:
            raise NothingToTuneError(
                "no track is two segments long, so there is nothing to filter: "
                "give `fixed` segments.count=5, or run `tune dbscan` first"
            )

    def __call__(self, pipeline: Pipeline) -> Score:
        return self._score(run_filter(self.tracks.centroids, self.tracks.previous, pipeline.config.kalman))

    def score_raw(self) -> Score:
        """Score no filter: the prediction is the previous centroid, with the maximum-likelihood variance."""
        estimates = predict_last_centroid(self.tracks.centroids, self.tracks.previous)
        variance = max(np.nanmean(estimates.compute_squared_errors(self.tracks.centroids)) / AXIS_COUNT, MIN_VARIANCE)
        return self._score(replace(estimates, variances=np.full(len(estimates.variances), variance)))

    def _mark_scored_centroids(self) -> BoolArray:
        return self.tracks.is_predicted

    @abstractmethod
    def _score_group(self, estimates: StateEstimates, rows: Int64Array) -> float: ...

    def _score(self, estimates: StateEstimates) -> Score:
        squared_errors = estimates.compute_squared_errors(self.tracks.centroids)
        mean_errors = [np.sqrt(squared_errors[rows]).mean() for rows in self._rows_by_group.values()]
        diagnostics = self._diagnostics | {
            "nis": self._compute_held_out_nis(squared_errors / estimates.variances),
            "prediction_error": float(np.mean(mean_errors)),
        }
        groups = {name: self._score_group(estimates, rows) for name, rows in self._rows_by_group.items()}
        return Score(groups, diagnostics)

    def _compute_held_out_nis(self, nis: Float64Array) -> float:
        """Average the normalized innovation squared over the groups.

        A solved scale makes its mean 2 by construction. In that case each group is evaluated at the others' scale.
        """
        group_means = np.array([nis[rows].mean() for rows in self._rows_by_group.values()])
        if len(group_means) > 1 and np.isclose(np.nanmean(nis), AXIS_COUNT):
            other_means = [np.nanmean(np.delete(nis, rows)) for rows in self._rows_by_group.values()]
            group_means *= AXIS_COUNT / np.maximum(other_means, 1e-12)
        return float(group_means.mean())


class Likelihood(FilterObjective):
    title = "negative log-likelihood"
    meaning = "negative log-likelihood of the innovations"

    def _score_group(self, estimates: StateEstimates, rows: Int64Array) -> float:
        squared_errors = estimates.compute_squared_errors(self.tracks.centroids)
        return float(compute_negative_log_likelihood(squared_errors[rows], estimates.variances[rows]).mean())


class ResidualObjective(FilterObjective):
    """The paper's objective. A filter that copies each measurement minimizes it."""

    title = "residual (m)"
    meaning = "distance from the updated state to the measurement just used, in metres"
    min_gain = 0.0

    def _score_group(self, estimates: StateEstimates, rows: Int64Array) -> float:
        return float(np.linalg.norm(estimates.states[rows, :2] - self.tracks.centroids[rows, :2], axis=1).mean())


class KeypointRmse(FilterObjective):
    title = "RMSE (m)"
    meaning = "RMSE from the filtered position to the median keypoint, in metres"
    min_gain = 0.001

    @classmethod
    def find_missing_requirement(cls, dataset: Dataset) -> str | None:
        return "keypoints" if dataset.keypoints is None else None

    @cached_property
    def _targets(self) -> Float64Array:
        return self.validation.samples.compute_median_keypoints(*self.tracks.frame_ranges.T)

    def _mark_scored_centroids(self) -> BoolArray:
        return self.tracks.is_predicted & np.isfinite(self._targets[:, 0])

    def _score_group(self, estimates: StateEstimates, rows: Int64Array) -> float:
        return float(np.sqrt(((estimates.states[rows, :2] - self._targets[rows]) ** 2).sum(axis=1).mean()))
