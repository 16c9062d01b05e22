"""The entry point of an ablation: it runs the ablation, and annotates its studies for the dashboard."""

from collections.abc import Callable

from studies.ablation.plan import AblationRequest
from studies.ablation.result import AblationResult
from studies.ablation.runner import AblationCallbacks, run_ablation
from studies.report.dashboard.ablation import annotate_ablation, annotate_ablation_study
from studies.report.dashboard.notes import annotate_tuning_study
from studies.workspace import Workspace


def ablate(
    workspace: Workspace,
    request: AblationRequest | None = None,
    on_fold: Callable[[AblationResult], None] = lambda result: None,
) -> AblationResult:
    """Train and score each model on each combination of stages, in each fold. Finished cells are reused.

    Once every fold is finished, the recommended row is tuned on all the data, which gives `final_pipeline`.

    Args:
        workspace: The data, its split, and where results are stored.
        request: The models, combinations and stresses. By default all models on the paper's eight combinations.
        on_fold: Called after each fold with the result so far, which has been saved.

    Returns:
        The result, which is also saved in the `ablations` directory of `workspace.out`.

    Raises:
        InputError: If the request is invalid for this data, or if every cell fails.
        TunerError: If the database or a worker fails.

    Example:
        >>> import millitune
        >>> workspace = millitune.Workspace(millitune.simulate(subjects=3, seconds=4))
        >>> request = millitune.AblationRequest(models=("probe",), stages=("none", "ds"), folds=1)
        >>> [cell.stages for cell in millitune.ablate(workspace, request).cells]
        ['none', 'ds']
    """

    def annotate_study(study_name: str, held_out: str, stress: str) -> None:
        annotate_ablation_study(workspace.store, study_name, workspace.dataset.name, held_out, stress)

    callbacks = AblationCallbacks(
        on_fold=on_fold, on_tuning_study=annotate_tuning_study, on_ablation_study=annotate_study
    )
    result = run_ablation(workspace, request, callbacks)
    annotate_ablation(workspace.store, result)
    return result
