"""Six scores for how well a sample fits its predicted class. They fail on different inputs, so they are combined.

Two are negated Mahalanobis distances from the class mean: in the summary features, and along Fisher's discriminant
directions. They detect movement that is unlike the training set.

Three are logit margins of the class: in a linear model and in an MLP, which are both trained with negatives as extra
classes, and in the classifier itself. They detect featureless movement, which lies close to every class mean.

The last is positive where both the linear model and the MLP predict an empty scene.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from pipelines.classifiers.base import ModelSpec
from pipelines.classifiers.probe import ClassMoments, Probe
from pipelines.core.errors import InputError
from pipelines.core.kernels import kernel
from pipelines.core.types import Float32Array, Float64Array, FloatArray, IntArray
from pipelines.inference.open_set.features import SUMMARY_FEATURE_COUNT

SCORE_COUNT = 6
SUMMARY_DISTANCE, FISHER_DISTANCE, LINEAR_MARGIN, MLP_MARGIN, MODEL_MARGIN, EMPTY_SCENE_MARGIN = range(SCORE_COUNT)

SCALE_FLOOR_FRACTION = 0.2
"""Of the median standard deviation. It is added to each one, so that a nearly constant feature is not amplified."""
SHRINKAGE = 0.1
MAX_CLASS_COVARIANCE_WEIGHT = 0.7
HALF_WEIGHT_SAMPLE_COUNT = 50
"""The class size at which its covariance gets half of the maximum weight."""

HIDDEN_UNITS = 128
BATCH_SIZE = 128
TRAINING_STEPS = 900
MIN_EPOCHS = 10
MAX_EPOCHS = 40
ABSENT_CLASS_BIAS = -1e3


@dataclass(frozen=True, eq=False)
class OpenSetScorer:
    """Scores the output of `extract_features`. In each layer's weights, the last row is the bias."""

    feature_means: Float32Array
    feature_scales: Float32Array
    class_means: Float32Array
    """(classes, features), standardized."""
    summary_whiteners: Float32Array
    """(classes, SUMMARY_FEATURE_COUNT, SUMMARY_FEATURE_COUNT): whiten a residual from the class mean."""
    fisher_projections: Float32Array
    """(classes, features, classes - 1): project such a residual, and whiten it."""
    linear_weights: Float32Array
    """(features + 1, outputs). The outputs are the classes, the empty scene, and the other kinds of negatives."""
    hidden_weights: Float32Array
    """(features + 1, hidden units)."""
    output_weights: Float32Array
    """(hidden units + 1, outputs)."""

    def __post_init__(self) -> None:
        """Validate the shapes, since the kernel checks no bounds."""
        class_count = len(self.class_means)
        feature_count = len(self.feature_means)
        unit_count = self.hidden_weights.shape[-1]
        output_count = self.output_weights.shape[-1]
        expected_shapes = (
            (self.feature_means, (feature_count,)),
            (self.feature_scales, (feature_count,)),
            (self.class_means, (class_count, feature_count)),
            (self.summary_whiteners, (class_count, SUMMARY_FEATURE_COUNT, SUMMARY_FEATURE_COUNT)),
            (self.fisher_projections, (class_count, feature_count, self.fisher_projections.shape[-1])),
            (self.linear_weights, (feature_count + 1, output_count)),
            (self.hidden_weights, (feature_count + 1, unit_count)),
            (self.output_weights, (unit_count + 1, output_count)),
        )
        for array, expected_shape in expected_shapes:
            if array.shape != expected_shape:
                raise InputError(f"an open-set detector array has shape {array.shape}, expected {expected_shape}")
        if output_count <= class_count:
            raise InputError(f"the open-set detector has {output_count} outputs, expected more than {class_count}")

    def __call__(self, features: Float32Array, logits: FloatArray) -> Float64Array:
        """Return the (samples, SCORE_COUNT) scores. Higher means a better fit."""
        if logits.shape[1] != len(self.class_means):
            raise InputError(
                f"the open-set detector has {len(self.class_means)} classes, but the model has {logits.shape[1]}"
            )
        return _compute_scores(
            features,
            logits.astype(np.float64),
            self.feature_means,
            self.feature_scales,
            self.class_means,
            self.summary_whiteners,
            self.fisher_projections,
            self.linear_weights,
            self.hidden_weights,
            self.output_weights,
        )

    @classmethod
    def fit(cls, features: Float32Array, labels: IntArray, class_count: int, negatives: Sequence[Float32Array]) -> Self:
        """Fit on labelled features. `negatives` has the features of each kind of negative, with empty scenes first."""
        means = features.mean(axis=0)
        deviations = features.std(axis=0)
        scales = deviations + SCALE_FLOOR_FRACTION * np.median(deviations) + 1e-4
        rows = (np.concatenate([features, *negatives]) - means) / scales
        negative_labels = [np.full(len(group), label) for label, group in enumerate(negatives, class_count)]
        targets = np.concatenate([labels, *negative_labels])
        output_count = class_count + len(negatives)

        moments = ClassMoments.from_rows(rows, targets, np.arange(len(features)), class_count)
        residuals = rows[: len(features)] - moments.means[labels]
        covariance = _apply_shrinkage(moments.scatter / len(features))
        directions = _compute_fisher_directions(moments, covariance)
        summary = slice(SUMMARY_FEATURE_COUNT)
        linear_model = Probe(ModelSpec("probe", output_count, shrinkage=SHRINKAGE))
        linear_model.fit_rows(rows, targets, np.arange(len(rows)))
        arrays = (
            means,
            scales,
            moments.means,
            _fit_class_whiteners(residuals[:, summary], labels, class_count, covariance[summary, summary]),
            directions @ _fit_class_whiteners(residuals @ directions, labels, class_count, np.eye(directions.shape[1])),
            np.vstack([linear_model.weights, linear_model.biases]),
            *_train_mlp(rows, targets, output_count),
        )
        return cls(*(np.ascontiguousarray(array, np.float32) for array in arrays))


