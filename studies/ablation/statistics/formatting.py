"""Formatting numbers and names, for verdicts and tables alike."""

from collections.abc import Sequence

import numpy as np

from pipelines.core.names import NO_STRESS
from studies.ablation.statistics.intervals import Estimate
from studies.ablation.statistics.scores import RAW


def format_percent(fraction: float) -> str:
    return f"{100 * fraction:.1f}"


def format_signed(fraction: float) -> str:
    """Format a difference in percentage points."""
    return f"{100 * fraction:+z.1f}"


def format_milliseconds(value: float) -> str:
    """Round to two decimals, or to two significant digits below 1."""
    return np.format_float_positional(round(value, 4), precision=2, fractional=value >= 1, trim="-")


def format_bounds(estimate: Estimate, difference: bool = False) -> str:
    """Return "LOW to HIGH", with signs for a difference, or an empty string if there is no interval."""
    if estimate.low is None or estimate.high is None:
        return ""
    format_bound = format_signed if difference else format_percent
    return f"{format_bound(estimate.low)} to {format_bound(estimate.high)}"


def format_signed_interval(estimate: Estimate) -> str:
    bounds = format_bounds(estimate, difference=True)
    return f"{format_signed(estimate.mean)} ({bounds})" if bounds else format_signed(estimate.mean)


def join_names(names: Sequence[str]) -> str:
    """Return "a, b and c"."""
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)


def format_row_name(stages: str) -> str:
    return "raw input" if stages == RAW else stages


def format_condition(stress: str) -> str:
    return "on clean samples" if stress == NO_STRESS else f"under {stress}"
