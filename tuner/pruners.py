"""Pruners, by name."""

from optuna.pruners import BasePruner, PercentilePruner

from tuner.errors import TunerError

KEPT_PERCENTILE = 35.0
STARTUP_TRIAL_COUNT = 2


def create_pruner(pruner: str | BasePruner | None) -> BasePruner | None:
    """Return the pruner with this name. A pruner object is returned unchanged."""
    match pruner:
        case "percentile":
            return PercentilePruner(KEPT_PERCENTILE, STARTUP_TRIAL_COUNT)
        case "none":
            return None
        case str():
            raise TunerError(f"unknown pruner {pruner!r}: choose from percentile, none")
        case _:
            return pruner
