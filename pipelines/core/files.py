"""Paths, digests and atomic writes. A crash or a full disk never corrupts an existing file."""

import hashlib
import json
import os
import time
import tomllib
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipelines.core.errors import InputError

if TYPE_CHECKING:
    from numpy.typing import NDArray

REPLACE_ATTEMPTS = 20
REPLACE_TIMEOUT_SECONDS = 1.0

type PathLike = str | os.PathLike[str]

_temporary_paths: set[Path] = set()


def to_path(value: PathLike, name: str = "path") -> Path:
    """Convert the setting `name` to a `Path`, and expand a leading `~`."""
    try:
        path = Path(value)
    except TypeError:
        raise InputError(f"`{name}` must be a string or a path, not {type(value).__name__}") from None
    try:
        return path.expanduser()
    except RuntimeError:
        # No such user exists, so the tilde is part of a file name, as it is in a shell.
        return path


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    _temporary_paths.add(temporary_path)
    try:
        yield temporary_path
        _replace_with_retries(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)
        _temporary_paths.discard(temporary_path)


def _replace_with_retries(source: Path, target: Path) -> None:
    # Windows cannot replace an open file. A reader or a virus scanner usually closes it within the timeout.
    for _ in range(REPLACE_ATTEMPTS):
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(REPLACE_TIMEOUT_SECONDS / REPLACE_ATTEMPTS)
    raise InputError(f"cannot replace {target}: it is write-protected or open in another program. Close it and retry")


@contextmanager
def write_atomically_if_unmodified(path: Path, digest_directory: Path) -> Iterator[Path]:
    """Write atomically to a path that the user chose, replacing only a file that this function wrote.

    `digest_directory` holds an empty file named by the digest of each file written.
    """
    if path.exists() and not (path.is_file() and (digest_directory / compute_file_digest(path)).exists()):
        raise InputError(f"{path} exists, and is not as millitune wrote it: choose another name, or remove it first")
    with write_atomically(path) as temporary_path:
        yield temporary_path
        write_text(digest_directory / compute_file_digest(temporary_path), "")


def remove_temporary_files() -> None:
    """Delete the files of writes in progress, before the process exits without unwinding."""
    for path in list(_temporary_paths):
        with suppress(OSError):
            path.unlink()


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text atomically."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a TOML file, which may start with a byte-order mark. The caller validates the values."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None


def flatten_dict(table: Mapping[str, object], prefix: str = "") -> dict[str, Any]:
    """Convert nested tables to one table with dotted keys."""
    flattened: dict[str, object] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flattened |= flatten_dict(value, f"{prefix}{key}.")
        else:
            flattened[prefix + key] = value
    return flattened


def compute_digest(*values: object) -> str:
    """Return a stable 16-digit hash of JSON-serializable values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def compute_file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def save_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """Write array-like values to an .npz archive atomically, without pickling."""
    import numpy as np

    with write_atomically(path) as temporary_path:
        np.savez(temporary_path, allow_pickle=False, **arrays)


def load_arrays(path: Path) -> dict[str, NDArray[Any]] | None:
    """Read an .npz archive. Return None if it is missing or fails its checksums, so that the caller recomputes it."""
    import numpy as np

    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            return dict(arrays)
    except FileNotFoundError, ValueError, EOFError, zipfile.BadZipFile:
        return None
