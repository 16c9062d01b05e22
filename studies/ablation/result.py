"""The format of an ablation's result file: its schema, its serializer and its migrations.

This module imports no kernels, so a stored result prints quickly.
"""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import msgspec
from msgspec import Struct, field

from pipelines.core.errors import InputError
from pipelines.core.types import JsonValue, ParameterValues
from pipelines.provenance import Provenance
from studies.tables import ArrowTable, as_table

RESULT_FORMAT = 4

type AblationProtocol = Literal["honest", "paper"]

if TYPE_CHECKING:
    type StoredValues = ParameterValues
    type StoredTable = dict[str, JsonValue]
else:
    # msgspec cannot decode a union of several list types, or a recursive alias.
    StoredValues = StoredTable = dict[str, Any]


class CellMetrics(Struct, frozen=True, kw_only=True):
    """What is measured when a model is scored. `Cell` documents the fields."""

    accuracy: float
    macro_f1: float
    test_windows: int
    empty_windows: int
    points_kept: float
    ms_per_window: float
    points_digest: str
    model_key: str
    restarts: int = 0
    converged: bool = True


class Cell(CellMetrics, frozen=True, kw_only=True):
    """One model, trained on one row's points and scored on one fold's test set.

    Attributes:
        stages: The row's name, such as `none`, `ds+hg` or `best`.
        combination: The stages that ran. They differ from the name for a tuned row such as `best`.
        model: The model's name.
        stress: The perturbation of the test set, or `none`.
        fold: An index into `AblationResult.folds`.
        seed: The seed of the training and of the perturbation.
        window: Frames per sample in this fold. For repetitions, the longest.
        stride: Frames between the starts of windows in this fold.
        accuracy: The fraction of test samples that were classified correctly.
        macro_f1: The unweighted mean of the classes' F1 scores.
        test_windows: The number of test samples.
        empty_windows: The number of test samples in which no point was kept.
        points_kept: The fraction of the test points that was kept.
        ms_per_window: Preprocessing time per sample, on one thread.
        points_digest: Equal within a fold for rows that keep the same unperturbed points.
        model_key: Names the trained model in the output directory.
        restarts: The number of trainings that failed to converge before this one.
        converged: Whether the last training converged.
        config: The parameter values that the stages read, by dotted name.
        settings: The model's parameter values that are not the defaults, by dotted name.
        counts: Rows of (recording, true class, predicted class, sample count). The first three are indices into the
            lists of `AblationResult.data`.

    Example:
        >>> import millitune
        >>> workspace = millitune.Workspace(millitune.simulate(subjects=3, seconds=4))
        >>> (cell,) = millitune.ablate(workspace, millitune.AblationRequest(("probe",), ("none",), folds=1)).cells
        >>> cell.stages, cell.model, cell.points_kept
        ('none', 'probe', 1.0)
    """

    stages: str
    combination: str = ""
    model: str
    stress: str
    fold: int
    seed: int
    window: int
    stride: int
    config: StoredValues
    settings: StoredValues = {}
    counts: list[list[int]]


class Failure(Struct, frozen=True):
    """A cell that has no score. `error` is the message, and the other fields are as in `Cell`."""

    stages: str
    model: str
    stress: str
    fold: int
    seed: int
    error: str


class Audit(Struct, frozen=True):
    """What the training and test sets share, and how much leakage would add to the accuracy.

    Attributes:
        shared_frames: Frames in both sets, by content, summed over the folds.
        shared_recordings: Recordings in both sets of any fold.
        probe_accuracy: The probe's accuracy on raw input under the ablation's split.
        probe_accuracy_shuffled: The same with overlapping windows shuffled between the sets.
    """

    shared_frames: int
    shared_recordings: int
    probe_accuracy: float
    probe_accuracy_shuffled: float


class SuspectLabel(Struct, frozen=True):
    """The samples of one recording and label that no model classified as that label when they were in the test set.

    Attributes:
        recording: The recording's name.
        first_frame: The radar's number of the first frame of the first sample.
        last_frame: The radar's number of the last frame of the last sample.
        label: The class in the data.
        predicted: The class that the models voted for.
        sample_count: The number of such samples.
        fraction: Their fraction of the recording's test samples with that label.
        confidence: The mean vote for `predicted`, from 0 to 1.
        tested_count: The number of the recording's test samples with that label.
        frame_ranges: The first and the last frame of each consecutive run of such samples.
    """

    recording: str
    first_frame: int
    last_frame: int
    label: str
    predicted: str
    sample_count: int = field(name="samples")
    fraction: float = field(name="share")
    confidence: float
    tested_count: int = 0
    frame_ranges: list[list[int]] = []


