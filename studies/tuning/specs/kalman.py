"""The study of the Kalman filter's noise."""

from functools import cached_property

from optuna.distributions import FloatDistribution

from pipelines.combinations import Stages
from pipelines.pipeline import Pipeline
from pipelines.stages.filter import NOISE_PARAMETERS
from studies.tuning import ObjectiveName
from studies.tuning.objectives.filtering import RATIO_RANGE, FilterObjective, FixedTracks, Likelihood
from studies.tuning.specs.base import PipelineStudy
from tuner.search import Reparameterization
from tuner.space import SearchSpace, TrialParams

RATIO_NAMES = ("kalman.q/r", "kalman.p/r")


class FilterStudy(PipelineStudy):
    is_filter_study = True
    default_sampler = "gp"

    @classmethod
    def get_input_stages(cls, requested: str | None) -> Stages:
        """Add `ds+hg`, which gives the tracks along which a filter is scored in any combination."""
        return cls.get_stages(requested).with_changes(added=("ds", "hg"))

    def disable_step(self, pipeline: Pipeline) -> None:
        return None


class KalmanStudy(FilterStudy):
    """Searches the noise variances of the Kalman filter.

    The sampler proposes q/r and p/r, and the common scale is solved, since a search of all three rarely finds the
    optimum. A trial's parameters are the actual q, r and p, and its `sampled` attribute has the ratios.
    """

    name = "kalman"
    default_objective = ObjectiveName.LIKELIHOOD
    default_trials = 30

    def build_space(self) -> SearchSpace:
        return {
            "kalman.q": FloatDistribution(1e-8, 100.0, log=True),
            "kalman.r": FloatDistribution(1e-5, 10.0, log=True),
            "kalman.p": FloatDistribution(1e-8, 100.0, log=True),
        }

    def build_reparameterization(self, space: SearchSpace) -> Reparameterization:
        if not self.pinned_names.isdisjoint(NOISE_PARAMETERS):
            return Reparameterization(space)
        ratio_space: SearchSpace = dict.fromkeys(RATIO_NAMES, FloatDistribution(*RATIO_RANGE, log=True))
        return Reparameterization(ratio_space, self._solve_noise_values)

    @cached_property
    def _tracks(self) -> FixedTracks:
        objective = self.objective if isinstance(self.objective, FilterObjective) else Likelihood(self.validation)
        return objective.tracks

    def _solve_noise_values(self, ratios: TrialParams) -> TrialParams:
        return self._tracks.solve_noise_scale(*(ratios[name] for name in RATIO_NAMES)).get_noise_values()
