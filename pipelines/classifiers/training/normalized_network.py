"""A network together with its input standardization, view averaging and augmentation."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from pipelines.classifiers.base import ModelSpec
from pipelines.classifiers.sampling import PointSampler
from pipelines.classifiers.training.augmentation import augment_clouds, sample_view
from pipelines.classifiers.training.hardware import keep_freed_memory
from pipelines.classifiers.training.range_augmentation import augment_range
from pipelines.classifiers.training.schedules import uses_muon
from pipelines.core.types import Float32Array, FloatArray, IntArray

MAX_STATISTICS_WINDOWS = 2000
MIN_STD = 1e-3
"""A channel with a smaller standard deviation counts as constant, and is not scaled."""
POINTS_PER_PREDICTION_BATCH = 4096
MUON_AUGMENTATION_FACTOR = 0.7
"""Multiplies the augmentation strength in Muon's shorter schedule, for a network without time steps."""


class NormalizedNetwork(nn.Module):
    """Maps encoded windows to logits. `network`, `mean` and `spread` are keys of the stored weights."""

    mean: Tensor
    spread: Tensor
    """The standard deviation of each channel, or 1 for a channel that is not scaled."""
    logit_offsets: Tensor | None
    """Added to the logits in prediction. The stored weights have this key only if it is not None."""

    def __init__(self, network: nn.Module, sampler: PointSampler, channel_count: int) -> None:
        super().__init__()
        self.network = network
        self.sampler = sampler
        self.register_buffer("mean", torch.zeros(channel_count))
        self.register_buffer("spread", torch.ones(channel_count))
        self.register_buffer("logit_offsets", None)

    def fit_standardization(self, inputs: FloatArray, rows: IntArray) -> None:
        """Estimate `mean` and `spread` on a subsample of `inputs[rows]`.

        The sampler has already centred x and y. x, y and z are not scaled, because neighbourhoods are in metres.
        """
        subsample = inputs[rows[:: 1 + len(rows) // MAX_STATISTICS_WINDOWS], :, 2:].astype(np.float64)
        std = subsample[..., 1:].std(axis=(0, 1))
        self.mean[2:] = torch.from_numpy(subsample.mean(axis=(0, 1)))
        self.spread[3:] = torch.from_numpy(np.where(std > MIN_STD, std, 1.0))

    def sample_training_view(self, inputs: Tensor, spec: ModelSpec, boresight: Tensor) -> Tensor:
        """Return one random, standardized and augmented view of each encoded window."""
        clouds = self._standardize(sample_view(inputs, self.sampler))
        if self.sampler.steps == 1:
            factor = MUON_AUGMENTATION_FACTOR if uses_muon(spec) else 1
            return augment_clouds(clouds, spec.augmentation * factor)
        intensity_column = spec.features.index("intensity") if "intensity" in spec.features else None
        clouds = augment_clouds(clouds, spec.augmentation)
        return augment_range(clouds, self.sampler.steps, intensity_column, boresight, spec.augmentation)

    @keep_freed_memory()
    @torch.inference_mode()
    def predict_logits(self, inputs: FloatArray, first_view_only: bool = False) -> Float32Array:
        """Predict in batches, in float32 on every device, so that the output does not depend on the hardware."""
        if first_view_only:
            by_step = inputs.reshape(len(inputs), self.sampler.steps, -1, inputs.shape[2])
            inputs = by_step[:, :, : self.sampler.points].reshape(len(inputs), -1, inputs.shape[2])
        batch_size = max(1, POINTS_PER_PREDICTION_BATCH // inputs.shape[1])
        batches = (inputs[start : start + batch_size] for start in range(0, len(inputs), batch_size))
        return torch.cat([self(torch.tensor(batch, device=self.mean.device)) for batch in batches]).cpu().numpy()

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the logits of each encoded window, averaged over its views."""
        batch_size, point_count, channel_count = inputs.shape
        points_per_view = self.sampler.steps * self.sampler.points
        view_count = point_count // points_per_view
        by_step = self._standardize(inputs).view(batch_size, self.sampler.steps, view_count, -1, channel_count)
        logits: Tensor = self.network(by_step.transpose(1, 2).reshape(-1, points_per_view, channel_count))
        logits = logits.view(batch_size, view_count, -1).mean(dim=1)
        return logits if self.logit_offsets is None else logits + self.logit_offsets

    def load_weights(self, state: Mapping[str, Tensor]) -> None:
        """Load a state dict, with or without `logit_offsets`."""
        offsets = state.get("logit_offsets")
        self.logit_offsets = None if offsets is None else torch.empty_like(offsets, device=self.mean.device)
        self.load_state_dict(state)

    def _standardize(self, inputs: Tensor) -> Tensor:
        # Broadcasting over a short last axis is slow, so the statistics are tiled along whole windows.
        point_count = inputs.shape[1]
        centred = inputs.float().flatten(1) - self.mean.repeat(point_count)
        return (centred / self.spread.repeat(point_count)).view_as(inputs)