class StudyHistory(Struct, frozen=True, omit_defaults=True):
    """The objective values, by trial, of a study that contributed to a fold's config. Trial 0 is the baseline."""

    study: str
    objective: str
    maximize: bool
    fold: int
    values: list[float]
    is_penalized: bool | None = None
    """Whether any value includes the penalty for a loss against the baseline. None in results before format 4."""

    @property
    def title(self) -> str:
        """The part of the name that the same study has in every fold."""
        return self.study.rpartition(": ")[2].partition(" by ")[0]


class StoredSource(Struct, frozen=True, kw_only=True):
    """The fields of a `Source`. Paths are absolute, and the simulator has none."""

    path: str | None
    pattern: str | None
    columns: tuple[str, ...]
    fps: float | None
    units: str | None
    height: float | None
    tilt: float | None
    resample: float | None
    encoding: str
    reader: str | None
    labels: str | None
    pause: float | None
    boresight_axis: str | None
    default_units: str
    default_fps: float | None
    target_fps: float | None


class DataOrigin(Struct, frozen=True, kw_only=True):
    """How the data was read, selected and split, so that an export can load it again."""

    source: StoredSource | None = None
    output_directory: str | None = None
    """Its absolute path at the time. Data that moved together with it is found by the relative path."""
    copy_name: str | None = None
    """In place of `source`: the stem of a file in datasets/ that holds the selected data."""
    fingerprint: str | None = None
    """Of the selected data. Format 3 lacks it."""
    only: dict[str, list[str]] = {}
    skip: dict[str, list[str]] = {}
    rename: dict[str, str] = {}
    split: str | None = None
    """The option as it was given."""
    test: dict[str, list[str]] = {}


class DataDescription(Struct, frozen=True, kw_only=True):
    """The dataset of an ablation.

    Attributes:
        name: The dataset's name.
        is_simulated: Whether the simulator generated it.
        classes: The labels.
        recordings: The recordings' names.
        subjects: Each recording's subject, where it is known.
        factors: By factor, each recording's value.
        duplicate_groups: For each recording, a number that is equal for recordings that share frames.
        channels: The names of the points' columns.
        fps: The frame rate, if it is known.
        pause: The seconds without points that end a run, if they are not the default.
        sensor: The sensor's units and mounting.
        quiet_activity: Moving points per frame in the quietest training samples.
        origin: How to load the data again. None in results of formats 1 and 2.
    """

    name: str
    is_simulated: bool = field(name="simulated")
    classes: list[str]
    recordings: list[str]
    subjects: list[str | None]
    factors: dict[str, list[str]] = {}
    duplicate_groups: list[int] = []
    channels: list[str] = []
    fps: float | None = None
    pause: float | None = None
    sensor: StoredTable = {}
    quiet_activity: float = 0.0
    origin: DataOrigin | None = None


class SplitDescription(Struct, frozen=True, kw_only=True):
    """How the data was cut into samples and divided.

    Attributes:
        kind: What is held out, such as `subject`.
        sample_kind: `windows` or `repetitions`.
        sample_description: The samples of the first fold in words, with the reason for their kind.
        tests_new_subjects: Whether every tested subject is known, and absent from the training set.
        requires_keypoints: Whether samples without keypoints were excluded.
        requested_fold_count: The folds that were requested, finished or not. 0 in results before format 4.
        total_fold_count: The folds that together test every sample once. 0 in results before format 4.
    """

    kind: str
    sample_kind: Literal["windows", "repetitions"] = "windows"
    sample_description: str = ""
    tests_new_subjects: bool = True
    requires_keypoints: bool = False
    requested_fold_count: int = 0
    total_fold_count: int = 0


class FoldRecord(Struct, frozen=True, kw_only=True):
    """One finished fold.

    Attributes:
        held_out: What it tests, such as `subject 4`.
        number: Its number in the split.
        is_grouped: Whether it is one of the default folds, each of which tests several subjects.
        window: Frames per sample. For repetitions, the longest.
        stride: Frames between the starts of windows.
        tuned_combinations: The stages that tuning chose for each row such as `best`.
        untrained_classes: Indices of the tested classes that the training set lacks.
        provenance: What its parameter values and models were fitted on. None in results of format 1.
        study_names: By stress, the study that holds its cells. Empty in results before format 4.
    """

    held_out: str
    number: int
    is_grouped: bool = False
    window: int
    stride: int
    tuned_combinations: list[str] = []
    untrained_classes: list[int] = []
    provenance: Provenance | None = None
    study_names: dict[str, str] = {}


