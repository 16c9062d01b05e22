"""Parsers for the text forms of option values."""

from collections.abc import Iterable

from pipelines.core.errors import InputError


def parse_list(text: str | None) -> tuple[str, ...] | None:
    """Split comma-separated items. None stays None."""
    if text is None:
        return None
    return tuple(item.strip() for item in text.split(",") if item.strip())


def parse_assignment(item: str) -> tuple[str, str]:
    name, separator, value = item.partition("=")
    if not separator:
        raise InputError(f"expected NAME=VALUE, not {item!r}")
    return name.strip(), value.strip()


def parse_assignments(items: Iterable[str] | None) -> dict[str, str]:
    """Parse items such as `dbscan.eps=0.3`. The last value of a name wins."""
    return dict(map(parse_assignment, items or ()))


def parse_factor_filter(items: Iterable[str] | None) -> dict[str, list[str]]:
    """Parse items such as `distance=1.2,2.4`. A repeated factor has the values of all its items."""
    values_by_factor: dict[str, list[str]] = {}
    for factor, values in map(parse_assignment, items or ()):
        values_by_factor.setdefault(factor, []).extend(value.strip() for value in values.split(","))
    return values_by_factor
