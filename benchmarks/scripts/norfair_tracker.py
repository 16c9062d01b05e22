"""Score scikit-learn's DBSCAN with Norfair, with default and tuned parameters: SCENE_DIRECTORY TRIAL_COUNT

Norfair requires NumPy 1 and therefore Python 3.12 or earlier. This script runs in such an environment, so it imports
nothing from millitune and uses no later syntax.
"""

import json
import sys
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from time import process_time
from typing import NamedTuple

import numpy as np
import optuna
from norfair import Detection, Tracker
from norfair.filter import OptimizedKalmanFilterFactory
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import DBSCAN

MATCH_RADIUS_METRES = 0.7
FRAME_SEPARATION = 100.0
"""The distance between frames along an extra axis, which keeps DBSCAN from joining their points."""
DEFAULT_PARAMS = {"eps": 0.5, "min_samples": 5, "gate": 1.0, "hits": 15, "delay": 7, "R": 4.0, "Q": 0.1}
"""The defaults of both libraries. Norfair has none for the gate."""


class SceneArrays(NamedTuple):
    points: NDArray[np.floating]
    """(points, 2): x and y in metres."""
    offsets: NDArray[np.integer]
    """(frames + 1,): the first row of each frame."""
    paths: NDArray[np.floating]
    """(frames, people, 2): the true positions, or NaN where a person is absent."""


class TrackEstimate(NamedTuple):
    frame_index: int
    track_id: int
    position: NDArray[np.floating]


def cluster_frames(
    scene: SceneArrays, params: Mapping[str, float], is_online: bool
) -> list[tuple[NDArray[np.floating], NDArray[np.integer]]]:
    """Return the points and cluster labels of each frame.

    Unless `is_online`, one call clusters all frames, which gives the same clusters in a tenth of the time.
    """
    dbscan = DBSCAN(params["eps"], min_samples=params["min_samples"])
    boundaries = scene.offsets[1:-1]
    frames = np.split(scene.points, boundaries)
    if is_online:
        return [(points, dbscan.fit_predict(points) if len(points) else np.empty(0, int)) for points in frames]
    frame_coordinates = np.repeat(FRAME_SEPARATION * np.arange(len(frames)), np.diff(scene.offsets))
    labels = dbscan.fit_predict(np.column_stack([scene.points, frame_coordinates]))
    return list(zip(frames, np.split(labels, boundaries), strict=True))


def run_tracker(scene: SceneArrays, params: Mapping[str, float], is_online: bool = False) -> list[TrackEstimate]:
    tracker = Tracker(
        "euclidean",
        params["gate"],
        hit_counter_max=params["hits"],
        initialization_delay=min(params["delay"], params["hits"] - 1),
        filter_factory=OptimizedKalmanFilterFactory(R=params["R"], Q=params["Q"]),
    )
    estimates = []
    for frame_index, (points, labels) in enumerate(cluster_frames(scene, params, is_online)):
        detections = [Detection(points[labels == label].mean(axis=0)) for label in np.unique(labels[labels >= 0])]
        estimates += [TrackEstimate(frame_index, track.id, track.estimate[0]) for track in tracker.update(detections)]
    return estimates


def compute_idf1_by_person_count(scenes: list[SceneArrays], params: Mapping[str, float]) -> dict[int, float]:
    true_positives: dict[int, float] = defaultdict(float)
    totals: dict[int, float] = defaultdict(float)
    for scene in scenes:
        estimates = run_tracker(scene, params)
        person_count = scene.paths.shape[1]
        track_count = 1 + max((estimate.track_id for estimate in estimates), default=0)
        match_counts = np.zeros((track_count, person_count))
        for frame_index, track_id, position in estimates:
            match_counts[track_id] += np.hypot(*(scene.paths[frame_index] - position).T) <= MATCH_RADIUS_METRES
        true_positives[person_count] += match_counts[linear_sum_assignment(match_counts, maximize=True)].sum()
        totals[person_count] += len(estimates) + int(np.isfinite(scene.paths[..., 0]).sum())
    return {person_count: 2 * true_positives[person_count] / totals[person_count] for person_count in sorted(totals)}


def tune_params(scenes: list[SceneArrays], trial_count: int) -> dict[str, float]:
    def score_trial(trial: optuna.Trial) -> float:
        trial.suggest_float("eps", 0.1, 0.8, log=True)
        trial.suggest_int("min_samples", 3, 15, log=True)
        trial.suggest_float("gate", 0.3, 2.5, log=True)
        trial.suggest_int("hits", 3, 40, log=True)
        trial.suggest_int("delay", 0, 15)
        trial.suggest_float("R", 0.1, 50, log=True)
        trial.suggest_float("Q", 0.001, 2, log=True)
        return fmean(compute_idf1_by_person_count(scenes, trial.params).values())

    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0, multivariate=True))
    study.enqueue_trial(DEFAULT_PARAMS)
    study.optimize(score_trial, trial_count)
    return study.best_params


def load_scenes(directory: Path, prefix: str) -> list[SceneArrays]:
    return [SceneArrays(**np.load(path)) for path in sorted(directory.glob(f"{prefix}*.npz"))]


def measure_seconds_per_frame(scenes: list[SceneArrays], params: Mapping[str, float]) -> float:
    start_time = process_time()
    for scene in scenes:
        run_tracker(scene, params, is_online=True)
    return (process_time() - start_time) / sum(len(scene.paths) for scene in scenes)


def main(scene_directory: Path, trial_count: int) -> None:
    tuning_scenes = load_scenes(scene_directory, "tuning")
    test_scenes = load_scenes(scene_directory, "test")
    start_time = process_time()
    tuned_params = tune_params(tuning_scenes, trial_count)
    tuning_seconds = process_time() - start_time
    document = {
        "params": tuned_params,
        "tuning_seconds": tuning_seconds,
        "default": compute_idf1_by_person_count(test_scenes, DEFAULT_PARAMS),
        "tuned": compute_idf1_by_person_count(test_scenes, tuned_params),
        "seconds_per_frame": measure_seconds_per_frame(test_scenes[::4], tuned_params),
    }
    print(json.dumps(document))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
