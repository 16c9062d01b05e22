"""Training and prediction with one model, outside an ablation."""

from millitune import Pipeline
from pipelines.classifiers import create_classifier
from pipelines.classifiers.base import Classifier, ModelSpec, choose_features
from pipelines.core.ragged import Windows
from pipelines.core.types import IntArray
from pipelines.data.windows import Samples
from studies.ablation.masks import MaskedWindows
from studies.ablation.training import build_training_data


def train_classifier(model_name: str, pipeline: Pipeline, training_set: Samples) -> Classifier:
    """Train a model with its default settings on the points that `pipeline` keeps."""
    dataset = training_set.dataset
    classifier = create_classifier(ModelSpec(model_name, len(dataset.classes), choose_features(None, dataset.channels)))
    masked_windows = MaskedWindows(training_set.windows, pipeline.keep(training_set.windows))
    classifier.fit(build_training_data(classifier, training_set, masked_windows))
    return classifier


def predict_labels(classifier: Classifier, pipeline: Pipeline, windows: Windows) -> IntArray:
    inputs = MaskedWindows(windows, pipeline.keep(windows)).encode(classifier)
    return classifier.predict_proba(inputs).argmax(axis=1)
