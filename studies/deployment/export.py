"""`millitune export`: one cell of an ablation as a self-contained directory."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from pipelines.config_file import ConfigFile
from pipelines.core.files import to_path
from pipelines.core.types import ParameterValue
from pipelines.event_rules import EventRules
from pipelines.inference.documents import JsonDocument, to_document
from pipelines.inference.export_format import require_replaceable
from pipelines.inference.recognizer import Recognizer
from studies.ablation.result import AblationResult
from studies.deployment.calibration import calibrate_recognizer
from studies.deployment.candidate import ExportCandidate, Recordings


def export(
    result: AblationResult,
    out: Path | str,
    folder: Path | str,
    stages: str | None = None,
    model: str | None = None,
    *,
    final: bool = False,
    other: Recordings = None,
    empty: Recordings = None,
    rules: Mapping[str, ParameterValue] | None = None,
    force: bool = False,
) -> Recognizer:
    """Calibrate one model of an ablation, and save it with its pipeline and thresholds.

    The ablation's data is read again, since the thresholds are fitted by cross-validation on the training set. If
    `tune_events` has run for this model, its values apply, and its `other` and `empty` are the defaults.

    Args:
        result: The ablation.
        out: The ablation's output directory, which holds the trained models.
        folder: The directory to write.
        stages: The row to export. By default the recommended one, or the one that the same rule selects for `model`.
        model: The model to export. By default the recommended one, or the built-in one that the same rule selects.
        final: Retrain on all data, with the stages and values of `result.final_pipeline` if they are of this row. By
            default the model of the first fold is exported. The scores are cross-validated in both cases.
        other: Recordings of movement that is none of the actions. They need no labels.
        empty: Recordings of the empty scene.
        rules: Values of `events` parameters by dotted name, such as `{"events.hold": 1}`.
        force: Replace an export in `folder` that was modified, is corrupt, or is of other data or an earlier format.

    Returns:
        The recognizer that was saved.

    Raises:
        InputError: If no cell matches, the cell cannot be exported, the data is missing or has changed, or `folder`
            may not be replaced. Also if the cell failed in some folds or does not beat chance, unless it is named.

    Example:
        >>> import millitune
        >>> workspace = millitune.Workspace(millitune.simulate(subjects=2, seconds=3))
        >>> result = millitune.ablate(workspace, millitune.AblationRequest(("probe",), ("none",), folds=1))
        >>> millitune.export(result, workspace.out, "model", rules={"events.hold": 1}).rules.hold
        1.0
    """
    directory = to_path(folder, "folder")
    candidate = ExportCandidate.select(result, out, stages, model)
    rules = dict(rules or {})
    # The rules and the directory are checked before any model is trained.
    recognizer = candidate.recognizer.with_rules(rules)
    require_replaceable(directory, recognizer, force)
    if candidate.events_config_path.exists():
        events_config = ConfigFile.read(candidate.events_config_path)
        rules = events_config.config.build_group(EventRules).get_values() | rules
        other = other or events_config.recipe.other
        empty = empty or events_config.recipe.empty
    if result.data.origin or final or other or empty:
        recognizer = calibrate_recognizer(candidate.prepare_validation(final, other, empty)).with_rules(rules)
    if not recognizer.detector:
        recognizer = _add_calibration_warning(recognizer, has_data=result.data.origin is not None)
    recognizer.save(directory, force)
    return recognizer


def build_export_document(recognizer: Recognizer, folder: Path | str) -> JsonDocument:
    """Return the document that `millitune export --json` prints."""
    return {
        "folder": str(folder),
        "stages": str(recognizer.pipeline.stages),
        "model": recognizer.model.name,
        **to_document(recognizer.scores),
        "rules": to_document(recognizer.rules.get_values()),
    }


def _add_calibration_warning(recognizer: Recognizer, has_data: bool) -> Recognizer:
    if has_data:
        reason = "the training set gives too few correct validation samples"
    else:
        reason = "the ablation is from an earlier release: run it again"
    warning = f"The model never answers unknown, and its confidence is not calibrated, because {reason}."
    return replace(recognizer, scores=copy.replace(recognizer.scores, warnings=[*recognizer.scores.warnings, warning]))
