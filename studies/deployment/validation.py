"""Cross-validation within a model's training set, which gives unbiased scores for its thresholds.

Each fold has a copy of the model and an open-set scorer, both trained without the fold's validation samples.
Background recordings are those without any action: of other movement, or of the empty scene.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pipelines.core.class_balance import AccuracyMetric, choose_metric_for_labels, select_by_class
from pipelines.core.errors import InputError
from pipelines.core.kernels import map_in_threads
from pipelines.core.ragged import Windows, select_evenly
from pipelines.core.types import Float32Array, Float64Array, FloatArray, IntArray
from pipelines.data.dataset import Dataset
from pipelines.data.folds import Fold
from pipelines.data.splits import make_validation_folds
from pipelines.data.stratify import select_covering_folds
from pipelines.data.windows import Samples
from pipelines.inference.model_outputs import ModelOutputs
from pipelines.inference.open_set.features import extract_features
from pipelines.inference.open_set.negatives import synthesize_empty_scenes, synthesize_negatives
from pipelines.inference.open_set.scorer import OpenSetScorer
from pipelines.inference.predict import prepare_dataset
from pipelines.inference.recognizer import Recognizer
from pipelines.inference.windowed_dataset import WindowedDataset
from studies.ablation.masks import mask_windows
from studies.ablation.training import ModelTrainer
from studies.progress import log
from studies.workspace import Workspace

MIN_FOLD_COUNT = 3
TARGET_VALIDATION_SAMPLES = 1000
"""Folds beyond the minimum are added until they validate this many samples in total."""
MAX_VALIDATION_SAMPLES_PER_FOLD = 2500
MIN_VALIDATION_SAMPLES_PER_CLASS = 30

SCORER_SAMPLE_BUDGET = 3000
MIN_SCORER_BUDGET_PER_CLASS = 150
MIN_NEGATIVES_PER_CORRUPTION = 40
MAX_NEGATIVES_PER_CORRUPTION = 500
MAX_SYNTHETIC_EMPTY_SCENES = 1000
MAX_BACKGROUND_SAMPLES_PER_FOLD = 1500


class ScoredSamples(NamedTuple):
    logits: FloatArray
    scores: Float64Array
    """From `OpenSetScorer`."""


class _Negatives(NamedTuple):
    source_indices: IntArray
    """The scorer's training samples from which they were synthesized."""
    windows: Windows
    features: Float32Array


@dataclass(frozen=True, eq=False)
class FoldModel:
    """A model that was trained without one fold, and its outputs on samples that it was not trained on."""

    fold: Fold
    recognizer: Recognizer
    scorer: OpenSetScorer
    background_segments: list[WindowedDataset]
    """The held-out segment of each background dataset."""
    labels: IntArray
    """Of `actions`."""
    actions: ScoredSamples
    synthetic_negatives: ScoredSamples
    background: ScoredSamples


def retrain_recognizer(
    workspace: Workspace, recognizer: Recognizer, training_set: Samples, metric: AccuracyMetric | None = None
) -> Recognizer:
    """Return a copy whose classifier is trained on `training_set`. The weights are cached in the output directory.

    By default, the metric that training optimizes follows from the class counts of `training_set`.
    """
    masked = mask_windows(workspace, training_set.digest, training_set.windows, recognizer.point_pipeline)
    trained = ModelTrainer(workspace.store).train_or_load(recognizer.model, training_set, masked, metric=metric)
    return replace(recognizer, state=trained.classifier.get_state() or {}, graph=None)


