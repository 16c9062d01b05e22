"""The stored format of a study: its name, and the attributes that every study has.

Studies of earlier formats need no migration. The format is part of the name's digest, so they are never resumed, and
stay in the database as they are.
"""

import platform
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import TYPE_CHECKING

import msgspec

from pipelines.core.keys import CacheKey
from studies.partition import Partition
from studies.store import Store

if TYPE_CHECKING:
    from tuner.trial_queue import Direction, TrialQueue

STUDY_FORMAT = 2
MAX_NAME_LENGTH = 40
LIBRARIES = (
    "millitune",
    "optuna",
    "scikit-optimize",
    "numpy",
    "numba",
    "scikit-learn",
    "scipy",
    "torch",
    "torch-geometric",
)


class CommonStudyAttributes(msgspec.Struct, frozen=True, kw_only=True):
    format: int = STUDY_FORMAT
    versions: dict[str, str]
    dataset_name: str = msgspec.field(name="data")
    is_simulated: bool = msgspec.field(name="simulated")
    fingerprint: str
    sample_kind: str = msgspec.field(name="samples")
    window: int
    stride: int
    split_kind: str = msgspec.field(name="split")


class StudyNameKey(CacheKey, frozen=True):
    format: int
    inputs: object
    """The declared inputs of this kind of study: a `CacheKey` or another Struct."""


@cache
def get_library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions


def format_study_name(partition: Partition, title: str, inputs: object) -> str:
    """Return the name in the dashboard. It ends in a digest of `inputs`, so a change to them starts a new study."""
    digest = StudyNameKey(STUDY_FORMAT, inputs).digest
    return f"{partition.dataset.name[:MAX_NAME_LENGTH]}: {title}, {partition.split.kind} split [{digest[:8]}]"


def open_study(
    store: Store, partition: Partition, name: str, directions: Mapping[str, Direction], attributes: object
) -> TrialQueue:
    """Open or create a study. It stores the fields of the Struct `attributes` beside the common ones."""
    from tuner.trial_queue import TrialQueue

    common_attributes = CommonStudyAttributes(
        versions=get_library_versions(),
        dataset_name=partition.dataset.name,
        is_simulated=partition.dataset.simulated,
        fingerprint=partition.dataset.fingerprint,
        sample_kind=partition.samples.kind,
        window=partition.samples.window,
        stride=partition.samples.stride,
        split_kind=partition.split.kind,
    )
    user_attributes = msgspec.to_builtins(common_attributes) | msgspec.to_builtins(attributes)
    return TrialQueue(store.database, name, directions, user_attributes)
