"""Cross-validation splits: the test folds of a dataset, and the validation folds within a training set.

A split assigns frames, not samples, so neither the stride nor a seed can move a frame to another subset.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from itertools import islice, product
from typing import override

import numpy as np

from pipelines.core.errors import InputError, validate_choice
from pipelines.core.files import compute_digest
from pipelines.core.names import sort_unique_names
from pipelines.core.ragged import compute_offsets
from pipelines.core.types import BoolArray, Int8Array, Int64Array, IntArray, StrArray
from pipelines.data.dataset import TEST, TRAIN, Dataset
from pipelines.data.duplicates import group_duplicate_recordings
from pipelines.data.folds import EXCLUDED, Fold, mark_covered_frames
from pipelines.data.selection import FactorFilter, FactorValues, build_factor_table, match_recordings
from pipelines.data.windows import WINDOWS, Samples, cut_windows, find_runs

DEFAULT_FOLD_COUNT = 5
SHUFFLED_FOLD_COUNT = 10


class SplitKind(StrEnum):
    """The splits that hold out no factor. Any other split is named by its factors, such as `subject+room`."""

    OFFICIAL = "official"
    RECORDING = "recording"
    TIME = "time"
    SHUFFLED = "shuffled"
    EXPLICIT = "explicit"
    """The `test` filter alone defines the test set. It cannot be requested by name."""


REQUESTABLE_KINDS = (SplitKind.OFFICIAL, SplitKind.RECORDING, SplitKind.TIME, SplitKind.SHUFFLED)
LEAKAGE_WARNINGS: dict[str, str] = {
    SplitKind.SHUFFLED: "train and test share frames, so this score leaks",
    SplitKind.TIME: "train and test share recordings, so a model can learn the recording instead of the action",
}

type Assignments = Iterator[tuple[str, Int8Array]]
"""The name of each fold, and the subset code of each frame in it."""


@dataclass(frozen=True, eq=False)
class Split:
    samples: Samples
    requested_kind: str | None = None
    """A factor, factors joined by `+`, or one of REQUESTABLE_KINDS. None selects the strictest possible split."""
    test: FactorFilter = field(default_factory=dict)
    """A test recording matches every factor of this filter, and a training recording matches none."""

    @cached_property
    def kind(self) -> str:
        """The value of a `SplitKind`, or the held-out factors joined by `+`."""
        if self.requested_kind:
            self._validate_kind(self.requested_kind)
            return str(self.requested_kind)
        return str(SplitKind.EXPLICIT if self.test else self._choose_kind())

    @property
    def slug(self) -> str:
        """Identifies this split in a file name."""
        name = "".join(character if character.isalnum() or character in "+_" else "-" for character in self.kind)
        return f"{name}-{compute_digest(self._test_matches.tolist())[:6]}" if self.test else name

    @property
    def held_out_factors(self) -> list[str]:
        return [] if self.kind in SplitKind else self.kind.split("+")

    def make_folds(self, max_count: int | None = None) -> list[Fold]:
        """Return the folds. In a cross-validation, they test every sample once.

        Several values of a factor share a fold if there would otherwise be more than `max_count` folds. The shuffled
        split always has ten folds, since the paper's protocol tests on a tenth of the samples.
        """
        candidates = (Fold(name, self.samples, subsets) for name, subsets in self._assign_frames(max_count))
        folds = [fold for fold in candidates if len(fold.train) and len(fold.test)]
        if folds:
            return folds
        if not self.requested_kind and len(self._dataset.classes) < 2:
            # A single unlabelled clip has nothing to hold out, but can still be tuned.
            return [self._make_single_fold()]
        raise InputError(
            f"{self._dataset.name} is too small to split by {self.kind}: add recordings or give a smaller `window`"
        )

    def find_unassigned_recordings(self) -> tuple[Int64Array, Int64Array]:
        """Return the recordings that lack a held-out factor: those always trained on, and those excluded.

        Such a recording could be of a test subject, so it is trained on only if its classes are never tested.
        """
        lacks_factor = [self._factor_table[factor] == "" for factor in self.held_out_factors]
        if not np.any(lacks_factor):
            return np.arange(0), np.arange(0)
        recordings = self.samples.recordings
        is_unassigned = np.any(lacks_factor, axis=0)[recordings]
        has_tested_class = np.isin(self.samples.labels, self.samples.labels[~is_unassigned])
        excluded = np.unique(recordings[is_unassigned & has_tested_class])
        return np.setdiff1d(recordings[is_unassigned], excluded), excluded

    @property
    def _dataset(self) -> Dataset:
        return self.samples.dataset

    @cached_property
    def _factor_table(self) -> dict[str, StrArray]:
        return build_factor_table(self._dataset)

    @cached_property
    def _test_matches(self) -> BoolArray:
        """(factors of `test`, recordings)."""
        return match_recordings(self._dataset, self.test)

    @cached_property
    def _testable_recordings(self) -> Int64Array:
        """The recordings that have a sample and match `test`."""
        recordings = np.unique(self.samples.recordings)
        return recordings[np.all(self._test_matches, axis=0)[recordings]]

    @property
    def _has_official_split(self) -> bool:
        subsets = self._dataset.subsets
        return subsets is not None and len(np.unique(subsets[self.samples.windows.starts])) > 1

    @property
    def _is_official_split_by_recording(self) -> bool:
        subset_starts = np.flatnonzero(np.diff(np.asarray(self._dataset.subsets))) + 1
        return bool(np.isin(subset_starts, self._dataset.recording_offsets).all())

    def _validate_kind(self, kind: str) -> None:
        if kind in REQUESTABLE_KINDS:
            if self.test:
                raise InputError(
                    f"`test` selects the test set by factors, so it cannot be combined with `split` {kind}"
                )
            return
        choices = [*self._factor_table] if "+" in kind else [*self._factor_table, *REQUESTABLE_KINDS]
        for factor in kind.split("+"):
            validate_choice("split", factor, choices)

    def _choose_kind(self) -> str:
        # An official split of whole recordings is deliberate. One within recordings is weaker than a split by subject.
        if self._has_official_split and self._is_official_split_by_recording:
            return SplitKind.OFFICIAL
        if factor := self._choose_factor():
            return factor
        return SplitKind.OFFICIAL if self._has_official_split else self._choose_kind_without_factors()

    def _choose_factor(self) -> str | None:
        """Return `subject`, or else the factor of unexplained directories, since those are often subjects."""
        if len(self._list_testable_values("subject")) > 1:
            return "subject"
        if "folder" in self._factor_table and self._has_classes_in_several_groups(self._factor_table["folder"]):
            return "folder"
        return None

    def _choose_kind_without_factors(self) -> SplitKind:
        groups = group_duplicate_recordings(self._dataset)
        return SplitKind.RECORDING if self._has_classes_in_several_groups(groups) else SplitKind.TIME

    def _has_classes_in_several_groups(self, recording_groups: StrArray | IntArray) -> bool:
        """Return whether over half of the classes occur in two or more groups of recordings."""
        group_codes = np.unique(recording_groups, return_inverse=True)[1][self.samples.recordings]
        radix = len(recording_groups)
        class_group_pairs = np.unique(self.samples.labels.astype(np.int64) * radix + group_codes)
        _, groups_per_class = np.unique(class_group_pairs // radix, return_counts=True)
        return bool(np.mean(groups_per_class > 1) > 0.5)

    def _list_testable_values(self, factor: str) -> list[str]:
        """Return the values in reverse natural order, so that the first fold tests the last subject."""
        return sort_unique_names(self._factor_table[factor][self._testable_recordings].tolist())[::-1]

    def _make_single_fold(self) -> Fold:
        return Fold("nothing", self.samples, np.full(len(self._dataset.labels), TRAIN, np.int8))

    def _assign_frames(self, max_count: int | None) -> Assignments:
        match self.kind:
            case SplitKind.OFFICIAL:
                return self._assign_official_split()
            case SplitKind.RECORDING:
                return islice(self._assign_by_recording(), max_count)
            case SplitKind.TIME:
                return islice(self._assign_by_time(), max_count)
            case SplitKind.SHUFFLED:
                return self._assign_randomly()
            case _:
                return self._assign_by_factors(max_count)

    def _expand_to_frames(self, is_test: BoolArray, is_excluded: BoolArray | bool = False) -> Int8Array:
        """Convert masks of recordings to subset codes of frames. Duplicates of test recordings are excluded too."""
        groups = group_duplicate_recordings(self._dataset)
        cannot_train = np.isin(groups, groups[is_test]) | is_excluded
        subsets = np.where(is_test, TEST, np.where(cannot_train, EXCLUDED, TRAIN))
        return np.repeat(subsets.astype(np.int8), np.diff(self._dataset.recording_offsets))

    def _assign_by_factors(self, max_count: int | None) -> Assignments:
        """Test the recordings that have a held-out value of every factor, and train on those that have none."""
        factors = self.held_out_factors
        _, excluded = self.find_unassigned_recordings()
        is_excluded = np.isin(np.arange(len(self._dataset.recordings)), excluded)
        max_groups_per_factor = max(2, int(max_count ** (1 / max(len(factors), 1)))) if max_count else None
        for groups in product(*(self._group_values(factor, max_groups_per_factor) for factor in factors)):
            held_out = dict(zip(factors, groups, strict=True))
            factor_matches = [np.isin(self._factor_table[factor], values) for factor, values in held_out.items()]
            matches = np.vstack([self._test_matches, *factor_matches])
            name = "; ".join(_format_values(*item) for item in {**held_out, **self.test}.items())
            yield name, self._expand_to_frames(np.all(matches, axis=0), np.any(matches, axis=0) | is_excluded)

    def _group_values(self, factor: str, max_count: int | None) -> list[list[str]]:
        """Return the values that each fold tests."""
        if len(sort_unique_names(self._factor_table[factor].tolist())) < 2:
            raise InputError(
                f"`split` {factor} needs two or more values of {factor} in {self._dataset.name}: "
                "name them with `pattern`, or choose another split"
            )
        values = self._list_testable_values(factor)
        if max_count is None or len(values) <= max_count:
            return [[value] for value in values]
        from sklearn.model_selection import GroupKFold

        splits = GroupKFold(max_count).split(values, groups=np.arange(len(values))[::-1])
        return [[values[index] for index in test_indices[::-1]] for _, test_indices in splits]

    def _assign_official_split(self) -> Assignments:
        subsets = self._dataset.subsets
        if subsets is None or not self._has_official_split:
            raise InputError(f"{self._dataset.name} has no official train and test sets: choose another split")
        if self._is_official_split_by_recording:
            subsets = self._expand_to_frames(subsets[self._dataset.recording_offsets[:-1]] == TEST)
        yield "the official test set", subsets

    def _assign_by_recording(self) -> Assignments:
        from sklearn.model_selection import StratifiedGroupKFold

        recordings, first_samples = np.unique(self.samples.recordings, return_index=True)
        strata = self.samples.labels[first_samples]
        groups = group_duplicate_recordings(self._dataset)[recordings]
        fold_count = min(DEFAULT_FOLD_COUNT, len(np.unique(groups)))
        # StratifiedGroupKFold rejects more folds than the largest class has recordings.
        max_class_size = int(np.unique(strata, return_counts=True)[1].max())
        if max_class_size > 1:
            fold_count = min(fold_count, max_class_size)
        else:
            strata = np.zeros_like(strata)
        if fold_count < 2:
            return
        # scikit-learn warns of a class with fewer recordings than folds, which is acceptable here.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            splits = list(StratifiedGroupKFold(fold_count).split(recordings, strata, -groups))
        for number, (_, test_indices) in enumerate(splits, 1):
            is_test = np.isin(np.arange(len(self._dataset.recordings)), recordings[test_indices])
            yield f"recordings, part {number}", self._expand_to_frames(is_test)

    def _assign_by_time(self) -> Assignments:
        """Test one block of each class of each recording. Half a window separates training from test windows."""
        candidates = self._get_candidate_samples()
        starts = candidates.windows.starts
        blocks = _assign_time_blocks(candidates)
        run_starts, run_lengths = find_runs(self._dataset, use_labels=False)
        run_indices = np.searchsorted(run_starts, starts, side="right") - 1
        margin = candidates.window // 2 if candidates.kind == WINDOWS else 0
        padded_starts = np.maximum(starts - margin, run_starts[run_indices])
        padded_stops = np.minimum(starts + candidates.windows.lengths + margin, (run_starts + run_lengths)[run_indices])
        for block in range(DEFAULT_FOLD_COUNT):
            test_indices = np.flatnonzero(blocks == block)
            cumulative_test_frames = compute_offsets(mark_covered_frames(candidates[test_indices]))
            avoids_test_frames = cumulative_test_frames[padded_stops] == cumulative_test_frames[padded_starts]
            subsets = np.full(len(self._dataset.labels), EXCLUDED, np.int8)
            subsets[starts[avoids_test_frames]] = TRAIN
            subsets[starts[test_indices]] = TEST
            yield f"time block {DEFAULT_FOLD_COUNT - block}", subsets

    def _get_candidate_samples(self) -> Samples:
        """Return every sample that any stride can give."""
        return cut_windows(self._dataset, self.samples.window, 1) if self.samples.kind == WINDOWS else self.samples

    def _assign_randomly(self) -> Assignments:
        """Follow the paper's protocol, in which the test set is a random tenth of the windows."""
        fold_indices = np.random.default_rng(0).permutation(len(self._dataset.labels)) % SHUFFLED_FOLD_COUNT
        for index in range(SHUFFLED_FOLD_COUNT):
            yield f"random tenth {index + 1}", np.where(fold_indices == index, TEST, TRAIN).astype(np.int8)


