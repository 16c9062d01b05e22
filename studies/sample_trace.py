"""The intermediate outputs of the pipeline on one sample, which `millitune plot` and the dashboard draw."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipelines.core.errors import InputError
from pipelines.core.ragged import concatenate_ranges
from pipelines.core.types import BoolArray, FloatArray, IntArray
from pipelines.data.dataset import UNLABELLED
from pipelines.data.windows import Samples
from pipelines.pipeline import Pipeline
from pipelines.stages.cluster import Clusters
from pipelines.stages.paper import PaperOutput
from pipelines.stages.select import Tracks
from pipelines.trace import PipelineOutput


@dataclass(frozen=True, eq=False)
class SampleTrace:
    """One sample and what each step made of it. A property of a step is valid only if the pipeline has that step."""

    pipeline: Pipeline
    output: PipelineOutput
    description: str
    """Names the dataset, recording, class, window and stages."""
    anchor: FloatArray | None
    """x and y of the median keypoint, if the sample has keypoints."""

    @property
    def raw_points(self) -> FloatArray:
        return self.output.windows.cloud(0)

    @property
    def paper_output(self) -> PaperOutput:
        assert self.output.paper_output is not None
        return self.output.paper_output

    @property
    def clusters(self) -> Clusters:
        assert self.paper_output.clusters is not None
        return self.paper_output.clusters

    @property
    def links(self) -> IntArray:
        """Each cluster's predecessor in the previous segment."""
        assert self.paper_output.links is not None
        return self.paper_output.links

    @property
    def tracks(self) -> Tracks:
        assert self.paper_output.tracks is not None
        return self.paper_output.tracks

    @property
    def is_track_selected(self) -> BoolArray:
        assert self.paper_output.selected is not None
        return self.paper_output.selected

    @property
    def segment_count(self) -> int:
        return len(self.paper_output.segments.sizes)

    @cached_property
    def segmented_points(self) -> FloatArray:
        """The points that reached segmentation, aligned with the cluster labels."""
        if self.output.paper_output is None:
            return self.raw_points
        segments = self.paper_output.segments
        return np.take(segments.points, concatenate_ranges(segments.first_rows, segments.sizes), axis=0)

    @cached_property
    def point_segment_indices(self) -> IntArray:
        return np.repeat(np.arange(self.segment_count), self.paper_output.segments.sizes)

    @cached_property
    def point_track_ids(self) -> IntArray:
        """Aligned with `segmented_points`. A point in no cluster has -1."""
        track_ids = self.paper_output.get_track_ids()
        assert track_ids is not None
        return track_ids

    @cached_property
    def track_sizes(self) -> FloatArray:
        """The number of points in each track."""
        return self.tracks.sum_per_track(self.clusters.sizes)


def trace_sample(samples: Samples, index: int, pipeline: Pipeline) -> SampleTrace:
    """Run a fitted pipeline on `samples[index]`, and keep every intermediate output."""
    if not 0 <= index < len(samples):
        raise InputError(f"`index` must be from 0 to {len(samples) - 1}, not {index}")
    sample = samples[index : index + 1]
    if sample.dataset.keypoints is not None:
        sample = sample.with_anchors()
    anchors = sample.windows.anchors
    anchor = anchors[0] if anchors is not None and np.isfinite(anchors).all() else None
    if anchor is None and pipeline.needs_keypoints:
        raise InputError(f"select.rule=oracle needs keypoints, which window {index} lacks: use select.rule=motion")
    return SampleTrace(pipeline, pipeline.run(sample.windows), _describe_sample(sample, index, pipeline), anchor)


def _describe_sample(sample: Samples, index: int, pipeline: Pipeline) -> str:
    dataset = sample.dataset
    needs_marker = dataset.simulated and "simulated" not in dataset.name
    parts = [f"{dataset.name} (simulated)" if needs_marker else dataset.name]
    parts.append(dataset.recordings[sample.recordings[0]].name)
    if sample.labels[0] != UNLABELLED:
        parts.append(dataset.classes[sample.labels[0]])
    parts.append(f"window {index}, {sample.windows.lengths[0]} frames")
    parts.append(f"stages {pipeline.stages}")
    return " · ".join(parts)
