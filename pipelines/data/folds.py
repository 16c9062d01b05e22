"""One division of a dataset into a training set and a test set, and the audit of what the two share."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from pipelines.core.errors import InputError
from pipelines.core.types import BoolArray, Int8Array, Int64Array
from pipelines.data.dataset import TEST, TRAIN
from pipelines.data.duplicates import find_original_frames
from pipelines.data.windows import Samples

EXCLUDED = -1
"""The subset code of frames that are in neither set."""


@dataclass(frozen=True, eq=False)
class Fold:
    name: str
    """A description of what is held out. Trials store their per-fold scores under it."""
    samples: Samples
    subsets: Int8Array
    """(frames,) TRAIN, TEST or EXCLUDED, for a sample that starts at that frame. It is independent of the stride."""

    @cached_property
    def train(self) -> Int64Array:
        """The indices of the training samples."""
        return np.flatnonzero(self.subsets[self.samples.windows.starts] == TRAIN)

    @cached_property
    def test(self) -> Int64Array:
        """The indices of the test samples."""
        return np.flatnonzero(self.subsets[self.samples.windows.starts] == TEST)

    @cached_property
    def key(self) -> str:
        """A hash that is equal for folds that assign the same frames to the same subsets."""
        prefix = f"{self.samples.dataset.fingerprint} {self.samples.slug}".encode()
        return hashlib.sha256(prefix + self.subsets.tobytes()).hexdigest()[:16]

    @cached_property
    def training_set(self) -> Samples:
        return self._select_samples(self.train)

    @cached_property
    def test_set(self) -> Samples:
        return self._select_samples(self.test)

    @cached_property
    def keypoint_fold(self) -> Self:
        """This fold, restricted to the samples that have keypoints."""
        fold = replace(self, samples=self.samples.filter_by_keypoints())
        if not len(fold.train) or not len(fold.test):
            raise InputError(
                f"this selection rule needs keypoints in both the training set and the test set ({self.name})"
            )
        return fold

    @cached_property
    def shared_frame_count(self) -> int:
        """The number of frames whose content is in both the training set and the test set."""
        originals = find_original_frames(self.samples.dataset)
        training_frames = originals[mark_covered_frames(self.training_set)]
        test_frames = originals[mark_covered_frames(self.test_set)]
        return len(np.intersect1d(training_frames, test_frames))

    def find_shared_recordings(self) -> set[int]:
        return set(np.intersect1d(self.training_set.recordings, self.test_set.recordings).tolist())

    def find_shared_subjects(self) -> set[str]:
        return (set(self.training_set.subjects.tolist()) & set(self.test_set.subjects.tolist())) - {""}

    def _select_samples(self, indices: Int64Array) -> Samples:
        # Recording-scoped stages reset wherever the subset changes, so no state leaks between the sets.
        samples = self.samples[indices]
        subset_starts = np.flatnonzero(np.diff(self.subsets)) + 1
        recording_starts = np.union1d(samples.dataset.recording_offsets[:-1], subset_starts)
        return replace(samples, windows=replace(samples.windows, recording_starts=recording_starts))


def mark_covered_frames(samples: Samples) -> BoolArray:
    """Return whether each frame of the dataset is in at least one of the samples."""
    edge_count = len(samples.dataset.offsets)
    start_counts = np.bincount(samples.windows.starts, minlength=edge_count)
    stop_counts = np.bincount(samples.windows.starts + samples.windows.lengths, minlength=edge_count)
    return np.cumsum(start_counts - stop_counts)[:-1] > 0
