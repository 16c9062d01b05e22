"""The adapter from a torch module to `Classifier`."""

from collections.abc import Callable
from dataclasses import replace
from time import perf_counter

import numpy as np
import torch

from pipelines.classifiers.adapters.onnx_runtime import INPUT_NAME
from pipelines.classifiers.base import ModelSpec, TrainingData, TrainingRecord, softmax
from pipelines.classifiers.sampling import get_point_sampler
from pipelines.classifiers.training.hardware import keep_freed_memory, prepare_device
from pipelines.classifiers.training.normalized_network import NormalizedNetwork
from pipelines.classifiers.training.schedules import BATCH_SIZE
from pipelines.classifiers.training.thresholds import find_unlearned_classes, fit_logit_offsets
from pipelines.classifiers.training.trainer import MAX_EVALUATION_WINDOWS, Trainer
from pipelines.core.class_balance import compute_accuracy
from pipelines.core.errors import InputError
from pipelines.core.ragged import Windows
from pipelines.core.types import FloatArray, NamedArrays

TIMED_STEPS = 3
ACCURACY_TOLERANCE = 0.05
RESTART_SEED_OFFSET = 2**32
RESTART_CHECKPOINT_SUFFIX = ".again.pt"
ADJUSTED_CHECKPOINT_SUFFIX = ".adjusted.pt"


