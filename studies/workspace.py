"""The options that the Python calls share, and the objects that they configure."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from pipelines.core.errors import InputError
from pipelines.data.dataset import Dataset
from pipelines.data.selection import FactorFilter
from pipelines.data.source import Source
from pipelines.data.windows import Samples
from studies.data_selection import DataSelection
from studies.partition import Partition
from studies.store import Store
from studies.worker_pool import WorkerPool

MAX_SLUG_NAME_LENGTH = 40


@dataclass(frozen=True, eq=False)
class Workspace:
    """A dataset, its samples and folds, and where results go. Nothing is read until it is needed.

    Args:
        data: A file or directory of recordings, a `Source`, or a dataset from `from_arrays`. By default, simulated
            recordings.
        window: Frames per window. By default the dataset's own length, or else 2 seconds.
        stride: Frames between the starts of windows.
        split: What is held out: a factor such as `subject`, factors joined by `+`, `official`, `recording`, `time` or
            `shuffled`. By default the strictest that the data allows.
        out: The output directory.
        storage: The URL of the study database. By default, studies.db in `out`.
        jobs: The number of worker processes, or None to choose it for each task. With more than one, a script needs
            the `if __name__ == "__main__"` guard.
        scheduler: The address of a Dask scheduler whose workers run the trials.
        command: The command line to record with the results.
        expected_fingerprint: If given, data with another fingerprint is rejected.
        sample_kind: `windows` or `repetitions`. By default it is chosen from the data.
        test: Values by factor. Recordings that have all of them are tested, and the others are trained on.
        only: Values by factor. Only recordings that have one of them are used.
        skip: Values by factor. Recordings that have one of them are excluded.
        rename: New labels by old label.

    Raises:
        InputError: On first use, if the recordings cannot be read, cut or split with these options.

    Example:
        >>> import millitune
        >>> workspace = millitune.Workspace(millitune.simulate(subjects=3, seconds=4), window=20)
        >>> workspace.samples.window, len(workspace.partition.folds)
        (20, 3)
    """

    data: Source | Dataset | Path | str = field(default_factory=Source)
    window: int | None = None
    stride: int | None = None
    split: str | None = None
    out: Path = Path("runs")
    storage: str | None = field(default=None, repr=False)
    jobs: int | None = 1
    scheduler: str | None = None
    command: str = ""
    expected_fingerprint: str | None = None
    sample_kind: str | None = None
    test: FactorFilter = field(default_factory=dict)
    only: FactorFilter = field(default_factory=dict)
    skip: FactorFilter = field(default_factory=dict)
    rename: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "out", Path(self.out).expanduser())

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        """Pickle only the options. A worker loads the data itself, and verifies its fingerprint."""
        data = self.selection.data
        if isinstance(data, Source) and data.path:
            data = replace(data, path=data.path.absolute())
        copy = replace(
            self,
            data=data,
            out=self.out.resolve(),
            jobs=1,
            scheduler=None,
            expected_fingerprint=self.dataset.fingerprint,
        )
        return type(self), tuple(getattr(copy, option.name) for option in fields(copy))

    def with_options(
        self,
        *,
        window: int | None = None,
        stride: int | None = None,
        split: str | None = None,
        sample_kind: str | None = None,
    ) -> Self:
        """Return a copy in which the given options are replaced. It shares the loaded dataset and the database."""
        copy = replace(
            self,
            window=window or self.window,
            stride=stride or self.stride,
            split=split or self.split,
            sample_kind=sample_kind or self.sample_kind,
        )
        vars(copy).update(dataset=self.dataset, store=self.store)
        return copy

    @cached_property
    def selection(self) -> DataSelection:
        data = Source(Path(self.data)) if isinstance(self.data, Path | str) else self.data
        return DataSelection(data, self.only, self.skip, self.rename)

    @property
    def path(self) -> Path | None:
        """The path of the recordings. None for simulated or in-memory data."""
        return self.selection.path

    @cached_property
    def dataset(self) -> Dataset:
        dataset = self.selection.load(self.out)
        if self.expected_fingerprint not in (None, dataset.fingerprint):
            raise InputError(
                f"{dataset.name} has fingerprint {dataset.fingerprint}, expected {self.expected_fingerprint}: "
                "give every worker the same files"
            )
        return dataset

    @cached_property
    def partition(self) -> Partition:
        return Partition(self.dataset, self.sample_kind, self.window, self.stride, self.split, self.test)

    @property
    def samples(self) -> Samples:
        """All samples of the dataset, before any split."""
        return self.partition.samples

    @cached_property
    def store(self) -> Store:
        return Store(self.out, self.storage)

    @property
    def workers(self) -> WorkerPool:
        return WorkerPool(self.store, self.jobs, self.scheduler)

    @property
    def slug(self) -> str:
        """A file name prefix that is unique to the dataset."""
        name = re.sub(r"[^A-Za-z0-9]+", "-", self.dataset.name).strip("-")[:MAX_SLUG_NAME_LENGTH]
        return f"{name or 'data'}-{self.dataset.fingerprint[:8]}"
