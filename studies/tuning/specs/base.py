"""The base class of the studies that search parameter values on the training set of one fold."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import msgspec
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from pipelines.classifiers.base import choose_features
from pipelines.combinations import FULL, PAPER_COMBINATIONS, RAW, Stages
from pipelines.config import PipelineConfig, get_prefix, validate_parameter
from pipelines.config_file import SHARED, TableName
from pipelines.core.class_balance import choose_metric_for_labels
from pipelines.core.errors import InputError, validate_choice
from pipelines.core.names import NO_STRESS
from pipelines.core.parameters import Parameter
from pipelines.core.types import ParameterValues
from pipelines.data.dataset import Dataset
from pipelines.data.splits import make_validation_folds
from pipelines.data.windows import Samples
from pipelines.pipeline import Pipeline
from pipelines.simulation.perturbations import Stress
from pipelines.stages.registry import resolve_parameter_group
from studies.checks import require_metres
from studies.partition import FoldId
from studies.tuning import ObjectiveName, TuneRequest, parse_ranges
from studies.tuning.objectives import FILTER_OBJECTIVES, get_objective_class, is_tracker_objective
from studies.tuning.objectives.accuracy import Accuracy
from studies.tuning.objectives.base import Objective, ValidationSet, subsample_for_tuning
from studies.tuning.request_codec import encode_request
from studies.tuning.runner import Evaluator, StudySpec
from studies.tuning.schema import (
    FailedTrialAttributes,
    PipelineStudyAttributes,
    PipelineStudyKey,
    Score,
    ValidationSetKey,
)
from studies.tuning.score_cache import ScoreCache
from studies.tuning.selection import compute_penalized_value
from studies.workspace import Workspace
from tuner.pruners import create_pruner
from tuner.search import Reparameterization, ReportCallback, Search
from tuner.space import NumericDistribution, SearchSpace, TrialParams, replace_bounds
from tuner.trial_queue import Direction, TrialQueue, TrialResult

COST_DIAGNOSTICS = {"points": "points_kept", "time": "ms_per_window"}
"""The diagnostic that each second objective minimizes."""
PENALIZED_SCORE = "penalized score"
"""The name of a trial's value if it is the accuracy less a penalty for any loss against the baselines."""


