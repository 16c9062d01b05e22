"""Recording how an ablation's data was read, and loading it again for an export.

Files are read again from their source. Only a dataset that was built in memory is copied to the output directory.
"""

import copy
import os
import re
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pipelines.core.errors import InputError
from pipelines.core.keys import CacheKey
from pipelines.data.dataset import Dataset
from pipelines.data.folds import Fold
from pipelines.data.selection import FactorFilter
from pipelines.data.source import Source, SourceDefaults
from pipelines.data.windows import WINDOWS
from pipelines.io import cache
from pipelines.stages.registry import allow_stages, require_allowed_stages
from studies.ablation.result import AblationResult, DataOrigin, StoredSource, list_factor_values
from studies.partition import FoldId
from studies.workspace import Workspace


class DatasetCopyKey(CacheKey, frozen=True):
    fingerprint: str
    name: str
    recordings: list[tuple[str, str | None, str, dict[str, str]]]
    """Each one's name, subject, digest and factors."""
    sensor: object
    pause: float | None


@dataclass(frozen=True, eq=False)
class RestoredFold:
    workspace: Workspace
    """With the fold's window."""
    fold: Fold


def record_origin(workspace: Workspace) -> DataOrigin:
    """Describe how `workspace` reads, selects and splits its data. An in-memory dataset is saved."""
    selection = workspace.selection
    origin = DataOrigin(
        fingerprint=workspace.dataset.fingerprint, split=workspace.split, test=_encode_filter(workspace.test)
    )
    if isinstance(selection.data, Dataset):
        return copy.replace(origin, copy_name=_save_copy(workspace.dataset, workspace.out))
    if selection.data.reader:
        # The caller named this code, so an export in the same process may load it.
        with suppress(InputError):
            allow_stages([selection.data.reader])
    return copy.replace(
        origin,
        source=_encode_source(selection.data),
        output_directory=_encode_path(workspace.out),
        only=_encode_filter(selection.only),
        skip=_encode_filter(selection.skip),
        rename={str(old): str(new) for old, new in selection.rename.items()},
    )


def restore_fold(
    result: AblationResult, fold_index: int, output_directory: Path, storage: str | None = None
) -> RestoredFold:
    """Load the data of `result` as `restore_workspace` does, and cut the samples of one fold."""
    record = result.folds[fold_index]
    workspace = restore_workspace(result, record.window, record.stride, output_directory, storage)
    fold = workspace.partition.get_fold(FoldId(record.number, record.is_grouped))
    return RestoredFold(workspace, fold.keypoint_fold if result.split.requires_keypoints else fold)


def restore_workspace(
    result: AblationResult, window: int, stride: int, output_directory: Path, storage: str | None = None
) -> Workspace:
    """Load the data of `result`, and verify its fingerprint. Repetitions ignore `window` and `stride`.

    Raises `InputError` if the data is missing or has changed, or if the result does not record its origin.
    """
    origin = result.data.origin
    if origin is None:
        raise InputError(
            f"the ablation of {result.data.name} is from an earlier release, and does not record its data: "
            "run the same `ablate` again"
        )
    has_windows = result.split.sample_kind == WINDOWS
    workspace = Workspace(
        _locate_source(origin.source, origin, output_directory)
        if origin.source
        else _load_copy(origin.copy_name or "", output_directory),
        window=window if has_windows else None,
        stride=stride if has_windows else None,
        split=origin.split,
        out=output_directory,
        storage=storage,
        sample_kind=result.split.sample_kind,
        test=origin.test,
        only=origin.only,
        skip=origin.skip,
        rename=origin.rename,
    )
    _verify_data(workspace, result, origin)
    return workspace


def _verify_data(workspace: Workspace, result: AblationResult, origin: DataOrigin) -> None:
    prefix = f"{workspace.path or result.data.name} has changed since the ablation"
    remedy = "restore the files, or run `ablate` again"
    try:
        fingerprint = workspace.dataset.fingerprint
    except InputError as error:
        raise InputError(f"{prefix} ({error}): {remedy}") from error
    if origin.fingerprint not in (None, fingerprint):
        raise InputError(f"{prefix}. Its fingerprint is {fingerprint}, expected {origin.fingerprint}: {remedy}")


