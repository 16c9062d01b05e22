"""Running stages in sequence, each on the points that its predecessors kept, and collecting their outputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pipelines.core.kernels import get_thread_time, map_in_threads
from pipelines.core.ragged import Windows
from pipelines.core.types import BoolArray, IntArray
from pipelines.data.sequences import merge_windows_by_recording
from pipelines.stages.base import DROPPED, Stage, StageOutput
from pipelines.stages.paper import PaperOutput

type RecordingOutputLookup = Callable[[slice], list[StageOutput]]
"""Maps a slice of windows to the combined output of the recording-scope stages, or to [] if there are none."""


@dataclass(frozen=True, eq=False)
class PipelineOutput:
    """The result of running a pipeline on some windows.

    Attributes:
        windows: The input.
        keep: (points,) boolean mask, with one entry per point of the first window, then of the second, and so on.
        stage_outputs: The output of each stage, aligned with that stage's input points. The recording-scope stages
            have one combined entry, as do the paper's steps.
        seconds: The time that the calling thread spent in the stages that it ran.
    """

    windows: Windows
    keep: BoolArray
    stage_outputs: tuple[StageOutput, ...]
    seconds: float

    def get_kept_windows(self) -> Windows:
        """Return the input windows with only the kept points."""
        return self.windows if self.keep.all() else self.windows.compact(self.keep)

    @property
    def paper_output(self) -> PaperOutput | None:
        """The intermediate results of the paper's steps, or None if none of them ran."""
        return next((output for output in self.stage_outputs if isinstance(output, PaperOutput)), None)

    def get_person_ids(self) -> IntArray:
        """Return the track ID that the recording-scope stages assigned to each input point, or -1.

        Unlike these, the track IDs of the paper's steps are local to a window, so they cannot identify a person.
        """
        track_ids = self.stage_outputs[0].track_ids if self.stage_outputs else None
        return np.full(len(self.keep), DROPPED) if track_ids is None else track_ids

    def get_track_ids(self) -> IntArray | None:
        """Return each input point's ID from the last stage that assigns tracks, or None if no stage does.

        A dropped point has the ID -1.
        """
        surviving_indices = np.arange(len(self.keep))
        track_ids = None
        for output in self.stage_outputs:
            stage_track_ids = output.get_track_ids()
            if stage_track_ids is not None:
                track_ids = np.full(len(self.keep), DROPPED)
                track_ids[surviving_indices] = stage_track_ids
            surviving_indices = surviving_indices[output.keep]
        return None if track_ids is None else np.where(self.keep, track_ids, DROPPED)


def run_stages(stages: Sequence[Stage], windows: Windows, prior_outputs: Sequence[StageOutput] = ()) -> PipelineOutput:
    """Run `stages` on `windows`. `prior_outputs` holds at most one output, of the stages that have already run."""
    start_time = get_thread_time()
    outputs = list(prior_outputs)
    stage_input = windows
    for stage in stages:
        if outputs:
            stage_input = stage_input.compact(outputs[-1].keep)
        outputs.append(stage.mark(stage_input))
    keep = outputs[-1].keep if outputs else np.ones(windows.total_points, np.bool_)
    # Each mask is aligned with the points that the previous stage kept, so they are composed from last to first.
    for output in reversed(outputs[:-1]):
        composed = output.keep.copy()
        composed[output.keep] = keep
        keep = composed
    return PipelineOutput(windows, keep, tuple(outputs), get_thread_time() - start_time)


def run_recording_stages(create_stages: Callable[[], list[Stage]], windows: Windows) -> RecordingOutputLookup:
    """Run new stages from `create_stages` over each recording, from its start to the end of its last window."""
    if not len(windows) or not create_stages():
        return lambda chunk: []
    if windows.recording_starts is None:
        windows = windows.compact()
    recordings = merge_windows_by_recording(windows)

    def run_recording(index: int) -> PipelineOutput:
        return run_stages(create_stages(), recordings[index : index + 1])

    keep = np.zeros(len(windows.points), np.bool_)
    track_ids = np.full(len(windows.points), DROPPED)
    has_tracks = False
    for output in map_in_threads(run_recording, range(len(recordings))):
        rows = output.windows.get_point_rows()
        keep[rows] = output.keep
        recording_track_ids = output.get_track_ids()
        if recording_track_ids is not None:
            track_ids[rows] = recording_track_ids
            has_tracks = True

    def get_outputs(chunk: slice) -> list[StageOutput]:
        rows = windows[chunk].get_point_rows()
        return [StageOutput(keep[rows], track_ids[rows] if has_tracks else None)]

    return get_outputs
