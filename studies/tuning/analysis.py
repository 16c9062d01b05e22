"""Running a pipeline study, choosing one of its trials, and building the result."""

from collections.abc import Iterator
from dataclasses import replace

from optuna.trial import FrozenTrial, TrialState

from pipelines.combinations import Stages
from pipelines.core.types import ParameterValues
from pipelines.pipeline import Pipeline
from studies.checks import list_score_warnings
from studies.tuning.objectives.accuracy import Accuracy
from studies.tuning.result import (
    BaselineReason,
    CompletedStudy,
    RowAccuracy,
    ScoredParams,
    StudyCallback,
    TuningResult,
)
from studies.tuning.runner import StudyRunner
from studies.tuning.schema import Score
from studies.tuning.score_cache import ScoreCache
from studies.tuning.selection import compute_regressions, is_significant
from studies.tuning.specs.base import PipelineStudy
from tuner.space import find_parameters_at_bounds

PARETO_TOLERANCE = 0.01
DISABLED_STEP_TOLERANCE = 0.02
"""In the score and in the fraction of points kept. A step that changes both by less has no effect."""
MAX_CANDIDATE_COUNT = 8


def run_pipeline_study(
    spec: PipelineStudy,
    trial_limit: int | None = None,
    on_study: StudyCallback | None = None,
    *,
    is_requested: bool = False,
    is_saved: bool = False,
) -> TuningResult:
    """Run or resume a study, and choose among its first `trial_limit` trials.

    With the limit, a study that was continued later still gives the same values. The flags are passed to `on_study`.
    """
    runner = StudyRunner(spec)
    trials = runner.run()[:trial_limit]
    analysis = _TrialAnalysis(spec, ScoreCache(runner.queue), trials)
    result = analysis.build_result(runner.name)
    if on_study:
        completed_study = CompletedStudy(
            result=result,
            queue=runner.queue,
            store=spec.workspace.store,
            description=spec.get_description(),
            parameter_descriptions=spec.describe_parameters(),
            baseline_trial=analysis.baseline_trial.number,
            samples=spec.validation.samples,
            pipeline=Pipeline.of(result.stages, spec.config.get_values() | result.values),
            is_requested=is_requested,
            is_saved=is_saved,
        )
        on_study(completed_study)
    return result


