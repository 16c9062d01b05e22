"""Search spaces: Optuna's distributions by parameter name."""

import itertools
import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

type SearchSpace = dict[str, BaseDistribution]
type TrialParams = dict[str, Any]
"""A value for each name of a search space. Its distribution decides the type, as in Optuna's `Trial.params`."""
NumericDistribution = FloatDistribution | IntDistribution

MAX_GRID_SIZE = 100
BOUND_MARGIN = 0.02


def replace_bounds(distribution: NumericDistribution, low: float, high: float) -> NumericDistribution:
    """Return a distribution of the same type. It stays logarithmic only if `low` is positive."""
    is_log = distribution.log and low > 0
    if isinstance(distribution, IntDistribution):
        return IntDistribution(int(low), int(high), log=is_log)
    return FloatDistribution(low, high, log=is_log)


def can_represent(distribution: BaseDistribution, value: object) -> bool:
    """Return whether `value` is one of the choices, or a number that the range could be widened to include."""
    if not isinstance(distribution, NumericDistribution):
        return isinstance(distribution, CategoricalDistribution) and value in distribution.choices
    if not isinstance(value, Real) or not math.isfinite(value) or (distribution.log and value <= 0):
        return False
    return isinstance(distribution, FloatDistribution) or float(value).is_integer()


def contains(space: SearchSpace, params: TrialParams) -> bool:
    return all(
        distribution.low <= params[name] <= distribution.high
        if isinstance(distribution, NumericDistribution)
        else can_represent(distribution, params[name])
        for name, distribution in space.items()
    )


def expand_space(space: SearchSpace, params: TrialParams) -> SearchSpace:
    """Return the space with its ranges widened to contain `params`."""
    return space | {
        name: replace_bounds(distribution, min(distribution.low, params[name]), max(distribution.high, params[name]))
        for name, distribution in space.items()
        if isinstance(distribution, NumericDistribution)
    }


def find_parameters_at_bounds(space: SearchSpace, params: TrialParams) -> list[str]:
    """Return the names whose value is within `BOUND_MARGIN` of a bound, on the distribution's scale."""
    names = []
    for name, distribution in space.items():
        if isinstance(distribution, NumericDistribution) and distribution.low < distribution.high:
            scale = math.log if distribution.log else float
            low, value, high = map(scale, (distribution.low, params[name], distribution.high))
            if not BOUND_MARGIN < (value - low) / (high - low) < 1 - BOUND_MARGIN:
                names.append(name)
    return names


def count_points(space: SearchSpace) -> float:
    """Return the number of distinct points, which is infinite if any range is continuous."""
    return math.prod(map(_count_values, space.values()))


def _count_values(distribution: BaseDistribution) -> float:
    if isinstance(distribution, CategoricalDistribution):
        return len(distribution.choices)
    if isinstance(distribution, IntDistribution):
        return distribution.high - distribution.low + 1
    return math.inf


def count_grid_levels(space: SearchSpace) -> int:
    """Return the number of values per parameter that gives about `MAX_GRID_SIZE` points."""
    return round(math.pow(MAX_GRID_SIZE, 1 / len(space)))


def build_grid(space: SearchSpace, seed: int) -> list[TrialParams]:
    """Return every point of a small space, or else about `MAX_GRID_SIZE` evenly spaced ones, in a seeded order."""
    axes = [_build_axis(distribution, space) for distribution in space.values()]
    points = list(itertools.product(*axes))
    order = np.random.default_rng(seed).permutation(len(points))
    return [dict(zip(space, points[index], strict=True)) for index in order]


def _build_axis(distribution: BaseDistribution, space: SearchSpace) -> Sequence[object]:
    if isinstance(distribution, CategoricalDistribution):
        return distribution.choices
    assert isinstance(distribution, NumericDistribution)
    if isinstance(distribution, IntDistribution) and count_points(space) <= MAX_GRID_SIZE:
        return range(distribution.low, distribution.high + 1)
    spacing = np.geomspace if distribution.log else np.linspace
    values = spacing(distribution.low, distribution.high, max(2, count_grid_levels(space))).tolist()
    return sorted(set(map(round, values))) if isinstance(distribution, IntDistribution) else list(values)
