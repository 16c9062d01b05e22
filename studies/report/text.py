"""Plain-text helpers that every output format uses."""

import re

from pipelines.core.names import NO_STRESS
from pipelines.core.types import ParameterValue, ParameterValues

PENALIZED_SCORE = "penalized score"
"""The name of a trial's value if it is the accuracy less a penalty for any loss against the baseline."""


def format_count(count: int, noun: str) -> str:
    """Return text such as `1 track` or `1,200 tracks`."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def format_stress(stress: str) -> str:
    return "clean" if stress == NO_STRESS else stress


def format_parameter_value(value: ParameterValue) -> str:
    if isinstance(value, list):
        return f"{len(value):,} learned"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def list_assignments(values: ParameterValues) -> list[str]:
    """Return texts such as `dbscan.eps=0.4`."""
    return [f"{name}={format_parameter_value(value)}" for name, value in values.items()]


def wrap_at_plus(text: str, width: int) -> list[str]:
    """Split `text` into lines of at most `width` characters, before a plus sign or a space where possible."""
    lines = [""]
    for word in re.findall(rf"(?s).[^+ ]{{0,{width - 1}}}", text):
        if len(lines[-1]) + len(word) <= width:
            lines[-1] += word
        else:
            lines.append(word.lstrip())
    return lines
