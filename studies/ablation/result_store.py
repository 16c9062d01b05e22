"""Saving and finding ablation results in an output directory."""

import copy
from pathlib import Path

from pipelines.core.errors import InputError
from pipelines.core.files import write_text
from studies.ablation.result import AblationResult, decode_header, decode_result, encode_result
from studies.ablation.suspect_labels import rank_suspect_labels

RESULT_DIRECTORY = "ablations"


def get_result_path(output_directory: Path, slug: str, digest: str) -> Path:
    return output_directory / RESULT_DIRECTORY / f"{slug}-{digest[:8]}.json"


def save_result(result: AblationResult, path: Path) -> None:
    """Write `result` as the latest one in its directory."""
    last_number = max(map(_read_sequence_number, path.parent.glob("[!.]*.json")), default=0)
    write_text(path, encode_result(result, last_number + 1))


def load_result(path: Path | str) -> AblationResult:
    """Read an ablation result that this release or an earlier one saved.

    Args:
        path: A JSON file in the `ablations` directory of an output directory.

    Returns:
        The result.

    Raises:
        InputError: If the file is not an ablation result, or is of a later format.
        OSError: If the file cannot be read.

    Example:
        >>> import pathlib, millitune
        >>> workspace = millitune.Workspace(millitune.simulate(subjects=3, seconds=4), out="example")
        >>> result = millitune.ablate(workspace, millitune.AblationRequest(models=("probe",), stages=("none",)))
        >>> load_result(next(pathlib.Path("example/ablations").glob("*.json"))) == result
        True
    """
    result = decode_result(Path(path).read_bytes(), str(path))
    if all(suspect.tested_count for suspect in result.suspect_labels):
        return result
    # Before format 4, each run of suspect samples had its own entry.
    return copy.replace(result, suspect_labels=rank_suspect_labels(result))


def find_latest_result(output_directory: Path, slug: str | None = None) -> Path:
    """Return the path of the result that was saved last, of any dataset or of the one with `slug`.

    Results before format 4 store no order, so they are ordered by modification time.
    """
    paths = list((output_directory / RESULT_DIRECTORY).glob(f"{slug}-*.json" if slug else "[!.]*.json"))
    if not paths:
        scope = " of this data" if slug else ""
        raise InputError(f"{output_directory} has no ablation{scope}: run `ablate` first")
    return max(paths, key=lambda path: (_read_sequence_number(path), path.stat().st_mtime_ns))


def try_load_result(path: Path) -> AblationResult | None:
    """Return None if the file is missing or damaged."""
    try:
        return load_result(path)
    except FileNotFoundError, InputError:
        return None


def _read_sequence_number(path: Path) -> int:
    """Return 0 for a damaged file."""
    try:
        return decode_header(path.read_bytes()).sequence_number
    except OSError, ValueError:
        return 0
