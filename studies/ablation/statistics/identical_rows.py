"""Finding the rows that keep identical points."""

from collections import defaultdict
from collections.abc import Iterable

from studies.ablation.result import AblationResult, Cell
from studies.ablation.statistics.counts import group_cells


def group_identical_rows(cells: Iterable[Cell]) -> list[list[str]]:
    """Partition the rows by their points and predictions in every one of `cells`.

    The predictions are compared too. Tracking can change them without removing a point, and under a stress the
    `points_digest` of an older result covers only the unperturbed points.
    """
    groups: list[list[str]] = []
    signatures = []
    for row, row_cells in group_cells(cells, lambda cell: cell.stages).items():
        signature = {
            (cell.stress, cell.fold, cell.seed, cell.model): (cell.points_digest, cell.points_kept, cell.counts)
            for cell in row_cells
        }
        if signature not in signatures:
            signatures.append(signature)
            groups.append([])
        groups[signatures.index(signature)].append(row)
    return groups


def find_identical_rows(result: AblationResult) -> dict[tuple[str, ...], list[int]]:
    """Return the groups of rows that kept identical points under every stress, each with the folds where they did."""
    stresses = {cell.stress for cell in result.cells}
    folds_by_group = defaultdict(list)
    for fold, cells in sorted(group_cells(result.cells, lambda cell: cell.fold).items()):
        for rows in group_identical_rows(cells):
            # Rows that both failed under a stress are not known to keep the same points there.
            if len(rows) > 1 and stresses == {cell.stress for cell in cells if cell.stages == rows[0]}:
                folds_by_group[tuple(rows)].append(fold)
    return dict(folds_by_group)
