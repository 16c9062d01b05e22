"""The stored attributes of tuning studies and of their trials, and the keys in the studies' names.

`studies.study_format` declares the format's version and the attributes that every study has. A pipeline study also
caches scores and fitted values among its attributes: see `score_cache`.
"""

from collections.abc import Mapping
from typing import Self

import msgspec
import numpy as np

from pipelines.config_file import StoredValues
from pipelines.core.keys import CacheKey
from pipelines.core.types import JsonValue

type Diagnostics = dict[str, int | float | None]
"""Statistics of a run by name, such as `points_kept`. One that the combination cannot have is None."""
type GroupScores = dict[str, float]
"""By validation group."""


class Score(msgspec.Struct, frozen=True):
    """The score of one pipeline. Its fields are the attributes of a completed trial."""

    groups: GroupScores
    diagnostics: Diagnostics
    groups_by_stress: dict[str, GroupScores] = msgspec.field(default_factory=dict, name="parts")
    """Only for accuracy."""

    @classmethod
    def from_attributes(cls, attributes: Mapping[str, object]) -> Self:
        return msgspec.convert(attributes, cls)

    def to_attributes(self) -> dict[str, JsonValue]:
        attributes: dict[str, JsonValue] = msgspec.to_builtins(self, enc_hook=encode_scalar)
        return attributes

    @property
    def value(self) -> float:
        """The mean over the groups."""
        return float(np.mean(list(self.groups.values())))

    @property
    def mean_by_stress(self) -> dict[str, float]:
        return {stress: float(np.mean(list(groups.values()))) for stress, groups in self.groups_by_stress.items()}


class FailedTrialAttributes(msgspec.Struct, frozen=True):
    error: str


class PipelineStudyKey(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Every input of a pipeline study. Unlike a `CacheKey`, it is digested as a mapping, with the stored names.

    The trial count and the timeout are absent, so that more trials continue a study. The request's ranges and fixed
    values act through `space`, `pinned_names` and `fixed_values`.
    """

    study: str
    sampler: str
    objective: str
    also: str | None = None
    stages: str | None = None
    stress: tuple[str, ...]
    features: tuple[str, ...] | None = None
    seed: int
    pruner: str | None = None
    model: str | None = None
    size: str | None = None
    versions: tuple[int, int] = msgspec.field(name="objective_version")
    """Of the objective and of the study."""
    validation_digest: str = msgspec.field(name="validation")
    overlay_keys: list[object] | None = msgspec.field(default=None, name="overlays")
    stage_versions: list[tuple[str, int | str]]
    space: dict[str, str]
    pinned_names: list[str] = msgspec.field(name="literal")
    fixed_values: StoredValues = msgspec.field(name="fixed")
    baseline_fingerprints: list[str] = msgspec.field(name="floors")


class PipelineStudyAttributes(PipelineStudyKey, frozen=True, kw_only=True):
    fold: str


class ValidationSetKey(CacheKey, frozen=True):
    samples_digest: str
    fold_keys: list[str]


class WindowObjectiveKey(ValidationSetKey, frozen=True):
    pipeline_fingerprint: str
    objective_version: int


class WindowStudyKey(CacheKey, frozen=True):
    objective: WindowObjectiveKey
    lengths: list[int]
    features: tuple[str, ...]
    stress: tuple[str, ...] | None
    seed: int


class WindowStudyAttributes(msgspec.Struct, frozen=True):
    study: str
    objective: str
    fold: str


def encode_scalar(value: object) -> object:
    """Convert a NumPy scalar or array to Python values, as the `enc_hook` of msgspec."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise NotImplementedError(f"cannot store a value of type {type(value).__name__}")
