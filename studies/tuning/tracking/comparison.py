"""Comparing tracker configs on the same scenes: tuned with default values, and the ablation of its components."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipelines.config import PipelineConfig
from pipelines.core.types import Float64Array, Int64Array, ParameterValues
from pipelines.data.windows import Samples
from pipelines.simulation.overlays import Scene
from pipelines.simulation.perturbations import SCORING
from pipelines.stages.tracking.ground_truth import load_ground_truth_scenes
from pipelines.stages.tracking.scores import TrackingCounts
from studies.tuning import ObjectiveName
from studies.tuning.tracking.scoring import create_overlay_sets, group_by_person_count, score_scenes

FULL_TRACKER = "the whole tracker"
COMPONENT_ABLATIONS: dict[str, ParameterValues] = {
    "greedy, not Hungarian": {"track.hungarian": False},
    "last position, no filter": {"track.filter": False},
    "no Doppler": {"track.doppler": False},
    "no coasting": {"track.coast": 0, "track.linger": 0},
    "no memory of the lost": {"track.memory": 0},
    "no ghost removal": {"track.ghost": 0},
}
OVERLAY_SET_COUNT = 4
BOOTSTRAP_RESAMPLES = 2000


@dataclass(frozen=True)
class TrackerScores:
    """The scores of one tracker config.

    Attributes:
        name: The config's name in the comparison.
        idf1: The IDF1 over all scenes.
        idf1_by_people: The IDF1 by the number of people in a scene.
        switches: The number of identity switches.
        count_error: The mean absolute error of the number of people in a frame.
        change: The difference in IDF1 from the first config. None for that config itself.
        interval: A 95% bootstrap interval of `change` over the scenes. None with fewer than two scenes.
    """

    name: str
    idf1: float
    idf1_by_people: dict[int, float]
    switches: int
    count_error: float
    change: float | None = None
    interval: tuple[float, float] | None = None


def build_scenes(samples: Samples, truth_directory: Path | None, seed: int) -> list[Scene]:
    """Return the recordings of `samples` with their ground truth, or overlays of them if there is none."""
    if truth_directory:
        groups = list(load_ground_truth_scenes(samples, truth_directory).values())
    else:
        groups = create_overlay_sets(samples.windows, OVERLAY_SET_COUNT, seed, SCORING)
    return [scene for scenes in groups for scene in scenes]


def compare_configs(configs: Mapping[str, PipelineConfig], scenes: Sequence[Scene]) -> list[TrackerScores]:
    """Score each config, and compare it with the first."""
    counts_by_name = {name: score_scenes(config, scenes) for name, config in configs.items()}
    reference_name = next(iter(configs))
    return [
        summarize_scores(name, scenes, counts, () if name == reference_name else counts_by_name[reference_name])
        for name, counts in counts_by_name.items()
    ]


def ablate_components(config: PipelineConfig, scenes: Sequence[Scene]) -> list[TrackerScores]:
    """Compare the full tracker with variants that each lack one component."""
    has_doppler = "doppler" in scenes[0].recording.channels
    configs = {FULL_TRACKER: config}
    for name, values in COMPONENT_ABLATIONS.items():
        if has_doppler or "track.doppler" not in values:
            configs[name] = config.with_values(values)
    return compare_configs(configs, scenes)


def score_held_out(test_set: Samples, config: PipelineConfig, objective: str, seed: int) -> list[TrackerScores]:
    """Compare tuned with default values on the test set. Return no scores if it is empty or cannot give an IDF1."""
    objective_name, _, directory = objective.partition(":")
    if not len(test_set) or objective_name not in (ObjectiveName.IDF1, ObjectiveName.POSITIONS):
        return []
    scenes = build_scenes(test_set, Path(directory) if directory else None, seed)
    return compare_configs({"default": PipelineConfig(), "tuned": config}, scenes)


def summarize_scores(
    name: str, scenes: Sequence[Scene], counts: Sequence[TrackingCounts], reference: Sequence[TrackingCounts] = ()
) -> TrackerScores:
    """Aggregate the counts of each scene. `reference` has those of the config to compare with."""
    total = TrackingCounts.aggregate(counts)
    subtotals = group_by_person_count(scenes, counts)
    return TrackerScores(
        name=name,
        idf1=total.idf1,
        idf1_by_people={person_count: subtotal.idf1 for person_count, subtotal in subtotals.items()},
        switches=total.switches,
        count_error=total.count_error,
        change=total.idf1 - TrackingCounts.aggregate(reference).idf1 if reference else None,
        interval=_compute_change_interval(counts, reference) if len(reference) > 1 else None,
    )


def _compute_change_interval(
    counts: Sequence[TrackingCounts], reference: Sequence[TrackingCounts]
) -> tuple[float, float]:
    from scipy.stats import bootstrap

    terms = np.vstack([_get_idf1_terms(counts), _get_idf1_terms(reference)])
    interval = bootstrap(
        terms, _compute_idf1_change, paired=True, method="percentile", n_resamples=BOOTSTRAP_RESAMPLES, random_state=0
    ).confidence_interval
    return float(interval.low), float(interval.high)


def _get_idf1_terms(counts: Sequence[TrackingCounts]) -> Int64Array:
    """Return (2, scenes): the numerator and the denominator of each scene's IDF1."""
    numerators = [2 * entry.true_positives for entry in counts]
    denominators = [entry.predicted_count + entry.ground_truth_count for entry in counts]
    return np.array([numerators, denominators])


def _compute_idf1_change(
    numerators: Int64Array,
    denominators: Int64Array,
    reference_numerators: Int64Array,
    reference_denominators: Int64Array,
    axis: int,
) -> Float64Array:
    idf1: Float64Array = numerators.sum(axis) / denominators.sum(axis).clip(1)
    reference_idf1: Float64Array = reference_numerators.sum(axis) / reference_denominators.sum(axis).clip(1)
    return idf1 - reference_idf1
