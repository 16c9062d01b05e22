"""Which recordings are used, and loading them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pipelines.core.errors import InputError
from pipelines.data.dataset import Dataset
from pipelines.data.selection import FactorFilter, select_recordings
from pipelines.data.source import Source
from pipelines.io.load import load


@dataclass(frozen=True, eq=False)
class DataSelection:
    """A source or an in-memory dataset, with filters on its recordings. A source without a path is the simulator."""

    data: Source | Dataset
    only: FactorFilter = field(default_factory=dict)
    skip: FactorFilter = field(default_factory=dict)
    rename: Mapping[str, str] = field(default_factory=dict)

    @property
    def path(self) -> Path | None:
        return self.data.path if isinstance(self.data, Source) else None

    def load(self, output_directory: Path) -> Dataset:
        """Read and filter the recordings. Parsed files are cached below `output_directory`."""
        return select_recordings(self._load_unfiltered(output_directory), self.only, self.skip, self.rename)

    def _load_unfiltered(self, output_directory: Path) -> Dataset:
        if isinstance(self.data, Dataset):
            return self.data
        if self.data == Source():
            from pipelines.simulation.simulator import simulate

            return simulate()
        if self.path and self.path.resolve() == output_directory.resolve():
            raise InputError(
                f"`out` must differ from `data`, or results would be read as recordings: both are {self.path}"
            )
        return load(self.data, output_directory / "cache" / "data")
