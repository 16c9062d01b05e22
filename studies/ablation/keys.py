"""The cache keys of an ablation. A field that is a `str` and is named after another key holds that key's digest."""

from pipelines.classifiers import RECIPE_VERSION
from pipelines.classifiers.base import ModelSpec
from pipelines.core.class_balance import BALANCING_VERSION, has_imbalanced_labels
from pipelines.core.keys import CacheKey
from pipelines.core.plugins import compute_code_digest, import_object
from pipelines.data.folds import Fold
from pipelines.model_settings import MODELS

CELL_VERSION = 2
"""Increment this whenever a stress draws other points, or a cell is scored in another way."""


class FoldKey(CacheKey, frozen=True):
    training_set_digest: str
    test_set_digest: str

    @staticmethod
    def from_fold(fold: Fold) -> FoldKey:
        digests = (fold.training_set.digest, fold.test_set.digest)
        if has_imbalanced_labels(fold.training_set.labels):
            return ImbalancedFoldKey(*digests)
        return FoldKey(*digests)


class ImbalancedFoldKey(FoldKey, frozen=True):
    """Of a fold whose models are trained for balanced accuracy."""

    balancing_version: int = BALANCING_VERSION


class RowKey(CacheKey, frozen=True):
    version: int
    pipeline_fingerprint: str
    fold_key: str


class ModelSpecKey(CacheKey, frozen=True):
    recipe_version: int
    spec: ModelSpec
    code_digest: str | None
    """Of a plugin model's source."""

    @classmethod
    def from_spec(cls, spec: ModelSpec) -> ModelSpecKey:
        code_digest = None if spec.name in MODELS else compute_code_digest(import_object(spec.name))
        return cls(RECIPE_VERSION, spec, code_digest)


class CellKey(CacheKey, frozen=True):
    row_key: str
    model: ModelSpecKey
    stress_key: str


class MaskKey(CacheKey, frozen=True):
    version: int
    windows_digest: str
    pipeline_fingerprint: str


class PerturbedWindowsKey(CacheKey, frozen=True):
    fold_key: str
    stress_key: str
    seed: int


class FoldPointsKey(CacheKey, frozen=True):
    mask_digests: tuple[str, str]
    """Of the training set and the test set."""


class PerturbedPointsKey(CacheKey, frozen=True):
    fold_points_key: str
    perturbed_mask_digest: str


class TrainingPointsKey(CacheKey, frozen=True):
    samples_digest: str
    mask_digest: str


class TrainedModelKey(CacheKey, frozen=True):
    """It covers the points and not the stages, so rows that keep identical points share one model."""

    training_points_key: str
    model: ModelSpecKey


class BalancedModelKey(TrainedModelKey, frozen=True):
    """Of a model that is trained for balanced accuracy."""

    balancing_version: int = BALANCING_VERSION


class AblationStudyKey(CacheKey, frozen=True):
    fold_key: str
    choices: dict[str, tuple[str, ...]]
    """Optuna cannot change a categorical parameter's choices within a study."""


class ResultFileKey(CacheKey, frozen=True):
    fold_count: int
    cells: list[tuple[str, str]]
    """The row name and the key of each cell of the first fold."""
