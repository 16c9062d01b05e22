"""Running a study by name, and executing the tuning plan on a fold."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import msgspec

from pipelines.config import validate_parameter
from pipelines.config_file import SHARED, ConfigFile, PlanStep, StepResult, get_table_name
from pipelines.core.errors import InputError, validate_choice
from pipelines.data.windows import WINDOWS
from pipelines.model_settings import MODELS
from studies.partition import FoldId
from studies.tuning import PAPER_STUDY, WINDOW_STUDY, TuneRequest, validate_request
from studies.tuning.analysis import run_pipeline_study
from studies.tuning.config_store import FIRST_FOLD, ConfigStore
from studies.tuning.objectives.base import NothingToTuneError
from studies.tuning.paper import run_paper_procedure
from studies.tuning.plan import STEP_ORDER, TuningPlan, compute_input_digest, get_step_table, resolve_step_stages
from studies.tuning.request_codec import decode_request, encode_request
from studies.tuning.result import PaperResult, StudyCallback, TuningResult, WindowResult
from studies.tuning.specs import STUDIES
from studies.tuning.specs.track import TrackStudy
from studies.tuning.specs.window import WindowStudy
from studies.tuning.tracking.comparison import score_held_out
from studies.tuning.window import run_window_study
from studies.workspace import Workspace

type StepOutput = TuningResult | WindowResult


def run_study(
    workspace: Workspace,
    study: str,
    request: TuneRequest | None = None,
    fold: int = 0,
    on_study: StudyCallback | None = None,
) -> TuningResult | WindowResult | PaperResult:
    """Run or resume a study on one fold, add it to the plan, and save its values in the tuned config.

    `paper`, and `window` on repetitions, change neither the plan nor the config. `on_study` is called for every study
    that runs, which includes the other steps of the plan whose inputs have changed.
    """
    request = request or TuneRequest()
    validate_choice("study", study, (*STEP_ORDER, PAPER_STUDY))
    validate_request(study, request)
    fold_count = len(workspace.partition.folds)
    if not 0 <= fold < fold_count:
        raise InputError(f"fold must be from 0 to {fold_count - 1} under this split, not {fold}")
    if study == PAPER_STUDY:
        return run_paper_procedure(workspace, request, FoldId(fold), on_study)
    if study == WINDOW_STUDY:
        return _tune_window(workspace, request, FoldId(fold), on_study)
    return _tune_pipeline(workspace, study, request, FoldId(fold), on_study)


def _tune_window(
    workspace: Workspace, request: TuneRequest, fold_id: FoldId, on_study: StudyCallback | None
) -> StepOutput:
    if workspace.samples.kind != WINDOWS:
        spec = WindowStudy(workspace, request, fold_id, ConfigStore(workspace).get_current())
        return run_window_study(spec, on_study, is_requested=True)
    if request.stages and get_table_name(request.stages) != SHARED:
        raise InputError(f"the window is chosen before {request.stages} is: give its combination as `stages`")
    step = PlanStep(
        WINDOW_STUDY, encode_request(request), workspace.command, workspace.samples.stride, window=workspace.window
    )
    executor = PlanExecutor(ConfigStore(workspace, has_tuned_window=True), on_study)
    result = executor.add_step(step, fold_id, request.timeout)
    return replace(result, config=executor.store.reload(fold_id).path)


def _tune_pipeline(
    workspace: Workspace, study: str, request: TuneRequest, fold_id: FoldId, on_study: StudyCallback | None
) -> TuningResult:
    spec_class = STUDIES[study]
    spec_class.validate_request(request)
    request = spec_class.apply_model_defaults(request)
    store = ConfigStore(workspace)
    if spec_class.table != SHARED and store.plan.stages_override and not request.stages:
        request = replace(request, stages=str(store.plan.stages_override))
    stride = store.get_workspace(store.file).samples.stride
    step = PlanStep(study, encode_request(request), workspace.command, stride)
    result = PlanExecutor(store, on_study).add_step(step, fold_id, request.timeout)
    assert isinstance(result, TuningResult)

    store = store.reload(fold_id)
    result = replace(result, config=store.path, overridden=list(store.plan.overrides.get(spec_class.table, {})))
    if spec_class is TrackStudy and not result.best.parts:
        test_set = store.get_workspace(store.file).partition.get_fold(fold_id).test_set
        scores = score_held_out(test_set, store.file.config, result.objective, request.seed)
        result = replace(result, held_out_scores=scores)
    return result


@dataclass(frozen=True)
class PlanExecutor:
    """Runs the steps of one plan that a fold lacks, and saves that fold's config."""

    store: ConfigStore
    """The first fold's file. It is read again before each use, since another process may change it."""
    on_study: StudyCallback | None = None

    def add_step(self, step: PlanStep, fold_id: FoldId, timeout: float | None) -> StepOutput:
        """Run a new step on the first fold, save it in the plan, and return its result on `fold_id`."""
        step, inherited = self._prepare_step(self._load_plan().with_step(step), step.name, FIRST_FOLD)
        output = self._run_step(step, inherited, FIRST_FOLD, is_requested=True, timeout=timeout)
        step = self._record_defaults(step, output)
        with self.store.lock():
            plan = self._load_plan().with_step(step)
            self._save_config(plan, FIRST_FOLD, {step.name: output})
        if fold_id != FIRST_FOLD:
            output = self._run_step(*self._prepare_step(plan, step.name, fold_id), fold_id)
            with self.store.lock():
                self._save_config(self._load_plan(), fold_id, {step.name: output})
        return output

    def execute(self, fold_id: FoldId, models: Collection[str] = MODELS) -> ConfigFile:
        """Run the steps that the fold lacks, and return its saved config."""
        with self.store.lock():
            return self._save_config(self._load_fold_plan(fold_id, models), fold_id, {})

    def find_cached_config(self, fold_id: FoldId, models: Collection[str]) -> ConfigFile | None:
        """Return the fold's config, or None if a step would have to run."""
        results = self.store.reload(fold_id).get_reusable_results()
        plan = self._load_fold_plan(fold_id, models)
        try:
            return plan.derive_config(lambda step, inherited: results[compute_input_digest(step, inherited)])
        except KeyError:
            return None

    def _load_plan(self) -> TuningPlan:
        store = self.store.reload()
        if store.has_tuned_window and not store.path.exists():
            # The first window step takes over the steps and edits that were made at a fixed window length.
            store = ConfigStore(store.workspace, has_tuned_window=False)
        return store.plan

    def _load_fold_plan(self, fold_id: FoldId, models: Collection[str]) -> TuningPlan:
        """Load the steps that a fold needs. The first fold's file stores the plan, so it keeps all of them."""
        plan = self._load_plan()
        return plan if fold_id == FIRST_FOLD else plan.select_models(models)

    def _save_config(self, plan: TuningPlan, fold_id: FoldId, outputs: Mapping[str, StepOutput]) -> ConfigFile:
        file = self._derive_config(plan, fold_id, outputs)
        return self.store.reload(fold_id).write(plan, file)

    def _derive_config(self, plan: TuningPlan, fold_id: FoldId, outputs: Mapping[str, StepOutput]) -> ConfigFile:
        """Take each step's result from `outputs`, or else from the fold's file, or else from running the step."""
        cached_results = self.store.reload(fold_id).get_reusable_results()

        def get_result(step: PlanStep, inherited: ConfigFile) -> StepResult:
            if step.name in outputs:
                return _build_step_result(step, outputs[step.name])
            if cached_result := cached_results.get(compute_input_digest(step, inherited)):
                return cached_result
            try:
                return _build_step_result(step, self._run_step(step, inherited, fold_id))
            except NothingToTuneError:
                # An earlier step chose values under which this one has no effect, such as one segment for the filter.
                stages = STUDIES[step.study].get_stages(resolve_step_stages(step, inherited))
                return StepResult(step.name, "", str(stages), {})

        return plan.derive_config(get_result)

    def _prepare_step(self, plan: TuningPlan, step_name: str, fold_id: FoldId) -> tuple[PlanStep, ConfigFile]:
        """Return a step of `plan`, and the config that it inherits on this fold."""
        preceding_plan, step = plan.split_at(step_name)
        return step, self._derive_config(preceding_plan, fold_id, {})

    def _run_step(
        self,
        step: PlanStep,
        inherited: ConfigFile,
        fold_id: FoldId,
        *,
        is_requested: bool = False,
        timeout: float | None = None,
    ) -> StepOutput:
        request = decode_request(step.request)
        request = replace(
            request,
            stages=resolve_step_stages(step, inherited),
            fixed={**step.overrides, **request.fixed},
            timeout=timeout,
        )
        workspace = self._get_step_workspace(step, inherited)
        if step.study == WINDOW_STUDY:
            window_spec = WindowStudy(workspace, request, fold_id, inherited)
            return run_window_study(window_spec, self.on_study, is_requested=is_requested, is_saved=True)
        spec = STUDIES[step.study](workspace, request, fold_id, inherited.get_table(get_step_table(step)))
        trial_limit = None if is_requested else request.trials
        return run_pipeline_study(spec, trial_limit, self.on_study, is_requested=is_requested, is_saved=True)

    def _get_step_workspace(self, step: PlanStep, inherited: ConfigFile) -> Workspace:
        workspace = self.store.get_workspace(inherited)
        if step.window:
            workspace = workspace.with_options(window=step.window)
        if step.stride not in (None, workspace.samples.stride):
            workspace = workspace.with_options(stride=step.stride)
        return workspace

    def _record_defaults(self, step: PlanStep, output: StepOutput) -> PlanStep:
        """Write the defaults and the actual trial count into the step, so that every fold runs the same study."""
        if isinstance(output, WindowResult):
            return step
        request = STUDIES[step.study].apply_defaults(decode_request(step.request), self.store.workspace.dataset)
        return msgspec.structs.replace(step, request=encode_request(replace(request, trials=output.trials)))


def _build_step_result(step: PlanStep, output: StepOutput) -> StepResult:
    seconds = round(output.seconds, 1)
    if isinstance(output, WindowResult):
        fixed_values = {name: validate_parameter(name, value) for name, value in (step.request.fixed or {}).items()}
        return StepResult(step.name, output.name, output.stages, fixed_values, seconds=seconds, window=output.window)
    values = {name: value for name, value in output.values.items() if name not in step.overrides}
    return StepResult(step.name, output.name, output.stages, values, seconds=seconds)
