"""The study `all`: the whole pipeline at once, with the selection rule and the stages that the paper lacks."""

from collections.abc import Mapping
from functools import cached_property

from optuna.distributions import CategoricalDistribution

from pipelines.combinations import FULL, RAW, Stages
from pipelines.config import PipelineConfig, get_qualified_parameters
from pipelines.config_file import BEST
from pipelines.core.types import ParameterValues
from pipelines.pipeline import Pipeline
from pipelines.stages.filter import NOISE_PARAMETERS
from pipelines.stages.registry import BUILT_IN_STAGES
from pipelines.stages.segment import PAPER_SEGMENT_COUNT
from studies.tuning.objectives.filtering import find_tracks
from studies.tuning.selection import SHIFT_STRESS
from studies.tuning.specs.base import PipelineStudy, build_search_space
from tuner.search import Reparameterization
from tuner.space import SearchSpace, TrialParams

OPTIONAL_STAGE_NAMES = [name for name, stage in BUILT_IN_STAGES.items() if stage.optional]
SWITCH_PREFIX = "stages."
MIN_SAMPLES = "dbscan.min_samples"
NORMALIZED_MIN_SAMPLES = "dbscan.min_samples per fifth"


class JointStudy(PipelineStudy):
    """Searches the whole pipeline, and which optional stages to add. A stage's values matter only where it is on."""

    name = "all"
    table = BEST
    default_trials = 24
    default_stress = ("bystander", SHIFT_STRESS)
    version = 4

    @classmethod
    def get_stages(cls, requested: str | None) -> Stages:
        """A requested combination is kept as it is. With a leading `+`, its stages join the optional ones."""
        if _is_fixed_combination(requested):
            return super().get_stages(requested)
        added_names = filter(None, (requested or "").split("+"))
        return Stages.parse("+".join([*added_names, *FULL.names, *OPTIONAL_STAGE_NAMES]))

    def build_space(self) -> SearchSpace:
        space = build_search_space(self.stages, self.validation.samples)
        for name in self._optional_names:
            space[SWITCH_PREFIX + name] = CategoricalDistribution((False, True))
        excluded_names = self._find_excluded_names()
        return {name: distribution for name, distribution in space.items() if name not in excluded_names}

    def get_baseline(self) -> TrialParams:
        return super().get_baseline() | {SWITCH_PREFIX + name: False for name in self._optional_names}

    def build_reparameterization(self, space: SearchSpace) -> Reparameterization:
        """Sample min_samples as if there were five segments, so that a good value stays good at any count."""
        full_points = (self.get_baseline() | point for point in self._list_initial_points())
        points = [{name: point[name] for name in space} for point in full_points]
        if MIN_SAMPLES in self.pinned_names or not {"segments.count", MIN_SAMPLES} <= space.keys():
            return Reparameterization(space, initial_points=points)
        normalized_points = [_rename_min_samples(point) for point in points]
        return Reparameterization(_rename_min_samples(space), _rescale_min_samples, normalized_points)

    def configure(self, params: TrialParams) -> Pipeline:
        disabled_names = [name for name in self._optional_names if not params.get(SWITCH_PREFIX + name)]
        values = {name: value for name, value in params.items() if not name.startswith(SWITCH_PREFIX)}
        return Pipeline(self.stages.with_changes(removed=disabled_names), self.input_config.with_values(values))

    def list_baselines(self) -> list[Pipeline]:
        """Include raw input, to which the chosen combination is also an alternative."""
        return [self._create_paper_pipeline(), Pipeline(RAW)]

    def list_affected_rows(self, pipeline: Pipeline) -> list[tuple[Pipeline, Pipeline]]:
        row = Pipeline(pipeline.stages, self.config.with_values(pipeline.get_values()))
        return [(row, self._create_paper_pipeline())]

    def fit_values(self, pipeline: Pipeline) -> ParameterValues:
        """Also fit q, r and p by maximum likelihood, since accuracy hardly depends on them."""
        if "km" in pipeline.stages and self.pinned_names.isdisjoint(NOISE_PARAMETERS):
            tracks, _ = find_tracks(self.validation.samples, pipeline)
            if tracks.has_predictions:
                noise_values = tracks.fit_kalman().get_noise_values()
                pipeline = Pipeline(pipeline.stages, pipeline.config.with_values(noise_values))
        return super().fit_values(pipeline)

    def describe_parameters(self) -> dict[str, str]:
        descriptions = super().describe_parameters()
        return {name: descriptions.get(name, "Whether that stage runs.") for name in self.search.space}

    @cached_property
    def _optional_names(self) -> list[str]:
        if _is_fixed_combination(self.request.stages):
            return []
        return [name for name in self.stages.names if name not in FULL]

    def _create_paper_pipeline(self) -> Pipeline:
        return Pipeline(self.stages.with_changes(removed=self._optional_names), self.baseline_config)

    def _find_excluded_names(self) -> set[str]:
        """Find the parameters and switches of tracking stages that are not searched.

        Such a stage also labels multipath ghosts, so it is tried only on request or where other people walk. Each new
        value means tracking every recording again, so its parameters are searched only if the user gives a range.
        """
        has_walkers = any(stress.overlay or "passerby" in stress.name for stress in self.validation.stresses)
        requested_names = (self.request.stages or "").lower().split("+")
        excluded_names = set()
        for stage_type in self.stages.stage_types:
            if stage_type.tracks_people and stage_type.name in self._optional_names:
                parameter_names = set(get_qualified_parameters(stage_type))
                excluded_names |= parameter_names - self.pinned_names
                if not (has_walkers or stage_type.name in requested_names or parameter_names & self.pinned_names):
                    excluded_names.add(SWITCH_PREFIX + stage_type.name)
        return excluded_names

    def _list_initial_points(self) -> list[TrialParams]:
        """Return a starting point for each kind of scene. Random trials rarely find stages that work together."""
        points_per_segment = self.validation.samples.windows.sizes.mean() / PAPER_SEGMENT_COUNT
        tight_clusters: TrialParams = {
            "dbscan.eps": 0.2,
            MIN_SAMPLES: max(4, round(points_per_segment / 25)),
            "gate.distance": 0.8,
        }
        wide_clusters: TrialParams = {"dbscan.eps": 0.3, MIN_SAMPLES: 6}
        other_people = tight_clusters | {"stages.zone": True, "stages.rivals": True}
        furniture: TrialParams = {"stages.static": True, MIN_SAMPLES: 3}
        centred_subject = tight_clusters | wide_clusters | {"select.centring": 15.0, "stages.rivals": True}
        sparse_points = centred_subject | {
            "segments.count": 3,
            "dbscan.eps": 0.2,
            MIN_SAMPLES: 3,
            "dbscan.alpha": 0.9,
            "stages.outliers": True,
            "outliers.deviations": 0.9,
            "select.rule": "largest",
            "select.centring": 5.0,
            "gate.distance": 1.3,
        }
        user_stage_names = [name for name in self._optional_names if name not in BUILT_IN_STAGES]
        return [
            other_people,
            centred_subject,
            sparse_points,
            other_people | furniture | wide_clusters,
            furniture,
            other_people | wide_clusters | {"stages.background": True},
            tight_clusters | wide_clusters | {"stages.track": True, "stages.rivals": True},
            *(other_people | {SWITCH_PREFIX + name: True} for name in user_stage_names),
        ]


def _is_fixed_combination(requested: str | None) -> bool:
    return bool(requested and not requested.startswith("+"))


def _rename_min_samples[T](values: Mapping[str, T]) -> dict[str, T]:
    return {NORMALIZED_MIN_SAMPLES if name == MIN_SAMPLES else name: value for name, value in values.items()}


def _rescale_min_samples(point: TrialParams) -> TrialParams:
    """Convert the sampler's point to parameters, with min_samples for the point's own segment count."""
    params = {MIN_SAMPLES if name == NORMALIZED_MIN_SAMPLES else name: value for name, value in point.items()}
    config = PipelineConfig.paper().with_values({MIN_SAMPLES: point[NORMALIZED_MIN_SAMPLES]})
    return params | {MIN_SAMPLES: config.with_segment_count(point["segments.count"]).dbscan.min_samples}
