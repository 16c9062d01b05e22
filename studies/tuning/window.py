"""Running the window study, and choosing the shortest length that is as accurate as the best."""

from statistics import fmean

from pipelines.core.errors import InputError
from studies.checks import list_score_warnings
from studies.tuning import WINDOW_STUDY
from studies.tuning.result import CompletedStudy, StudyCallback, WindowResult, WindowScore
from studies.tuning.runner import StudyRunner
from studies.tuning.schema import GroupScores, Score
from studies.tuning.selection import is_significant
from studies.tuning.specs.window import WINDOW_PARAMETER, WindowStudy, get_window_fold

MIN_GAIN = 0.01
"""A smaller gain in accuracy does not justify a longer delay."""


def run_window_study(
    spec: WindowStudy, on_study: StudyCallback | None = None, *, is_requested: bool = False, is_saved: bool = False
) -> WindowResult:
    """Run or resume the study, and choose among the lengths that were scored. The flags are passed to `on_study`."""
    runner = StudyRunner(spec)
    trials = runner.run()
    partition = spec.workspace.partition
    groups_by_length = {
        trial.params[WINDOW_PARAMETER]: Score.from_attributes(trial.user_attrs).groups
        for trial in spec.search.rank_trials(trials)
    }
    scores = [
        _build_window_score(length, groups_by_length[length], partition.dataset.fps)
        for length in sorted(groups_by_length)
    ]
    best_score = max(scores, key=lambda score: score.accuracy)
    fold = partition.get_fold(spec.fold_id)
    result = WindowResult(
        study=WINDOW_STUDY,
        name=runner.name,
        data=partition.dataset.name,
        held_out=fold.name,
        cautions=list_score_warnings(partition.split, [fold]),
        stages=str(spec.pipeline.stages),
        samples=spec.validation.samples.kind,
        scored=len(spec.validation.samples),
        lengths=scores,
        window=next(score.frames for score in scores if not _is_worse(score, best_score)),
        seconds=sum(trial.duration.total_seconds() for trial in trials if trial.duration),
        metric=spec.validation.metric,
    )
    if is_saved:
        # The length is valid only for a fold that holds out what this study did not see.
        chosen_fold = get_window_fold(spec.workspace.with_options(window=result.window), spec.fold_id)
        if chosen_fold.name != fold.name:
            raise InputError(
                f"fold {spec.fold_id} holds out {chosen_fold.name} at a window of {result.window} frames, but "
                f"{fold.name} at {spec.lengths[-1]}: narrow the range of window with `ranges`"
            )
    if on_study:
        completed_study = CompletedStudy(
            result=result,
            queue=runner.queue,
            store=spec.workspace.store,
            description=spec.get_description(),
            parameter_descriptions={WINDOW_PARAMETER: "The length of a sample, in frames."},
            baseline_trial=next(trial.number for trial in trials if trial.params == spec.search.baseline),
            samples=spec.validation.samples,
            pipeline=spec.pipeline,
            is_requested=is_requested,
            is_saved=is_saved,
        )
        on_study(completed_study)
    return result


def _build_window_score(length: int, groups: GroupScores, fps: float | None) -> WindowScore:
    return WindowScore(length, round(length / fps, 2) if fps else None, fmean(groups.values()), groups)


def _is_worse(score: WindowScore, best_score: WindowScore) -> bool:
    """Return whether the loss is significant and above `MIN_GAIN`, or else above twice that."""
    losses = [best_score.groups[group] - accuracy for group, accuracy in score.groups.items()]
    return is_significant(losses, MIN_GAIN) or fmean(losses) > 2 * MIN_GAIN
