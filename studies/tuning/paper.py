"""The paper's tuning procedure: four studies in its order, and then a comparison on the test set."""

from dataclasses import replace

import numpy as np

from pipelines.combinations import FULL
from pipelines.config import PipelineConfig, get_prefix
from pipelines.core.class_balance import AccuracyMetric, select_by_class
from pipelines.core.errors import InputError
from pipelines.core.ragged import select_evenly
from pipelines.core.segments import segment_windows
from pipelines.data.folds import Fold
from pipelines.pipeline import Pipeline
from pipelines.stages.filter import NOISE_PARAMETERS, Kalman
from studies.partition import FoldId
from studies.tuning import TuneRequest, parse_ranges
from studies.tuning.analysis import run_pipeline_study
from studies.tuning.objectives.base import MAX_TUNING_SAMPLES, ValidationSet
from studies.tuning.objectives.filtering import ResidualObjective, find_tracks
from studies.tuning.result import PaperResult, ScoredParams, StudyCallback, TuningResult
from studies.tuning.specs.base import PipelineStudy
from studies.tuning.specs.paper import (
    CORNER_FILTER,
    POINTS_PER_SEGMENT,
    PaperGateStudy,
    PaperKalmanStudy,
    PaperSegmentsStudy,
)
from studies.tuning.specs.stages import DbscanStudy
from studies.workspace import Workspace


def run_paper_procedure(
    workspace: Workspace, request: TuneRequest, fold_id: FoldId, on_study: StudyCallback | None = None
) -> PaperResult:
    """Run the four studies, each with the values of those before it. No config is written."""
    _validate_ranges(request)
    if not len(workspace.partition.get_fold(fold_id).test):
        raise InputError(f"{workspace.dataset.name} is too short to have a test set, which `tune paper` needs")
    config = PipelineConfig.paper()
    results = []
    for spec_class, step_request in _list_steps(request):
        spec = spec_class(workspace, step_request, fold_id, config)
        results.append(run_pipeline_study(spec, on_study=on_study))
        config = config.with_values(results[-1].values)
    return _score_on_test_set(spec, config, results)


def _validate_ranges(request: TuneRequest) -> None:
    """Reject a range that no step would use. Each step ignores the ranges of the others, so none of them can."""
    for name, bounds in parse_ranges(request.ranges).items():
        is_searched = get_prefix(name) in ("dbscan", "gate") or name in NOISE_PARAMETERS
        if not is_searched and bounds.low != bounds.high:
            raise InputError(
                f"`tune paper` takes no range for {name}: only for the parameters of dbscan and gate, and for "
                f"{', '.join(NOISE_PARAMETERS)}"
            )


def _list_steps(request: TuneRequest) -> list[tuple[type[PipelineStudy], TuneRequest]]:
    """The requested sampler and trial count apply only to DBSCAN and the gate, for which the paper gives neither."""
    default_ranges = {**request.default_ranges, **request.ranges}
    request = replace(request, ranges={}, default_ranges=default_ranges, stress=request.stress or ())
    prescribed_request = replace(request, sampler=None, trials=None)
    return [
        (PaperSegmentsStudy, prescribed_request),
        (DbscanStudy, request),
        (PaperKalmanStudy, replace(prescribed_request, objective=None, also=None, stress=(), stages=None)),
        (PaperGateStudy, request),
    ]


def _score_on_test_set(last_spec: PipelineStudy, config: PipelineConfig, results: list[TuningResult]) -> PaperResult:
    pipeline = Pipeline(FULL, config)
    fold = last_spec.workspace.partition.get_fold(last_spec.fold_id)
    if pipeline.needs_keypoints:
        fold = fold.keypoint_fold
    test_validation = _build_test_validation(fold, pipeline, last_spec.validation)
    objective = last_spec.objective_class(test_validation)
    searched_names = [name for result in results for name in result.best.params]

    def score_config(candidate: PipelineConfig) -> ScoredParams:
        params = {name: candidate.get_values()[name] for name in searched_names}
        return ScoredParams.from_score(params, objective(Pipeline(FULL, candidate)))

    windows = fold.samples.windows
    return PaperResult(
        study="paper",
        objective=results[-1].objective,
        trials=sum(result.trials for result in results),
        best=score_config(config),
        paper=score_config(PipelineConfig.paper()),
        raw=ScoredParams.from_score({}, objective.score_raw()),
        at_bound=[name for result in results for name in result.at_bound],
        points_per_segment={count: float(segment_windows(windows, count).sizes.mean()) for count in POINTS_PER_SEGMENT},
        filters=_compare_filters(config, last_spec.validation, test_validation),
        steps=results,
        metric=last_spec.validation.metric,
    )


def _build_test_validation(fold: Fold, pipeline: Pipeline, validation: ValidationSet) -> ValidationSet:
    """Build a validation set whose only group is the test set, with a subsample of the training set to fit on."""
    if validation.metric == AccuracyMetric.BALANCED:
        training_indices = fold.train[select_by_class(fold.training_set.labels, MAX_TUNING_SAMPLES)]
    else:
        training_indices = fold.train[select_evenly(len(fold.train), MAX_TUNING_SAMPLES)]
    fold = replace(fold, samples=fold.samples[np.append(training_indices, fold.test)])
    return ValidationSet.from_folds(
        [fold], pipeline, validation.features, validation.stresses, validation.seed, validation.metric
    )


def _compare_filters(
    config: PipelineConfig, training_validation: ValidationSet, test_validation: ValidationSet
) -> dict[str, ScoredParams]:
    objective = ResidualObjective(test_validation)
    training_tracks, _ = find_tracks(training_validation.samples, Pipeline(FULL, config))
    filters = {
        "paper": Kalman(),
        "found": config.kalman,
        "corner": CORNER_FILTER,
        "likeliest": training_tracks.fit_kalman(),
    }
    scores = {}
    for name, kalman in filters.items():
        score = objective(Pipeline(FULL, config.with_values(kalman.get_noise_values())))
        scores[name] = ScoredParams.from_score({"q": kalman.q, "r": kalman.r, "p": kalman.p}, score)
    return scores | {"no filter": ScoredParams.from_score({}, objective.score_raw())}
