"""The leakage audit: what the training and test sets share, and how much leakage would add to the accuracy."""

import numpy as np

from pipelines.classifiers.base import ModelSpec
from pipelines.classifiers.probe import Probe
from pipelines.core.class_balance import choose_metric_for_labels
from pipelines.core.kernels import map_in_threads
from pipelines.core.types import FloatArray
from pipelines.data.folds import Fold
from pipelines.data.splits import Split
from pipelines.data.windows import Samples
from pipelines.model_settings import PROBE
from studies.ablation.result import Audit
from tuner.trial_queue import TrialQueue


class LeakageAuditor:
    """Accumulates the audit over folds.

    The probe's scores are cached in each fold's study, so a finished ablation encodes no points. The probe is trained
    as in the table, and its scores are plain accuracy even where the classes are imbalanced.
    """

    def __init__(self, class_count: int, features: tuple[str, ...]) -> None:
        self._features = features
        self._probe = Probe(ModelSpec(PROBE, class_count, features))
        self._encoded_samples: tuple[str, FloatArray] | None = None
        self._shared_frame_count = 0
        self._shared_recordings: set[int] = set()
        self._accuracies: list[float] = []
        self._shuffled_accuracy = 0.0

    def add_fold(self, samples: Samples, fold: Fold, queue: TrialQueue) -> Audit:
        """Return the audit of all folds so far. `samples` are all samples at this fold's window."""
        prefix = f"probe on raw {' '.join(self._features)} of"
        accuracy = queue.get_or_compute(f"{prefix} this fold", lambda: self._compute_accuracy(samples, fold))
        if not self._accuracies:
            self._shuffled_accuracy = queue.get_or_compute(
                f"{prefix} shuffled windows",
                lambda: self._compute_accuracy(samples, Split(samples, "shuffled").make_folds()[0]),
            )
        self._accuracies.append(accuracy)
        self._shared_frame_count += fold.shared_frame_count
        self._shared_recordings |= fold.find_shared_recordings()
        return Audit(
            shared_frames=self._shared_frame_count,
            shared_recordings=len(self._shared_recordings),
            probe_accuracy=float(np.mean(self._accuracies)),
            probe_accuracy_shuffled=self._shuffled_accuracy,
        )

    def _compute_accuracy(self, samples: Samples, fold: Fold) -> float:
        inputs = self._encode_samples(samples)
        training_rows = np.searchsorted(samples.windows.starts, fold.training_set.windows.starts)
        test_rows = np.searchsorted(samples.windows.starts, fold.test_set.windows.starts)
        metric = choose_metric_for_labels(fold.training_set.labels)
        self._probe.fit_rows(inputs, samples.labels, training_rows, metric, samples.recordings)
        return self._probe.compute_accuracy(inputs[test_rows], samples.labels[test_rows])

    def _encode_samples(self, samples: Samples) -> FloatArray:
        """Return the probe's inputs. Consecutive folds with the same window share them."""
        if self._encoded_samples is None or self._encoded_samples[0] != samples.digest:
            windows = samples.windows
            chunks = map_in_threads(lambda chunk: self._probe.encode(windows[chunk]), windows.split_into_chunks())
            self._encoded_samples = (samples.digest, np.concatenate(list(chunks)))
        return self._encoded_samples[1]
