"""The study of the multi-person tracker."""

from pipelines.combinations import Stages
from pipelines.core.errors import InputError
from pipelines.core.names import NO_STRESS
from pipelines.core.types import ParameterValues
from pipelines.pipeline import Pipeline
from pipelines.stages.track import Track
from studies.tuning import ObjectiveName, TuneRequest
from studies.tuning.specs.base import PipelineStudy, create_distribution
from tuner.search import Reparameterization
from tuner.space import SearchSpace, TrialParams

TRACKER_STAGES = Stages.parse(Track.name)
INITIAL_POINTS: tuple[TrialParams, ...] = (
    {"track.still_ghost": 1.0},  # Strong multipath ghosts.
    {"track.still_ghost": 1.0, "track.ghost": 0.5, "track.confirm": 24.0},
    {"track.confirm": 8.0, "track.rate": 5.0},  # Sparse point clouds.
    {"track.confirm": 40.0, "track.rate": 45.0},  # Dense point clouds.
    {"track.spread": 0.22, "track.angle": 0.04, "track.position_noise": 0.1},  # Wide bodies.
    {"track.acceleration": 1.0},  # Sharp turns.
)


class TrackStudy(PipelineStudy):
    """Searches the tracker's parameters, scored by how well each person stays on one track. It needs no labels."""

    name = "track"
    default_objective = ObjectiveName.IDF1
    default_trials = 80
    default_stress = ()
    baseline_name = "the default values"

    @classmethod
    def validate_request(cls, request: TuneRequest) -> None:
        super().validate_request(request)
        has_stress = any(name != NO_STRESS for name in request.stress or ())
        if (has_stress or request.features) and request.objective != ObjectiveName.ACCURACY:
            field_name = "stress" if has_stress else "features"
            raise InputError(
                f"`tune track` reads `{field_name}` only under `objective` accuracy, "
                f"not {request.objective or cls.default_objective}: omit it"
            )

    @classmethod
    def get_stages(cls, requested: str | None) -> Stages:
        return TRACKER_STAGES

    def build_space(self) -> SearchSpace:
        """Omit `track.reach`, which assigns points to tracks and moves no track."""
        return {
            name: create_distribution(parameter, parameter.search)
            for name, parameter in self.parameters.items()
            if parameter.search and name != "track.reach"
        }

    def build_reparameterization(self, space: SearchSpace) -> Reparameterization:
        points = (self.get_baseline() | point for point in INITIAL_POINTS)
        return Reparameterization(space, initial_points=[{name: point[name] for name in space} for point in points])

    def list_affected_rows(self, pipeline: Pipeline) -> list[tuple[Pipeline, Pipeline]]:
        """Return no rows, since none of the paper's combinations reads these values."""
        return []

    def disable_step(self, pipeline: Pipeline) -> None:
        return None

    def fit_values(self, pipeline: Pipeline) -> ParameterValues:
        """Leave `track.roam` unfitted. It is learned from whichever labelled data the values are later used on."""
        return pipeline.get_values()
