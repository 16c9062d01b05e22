"""Validating an ablation request, and expanding it into the cells of each fold."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self, get_args

from pipelines.classifiers import create_classifier
from pipelines.classifiers.base import ModelSpec, apply_model_settings, choose_features
from pipelines.combinations import PAPER_COMBINATIONS, Stages
from pipelines.config import PipelineConfig
from pipelines.config_file import SHARED, ConfigFile, get_table_name, normalize_row_name
from pipelines.core.errors import InputError, validate_choice
from pipelines.core.names import NO_STRESS
from pipelines.core.segments import segment_windows
from pipelines.core.types import ParameterValues
from pipelines.data.dataset import Dataset
from pipelines.data.folds import Fold
from pipelines.data.selection import build_factor_table
from pipelines.data.windows import Samples
from pipelines.fitting import Fitter
from pipelines.model_settings import MODELS, PAPER_MODELS, PROBE
from pipelines.pipeline import Pipeline
from pipelines.simulation.perturbations import Stress, get_stress_key
from pipelines.stages.association import MAX_ASSIGNMENT_SIZE
from pipelines.stages.select import ORACLE
from studies.ablation.keys import CELL_VERSION, CellKey, FoldKey, ModelSpecKey, ResultFileKey, RowKey
from studies.ablation.result import AblationProtocol
from studies.ablation.result_store import get_result_path
from studies.checks import require_metres
from studies.partition import FoldId
from studies.tuning import TuneRequest
from studies.tuning.analysis import run_pipeline_study
from studies.tuning.resolved_config import FoldConfig, ResolvedConfig, format_overrides
from studies.tuning.result import StudyCallback
from studies.tuning.specs.joint import JointStudy
from studies.workspace import Workspace

MODEL_GROUPS = {"all": MODELS, "paper": PAPER_MODELS}


@dataclass(frozen=True)
class AblationRequest:
    """What an ablation compares. An option that is None takes the protocol's default.

    Args:
        models: Built-in models, `module:Class`, or the groups `all` and `paper`. By default `all`.
        stages: The rows, such as `none`, `ds+hg` or `best`. By default the paper's eight and the tuned rows.
        stress: Perturbations of the test set, such as `bystander` or `dropout:2`. It is always scored unperturbed too.
        folds: A number of folds, or `all`. By default every sample is tested once, in at most five folds.
        seeds: The number of trainings of each cell.
        seed: The first seed.
        size: The networks' size, `small` or `paper`.
        features: The models' input features. By default all that the data has.
        recipe: The training schedule, `quick` or `long`.
        epochs: Overrides the recipe's number of epochs.
        config: The source of the parameter values: `tuned`, `paper` or the path of a file. By default `tuned`.
        fixed: Parameter values by dotted name, which override those of `config`.
        retune: Whether to tune each row separately in each fold.
        trials: The number of trials in each study of `retune`.
        protocol: `honest`, or `paper` for the paper's protocol, which leaks.
        timeout: Seconds after which neither a cell nor the tuning on all data starts. The first fold is completed.
        by: Factors by which the scores are also reported.

    Example:
        >>> AblationRequest(stages=("none", "ds"), protocol="paper").apply_defaults().models
        ('paper',)
    """

    models: tuple[str, ...] | None = None
    stages: tuple[str, ...] | None = None
    stress: tuple[str, ...] = ()
    folds: int | str | None = None
    seeds: int = 1
    seed: int = 0
    size: str | None = None
    features: tuple[str, ...] | None = None
    recipe: str = "quick"
    epochs: int | None = None
    config: str | None = None
    fixed: ParameterValues = field(default_factory=dict)
    retune: bool = False
    trials: int | None = None
    protocol: AblationProtocol = "honest"
    timeout: float | None = None
    by: tuple[str, ...] = ()

    def apply_defaults(self) -> Self:
        """Return a copy with the protocol's defaults.

        Raises:
            InputError: If `protocol` is unknown.
        """
        validate_choice("protocol", self.protocol, get_args(AblationProtocol.__value__))
        if self.protocol == "honest":
            return replace(self, models=self.models or ("all",), size=self.size or "small")
        return replace(
            self,
            models=self.models or ("paper",),
            folds=self.folds or 1,
            size=self.size or "paper",
            features=self.features or ("x", "y", "z"),
            config=self.config or "paper",
            fixed={"select.rule": ORACLE, **self.fixed},
        )


@dataclass(frozen=True)
class FoldSelection:
    """Identifies a fold's samples, so that a worker can cut them again."""

    fold_id: FoldId
    requires_keypoints: bool
    key: str

    @classmethod
    def from_workspace(cls, workspace: Workspace, fold_id: FoldId, requires_keypoints: bool) -> Self:
        fold = cls(fold_id, requires_keypoints, "").get_fold(workspace)
        return cls(fold_id, requires_keypoints, FoldKey.from_fold(fold).digest)

    def get_fold(self, workspace: Workspace) -> Fold:
        fold = workspace.partition.get_fold(self.fold_id)
        return fold.keypoint_fold if self.requires_keypoints else fold