def _encode_filter(factor_filter: FactorFilter) -> dict[str, list[str]]:
    return {factor: list_factor_values(values) for factor, values in factor_filter.items()}


def _encode_path(path: Path | str | None) -> str | None:
    # Symbolic links are not resolved, since the names along the path can carry labels.
    return None if path is None else os.path.normpath(Path(path).expanduser().absolute())


def _encode_source(source: Source) -> StoredSource:
    return StoredSource(
        path=_encode_path(source.path),
        pattern=source.pattern,
        columns=tuple(source.columns),
        fps=_encode_number(source.fps),
        units=source.units,
        height=_encode_number(source.height),
        tilt=_encode_number(source.tilt),
        resample=_encode_number(source.resample),
        encoding=source.encoding,
        reader=source.reader,
        labels=_encode_path(source.labels),
        pause=_encode_number(source.pause),
        boresight_axis=source.boresight_axis,
        default_units=source.defaults.units,
        default_fps=_encode_number(source.defaults.fps),
        target_fps=_encode_number(source.defaults.target_fps),
    )


def _encode_number(value: float | None) -> float | None:
    return None if value is None else float(value)


def _locate_source(stored: StoredSource, origin: DataOrigin, output_directory: Path) -> Source:
    if stored.reader:
        _validate_reader(stored.reader)
    return Source(
        path=_locate_path(stored.path, origin, output_directory),
        pattern=stored.pattern,
        columns=stored.columns,
        fps=stored.fps,
        units=stored.units,
        height=stored.height,
        tilt=stored.tilt,
        resample=stored.resample,
        encoding=stored.encoding,
        reader=stored.reader,
        labels=_locate_path(stored.labels, origin, output_directory),
        pause=stored.pause,
        boresight_axis=stored.boresight_axis,
        defaults=SourceDefaults(stored.default_units, stored.default_fps, stored.target_fps),
    )


def _validate_reader(name: str) -> None:
    """Apply the rule for plugin stages, since a result file must not choose code to run."""
    if not re.fullmatch(r"[\w.]+:\w+", name):
        raise InputError(f"an export cannot load `reader` {name}: run `ablate` again, and give it as module:function")
    try:
        require_allowed_stages([name])
    except InputError:
        raise InputError(
            f"the ablation read its data with {name}, which is code: if you trust it, give `allow` {name}"
        ) from None


def _locate_path(stored_path: str | None, origin: DataOrigin, output_directory: Path) -> Path | None:
    """Return the stored path, or else the same path relative to the output directory, if both were moved."""
    if stored_path is None:
        return None
    candidates = [Path(stored_path)]
    # Paths on different Windows drives have no relative path.
    with suppress(ValueError):
        relative_path = os.path.relpath(stored_path, origin.output_directory)
        candidates.append(Path(os.path.normpath(output_directory.absolute() / relative_path)))
    for path in candidates:
        if path.exists():
            return path
    raise InputError(
        f"the ablation read {stored_path}, which no longer exists: restore it, or run the same `ablate` on its new path"
    )


def _get_copy_path(name: str, output_directory: Path) -> Path:
    return output_directory / "datasets" / f"{Path(name).name}.npz"


def _save_copy(dataset: Dataset, output_directory: Path) -> str:
    recordings = [(info.name, info.subject, info.digest, info.factors) for info in dataset.recordings]
    name = DatasetCopyKey(dataset.fingerprint, dataset.name, recordings, dataset.sensor, dataset.pause).digest
    path = _get_copy_path(name, output_directory)
    if not zipfile.is_zipfile(path):
        cache.save(path, dataset)
    return name


def _load_copy(name: str, output_directory: Path) -> Dataset:
    path = _get_copy_path(name, output_directory)
    dataset = cache.read(path)
    if dataset is None:
        raise InputError(f"{path} is missing or damaged: remove it, and run the same `ablate` again")
    return dataset
