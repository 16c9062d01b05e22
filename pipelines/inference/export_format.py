"""The stored format of an exported model: its schema, its serializer and its migrations.

An export is a directory of TOML, JSON, plain arrays and an ONNX graph. It never contains code.
"""

import json
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Self

import msgspec
import numpy as np

from pipelines.classifiers.base import ModelSpec
from pipelines.config_file import ConfigFile
from pipelines.core.errors import InputError
from pipelines.core.files import compute_digest, compute_file_digest, write_atomically
from pipelines.core.types import NamedArrays
from pipelines.data.sensor import Sensor
from pipelines.inference.documents import JsonDocument, to_document
from pipelines.inference.open_set.calibration import Calibration
from pipelines.inference.open_set.detector import OpenSetDetector, ScoreNormalizer
from pipelines.inference.open_set.scorer import OpenSetScorer
from pipelines.model_settings import DEFAULT_SHRINKAGE
from pipelines.stages.static import DEFAULTS_BEFORE_FORMAT_3

EXPORT_FORMAT = 4
MANIFEST_FILE = "model.json"
CONFIG_FILE = "config.toml"
WEIGHTS_FILE = "weights.npz"
GRAPH_FILE = "model.onnx"
CHECKSUM_KEY = "checksum"

DETECTOR_PREFIX = "guard/"
# The detector's attributes by their names in the weights file.
SCORER_ARRAYS = {
    "mean": "feature_means",
    "spread": "feature_scales",
    "class_means": "class_means",
    "summary": "summary_whiteners",
    "separation": "fisher_projections",
    "linear": "linear_weights",
    "hidden": "hidden_weights",
    "output": "output_weights",
}
NORMALIZER_ARRAYS = {"usual": "medians", "spreads": "scales", "weights": "weights", "quantiles": "quantiles"}
CALIBRATION_ARRAYS = {"temperature": "temperature", "trust": "coefficients"}

LOAD_ERRORS = (ValueError, LookupError, TypeError, AttributeError, RuntimeError, EOFError, zipfile.BadZipFile)

FrameCount = Annotated[int, msgspec.Meta(ge=1)]


class ExportScores(msgspec.Struct, frozen=True, kw_only=True):
    """How an exported model's cell scored in its ablation. Scores are from 0 to 1, and equal those of its tables.

    Attributes:
        dataset_name: The dataset of the ablation.
        is_simulated: Whether that dataset is simulated.
        split_kind: What the folds hold out, such as `subject`.
        held_out: The test set of the exported model's fold, in words. With `is_final`, those of all folds.
        is_final: Whether the model was retrained on all data.
        is_cross_validated: Whether the scores are over all folds. Before format 4, only those of a final model are.
        fold_count: The number of folds behind the scores. 0 before format 4.
        is_balanced: Whether the classes are imbalanced, so that balanced accuracy is the primary metric.
        accuracy: The accuracy without stress.
        balanced_accuracy: The mean of the classes' recalls on the same samples. None before format 4.
        interval: The 95% interval of the primary metric, if it can be estimated.
        macro_f1: The macro F1 score on the same samples.
        worst_class: The class with the lowest recall on the same samples. None before format 4.
        worst_class_recall: Its recall.
        accuracy_by_stress: The accuracy under each stress.
        balanced_accuracy_by_stress: The balanced accuracy under each stress.
        row_name: The ablation's row, such as `best`. Empty before format 4.
        is_recommended: Whether the ablation recommends this cell.
        candidate_count: The number of combinations of stages and model from which it was selected.
        warnings: The limitations of these scores.
        versions: The versions of Python and of the libraries.
    """

    dataset_name: str = msgspec.field(name="data")
    is_simulated: bool = msgspec.field(name="simulated")
    split_kind: str = msgspec.field(name="split")
    held_out: str
    is_final: bool = False
    is_cross_validated: bool = msgspec.field(name="cross_validated", default=False)
    fold_count: int = 0
    is_balanced: bool = False
    accuracy: float
    balanced_accuracy: float | None = None
    interval: tuple[float, float] | None = None
    macro_f1: float
    worst_class: str | None = None
    worst_class_recall: float | None = None
    accuracy_by_stress: dict[str, float] = msgspec.field(name="under_stress")
    balanced_accuracy_by_stress: dict[str, float] = msgspec.field(name="balanced_under_stress", default_factory=dict)
    row_name: str = msgspec.field(name="row", default="")
    is_recommended: bool = False
    candidate_count: int = msgspec.field(name="chosen_among")
    warnings: list[str] = msgspec.field(name="cautions")
    versions: dict[str, str]


