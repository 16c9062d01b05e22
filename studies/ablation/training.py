"""Training a model on masked samples, or loading it from the output directory."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from filelock import FileLock

from pipelines.classifiers import create_classifier
from pipelines.classifiers.base import Classifier, ModelSpec, TrainingData, TrainingRecord, estimate_boresight
from pipelines.classifiers.probe import Probe
from pipelines.core.class_balance import AccuracyMetric, choose_metric_for_labels
from pipelines.core.errors import InputError
from pipelines.core.files import load_arrays, save_arrays
from pipelines.core.types import IntArray
from pipelines.data.splits import make_validation_folds
from pipelines.data.stratify import select_covering_folds
from pipelines.data.windows import Samples
from pipelines.model_settings import PROBE
from studies.ablation.keys import BalancedModelKey, ModelSpecKey, TrainedModelKey, TrainingPointsKey
from studies.ablation.masks import MaskedWindows
from studies.store import Store

type EpochCallback = Callable[[int, float], None]
"""Takes an epoch's number and its validation accuracy."""


@dataclass(frozen=True, eq=False)
class TrainedModel:
    key: str
    classifier: Classifier
    record: TrainingRecord
    is_saved: bool
    """False for a plugin model that has no state to save."""


class ModelTrainer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._unsaved_models: dict[str, TrainedModel] = {}
        self._reference_accuracies: dict[tuple[str, tuple[str, ...], AccuracyMetric], float] = {}

    def train_or_load(
        self,
        spec: ModelSpec,
        samples: Samples,
        points: MaskedWindows,
        on_epoch: EpochCallback | None = None,
        *,
        metric: AccuracyMetric | None = None,
    ) -> TrainedModel:
        """Return the model for these points. A stored model replays its learning curve to `on_epoch`.

        The model is trained for `metric`, which by default follows from the class counts of `samples`.
        """
        metric = metric or choose_metric_for_labels(samples.labels)
        key_class = BalancedModelKey if metric == AccuracyMetric.BALANCED else TrainedModelKey
        points_key = TrainingPointsKey(samples.digest, points.digest).digest
        key = key_class(points_key, ModelSpecKey.from_spec(spec)).digest
        if key in self._unsaved_models:
            return self._unsaved_models[key]
        classifier = create_classifier(spec)
        checkpoint = self._store.directory / "cache" / "training" / f"{key}.pt"
        checkpoint.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(checkpoint.with_suffix(".lock")):
            if model := self._load_model(key, classifier, on_epoch):
                return model
            data = build_training_data(classifier, samples, points, checkpoint, on_epoch, metric)
            if spec.name != PROBE:
                reference_accuracy = self._get_reference_accuracy(points_key, spec, samples, points, metric)
                data = replace(data, reference_accuracy=reference_accuracy)
            model = self._train_model(key, classifier, data)
            for path in checkpoint.parent.glob(f"{key}*.pt"):
                path.unlink()
        return model

    def _load_model(self, key: str, classifier: Classifier, on_epoch: EpochCallback | None) -> TrainedModel | None:
        arrays = load_arrays(self._store.get_model_path(key))
        if not arrays:
            return None
        record, state = TrainingRecord.split_from(arrays)
        classifier.load_state(state)
        if on_epoch:
            for epoch, accuracy in enumerate(record.curve, start=1):
                on_epoch(epoch, accuracy)
        return TrainedModel(key, classifier, record, is_saved=True)

    def _train_model(self, key: str, classifier: Classifier, data: TrainingData) -> TrainedModel:
        record = classifier.fit(data) or TrainingRecord()
        state = classifier.get_state()
        model = TrainedModel(key, classifier, record, is_saved=state is not None)
        if state is None:
            self._unsaved_models[key] = model
        else:
            save_arrays(self._store.get_model_path(key), state | record.as_arrays())
        return model

    def _get_reference_accuracy(
        self, points_key: str, spec: ModelSpec, samples: Samples, points: MaskedWindows, metric: AccuracyMetric
    ) -> float:
        key = (points_key, spec.features, metric)
        if key not in self._reference_accuracies:
            probe_spec = replace(spec, name=PROBE)
            self._reference_accuracies[key] = compute_reference_accuracy(probe_spec, samples, points, metric)
        return self._reference_accuracies[key]


def build_training_data(
    classifier: Classifier,
    samples: Samples,
    points: MaskedWindows,
    checkpoint: Path | None = None,
    on_epoch: EpochCallback | None = None,
    metric: AccuracyMetric | None = None,
) -> TrainingData:
    """Encode the points, and hold out one validation fold if the samples can be split."""
    metric = metric or choose_metric_for_labels(samples.labels)
    fit_rows, validation_rows = _split_for_validation(samples, metric)
    return TrainingData(
        points.encode(classifier),
        samples.labels,
        fit_rows,
        validation_rows,
        checkpoint=checkpoint,
        on_epoch=on_epoch,
        boresight=estimate_boresight(samples.windows),
        metric=metric,
        recordings=samples.recordings,
    )


def _split_for_validation(samples: Samples, metric: AccuracyMetric) -> tuple[IntArray, IntArray]:
    try:
        folds = make_validation_folds(samples)
    except InputError:
        # A model can still be trained on all samples, without a learning curve.
        return np.arange(len(samples)), np.arange(0)
    if metric == AccuracyMetric.BALANCED:
        folds = select_covering_folds(folds, 1)
    return folds[0].train, folds[0].test


def compute_reference_accuracy(
    spec: ModelSpec, samples: Samples, points: MaskedWindows, metric: AccuracyMetric | None = None
) -> float:
    """Return the probe's validation accuracy on these points and features, or 0 without a validation fold."""
    probe = Probe(spec)
    data = build_training_data(probe, samples, points, metric=metric)
    rows = data.validation_rows
    if not len(rows):
        return 0.0
    probe.fit_rows(data.inputs, samples.labels, data.fit_rows, data.metric, data.recordings)
    return probe.compute_accuracy(data.inputs[rows], samples.labels[rows], data.metric)
