"""The adapter from a scikit-learn classifier to `Classifier`. It trains on the probe's histogram features."""

from time import perf_counter

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import has_fit_parameter

from pipelines.classifiers.base import ModelSpec, TrainingData
from pipelines.classifiers.histograms import compute_histograms
from pipelines.core.class_balance import AccuracyMetric, compute_balanced_weights
from pipelines.core.errors import InputError
from pipelines.core.ragged import Windows
from pipelines.core.types import Float32Array, FloatArray, NamedArrays


class EstimatorClassifier:
    def __init__(self, spec: ModelSpec, estimator: BaseEstimator) -> None:
        self.spec = spec
        self.estimator = estimator
        seed_names = [name for name in estimator.get_params() if name.endswith("random_state")]
        estimator.set_params(**dict.fromkeys(seed_names, spec.seed % 2**32))

    def encode(self, windows: Windows) -> Float32Array:
        return compute_histograms(windows, self.spec.features)

    def fit(self, training: TrainingData) -> None:
        _fit_estimator(self.estimator, training)

    def predict_proba(self, inputs: FloatArray) -> FloatArray:
        """Return the estimator's probabilities, or one-hot predictions if it has no `predict_proba`."""
        probabilities = np.zeros((len(inputs), self.spec.classes))
        if hasattr(self.estimator, "predict_proba"):
            probabilities[:, self.estimator.classes_] = self.estimator.predict_proba(inputs)
        else:
            probabilities[np.arange(len(inputs)), self.estimator.predict(inputs)] = 1
        return probabilities

    def estimate_seconds(self, training: TrainingData, window_count: int) -> tuple[float, float]:
        start = perf_counter()
        _fit_estimator(clone(self.estimator), training)
        return (perf_counter() - start) * window_count / len(training.labels), 0.0

    def get_state(self) -> None:
        return None

    def load_state(self, state: NamedArrays) -> None:
        raise InputError(f"cannot load {self.spec.name}: a scikit-learn estimator's state is not saved. Train it again")


def _fit_estimator(estimator: BaseEstimator, training: TrainingData) -> None:
    """Fit, with equal class weights for balanced accuracy, unless the user has set class weights or priors.

    The weights go through `sample_weight`, or else through a parameter, also of a nested estimator. An estimator with
    neither is fitted unweighted.
    """
    class_count = len(np.unique(training.labels))
    balanced_values = {"class_weight": "balanced", "priors": np.full(class_count, 1 / class_count)}
    parameters = estimator.get_params()
    updates = {
        name: value for name in parameters for key, value in balanced_values.items() if name.split("__")[-1] == key
    }
    if training.metric == AccuracyMetric.PLAIN or any(parameters[name] is not None for name in updates):
        estimator.fit(training.inputs, training.labels)
    elif has_fit_parameter(estimator, "sample_weight"):
        estimator.fit(training.inputs, training.labels, sample_weight=compute_balanced_weights(training.labels))
    else:
        estimator.set_params(**updates).fit(training.inputs, training.labels)
