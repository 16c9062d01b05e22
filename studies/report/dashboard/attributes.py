"""The stored attributes of a study and its trials, in a form that the dashboard's tables can show.

The dashboard prints a nested attribute as JSON in one narrow column. Here each scalar becomes an attribute of its own,
which can also be sorted and plotted. Only the response to the browser changes, so this applies to any stored study.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NotRequired, TypedDict

import msgspec
from optuna.trial import FrozenTrial

from studies.report.dashboard.storage import DIGESTS_KEY, STATE_KEY, AnnotationAttributes
from studies.report.text import PENALIZED_SCORE
from studies.tuning.schema import Score

CHOSEN_KEY = "chosen"
HIDDEN_TRIAL_KEYS = ("owner", "key", "predictions", "window counts")
"""These have no meaning to a reader."""
DETAIL_PREFIXES = ("groups.", "config.", "error", "measured.points_digest", "measured.model_key", "model saved")
"""These are on the trial's page, but are not columns of the table."""
MAX_STUDY_VALUE_CHARACTERS = 120
"""A longer attribute of a study is a cached score or a part of its key."""

type Scalar = str | float | bool


class ShownAttribute(TypedDict):
    key: str
    value: str


class AttributeColumn(TypedDict):
    key: str
    sortable: bool


class ShownTrial(TypedDict):
    number: int
    user_attrs: list[ShownAttribute]


class StudyResponse(TypedDict):
    """The keys that are changed in the dashboard's response to `GET /api/studies/ID`."""

    user_attrs: list[ShownAttribute]
    trials: list[ShownTrial]
    best_trials: list[ShownTrial]
    union_user_attrs: list[AttributeColumn]
    objective_names: NotRequired[list[str]]


def rewrite_study_response(
    response: StudyResponse, study_attributes: Mapping[str, object], trials: Sequence[FrozenTrial]
) -> None:
    """Replace the attributes in `response`. `trials` are all of the study's, in order."""
    state = msgspec.convert(study_attributes, AnnotationAttributes).state
    chosen_trial = state.chosen_trial if state else None
    attributes_by_trial = [_flatten_trial_attributes(trial, trial.number == chosen_trial) for trial in trials]
    for shown_trial in (*response["trials"], *response["best_trials"]):
        attributes = attributes_by_trial[shown_trial["number"]]
        shown_trial["user_attrs"] = [{"key": key, "value": _format_scalar(value)} for key, value in attributes.items()]
    response["union_user_attrs"] = _list_columns(attributes_by_trial)
    response["user_attrs"] = filter_study_attributes(response["user_attrs"])
    # Earlier releases named a penalized value `accuracy`.
    if response.get("objective_names", [])[:1] == ["accuracy"] and any(map(_is_penalized, trials)):
        response["objective_names"][0] = PENALIZED_SCORE


def filter_study_attributes(attributes: Sequence[ShownAttribute]) -> list[ShownAttribute]:
    return [
        attribute
        for attribute in attributes
        if attribute["key"] not in (STATE_KEY, DIGESTS_KEY)
        and (attribute["key"] == "versions" or len(attribute["value"]) <= MAX_STUDY_VALUE_CHARACTERS)
    ]


def _flatten_trial_attributes(trial: FrozenTrial, is_chosen: bool) -> dict[str, Scalar]:
    stored = {key: value for key, value in trial.user_attrs.items() if key not in HIDDEN_TRIAL_KEYS}
    if isinstance(sampled := stored.get("sampled"), dict):
        stored["sampled"] = {name: value for name, value in sampled.items() if name not in trial.params}
    attributes: dict[str, Scalar] = {CHOSEN_KEY: "yes"} if is_chosen else {}
    if score := _read_score(trial):
        attributes |= {f"parts.{stress}": mean for stress, mean in score.mean_by_stress.items()}
        stored.pop("parts", None)
        stored["groups"] = {**score.groups, **(score.groups_by_stress if len(score.groups_by_stress) > 1 else {})}
    return attributes | dict(_iterate_scalars(stored))


def _iterate_scalars(values: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, Scalar]]:
    """Yield each value that is not None, by its dotted path."""
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _iterate_scalars(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", value if isinstance(value, int | float) else str(value)


def _list_columns(attributes_by_trial: Sequence[Mapping[str, Scalar]]) -> list[AttributeColumn]:
    """A column is sortable, and can be plotted, if all its values are numbers."""
    is_numeric: dict[str, bool] = {}
    for attributes in attributes_by_trial:
        for key, value in attributes.items():
            is_numeric[key] = is_numeric.get(key, True) and not isinstance(value, str | bool)
    keys = sorted(is_numeric, key=lambda key: (key != CHOSEN_KEY, is_numeric[key]))
    return [{"key": key, "sortable": is_numeric[key]} for key in keys if not key.startswith(DETAIL_PREFIXES)]


def _format_scalar(value: Scalar) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _read_score(trial: FrozenTrial) -> Score | None:
    with suppress(msgspec.ValidationError):
        return Score.from_attributes(trial.user_attrs)
    return None


def _is_penalized(trial: FrozenTrial) -> bool:
    score = _read_score(trial)
    return bool(score and score.groups and trial.values and not math.isclose(trial.values[0], score.value))
