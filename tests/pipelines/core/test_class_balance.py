import subprocess
import sys

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, balanced_accuracy_score

from pipelines.core.class_balance import AccuracyMetric, choose_metric, compute_accuracy, select_by_class


@pytest.mark.parametrize(
    ("class_counts", "expected"),
    [
        ([100, 100], "accuracy"),
        ([100, 300, 200], "accuracy"),
        ([100, 301, 200], "balanced accuracy"),
        ([100, 0, 100], "accuracy"),
        ([100], "accuracy"),
        ([0, 0], "accuracy"),
        ([], "accuracy"),
    ],
)
def test_metric_is_balanced_above_a_ratio_of_three_between_present_classes(class_counts, expected):
    assert choose_metric(class_counts) == expected


@pytest.mark.parametrize(
    ("metric", "reference"),
    [(AccuracyMetric.PLAIN, accuracy_score), (AccuracyMetric.BALANCED, balanced_accuracy_score)],
)
def test_accuracy_equals_sklearn(metric, reference):
    labels, predicted = np.random.default_rng(0).choice([0, 2, 3], (2, 500), p=[0.9, 0.07, 0.03])
    assert compute_accuracy(labels, labels == predicted, metric) == pytest.approx(reference(labels, predicted))


@pytest.mark.parametrize(
    ("max_count", "expected_counts"), [(2, [1, 1, 1]), (105, [50, 5, 50]), (405, [300, 5, 100]), (9999, [1000, 5, 100])]
)
def test_selection_reduces_the_largest_classes_first(max_count, expected_counts):
    labels = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [1000, 5, 100]))
    indices = select_by_class(labels, max_count)
    assert np.bincount(labels[indices]).tolist() == expected_counts
    assert (np.diff(indices) > 0).all()


def test_module_does_not_import_numba():
    script = "import sys, pipelines.core.class_balance; assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
