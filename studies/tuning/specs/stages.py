"""The studies of one step each: `segments`, `dbscan` and `gate`. They score the whole pipeline."""

from typing import ClassVar

from pipelines.pipeline import Pipeline
from pipelines.stages.segment import MAX_SEARCHED_SEGMENT_COUNT
from studies.tuning.selection import SHIFT_STRESS
from studies.tuning.specs.base import PipelineStudy
from tuner.space import TrialParams

OPEN_GATE_VALUES = {"gate.distance": 1e6, "kalman.radius": 1e6, "select.centring": 0}


class SegmentsStudy(PipelineStudy):
    """Searches the number of segments into which a sample is cut.

    min_samples and q are rescaled with the segment length, so that no count is penalized by values that suit five.
    """

    name = "segments"
    searched_names = ("segments",)
    default_sampler = "grid"
    default_trials = MAX_SEARCHED_SEGMENT_COUNT

    def configure(self, params: TrialParams) -> Pipeline:
        values = self.input_config.get_values()
        pinned_values = {name: value for name, value in values.items() if name in self.pinned_names}
        config = self.input_config.with_segment_count(params["segments.count"])
        return Pipeline(self.stages, config.with_values(pinned_values | params))


class DbscanStudy(PipelineStudy):
    """Searches how points are clustered. The whole pipeline is scored, since the clusters become its tracks."""

    name = "dbscan"
    searched_names = ("dbscan",)
    default_trials = 30


class GateStudy(PipelineStudy):
    """Searches which clusters are associated, and which track is kept. It is also scored with the subject moved."""

    name = "gate"
    searched_names: ClassVar[tuple[str, ...]] = ("gate", "kalman.radius", "select.centring")
    default_stress = ("bystander", SHIFT_STRESS)
    default_trials = 30

    def disable_step(self, pipeline: Pipeline) -> Pipeline:
        return Pipeline(pipeline.stages, pipeline.config.with_values(OPEN_GATE_VALUES))