def _assign_time_blocks(samples: Samples) -> Int64Array:
    """Return each sample's block among those of its recording and class. Block 0 is the latest."""
    _, groups = np.unique(np.stack([samples.recordings, samples.labels]), axis=1, return_inverse=True)
    blocks = np.empty(len(samples), np.int64)
    for members in np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1]):
        blocks[members] = np.arange(len(members))[::-1] * DEFAULT_FOLD_COUNT // len(members)
    return blocks


def _format_values(factor: str, values: FactorValues) -> str:
    """Prefix the values with the factor, unless they already start with it, as `subject4` does."""
    text = values if isinstance(values, str) else ", ".join(map(str, values))
    return text if text.lower().startswith(factor[:4]) else f"{factor} {text}"


class _ValidationSplit(Split):
    """A split within a training set, which never uses an official split or a sample outside that set."""

    @override
    def _choose_kind(self) -> str:
        return self._choose_factor() or self._choose_kind_without_factors()

    @override
    def _get_candidate_samples(self) -> Samples:
        return self.samples

    @override
    def _make_single_fold(self) -> Fold:
        return Fold("all windows", self.samples, np.full(len(self._dataset.labels), TEST, np.int8))


def make_validation_folds(training_set: Samples) -> list[Fold]:
    """Return at most five folds of a training set: by subject, or else by directory, by recording or by time."""
    return _ValidationSplit(training_set).make_folds(DEFAULT_FOLD_COUNT)
