"""The objective `accuracy`: the probe, cross-validated over the groups. An emptied window is scored like any other."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import compress
from statistics import fmean

import numpy as np

from pipelines.classifiers.base import ModelSpec
from pipelines.classifiers.people import PersonSamples, has_person_tracking
from pipelines.classifiers.probe import ClassMoments, MeanErrors, Probe
from pipelines.core.class_balance import select_by_class
from pipelines.core.names import NO_STRESS
from pipelines.core.ragged import Windows
from pipelines.core.types import BoolArray, Float32Array, Int32Array, Int64Array
from pipelines.data.dataset import Dataset
from pipelines.data.folds import Fold
from pipelines.pipeline import Pipeline
from pipelines.simulation.perturbations import TUNING, Perturber
from studies.tuning.objectives.base import Objective, ValidationSet
from studies.tuning.objectives.diagnostics import run_with_diagnostics
from studies.tuning.objectives.group_accuracy import GroupAccuracies
from studies.tuning.objectives.runs import PipelineRun
from studies.tuning.schema import Diagnostics, GroupScores, Score
from tuner.search import ReportCallback

PERTURBED_SAMPLE_COUNT = 600

type _Scorer = Callable[[Int64Array, Int32Array], BoolArray]
"""Takes sample indices and their labels, and marks those that the probe, as it is fitted at that time, gets right."""


class Accuracy(Objective):
    """The probe always trains on clean samples. With stress, clean and perturbed accuracy count half each."""

    title = "accuracy"
    meaning = "the probe's accuracy"

    def __init__(self, validation: ValidationSet) -> None:
        super().__init__(validation)
        sample_count = len(validation.samples)
        self._probe = Probe(ModelSpec("probe", len(validation.samples.dataset.classes), validation.features))
        # Subsampling each group separately leaves even the smallest one some perturbed samples.
        self._perturbed_indices = np.concatenate([self._select_perturbed_indices(fold) for fold in validation.folds])
        # Samples on which the same folds train form a block, whose moments those folds share.
        is_trained = np.array([np.isin(np.arange(sample_count), fold.train) for fold in validation.folds])
        self._is_block_trained, block_ids = np.unique(is_trained, axis=1, return_inverse=True)
        self._blocks = [np.flatnonzero(block_ids == index) for index in range(self._is_block_trained.shape[1])]
        self._get_perturbed_windows = cache(self._perturb_windows)

    @classmethod
    def find_missing_requirement(cls, dataset: Dataset) -> str | None:
        return None if len(dataset.classes) > 1 else "labels of two or more classes"

    def __call__(self, pipeline: Pipeline) -> Score:
        return self.score_with_reports(pipeline, lambda step, value: None)

    def score_with_reports(self, pipeline: Pipeline, report: ReportCallback) -> Score:
        samples = self.validation.samples
        labels = samples.labels
        fitted_pipelines = self.validation.fit_pipelines(pipeline)
        runs = self.recording_cache.prepare_runs(samples.windows, fitted_pipelines)
        inputs, diagnostics = self._encode(runs)
        stress_scorers = self._create_stress_scorers(pipeline, fitted_pipelines)
        score_clean = self._create_scorer(runs, inputs)
        moments = [ClassMoments.from_rows(inputs, labels, rows, self._probe.spec.classes) for rows in self._blocks]
        accuracies = {stress: GroupAccuracies(self.validation.metric) for stress in (NO_STRESS, *stress_scorers)}
        for step, fold in enumerate(self.validation.folds):
            errors = None
            if self.validation.is_balanced:
                errors = MeanErrors.from_rows(inputs, labels, fold.train, samples.recordings)
            self._probe.fit_moments(list(compress(moments, self._is_block_trained[step])), errors)
            accuracies[NO_STRESS].add_group(fold.name, labels[fold.test], score_clean(fold.test, labels[fold.test]))
            perturbed_rows = np.flatnonzero(np.isin(self._perturbed_indices, fold.test))
            perturbed_labels = labels[self._perturbed_indices[perturbed_rows]]
            for stress, score_perturbed in stress_scorers.items():
                is_correct = score_perturbed(perturbed_rows, perturbed_labels)
                accuracies[stress].add_group(fold.name, perturbed_labels, is_correct)
            groups_by_stress = {stress: groups.compute_scores() for stress, groups in accuracies.items()}
            report(step, fmean(_combine_stresses(groups_by_stress).values()))
        return Score(_combine_stresses(groups_by_stress), diagnostics, groups_by_stress)

    def _select_perturbed_indices(self, fold: Fold) -> Int64Array:
        step = -(-len(self.validation.samples) // PERTURBED_SAMPLE_COUNT)
        indices = fold.test[::step]
        if self.validation.is_balanced:
            return fold.test[select_by_class(self.validation.samples.labels[fold.test], len(indices))]
        return indices

    def _perturb_windows(self, is_persistent: bool) -> dict[str, Windows]:
        """Return the perturbed windows by stress. A recording stage needs a perturbation that persists between them."""
        if not self.validation.stresses:
            return {}
        perturber = Perturber(self.validation.samples)
        return {
            stress.name: perturber.perturb(stress, self._perturbed_indices, self.validation.seed, TUNING, is_persistent)
            for stress in self.validation.stresses
        }

    def _create_stress_scorers(
        self, pipeline: Pipeline, fitted_pipelines: list[tuple[slice, Pipeline]]
    ) -> dict[str, _Scorer]:
        """Create a scorer by stress. Its indices count within the perturbed samples."""
        perturbed_pipelines = [
            (slice(*np.searchsorted(self._perturbed_indices, [rows.start, rows.stop])), fitted_pipeline)
            for rows, fitted_pipeline in fitted_pipelines
        ]
        windows_by_stress = self._get_perturbed_windows(bool(pipeline.create_recording_stages()))
        return {
            stress: self._create_scorer(self.recording_cache.prepare_runs(windows, perturbed_pipelines))
            for stress, windows in windows_by_stress.items()
        }

    def _create_scorer(self, runs: Sequence[PipelineRun], inputs: Float32Array | None = None) -> _Scorer:
        if has_person_tracking(runs[0].pipeline):
            person_samples = [
                PersonSamples.from_windows(run.pipeline, run.windows, self._probe.encode, run.recording_outputs)
                for run in runs
            ]
            return partial(PersonSamples.concatenate(person_samples).mark_correct, self._probe)
        encoded_inputs = self._encode(runs)[0] if inputs is None else inputs
        return lambda rows, labels: self._probe.predict_labels(encoded_inputs[rows]) == labels

    def _encode(self, runs: Sequence[PipelineRun]) -> tuple[Float32Array, Diagnostics]:
        chunks, diagnostics = run_with_diagnostics(lambda output: self._probe.encode(output.get_kept_windows()), runs)
        return np.concatenate(chunks), diagnostics


def _combine_stresses(groups_by_stress: dict[str, GroupScores]) -> GroupScores:
    """Weight each group's clean accuracy and the mean of its perturbed accuracies equally."""
    clean_groups = groups_by_stress[NO_STRESS]
    perturbed = [groups for stress, groups in groups_by_stress.items() if stress != NO_STRESS] or [clean_groups]
    return {name: (clean + fmean(groups[name] for groups in perturbed)) / 2 for name, clean in clean_groups.items()}
