"""Describing an ablation's data, folds and settings for its result."""

import math
from collections.abc import Sequence

import msgspec
import numpy as np
import optuna
from optuna.trial import FrozenTrial

from pipelines.data.duplicates import group_duplicate_recordings
from pipelines.data.selection import build_factor_table
from studies.ablation.activity import compute_quiet_activity
from studies.ablation.cells import CellQueue
from studies.ablation.origin import record_origin
from studies.ablation.plan import AblationPlan, FoldPlan
from studies.ablation.result import DataDescription, FoldRecord, SplitDescription, StudyHistory, TrainingSettings
from studies.checks import describe_subject_limitation, list_score_warnings
from studies.tuning import ObjectiveName
from studies.tuning.schema import Score
from tuner.search import get_scored_trials

QUIET_PERCENTILE = 2
ACTIVITY_SAMPLE_COUNT = 500


def describe_data(first_fold: FoldPlan) -> DataDescription:
    dataset = first_fold.workspace.dataset
    return DataDescription(
        name=dataset.name,
        is_simulated=dataset.simulated,
        classes=list(dataset.classes),
        recordings=[recording.name for recording in dataset.recordings],
        subjects=[recording.subject for recording in dataset.recordings],
        factors={name: values.tolist() for name, values in build_factor_table(dataset).items()},
        duplicate_groups=group_duplicate_recordings(dataset).tolist(),
        channels=list(dataset.channels),
        fps=None if dataset.fps is None else float(dataset.fps),
        pause=None if dataset.pause is None else float(dataset.pause),
        # As it is read back from the file, with lists for tuples.
        sensor=msgspec.json.decode(msgspec.json.encode(dataset.sensor)),
        quiet_activity=compute_quiet_activity(first_fold.fold.training_set, QUIET_PERCENTILE, ACTIVITY_SAMPLE_COUNT),
        origin=record_origin(first_fold.workspace),
    )


def describe_split(plan: AblationPlan, fold_plans: Sequence[FoldPlan]) -> SplitDescription:
    partition = fold_plans[0].workspace.partition
    split = partition.split
    limitation = describe_subject_limitation(split, [fold_plan.fold for fold_plan in fold_plans])
    return SplitDescription(
        kind=split.kind,
        sample_kind=split.samples.kind,
        sample_description=split.samples.description,
        tests_new_subjects=limitation is None,
        requires_keypoints=plan.requires_keypoints,
        requested_fold_count=len(plan.fold_ids),
        total_fold_count=len(plan.fold_ids) if plan.fold_ids[0].grouped else len(partition.folds),
    )


def describe_fold(plan: AblationPlan, cell_queue: CellQueue) -> FoldRecord:
    fold_plan = cell_queue.plan
    fold = fold_plan.fold
    combinations = {row.name: str(row.pipeline.stages) for row in fold_plan.rows}
    return FoldRecord(
        held_out=fold.name,
        number=fold_plan.selection.fold_id.number,
        is_grouped=fold_plan.selection.fold_id.grouped,
        window=fold.samples.window,
        stride=fold.samples.stride,
        tuned_combinations=[stages for name, stages in combinations.items() if stages != name],
        untrained_classes=np.setdiff1d(fold.test_set.labels, fold.training_set.labels).tolist(),
        provenance=plan.config.build_provenance(fold),
        study_names={stress: queue.study.study_name for stress, queue in cell_queue.queues.items()},
    )


def describe_training(plan: AblationPlan) -> TrainingSettings:
    return TrainingSettings(
        config_source=plan.config_source,
        size=plan.models[0].size,
        features=list(plan.models[0].features),
        recipe=plan.request.recipe,
        epochs=plan.request.epochs,
        protocol=plan.request.protocol,
    )


def list_warnings(plan: AblationPlan, fold_plans: Sequence[FoldPlan]) -> list[str]:
    """Return the limits of the scores in the finished folds."""
    workspace = fold_plans[0].workspace
    folds = [fold_plan.fold for fold_plan in fold_plans]
    warnings = list_score_warnings(workspace.partition.split, folds)
    if len(folds) < len(plan.fold_ids):
        warnings.append(f"Only {len(folds)} of {len(plan.fold_ids)} folds are finished: the same command resumes.")
    windows = [fold.samples.window for fold in folds]
    if len(set(windows)) > 1:
        warnings.append(
            f"Each fold chose its window on its training set: {', '.join(map(str, windows))} frames. "
            "Within a fold, all rows are scored on the same samples."
        )
    if excluded_count := len(workspace.samples) - len(folds[0].samples):
        warnings.append(f"{excluded_count:,} windows without keypoints were excluded from every row.")
    if plan.requires_keypoints:
        warnings.append("The oracle selects the track by the true keypoints, which a deployed radar lacks.")
    return warnings + plan.config_warnings


def load_histories(fold_plan: FoldPlan, fold_index: int) -> list[StudyHistory]:
    """Return the histories of the fold's tuning studies, apart from those that are not in the database."""
    histories = []
    for name in fold_plan.study_names:
        try:
            study = optuna.load_study(study_name=name, storage=fold_plan.workspace.store.database.storage)
        except KeyError:
            continue
        trials = [trial for trial in get_scored_trials(study.get_trials(deepcopy=False)) if trial.values]
        history = StudyHistory(
            study=name,
            objective=_get_value_name(study),
            maximize=study.directions[0] == optuna.study.StudyDirection.MAXIMIZE,
            fold=fold_index,
            values=[trial.values[0] for trial in trials],
            is_penalized=any(map(_is_penalized, trials)),
        )
        histories.append(history)
    return histories


def _get_value_name(study: optuna.Study) -> str:
    """Return the objective's name. For accuracy it is the metric's name, since that may be balanced or penalized."""
    objective: str = study.user_attrs["objective"].split()[0]
    return study.metric_names[0] if objective == ObjectiveName.ACCURACY and study.metric_names else objective


def _is_penalized(trial: FrozenTrial) -> bool:
    """Return whether the objective value differs from the trial's score. A pruned trial has no score."""
    return "groups" in trial.user_attrs and not math.isclose(
        trial.values[0], Score.from_attributes(trial.user_attrs).value
    )
