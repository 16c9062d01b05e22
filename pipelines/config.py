"""Parameter values. One dotted name identifies a parameter in Optuna, TOML, the command line and error messages."""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Self

from pipelines.core.errors import validate_choice
from pipelines.core.files import compute_digest
from pipelines.core.parameters import LearnedArray, Parameter, ParameterGroup
from pipelines.core.types import ParameterValue, ParameterValues
from pipelines.event_rules import EventRules
from pipelines.model_settings import MODEL_SETTINGS
from pipelines.stages.association import Gate
from pipelines.stages.background import Background
from pipelines.stages.cluster import Dbscan
from pipelines.stages.crop import Crop
from pipelines.stages.filter import Kalman
from pipelines.stages.outliers import Outliers
from pipelines.stages.registry import PARAMETER_GROUPS, resolve_parameter_group
from pipelines.stages.rivals import Rivals
from pipelines.stages.segment import Segmentation
from pipelines.stages.select import Selection
from pipelines.stages.static import Static
from pipelines.stages.thin import Thin
from pipelines.stages.track import Track
from pipelines.stages.zone import Zone


def get_qualified_parameters(group_type: type[ParameterGroup]) -> dict[str, Parameter]:
    """Return a group's parameters by dotted name."""
    return {f"{group_type.prefix}.{name}": parameter for name, parameter in group_type.parameters.items()}


PARAMETERS = {
    name: parameter
    for group_type in PARAMETER_GROUPS.values()
    for name, parameter in get_qualified_parameters(group_type).items()
}
"""The built-in stages' parameters, by dotted name."""
NON_STAGE_GROUPS: dict[str, type[ParameterGroup]] = MODEL_SETTINGS | {EventRules.prefix: EventRules}
DEFAULTS: ParameterValues = {
    name: parameter.default for name, parameter in PARAMETERS.items() if parameter.default is not None
}


def get_prefix(name: str) -> str:
    """Return the group of a dotted name: `dbscan` for `dbscan.eps`."""
    return name.rpartition(".")[0]


def get_parameter(name: str) -> Parameter:
    """Return the declaration of a dotted name, or raise an InputError that lists the valid names."""
    prefix = get_prefix(name)
    group_type = NON_STAGE_GROUPS.get(prefix) or resolve_parameter_group(prefix)
    parameters = get_qualified_parameters(group_type) if group_type and group_type.parameters else PARAMETERS
    validate_choice("parameter", name, parameters)
    return parameters[name]


def validate_parameter(name: str, value: object) -> ParameterValue:
    """Convert `value` to the parameter's type, or raise an InputError that states the valid values."""
    return get_parameter(name).validate(name, value)


class PipelineConfig:
    """An immutable, hashable set of parameter values, by dotted name.

    Each built-in parameter group is an attribute, as in `config.dbscan.eps`.

    Args:
        validated_values: Values that replace the defaults. They are not checked, so use `with_values` for user input.

    Example:
        >>> config = PipelineConfig.paper().with_values({"dbscan.eps": 0.3})
        >>> config.dbscan.eps, config.dbscan.min_samples
        (0.3, 6)
        >>> config.get_overrides()
        {'dbscan.eps': 0.3}
    """

    # __getattr__ builds these on first use.
    segments: Segmentation
    dbscan: Dbscan
    gate: Gate
    kalman: Kalman
    select: Selection
    track: Track
    outliers: Outliers
    background: Background
    static: Static
    crop: Crop
    thin: Thin
    zone: Zone
    rivals: Rivals

    def __init__(self, validated_values: Mapping[str, ParameterValue] | None = None) -> None:
        self._values = DEFAULTS | dict(validated_values or {})

    @classmethod
    def paper(cls) -> Self:
        """Return the defaults: the paper's values, with a selection rule that needs no keypoints."""
        return cls()

    def get_values(self) -> ParameterValues:
        """Return every value that is set, including the defaults, by dotted name."""
        return dict(self._values)

    def get_overrides(self) -> ParameterValues:
        """Return the values that differ from the defaults, by dotted name."""
        return {name: value for name, value in self._values.items() if value != DEFAULTS.get(name)}

    def with_values(self, values: Mapping[str, object]) -> Self:
        """Return a copy with some values replaced.

        Args:
            values: The new values by dotted name. A value may be a string, such as "0.3".

        Returns:
            The new config. If a value changes, the learned arrays of its group are discarded.

        Raises:
            InputError: A name is unknown, or a value is invalid for its parameter.
        """
        updates = {name: validate_parameter(name, value) for name, value in values.items()}
        changed_prefixes = {get_prefix(name) for name, value in updates.items() if value != self._values.get(name)}
        retained = {
            name: value
            for name, value in self._values.items()
            if get_prefix(name) not in changed_prefixes or not isinstance(get_parameter(name), LearnedArray)
        }
        return type(self)(retained | updates)

    def select_parameters(self, names: Collection[str]) -> Self:
        """Return a copy in which every parameter outside the dotted `names` is reset to its default."""
        return type(self)({name: value for name, value in self._values.items() if name in names})

    def with_segment_count(self, count: int) -> Self:
        """Change `segments.count`, and rescale the values that depend on the length of a segment.

        Args:
            count: The new number of segments per window.

        Returns:
            A copy in which `dbscan.min_samples` and `kalman.q` are scaled in proportion to the segment length.

        Raises:
            InputError: `count` or a rescaled value is outside its limits.
        """
        length_ratio = self.segments.count / count
        return self.with_values(
            {
                "segments.count": count,
                "dbscan.min_samples": max(1, round(self.dbscan.min_samples * length_ratio)),
                "kalman.q": self.kalman.q * length_ratio,
            }
        )

    def build_group[Group: ParameterGroup](self, group_type: type[Group]) -> Group:
        """Return a new instance of the stage or parameter group `group_type`, with this config's values."""
        values = {name: self._values.get(f"{group_type.prefix}.{name}") for name in group_type.parameters}
        return group_type(**{name: value for name, value in values.items() if value is not None})

    # Hidden from type checkers, so that they report a misspelt group.
    if not TYPE_CHECKING:

        def __getattr__(self, prefix: str) -> ParameterGroup:
            if prefix not in PARAMETER_GROUPS:
                raise AttributeError(prefix)
            return vars(self).setdefault(prefix, self.build_group(PARAMETER_GROUPS[prefix]))

    @cached_property
    def _digest(self) -> str:
        return compute_digest(self._values)

    def __hash__(self) -> int:
        return hash(self._digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PipelineConfig) and self._digest == other._digest

    def __reduce__(self) -> tuple[type[Self], tuple[ParameterValues]]:
        return type(self), (self._values,)

    def __repr__(self) -> str:
        overrides = self.get_overrides()
        return f"PipelineConfig.paper().with_values({overrides})" if overrides else "PipelineConfig.paper()"
