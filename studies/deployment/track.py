"""`millitune track`: track every person, write the tracks, and optionally score the tracker."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import msgspec
import numpy as np

from pipelines.config import PipelineConfig
from pipelines.core.files import write_atomically_if_unmodified
from pipelines.core.types import ParameterValues
from pipelines.data.windows import Samples
from pipelines.inference.documents import JsonDocument, to_document
from pipelines.inference.point_writer import validate_output_path
from pipelines.inference.tracks import TRACK_FILE_SUFFIXES, TrackedRecording, track_recordings, write_tracks
from studies.checks import require_metres
from studies.partition import FoldId
from studies.tuning.resolved_config import ResolvedConfig
from studies.tuning.tracking.comparison import (
    FULL_TRACKER,
    TrackerScores,
    ablate_components,
    build_scenes,
    compare_configs,
)
from studies.workspace import Workspace

DEFAULT_PICTURE_COUNT = 8


@dataclass(frozen=True)
class TrackRequest:
    output_path: Path | None = None
    """A .csv or .parquet file. By default a CSV file in the output directory."""
    config: str | Path | None = None
    """`tuned`, `paper` or a file."""
    fixed: ParameterValues = field(default_factory=dict)
    truth: Path | None = None
    """Tables of true positions to score the tracks against."""
    ablate: bool = False
    """Also score the tracker without each of its components."""
    smooth: bool = False
    picture_count: int = DEFAULT_PICTURE_COUNT
    seed: int = 0


class TrackCounts(msgspec.Struct, frozen=True):
    recording: str
    frame_count: int = msgspec.field(name="frames")
    track_count: int = msgspec.field(name="tracks")
    modal_person_count: int = msgspec.field(name="usual_people")
    """The most frequent number of tracks in a frame."""
    max_person_count: int = msgspec.field(name="most_people")

    @classmethod
    def from_recording(cls, tracked: TrackedRecording) -> Self:
        person_counts = np.bincount(tracked.rows["frame"], minlength=len(tracked.times))
        return cls(
            recording=tracked.name,
            frame_count=len(person_counts),
            track_count=len(np.unique(tracked.rows["track"])),
            modal_person_count=int(np.bincount(person_counts).argmax()),
            max_person_count=int(person_counts.max()),
        )


@dataclass(frozen=True)
class TrackResult:
    dataset_name: str
    is_simulated: bool
    config_source: str
    """Where the parameter values come from, in words."""
    path: str
    pictures: dict[Path, TrackedRecording]
    """The recordings for the caller to draw, by the path of each figure."""
    recordings: list[TrackCounts]
    scored_on: str | None
    """The ground truth of `scores`, in words."""
    scores: list[TrackerScores]
    """Of the online tracks, before any smoothing."""

    def to_document(self) -> JsonDocument:
        return to_document(
            {
                "data": self.dataset_name,
                "simulated": self.is_simulated,
                "config_source": self.config_source,
                "path": self.path,
                "pictures": list(self.pictures),
                "recordings": self.recordings,
                "scored_on": self.scored_on,
                "scores": self.scores,
            }
        )


def track(workspace: Workspace, request: TrackRequest | None = None) -> TrackResult:
    """Write the tracks of every recording. With `truth` or `ablate`, also score them."""
    request = request or TrackRequest()
    output_path = request.output_path or workspace.out / "tracks" / f"{workspace.slug}.csv"
    validate_output_path(output_path, TRACK_FILE_SUFFIXES, workspace.path, workspace.out)
    require_metres(workspace.dataset)
    resolved = ResolvedConfig.resolve(workspace, request.config)
    pipeline, config_source = resolved.fit_pipeline("track", request.fixed)
    scored_on, scores = _score_tracker(resolved.workspace, pipeline.config, request)

    with write_atomically_if_unmodified(output_path, workspace.out / "receipts") as temporary_path:
        recordings = list(track_recordings(workspace.dataset, pipeline.config, request.smooth))
        write_tracks(recordings, temporary_path)
    picture_directory = workspace.out / "plots" / f"{workspace.slug}-tracks"
    return TrackResult(
        dataset_name=workspace.dataset.name,
        is_simulated=workspace.dataset.simulated,
        # The paper has no multi-person tracker.
        config_source=config_source.replace("the paper's", "the default"),
        path=str(output_path),
        pictures={
            picture_directory / f"{index}.png": tracked
            for index, tracked in enumerate(recordings[: request.picture_count])
        },
        recordings=[TrackCounts.from_recording(tracked) for tracked in recordings],
        scored_on=scored_on,
        scores=scores,
    )


def _score_tracker(
    workspace: Workspace, config: PipelineConfig, request: TrackRequest
) -> tuple[str | None, list[TrackerScores]]:
    if not request.truth and not request.ablate:
        return None, []
    samples, description = _select_scored_samples(workspace, request.truth)
    scenes = build_scenes(samples, request.truth, request.seed)
    if request.ablate:
        return description, ablate_components(config, scenes)
    return description, compare_configs({FULL_TRACKER: config}, scenes)


def _select_scored_samples(workspace: Workspace, truth: Path | None) -> tuple[Samples, str]:
    if truth:
        return workspace.samples, f"the true positions in {truth}"
    # Tuned values were fitted on the training set of this fold.
    fold = workspace.partition.get_fold(FoldId())
    if len(fold.test):
        return fold.test_set, f"overlays of {fold.name}"
    return workspace.samples, "overlays of all recordings"
