"""Filling in a missing or incomplete header from the headers of the dataset's other tables."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from threading import Lock

type ColumnNames = tuple[str, ...]
type SiblingGroup = tuple[Path | None, str]
"""A directory, or None for the entire dataset, and a file suffix."""


class SiblingHeaders:
    """The headers of a dataset's tables, read lazily and once per group. It is thread-safe."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._paths: dict[SiblingGroup, list[Path]] = defaultdict(list)
        for path in paths:
            for group in _list_groups(path):
                self._paths[group].append(path)
        self._headers: dict[SiblingGroup, set[ColumnNames]] = {}
        self._lock = Lock()

    def fill_names(self, path: Path, read_header: Callable[[Path], ColumnNames], names: Iterable[str]) -> ColumnNames:
        """Fill in blank `names` from the tables in the same directory, or else from all tables.

        If the tables that could fill them in disagree, the names are returned unfilled.
        """
        incomplete = tuple(name.strip() for name in names)
        for group in _list_groups(path):
            with self._lock:
                if group not in self._headers:
                    self._headers[group] = set(map(read_header, self._paths[group]))
            candidates = [header for header in self._headers[group] if _can_fill(header, incomplete)]
            if candidates:
                most_complete = max(candidates, key=lambda header: (_count_names(header), header))
                is_unambiguous = all(_is_consistent(most_complete, header) for header in candidates)
                return most_complete if is_unambiguous else incomplete
        return incomplete


def _list_groups(path: Path) -> tuple[SiblingGroup, SiblingGroup]:
    suffix = path.suffix.lower()
    return (path.parent, suffix), (None, suffix)


def _count_names(header: ColumnNames) -> int:
    return sum(map(bool, header))


def _is_consistent(header: ColumnNames, incomplete: ColumnNames) -> bool:
    """Return whether `header` has every name of `incomplete` at the same index, ignoring case."""
    return all(name.casefold() == other.casefold() for name, other in zip(header, incomplete, strict=False) if other)


def _can_fill(header: ColumnNames, incomplete: ColumnNames) -> bool:
    has_same_width = len(header) >= len(incomplete) and not any(header[len(incomplete) :])
    return has_same_width and _is_consistent(header, incomplete) and _count_names(header) > _count_names(incomplete)