class _ManifestModel(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    classes: int
    features: tuple[str, ...]
    size: str
    recipe: str
    epochs: int | None
    seed: int
    rate: float = 1.0
    width: float = 1.0
    augmentation: float = 1.0
    shrinkage: float = DEFAULT_SHRINKAGE

    @classmethod
    def from_spec(cls, spec: ModelSpec) -> Self:
        return cls(
            spec.name,
            spec.classes,
            spec.features,
            spec.size,
            spec.recipe,
            spec.epochs,
            spec.seed,
            spec.rate,
            spec.width,
            spec.augmentation,
            spec.shrinkage,
        )

    def to_spec(self) -> ModelSpec:
        return ModelSpec(*msgspec.structs.astuple(self))


class _ManifestSensor(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    units: str
    height: float
    tilt: float
    boresight_axis: str = msgspec.field(name="ahead")
    fps: float | None = None
    columns: tuple[str, ...] = ()

    @classmethod
    def from_sensor(cls, sensor: Sensor) -> Self:
        return cls(sensor.units, sensor.height, sensor.tilt, sensor.boresight_axis, sensor.fps, sensor.columns)

    def to_sensor(self) -> Sensor:
        return Sensor(*msgspec.structs.astuple(self))


class _Manifest(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The schema of model.json. Fields with defaults are absent from earlier formats."""

    format: int
    model: _ManifestModel
    classes: list[str]
    window: FrameCount
    stride: FrameCount
    fps: float | None
    min_activity: float = msgspec.field(name="least_activity")
    scores: ExportScores
    stage_channels: tuple[str, ...] = ()
    pause: float | None = None
    sensor: _ManifestSensor | None = None
    max_run_frames: FrameCount | None = msgspec.field(name="longest", default=None)
    splits_at_rests: bool = msgspec.field(name="rests", default=False)
    data_fingerprint: str | None = msgspec.field(name="fingerprint", default=None)
    weights_digest: str | None = msgspec.field(name="weights", default=None)
    graph_digest: str | None = msgspec.field(name="graph", default=None)
    config_digest: str | None = msgspec.field(name="config", default=None)
    """This and the checksum only protect edits from being replaced. An edited export still loads."""
    checksum: str | None = msgspec.field(name=CHECKSUM_KEY, default=None)
    """The digest of the other fields."""


@dataclass(frozen=True, eq=False)
class ExportContents:
    """Everything that an export stores. Its subclass `Recognizer` documents the fields."""

    pipeline: ConfigFile
    model: ModelSpec
    state: NamedArrays
    classes: list[str]
    window: int
    stride: int
    fps: float | None
    min_activity: float
    scores: ExportScores
    stage_channels: tuple[str, ...] = ()
    pause: float | None = None
    sensor: Sensor | None = None
    max_run_frames: int | None = None
    splits_at_rests: bool = False
    data_fingerprint: str | None = None
    detector: OpenSetDetector | None = field(default=None, repr=False)
    graph: bytes | None = field(default=None, repr=False)


def write_export(contents: ExportContents, directory: Path, force: bool = False) -> None:
    require_replaceable(directory, contents, force)
    has_stale_graph = not contents.graph and _try_read_document(directory).get("graph")
    names = [WEIGHTS_FILE, CONFIG_FILE, MANIFEST_FILE]
    if contents.graph:
        names.insert(0, GRAPH_FILE)
    # All files are written before any is replaced. The stack unwinds in reverse, so the manifest is moved first, and
    # identifies the directory as an export even if the process is killed.
    with ExitStack() as stack:
        paths = {name: stack.enter_context(write_atomically(directory / name)) for name in names}
        contents.pipeline.write(paths[CONFIG_FILE])
        np.savez(paths[WEIGHTS_FILE], allow_pickle=False, **contents.state, **encode_detector(contents.detector))
        if contents.graph:
            paths[GRAPH_FILE].write_bytes(contents.graph)
        digests = {name: compute_file_digest(path) for name, path in paths.items() if name != MANIFEST_FILE}
        document = to_document(_build_manifest(contents, digests))
        document[CHECKSUM_KEY] = _compute_checksum(document)
        paths[MANIFEST_FILE].write_text(json.dumps(document, indent=2), encoding="utf-8")
    if has_stale_graph:
        (directory / GRAPH_FILE).unlink(missing_ok=True)


def read_export[Contents: ExportContents](directory: Path, contents_type: type[Contents]) -> Contents:
    """Read an export of any format, as an instance of `contents_type`."""
    if not (directory / MANIFEST_FILE).is_file():
        raise InputError(f"{directory} has no {MANIFEST_FILE}: give a directory that `millitune export` wrote")
    version = _try_read_document(directory).get("format")
    if isinstance(version, int) and version > EXPORT_FORMAT:
        raise InputError(
            f"{directory} has format {version}, but this release reads up to {EXPORT_FORMAT}: upgrade millitune"
        )
    config_file = ConfigFile.read(directory / CONFIG_FILE, trust_working_directory=False)
    with translate_load_errors(directory):
        manifest = _decode_manifest(json.loads((directory / MANIFEST_FILE).read_bytes()))
        with np.load(directory / WEIGHTS_FILE) as archive:
            arrays = dict(archive)
        for name, digest in ((WEIGHTS_FILE, manifest.weights_digest), (GRAPH_FILE, manifest.graph_digest)):
            if digest and digest != compute_file_digest(directory / name):
                raise InputError(f"{name} does not match its digest in {MANIFEST_FILE}")
        return contents_type(
            pipeline=_migrate_config(config_file, manifest.format),
            model=manifest.model.to_spec(),
            state={name: array for name, array in arrays.items() if not name.startswith(DETECTOR_PREFIX)},
            classes=manifest.classes,
            window=manifest.window,
            stride=manifest.stride,
            fps=manifest.fps,
            min_activity=manifest.min_activity,
            scores=manifest.scores,
            stage_channels=manifest.stage_channels,
            pause=manifest.pause,
            sensor=manifest.sensor.to_sensor() if manifest.sensor else None,
            max_run_frames=manifest.max_run_frames,
            splits_at_rests=manifest.splits_at_rests,
            data_fingerprint=manifest.data_fingerprint,
            detector=_decode_detector(arrays),
            graph=(directory / GRAPH_FILE).read_bytes() if manifest.graph_digest else None,
        )


@contextmanager
def translate_load_errors(directory: Path) -> Iterator[None]:
    """Report the errors that inconsistent or corrupt files cause as an `InputError` with a remedy."""
    try:
        yield
    except (*LOAD_ERRORS, FileNotFoundError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"cannot load {directory}: {reason}. Export it again with `force`") from None


def require_replaceable(directory: Path, contents: ExportContents, force: bool) -> None:
    """Raise unless the directory is new or empty, or holds an unmodified export of the same data as `contents`.

    `force` allows any export to be replaced, but never a directory of unrelated files.
    """
    if not directory.is_file() and not any(directory.glob("[!.]*")):
        return
    if not _is_export_directory(directory):
        raise InputError(f"{directory} holds other files: export to a new or empty directory")
    conflict = None if force else _find_conflict(directory, contents)
    if conflict:
        raise InputError(
            f"{directory} holds an export {conflict}: choose another directory, or replace it with `force`"
        )


def encode_detector(detector: OpenSetDetector | None) -> NamedArrays:
    """Return the detector's arrays under their names in the weights file."""
    if detector is None:
        return {}
    parts = (
        (detector.scorer, SCORER_ARRAYS),
        (detector.normalizer, NORMALIZER_ARRAYS),
        (detector.calibration, CALIBRATION_ARRAYS),
    )
    return {
        DETECTOR_PREFIX + name: getattr(part, attribute) for part, names in parts for name, attribute in names.items()
    }


def _decode_detector(arrays: NamedArrays) -> OpenSetDetector | None:
    if not any(name.startswith(DETECTOR_PREFIX) for name in arrays):
        return None

    def build_part[Part](part_type: type[Part], names: dict[str, str]) -> Part:
        return part_type(**{attribute: arrays[DETECTOR_PREFIX + name] for name, attribute in names.items()})

    return OpenSetDetector(
        build_part(OpenSetScorer, SCORER_ARRAYS),
        build_part(ScoreNormalizer, NORMALIZER_ARRAYS),
        build_part(Calibration, CALIBRATION_ARRAYS),
    )


def _build_manifest(contents: ExportContents, file_digests: dict[str, str]) -> _Manifest:
    return _Manifest(
        format=EXPORT_FORMAT,
        model=_ManifestModel.from_spec(contents.model),
        classes=contents.classes,
        window=contents.window,
        stride=contents.stride,
        fps=contents.fps,
        min_activity=contents.min_activity,
        scores=contents.scores,
        stage_channels=contents.stage_channels,
        pause=contents.pause,
        sensor=_ManifestSensor.from_sensor(contents.sensor) if contents.sensor else None,
        max_run_frames=contents.max_run_frames,
        splits_at_rests=contents.splits_at_rests,
        data_fingerprint=contents.data_fingerprint,
        weights_digest=file_digests[WEIGHTS_FILE],
        graph_digest=file_digests.get(GRAPH_FILE),
        config_digest=file_digests[CONFIG_FILE],
    )


def _decode_manifest(document: JsonDocument) -> _Manifest:
    version = document.get("format")
    if version not in range(1, EXPORT_FORMAT + 1):
        raise InputError(f"the format in {MANIFEST_FILE} must be from 1 to {EXPORT_FORMAT}, not {version}")
    scores = document.get("scores")
    if version != EXPORT_FORMAT and isinstance(scores, dict):
        # Before format 4, only a model that was retrained on all data had cross-validated scores.
        document = document | {"scores": scores | {"is_final": scores.get("cross_validated", False)}}
    return msgspec.convert(document, _Manifest)


def _migrate_config(config_file: ConfigFile, version: int) -> ConfigFile:
    """Pin the defaults that changed in format 3, so that the pipeline keeps the points that it was trained on."""
    if version >= 3:
        return config_file
    return replace(config_file, config=config_file.config.with_values(DEFAULTS_BEFORE_FORMAT_3))


def _compute_checksum(document: JsonDocument) -> str:
    return compute_digest({key: value for key, value in document.items() if key != CHECKSUM_KEY})


def _try_read_document(directory: Path) -> JsonDocument:
    """Return the manifest as stored, or an empty document if it is missing or corrupt."""
    try:
        document = json.loads((directory / MANIFEST_FILE).read_bytes())
    except OSError, ValueError:
        return {}
    return document if isinstance(document, dict) else {}


def _is_export_directory(directory: Path) -> bool:
    """Identify an export by its manifest or, if that is corrupt, by its other files."""
    if {"format", "model", "classes", "least_activity"} <= _try_read_document(directory).keys():
        return True
    return (directory / WEIGHTS_FILE).is_file() and (directory / CONFIG_FILE).is_file()


def _find_conflict(directory: Path, contents: ExportContents) -> str | None:
    """Describe what replacing the export would lose, if anything."""
    document = _try_read_document(directory)
    try:
        manifest = _decode_manifest(document)
    except LOAD_ERRORS:
        return f"whose {MANIFEST_FILE} cannot be read"
    if manifest.checksum is None:
        return f"of format {manifest.format}, in which edits cannot be detected"
    if manifest.checksum != _compute_checksum(document):
        return f"whose {MANIFEST_FILE} was modified"
    digests = {
        CONFIG_FILE: manifest.config_digest,
        WEIGHTS_FILE: manifest.weights_digest,
        GRAPH_FILE: manifest.graph_digest,
    }
    for name, digest in digests.items():
        if digest and (directory / name).exists() and digest != compute_file_digest(directory / name):
            return f"whose {name} was modified"
    # An ablation of an earlier release has no fingerprint, so only the dataset's name identifies its data.
    stored_identity = manifest.data_fingerprint or manifest.scores.dataset_name
    if stored_identity != (contents.data_fingerprint or contents.scores.dataset_name):
        return f"of other data ({manifest.scores.dataset_name})"
    return None
