"""Shared names and their sort order. This module imports no kernel, so printing a result stays fast."""

import re
from collections.abc import Iterable

NO_STRESS = "none"
"""The stress name of unperturbed samples."""


def get_natural_sort_key(name: str) -> list[str | int]:
    """Return a key that sorts `s2` before `s10`."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]


def sort_unique_names(names: Iterable[str]) -> list[str]:
    """Return the distinct non-empty names in natural order."""
    # The inner sort breaks ties such as `s01` and `s1`, whose order in a set varies between processes.
    return sorted(sorted(set(names) - {""}), key=get_natural_sort_key)
