"""The pipeline and its stages, called from Python, each beside its baseline."""

# mypy: allow-untyped-calls

from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.harness import BenchmarkContext
from benchmarks.markdown import print_speedup
from benchmarks.timing import measure_min_seconds
from millitune import kalman_filter, preprocess_stacked
from pipelines.config import PipelineConfig
from pipelines.core.kernels import use_threads
from pipelines.core.ragged import Windows, select_evenly
from pipelines.core.segments import segment_windows
from pipelines.core.types import Float32Array, Float64Array
from pipelines.data.windows import cut_windows
from pipelines.preprocess import preprocess
from pipelines.stages.cluster import cluster_segments
from pipelines.stages.filter import Kalman
from studies.tuning.objectives.filtering import FixedTracks, compute_negative_log_likelihood
from tests import reference

PAPER_CONFIG = PipelineConfig.paper()
SEGMENT_COUNT = 5
STACKED_SAMPLE_COUNT = 5000
ROWS_PER_SEGMENT = 220
"""MiliPoint's loader pads each segment to this many points."""


def benchmark_pipeline(context: BenchmarkContext) -> None:
    """Time the pipeline per window against tests/reference.py, on windows that do not overlap."""
    mmactivity = context.load_dataset("MMActivity")
    sparse_windows = cut_windows(mmactivity, 15, stride=15).windows
    dense_windows = cut_windows(context.load_dataset("MARS"), 50, stride=50).windows
    _compare_per_window("Full pipeline", sparse_windows, "ds+hg+km", 200)
    _compare_per_window("Full pipeline", dense_windows, "ds+hg+km", 100)
    _compare_per_window("`hg` on points", sparse_windows[select_evenly(len(sparse_windows), 1000)], "hg", 1000)
    _compare_per_window("`hg` on points", dense_windows[select_evenly(len(dense_windows), 60)], "hg", 60)
    _compare_single_window(sparse_windows[100:101])
    _compare_stacked(_stack_windows(sparse_windows))
    _compare_thread_counts(cut_windows(mmactivity, 15, stride=1).windows)


def _compare_per_window(title: str, windows: Windows, stages: str, baseline_window_count: int) -> None:
    """Compare on one thread. The baseline runs on `baseline_window_count` evenly spaced windows."""
    samples = [reference.get_frames(windows, index) for index in select_evenly(len(windows), baseline_window_count)]
    with use_threads(1), threadpool_limits(1):
        baseline_seconds = measure_min_seconds(
            lambda: [reference.compute_keep_mask(frames, PAPER_CONFIG, stages) for frames in samples], 2
        )
        seconds = measure_min_seconds(lambda: preprocess(windows, PAPER_CONFIG, stages))
    shape = f"{SEGMENT_COUNT} × {windows.sizes.mean() / SEGMENT_COUNT:.0f} points"
    print_speedup(f"{title}, {shape}", baseline_seconds / len(samples), seconds / len(windows))


def _compare_single_window(window: Windows) -> None:
    frames = reference.get_frames(window, 0)
    baseline_seconds = measure_min_seconds(lambda: reference.compute_keep_mask(frames, PAPER_CONFIG), 50)
    seconds = measure_min_seconds(lambda: preprocess(window, PAPER_CONFIG), 50)
    print_speedup("Full pipeline, one window a call", baseline_seconds, seconds)


def _stack_windows(windows: Windows) -> Float32Array:
    """Return the first windows as a zero-padded array of (samples, segments, rows, 3)."""
    stacked = np.zeros((STACKED_SAMPLE_COUNT, SEGMENT_COUNT, ROWS_PER_SEGMENT, 3), np.float32)
    for index, sample in enumerate(stacked):
        segments = reference.split_into_segments(reference.get_frames(windows, index), SEGMENT_COUNT)
        for padded_segment, points in zip(sample, segments, strict=False):
            padded_segment[: len(points)] = points[:ROWS_PER_SEGMENT]
    return stacked


def _compare_stacked(stacked: Float32Array) -> None:
    row_count = SEGMENT_COUNT * ROWS_PER_SEGMENT
    with use_threads(1):
        seconds = measure_min_seconds(lambda: preprocess_stacked(stacked.reshape(-1, row_count, 3), PAPER_CONFIG))
    samples = [[segment[segment.any(axis=1)].astype(float) for segment in sample] for sample in stacked[::50]]
    baseline_seconds = measure_min_seconds(
        lambda: [reference.compute_keep_mask(segments, PAPER_CONFIG) for segments in samples], 2
    )
    print_speedup(f"`preprocess_stacked`, {row_count} rows", baseline_seconds / len(samples), seconds / len(stacked))


