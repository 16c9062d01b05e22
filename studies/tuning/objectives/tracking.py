"""The objectives of the tracker: `idf1` on overlays, `positions:PATH` against ground truth, and `count`."""

from abc import abstractmethod
from functools import cache, cached_property
from pathlib import Path
from statistics import fmean
from typing import ClassVar

import numpy as np

from pipelines.core.errors import InputError
from pipelines.core.files import compute_file_digest
from pipelines.core.kernels import map_in_threads
from pipelines.core.keys import CacheKey
from pipelines.data.dataset import Dataset
from pipelines.data.sequences import merge_windows_by_recording
from pipelines.pipeline import Pipeline
from pipelines.simulation.overlays import Scene
from pipelines.simulation.perturbations import TUNING
from pipelines.stages.track import Track
from pipelines.stages.tracking.ground_truth import (
    COUNT_FACTOR,
    find_ground_truth_tables,
    get_people_counts,
    get_recording_indices,
    load_ground_truth_scenes,
)
from pipelines.stages.tracking.scores import TrackingCounts
from studies.tuning.objectives.base import Objective, ValidationSet
from studies.tuning.schema import Diagnostics, Score
from studies.tuning.tracking.scoring import (
    create_overlay_sets,
    format_person_count,
    group_by_person_count,
    score_scenes,
)

SEARCH_SET_COUNT = 6
CONFIRMATION_SET_COUNT = 8
CONFIRMATION = 2
"""Selects a random stream that is independent of `TUNING` and `SCORING`."""

type SceneGroups = dict[str, list[Scene]]


class TrackerObjective(Objective):
    title = "IDF1"
    min_gain = 0.002

    def __init__(self, validation: ValidationSet) -> None:
        super().__init__(validation)
        if Track.name not in validation.pipeline.stages:
            raise InputError("this `objective` scores only the tracker: use it with `tune track`")

    def __call__(self, pipeline: Pipeline) -> Score:
        if Track.name in pipeline.stages:
            return self._score(pipeline)
        # Without the tracker there are no tracks, so every group scores 0.
        return Score(dict.fromkeys(self._score(self.validation.pipeline).groups, 0.0), {"points_kept": 1.0})

    def score_raw(self) -> Score:
        return Score({}, {})

    @abstractmethod
    def _score(self, pipeline: Pipeline) -> Score: ...


class OverlayObjective(TrackerObjective):
    meaning = "IDF1 on overlays of one, two and three of your recordings"
    can_draw_new_data = True

    def score_on_new_data(self, pipeline: Pipeline) -> Score:
        """One identity switch costs a third of a scene, so the best of many trials has often won by chance."""
        return _score_scene_groups(self._confirmation_groups, pipeline)

    def _score(self, pipeline: Pipeline) -> Score:
        return _score_scene_groups(self._search_groups, pipeline)

    @cached_property
    def _search_groups(self) -> SceneGroups:
        return self._draw_groups(SEARCH_SET_COUNT, TUNING)

    @cached_property
    def _confirmation_groups(self) -> SceneGroups:
        return self._draw_groups(CONFIRMATION_SET_COUNT, CONFIRMATION)

    def _draw_groups(self, set_count: int, stream: int) -> SceneGroups:
        sets = create_overlay_sets(self.validation.samples.windows, set_count, self.validation.seed, stream)
        return {f"overlays {number}": scenes for number, scenes in enumerate(sets, start=1)}


class PositionsObjective(TrackerObjective):
    meaning = "IDF1 against the true positions"
    directory: ClassVar[Path]

    def _score(self, pipeline: Pipeline) -> Score:
        return _score_scene_groups(self._groups, pipeline)

    @cached_property
    def _groups(self) -> SceneGroups:
        return load_ground_truth_scenes(self.validation.samples, self.directory)


class GroundTruthKey(CacheKey, frozen=True):
    table_digests: list[str]


def create_positions_objective(directory: Path) -> type[Objective]:
    """Create the objective for a directory. Its version covers the tables, so that editing one starts a new study."""
    key = GroundTruthKey([compute_file_digest(path) for path in find_ground_truth_tables(directory)])
    return _create_positions_class(directory, PositionsObjective.version + int(key.digest[:8], 16))


@cache
def _create_positions_class(directory: Path, version: int) -> type[Objective]:
    return type(PositionsObjective.__name__, (PositionsObjective,), {"directory": directory, "version": version})


class CountObjective(TrackerObjective):
    """The IDF1 that the tracks would have if the longest ones were the people. It cannot detect swapped identities."""

    title = "IDF1 by count"
    meaning = "how nearly there is one unbroken track for each person"

    @classmethod
    def find_missing_requirement(cls, dataset: Dataset) -> str | None:
        return None if get_people_counts(dataset) else f"a whole number as each recording's factor `{COUNT_FACTOR}`"

    def _score(self, pipeline: Pipeline) -> Score:
        dataset = self.validation.samples.dataset
        sequences = merge_windows_by_recording(self.validation.samples.windows)
        person_counts = get_people_counts(dataset) or []
        recording_indices = get_recording_indices(dataset, sequences.starts)

        def score_sequence(index: int) -> TrackingCounts:
            rows = pipeline.config.build_group(Track).mark(sequences[index : index + 1]).rows
            person_count = person_counts[recording_indices[index]]
            frame_count = int(sequences.lengths[index])
            true_positives = int(np.sort(np.bincount(rows["track"]))[::-1][:person_count].sum())
            count_error = int(np.abs(np.bincount(rows["frame"], minlength=frame_count) - person_count).sum())
            return TrackingCounts(true_positives, len(rows), person_count * frame_count, 0, count_error, frame_count)

        counts = list(map_in_threads(score_sequence, range(len(sequences))))
        groups = {}
        for recording_index in np.unique(recording_indices):
            recording_counts = (counts[index] for index in np.flatnonzero(recording_indices == recording_index))
            groups[dataset.recordings[recording_index].name] = TrackingCounts.aggregate(recording_counts).idf1
        return Score(groups, {"count error": TrackingCounts.aggregate(counts).count_error, "points_kept": 1.0})


def _score_scene_groups(scene_groups: SceneGroups, pipeline: Pipeline) -> Score:
    """Score each group by its mean IDF1 over the numbers of people, so that each number has the same weight."""
    counts_by_group = {
        name: group_by_person_count(scenes, score_scenes(pipeline.config, scenes))
        for name, scenes in scene_groups.items()
    }
    diagnostics: Diagnostics = {}
    subtotals = []
    for person_count in sorted({person_count for counts in counts_by_group.values() for person_count in counts}):
        subtotal = TrackingCounts.aggregate(
            counts[person_count] for counts in counts_by_group.values() if person_count in counts
        )
        diagnostics[f"IDF1, {format_person_count(person_count)}"] = subtotal.idf1
        subtotals.append(subtotal)
    total = TrackingCounts.aggregate(subtotals)
    diagnostics |= {"identity switches": total.switches, "count error": total.count_error, "points_kept": 1.0}
    groups = {name: fmean(entry.idf1 for entry in counts.values()) for name, counts in counts_by_group.items()}
    return Score(groups, diagnostics)
