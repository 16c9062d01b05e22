"""The objective of the model study: the clean accuracy of the tuned model itself."""

from dataclasses import dataclass, replace
from functools import lru_cache
from statistics import fmean

import numpy as np

from pipelines.classifiers import create_classifier
from pipelines.classifiers.base import ModelSpec, TrainingData, apply_model_settings, estimate_boresight
from pipelines.core.class_balance import compute_accuracy
from pipelines.core.names import NO_STRESS
from pipelines.core.types import BoolArray, Float32Array, ParameterValue, ParameterValues
from pipelines.data.folds import Fold
from pipelines.data.stratify import select_covering_folds
from pipelines.model_settings import PROBE
from pipelines.pipeline import Pipeline
from studies.tuning.objectives.base import Objective, ValidationSet
from studies.tuning.objectives.group_accuracy import GroupAccuracies
from studies.tuning.schema import Score
from tuner.search import ReportCallback

MAX_GROUP_COUNT = 3


@dataclass(frozen=True)
class PipelineWithModel(Pipeline):
    """A pipeline with the settings of the model that follows it."""

    settings: tuple[tuple[str, ParameterValue], ...] = ()

    def get_values(self) -> ParameterValues:
        return super().get_values() | dict(self.settings)


class ModelAccuracy(Objective):
    """A network first trains for one epoch on one group, so that a poor trial is pruned at a tenth of its cost."""

    title = "accuracy"
    meaning = "the model's accuracy"

    def __init__(self, validation: ValidationSet, model: ModelSpec) -> None:
        super().__init__(validation)
        self._model = model
        self._folds = validation.folds[:MAX_GROUP_COUNT]
        if validation.is_balanced:
            self._folds = select_covering_folds(validation.folds, MAX_GROUP_COUNT)
        self._get_inputs = lru_cache(1)(self._encode)

    def __call__(self, pipeline: Pipeline) -> Score:
        return self._score(pipeline, None)

    def score_with_reports(self, pipeline: Pipeline, report: ReportCallback) -> Score:
        return self._score(pipeline, report)

    def score_raw(self) -> Score:
        return Score({}, {})

    def _score(self, pipeline: Pipeline, report: ReportCallback | None) -> Score:
        model = apply_model_settings(self._model, pipeline.get_values())
        folds = self._folds
        labels = self.validation.samples.labels
        # Of the settings, only the features change the inputs, so trials that differ in others share them.
        inputs = self._get_inputs(
            Pipeline(pipeline.stages, pipeline.config), replace(self._model, features=model.features)
        )
        if report and model.name != PROBE:
            is_correct = self._train_and_test(replace(model, epochs=1), inputs, folds[0])
            report(0, compute_accuracy(labels[folds[0].test], is_correct, self.validation.metric))
        accuracies = GroupAccuracies(self.validation.metric)
        for step, fold in enumerate(folds, start=1):
            accuracies.add_group(fold.name, labels[fold.test], self._train_and_test(model, inputs, fold))
            if report and step < len(folds):
                report(step, fmean(accuracies.compute_scores().values()))
        groups = accuracies.compute_scores()
        return Score(groups, {}, {NO_STRESS: groups})

    def _encode(self, pipeline: Pipeline, model: ModelSpec) -> Float32Array:
        classifier = create_classifier(model)
        windows = self.validation.samples.windows
        chunks: list[Float32Array] = []
        for rows, fitted_pipeline in self.validation.fit_pipelines(pipeline):
            chunks += fitted_pipeline.map_chunks(
                lambda output: classifier.encode(output.get_kept_windows()), windows[rows]
            )
        return np.concatenate(chunks)

    def _train_and_test(self, model: ModelSpec, inputs: Float32Array, fold: Fold) -> BoolArray:
        """Return whether each of the fold's test samples is classified correctly."""
        classifier = create_classifier(model)
        samples = self.validation.samples
        rows = np.arange(len(fold.train))
        training = TrainingData(
            inputs[fold.train],
            samples.labels[fold.train],
            fit_rows=rows,
            validation_rows=rows[:0],
            boresight=estimate_boresight(samples.windows),
            metric=self.validation.metric,
            recordings=samples.recordings[fold.train],
        )
        classifier.fit(training)
        is_correct: BoolArray = classifier.predict_proba(inputs[fold.test]).argmax(axis=1) == samples.labels[fold.test]
        return is_correct
