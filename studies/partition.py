"""How a dataset is cut into samples and divided into cross-validation folds."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from pipelines.core.errors import InputError
from pipelines.data.dataset import TRAIN, Dataset
from pipelines.data.folds import Fold
from pipelines.data.repetitions import cut_samples
from pipelines.data.selection import FactorFilter
from pipelines.data.splits import DEFAULT_FOLD_COUNT, Split
from pipelines.data.windows import Samples


@dataclass(frozen=True)
class FoldId:
    """Identifies a fold in file names and between processes."""

    number: int = 0
    grouped: bool = False
    """Whether it is one of the default folds, each of which tests several subjects."""

    def __str__(self) -> str:
        if self == ALL_DATA:
            return "all-data"
        return f"{self.number}-grouped" if self.grouped else str(self.number)


ALL_DATA = FoldId(-1)
"""The fold whose training set is every sample. It has no test set, so it gives values and never a score."""


class _AllDataFold(Fold):
    @cached_property
    def keypoint_fold(self) -> Self:
        """As in `Fold`, but the empty test set is no error."""
        return replace(self, samples=self.samples.filter_by_keypoints())


@dataclass(frozen=True, eq=False)
class Partition:
    """The samples and folds of a dataset. An option that is None is chosen from the data."""

    dataset: Dataset
    sample_kind: str | None = None
    window: int | None = None
    stride: int | None = None
    split_kind: str | None = None
    test: FactorFilter = field(default_factory=dict)

    @cached_property
    def samples(self) -> Samples:
        return cut_samples(self.dataset, self.sample_kind, self.window, self.stride)

    @cached_property
    def split(self) -> Split:
        return Split(self.samples, self.split_kind, self.test)

    @cached_property
    def folds(self) -> list[Fold]:
        """One fold for each subject, or for each value of whatever else is held out."""
        return self.split.make_folds()

    @cached_property
    def _grouped_folds(self) -> list[Fold]:
        return self.split.make_folds(DEFAULT_FOLD_COUNT)

    @cached_property
    def _all_data_fold(self) -> Fold:
        return _AllDataFold("nothing", self.samples, np.full(len(self.dataset.labels), TRAIN, np.int8))

    def get_fold(self, fold_id: FoldId) -> Fold:
        if fold_id == ALL_DATA:
            return self._all_data_fold
        folds = self._grouped_folds if fold_id.grouped else self.folds
        return folds[fold_id.number]

    def list_fold_ids(self, count: int | str | None) -> list[FoldId]:
        """Return the first `count` folds, or `all`. None tests every sample once, with subjects grouped if many."""
        if count is None and len(self.folds) > DEFAULT_FOLD_COUNT:
            return [FoldId(number, grouped=True) for number in range(len(self._grouped_folds))]
        if count in ("all", None):
            count = len(self.folds)
        if not str(count).isdecimal() or not 1 <= int(str(count)) <= len(self.folds):
            raise InputError(f"`folds` must be all or from 1 to {len(self.folds)} under this split, not {count!r}")
        return [FoldId(number) for number in range(int(str(count)))]
