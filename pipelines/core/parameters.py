"""Parameter declarations. The config, the search space, the cache keys and the help all derive from them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from pipelines.core.errors import InputError
from pipelines.core.types import IntArray, ParameterValue, ParameterValues

if TYPE_CHECKING:
    from pipelines.core.ragged import Windows

MAX_LEARNED_SIZE = 1_000_000

type SearchRange = tuple[Any, ...]
"""(low, high) for a numeric parameter, or the values to try for a categorical one."""


@dataclass(frozen=True)
class Parameter:
    """The declaration that `parameter` returns. See that function for the fields."""

    default: float | str | None
    search: SearchRange | None
    meaning: str
    limits: tuple[float, float]
    log: bool
    choices: tuple[bool | str, ...] | None

    @property
    def is_integer(self) -> bool:
        return all(isinstance(number, int) for number in (self.default, *(self.search or ())))

    def validate(self, name: str, value: object) -> ParameterValue:
        """Convert `value`, which may be text, to this parameter's type, or raise an `InputError`."""
        if self.choices:
            return _parse_choice(name, value, self.choices)
        number = _parse_number(value)
        low, high = self.limits
        if not low <= number <= high or (self.is_integer and not number.is_integer()):
            expected_type = "an integer" if self.is_integer else "a number"
            raise InputError(f"{name} must be {expected_type} from {low:g} to {high:g}, not {value!r}")
        return int(number) if self.is_integer else number


def _parse_choice(name: str, value: object, choices: Sequence[bool | str]) -> bool | str:
    choices_by_text = {str(choice).lower(): choice for choice in choices}
    text = str(value).lower()
    if text not in choices_by_text:
        raise InputError(f"unknown {name} {value!r}: choose from {', '.join(choices_by_text)}")
    return choices_by_text[text]


def _parse_number(value: object) -> float:
    """Return NaN, which fails every range check, for a value that is not a number."""
    if isinstance(value, bool) or not isinstance(value, str | Real):
        return math.nan
    try:
        return float(value)
    except ValueError:
        return math.nan


class LearnedArray(Parameter):
    """The declaration that `learned` returns."""

    def validate(self, name: str, value: object) -> ParameterValue:
        """Convert `value` to nested lists, which a config file stores exactly."""
        message = f"{name} must be a numeric array of at most {MAX_LEARNED_SIZE:,} values, without NaN"
        try:
            array = np.asarray(value)
        except ValueError:
            raise InputError(message) from None
        if array.dtype.kind not in "biuf" or array.size > MAX_LEARNED_SIZE or np.isnan(array).any():
            raise InputError(message)
        nested_lists: ParameterValue = array.tolist()
        return nested_lists


def parameter(
    default: float | str | None,
    search: Sequence[float] | Sequence[str] | None = None,
    meaning: str = "",
    *,
    limits: tuple[float, float] = (-1e15, 1e15),
    log: bool = False,
    choices: Sequence[str] | None = None,
) -> Any:
    """Declare a numeric, boolean or categorical parameter as a class attribute of a stage.

    Args:
        default: The value unless one is set. None means that `fit` learns the value.
        search: What `tune all` tries: (low, high) for a number, and otherwise the values. None excludes the
            parameter from the search. A number is an integer if `default` and both bounds are integers.
        meaning: One sentence for the help, the config file and the dashboard.
        limits: The inclusive bounds of a number that is set explicitly.
        log: Whether to search on a logarithmic scale.
        choices: The valid values of a string parameter. They default to `default` and the values in `search`.

    Returns:
        The declaration. On an instance of the stage, the attribute holds the value.

    Raises:
        InputError: If a numeric `search` is not two increasing numbers, or is not positive when `log` is set.

    Example:
        >>> import millitune
        >>> class Ceiling(millitune.Stage):
        ...     height = millitune.parameter(2.0, (1.5, 3.0), "Metres above which points are dropped.")
        ...
        ...     def keep(self, points):
        ...         return points[:, 2] < self.height
        >>> Ceiling().height
        2.0
    """
    search_range: SearchRange | None = None if search is None else tuple(search)
    valid_values: tuple[bool | str, ...] | None = None
    if isinstance(default, bool):
        valid_values = (False, True)
    elif isinstance(default, str):
        valid_values = tuple(dict.fromkeys(choices or [default, *(search_range or ())]))
    elif search_range is not None:
        lower_limit = 0 if log else -math.inf
        if len(search_range) != 2 or not lower_limit < search_range[0] < search_range[1]:
            raise InputError(f"search must be (low, high) with low < high, and low > 0 if log is set, not {search}")
    return Parameter(default, search_range, meaning, limits, log, valid_values)


def learned(meaning: str = "") -> Any:
    """Declare an array that a stage's `fit` sets, as a class attribute of the stage.

    The array holds up to a million numbers, and is stored with the config and the export. It is fitted again
    whenever another parameter of the stage changes.

    Args:
        meaning: One sentence for the help and the config file.

    Returns:
        The declaration. On an instance of the stage, the attribute is None until the stage is fitted.

    Example:
        >>> import millitune
        >>> class Ceiling(millitune.Stage):
        ...     top = millitune.learned("The height of the highest training point.")
        ...
        ...     def fit(self, windows, labels):
        ...         self.top = windows.points[:, 2].max()
        ...
        ...     def keep(self, points):
        ...         return points[:, 2] <= self.top
        >>> Ceiling().top is None
        True
    """
    return LearnedArray(None, None, meaning, (-math.inf, math.inf), False, None)


class ParameterGroup:
    """The parameters under one prefix, such as `dbscan`. An instance holds their values as attributes."""

    prefix: ClassVar[str]
    parameters: ClassVar[dict[str, Parameter]] = {}

    def __init_subclass__(cls) -> None:
        declarations = {name: value for name, value in vars(cls).items() if isinstance(value, Parameter)}
        cls.parameters = cls.parameters | declarations

    def __init__(self, **overrides: object) -> None:
        defaults = {name: declaration.default for name, declaration in self.parameters.items()}
        for name, value in (defaults | overrides).items():
            is_array = isinstance(self.parameters[name], LearnedArray) and value is not None
            setattr(self, name, np.asarray(value) if is_array else value)

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={getattr(self, name)}" for name in self.parameters)
        return f"{type(self).__name__}({arguments})"

    def get_values(self) -> ParameterValues:
        """Return the values by dotted name, such as `dbscan.eps`."""
        return {f"{self.prefix}.{name}": getattr(self, name) for name in self.parameters}

    def fit(self, windows: Windows, labels: IntArray) -> None:
        """Set the learned attributes. The default learns nothing.

        Args:
            windows: Samples of the training set, before any stage has filtered them.
            labels: (windows,) class indices.
        """

    @classmethod
    def get_search_ranges(cls, windows: Windows) -> dict[str, SearchRange]:
        """Return the search range of each searchable parameter.

        Args:
            windows: The tuning data, to which a subclass may adapt its ranges.

        Returns:
            The ranges, by parameter name without the prefix.
        """
        return {name: declaration.search for name, declaration in cls.parameters.items() if declaration.search}