class TrainingSettings(Struct, frozen=True, kw_only=True):
    """The settings that all cells share.

    Attributes:
        config_source: Where the parameter values come from, in words.
        size: The networks' size.
        features: The models' input features.
        recipe: The training schedule.
        epochs: The number of epochs, if it is not the recipe's.
        protocol: `honest`, or `paper` for the paper's protocol, which leaks.
    """

    config_source: str
    size: str
    features: list[str]
    recipe: str
    epochs: int | None = None
    protocol: AblationProtocol = "honest"


class FinalPipeline(Struct, frozen=True, kw_only=True):
    """The stages and values to use for the recommended row. No score depends on them.

    Attributes:
        stages: The row's name, as in `Cell`.
        combination: The stages to run. Tuning can choose none, even if the folds chose some.
        values: The parameter values that those stages read, by dotted name.
        is_tuned: Whether studies chose them, with every sample as the training set. Otherwise they are the values
            that every fold used.
        window: Frames per sample. For repetitions, the longest.
        stride: Frames between the starts of windows.
        config_path: A file that holds them, which `--config` accepts.
        settings: The recommended model's parameter values that are not the defaults, under its name.
        provenance: The data on which they were tuned or fitted. None if they depend on no data.
    """

    stages: str
    combination: str
    values: StoredValues
    is_tuned: bool
    window: int
    stride: int
    config_path: str
    settings: dict[str, StoredValues] = {}
    provenance: Provenance | None = None


TABLE_COLUMNS = (
    *("stages", "model", "stress", "fold", "seed", "accuracy", "macro_f1", "test_windows", "empty_windows"),
    *("points_kept", "ms_per_window", "combination", "restarts", "converged", "window", "stride"),
)


class AblationResult(Struct, frozen=True, kw_only=True):
    """The scores of an ablation, and everything that is needed to interpret them.

    Attributes:
        data: The dataset.
        split: Its samples and split.
        folds: The finished folds.
        training: The settings that all cells share.
        cells: One score for each row, model, stress, fold and seed.
        failures: The cells that have no score.
        audit: The leakage audit.
        suspect_labels: Probable labelling errors, the most probable first.
        warnings: Limits of the scores, as sentences.
        histories: The studies behind each fold's parameter values.
        breakdown_factors: The factors by which the scores are also reported.
        stage_summaries: A description of each stage that ran, by name.
        commands: The command lines that reproduce the result.
        versions: The versions of Python and the libraries.
        final_pipeline: The stages and values of the recommended row. None if that is raw input, if there is no
            recommendation, or if the ablation is incomplete.

    Example:
        >>> import millitune
        >>> workspace = millitune.Workspace(millitune.simulate(subjects=3, seconds=4))
        >>> result = millitune.ablate(workspace, millitune.AblationRequest(models=("probe",), stages=("none",)))
        >>> result.split.kind, len(result.folds), result.table().num_rows
        ('subject', 3, 3)
    """

    data: DataDescription
    split: SplitDescription
    folds: list[FoldRecord]
    training: TrainingSettings
    cells: list[Cell]
    failures: list[Failure] = []
    audit: Audit
    suspect_labels: list[SuspectLabel] = []
    warnings: list[str] = []
    histories: list[StudyHistory] = []
    breakdown_factors: list[str] = []
    stage_summaries: dict[str, str] = {}
    commands: list[str] = []
    versions: dict[str, str] = {}
    final_pipeline: FinalPipeline | None = None

    def table(self) -> ArrowTable:
        """Return an Arrow table with one row for each cell, which pandas and Polars accept directly."""
        return as_table([{name: getattr(cell, name) for name in TABLE_COLUMNS} for cell in self.cells])


class ResultHeader(Struct, frozen=True):
    """The keys that a result file has beside the fields of `AblationResult`."""

    format: int
    sequence_number: int = 0
    """The order in which the results of one output directory were saved. It is 0 before format 4."""


def is_same_row(row_name: str, requested_name: str | None) -> bool:
    """Return whether two names have the same stages, in any order. None matches every row.

    The names are compared as text, since parsing them would import every plugin stage that a result names.
    """
    return requested_name is None or _split_row_name(row_name) == _split_row_name(requested_name or row_name)


def _split_row_name(name: str) -> list[str]:
    return sorted(part.strip().lower() for part in name.split("+"))


def encode_result(result: AblationResult, sequence_number: int) -> str:
    # Unlike msgspec's encoder, the standard one accepts the surrogates of file names that are not UTF-8.
    return json.dumps(msgspec.to_builtins(ResultHeader(RESULT_FORMAT, sequence_number)) | msgspec.to_builtins(result))


def decode_header(content: bytes) -> ResultHeader:
    """Parse only the header, which is much faster than parsing the cells. Raise `ValueError` if it is damaged."""
    try:
        return msgspec.json.decode(content, type=ResultHeader)
    except msgspec.DecodeError:
        # msgspec rejects surrogates, even in the values that it skips.
        return msgspec.convert(json.loads(content), ResultHeader)


