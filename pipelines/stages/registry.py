"""Stage lookup: built-in stages by name, and user-defined ones as `module:name`."""

import inspect
import re
from collections.abc import Callable, Iterable
from functools import cache
from typing import TypeGuard

from pipelines.core.errors import InputError, validate_choice
from pipelines.core.parameters import ParameterGroup
from pipelines.core.plugins import compute_code_digest, import_object, is_in_working_directory
from pipelines.core.ragged import Windows
from pipelines.stages.background import Background
from pipelines.stages.base import Stage, StageOutput, validate_stage_output, wrap_stage_errors
from pipelines.stages.crop import Crop
from pipelines.stages.outliers import Outliers
from pipelines.stages.paper import PAPER_PARAMETER_GROUPS, PAPER_STAGES
from pipelines.stages.static import Static
from pipelines.stages.thin import Thin
from pipelines.stages.track import Track

BUILT_IN_STAGES: dict[str, type[Stage]] = {
    stage.name: stage for stage in (Track, Outliers, Background, Static, Crop, Thin, *PAPER_STAGES)
}
"""By name, in execution order."""
PARAMETER_GROUPS: dict[str, type[ParameterGroup]] = {
    group.prefix: group for group in (*PAPER_PARAMETER_GROUPS, *BUILT_IN_STAGES.values()) if group.parameters
}
"""The built-in stages' parameter groups, by prefix."""
USER_STAGE_PATTERN = re.compile(r"[\w.]+:\w+")

_allowed_stage_names: set[str] = set()


def resolve_stage(name: str) -> type[Stage]:
    """Return the stage class for `name`. A user-defined stage is imported, and files may refer to it afterwards."""
    if not USER_STAGE_PATTERN.fullmatch(name):
        validate_choice("stage", name.lower(), ["none", *BUILT_IN_STAGES, "module:name"])
        return BUILT_IN_STAGES[name.lower()]
    definition = import_object(name)
    if not _is_stage_definition(definition):
        raise InputError(f"{name} is not a stage: expected a function of the points or a subclass of millitune.Stage")
    _allowed_stage_names.add(name)
    return _create_stage_type(name, definition)


def resolve_parameter_group(prefix: str) -> type[ParameterGroup] | None:
    """Return the built-in group or the user-defined stage with this prefix, or None if there is neither."""
    return resolve_stage(prefix) if USER_STAGE_PATTERN.fullmatch(prefix) else PARAMETER_GROUPS.get(prefix)


def allow_stages(texts: Iterable[str]) -> None:
    """Import the user-defined stages that occur in `texts`, so that files may refer to them too."""
    for name in _find_user_stage_names(texts):
        resolve_stage(name)


def require_allowed_stages(texts: Iterable[str], trust_working_directory: bool = True) -> None:
    """Raise InputError if `texts` refer to a user-defined stage that has not been allowed.

    Call it on a file's contents before parsing them, so that a file cannot select code to import.
    """
    for name in _find_user_stage_names(texts):
        if name not in _allowed_stage_names and not (trust_working_directory and is_in_working_directory(name)):
            raise InputError(f"it refers to the stage {name}, which is code: if you trust it, pass `allow` {name}")


def _find_user_stage_names(texts: Iterable[str]) -> list[str]:
    return [name for text in texts for name in USER_STAGE_PATTERN.findall(text)]


def _is_stage_definition(definition: object) -> TypeGuard[Callable[..., object]]:
    return inspect.isfunction(definition) or (inspect.isclass(definition) and issubclass(definition, Stage))


@cache
def _create_stage_type(name: str, definition: Callable[..., object]) -> type[Stage]:
    """Derive a class from a user's function or Stage subclass, with `name` as its name and its code as its version."""
    namespace: dict[str, object] = {
        "name": name,
        "prefix": name,
        "version": compute_code_digest(definition),
        "__doc__": definition.__doc__,
    }
    if not (inspect.isclass(definition) and issubclass(definition, Stage)):
        return type(definition.__name__, (Stage,), namespace | {"keep": staticmethod(definition)})
    validate_choice(f"scope of {name}", definition.scope, ("sample", "recording"))
    has_learned_state = any(parameter.default is None for parameter in definition.parameters.values())
    if definition.fit is not ParameterGroup.fit and not has_learned_state:
        raise InputError(f"{name} defines `fit` but declares no learned state: add some, such as `top = learned()`")
    if definition.mark is not Stage.mark:
        namespace["mark"] = _wrap_mark_method(definition)
    return type(definition.__name__, (definition,), namespace)


def _wrap_mark_method(stage_type: type[Stage]) -> Callable[[Stage, Windows], StageOutput]:
    """Give an overridden `mark` the error handling and validation that the default one applies to `keep`."""

    def mark(self: Stage, windows: Windows) -> StageOutput:
        with wrap_stage_errors(self.name):
            output = stage_type.mark(self, windows)
        return validate_stage_output(self.name, output, windows.total_points)

    return mark
