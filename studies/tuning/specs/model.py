"""The study of a model's settings: a network's learning rate, width and augmentation, or the probe's shrinkage."""

from dataclasses import replace
from functools import cached_property

from pipelines.classifiers import RECIPE_VERSION
from pipelines.classifiers.base import ModelSpec, choose_features
from pipelines.combinations import RAW, Stages
from pipelines.config import get_qualified_parameters
from pipelines.core.errors import validate_choice
from pipelines.core.parameters import Parameter
from pipelines.model_settings import MODEL_SETTINGS, FeatureSettings
from pipelines.pipeline import Pipeline
from studies.tuning import TuneRequest
from studies.tuning.objectives.base import Objective
from studies.tuning.objectives.model import ModelAccuracy, PipelineWithModel
from studies.tuning.specs.base import PipelineStudy, create_distribution
from tuner.space import SearchSpace, TrialParams

TEMPORAL_MODEL = "temporal"


class ModelStudy(PipelineStudy):
    """Searches the settings of one model, which is trained once for each validation group. Poor trials are pruned."""

    name = "model"
    baseline_name = "the default settings"
    default_stress = ()
    default_trials = 20
    version = RECIPE_VERSION

    @classmethod
    def apply_model_defaults(cls, request: TuneRequest) -> TuneRequest:
        model = request.model or TEMPORAL_MODEL
        validate_choice("model", model, MODEL_SETTINGS)
        return replace(request, model=model, pruner=request.pruner or "percentile")

    @classmethod
    def get_stages(cls, requested: str | None) -> Stages:
        return Stages.parse(requested) if requested else RAW

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        return get_qualified_parameters(MODEL_SETTINGS[str(self.request.model)])

    @cached_property
    def objective(self) -> Objective:
        class_count = len(self.workspace.dataset.classes)
        model = ModelSpec(str(self.request.model), class_count, self.validation.features, self.request.size or "small")
        return ModelAccuracy(self.validation, replace(model, seed=self.request.seed))

    def build_space(self) -> SearchSpace:
        """Include the switch of a feature only if the data has that feature and the model can use it."""
        usable_features = set(choose_features(self.request.features, self.validation.samples.windows.channels))
        if self.request.model == TEMPORAL_MODEL:
            usable_features.discard("time")
        unusable_features = FeatureSettings.parameters.keys() - usable_features
        return {
            name: create_distribution(parameter, parameter.search or ())
            for name, parameter in self.parameters.items()
            if name.rpartition(".")[2] not in unusable_features
        }

    def configure(self, params: TrialParams) -> Pipeline:
        settings = {name: value for name, value in self.input_config.get_values().items() if name in self.parameters}
        return PipelineWithModel(self.stages, self.input_config, tuple((settings | params).items()))

    def list_baselines(self) -> list[Pipeline]:
        return []

    def list_affected_rows(self, pipeline: Pipeline) -> list[tuple[Pipeline, Pipeline]]:
        return []

    def disable_step(self, pipeline: Pipeline) -> None:
        return None

    def describe_objective(self) -> str:
        return f"the {self.validation.metric} of {self.request.model}"
