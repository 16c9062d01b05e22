"""Reusing the output of recording stages between trials."""

from collections.abc import Sequence
from typing import NamedTuple

from pipelines.config import get_prefix
from pipelines.core.ragged import Windows
from pipelines.core.types import ParameterValues
from pipelines.pipeline import Pipeline
from pipelines.stages.base import StageOutput
from pipelines.trace import RecordingOutputLookup, run_recording_stages


class PipelineRun(NamedTuple):
    """A pipeline with the windows to run it on."""

    pipeline: Pipeline
    windows: Windows
    recording_outputs: RecordingOutputLookup | None = None
    """The output of its recording stages, if that is already known."""


class _CacheEntry(NamedTuple):
    stage_names: list[str]
    values: ParameterValues
    outputs: RecordingOutputLookup


class RecordingStageCache:
    """Keeps the latest output for each slice of windows. Tracking takes far longer than the rest of a trial."""

    def __init__(self) -> None:
        self._entries: dict[tuple[Windows, int, int], _CacheEntry] = {}

    def prepare_runs(self, windows: Windows, pipelines: Sequence[tuple[slice, Pipeline]]) -> list[PipelineRun]:
        """Return a run for each slice of `windows` that is not empty."""
        return [self._prepare_run(pipeline, windows, rows) for rows, pipeline in pipelines if rows.start < rows.stop]

    def _prepare_run(self, pipeline: Pipeline, windows: Windows, rows: slice) -> PipelineRun:
        selected_windows = windows[rows]
        stage_names = [stage_type.name for stage_type in pipeline.stages.stage_types if stage_type.scope == "recording"]
        if not stage_names:
            return PipelineRun(pipeline, selected_windows)
        values = {name: value for name, value in pipeline.get_values().items() if get_prefix(name) in stage_names}
        key = (windows, rows.start, rows.stop)
        entry = self._entries.get(key)
        if entry is None or (entry.stage_names, entry.values) != (stage_names, values):
            outputs = run_recording_stages(pipeline.create_recording_stages, selected_windows)
            entry = _CacheEntry(stage_names, values, _align_outputs(outputs, selected_windows))
            self._entries[key] = entry
        return PipelineRun(pipeline, selected_windows, entry.outputs)


def _align_outputs(outputs: RecordingOutputLookup, windows: Windows) -> RecordingOutputLookup:
    """Return an equivalent lookup that holds only the points of `windows`, and not those of the whole dataset."""
    (output,) = outputs(slice(None))
    offsets = windows.aligned_offsets

    def get_chunk_outputs(chunk: slice) -> list[StageOutput]:
        points = slice(offsets[chunk.start], offsets[chunk.stop])
        return [StageOutput(output.keep[points], None if output.track_ids is None else output.track_ids[points])]

    return get_chunk_outputs