@dataclass(frozen=True, eq=False)
class CrossValidation:
    workspace: Workspace
    recognizer: Recognizer
    training_set: Samples
    other: Dataset | None
    """Recordings of movement that is not an action."""
    empty: Dataset | None
    """Recordings of the empty scene."""

    @property
    def background_datasets(self) -> list[Dataset]:
        return [dataset for dataset in (self.other, self.empty) if dataset]

    @cached_property
    def metric(self) -> AccuracyMetric:
        """The exported model's metric. The folds' models use it too, whatever their own class counts are."""
        return choose_metric_for_labels(self.training_set.labels)

    @cached_property
    def fold_models(self) -> list[FoldModel]:
        """One model per validation fold, or an empty list if the training set cannot be split."""
        return [self._train_fold_model(index, fold) for index, fold in enumerate(self._folds)]

    def fit_scorer(self, excluded_fold: int | None = None) -> OpenSetScorer:
        """Fit a scorer on the training set and the background recordings, optionally without one fold."""
        is_included = np.ones(len(self._scorer_indices), np.bool_)
        if excluded_fold is not None:
            is_included = np.isin(self._scorer_indices, self._folds[excluded_fold].train)
        corrupted = [negatives.features[is_included[negatives.source_indices]] for negatives in self._negatives]
        scene_sources, scene_features = self._synthetic_empty_scenes
        empty_features = np.concatenate(
            [scene_features[is_included[scene_sources]], self._join_segments(self._empty_features, excluded_fold)]
        )
        return OpenSetScorer.fit(
            self._features[is_included],
            self.training_set.labels[self._scorer_indices[is_included]],
            len(self.recognizer.classes),
            [empty_features, *corrupted, self._join_segments(self._other_features, excluded_fold)],
        )

    @cached_property
    def _folds(self) -> list[Fold]:
        try:
            folds = [fold for fold in make_validation_folds(self.training_set) if len(fold.train)]
        except InputError:
            return []
        sample_counts = np.cumsum([len(fold.test) for fold in folds])
        required_count = int(np.searchsorted(sample_counts, TARGET_VALIDATION_SAMPLES)) + 1
        fold_count = max(MIN_FOLD_COUNT, required_count)
        if self.metric == AccuracyMetric.BALANCED:
            return select_covering_folds(folds, fold_count)
        return folds[:fold_count]

    def _subsample_validation_set(self, samples: Samples) -> Samples:
        """Subsample evenly, which keeps the class proportions. With imbalanced classes, add a quota of each class."""
        indices = select_evenly(len(samples), MAX_VALIDATION_SAMPLES_PER_FOLD)
        if self.metric == AccuracyMetric.BALANCED:
            quota = MIN_VALIDATION_SAMPLES_PER_CLASS * len(self.recognizer.classes)
            indices = np.union1d(indices, select_by_class(samples.labels, quota))
        return samples[indices]

    def _train_fold_model(self, index: int, fold: Fold) -> FoldModel:
        log.info("Calibrating thresholds on %s (validation fold %d of %d).", fold.name, index + 1, len(self._folds))
        recognizer = retrain_recognizer(self.workspace, self.recognizer, fold.training_set, self.metric)
        scorer = self.fit_scorer(index)

        def score_batches(batches: Sequence[tuple[FloatArray, Float32Array]]) -> ScoredSamples:
            logits = np.concatenate([np.empty((0, len(recognizer.classes))), *(batch[0] for batch in batches)])
            features = np.concatenate([self._features[:0], *(batch[1] for batch in batches)])
            return ScoredSamples(logits, scorer(features, logits))

        validation_set = self._subsample_validation_set(fold.test_set)
        actions = self._select_active(recognizer.compute_outputs(validation_set.windows).select_primary_rows())
        negative_batches = self._classify_negatives(recognizer, fold)
        segments = [self._split_background(dataset)[index] for dataset in self.background_datasets]
        background = [
            self._select_active(recognizer.compute_outputs(segment.samples.windows))
            for segment in segments
            if len(segment.samples)
        ]
        return FoldModel(
            fold=fold,
            recognizer=recognizer,
            scorer=scorer,
            background_segments=segments,
            labels=validation_set.labels[actions.sample_indices],
            actions=score_batches([(actions.logits, actions.features)]),
            synthetic_negatives=score_batches(negative_batches),
            background=score_batches([(outputs.logits, outputs.features) for outputs in background]),
        )

    def _classify_negatives(self, recognizer: Recognizer, fold: Fold) -> list[tuple[FloatArray, Float32Array]]:
        """Return the logits and features of the negatives that were synthesized from the fold's validation samples."""
        is_validated = np.isin(self._scorer_indices, fold.test)
        classifier = recognizer.classifier
        batches = []
        for source_indices, windows, features in self._negatives:
            rows = np.flatnonzero(is_validated[source_indices])
            if len(rows):
                batches.append((classifier.predict_logits(classifier.encode(windows[rows])), features[rows]))
        return batches

    def _select_active(self, outputs: ModelOutputs) -> ModelOutputs:
        """Keep the rows with enough movement to reach the open-set detector."""
        return outputs.select_rows(outputs.activities > self.recognizer.min_activity)

    @cached_property
    def _scorer_indices(self) -> IntArray:
        """The training samples for the scorer. Each class has its own budget, so a rare one is not lost."""
        labels = self.training_set.labels
        class_rows = [np.flatnonzero(labels == label) for label in np.unique(labels)]
        budget = max(MIN_SCORER_BUDGET_PER_CLASS, SCORER_SAMPLE_BUDGET // len(class_rows))
        return np.sort(np.concatenate([rows[select_evenly(len(rows), budget)] for rows in class_rows]))

    @cached_property
    def _kept_windows(self) -> Windows:
        samples = self.training_set
        masked = mask_windows(self.workspace, samples.digest, samples.windows, self.recognizer.point_pipeline)
        subset = masked.select(self._scorer_indices)
        return subset.windows.compact(subset.keep).select_channels(self.recognizer.channels)

    @cached_property
    def _features(self) -> Float32Array:
        return _extract_features_in_threads(self._kept_windows)

    @cached_property
    def _negatives(self) -> list[_Negatives]:
        count = min(max(len(self._kept_windows) // 4, MIN_NEGATIVES_PER_CORRUPTION), MAX_NEGATIVES_PER_CORRUPTION)
        return [
            _Negatives(source_indices, windows, _extract_features_in_threads(windows))
            for source_indices, windows in synthesize_negatives(self._kept_windows, count)
        ]

    @cached_property
    def _synthetic_empty_scenes(self) -> tuple[IntArray, Float32Array]:
        """Source indices and features. Without clutter no such scene is active, and both arrays are empty."""
        count = min(2 * len(self._scorer_indices), MAX_SYNTHETIC_EMPTY_SCENES)
        source_indices, windows = synthesize_empty_scenes(self.training_set.windows[self._scorer_indices], count)
        outputs = self._select_active(self.recognizer.compute_outputs(windows).select_primary_rows())
        return source_indices[outputs.sample_indices], outputs.features

    def _split_background(self, dataset: Dataset) -> list[WindowedDataset]:
        """Divide the frames into one contiguous segment per fold."""
        windowed = prepare_dataset(self.recognizer, dataset)
        frame_count = len(windowed.frame_mask)
        fold_indices = np.arange(frame_count) * len(self._folds) // frame_count
        return [
            WindowedDataset.from_dataset(windowed.dataset, windowed.windowing, fold_indices == index)
            for index in range(len(self._folds))
        ]

    @cached_property
    def _other_features(self) -> dict[int, Float32Array]:
        return self._extract_background_features(self.other)

    @cached_property
    def _empty_features(self) -> dict[int, Float32Array]:
        return self._extract_background_features(self.empty)

    def _extract_background_features(self, dataset: Dataset | None) -> dict[int, Float32Array]:
        """Return the features of each segment's active samples, by fold index."""
        features = {}
        for index, segment in enumerate(self._split_background(dataset) if dataset else ()):
            samples = segment.samples.subsample(MAX_BACKGROUND_SAMPLES_PER_FOLD)
            if len(samples):
                features[index] = self._select_active(self.recognizer.compute_outputs(samples.windows)).features
        return features

    def _join_segments(self, features_by_fold: dict[int, Float32Array], excluded_fold: int | None) -> Float32Array:
        included = [features for index, features in features_by_fold.items() if index != excluded_fold]
        return np.concatenate([self._features[:0], *included])


def _extract_features_in_threads(windows: Windows) -> Float32Array:
    chunks = map_in_threads(lambda chunk: extract_features(windows[chunk]), windows.split_into_chunks())
    return np.concatenate(list(chunks))
