"""Locating, reading and writing the tuned config of one dataset, window, split and fold.

The first fold's file also holds the plan, and is the one that the user edits. Every file keeps the result of each
step, so that a step runs again only if its inputs have changed.

A plan with a window step has files of its own, which are used whenever no window is requested. Each fold's file then
has the length that was chosen on that fold's training set.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import msgspec
from filelock import FileLock

from pipelines.config_file import ConfigFile, RecipeTable, StepResult, TableName
from pipelines.core.errors import InputError, validate_choice
from pipelines.core.types import ParameterValues
from pipelines.data.windows import WINDOWS
from pipelines.stages.registry import require_allowed_stages
from studies.partition import ALL_DATA, FoldId
from studies.tuning.plan import STEP_ORDER, TuningPlan
from studies.tuning.provenance import build_provenance, find_leak
from studies.workspace import Workspace

FIRST_FOLD = FoldId()
TUNED_WINDOW_SLUG = "tuned-window"
FIRST_FOLD_COMMENT = "Edit any value to override it in every fold. Delete its line to let the studies choose it again."
OTHER_FOLD_COMMENT = "This file is regenerated from the recipe in fold 0's file. Edit that one."


class ConfigStore:
    """One tuned config file, as it was when this object was created. A missing file reads as an empty plan."""

    def __init__(
        self, workspace: Workspace, fold_id: FoldId = FIRST_FOLD, has_tuned_window: bool | None = None
    ) -> None:
        """By default, the plan with a window step is used if there is one and `workspace` requests no window."""
        self.workspace = workspace
        self.fold_id = fold_id
        self.has_tuned_window = _uses_tuned_window(workspace) if has_tuned_window is None else has_tuned_window
        self.path = _get_path(workspace, fold_id, self.has_tuned_window)
        self.file = ConfigFile.read(self.path) if self.path.exists() else ConfigFile()
        try:
            self._stored_plan = _read_steps(self.file)
            self._unedited_file = self._apply_stored_results(self._stored_plan)
        except InputError as error:
            raise InputError(f"{self.path}: cannot use its recipe ({error}): fix it, or delete the file") from None
        expected_window = self._unedited_file.window or workspace.samples.window
        if self.file.window not in (None, expected_window):
            raise InputError(
                f"{self.path} is for a window of {expected_window}, not {self.file.window}: "
                "restore that line, and give `window` instead"
            )

    @cached_property
    def step_results(self) -> list[StepResult]:
        """In running order. A result of an earlier format, which has no input digest, counts as up to date."""
        stored_digests = {result.step_name: result.input_digest for result in self.file.step_results}
        return [
            msgspec.structs.replace(result, input_digest=stored_digests[result.step_name] or result.input_digest)
            for result in self._unedited_file.step_results
        ]

    @cached_property
    def plan(self) -> TuningPlan:
        """The stored steps, with the user's edits as overrides."""
        overrides = {table: self._find_overrides(table) for table in self.file.listed_names}
        is_edited = self.file.stages != self._unedited_file.stages
        return replace(self._stored_plan, overrides=overrides, stages_override=self.file.stages if is_edited else None)

    def lock(self) -> FileLock:
        """Return the lock that serializes updates of this plan's files, for all folds."""
        path = _get_path(self.workspace, FIRST_FOLD, self.has_tuned_window)
        path.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(path.with_name(f".{path.stem}.lock"))

    def reload(self, fold_id: FoldId = FIRST_FOLD) -> ConfigStore:
        """Read the file of a fold of the same plan."""
        return ConfigStore(self.workspace, fold_id, self.has_tuned_window)

    def get_workspace(self, file: ConfigFile) -> Workspace:
        """Return the workspace with the window length of `file`, if the plan chooses one."""
        if self.has_tuned_window and file.window:
            return self.workspace.with_options(window=file.window)
        return self.workspace

    def get_reusable_results(self) -> dict[str, StepResult]:
        """Return the results by input digest, or none if they were found on data that this fold now tests."""
        fold = self.get_workspace(self.file).partition.get_fold(self.fold_id)
        if find_leak(self.file.provenance, fold):
            return {}
        return {result.input_digest: result for result in self.step_results}

    def get_current(self) -> ConfigFile:
        """Return the stored results with the user's edits applied."""
        return self.add_provenance(self._apply_stored_results(self.plan))

    def add_provenance(self, file: ConfigFile) -> ConfigFile:
        """Return a copy that records this fold's training set and samples."""
        workspace = self.get_workspace(file)
        fold = workspace.partition.get_fold(self.fold_id)
        file = replace(file, provenance=build_provenance(fold.training_set, fold.key))
        return file.with_samples(workspace.samples.kind, workspace.samples.window)

    def write(self, plan: TuningPlan, file: ConfigFile) -> ConfigFile:
        """Save the config that `plan` derived, unless it is unchanged, and return it as saved."""
        override_names: dict[str, tuple[str, ...]] = {
            table: tuple(values) for table, values in plan.overrides.items() if values
        }
        file = replace(self.add_provenance(file), recipe=RecipeTable(override_names, plan.steps))
        if file != self.file:
            file.write(self.path, FIRST_FOLD_COMMENT if self.fold_id == FIRST_FOLD else OTHER_FOLD_COMMENT)
        return file

    def _apply_stored_results(self, plan: TuningPlan) -> ConfigFile:
        results = {result.step_name: result for result in self.file.step_results}
        return plan.derive_config(lambda step, inherited: results[step.name])

    def _find_overrides(self, table: TableName) -> ParameterValues:
        """Find the edited values. An override is a value that has differed from the results, and still has a line."""
        values = self.file.get_table(table).get_values()
        unedited_values = self._unedited_file.get_table(table).get_values()
        override_names = self.file.recipe.override_names.get(table, ())
        return {
            name: values[name]
            for name in self.file.listed_names[table]
            if name in override_names or values[name] != unedited_values.get(name)
        }


