"""The resumable training loop. `schedules` describes its two phases."""

from copy import deepcopy
from pathlib import Path
from pickle import UnpicklingError
from typing import NotRequired, TypedDict

import numpy as np
import torch
from torch import Tensor, nn

from pipelines.classifiers.base import ModelSpec, TrainingData
from pipelines.classifiers.training.hardware import has_bfloat16, keep_freed_memory, record_graphs, use_mixed_precision
from pipelines.classifiers.training.normalized_network import NormalizedNetwork
from pipelines.classifiers.training.optimizer import MuonAdamW, OptimizerState
from pipelines.classifiers.training.schedules import BATCH_SIZE, get_peak_learning_rate, get_schedule, uses_muon
from pipelines.classifiers.training.thresholds import LabelledLogits
from pipelines.core.class_balance import AccuracyMetric, compute_accuracy, select_by_class
from pipelines.core.files import write_atomically
from pipelines.core.types import IntArray

MAX_EVALUATION_WINDOWS = 200
VALIDATION_TOLERANCE = 0.05
MAX_GRADIENT_NORM = 5.0
SAMPLING_EXPONENTS = {AccuracyMetric.PLAIN: 0.5, AccuracyMetric.BALANCED: 0.0}
"""A class is drawn in proportion to this power of its size."""


class TrainingCheckpoint(TypedDict):
    """The stored format of a checkpoint, which `torch.save` serializes."""

    learner: dict[str, Tensor]
    """The state dict of the `NormalizedNetwork`."""
    optimiser: OptimizerState
    progress: tuple[int, list[float], dict[str, Tensor]]
    """The number of completed epochs, the validation curve, and the state dict of the selected epoch."""
    validation: NotRequired[tuple[Tensor, ...]]
    """The fields of `Trainer.last_validation`, or an empty tuple."""