class PipelineStudy(StudySpec):
    """A subclass sets the class attributes, and overrides the methods in which it differs."""

    name: ClassVar[str]
    searched_names: ClassVar[tuple[str, ...]] = ()
    """Prefixes and dotted names of the parameters to search."""
    table: ClassVar[TableName] = SHARED
    """The table of the config that it writes to. It inherits from the earlier studies of that table."""
    default_objective: ClassVar[ObjectiveName] = ObjectiveName.ACCURACY
    default_sampler: ClassVar[str] = "tpe"
    default_trials: ClassVar[int] = 60
    default_stress: ClassVar[tuple[str, ...]] = ("bystander",)
    is_filter_study: ClassVar[bool] = False
    requires_significance: ClassVar[bool] = True
    """Whether the baseline is chosen unless a trial significantly beats it and harms no row."""
    baseline_name: ClassVar[str] = "the paper's values"
    version: ClassVar[int] = 1
    """Increment it whenever the same request would give other trials."""

    def __init__(self, workspace: Workspace, request: TuneRequest, fold_id: FoldId, inherited: PipelineConfig) -> None:
        self._arguments = (workspace, request, fold_id, inherited)
        self.workspace = workspace
        self.fold_id = fold_id
        self.request = self.apply_defaults(request, workspace.dataset)
        self.timeout = request.timeout
        self._bounds = _validate_bounds(request)
        self.fixed_values = {name: validate_parameter(name, value) for name, value in request.fixed.items()}
        self.fixed_values |= {name: low for name, (low, high) in self._bounds.items() if low == high}
        # The user's values and ranges are taken literally: they are neither rescaled nor reparameterized.
        self.pinned_names = {*self.fixed_values, *self._bounds}
        self.config = inherited.with_values(self.fixed_values)
        self.baseline_config = PipelineConfig.paper().with_values(self.fixed_values)
        self.objective_name = str(self.request.objective)
        self.objective_class = get_objective_class(self.objective_name, self.is_filter_study)
        self._validate_objective()
        self.stages = self.get_stages(request.stages)
        self.validation = self._build_validation_set()
        self._input_values = self._select_input_values()
        # Trials see only the values that are in the key, so no other value can change a score.
        self.input_config = self.config.select_parameters(self._input_values)
        self.search = self._build_search()

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        """Pickle only the arguments. A worker builds the validation set from its own copy of the data."""
        return type(self), self._arguments

    @classmethod
    def validate_request(cls, request: TuneRequest) -> None:
        """Reject a new request in which one field leaves another without effect."""
        objective_name = request.objective or cls.default_objective
        if request.also and is_tracker_objective(objective_name):
            raise InputError(f"`also` has nothing to trade under `objective` {objective_name}: omit it")

    @classmethod
    def apply_model_defaults(cls, request: TuneRequest) -> TuneRequest:
        """Fill in the model and what depends on it, for a study that has one."""
        return request

    @classmethod
    def apply_defaults(cls, request: TuneRequest, dataset: Dataset) -> TuneRequest:
        """Fill in every default. Unlabelled data gets an objective and a stress that need no labels."""
        objective = cls.default_objective
        stress = cls.default_stress
        if Accuracy.find_missing_requirement(dataset):
            objective = ObjectiveName.UNSUPERVISED if objective == ObjectiveName.ACCURACY else objective
            stress = ()
        if request.stress is not None:
            stress = request.stress
        return replace(
            cls.apply_model_defaults(request),
            sampler=request.sampler or cls.default_sampler,
            trials=request.trials or cls.default_trials,
            objective=request.objective or objective,
            stress=tuple(name for name in stress if name != NO_STRESS),
        )

    @classmethod
    def get_stages(cls, requested: str | None) -> Stages:
        """Return every stage that a trial may run."""
        return Stages.parse(requested) if requested else FULL

    @classmethod
    def get_input_stages(cls, requested: str | None) -> Stages:
        """Return every stage on whose values a score may depend."""
        return cls.get_stages(requested)

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        """The parameters that the study may search."""
        return self.stages.parameters

    @cached_property
    def objective(self) -> Objective:
        return self.objective_class(self.validation)

    @cached_property
    def sampler_name(self) -> str:
        return str(encode_request(self.request).sampler)

    @property
    def is_penalized(self) -> bool:
        """Whether a trial's value is its score less a penalty for any loss against `list_baselines`."""
        return self.requires_significance and self.objective_class is Accuracy and bool(self.list_baselines())

    @property
    def value_name(self) -> str:
        """The name of a trial's first value, in the dashboard and in histories."""
        if self.is_penalized:
            return PENALIZED_SCORE
        return self.validation.metric.value if self.objective_class is Accuracy else self.objective_class.title

    def build_space(self) -> SearchSpace:
        """Return the space before the request's ranges and fixed values are applied."""
        space = build_search_space(self.stages, self.validation.samples)
        return {
            name: distribution
            for name, distribution in space.items()
            if name in self.searched_names or get_prefix(name) in self.searched_names
        }

    def get_baseline(self) -> TrialParams:
        return {name: parameter.default for name, parameter in self.parameters.items()}

    def build_reparameterization(self, space: SearchSpace) -> Reparameterization:
        return Reparameterization(space)

    def configure(self, params: TrialParams) -> Pipeline:
        """Create the pipeline of a trial."""
        return Pipeline(self.stages, self.input_config.with_values(params))

    def list_baselines(self) -> list[Pipeline]:
        """Return the pipelines against which a trial is penalized for any loss of accuracy, under any stress."""
        return [Pipeline(self.stages, self.baseline_config)]

    def list_affected_rows(self, pipeline: Pipeline) -> list[tuple[Pipeline, Pipeline]]:
        """Return each ablation row that would use the values of `pipeline`, with those and with the paper's values."""
        config = self.config.with_values(pipeline.get_values())
        searched_names = self.build_space().keys()
        # Association without clustering costs a hundred times more than the rest, so those two rows are skipped.
        rows = [row for row in reversed(PAPER_COMBINATIONS) if "ds" in row or "hg" not in row]
        return [
            (Pipeline(row, config), Pipeline(row, self.baseline_config))
            for row in dict.fromkeys([pipeline.stages, *rows])
            if row.parameters.keys() & searched_names
        ]

    def fit_values(self, pipeline: Pipeline) -> ParameterValues:
        """Return the values to save for the chosen pipeline, including those that its stages learn."""
        return pipeline.fitted(self.validation.samples).get_values()

    def disable_step(self, pipeline: Pipeline) -> Pipeline | None:
        """Return `pipeline` without the searched step, or None if that comparison has no meaning."""
        return Pipeline(RAW)

    def describe_objective(self) -> str:
        if self.objective_class is Accuracy:
            return f"the probe's {self.validation.metric}"
        return self.objective_class.meaning

    def describe_parameters(self) -> dict[str, str]:
        return {name: self.parameters[name].meaning for name in self.search.space if name in self.parameters}

    def score_accuracy(self, pipeline: Pipeline, cache: ScoreCache) -> Score:
        """Return the probe's accuracy in `validation.metric`, whatever the study's objective is."""
        return cache.get_score(ObjectiveName.ACCURACY, pipeline, lambda: self._accuracy_objective(pipeline))

    def get_title(self) -> str:
        qualifiers = "".join(f" of {name}" for name in (self.request.model, self.request.stages) if name)
        objective = self.validation.metric if self.objective_class is Accuracy else self.objective_name
        return f"{self.name}{qualifiers} by {objective}, {self.sampler_name.split()[0]}, fold {self.fold_id}"

    def build_key(self) -> PipelineStudyKey:
        request = encode_request(self.request)
        validation = self.validation
        space = self.search.space
        return PipelineStudyKey(
            study=self.name,
            sampler=self.sampler_name,
            objective=self.objective_name,
            also=request.also,
            stages=request.stages,
            stress=request.stress or (),
            features=request.features,
            seed=self.request.seed,
            pruner=request.pruner,
            model=request.model,
            size=request.size,
            versions=(self.objective_class.version, self.version),
            validation_digest=ValidationSetKey(validation.samples_key, validation.fold_keys).digest,
            overlay_keys=[stress.key for stress in validation.stresses if stress.overlay] or None,
            stage_versions=validation.pipeline.stages.versions,
            space={name: str(distribution) for name, distribution in space.items()},
            pinned_names=sorted(self._input_values.keys() & self.pinned_names),
            fixed_values={name: value for name, value in self._input_values.items() if name not in space},
            baseline_fingerprints=[baseline.fingerprint for baseline in self.list_baselines()],
        )

    def get_directions(self) -> dict[str, Direction]:
        directions: dict[str, Direction] = {
            self.value_name: "maximize" if self.objective_class.maximize else "minimize"
        }
        if self.request.also:
            directions[COST_DIAGNOSTICS[self.request.also]] = "minimize"
        return directions

    def build_attributes(self) -> PipelineStudyAttributes:
        return PipelineStudyAttributes(**msgspec.structs.asdict(self.build_key()), fold=str(self.fold_id))

    def create_evaluator(self, queue: TrialQueue) -> Evaluator:
        baselines = self.list_baselines() if self.is_penalized else []
        return partial(self._evaluate, [self.score_accuracy(baseline, ScoreCache(queue)) for baseline in baselines])

    def _evaluate(self, baselines: list[Score], params: TrialParams, report: ReportCallback | None) -> TrialResult:
        try:
            pipeline = self.configure(params)
            score = self.objective.score_with_reports(pipeline, report) if report else self.objective(pipeline)
        except InputError as error:
            # Extreme values can exceed a size limit, which fails the trial and not the study.
            if params == self.search.baseline:
                raise
            return TrialResult(None, msgspec.to_builtins(FailedTrialAttributes(str(error))))
        values = [compute_penalized_value(score, baselines)]
        if self.request.also:
            values.append(score.diagnostics[COST_DIAGNOSTICS[self.request.also]] or 0.0)
        return TrialResult(values, score.to_attributes())

    @cached_property
    def _accuracy_objective(self) -> Objective:
        return self.objective if isinstance(self.objective, Accuracy) else Accuracy(self.validation)

    def _validate_objective(self) -> None:
        dataset = self.workspace.dataset
        require_metres(dataset)
        if requirement := self.objective_class.find_missing_requirement(dataset):
            raise InputError(
                f"`objective` {self.objective_name} needs {requirement}, which {dataset.name} lacks: choose another"
            )
        if self.request.stress and (requirement := Accuracy.find_missing_requirement(dataset)):
            raise InputError(f"`stress` is scored by accuracy, which needs {requirement}: omit it")
        if self.request.also:
            validate_choice("second objective", self.request.also, COST_DIAGNOSTICS)
            if self.is_filter_study and self.objective_name in FILTER_OBJECTIVES:
                raise InputError(f"`also` has nothing to trade under `objective` {self.objective_name}: omit it")

    def _build_validation_set(self) -> ValidationSet:
        pipeline = Pipeline(self.get_input_stages(self.request.stages), self.config)
        fold = self.workspace.partition.get_fold(self.fold_id)
        if pipeline.needs_keypoints:
            fold = fold.keypoint_fold
        return ValidationSet.from_folds(
            make_validation_folds(subsample_for_tuning(fold.training_set, self.stages)),
            pipeline,
            choose_features(self.request.features, self.workspace.dataset.channels),
            tuple(map(Stress.parse, self.request.stress or ())),
            self.request.seed,
            choose_metric_for_labels(fold.training_set.labels),
        )

    def _select_input_values(self) -> ParameterValues:
        """Select the values of the config that the study's stages or its model read."""
        model_values = {
            name: value for name, value in self.config.get_values().items() if get_prefix(name) == self.request.model
        }
        return self.validation.pipeline.get_values() | Pipeline(self.stages, self.config).get_values() | model_values

    def _build_search(self) -> Search:
        space = self._build_requested_space()
        baseline = self.get_baseline()
        return Search(
            space=space,
            baseline={name: baseline[name] for name in space},
            reparameterization=self.build_reparameterization(space),
            directions=list(self.get_directions().values()),
            sampler=self.request.sampler or self.default_sampler,
            seed=self.request.seed,
            trials=self.request.trials or self.default_trials,
            pruner=create_pruner(self.request.pruner),
            baseline_name=self.baseline_name,
        )

    def _build_requested_space(self) -> SearchSpace:
        space = {name: entry for name, entry in self.build_space().items() if name not in self.fixed_values}
        if not space.keys() & self.parameters.keys():
            raise InputError(
                f"`tune {self.name}` has nothing to search: its parameters are fixed by `fixed` or by edits in the "
                f"tuned config, or `stages` {self.stages} has none with a search range"
            )
        if unused_names := sorted(self.request.ranges.keys() - space.keys() - self.fixed_values.keys()):
            raise InputError(f"`tune {self.name}` does not search {unused_names[0]}: it searches {', '.join(space)}")
        for name, distribution in space.items():
            if name in self._bounds and isinstance(distribution, NumericDistribution):
                space[name] = replace_bounds(distribution, *self._bounds[name])
        return space


