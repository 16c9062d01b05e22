"""The contract that every stage must satisfy, whether built in or user-defined."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from pipelines.combinations import Stages
from pipelines.config_file import ConfigFile
from pipelines.core.kernels import map_in_threads, use_threads
from pipelines.core.ragged import Windows
from pipelines.core.types import BoolArray, Float32Array, ParameterValues
from pipelines.data.dataset import Dataset
from pipelines.data.windows import Samples, cut_windows
from pipelines.pipeline import Pipeline
from pipelines.simulation.simulator import simulate
from pipelines.stream import Stream

WINDOW_LENGTH = 20
MAX_WINDOWS = 40


def check_stage(stages: str, dataset: Dataset | None = None) -> None:
    """Test a stage, or a combination of stages, against the contract that the built-in stages satisfy.

    A stage must be deterministic, must not modify its input, and must handle empty frames and duplicate points. It must
    keep the same points in any order of samples, on a live stream, and after its config is saved and loaded. These
    checks run with the default values, and at both bounds of every parameter's search range.

    Args:
        stages: Stage names joined by `+`, such as "mine:near".
        dataset: The recordings to test on. The default is a short simulated dataset.

    Raises:
        AssertionError: A check fails. The message gives the requirement and the parameter values.
        InputError: The stage cannot be imported, raises an exception, or returns an invalid result.

    Example:
        >>> check_stage("thin")
    """
    samples = cut_windows(dataset or simulate(subjects=1, seconds=3), WINDOW_LENGTH, stride=1, use_labels=False)
    for values in _generate_test_values(Stages.parse(stages)):
        description = f"{stages} with {values}" if values else stages
        _check_pipeline(Pipeline.of(stages, values), samples, description)


def _generate_test_values(stages: Stages) -> Iterator[ParameterValues]:
    yield {}
    for name, parameter in stages.parameters.items():
        yield from ({name: value} for value in parameter.search or ())


def _check_pipeline(unfitted: Pipeline, samples: Samples, description: str) -> None:
    def require(condition: bool, requirement: str) -> None:
        if not condition:
            raise AssertionError(f"{description} {requirement}")

    original_points = samples.dataset.points.copy()
    pipeline = unfitted.fitted(samples)
    require(pipeline == unfitted.fitted(samples), "must learn the same values each time: seed any random generator")

    windows = _select_consecutive_windows(samples)
    keep = pipeline.keep(windows)
    require(keep.dtype == np.bool_ and keep.shape == (windows.total_points,), "must return one boolean for each point")
    require(np.array_equal(original_points, samples.dataset.points), "must not modify its input points")
    require(
        np.array_equal(keep, pipeline.keep(windows)), "must keep the same points each time: seed any random generator"
    )
    require(
        np.array_equal(keep, _run_in_reverse_order(pipeline, windows)),
        "must not look ahead, or hold state between samples",
    )
    require(
        all(map(np.array_equal, _run_as_stream(pipeline, windows), windows.compact(keep), strict=True)),
        "must keep the same points on a stream as in a file: it must not look ahead",
    )
    require(
        np.array_equal(keep, _save_and_reload(pipeline).keep(windows)),
        "must keep the same points after it is saved and loaded",
    )

    degenerate = _build_degenerate_windows(windows)
    require(len(pipeline.keep(degenerate)) == degenerate.total_points, "must handle empty frames and duplicate points")


def _select_consecutive_windows(samples: Samples) -> Windows:
    """Return up to MAX_WINDOWS windows from before the first pause or recording boundary."""
    first_break = np.flatnonzero(np.append(samples.dataset.breaks[1:], True))[0] + 1
    return samples.windows[: min(MAX_WINDOWS, int(np.searchsorted(samples.windows.starts, first_break)))]


def _run_in_reverse_order(pipeline: Pipeline, windows: Windows) -> BoolArray:
    """Compute the keep mask one window at a time, from last to first, on several threads."""
    with use_threads(3):
        masks = list(map_in_threads(lambda index: pipeline.keep(windows[index : index + 1]), range(len(windows))[::-1]))
    return np.concatenate(masks[::-1])


def _run_as_stream(pipeline: Pipeline, windows: Windows) -> list[Float32Array]:
    """Push the frames of consecutive windows through a Stream, and return each window's kept points."""
    stream = Stream(pipeline.config, WINDOW_LENGTH, pipeline.stages, windows.channels, windows.fps)
    sequence = replace(windows[:1], lengths=windows.starts[-1:] + windows.lengths[-1:] - windows.starts[:1])
    clouds = []
    for frame_index, frame in zip(sequence.get_frame_indices(), sequence.iter_frames(), strict=True):
        seconds = None if sequence.times is None else float(sequence.times[frame_index])
        clouds.append(stream.push(frame, seconds=seconds))
    return clouds[-len(windows) :]


def _save_and_reload(pipeline: Pipeline) -> Pipeline:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "config.toml"
        ConfigFile(pipeline.config, pipeline.stages).write(path)
        return ConfigFile.read(path).create_pipeline()


def _build_degenerate_windows(template: Windows) -> Windows:
    """Return three windows: one without points, one with a single point, and one whose points are all identical."""
    frame_sizes = np.array([0, 0, 0, 0, 1, 0, 5, 5, 5])
    points = np.repeat(template.points[:1], frame_sizes.sum(), axis=0)
    return Windows.from_contiguous_frames(points, frame_sizes, np.array([3, 3, 3]), template.channels)