class Trainer:
    """Trains `model` in place.

    With `uses_logit_adjustment`, classes are drawn at their natural frequencies, and balanced in the loss by adding
    their log priors to the logits. A rare sample is then seen far less often, and so is memorized less.
    """

    def __init__(
        self, model: NormalizedNetwork, spec: ModelSpec, training: TrainingData, uses_logit_adjustment: bool = False
    ) -> None:
        self.model = model
        self.schedule = get_schedule(spec)
        self.all_rows = np.union1d(training.fit_rows, training.validation_rows).astype(np.int64)
        self.validation_curve: list[float] = []
        self.last_validation: LabelledLogits | None = None
        """The output at the end of the first phase. It is kept only in training for balanced accuracy."""
        self._spec = spec
        self._training = training
        self._device = model.mean.device
        self._inputs = torch.as_tensor(training.inputs, device=self._device)
        self._labels = torch.tensor(training.labels, dtype=torch.int64, device=self._device)
        self._sampling_exponent = 1.0 if uses_logit_adjustment else SAMPLING_EXPONENTS[training.metric]
        class_counts = torch.bincount(self._labels, minlength=spec.classes).clamp(min=1)
        self._priors = class_counts / class_counts.sum() if uses_logit_adjustment else None
        self._steps_per_epoch = self.schedule.compute_steps_per_epoch(len(self.all_rows))
        self._bfloat16 = has_bfloat16(self._device)
        self._parameters = list(model.parameters())
        self._optimizer = MuonAdamW(self._parameters, self.schedule.weight_decay, uses_muon(spec), self._bfloat16)
        batch_shape = (BATCH_SIZE, model.sampler.steps * model.sampler.points, len(spec.features))
        record_graphs(model.network, torch.zeros(batch_shape, device=self._device), self._bfloat16)
        self._boresight = torch.tensor([*training.boresight, 0.0], device=self._device)
        self._completed_epochs = 0
        self._reported_epochs = 0
        self._selected_state: dict[str, Tensor] = {}

    @keep_freed_memory()
    def run(self) -> None:
        """Run both phases, resuming from the checkpoint if it is readable."""
        checkpoint_path = self._training.checkpoint
        if not (checkpoint_path and self._try_resume(checkpoint_path)):
            self.model.fit_standardization(self._training.inputs, self._training.fit_rows)
        self._report_new_epochs()
        while self._completed_epochs < 2 * self.schedule.epochs:
            self._run_epoch(self._completed_epochs)
            self._completed_epochs += 1
            if checkpoint_path:
                self._save_checkpoint(checkpoint_path)
            self._report_new_epochs()
        self.model.eval()

    def train_epoch(self, rows: IntArray, epoch: int, step_count: int) -> None:
        """Train on `rows`. The draws depend only on the seed and `epoch`, so a checkpoint needs no random state."""
        rng = np.random.default_rng([self._spec.seed % 2**64, epoch])
        labels = self._training.labels[rows]
        sampled_rows = sample_balanced_rows(rows, labels, step_count * BATCH_SIZE, rng, self._sampling_exponent)
        batches = torch.as_tensor(sampled_rows.reshape(step_count, BATCH_SIZE), device=self._device)
        self.model.train()
        with torch.random.fork_rng([self._device] if self._device.type == "cuda" else []):
            torch.manual_seed(rng.integers(2**63))
            for step, batch_rows in enumerate(batches, start=epoch * self._steps_per_epoch):
                self._train_step(batch_rows, step)

    def compute_accuracy(self, rows: IntArray, first_view_only: bool = False) -> float:
        """Return the training data's metric on a subsample of `rows`. Non-finite logits count as errors."""
        logits, labels = self.predict_subsample(rows, first_view_only)
        is_correct = (logits.argmax(axis=1) == labels) & np.isfinite(logits).all(axis=1)
        return compute_accuracy(labels, is_correct, self._training.metric)

    def predict_subsample(self, rows: IntArray, first_view_only: bool = False) -> LabelledLogits:
        """Predict evenly spaced `rows`. For balanced accuracy, every class gets an equal quota."""
        labels = self._training.labels
        if self._training.metric == AccuracyMetric.BALANCED:
            rows = rows[select_by_class(labels[rows], MAX_EVALUATION_WINDOWS)]
        else:
            rows = rows[:: 1 + len(rows) // MAX_EVALUATION_WINDOWS]
        logits = self.model.eval().predict_logits(self._training.inputs[rows], first_view_only)
        return LabelledLogits(logits, labels[rows])

    def _run_epoch(self, epoch: int) -> None:
        if epoch == self.schedule.epochs and self._selected_state:
            self.model.load_state_dict(self._selected_state)
            self._selected_state = {}
        if epoch < self.schedule.epochs and len(self._training.validation_rows) > 0:
            self.train_epoch(self._training.fit_rows, epoch, self._steps_per_epoch)
            self._validate()
            if epoch == self.schedule.epochs - 1 and self._training.metric == AccuracyMetric.BALANCED:
                self.last_validation = self.predict_subsample(self._training.validation_rows)
        else:
            self.train_epoch(self.all_rows, epoch, self._steps_per_epoch)

    def _train_step(self, batch_rows: Tensor, step: int) -> None:
        clouds = self.model.sample_training_view(self._inputs[batch_rows], self._spec, self._boresight)
        with use_mixed_precision(self._device, self._bfloat16):
            logits = self.model.network(clouds)
        self._compute_loss(logits.float(), self._labels[batch_rows]).backward()
        nn.utils.clip_grad_norm_(self._parameters, MAX_GRADIENT_NORM, foreach=True)
        rate_fraction = self.schedule.compute_rate_fraction(step, self._steps_per_epoch)
        self._optimizer.step(get_peak_learning_rate(self._spec) * rate_fraction)

    def _compute_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        smoothing = self.schedule.label_smoothing
        if self._priors is None:
            return nn.functional.cross_entropy(logits, labels, label_smoothing=smoothing)
        # Smoothing towards a uniform distribution would outweigh a rare class's own samples.
        targets = (1 - smoothing) * nn.functional.one_hot(labels, len(self._priors)) + smoothing * self._priors
        return nn.functional.cross_entropy(logits + self._priors.log(), targets)

    def _validate(self) -> None:
        """Select the latest epoch within VALIDATION_TOLERANCE of the best, since the maximum itself is mostly noise."""
        accuracy = self.compute_accuracy(self._training.validation_rows, first_view_only=True)
        self.validation_curve.append(accuracy)
        if accuracy >= max(self.validation_curve) - VALIDATION_TOLERANCE:
            self._selected_state = deepcopy(self.model.state_dict())

    def _report_new_epochs(self) -> None:
        """Call `on_epoch` for each validated epoch that is not yet reported, including those from a checkpoint."""
        if self._training.on_epoch:
            for epoch in range(self._reported_epochs, len(self.validation_curve)):
                self._training.on_epoch(epoch + 1, self.validation_curve[epoch])
        self._reported_epochs = len(self.validation_curve)

    def _save_checkpoint(self, path: Path) -> None:
        checkpoint = TrainingCheckpoint(
            learner=self.model.state_dict(),
            optimiser=self._optimizer.state_dict(),
            progress=(self._completed_epochs, self.validation_curve, self._selected_state),
            validation=tuple(map(torch.tensor, self.last_validation or ())),
        )
        # With a path instead of a file object, torch reports a full disk as an unspecific RuntimeError.
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            torch.save(checkpoint, file)

    def _try_resume(self, path: Path) -> bool:
        """Load the checkpoint at `path`. Return False if it is missing or corrupt."""
        try:
            checkpoint: TrainingCheckpoint = torch.load(path, map_location=self._device, weights_only=True)
        except OSError, RuntimeError, EOFError, UnpicklingError:
            return False
        self.model.load_state_dict(checkpoint["learner"])
        self._optimizer.load_state_dict(checkpoint["optimiser"])
        self._completed_epochs, self.validation_curve, self._selected_state = checkpoint["progress"]
        if tensors := checkpoint.get("validation"):
            self.last_validation = LabelledLogits(*(tensor.cpu().numpy() for tensor in tensors))
        return True


def sample_balanced_rows(
    rows: IntArray, labels: IntArray, count: int, rng: np.random.Generator, exponent: float = 0.5
) -> IntArray:
    """Return `count` shuffled rows, in which each class's frequency is proportional to its size ** `exponent`."""
    order = rng.permutation(len(rows))
    cumulative_weights = np.cumsum(np.bincount(labels)[labels[order]] ** (exponent - 1))
    # Unlike independent draws, systematic sampling omits no row by chance.
    indices = np.searchsorted(cumulative_weights, (np.arange(count) + rng.random()) * cumulative_weights[-1] / count)
    return rng.permutation(rows[order[indices]])
