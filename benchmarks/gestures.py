"""Gestures of unseen subjects on mTransSee: at every distance, at unseen distances, and beside unseen reflectors."""

import numpy as np

from benchmarks.harness import BenchmarkContext
from benchmarks.markdown import print_row
from benchmarks.models import predict_labels, train_classifier
from millitune import Pipeline
from pipelines.core.types import BoolArray
from pipelines.data.selection import build_factor_table
from pipelines.data.windows import Samples

NEAR_DISTANCES = ("1.2m", "2.4m")
FOLD_COUNT = 4


def mark_inner_repetitions(samples: Samples) -> BoolArray:
    """Mark all but the first and last sample of each recording. Those mostly show the subject arriving and leaving."""
    has_previous: BoolArray = np.diff(samples.recordings, prepend=-1) == 0
    has_next: BoolArray = np.diff(samples.recordings, append=-1) == 0
    return has_previous & has_next


def _mark_correct_predictions(model_name: str, training_set: Samples, test_set: Samples) -> BoolArray:
    pipeline = Pipeline.of("none")
    classifier = train_classifier(model_name, pipeline, training_set)
    is_correct: BoolArray = predict_labels(classifier, pipeline, test_set.windows) == test_set.labels
    return is_correct


def _build_protocols(samples: Samples) -> dict[str, list[tuple[BoolArray, BoolArray]]]:
    """Return, by protocol, the training mask and the test mask of each fold."""
    factors = {name: values[samples.recordings] for name, values in build_factor_table(samples.dataset).items()}
    has_reflectors = factors["room"] != "none"
    is_near = np.isin(factors["distance"], NEAR_DISTANCES)
    subjects = factors["subject"].astype(int)
    test_masks = [np.isin(subjects, group) for group in np.array_split(np.unique(subjects), FOLD_COUNT)]
    is_reflector_subject = np.isin(subjects, subjects[has_reflectors])
    return {
        "All four distances": [(~has_reflectors & ~is_test, ~has_reflectors & is_test) for is_test in test_masks],
        "Trained near, tested far": [
            (~has_reflectors & is_near & ~is_test, ~has_reflectors & ~is_near & is_test) for is_test in test_masks
        ],
        "Beside reflectors": [(~is_reflector_subject, has_reflectors)],
    }


def benchmark_gestures(context: BenchmarkContext) -> None:
    """Print the sample count and the accuracy of the probe and of `temporal` under each protocol.

    The models train on all repetitions without reflectors, and are scored on inner repetitions.
    """
    samples = context.create_workspace("mTransSee").samples
    is_inner = mark_inner_repetitions(samples)
    for title, masks in _build_protocols(samples).items():
        folds = [(samples[is_training], samples[is_test & is_inner]) for is_training, is_test in masks]
        accuracies = [
            np.concatenate([_mark_correct_predictions(model_name, *fold) for fold in folds]).mean()
            for model_name in ("probe", "temporal")
        ]
        sample_count = sum(len(test_set) for _, test_set in folds)
        print_row(title, f"{sample_count:,}", *(f"{100 * accuracy:.1f}" for accuracy in accuracies))