def build_search_space(stages: Stages, samples: Samples) -> SearchSpace:
    """Return a distribution for every parameter that `stages` read and that declares a search range."""
    space = {}
    for name, parameter in stages.parameters.items():
        group = resolve_parameter_group(get_prefix(name))
        search_ranges = group.get_search_ranges(samples.windows) if group else {}
        local_name = name.rpartition(".")[2]
        if local_name in search_ranges:
            space[name] = create_distribution(parameter, search_ranges[local_name])
    return space


def create_distribution(parameter: Parameter, search_range: Sequence[Any]) -> BaseDistribution:
    """Create the distribution of a parameter from its bounds, or from the choices to try besides its default."""
    if parameter.choices:
        return CategoricalDistribution(tuple(dict.fromkeys([parameter.default, *search_range])))
    low, high = search_range
    distribution_class = IntDistribution if parameter.is_integer else FloatDistribution
    return distribution_class(low, high, log=parameter.log)


def _validate_bounds(request: TuneRequest) -> dict[str, tuple[Any, Any]]:
    """Return the bounds of every range, each in the type of its parameter."""
    return {
        name: (validate_parameter(name, bounds.low), validate_parameter(name, bounds.high))
        for name, bounds in parse_ranges({**request.default_ranges, **request.ranges}).items()
    }
