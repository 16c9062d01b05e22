"""The entry points of tuning: each runs a study, and annotates it for the dashboard."""

from pathlib import Path
from typing import TYPE_CHECKING

from studies.report.dashboard.notes import annotate_events_study, annotate_tuning_study
from studies.store import Store
from studies.tuning import TuneRequest, validate_request
from studies.tuning.executor import run_study
from studies.tuning.result import PaperResult, TuningResult, WindowResult
from studies.workspace import Workspace

# The events study needs the ablation and deployment packages, whose import the other studies are spared.
if TYPE_CHECKING:
    from studies.ablation.result import AblationResult
    from studies.deployment.events import EventsRequest, EventsResult


def tune(
    workspace: Workspace, study: str, request: TuneRequest | None = None, fold: int = 0
) -> TuningResult | WindowResult | PaperResult | EventsResult:
    """Run or resume a study on the training set of one fold, and save its values in the tuned config.

    Args:
        workspace: The data, its split, and where results are stored.
        study: `segments`, `dbscan`, `kalman`, `gate`, `all`, `window`, `model`, `track`, `paper` or `events`.
            `paper` saves no values. `events` tunes the latest ablation of the data, as `tune_events` does.
        request: The search's options. Each study has its own defaults.
        fold: The index of the fold.

    Returns:
        A `WindowResult`, `PaperResult` or `EventsResult` for those studies, and otherwise a `TuningResult`.

    Raises:
        InputError: If the study is unknown, does not read a field that `request` sets, or cannot score this data.
        TunerError: If the sampler is unknown, or the database or a worker fails.

    Example:
        >>> import millitune
        >>> workspace = millitune.Workspace(millitune.simulate(subjects=3, seconds=4))
        >>> result = millitune.tune(workspace, "dbscan", millitune.TuneRequest(trials=3))
        >>> sorted(result.best.params)
        ['dbscan.alpha', 'dbscan.eps', 'dbscan.min_samples']
    """
    if study == "events":
        return _tune_latest_ablation(workspace, request or TuneRequest())
    return run_study(workspace, study, request, fold, annotate_tuning_study)


def _tune_latest_ablation(workspace: Workspace, request: TuneRequest) -> EventsResult:
    from studies.ablation.result_store import find_latest_result, load_result
    from studies.deployment.events import EventsRequest

    validate_request("events", request)
    events_request = EventsRequest(
        stages=request.stages,
        model=request.model,
        sampler=request.sampler,
        trials=request.trials,
        timeout=request.timeout,
        fixed=dict(request.fixed),
        seed=request.seed,
    )
    result = load_result(find_latest_result(workspace.out, workspace.slug))
    return tune_events(result, workspace.out, events_request, workspace.storage)


def tune_events(
    result: AblationResult, out: Path | str, request: EventsRequest | None = None, storage: str | None = None
) -> EventsResult:
    """Search the event rules of an ablation's cell for the best recall within a rate of false alarms.

    The next `export` of that cell takes the rules.

    Args:
        result: What `ablate` returned.
        out: The output directory of that ablation.
        request: The rate of false alarms, the cell, and the search's options.
        storage: The URL of the study database. By default, studies.db in `out`.

    Returns:
        The selected rules, and the Pareto front of recall against false alarms.

    Raises:
        InputError: If the data has no frame rate, is too small to hold out groups, or has changed since the ablation.
        TunerError: If the sampler is unknown, or the database fails.

    Example:
        >>> import millitune
        >>> workspace = millitune.Workspace(millitune.simulate(subjects=3, seconds=6))
        >>> ablation = millitune.ablate(workspace, millitune.AblationRequest(("probe",), ("none",), folds=1))
        >>> len(millitune.tune_events(ablation, workspace.out, millitune.EventsRequest(5, trials=3)).trials)
        3
    """
    from studies.deployment.events import run_events_study

    events_result = run_events_study(result, out, request, storage)
    annotate_events_study(Store(Path(out).expanduser(), storage), events_result)
    return events_result
