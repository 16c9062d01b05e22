"""Hyperparameter tuning.

This module declares the request, and which of its fields each study reads. It imports neither Optuna nor NumPy, so
the command line can build its options from it.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import TYPE_CHECKING, Literal, Self

from pipelines.core.errors import InputError, validate_choice
from pipelines.core.types import ParameterValue

if TYPE_CHECKING:
    from optuna.pruners import BasePruner
    from optuna.samplers import BaseSampler

WINDOW_STUDY = "window"
PAPER_STUDY = "paper"

type SecondObjective = Literal["points", "time"]
type RangeBound = int | float | str
type RangeLike = ParameterRange | str | tuple[RangeBound, RangeBound]


class ObjectiveName(StrEnum):
    ACCURACY = "accuracy"
    KEYPOINTS = "keypoints"
    UNSUPERVISED = "unsupervised"
    LIKELIHOOD = "likelihood"
    RESIDUAL = "residual"
    IDF1 = "idf1"
    COUNT = "count"
    POSITIONS = "positions"
    """Written as `positions:PATH`, with the directory of the ground truth."""


@dataclass(frozen=True)
class ParameterRange:
    """An inclusive search range. Equal bounds fix the parameter, and only equal bounds may be words."""

    low: RangeBound
    high: RangeBound

    @classmethod
    def parse(cls, name: str, value: RangeLike) -> Self:
        """Parse and validate the range of the parameter `name`: `LOW:HIGH`, a single value, or a pair."""
        text = ":".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
        low_text, separator, high_text = text.partition(":")
        low = _parse_bound(low_text)
        high = _parse_bound(high_text) if separator else low
        is_valid = low == high if isinstance(low, str) or isinstance(high, str) else low <= high
        if not is_valid:
            raise InputError(f"the range of {name} must be LOW:HIGH with numbers in rising order, not {text!r}")
        return cls(low, high)

    def __str__(self) -> str:
        return f"{self.low}:{self.high}"


def _parse_bound(text: str) -> RangeBound:
    for number_type in (int, float):
        with suppress(ValueError):
            return number_type(text)
    return text


@dataclass(frozen=True)
class TuneRequest:
    """The options of a study. None selects the study's default, and a study rejects a field that it does not read.

    Args:
        sampler: `tpe`, `gp`, `skopt`, `random`, `grid`, or an Optuna sampler.
        trials: The total number of trials, including those of earlier runs.
        timeout: Seconds after which no trial starts.
        objective: `accuracy`, `keypoints`, `unsupervised`, `likelihood`, `residual`, `idf1`, `count` or
            `positions:PATH`.
        also: A second objective to minimize: the fraction of `points` kept, or the `time` per sample.
        stages: The combination of stages that is scored, such as `ds+hg`.
        stress: The perturbations under which half of the score is measured.
        features: The point features that the model receives.
        ranges: Search ranges by parameter name, each `"LOW:HIGH"` or a pair.
        default_ranges: Like `ranges`, which take precedence, but those that the study does not search are ignored.
        fixed: Values by parameter name. They are not searched, and are saved with the result.
        seed: Seeds the sampler, the perturbations and the models.
        pruner: `percentile`, `none`, or an Optuna pruner. It is consulted after each validation group.
        model: The model whose settings are tuned.
        size: The size of that model: `small` or `paper`.

    Raises:
        InputError: If the bounds of a range are not in rising order.

    Example:
        >>> request = TuneRequest(trials=10, ranges={"dbscan.eps": "0.2:0.6"})
        >>> request.ranges["dbscan.eps"]
        ParameterRange(low=0.2, high=0.6)
    """

    sampler: str | BaseSampler | None = None
    trials: int | None = None
    timeout: float | None = None
    objective: ObjectiveName | str | None = None
    also: SecondObjective | None = None
    stages: str | None = None
    stress: tuple[str, ...] | None = None
    features: tuple[str, ...] | None = None
    ranges: Mapping[str, RangeLike] = field(default_factory=dict)
    default_ranges: Mapping[str, RangeLike] = field(default_factory=dict)
    fixed: Mapping[str, ParameterValue] = field(default_factory=dict)
    seed: int = 0
    pruner: str | BasePruner | None = None
    model: str | None = None
    size: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "ranges", parse_ranges(self.ranges))
        object.__setattr__(self, "default_ranges", parse_ranges(self.default_ranges))


def parse_ranges(ranges: Mapping[str, RangeLike]) -> dict[str, ParameterRange]:
    return {name: ParameterRange.parse(name, value) for name, value in ranges.items()}


@dataclass(frozen=True)
class StudyDeclaration:
    summary: str
    """One line of help."""
    fields: frozenset[str]
    """The fields of `TuneRequest` that the study reads."""
    objectives: tuple[ObjectiveName, ...] = ()
    """The values of `objective` that it accepts."""


_COMMON_FIELDS = frozenset({"trials", "timeout", "stages", "fixed", "seed"})
_SEARCH_FIELDS = _COMMON_FIELDS | {"sampler", "pruner", "ranges", "default_ranges", "features"}
_PIPELINE_FIELDS = _SEARCH_FIELDS | {"objective", "also", "stress"}
_PIPELINE_OBJECTIVES = tuple(
    name for name in ObjectiveName if name not in (ObjectiveName.LIKELIHOOD, ObjectiveName.RESIDUAL)
)

STUDY_DECLARATIONS = {
    "segments": StudyDeclaration("Tune the number of segments per sample.", _PIPELINE_FIELDS, _PIPELINE_OBJECTIVES),
    "dbscan": StudyDeclaration("Tune the clustering of points.", _PIPELINE_FIELDS, _PIPELINE_OBJECTIVES),
    "kalman": StudyDeclaration("Tune the noise of the Kalman filter.", _PIPELINE_FIELDS, tuple(ObjectiveName)),
    "gate": StudyDeclaration("Tune cluster association and track selection.", _PIPELINE_FIELDS, _PIPELINE_OBJECTIVES),
    "all": StudyDeclaration("Tune the whole pipeline, and choose its stages.", _PIPELINE_FIELDS, _PIPELINE_OBJECTIVES),
    "track": StudyDeclaration("Tune the multi-person tracker.", _PIPELINE_FIELDS - {"stages"}, _PIPELINE_OBJECTIVES),
    WINDOW_STUDY: StudyDeclaration("Choose the window length.", _COMMON_FIELDS | {"ranges", "stress", "features"}),
    "model": StudyDeclaration("Tune the settings of a model.", _SEARCH_FIELDS | {"model", "size"}),
    "events": StudyDeclaration("Tune the event rules of a deployed model.", _COMMON_FIELDS | {"sampler", "model"}),
    PAPER_STUDY: StudyDeclaration("Repeat the paper's tuning procedure.", _PIPELINE_FIELDS, _PIPELINE_OBJECTIVES),
}


def validate_request(study: str, request: TuneRequest) -> None:
    """Reject an unknown study, and any field of `request` that is set although the study does not read it."""
    validate_choice("study", study, STUDY_DECLARATIONS)
    # The default ranges come from the settings file, which serves every study.
    accepted_names = STUDY_DECLARATIONS[study].fields | {"default_ranges"}
    defaults = TuneRequest()
    for option in fields(request):
        value = getattr(request, option.name)
        if option.name not in accepted_names and value != getattr(defaults, option.name):
            raise InputError(f"`tune {study}` does not read `{option.name}`, which is {value!r}: omit it")
    if request.trials is not None and request.trials < 1:
        raise InputError(f"`trials` must be 1 or more, not {request.trials}")
