"""Synthesizing multi-person scenes, and scoring the tracker on scenes."""

from collections.abc import Sequence

import numpy as np

from pipelines.config import PipelineConfig
from pipelines.core.kernels import map_in_threads
from pipelines.core.ragged import Windows
from pipelines.simulation.overlays import Scene, extract_person_clips, synthesize_scenes
from pipelines.stages.track import Track
from pipelines.stages.tracking.scores import TrackingCounts, score_tracks

FRAMES_BY_PERSON_COUNT = {1: 2400, 2: 4200, 3: 7200}
"""In one set of overlays. The rare errors that decide a score occur in crowds, so those get the most frames."""
MAX_POINTS_PER_PERSON = 300_000
MAX_FRAME_REUSE = 3


def create_overlay_sets(windows: Windows, set_count: int, *seed: int) -> list[list[Scene]]:
    """Create sets of scenes with one, two and three people each, by overlaying the recordings of `windows`."""
    clips = extract_person_clips(windows)
    frame_count = sum(map(len, clips))
    point_count = sum(len(clip.points) for clip in clips)
    # Dense point clouds get fewer frames to bound the time, and a small dataset is not reused many times.
    max_frame_count = min(MAX_POINTS_PER_PERSON * frame_count / point_count, MAX_FRAME_REUSE * frame_count)
    fraction = min(1, max_frame_count / max(FRAMES_BY_PERSON_COUNT.values()))
    sets = []
    for set_index in range(set_count):
        scenes: list[Scene] = []
        for person_count, full_frame_count in FRAMES_BY_PERSON_COUNT.items():
            rng = np.random.default_rng([*seed, set_index, person_count])
            scenes += synthesize_scenes(clips, windows, person_count, int(fraction * full_frame_count) + 1, rng)
        sets.append(scenes)
    return sets


def score_scenes(config: PipelineConfig, scenes: Sequence[Scene]) -> list[TrackingCounts]:
    def score_scene(scene: Scene) -> TrackingCounts:
        rows = config.build_group(Track).mark(scene.recording).rows
        return score_tracks(scene.paths, *(np.ascontiguousarray(rows[name]) for name in ("frame", "track", "state")))

    return list(map_in_threads(score_scene, scenes))


def group_by_person_count(scenes: Sequence[Scene], counts: Sequence[TrackingCounts]) -> dict[int, TrackingCounts]:
    """Aggregate the scenes' counts by their number of people, in ascending order."""
    groups: dict[int, list[TrackingCounts]] = {}
    for scene, scene_counts in zip(scenes, counts, strict=True):
        groups.setdefault(scene.paths.shape[1], []).append(scene_counts)
    return {person_count: TrackingCounts.aggregate(groups[person_count]) for person_count in sorted(groups)}


def format_person_count(person_count: int) -> str:
    return "1 person" if person_count == 1 else f"{person_count} people"
