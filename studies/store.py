"""Where results are stored: the output directory and the study database."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

# Optuna and SQLAlchemy are imported on first use, since the small install lacks them.
if TYPE_CHECKING:
    from optuna.artifacts import FileSystemArtifactStore

    from tuner.storage import Database


@dataclass(frozen=True)
class Store:
    directory: Path
    storage: str | None = field(default=None, repr=False)
    """A database URL, which may contain a password. By default, studies.db in the directory."""

    @property
    def url(self) -> str:
        from tuner.storage import build_sqlite_url

        return self.storage or build_sqlite_url(self.directory.resolve() / "studies.db")

    @cached_property
    def database(self) -> Database:
        from tuner.storage import Database

        self.directory.mkdir(parents=True, exist_ok=True)
        return Database(self.url)

    def get_model_path(self, key: str) -> Path:
        return self.directory / "models" / f"{key}.npz"

    def open_artifact_store(self) -> FileSystemArtifactStore:
        """Open the store of the dashboard's images."""
        from optuna.artifacts import FileSystemArtifactStore

        directory = self.directory / "artifacts"
        directory.mkdir(parents=True, exist_ok=True)
        return FileSystemArtifactStore(directory)
