"""The steps of the paper's procedure that differ from the standard studies."""

from optuna.distributions import CategoricalDistribution, FloatDistribution

from pipelines.stages.filter import Kalman
from studies.tuning import ObjectiveName
from studies.tuning.specs.kalman import FilterStudy
from studies.tuning.specs.stages import GateStudy, SegmentsStudy
from tuner.space import SearchSpace

POINTS_PER_SEGMENT = {2: 132, 5: 63, 10: 32}
"""By segment count, as the paper reports them for MiliPoint."""
CORNER_FILTER = Kalman(q=50.0, r=0.01, p=50.0)
"""The corner of the paper's bounds at which the filter copies each measurement."""


class PaperSegmentsStudy(SegmentsStudy):
    """Compares the three segment counts of the paper."""

    name = "paper's segments"

    def build_space(self) -> SearchSpace:
        return {"segments.count": CategoricalDistribution(list(POINTS_PER_SEGMENT))}


class PaperGateStudy(GateStudy):
    """Searches the gate distance alone, as the paper does."""

    name = "paper's gate"
    searched_names = ("gate",)
    default_trials = 20


class PaperKalmanStudy(FilterStudy):
    """Searches q, r and p with the paper's objective and bounds, in 5 random and 15 guided trials."""

    name = "paper's kalman"
    default_objective = ObjectiveName.RESIDUAL
    default_trials = 20
    requires_significance = False

    def build_space(self) -> SearchSpace:
        return {
            "kalman.q": FloatDistribution(1.0, CORNER_FILTER.q),
            "kalman.r": FloatDistribution(CORNER_FILTER.r, 10.0),
            "kalman.p": FloatDistribution(1.0, CORNER_FILTER.p),
        }