class _TrialAnalysis:
    def __init__(self, spec: PipelineStudy, cache: ScoreCache, trials: list[FrozenTrial]) -> None:
        self._spec = spec
        self._cache = cache
        self._trials = trials
        self._completed_trials = [trial for trial in trials if trial.state == TrialState.COMPLETE]
        self.baseline_trial = next(trial for trial in self._completed_trials if trial.params == spec.search.baseline)

    def build_result(self, study_name: str) -> TuningResult:
        spec = self._spec
        partition = spec.workspace.partition
        fold = partition.get_fold(spec.fold_id)
        trial, baseline_reason = self._choose_trial()
        pipeline = spec.configure(trial.params)
        fitted_values = self._cache.get_fitted_values(trial.number, lambda: spec.fit_values(pipeline))
        best = _build_scored_params(trial)
        fitted_score = self._score_after_fitting(pipeline, fitted_values)
        if fitted_score:
            best = replace(best, diagnostics=fitted_score.diagnostics)
        raw_score = self._cache.get_raw_score(lambda: spec.objective.score_raw())
        front = spec.search.get_pareto_front(self._trials) if spec.request.also else []
        return TuningResult(
            study=spec.name,
            name=study_name,
            data=partition.dataset.name,
            simulated=partition.dataset.simulated,
            split=partition.split.kind,
            fold=spec.fold_id.number,
            held_out=fold.name,
            cautions=list_score_warnings(partition.split, [fold]),
            objective=spec.objective_name,
            meaning=spec.describe_objective(),
            maximize=spec.objective_class.maximize,
            also=spec.request.also,
            stress=list(spec.request.stress or ()),
            sampler=spec.sampler_name,
            trials=len(self._trials),
            pruned=len(self._trials) - len(self._completed_trials),
            baseline=spec.baseline_name,
            seconds=sum(trial.duration.total_seconds() for trial in self._trials if trial.duration),
            stages=str(pipeline.stages),
            trial=trial.number,
            best=best,
            paper=_build_scored_params(self.baseline_trial),
            raw=ScoredParams.from_score({}, raw_score) if raw_score.groups else None,
            kept_paper=baseline_reason,
            served=[
                RowAccuracy(str(stages), score.mean_by_stress, baseline.mean_by_stress)
                for stages, score, baseline in self._score_affected_rows(trial)
            ],
            at_bound=[] if baseline_reason else self._find_parameters_at_bounds(trial, fitted_values),
            turned_off=not baseline_reason and self._is_step_disabled(pipeline, best),
            front=[_build_scored_params(trial) for trial in front],
            values=self._select_saved_values(trial, fitted_values),
            saved_value=fitted_score.value if fitted_score else None,
            history=[
                {"trial": trial.number, "value": trial.values[0], **trial.params} for trial in self._completed_trials
            ],
            samples_description=spec.workspace.samples.description,
            metric=spec.validation.metric,
            value_name=spec.value_name,
        )

    def _choose_trial(self) -> tuple[FrozenTrial, BaselineReason | None]:
        """Return the best trial that significantly beats the baseline and harms no row, or else the baseline."""
        search = self._spec.search
        if self._spec.request.also:
            return search.select_trial(self._trials, PARETO_TOLERANCE), None
        ranked_trials = search.rank_trials(self._trials)
        baseline_rank = next(
            (rank for rank, trial in enumerate(ranked_trials) if trial.params == search.baseline), None
        )
        if baseline_rank is None or not self._spec.requires_significance:
            return ranked_trials[0], None
        baseline = ranked_trials[baseline_rank]
        candidates = [
            trial
            for trial in ranked_trials[:baseline_rank]
            if self._is_significantly_better(_read_score(trial), _read_score(baseline))
        ]
        candidates = [trial for trial in candidates[:MAX_CANDIDATE_COUNT] if self._is_confirmed(trial, baseline)]
        for trial in candidates:
            rows = self._score_affected_rows(trial)
            if not any(compute_regressions(score, baseline_score) for _, score, baseline_score in rows):
                return trial, None
        return baseline, BaselineReason.REGRESSION if candidates else BaselineReason.NO_SIGNIFICANT_GAIN

    def _is_significantly_better(self, score: Score, baseline: Score) -> bool:
        objective_class = self._spec.objective_class
        sign = 1 if objective_class.maximize else -1
        gains = [sign * (value - baseline.groups[group]) for group, value in score.groups.items()]
        return is_significant(gains, objective_class.min_gain)

    def _is_confirmed(self, trial: FrozenTrial, baseline: FrozenTrial) -> bool:
        """Return whether the trial also wins on newly drawn data. True for an objective that cannot draw any."""
        if not self._spec.objective_class.can_draw_new_data:
            return True
        return self._is_significantly_better(self._score_on_new_data(trial), self._score_on_new_data(baseline))

    def _score_on_new_data(self, trial: FrozenTrial) -> Score:
        spec = self._spec
        pipeline = spec.configure(trial.params)
        name = f"fresh {spec.objective_name}"
        return self._cache.get_score(name, pipeline, lambda: spec.objective.score_on_new_data(pipeline))

    def _score_pipeline(self, pipeline: Pipeline) -> Score:
        return self._cache.get_score(self._spec.objective_name, pipeline, lambda: self._spec.objective(pipeline))

    def _score_affected_rows(self, trial: FrozenTrial) -> Iterator[tuple[Stages, Score, Score]]:
        """Yield each row that would use the trial's values, with its accuracy under those and under the paper's."""
        spec = self._spec
        if Accuracy.find_missing_requirement(spec.workspace.dataset) or not spec.requires_significance:
            return
        pipeline = spec.configure(trial.params)
        for row, baseline in spec.list_affected_rows(pipeline):
            is_trial_score = row == pipeline and spec.objective_class is Accuracy
            score = _read_score(trial) if is_trial_score else spec.score_accuracy(row, self._cache)
            yield row.stages, score, spec.score_accuracy(baseline, self._cache)

    def _score_after_fitting(self, pipeline: Pipeline, fitted_values: ParameterValues) -> Score | None:
        """Score the pipeline again if fitting has changed a value that the trial used."""
        changed_values = {
            name: fitted_values[name] for name, value in pipeline.get_values().items() if fitted_values[name] != value
        }
        if not changed_values:
            return None
        return self._score_pipeline(Pipeline(pipeline.stages, pipeline.config.with_values(changed_values)))

    def _is_step_disabled(self, pipeline: Pipeline, best: ScoredParams) -> bool:
        disabled_pipeline = self._spec.disable_step(pipeline)
        if disabled_pipeline is None:
            return False
        score = self._score_pipeline(disabled_pipeline)
        kept_difference = (best.diagnostics["points_kept"] or 0) - (score.diagnostics["points_kept"] or 0)
        return max(abs(kept_difference), abs(best.value - score.value)) < DISABLED_STEP_TOLERANCE

    def _find_parameters_at_bounds(self, trial: FrozenTrial, fitted_values: ParameterValues) -> list[str]:
        """Find them in the sampler's coordinates if possible, and omit those of stages that the trial turned off."""
        search = self._spec.search
        if sampled_point := trial.user_attrs["sampled"]:
            names = find_parameters_at_bounds(search.reparameterization.space, sampled_point)
        else:
            names = find_parameters_at_bounds(search.space, trial.params)
        return [name for name in names if name in fitted_values or name not in search.space]

    def _select_saved_values(self, trial: FrozenTrial, fitted_values: ParameterValues) -> ParameterValues:
        """Select the values that were searched, fixed, or changed from the inherited ones."""
        inherited_values = self._spec.config.get_values()
        values = {
            name: value
            for name, value in fitted_values.items()
            if name in trial.params or value != inherited_values.get(name)
        }
        return values | self._spec.fixed_values


def _read_score(trial: FrozenTrial) -> Score:
    return Score.from_attributes(trial.user_attrs)


def _build_scored_params(trial: FrozenTrial) -> ScoredParams:
    return ScoredParams.from_score(trial.params, _read_score(trial))
