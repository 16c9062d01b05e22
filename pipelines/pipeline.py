"""The pipeline: the recording-scope stages, followed by the sample-scope stages.

Tuning, the ablation, `apply`, `predict` and live streams all run this class. The sensor geometry is applied before it,
when recordings are read, and a `Recognizer` adds a model after it.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import Self

import numpy as np

from pipelines.combinations import FULL, Stages
from pipelines.config import PipelineConfig
from pipelines.core.kernels import map_in_threads
from pipelines.core.keys import CacheKey
from pipelines.core.ragged import Windows
from pipelines.core.types import BoolArray, ParameterValues
from pipelines.data.windows import Samples
from pipelines.fitting import Fitter
from pipelines.stages.base import Stage, StageOutput
from pipelines.stages.paper import PAPER_STAGES, PaperSteps
from pipelines.trace import PipelineOutput, RecordingOutputLookup, run_recording_stages, run_stages


class PipelineKey(CacheKey, frozen=True):
    """Everything that determines which points a pipeline keeps."""

    stage_versions: list[tuple[str, int | str]]
    values: ParameterValues


@dataclass(frozen=True)
class Pipeline:
    """An immutable combination of stages and parameter values, which selects the points to keep.

    `Pipeline()` is the paper's `ds+hg+km` with the default values. `Pipeline.of` creates any other.

    Attributes:
        stages: The stages, in execution order.
        config: The parameter values. Those on which no stage depends are reset to their defaults.

    Example:
        >>> import millitune
        >>> from pipelines.data.windows import cut_windows
        >>> samples = cut_windows(millitune.simulate(subjects=1, seconds=3), 20)
        >>> pipeline = Pipeline.of("crop+ds", {"dbscan.eps": 0.3}).fitted(samples)
        >>> cleaned = samples.windows.compact(pipeline.keep(samples.windows))
        >>> 0 < cleaned.total_points < samples.windows.total_points
        True
    """

    stages: Stages = FULL
    config: PipelineConfig = field(default_factory=PipelineConfig)

    def __post_init__(self) -> None:
        # Values outside the fingerprint are removed, so that they cannot affect a result.
        object.__setattr__(self, "config", self.config.select_parameters(self.stages.parameters))

    @classmethod
    def of(cls, stages: Stages | str = FULL, values: Mapping[str, object] | None = None) -> Self:
        """Create a pipeline from stage names and parameter values.

        Args:
            stages: Stage names joined by `+`, such as "ds+hg" or "mine:near+ds", or "none".
            values: Parameter values by dotted name, such as `{"dbscan.eps": 0.3}`. The others have their defaults.

        Returns:
            The pipeline. If `needs_fit` is true, call `fitted` before using it.

        Raises:
            InputError: A stage or parameter is unknown, a value is invalid, or a stage lacks another that it needs.
        """
        return cls(Stages.parse(stages), PipelineConfig.paper().with_values(values or {}))

    def __reduce__(self) -> tuple[type[Self], tuple[Stages, PipelineConfig]]:
        return type(self), (self.stages, self.config)

    def get_values(self) -> ParameterValues:
        """Return the values on which the stages depend, by dotted name, without those that are yet to be learned."""
        configured = self.config.get_values()
        values = {name: configured.get(name, parameter.default) for name, parameter in self.stages.parameters.items()}
        return {name: value for name, value in values.items() if value is not None}

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the stages' versions and values. Pipelines with equal fingerprints keep the same points."""
        # A user-defined default may be an np.float64, which msgspec does not serialise.
        values = {
            name: float(value) if isinstance(value, float) else value for name, value in self.get_values().items()
        }
        return PipelineKey(self.stages.versions, values).digest

    @property
    def needs_keypoints(self) -> bool:
        """Whether a stage reads ground-truth keypoints at inference time, as with `select.rule=oracle`."""
        return any(stage.needs_keypoints for stage in self._sample_stages)

    @property
    def needs_fit(self) -> bool:
        """Whether a stage has a learned parameter that is not yet set."""
        return not self.stages.parameters.keys() <= self.get_values().keys()

    def fitted(self, training_set: Samples | Fitter) -> Self:
        """Fit the stages' learned parameters. Values that are already set do not change.

        Args:
            training_set: The training samples, of which at most 2,000 are used. A `Fitter` caches fits across calls.

        Returns:
            A copy of the pipeline with the learned values in its config.

        Raises:
            InputError: A stage's `fit` fails, omits a learned parameter, or sets an undeclared attribute.
        """
        fitter = training_set if isinstance(training_set, Fitter) else Fitter(training_set)
        return replace(self, config=fitter.fit_config(self.config, self.stages))

    def split_at_point_association(self) -> tuple[Self, Self] | None:
        """Split a pipeline that ends in `hg+km` on individual points, so that the costly `hg` mask can be reused.

        Returns:
            The pipeline without `km`, and a pipeline of only `km`. None for any other combination.
        """
        if self.stages.names[-2:] != ("hg", "km") or self.stages.selects_track:
            return None
        return replace(self, stages=self.stages.with_changes(removed=["km"])), replace(self, stages=Stages.parse("km"))

    def keep(self, windows: Windows) -> BoolArray:
        """Compute the keep mask, in parallel.

        Args:
            windows: The samples to process, such as `Workspace().samples.windows`.

        Returns:
            A boolean mask with one entry per point of the first window, then of the second, and so on.
            `windows.compact(mask)` gathers the kept points.

        Raises:
            InputError: A stage is not fitted, lacks an input, exceeds a size limit, or fails in user code.
        """
        return np.concatenate(list(self.map_chunks(lambda output: output.keep, windows)))

    def map_chunks[Result](
        self,
        function: Callable[[PipelineOutput], Result],
        windows: Windows,
        recording_outputs: RecordingOutputLookup | None = None,
    ) -> Iterator[Result]:
        """Run the pipeline on chunks of windows in parallel, and apply a function to each chunk's output.

        Args:
            function: Called in a worker thread with the output of each chunk.
            windows: The samples to process.
            recording_outputs: Precomputed outputs of the recording-scope stages for `windows`.

        Returns:
            An iterator over the results of `function`, in the order of the windows.
        """
        get_prior_outputs = recording_outputs or run_recording_stages(self.create_recording_stages, windows)

        def process_chunk(chunk: slice) -> Result:
            return function(self.run_sample_stages(windows[chunk], get_prior_outputs(chunk)))

        return map_in_threads(process_chunk, windows.split_into_chunks())

    def run(self, windows: Windows) -> PipelineOutput:
        """Run the pipeline on all of `windows` as one chunk, and return the mask with every stage's output."""
        get_prior_outputs = run_recording_stages(self.create_recording_stages, windows)
        return self.run_sample_stages(windows, get_prior_outputs(slice(None)))

    def run_sample_stages(self, windows: Windows, prior_outputs: Sequence[StageOutput]) -> PipelineOutput:
        """Run only the sample-scope stages.

        Args:
            windows: The samples to process.
            prior_outputs: The combined output of the recording-scope stages for `windows`, or an empty sequence.

        Returns:
            The mask and every stage's output, starting with `prior_outputs`.
        """
        return run_stages(self._sample_stages, windows, prior_outputs)

    def create_recording_stages(self) -> list[Stage]:
        """Return new instances of the recording-scope stages, for the start of a recording."""
        return [
            self._create_stage(stage_type) for stage_type in self.stages.stage_types if stage_type.scope == "recording"
        ]

    @cached_property
    def _sample_stages(self) -> list[Stage]:
        stages: list[Stage] = []
        sample_types = (stage_type for stage_type in self.stages.stage_types if stage_type.scope == "sample")
        for is_paper_step, stage_types in groupby(sample_types, lambda stage_type: stage_type in PAPER_STAGES):
            if is_paper_step:
                stages.append(PaperSteps({stage_type.name for stage_type in stage_types}, self.config))
            else:
                stages.extend(map(self._create_stage, stage_types))
        return stages

    def _create_stage(self, stage_type: type[Stage]) -> Stage:
        stage = self.config.build_group(stage_type)
        stage.config = self.config
        return stage
