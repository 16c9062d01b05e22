"""From option groups to what a command works on: a workspace, or a stored ablation."""

import shlex
import sys
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

from pipelines.core.errors import InputError
from studies.command_line.options import DataOptions, SplitOptions, WorkerOptions
from studies.command_line.parsing import parse_factor_filter

if TYPE_CHECKING:
    from studies.ablation.result import AblationResult
    from studies.workspace import Workspace


def create_workspace(
    data: DataOptions, out: Path, split: SplitOptions | None = None, workers: WorkerOptions | None = None
) -> Workspace:
    from studies.workspace import Workspace

    selection = data.to_selection()
    split = split or SplitOptions()
    workers = workers or WorkerOptions()
    return Workspace(
        data=selection.data,
        only=selection.only,
        skip=selection.skip,
        rename=selection.rename,
        sample_kind=split.samples,
        window=split.window,
        stride=split.stride,
        split=split.split,
        test=parse_factor_filter(split.test),
        out=out,
        storage=workers.storage,
        jobs=workers.jobs,
        scheduler=workers.scheduler,
        command=_format_command_line(workers.storage),
    )


def _format_command_line(storage: str | None) -> str:
    """Return the command line as it is recorded with results, without the database password."""
    words = [Path(sys.argv[0]).name, *sys.argv[1:]]
    if storage:
        from tuner.storage import redact_password

        words = [word.replace(storage, redact_password(storage)) for word in words]
    return shlex.join(words)


def select_result(data: DataOptions, out: Path, path: Path | None) -> tuple[AblationResult, Path]:
    """Load the ablation at `path`, or the latest one.

    The data options cannot change a stored ablation. They identify it, and are rejected if it is of other data.
    """
    from studies.ablation.result_store import find_latest_result, load_result

    workspace = create_workspace(data, out) if data.data else None
    path = path or find_latest_result(out, workspace.slug if workspace else None)
    result = load_result(path)
    origin = result.data.origin
    if workspace is None:
        mismatched_option = _find_mismatched_option(data, result)
    elif origin and origin.fingerprint not in (None, workspace.dataset.fingerprint):
        mismatched_option = "data"
    else:
        mismatched_option = None
    if mismatched_option:
        raise InputError(
            f"--{mismatched_option} cannot change the stored ablation {path}: run `ablate` with that option first, "
            "or identify another ablation with --data"
        )
    return result, path


def _find_mismatched_option(data: DataOptions, result: AblationResult) -> str | None:
    """Return the name of a given data option with which the ablation is not known to have been run."""
    given_names = [option.name for option in fields(data) if getattr(data, option.name) not in (option.default, [])]
    if not given_names:
        return None
    origin = result.data.origin
    selection = data.to_selection()
    for name in given_names:
        if name in ("only", "skip", "rename"):
            is_equal = origin is not None and getattr(selection, name).items() <= getattr(origin, name).items()
        elif origin is None or origin.source is None:
            continue  # Before format 4, results do not record how their files were read.
        elif name == "labels":
            is_equal = origin.source.labels == str(Path(str(data.labels)).absolute())
        else:
            field_name = "columns" if name == "column" else name
            is_equal = getattr(origin.source, field_name) == getattr(selection.data, field_name)
        if not is_equal:
            return name
    return None