@dataclass(frozen=True)
class PipelineVariant:
    """One row of the table in one fold: a pipeline that is fitted to the fold's training set."""

    name: str
    pipeline: Pipeline
    selection: FoldSelection

    @cached_property
    def key(self) -> str:
        return RowKey(CELL_VERSION, self.pipeline.fingerprint, self.selection.key).digest


@dataclass(frozen=True)
class PlannedCell:
    row: PipelineVariant
    model: ModelSpec
    stress: str

    @cached_property
    def key(self) -> str:
        return CellKey(self.row.key, ModelSpecKey.from_spec(self.model), get_stress_key(self.stress)).digest


@dataclass(frozen=True, eq=False)
class FoldPlan:
    workspace: Workspace
    """With this fold's window."""
    selection: FoldSelection
    rows: list[PipelineVariant]
    cells: list[PlannedCell]
    """Ordered so that consecutive cells share their preprocessing."""
    shared_values: ParameterValues
    """The values that the rows share, including the models' settings."""
    study_names: list[str]
    """The studies that chose the values."""

    @property
    def fold(self) -> Fold:
        return self.selection.get_fold(self.workspace)


class AblationPlan:
    """The rows, models, stresses and folds of a request. The constructor validates it, and runs no study."""

    def __init__(self, workspace: Workspace, request: AblationRequest) -> None:
        self.request = request = request.apply_defaults()
        if request.protocol == "paper" and not workspace.split:
            workspace = workspace.with_options(split="shuffled")
        requested_rows = [normalize_row_name(name) for name in request.stages or ()]
        self.config = ResolvedConfig.resolve(workspace, request.config)
        self.workspace = workspace = self.config.workspace
        self.models = _build_model_specs(workspace.dataset, request)
        self.model_names = {model.name for model in self.models}
        require_metres(workspace.dataset)
        stresses = [Stress.parse(name).name for name in request.stress if name != NO_STRESS]
        self.stresses = list(dict.fromkeys([NO_STRESS, *stresses]))
        _validate_factors(request.by, workspace.dataset)
        self.fold_ids = workspace.partition.list_fold_ids(request.folds)
        default_rows = [*map(str, PAPER_COMBINATIONS), *self.config.file.dedicated_rows]
        self.row_names = list(dict.fromkeys(requested_rows or default_rows))
        pipelines = self._create_pipelines(self.config.file)
        _validate_assignment_size(pipelines, workspace.samples)
        # All rows are scored on the same samples, so one that needs keypoints decides for the others.
        self.requires_keypoints = any(pipeline.needs_keypoints for pipeline in pipelines.values())
        for fold_id in self.fold_ids:
            # Raises if the fold lacks the keypoints.
            FoldSelection.from_workspace(workspace, fold_id, self.requires_keypoints)
        self.config_warnings = self.config.audit(self.fold_ids)

    @property
    def config_source(self) -> str:
        if self.request.retune:
            return "each combination tuned separately"
        return self.config.source + format_overrides(self.request.fixed)

    def resolve_fold(self, fold_id: FoldId, on_study: StudyCallback | None = None) -> FoldPlan:
        """Run the tuning studies that the fold lacks, and return its cells."""
        config = self.config.resolve_fold(fold_id, self.model_names, on_study)
        pipelines = self._create_pipelines(config.file)
        study_names = list(config.study_names)
        for name in self.row_names:
            if self.is_retuned(name):
                pipelines[name], study_name = self.retune(pipelines[name], config.workspace, fold_id, on_study)
                if study_name:
                    study_names.append(study_name)
        return replace(self._build_fold_plan(fold_id, config, pipelines), study_names=study_names)

    def find_cached_fold(self, fold_id: FoldId) -> FoldPlan | None:
        """Return the fold's cells before any retuning, or None if a tuning study has to run first."""
        config = self.config.find_cached_fold(fold_id, self.model_names)
        if config is None:
            return None
        return self._build_fold_plan(fold_id, config, self._create_pipelines(config.file))

    def approximate_fold(self, fold_id: FoldId) -> FoldPlan:
        """Return the cells that the fold would have with the first fold's values."""
        config = FoldConfig(self.workspace, self.config.file, [])
        return self._build_fold_plan(fold_id, config, self._create_pipelines(config.file))

    def get_result_path(self, first_fold: FoldPlan) -> Path:
        key = ResultFileKey(len(self.fold_ids), [(cell.row.name, cell.key) for cell in first_fold.cells])
        return get_result_path(self.workspace.out, self.workspace.slug, key.digest)

    def is_retuned(self, row_name: str) -> bool:
        """Return whether `retune` replaces the row's values from the config."""
        return self.request.retune and get_table_name(row_name) == SHARED

    def has_searchable_values(self, stages: Stages) -> bool:
        return any(parameter.search and name not in self.request.fixed for name, parameter in stages.parameters.items())

    def _create_pipelines(self, file: ConfigFile) -> dict[str, Pipeline]:
        return {name: file.create_pipeline(name, self.request.fixed) for name in self.row_names}

    def _build_fold_plan(self, fold_id: FoldId, config: FoldConfig, pipelines: dict[str, Pipeline]) -> FoldPlan:
        selection = FoldSelection.from_workspace(config.workspace, fold_id, self.requires_keypoints)
        fitter = Fitter(selection.get_fold(config.workspace).training_set)
        rows = [PipelineVariant(name, pipeline.fitted(fitter), selection) for name, pipeline in pipelines.items()]
        shared_values = config.file.config.with_values(self.request.fixed).get_values()
        models = [apply_model_settings(model, shared_values) for model in self.models]
        cells = [PlannedCell(row, model, stress) for stress in self.stresses for row in rows for model in models]
        return FoldPlan(config.workspace, selection, rows, cells, shared_values, list(config.study_names))

    def retune(
        self, pipeline: Pipeline, workspace: Workspace, fold_id: FoldId, on_study: StudyCallback | None
    ) -> tuple[Pipeline, str | None]:
        """Tune one row from the paper's values. The study's name is None if the row has nothing to search."""
        request = self.request
        stages = pipeline.stages
        baseline = PipelineConfig.paper().with_values(request.fixed)
        if not self.has_searchable_values(stages):
            return Pipeline(stages, baseline), None
        tune_request = TuneRequest(
            trials=request.trials,
            stages=str(stages),
            stress=request.stress,
            features=request.features,
            fixed=request.fixed,
            seed=request.seed,
        )
        result = run_pipeline_study(JointStudy(workspace, tune_request, fold_id, baseline), request.trials, on_study)
        return Pipeline(stages, baseline.with_values(result.values)), result.name


