"""Resolving the `config` option to parameter values, for one pipeline or for each fold of an ablation.

The modules that run studies are imported on first use, so that a config file needs no Optuna.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from pipelines.config_file import SHARED, ConfigFile, TableName, get_table_name
from pipelines.core.errors import InputError
from pipelines.data.dataset import Dataset
from pipelines.data.folds import Fold
from pipelines.data.windows import WINDOWS
from pipelines.pipeline import Pipeline
from pipelines.provenance import Provenance
from studies.checks import format_names
from studies.data_selection import DataSelection
from studies.partition import FoldId
from studies.tuning.provenance import build_provenance, find_leak, list_held_out_subjects, merge_provenance
from studies.workspace import Workspace

if TYPE_CHECKING:
    from studies.tuning.config_store import ConfigStore
    from studies.tuning.plan import TuningPlan
    from studies.tuning.result import StudyCallback

PAPER_SOURCE = "the paper's values"


@dataclass(frozen=True)
class FoldConfig:
    """The samples and the values of one fold."""

    workspace: Workspace
    """With this fold's window length."""
    file: ConfigFile
    study_names: list[str]
    """The studies that chose the values."""


@dataclass(frozen=True)
class ResolvedConfig:
    """The paper's values, a file that the user named, or a tuned config with the plan behind it."""

    workspace: Workspace
    """With the window length for which the values were chosen, unless another was requested."""
    file: ConfigFile
    """For a tuned config, that of the first fold."""
    source: str
    """Where the values come from, in words."""
    path: Path | None = None
    """Only for a file that the user named."""
    store: ConfigStore | None = None
    """Only for a tuned config: the first fold's file."""
    requested_window: int | None = None

    @classmethod
    def resolve(cls, workspace: Workspace, choice: str | Path | None) -> Self:
        """Resolve `paper`, `tuned` or a path. None means `tuned`, which falls back to the paper's values."""
        if choice == "paper":
            resolved = cls(workspace, ConfigFile(), PAPER_SOURCE)
        elif choice is None or choice == "tuned":
            resolved = cls._from_store(workspace)
        else:
            resolved = cls._from_path(workspace, Path(choice))
        return replace(resolved, requested_window=workspace.window)

    @classmethod
    def _from_path(cls, workspace: Workspace, path: Path) -> Self:
        file = ConfigFile.read(path)
        if workspace.window is None and workspace.sample_kind in (None, file.samples or WINDOWS):
            workspace = workspace.with_options(window=file.window, sample_kind=file.samples)
        return cls(workspace, file, f"the file {path.name}", path=path)

    @classmethod
    def _from_store(cls, workspace: Workspace) -> Self:
        from studies.tuning.config_store import ConfigStore

        store = ConfigStore(workspace)
        if not store.path.exists():
            return cls(workspace, ConfigFile(), f"{PAPER_SOURCE} (nothing is tuned for this data, window and split)")
        file = store.get_current()
        source = _describe_table(store.plan, SHARED)
        for row in file.dedicated_rows:
            source += f"; for {row}, {_describe_table(store.plan, get_table_name(row))}"
        return cls(store.get_workspace(file), file, source, store=store)

    @property
    def plan(self) -> TuningPlan | None:
        return self.store.plan if self.store else None

    @property
    def has_tuned_window(self) -> bool:
        """Whether each fold has its own window length."""
        return self.store is not None and self.store.has_tuned_window

    @property
    def commands(self) -> list[str]:
        """The command lines that requested the plan's steps."""
        return [step.command for step in self.plan.steps if step.command] if self.plan else []

    def fit_pipeline(self, row: str | None, overrides: Mapping[str, object]) -> tuple[Pipeline, str]:
        """Fit the pipeline of `row` to all samples. Also return where its values come from, in words."""
        row = row or self.file.default_row
        table = get_table_name(row)
        pipeline = self.file.create_pipeline(row, overrides).fitted(self.workspace.samples)
        source = _describe_table(self.plan, table) if self.plan else self.source
        if self.file.best and table != SHARED:
            edited_values = self.plan.overrides.get(SHARED, {}) if self.plan else self.file.config.get_overrides()
            unused_names = ", ".join(name for name in edited_values if name in pipeline.get_values())
            if unused_names:
                source += f" ({unused_names} at the top of the config is not used: {row} has its own, in [{row}])"
        return pipeline, source + format_overrides(overrides)

    def resolve_fold(
        self, fold_id: FoldId, models: Collection[str], on_study: StudyCallback | None = None
    ) -> FoldConfig:
        """Return a fold's config, after running the steps that it lacks. Only the studies of `models` are needed."""
        if self.store is None:
            return FoldConfig(self.workspace, self.file, [])
        from studies.tuning.executor import PlanExecutor

        return self._build_fold_config(self.store, PlanExecutor(self.store, on_study).execute(fold_id, models))

    def find_cached_fold(self, fold_id: FoldId, models: Collection[str]) -> FoldConfig | None:
        """Return a fold's config, or None if a study would have to run for it."""
        if self.store is None:
            return FoldConfig(self.workspace, self.file, [])
        from studies.tuning.executor import PlanExecutor

        file = PlanExecutor(self.store).find_cached_config(fold_id, models)
        return None if file is None else self._build_fold_config(self.store, file)

    def list_step_seconds(self, models: Collection[str]) -> list[float]:
        """Return the first fold's duration of each step that another fold has to run for `models`."""
        if self.store is None:
            return []
        step_names = {step.name for step in self.store.plan.select_models(models).steps}
        return [result.seconds for result in self.store.step_results if result.step_name in step_names]

    def is_tuned(self, row: str, model: str, overrides: Collection[str]) -> bool:
        """Return whether a step chooses the window, the settings of `model`, or a value that `row` reads."""
        if self.store is None:
            return False
        from studies.tuning.plan import get_step_table

        plan = self.store.plan
        table = get_table_name(row) if self.file.best else SHARED
        read_names = set(self.file.create_pipeline(row).stages.parameters)
        read_names -= {*overrides, *plan.overrides.get(table, ())}
        results = {result.step_name: result for result in self.store.step_results}
        return self.has_tuned_window or any(
            step.request.model == model
            or (get_step_table(step) == table and (table != SHARED or read_names & results[step.name].values.keys()))
            for step in plan.steps
        )

    def build_provenance(self, fold: Fold) -> Provenance:
        """Describe the data that a model of `fold` has seen: its training set, and whatever a named file has seen."""
        provenance = build_provenance(fold.training_set, fold.key)
        if self.path and self.file.provenance:
            return merge_provenance(provenance, self.file.provenance)
        return provenance

    def audit(self, fold_ids: Sequence[FoldId]) -> list[str]:
        """Return warnings about scoring these folds. Raise `InputError` if a named file has seen a test set."""
        return [*self._audit_file(fold_ids), *self._audit_window(fold_ids), *self._audit_plan()]

    def _audit_file(self, fold_ids: Sequence[FoldId]) -> list[str]:
        if self.path is None:
            return []
        provenance = self.file.provenance
        if provenance is None or not provenance.recording_digests:
            return [f"{self.path.name} does not say what it was tuned on, so that could not be audited."]
        if leak := self._find_leak(provenance, fold_ids):
            raise InputError(
                f"{self.path} was tuned on {leak}: give `config` tuned, which tunes each fold on its own training set"
            )
        folds = map(self.workspace.partition.get_fold, fold_ids)
        names = [subject for fold in folds for subject in list_held_out_subjects(fold)]
        if shared_names := [name for name in dict.fromkeys(names) if name in provenance.subjects]:
            return [
                f"{self.path.name} was tuned on other recordings, whose subjects have the names of test subjects here "
                f"({format_names(shared_names)}). If they are the same people, the scores are optimistically biased."
            ]
        return []

    def _audit_window(self, fold_ids: Sequence[FoldId]) -> list[str]:
        if self.requested_window is None:
            return []
        from studies.tuning.config_store import iter_tuned_window_files

        for _, file in iter_tuned_window_files(self.workspace.out):
            if file.window == self.requested_window and (leak := self._find_leak(file.provenance, fold_ids)):
                return [
                    f"The window of {file.window} frames was tuned on {leak}, so the scores are optimistically biased. "
                    "Omit `window` to choose it in each fold."
                ]
        return []

    def _audit_plan(self) -> list[str]:
        if self.plan is None:
            return []
        from studies.tuning.request_codec import find_unavailable_objects

        return [
            f"`tune {step.study}` was given its {field_name} from Python. Folds that it did not run use the default."
            for step in self.plan.steps
            for field_name in find_unavailable_objects(step.request)
        ]

    def _find_leak(self, provenance: Provenance | None, fold_ids: Sequence[FoldId]) -> str | None:
        for fold_id in fold_ids:
            if leak := find_leak(provenance, self.workspace.partition.get_fold(fold_id), self._unfiltered_dataset):
                return f"{leak}, which fold {fold_id.number} tests"
        return None

    @cached_property
    def _unfiltered_dataset(self) -> Dataset:
        selection = self.workspace.selection
        if selection.only or selection.skip:
            return DataSelection(selection.data).load(self.workspace.out)
        return self.workspace.dataset

    def _build_fold_config(self, store: ConfigStore, file: ConfigFile) -> FoldConfig:
        # Folds of equal window length share a workspace, and so their samples.
        has_other_window = store.has_tuned_window and file.window != self.file.window
        workspace = store.get_workspace(file) if has_other_window else self.workspace
        return FoldConfig(workspace, file, [result.study_name for result in file.step_results if result.study_name])


def format_overrides(values: Mapping[str, object]) -> str:
    """Format values as a suffix for a description, such as `, with dbscan.eps=0.3`."""
    if not values:
        return ""
    return ", with " + ", ".join(f"{name}={value}" for name, value in values.items())


def _describe_table(plan: TuningPlan, table: TableName) -> str:
    commands = ", ".join(f"`tune {name}`" for name in plan.list_step_names(table))
    source = f"the values of {commands}" if commands else PAPER_SOURCE
    return source + format_overrides(plan.overrides.get(table, {}))