@kernel
def _compute_scores(
    features: Float32Array,
    logits: Float64Array,
    feature_means: Float32Array,
    feature_scales: Float32Array,
    class_means: Float32Array,
    summary_whiteners: Float32Array,
    fisher_projections: Float32Array,
    linear_weights: Float32Array,
    hidden_weights: Float32Array,
    output_weights: Float32Array,
) -> Float64Array:
    """Score one sample at a time. A live stream has only one, for which NumPy's call overhead would dominate."""
    scores = np.empty((len(logits), SCORE_COUNT))
    empty_scene = logits.shape[1]
    for sample in range(len(logits)):
        row = (features[sample] - feature_means) / feature_scales
        predicted = logits[sample].argmax()
        residual = row - class_means[predicted]
        whitened_summary = _apply_matrix(residual[: summary_whiteners.shape[1]], summary_whiteners[predicted])
        whitened_projection = _apply_matrix(residual, fisher_projections[predicted])
        linear_logits = _apply_layer(row, linear_weights)
        mlp_logits = _apply_layer(np.maximum(_apply_layer(row, hidden_weights), np.float32(0)), output_weights)
        scores[sample, SUMMARY_DISTANCE] = -np.log1p(np.square(whitened_summary).sum())
        scores[sample, FISHER_DISTANCE] = -np.log1p(np.square(whitened_projection).sum())
        scores[sample, LINEAR_MARGIN] = _compute_margin(linear_logits, predicted)
        scores[sample, MLP_MARGIN] = _compute_margin(mlp_logits, predicted)
        scores[sample, MODEL_MARGIN] = _compute_margin(logits[sample], predicted)
        scores[sample, EMPTY_SCENE_MARGIN] = min(
            _compute_margin(linear_logits, empty_scene), _compute_margin(mlp_logits, empty_scene)
        )
    return scores


@kernel
def _apply_matrix(row: Float32Array, matrix: Float32Array) -> Float32Array:
    """Return `row @ matrix[: len(row)]`. Numba's matrix product needs SciPy, which the small install lacks."""
    product = np.zeros(matrix.shape[1], np.float32)
    for index in range(len(row)):
        value = row[index]
        weights = matrix[index]
        for column in range(len(product)):
            product[column] += value * weights[column]
    return product


@kernel
def _apply_layer(row: Float32Array, weights: Float32Array) -> Float32Array:
    bias: Float32Array = weights[-1]
    return _apply_matrix(row, weights) + bias


@kernel
def _compute_margin(logits: FloatArray, index: int) -> float:
    """Return the logit at `index` minus the largest other one."""
    max_other = -np.inf
    for other in range(len(logits)):
        max_other = max_other if other == index else max(max_other, logits[other])
    margin: float = logits[index] - max_other
    return margin


def _apply_shrinkage(covariance: FloatArray) -> FloatArray:
    size = len(covariance)
    ridge: FloatArray = (SHRINKAGE * np.trace(covariance) / size + 1e-6) * np.eye(size)
    return (1 - SHRINKAGE) * covariance + ridge


def _compute_whitener(covariance: FloatArray) -> FloatArray:
    return np.linalg.inv(np.linalg.cholesky(covariance)).T


def _fit_class_whiteners(
    residuals: FloatArray, labels: IntArray, class_count: int, pooled_covariance: FloatArray
) -> FloatArray:
    """Return a whitener per class. Its covariance is blended with the pooled one, the more so the smaller the class."""
    whiteners = []
    for label in range(class_count):
        rows = residuals[labels == label]
        weight = MAX_CLASS_COVARIANCE_WEIGHT * len(rows) / (len(rows) + HALF_WEIGHT_SAMPLE_COUNT)
        covariance = weight * rows.T @ rows / max(len(rows), 1) + (1 - weight) * pooled_covariance
        whiteners.append(_compute_whitener(covariance))
    return np.array(whiteners)


def _compute_fisher_directions(moments: ClassMoments, pooled_covariance: FloatArray) -> FloatArray:
    """Return the (features, classes - 1) discriminant directions, along which the pooled covariance is the identity."""
    means = moments.means[moments.counts > 0]
    whitener = _compute_whitener(pooled_covariance)
    axes: FloatArray = np.linalg.svd((means - means.mean(axis=0)) @ whitener, full_matrices=False).Vh
    return whitener @ axes[: max(len(means) - 1, 1)].T


def _train_mlp(rows: FloatArray, targets: IntArray, output_count: int) -> tuple[FloatArray, FloatArray]:
    """Return the weights of the hidden layer and of the output layer."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier

    epochs = int(np.clip(TRAINING_STEPS * BATCH_SIZE / len(rows), MIN_EPOCHS, MAX_EPOCHS))
    mlp = MLPClassifier(
        (HIDDEN_UNITS,), alpha=1, batch_size=BATCH_SIZE, learning_rate_init=2e-3, max_iter=epochs, random_state=0
    )
    # Training stops before convergence on purpose.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        mlp.fit(rows, targets)
    hidden_weights, trained_weights = (np.vstack(layer) for layer in zip(mlp.coefs_, mlp.intercepts_, strict=True))
    output_weights = np.zeros((HIDDEN_UNITS + 1, output_count))
    output_weights[-1] = ABSENT_CLASS_BIAS
    output_weights[:, mlp.classes_] = trained_weights
    return hidden_weights, output_weights