def decode_result(content: bytes, file_name: str) -> AblationResult:
    """Parse a result of any format. `file_name` is for error messages."""
    try:
        document = json.loads(content)
        version = msgspec.convert(document, ResultHeader).format
        if 1 <= version <= RESULT_FORMAT:
            for migrate in MIGRATIONS[version - 1 :]:
                document = migrate(document)
            return msgspec.convert(document, AblationResult)
    except (msgspec.MsgspecError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{file_name} is not an ablation result ({error}): run `ablate` again") from error
    raise InputError(
        f"{file_name} has format {version}, and this release reads formats 1 to {RESULT_FORMAT}: upgrade millitune"
    )


type _Document = dict[str, Any]


def _migrate_from_format_1(document: _Document) -> _Document:
    from pipelines.config_file import SHARED, get_table_name, migrate_values_from_format_1
    from pipelines.stages.registry import BUILT_IN_STAGES

    for cell in document["cells"]:
        is_tuned_row = get_table_name(cell["stages"]) != SHARED
        cell["combination"] = document["best_stages"][cell["fold"]] if is_tuned_row else cell["stages"]
        cell["config"] = migrate_values_from_format_1(cell["config"])
    stage_names = {name for cell in document["cells"] for name in cell["combination"].split("+")}
    return document | {
        "new_people": document["split"] == "subject",
        "meanings": {name: stage.get_summary() for name, stage in BUILT_IN_STAGES.items() if name in stage_names},
    }


def _migrate_from_format_2(document: _Document) -> _Document:
    from pipelines.stages.static import DEFAULTS_BEFORE_FORMAT_3, Static

    for cell in document["cells"]:
        if Static.name in cell["combination"].split("+"):
            cell["config"] |= DEFAULTS_BEFORE_FORMAT_3
    return document


def _migrate_from_format_3(document: _Document) -> _Document:
    """Group the flat keys. Those that an earlier format lacks keep the schema's defaults."""

    def select_keys(*unchanged_keys: str, **old_key_by_new_key: str) -> _Document:
        key_pairs = [*((key, key) for key in unchanged_keys), *old_key_by_new_key.items()]
        return {new_key: document[old_key] for new_key, old_key in key_pairs if old_key in document}

    origin = document.get("origin") or {}
    data = select_keys(
        *("simulated", "classes", "recordings", "subjects", "factors", "channels", "fps", "pause", "sensor"),
        "quiet_activity",
        name="data",
        duplicate_groups="families",
    )
    split = select_keys(
        kind="split", sample_kind="samples", sample_description="samples_chosen", tests_new_subjects="new_people"
    )
    training = select_keys("config_source", "size", "features", "recipe", "epochs")
    return {
        **select_keys("failures", "audit", "suspect_labels", "histories", "commands", "versions"),
        **select_keys(warnings="cautions", breakdown_factors="by", stage_summaries="meanings"),
        "data": data | {"origin": _migrate_origin(origin) if origin else None},
        "split": split | {"requires_keypoints": origin.get("with_keypoints", False)},
        "folds": [_migrate_fold(document, index) for index in range(len(document["held_out"]))],
        "training": training | {"protocol": "paper" if document["paper_protocol"] else "honest"},
        "cells": [cell | select_keys("window", "stride") for cell in document["cells"]],
    }


def _migrate_origin(origin: _Document) -> _Document:
    settings = origin["settings"]
    test = {factor: list_factor_values(values) for factor, values in settings["test"].items()}
    return {"copy_name": origin["dataset"], "split": settings["split"], "test": test}


def _migrate_fold(document: _Document, index: int) -> _Document:
    number, is_grouped = document["origin"]["folds"][index] if document.get("origin") else (index, False)
    tuned_row_count = len(document["best_stages"]) // len(document["held_out"])
    return {
        "held_out": document["held_out"][index],
        "number": number,
        "is_grouped": is_grouped,
        "window": document["window"],
        "stride": document["stride"],
        "tuned_combinations": document["best_stages"][index * tuned_row_count : (index + 1) * tuned_row_count],
        "untrained_classes": document["untrained"][index] if document.get("untrained") else [],
        "provenance": document["provenance"][index] if document.get("provenance") else None,
    }


def list_factor_values(values: Sequence[object] | str) -> list[str]:
    """Return one entry of a factor filter in its stored form."""
    return [values] if isinstance(values, str) else [str(value) for value in values]


MIGRATIONS = (_migrate_from_format_1, _migrate_from_format_2, _migrate_from_format_3)
