"""The objectives, by name."""

from pathlib import Path

from pipelines.core.errors import InputError, validate_choice
from studies.tuning import ObjectiveName
from studies.tuning.objectives.accuracy import Accuracy
from studies.tuning.objectives.agreement import KeypointAgreement, UnsupervisedAgreement
from studies.tuning.objectives.base import Objective
from studies.tuning.objectives.filtering import KeypointRmse, Likelihood, ResidualObjective
from studies.tuning.objectives.tracking import CountObjective, OverlayObjective, create_positions_objective

POINT_OBJECTIVES: dict[str, type[Objective]] = {
    ObjectiveName.ACCURACY: Accuracy,
    ObjectiveName.KEYPOINTS: KeypointAgreement,
    ObjectiveName.UNSUPERVISED: UnsupervisedAgreement,
}
FILTER_OBJECTIVES: dict[str, type[Objective]] = {
    ObjectiveName.LIKELIHOOD: Likelihood,
    ObjectiveName.KEYPOINTS: KeypointRmse,
    ObjectiveName.RESIDUAL: ResidualObjective,
}
TRACKER_OBJECTIVES: dict[str, type[Objective]] = {
    ObjectiveName.IDF1: OverlayObjective,
    ObjectiveName.COUNT: CountObjective,
}


def get_objective_class(name: str, is_filter_study: bool) -> type[Objective]:
    """Look up an objective. In a filter study, `keypoints` scores the filter and not the kept points."""
    prefix, _, directory = name.partition(":")
    if prefix == ObjectiveName.POSITIONS and directory:
        return create_positions_objective(Path(directory))
    known_names = POINT_OBJECTIVES | FILTER_OBJECTIVES | TRACKER_OBJECTIVES
    validate_choice("objective", name, [*known_names, f"{ObjectiveName.POSITIONS}:PATH"])
    objectives = POINT_OBJECTIVES | TRACKER_OBJECTIVES
    if is_filter_study:
        objectives |= FILTER_OBJECTIVES
    if name not in objectives:
        raise InputError(f"`objective` {name} scores only the filter: use it with `tune kalman`")
    return objectives[name]


def is_tracker_objective(name: str) -> bool:
    return name in TRACKER_OBJECTIVES or name.partition(":")[0] == ObjectiveName.POSITIONS