class NeuralClassifier:
    """Trains and runs the module that `create_module(classes=..., channels=...)` returns."""

    def __init__(self, spec: ModelSpec, create_module: Callable[..., torch.nn.Module]) -> None:
        self._create_module = create_module
        self.sampler = get_point_sampler(spec.name, spec.size)
        self.spec = replace(spec, features=self.sampler.select_features(spec.features))
        self.model = self._create_model(self.spec.seed)

    def encode(self, windows: Windows) -> FloatArray:
        return self.sampler.encode(windows, self.spec.features, self.spec.seed)

    def fit(self, training: TrainingData) -> TrainingRecord:
        """Train the network, and retrain once with a new seed and half the learning rate if it underfits.

        It underfits if its training accuracy is over ACCURACY_TOLERANCE below `training.reference_accuracy` or below
        its own best validation accuracy. The run with the higher training accuracy is kept. Every accuracy is in
        `training.metric`. For balanced accuracy, a run that fits but overfits a class is also repeated.
        """
        first_run = self._train(self.spec, training)
        curve = tuple(first_run.validation_curve)
        min_accuracy = max(training.reference_accuracy, *curve, 0) - ACCURACY_TOLERANCE
        first_accuracy = first_run.compute_accuracy(first_run.all_rows)
        self.model = first_run.model
        if first_accuracy >= min_accuracy:
            return TrainingRecord(curve, restarts=int(self._retrain_if_overfitted(first_run, training)))

        restart_spec = replace(self.spec, seed=self.spec.seed + RESTART_SEED_OFFSET, rate=self.spec.rate / 2)
        second_run = self._train(restart_spec, _prepare_second_run(training, RESTART_CHECKPOINT_SUFFIX))
        second_accuracy = second_run.compute_accuracy(second_run.all_rows)
        if second_accuracy > first_accuracy:
            self.model = second_run.model

        # Two runs that agree have reached the model's capacity, unless both are at the majority-class baseline.
        best_accuracy = max(first_accuracy, second_accuracy)
        is_majority = training.labels == np.bincount(training.labels).argmax()
        majority_accuracy = compute_accuracy(training.labels, is_majority, training.metric)
        runs_agree = abs(first_accuracy - second_accuracy) < ACCURACY_TOLERANCE
        reached_capacity = runs_agree and best_accuracy > majority_accuracy + ACCURACY_TOLERANCE
        return TrainingRecord(curve, restarts=1, converged=bool(reached_capacity or best_accuracy >= min_accuracy))

    def predict_proba(self, inputs: FloatArray) -> FloatArray:
        return softmax(self.predict_logits(inputs))

    def predict_logits(self, inputs: FloatArray) -> FloatArray:
        if len(inputs) == 0:
            return np.empty((0, self.spec.classes), np.float32)
        return self.model.predict_logits(inputs)

    def as_onnx(self) -> bytes:
        """Return a serialized ONNX graph from one encoded sample to its logits."""
        from pipelines.classifiers.adapters.onnx_export import export_to_onnx

        sample = torch.zeros(1, self.sampler.points_per_window, len(self.spec.features), dtype=torch.float16)
        # A deep copy of a network that was trained on CUDA would still call the original's graphed `forward`.
        model = self._create_model(self.spec.seed).cpu()
        model.load_weights(self.model.state_dict())
        return export_to_onnx(model.eval(), sample, INPUT_NAME)

    @keep_freed_memory()
    def estimate_seconds(self, training: TrainingData, window_count: int) -> tuple[float, float]:
        trainer = Trainer(self._create_model(self.spec.seed), self.spec, training)
        batch = training.inputs[:BATCH_SIZE]
        step_seconds = _measure_seconds(lambda: trainer.train_epoch(trainer.all_rows, 0, TIMED_STEPS)) / TIMED_STEPS
        prediction_seconds = _measure_seconds(lambda: trainer.model.eval().predict_logits(batch)) / len(batch)
        validation_count = window_count * len(training.validation_rows) / len(trainer.all_rows)
        validation_seconds = min(MAX_EVALUATION_WINDOWS, validation_count) * prediction_seconds / self.sampler.views
        epoch_seconds = trainer.schedule.compute_steps_per_epoch(window_count) * step_seconds
        # Both training phases run `epochs` epochs, and only the first validates.
        return trainer.schedule.epochs * (2 * epoch_seconds + validation_seconds), prediction_seconds

    def get_state(self) -> NamedArrays:
        return {name: tensor.cpu().numpy().copy() for name, tensor in self.model.state_dict().items()}

    def load_state(self, state: NamedArrays) -> None:
        try:
            self.model.load_weights({name: torch.tensor(array) for name, array in state.items()})
        except RuntimeError as error:
            raise InputError(
                f"the saved weights do not fit {self.spec.name} at size {self.spec.size}: train the model again"
            ) from error

    def _retrain_if_overfitted(self, first_run: Trainer, training: TrainingData) -> bool:
        """If `first_run` did not recognize a class in validation, retrain with logit adjustment, and return True."""
        if first_run.last_validation is None:
            return False
        classes = find_unlearned_classes(first_run.last_validation, training.labels[training.fit_rows])
        if not classes:
            return False
        second_training = _prepare_second_run(training, ADJUSTED_CHECKPOINT_SUFFIX)
        second_run = self._train(self.spec, second_training, uses_logit_adjustment=True)
        assert second_run.last_validation is not None
        training_logits = second_run.predict_subsample(second_run.all_rows)
        if np.isfinite(training_logits.logits).all():
            offsets = fit_logit_offsets(second_run.last_validation, training_logits, classes)
            self.model = second_run.model
            self.model.logit_offsets = torch.tensor(offsets, device=self.model.mean.device)
        return True

    def _train(self, spec: ModelSpec, training: TrainingData, uses_logit_adjustment: bool = False) -> Trainer:
        trainer = Trainer(self._create_model(spec.seed), spec, training, uses_logit_adjustment)
        trainer.run()
        return trainer

    def _create_model(self, seed: int) -> NormalizedNetwork:
        """Initialize a network from `seed`, without changing torch's global random state."""
        channel_count = len(self.spec.features)
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed % 2**64)
            module = self._create_module(classes=self.spec.classes, channels=channel_count)
        return NormalizedNetwork(module, self.sampler, channel_count).to(prepare_device()).eval()


def _prepare_second_run(training: TrainingData, checkpoint_suffix: str) -> TrainingData:
    """Give the run its own checkpoint, and leave the learning curve to the first run."""
    checkpoint = training.checkpoint.with_suffix(checkpoint_suffix) if training.checkpoint else None
    return replace(training, checkpoint=checkpoint, on_epoch=None)


def _measure_seconds(function: Callable[[], object]) -> float:
    """Time the second of two calls, because the first compiles kernels."""
    function()
    start = perf_counter()
    function()
    return perf_counter() - start
