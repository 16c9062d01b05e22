"""The mask of the points that a row keeps. It is cached on disk, and shared by all models and workers."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from pipelines.classifiers.base import Classifier
from pipelines.core.files import load_arrays, save_arrays
from pipelines.core.kernels import get_thread_time, map_in_threads, use_threads
from pipelines.core.ragged import Windows, select_evenly
from pipelines.core.types import BoolArray, ByteArray, FloatArray, IntArray
from pipelines.pipeline import Pipeline
from pipelines.stages.base import StageOutput
from studies.ablation.keys import CELL_VERSION, FoldPointsKey, MaskKey
from studies.ablation.plan import PipelineVariant
from studies.workspace import Workspace

MAX_TIMED_WINDOWS = 100
TIMED_POINT_COUNT = 20_000
TIMING_REPEATS = 3


@dataclass(frozen=True, eq=False)
class MaskedWindows:
    windows: Windows
    keep: BoolArray
    """(total points,): aligned with the windows' points."""

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(np.packbits(self.keep).data).hexdigest()

    def get_chunk_mask(self, chunk: slice) -> BoolArray:
        offsets = self.windows.aligned_offsets
        return self.keep[offsets[chunk.start] : offsets[chunk.stop]]

    def select(self, indices: IntArray) -> Self:
        consecutive_runs = np.split(indices, np.flatnonzero(np.diff(indices) != 1) + 1)
        keep = np.concatenate([self.get_chunk_mask(slice(run[0], run[-1] + 1)) for run in consecutive_runs])
        return type(self)(self.windows[indices], keep)

    def encode(self, classifier: Classifier) -> FloatArray:
        """Return the classifier's inputs for the kept points."""

        def encode_chunk(chunk: slice) -> FloatArray:
            return classifier.encode(self.windows[chunk].compact(self.get_chunk_mask(chunk)))

        return np.concatenate(list(map_in_threads(encode_chunk, self.windows.split_into_chunks())))


@dataclass(frozen=True, eq=False)
class MaskedFold:
    training_set: MaskedWindows
    test_set: MaskedWindows
    ms_per_window: float

    @property
    def points_digest(self) -> str:
        return FoldPointsKey((self.training_set.digest, self.test_set.digest)).digest


def mask_fold(workspace: Workspace, row: PipelineVariant) -> MaskedFold:
    """Run the row's pipeline on its fold's training and test sets."""
    fold = row.selection.get_fold(workspace)
    pipeline = row.pipeline
    if pipeline.create_recording_stages():
        training_set = mask_windows(workspace, fold.training_set.digest, fold.training_set.windows, pipeline)
        test_set = mask_windows(workspace, fold.test_set.digest, fold.test_set.windows, pipeline)
    else:
        # Each sample is processed independently, so folds with equal parameter values share one mask.
        all_samples = mask_windows(workspace, fold.samples.digest, fold.samples.windows, pipeline)
        training_set = all_samples.select(fold.train)
        test_set = all_samples.select(fold.test)
    ms_per_window = _load_or_compute(
        workspace, f"{row.key}-ms", lambda: np.array(measure_ms_per_window(test_set.windows, pipeline), np.float64)
    )
    return MaskedFold(training_set, test_set, float(ms_per_window))


def mask_windows(workspace: Workspace, windows_digest: str, windows: Windows, pipeline: Pipeline) -> MaskedWindows:
    """Run `pipeline` on `windows`, or load the cached mask. `windows_digest` must identify the windows' points."""

    def compute_packed_mask() -> ByteArray:
        parts = pipeline.split_at_point_association()
        if parts is None:
            return np.packbits(pipeline.keep(windows))
        # Associating single points is expensive, so rows that start with it share the cached mask of that part.
        head, tail = parts
        head_output = mask_windows(workspace, windows_digest, windows, head)

        def run_tail(chunk: slice) -> BoolArray:
            return tail.run_sample_stages(windows[chunk], [StageOutput(head_output.get_chunk_mask(chunk))]).keep

        return np.packbits(np.concatenate(list(map_in_threads(run_tail, windows.split_into_chunks()))))

    key = MaskKey(CELL_VERSION, windows_digest, pipeline.fingerprint)
    packed_mask = _load_or_compute(workspace, key.digest, compute_packed_mask)
    return MaskedWindows(windows, np.unpackbits(packed_mask, count=windows.total_points).view(np.bool_))


def _load_or_compute[T: np.generic](workspace: Workspace, name: str, compute: Callable[[], NDArray[T]]) -> NDArray[T]:
    path = workspace.out / "cache" / "rows" / f"{name}.npz"
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if stored_arrays := load_arrays(path):
            return np.asarray(stored_arrays["array"])
        array = compute()
        save_arrays(path, {"array": array})
    return array


def measure_ms_per_window(windows: Windows, pipeline: Pipeline) -> float:
    """Time the pipeline as it is deployed: on one thread, and on windows that share no work."""
    window_count = int(np.clip(TIMED_POINT_COUNT / max(windows.sizes.mean(), 1), 2, MAX_TIMED_WINDOWS))
    timed_windows = windows[select_evenly(len(windows), window_count)].compact()
    durations = []
    with use_threads(1):
        for _ in range(TIMING_REPEATS):
            start_time = get_thread_time()
            pipeline.run(timed_windows)
            durations.append(get_thread_time() - start_time)
    return 1000 * min(durations) / len(timed_windows)
