"""A deployable model: the pipeline, the classifier, the open-set detector and the event rules."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Protocol, Self, cast, runtime_checkable

import numpy as np

from pipelines.classifiers import create_classifier
from pipelines.classifiers.base import InferenceModel, softmax
from pipelines.config import get_prefix
from pipelines.core.errors import InputError
from pipelines.core.files import to_path
from pipelines.core.ragged import Windows
from pipelines.core.types import BoolArray, Float32Array, FloatArray, ParameterValue
from pipelines.data.sensor import Sensor
from pipelines.data.source import Source, SourceDefaults
from pipelines.data.windows import MAX_WINDOW_FRAMES, MIN_RUN_FRAMES, REPETITIONS, WINDOWS
from pipelines.event_rules import EventRules
from pipelines.inference.export_format import ExportContents, read_export, translate_load_errors, write_export
from pipelines.inference.live import LiveRecognizer
from pipelines.inference.model_outputs import CalibratedOutputs, ModelOutputs
from pipelines.inference.open_set.detector import DetectorOutput
from pipelines.inference.open_set.features import extract_features
from pipelines.inference.prediction import Prediction
from pipelines.inference.windowing import WindowingConfig
from pipelines.model_settings import MODELS
from pipelines.pipeline import Pipeline
from pipelines.stages.registry import allow_stages
from pipelines.stream import FrameFeed
from pipelines.trace import PipelineOutput


@runtime_checkable
class _OnnxExportable(Protocol):
    def as_onnx(self) -> bytes: ...


@dataclass(frozen=True, eq=False)
class Recognizer(ExportContents):
    """A trained model with all that it needs to run. `export` creates one, and `Recognizer.load` reads one.

    Attributes:
        pipeline: The stages, their parameter values and the event rules.
        model: The classifier's name and hyperparameters.
        state: The classifier's weights.
        classes: The class names, in the order of the probabilities.
        window: Frames per window.
        stride: Frames between the starts of windows.
        fps: The frame rate of the training data, if it is known.
        min_activity: The moving points per frame at or below which the label is `nobody present`.
        scores: The scores from the ablation.
        stage_channels: The channels that the stages were given, if they may read more than the classifier does.
        pause: The seconds without points that end a run, or None for the default.
        sensor: The units, mounting and axes of the training data.
        max_run_frames: For repetitions, the length of the longest run that is classified as one sample.
        splits_at_rests: Whether a longer run is first split wherever no point moves.
        data_fingerprint: The fingerprint of the training data, if it is known.
        detector: The open-set detector. Without one, no sample is `unknown`, and probabilities are not calibrated.
        graph: A network as ONNX, which runs without torch.

    Example:
        >>> import numpy as np
        >>> import millitune
        >>> workspace = millitune.Workspace(millitune.simulate(subjects=2, seconds=3))
        >>> result = millitune.ablate(workspace, millitune.AblationRequest(("probe",), ("none",), folds=1))
        >>> _ = millitune.export(result, workspace.out, "model")
        >>> recognizer = millitune.Recognizer.load("model")
        >>> live = recognizer.live()
        >>> live.push(np.ones((8, len(recognizer.channels)))).label
        'not ready'
    """

    def __post_init__(self) -> None:
        if self.model.name not in MODELS:
            raise InputError(
                f"model {self.model.name} is not built in, and an export never loads code: choose a built-in model"
            )

    @classmethod
    def load(cls, folder: Path | str, allow: Iterable[str] = ()) -> Self:
        """Read an export of any release, and compile the kernels that it needs.

        Args:
            folder: The directory that `export` wrote.
            allow: The custom stages, as `module:name`, that the export may import.

        Returns:
            The recognizer.

        Raises:
            InputError: If the export is missing, corrupt or of a later format, or names a stage that is not allowed.
        """
        directory = to_path(folder, "folder")
        allow_stages(allow)
        recognizer = read_export(directory, cls)
        with translate_load_errors(directory):
            recognizer._warm_up()
        return recognizer

    def save(self, folder: Path | str, force: bool = False) -> None:
        """Write the recognizer as an export.

        Args:
            folder: A new or empty directory, or one with an unmodified export of the same data.
            force: Also replace an export that was modified, is corrupt, or is of other data or an earlier format.

        Raises:
            InputError: If the directory may not be replaced.
        """
        graph = self.classifier.as_onnx() if isinstance(self.classifier, _OnnxExportable) else self.graph
        write_export(replace(self, graph=graph), to_path(folder, "folder"), force)

    @cached_property
    def channels(self) -> tuple[str, ...]:
        """The columns that a frame must have."""
        return self.stage_channels or tuple(name for name in self.model.features if name != "time")

    @cached_property
    def classifier(self) -> InferenceModel:
        """The trained classifier, on ONNX Runtime if there is a graph."""
        if self.graph:
            from pipelines.classifiers.adapters.onnx_runtime import OnnxNetwork

            return OnnxNetwork(self.model, self.graph)
        classifier = create_classifier(self.model)
        classifier.load_state(self.state)
        # Only custom classifiers lack logits, and __post_init__ rejects those.
        return cast(InferenceModel, classifier)

    @cached_property
    def point_pipeline(self) -> Pipeline:
        """The stages that run before the classifier."""
        return self.pipeline.create_pipeline()

    @cached_property
    def rules(self) -> EventRules:
        """The values of the `events` parameters."""
        return self.pipeline.config.build_group(EventRules)

    @cached_property
    def windowing(self) -> WindowingConfig:
        """How runs of frames are cut into samples."""
        if self.pipeline.samples != REPETITIONS:
            return WindowingConfig(WINDOWS, self.window, self.window, self.stride)
        max_run_frames = self.max_run_frames or MAX_WINDOW_FRAMES
        return WindowingConfig(REPETITIONS, max_run_frames, self.window, self.stride, self.splits_at_rests)

    def with_rules(self, values: Mapping[str, ParameterValue]) -> Self:
        """Return a copy with other event rules.

        Args:
            values: Values by dotted name, such as `{"events.hold": 1}`.

        Raises:
            InputError: If a name is not an `events` parameter, or a value is outside its limits.
        """
        for name in values:
            if get_prefix(name) != EventRules.prefix:
                raise InputError(f"{name} cannot change after training: only the events.* parameters can")
        return replace(self, pipeline=replace(self.pipeline, config=self.pipeline.config.with_values(values)))

    def configure_source(self, source: Source) -> Source:
        """Return `source` with the reading options of training, wherever neither it nor its files set them."""
        if not source.path:
            return source
        sensor = self.sensor or Sensor()
        if self.sensor:
            source = replace(
                source,
                height=sensor.height if source.height is None else source.height,
                tilt=sensor.tilt if source.tilt is None else source.tilt,
                boresight_axis=source.boresight_axis or sensor.boresight_axis,
            )
        return replace(
            source,
            pause=source.pause or self.pause,
            columns=source.columns or sensor.columns,
            defaults=SourceDefaults(sensor.units, sensor.fps or self.fps, self.fps),
        )

    def live(self, in_world_frame: bool = False, name: str = "live") -> LiveRecognizer:
        """Start a stream.

        Args:
            in_world_frame: Whether frames arrive in metres, with the mounting applied. By default they arrive as the
                radar sends them, in the units of training.
            name: The `recording` of the stream's events.

        Returns:
            The object that takes the frames.
        """
        sensor = None if in_world_frame else self.sensor
        feed = FrameFeed(self.point_pipeline, self.channels, self.fps, self.pause, sensor)
        return LiveRecognizer(feed, self.windowing, self.rules, self._predict_sample, name)

    def predict(self, windows: Windows, in_long_runs: BoolArray | None = None) -> list[Prediction]:
        """Run the stages, the classifier and the thresholds.

        Args:
            windows: Raw windows.
            in_long_runs: By window, whether `events.unclear_if_long` replaces `events.unclear`.

        Returns:
            One prediction per window.

        Raises:
            InputError: If the windows lack one of `channels`.
        """
        if not len(windows):
            return []
        compute_outputs = partial(ModelOutputs.from_pipeline_output, self.point_pipeline, self.classifier)
        chunks = self.point_pipeline.map_chunks(
            lambda output: self.calibrate_outputs(compute_outputs(output)), self._select_channels(windows)
        )
        predictions: list[Prediction] = []
        for chunk in chunks:
            chunk_in_long_runs = None if in_long_runs is None else in_long_runs[len(predictions) :]
            predictions += chunk.apply_thresholds(self.classes, self.rules, chunk_in_long_runs)
        return predictions

    def predict_probabilities(self, windows: Windows) -> FloatArray:
        """Return the (windows, classes) probabilities of raw windows, without any threshold."""
        classifier = self.classifier

        def predict_chunk(output: PipelineOutput) -> FloatArray:
            kept = output.get_kept_windows()
            logits = classifier.predict_logits(classifier.encode(kept))
            return self._run_detector(extract_features(kept), logits).probabilities

        return np.concatenate(list(self.point_pipeline.map_chunks(predict_chunk, self._select_channels(windows))))

    def compute_outputs(self, windows: Windows) -> ModelOutputs:
        """Return the logits and the open-set features of raw windows."""
        compute_chunk = partial(ModelOutputs.from_pipeline_output, self.point_pipeline, self.classifier)
        chunks = self.point_pipeline.map_chunks(compute_chunk, self._select_channels(windows))
        return ModelOutputs.concatenate(list(chunks))

    def calibrate_outputs(self, outputs: ModelOutputs) -> CalibratedOutputs:
        """Apply the open-set detector and `min_activity` to the result of `compute_outputs`."""
        probabilities, ranks, is_empty_scene = self._run_detector(outputs.features, outputs.logits)
        is_present = (outputs.activities > self.min_activity) & ~is_empty_scene
        return CalibratedOutputs(outputs.sample_indices, outputs.track_ids, is_present, probabilities, ranks)

    def require_channels(self, channels: Sequence[str]) -> None:
        """Raise `InputError` unless `channels` includes all that the model reads."""
        missing = [name for name in self.channels if name not in channels]
        if missing:
            raise InputError(
                f"the model needs {', '.join(missing)}, but the data has only {', '.join(channels)}: "
                "ablate with other `features`"
            )

    def _select_channels(self, windows: Windows) -> Windows:
        self.require_channels(windows.channels)
        return windows.select_channels(self.channels)

    def _run_detector(self, features: Float32Array, logits: FloatArray) -> DetectorOutput:
        if self.detector:
            return self.detector(features, logits)
        return DetectorOutput(softmax(logits), np.ones((len(logits), 2)), np.zeros(len(logits), np.bool_))

    def _predict_sample(self, output: PipelineOutput, in_long_run: bool) -> Prediction:
        outputs = ModelOutputs.from_pipeline_output(self.point_pipeline, self.classifier, output)
        return self.calibrate_outputs(outputs).apply_thresholds(self.classes, self.rules, np.array([in_long_run]))[0]

    def _warm_up(self) -> None:
        """Load the classifier and compile the kernels, so that no frame waits for either."""
        _ = self.classifier
        live = self.live()
        # A custom stage may reject synthetic points.
        with suppress(InputError):
            for frame_number in range(MIN_RUN_FRAMES):
                live.watch(np.ones((1, len(self.channels))), frame_number)
            live.finish()