def iter_tuned_window_files(output_directory: Path) -> Iterator[tuple[Path, ConfigFile]]:
    """Yield every readable config with a tuned window, of any dataset, split and fold."""
    for path in sorted((output_directory / "configs").glob(f"[!.]*-{TUNED_WINDOW_SLUG}-*.toml")):
        # The command at hand does not use these files, so a damaged one must not stop it.
        with suppress(InputError):
            yield path, ConfigFile.read(path)


def _get_path(workspace: Workspace, fold_id: FoldId, has_tuned_window: bool) -> Path:
    samples_slug = TUNED_WINDOW_SLUG if has_tuned_window else workspace.samples.slug
    fold_slug = str(fold_id) if fold_id == ALL_DATA else f"fold{fold_id}"
    name = f"{workspace.slug}-{samples_slug}-{workspace.partition.split.slug}-{fold_slug}.toml"
    return workspace.out / "configs" / name


def _uses_tuned_window(workspace: Workspace) -> bool:
    if workspace.window is not None or workspace.samples.kind != WINDOWS:
        return False
    return _get_path(workspace, FIRST_FOLD, has_tuned_window=True).exists()


def _read_steps(file: ConfigFile) -> TuningPlan:
    """Validate the steps and their results, which may name only the user stages that are allowed to load."""
    for result in file.step_results:
        require_allowed_stages([result.stages, *result.values])
    result_names = {result.step_name for result in file.step_results}
    for step in file.recipe.steps:
        validate_choice("study", step.study, STEP_ORDER)
        request = step.request
        names = [*(request.fixed or ()), *(request.ranges or ()), *(request.default_ranges or ()), *step.overrides]
        require_allowed_stages([str(request.stages), *names])
        if step.name not in result_names:
            raise InputError(f"the step {step.name} has no entry in tuned.found")
    return TuningPlan(file.recipe.steps).sort_steps()
