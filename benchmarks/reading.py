"""Reading MMActivity beside a plain Python line parser, and a generated dataset of MiliPoint's layout and size."""

import pickle
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.harness import BenchmarkContext
from benchmarks.markdown import print_speedup
from benchmarks.timing import time_call
from millitune import Source
from pipelines.core.types import Int64Array
from pipelines.io.load import load

POINT_FIELDS = ("x:", "y:", "z:", "velocity:", "intensity:")

# The statistics of MiliPoint.
MILIPOINT_FRAME_COUNT = 545_059
FILE_COUNT = 19
UNLABELLED_FILE_INDEX = 4
CLASS_COUNT = 49
LABELLED_FRACTION = 0.39
FRAMES_PER_RUN = 187
JOINT_COUNT = 18
MEAN_POINTS_PER_FRAME = 6.3
NOISE_FRACTION = 0.15


def benchmark_reading(context: BenchmarkContext) -> None:
    """Time the first and the cached load of MMActivity, with the files in the page cache and the kernels compiled."""
    directory = context.get_dataset_path("MMActivity")
    paths = sorted(directory.rglob("Data/*/*/*.txt")) or sorted(directory.rglob("*.txt"))
    for path in paths:
        path.read_bytes()
    load(Source(paths[0]))
    baseline_seconds, point_count = time_call(lambda: sum(len(frame) for path in paths for frame in parse_lines(path)))
    with tempfile.TemporaryDirectory() as cache_directory:
        load_dataset = partial(load, Source(directory), Path(cache_directory))
        uncached_seconds, dataset = time_call(load_dataset)
        cached_seconds = median(time_call(load_dataset)[0] for _ in range(3))
    if point_count != len(dataset.points):
        raise RuntimeError(f"the baseline read {point_count:,} points, but millitune read {len(dataset.points):,}")
    print_speedup("Reading MMActivity, first time", baseline_seconds, uncached_seconds)
    print_speedup("Reading MMActivity, cached", baseline_seconds, cached_seconds)


def parse_lines(path: Path) -> list[list[list[float]]]:
    """Parse an MMActivity file into frames of points. This baseline reads no timestamps and validates nothing."""
    frames: list[list[list[float]]] = []
    with path.open() as lines:
        for line in lines:
            tokens = line.split()
            if tokens[0] == "point_id:":
                if tokens[1] == "0" or not frames:
                    frames.append([])
                frames[-1].append([])
            elif tokens[0] in POINT_FIELDS:
                frames[-1][-1].append(float(tokens[1]))
    return frames


def write_milipoint(directory: Path, frames: int = MILIPOINT_FRAME_COUNT) -> None:
    """Write `frames` frames in MiliPoint's layout. Each class is a fixed pose, with points at its joints and noise."""
    directory.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    # The label -1 indexes the last pose, which is the one between actions.
    poses = rng.normal((0, 2, 0), (0.3, 0.15, 0.45), (CLASS_COUNT + 1, JOINT_COUNT, 3))
    frame_counts = np.diff(np.linspace(0, frames, FILE_COUNT + 1).astype(int))
    labels_by_file = [_generate_labels(frame_count, index) for index, frame_count in enumerate(frame_counts)]
    for file_index, labels in enumerate(labels_by_file):
        keypoints = poses[labels] + rng.normal(0, 0.1, 3) + rng.normal(0, 0.02, (len(labels), JOINT_COUNT, 3))
        frame_sizes = rng.poisson(MEAN_POINTS_PER_FRAME, len(labels))
        frame_indices = np.repeat(np.arange(len(labels)), frame_sizes)
        points = keypoints[frame_indices, rng.integers(JOINT_COUNT, size=len(frame_indices))]
        points += rng.normal(0, 0.06, points.shape)
        is_noise = rng.random(len(points)) < NOISE_FRACTION
        points[is_noise] = rng.uniform((-2, 0.5, -1), (2, 5, 1.5), (is_noise.sum(), 3))
        clouds = np.split(points, np.cumsum(frame_sizes)[:-1])
        records = [{"x": cloud, "y": joints} for cloud, joints in zip(clouds, keypoints, strict=True)]
        (directory / f"{file_index}.pkl").write_bytes(pickle.dumps(records, protocol=4))
    np.save(directory / "action_label.npy", np.concatenate(labels_by_file))


def _generate_labels(frame_count: int, file_index: int) -> Int64Array:
    """Return runs of consecutive classes, separated by unlabelled frames."""
    fraction = 0 if file_index == UNLABELLED_FILE_INDEX else LABELLED_FRACTION * FILE_COUNT / (FILE_COUNT - 1)
    run_count = max(1, round(fraction * frame_count / FRAMES_PER_RUN))
    run_indices, progress = np.divmod(np.arange(frame_count) * run_count / frame_count, 1)
    return np.where(progress >= 1 - fraction, (run_indices.astype(int) + file_index * run_count) % CLASS_COUNT, -1)