def _validate_factors(factors: tuple[str, ...], dataset: Dataset) -> None:
    for factor in factors:
        known_factors = [name for name, values in build_factor_table(dataset).items() if any(values)]
        validate_choice("factor", factor, known_factors)


def _validate_assignment_size(pipelines: dict[str, Pipeline], samples: Samples) -> None:
    """Reject rows that start with `hg` and exceed its limit. No earlier stage can reduce their points."""
    oversized_rows = {}
    for name, pipeline in pipelines.items():
        if pipeline.stages.names[:1] == ("hg",) and pipeline.config.segments.count > 1:
            point_count = int(segment_windows(samples.windows, pipeline.config.segments.count).sizes.max())
            if point_count > MAX_ASSIGNMENT_SIZE:
                oversized_rows[name] = point_count
    if oversized_rows:
        other_rows = ",".join(name for name in pipelines if name not in oversized_rows) or "ds+hg"
        raise InputError(
            f"{' and '.join(oversized_rows)} would have to assign {max(oversized_rows.values()):,} single points at "
            f"once, and the limit is {MAX_ASSIGNMENT_SIZE:,}: give `stages` {other_rows}"
        )


def _build_model_specs(dataset: Dataset, request: AblationRequest) -> list[ModelSpec]:
    class_count = len(dataset.classes)
    if class_count < 2:
        raise InputError(
            f"an ablation needs labels of two or more classes, and {dataset.name} has {class_count}: "
            "put each class in its own directory, or give `pattern`"
        )
    if request.seeds < 1:
        raise InputError(f"`seeds` must be 1 or more, not {request.seeds}")
    names = dict.fromkeys(name for entry in request.models or () for name in MODEL_GROUPS.get(entry, (entry,)))
    features = choose_features(request.features, dataset.channels)
    specs = [
        ModelSpec(name, class_count, features, str(request.size), request.recipe, request.epochs, seed)
        for name in names
        for seed in range(request.seed, request.seed + request.seeds)
    ]
    for spec in specs:
        # Creating a classifier validates its options. The probe replaces a built-in network, to avoid importing torch.
        create_classifier(replace(spec, name=PROBE) if spec.name in MODELS else spec)
    return specs
