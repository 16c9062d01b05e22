"""The activity of the quietest training samples, below which an exported model answers that nobody is present."""

import numpy as np

from pipelines.core.class_balance import has_imbalanced_labels
from pipelines.data.body import measure_activity
from pipelines.data.stratify import subsample_by_class
from pipelines.data.windows import Samples


def compute_quiet_activity(training_set: Samples, percentile: float, max_sample_count: int) -> float:
    """Return a low percentile of the moving points per frame.

    With imbalanced classes it is that of the quietest class, since a rare one can lie wholly below the pooled value.
    """
    if not has_imbalanced_labels(training_set.labels):
        return float(np.percentile(measure_activity(training_set.subsample(max_sample_count).windows), percentile))
    samples = subsample_by_class(training_set, max_sample_count)
    activities = measure_activity(samples.windows)
    labels = samples.labels
    return min(float(np.percentile(activities[labels == label], percentile)) for label in np.unique(labels))
