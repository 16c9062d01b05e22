"""The tuning plan: the requested studies in order, and the values that the user has edited.

A fold's config is a function of the data, the fold and the plan. `TuningPlan.derive_config` is that function.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import msgspec

from pipelines.combinations import RAW, Stages
from pipelines.config_file import (
    SHARED,
    ConfigFile,
    PlanStep,
    StepResult,
    StoredRequest,
    StoredValues,
    TableName,
    get_table_name,
)
from pipelines.core.keys import CacheKey
from pipelines.core.types import ParameterValues
from pipelines.stages.registry import BUILT_IN_STAGES
from studies.tuning import WINDOW_STUDY
from studies.tuning.specs import STUDIES

STEP_ORDER = (WINDOW_STUDY, *STUDIES)
"""The window comes first, since it decides the samples of every other study."""


class _StepInputs(msgspec.Struct, frozen=True):
    """A step as it is digested: as a mapping with the stored names, and with the command always empty."""

    study: str
    request: StoredRequest
    stride: int | None
    overrides: StoredValues = msgspec.field(name="by_hand")
    command: str = ""


class StepKey(CacheKey, frozen=True):
    """Everything besides the data and the fold that determines the result of a step."""

    step: _StepInputs
    stages: str | None
    user_stage_versions: list[tuple[str, int | str]]
    inherited_values: StoredValues


class WindowedStepKey(CacheKey, frozen=True):
    """For a step whose window length is not the one in the config file's name."""

    step_key: StepKey
    window: int


@dataclass(frozen=True)
class TuningPlan:
    steps: tuple[PlanStep, ...] = ()
    overrides: Mapping[TableName, ParameterValues] = field(default_factory=dict)
    """The values that the user has edited, by table."""
    stages_override: Stages | None = None
    """The combination of `best`, if the user has edited it."""

    def with_step(self, new_step: PlanStep) -> Self:
        """Add a step, or replace the one of the same name. It and the later steps of its table get the overrides.

        A value or a range in the new request cancels the override of that parameter.
        """
        table = get_step_table(new_step)
        requested_names = {*(new_step.request.fixed or ()), *(new_step.request.ranges or ())}
        overrides = {
            name: value for name, value in self.overrides.get(table, {}).items() if name not in requested_names
        }
        steps = list(replace(self, steps=(*self.steps, new_step)).sort_steps().steps)
        for index in range(steps.index(new_step), len(steps)):
            if get_step_table(steps[index]) == table:
                steps[index] = msgspec.structs.replace(steps[index], overrides=overrides)
        # A study that chooses a combination has received the edited one in its request, and now owns it.
        stages_override = self.stages_override if table == SHARED else None
        return type(self)(tuple(steps), {**self.overrides, table: overrides}, stages_override)

    def sort_steps(self) -> Self:
        """Return a copy with the latest step of each name, in running order."""
        steps_by_name = {step.name: step for step in self.steps}
        return replace(self, steps=tuple(sorted(steps_by_name.values(), key=lambda step: STEP_ORDER.index(step.study))))

    def split_at(self, step_name: str) -> tuple[Self, PlanStep]:
        """Return the plan of the preceding steps, without overrides, and the named step."""
        index = [step.name for step in self.steps].index(step_name)
        return type(self)(self.steps[:index]), self.steps[index]

    def select_models(self, models: Collection[str]) -> Self:
        """Return a copy without the studies of other models, which are slow and would change nothing."""
        return replace(self, steps=tuple(step for step in self.steps if step.request.model in (None, *models)))

    def list_step_names(self, table: TableName) -> list[str]:
        return [step.name for step in self.steps if get_step_table(step) == table]

    def derive_config(self, get_result: Callable[[PlanStep, ConfigFile], StepResult]) -> ConfigFile:
        """Apply each step's result, then the overrides. `get_result` receives a step and its inherited config."""
        file = ConfigFile()
        for step in self.steps:
            result = msgspec.structs.replace(get_result(step, file), input_digest=compute_input_digest(step, file))
            file = file.with_values(get_step_table(step), result.values, Stages.parse(result.stages))
            file = replace(file, window=result.window or file.window, step_results=(*file.step_results, result))
        for table, values in self.overrides.items():
            if values:
                file = file.with_values(table, values)
        return replace(file, stages=self.stages_override or file.stages)


def get_step_table(step: PlanStep) -> TableName:
    """Return the table of the config that a step inherits from and writes to."""
    return SHARED if step.study == WINDOW_STUDY else STUDIES[step.study].table


def resolve_step_stages(step: PlanStep, inherited: ConfigFile) -> str | None:
    """Return the step's `stages` with `best` expanded. The plan keeps the word, since each fold has its own `best`."""
    stages = step.request.stages
    if stages and get_table_name(stages) != SHARED:
        return str(inherited.create_pipeline(stages).stages)
    return stages


def compute_input_digest(step: PlanStep, inherited: ConfigFile) -> str:
    stages = resolve_step_stages(step, inherited)
    if step.study == WINDOW_STUDY:
        input_stages = Stages.parse(stages or RAW)
    else:
        input_stages = STUDIES[step.study].get_input_stages(stages)
    key = StepKey(
        step=_StepInputs(step.study, step.request, step.stride, step.overrides),
        stages=stages,
        user_stage_versions=[(name, version) for name, version in input_stages.versions if name not in BUILT_IN_STAGES],
        inherited_values=inherited.get_table(get_step_table(step)).get_overrides(),
    )
    window = step.window or inherited.window
    return WindowedStepKey(key, window).digest if window else key.digest