def _compare_thread_counts(windows: Windows) -> None:
    durations: dict[int, list[float]] = {1: [], 2: []}
    for _ in range(3):
        for thread_count, seconds in durations.items():
            with use_threads(thread_count):
                seconds.append(measure_min_seconds(lambda: preprocess(windows, PAPER_CONFIG)))
    print_speedup("Two threads against one", min(durations[1]), min(durations[2]))


def benchmark_dbscan(context: BenchmarkContext) -> None:
    """Time DBSCAN per cloud of MARS's points, against the faster of scikit-learn and the `dbscan` package."""
    points = np.ascontiguousarray(context.load_dataset("MARS").points[:, :3])
    for cloud_size in (30, 63, 300, 2000):
        cloud_count = len(points) // cloud_size
        windows = Windows.from_contiguous_frames(
            points, np.full(cloud_count, cloud_size), np.ones(cloud_count, np.int64)
        )
        _compare_dbscan(windows[select_evenly(cloud_count, 400_000 // cloud_size)])


def _compare_dbscan(windows: Windows) -> None:
    # This package is in the `bench` extra, which the other parts do not need.
    import dbscan

    settings = PAPER_CONFIG.dbscan
    clouds = [windows.cloud(index).astype(float) for index in select_evenly(len(windows), 100)]
    scaled_clouds = [cloud * [1, 1, settings.alpha] for cloud in clouds]
    seconds_by_baseline = {
        "scikit-learn": measure_min_seconds(
            lambda: [reference.compute_dbscan_labels(cloud, settings) for cloud in clouds], 2
        ),
        "`dbscan`": measure_min_seconds(
            lambda: [dbscan.DBSCAN(cloud, settings.eps, settings.min_samples) for cloud in scaled_clouds]
        ),
    }
    baseline_name = min(seconds_by_baseline, key=lambda name: seconds_by_baseline[name])
    seconds = measure_min_seconds(partial(cluster_segments, segment_windows(windows, 1), settings))
    print_speedup(
        f"DBSCAN, {len(clouds[0]):,} points, against {baseline_name}",
        seconds_by_baseline[baseline_name] / len(clouds),
        seconds / len(windows),
    )


def benchmark_kalman(context: BenchmarkContext) -> None:
    """Time the objective of `tune kalman` against simdkalman, on random tracks."""
    for track_count, step_count in ((6000, 5), (200, 50)):
        centroids = np.random.default_rng(0).normal(0, 0.1, (track_count, step_count, 3))
        _compare_likelihood(centroids, Kalman(q=1e-3, r=0.01, p=0.002))


def _compare_likelihood(centroids: Float64Array, kalman: Kalman) -> None:
    """Check that both give the same likelihood for `centroids` of (tracks, steps, 3), and time them."""
    # This package is in the `bench` extra, which the other parts do not need.
    import simdkalman

    track_count, step_count, _ = centroids.shape
    rows = np.arange(track_count * step_count)
    previous_rows = np.where(rows % step_count, rows - 1, -1)
    unused_indices = np.empty(0, np.int64)
    tracks = FixedTracks(centroids.reshape(-1, 3), previous_rows, unused_indices, unused_indices)
    model = kalman_filter(kalman, 0, 0)
    baseline_filter = simdkalman.KalmanFilter(model.F, model.Q, model.H, model.R)
    initial_states = np.pad(centroids[:, 0, :2], [(0, 0), (0, 2)])[..., None]
    initial_covariance = model.F @ model.P @ model.F.T + model.Q

    def compute_baseline_objective() -> float:
        result = baseline_filter.compute(
            centroids[:, 1:, :2],
            0,
            initial_value=initial_states,
            initial_covariance=initial_covariance,
            smoothed=False,
            filtered=True,
            log_likelihood=True,
        )
        return float(np.log(2 * np.pi) - result.log_likelihood.mean() / (step_count - 1))

    def compute_objective() -> float:
        return float(compute_negative_log_likelihood(*tracks.compute_innovations(kalman)).mean())

    np.testing.assert_allclose(compute_objective(), compute_baseline_objective())
    print_speedup(
        f"Kalman objective, {track_count:,} tracks of {step_count}",
        measure_min_seconds(compute_baseline_objective),
        measure_min_seconds(compute_objective),
    )
