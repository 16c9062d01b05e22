"""Building the uncalibrated recognizer of an ablation's cell, and preparing its cross-validation."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from pipelines.classifiers.base import ModelSpec, TrainingRecord, apply_model_settings
from pipelines.classifiers.people import has_person_tracking
from pipelines.config_file import ConfigFile
from pipelines.core.errors import InputError
from pipelines.core.files import load_arrays, to_path
from pipelines.core.types import NamedArrays, ParameterValues
from pipelines.data.dataset import Dataset
from pipelines.data.sensor import Sensor
from pipelines.data.source import Source
from pipelines.data.windows import REPETITIONS, WINDOWS, Samples
from pipelines.inference.predict import prepare_dataset
from pipelines.inference.recognizer import Recognizer
from pipelines.inference.windowing import WindowingConfig
from pipelines.model_settings import MODELS
from pipelines.pipeline import Pipeline
from pipelines.provenance import Provenance
from pipelines.stages.registry import require_allowed_stages
from studies.ablation.origin import restore_fold, restore_workspace
from studies.ablation.result import AblationResult, Cell, FinalPipeline
from studies.data_selection import DataSelection
from studies.deployment.calibration import estimate_min_activity
from studies.deployment.export_cell import ExportCell, select_export_cell
from studies.deployment.validation import CrossValidation, retrain_recognizer
from studies.store import Store
from studies.tuning.provenance import build_provenance, merge_provenance

MIN_ACTIVITY_FRACTION = 0.5
"""The default `min_activity`, as a fraction of the activity in the quietest training samples."""
DEFAULT_SMOOTHING: dict[str, ParameterValues] = {
    WINDOWS: {"events.hold": 0.5, "events.gap": 1.0},
    REPETITIONS: {"events.hold": 0.125, "events.gap": 0.75},
}

type Recordings = Dataset | Source | Path | str | None


@dataclass(frozen=True, eq=False)
class ExportCandidate:
    """A cell of an ablation, with the output directory that holds its trained models."""

    selection: ExportCell
    output_directory: Path

    @classmethod
    def select(
        cls, result: AblationResult, output_directory: Path | str, stages: str | None = None, model: str | None = None
    ) -> Self:
        """Select the cell as `select_export_cell` does."""
        return cls(select_export_cell(result, stages, model), to_path(output_directory, "out"))

    @property
    def result(self) -> AblationResult:
        return self.selection.result

    @cached_property
    def cell(self) -> Cell:
        """The cell whose model is exported: the first fold and seed that did not fail, without stress."""
        return min(self.selection.unstressed_cells, key=lambda cell: (cell.fold, cell.seed))

    @property
    def events_config_path(self) -> Path:
        """Where `tune events` stores its result for this model."""
        return self.output_directory / "configs" / f"events-{Path(self.cell.model_key).name}.toml"

    @cached_property
    def recognizer(self) -> Recognizer:
        """The cell's model as it was scored, without an open-set detector."""
        return replace(self._build_recognizer(self.cell, is_final=False), state=self._load_weights())

    def prepare_validation(
        self, final: bool = False, other: Recordings = None, empty: Recordings = None, storage: str | None = None
    ) -> CrossValidation:
        """Load the training set again, and fit the windowing to it. With `final`, retrain on all data."""
        if final:
            cell = self._final_cell
            recognizer = self._build_recognizer(cell, is_final=True)
            workspace = restore_workspace(self.result, cell.window, cell.stride, self.output_directory, storage)
            training_set = workspace.samples
        else:
            recognizer = self.recognizer
            restored = restore_fold(self.result, self.cell.fold, self.output_directory, storage)
            workspace = restored.workspace
            training_set = restored.fold.training_set
        recognizer = _fit_windowing(recognizer, training_set)
        other_dataset = self._load_recordings(recognizer, other)
        empty_dataset = self._load_recordings(recognizer, empty)
        if empty_dataset:
            empty_samples = prepare_dataset(recognizer, empty_dataset).samples
            min_activity = estimate_min_activity(recognizer.min_activity, training_set, empty_samples)
            recognizer = replace(recognizer, min_activity=min_activity)
        if final:
            # The fold's record also names the data on which a named config file was tuned.
            provenance = merge_provenance(
                build_provenance(training_set), recognizer.pipeline.provenance or Provenance()
            )
            recognizer = replace(
                retrain_recognizer(workspace, recognizer, training_set),
                pipeline=replace(recognizer.pipeline, provenance=provenance),
            )
        return CrossValidation(workspace, recognizer, training_set, other_dataset, empty_dataset)

    @property
    def _final_pipeline(self) -> FinalPipeline | None:
        """The stages and values from all the data, if the ablation has them for this row."""
        final = self.result.final_pipeline
        return final if final and final.stages == self.cell.stages else None

    @property
    def _final_cell(self) -> Cell:
        """`cell`, with whatever was chosen on all the data in place of its fold's choices."""
        final = self._final_pipeline
        if final is None:
            return self.cell
        return copy.replace(
            self.cell,
            combination=final.combination,
            config=final.values,
            window=final.window,
            stride=final.stride,
            settings=final.settings.get(self.cell.model, self.cell.settings),
        )

    def _build_recognizer(self, cell: Cell, is_final: bool) -> Recognizer:
        """Return a recognizer without weights."""
        data = self.result.data
        fold = self.result.folds[cell.fold]
        sample_kind = self.result.split.sample_kind
        pipeline = _create_pipeline(cell)
        config_file = ConfigFile(pipeline.config, pipeline.stages, provenance=fold.provenance)
        held_out = "; ".join(record.held_out for record in self.result.folds) if is_final else fold.held_out
        scores = self.selection.build_scores(held_out, is_final)
        # A custom stage may read any channel by its position, and the tracker reads whichever channels exist.
        reads_all_channels = not pipeline.stages.is_built_in or has_person_tracking(pipeline)
        recognizer = Recognizer(
            pipeline=config_file.with_samples(sample_kind, cell.window),
            model=self._build_model_spec(cell),
            state={},
            classes=data.classes,
            window=cell.window,
            stride=cell.stride,
            fps=data.fps,
            pause=data.pause,
            sensor=Sensor.from_record(data.sensor) if data.sensor else None,
            min_activity=MIN_ACTIVITY_FRACTION * data.quiet_activity,
            scores=copy.replace(scores, warnings=[*scores.warnings, *self._list_pipeline_warnings(is_final)]),
            stage_channels=tuple(data.channels) if reads_all_channels else (),
            data_fingerprint=data.origin.fingerprint if data.origin else None,
        )
        return recognizer.with_rules(DEFAULT_SMOOTHING[sample_kind])

    def _list_pipeline_warnings(self, is_final: bool) -> list[str]:
        """Warn if the export has one fold's stages and values, where those of all the data differ or may differ."""
        choices = _get_tuned_choices(self.cell)
        if not is_final and choices != _get_tuned_choices(self._final_cell):
            return [
                "This model has the stages and values of its own fold. "
                "Export with --final for the recommended ones, which were chosen on all the data."
            ]
        differs_by_fold = any(_get_tuned_choices(cell) != choices for cell in self.selection.unstressed_cells)
        if is_final and differs_by_fold and self._final_pipeline is None:
            return [
                f"The values were chosen without {self.result.folds[self.cell.fold].held_out}, and differ by fold. "
                "Only the recommended row of a complete ablation is tuned on all the data, unless it is raw input."
            ]
        return []

    def _build_model_spec(self, cell: Cell) -> ModelSpec:
        if cell.model not in MODELS:
            raise InputError(f"{cell.model} is your own code, which an export never loads: choose a built-in `model`")
        training = self.result.training
        spec = ModelSpec(
            cell.model,
            len(self.result.data.classes),
            tuple(training.features),
            training.size,
            training.recipe,
            training.epochs,
            cell.seed,
        )
        return apply_model_settings(spec, dict(cell.settings))

    def _load_weights(self) -> NamedArrays:
        path = Store(self.output_directory).get_model_path(self.cell.model_key)
        arrays = load_arrays(path)
        if arrays is None:
            raise InputError(f"{path} is missing or damaged: run the same `ablate` again to retrain the model")
        _, weights = TrainingRecord.split_from(arrays)
        return weights

    def _load_recordings(self, recognizer: Recognizer, recordings: Recordings) -> Dataset | None:
        if recordings is None:
            return None
        if isinstance(recordings, Path | str):
            recordings = Source(to_path(recordings))
        if isinstance(recordings, Source):
            recordings = DataSelection(recognizer.configure_source(recordings)).load(self.output_directory)
        return prepare_dataset(recognizer, recordings).dataset


def _get_tuned_choices(cell: Cell) -> tuple[str, ParameterValues, ParameterValues, int]:
    return cell.combination, cell.config, cell.settings, cell.window


def _create_pipeline(cell: Cell) -> Pipeline:
    require_allowed_stages([cell.combination, *cell.config])
    pipeline = Pipeline.of(cell.combination, cell.config)
    if pipeline.needs_keypoints:
        raise InputError(f"{pipeline.stages} was scored with the oracle, which needs keypoints: use another rule")
    return pipeline


def _fit_windowing(recognizer: Recognizer, training_set: Samples) -> Recognizer:
    windowing = WindowingConfig.from_training_set(training_set, recognizer.channels)
    return replace(
        recognizer,
        window=windowing.window,
        stride=windowing.stride,
        max_run_frames=windowing.max_run_frames,
        splits_at_rests=windowing.splits_at_rests,
    )
