"""The interface that every classifier implements, and its input and output types."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, Self

import msgspec
import numpy as np

from pipelines.core.class_balance import AccuracyMetric
from pipelines.core.errors import InputError, validate_choice
from pipelines.core.ragged import XYZ, Windows, select_evenly
from pipelines.core.types import FloatArray, IntArray, NamedArrays
from pipelines.model_settings import DEFAULT_SHRINKAGE, FeatureSettings

FEATURES = ("x", "y", "z", "time", "doppler", "intensity")
SIZES = ("small", "paper")
MAX_BORESIGHT_WINDOWS = 100
RECORD_PREFIX = "training/"
"""Marks the arrays of a `TrainingRecord` in the .npz file that also holds the weights."""


@dataclass(frozen=True)
class ModelSpec:
    """Everything that determines a trained model, apart from its data.

    The field names are stored in model.json and hashed into cache keys, so they must not change.
    """

    name: str
    """A built-in model, or `package.module:Class`."""
    classes: int
    """The number of classes."""
    features: tuple[str, ...] = XYZ
    """In the order of FEATURES. Always includes x, y and z."""
    size: str = "small"
    recipe: str = "quick"
    """The name of the training schedule."""
    epochs: int | None = None
    """Overrides the schedule's epoch count."""
    seed: int = 0
    rate: float = 1.0
    """Multiplies a network's learning rate."""
    width: float = 1.0
    """Multiplies a network's layer widths."""
    augmentation: float = 1.0
    """Multiplies a network's augmentation strength."""
    shrinkage: float = DEFAULT_SHRINKAGE
    """The probe's covariance shrinkage. With imbalanced classes it is the minimum."""


@dataclass(frozen=True, eq=False)
class TrainingData:
    """An encoded training set. A network fits on `fit_rows` and selects its epoch on `validation_rows`."""

    inputs: FloatArray
    """The output of `Classifier.encode`."""
    labels: IntArray
    fit_rows: IntArray
    validation_rows: IntArray
    checkpoint: Path | None = None
    """The file that is written after each epoch, and from which training resumes."""
    on_epoch: Callable[[int, float], None] | None = None
    """Called with each epoch's number, from 1, and its validation accuracy."""
    boresight: tuple[float, float] = (0.0, 1.0)
    """The horizontal unit vector from the radar to the people."""
    reference_accuracy: float = 0.0
    """The validation accuracy of a simpler model. A network whose training accuracy is well below it is retrained."""
    metric: AccuracyMetric = AccuracyMetric.PLAIN
    """What the model is trained for, and the meaning of every accuracy above."""
    recordings: IntArray | None = None
    """The recording index of each row. None means that all rows are of one recording."""


class TrainingRecord(msgspec.Struct, frozen=True):
    """The history of one training run. Each field is stored beside the weights, as the array `training/<field>`."""

    curve: tuple[float, ...] = ()
    """The validation accuracy after each epoch."""
    restarts: int = 0
    converged: bool = True

    def as_arrays(self) -> NamedArrays:
        return {RECORD_PREFIX + name: np.asarray(value) for name, value in msgspec.to_builtins(self).items()}

    @classmethod
    def split_from(cls, arrays: NamedArrays) -> tuple[Self, NamedArrays]:
        """Split the contents of a model's .npz file into the record and the weights."""
        weights = {name: array for name, array in arrays.items() if not name.startswith(RECORD_PREFIX)}
        fields = {name.removeprefix(RECORD_PREFIX): arrays[name].tolist() for name in arrays.keys() - weights.keys()}
        return msgspec.convert(fields, cls), weights


class Classifier(Protocol):
    """A trainable classifier of windows."""

    def encode(self, windows: Windows) -> FloatArray:
        """Return one fixed-size input per window. It depends only on that window, needs no fit, and is thread-safe."""

    def fit(self, training: TrainingData) -> TrainingRecord | None:
        """Train the model. A model without epochs returns None."""

    def predict_proba(self, inputs: FloatArray) -> FloatArray:
        """Return (windows, classes) probabilities, with a column for every class of the spec."""

    def estimate_seconds(self, training: TrainingData, window_count: int) -> tuple[float, float]:
        """Time the model on `training`, and extrapolate to (a fit on `window_count` windows, one prediction)."""

    def get_state(self) -> NamedArrays | None:
        """Return the learned arrays, or None for a user's estimator, which only pickle could serialize."""

    def load_state(self, state: NamedArrays) -> None:
        """Restore the output of `get_state`."""


class InferenceModel(Protocol):
    """The part of a built-in model that an export uses."""

    def encode(self, windows: Windows) -> FloatArray: ...

    def predict_logits(self, inputs: FloatArray) -> FloatArray: ...


def choose_features(requested: tuple[str, ...] | None, channels: tuple[str, ...]) -> tuple[str, ...]:
    """Return x, y, z and the `requested` features, in the order of FEATURES. The default is all that are available."""
    available = {*channels, "time"}
    names = {name.lower() for name in requested} - {"xyz"} if requested else available
    for name in sorted(names):
        validate_choice("feature", name, FEATURES)
        if name not in available:
            raise InputError(f"this data has no {name} channel, only {', '.join(channels)}: remove it from `features`")
    return tuple(name for name in FEATURES if name in names or name in XYZ)


def apply_model_settings(spec: ModelSpec, values: Mapping[str, object]) -> ModelSpec:
    """Return `spec` with the config values under its model's prefix. They can remove a feature but not add one."""
    settings: dict[str, Any] = {
        name.rpartition(".")[2]: value for name, value in values.items() if name.startswith(f"{spec.name}.")
    }
    features = tuple(name for name in spec.features if settings.get(name, True))
    hyperparameters = {name: value for name, value in settings.items() if name not in FeatureSettings.parameters}
    return replace(spec, features=features, **hyperparameters)


def softmax(logits: FloatArray) -> FloatArray:
    """Convert (rows, classes) logits to probabilities, without SciPy, which the runtime install lacks."""
    exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
    probabilities: FloatArray = exponentials / exponentials.sum(axis=1, keepdims=True)
    return probabilities


def estimate_boresight(windows: Windows) -> tuple[float, float]:
    """Return the horizontal unit vector from the radar to the mean point of a subsample of `windows`."""
    subsample = windows[select_evenly(len(windows), MAX_BORESIGHT_WINDOWS)]
    x, y = subsample.points[subsample.get_point_rows(), :2].sum(axis=0, dtype=np.float64)
    azimuth = np.arctan2(y, x)
    return float(np.cos(azimuth)), float(np.sin(azimuth))
