"""Fitting the stages' learned parameters to a training set."""

from functools import cached_property

import numpy as np

from pipelines.combinations import Stages
from pipelines.config import PipelineConfig, get_prefix, validate_parameter
from pipelines.core.errors import InputError
from pipelines.core.parameters import ParameterGroup
from pipelines.core.ragged import Windows
from pipelines.core.types import IntArray, ParameterValues
from pipelines.data.windows import Samples
from pipelines.stages.base import wrap_stage_errors
from pipelines.stages.registry import resolve_parameter_group

# The stages are fitted to a subsample of about POINT_BUDGET points, within these limits on the window count.
POINT_BUDGET = 150_000
MIN_WINDOWS = 100
MAX_WINDOWS = 2000


class Fitter:
    """Fits stages to one training set, and caches the results, since most trials of a study need the same fit."""

    def __init__(self, training_set: Samples) -> None:
        self._training_set = training_set
        self._cache: dict[tuple[object, ...], ParameterValues] = {}

    def fit_config(self, config: PipelineConfig, stages: Stages) -> PipelineConfig:
        """Return `config` with the learned values that `stages` need and that are not yet set."""
        values = config.get_values()
        missing_names = [
            name for name, parameter in stages.parameters.items() if parameter.default is None and name not in values
        ]
        for prefix in dict.fromkeys(map(get_prefix, missing_names)):
            group_type = resolve_parameter_group(prefix)
            assert group_type is not None
            learned_values = self._get_learned_values(config.build_group(group_type))
            values |= {name: learned_values[name] for name in missing_names if name in learned_values}
        return PipelineConfig(values)

    @cached_property
    def _subsample(self) -> tuple[Windows, IntArray]:
        """A copy of some windows and their labels. The training set's windows share their arrays with the test set."""
        windows_in_budget = POINT_BUDGET / max(self._training_set.windows.sizes.mean(), 1)
        samples = self._training_set.subsample(int(np.clip(windows_in_budget, MIN_WINDOWS, MAX_WINDOWS)))
        return samples.windows.compact(), samples.labels

    def _get_learned_values(self, group: ParameterGroup) -> ParameterValues:
        inputs = [getattr(group, name) for name, parameter in group.parameters.items() if parameter.default is not None]
        key = (group.prefix, *inputs)
        if key not in self._cache:
            self._cache[key] = self._fit_group(group)
        return self._cache[key]

    def _fit_group(self, group: ParameterGroup) -> ParameterValues:
        windows, labels = self._subsample
        with wrap_stage_errors(group.prefix):
            # User code gets copies, which it may modify.
            group.fit(windows.compact(), labels.copy())
        learned_values: ParameterValues = {}
        for name, parameter in group.parameters.items():
            if parameter.default is None:
                dotted_name = f"{group.prefix}.{name}"
                if getattr(group, name) is None:
                    raise InputError(f"{dotted_name} is declared as learned, but `fit` does not set it")
                learned_values[dotted_name] = validate_parameter(dotted_name, getattr(group, name))
        if undeclared_names := vars(group).keys() - vars(type(group)()).keys():
            name = min(undeclared_names)
            raise InputError(f"{group.prefix}.fit sets {name}, which would not be saved: declare `{name} = learned()`")
        return learned_values
