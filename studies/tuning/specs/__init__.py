"""The study specs."""

from studies.tuning.specs.base import PipelineStudy
from studies.tuning.specs.joint import JointStudy
from studies.tuning.specs.kalman import KalmanStudy
from studies.tuning.specs.model import ModelStudy
from studies.tuning.specs.stages import DbscanStudy, GateStudy, SegmentsStudy
from studies.tuning.specs.track import TrackStudy

STUDIES: dict[str, type[PipelineStudy]] = {
    spec_class.name: spec_class
    for spec_class in (JointStudy, SegmentsStudy, DbscanStudy, KalmanStudy, GateStudy, TrackStudy, ModelStudy)
}
"""The studies that save parameter values, by name, in the order in which a plan runs them."""
